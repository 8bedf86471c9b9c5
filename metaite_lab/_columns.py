"""From a table's text to the arms, the outcome and the covariates that an estimator takes."""

import math
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimator import Array
from metaite_lab.reader import MAX_CELLS, MAX_COLUMNS, Table, normal

MAX_ARMS, MAX_CATEGORIES = 20, 100
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", ".", "-", "?"}  # "none" is often an arm
_ANSWERS = dict.fromkeys(["yes", "y", "true"], "1") | dict.fromkeys(["no", "n", "false"], "0")
_UNIT = re.compile(r"[$€£%]")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


def _number(word: str, mark: str) -> float | None:
    """The value of a normalised cell whose decimal mark is `mark`, if it has one."""
    word = _UNIT.sub("", word).strip().replace("−", "-")
    if not _NUMBER[mark].fullmatch(word):
        return None
    value = float(re.sub(rf"[^\de+{mark}-]", "", word).replace(",", "."))
    return value if math.isfinite(value) else None


class _Column:
    """One column's cells in their normal form, and what they are worth under each decimal mark."""

    def __init__(self, table: Table, j: int, name: str) -> None:
        self.table, self.j, self.name = table, j, name
        cells = table.column(j)
        self.forms = {cell: normal(cell) for cell in set(cells)}
        self.words = [self.forms[cell] for cell in cells]
        self.counts = Counter(word for word in self.words if word not in _MISSING)
        self.missing = len(cells) - self.counts.total()
        answers = self.counts.keys() <= {*_ANSWERS, "0", "1"}
        spelt = {word: _ANSWERS.get(word, word) if answers else word for word in self.counts}
        self.yes_no = answers and bool(self.counts.keys() & _ANSWERS.keys())
        self.values = {mark: {w: _number(spelt[w], mark) for w in spelt} for mark in ".,"}
        self.marks = [mark for mark in ".," if None not in self.values[mark].values()]
        self.strays = {w for w in spelt if all(self.values[mark][w] is None for mark in ".,")}
        self.numeric = 2 * sum(self.counts[word] for word in self.strays) < self.counts.total()

    def refuse(self, bad: Callable[[str], bool], why: str) -> None:
        """Raise for the first cell that is bad, if there is one."""
        for row, line, word in zip(self.table.rows, self.table.lines, self.words, strict=True):
            if bad(word):
                cell = row[self.j].strip()[:60]
                raise ValueError(
                    f"Column {self.name!r} has {cell!r} on line {line} of {self.table.path}{why}"
                )

    def require_all(self) -> None:
        why = f": a missing value, in {self.missing:,} of {len(self.words):,} rows in all"
        self.refuse(_MISSING.__contains__, f"{why}. Fill in or delete those rows.")

    def numbers(self, file_marks: set[str]) -> Array:
        """(n,), with NaN where missing. `file_marks` are the other columns' decimal marks."""
        self.refuse(self.strays.__contains__, ", where a number is expected. Correct or blank it.")
        if not self.marks:
            rarer = max(".,", key=lambda mark: list(self.values[mark].values()).count(None))
            other = self.values["." if rarer == "," else ","]
            self.refuse(lambda w: other.get(w, 0) is None, ", but another decimal mark elsewhere.")
        units = {word: _UNIT.findall(word) for word, v in self.values[self.marks[0]].items() if v}
        usual = next(iter(units.values()), [])
        self.refuse(lambda w: units.get(w, usual) != usual, ", but another unit elsewhere.")
        mark, dot, comma = self.marks[0], self.values["."], self.values[","]
        if len(self.marks) == 2 and dot != comma:  # only cells such as 1,234 or 1.234 are like this
            if len(file_marks) == 1:
                (mark,) = file_marks
            elif self.table.delimiter == ";" or any("," in word for word in dot):
                why = (
                    ", where the mark could be a decimal point or group thousands. Save the column "
                    "without grouping and with other than three decimals."
                )
                self.refuse(lambda word: dot.get(word) != comma.get(word), why)
        return np.array([self.values[mark].get(word, np.nan) for word in self.words])

    def spelling(self, words: list[str]) -> list[str]:
        """How these words were most often typed."""
        typed = Counter(self.table.column(self.j)).most_common()[::-1]
        usual = {self.forms[cell]: " ".join(cell.split()) for cell, _ in typed}
        return [usual[word] for word in words]


