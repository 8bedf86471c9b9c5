"""The runner, and each study as a smoke test."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import data
from baselines import KNN, ArmMeans
from metaite import MetaITE
from metaite_lab import runner, studies
from metaite_lab.cli import main
from metaite_lab.runner import Source, Study, read_fits, run
from metaite_lab.studies import plans
from metaite_lab.studies.command import PLANS, SMOKE
from metaite_lab.studies.report import write_up
from metaite_lab.tables import Results, summary


def small(models, repeats=2, measure=plans._measure):
    fits = [("twins", model, repeat) for repeat in range(repeats) for model in models]
    return Study(
        "small", {"twins": Source(data.simulate_twins, (("n", 300),))}, models, fits, measure
    )


def figures(rows):
    return [{name: cell for name, cell in row.items() if name != "seconds"} for row in rows]


def test_only_missing_fits_are_run(tmp_path):
    seeds = []

    def measure(model, d):
        seeds.append(model.seed)
        return {"figure": 10 * model.seed}

    run(small({"a": ArmMeans()}, 2, measure), tmp_path)
    rows = run(small({"a": ArmMeans()}, 3, measure), tmp_path)
    assert seeds == [0, 1, 2] and [row["figure"] for row in rows] == ["0", "10", "20"]


def test_results_from_other_settings_are_refused_and_left_alone(tmp_path):
    run(small({"knn": KNN()}), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="model knn had neighbours=5, and now has 3"):
        run(small({"knn": KNN(neighbours=3)}), tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    (tmp_path / "small.json").write_text('{"format": 2, "settings": {}}')
    with pytest.raises(ValueError, match="format 2"):
        run(small({"knn": KNN()}), tmp_path)
    (tmp_path / "small.json").unlink()
    with pytest.raises(ValueError, match="no readable small.json"):
        run(small({"knn": KNN()}), tmp_path)


def test_a_failed_fit_is_recorded_and_shown_and_the_rest_go_on(tmp_path):
    results = Results(run(small({"wild": MetaITE(steps=20, inner_lr=1e6), "knn": KNN()}), tmp_path))
    assert len(results.values("twins", "knn", "pehe")) == 2
    text = write_up("small", results.rows, tmp_path)
    assert "2 failed" in text and "twins, wild, repeat 1: ValueError: The inner loop" in text


def test_any_executor_gives_the_same_results(tmp_path):
    study = small({"knn": KNN(), "meta": MetaITE(steps=5)})
    with ThreadPoolExecutor(3) as pool:
        assert figures(run(study, tmp_path / "a", pool)) == figures(run(study, tmp_path / "b"))


SMALL_COMMAND = """
from metaite import MetaITE
from metaite_lab import cli, studies
whole = studies.sensitivity(quick=True)
models = {f"k={k}": MetaITE(steps=k) for k in range(1, 13)}
fits = [("News_4", model, 0) for model in models]
studies.command.PLANS["sensitivity"] = lambda **_: whole._replace(models=models, fits=fits)
raise SystemExit(cli.main())
"""


@pytest.mark.slow
def test_a_killed_command_resumes_to_the_results_of_an_unbroken_one(tmp_path, child_env):
    def command(folder, jobs):
        words = ["reproduce", "sensitivity", "--quick", "--out", tmp_path / folder, "--jobs", jobs]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        program = [sys.executable, "-c", SMALL_COMMAND, *words]
        return subprocess.Popen(program, env=child_env, **quiet)

    path = tmp_path / "broken" / "sensitivity.csv"
    process = command("broken", "2")
    while process.poll() is None and not (path.exists() and len(read_fits(path)) >= 3):
        time.sleep(0.02)
    process.kill()
    process.wait()
    kept = read_fits(path)
    assert command("broken", "2").wait() == 0 and command("whole", "1").wait() == 0
    resumed, whole = read_fits(path), read_fits(tmp_path / "whole" / "sensitivity.csv")
    assert len(kept) < len(whole) and all(row in resumed for row in kept)
    assert figures(resumed) == figures(whole)


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANS)
def test_a_quick_study_runs_offline_and_says_what_it_is(name, tmp_path, monkeypatch, capsys):
    def run_fewer(study, out):
        """Every model on the last data set, and the first model on every data set."""
        last, first = list(study.sources)[-1], list(study.models)[0]
        fits = [fit for fit in study.fits if fit[0] == last or fit[1] == first]
        return run(study._replace(fits=fits), out)

    monkeypatch.setattr(runner, "run", run_fewer)
    monkeypatch.setenv("METAITE_DATA", str(tmp_path))
    assert main(["reproduce", name, "--quick", "--out", str(tmp_path)]) == 0
    assert SMOKE in capsys.readouterr().out and SMOKE in (tmp_path / f"{name}.md").read_text(
        "utf-8"
    )
    assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    rows, metric = read_fits(tmp_path / f"{name}.csv"), "rmise" if name == "dose" else "rmse"
    assert all(row[metric] or "diverged" in row["error"] for row in rows)
    assert sum(bool(row[metric]) for row in rows) > 0.9 * len(rows)
    assert main(["reproduce", name, "--out", str(tmp_path)]) == 1  # a full run must not mix in


@pytest.mark.parametrize("name", PLANS)
def test_the_saved_results_are_whole_and_from_todays_models(name, root):
    folder = root / "docs" / "results"
    saved = read_fits(folder / f"{name}.csv")
    study = PLANS[name](repeats=len({row["repeat"] for row in saved}))
    assert runner.other_models(study, folder) == ""
    assert [(row["data"], row["model"], int(row["repeat"])) for row in saved] == sorted(study.fits)


def test_the_page_of_the_published_size_says_so_if_its_models_are_not_todays(root):
    folder = root / "docs" / "results" / "published-size"
    caveat = runner.other_models(studies.table2(full_size=True), folder)
    assert caveat in (folder / "table2.md").read_text("utf-8")


def test_the_ablations_last_change_reaches_the_default():
    study = studies.ablation()
    reached = study.models["+ closed-form finish (the default)"]
    assert reached.get_params() == MetaITE().get_params()
    assert sum(label.startswith("μ") for label in studies.ablation(full_grid=True).models) == 11**3


def test_the_published_size_is_fitted_in_both_readings_when_asked_for():
    models = studies.table2(full_size=True).models
    added = {label: models[label] for label in models.keys() - studies.table2().models.keys()}
    assert {(m.steps, m.sum_losses) for m in added.values()} == {(15_000, True), (15_000, False)}


def test_a_variant_is_compared_with_its_own_reading(tmp_path):
    errors = {"small paper": 1, "small paper, mean loss": 3, "K": 1.5, "K, mean loss": 7}
    rows = [
        {"data": "d", "model": model, "repeat": "0", "error": "", "pehe": str(error)}
        for model, error in errors.items()
    ]
    table = write_up("sensitivity", rows, tmp_path)
    assert "| K | 1 | 1.50 | 0.500 |" in table and "| K, mean loss | 1 | 7.00 | 4.00 |" in table


def test_a_cell_is_the_mean_its_standard_error_and_the_median():
    assert summary([1, 1, 4]) == "2.00 ± 1.00 (1.00)"
