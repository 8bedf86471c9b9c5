"""The report: up to four questions, answered in plain words from the two tables."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator

from estimator import Array
from metaite_lab.estimate.findings import Finding, Findings, Kind
from metaite_lab.reader.table import listed
from metaite_lab.tables import aligned


def report(findings: Findings, rows: dict[str, Array]) -> str:
    parts = [_works(findings)]
    if findings.found:
        if findings.sample.columns or findings.sample.groups:
            parts.append(_varies(findings))
        if findings.sample.columns:
            parts.append(_choice(findings, rows))
        if findings.all(Kind.PROPENSITY):
            parts.append(_confounding(findings))
    parts.append(say(line, indent=0) for line in _closing(findings, rows))
    return "\n\n".join("\n".join(part) for part in parts)


def say(text: str, indent: int = 3) -> str:
    """The text as an indented paragraph."""
    return textwrap.indent(textwrap.fill(text, 100 - indent, break_on_hyphens=False), " " * indent)


def whom(among: str) -> str:
    return "all rows" if among == "all" else f"the {among} rows".replace("treated rows", "treated")


def _names(labels: Iterable[str]) -> str:
    return listed(map(repr, labels))


def _table(rows: list[list[str]]) -> str:
    return "\n".join(f"   {line}".rstrip() for line in aligned(rows).splitlines())


def _p(p: float, claimed: bool = True) -> str:
    weak = ", too weak for the number of tests" if p < 0.05 and not claimed else ""
    return f"(p < 0.001{weak})" if p < 0.001 else f"(p = {p:.2g}{weak})"


def _shown(findings: Findings, f: Finding, interval: bool = True) -> str:
    """A value and its interval, with enough decimals to tell the ends of an average apart."""
    if math.isnan(f.value):
        return "too few rows" if f.group else ""
    judged = [a for a in findings.all(findings.quoted) if a.judged]
    width = min((max(a.high - a.low, abs(a.value) / 1000) for a in judged), default=f.value / 10)
    width = abs(width) or 1
    decimals = 2 if f.figure is Kind.RATIO else max(0, -math.floor(math.log10(width / 25)))
    value, low, high = (f"{round(x, decimals) + 0.0:,.{decimals}f}" for x in f[3:6])  # never -0.0
    if not interval:
        return value
    return f"{value} ({low} to {high})" if f.judged else f"unsupported: {value}"


def _works(findings: Findings) -> Iterator[str]:
    sample = findings.sample
    yield "1. Does each arm work?"
    if findings.aside:
        yield say(
            f"The blanks of {_names(findings.aside)} hide a confounder, so their rows were set "
            f"aside. All that follows is about the other {len(sample.y):,}, the complete rows. The "
            "figure for all rows, with the blanks filled in, is there only for comparison."
        )
    if findings.ranked:
        overall = findings.first(Kind.ANY_DIFFERENCE)
        said = "The arms differ" if overall.p < 0.05 else "The arms show no clear difference"
        yield say(f"Overall test: F = {overall.value:.2f} {_p(overall.p)}. {said}.")
    yield say(" ".join(_verdicts(findings)))
    yield say(f"Average effects on {sample.outcome!r} against {sample.control!r}, 95% intervals:")

    lines = [line for arm in findings.shown for line in _lines(findings, arm)]
    if hidden := len(sample.arms) - len(findings.shown):
        lines.insert(10, {"arm": f"({hidden} more)"})
    columns = [c for c in lines[0] if any(line.get(c) for line in lines)]
    yield _table([columns, *([line.get(c, "") for c in columns] for line in lines)])
    if findings.ranked:
        yield say(
            "The winner's own mean flatters it, because an arm comes first partly by luck, so the "
            "shrunken mean is the better guess of how it would do next time."
        )


def _lines(findings: Findings, arm: str) -> Iterator[dict[str, str]]:
    """An arm's line in the table of arms, and its figure for all rows if that is another one.

    A column whose cells are all empty will be left out.
    """

    def cell(figure: Kind, interval: bool = True) -> str:
        return _shown(findings, findings.first(figure, arm), interval)

    average, mean = findings.average(arm), findings.mean(arm)
    confounded = bool(findings.sample.columns) and not findings.sample.randomized
    several = len(findings.treatments) > 1
    yield {
        "arm": repr(arm) + f", {whom(average.among)}" * (average.among not in ("all", "")),
        "rows": f"{sum(findings.sample.t == arm):,}",
        mean.figure.value: _shown(findings, mean, False) * mean.judged,
        findings.quoted.value: cell(findings.quoted) or "control",
        "Holm p": _p(findings.holm[arm]).strip("(p =)") if several and average.judged else "",
        "naive": cell(Kind.NAIVE, False) * confounded,
        "risk ratio": cell(Kind.RATIO),
        "shrunken mean": cell(Kind.SHRUNKEN) * findings.ranked,
        "P(best)": f"{findings.first(Kind.BEST, arm).value:.2f}" * findings.ranked,
    }
    for f in findings.all(findings.quoted, arm)[1:]:
        if f.where == "all":
            yield {"arm": f"{arm!r}, all rows", f.figure.value: _shown(findings, f)}


def _verdicts(findings: Findings) -> Iterator[str]:
    """Which arms work, and what limits that answer. Arms that share a sentence get it once."""
    outcome = repr(findings.sample.outcome)
    averages = [findings.average(arm) for arm in findings.ranking if arm in findings.holm]
    clear = [f for f in averages if findings.holm[f.arm] < 0.05]
    if len(averages) > 1:
        yield f"By Holm's method, {len(clear)} of {len(averages)} arms have a clear effect."
        for verb, sign in [("raised", 1), ("lowered", -1)]:
            if arms := _names(f.arm for f in clear if sign * f.value > 0):
                yield f"{outcome} is {verb} by {arms}."
    elif (f := averages[0]).judged:
        if f.among != "all":
            yield f"On {whom(f.among)} ({findings.first(Kind.ROWS).value:,} rows),"
        verb = "has no clear effect on" if not clear else "raises" if f.value > 0 else "lowers"
        yield f"{f.arm!r} {verb} {outcome} {_p(f.p)}."
    if unjudged := _names(f.arm for f in averages if not f.judged):
        yield f"{unjudged} cannot be judged."
    if lacking := _names(filter(findings.lacking, findings.treatments)):
        yield f"Overlap is poor for {lacking}: many rows almost never get that arm, or the control."
    if gaps := sorted(findings.all(Kind.IMBALANCE), key=lambda f: -abs(f.value)):
        worst = listed((f.among for f in gaps), most=3)
        yield f"The arms differ most, by up to {abs(gaps[0].value):.1f} standard deviations,"
        yield f"in {worst}."
        if findings.sample.randomized:
            yield "Randomisation does not do that. Check the design, or drop what came after it."
    few = [f"{f.arm!r} ({f.value:.0f})" for f in findings.all(Kind.EFFECTIVE_ROWS)]
    if few and not findings.trial:
        yield f"A small effective sample size makes the interval rough for {listed(few)}."


def _varies(findings: Findings) -> Iterator[str]:
    yield "2. Does the effect differ between rows, and for whom?"
    unclear = []
    for arm in findings.treatments:
        slope = findings.first(Kind.HETEROGENEITY, arm)
        differences = findings.all(Kind.GROUP_DIFFERENCE, arm)
        among = findings.first(Kind.AIPW, arm).among
        name = repr(arm) if among == "all" else f"{arm!r}, on {whom(among)}"
        if slope.p < findings.level:
            top = _shown(findings, findings.first(Kind.TOP_FIFTH, arm))
            said = f"yes. Unseen outcomes bear out the model's ranking of rows {_p(slope.p)}."
            said += top and f" In the fifth that is ranked best, the effect is {top}."
        elif any(map(findings.differs, differences)):
            said = "yes between groups, though the model's ranking of rows is not borne out."
        elif not slope.judged:
            said = "with overlap this poor, it cannot be judged."
        elif differences or slope.p < 0.05:
            said = f"no variation found {_p(slope.p, False)}."
        else:
            unclear.append(arm)
            continue
        yield say(f"{name}: {said}")
        headings = {f.among: f"By {f.among}: {_difference(findings, f)}." for f in differences}
        for column, heading in (
            headings or {"": "It differs most between these groups (exploratory):"}
        ).items():
            if groups := findings.groups(arm, column):
                yield say(heading)
                yield _table([[f"  {f.where}", _shown(findings, f)] for f in groups])
    if unclear:
        yield say(f"{_names(unclear)}: no variation found.")


def _difference(findings: Findings, f: Finding) -> str:
    if math.isnan(f.p):
        return "too few groups have both arms and overlap to be compared"
    if findings.differs(f):
        return f"the groups differ {_p(f.p)}"
    return f"no clear difference {_p(f.p, False)}"


def _choice(findings: Findings, rows: dict[str, Array]) -> Iterator[str]:
    yield "3. Is it worth choosing row by row?"
    gain = findings.first(Kind.POLICY_GAIN)
    if not gain.judged:
        yield say("With overlap this poor, neither that nor one arm for all can be judged.")
        return
    rivals = findings.all(Kind.AGAINST_BEST)
    aim = "highest outcome (see --minimize)" if findings.maximize else "lowest outcome"
    gained = f"the recommendations gain {_shown(findings, gain)} over the best single arm"
    if gain.low > 0:
        counts = Counter[str](rows["recommended"]).most_common()
        said = f"Yes. On unseen rows, {gained}, {gain.arm!r}. For the {aim}, they are "
        said += ", ".join(f"{arm!r} for {n:,} rows" for arm, n in counts) + "."
    else:
        said = f"No gain is shown: {gained}." if gain.value else "No gain is shown."
        if not findings.trial:  # otherwise the table of arms has the better ranking
            close = _names(f.arm for f in rivals if f.p >= findings.level)
            said += f" On average, {gain.arm!r} has the {aim}"
            said += f", but it is no clear winner over {close}." if close else "."
    judged = [f.arm for f in [gain, *rivals]]
    if others := _names(arm for arm in findings.sample.arms if arm not in judged):
        said += f" That leaves out {others}, for lack of overlap."
    yield say(said)


def _confounding(findings: Findings) -> Iterator[str]:
    yield "4. How strong a hidden confounder would overturn this?"
    table = [["arm", "to erase the effect", "to bring its interval to 0", "the strongest column"]]
    for arm in findings.treatments:
        if findings.holm[arm] < 0.05:
            figures = Kind.ROBUSTNESS, Kind.ROBUSTNESS_OF_INTERVAL, Kind.STRONGEST
            erase, blur, column = (findings.first(figure, arm) for figure in figures)
            shares = [f"{erase.value:.1%}", f"{blur.value:.1%}"]
            table.append([repr(arm), *shares, f"{column.among} rates {column.value:.1%}"])
    if len(table) == 1:
        yield say("No average effect is shown, so there is none to overturn.")
    else:
        yield say("It must explain this share of the remaining variance of both arm and outcome:")
        yield _table(table)


def _closing(findings: Findings, rows: dict[str, Array]) -> Iterator[str]:
    sample = findings.sample
    if findings.trial and not findings.found:
        yield (
            "Checks by row or group were skipped, because the arms are too small or too many, or "
            "the blocks incomplete. So effects.csv gives every row the same effect."
        )
    if lacking := sum(rows["supported"] == "no"):
        yield f"{lacking:,} rows of effects.csv are not supported: their effects are guesses."
    if findings.widening > 1.05 and not findings.trial:
        yield f"Clusters widen the intervals up to {findings.widening:.1f} times."
    assumed = "the columns used were fixed before treatment, and hold every confounder"
    if sample.randomized or not sample.columns:
        assumed = "the arms were given at random, and any covariates were fixed before that"
    alone = " If rows are not independent, see --cluster." * (sample.clusters is None)
    yield f"These effects are causal only if {assumed}.{alone}"
    yield _methods(findings)


def _methods(findings: Findings) -> str:
    """A sentence for the methods section of a paper."""
    sample = findings.sample
    terms = [f"block ({name})" for name in sample.blocks] + sample.sources
    method = f"{type(findings.model).__name__}, without intervals or checks"
    if findings.trial:
        method = (
            "least squares, with Satterthwaite intervals from "
            f"{len(findings.trial.group):,} independent units, and an error variance that is "
            "pooled over arms with at most 4 residual degrees of freedom, and separate for the rest"
        )
    elif findings.found:
        method = (
            "augmented inverse probability weighting (AIPW), with four-fold cross-fitting, "
            f"{type(findings.model).__name__} as the outcome model, "
            f"{'known' if sample.randomized else 'estimated'} propensity scores, and intervals "
            f"from {findings.found.cluster.max() + 1:,} independent units"
        )
    adjusted = f", adjusted for {listed(terms)}," * bool(terms)
    several = "; p-values were adjusted by Holm's method" * (len(sample.arms) > 2)
    several += ", and the means were shrunk by empirical Bayes" * findings.ranked
    return f"Methods: Effects on {sample.outcome}{adjusted} were estimated by {method}{several}."
