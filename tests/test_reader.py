"""The reader, on files as people save them."""

import gzip

import numpy as np
import pytest
from pytest import approx
from small_table import HEADER, added, people, text

from baselines import OLS2
from metaite_lab.reader import table
from metaite_lab.reader.roles import Options
from metaite_lab.reader.sample import read_sample


def describe(sample):
    return " ".join(sample.notes)


def edited(line, column, cell):
    rows = people()
    rows[line - 1][HEADER.index(column)] = cell
    return rows


def mapped(f):
    return [[f(cell, i) for cell in row] for i, row in enumerate(people())]


def retyped(column, f):
    j = HEADER.index(column)
    return [HEADER] + [[*row[:j], f(row[j]), *row[j + 1 :]] for row in people()[1:]]


def with_row_names(sep):
    header, *rows = mapped(lambda cell, i: f'"{cell}"' if cell[0].isalpha() else cell)
    return text([header] + [[f'"{i}"', *row] for i, row in enumerate(rows, 1)], sep)


def with_arms(labels):
    return "x,arm,result\n" + "".join(f"{i},{arm},{i % 7}\n" for i, arm in enumerate(labels * 6))


TRUE_EFFECTS = [10 - int(row[0]) / 5 for row in people()[1:]]
SAVED = {
    "clean": text(),
    "semicolons and decimal commas": text(sep=";").replace(".", ","),
    "quoted decimal commas": text(mapped(lambda c, i: f'"{c}"')).replace(".", ","),
    "tabs": text(sep="\t"),
    "aligned with spaces": text(mapped(lambda c, i: f'"{c}"'.rjust(12)), sep=" ", end=" \n"),
    "byte-order mark": "\ufeff" + text(),
    "windows lines": text(end="\r\n"),
    "old mac lines": text(end="\r"),
    "a title": "The result of each arm in 2020\nmade on Monday, 9:00\n\n" + text(),
    "a padded title": "Our study,,,,\n,,,,\n" + text(),
    "a sep line": "sep=;\n" + text(sep=";"),
    "empty rows": text(end="\n\n,,,,\n"),
    "empty columns": text(end=",,\n"),
    "case and spaces": text(mapped(lambda c, i: c if i % 3 else f" {c.upper()}\xa0")),
    "last commas left out": text(added("note", ["late"] + [""] * 39)).replace(",\n", "\n"),
    "no last newline": text().strip(),
    "repeated names": text([["age", "age", "arm", "age", "result"], *people()[1:]]),
    "a repeated outcome": text([[*row, row[-1]] for row in people()]),
    "a missing dose": text(edited(5, "dose", "NA")),
    "a blank dose": text(edited(5, "dose", "")),
    "R's row names": with_row_names(" "),
    "R's row names, with commas": with_row_names(","),
    "pandas' index": text([[f"P{i}" if i else "", *row] for i, row in enumerate(people())]),
    "units in cells": text(retyped("age", lambda cell: f"{cell} years")),
    "R's rownames": text([[str(3 * i or "rownames"), *row] for i, row in enumerate(people())]),
    "money": text([HEADER] + [[*row[:4], f"${row[4]}"] for row in people()[1:]]),
}


