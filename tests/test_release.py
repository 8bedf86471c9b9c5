"""What was released keeps working: its names, its arguments, its flags and its saved files.

tests/released holds what the code of commit 72b1d51 gave, and its subfolder what da0cbc3 gave.
Never edit or regenerate those files.
"""

import argparse
import csv
import importlib
import inspect
import json
import shutil
from pathlib import Path

import pytest

from metaite_lab import cli
from metaite_lab.runner import read_fits

FIRST = Path(__file__).parent / "released"
SECOND = FIRST / "da0cbc3"


def pinned(file):
    """A test case for each entry of that file, in each release."""
    return [
        pytest.param(key, value, id=f"{release.name}-{key}")
        for release in (FIRST, SECOND)
        for key, value in json.loads((release / file).read_text(encoding="utf-8")).items()
    ]


@pytest.mark.parametrize("module, names", pinned("names.json"))
def test_every_released_name_takes_its_released_arguments(module, names):
    for path, arguments in names.items():
        found = importlib.import_module(module)
        for part in path.split("."):
            found = getattr(found, part)
        if arguments is None:
            continue
        signature = inspect.signature(found)
        positional, keywords, required = arguments
        assert list(signature.parameters)[: len(positional)] == positional, path
        signature.bind(*positional, **dict.fromkeys(keywords))
        signature.bind(**dict.fromkeys(required))


@pytest.mark.parametrize("command, flags", pinned("flags.json"))
def test_every_released_flag_and_choice_is_still_offered(command, flags):
    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    actions = {(a.option_strings or [a.dest])[-1]: a for a in commands.choices[command]._actions}
    for flag, released in flags.items():
        assert actions[flag].nargs == released["nargs"], flag
        assert set(actions[flag].choices or []) >= set(released["choices"]), flag
    required = {flag for flag, action in actions.items() if action.required}
    assert required <= {flag for flag, released in flags.items() if released["required"]}


def sheet(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_both_sheets_keep_their_columns_and_the_summary_keeps_its_figures(tmp_path):
    flags = ["--treatment", "arm", "--outcome", "result", "--by", "town", "--out", str(tmp_path)]
    assert cli.main(["estimate", str(SECOND / "people.csv"), *flags]) == 0
    for name in ("effects.csv", "summary.csv"):
        released = list(sheet(SECOND / name)[0])
        assert list(sheet(tmp_path / name)[0])[: len(released)] == released

    def figures(folder):
        return {(row["figure"], row["among"]) for row in sheet(folder / "summary.csv")}

    assert figures(tmp_path) >= figures(SECOND)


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
    assert all(f"| {row['model']} |" in page for row in read_fits(tmp_path / f"{study}.csv"))
    assert (tmp_path / f"{study}.png").read_bytes().startswith(b"\x89PNG")
