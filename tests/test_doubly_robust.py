"""The doubly robust checks, against numbers worked by hand, other libraries and planted effects."""

import pickle
import re
import shutil
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from small_studies import by_hand, clinics, confounded, few_rows, holds
from statsmodels.stats.proportion import confint_proportions_2indep

import data
import doubly_robust
from baselines import KNN, OLS1, OLS2, ArmMeans, ZeroEffect
from doubly_robust import OverlapWarning, cross_fit
from metaite_lab.dose import DoseGP


def test_means_averages_and_ratios_are_those_of_the_scores():
    X, t, y = confounded(400)
    found = cross_fit(OLS2(), X, t=np.array(["a", "b"])[t], y=y + 5)
    a, b = found.scores.mean(0)
    assert [found.mean("a").value, found.mean("b").value] == pytest.approx([a, b])
    assert found.average().value == pytest.approx(b - a)
    assert found.ratio().value == pytest.approx(b / a)
    untreated = np.mean(y + 5 - t)
    assert holds(found.mean("a"), untreated) and holds(found.ratio(), 1 + 1 / untreated)


def test_the_risk_ratio_of_a_plain_trial_has_the_textbook_interval():
    t, y = np.repeat([0, 1], 1000), np.repeat([1, 0, 1, 0], [200, 800, 300, 700])
    ratio = by_hand(t, y).ratio()
    margin = 1.96 * np.sqrt(1 / 200 - 1 / 1000 + 1 / 300 - 1 / 1000)
    assert ratio.value == pytest.approx(1.5)
    assert [ratio.low, ratio.high] == pytest.approx(1.5 * np.exp([-margin, margin]), rel=1e-3)
    with pytest.raises(ValueError, match="that of arm 1 is not"):
        by_hand(t, y * (1 - t), mu=0.1).ratio()


@few_rows
def test_a_tiny_propensity_is_raised_to_its_floor():
    # Of 100 rows, 25 are treated, so the floor is √25/100. One with y = 1 weighs 20, not 1,000.
    found = by_hand([1] * 25 + [0] * 75, [1] + [0] * 99, e=[0.001] + [0.25] * 99)
    assert found.average().value == pytest.approx(20 / (20 + 24 * 4))


def test_a_small_arm_with_no_buyer_gets_the_variance_of_three_buyers():
    t, y = np.repeat([0, 1], [1400, 70]), np.repeat([50.0, 0], [42, 1428])
    estimate = by_hand(t, y, e=70 / 1470).average()
    assert estimate.se == pytest.approx(50 * np.sqrt(42 / 1400**2 + 3 / 70**2), rel=0.05)
    assert holds(estimate, 0)


@pytest.mark.parametrize("events", [0, 20])
def test_a_small_arm_with_one_outcome_gets_about_the_exact_binomial_interval(events):
    y = np.repeat([1, 0, 1, 0], [120, 280, events, 20 - events])
    mean = by_hand(np.repeat([0, 1], [400, 20]), y, e=1 / 21).mean(1)
    exact = stats.binomtest(events, 20).proportion_ci()
    assert (mean.low, mean.high) == pytest.approx(exact, abs=0.035)


@pytest.mark.parametrize("control", [8, 120, 392])
def test_a_small_arms_intervals_cover_at_risks_near_0_and_1(control):
    t, events = np.repeat([0, 1], [400, 20]), np.arange(21)
    fits = [by_hand(t, np.r_[np.arange(400) < control, events[:20] < k], e=1 / 21) for k in events]
    found = [(fit.mean(1), fit.average()) for fit in fits]
    for risk in [0.02, 0.05, 0.1, 0.15, 0.2, 0.8, 0.9, 0.95]:
        hits = [(holds(a, risk), holds(b, risk - control / 400)) for a, b in found]
        assert min(stats.binom.pmf(events, 20, risk) @ hits) > 0.93


@pytest.mark.parametrize("events", [1, 2, 5, 10, 30])
def test_a_ratio_of_rare_events_gets_about_the_score_interval(events):
    t, y = np.repeat([0, 1], [1000, 100]), np.r_[np.arange(1000) < 100, np.arange(100) < events]
    found = by_hand(t, y, e=1 / 11)
    score = confint_proportions_2indep(events, 100, 100, 1000, method="score", compare="ratio")
    assert found.ratio()[2:4] == pytest.approx(score, rel=0.06)
    assert found.ratio(T0=1)[2:4] == pytest.approx(1 / np.array(score[::-1]), rel=0.06)


