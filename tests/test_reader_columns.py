"""How a column is read depends on its own text and on the flags, and never on the outcome."""

import numpy as np
import pytest
from confounded_table import N, reader, study, warnings


@pytest.fixture
def read(tmp_path):
    return reader(tmp_path / "in.csv")


@pytest.mark.parametrize(
    "name, code, rows",
    [("income", 99999, [3]), ("income", -9, [3]), ("y", -999, [3, 9, 50]), ("y", 99.9, [3])]
    + [("age", 99, [3, 4, 5]), ("smoker", 9, range(3, 80))],
)
def test_a_code_for_unknown_must_be_declared_missing_or_real(read, name, code, rows):
    columns = study()
    columns[name][list(rows)] = code
    with pytest.raises(ValueError, match=f"{name!r} has .* line 5 .* --missing '{name}={code}'"):
        read(columns)
    d = read(columns, real=[f"{name}={code}"])
    assert code in [*d.X[3], d.y[3]]
    blanks = columns | {name: ["" if value == code else value for value in columns[name]]}
    d, blank = read(columns, missing=[str(code)]), read(blanks, skip_incomplete=True)
    assert np.array_equal(d.X, blank.X) and np.array_equal(d.y, blank.y)


def test_a_code_may_hold_for_one_column_and_may_be_a_word(read):
    columns = study() | {"visits": np.arange(N) % 12}
    columns["smoker"][:20] = 9
    columns["age"] = ["Refused", *columns["age"][1:]]
    d = read(columns, missing=["smoker=9", "refused"])
    assert [name for name in d.columns if "missing" in name] == [
        "age is missing",
        "smoker is missing",
    ]
    assert d.X[:, -1].tolist() == columns["visits"].tolist() and d.blanks["smoker"].sum() == 20


@pytest.mark.parametrize("lift", [0, 5])
def test_letter_case_is_ignored_unless_it_is_all_that_differs(read, tmp_path, lift):
    rng, columns = np.random.default_rng(1), study()
    gene, sex = rng.choice(["AA", "Aa", "aa", "NA"], N), rng.choice(["Male", "male", "Female"], N)
    late = np.arange(N) > 100
    arm = np.where(late, np.char.title(columns["arm"]), columns["arm"])
    y = columns["y"] + lift * (1 * late + (sex == "Male"))
    columns |= {"gene": gene, "sex": sex, "arm": arm, "y": y}
    for categorical, sexes, arms in [([], 1, 2), (["sex", "arm"], 3, 4)]:
        d = read(columns, categorical=categorical, predict=tmp_path / "in.csv")
        assert (d.sources.count("gene"), d.sources.count("sex"), len(d.arms)) == (4, sexes, arms)
        assert np.array_equal(d.rows.X, d.X)


@pytest.mark.parametrize("share", [0.1, 0.6, 0.9])
def test_a_word_among_numbers_is_named_however_common_it_is(read, share):
    rng = np.random.default_rng(1)
    taken, bmi = rng.random(N) > share, rng.integers(18, 40, N)
    columns = study() | {"bmi": np.where(taken, bmi.astype(str), "not taken")}
    with pytest.raises(ValueError, match="'bmi' has 'not taken' .* --missing"):
        read(columns)
    d = read(columns, missing=["not taken"])
    assert d.columns[-2:] == ["bmi", "bmi is missing"] and (d.X[taken, -2] == bmi[taken]).all()


def test_na_in_a_text_column_is_named_and_categorical_takes_it_literally(read):
    columns = study()
    columns["region"][columns["region"] == "US"] = "NA"
    d = read(columns)
    assert d.blanks["region"].tolist() == (columns["region"] == "NA").tolist()
    assert "use --categorical: 'NA' in 'region'" in warnings(d)[0]
    assert not warnings(read(columns, missing=["NA"]))
    literal = read(columns, categorical=["region"])
    assert not literal.blanks["region"].any() and not warnings(literal)


def test_a_far_value_counts_as_it_stands_and_shows_in_the_notes(read):
    columns = study()
    columns["age"][3] = 4800
    d = read(columns)
    assert d.X[3, 0] == 4800 and "age (20 to 4800)" in " ".join(d.notes)