REFUSED = {
    "no column 'result'. Its columns are 'age', 'home town'": text(edited(1, "result", "score")),
    "'age' has 'forty' on line 7": text(edited(7, "age", "forty")),
    "'age' has 'inf' on line 9": "title\n\n" + text(edited(7, "age", "inf")),
    "'age' has '8.988e307' on line 7": text(edited(7, "age", "8.988e307")),
    "'age' has '99999": text(edited(7, "age", "9" * 400)),
    "'dose' has '5.-' on line 4": text(edited(4, "dose", "5.-")),
    "'result' has 'lost' on line 3": text(edited(3, "result", "lost")),
    "'result' has 'NA' on line 3": text(edited(3, "result", "NA")),
    "'arm' has '' on line 4": text(edited(4, "arm", "")),
    "'arm' has 'durg' on line 4": text(edited(4, "arm", "durg")),
    "'dose' has '0,5' on line 4": text(edited(4, "dose", "0,5"), sep=";"),
    "'dose' has '5%' on line 4": text(edited(4, "dose", "5%")),
    "'name' has 40 different texts": text(added("name", [f"P{i}" for i in range(40)])),
    "2 to 20 arms": text([["age", "town", "x", "arm", "result"], *people()[1:]]),
    "Line 6 of": text(edited(6, "dose", "1,2")),
    "Line 3 of": "x arm result\n1 a 2\nb 3\n",
    "Line 8 of": text(edited(8, "result", '"3')),
    "several columns 'result'": text(added("Result", range(40))),
    "--encoding": text().replace("north", "Malmö").encode("cp1252"),
    "not utf-8 text": text().encode("utf-16-le"),
    "no rows of data": text([HEADER]),
    "or two words. Delete any extra header rows": text(
        [HEADER, ["How old?", "Where?", "Group", "Dose", "Score"], list("vwxyz"), *people()[1:]]
    ),
    "'result' has 'kg' on line 2": text([HEADER, ["y", "", "", "mg", "kg"], *people()[1:]]),
    "delete any totals": text() + "Summe,,,20.1,950\n",
    "--drop 'age'. Delete any extra header rows or totals": text()
    + "Sum,,all,20,950\nMean,,all,0.5,24\n",
    "'arm' has '' on line 42": text() + "Total,40\n",
    "Line 2 of": text([HEADER] + [[str(i), *row[1:], "5"] for i, row in enumerate(people()[1:])]),
    "--categorical 'stage'": text(added("stage", ["1", "2", "3a", "4"] * 10)),
    "--skip-incomplete": text(edited(3, "result", "")),
    "names an arm or a place, use --categorical": text(edited(3, "arm", "NA")),
    "'maybe' or 'no'": text(retyped("result", lambda cell: "no")).replace("no\n", "maybe\n", 1),
    "'maybe' on line 6": "arm,result\n" + "a,yes\nb,no\n" * 2 + "a,maybe\nb,no\n",
    "'6 months' on line 2": text(added("time", ["6 months", *(f"{i} y" for i in range(39))])),
    "'4.691' on line 2": "x\tarm\tresult\n" + "4.691\ta\t1\n971\tb\t2\n" * 2,
    "It needs a header": "",
    "decimal point or group thousands": "x;arm;result\n" + "1,234;a;1\n2;b;2\n" * 2,
    "the same in every row": "x,arm,result\n" + "1,a,1\n2,b,1\n" * 2,
    "'T' on line 2": "arm,result\na,T\n" + "a,yes\nb,no\n" * 2,
    "'2,1' on line 2": text(added("ticks", ['"2,1"', "3"] * 20)),
    "docs/doses.md": text([HEADER[:2] + ["x", "arm", "result"], *people()[1:]]),
    "delete it. If the treatment is a dose": with_arms([0] * 5 + [*range(1, 12)]) + "99,50,1\n",
    "The limit is 1,000": text([HEADER + ["x"] * 1000]),
}


@pytest.fixture
def read(tmp_path):
    def inputs(content, **options):
        (tmp_path / "in.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_sample(tmp_path / "in.csv", Options("arm", "result", **options))

    return inputs


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_true_effects(read, form):
    d = read(SAVED[form])
    assert OLS2().fit(d.X, t=d.t, y=d.y).effect(d.X) == approx(TRUE_EFFECTS, abs=1e-6)


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_gets_one_message_that_names_the_cause(read, cause):
    with pytest.raises(ValueError) as refusal:
        read(REFUSED[cause])
    assert cause in str(refusal.value) and "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"covariates": ["result"]}, "--covariates must name different columns"),
        ({"covariates": ["age"], "drop": ["age"]}, "--covariates and --drop must"),
        ({"by": ["arm"]}, "--by must name different columns"),
        ({"cluster": "arm"}, "--cluster must name different columns"),
        ({"categorical": ["result"]}, "--categorical must name different columns"),
        ({"categorical": ["height"]}, "no column 'height'"),
        ({"cluster": "dose"}, "'dose' has '' on line 5"),
        ({"missing": ["height=9"]}, "no column 'height'"),
        ({"good": "cured"}, "only two values"),
    ],
)
def test_a_bad_option_is_refused(read, options, cause):
    with pytest.raises(ValueError, match=cause):
        read(text(edited(5, "dose", "")), **options)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
