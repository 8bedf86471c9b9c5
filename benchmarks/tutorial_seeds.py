"""Do the tutorial's claims hold for other seeds than the one it shows?

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/tutorial_seeds.py 1 2 3 4

It runs the notebook's own cells with each SEED, and then tests each claim on their variables.
"""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

CLAIMS = {
    "2: adjusting mends a wrong sign": "naive < 0 and abs(adjusted - 1) < 0.2",
    "4: TARNet is worst beyond the rows": "abs(tarnet.effect(rare.X_test) - 2).argmax() > 133",
    "6: MAML beats learning each arm alone": "pehes['MAML'] < min(pehes['OLS2'], pehes['KNN'])",
    "6: the start is on neither curve": "np.abs(before - rare.truth).mean(0).min() > 0.3",
    "7: MMD ranks the samples": "mmds['alike'] < mmds['shifted'] < mmds['split']",
    "8: the published method lands above the curve": "bias[0] > 0.2 > abs(bias[1])",
    "9: KNN and TARNet invent effects": "min(twins['KNN'], twins['TARNet']) > twins['ZeroEffect']",
    "9: on News there is signal": "errors['News']['MetaITE'] < errors['News']['ZeroEffect']",
    "9: KNN wins when the arms are unlike": "unlike_pehes['KNN'] < unlike_pehes['MetaITE']",
    "10: the score picks MetaITE": "max(scores, key=scores.get) == 'MetaITE'",
    "10: one arm for all costs the most": "max(regrets, key=regrets.get) == 'ArmMeans'",
    "10: a hidden confounder turns the sign": "found['MetaITE'][-1] < 0 < found['MetaITE'][0]",
    "11: the band is widest on the right": "rare.X_test[np.argmax(high - low), 0] > 1",
}


def main() -> None:
    plt.switch_backend("agg")
    cells = json.loads(Path("tutorial.ipynb").read_text(encoding="utf-8"))["cells"]
    held: dict[str, list[bool]] = {claim: [] for claim in CLAIMS}
    for seed in sys.argv[1:]:
        names: dict[str, Any] = {}
        for cell in cells:
            if cell["cell_type"] == "code":
                exec("".join(cell["source"]).replace("SEED = 0", f"SEED = {int(seed)}"), names)
                plt.close("all")
        print({name: names[name] for name in ("SEED", "pehes", "unlike_pehes", "errors")})
        names["twins"] = names["errors"]["Twins"]
        for claim, test in CLAIMS.items():
            held[claim].append(bool(eval(test, names)))
    for claim, results in held.items():
        print(f"{sum(results)} of {len(results)} seeds: chapter {claim}")
    sys.exit(not all(map(all, held.values())))


if __name__ == "__main__":
    main()
