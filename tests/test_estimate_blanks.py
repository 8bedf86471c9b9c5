"""Rows are set aside for the blanks of a confounder, and for no other blanks."""

import numpy as np
import pandas as pd
import pytest

from metaite_lab.estimate.blanks import confounding_blanks, known
from metaite_lab.reader.roles import Options
from metaite_lab.reader.sample import read_sample

N = 800


def study(seed=0):
    """Severity drives both the arm and y, age drives y alone, and income drives nothing."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(N, 3)).round(1), columns=["severity", "age", "income"])
    frame["arm"] = rng.random(N) < 1 / (1 + np.exp(-frame.severity))
    frame["y"] = (frame.severity + frame.age + rng.normal(size=N)).round(1)
    return frame


def blanked(frame, **shares):
    rng = np.random.default_rng(99)
    return frame.assign(**{c: frame[c].mask(rng.random(N) < share) for c, share in shares.items()})


@pytest.fixture
def read(tmp_path):
    def inputs(frame, **options):
        frame.to_csv(tmp_path / "in.csv", index=False)
        return read_sample(tmp_path / "in.csv", Options("arm", "y", **options))

    return inputs


@pytest.mark.parametrize("seed", range(3))
def test_other_blank_columns_do_not_hide_a_blank_confounder(read, seed):
    frame = blanked(study(seed), severity=0.3, age=0.3, income=0.8)
    d = read(frame)
    assert confounding_blanks(d) == ["severity"]
    assert known(d.blanks, ["severity"]).tolist() == frame.severity.notna().tolist()
    assert confounding_blanks(read(frame, randomized=True)) == []


@pytest.mark.parametrize("seed", range(3))
def test_blanks_that_hide_no_confounder_cost_no_rows(read, seed):
    frame = study(seed)
    assert confounding_blanks(read(blanked(frame, age=0.6, income=0.6))) == []
    assert confounding_blanks(read(blanked(frame, severity=0.005))) == []
    frame["arm"] = np.random.default_rng(seed).permutation(frame.arm)
    assert confounding_blanks(read(blanked(frame, severity=0.6, age=0.6))) == []


def test_a_real_difference_in_the_blank_rows_is_no_reason_to_lose_them(read):
    frame = blanked(study(), income=0.4)
    frame["y"] += 2 * frame.arm * frame.income.isna()
    assert confounding_blanks(read(frame)) == []


def test_columns_that_go_blank_together_do_not_cover_for_each_other(read):
    frame = blanked(study(), severity=0.3)
    frame["again"] = (frame.severity + np.random.default_rng(1).normal(size=N) / 10).round(1)
    assert set(confounding_blanks(read(frame))) == {"severity", "again"}


def test_an_arm_is_never_emptied(read):
    frame = blanked(study(), severity=0.3)
    frame["arm"] = frame.arm.astype(str).mask(frame.severity.isna() & (frame.index < 60), "rare")
    with pytest.warns(UserWarning, match="'severity' seem to hide a confounder"):
        assert confounding_blanks(read(frame)) == []