@pytest.mark.parametrize("content", [b"PK\x03\x04\x14\x00\xb5", gzip.compress(b"a,b", mtime=0)])
def test_a_file_that_is_no_text_is_refused(read, encoding, content):
    with pytest.raises(ValueError, match="Save a workbook .* as CSV UTF-8, and unpack an archive"):
        read(content, encoding=encoding)


def test_a_cell_may_be_as_long_as_a_book(read):
    content = text(added("note", ["n" * 140_000] + [""] * 39))
    assert read(content, drop=["note"]).X.tolist() == read(text()).X.tolist()


@pytest.mark.parametrize("line", [1, 3])
@pytest.mark.parametrize("cell", ["n" * 101, '"' + "n\n" * 51 + '"'], ids=["a line", "many lines"])
def test_a_cell_over_the_limit_is_refused(read, monkeypatch, line, cell):
    monkeypatch.setattr(table, "MAX_CHARACTERS", 100)
    with pytest.raises(ValueError, match=r"over 100 characters|field limit \(100\)"):
        read(text(edited(line, "dose", cell)), drop=["dose"])


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 40)
    assert len(read(text(end="\n\n")).y) == 40
    assert len(read(text(added("note", ['"a\nb,c,d,e,f,g\nh"'] * 40))).y) == 40
    monkeypatch.setattr(table, "MAX_ROWS", 39)
    for end in "\n\r":
        with pytest.raises(ValueError, match="over 39 rows"):
            read(text(end=end))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding_is_used(read, encoding):
    content = text().replace("drug", "médoc").encode(encoding)
    assert read(content, encoding=encoding).arms == ["control", "médoc"]


def test_a_table_holds_the_cells_as_typed(tmp_path):
    (tmp_path / "a").write_bytes(b'title\na;A;;\n1;"x\ny";;\n\n2;b \n' + b"3;;note;\n" * 2500)
    found = table.read_table(tmp_path / "a", ["a"])
    assert [*found.rows()] == [("1", "x\ny", ""), ("2", "b ", ""), *[("3", "", "note")] * 2500]
    assert found.names == ["a", "A (2)", "column 3"] and found.find("a") == [0, 1]
    assert found.column(0)[:3] == ["1", "2", "3"] and found.lines[:3] == [3, 6, 7]


def first_column(read, cells, other="1"):
    rows = [f"{i // len(cells)};{i};{cell};{other}\n" for i, cell in enumerate(cells * 2)]
    d = read("arm;result;x;z\n" + "".join(rows))
    return d.X[: len(cells), np.equal(d.sources, "x")].T.tolist()


