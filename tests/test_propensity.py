"""Propensity scores and overlap, against scikit-learn and planted rules."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from confounded_table import study
from sklearn.linear_model import LogisticRegression
from small_studies import clinics, confounded, few_rows, holds

from baselines import OLS1, OLS2, ArmMeans
from doubly_robust import cross_fit
from metrics import check_overlap
from propensity import POOR_OVERLAP, cluster_means, fit_propensity, overlap_cutoffs


def test_known_propensities_are_used_as_given():
    X, _, noise = confounded(3000, effect=lambda X: 0)
    rng = np.random.default_rng(1)
    chance = rng.choice([0.2, 0.8], 3000)  # by a stratum that X does not hold
    t = 1 * (rng.random(3000) < chance)
    y, known = 3 * chance + noise, np.column_stack([1 - chance, chance])
    found = cross_fit(OLS2(), X, t=t, y=y, propensities=known)
    assert np.array_equal(found.propensities, known) and holds(found.average(), 0)
    assert cross_fit(OLS2(), X, t=t, y=y, propensities=[0.5, 0.5]).average().low > 0.5
    with pytest.warns(UserWarning, match=r"in the order \[0, 1\]"):
        cross_fit(OLS2(), X, t=t, y=y, propensities=known[:, ::-1])


def test_known_propensities_are_matched_by_name_where_the_names_are_the_arms():
    X, _, y = confounded(200)
    t = pd.Series(np.repeat(["control", "drug"], [30, 170]))
    for known in [
        t.value_counts(normalize=True),  # the commonest comes first
        {"drug": 0.85, "control": 0.15},
        pd.DataFrame({"drug": [0.85] * 200, "control": 0.15}),
        pd.DataFrame({"p0": [0.15] * 200, "p1": 0.85}),
    ]:
        found = cross_fit(OLS1(), X, t=t, y=y, propensities=known)
        assert found.chances(X[:1]).tolist() == [[0.15, 0.85]]


@pytest.mark.parametrize(
    "known, words",
    [
        (0.5, r"\(2,\) or \(60, 2\), but has the shape \(\)"),
        ([0.5] * 60, r"has the shape \(60,\)"),
        ({"a": 0.5, "b": 0.5}, "no array of numbers"),
        ([50, 50], "sum to 1"),
        ([np.nan, 0.5], "from 0 to 1"),
        ([1, 0], "no chance of the arm they got"),
        ([0.15, 0.85], "their shares of t are"),
        (pd.Series({1: 0.5, 2: 0.5}), r"but names \[1, 2\]"),
    ],
)
def test_impossible_known_propensities_are_refused(known, words):
    X, t, y = confounded(60)
    with pytest.raises(ValueError, match=words):
        cross_fit(OLS1(), X, t=t, y=y, propensities=known)


def test_the_propensity_model_is_scikit_learns():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(400, 3))
    arm = (Z * [1, 2, 0] + [2, 0, -1] + rng.gumbel(size=(400, 3))).argmax(1)
    expected = LogisticRegression(C=1 / 4, tol=1e-8).fit(Z, arm).predict_proba(Z)
    assert fit_propensity(Z, arm, 4.0)(Z) == pytest.approx(expected, abs=5e-3)


def test_irrelevant_columns_do_not_spread_the_propensities_of_a_trial():
    t, spreads = np.repeat([0, 1], [560, 40]), []
    for rng in map(np.random.default_rng, range(5)):
        found = cross_fit(OLS1(), rng.normal(size=(600, 30)), t=t, y=rng.normal(size=600))
        assert found.unsupported() < POOR_OVERLAP
        unpenalised = fit_propensity(found.Z, t, 1e-6)(found.Z)
        spreads.append(found.propensities[:, 1].std() / unpenalised[:, 1].std())
    assert np.mean(spreads) < 0.5


RISKS = {
    "a bend": lambda X: 2 * np.tanh(X[:, 0] ** 2 - 1),
    "either, but not both": lambda X: np.where((X[:, 0] > 0.3) ^ (X[:, 1] > 0), 1.2, -1.2),
    "three at once": lambda X: 1.5 * np.tanh(2 * X.prod(1)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("risk", RISKS.values(), ids=RISKS)
def test_propensities_that_bend_correct_a_placebo_where_a_line_cannot(risk):
    bent, straight = [], []
    for rng in map(np.random.default_rng, range(4)):
        X = rng.normal(size=(1000, 3))
        t = 1 * (rng.logistic(size=1000) < risk(X))
        found = cross_fit(OLS2(), X, t=t, y=risk(X) + rng.normal(size=1000))
        line = fit_propensity(found.Z, t, 1.0)(found.Z)
        bent.append(found.average().value)
        straight.append(replace(found, propensities=line).average().value)
    assert abs(np.mean(bent)) < 0.15 and min(straight) > 0.5  # the mean's error is about 0.06


RULES = {
    "a threshold in a sum": lambda X: X[:, :4] @ [1, -0.7, 0.5, 0.8] > 0.4,
    "both ends of a sum": lambda X: abs(X[:, :3].sum(1)) > 1.2,
    "weight over height squared": lambda X: (78 + 14 * X[:, 0]) / (1.7 + X[:, 1] / 10) ** 2 > 28,
    "a ring": lambda X: np.hypot(X[:, 0], X[:, 1]) > 1.2,
}


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_a_rule_across_columns_is_learnt_despite_a_third_arm_and_a_typing_error(rule):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 1500, 10))
    t = np.where(np.arange(1500) % 5, rng.random(1500) < 0.25 + 0.5 * rule(X), 2)
    y = 2 * rule(X) + rng.normal(size=1500)
    X[0, 0] = 1e6
    found = cross_fit(OLS2(), X, t=t, y=y)
    assert np.mean((found.chances(new)[:, 1] > 0.4) == rule(new)) > 0.97
    assert np.mean(abs(found.chances(new)[:, 1] - 0.2 - 0.4 * rule(new))) < 0.06
    average = found.average(T1=1)
    assert abs(average.value) < 0.2 and average.se < 0.15


def test_the_search_hides_no_real_effect_even_if_the_columns_can_fit_any_outcome():
    averages = []
    for rng in map(np.random.default_rng, range(6)):
        X, t = rng.normal(size=(80, 100)), np.arange(80) % 2
        found = cross_fit(ArmMeans(), X, t=t, y=3 * t + rng.normal(size=80))
        assert found.unsupported() < POOR_OVERLAP
        averages.append(found.average().value)
    assert np.mean(averages) == pytest.approx(3, abs=0.3)


def test_a_plain_trial_seldom_gets_a_term_even_if_whole_clusters_share_an_arm():
    terms = []
    for rng in map(np.random.default_rng, range(10)):
        village = np.repeat(np.arange(40), 15)
        X, t = rng.normal(size=(40, 4))[village], village % 2
        y = rng.normal(size=40)[village] + rng.normal(size=600)
        terms.append(len(cross_fit(OLS1(), X, t=t, y=y, clusters=village).propensity_model.added))
    assert sum(terms) <= 1


@few_rows
@pytest.mark.parametrize("rule", [lambda X: abs(X[:, 0]) > 1, lambda X: X[:, 0] * X[:, 1] > 0])
def test_an_arm_that_follows_from_a_bend_or_a_product_has_no_overlap(rule):
    X, _, y = confounded(500)
    found = cross_fit(OLS2(), X, t=rule(X), y=y)
    assert min(found.unsupported(), found.unsupported(among="treated")) > 0.5


def test_a_rare_arm_that_a_sum_of_columns_shuts_most_rows_out_of_has_no_overlap():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 8))
    eligible = X.sum(1) > 1
    found = cross_fit(OLS2(), X, t=eligible & (rng.random(2000) < 0.2), y=rng.normal(size=2000))
    assert POOR_OVERLAP < found.unsupported() <= np.mean(~eligible)
    assert found.unsupported(among="treated") == 0


def test_rows_that_never_got_an_arm_lack_overlap_even_if_their_propensity_only_fades():
    e, arm = np.linspace(0.1, 0.4, 400), (np.arange(400) > 200) * (np.arange(400) % 2)
    cutoffs = overlap_cutoffs(np.c_[1 - e, e], arm, cluster=np.arange(400))
    assert cutoffs == pytest.approx([0.75 / 10, e[200]])


def test_a_rare_arm_whose_propensity_only_fades_is_seldom_said_to_lack_overlap():
    shares = []
    for rng in map(np.random.default_rng, range(12)):
        X = rng.normal(size=(1500, 2))
        t = rng.logistic(size=1500) < X[:, 0] - 2  # truly, 2% of the rows lack it
        shares.append(cross_fit(OLS1(), X, t=t, y=rng.normal(size=1500)).unsupported())
    assert np.mean(shares) < 0.04


def test_a_trial_that_is_sorted_by_arm_or_given_by_cluster_has_overlap():
    for rng in map(np.random.default_rng, range(8)):
        village = np.repeat(np.arange(20), 40)
        X, t, y = rng.normal(size=(20, 1))[village], village // 10, rng.normal(size=800)
        assert cross_fit(OLS1(), X, t=t, y=y, propensities=[0.5, 0.5]).unsupported() == 0
        found = cross_fit(OLS1(), X, t=t, y=y, clusters=village)
        assert found.cutoffs == pytest.approx([0.05, 0.05])


def test_a_trial_in_which_only_the_treated_meet_in_groups_has_overlap():
    X, _, y = confounded(600)
    t = np.arange(600) >= 300
    group = np.where(t, 300 + np.arange(600) // 30, np.arange(600))
    X[:, 1] += t * X[group, 2]  # a group's members are alike, so its mean is not mere noise
    assert cross_fit(OLS1(), X, t=t, y=y, clusters=group).unsupported() == 0


def test_a_feature_that_barely_predicts_the_arm_is_kept_if_it_drives_the_outcome():
    # On the arm alone, the product has a z² near 15, which the best of many guesses gets by chance.
    # To leave it out would bias the average by 3 · 0.25.
    averages = []
    for rng in map(np.random.default_rng, range(8)):
        X = rng.normal(size=(1000, 4))
        risk = np.sign(X[:, 0] * X[:, 1])
        t = rng.logistic(size=1000) < 0.3 * risk
        averages.append(
            cross_fit(OLS2(), X, t=t, y=3 * risk + rng.normal(size=1000)).average().value
        )
    assert abs(np.median(averages)) < 0.4


def test_cluster_means_are_those_of_the_columns_and_arms_that_differ_between_clusters():
    X, t, _, clinic = clinics(40)
    level = np.random.default_rng(1).normal(size=30)[clinic]
    table = pd.DataFrame({"own": X[:, 0], "both": X[:, 1] + level, "shared": level, "arm": t})
    expected = table.groupby(clinic).transform("mean")
    X = table.drop(columns="arm").to_numpy()
    assert cluster_means(X, t, clinic) == pytest.approx(expected[["both", "arm"]].to_numpy())
    # Where whole clusters got one arm, its share would restate it.
    assert cluster_means(X, clinic % 2, clinic) == pytest.approx(expected[["both"]].to_numpy())


def test_many_small_clusters_get_every_mean_unless_most_rows_are_alone():
    X, t, _, pair = clinics(2)
    assert cluster_means(X, t, pair).shape == (1200, 3)
    assert cluster_means(X, t, np.r_[pair[:400], 200:1000]).shape == (1200, 0)


def test_the_propensities_of_a_cluster_average_to_its_shares_of_the_arms():
    X, t, y, clinic = clinics(10, whole=0.3)
    e = cross_fit(OLS2(), X, t=t, y=y, clusters=clinic).propensities[:, 1]
    means, shares = e.reshape(-1, 10).mean(1), t.reshape(-1, 10).mean(1)
    assert means == pytest.approx(shares, abs=0.04) and not means[shares == 0].any()


def test_check_overlap_refuses_indexes_that_disagree():
    frame = pd.DataFrame(study()).sample(frac=1, random_state=0)
    assert check_overlap(frame[["age"]], t=frame["arm"]) == {}
    with pytest.raises(ValueError, match="indexes of X and t disagree"):
        check_overlap(frame[["age"]], t=frame["arm"].sort_index())


def test_one_wild_cell_does_not_hide_poor_overlap():
    X = np.random.default_rng(0).normal(size=(600, 2))
    t = X.sum(1) > 0  # half of the rows are out of each arm's reach, along no single column
    X[t.argmax(), 0] = 99999
    with pytest.warns(UserWarning, match="Poor overlap"):
        assert min(check_overlap(X, t=t).values()) > 0.4
