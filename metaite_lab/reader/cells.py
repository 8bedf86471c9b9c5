"""What a cell means: a number as people type it, yes or no, or a missing value.

A "word" is a cell's text without stray spaces, and usually in lower case. A "mark" is the decimal
point or the decimal comma.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimator import Array
from metaite_lab.reader.table import Table, normal, tidy

_MISSING = r"""[-–—.?*:_]*                # a blank, or a stroke in its place
    | n[./]?a\.? | <na> | -?nan | nat | null | \\n   # R, Python and databases
    | \.[a-z_]                            # Stata and SAS
    | \#(n/?[avd] | \S+[!?] | \#+)        # spreadsheets and SPSS, as in #DIV/0! and #NULL!"""
is_missing = re.compile("(?ix)" + _MISSING).fullmatch
# Among numbers, three more words stand for a missing value. Among labels, they are labels.
is_gap = re.compile("(?ix) none | missing | unknown |" + _MISSING).fullmatch
has_letters = re.compile(r"[^\W\d_]").search

_ANSWERS = ["yes no y n true false 1 0", "t f true false 1 0"]

_SIGNS = "$¢-¥֏৳฿៛\u20a0-\u20c0＄￠-￦"  # of currencies, as ranges for a regular expression
# A unit is a currency before the number, or a few letters after it. Other letters before a number
# make a label, such as "site 3".
_BEFORE = rf"""[a-z]{{0,3}}[{_SIGNS}] | % |
    (usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sek|nok|dkk|pln|czk|brl|mxn|zar|kr|rs|rp|fr)\.?"""
_AMOUNT = {
    mark: re.compile(
        rf"""(?P<sign>[-+]?) \s? (?P<before>{_BEFORE}|) \s? (?P<late_sign>[-+]?) \s?
        (?P<whole>[1-9]\d{{0,2}}([{group} '’]\d{{2,3}})*[{group} '’]\d{{3}} | \d+ | (?=[{mark}]\d))
        ([{mark}](?P<fraction>\d*) (?P<last_sign>(?<=\d)-)?)? (?P<power>e[+-]?\d+)? \s?
        (?P<after>(([^\W\d_]|[{_SIGNS}%‰°/])\D{{0,15}}[23]?)?)""",
        re.VERBOSE,
    )
    for mark, group in (".,", ",.")
}
_BRACKETS = re.compile(r"^([^\d(]*)\((.*\d[^()]*)\)([^()]*)$")  # an accountant's minus
_DASH = re.compile(rf"(?<=^[{_SIGNS}]) ?-$|^-(?= ?[{_SIGNS}]$)")  # and zero, as in "$ -"


def are_answers(words: Collection[str]) -> bool:
    """Whether all of these are ways to say yes and no."""
    return bool(words) and any(set(words) <= set(ways.split()) for ways in _ANSWERS)


def amount(word: str, mark: str = ".") -> tuple[float, str] | None:
    """The value and the unit of a word such as "-3.5", "($1,200)" or "48 kg"."""
    if len(word) > 99:  # no number is this long, and the patterns would be slow
        return None
    if word.removeprefix("-").replace(mark, "", 1).isdecimal():
        return float(word.replace(",", ".")), ""  # most cells are this plain, and this is quicker
    word = _BRACKETS.sub(r"-\1\2\3", _DASH.sub("0", word.replace("−", "-")))
    if not (found := _AMOUNT[mark].fullmatch(word)):
        return None
    part = found.groupdict("")
    part["whole"] = re.sub(r"\D", "", part["whole"])
    sign = "-" if "-" in part["sign"] + part["late_sign"] + part["last_sign"] else ""
    value = float(sign + "0{whole}.{fraction}{power}".format_map(part))
    # Nothing that is measured exceeds 1e100, and a larger number would overflow when squared.
    return (value, part["before"] + part["after"]) if abs(value) < 1e100 else None


def amounts(words: list[str], mark: str) -> list[tuple[float, str] | None]:
    """The amount of each word. If all say yes or no, these are 1 and 0."""
    if are_answers(words):
        return [(float(word[0] in "yt1"), "") for word in words]
    return [amount(word, mark) for word in words]


def _code(text: str) -> float | str:
    """The form in which a cell is compared with a code: its value, if it is a number."""
    word = normal(text)
    return (amount(word) or amount(word, ",") or [word])[0]


@dataclass(eq=False)
class Cells:
    """One column: its distinct words, and for each row a position among them."""

    table: Table
    j: int
    codes: Collection[str] = ()  # those of --missing
    form: Callable[[str], str] = normal  # or `tidy`, which keeps the letter case
    literal: bool = False  # whether --categorical names the column, so that NA is a label

    def __post_init__(self) -> None:
        self.name = self.table.names[self.j]
        self.missing = self.own(self.codes)

    @cached_property
    def words(self) -> Counter[str]:
        """The distinct words, and how many rows have each."""
        return Counter(self.table.column(self.j, self.form))

    @cached_property
    def index(self) -> Array:
        position = {word: place for place, word in enumerate(self.words)}
        return np.fromiter(map(position.get, self.table.column(self.j, self.form)), int)

    @cached_property
    def present(self) -> list[str]:
        """The words that would not be missing values in a column of numbers."""
        return [word for word in self.words if not (is_gap(word) or self.declared(word))]

    @cached_property
    def spellings(self) -> dict[str, str]:
        """How each word was most often typed."""
        rarest_first = reversed(Counter(self.table.column(self.j, tidy)).most_common())
        return {self.form(cell): cell for cell, _ in rarest_first}

    def own(self, codes: Collection[str]) -> set[float | str]:
        """The codes that hold for this column: each bare CODE, and its own NAME=CODE."""
        parts = (normal(code).rpartition("=") for code in codes)
        return {_code(code) for name, _, code in parts if name.strip() in ("", normal(self.name))}

    def declared(self, word: str) -> bool:
        """Whether --missing names this word, or its value: the code -9 covers -9.0 too."""
        return bool(self.missing) and _code(word) in self.missing

    def no_label(self, word: str) -> bool:
        """Whether a word stands for a missing value in a column of labels."""
        return self.declared(word) or bool(not word if self.literal else is_missing(word))

    def each(self, value: Callable[[str], object]) -> Array:
        """(n,): a function's value for each row's word."""
        return np.array([*map(value, self.words)])[self.index]

    def refuse(self, bad: Array, why: str) -> None:
        """Raise an error that names the first bad row, if there is one."""
        if bad.any():
            row = bad.argmax()
            raise ValueError(
                f"Column {self.name!r} has {self.table.column(self.j, tidy)[row][:60]!r} on line "
                f"{self.table.lines[row]} of {self.table.path}{why}"
            )
