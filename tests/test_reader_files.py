"""Nothing is lost or garbled when results are written."""

from pathlib import Path

import pytest

from metaite_lab import _files
from metaite_lab.cli import main
from metaite_lab.files import as_text, check_folder, together, whole, write_csv


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    write_csv(tmp_path / "a.csv", [["old"]])
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "a.csv", ([1 / n] for n in (1, 0)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old\n"]


@pytest.mark.parametrize("stop", range(6))
def test_files_are_replaced_all_or_none(tmp_path, monkeypatch, stop):
    """Two old files leave and three new ones come: five moves, any of which may be interrupted."""
    moves, replace = iter(range(99)), Path.replace

    def move(source, target):
        assert len({path.read_text() for path in tmp_path.glob("[abc]")}) <= 1
        if next(moves) == stop:
            raise KeyboardInterrupt
        return replace(source, target)

    for name in "ab":
        (tmp_path / name).write_text("old")
    monkeypatch.setattr(Path, "replace", move)
    try:
        with together(tmp_path) as scratch:
            for name in "abc":
                (scratch / name).write_text("new")
    except KeyboardInterrupt:
        expected = dict.fromkeys("ab", "old")
    else:
        expected = dict.fromkeys("abc", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == expected


@pytest.mark.parametrize("spelling", [".", "new/..", "new/deeper/../.."])
def test_an_input_is_found_however_the_folder_is_spelt(tmp_path, spelling):
    (tmp_path / "effects.csv").touch()
    with pytest.raises(ValueError, match="is an input"):
        check_folder(tmp_path / spelling, ["effects.csv"], [None, tmp_path / "effects.csv"])
    assert not (tmp_path / "new").exists()


def test_a_folder_that_cannot_be_written_is_refused(tmp_path, monkeypatch):
    def refuse(**_):
        raise PermissionError(13, "Permission denied")

    (tmp_path / "effects.csv").mkdir()
    with pytest.raises(ValueError, match="is a folder"):
        check_folder(tmp_path, ["effects.csv"], [])
    monkeypatch.setattr(_files.tempfile, "TemporaryFile", refuse)
    with pytest.raises(ValueError, match="Cannot write to .*: Permission denied"):
        check_folder(tmp_path, [], [])


def test_amounts_stay_as_typed_and_formulas_do_not():
    for cell in ["-5%", "-$5", "-€1.234,50", "+3e-2", "-5 kg", "-1 200 zł", "-.5", "-", "($5)"]:
        assert as_text(cell) == cell
    for cell in ["=1", "@cmd", "-1+1", "-A1", "-$A$1", "-R$5", "+SUM(1)", "-5|x!y", "\t1", " =1"]:
        assert as_text(cell) == f"'{cell}"


def test_results_are_written_in_a_folder_with_ordinary_permissions(tmp_path):
    """On Windows a file keeps, when it is moved, the permissions of the folder it was made in."""
    (tmp_path / "ordinary").mkdir()
    with together(tmp_path) as scratch, whole(tmp_path / "a") as file:
        file.touch()
        modes = {folder.stat().st_mode for folder in (scratch, file.parent)}
    assert modes == {(tmp_path / "ordinary").stat().st_mode}


@pytest.fixture
def estimate(tmp_path):
    """Run the command on 40 rows, and one that is skipped."""
    rows = [f"-{i % 7 + 1}%,{['médoc', 'thé'][i % 2]},{i * i % 11}\n" for i in range(40)]
    (tmp_path / "in.csv").write_text("x,arm,y\n-1%,thé,\n" + "".join(rows), encoding="utf-8")
    options = ["--treatment", "arm", "--outcome", "y", "--model", "OLS1", "--skip-incomplete"]
    return lambda: main(["estimate", str(tmp_path / "in.csv"), *options, "--out", str(tmp_path)])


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

    for name in ("effects.csv", "summary.csv"):
        (tmp_path / name).write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(Path, "replace", locked)
    assert estimate() == 1
    said = capsys.readouterr()
    assert "Recommended" in said.out and "Saved" not in said.out
    assert "effects.csv could not be replaced. If it is open in Excel" in said.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
