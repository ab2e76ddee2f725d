"""Shows on stderr how far a long check has come. Only the command line switches it on."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import TextIO, TypeVar

_Item = TypeVar("_Item")

# In seconds: the wait before the first report, and that between two.
_TERMINAL = (2.0, 0.2)
_LOG = (30.0, 30.0)


class _Display:
    """A terminal gets one line that is rewritten, and a log a new line now and then."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._terminal = stream.isatty()
        delay, self._interval = _TERMINAL if self._terminal else _LOG
        self._started = monotonic()
        self._due = self._started + delay
        self._width = 0  # of the line that the terminal shows

    def report(self, stage: str, done: int, total: int) -> None:
        if (now := monotonic()) < self._due:
            return
        self._due = now + self._interval
        line = f"{stage}: {done:,} of {total:,} ({now - self._started:.0f} s)"
        if self._terminal:
            self._write(f"\r{line:<{self._width}}")
            self._width = len(line)
        else:
            self._write(line + "\n")

    def clear(self) -> None:
        if self._width:
            self._write(f"\r{'':<{self._width}}\r")

    def _write(self, text: str) -> None:
        print(text, end="", file=self._stream, flush=True)


_display: ContextVar[_Display | None] = ContextVar("display", default=None)


@contextmanager
def progress_shown() -> Iterator[None]:
    """Within it, `counted_off` reports. At its end the terminal's line is empty again."""
    display = _Display(sys.stderr)
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
        display.clear()


def counted_off(stage: str, items: Collection[_Item]) -> Iterator[_Item]:
    """Yields `items`, and reports as `stage: 120 of 1,901`."""
    display = _display.get()
    for done, item in enumerate(items):
        if display is not None:
            display.report(stage, done, len(items))
        yield item