@pytest.mark.parametrize(
    "cells, other, expected",
    [
        (["1,234.5", "2", "-3e2"], "1", [1234.5, 2, -300]),
        (["1.234,5", "2", "−3"], "1", [1234.5, 2, -3]),
        (["1 234,5", "1\u202f000", "3"], "1", [1234.5, 1000, 3]),
        (["1,234", "2", "3"], "0,5", [1.234, 2, 3]),
        (["1,234", "2", "3"], "0.5", [1234, 2, 3]),
        (["1.234", "2", "3"], "0,5", [1234, 2, 3]),
        (["1,234", "0,125", "3"], "1", [1.234, 0.125, 3]),
        (["Yes", "no", "TRUE"], "1", [1, 0, 1]),
        (["T", "F", "f"], "1", [1, 0, 0]),
        (["($3.22)", "$(1,200.50)", "-$5", "$-.5", " $ -  "], "1", [-3.22, -1200.5, -5, -0.5, 0]),
        (["₹1,23,456.5", "₹2", "0"], "1", [123456.5, 2, 0]),
        (["(5%)", "2.5 %", "+1%"], "1", [-5, 2.5, 1]),
        (["3,5 €", "-2 €"], "1", [3.5, -2]),
        (["3.22-", "1.50"], "1", [-3.22, 1.5]),
        (["¥300", "¥20"], "1", [300, 20]),
        ([f"CHF {i}" for i in range(12)], "1", list(range(12))),
        ([f"R$ {i},5" for i in range(12)], "1", [i + 0.5 for i in range(12)]),
        ([f"{i} kg/m2" for i in range(12)], "1", list(range(12))),
        ([f"{i} day{'s' * (i != 1)}" for i in range(12)], "1", list(range(12))),
    ],
)
def test_numbers_are_read_as_their_file_means_them(read, cells, other, expected):
    assert first_column(read, cells, other) == [expected]


def with_prices(other, sep=","):
    """The prices are 925 and 1,174, beside another column."""
    rows = [["arm", "result", "other"]]
    for i, cell in enumerate(other):
        rows.append(["ab"[i % 2], ["$925", "$925", '"$1,174"'][i % 3], f'"{cell}"'])
    return text(rows, sep)


DOUBTFUL = {
    "ticks": ["1,2", "3", "2,3", "1"] * 6,
    "ticks from 0": ["0,1", "2", "0,2", "1"] * 6,
    "ticks as they were clicked": ["2,1", "3", "1,3", "1"] * 6,
    "one slip": ["45,5"] + ["31", "52", "47", "40"] * 5,
}


@pytest.mark.parametrize("kind", DOUBTFUL)
@pytest.mark.parametrize("drop", [[], ["other"]])
def test_a_doubtful_cell_never_decides_how_another_column_is_read(read, kind, drop):
    assert set(read(with_prices(DOUBTFUL[kind]), drop=drop).y) == {925, 1174}
    for sep in ";\t":
        with pytest.raises(ValueError, match="could be a decimal point or group thousands"):
            read(with_prices(DOUBTFUL[kind], sep), drop=drop)


def test_ticked_answers_are_categories_unless_the_file_has_decimal_commas(read):
    ticks = ["1", "1,2", "2,3", "3"]
    for other in ("1", "27.5"):
        assert first_column(read, ticks, other) == np.eye(4).tolist()
    assert first_column(read, ticks, "27,5") == [[1, 1.2, 2.3, 3]]


@pytest.mark.parametrize(
    "gap", ["", "NA", "n.a.", ".", ".a", "._", "#NULL!", "#DIV/0!", "#NV", "\\N", "—", "None"]
)
def test_a_gap_among_numbers_is_filled_and_marked(read, gap):
    assert first_column(read, ["1", gap, "9", "4"]) == [[1, 4, 9, 4], [0, 1, 0, 0]]


@pytest.mark.parametrize("yes, no", [("1", ""), ("x", ""), ("yes", "NA"), ("+", "-"), ("7.5", ".")])
def test_one_value_and_blanks_are_yes_and_no(read, yes, no):
    assert first_column(read, [yes, no, no, yes]) == [[1, 0, 0, 1]]


@pytest.mark.parametrize(
    "cells",
    [
        ["", "NA", "Asia", "EU"],
        ["-", "+", "++"],
        ["1st", "2nd", "3rd"],
        ["f", "n", "t"],
        [f"site {i:02}" for i in range(12)],
        [f"{i}{room}" for i in range(1, 5) for room in "abc"],
    ],
)
def test_every_sheet_is_its_own_category(read, cells):
    assert first_column(read, cells) == np.eye(len(cells)).tolist()


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "$10", "10%"],
        ["2", "10"],
        ["$5", "£5", "€5"],
        ["+", "-"],
        ["-", "0"],
        ["drug", "none"],
    ],
)
def test_different_labels_are_different_arms_in_their_order(read, labels):
    d = read(with_arms(labels[::-1]), control=labels[-1])
    assert d.arms == labels and d.t[0] == d.control == labels[-1]


