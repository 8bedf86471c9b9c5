"""The breeders' model against lme4's errors on the oats, and against planted varieties."""

import numpy as np
import pytest
from pytest import approx

import data
from metaite_lab.mixed_model import mixed_model
from metrics import rmse


@pytest.mark.parametrize(
    "seed, by_lme4",
    [
        (100, 10.32),
        pytest.param(101, 9.99, marks=pytest.mark.slow),
        pytest.param(102, 9.65, marks=pytest.mark.slow),
    ],
)
def test_its_error_on_the_oats_is_that_of_lme4(seed, by_lme4, public):
    public("edwards.oats.csv")
    d = data.load_oats(seed=seed)
    assert rmse(mixed_model(d), d.truth) == approx(by_lme4, abs=0.01)


def test_it_finds_a_varietys_liking_for_a_place_and_shrinks_a_variety_seen_once():
    # Twenty varieties grow at two places in six years. One more grows once, and yields 10 extra.
    rng = np.random.default_rng(0)
    t, year, place = np.c_[np.indices((20, 6, 2)).reshape(3, -1), [20, 0, 0]]
    level = rng.normal(100, 10, (6, 2))[year, place]
    liking = rng.normal(0, 1.5, (21, 2))
    y = level + liking[t, place] + rng.normal(size=len(t))
    y[-1] = level[-1] + 10
    X = np.c_[level, year, np.eye(2)[place]]
    gain = mixed_model(data.Dataset(X, t, y, X[:2], None)) - level[:2, None]
    # Six yields with noise 1 leave an error near 1/√6 = 0.41. Ignoring the place would leave 1.06.
    assert np.std((gain.T - liking)[:20], axis=0).max() < 0.6
    assert 4 < gain[0, 20] < 9
