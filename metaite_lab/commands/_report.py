"""The report of `metaite estimate`: four questions, answered in plain words."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from doubly_robust import Estimate
from metaite_lab._tables import aligned
from metaite_lab.commands._checks import AMONG, Checks, Comparison
from metaite_lab.commands._effects import Effects
from metaite_lab.reader import Study

_ROWS = {"all": "all rows", "treated": "the treated"}
_CAUSAL = (
    "These are causal only if the columns used were fixed before treatment, hold all that drives "
    "both arm and outcome, and every kind of person could have had every arm."
)


def _say(text: str, indent: int = 3) -> str:
    return textwrap.fill(text, 100, initial_indent=" " * indent, subsequent_indent=" " * indent)


def _table(rows: list[list[str]], indent: int = 3) -> str:
    return textwrap.indent(aligned(rows), " " * indent)


def _p(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


@dataclass
class Report:
    d: Study
    outcome: str
    effects: Effects
    maximize: bool

    def checked(self, checks: Checks) -> str:
        parts = [self._works(checks), self._varies(checks), self._choice(checks)]
        parts += [self._confounding(checks), self._closing(checks)]
        return "\n\n".join("\n".join(part) for part in parts)

    def unchecked(self, why: str) -> str:
        d = self.d
        rows = [["arm", "naive", "model"]]
        for arm, averages in self.effects.averages.items():
            naive = d.y[d.t == arm].mean() - d.y[d.t == d.control].mean()
            rows.append([self._arm(arm), self._number(naive), self._figure(averages["all"])])
        warning = (
            f"Warning: nothing here could be checked. {why} So no row is marked clear or "
            "supported, and any interval assumes independent rows."
        )
        return "\n".join([self._heading(), _table(rows), _say(warning, 0), *self._closing(None)])

    def _arm(self, arm: int) -> str:
        return repr(self.d.arms[arm])

    @cached_property
    def _decimals(self) -> int:
        """Enough to show the standard error of a mean of all rows."""
        low, high = np.percentile(self.d.y, [5, 95])
        spread = min(self.d.y.std(), high - low or np.inf)  # a few wild values inflate the first
        noise = spread / math.sqrt(len(self.d.y)) or 1.0
        return max(0, -math.floor(math.log10(noise / 3)))

    def _number(self, value: float) -> str:
        return f"{round(value, self._decimals) + 0.0:,.{self._decimals}f}"

    def _figure(self, e: Estimate) -> str:
        if math.isnan(e.low):
            return self._number(e.value)
        return f"{self._number(e.value)} ({self._number(e.low)} to {self._number(e.high)})"

    def _heading(self) -> str:
        control = self._arm(self.d.control)
        return f"Average effect on {self.outcome!r} against {control}, with 95% intervals:"

    def _works(self, checks: Checks) -> Iterator[str]:
        yield "1. Does each arm work?"
        rows = [["arm, among", "doubly robust", "model", "naive"]]
        for c in checks.comparisons:
            yield _say(self._verdict(c))
            for among in sorted(AMONG, key=lambda among: among != c.among):
                figures = [c.averages[among], self.effects.averages[c.arm][among]]
                cells = [self._figure(figure) for figure in figures]
                if among in c.unsupported:
                    cells = [f"unsupported: {self._number(figure.value)}" for figure in figures]
                name = f"{self._arm(c.arm)}, {_ROWS[among]}"
                rows.append([name, *cells, self._number(c.naive.value)])
        yield _say(self._heading())
        yield _table(rows, indent=5)

    def _verdict(self, c: Comparison) -> str:
        arm, average = self._arm(c.arm), c.averages[c.among]
        verb = "raises" if average.value > 0 else "lowers"
        if average.low <= 0 <= average.high:
            verb = "has no clear effect on"
        verdict = f"{arm} {verb} {self.outcome!r}"
        if not c.unsupported:
            return f"{verdict}."
        columns = ", ".join(
            f"{name} ({abs(before):.1f}; {abs(after):.1f} once weighted)"
            for name, (before, after) in c.differing.items()
        )
        differ = f"The arms differ most, in standard deviations, in {columns}."
        if c.among in c.unsupported:
            return (
                f"{arm} cannot be judged: overlap is poor, and {c.unsupported[c.among]:.0%} even "
                f"of the treated are unlike any control. {differ}"
            )
        if c.among == "all":
            return f"{verdict}. Many of the treated are unlike any control. {differ}"
        return (
            f"On the treated, {verdict}: {self._figure(average)}. Over all rows it cannot be "
            f"judged: overlap is poor, and {c.unsupported['all']:.0%} of rows are of a kind that "
            f"almost never got one of the two arms. {differ}"
        )

    def _varies(self, checks: Checks) -> Iterator[str]:
        yield "2. Does the effect differ between rows, and for whom?"
        for c in checks.comparisons:
            test = c.heterogeneity
            if c.varies:
                said = f"yes. Unseen outcomes bear the model out ({_p(test.p)})."
            elif c.apart:
                said = f"yes between groups, though the model does not rank rows ({_p(test.p)})."
            elif test.p < 0.05:
                said = f"no variation found ({_p(test.p)}, too weak with several arms tested)."
            elif test.se:
                said = f"no variation found ({_p(test.p)})."
            else:
                said = "no variation found: this model gives every row the same effect."
            yield from self._groups(c, f"{self._arm(c.arm)}: {said}")

    def _groups(self, c: Comparison, verdict: str) -> Iterator[str]:
        rows = " among the treated" if c.among == "treated" else ""
        if not c.groups:
            yield _say(verdict)
        elif self.d.groups:
            yield _say(f"{verdict} By group{rows}:")
            table = [
                [f"{column}={label}", self._figure(e)]
                for column, estimates in c.groups.items()
                for label, e in estimates.items()
            ]
            yield _table(table or [["no group has both arms"]], indent=5)
            for column, (highest, lowest) in c.apart.items():
                yield _say(f"{column}={highest} is above {column}={lowest}, beyond noise.", 5)
        elif c.varies:
            yield _say(f"{verdict} Most{rows} by (exploratory):")
            for column, estimates in c.groups.items():
                halves = [f"{self._figure(e)} if {label}" for label, e in estimates.items()]
                yield _say(f"{column}: {'; '.join(halves)}", indent=5)
        else:
            yield _say(f"{verdict} If any, it may follow {', '.join(c.groups)} (exploratory).")

    def _choice(self, checks: Checks) -> Iterator[str]:
        yield "3. Is it worth choosing row by row?"
        best, *close = map(self._arm, checks.contenders)
        gain = f"the recommendations gain {self._figure(checks.gain)} over the best single arm"
        if checks.poor_overlap:
            yield _say("With overlap this poor, neither that nor one arm for all can be judged.")
        elif checks.gain.low > 0:
            yield _say(f"Yes. On unseen rows, {gain}, {best}.")
        elif close:
            yield _say(
                f"No gain is shown: {gain}. There is no clear winner: {best} does best, but "
                f"within noise of {', '.join(close)}."
            )
        else:
            yield _say(f"No gain is shown: {gain}. Give {best} to all; it beats each other arm.")

    def _confounding(self, checks: Checks) -> Iterator[str]:
        yield "4. How strong a hidden confounder would overturn this?"
        yield _say(
            "To erase the effect, it must explain this share of what is left of arm and outcome:"
        )
        for c in checks.comparisons:
            value, column, strength = c.robustness
            said = f"{value:.1%}" + (" on the treated" if c.among == "treated" else "")
            if c.among in c.unsupported:
                said = "none is needed, as overlap is poor"
            elif c.averages[c.among].p >= 0.05:
                said += ", for an effect that is within noise already"
            beside = f"The strongest column, {column}, rates {strength:.1%}."
            yield _say(f"{self._arm(c.arm)}: {said}. {beside}", indent=5)

    def _closing(self, checks: Checks | None) -> Iterator[str]:
        d, effects = self.d, self.effects
        counts = np.bincount(effects.recommended, minlength=len(d.arms))
        given = ", ".join(f"{self._arm(arm)} for {count:,}" for arm, count in enumerate(counts))
        aim = "highest outcome (--minimize turns this round)" if self.maximize else "lowest outcome"
        yield _say(
            f"Recommended in {d.rows.path.name}, for the {aim}: {given}. Of these rows, "
            f"{effects.clear.sum():,} are clear and {effects.supported.sum():,} supported.",
            indent=0,
        )
        for note in self._notes(checks):
            yield _say(f"Note: {note}", indent=0)
        yield _say(_CAUSAL, indent=0)

    def _notes(self, checks: Checks | None) -> Iterator[str]:
        d, effects = self.d, self.effects
        for c in checks.comparisons if checks else []:
            if c.notes:
                more = f" And {len(c.notes) - 2} more like these." if len(c.notes) > 2 else ""
                yield f"{self._arm(c.arm)}: {' '.join(c.notes[:2])}{more}"
        if checks and d.clusters is not None:
            note = f"the checks allow for {checks.found.cluster.max() + 1:,} clusters."
            if effects.intervals:
                note += " The model's own intervals assume independent rows, so they are widened "
                note += f"{checks.widening:.2f} times, as the clusters widen the doubly robust one."
            yield note
        elif checks:
            yield "intervals assume independent rows. If some share a person or place: --cluster."
        negative = (effects.outcomes < 0).any(1).sum()
        if negative and d.y.min() >= 0:
            yield (
                f"{negative:,} rows have a predicted outcome below 0, though none was observed. "
                "The model does not know of that floor; read them as about 0."
            )
        if set(np.unique(d.y)) == {0, 1}:
            rarer = np.minimum(np.bincount(d.t, d.y), np.bincount(d.t, 1 - d.y))
            if few := ", ".join(self._arm(arm) for arm in np.flatnonzero(rarer < 5).tolist()):
                yield f"under 5 rows of {few} have the rarer outcome, so intervals are too narrow."