@pytest.mark.parametrize("control", [0, 1])
def test_a_ratio_excludes_1_whenever_the_difference_excludes_0(control):
    t = np.repeat([0, 1], [1000, 100])
    for events in range(170, 220, 3):  # around the border of significance
        found = by_hand(t, np.r_[np.arange(1000) < events, np.arange(100) < 12], e=1 / 11)
        ratio = found.ratio(T0=control)
        assert holds(ratio, 1) == (ratio.p >= 0.05)
        assert holds(found.average(), 0) or not holds(ratio, 1)


def test_a_ratio_allows_for_rare_large_outcomes_beyond_those_of_a_count():
    # One row in 100 spends 50 more. The textbook error of log(mean) is that row's 0.5 / 1.5. Three
    # unseen buyers would each add as much, less the part that the score interval already has.
    t, y = np.repeat([0, 1], [5000, 100]), np.r_[np.ones(5099), 51]
    s = np.hypot(1 / 3, np.sqrt(3) * (1 / 3 - 1 / 9))
    expected = 1.5 * np.exp(2 * np.arcsinh(stats.t.ppf(0.975, 100) * s / 2))
    assert by_hand(t, y, e=1 / 51).ratio().high == pytest.approx(expected, rel=0.03)


def test_balance_is_the_difference_in_means_over_the_pooled_standard_deviation():
    # The arms have the means 1 and 8, and the variances 1 and 49, whose mean is 5².
    found = by_hand([0, 0, 1, 1], [0] * 4, x=[0, 2, 1, 15], e=[0.5, 0.5, 0.5, 0.75])
    assert found.balance()["x"] == pytest.approx((7 / 5, (0.6 * 1 + 0.4 * 15 - 1) / 5))


def test_a_few_huge_outcomes_count_in_full():
    X, t, y = confounded(1000, pull=0)
    huge = y + 1e4 * (np.arange(1000) < 8) * t
    gap = huge[t == 1].mean() - huge[t == 0].mean()
    assert cross_fit(ArmMeans(), X, t=t, y=huge).average().value == pytest.approx(gap, rel=0.1)


def test_risks_their_differences_and_p_stay_within_their_limits():
    t = np.tile([0, 1], 20)
    found = by_hand(t, [1, 1, *t[2:]], mu=[0.3, 0.6])  # the treated all recover, and one control
    assert found.average().low < 0.95 and found.average().high == 1
    assert found.mean(0).low == 0
    noise = np.random.default_rng(0).normal(size=400)
    for sign in (1, -1):
        assert 0 <= by_hand(np.tile(t, 10), sign * 9 * np.tile(t, 10) + noise).average().p < 1e-9


@few_rows
def test_the_average_is_the_prediction_plus_weighted_residuals():
    # Predicted effects 1, 1, 3, 3. Arm 1 has the residuals 3 and 0, with weights 1/0.4 and 1/0.8,
    # so their mean is 2. Arm 0 has 0 and 2, with weights 1/0.6 and 1/0.4, so theirs is 1.2.
    mu = [[0, 1], [0, 1], [0, 3], [0, 3]]
    found = by_hand([1, 0, 1, 0], [4, 0, 3, 2], mu, e=[0.4, 0.4, 0.8, 0.6])
    assert found.average().value == pytest.approx(2 + 2 - 1.2)
    assert found.average(T0=1).value == pytest.approx(-2.8)
    # On the treated, arm 1 counts plainly, and arm 0 by its odds: 2/3 and 3/2.
    assert found.average(among="treated").value == pytest.approx(2 + 1.5 - 3 / (2 / 3 + 3 / 2))


def test_in_a_trial_with_no_model_the_error_is_that_of_welchs_test():
    y = np.random.default_rng(0).normal(size=60)
    estimate = by_hand([0] * 45 + [1] * 15, y, e=0.25).average()
    assert estimate.value / estimate.se == pytest.approx(
        stats.ttest_ind(y[45:], y[:45], equal_var=False).statistic, rel=0.01
    )


