"""From a column's cells to numbers or categories, which become columns of X, or groups."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from estimator import Array
from metaite_lab.reader._cells import (
    Cells,
    amount,
    amounts,
    answers,
    has_letters,
    is_gap,
    is_missing,
    unit_of,
)
from metaite_lab.reader._sheet import Table, normal

FEW = 10  # so many values can each be a category, or a group
MAX_CATEGORIES = 100
_ITEMS = re.compile(r"(1?\d|20)([.,] ?(1?\d|20))*")  # ticked answers, as 1,2, or question 1.2


class Numbers(NamedTuple):
    name: str
    values: Array  # (n,), NaN where missing
    unit: str
    gaps: list[str]  # how the missing values were spelt

    def __str__(self) -> str:
        known = self.values[~np.isnan(self.values)]
        if np.isin(known, [0, 1]).all() and not self.unit:
            return "yes or no"
        return f"{known.min():g} to {known.max():g}" + (f", in {self.unit}" if self.unit else "")

    def labels_in_x(self) -> list[str]:
        return [self.name, f"{self.name} is missing"] if self.gaps else [self.name]

    def in_x(self, values: Array) -> Array:
        """These values, or another file's, with this column's median in their gaps."""
        missing = np.isnan(values)
        filled = np.where(missing, np.nanmedian(self.values), values)
        return np.column_stack([filled, missing] if self.gaps else [filled])

    def groups(self) -> Array:
        """(n,) text labels. Many values are cut at their quartiles."""
        known = ~np.isnan(self.values)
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
        if len(self.labels) != 2:
            return f"text, {len(self.labels)} categories"
        no, yes = self.labels
        return f"{no!r} or {yes!r}" if no else f"yes or no: {yes!r} or blank"

    def labels_in_x(self) -> list[str]:
        """Of two categories, one says it all."""
        labels = [f"{self.name} = {label or '(blank)'}" for label in self.labels]
        return labels[1:] if len(labels) == 2 else labels

    def in_x(self, values: Array) -> Array:
        shown = np.arange(len(self.labels))[-len(self.labels_in_x()) :]
        return values[:, None] == shown

    def groups(self) -> Array:
        return np.array([label or "missing" for label in self.labels])[self.values]


Column = Numbers | Categories


def decimal_marks(sheet: Table, columns: Iterable[int]) -> set[str]:
    """The marks that these columns show beyond doubt, in the first 1,000 rows.

    A column must need its mark, and have it in several cells and in over a tenth of them. One that
    could as well list numbered items shows nothing.
    """
    shown = set()
    for j in columns:
        words = [normal(row[j]) for row in sheet.rows[:1000] if not is_gap(normal(row[j]))]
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
    point = amounts(cells.present, ".")
    comma = amounts(cells.present, ",")
    if point == comma or None in point + comma:
        return "," if comma.count(None) < point.count(None) else "."
    delimiter = cells.sheet.delimiter
    among_commas = delimiter == "," and any("," in word for word in cells.present)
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


def as_numbers(cells: Cells, marks: set[str], advice: str) -> Numbers:
    """`marks` are the file's decimal marks, and `advice` is for a cell that is no number."""
    mark = _mark_of(cells, marks)
    read = zip(cells.present, amounts(cells.present, mark), strict=True)
    found = {word: one for word, one in read if one}
    bad = cells.where(lambda word: word not in found and not is_gap(word))
    if bad.any():  # name the rarest: among yes and no, it is "maybe" that is wrong
        counts = np.bincount(cells.codes)[cells.codes]
        rarest = bad & (counts == counts[bad].min())
        cells.refuse(rarest, f", where a number such as -16{mark}3 is expected. {advice}")
    units = Counter(unit for value, unit in found.values() if value)  # a zero needs no unit
    usual = max(units, key=units.__getitem__, default="")
    odd = {word for word, (value, unit) in found.items() if value and unit != usual}
    odd = {word for word in odd if found[word] != (1, usual.removesuffix("s"))}  # 1 day, 2 days
    elsewhere = f"are in {usual!r}" if usual else "have no unit"
    cells.refuse(cells.where(odd.__contains__), f", but its other numbers {elsewhere}. {advice}")
    values = cells.by_row({word: value for word, (value, _) in found.items()}, np.nan)
    gaps = sorted(cells.spellings[word] for word in cells.words if word not in found)
    return Numbers(cells.name, values.astype(float), usual, gaps)


def as_categories(cells: Cells) -> Categories:
    """Every word is a category, a blank too. Those that may mean "missing" come first."""
    ordered = sorted(cells.words, key=lambda word: (not is_missing(word), word))
    codes = cells.by_row({word: code for code, word in enumerate(ordered)})
    return Categories(cells.name, codes, [cells.spellings[word] for word in ordered])


def _looks_numeric(cells: Cells) -> bool:
    """Whether most cells are numbers. Letters, as in "3a", are a unit only among many values."""
    counted = zip(cells.words[:2000], np.bincount(cells.codes), strict=False)
    sample = {word: count for word, count in counted if not is_gap(word)}
    votes: Counter[str] = Counter()
    for word, count in sample.items():
        unit = unit_of(word)
        if unit is not None and (len(sample) > FEW or not has_letters(unit)):
            votes[unit if has_letters(unit) else ""] += count
    most = max(votes.values(), default=0)
    return bool(sample and answers(sample)) or 2 * most > sum(sample.values())


def _lists_ticks(words: list[str]) -> bool:
    """Whether these are ticked answers in rising order, as in 1,2 and 3 and 2,4,5."""
    if not _are_items(words) or any("." in word for word in words):
        return False
    lists = [list(map(int, word.split(","))) for word in words if "," in word]
    return bool(lists) and all(ticks == sorted(set(ticks)) for ticks in lists)


def as_covariate(cells: Cells, marks: set[str]) -> Column:
    name = repr(cells.name)
    if _looks_numeric(cells) and ("," in marks or not _lists_ticks(cells.present)):
        advice = f"Correct it, or use --categorical {name} or --drop {name}."
        numbers = as_numbers(cells, marks, advice)
        if np.nanmin(numbers.values) < np.nanmax(numbers.values) or not numbers.gaps:
            return numbers
    texts = sum(not is_missing(word) for word in cells.words)
    if texts > min(MAX_CATEGORIES, max(3, len(cells.codes) // 2)):
        raise ValueError(
            f"Column {name} has {texts:,} different texts in {len(cells.codes):,} rows, like an "
            "identifier, a date or a note. Leave it out with --drop or --covariates. If rows that "
            "share a text belong together, use --cluster; if these are categories, --categorical."
        )
    return as_categories(cells)


def as_fitted(cells: Cells, fitted: Categories) -> tuple[Categories, list[str]]:
    """Another file's column in the fitted categories, and a warning if gaps had to be filled."""
    known = {normal(label): code for code, label in enumerate(fitted.labels)}
    unseen = cells.where(lambda word: word not in known)
    cells.refuse(unseen & ~cells.where(is_missing), ", a category that the fit never saw.")
    had_gaps = is_missing(normal(fitted.labels[0]))
    fill = 0 if had_gaps else int(np.bincount(fitted.values).argmax())
    said = f"{fitted.name!r}: {unseen.sum():,} missing, filled with {fitted.labels[fill]!r}"
    return fitted._replace(values=cells.by_row(known, fill)), [said] if unseen.any() else []
