"""Do the notebooks' claims hold for other seeds than the one they show?

    OMP_NUM_THREADS=1 PYTHONPATH=. python tests/tutorial_seeds.py 1 2 3 4 [--only believing]

It runs each notebook's own cells with each SEED, an assignment's with its solution filled in, and
then tests each claim on their variables. A claim must hold for every seed, or for most if it says
"usually". The tests check the same claims on the seed that is shown. Both need the public files.
"""

import argparse
import contextlib
import io
import json
import linecache
import re
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

ROOT = Path(__file__).resolve().parent.parent

# A claim is an expression in its notebook's variables. m(found, name) is the mean of found[name].
TUTORIAL = {
    "2: the difference of means has the wrong sign": "naive < 0",
    "2: both cures work": "abs(adjusted - 1) < 0.2 and abs(randomised - 1) < 0.5",
    "3: KNN fails beyond the rows": "m(outside, 'KNN') > 2 * m(inside, 'KNN')",
    "6: where the curves part, the initialisation lies between them": (
        "0.1 < (before - usual(grid))[tau.argmax()] / tau.max() < 0.9"
    ),
    "6: MAML wins after one step": "m(inside, 'MAML, 1 step') < m(inside, 'control, 1 step')",
    "6: the control usually catches up, and KNN is as good": (
        "max(m(inside, 'control, 100 steps'), m(inside, 'KNN')) < 1.2 * m(inside, 'MAML, 1 step')"
    ),
    "6: one step guesses well without overlap": "m(outside, 'MAML, 1 step') < m(outside, 'OLS1')",
    "7: MAML and the heads are far ahead of the control": (
        "max(m(after[10], 'MAML'), m(after[10], 'a head for each arm'))"
        " < 0.8 * m(after[10], 'control')"
    ),
    "7: the heads do about as well as MAML": (
        "abs(m(after[10], 'a head for each arm') / m(after[10], 'MAML') - 1) < 0.2"
    ),
    "7: they usually follow the marker better in the drug drawn": (
        "min(shown, key=lambda n: np.corrcoef(shown[n], one_drug(people))[0, 1]) == 'control'"
    ),
    "8: MMD ranks the samples": "mmds['alike'] < mmds['shifted'] < mmds['split']",
    "8: the extra terms change little": (
        "abs(m(terms, 'all three terms') / m(terms, 'query loss alone') - 1) < 0.2"
    ),
    "8: Reptile usually gets most of MAML's gain": (
        "by_reptile < (after[10]['MAML'][0] + after[10]['control'][0]) / 2"
    ),
    "8: with_arm adapts a copy": "by_class < after[10]['control'][0] and len(fitted.arms_) == 31",
    "9: raw News overflows": "np.isnan(loss(raw, news_arms[0]))",
    "9: the order on News usually depends on the seed": (
        "len({tuple(sorted(errors, key=errors.get)) for errors in on_news.values()}) > 1"
    ),
    "9: shrinking usually improves on the plain mean": (
        "m(on_oats, 'shrunken mean') < m(on_oats, 'plain mean')"
    ),
    "9: MAML beats the level, and the control's first step": (
        "m(networks, 'MAML, steps: 1') < min(0, m(networks, 'control, steps: 1'))"
    ),
    "9: it usually beats the control at its best": (
        "min(networks, key=lambda n: m(networks, n)) == 'MAML, steps: 1'"
    ),
    "9: the shrunken mean and the mixed model are usually as good": (
        "max(m(on_oats, 'shrunken mean'), m(on_oats, 'mixed model'))"
        " < m(on_oats, 'MAML, steps: 1') + 1"
    ),
    "10: short steps are hardly better than no effect, whatever the tasks": (
        "all(m(pehes, n) > 0.85 * m(pehes, 'ZeroEffect') for n in pehes if 'short' in n)"
    ),
    "10: crossed tasks lift the curve": (
        "m(too_high, 'crossed, long steps') > 0.2 > 2 * abs(m(too_high, 'same arm, long steps'))"
    ),
    "10: both changes are best": "min(pehes, key=lambda n: m(pehes, n)) == 'same arm, long steps'",
    "10: MAML leads on like drugs": "m(like, 'MAML') < 0.8 * m(like, 'control')",
    "10: no lead is left on unlike ones": (
        "all(m(unlike, name) > 0.9 * m(unlike, 'control') for name in unlike)"
    ),
    "10: which are no harder for the control": "m(unlike, 'control') < 1.15 * m(like, 'control')",
    "11: the noise is found": "abs(np.exp(prior['noise']) - 0.16) < 0.04",
    "11: the bands are widest without overlap": (
        "grid[np.argmax(variance)] > 1.5 and grid[np.argmax(high - low)] > 1.5"
    ),
}
BELIEVING = {
    "1: only the trial is unbiased": "abs(m(naive, 'coin') - 1) < 0.1 and m(naive, 'doctor') < 0",
    "2: a mediator hides an effect": "abs(with_mediator) < 0.1",
    "2: a collider invents one": "with_collider > 1",
    "3: the propensity balances": "abs(gap_alike) < 0.1 * gap_all",
    "5: three of four are right": "sum(abs(m(four_ways, n) - 1) < 0.1 for n in four_ways) == 3",
    "5: cross_fit is the score by hand": "abs(scores.mean() - average.value) < average.se / 2",
    "6: the interval misses": "effects['a rough note'].high < 1",
    "6: the placebo fails": "placebos['a rough note'].high < 0",
    "7: real variation is found": "checked['The effect varies'].heterogeneity().p < 0.05",
    "7: none is usually invented": "checked['The effect is 1 for all'].heterogeneity().p > 0.05",
    "7: there is little to gain": "gains['KNN'].value < gains['OLS2'].value < 0.1",
    "8: rows do not move the robustness value": "abs(big.value - robust.value) < 0.07",
    "8: the interval gives way first": "big.for_interval < big.value",
    "8: a confounder like severity would be enough": "robust.strength > robust.value",
    "9: blocks narrow the interval, and leave the estimate": (
        "contrasts['with blocks'].se < 0.6 * contrasts['without blocks'].se"
        " and np.isclose(contrasts['with blocks'].value, contrasts['without blocks'].value)"
    ),
    "9: shrinking removes most of the winner's curse": (
        "m(errors, 'adjusted mean') > 1.5 > 2 * abs(m(errors, 'shrunken mean'))"
    ),
    "9: and mends its interval": (
        "m(covered, 'adjusted mean') < 0.88 < m(covered, 'shrunken mean')"
    ),
    "10: overlap is one-sided": "nsw.unsupported() > 0.5 > 5 * nsw.unsupported(among='treated')",
    "10: the experiment is covered": "trained.low < 1794 < trained.high",
    "10: one year stands in for the other": (
        "abs(answers['same, without re74'].value - trained.value) < trained.se"
    ),
    "10: both years outweigh the effect": (
        "answers['same, without re74 and re75'].high < 0"
        " and answers['same, without re74 and re75'].value < -trained.value"
    ),
    "10: overlap alone gives a wide interval": "answers['on those with overlap'].se > trained.se",
    "10: past earnings would be strong enough": (
        "strongest[:2] == 're' and fragile.strength > fragile.value"
    ),
    "10: the placebo fails": "placebo.high < 0",
    "10: the other checks counsel doubt": "slope.low < 0 and fragile.value < 0.05",
}
DOSES = {
    "2: a plain dose works with one covariate": "plain_few < 0.3 * flat",
    "3: it is lost among many": "plain_many > 0.8 * flat",
    "3: the rows are learnt by heart": "training[-1] < 0.3 * min(held_out)",
    "4: DRNet keeps it": "drnet_many < 0.7 * plain_many",
    "4: DRNet loses with one covariate": "drnet_few > plain_few",
    "5: DoseGP beats DRNet with a rare drug": "gp_rare < drnet_rare",
    "5: the rare drug's band is wider": "(high - low)[0, 1].mean() > (high - low)[0, 0].mean()",
    "6: the first dollar does the most": "first[1] > second[2]",
    "7: twenty a day do harm": "twenty[2] < 0",
    "7: fifty cannot be told from twenty": "fifty[1] < 0 < fifty[2] and not known[-1]",
    "7: the women are advised not to smoke": "np.mean(advice == 0) >= 0.99",
}
INNER_LOOP = {
    "1: MAML, Reptile, control": (
        "m(after[1], 'maml') < m(after[1], 'reptile') < m(after[1], 'pooled')"
    ),
    "1: learnt rates are level": "abs(m(after[1], 'learnt_rates') / m(after[1], 'maml') - 1) < 0.1",
    "1: ten steps help the control, which trails": (
        "m(after[10], 'maml') < m(after[10], 'pooled') < m(after[1], 'pooled')"
    ),
    "1: learning mends a small rate": "m(too_small, 'learnt_rates') < m(too_small, 'maml')",
    "2: the marker gets the largest rates": "first_layer.argmax() == 1",
    "3: one-step Reptile is the control": (
        "abs(np.mean(one_step) / m(after[1], 'pooled') - 1) < 0.15"
    ),
}
X_LEARNER = {
    "the first world is close": "abs(m(close, 'XLearner') / m(close, 'TLearner') - 1) < 0.25",
    "1: each learner has its world": (
        "m(x_wins, 'XLearner') < m(x_wins, 'TLearner')"
        " and m(t_wins, 'TLearner') < m(t_wins, 'XLearner')"
    ),
    "1: equal arms close most of the gap": (
        "m(equal, 'TLearner') - m(equal, 'XLearner')"
        " < (m(x_wins, 'TLearner') - m(x_wins, 'XLearner')) / 2"
    ),
    "3: with lines they agree": "np.allclose(t_lines, x_lines)",
}
REAL_STUDY = {
    "adjusting narrows the interval": "robust.se < se",
    "the placebo finds nothing": "all(e.low < 0 < e.high for e in placebos)",
    "later columns shrink the effect": "spoilt.value < found.average(T1=1).value - 5",
    "A holds": "all(found.average(T1=arm).low > 0 for arm in (1, 2, 3))",
    "arms 2 and 3 cannot be told apart": "pairs[2, 3].low < 0 < pairs[2, 3].high",
    "D holds": "pairs[2, 1].low > 0 and pairs[3, 1].low > 0",
    "no subgroup stands out": "min(holm(p)) > 0.05",
    "nor does a slope or the policy": "all(e.p > 0.05 for e in [*slopes, gain])",
}
CLAIMS = {
    "tutorial.ipynb": TUTORIAL,
    "docs/believing.ipynb": BELIEVING,
    "docs/doses.ipynb": DOSES,
    "docs/assignments/1-inner-loop.ipynb": INNER_LOOP,
    "docs/assignments/2-x-learner.ipynb": X_LEARNER,
    "docs/assignments/3-real-study.ipynb": REAL_STUDY,
}