class Covariate(NamedTuple):
    """How a column becomes numbers. It was learnt from the training file, and serves any other."""

    name: str
    fill: float | str
    levels: list[str]  # empty for a column of numbers
    labels: list[str]  # one for each column of X that it becomes

    def encode(self, column: _Column, marks: set[str]) -> Array:
        if not self.levels:
            values = column.numbers(marks)
            return np.where(np.isnan(values), self.fill, values)[:, None]
        known = {word: i for i, word in enumerate(self.levels)}
        known |= dict.fromkeys(_MISSING, known[str(self.fill)])
        column.refuse(lambda word: word not in known, ", a category that the fit never saw.")
        indicators = np.eye(len(self.levels))[[known[word] for word in column.words]]
        return indicators[:, -len(self.labels) :]


class Prepared(NamedTuple):
    """A file, ready to fit. `t` holds positions in `arms`."""

    X: Array
    t: Array
    y: Array
    arms: list[str]
    covariates: list[Covariate]
    taken: dict[str, str]  # how each column was taken
    warnings: list[str]


def _file_marks(columns: list[_Column]) -> set[str]:
    return {column.marks[0] for column in columns if len(column.marks) == 1}


def _one(table: Table, name: str) -> list[int]:
    first, *others = found = table.find(name)
    if any(table.column(j) != table.column(first) for j in others):
        raise ValueError(
            f"{table.path} has {len(found)} columns named {name!r}. Rename all but one."
        )
    return found


def _arms(column: _Column) -> tuple[list[str], Array]:
    column.require_all()
    # 1 and 1.0 are one arm, and 2 comes before 10.
    values = column.values[column.marks[0]] if column.marks else {}
    keys = {
        w: (values.get(w) or 0.0, "" if values else w, _UNIT.sub("", w) != w) for w in column.counts
    }
    commonest = {keys[word]: word for word, _ in column.counts.most_common()[::-1]}
    if not 2 <= len(commonest) <= MAX_ARMS:
        raise ValueError(
            f"Column {column.name!r} has {len(commonest):,} distinct values, but a treatment needs "
            f"2 to {MAX_ARMS} arms. Is it the right column?"
        )
    position = {key: j for j, key in enumerate(sorted(commonest))}
    t = np.array([position[keys[word]] for word in column.words])
    sizes = np.bincount(t)
    column.refuse(
        lambda word: sizes[position[keys[word]]] == 1,
        ", an arm of 1 row. An arm needs at least 2: correct, merge or delete it.",
    )
    return column.spelling([commonest[key] for key in position]), t


def find_arm(arms: list[str], label: str) -> int:
    """The position of the arm that the user means by `label`."""
    value = _number(normal(label), ".")
    for j, arm in enumerate(map(normal, arms)):
        if arm == normal(label) or (value is not None and _number(arm, ".") == value):
            return j
    raise ValueError(f"There is no arm {label!r}. The arms are {', '.join(map(repr, arms))}.")


