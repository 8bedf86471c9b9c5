"""Data with known answers: simulated Twins and News, and the public Twins, IHDP, oats and NSW.

A `Dataset` holds its test rows' outcomes in `truth`. Keep that away from fitting and from choosing
a model. docs/data.md has the details and the credits. This file stands alone.
"""

import csv
import hashlib
import os
import tempfile
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Sequence
from http.client import HTTPException
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

Array = Any
Sizes = Sequence[int | None]  # rows to keep in each arm; None keeps the arm whole

_TWINS_SIZES: dict[int, Sizes] = {2: (4594, 80), 4: (None, 160, None, 160)}  # by number of arms


class Dataset(NamedTuple):
    """Training rows X, t, y; test rows; and their (n, k) outcomes, NaN where one is unknown."""

    X: Array
    t: Array
    y: Array
    X_test: Array
    truth: Array
    columns: tuple[str, ...] = ()


class Observed(NamedTuple):
    """Real rows, each seen under one arm only. There is no truth to hold out."""

    X: Array
    t: Array
    y: Array
    columns: tuple[str, ...]


def as_sizes(sizes: Any, arms: int) -> list[int | None]:
    """A list, tuple or array of sizes, as a checked list."""
    found = np.array(sizes, dtype=object, ndmin=1).tolist()
    valid = [size is None or (isinstance(size, Integral) and int(size) > 0) for size in found]
    if len(found) != arms or not all(valid):
        raise ValueError(f"sizes needs {arms} positive whole numbers or Nones, not {sizes}.")
    return found


def thin(data: Dataset, sizes: Sizes, seed: int | Generator = 0) -> Dataset:
    """Keep sizes[j] random training rows of arm j, or all that it has."""
    rng = np.random.default_rng(seed)
    arms = np.unique(data.t)
    wanted = zip(arms, as_sizes(sizes, len(arms)), strict=True)
    rows = [rng.permutation(np.flatnonzero(data.t == arm))[:size] for arm, size in wanted]
    kept = np.sort(np.concatenate(rows))
    return data._replace(X=data.X[kept], t=data.t[kept], y=data.y[kept])


