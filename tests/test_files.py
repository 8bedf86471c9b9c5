"""Nothing is lost or garbled when results are written."""

import os
import subprocess
import sys

import pytest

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