def _covariate(column: _Column, marks: set[str]) -> tuple[Covariate | None, str]:
    """How to encode a column, and that in words."""
    if column.numeric:
        values = column.numbers(marks)
        if np.nanmin(values) == np.nanmax(values):
            return None, "left out: it has one value"
        fill, kind = float(np.nanmedian(values)), "yes or no" if column.yes_no else "a number"
        return Covariate(column.name, fill, [], [column.name]), kind
    levels = sorted(column.counts)
    if len(levels) < 2:
        return None, "left out: it has one value" if levels else "left out: it is empty"
    if len(levels) > min(MAX_CATEGORIES, max(3, column.counts.total() // 2)):
        raise ValueError(
            f"Column {column.name!r} has {len(levels):,} different texts in {len(column.words):,} "
            f"rows, like an identifier, a date or a note (the limit is {MAX_CATEGORIES} "
            "categories, and half the rows). Leave it out with --drop."
        )
    labels = [f"{column.name} = {text}" for text in column.spelling(levels)]
    commonest = max(levels, key=column.counts.__getitem__)
    covariate = Covariate(
        column.name, commonest, levels, labels[1:] if len(levels) == 2 else labels
    )
    return covariate, f"text, {len(levels)} categories"


def _filled(column: _Column, covariate: Covariate) -> str:
    fill = repr(covariate.fill) if covariate.levels else f"the median, {covariate.fill:g}"
    return f"{column.missing:,} missing filled with {fill}"


def _doubts(name: str, block: Array, t: Array, arms: list[str]) -> list[str]:
    """Signs that a column is no covariate."""
    values, doubts = block[:, 0] if block.shape[1] == 1 else block.argmax(1), []
    distinct = len(np.unique(values))
    if distinct == len(values) >= 10 and (values == np.round(values)).all():
        doubts.append(f"{name!r} is a different whole number in every row. If it is an identifier,")
    for j, arm in enumerate(arms):
        own, others = values[t == j], values[t != j]
        apart = not ((own.min() <= others) & (others <= own.max())).any()
        apart = apart or (distinct <= len(values) / 10 and not np.isin(own, others).any())
        if apart and len(own) >= 5:
            doubts.append(f"{name!r} gives away who is in arm {arm!r}. If it restates the arm,")
            break
    return [f"{doubt} leave it out with --drop." for doubt in doubts]


def prepare(table: Table, treatment: str, outcome: str, drop: list[str]) -> Prepared:
    """Every column is the treatment, the outcome, dropped, or a covariate."""
    names, for_t, for_y = table.names, _one(table, treatment), _one(table, outcome)
    dropped = [j for name in drop for j in table.find(name)]
    if {*for_t} & {*for_y} or {*dropped} & {*for_t, *for_y}:
        raise ValueError("--treatment, --outcome and --drop must name different columns.")
    columns = {j: _Column(table, j, name) for j, name in enumerate(names) if j not in dropped}
    (arms, t), answer = _arms(columns[for_t[0]]), columns[for_y[0]]
    marks = _file_marks(list(columns.values()))
    answer.require_all()
    if not answer.numeric:
        odd = answer.strays - _ANSWERS.keys() or answer.counts.keys() - answer.strays
        answer.refuse(odd.__contains__, ", but an outcome is all numbers, or all yes and no.")
    y = answer.numbers(marks)
    if y.min() == y.max():
        raise ValueError(f"Column {answer.name!r} is the same in every row, so no arm can differ.")
    kind = "yes or no, so effects are changes in probability" if {*y} == {0, 1} else "a number"
    roles = dict.fromkeys(dropped, "dropped") | dict.fromkeys(for_t, "the treatment")
    roles |= dict.fromkeys(for_y, f"the outcome: {kind}")
    used = {}
    for j in sorted(columns.keys() - roles.keys()):
        covariate, roles[j] = _covariate(columns[j], marks)
        if covariate:
            used[j] = covariate
            roles[j] += f"; {_filled(columns[j], covariate)}" if columns[j].missing else ""
    if not used:
        raise ValueError(f"No column of {table.path} is left to describe the individuals.")
    _check_size(table, list(used.values()))
    blocks = {j: covariate.encode(columns[j], marks) for j, covariate in used.items()}
    doubts = [doubt for j, block in blocks.items() for doubt in _doubts(names[j], block, t, arms)]
    taken = {name: roles[j] for j, name in enumerate(names)}
    return Prepared(
        np.hstack(list(blocks.values())), t, y, arms, list(used.values()), taken, doubts
    )


def _check_size(table: Table, covariates: list[Covariate]) -> None:
    width = sum(len(covariate.labels) for covariate in covariates)
    if width > MAX_COLUMNS or width * len(table.rows) > MAX_CELLS:
        widest = max(covariates, key=lambda covariate: len(covariate.labels)).name
        raise ValueError(
            f"With a column for each category, {table.path} has {width:,} columns. The limits are "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Try --drop {widest!r}."
        )


def encode_new(table: Table, covariates: list[Covariate]) -> tuple[Array, list[str]]:
    """X for another file's rows, matched by column name, and notes on what was filled."""
    _check_size(table, covariates)
    columns = [_Column(table, table.find(c.name)[0], c.name) for c in covariates]
    pairs, marks = list(zip(columns, covariates, strict=True)), _file_marks(columns)
    notes = [f"{c.name!r}: {_filled(column, c)}" for column, c in pairs if column.missing]
    return np.hstack([c.encode(column, marks) for column, c in pairs]), notes
