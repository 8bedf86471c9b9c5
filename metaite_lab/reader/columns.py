"""One column, read as numbers or as categories. Only its text and the flags decide which."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from statistics import mode
from typing import NamedTuple

import numpy as np

from estimator import Array
from metaite_lab.reader.cells import Cells, amount, amounts, are_answers, has_letters, is_gap
from metaite_lab.reader.table import Table, tidy

FEW = 10  # this many values can each be a category, or a group
MAX_CATEGORIES = 100
_ITEMS = re.compile(r"(1?\d|20)([.,] ?(1?\d|20))*")  # ticked answers, as 1,2, or question 1.2
_CODE = re.compile(r"-?(9+[678]?|99+\.9+|77+|88+)")  # what surveys write for "unknown"


class Numbers(NamedTuple):
    name: str
    values: Array  # (n,), NaN where missing
    unit: str = ""

    def __str__(self) -> str:
        said = f"{np.nanmin(self.values):g} to {np.nanmax(self.values):g} {self.unit}".strip()
        gaps = self.blank().sum()
        return f"{said}; {gaps:,} missing, filled with the median" if gaps else said

    def blank(self) -> Array:
        return np.isnan(self.values)

    def encode(self, values: Array) -> dict[str, Array]:
        """Columns of X for these values. The median fills a gap, and an indicator marks it."""
        gaps = np.isnan(values)
        filled = {self.name: np.where(gaps, np.nanmedian(self.values), values)}
        return filled | {f"{self.name} is missing": gaps} if self.blank().any() else filled

    def groups(self) -> Array:
        """(n,): each row's group for --by. Many values are cut at their quartiles."""
        known = self.values[~self.blank()]
        edges = np.unique(known)
        names = [f"{edge:.15g}" for edge in edges]
        if len(edges) > FEW:
            quartiles = np.quantile(known, [0.25, 0.5, 0.75], method="lower")
            # However many values tie with the largest, there are at least two groups.
            tops = np.unique([*np.minimum(quartiles, edges[-2]), edges[-1]])
            parts = np.split(edges, np.searchsorted(edges, tops[:-1]) + 1)
            names = [f"Q{q}: {part[0]:g} to {part[-1]:g}" for q, part in enumerate(parts, 1)]
            edges = tops
        return np.array([*names, "missing"])[np.searchsorted(edges, self.values)]  # NaN sorts last


class Categories(NamedTuple):
    name: str
    values: Array  # (n,), each row's position in `labels`
    labels: list[str]
    gaps: int  # how many of the first labels stand for a missing value
    form: Callable[[str], str]

    def __str__(self) -> str:
        few = len(self.labels) <= 3
        return " or ".join(map(repr, self.labels)) if few else f"{len(self.labels)} categories"

    def blank(self) -> Array:
        """Beside a single other label, a blank is not missing: it is a box that was not ticked."""
        return (self.values < self.gaps) & (len(self.labels) > self.gaps + 1)

    def encode(self, values: Array) -> dict[str, Array]:
        """One-hot encoding: a column of 0 and 1 for each category. Two categories need only one."""
        labels = [*enumerate(self.labels)][len(self.labels) == 2 :]
        return {f"{self.name} = {label or '(blank)'}": values == k for k, label in labels}

    def groups(self) -> Array:
        return np.array([label or "missing" for label in self.labels])[self.values]


Column = Numbers | Categories


