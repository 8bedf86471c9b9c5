"""The command line: metaite demo, metaite estimate and metaite reproduce."""

import argparse
import io
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any

_DATA = ["simulated", "ihdp", "twins", "twins4", "oats"]
_STUDIES = ["table2", "robustness", "ablation", "sensitivity", "dose"]


def _whole_number(least: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"must be a whole number from {least}, not {text!r}")
        return int(text)

    return convert


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="metaite", description="What would each of several treatments do for one individual?"
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, module: str, about: str) -> Callable[..., Any]:
        sub = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(run=f"metaite_lab.{module}:{name}")
        return sub.add_argument

    out: dict[str, Any] = {"type": Path, "metavar": "DIR", "help": "the folder to write to"}
    seed: dict[str, Any] = {"type": _whole_number(0), "default": 0, "metavar": "N"}

    add = command("demo", "demo", "compare MetaITE with the baselines, in about a minute")
    add("--data", dest="name", choices=_DATA, default="simulated")
    add("--out", default=Path("metaite-demo"), **out)
    add("--seed", **seed)

    add = command("estimate", "estimate.command", "estimate and check effects in your own file")
    add("file", type=Path, metavar="FILE", help="a table of text, such as a CSV, with a header")
    add("--treatment", required=True, metavar="COLUMN", help="the arm that each row received")
    add("--outcome", required=True, metavar="COLUMN", help="numbers, or two words such as yes/no")
    add("--out", required=True, **out)
    columns: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
    add("--drop", **columns, help="leave out identifiers, and what was measured after treatment")
    add("--covariates", **columns, help="use only these columns (default: all that are left)")
    add(
        "--categorical",
        **columns,
        help="read these literally as categories, with their case and NA",
    )
    codes: dict[str, Any] = columns | {"metavar": "CODE"}
    add("--missing", **codes, help="missing-value codes, such as -999, or age=99 for one column")
    add("--real", **codes, help="real values that only look like missing-value codes")
    add("--skip-incomplete", action="store_true", help="skip rows that lack an arm or outcome")
    add("--by", **columns, help="give the average effect in each group of these columns")
    add("--cluster", metavar="COLUMN", help="groups of dependent rows, such as clinics")
    add("--randomized", action="store_true", help="the arms were assigned at random")
    add("--block", **columns, help="arms were randomised within these blocks, such as pairs")
    add("--count", metavar="COLUMN", help="in a frequency table, the people in each row")
    add("--control", metavar="ARM", help="the arm to compare with (default: the first, sorted)")
    add("--good", metavar="WORD", help="which of an outcome's two words is the good one")
    add("--minimize", action="store_true", help="recommend the arm with the lowest outcome")
    add("--model", default="MetaGP", metavar="NAME", help="default: MetaGP; OLS2 is quicker")
    add("--predict", type=Path, metavar="FILE", help="write effects for this file's rows instead")
    add("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 or utf-16")
    add("--seed", **seed)

    add = command("reproduce", "studies", "run a published study; run it again to resume")
    add("study", choices=_STUDIES)
    add("--out", required=True, **out)
    add("--quick", action="store_true", help="a smoke test on small simulated data")
    add("--jobs", type=_whole_number(1), default=1, metavar="N", help="worker processes")
    add("--repeats", type=_whole_number(1), metavar="N", help="default: 10, or 1 with --quick")
    add("--full-grid", action="store_true", help="ablation only: all 1,331 settings of μ, ε and γ")
    add("--full-size", action="store_true", help="table2 only: also the net at its published size")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Bad input ends in one plain message and the exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # an old console cannot show every character
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    options = vars(_parser().parse_args(argv))
    # The matrices are small, so more threads gain little, and would compete with --jobs.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    try:
        run = pkgutil.resolve_name(options.pop("run"))  # numpy loads now, and reads those limits
        run(**options)
    except MemoryError:
        print("metaite: out of memory. Try fewer rows or columns.", file=sys.stderr)
        return 1
    except (ValueError, OSError, BrokenExecutor) as error:
        print(f"metaite: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("metaite: stopped.", file=sys.stderr)
        return 130
    return 0
