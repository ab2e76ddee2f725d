"""What a generated script imports."""

import os
import sys

# A script may be called select.py or random.py, so its folder must not come before the standard
# library. The checker itself has been found by now.
_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
if not os.path.exists(os.path.join(_FOLDER, "torch")):
    sys.path.sort(key=lambda entry: os.path.realpath(entry) == os.path.realpath(_FOLDER))


def close(reference: object, recorded: object) -> bool:
    """Whether two tensors agree to within one rounding.

    The checker judges the asserts that `generate_test` wrote by each op's own error bound. Only an
    assert that has been edited into some other form comes here.
    """
    from ._judge.compare import agree

    return agree(reference, recorded)


def main(script: str) -> int:
    """Checks `script` with the options on the command line, and returns the exit status."""
    from . import _cli

    return _cli.main(["check", script, *sys.argv[1:]])


def require_pass(script: str) -> None:
    """Checks `script`, and raises AssertionError with the report unless it passes."""
    from ._api import check_script

    verdict = check_script(script)
    if not verdict.passed:
        raise AssertionError(str(verdict))
