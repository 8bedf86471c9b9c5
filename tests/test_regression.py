"""Trials with small arms, against statsmodels, scipy and published analyses."""

import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.oneway import anova_oneway

from metaite_lab.regression import holm, regression


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def interval(estimate):
    return estimate.low, estimate.high


def test_students_sleep_data_give_the_paired_t_test():
    first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    data = {"t": [1] * 10 + [2] * 10, "y": first + second}
    person = [*range(10)] * 2
    paired = stats.ttest_rel(second, first)
    for design in [{"blocks": [person]}, {"clusters": person}]:
        found = regression(**data, **design).difference(T0=1, T1=2)
        assert (found.value, found.p) == approx((1.58, paired.pvalue), rel=1e-4)
        assert interval(found) == approx(paired.confidence_interval(), rel=1e-4)


def test_the_manuals_example_gives_the_figures_that_it_quotes(root):
    page = (root / "docs/your-own-file.md").read_text(encoding="utf-8")
    code, names = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], {}
    exec(code, names)
    assert "# {0:.2f}, from {2:.2f} to {3:.2f}, with p = {4:.3f}".format(*names["gain"]) in code


def test_arms_of_six_rows_give_welchs_test(rng):
    quiet, noisy = rng.normal(size=200), 3 * rng.normal(size=6)
    trial = regression(t=[0] * 200 + [1] * 6, y=[*quiet, *noisy])
    welch = stats.ttest_ind(noisy, quiet, equal_var=False)
    assert interval(trial.difference(T0=0, T1=1)) == approx(welch.confidence_interval(), rel=1e-4)
    assert trial.any_difference().p == approx(welch.pvalue, rel=1e-4)


def test_the_overall_test_of_unequal_variances_is_brown_and_forsythes(rng):
    t = np.repeat([0, 1, 2, 3], [40, 20, 8, 6])
    y = rng.normal(t / 2, 1 + t)
    theirs = anova_oneway(y, t, use_var="bf")
    found = regression(t=t, y=y).any_difference()
    assert found == approx((theirs.statistic, *theirs.df, theirs.pvalue), rel=1e-4)


def test_incomplete_blocks_and_a_covariate_agree_with_statsmodels(rng):
    plots = pd.DataFrame({"arm": np.arange(48) % 12, "day": rng.integers(3, size=48)})
    plots["block"], plots["x"] = np.arange(48) // 5, rng.normal(1e6, 1e3, 48)
    plots["y"] = plots.block + plots.day + plots.x / 1e3 + rng.normal(plots.arm / 4)
    X = np.column_stack([plots.x, plots.block**2])  # the blocks already account for the second
    trial = regression(t=plots.arm, y=plots.y, blocks=[plots.day, plots.block], X=X)
    theirs = ols("y ~ C(block) + C(day) + x + C(arm)", plots).fit()
    for arm in range(1, 12):
        expected = theirs.conf_int().loc[f"C(arm)[T.{arm}]"].tolist()
        assert interval(trial.difference(T0=0, T1=arm)) == approx(expected, abs=1e-4)
        assert trial.mean(arm).value == approx(theirs.predict(plots.assign(arm=arm)).mean())
    f, p = anova_lm(theirs, typ=2).loc["C(arm)", ["F", "PR(>F)"]]
    assert trial.any_difference() == approx((f, 11, theirs.df_resid, p), rel=1e-4)


@pytest.mark.parametrize(
    "file, columns, pair, overall, difference",
    [
        ("john.alpha.txt", "gen yield rep", "G01 G02", (4.547, 23, 46), (-1.251, -0.045)),
        ("cochran.latin.txt", "operator diff row col", "a b", (9.35, 5, 20), (-2.68, 1.714)),
    ],
)
def test_published_trials_get_their_analysis_of_variance(
    public, file, columns, pair, overall, difference
):
    plots = pd.read_csv(public(file), sep="\t")
    t, y, *blocks = (plots[name] for name in columns.split())
    trial = regression(t=t, y=y, blocks=blocks)
    control, arm = pair.split()
    assert trial.any_difference()[:3] == approx(overall, abs=5e-4)
    assert interval(trial.difference(T0=control, T1=arm)) == approx(difference, abs=5e-4)


