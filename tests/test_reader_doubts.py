"""Where two readings give different answers the reader asks, and otherwise it keeps quiet."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from baselines import OLS1
from metaite_lab.reader.roles import Options
from metaite_lab.reader.sample import read_sample
from metrics import check_overlap

N = 240


def study(seed=0):
    """Smoking drives both the arm and y. The drug adds 1."""
    rng = np.random.default_rng(seed)
    age, income, smoker = rng.integers(20, 80, N), rng.integers(400, 9000, N), rng.integers(0, 2, N)
    region, drug = rng.choice(["EU", "Asia", "US"], N), rng.random(N) < 0.25 + 0.5 * smoker
    y = age / 20 + income / 3000 + 3 * smoker + 2 * (region == "US") + drug + rng.normal(size=N) - 6
    arm = np.where(drug, "drug", "control")
    return dict(age=age, income=income, smoker=smoker, region=region, arm=arm, y=y.round(2))


@pytest.fixture
def read(tmp_path):
    def inputs(columns, delimiter=",", **options):
        with open(tmp_path / "in.csv", "w", encoding="utf-8", newline="") as file:
            rows = zip(*columns.values(), strict=True)
            csv.writer(file, delimiter=delimiter).writerows([list(columns), *rows])
        return read_sample(tmp_path / "in.csv", Options("arm", "y", **options))

    return inputs


def warnings(d):
    return [line for line in d.notes if line.startswith("Warning")]


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_columns_draw_no_warning(read, seed):
    rng, columns = np.random.default_rng(seed), study(seed)
    columns |= {
        "spend": rng.lognormal(size=N).round(2),
        "visits": rng.poisson(np.exp(rng.normal(size=N) / 2)),
        "amount paid": (rng.random(N) < 0.2) * rng.integers(5, 400, N),
        "salary": rng.choice(900_000, N, replace=False),
        "kids": rng.integers(0, 5, N),
        "baseline": (columns["y"] + rng.normal(size=N) / 2).round(1),
    }
    assert warnings(read(columns)) == []


@pytest.mark.parametrize("name, value", [("income", 123456), ("y", -480), ("age", 4800)])
def test_a_far_value_is_named_and_counts_as_it_stands(read, name, value):
    columns = study()
    columns[name][3] = value
    d = read(columns)
    assert f"1 in {name!r} ({value} on line 5)" in warnings(d)[0] and value in [*d.X[3], d.y[3]]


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


def sorted_by(columns, *names):
    order = np.lexsort([columns[name] for name in names[::-1]])
    return {name: values[order] for name, values in columns.items()} | {"n": np.arange(N) + 1001}


@pytest.mark.parametrize("order", [["arm"], ["arm", "age"], ["region", "arm"], ["income"]])
def test_a_count_of_the_rows_does_no_harm_however_the_file_is_sorted(read, order):
    columns = sorted_by(study(), *order)
    d = read(columns)
    assert "n" not in d.sources and effect(d) == approx(effect(read(study())))
    assert read(columns, covariates=["n"]).sources == ["n"]


@pytest.mark.parametrize("season", [lambda u: u, lambda u: np.sin(np.pi * u)])
def test_a_count_that_the_outcome_follows_is_time(read, season):
    rng, columns = np.random.default_rng(1), study()
    drift = season(np.linspace(0, 1, N))
    arm = 1 * (rng.random(N) < 0.1 + 0.8 * drift)
    d = read(columns | {"day": range(1, N + 1), "arm": arm, "y": 4 * drift + rng.normal(size=N)})
    assert "day" in d.sources


def test_a_count_that_may_be_time_or_may_be_the_sorting_is_put_to_the_user(read):
    with pytest.raises(ValueError, match="one after another along 'n'"):
        read(sorted_by(study(), "arm", "y"))
    with pytest.raises(ValueError, match="given away by 'n'"):
        read(sorted_by(study(), "y"))


@pytest.mark.parametrize("categorical", [[], ["gene", "sex"]])
@pytest.mark.parametrize("third", ["aa", "unknown"])
def test_letter_case_counts_only_where_it_tells_rows_apart(read, tmp_path, categorical, third):
    rng, columns = np.random.default_rng(1), study()
    gene, sex = rng.choice(["AA", "Aa", third], N), rng.choice(["Male", "male", "Female"], N)
    columns |= {"gene": gene, "sex": sex, "y": columns["y"] + 3 * (gene == "Aa")}
    d = read(columns, categorical=categorical, predict=tmp_path / "in.csv")
    assert d.sources.count("gene") == 3 and d.sources.count("sex") == 1
    assert np.array_equal(d.rows.X, d.X)


LEAKS = {
    "a difference": lambda y, x: {"before": x, "after": (x + y).round(1)},
    "a ratio": lambda y, x: {"before": x, "after": (x * np.exp(y / 4)).round(2)},
    "a sum with gaps": lambda y, x: {"before": ["", "", *x[2:]], "after": x + y},
    "another scale": lambda y, x: {"after": np.exp(y / 9).round(4)},
    "a threshold": lambda y, x: {"after": np.where(y > 0, "high", "low")},
    "a rare cut": lambda y, x: {"after": y < np.sort(y)[4]},
    "a note on the worst": lambda y, x: {"after": np.where(y < -1, np.where(x > 60, "a", "b"), "")},
}


@pytest.mark.parametrize("kind", LEAKS)
def test_columns_that_give_the_outcome_away_are_dropped_or_kept_by_name(read, kind):
    columns = study()
    more = LEAKS[kind](columns["y"], np.random.default_rng(1).uniform(40, 90, N).round(1))
    with pytest.raises(ValueError, match=f"given away by {', '.join(map(repr, more))}. Use --drop"):
        read(columns | more)
    assert set(read(columns | more, covariates=[*more]).sources) == {*more}


def test_a_cut_of_an_outcome_with_few_values_is_a_leak_too(read):
    grade = np.random.default_rng(1).integers(3, size=N)
    with pytest.raises(ValueError, match="given away by 'failed'"):
        read(study() | {"y": grade, "failed": grade == 0})


def test_a_strong_covariate_is_no_leak(read):
    columns = study()
    for y in [columns["y"] + columns["income"], columns["y"] + 40 * columns["smoker"]]:
        assert warnings(read(columns | {"y": y})) == []
    assert warnings(read(columns | {"y": (columns["y"] > 2) & (columns["smoker"] == 1)})) == []


@pytest.mark.parametrize("drop", [[], ["who"]])
@pytest.mark.parametrize("label", ["{}", "P{}"])
def test_people_counted_twice_point_to_cluster(read, label, drop):
    twice = {name: np.repeat(cells[:80], 2) for name, cells in study().items()}
    twice["y"] += np.random.default_rng(1).normal(size=160)
    twice["who"] = [label.format(i // 2) for i in range(160)]
    assert any("--cluster 'who'" in line for line in warnings(read(twice, drop=drop)))
    assert not any("'who'" in line for line in warnings(read(twice, cluster="who")))


def test_a_column_that_fixes_the_arm_points_to_cluster_and_a_copy_of_it_is_refused(read):
    ward = np.random.default_rng(1).integers(0, 12, N)
    columns = study() | {"ward": [f"w{i}" for i in ward], "arm": ward % 2}
    for drop in [[], ["ward"]]:
        (said,) = warnings(read(columns, drop=drop))
        assert "--cluster 'ward'" in said
    assert warnings(read(columns, cluster="ward")) == []
    restated = study() | {"treated": study()["arm"] == "drug"}
    with pytest.raises(ValueError, match="'treated' restates the arm"):
        read(restated)
    restated["mg"] = restated["treated"] * (1 + ward)
    assert warnings(read(restated, drop=["treated", "mg"])) == []


def test_a_number_that_acts_like_a_category_is_known_by_the_outcome_and_not_by_its_name(read):
    rng, columns = np.random.default_rng(1), study()
    code = rng.integers(0, 20, N)
    assert not warnings(read(columns | {"school id": code}))
    columns |= {"q7": code, "y": columns["y"] + 4 * rng.normal(size=20)[code]}
    (said,) = warnings(read(columns))
    assert "--categorical" in said and not warnings(read(columns, categorical=["q7"]))


@pytest.mark.slow
def test_public_trials_draw_no_warning(public):
    late = ["pidnum", "treat", "offtrt", "cd496", "r", "cd820", "cens", "days"]
    assert not warnings(read_sample(public("ACTG175.txt"), Options("arms", "cd420", drop=late)))
    assert not warnings(
        read_sample(
            public("hillstrom.csv"), Options("segment", "visit", drop=["spend", "conversion"])
        )
    )


def one_of(rng, *options):
    return options[rng.integers(len(options))]


def amounts(rng, values):
    unit = one_of(rng, "${}", "{} €", "£{}", "₩{}", "{}%", "{} kg", "CHF {}", "{}")
    minus = one_of(rng, "-{}", "({})", "−{}")
    return [(minus if v < 0 else "{}").format(unit.format(f"{abs(v):,}")) for v in values.tolist()]


def swapped(values, old, new):
    return [dict(zip(old, new, strict=True)).get(value, value) for value in values.tolist()]


HARMLESS = {
    "age": amounts,
    "income": amounts,
    "y": amounts,
    "smoker": lambda rng, v: swapped(
        v, [1, 0], one_of(rng, ("1", ""), ("x", "#NULL!"), "+-", "TF", ("Yes", "no"), "21")
    ),
    "region": lambda rng, v: swapped(v, ["US", "EU"], one_of(rng, ("NA", ""), ("", "-"), "+?")),
    "arm": lambda rng, v: swapped(
        v, ["control", "drug"], one_of(rng, ("$10", "10%"), ("", "x"), "FT", ("2", "10"))
    ),
}


def spoil(rng, columns):
    """Recode in a way that does change what the table says."""
    name, row = one_of(rng, "age", "income", "y"), rng.integers(N)
    far = {
        name: [one_of(rng, -99999, 999999) if i == row else v for i, v in enumerate(columns[name])]
    }
    totals = {key: [*cells, "Total" if key == "age" else ""] for key, cells in columns.items()}
    return one_of(
        rng,
        columns | far,
        totals,
        {key: [f"What is your {key}?", *cells] for key, cells in columns.items()},
        {key: np.repeat(cells, 2) for key, cells in (columns | {"id": range(N)}).items()},
        columns | {"change": columns["y"] - columns["age"]},
        columns | {"y": ["", *columns["y"][1:]]},
        columns
        | {
            "income": [f"{v:,}".replace(",", ".") for v in columns["income"]],
            "y": (100 * columns["y"]).round().astype(int),
        },
    )


def effect(d):
    return OLS1().fit(d.X, t=d.t != d.control, y=d.y).ate(d.X)


@pytest.mark.parametrize("seed", range(20))
def test_recoding_leaves_the_effect_unchanged_or_draws_a_message(read, seed):
    rng, columns = np.random.default_rng(seed), study(seed)
    plain = read(columns)
    assert warnings(plain) == []
    recoded = {name: HARMLESS[name](rng, columns[name]) for name in rng.permutation(list(columns))}
    delimiter = one_of(rng, *",;\t|")
    assert effect(read(recoded, delimiter)) == approx(effect(plain), abs=1e-6)
    try:
        said = warnings(read(spoil(rng, columns), delimiter))
    except ValueError as refusal:
        said = re.findall("on line|given away", str(refusal))
    assert said


def test_check_overlap_refuses_indexes_that_disagree():
    frame = pd.DataFrame(study()).sample(frac=1, random_state=0)
    assert check_overlap(frame[["age"]], t=frame["arm"]) == {}
    with pytest.raises(ValueError, match="indexes of X and t disagree"):
        check_overlap(frame[["age"]], t=frame["arm"].sort_index())


def test_one_wild_cell_does_not_hide_poor_overlap():
    X = np.random.default_rng(0).normal(size=(600, 2))
    t = X.sum(1) > 0  # half of the rows are out of each arm's reach, along no single column
    X[t.argmax(), 0] = 99999
    with pytest.warns(UserWarning, match="mix of the columns"):
        assert min(check_overlap(X, t=t).values()) > 0.4
