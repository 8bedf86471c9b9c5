"""Do the notebooks' claims hold for other seeds than the one they show?

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/tutorial_seeds.py 1 2 3 4

It runs each notebook's own cells with each SEED, and then tests each claim on their variables.
A claim must hold for every seed, or for most if it says "usually", as its notebook then does.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

TUTORIAL = {
    "2: adjusting mends a wrong sign": "naive < 0 and abs(adjusted - 1) < 0.2",
    "4: TARNet is worst beyond the rows": "abs(tarnet.effect(rare.X_test) - 2).argmax() > 133",
    "6: MAML usually beats each arm alone": "pehes['MAML'] < min(pehes['OLS2'], pehes['KNN'])",
    "6: the start is on neither curve": "np.abs(before - rare.truth).mean(0).min() > 0.3",
    "7: MMD ranks the samples": "mmds['alike'] < mmds['shifted'] < mmds['split']",
    "8: the published method lands above the curve": "bias[0] > 0.2 > abs(bias[1])",
    "9: KNN invents effects": "errors['Twins']['KNN'] > errors['Twins']['ZeroEffect']",
    "9: so does TARNet": "errors['Twins']['TARNet'] > errors['Twins']['ZeroEffect']",
    "9: on News there is signal": "errors['News']['MetaITE'] < errors['News']['ZeroEffect']",
    "9: KNN wins when the arms are unlike": "unlike_pehes['KNN'] < unlike_pehes['MetaITE']",
    "10: the score picks MetaITE": "max(scores, key=scores.get) == 'MetaITE'",
    "10: one arm for all costs the most": "max(regrets, key=regrets.get) == 'ArmMeans'",
    "10: a hidden confounder turns the sign": "found['MetaITE'][-1] < 0 < found['MetaITE'][0]",
    "11: the band is widest on the right": "rare.X_test[np.argmax(high - low), 0] > 1",
}
DOSES = {
    "2: a plain dose works with one covariate": "plain_few < 0.3 * flat",
    "3: it is lost among many": "plain_many > 0.8 * flat",
    "3: the rows are learnt by heart": "training[-1] < 0.3 * min(held_out)",
    "4: DRNet keeps it": "drnet_many < 0.7 * plain_many",
    "4: DRNet loses with one covariate": "drnet_few > plain_few",
    "5: DoseGP beats DRNet with a rare drug": "gp_rare < drnet_rare",
    "5: the rare drug's band is wider": "(high - low)[0, 1].mean() > (high - low)[0, 0].mean()",
}


def holds(path: Path, seed: int, claims: dict[str, str]) -> list[bool]:
    os.chdir(path.parent)
    names: dict[str, Any] = {}
    for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]).replace("SEED = 0", f"SEED = {seed}"), names)
            plt.close("all")
    return [bool(eval(test, names)) for test in claims.values()]


def main() -> None:
    plt.switch_backend("agg")
    root, tally = Path(__file__).resolve().parent.parent, {}
    for name, claims in {"tutorial.ipynb": TUTORIAL, "docs/doses.ipynb": DOSES}.items():
        by_seed = [holds(root / name, int(seed), claims) for seed in sys.argv[1:]]
        for claim, results in zip(claims, zip(*by_seed, strict=True), strict=True):
            tally[f"{name}, chapter {claim}"] = results
    for claim, results in tally.items():
        print(f"{sum(results)} of {len(results)} seeds: {claim}")
    sys.exit(not all(all(r) or ("usually" in c and sum(r) > len(r) / 2) for c, r in tally.items()))


if __name__ == "__main__":
    main()