def _split(rng: Generator, X: Array, t: Array, y: Array, truth: Array) -> Dataset:
    train, test = np.split(rng.permutation(len(X)), [len(X) * 4 // 5])
    return Dataset(X[train], t[train], y[train], X[test], truth[test])


def draw_arms(rng: Generator, probabilities: Array) -> Array:
    """Draw each row's arm from its (n, k) probabilities, by the Gumbel-max trick."""
    return (np.log(probabilities) + rng.gumbel(size=probabilities.shape)).argmax(1)


def _sigmoid(z: Array) -> Array:
    return 1 / (1 + np.exp(-z))


def _draw_heavier(rng: Generator, X: Array) -> Array:
    """Which twin is observed. It is 1, the heavier, with the propensity score sigmoid(w·z + noise).

    The covariates z also affect the outcome, so this choice plants confounding.
    """
    Z = (X - X.mean(0)) / (X.std(0) + 1e-12)
    logit = Z @ rng.uniform(-0.1, 0.1, X.shape[1]) + rng.normal(0, 0.1, len(X))
    return (rng.random(len(X)) < _sigmoid(logit)).astype(int)


def simulate_twins(
    arms: int = 2, *, seed: int = 0, n: int = 11_400, sizes: Sizes | None = None
) -> Dataset:
    """Simulated twin births. y is death in the first year, and `truth` its probability.

    Two arms: the lighter or the heavier twin. Four: arm = 2·heavier + male.
    """
    if arms not in (2, 4):
        raise ValueError(f"Simulated Twins has 2 or 4 arms, not {arms}.")
    rng = np.random.default_rng(seed)
    weeks = np.clip(rng.normal(32, 4, n), 20, 42)
    age = np.clip(rng.normal(27, 6, n), 14, 48)
    columns = {
        "gestation_weeks": weeks,
        "mother_age": age,
        "school_years": np.clip(np.round(rng.normal(7 + age / 5, 2)), 0, 17),
        "prenatal_visits": rng.poisson(weeks / 3),
        "weight_gain": rng.normal(weeks, 10),
        "earlier_births": rng.poisson(age / 25),
        "married": rng.random(n) < _sigmoid((age - 22) / 5),
        "smoker": rng.random(n) < 0.15,
        "diabetes": rng.random(n) < 0.04,
        "hypertension": rng.random(n) < 0.08,
    }
    X = np.column_stack(list(columns.values()))
    early = (32 - weeks) / 4
    risk = -2.3 + 1.7 * early + 0.5 * columns["smoker"] + 0.4 * columns["hypertension"]
    risk -= 0.05 * (columns["prenatal_visits"] - 10)
    heavier = -0.1 - 0.6 * _sigmoid(2 * early - 1)  # weight helps most in the earliest births
    shifts = [0, heavier] if arms == 2 else [-0.15, 0.15, heavier - 0.15, heavier + 0.15]
    truth = np.column_stack([_sigmoid(risk + shift) for shift in shifts])
    t = _draw_heavier(rng, X)
    t = t if arms == 2 else 2 * t + rng.integers(2, size=n)
    y = (rng.random(n) < truth[np.arange(n), t]).astype(float)
    sizes = _TWINS_SIZES[arms] if sizes is None else sizes
    return thin(_split(rng, X, t, y, truth), sizes, rng)._replace(columns=tuple(columns))


def _shares(table: Array) -> Array:
    """Each row divided by its sum."""
    return table / table.sum(1, keepdims=True)


def news_corpus(
    rng: Generator, counts: Any = None, *, documents: int = 5000, words: int = 3477
) -> tuple[Array, Array]:
    """Word counts, simulated unless given, and each document's shares z of 50 topics."""
    if counts is None:
        topics = rng.dirichlet(np.full(words, 0.02), 50)
        popularity = 1 / np.arange(1, 51)
        mix = rng.dirichlet(popularity / popularity.sum(), documents)
        counts = rng.multinomial(50 + rng.poisson(200, documents), mix @ topics).astype(float)
    else:
        counts = np.asarray(counts, dtype=float)
        if counts.ndim != 2 or not (np.isfinite(counts) & (counts >= 0)).all() or not counts.any():
            raise ValueError("counts must be (documents, words), finite, from 0 and not all 0.")
        counts = counts[counts.any(1)]
        mix = rng.dirichlet(np.ones(50), len(counts))
        topics = rng.dirichlet(np.ones(counts.shape[1]), 50)
        for _ in range(50):  # the topic model pLSA: fit counts ≈ mix @ topics by the EM algorithm
            ratio = counts / (mix @ topics + 1e-12)
            by_document = mix * (ratio @ topics.T)
            by_word = topics * (mix.T @ ratio)
            mix = _shares(by_document)
            topics = _shares(by_word)
    topics = topics + 1e-12
    return counts, counts @ (topics / topics.sum(0)).T / counts.sum(1, keepdims=True)


def pca(X: Array, X_test: Array, components: int = 50) -> tuple[Array, Array]:
    """Principal component analysis (PCA): project both tables on the top directions of X.

    The directions are found by power iteration, from the training rows X alone. All components are
    divided by one number, so they keep their relative sizes.
    """
    centre = X.mean(0)
    X = X - centre
    basis = np.random.default_rng(0).normal(size=(X.shape[1], components + 20))
    for _ in range(3):
        basis = np.linalg.qr(X.T @ (X @ basis))[0]
    basis = basis @ np.linalg.svd(X @ basis, full_matrices=False)[2][:components].T
    basis *= np.sign(basis[np.abs(basis).argmax(0), np.arange(basis.shape[1])])
    scores = X @ basis
    scale = scores.std() or 1.0
    return scores / scale, (X_test - centre) @ basis / scale


def reduce_counts(counts: Array, counts_test: Array) -> tuple[Array, Array]:
    """50 principal components of √(count / document length), if there are over 200 words."""
    if counts.shape[1] <= 200:
        return counts, counts_test
    return pca(np.sqrt(_shares(counts)), np.sqrt(_shares(counts_test)))


def _news_propensity(a: Array, kappa: float) -> Array:
    """The propensity scores softmax(κ·a + b), which favour the arms with high outcomes a.

    b is tuned until all k arms expect equal shares. No score is below 0.1/k, which ensures overlap.
    """
    k = a.shape[1]
    b = -kappa * a.mean(0)
    for _ in range(200):
        logits = kappa * a + b
        q = _shares(np.exp(logits - logits.max(1, keepdims=True)))
        b = b - np.log(k * q.mean(0))
    return 0.9 * q + 0.1 / k


def simulate_news(
    arms: int = 2,
    *,
    seed: int = 0,
    sizes: Sizes | None = None,
    counts: Any = None,
    raw: bool = False,
    kappa: float = 10.0,
    documents: int = 5000,
    words: int = 3477,
) -> Dataset:
    """Simulated opinions of news items read on each of `arms` devices. κ sets the confounding.

    `counts` puts your own (documents, words) table in place of the simulated corpus. X holds 50
    principal components, or with `raw` the counts themselves. The arms' sizes default to the
    published ones, scaled to the corpus.
    """
    if arms < 2 or (sizes is None and arms not in (2, 4)):
        raise ValueError(f"News has 2 or 4 arms, or more if you give their sizes; not {arms}.")
    rng = np.random.default_rng(seed)
    X, z = news_corpus(rng, counts, documents=documents, words=words)
    train, test = np.split(rng.permutation(len(X)), [len(X) * 4 // 5])
    if sizes is None:
        published = (1634, 160) if arms == 2 else (860, 80, 80, 80)
        sizes = [max(2, size * len(X) // 5000) for size in published]
    least = np.array([size or 2 for size in as_sizes(sizes, arms)])
    most = int(0.9 * len(train) / arms)
    if least.max() > most:
        raise ValueError(f"{len(X)} documents allow {arms} sizes of up to {most}, not {sizes}.")
    D = np.linalg.norm(z[:, None] - z[rng.choice(len(z), arms, replace=False)], axis=2)
    mu = np.clip(rng.normal(0.45, 0.15, arms), 0.1, 0.9)
    sigma = np.clip(rng.normal(0.1, 0.05, arms), 0.01, 0.3)
    a = mu * D + np.linalg.norm(z - z.mean(0), axis=1, keepdims=True)
    noisy = 50 * (a + D * rng.normal(0, np.hypot(sigma, 0.15), D.shape))
    propensity = _news_propensity(a[train], kappa)
    t = draw_arms(rng, propensity)
    while any(np.bincount(t, minlength=arms) < least):
        t = draw_arms(rng, propensity)
    X, X_test = (X[train], X[test]) if raw else reduce_counts(X[train], X[test])
    return thin(Dataset(X, t, noisy[train, t], X_test, 50 * a[test]), sizes, rng)


def load_twins(arms: int = 2, *, seed: int = 0, sizes: Sizes | None = None) -> Dataset:
    """Real US twin births, 1989-91. Each twin's outcome serves as the other's counterfactual.

    Two arms is Twins_bin: the lighter or the heavier twin. Four is Twins_4: 2·heavier + sex.
    A pair shares its sex, so two of its four outcomes do not exist and are NaN in `truth`.
    """
    rng = np.random.default_rng(seed)
    if arms == 2:
        table = np.loadtxt(fetch("Twin_data.csv.gz"), delimiter=",", skiprows=1, encoding="utf-8")
        X = table[:, :30]
        truth = (table[:, 30:] < 9999).astype(float)
        t = _draw_heavier(rng, X)
    elif arms == 4:
        table = np.loadtxt(fetch("Final_data_twins.csv"), delimiter=",", skiprows=1)
        X = np.delete(table[:, 1:76], 34, axis=1)
        sex = table[:, 35].astype(int)
        truth = np.where(sex[:, None] == [0, 1, 0, 1], table[:, [77, 77, 78, 78]], np.nan)
        t = 2 * _draw_heavier(rng, X) + sex
    else:
        raise ValueError(f"Twins has 2 or 4 arms, not {arms}.")
    sizes = _TWINS_SIZES[arms] if sizes is None else sizes
    return thin(_split(rng, X, t, truth[np.arange(len(t)), t], truth), sizes, rng)


def load_ihdp(replicate: int = 1, *, seed: int = 0) -> Dataset:
    """Real covariates of 747 infants, with one of ten draws of Hill's simulated outcomes."""
    if replicate not in range(1, 11):
        raise ValueError(f"IHDP has the replicates 1 to 10, not {replicate}.")
    table = np.loadtxt(fetch(f"ihdp_npci_{replicate}.csv"), delimiter=",")
    rng = np.random.default_rng(seed)
    return _split(rng, table[:, 5:], table[:, 0].astype(int), table[:, 1], table[:, 3:5])


def load_oats(*, seed: int = 0) -> Dataset:
    """Real yields of 77 oat varieties, the arms, in Iowa. A row is one variety in one field.

    A field is one place in one year. Every fourth of a variety's fields is a test row, whose
    `truth` is known for that variety alone. A field's level is its mean over the training rows.
    """
    plots = defaultdict(list)
    for plot in csv.DictReader(fetch("edwards.oats.csv").read_text("utf-8").splitlines()):
        plots[plot["gen"], int(plot["year"]), plot["loc"]].append(float(plot["yield"]))
    grown = Counter(variety for variety, _, _ in plots)
    rows = [(*key, np.mean(yields)) for key, yields in plots.items() if grown[key[0]] >= 4]
    variety, year, place, y = map(np.array, zip(*rows, strict=True))
    varieties, t = np.unique(variety, return_inverse=True)
    rng = np.random.default_rng(seed)
    test = np.zeros(len(y), bool)
    for arm in range(len(varieties)):
        test[rng.permutation(np.flatnonzero(t == arm))[3::4]] = True
    level = [y[~test & (year == year[i]) & (place == place[i])].mean() for i in range(len(y))]
    places = np.unique(place)
    X = np.column_stack([level, year - year.min(), place[:, None] == places])
    truth = np.where(variety[:, None] == varieties, y[:, None], np.nan)
    columns = ("level", "year", *places.tolist())
    return Dataset(X[~test], t[~test], y[~test], X[test], truth[test], columns)


def load_nsw() -> Observed:
    """The 185 men of a job-training trial, stacked on 15,992 untrained people from a survey.

    y is earnings in 1978. The trial's own controls put the average effect on the treated (ATT)
    at $1,794.
    """
    trial, survey = (
        np.loadtxt(fetch(name), delimiter=",", skiprows=1, usecols=range(2, 12))
        for name in ("nsw_mixtape.csv", "cps_mixtape.csv")
    )
    table = np.vstack([trial[trial[:, 0] == 1], survey])
    columns = ("age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75")
    return Observed(table[:, 1:-1], table[:, 0].astype(int), table[:, -1], columns)


def fetch(name: str) -> Path:
    """The path of a public file in the folder METAITE_DATA, downloaded first if it is missing."""
    folders = {file: folder for folder, files in _FILES.items() for file in files}
    if name not in folders:
        raise ValueError(f"There is no public file {name!r}. There are {list(folders)}.")
    address = f"https://raw.githubusercontent.com/{folders[name]}/{name}"
    cache = Path(os.getenv("XDG_CACHE_HOME") or "~/.cache", "metaite")
    path = Path(os.getenv("METAITE_DATA") or cache).expanduser() / name
    advice = f"Save {address} in the folder {path.parent}, or set METAITE_DATA to one that has it."
    try:
        source = path.open("rb") if path.exists() else urllib.request.urlopen(address, timeout=60)
        with source:
            content = source.read()
    except (OSError, HTTPException) as error:
        raise OSError(f"Cannot get {name} ({error}). {advice}") from error
    if hashlib.sha256(content).hexdigest() != _FILES[folders[name]][name]:
        raise ValueError(f"{name} fails its SHA-256 check. {advice}")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:  # never half a file
            Path(scratch, name).write_bytes(content)
            Path(scratch, name).replace(path)
    return path


_RDATASETS = "vincentarelbundock/Rdatasets/1dcc2bf5f955cc1224a3e1307256e1fe86b68dae/csv"
_FILES = {  # each folder on GitHub, at a fixed commit, and the SHA-256 of its files
    "jsyoon0823/GANITE/e2997317d5e8699d6fd56e704cae35890f5599c8/data": {
        "Twin_data.csv.gz": "0128e5dfdeb468e85fd2818330beff49d4d433b7f7d56d3eb678f87ab15b00a9",
    },
    "shalit-lab/Benchmarks/12e83e7b93f480c2fe69043043c1fb3d8bc1d442/Twins": {
        "Final_data_twins.csv": "0262c41d518c582d56591186a54455254ff641973bf627c74abdca2a89a2b9d0",
    },
    "cran/speff2trial/9fa954e262daa0dd8d078d8a843537467f7603df/data": {
        "ACTG175.txt": "7b52e6b3701a1f24090ef0388f1c148d5286450f97276d9c8fbe611ce0c76779",
    },
    "andrewtavis/causeinfer/588025c8c5d3d6432f19886cc202880dab262dd7/causeinfer/data/datasets": {
        "hillstrom.csv": "0e5893329d8b93cefecc571777672028290ab69865718020c78c7284f291aece",
    },
    f"{_RDATASETS}/Ecdat": {
        "Star.csv": "2a029cf43fad58cfc477d8dd1ae431a370e01cf92ef608ede5f421e1c4b93be1",
    },
    f"{_RDATASETS}/agridat": {
        "edwards.oats.csv": "6209e55f2b46ed07d15a17c27120535cab17e2702b8385f3446bfcf183105c82",
    },
    "kwstat/agridat/5919e3fb126c9c6da48946d0e8648d410dbddc53/data": {
        "john.alpha.txt": "5761984f00d7098e2039f8ef9351016caa18d8f87c443bc24d77e882386ceab3",
        "cochran.latin.txt": "1aa47291a9fb892fe6e9ec1723061aa2ae4baf6c3785819e9c202fb27fd2b4e6",
    },
    f"{_RDATASETS}/wooldridge": {
        "bwght.csv": "5ea2599c8c7ec1152dc8d72f84069c205ac657f153b28fea6e3b98f9ab974270",
        "k401ksubs.csv": "62128c8706a238eee9dfef75776fbf2b518f9d6ac0788a1f69ef1eb7ead8d78f",
    },
    f"{_RDATASETS}/causaldata": {
        "thornton_hiv.csv": "02f6ddae15abbd80aa9f56872a922cca4bcbba4ea0af1eac5fcce062df079522",
        "nsw_mixtape.csv": "72efd333a4b94a2bee55149d3542021d0adde03201d010ebe971e3e863360cd6",
        "cps_mixtape.csv": "e357e728bfefa729ff880377aca072aa01563a4b412d956dcf70f2539446cdf5",
    },
    "AMLab-Amsterdam/CEVAE/9081f863e24ce21bd34c8d6a41bf0edc7d1b65dd/datasets/IHDP/csv": {
        "ihdp_npci_1.csv": "2bdc8b94fdf2f669b1d3d49325fd9359d88418566545003867841312a1653411",
        "ihdp_npci_2.csv": "36db2f3d002250bc95e5214477718c939fbe7dfe8df573c4050d8b246d314042",
        "ihdp_npci_3.csv": "bd792ce0642468195b2c3f0cd4c521378d7d52d044f153e844d151a87e067518",
        "ihdp_npci_4.csv": "ac04602a2f052af1211347bcaff87f7bab356a4a7f42f8c6a81edede51549006",
        "ihdp_npci_5.csv": "8f9b3ef4b66e8f9dd240c9851233f4fb483c73c25b6d23c6459c666edb9cd691",
        "ihdp_npci_6.csv": "e05192794201c8a8fe1e4a88f12d3367d3d6b568eadb46365557661bff00712e",
        "ihdp_npci_7.csv": "246684bfc9e1258e5bdc59c3d1c13c0694a331d1f13026ff79f6c4605e6d3678",
        "ihdp_npci_8.csv": "6e88b890ee4ed6274b8ea4285500dd0865ab71e17010ee505f7e2a2d507c4511",
        "ihdp_npci_9.csv": "fe959d86a37be9278ef195fbf139b2b8af1b8246b3518208cd00b295d906a98f",
        "ihdp_npci_10.csv": "b9bce7e081f245b7689a3c2b5e4ed37162dca8cd596e0998b73ddc0ac92a4919",
    },
}
