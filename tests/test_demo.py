import numpy as np
import pytest
from pytest import approx

import data
from metaite_lab import demo
from metaite_lab.cli import main
from metaite_lab.models import MODELS, shrunk


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, file, measures",
    [
        ("simulated", None, 3),
        ("twins4", "Final_data_twins.csv", 3),
        ("oats", "edwards.oats.csv", 1),
    ],
)
def test_the_demo_prints_a_table_and_its_verdicts_and_saves_a_figure(
    name, file, measures, public, tmp_path, capsys, monkeypatch
):
    if file:
        public(file)
    for method, make in list(MODELS.items()):
        monkeypatch.setitem(MODELS, method, lambda seed, make=make: shrunk(make(seed=seed)))
    assert main(["demo", "--data", name, "--out", str(tmp_path)]) == 0
    heading, table, verdicts = capsys.readouterr().out.split("\n\n")
    rows = [line.rsplit(maxsplit=measures + 1) for line in table.splitlines()[1:]]
    rmse = {method: float(error) for method, error, *_ in rows}
    assert all(f"{method}: " in heading for method in rmse)
    assert verdicts.startswith(f"By RMSE, first place goes to {min(rmse, key=rmse.get)}")
    assert verdicts.count("first place") == measures and ("mixed model" in rmse) == (name == "oats")
    if name == "simulated":
        d = data.simulate_news(4)
        assert rmse["ZeroEffect"] == approx(np.mean((d.truth - d.y.mean()) ** 2) ** 0.5, abs=1e-3)
    assert (tmp_path / f"demo-{name}.png").read_bytes().startswith(b"\x89PNG")


def test_the_demos_verdict_follows_its_table():
    found = demo.verdict("RMSE", {"a": 2.0, "MetaITE": 3.0, "b": 1.0, "c": 3.0001, "d": 4.0})
    assert found == "By RMSE, first place goes to b; MetaITE takes place 3 of 5."
    found = demo.verdict("RMSE", {"a": 0.9999, "MetaITE": 1.0, "b": 2.0})
    assert found == "By RMSE, first place goes to a and MetaITE."


def test_the_demo_scores_only_effects_whose_two_outcomes_exist():
    truth = np.array([[0, np.nan, 1, np.nan], [np.nan, 1, np.nan, 1]])
    assert list(demo._effects(np.array([[1, 2, 4, 8], [1, 2, 4, 8]]), truth)) == [3, 6]


def test_offline_the_demo_says_where_to_put_a_public_file(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("METAITE_DATA", str(tmp_path))
    assert main(["demo", "--data", "ihdp", "--out", str(tmp_path)]) == 1
    assert str(tmp_path) in capsys.readouterr().err
