"""The `tinytensor-check` command."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import _diff_command
from ._api import check_script, find_scripts
from ._progress import progress_shown
from ._report.data import as_json, diff_json
from ._report.files import write_whole
from ._report.html import write_html
from ._report.text import as_text
from ._report.words import counted, printable
from ._results import Verdict


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tinytensor-check", epilog="Exit status: 0 passed, 1 failed, 2 could not check."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "check scripts written by generate_test against PyTorch"
    check = commands.add_parser("check", help=summary, description=summary, epilog=parser.epilog)
    check.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a script or a folder")
    check.add_argument(
        "--allow-non-finite", action="store_true", help="check even if the loss is NaN or infinite"
    )
    summary = "find where an engine's trace, or a GGUF file in llama.cpp, first leaves its model"
    diff = commands.add_parser("diff", help=summary, description=summary, epilog=parser.epilog)
    _diff_command.add_options(diff)
    for each in (check, diff):
        each.add_argument("--strict", action="store_true", help="fail on warnings too")
        each.add_argument("--json", type=Path, metavar="FILE", help="write the verdict as JSON")
        each.add_argument(
            "--html", type=Path, metavar="FILE", help="write the report page (of the first to fail)"
        )
    return parser


def _gravest(verdicts: Sequence[Verdict]) -> Verdict:
    """A failure is news even if another script could not be checked."""
    return max(verdicts, key=lambda each: ("pass", "error", "fail").index(each.status))


def _check_many(options: argparse.Namespace) -> list[Verdict]:
    verdicts: list[Verdict] = []
    for path in options.paths:
        scripts = find_scripts(path) if path.is_dir() else [path]
        if not scripts:
            verdicts.append(Verdict(path, error="no script written by generate_test is there"))
            print(f"{printable(str(path))}: {as_text(verdicts[-1])}")
        for script in scripts:
            verdict = _check_one(script, options)
            verdicts.append(verdict)
            name = printable(str(script))
            quiet = verdict.passed and not verdict.warnings and not verdict.notes
            print(f"{name}: passed" if quiet else f"\n{name}:\n{verdict}\n", flush=True)
    tally = Counter(each.status for each in verdicts)
    print(
        f"{counted(len(verdicts), 'script')}: {tally['pass']} passed, {tally['fail']} failed, "
        f"{tally['error']} could not be checked"
    )
    print(("TEST PASSED", "TEST FAILED", "COULD NOT CHECK")[_gravest(verdicts).exit_status])
    return verdicts


def _check_one(script: Path, options: argparse.Namespace) -> Verdict:
    with progress_shown():
        return check_script(
            script, strict=options.strict, allow_non_finite=options.allow_non_finite
        )


def _combined_json(verdicts: list[Verdict]) -> dict[str, Any]:
    scripts = [as_json(each) for each in verdicts]
    failures = [{"script": each["script"], **one} for each in scripts for one in each["failures"]]
    return {"verdict": _gravest(verdicts).status, "failures": failures, "scripts": scripts}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    options = _parser().parse_args(arguments)
    # With this, PyTorch asks Linux for huge pages. Without it, page faults on its short-lived
    # tensors take a third of a large check's time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may be in any script
    if options.command == "diff":
        with progress_shown():
            verdict = _diff_command.run(options)
        print(verdict, flush=True)
        data = diff_json(verdict)
    elif len(options.paths) == 1 and not options.paths[0].is_dir():
        verdict = _check_one(options.paths[0], options)
        print(verdict, flush=True)
        data = as_json(verdict)
    else:
        verdicts = _check_many(options)
        verdict, data = _gravest(verdicts), _combined_json(verdicts)
    try:
        if options.json:
            write_whole(options.json, json.dumps(data, indent=2) + "\n")
        if options.html:
            write_html(verdict, options.html)
    except OSError as error:
        print(f"COULD NOT CHECK: cannot write the report ({error})")
        return verdict.exit_status or 2
    return verdict.exit_status