def solution(path: Path) -> list[str]:
    """The blocks of code in an assignment's solution."""
    page = (path.parent / "solutions" / f"{path.stem}.md").read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", page, re.DOTALL)


def code_cells(path: Path) -> list[str]:
    """A notebook's code. In an assignment, the solution replaces each stub but not its check."""
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    if path.parent.name == "assignments":
        stubs = [i for i, source in enumerate(code) if "# your code here" in source]
        for i, block in zip(stubs, solution(path), strict=True):
            code[i] = block + code[i].splitlines()[-1]
    return code


def failed(name: str, variables: dict[str, Any]) -> list[str]:
    """The claims of a notebook that its variables do not bear out."""
    variables = variables | {"m": lambda found, key: np.mean(found[key])}
    return [claim for claim, test in CLAIMS[name].items() if not eval(test, variables)]


def run(name: str, seed: int) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    with contextlib.redirect_stdout(io.StringIO()):
        for number, cell in enumerate(code_cells(ROOT / name)):
            source = cell.replace("SEED = 0", f"SEED = {seed}")
            # As in Jupyter, a cell's text is kept, so that a later cell can show its functions.
            file = f"<{name}, cell {number}>"
            linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
            exec(compile(source, file, "exec"), variables)
            plt.close("all")
    return variables


def main() -> None:
    parser = argparse.ArgumentParser(description="Test the notebooks' claims on other seeds.")
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--only", default="", help="a part of a notebook's path")
    args = parser.parse_args()
    all_hold = True
    plt.switch_backend("agg")
    for name in (name for name in CLAIMS if args.only in name):
        failures = [failed(name, run(name, seed)) for seed in args.seeds]
        for claim in CLAIMS[name]:
            held = sum(claim not in found for found in failures)
            needed = len(failures) // 2 + 1 if "usually" in claim else len(failures)
            all_hold &= held >= needed
            print(f"{held} of {len(failures)} seeds: {name}, {claim}", flush=True)
    sys.exit(not all_hold)


if __name__ == "__main__":
    main()
