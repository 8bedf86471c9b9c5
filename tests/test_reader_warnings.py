"""A table that would mislead draws a warning, an ordinary one draws none, and recoding is safe."""

import csv

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from baselines import OLS1
from metaite_lab.commands._description import describe
from metaite_lab.reader import Roles, read_study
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
        return read_study(tmp_path / "in.csv", Roles("arm", "y", **options))

    return inputs


def warnings(d):
    return [line for line in describe(d).splitlines() if line.startswith("Warning")]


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


@pytest.mark.parametrize(
    "name, value, rows",
    [("income", 99999, [3]), ("y", -999, [3, 9, 50]), ("age", 4800, [3]), ("age", -99, [3, 4])]
    + [("smoker", 9, range(3, 80))],
)
def test_a_far_value_is_named_with_its_line(read, name, value, rows):
    columns = study()
    columns[name][list(rows)] = value
    d = read(columns)
    assert f"{name!r} has {value} on line 5" in warnings(d)[0]
    assert f"{columns['y'].min():g} to {columns['y'].max():g}" in describe(d)


LEAKS = {
    "a difference": lambda y, x: {"before": x, "after": (x + y).round(1)},
    "a ratio": lambda y, x: {"before": x, "after": (x * np.exp(y / 4)).round(2)},
    "a sum with gaps": lambda y, x: {"before": ["", "", *x[2:]], "after": x + y},
    "another scale": lambda y, x: {"after": np.exp(y / 9).round(4)},
    "a threshold": lambda y, x: {"after": np.where(y > 0, "high", "low")},
}


@pytest.mark.parametrize("kind", LEAKS)
def test_columns_that_give_the_outcome_away_are_named(read, kind):
    columns = study()
    more = LEAKS[kind](columns["y"], np.random.default_rng(1).uniform(40, 90, N).round(1))
    said = warnings(read(columns | more))[-1]
    assert f"given away by {', '.join(map(repr, more))}, which" in said and "--drop" in said


def test_a_strong_covariate_is_no_leak_while_the_arm_still_shows(read):
    columns = study()
    assert warnings(read(columns | {"y": columns["y"] + columns["income"]})) == []


@pytest.mark.parametrize("drop", [[], ["who"]])
@pytest.mark.parametrize("label", ["{}", "P{}"])
def test_people_counted_twice_point_to_cluster(read, label, drop):
    twice = {name: np.repeat(cells[:80], 2) for name, cells in study().items()}
    twice["who"] = [label.format(i // 2) for i in range(160)]
    assert any("--cluster 'who'" in line for line in warnings(read(twice, drop=drop)))
    assert not any("'who'" in line for line in warnings(read(twice, cluster="who")))


@pytest.mark.parametrize("drop", [[], ["PatientID"]])
def test_an_identifier_that_repeats_unevenly_points_to_cluster(read, drop):
    columns = study() | {"PatientID": np.random.default_rng(1).integers(0, 150, N)}
    (said,) = warnings(read(columns, drop=drop))
    assert "repeated identifier" in said and "--cluster 'PatientID'" in said


def test_a_column_that_fixes_the_arm_points_to_cluster_and_to_drop(read):
    ward = np.random.default_rng(1).integers(0, 12, N)
    columns = study() | {"ward": [f"w{i}" for i in ward], "arm": ward % 2}
    (said,) = warnings(read(columns))
    assert "--drop" in said and "--cluster 'ward'" in said
    (said,) = warnings(read(columns, drop=["ward"]))
    assert "--cluster 'ward'" in said and warnings(read(columns, cluster="ward")) == []
    restated = study() | {"treated": study()["arm"] == "drug"}
    assert "'treated' gives away who is in arm" in warnings(read(restated))[0]
    restated["mg"] = restated["treated"] * (1 + ward)
    assert warnings(read(restated, drop=["treated", "mg"])) == []


@pytest.mark.parametrize("name, size", [("q7", 4), ("schoolid", 0), ("Zip Code", 0)])
def test_a_code_is_known_by_its_name_or_by_jumps_in_the_outcome(read, name, size):
    rng, columns = np.random.default_rng(1), study()
    code = rng.integers(0, 20, N)
    columns |= {name: code, "y": columns["y"] + size * rng.normal(size=20)[code]}
    (said,) = warnings(read(columns))
    assert f"--categorical {name!r}" in said and not warnings(read(columns, categorical=[name]))


def test_a_serial_number_a_date_and_a_mistyped_arm_draw_warnings(read):
    assert "different whole number" in warnings(read(study() | {"n": range(1001, 1001 + N)}))[0]
    numbers = np.random.default_rng(0).choice(10**6, N, replace=False)
    assert "different whole number" in warnings(read(study() | {"pidnum": numbers}))[0]
    dates = [f"2020-03-{1 + i % 30:02}" for i in range(N)]
    assert "read as 30 categories" in warnings(read(study() | {"day": dates}))[0]
    mistyped = study() | {"arm": ["durg", "durg", *study()["arm"][2:]]}
    assert "Arm 'durg' has only 2 rows" in warnings(read(mistyped))[0]


@pytest.mark.slow
def test_public_trials_draw_no_warning(public):
    late = ["pidnum", "treat", "offtrt", "cd496", "r", "cd820", "cens", "days"]
    assert not warnings(read_study(public("ACTG175.txt"), Roles("arms", "cd420", drop=late)))
    assert not warnings(
        read_study(public("hillstrom.csv"), Roles("segment", "visit", drop=["spend", "conversion"]))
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
    return OLS1().fit(d.X, t=d.t, y=d.y).ate(d.X)


@pytest.mark.parametrize("seed", range(40))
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
        said = [str(refusal)] if "line" in str(refusal) else []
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