def test_spellings_of_one_number_are_one_arm_and_the_report_says_so(read):
    content = with_arms(["1.1", "1.1", "1.10", "2"])
    d = read(content, control="2.00")
    assert d.arms == ["1.1", "2"] and d.control == "2"
    assert "Equal amounts are one arm" in describe(d)
    assert read(content, categorical=["arm"]).arms == ["1.1", "1.10", "2"]
    assert read(with_arms(["NA", "EU", "UK"]), categorical=["arm"]).arms == ["EU", "NA", "UK"]


@pytest.mark.parametrize(
    "low, high, good, y",
    [
        ("F", "T", None, [0, 1]),
        ("", "x", None, [0, 1]),
        ("1 kg", "2 kg", None, [1, 2]),
        ("1", "2", None, [1, 2]),
    ]
    + [("no", "yes", "No", [1, 0]), ("1", "2", "1", [1, 0]), ("0e+00", "1e+00", None, [0, 1])],
)
def test_an_outcome_of_two_values_needs_no_flag_but_heeds_one(read, low, high, good, y):
    d = read("x,arm,result\n" + f"1,a,{low}\n2,a,{high}\n3,b,{low}\n4,b,{high}\n", good=good)
    assert d.y.tolist() == y * 2


@pytest.mark.parametrize("words", [("Alive", "Dead"), ("1 yes", "2 no"), ("none", "some")])
def test_of_two_words_the_user_must_name_the_good_one(read, words):
    content = "arm,result\n" + "a,{0}\na,{1}\nb,{1}\nb,{0}\nb,NA\n".format(*words)
    with pytest.raises(ValueError, match="--good {!r} or --good {!r}".format(*words)):
        read(content, skip_incomplete=True)
    for good, y in zip(words, [[1, 0, 0, 1], [0, 1, 1, 0]], strict=True):
        d = read(content, skip_incomplete=True, good=good.upper())
        assert d.y.tolist() == y and d.outcome == f"result = {good}"


def test_a_trial_may_have_no_covariates(read):
    d = read("arm,result\n" + "a,1\nb,2\n" * 2)
    assert d.X.shape == (4, 0) and d.y.tolist() == [1, 2, 1, 2] and "none." in describe(d)


def test_a_column_that_the_file_is_sorted_by_stays(read):
    assert "income" in read(text(added("income", [i * i for i in range(40)]))).sources


def test_a_row_with_no_cluster_can_be_skipped(read):
    d = read(text(added("ward", ["", "a", "b", "a"] * 10)), cluster="ward", skip_incomplete=True)
    assert d.clusters.tolist() == [1, 2, 1] * 10 and len(d.X) == len(d.y) == 30
    assert "10 incomplete rows, 10 in arm 'control'." in describe(d)


def test_the_flags_choose_the_covariates(read):
    content = text(added("stage", ["1", "2", "3a", "4"] * 10))
    d = read(content, covariates=["AGE"], categorical=["stage"])
    assert d.columns == ["age", "stage = 1", "stage = 2", "stage = 3a", "stage = 4"]
    assert d.sources == ["age", *["stage"] * 4] and "Left out: home town, dose." in describe(d)
    d = read(content, cluster="stage")
    assert "stage" not in d.sources and d.clusters.tolist() == [0, 1, 2, 3] * 10
    assert "stage" in read(content, cluster="stage", categorical=["stage"]).sources