@pytest.mark.parametrize("arms, blocks", [(2, 10), (10, 5)])
def test_rows_of_one_arm_in_one_of_many_blocks_count_as_their_mean(rng, arms, blocks):
    arm, block = np.divmod(np.arange(arms * blocks), blocks)
    y = rng.normal(size=(len(arm), 3)) + rng.normal(size=(len(arm), 1))  # with an interaction
    rows = regression(t=arm.repeat(3), y=y.ravel(), blocks=[block.repeat(3)])
    means = regression(t=arm, y=y.mean(1), blocks=[block])
    assert rows.difference(T0=0, T1=1) == approx(means.difference(T0=0, T1=1))
    assert rows.any_difference() == approx(means.any_difference())


def test_rows_in_a_few_strata_count_one_by_one(rng):
    row = np.arange(48)
    trial = regression(t=row % 2, y=rng.normal(size=48), blocks=[row // 16])
    assert trial.any_difference().df2 == approx(48 - 4, abs=2)


def test_whole_clusters_in_one_arm_count_as_their_means(rng):
    y = rng.normal(size=(8, 5)) + rng.normal(size=(8, 1))
    cluster = np.arange(8).repeat(5)
    found = regression(t=cluster // 4, y=y.ravel(), clusters=cluster).difference(T0=0, T1=1)
    expected = stats.ttest_ind(y[4:].mean(1), y[:4].mean(1)).confidence_interval()
    assert interval(found) == approx(expected, rel=1e-4)


@pytest.mark.parametrize("size", [1, 250])
def test_an_arm_with_no_events_could_have_had_three(size):
    t = np.repeat([0, 1], [400, 20])
    trial = regression(t=t, y=size * (np.arange(420) < 32))
    assert 3 / 20 < trial.mean(1).high / size < 4 / 20
    assert trial.difference(T0=0, T1=1).p > 0.2  # Fisher's exact test gives 0.39


def test_holms_method_agrees_with_statsmodels():
    p = [0.04, 0.001, 0.5, 0.011, 0.01, 0.9, 0.04]
    assert holm(p) == approx(multipletests(p, method="holm")[1])


def test_many_arms_keep_the_share_of_their_lead_that_is_not_noise(rng):
    t = np.arange(150).repeat(4)
    y = rng.normal(size=150)[t] + 2 * rng.normal(size=600)
    trial = regression(t=t, y=y)
    ranking = trial.shrunken()
    keep = 1 - 1 / trial.any_difference().f  # the moment estimate of τ² / (τ² + v)
    expected = y.mean() + keep * (trial.means - y.mean())
    assert [ranking[arm].value for arm in range(150)] == approx(expected, abs=0.15)
    winner, *_, loser = ranking
    assert (winner, loser) == (trial.means.argmax(), trial.means.argmin())
    assert sum(arm.best for arm in ranking.values()) == approx(1)
    lowest = trial.shrunken(maximize=False)
    assert next(iter(lowest)) == loser and lowest[loser].best > 0.1 > lowest[winner].best


def test_the_winner_among_equal_arms_is_shrunk_to_an_interval_that_holds_its_truth(rng):
    held = []
    for _ in range(30):
        trial = regression(t=np.arange(80) % 20, y=rng.normal(size=80))
        winner, shrunken = next(iter(trial.shrunken().items()))
        held.append([e.low < 0 < e.high for e in (shrunken, trial.mean(winner))])
    shrunken, plain = np.mean(held, axis=0)
    assert shrunken >= 0.9 and plain < 0.8


def test_one_exceptional_arm_is_not_dragged_down_to_the_rest(rng):
    t = np.arange(160) % 40
    trial = regression(t=t, y=rng.normal(3 * (t == 7)))
    winner = trial.shrunken()[7]
    assert 0.9 < winner.value / trial.means[7] < 1 and winner.best > 0.95


@pytest.mark.parametrize(
    "design, cause",
    [
        ({"blocks": [[0, 0, 1, 1] * 3]}, "no chain of shared blocks"),
        ({"X": [0, 0, 5, 5] * 3}, "a covariate tells them apart"),
        ({"X": np.eye(12)[:, :9]}, "as many parameters as"),
        ({"clusters": [*"abcd"] * 3}, r"rows or clusters \(4\)"),
        ({"blocks": [[0, 1]]}, "same number of rows"),
    ],
)
def test_a_design_that_cannot_answer_is_refused(rng, design, cause):
    with pytest.raises(ValueError, match=cause):
        regression(t=[*"abcd"] * 3, y=rng.normal(size=12), **design)


def test_outcomes_without_noise_get_exact_answers():
    t = np.arange(12) % 3
    trial = regression(t=t, y=2.0 * t)
    assert interval(trial.difference(T0=0, T1=2)) == approx((4, 4))
    assert trial.shrunken()[2] == approx((4, 4, 4, 1))
