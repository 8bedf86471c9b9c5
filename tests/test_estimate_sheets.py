"""The three files replace only their own kind, and are written whole or not at all."""

from pathlib import Path

import pytest
from matplotlib.figure import Figure

from metaite_lab.cli import main
from metaite_lab.estimate.sheets import check_folder


@pytest.mark.parametrize("spelling", [".", "new/..", "new/deeper/../.."])
def test_an_input_is_found_however_the_folder_is_spelt(tmp_path, spelling):
    (tmp_path / "effects.csv").touch()
    with pytest.raises(ValueError, match="is an input"):
        check_folder(tmp_path / spelling, [tmp_path / "effects.csv"])
    assert not (tmp_path / "new").exists()


def test_a_folder_that_cannot_be_written_is_refused(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "touch", refuse)
    with pytest.raises(ValueError, match="Cannot write to .*: Permission denied"):
        check_folder(tmp_path, [])


@pytest.fixture
def estimate(tmp_path):
    """Run the command on 40 rows, and one that is skipped."""
    rows = [f"-{i % 7 + 1}%,{['médoc', 'thé'][i % 2]},{i * i % 11}\n" for i in range(40)]
    (tmp_path / "in.csv").write_text("x,arm,y\n-1%,thé,\n" + "".join(rows), encoding="utf-8")
    options = ["--treatment", "arm", "--outcome", "y", "--model", "OLS1", "--skip-incomplete"]
    options += ["--out", str(tmp_path)]
    return lambda *more: main(["estimate", str(tmp_path / "in.csv"), *options, *more])


def test_effects_open_in_excel_with_their_accents_and_amounts(estimate, tmp_path):
    assert estimate() == 0
    written = (tmp_path / "effects.csv").read_bytes()
    assert written.startswith(b"\xef\xbb\xbfx,arm,y,") and "\n-1%,médoc,0,".encode() in written
    assert written.count(b"\n") == 42


def test_a_file_that_is_open_in_excel_costs_neither_the_report_nor_the_old_files(
    estimate, tmp_path, monkeypatch, capsys
):
    replace = Path.replace

    def locked(source, target):
        if tmp_path / "effects.csv" in (source, target):
            raise PermissionError(13, "The file is being used by another process")
        return replace(source, target)

    estimate("--minimize")
    capsys.readouterr()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(Path, "replace", locked)
    assert estimate() == 1
    said = capsys.readouterr()
    assert "Does each arm work" in said.out and "Saved" not in said.out
    assert "effects.csv could not be replaced. If it is open in Excel" in said.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("name", ["effects.csv", "summary.csv", "effects.png"])
def test_only_the_commands_own_files_are_replaced(estimate, tmp_path, capsys, name):
    assert estimate() == estimate() == 0
    if name.endswith("png"):
        Figure().savefig(tmp_path / name)
    else:
        (tmp_path / name).write_text("arm,effect,notes\n1,2,mine\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert estimate() == 1 and f"{name} is not this command's own" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