@few_rows
@pytest.mark.parametrize("m", [2, 3, 8])
def test_a_tiny_arm_beside_a_huge_one_gets_the_one_sample_t_interval(m):
    y, others = np.linspace(-1, 4, m), np.linspace(-0.01, 0.01, 50_000)  # neither is skewed
    estimate = by_hand([1] * m + [0] * 50_000, [*y, *others], e=m / 50_000).average()
    test = stats.ttest_1samp(y, 0)
    assert (estimate.low, estimate.high) == pytest.approx(
        tuple(test.confidence_interval()), rel=5e-3, abs=1e-3
    )
    assert estimate.p == pytest.approx(test.pvalue, rel=5e-3)


def test_copies_of_a_row_add_nothing_once_they_are_a_cluster():
    _, t, y = confounded(100)
    copies = np.repeat(np.arange(100), 4)
    once = by_hand(t, y).average()
    clustered = by_hand(t[copies], y[copies], cluster=copies).average()
    assert clustered[:4] == pytest.approx(once[:4], rel=0.01)
    assert by_hand(t[copies], y[copies]).average().se == pytest.approx(once.se / 2, rel=0.02)


def test_right_propensities_repair_a_wrong_outcome_model():
    X, t, y = confounded(6000)
    assert ArmMeans().fit(X, t=t, y=y).ate(X) > 2
    found = cross_fit(ArmMeans(), X, t=t, y=y)
    assert found.average().value == pytest.approx(1, abs=0.15)  # about two standard errors
    before, after = found.balance()[0]
    assert before > 0.6 and abs(after) < 0.06


def test_a_right_outcome_model_survives_wrong_propensities():
    X, t, y = confounded(6000)
    wrong = replace(cross_fit(OLS2(), X, t=t, y=y), propensities=np.full((6000, 2), 0.5))
    assert wrong.average().value == pytest.approx(1, abs=0.06)
    assert replace(wrong, predictions=np.zeros((6000, 2))).average().value > 2  # both are wrong


def test_the_treated_and_each_group_get_their_own_effect():
    X, t, y = confounded(4000, effect=lambda X: 1 + X[:, 0])
    found = cross_fit(OLS2(), X, t=t, y=y)
    treated = found.average(among="treated")
    assert holds(treated, 1 + X[t == 1, 0].mean()) and not holds(treated, 1)
    groups = np.where(X[:, 0] > 0, "high", "low")
    for label, estimate in found.by_group(groups).items():
        assert estimate.value == pytest.approx(1 + X[groups == label, 0].mean(), abs=0.15)


@pytest.mark.filterwarnings("error")
def test_the_supported_rows_have_an_effect_of_their_own():
    hits = []
    for seed in range(12):
        X, t, y = confounded(1000, effect=lambda X: X[:, 0] ** 2, pull=3, seed=seed)
        found = cross_fit(OLS2(), X, t=t, y=y)
        rows = found.target(among="supported")
        assert rows.mean() == pytest.approx(1 - found.unsupported())
        assert rows.mean() == pytest.approx(0.67, abs=0.1)  # those with |3x| < log(19)
        average = found.average(among="supported")
        hits.append([holds(average, np.mean(X[rows, 0] ** 2)), holds(average, 1)])
    assert np.sum(hits, axis=0)[0] >= 10 and not np.any(hits, axis=0)[1]


@few_rows
def test_the_sliver_along_a_strict_rule_does_not_pass_for_supported():
    X, _, noise = confounded(1000, pull=0)
    t = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] > 0
    with pytest.warns(OverlapWarning):
        cross_fit(OLS2(), X, t=t, y=2 * t + noise).average(among="supported")


def test_a_subset_is_checked_as_if_it_were_all_the_rows():
    _, t, y = confounded(200)
    e, rows = np.linspace(0.3, 0.7, 200), np.arange(200) % 3 > 0
    part = by_hand(t, y, e=e).subset(rows)
    assert part.average() == pytest.approx(by_hand(t[rows], y[rows], e=e[rows]).average())
    assert by_hand(t, y).subset(rows).effective_size() == pytest.approx(min(np.bincount(t[rows])))
    with pytest.raises(ValueError, match="Under 2 independent rows of arm 0"):
        by_hand(t, y).subset(t == 1).average()


