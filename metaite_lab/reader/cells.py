"""What a cell means: a number as people type it, yes or no, or nothing.

A "word" is a cell in its normal form, and a "mark" is the decimal point or the decimal comma.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from itertools import compress

import numpy as np

from estimator import Array
from metaite_lab.reader.table import Table, normal, tidy

_MISSING = re.compile(
    r"""[-–—.?*:_]*                       # a blank, or a stroke in its place
    | n[./]?a\.? | <na> | -?nan | nat | null | \\n   # R, Python and databases
    | \.[a-z_]                            # Stata and SAS
    | \#(n/?[avd] | \S+[!?] | \#+)        # spreadsheets and SPSS, as in #DIV/0! and #NULL!""",
    re.VERBOSE | re.IGNORECASE,
)
_NO_NUMBER = {"none", "missing", "unknown"}  # among labels, these are labels
_ANSWERS = [
    {"yes": 1, "no": 0, "y": 1, "n": 0, "true": 1, "false": 0, "1": 1, "0": 0},
    {"t": 1, "f": 0, "true": 1, "false": 0, "1": 1, "0": 0},
]

_SIGNS = "".join(c for c in map(chr, range(0x10000)) if unicodedata.category(c) == "Sc")
# Other letters before a number make a label, such as "site 3".
_CODES = "usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sek|nok|dkk|pln|czk|brl|mxn|zar|kr|rs|rp|fr"
_BEFORE = re.compile(rf"([a-z]{{0,3}}[{_SIGNS}]|({_CODES})\.?|%)?")
_AFTER = re.compile(rf"(([^\W\d_]|[{_SIGNS}%‰°/])\D{{0,15}}[23]?)?")
_LARGEST = 1e100  # beyond any measurement, and still safe to square
_PLAIN = {mark: re.compile(rf"-?\d{{1,99}}([{mark}]\d*)?") for mark in ".,"}
_AMOUNT = {
    mark: re.compile(
        rf"""(?P<before>\D*?)
        (?P<whole>[1-9]\d{{0,2}}([{group} '’]\d{{2,3}})*[{group} '’]\d{{3}} | \d+ | (?=[{mark}]\d))
        ([{mark}](?P<fraction>\d*))? (?P<power>e[+-]?\d+)?
        (?P<after>\D*[23]?)""",
        re.VERBOSE,
    )
    for mark, group in (".,", ",.")
}


def is_missing(word: str) -> bool:
    return bool(_MISSING.fullmatch(word))


def is_gap(word: str) -> bool:
    """Whether this stands for a missing value in a column of numbers."""
    return not word[-1:].isdigit() and (word in _NO_NUMBER or is_missing(word))


def answers(words: Collection[str]) -> dict[str, int]:
    """What each word is worth, if all are ways to say yes and no. Otherwise, nothing."""
    return next((known for known in _ANSWERS if all(word in known for word in words)), {})


def amount(word: str, mark: str) -> tuple[float, str] | None:
    """The value and the unit of a word such as "-3.5", "($1,200)" or "48 kg"."""
    if _PLAIN[mark].fullmatch(word):
        return float(word.replace(",", ".")), ""  # most cells, ten times sooner
    if re.fullmatch(rf"[{_SIGNS}] ?-|- ?[{_SIGNS}]", word):
        return 0.0, word.strip("- ")  # an accountant's zero
    parts = _AMOUNT[mark].fullmatch(word.replace("−", "-"))
    if not parts:
        return None
    before, after = parts.group("before", "after")
    if "(" in before and ")" in after:  # an accountant's minus
        before = before.replace("(", "-", 1)
        after = after.replace(")", "", 1)
    if parts["fraction"] and after.startswith("-"):  # a ledger's; "2-" may be a grade
        before = f"-{before}"
        after = after[1:]
    sign = "-" if "-" in before else ""
    before = re.sub("[+-]", "", before, count=1).strip()
    after = after.strip()
    whole = re.sub(r"\D", "", parts["whole"])
    value = float(f"{sign}0{whole}.{parts['fraction'] or 0}{parts['power'] or ''}")
    known = _BEFORE.fullmatch(before) and _AFTER.fullmatch(after) and abs(value) < _LARGEST
    return (value, before + after) if known else None


def amounts(words: list[str], mark: str) -> list[tuple[float, str] | None]:
    """The amount of each word. If all say yes or no, these are 1 and 0."""
    known = answers(words)
    return [(known[word], "") if known else amount(word, mark) for word in words]


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


class Cells:
    """One column: its distinct words, and for each row a position among them.

    `codes` are those of --missing.
    """

    def __init__(
        self, table: Table, j: int, codes: Collection[str], keep_case: bool = False
    ) -> None:
        self.table = table
        self.j = j
        self.name = table.names[j]
        self.codes = codes
        self.missing = self.own(codes)
        self.form = tidy if keep_case else normal

    @cached_property
    def words(self) -> list[str]:
        return list(dict.fromkeys(self.table.words(self.j, self.form)))

    @cached_property
    def index(self) -> Array:
        position = {word: place for place, word in enumerate(self.words)}
        return np.fromiter(map(position.get, self.table.words(self.j, self.form)), int)

    @cached_property
    def gaps(self) -> Array:
        return np.array([is_gap(word) or word in self.missing for word in self.words])

    @cached_property
    def present(self) -> list[str]:
        return list(compress(self.words, ~self.gaps))

    def own(self, codes: Collection[str]) -> set[str]:
        """The codes that hold for this column: each bare CODE, and its own NAME=CODE."""
        parts = (normal(code).rpartition("=") for code in codes)
        return {code.strip() for name, _, code in parts if name.strip() in ("", normal(self.name))}

    def where(self, test: Callable[[str], object]) -> Array:
        """(n,): whether each row's word passes the test."""
        return np.fromiter(map(bool, map(test, self.words)), bool)[self.index]

    def absent(self) -> Array:
        """(n,): whether each row lacks a label."""
        return self.where(lambda word: is_missing(word) or word.casefold() in self.missing)

    def by_row(self, known: Mapping[str, float], otherwise: float = -1) -> Array:
        """(n,): what each row's word is worth."""
        return np.array([known.get(word, otherwise) for word in self.words])[self.index]

    @cached_property
    def spellings(self) -> dict[str, str]:
        """How each word was most often typed."""
        rarest_first = reversed(Counter(self.table.column(self.j)).most_common())
        return {self.form(cell): tidy(cell) for cell, _ in rarest_first}

    def refuse(self, bad: Array, why: str) -> None:
        """Raise for the first row that is bad, if there is one."""
        if not bad.any():
            return
        row = bad.argmax()
        cell = self.table.column(self.j)[row].strip()[:60]
        place = f"line {self.table.lines[row]} of {self.table.path}"
        if bad.sum() < min(5, len(bad) / 2) and (bad[0] or bad[row:].all()):
            why += f" Delete any {'extra header' if bad[0] else 'totals'} rows."
        raise ValueError(f"Column {self.name!r} has {cell!r} on {place}{why}")
