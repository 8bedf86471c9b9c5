"""The simulators against what they plant, and the loaders against published figures."""

import hashlib
import io
import urllib.request

import numpy as np
import pytest
from pytest import approx

import data

CORPUS = {"documents": 1000, "words": 250}


@pytest.mark.parametrize("arms", [2, 4])
def test_simulated_twins_has_known_risks_and_rare_arms(arms):
    d = data.simulate_twins(arms)
    assert len(d.columns) == d.X.shape[1] and d.truth.shape == (2280, arms)
    assert list(np.bincount(d.t)[1::2]) == ([80] if arms == 2 else [160, 160])
    assert 0.15 < d.truth.mean() < 0.19
    assert d.y[d.t == 0].mean() == approx(d.truth[:, 0].mean(), abs=0.03)
    assert (d.truth[:, arms // 2] < d.truth[:, 0]).all()  # the heavier twin is safer


def test_the_twin_who_is_seen_follows_the_papers_logistic_model():
    # The weights are uniform on ±0.1, and are the generator's first draw. Near a probability of
    # 1/2 the sigmoid has the slope 1/4, so each standardised column has the covariance w/4 with t.
    Z = np.random.default_rng(1).normal(size=(200_000, 6))
    t = data._draw_heavier(np.random.default_rng(0), 50 + 10 * Z)
    weights = np.random.default_rng(0).uniform(-0.1, 0.1, 6)
    assert 4 * (t - t.mean()) @ Z / len(t) == approx(weights, abs=0.015)  # 3 standard errors


def test_news_has_exact_sizes_and_repeats_with_its_seed():
    d = data.simulate_news(4, sizes=(150, 20, 10, 5), **CORPUS)
    assert list(np.bincount(d.t)) == [150, 20, 10, 5] and d.X_test.shape == (200, 50)
    assert np.array_equal(d.y, data.simulate_news(4, sizes=(150, 20, 10, 5), **CORPUS).y)
    assert list(np.bincount(data.simulate_news(2, **CORPUS).t)) == [1634 // 5, 160 // 5]
    assert data.simulate_news(2, raw=True, **CORPUS).X.shape[1] == 250
    with pytest.raises(ValueError, match="up to 360"):
        data.simulate_news(2, sizes=(400, 10), **CORPUS)


def test_without_confounding_news_outcomes_average_to_the_truth():
    d = data.simulate_news(2, sizes=(None, None), kappa=0, documents=3000, words=60)
    assert np.bincount(d.t, d.y) / np.bincount(d.t) == approx(d.truth.mean(0), rel=0.04)


def test_news_outcomes_carry_both_of_the_papers_noises():
    # With two kinds of document d apart, the least outcome is 50·d/2, at an arm's own centre. The
    # other kind's noise is 50·d·√(σ² + 0.15²), where σ lies between 0.01 and 0.3.
    counts = np.tile([[9, 0], [0, 9]], (1000, 1))
    d = data.simulate_news(4, counts=counts, sizes=[None] * 4, kappa=0)
    for arm in range(4):
        noise = max(d.y[(d.t == arm) & (d.X[:, 0] == kind)].std() for kind in (0, 9))
        assert 0.14 < noise / (2 * d.truth.min()) < 0.35


def test_news_assignment_is_balanced_floored_and_favours_high_outcomes():
    a = np.random.default_rng(0).normal([0, 1, 2], 0.3, (500, 3))
    p = data._news_propensity(a, 10)
    assert p.mean(0) == approx(1 / 3) and p.min() >= 0.1 / 3
    assert np.corrcoef(p[:, 0], a[:, 0])[0, 1] > 0.5
    assert data._news_propensity(a, 0) == approx(1 / 3)


def test_topics_are_learnt_from_a_users_own_counts():
    counts = np.random.default_rng(0).poisson(np.kron(np.eye(2), np.full((30, 10), 3)))
    kept, z = data.news_corpus(np.random.default_rng(0), np.vstack([counts, np.zeros(20)]))
    assert len(kept) == 60 and z.sum(1) == approx(1)
    distances = np.linalg.norm(z[:, None] - z, axis=2)
    assert distances[:30, :30].max() < distances[:30, 30:].min()  # two vocabularies, two clusters
    assert data.simulate_news(2, counts=counts).X.shape[1] == 20
    with pytest.raises(ValueError, match="counts must"):
        data.simulate_news(2, counts=-counts)


def test_pca_matches_the_exact_svd_and_ignores_the_test_rows():
    X = np.random.default_rng(0).normal(size=(200, 60)) * 0.8 ** np.arange(60)
    train, test = data.pca(X, np.vstack([X[:3], 1e6 * X]), components=5)
    U, s, _ = np.linalg.svd(X - X.mean(0), full_matrices=False)
    assert abs(train) == approx(abs(U * s)[:, :5] / (U * s)[:, :5].std(), abs=1e-6)
    assert test[:3] == approx(train[:3])


def test_thinning_keeps_rows_whole():
    rows = np.arange(10)
    d = data.thin(data.Dataset(rows[:, None], rows % 2, -rows, None, None), [None, 2])
    assert list(np.bincount(d.t)) == [5, 2]
    assert np.array_equal(d.X[:, 0], -d.y) and np.array_equal(d.X[:, 0] % 2, d.t)


def test_twins_bin_has_the_published_mortality(public):
    public("Twin_data.csv.gz")
    d = data.load_twins(2)
    assert d.X.shape[1] == 30 and np.sum(d.t) == 80 and len(d.X_test) == 2280
    assert d.truth.mean(0) == approx([0.177, 0.161], abs=0.02)


def test_twins_4_knows_only_the_outcomes_of_a_pairs_own_sex(public):
    public("Final_data_twins.csv")
    d = data.load_twins(4)
    assert d.X.shape[1] == 74 and list(np.bincount(d.t)[[1, 3]]) == [160, 160]
    assert {tuple(row) for row in np.isnan(d.truth)} == {(0, 1, 0, 1), (1, 0, 1, 0)}
    assert all(
        len(np.unique(d.t[column == column.max()] % 2)) == 2
        for column in d.X.T
        if np.mean(column == column.max()) > 0.2
    )


def test_ihdp_has_an_average_effect_of_four(public):
    public("ihdp_npci_1.csv")
    d = data.load_ihdp(1)
    assert (d.X.shape, d.X_test.shape) == ((597, 25), (150, 25))
    assert np.diff(d.truth).mean() == approx(4, abs=0.25)


def test_oats_holds_out_a_quarter_of_each_variety_and_keeps_it_out_of_the_level(public):
    public("edwards.oats.csv")
    d = data.load_oats(seed=1)
    known = ~np.isnan(d.truth)
    assert d.columns[:3] == ("level", "year", "Ame") and d.X.shape[1] == len(d.columns)
    assert known.shape[1] == 77 and (known.sum(1) == 1).all() and np.median(np.bincount(d.t)) == 8
    assert np.array_equal(known.sum(0), (known.sum(0) + np.bincount(d.t)) // 4)
    for level, *field in d.X_test:
        assert level == approx(d.y[(d.X[:, 1:] == field).all(1)].mean())
    assert not np.array_equal(d.y, data.load_oats(seed=2).y)


def test_a_download_is_kept_only_if_it_is_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("METAITE_DATA", str(tmp_path))
    monkeypatch.setitem(data._FILES, "someone/data", {"a.csv": hashlib.sha256(b"1,2").hexdigest()})
    with pytest.raises(OSError, match="https://.*someone/data/a.csv") as offline:
        data.fetch("a.csv")
    assert str(tmp_path) in str(offline.value)
    monkeypatch.setattr(urllib.request, "urlopen", lambda *_, **__: io.BytesIO(b"1,"))
    with pytest.raises(ValueError, match="SHA-256"):
        data.fetch("a.csv")
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(urllib.request, "urlopen", lambda *_, **__: io.BytesIO(b"1,2"))
    assert data.fetch("a.csv").read_bytes() == b"1,2"
    (tmp_path / "a.csv").write_bytes(b"edited")
    with pytest.raises(ValueError, match="SHA-256"):
        data.fetch("a.csv")