@pytest.mark.filterwarnings("ignore:Poor overlap")
@pytest.mark.parametrize("size, whole", [(20, 0), (2, 0), (5, 0), (10, 0.4)])
def test_a_level_that_a_cluster_shares_is_no_effect(size, whole):
    X, t, y, clinic = clinics(size, whole)
    assert OLS2().fit(X, t=t, y=y).ate(X) > 0.8
    average = cross_fit(OLS2(), X, t=t, y=y, clusters=clinic).average()
    assert abs(average.value) < 0.25 and average.se < 0.14


def test_pairs_get_the_paired_t_test_of_those_that_hold_both_arms():
    _, t, y, pair = clinics(2)
    found = cross_fit(ArmMeans(), np.zeros(len(y)), t=t, y=y, clusters=pair)
    gaps = (np.diff(y) * np.diff(t))[::2][np.diff(t)[::2] != 0]
    with pytest.warns(OverlapWarning):
        average = found.average()
    assert average.value == pytest.approx(gaps.mean(), abs=0.005)
    assert average.se == pytest.approx(stats.sem(gaps), rel=0.02)
    assert found.target(among="supported").sum() == 2 * len(gaps)


def test_cluster_means_stay_behind_the_scenes():
    X, t, y, clinic = clinics(20)
    frame = pd.DataFrame(X, columns=["age", "weight"])
    found = cross_fit(OLS2(), frame, t=t, y=y, clusters=clinic)
    assert found.columns == list(found.subset(X[:, 0] > 0).balance()) == ["age", "weight"]
    assert found.robustness().covariate == "age"
    new = pd.DataFrame({"age": [-1, 1], "weight": 0})
    assert found.chances(new)[:, 1] == pytest.approx(stats.logistic.cdf([-0.7, 0.7]), abs=0.08)


def test_an_arm_that_shares_no_cluster_with_the_others_lacks_overlap():
    X, t, y, clinic = clinics(20)
    found = cross_fit(OLS2(), X, t=np.where(clinic < 12, 2, t), y=y, clusters=clinic)
    assert holds(found.average(T1=1, among="supported"), 0)
    with pytest.warns(OverlapWarning, match="100%"):
        assert np.isfinite(found.average(T1=2)).all()


def test_no_row_or_cluster_helps_to_predict_itself():
    X, t, y = confounded(100)
    twins = np.repeat(np.arange(100), 2)
    X, t, y = X[twins], t[twins], y[twins] + np.tile([0, 1e-9], 100)
    assert (abs(cross_fit(KNN(neighbours=1), X, t=t, y=y).residuals) < 1e-6).mean() > 0.5
    assert abs(cross_fit(KNN(neighbours=1), X, t=t, y=y, clusters=twins).residuals).min() > 1e-6


def test_the_heterogeneity_slope_is_real_over_predicted_differences():
    # The model says ±2, and the effects are 3 ± 1.
    tau, t = np.tile([2, 2, -2, -2], 10), np.tile([0, 1], 20)
    found = by_hand(t, (t - 0.5) * (3 + tau / 2), mu=np.column_stack([-tau / 2, tau / 2]))
    assert found.heterogeneity().value == pytest.approx(0.5)


def test_the_heterogeneity_slope_measures_each_row_from_its_own_propensity():
    # The model says 0 and τ, so a row is expected at e·τ: 1 in the first pair, and 3/2 in the
    # second. The effects are 5 and 4, for a slope of (5 - 4) / (4 - 2).
    mu, e = [[0, 4], [0, 4], [0, 2], [0, 2]], [1 / 4, 1 / 4, 3 / 4, 3 / 4]
    found = by_hand([0, 1, 0, 1], [1 - 5 / 4, 1 + 15 / 4, 3 / 2 - 3, 3 / 2 + 1], mu, e)
    assert found.heterogeneity().value == pytest.approx(0.5)
    assert found.heterogeneity(T0=1).value == pytest.approx(0.5)


def test_the_heterogeneity_slope_has_twice_the_variance_of_a_plain_regression():
    # The regressor d·τ is ±1, and the noise ±1, so a plain regression has the error 1/√(n - 1).
    tau, t, noise = np.tile([2, 2, -2, -2], 10), np.tile([0, 1], 20), np.repeat([1, -1], 20)
    found = by_hand(t, noise, mu=np.column_stack([-tau / 2, tau / 2]))
    assert found.heterogeneity().se == pytest.approx(np.sqrt(2 / 39))


