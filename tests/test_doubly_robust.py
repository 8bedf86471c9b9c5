"""The doubly robust checks, against numbers worked by hand, other libraries and planted effects."""

import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

import data
from baselines import KNN, OLS1, OLS2, ArmMeans, ZeroEffect
from doubly_robust import POOR_OVERLAP, CrossFit, cross_fit, fit_propensity

few_rows = pytest.mark.filterwarnings("ignore:.*a rough interval")


def by_hand(t, y, mu=0.0, e=0.5, cluster=None, x=None):
    """A CrossFit of two arms, from given predictions and chances of arm 1."""
    n = len(t)
    e = np.broadcast_to(e, n)
    return CrossFit(
        arms=np.array([0, 1]),
        arm=np.array(t),
        y=np.array(y, float),
        Z=np.zeros((n, 1)) if x is None else np.array(x, float).reshape(n, -1),
        columns=["x", "z"][: 1 if np.ndim(x) < 2 else 2],
        cluster=np.arange(n) if cluster is None else np.array(cluster),
        fold=np.zeros(n, int),
        predictions=np.broadcast_to(mu, (n, 2)).astype(float),
        propensities=np.column_stack([1 - e, e]),
        penalty=1.0,
    )


def confounded(n=2000, effect=lambda X: 1.0, pull=0.8, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    t = (rng.logistic(size=n) < pull * X[:, 0]).astype(int)
    return X, t, 2 * X[:, 0] + t * effect(X) + rng.normal(size=n)


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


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
        stats.ttest_ind(y[45:], y[:45], equal_var=False).statistic
    )


@few_rows
@pytest.mark.parametrize("m", [2, 3, 8])
def test_a_tiny_arm_beside_a_huge_one_gets_the_one_sample_t_interval(m):
    y = np.random.default_rng(m).normal(1, size=m)
    estimate = by_hand([1] * m + [0] * 50_000, [*y] + [0] * 50_000, e=m / 50_000).average()
    test = stats.ttest_1samp(y, 0)
    assert (estimate.low, estimate.high) == pytest.approx(test.confidence_interval(), rel=5e-3)
    assert estimate.p == pytest.approx(test.pvalue, rel=5e-3)


def test_copies_of_a_row_add_nothing_once_they_are_a_cluster():
    _, t, y = confounded(100)
    copies = np.repeat(np.arange(100), 4)
    once = by_hand(t, y).average()
    assert by_hand(t[copies], y[copies], cluster=copies).average() == pytest.approx(once)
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


def test_the_propensity_model_is_scikit_learns():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(400, 3))
    arm = (Z * [1, 2, 0] + [2, 0, -1] + rng.gumbel(size=(400, 3))).argmax(1)
    expected = LogisticRegression(C=1 / 4, tol=1e-8).fit(Z, arm).predict_proba(Z)
    assert fit_propensity(Z, arm, 4.0)(Z) == pytest.approx(expected, abs=5e-3)


def test_idle_columns_do_not_spread_the_propensities_of_a_trial():
    t, spreads = np.repeat([0, 1], [560, 40]), []
    for rng in map(np.random.default_rng, range(5)):
        found = cross_fit(OLS1(), rng.normal(size=(600, 30)), t=t, y=rng.normal(size=600))
        assert found.unsupported() < POOR_OVERLAP
        unpenalised = fit_propensity(found.Z, t, 1e-6)(found.Z)
        spreads.append(found.propensities[:, 1].std() / unpenalised[:, 1].std())
    assert np.mean(spreads) < 0.5


def test_no_row_or_cluster_helps_to_predict_itself():
    X, t, y = confounded(100)
    copies = np.repeat(np.arange(100), 2)
    X, t, y = X[copies], t[copies], y[copies]
    assert (abs(cross_fit(KNN(neighbours=1), X, t=t, y=y).residuals) < 1e-9).mean() > 0.5
    assert abs(cross_fit(KNN(neighbours=1), X, t=t, y=y, clusters=copies).residuals).min() > 1e-9


def test_the_heterogeneity_slope_is_real_over_predicted_differences():
    # The model says ±2, and the effects are 3 ± 1.
    tau, t = np.tile([2, 2, -2, -2], 10), np.tile([0, 1], 20)
    found = by_hand(t, (t - 0.5) * (3 + tau / 2), mu=np.column_stack([-tau / 2, tau / 2]))
    assert found.heterogeneity().value == pytest.approx(0.5)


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


def test_a_planted_difference_is_found_and_pays():
    X, t, y = confounded(effect=lambda X: X[:, 1])
    found = cross_fit(OLS2(), X, t=t, y=y)
    assert holds(found.heterogeneity(), 1) and found.heterogeneity().p < 1e-6
    assert holds(found.policy_gain(), 0.4) and found.policy_gain().low > 0  # E max(x, 0) = 0.4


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


def test_hiding_a_covariate_invents_an_effect_that_its_strength_would_erase():
    X, t, y = confounded(6000, effect=lambda X: 0, pull=0.4)
    frame = pd.DataFrame(X, columns=["age", "b", "c"])
    seen = cross_fit(OLS2(), frame, t=t, y=y).robustness()
    hidden = cross_fit(OLS2(), frame[["b", "c"]], t=t, y=y).robustness()
    assert seen.covariate == "age" and seen.value < 0.03
    assert hidden.value == pytest.approx(seen.strength, rel=0.15)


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
    with pytest.warns(UserWarning, match="Poor overlap"):
        assert np.isfinite([found.average(), found.heterogeneity(), found.policy_gain()]).all()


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
        with pytest.warns(UserWarning, match="worth only [23] rows or clusters"):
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
        (found.average, "two of the arms"),
        (lambda: found.average(T0=7, T1=1), "two of the arms"),
        (lambda: found.average(T0=1, T1=1), "two of the arms"),
        (lambda: found.average(T1=1, among="men"), "among"),
        (lambda: found.by_group([1, 2], T1=1), "same number of rows"),
        (lambda: cross_fit(OLS1(), X, t=t, y=y, folds=1), "folds"),
        (lambda: cross_fit(OLS1(), X, t=t, y=y, clusters=[np.nan] * 60), "clusters"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_the_module_works_when_copied(root, tmp_path):
    for name in ["doubly_robust.py", "estimator.py", "metaite_inputs.py", "nets.py"]:
        shutil.copy(root / name, tmp_path)
    subprocess.run([sys.executable, "-E", "-c", "import doubly_robust"], cwd=tmp_path, check=True)


def test_nsw_against_a_survey_recovers_the_trial_on_the_treated_only(public):
    public("nsw_mixtape.csv"), public("cps_mixtape.csv")
    X, t, y, columns = data.load_nsw()
    assert np.bincount(t).tolist() == [15_992, 185]
    assert X[t == 1, columns.index("age")].mean() == pytest.approx(25.82, abs=0.01)  # as published
    found = cross_fit(OLS2(), X, t=t, y=y)
    assert holds(found.average(among="treated"), 1794)
    with pytest.warns(UserWarning, match="Poor overlap"):
        found.average()
