import os
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import data


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError("tests never reach the network")

    monkeypatch.setattr(urllib.request, "urlopen", refuse)


@pytest.fixture
def public():
    """The path of a public file. The test is skipped if the data folder lacks it."""

    def find(name):
        try:
            return data.fetch(name)
        except OSError:
            pytest.skip(f"{name} is not in the folder METAITE_DATA")

    return find


@pytest.fixture
def root():
    return Path(__file__).parent.parent


@pytest.fixture
def child_env(root):
    """The environment in which another process finds this checkout."""
    return os.environ | {"PYTHONPATH": str(root), "PYTHONUTF8": "1"}


@pytest.fixture
def finite_differences():
    def gradient(f, vector, h=1e-6):
        return np.array(
            [f(vector + step) - f(vector - step) for step in h * np.eye(len(vector))]
        ) / (2 * h)

    return gradient