def test_incomplete_rows_are_counted_by_arm_and_keep_their_place(read):
    rows = people()
    rows[1][4], rows[3][4], rows[4][2] = "", "NA", ""
    d = read(text(rows), skip_incomplete=True, by=["home town"], cluster="dose")
    assert "3 incomplete rows, 1 in arm '(blank)', 2 in arm 'control'." in describe(d)
    assert d.y.tolist() == [float(row[4]) for row in [rows[2], *rows[5:]]]
    assert len(d.X) == len(d.t) == len(d.clusters) == len(d.groups["home town"]) == 37
    assert [*map(list, d.rows.table.rows())] == rows[1:] and (d.rows.X[4:] == d.X[1:]).all()


@pytest.mark.parametrize(
    "cells, groups",
    [
        (["Yes", "no", "yes", "Yes", ""] * 8, {"Yes": 24, "no": 8, "missing": 8}),
        (["1", "1.0", "2.5", "NA"] * 10, {"1": 20, "2.5": 10, "missing": 10}),
        (range(40), {f"Q{q + 1}: {10 * q} to {10 * q + 9}": 10 for q in range(4)}),
        ([0] * 30 + [*range(1, 11)], {"Q1: 0 to 0": 30, "Q2: 1 to 10": 10}),
    ],
)
def test_by_makes_groups(read, cells, groups):
    d = read(text(added("g", cells)), by=["G"])
    assert dict(zip(*np.unique(d.groups["g"], return_counts=True), strict=True)) == groups
    assert "g" in d.sources


def test_new_rows_are_matched_by_column_name(read, tmp_path):
    def predict(content, fit=None):
        (tmp_path / "new.csv").write_text(content)
        return read(fit or text(), predict=tmp_path / "new.csv")

    d = predict("name;DOSE;home town;age\nA;0,5;West;25\nB;;;60\n")
    median = np.median([float(row[3]) for row in people()[1:]])
    assert d.rows.X.tolist() == [[25, 0, 0, 1, 0.5], [60, 1, 0, 0, median]]
    assert "blanks of 'home town'" in describe(d) and "blanks of 'dose'" in describe(d)
    one = "dose,home town,age\n0.5,west,45\n"
    in_years = text(retyped("age", lambda cell: f"{cell} years"))
    assert predict(one.replace("45", "1 year"), in_years).rows.X[0, 0] == 1
    for age in ["45 months", "45"]:
        with pytest.raises(ValueError, match=f"'{age}' on line 2 .* in 'years' belongs"):
            predict(one.replace("45", age), in_years)
    with pytest.raises(ValueError, match="'-99' on line 2 of .*new.csv.* --missing"):
        predict(one.replace("45", "-99"))
    with pytest.raises(ValueError, match="'east' on line 2"):
        predict(one.replace("west", "east"))
    with pytest.raises(ValueError, match="no column 'home town'"):
        predict("dose,age\n1,25\n")


def test_blocks_are_categories_whatever_they_look_like_and_stay_out_of_x(read):
    rows = [f"{7 * (i // 2)},P{i // 2 % 150},{'ab'[i % 2]},{i * i % 13}\n" for i in range(600)]
    d = read("pair,who,arm,result\n" + "".join(rows), block=["pair", "who"], categorical=["pair"])
    assert d.randomized and d.columns == []
    assert (
        len(set(d.blocks["pair"])) == 300
        and (d.blocks["pair"][::2] == d.blocks["pair"][1::2]).all()
    )
    who = d.only(d.t == "a").blocks["who"]
    assert len(set(who)) == 150 and who[:150].tolist() == who[150:].tolist()


def test_only_a_trial_may_have_over_twenty_arms(read):
    def arms(k):
        return "arm,result\n" + "".join(f"v{i % k},{i % 7}\n" for i in range(2 * k))

    assert len(read(arms(20)).arms) == 20 and len(read(arms(500), randomized=True).arms) == 500
    for k, randomized in [(21, False), (501, True)]:
        with pytest.raises(ValueError, match="500 in a trial with --randomized or --block"):
            read(arms(k), randomized=randomized)
