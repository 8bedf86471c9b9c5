"""Where two readings give different answers the reader asks, and otherwise it keeps quiet."""

import re

import numpy as np
import pytest
from confounded_table import N, effect, reader, study, warnings
from pytest import approx

from metaite_lab.reader.roles import Options
from metaite_lab.reader.sample import read_sample


@pytest.fixture
def read(tmp_path):
    return reader(tmp_path / "in.csv")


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
def test_a_day_that_confounds_is_neither_dropped_nor_used_in_silence(read, season):
    rng, columns = np.random.default_rng(1), study()
    drift = season(np.linspace(0, 1, N))
    arm = 1 * (rng.random(N) < 0.1 + 0.8 * drift)
    columns |= {"day": range(1, N + 1), "arm": arm, "y": 4 * drift + rng.normal(size=N)}
    with pytest.raises(ValueError, match="'day' numbers the rows.* --drop.* --covariates"):
        read(columns)
    assert read(columns, covariates=["day", "age"]).sources == ["age", "day"]


@pytest.mark.parametrize("order", [["y"], ["arm", "y"], ["region", "y"]])
def test_numbers_given_after_a_sort_by_outcome_never_become_a_covariate(read, order):
    columns = sorted_by(study(), *order)
    with pytest.raises(ValueError, match="'n' numbers the rows"):
        read(columns)
    assert effect(read(columns, drop=["n"])) == approx(effect(read(study())))
    assert "n" not in read(columns, randomized=True).sources  # nothing confounds a trial


def frequency_table(**more):
    """Charig's kidney stones (1986), the textbook case of Simpson's paradox."""
    stone = np.repeat(["small", "large"], 4)
    arm = np.tile(np.repeat(["open", "keyhole"], 2), 2)
    return dict(stone=stone, arm=arm, y=[1, 0] * 4, n=[81, 6, 234, 36, 192, 71, 55, 25]) | more


@pytest.mark.parametrize("flags", [{}, {"covariates": ["stone"]}, {"randomized": True}])
def test_a_frequency_table_points_to_count(read, flags):
    for more in [{}, {"percent": [93, 7, 87, 13, 73, 27, 69, 31]}, {"n": [9, 3, 3, 9] * 2}]:
        with pytest.raises(ValueError, match="use --count 'n'"):
            read(frequency_table(**more), **flags)
    two_by_two = {name: cells[:4] for name, cells in frequency_table().items()}
    with pytest.raises(ValueError, match="use --count 'n'"):
        read(two_by_two, **flags)
    assert "--count 'n'" in warnings(read(frequency_table(), drop=["n"]))[0]


def test_a_frequency_table_is_read_as_its_expanded_file(read):
    table = frequency_table(n=[81, 6, 234, 36, 192, 71, 55, 0])
    counts = table.pop("n")
    d = read(table | {"n": counts}, count="n", by=["stone"])
    long = read({name: np.repeat(cells, counts) for name, cells in table.items()}, by=["stone"])
    for name in ("X", "t", "y", "columns"):
        assert np.array_equal(getattr(d, name), getattr(long, name))
    assert np.array_equal(d.groups["stone"], long.groups["stone"]) and len(d.rows.X) == 8
    assert d.y[d.t == "open"].mean() == approx(273 / 350) and not warnings(d)


@pytest.mark.parametrize("bad", [-1, 2.5, "", "many", "5%", 10**6, 1e30])
def test_counts_are_whole_numbers_within_the_row_limit(read, bad):
    with pytest.raises(ValueError, match="line 2 .* whole number of people|limit is 1,000,000"):
        read(frequency_table(n=[bad, *[5] * 7]), count="n")


def test_a_small_designed_trial_is_no_frequency_table(read):
    rng = np.random.default_rng(0)
    plots = {"block": np.repeat([*"abcd"], 5), "arm": [*"vwxyz"] * 4, "y": rng.integers(2, size=20)}
    assert not warnings(read(plots | {"plants": rng.integers(20, 90, 20)}, block=["block"]))


LEAKS = {
    "a difference": lambda y, x: {"before": x, "after": (x + y).round(1)},
    "a ratio": lambda y, x: {"before": x, "after": (x * np.exp(y / 4)).round(2)},
    "a percent change": lambda y, x: {"before": x, "after": (x * (1 + y / 100)).round(3)},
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


@pytest.mark.parametrize("n", [24, N])
@pytest.mark.parametrize("noise", [0.03, 0.003])
def test_a_baseline_is_no_leak_however_strong_and_even_if_the_arm_does_nothing(read, n, noise):
    rng = np.random.default_rng(1)
    before = rng.lognormal(10.8, 0.4, n).round()
    after = (1.03 * before + noise * before.std() * rng.normal(size=n)).round()
    assert not warnings(read({"before": before, "arm": np.arange(n) % 2, "y": after}))


@pytest.mark.parametrize("drop", [[], ["who"]])
@pytest.mark.parametrize("label", ["{}", "P{}"])
def test_people_counted_twice_point_to_cluster(read, label, drop):
    twice = {name: np.repeat(cells[:80], 2) for name, cells in study().items()}
    twice["y"] += np.random.default_rng(1).normal(size=160)
    twice["who"] = [label.format(i // 2) for i in range(160)]
    assert any(re.search("--cluster: .*'who'", line) for line in warnings(read(twice, drop=drop)))
    assert not any("'who'" in line for line in warnings(read(twice, cluster="who")))


def test_a_column_that_fixes_the_arm_points_to_cluster_and_a_copy_of_it_is_refused(read):
    ward = np.random.default_rng(1).integers(0, 12, N)
    columns = study() | {"ward": [f"w{i}" for i in ward], "arm": ward % 2}
    for drop in [[], ["ward"]]:
        (said,) = warnings(read(columns, drop=drop))
        assert "--cluster: 'ward'" in said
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
