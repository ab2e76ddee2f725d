"""Progress: one line on a terminal, a rare one in a log, and nothing from the Python functions."""

import itertools
import sys
from pathlib import Path

import pytest
from tinytensor_check import _cli, _progress, check_script

SCRIPT = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "record_v1" / "step.py"


@pytest.fixture
def stderr_of(monkeypatch, capsys):
    """What `action` shows, on a clock that moves on by `tick` seconds whenever it is read."""

    def run(action, *, terminal, tick):
        monkeypatch.setattr(_progress, "monotonic", itertools.count(0, tick).__next__)
        monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
        action()
        return capsys.readouterr().err

    return run


def command():
    assert _cli.main(["check", str(SCRIPT)]) == 0


def test_a_terminal_gets_one_line_that_ends_up_empty(stderr_of):
    shown = stderr_of(command, terminal=True, tick=1)
    assert "\n" not in shown
    assert shown.startswith("\rchecking each op: 1 of ")
    assert "replaying backward" in shown
    line = ""
    for written in shown.split("\r"):
        line = written + line[len(written) :]
        assert line.strip() == written.strip()
    assert not line.strip()


def test_a_log_gets_a_line_every_half_minute(stderr_of):
    lines = stderr_of(command, terminal=False, tick=2).split("\n")
    assert [each[each.index("(") :] for each in lines[:2]] == ["(30 s)", "(60 s)"]
    assert "\r" not in "".join(lines)


def test_a_quick_check_shows_nothing(stderr_of):
    assert stderr_of(command, terminal=True, tick=0.001) == ""


def test_the_python_functions_show_nothing(stderr_of):
    assert stderr_of(lambda: check_script(SCRIPT), terminal=True, tick=60) == ""
