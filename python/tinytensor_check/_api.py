"""Checks a script, or every script in a folder."""

from __future__ import annotations

import importlib
import os
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ._errors import CannotCheckError, describe
from ._report.text import as_text
from ._results import Verdict

if TYPE_CHECKING:
    from ._judge.findings import Findings

_MARK = b"\nRECORD_ID = "
_HEAD_BYTES = 8192


def check_script(
    script: str | os.PathLike[str], *, strict: bool = False, allow_non_finite: bool = False
) -> Verdict:
    """Checks a script written by `generate_test`. What stops the check is in `Verdict.error`."""

    def check(findings: Findings) -> None:
        from ._report.repro import replace_repros
        from ._sources.script.check import check

        check(findings, allow_non_finite=allow_non_finite)
        replace_repros(findings)

    return conclude(Verdict(Path(script), strict), check)


def conclude(verdict: Verdict, check: Callable[[Findings], None]) -> Verdict:
    """Runs a check, and completes the verdict whatever happens."""
    try:
        _run(verdict, check)
    except CannotCheckError as error:
        if verdict.failures:  # they stand, whatever else could not be checked
            verdict.notes.append(str(error))
        else:
            verdict.error = str(error)
    except Exception:  # exit status 1 would blame the user's model
        verdict.error = f"the checker itself failed; please report this\n{traceback.format_exc()}"
    verdict.report = as_text(verdict)
    return verdict


def _run(verdict: Verdict, check: Callable[[Findings], None]) -> None:
    try:
        for package in ("numpy", "torch", "safetensors"):
            importlib.import_module(package)
    except (ImportError, OSError) as error:
        advice = "run: pip install torch numpy safetensors"
        raise CannotCheckError(f"{describe(error)}; {advice}") from error
    from ._judge.findings import Findings
    from ._report.html.heat_map import heat_map

    findings = Findings(verdict)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch's advice about the user's options
        check(findings)
    for failure, (evidence, *_) in findings.evidence.items():
        failure.heat_map = heat_map(evidence)


def find_scripts(folder: Path) -> list[Path]:
    """Every generated script under `folder`, and the place of any that a record has lost."""
    scripts = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in ("tinytensor_check", "__pycache__")]
        for path in (Path(parent, name) for name in files):
            if path.suffix == ".py" and _MARK in _head(path):
                scripts.append(path)
            elif path.suffix == ".safetensors" and b'"tinytensor-record"' in _head(path):
                scripts.append(path.with_suffix(".py"))
    return sorted(set(scripts))


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError:
        return _MARK  # checking it will say why it cannot be read


def check_folder(
    folder: str | os.PathLike[str], *, strict: bool = False, allow_non_finite: bool = False
) -> dict[str, Verdict]:
    """Checks every generated script under `folder`, importing PyTorch once.

    The keys are paths relative to `folder`, without ".py". A folder with no script raises
    FileNotFoundError, so that it cannot pass.
    """
    scripts = find_scripts(Path(folder))
    if not scripts:
        raise FileNotFoundError(f"no script written by generate_test is in {folder}")
    verdicts = {}
    for script in scripts:
        name = script.relative_to(folder).with_suffix("").as_posix()
        verdicts[name] = check_script(script, strict=strict, allow_non_finite=allow_non_finite)
    return verdicts
