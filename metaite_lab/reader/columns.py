"""From a column's cells to numbers or categories, which become columns of X, or groups."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from estimator import Array
from metaite_lab.reader.cells import (
    Cells,
    amount,
    amounts,
    answers,
    has_letters,
    is_gap,
    is_missing,
)
from metaite_lab.reader.table import Table, normal

FEW = 10  # so many values can each be a category, or a group
MAX_CATEGORIES = 100
_ITEMS = re.compile(r"(1?\d|20)([.,] ?(1?\d|20))*")  # ticked answers, as 1,2, or question 1.2


class Numbers(NamedTuple):
    name: str
    values: Array  # (n,), NaN where missing
    unit: str = ""
    mark: str = "."

    def __str__(self) -> str:
        said = f"{np.nanmin(self.values):g} to {np.nanmax(self.values):g} {self.unit}".strip()
        gaps = self.blank().sum()
        return f"{said}; {gaps:,} missing, filled with the median" if gaps else said

    def blank(self) -> Array:
        return np.isnan(self.values)

    def names_in_x(self) -> list[str]:
        return [self.name, f"{self.name} is missing"] if self.blank().any() else [self.name]

    def in_x(self, values: Array) -> Array:
        """These values, or another file's, with this column's median in their gaps."""
        filled = np.where(np.isnan(values), np.nanmedian(self.values), values)
        return np.column_stack([filled, np.isnan(values)][: len(self.names_in_x())])

    def groups(self) -> Array:
        """(n,) text labels. Many values are cut at their quartiles."""
        known = ~self.blank()
        edges = np.unique(self.values[known])
        many = len(edges) > FEW
        if many:
            quartiles = np.quantile(self.values[known], [0.25, 0.5, 0.75], method="lower")
            edges = np.minimum(quartiles, edges[-2])  # two groups at least, however many tie
        group: Array = np.searchsorted(edges, self.values)
        labels = np.full(len(group), "missing", dtype=object)
        for place, found in enumerate(np.unique(group[known]), 1):
            rows = known & (group == found)
            low, high = np.quantile(self.values[rows], [0, 1])
            labels[rows] = f"Q{place}: {low:g} to {high:g}" if many else f"{low:.15g}"
        return labels.astype(str)


class Categories(NamedTuple):
    name: str
    values: Array  # (n,), each row's position in `labels`
    labels: list[str]

    def __str__(self) -> str:
        few = len(self.labels) <= 3
        return " or ".join(map(repr, self.labels)) if few else f"{len(self.labels)} categories"

    def blank(self) -> Array:
        """Beside a single other value, a blank is the answer no."""
        missing = np.array([is_missing(label) for label in self.labels])
        return missing[self.values] & (np.sum(~missing) > 1)

    def names_in_x(self) -> list[str]:
        """Of two categories, one says it all."""
        names = [f"{self.name} = {label or '(blank)'}" for label in self.labels]
        return names[1:] if len(names) == 2 else names

    def in_x(self, values: Array) -> Array:
        return values[:, None] == np.arange(len(self.labels))[-len(self.names_in_x()) :]

    def groups(self) -> Array:
        return np.array([label or "missing" for label in self.labels])[self.values]


Column = Numbers | Categories


def decimal_marks(table: Table, columns: Iterable[int]) -> set[str]:
    """The marks that these columns show beyond doubt, in the first 1,000 rows.

    A column must need its mark, and have it in several cells and in over a tenth of them. One that
    could as well list numbered items shows nothing.
    """
    shown = set()
    top = table._replace(blocks=table.blocks[:1])
    for j in columns:
        words = [word for word in top.words(j) if not is_gap(word)]
        fitting = "".join(mark for mark in ".," if all(amount(word, mark) for word in words))
        often = sum(fitting in word for word in words) > max(1, len(words) / 10)
        if len(fitting) == 1 and often and not _are_items(words):
            shown.add(fitting)
    return shown


def _are_items(words: list[str]) -> bool:
    return len(set(words)) > 1 and all(map(_ITEMS.fullmatch, words))


def _mark_of(cells: Cells, marks: set[str]) -> str:
    """The mark that fits more of a column's words. Where both fit, as in 1,234, the file's."""
    if "." in marks:
        return "."
    marked = [word for word in cells.present if "." in word or "," in word][:5000]
    point = amounts(marked, ".")
    comma = amounts(marked, ",")
    if point == comma or None in point + comma:
        return "," if comma.count(None) < point.count(None) else "."
    delimiter = cells.table.delimiter
    among_commas = delimiter == "," and any("," in word for word in marked)
    if "," in marks and not among_commas:  # among commas, a decimal comma is too rare to trust
        return ","
    # Whatever writes 4.691 for a decimal writes 971.000 too, and not 971.
    all_points = all("." in word or not word.strip("0") for word in cells.present)
    if marks or not (among_commas or (all_points and delimiter != ";")):
        cells.refuse(
            cells.where(lambda word: amount(word, ".") != amount(word, ",")),
            ", where the mark could be a decimal point or group thousands. Save the column "
            "without grouping and with other than three decimals.",
        )
    return "."


def read_numbers(cells: Cells, marks: set[str], advice: str, unit: str | None = None) -> Numbers:
    """`marks` are the file's decimal marks. The `unit` is by default the column's usual one."""
    mark = _mark_of(cells, marks)
    codes = [code[0] for word in cells.missing if (code := amount(word, "."))]
    read = iter(amounts(cells.present, mark))
    found = [(np.nan, "") if gap else next(read) for gap in cells.gaps.tolist()]
    if None in found:  # name the rarest: among yes and no, it is "maybe" that is wrong
        counts = np.where([one is None for one in found], np.bincount(cells.index), np.inf)
        why = f", where a number such as -16{mark}3 belongs. {advice}"
        cells.refuse(counts[cells.index] == counts.min(), why)
    values, units = (np.array([one[i] for one in found if one])[cells.index] for i in (0, 1))
    values = np.where(np.isin(values, codes), np.nan, values)

    measured = np.abs(values) > 0  # a zero needs no unit
    if unit is None:
        used = Counter(one[1] for one in found if one and abs(one[0]) > 0)
        unit = max(used, key=used.__getitem__, default="")
    single = (values == 1) & (units == unit.removesuffix("s"))  # 1 day, 2 days
    why = f", where a number {f'in {unit!r}' if unit else 'with no unit'} belongs. {advice}"
    cells.refuse(measured & (units != unit) & ~single, why)
    return Numbers(cells.name, values, unit, mark)


def read_categories(cells: Cells) -> Categories:
    """Every word is a category, a blank too. Those that may mean "missing" come first."""
    blanked = {"" if word.casefold() in cells.missing else word for word in cells.words}
    words = sorted(blanked, key=lambda word: (not is_missing(word), word))
    values = cells.by_row({word: place for place, word in enumerate(words)}, 0)
    return Categories(cells.name, values, [cells.spellings.get(word, "") for word in words])


def _looks_numeric(cells: Cells) -> bool:
    """Whether most cells are numbers. Letters, as in "3a", are a unit only among many values."""
    counted = zip(cells.words[:300], np.bincount(cells.index), strict=False)
    sample = {word: n for word, n in counted if not (is_gap(word) or word in cells.missing)}
    votes: Counter[str] = Counter()
    for word, count in sample.items():
        found = amount(word, ".") or amount(word, ",")
        if found and (len(sample) > FEW or not has_letters(found[1])):
            votes[found[1] if has_letters(found[1]) else ""] += count
    most = max(votes.values(), default=0)
    return bool(sample and answers(sample)) or 2 * most > sum(sample.values())


def _lists_ticks(words: list[str]) -> bool:
    """Whether these are ticked answers in rising order, as in 1,2 and 3 and 2,4,5."""
    if not _are_items(words) or any("." in word for word in words):
        return False
    lists = [list(map(int, word.split(","))) for word in words if "," in word]
    return bool(lists) and all(ticks == sorted(set(ticks)) for ticks in lists)


def read_if_numbers(cells: Cells, marks: set[str]) -> Numbers | None:
    """None for a covariate of categories. One value among blanks is such: a ticked box."""
    name = repr(cells.name)
    text = " ".join(words := cells.table.column(cells.j))
    if re.fullmatch(r"[-\d. ]*" if "." in marks else r"[-\d ]*", text) and not cells.missing:
        with suppress(ValueError):  # if there is no gap, numpy reads it ten times sooner
            return Numbers(cells.name, np.array(words, float))
    if _looks_numeric(cells) and ("," in marks or not _lists_ticks(cells.present)):
        found = read_numbers(
            cells, marks, f"Correct it, or use --categorical {name} or --drop {name}."
        )
        known = found.values[~found.blank()]
        return found if len(known) == len(cells.index) or len(np.unique(known)) > 1 else None
    if len(cells.present) > min(MAX_CATEGORIES, max(3, len(cells.index) // 2)):
        raise ValueError(
            f"Column {name} has {len(cells.present):,} different texts, like an identifier, a date "
            "or a note. Leave it out with --drop or --covariates. If rows that share a text belong "
            "together, use --cluster; if these are categories, --categorical."
        )
    return None


def read_as_fitted(cells: Cells, marks: set[str], fitted: Column) -> tuple[Column, Array]:
    """Another file's column, in the fit's unit or categories; and which of its cells are filled."""
    if isinstance(fitted, Numbers):
        advice = "Write it as the fitted file does: no unit is converted."
        found = read_numbers(cells, marks, advice, fitted.unit)
        return found, found.blank()
    # The fit kept the letter case if, and only if, two of its labels differ in nothing else.
    keep_case = len(set(map(normal, fitted.labels))) < len(fitted.labels)
    cells = Cells(cells.table, cells.j, cells.codes, keep_case)
    known = {cells.form(label): place for place, label in enumerate(fitted.labels)}
    unseen = cells.where(lambda word: word not in known)
    cells.refuse(unseen & ~cells.absent(), ", a category that the fit never saw.")
    fill = 0 if is_missing(fitted.labels[0]) else int(np.bincount(fitted.values).argmax())
    return fitted._replace(values=cells.by_row(known, fill)), unseen
