"""The report of `metaite estimate`: up to four questions, answered in plain words."""

import math
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from doubly_robust import Estimate
from metaite_lab.commands._checks import (
    AMONG,
    Checks,
    Comparison,
    Groups,
    arm_means,
    is_binary,
    is_point,
)
from metaite_lab.commands._effects import Effects
from metaite_lab.reader import Study
from metaite_lab.tables import aligned

_ROWS = {"all": "all rows", "treated": "the treated"}


def say(text: str, indent: int = 3) -> str:
    return textwrap.fill(text, 100, initial_indent=" " * indent, subsequent_indent=" " * indent)


def _table(rows: list[list[str]], indent: int = 5) -> str:
    return "\n".join(" " * indent + line.rstrip() for line in aligned(rows).splitlines())


def _p(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def _failed(p: float) -> str:
    """The p of a test that found nothing."""
    return f"({_p(p)}, too weak for the number of tests)" if p < 0.05 else f"({_p(p)})"


def _number(value: float, decimals: int) -> str:
    return f"{round(value, decimals) + 0.0:,.{decimals}f}"  # adding 0.0 turns -0.0 into 0.0


@dataclass
class Report:
    study: Study
    effects: Effects
    maximize: bool
    randomized: bool

    def checked(self, checks: Checks) -> str:
        parts = [self._works(checks)]
        if self.study.labels:
            parts += [self._varies(checks), self._choice(checks)]
        elif self.study.groups:
            parts.append(self._varies(checks))
        if not checks.known_chances:
            parts.append(self._confounding(checks))
        parts.append(self._closing(checks))
        return "\n\n".join("\n".join(part) for part in parts)

    def unchecked(self, why: str) -> str:
        means = arm_means(self.study)
        control = self.study.control
        rows = [["arm", "plain mean", "naive", "model"]]
        rows.append([self._arm(control), self._number(means[control]), "", ""])
        for arm, averages in self.effects.averages.items():
            plain = map(self._number, [means[arm], means[arm] - means[control]])
            rows.append([self._arm(arm), *plain, self._figure(averages["all"], lacking="")])
        warning = (
            f"Warning: nothing here could be checked. {why} So no row is marked clear or "
            "supported, and any interval assumes independent rows."
        )
        return "\n".join([self._heading(), _table(rows, 3), say(warning, 0), *self._closing(None)])

    # 1. The averages

    def _works(self, checks: Checks) -> Iterator[str]:
        yield "1. Does each arm work?"
        for c in checks.comparisons:
            yield say(self._verdict(c))
        yield say(self._heading())
        if self.study.labels:
            header = ["arm" if self.randomized else "arm, among", "doubly robust", "model", "naive"]
            yield _table([header, *(row for c in checks.comparisons for row in self._averages(c))])
        else:
            yield _table([[self._arm(c.arm), self._figure(c.naive)] for c in checks.comparisons])
        yield say("If all rows got one arm:")
        yield _table(self._means(checks))

    def _verdict(self, c: Comparison) -> str:
        arm = self._arm(c.arm)
        average = c.averages[c.among]
        if not c.judged:
            return (
                f"{arm} cannot be judged: overlap is poor, and {c.unsupported[c.among]:.0%} even "
                f"of the treated are unlike any control. {self._imbalance(c)}"
            )
        verb = "raises" if average.value > 0 else "lowers"
        verdict = f"{arm} {verb if c.works else 'has no clear effect on'} {self.study.outcome!r}"
        if average.p < 0.05 and not c.works:
            verdict += f" {_failed(average.p)}"
        if not c.unsupported:
            return f"{verdict}."
        if c.among == "all":
            return f"{verdict}. Many of the treated are unlike any control. {self._imbalance(c)}"
        return (
            f"On the treated, {verdict}: {self._figure(average)}. Over all rows it cannot be "
            f"judged: overlap is poor, and {c.unsupported['all']:.0%} of rows are of a kind that "
            f"almost never got one of the two arms. {self._imbalance(c)}"
        )

    def _imbalance(self, c: Comparison) -> str:
        gaps = sorted(c.balance.items(), key=lambda item: -abs(item[1][0]))
        columns = [
            f"{name} ({abs(before):.1f}; {abs(after):.1f} once weighted)"
            for name, (before, after) in gaps[:3]
            if abs(before) > 0.25
        ]
        if not columns:
            return "The arms differ in a bend or a mix of the columns, and not in their means."
        return f"The arms differ most, in standard deviations, in {', '.join(columns)}."

    def _averages(self, c: Comparison) -> Iterator[list[str]]:
        shown = ["all"] if self.randomized else sorted(AMONG, key=lambda among: among != c.among)
        for among in shown:
            name = self._arm(c.arm) if self.randomized else f"{self._arm(c.arm)}, {_ROWS[among]}"
            lacking = "unsupported: " if among in c.unsupported else ""
            model = self._figure(self.effects.averages[c.arm][among], lacking)
            yield [name, self._figure(c.averages[among]), model, self._number(c.naive.value)]

    def _means(self, checks: Checks) -> list[list[str]]:
        rows = [["arm", "mean outcome"]]
        rows += [[self._arm(arm), self._figure(mean)] for arm, mean in enumerate(checks.means)]
        if is_binary(self.study):
            ratios = ["risk ratio"] + [""] * len(checks.means)
            for c in checks.comparisons:
                ratios[1 + c.arm] = (
                    self._figure(c.ratio, decimals=2) if c.ratio else "too few events"
                )
            rows = [[*row, ratio] for row, ratio in zip(rows, ratios, strict=True)]
        return rows

    # 2. Variation

    def _varies(self, checks: Checks) -> Iterator[str]:
        yield "2. Does the effect differ between rows, and for whom?"
        for c in checks.comparisons:
            yield say(f"{self._arm(c.arm)}: {self._variation(c)}")
            if c.groups and not self.study.groups:
                yield from self._exploratory(c)
            else:
                for column, groups in c.groups.items():
                    yield from self._by(c, column, groups)
        top = [
            [self._whom(c), self._figure(c.top_fifth)] for c in checks.comparisons if c.top_fifth
        ]
        if top:
            yield say(
                "The effect in the top fifth by predicted benefit, on unseen rows (effects.csv may "
                "promise more):"
            )
            yield _table(top)

    def _variation(self, c: Comparison) -> str:
        p = c.heterogeneity.p
        apart = any(groups.differ for groups in c.groups.values())
        if c.varies:
            said = f"yes. Unseen outcomes bear out the ranking ({_p(p)})."
            if c.groups and not self.study.groups:
                said += f" Most{self._treated(c)} by (exploratory):"
            return said
        if apart:
            return "yes between groups, though the model's ranking of rows is not borne out."
        if not c.judged:
            return "with overlap this poor, it cannot be judged."
        if not c.heterogeneity.se:
            return "no variation found: this model gives every row the same effect."
        return f"no variation found in the model's ranking of rows {_failed(p)}."

    def _exploratory(self, c: Comparison) -> Iterator[str]:
        for column, groups in c.groups.items():
            halves = [f"{self._figure(e)} if {label}" for label, e in groups.effects.items()]
            yield say(f"{column}: {'; '.join(halves)}", indent=5)

    def _by(self, c: Comparison, column: str, groups: Groups) -> Iterator[str]:
        if len(groups.ranked) < 2:
            verdict = "too few groups have both arms and overlap to be compared"
        elif groups.differ:
            lowest, *_, highest = groups.ranked
            verdict = f"the groups differ ({_p(groups.p)}); "
            verdict += f"{column}={highest} is above {column}={lowest}"
        else:
            verdict = f"no clear difference between the groups {_failed(groups.p)}"
        yield say(f"By {column}{self._treated(c)}: {verdict}.", indent=5)
        if groups.effects:
            rows = [[f"{column}={label}", self._figure(e)] for label, e in groups.effects.items()]
            yield _table(rows, indent=7)

    # 3. The choice of arm

    def _choice(self, checks: Checks) -> Iterator[str]:
        yield "3. Is it worth choosing row by row?"
        choice = checks.choice
        if is_point(choice.gain):
            yield say("With overlap this poor, neither that nor one arm for all can be judged.")
            return
        best, *close = choice.contenders
        gain = f"the recommendations gain {self._figure(choice.gain)} over the best single arm"
        if choice.pays:
            said = f"Yes. On unseen rows, {gain}, {self._arm(best)}."
        elif round(choice.gain.value, self._decimals) == 0:
            said = "No gain is shown."
        else:
            said = f"No gain is shown: {gain}."
        if close and not choice.pays:
            said += f" There is no clear winner: {self._arm(best)} does best, but within noise of "
            said += f"{self._arms(close)}."
        elif not choice.pays:
            side = "higher" if self.maximize else "lower"
            said += f" On average, {self._arm(best)} has a {side} outcome than each other arm."
        if choice.set_aside:
            said += f" That leaves out {self._arms(choice.set_aside)}, for lack of overlap."
        yield say(said)

    # 4. Hidden confounders

    def _confounding(self, checks: Checks) -> Iterator[str]:
        yield "4. How strong a hidden confounder would overturn this?"
        working = [c for c in checks.comparisons if c.works]
        if not working:
            yield say("No average effect is shown, so there is none to overturn.")
            return
        yield say(
            "To erase the effect, it must explain this share of what is left of arm and outcome:"
        )
        for c in working:
            value, column, strength = c.robustness
            beside = f"The strongest column, {column}, rates {strength:.1%}."
            if round(strength, 3) == 0:
                beside = "No column rates even 0.1%."
            yield say(f"{self._arm(c.arm)}: {value:.1%}{self._treated(c)}. {beside}", indent=5)

    # The rows, and what to keep in mind

    def _closing(self, checks: Checks | None) -> Iterator[str]:
        effects = self.effects
        counts = np.bincount(effects.recommended)
        given = ", ".join(f"{self._arm(arm)} for {n:,}" for arm, n in enumerate(counts) if n)
        aim = "highest outcome (--minimize turns this round)" if self.maximize else "lowest outcome"
        yield say(
            f"Recommended in {self.study.rows.table.path.name}, for the {aim}: {given}. "
            f"Of these rows, {effects.clear.sum():,} are clear and "
            f"{effects.supported.sum():,} supported.",
            indent=0,
        )
        notes = [*(self._notes_on_checks(checks) if checks else []), *self._notes_on_outcomes()]
        for note in notes:
            yield say(f"Note: {note}", indent=0)
        yield say(f"These are causal only if {self._assumption()}.", indent=0)

    def _assumption(self) -> str:
        if not self.study.labels:
            return "the arms were given at random: there is no covariate to adjust for"
        if self.randomized:
            return "one lottery gave all rows their arms, and the columns used were fixed before it"
        return (
            "the columns used were fixed before treatment, hold all that drives both arm and "
            "outcome, and every kind of person could have had every arm"
        )

    def _notes_on_checks(self, checks: Checks) -> Iterator[str]:
        for c in checks.comparisons:
            if c.notes:
                more = f" And {len(c.notes) - 2} more like these." if len(c.notes) > 2 else ""
                yield f"{self._arm(c.arm)}: {' '.join(c.notes[:2])}{more}"
        clusters = checks.found.cluster.max() + 1
        if clusters == len(self.study.y) and self.study.clusters is None:
            yield "intervals assume independent rows. If some share a person or place: --cluster."
        else:
            note = f"the checks allow for {clusters:,} clusters."
            if self.effects.intervals:
                note += " The model's own intervals assume independent rows, so they are widened "
                note += f"{checks.widening:.2f} times, as the clusters widen the doubly robust one."
            yield note
        if self.effects.overconfident:
            yield (
                "the model is far surer of its average than unseen rows allow, so that interval "
                "has the doubly robust one's width. Those in effects.csv may be too narrow too."
            )

    def _notes_on_outcomes(self) -> Iterator[str]:
        study = self.study
        negative = (self.effects.outcomes < 0).any(1).sum()
        if negative and study.y.min() >= 0:
            yield (
                f"{negative:,} rows have a predicted outcome below 0, though none was observed. "
                "The model does not know of that limit; read them as about 0."
            )
        if is_binary(study):
            rarer = np.minimum(np.bincount(study.t, study.y), np.bincount(study.t, 1 - study.y))
            if few := self._arms(np.flatnonzero(rarer < 5).tolist()):
                yield f"under 5 rows of {few} have the rarer outcome, so intervals are rough."

    # Names and numbers

    def _heading(self) -> str:
        control = self._arm(self.study.control)
        return f"Average effect on {self.study.outcome!r} against {control}, with 95% intervals:"

    def _arm(self, arm: int) -> str:
        return repr(self.study.arms[arm])

    def _arms(self, arms: Iterable[int]) -> str:
        return ", ".join(map(self._arm, arms))

    def _treated(self, c: Comparison) -> str:
        return " on the treated" if c.among == "treated" else ""

    def _whom(self, c: Comparison) -> str:
        return self._arm(c.arm) + self._treated(c)

    @cached_property
    def _decimals(self) -> int:
        """Enough to show the standard error of a mean of all rows."""
        y = self.study.y
        low, high = np.percentile(y, [5, 95])
        spread = min(y.std(), high - low or np.inf)  # a few wild values inflate the first
        noise = spread / math.sqrt(len(y)) or 1.0
        return max(0, -math.floor(math.log10(noise / 3)))

    def _number(self, value: float) -> str:
        return _number(value, self._decimals)

    def _figure(self, e: Estimate, lacking: str = "unsupported: ", decimals: int = -1) -> str:
        """A value and its interval. `lacking` goes before one that has none."""
        decimals = self._decimals if decimals < 0 else decimals
        value, low, high = (_number(end, decimals) for end in (e.value, e.low, e.high))
        return lacking + value if is_point(e) else f"{value} ({low} to {high})"