def test_the_gain_is_over_the_best_single_arm():
    # Arm 1 adds 3 for one half and -1 for the other. Choosing gives 1.5, arm 1 gives 1, arm 0 gives
    # 0. If low is good, choosing gives -0.5, and arm 0 is the best.
    tau, t = np.tile([3, 3, -1, -1, 3, 3, -1, -1], 10), np.tile([0, 1], 40)
    found = by_hand(t, t * tau, mu=np.column_stack([0 * tau, tau]))
    assert found.policy_gain().value == pytest.approx(0.5)
    assert replace(found, y=found.y - 2 * t).policy_gain().value == pytest.approx(0.5)
    assert replace(found, y=found.y + 2 * t).policy_gain().value == pytest.approx(-0.5)
    assert found.policy_gain(maximize=False).value == pytest.approx(0.5)


def test_recommending_an_arm_where_no_row_got_it_proves_no_gain():
    rng = np.random.default_rng(0)
    t, mu = np.repeat([0, 1], [980, 20]), np.tile([0.0, -1], (1000, 1))
    mu[:100, 1] = 1  # a wrong guess, which no outcome contradicts
    assert by_hand(t, rng.normal(size=1000) - t, mu, e=0.02).policy_gain().p > 0.05


def test_an_arm_without_overlap_spoils_the_gain_only_where_it_is_recommended():
    X, t, noise = confounded(900, effect=lambda X: 0, pull=0)
    t[(X[:, 2] > 0.8) & (np.arange(900) % 2 == 0)] = 2
    y = noise + (t == 1) * 2 * X[:, 1]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert holds(cross_fit(OLS2(), X, t=t, y=y - 9 * (t == 2)).policy_gain(), 0.8)
    with pytest.warns(OverlapWarning):
        cross_fit(OLS2(), X, t=t, y=y + 9 * (t == 2)).policy_gain()


def test_a_planted_difference_is_found_and_pays():
    X, t, y = confounded(effect=lambda X: X[:, 1])
    found = cross_fit(OLS2(), X, t=t, y=y)
    assert holds(found.heterogeneity(), 1) and found.heterogeneity().p < 1e-6
    assert holds(found.policy_gain(), 0.4) and found.policy_gain().low > 0  # E max(x, 0) = 0.4


@pytest.mark.slow
def test_a_placebo_seldom_shows_variation_or_gain():
    claims = []
    for seed in range(100):
        X, t, y = confounded(200, effect=lambda X: 0, seed=seed)
        found = cross_fit(OLS2(), X, t=t, y=y, folds=3)
        claims.append([found.heterogeneity().p < 0.05, found.policy_gain().p < 0.05])
    assert np.sum(claims, axis=0).max() <= 10  # at a rate of 0.05, 99 in 100 pass this


@pytest.mark.parametrize("model", [OLS1(), ArmMeans(), ZeroEffect()])
def test_differences_between_folds_are_not_variation(model):
    X, t, y = confounded(300, effect=lambda X: 0)
    found = cross_fit(model, X, t=t, y=y + 1e6)
    with pytest.warns(UserWarning, match="one effect for all rows"):
        assert found.heterogeneity().p == 1
    assert found.policy_gain().low <= 0


def test_the_robustness_value_solves_the_bound():
    # σ = 1 and ν = 2, so c = 1/2 allows a bias of 2·c/√(1 - c) = √2.
    t = np.tile([0, 0, 1, 1], 10)
    found = by_hand(t, np.sqrt(2) * t + np.tile([1, -1], 20), mu=[0, np.sqrt(2)])
    assert found.robustness().value == pytest.approx(0.5)
    c = found.robustness().for_interval
    assert 2 * c / np.sqrt(1 - c) == pytest.approx(found.average().low)
    assert replace(found, y=found.y - 1.3 * t).robustness().for_interval == 0


def test_hiding_a_covariate_invents_an_effect_that_its_strength_would_erase():
    X, t, y = confounded(6000, effect=lambda X: 0, pull=0.4)
    frame = pd.DataFrame(X, columns=["age", "b", "c"])
    seen = cross_fit(OLS2(), frame, t=t, y=y).robustness()
    hidden = cross_fit(OLS2(), frame[["b", "c"]], t=t, y=y).robustness()
    assert seen.covariate == "age" and seen.value < 0.03
    assert 0.9 * hidden.value < seen.strength < 1.3 * hidden.value  # a bound errs on the high side


