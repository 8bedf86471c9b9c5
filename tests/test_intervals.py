"""Tails, intervals and standard errors, against scipy and numbers worked by hand."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from small_studies import confounded

from baselines import OLS2, ArmMeans
from doubly_robust import cross_fit
from intervals import f_tail, quotient, satterthwaite, t_estimate, t_quantile, t_tail, total

TAILS = [0.999, 0.5, 0.05, 1e-3]


@pytest.mark.parametrize("df1", [1, 2.5, 19, 499])
@pytest.mark.parametrize("df2", [0.7, 1, 3.3, 57, 20_000])
def test_the_f_tail_is_scipys(df1, df2):
    found = [f_tail(f, df1, df2) for f in stats.f.isf([*TAILS, 1e-9], df1, df2)]
    assert found[:-1] == approx(TAILS, rel=2e-5) and found[-1] == approx(1e-9, rel=1e-3)
    assert f_tail(0, df1, df2) == approx(1) and f_tail(np.inf, df1, df2) < 1e-15


@pytest.mark.parametrize("df", [1, 2, 7, 300])
def test_an_f_with_an_exact_denominator_is_a_chi_square(df):
    assert [f_tail(q / df, df, np.inf) for q in stats.chi2.isf(TAILS, df)] == approx(
        TAILS, rel=2e-5
    )


@pytest.mark.parametrize("df", [1, 1.5, 9, 1e6, np.inf])
def test_students_tail_and_quantile_are_scipys(df):
    for t in [-3, 0, 0.1, 2]:
        assert t_tail(t, df) == approx(stats.t.sf(t, df), rel=1e-5)
    for level in [0.6, 0.975, 0.9999]:
        assert t_quantile(level, df) == approx(stats.t.ppf(level, df), rel=1e-5)


def test_satterthwaites_degrees_of_freedom_give_welchs_test():
    a, b = np.array([1.0, 4, 2, 9]), np.array([0.0, 1, 1, 2, 0, 1, 3])
    variances = np.array([a.var(ddof=1) / 4, b.var(ddof=1) / 7])
    df = satterthwaite(variances, np.array([3, 6]))
    found = t_estimate(a.mean() - b.mean(), variances.sum() ** 0.5, df)
    welch = stats.ttest_ind(a, b, equal_var=False)
    assert (df, *found[2:]) == approx((welch.df, *welch.confidence_interval(), welch.pvalue), 1e-5)


def test_an_estimate_is_tested_by_its_error_on_the_side_of_zero():
    assert t_estimate(2, (1, 5), 9).p == approx(2 * stats.t.sf(2, 9), rel=1e-5)
    assert t_estimate(-2, (1, 5), 9, one_sided=True).p == approx(stats.t.sf(-0.4, 9), rel=1e-5)
    assert t_estimate(0, 0, 9) == (0, 0, 0, 0, 1) and t_estimate(3, 0, 9).p < 1e-15


def test_a_mean_of_equal_clusters_gets_the_t_interval_of_the_clusters_means():
    y = np.random.default_rng(0).normal(size=(6, 4))
    part = quotient(y.ravel(), np.ones(24), np.repeat(np.arange(6), 4))
    test = stats.ttest_1samp(y.mean(1), 0)
    assert total([part])[2:] == approx((*test.confidence_interval(), test.pvalue), rel=1e-5)
    assert part.size == approx(6)


KINDS = {
    "fine": lambda values: values,
    "whole": lambda values: np.round(10 * values),
    "binary": lambda values: 1.0 * (values > 0),
    "rare": lambda values: 1.0 * (values > 3),
}


@pytest.mark.parametrize(
    "columns, outcome", [("fine", "fine"), ("fine", "rare"), ("binary", "fine"), ("whole",) * 2]
)
def test_exact_repeats_are_named_and_count_once(columns, outcome):
    X, t, y = confounded(300)
    X, y = KINDS[columns](X), KINDS[outcome](y)
    rows = np.tile(np.arange(300), 3)
    with pytest.warns(UserWarning, match="600 of 900 rows are exact repeats"):
        found = cross_fit(OLS2(), X[rows], t=t[rows], y=y[rows])
    assert np.array_equal(found.fold, found.fold[rows])
    once = cross_fit(OLS2(), X, t=t, y=y)
    assert found.average().se == pytest.approx(once.average().se, rel=0.25)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("outcome", ["whole", "binary", "rare"])
@pytest.mark.parametrize("columns, n", [("binary", 60), ("binary", 1000), ("whole", 3000)])
def test_rows_that_merely_coincide_are_no_repeats(columns, n, outcome):
    X, t, y = confounded(n)
    X, y = KINDS[columns](X[:, :2]), KINDS[outcome](y / 2 if outcome == "whole" else y)
    assert len(np.unique(np.column_stack([X, t, y]), axis=0)) < n
    assert cross_fit(ArmMeans(), X, t=t, y=y, propensities=[0.5, 0.5]).cluster.max() == n - 1
