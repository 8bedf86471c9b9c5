"""The report: up to four questions, answered in plain words from the two tables."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator

from doubly_robust import POOR_OVERLAP
from estimator import Array
from metaite_lab.estimate.findings import Finding, Findings
from metaite_lab.tables import aligned


def report(findings: Findings, rows: dict[str, Array]) -> str:
    parts = [_works(findings)]
    if findings.all("doubly robust"):
        if findings.adjusted or findings.all("group difference"):
            parts.append(_varies(findings))
        if findings.adjusted:
            parts.append(_choice(findings, rows))
        if findings.adjusted and not findings.randomized:
            parts.append(_confounding(findings))
    parts.append(_closing(findings, rows))
    return "\n\n".join("\n".join(part) for part in parts)


def say(text: str, indent: int = 3) -> str:
    return textwrap.fill(text, 100, initial_indent=" " * indent, subsequent_indent=" " * indent)


def whom(among: str) -> str:
    return "all rows" if among == "all" else f"the {among} rows".replace("treated rows", "treated")


def _table(rows: list[list[str]]) -> str:
    return "\n".join(f"     {line}".rstrip() for line in aligned(rows).splitlines())


def _p(p: float, claimed: bool) -> str:
    weak = ", too weak for the number of tests" if p < 0.05 and not claimed else ""
    return f"(p < 0.001{weak})" if p < 0.001 else f"(p = {p:.2g}{weak})"


def _shown(findings: Findings, f: Finding, interval: bool = True) -> str:
    """A value and its interval, with enough decimals to tell the ends of an average apart."""
    averages = findings.all("doubly robust") + findings.all("naive")
    widths = [max(a.high - a.low, abs(a.value) / 1000) for a in averages if a.judged]
    width = min(filter(lambda width: width > 1e-12, widths), default=abs(f.value) / 10)
    decimals = max(0, -math.floor(math.log10(width / 25))) if width > 0 else 0
    decimals = 2 if f.figure == "ratio" else decimals
    value, low, high = (f"{round(x, decimals) + 0.0:,.{decimals}f}" for x in f[3:6])  # never -0.0
    if math.isnan(f.value):
        return "too few events" if f.figure == "ratio" else "too few rows"
    if not interval:
        return value
    return f"{value} ({low} to {high})" if f.judged else f"unsupported: {value}"


def _works(findings: Findings) -> Iterator[str]:
    yield "1. Does each arm work?"
    heading = f"Average effect on {findings.outcome!r} against {findings.control!r}"
    if not findings.all("doubly robust"):
        yield say(f"That cannot be judged. {heading}, unchecked:")
        both = findings.all("model") + findings.all("naive")
        yield _table([[f"{f.arm!r}, {f.figure}", _shown(findings, f, False)] for f in both])
        return
    if findings.complete_only:
        yield say(
            "Rows with a blank covariate show another effect than the rest, as they would if the "
            "blanks hid a confounder. So all that follows is about the complete rows."
        )
    table = [["arm, among", "doubly robust", "naive"]]
    for arm in findings.treatments:
        yield say(_verdict(findings, arm))
        naive = _shown(findings, findings.first("naive", arm), interval=False)
        for f in findings.all("doubly robust", arm)[: 1 if findings.randomized else None]:
            if "=" not in f.among:  # not a group
                table.append([f"{arm!r}, {whom(f.among)}", _shown(findings, f), naive])
    yield say(f"{heading}, with 95% intervals:")
    yield _table(table)
    table = [["if all got", "mean outcome", "risk ratio" if findings.all("ratio") else ""]]
    for mean in findings.all("mean"):
        ratio = _shown(findings, findings.first("ratio", mean.arm))
        has_ratio = table[0][2] and mean.arm != findings.control
        table.append([repr(mean.arm), _shown(findings, mean), ratio if has_ratio else ""])
    yield "\n" + _table(table)


def _verdict(findings: Findings, arm: str) -> str:
    average = findings.first("doubly robust", arm)
    verb = "raises" if average.value > 0 else "lowers"
    said = f"{arm!r} {verb} {findings.outcome!r}."
    if not average.judged:
        said = f"{arm!r} cannot be judged."
    elif average.p >= findings.level:
        said = f"{arm!r} has no clear effect on {findings.outcome!r} {_p(average.p, False)}."
    if average.among != "all" and average.judged:
        said = f"On {whom(average.among)} ({findings.first('rows', arm).value:,} rows), {said}"
    if (lack := findings.lacking(arm)) > POOR_OVERLAP:
        said += f" Overlap is poor: {lack:.0%} of rows almost never get one of the two arms."
    if gaps := [f"{f.among} ({abs(f.value):.1f})" for f in findings.all("imbalance", arm)]:
        said += f" The arms differ most, in standard deviations, in {', '.join(gaps)}."
        if findings.randomized:
            said += " No lottery does that. Leave out --randomized, or drop what came after it."
    for few in findings.all("effective rows", arm):
        said += f" One side is worth only {few.value:.0f} rows, so the interval is rough."
    return said


def _varies(findings: Findings) -> Iterator[str]:
    yield "2. Does the effect differ between rows, and for whom?"
    for arm in findings.treatments:
        slope = findings.first("heterogeneity", arm)
        differences = findings.all("group difference", arm)
        among = findings.first("doubly robust", arm).among
        name = repr(arm) if among == "all" else f"{arm!r}, on {whom(among)}"
        if slope.p < findings.level:
            said = f"yes. Unseen outcomes bear out the ranking {_p(slope.p, True)}."
        elif any(map(findings.differs, differences)):
            said = "yes between groups, though the model's ranking of rows is not borne out."
        elif not slope.judged:
            said = "with overlap this poor, it cannot be judged."
        elif slope.low == slope.high:
            said = "no variation found: this model gives every row the same effect."
        else:
            said = f"no variation found {_p(slope.p, False)}."
        for top in findings.all("top fifth", arm):
            said += f" In the fifth that is ranked best, the effect is {_shown(findings, top)}."
        yield say(f"{name}: {said}")
        headings = {f.among: f"By {f.among}: {_difference(findings, f)}." for f in differences}
        for column, heading in (headings or {"": "Most by (exploratory):"}).items():
            if groups := findings.groups(arm, column):
                yield say(heading)
                yield _table([[f.among, _shown(findings, f)] for f in groups])


def _difference(findings: Findings, f: Finding) -> str:
    if math.isnan(f.p):
        return "too few groups have both arms and overlap to be compared"
    if findings.differs(f):
        return f"the groups differ {_p(f.p, True)}"
    return f"no clear difference {_p(f.p, False)}"


def _choice(findings: Findings, rows: dict[str, Array]) -> Iterator[str]:
    yield "3. Is it worth choosing row by row?"
    gain = findings.first("policy gain")
    if not gain.judged:
        yield say("With overlap this poor, neither that nor one arm for all can be judged.")
        return
    rivals = findings.all("against the best")
    aim = "highest outcome (see --minimize)" if findings.maximize else "lowest outcome"
    gained = f"the recommendations gain {_shown(findings, gain)} over the best single arm"
    if gain.low > 0:
        counts = Counter[str](rows["recommended"]).most_common()
        said = f"Yes. On unseen rows, {gained}, {gain.arm!r}. For the {aim}, they are "
        said += ", ".join(f"{arm!r} for {n:,} rows" for arm, n in counts) + "."
    else:
        said = f"No gain is shown: {gained}. " if gain.value else "No gain is shown. "
        said += f"On average, {gain.arm!r} has the {aim}"
        close = ", ".join(repr(f.arm) for f in rivals if f.p >= findings.level)
        said += f", but it is no clear winner over {close}." if close else "."
    judged = [gain.arm, *(f.arm for f in rivals)]
    if others := [repr(arm) for arm in findings.arms if arm not in judged]:
        said += f" That leaves out {', '.join(others)}, for lack of overlap."
    yield say(said)


def _confounding(findings: Findings) -> Iterator[str]:
    yield "4. How strong a hidden confounder would overturn this?"
    table = [["arm", "to erase the effect", "to bring its interval to 0", "the strongest column"]]
    for arm in findings.treatments:
        if findings.first("doubly robust", arm).p < findings.level:
            figures = ("robustness value", "robustness of interval", "strongest column")
            erase, blur, column = (findings.first(figure, arm) for figure in figures)
            shares = [f"{erase.value:.1%}", f"{blur.value:.1%}"]
            table.append([repr(arm), *shares, f"{column.among} rates {column.value:.1%}"])
    if len(table) == 1:
        yield say("No average effect is shown, so there is none to overturn.")
    else:
        yield say("It must explain this share of what is left of both arm and outcome:")
        yield _table(table)


def _closing(findings: Findings, rows: dict[str, Array]) -> Iterator[str]:
    if (lacking := sum(rows["supported"] == "no")) > 0:
        yield f"{lacking:,} rows of effects.csv are not supported: their effects are guesses."
    widening = max((f.value for f in findings.all("widening")), default=1)
    if widening > 1.05:
        yield f"Clusters widen the intervals up to {widening:.1f} times."
    if not findings.adjusted:
        assumed = "the arms were given at random: there is no covariate to adjust for"
    elif findings.randomized:
        assumed = "one lottery gave all rows their arms, and the columns used were fixed before it"
    else:
        assumed = "the columns used were fixed before treatment, and hold all that drives both "
        assumed += "arm and outcome"
    alone = "" if findings.all("widening") else " Intervals assume independent rows: see --cluster."
    yield say(f"These are causal only if {assumed}.{alone}", indent=0)