def read_column(cells: Cells, marks: set[str], real: Collection[str]) -> Column:
    """A covariate. `marks` are the decimal marks that the file shows, and `real` is --real."""
    if cells.literal:
        return read_categories(cells)
    if _looks_numeric(cells) and ("," in marks or not _lists_ticks(cells.present)):
        advice = "If it stands for a missing value, name it in --missing. Otherwise correct it, or "
        advice += f"use --categorical {cells.name!r} or --drop {cells.name!r}."
        found = read_numbers(cells, marks, advice)
        refuse_codes(cells, found.values, real)
        # A single number among blanks is a ticked box, and so a category.
        if len(np.unique(found.values)) > 2 or not found.blank().any():
            return found
    elif len(cells.present) > min(MAX_CATEGORIES, max(3, len(cells.index) // 2)):
        raise ValueError(
            f"Column {cells.name!r} has {len(cells.present):,} different texts, like an "
            "identifier, a date or a note. Leave it out with --drop or --covariates. If rows that "
            "share a text belong together, use --cluster or --block. If these are categories, use "
            "--categorical."
        )
    return read_categories(cells)


def read_categories(cells: Cells) -> Categories:
    """Every word is a category, and so is a blank. Those that mean "missing" come first.

    Letter case counts under --categorical, and where nothing else differs, as in AA, Aa and aa.
    """
    labels = [word for word in cells.words if not cells.no_label(word)]
    if cells.literal or (len(labels) == 1 and not are_answers(labels)):
        cells = replace(cells, form=tidy)
    blanked = {"" if cells.declared(word) else word for word in cells.words}
    words = sorted(blanked, key=lambda word: (not cells.no_label(word), word))
    place = {word: k for k, word in enumerate(words)}
    values = cells.each(lambda word: place.get(word, 0))
    labels = [cells.spellings.get(word, "") for word in words]
    return Categories(cells.name, values, labels, sum(map(cells.no_label, words)), cells.form)


def _looks_numeric(cells: Cells) -> bool:
    """Whether most cells are numbers in one unit, or most of many distinct words are.

    The second case is a measurement that was seldom taken. Letters after a number are a unit only
    among many words, because "1st" and "3a" are labels.
    """
    words = cells.present[:300]
    units = {word: found[1] for word in words if (found := amount(word) or amount(word, ","))}
    usual = len(words) > FEW and mode([*units.values(), ""])
    rows = [cells.words[word] for word, u in units.items() if u == usual or not has_letters(u)]
    most_cells = 2 * sum(rows) > sum(cells.words[word] for word in words)
    return are_answers(words) or most_cells or len(rows) > max(FEW, len(words) / 2)


def _are_items(words: list[str]) -> bool:
    return len(set(words)) > 1 and all(map(_ITEMS.fullmatch, words))


def _lists_ticks(words: list[str]) -> bool:
    """Whether these are ticked answers in rising order, as in 1,2 and 3 and 2,4,5."""
    if not _are_items(words) or "." in "".join(words):
        return False
    lists = [list(map(int, word.split(","))) for word in words if "," in word]
    return bool(lists) and all(ticks == sorted(set(ticks)) for ticks in lists)


def decimal_marks(table: Table, columns: Iterable[int]) -> set[str]:
    """The decimal marks that these columns show beyond doubt, in the first 1,000 rows.

    A column shows a mark if it can be read with no other, and has it in several cells and in over
    a tenth of them. A column that could as well list numbered items shows nothing.
    """
    shown = set()
    top = table._replace(blocks=table.blocks[:1])
    for j in columns:
        words = [word for word in top.column(j) if not is_gap(word)]
        fitting = "".join(mark for mark in ".," if all(amount(word, mark) for word in words))
        often = sum(fitting in word for word in words) > max(1, len(words) / 10)
        if len(fitting) == 1 and often and not _are_items(words):
            shown.add(fitting)
    return shown


def _mark_of(cells: Cells, marks: set[str]) -> str:
    """The mark that fits more of a column's words. Where both fit, as in 1,234, the file's."""
    if "." in marks:
        return "."
    marked = [word for word in cells.present if "." in word or "," in word][:5000]
    point, comma = amounts(marked, "."), amounts(marked, ",")
    if point == comma or None in point + comma:
        return "," if comma.count(None) < point.count(None) else "."
    delimiter = cells.table.delimiter
    among_commas = delimiter == "," and "," in "".join(marked)
    if "," in marks and not among_commas:  # there, a decimal comma is too rare to trust
        return ","
    # A program that writes 4.691 as a decimal also writes 971.000, and not 971.
    all_points = all("." in word or not word.strip("0") for word in cells.present)
    if marks or not (among_commas or (all_points and delimiter != ";")):
        cells.refuse(
            cells.each(lambda word: amount(word) != amount(word, ",")),
            ", where the mark could be a decimal point or group thousands. Save the column "
            "without grouping, and with more or fewer than three decimals.",
        )
    return "."


def read_numbers(cells: Cells, marks: set[str], advice: str, unit: str | None = None) -> Numbers:
    """A column that must be numbers. Its `unit` is by default the one that it uses most."""
    mark = _mark_of(cells, marks)
    read = dict(zip(cells.present, amounts(cells.present, mark), strict=True))
    known = {word: found for word, found in read.items() if found}
    if unit is None:
        unit = mode([*(unit for value, unit in known.values() if value), ""])
    wrong = [word for word in read if not read[word]]
    # A zero needs no unit, and "1 day" goes with "2 days".
    wrong += [word for word, (value, u) in known.items() if value and unit not in (u, u + "s")]
    if wrong:  # name the rarest: among yes and no, it is "maybe" that is wrong
        cells.refuse(
            cells.each(min(wrong, key=cells.words.__getitem__).__eq__),
            f", where a number {f'in {unit!r}' if unit else f'such as -16{mark}3'} belongs. "
            f"{advice} Delete any extra header rows or totals.",
        )
    return Numbers(cells.name, cells.each(lambda word: known.get(word, [np.nan])[0]), unit)


def refuse_codes(cells: Cells, values: Array, real: Collection[str]) -> None:
    """Stop at a number such as 99 that stands apart from the rest, unless --real vouches for it.

    `values` are the column's own, followed by any others to compare them with.
    """
    levels = np.unique(values[~np.isnan(values)])
    codes = [level for level in [*levels[:3], *levels[-3:]] if _CODE.fullmatch(f"{level:.15g}")]
    rest = np.setdiff1d(levels, codes)
    for code in sorted(set(codes) - cells.own(real)) if len(rest) > 1 else []:
        rows, span = values == code, np.ptp(rest)
        # A value that many rows share needs less of a gap to stand apart.
        wide = min(span, 3 * np.diff(rest).max()) if rows.sum() >= 3 else max(span, 9)
        if max(code - rest[-1], rest[0] - code) > wide or code < 0 <= rest[0]:
            both = repr(f"{cells.name}={code:.15g}")
            cells.refuse(
                rows[: len(cells.table.lines)],
                f", which stands apart like a code for unknown. If it is one, use --missing {both}"
                f", or the code alone for all columns. If it is a real value, use --real {both}.",
            )


def read_as_fitted(cells: Cells, marks: set[str], fitted: Column, real: Collection[str]) -> Column:
    """A column of the --predict file, in the unit or the categories of the fitted file."""
    if isinstance(fitted, Numbers):
        advice = "Write it as the fitted file does, because no unit is converted."
        found = read_numbers(cells, marks, advice, fitted.unit)
        refuse_codes(cells, np.r_[found.values, fitted.values], real)
        return found
    cells = replace(cells, form=fitted.form)
    known = {cells.form(label): k for k, label in enumerate(fitted.labels)}
    unseen = cells.each(lambda word: word not in known and not cells.no_label(word))
    cells.refuse(unseen, ", a category that the fit never saw.")
    fill = 0 if fitted.gaps else np.bincount(fitted.values).argmax()
    return fitted._replace(values=cells.each(lambda word: known.get(word, fill)))