def test_other_arms_leave_the_robustness_value_at_that_of_cinelli_and_hazlett():
    rng = np.random.default_rng(0)
    t = np.arange(3000) % 10
    y = 0.5 * (t == 1) + np.where(t > 1, 20, 1) * rng.normal(size=3000)
    found = cross_fit(ArmMeans(), rng.normal(size=3000), t=t, y=y, propensities=[0.1] * 10)
    f2 = stats.ttest_ind(y[t == 1], y[t == 0]).statistic ** 2 / 598
    theirs = (np.sqrt(f2**2 + 4 * f2) - f2) / 2
    assert found.robustness(T1=1).value == pytest.approx(theirs, rel=0.02)


@pytest.mark.parametrize("slope, c_d, c_y", [(0.3, 0.12823, 0.10115), (0.7, 0.12823, 0.57000)])
def test_the_strongest_covariate_gets_the_bound_of_sensemakr(slope, c_d, c_y):
    # c_d and c_y come from ovb_partial_r2_bound in PySensemakr 0.0.8, with kd = ky = 1.
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    t = rng.logistic(size=2000) < 0.8 * X[:, 0]
    y = slope * X[:, 0] + t + rng.normal(size=2000)
    _, covariate, c, _ = cross_fit(OLS1(), X, t=t, y=y).robustness()
    assert covariate == 0
    assert c**2 / (1 - c) == pytest.approx(c_y * c_d / (1 - c_d), rel=0.01)  # both are the bias²


def test_near_copies_do_not_hide_a_covariates_strength():
    X, t, y = confounded(1000)
    age, year = 50 + 10 * X[:, 0], 2000 + 10 * X[:, 1]
    alone = cross_fit(OLS1(), np.c_[age, year], t=t, y=y).robustness().strength
    for copy in [2024 - age.round(), age**2, year - age]:
        beside = cross_fit(OLS1(), np.c_[age, year, copy], t=t, y=y).robustness().strength
        assert beside == pytest.approx(alone, rel=0.1) and alone > 0.25


def test_the_dummies_of_a_category_are_rated_together():
    rng = np.random.default_rng(0)
    site = rng.integers(8, size=2000)
    t = 1 * (rng.random(2000) < 0.15 + 0.1 * site)
    y = site / 2 + rng.normal(size=2000)
    number = cross_fit(OLS1(), site, t=t, y=y).robustness()
    dummies = cross_fit(OLS1(), np.eye(8)[site], t=t, y=y)
    together = replace(dummies, columns=["site"] * 8).robustness()
    assert together.covariate == "site"
    assert together.strength == pytest.approx(number.strength, rel=0.03)


def test_ordered_arms_keep_their_order_in_every_table():
    X, t, y = confounded(300)
    ordered = pd.Categorical.from_codes(t, ["placebo", "drug"], ordered=True)
    found, plain = (cross_fit(OLS2(), X, t=arms, y=y) for arms in (ordered, t))
    assert found.predictions == pytest.approx(plain.predictions)
    assert found.average() == pytest.approx(plain.average())


def test_groups_may_be_intervals_and_must_share_the_index_of_the_fit():
    X, t, y = confounded(400)
    frame = pd.DataFrame(X, index=np.arange(400)[::-1])
    found = cross_fit(OLS2(), frame, t=t, y=y)
    halves = pd.qcut(frame[1], 2)
    by_interval = found.by_group(halves)
    assert list(by_interval) == list(halves.cat.categories)
    assert [*by_interval.values()] == [*found.by_group(X[:, 1] > np.median(X[:, 1])).values()]
    with pytest.raises(ValueError, match="indexes of X and groups disagree"):
        found.by_group(halves.sort_index())


def test_labels_units_and_pickling_change_nothing():
    X, t, y = confounded(300)
    first = cross_fit(OLS2(), X, t=t, y=y)
    other = cross_fit(OLS2(), 1e3 * X, t=np.array(["a", "b"])[t], y=1e6 * y[:, None])
    other = pickle.loads(pickle.dumps(other))
    assert other.average(T1="b").low == pytest.approx(1e6 * first.average().low)
    assert other.heterogeneity() == pytest.approx(first.heterogeneity())
    assert other.robustness() == pytest.approx(first.robustness())


