"""A study saved by an earlier release still opens whole.

tests/released holds what the code of commit 72b1d51 saved, and its subfolder what da0cbc3 saved.
Never edit or regenerate those files.
"""

import shutil
from pathlib import Path

import pytest

from metaite_lab import cli, runner, studies

FIRST = Path(__file__).parent / "released"
SECOND = FIRST / "da0cbc3"


@pytest.mark.slow
@pytest.mark.parametrize(
    "release, study",
    [(FIRST, study) for study in ("table2", "ablation", "dose")]
    + [(SECOND, study) for study in ("table2", "robustness")],
)
def test_a_released_study_is_redrawn_whole_and_left_as_it_was(release, study, tmp_path):
    saved = [Path(shutil.copy(path, tmp_path)) for path in release.glob(f"{study}.*")]
    assert cli.main(["reproduce", study, "--quick", "--out", str(tmp_path)]) == 0
    assert all(path.read_bytes() == (release / path.name).read_bytes() for path in saved)
    page = (tmp_path / f"{study}.md").read_text(encoding="utf-8")
    assert "from another version of the models" in page
    tables = {part.split("\n")[0]: part for part in page.split("## ")}
    for row in runner.read_fits(tmp_path / f"{study}.csv"):
        assert f"| {row['model']} |" in tables[row["data"]]
    assert (tmp_path / f"{study}.png").read_bytes().startswith(b"\x89PNG")


def test_the_runner_returns_a_released_study_whole_and_adds_no_fit(tmp_path):
    for path in FIRST.glob("table2.*"):
        shutil.copy(path, tmp_path)
    rows = runner.run(studies.table2(quick=True, repeats=2), tmp_path)
    assert sorted(map(str, rows)) == sorted(map(str, runner.read_fits(FIRST / "table2.csv")))
