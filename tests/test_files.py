"""Nothing is lost or garbled when results are written."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from metaite_lab.cli import main
from metaite_lab.estimate.sheets import check_folder
from metaite_lab.files import as_text, whole, write_csv


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    write_csv(tmp_path / "a.csv", [["old"]])
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "a.csv", ([1 / n] for n in (1, 0)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old\n"]


def test_a_kill_leaves_the_old_file_whole_and_a_later_run_removes_the_copy(tmp_path, child_env):
    write_csv(tmp_path / "a.csv", [["old"]])
    program = """import os, pathlib, metaite_lab.files
with metaite_lab.files.whole(pathlib.Path("a.csv")) as scratch:
    scratch.write_text("half")
    os._exit(9)"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=child_env).returncode
    assert [path.read_text() for path in sorted(tmp_path.iterdir())] == ["half", "old\n"]
    os.utime(min(tmp_path.iterdir()), (0, 0))  # so old that no process can still be writing it
    write_csv(tmp_path / "a.csv", [["new"]])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new\n"]


def test_two_writers_of_one_path_both_finish(tmp_path):
    with whole(tmp_path / "a.csv") as slow:
        slow.write_text("slow\n")
        write_csv(tmp_path / "a.csv", [["quick"]])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["slow\n"]


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such groups")
def test_a_group_that_cannot_be_kept_costs_no_result_and_no_privacy(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(1, "Operation not permitted")

    write_csv(tmp_path / "a", [["old"]])
    (tmp_path / "a").chmod(0o660)
    monkeypatch.setattr(os, "chown", refuse)
    write_csv(tmp_path / "a", [["new"]])
    assert (tmp_path / "a").read_text() == "new\n"
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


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


def test_amounts_stay_as_typed_and_formulas_do_not():
    for cell in ["-5%", "-$5", "-€1.234,50", "+3e-2", "-5 kg", "-1 200 zł", "-.5", "-", "($5)"]:
        assert as_text(cell) == cell
    for cell in ["=1", "@cmd", "-1+1", "-A1", "-$A$1", "-R$5", "+SUM(1)", "-5|x!y", "\t1", " =1"]:
        assert as_text(cell) == f"'{cell}"


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such modes")
def test_a_private_file_stays_private_and_a_new_one_is_ordinary(tmp_path):
    (tmp_path / "ordinary").touch()
    write_csv(tmp_path / "a", [])
    assert (tmp_path / "a").stat().st_mode == (tmp_path / "ordinary").stat().st_mode
    (tmp_path / "a").chmod(0o640)
    with whole(tmp_path / "a") as scratch:
        assert scratch.stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o640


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


def test_what_the_last_release_left_is_the_commands_own(estimate, tmp_path):
    headers = {
        "effects.csv": "x,arm,y,outcome[a],outcome[b],effect[b],recommended,clear,supported\r\n",
        "summary.csv": "figure,arm,among,value,low,high,p\r\n",
    }
    for name, header in headers.items():
        (tmp_path / name).write_bytes(header.encode("utf-8-sig"))
    Figure().savefig(tmp_path / "effects.png")
    (tmp_path / ".writing-0123456789ab").mkdir()
    assert estimate() == 0
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", "effects.png", *headers}