@few_rows
def test_no_overlap_is_finite_and_warned_of():
    X, _, y = confounded(300)
    found = cross_fit(OLS2(), X, t=X[:, 0] > 0, y=y)
    for check in [found.average, found.policy_gain, lambda: found.mean(True)]:
        with pytest.warns(OverlapWarning):
            assert np.isfinite([check(), found.heterogeneity()]).all()


def test_a_constant_outcome_has_no_effect():
    X, t, _ = confounded(100, pull=0)
    found = cross_fit(OLS2(), X, t=t, y=np.full(100, 7.0))
    assert found.average() == (0, 0, 0, 0, 1)
    assert found.robustness().value == 0


def test_tiny_arms_and_few_clusters_are_warned_of_or_refused():
    X, _, y = confounded(60)
    rows = np.arange(60)
    for t, clusters in [(rows < 3, None), (rows < 30, rows // 15)]:
        found = cross_fit(OLS1(), X, t=t, y=y, clusters=clusters)
        with pytest.warns(UserWarning, match="effective sample size of [23]:"):
            assert np.isfinite(found.average()).all()
    with pytest.raises(ValueError, match=r"Arm True has 2 row\(s\)"):
        cross_fit(OLS1(), X, t=rows < 2, y=y)
    with pytest.raises(ValueError, match=r"in 1 cluster\(s\)"):
        cross_fit(OLS1(), X, t=rows < 20, y=y, clusters=rows // 20)


def test_a_group_that_lacks_an_arm_is_named_and_left_out():
    X, t, y = confounded(300, pull=0)
    groups = np.where((t == 0) & (np.arange(300) < 20), "untreated", "mixed")
    with pytest.warns(UserWarning, match="'untreated' is left out"):
        assert list(cross_fit(OLS1(), X, t=t, y=y).by_group(groups)) == ["mixed"]


def test_bad_arguments_are_named():
    X, t, y = confounded(60)
    t[:10] = 2
    found = cross_fit(OLS1(), X, t=t, y=y)
    for call, words in [
        (found.average, "which arm"),
        (lambda: found.average(T0=7, T1=1), "no arm 7"),
        (lambda: found.average(T0=1, T1=1), "two of the arms"),
        (lambda: found.average(T1=1, among="men"), "among"),
        (lambda: found.by_group([1, 2], T1=1), "same number of rows"),
        (lambda: cross_fit(OLS1(), X, t=t, y=y, folds=1), "folds"),
        (lambda: cross_fit(OLS1(), X, t=t, y=y, clusters=[np.nan] * 60), "clusters"),
        (lambda: found.mean(7), "no arm 7"),
        (lambda: found.subset([0, 1]), "True or False"),
        (lambda: found.chances(X[:, :2]), "must have the columns"),
        (lambda: cross_fit(LogisticRegression(), X, t=t, y=y), "needs a model such as"),
        (lambda: cross_fit(OLS1, X, t=t, y=y), "needs a model such as"),
        (lambda: cross_fit(DoseGP(), X, t=t, y=y), "docs/doses.md"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_the_module_needs_just_the_files_that_its_docstring_lists(root, tmp_path):
    listed = set(re.findall(r"\w+\.py", doubly_robust.__doc__))
    for name in ["doubly_robust.py", *listed]:
        shutil.copy(root / name, tmp_path)
    code = "import sys, doubly_robust\n"
    code += "for m in list(sys.modules.values()): print(getattr(m, '__file__', None))"
    command = [sys.executable, "-E", "-c", code]
    loaded = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    # An installed copy of the project could stand in for a missing file, so look where each lies.
    homes = {tmp_path, root, Path(doubly_robust.__file__).parent}
    ours = {
        path for path in map(Path, loaded) if (root / path.name).is_file() and path.parent in homes
    }
    assert ours == {tmp_path / name for name in ["doubly_robust.py", *listed]}


@pytest.mark.slow
def test_nsw_against_a_survey_recovers_the_trial_on_the_treated_only(public):
    public("nsw_mixtape.csv"), public("cps_mixtape.csv")
    X, t, y, columns = data.load_nsw()
    assert np.bincount(t).tolist() == [15_992, 185]
    assert X[t == 1, columns.index("age")].mean() == pytest.approx(25.82, abs=0.01)  # as published
    found = cross_fit(OLS2(), X, t=t, y=y)
    assert holds(found.average(among="treated"), 1794)
    with pytest.warns(OverlapWarning):
        found.average()
