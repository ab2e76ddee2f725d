"""Asks llama.cpp about a sliding window that is too long to show within the prompt."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from .file import GgufFile
from .graph import Graph, is_core
from .llama_cpp import LlamaCpp


class Windows:
    """Each answer costs a run of llama.cpp, which is made when it is first needed."""

    def __init__(self, llama: LlamaCpp, file: GgufFile) -> None:
        self._llama, self._file = llama, file
        self._key = file.key("attention.sliding_window")

    @cached_property
    def reads_key(self) -> bool:
        """Whether llama.cpp would use a window, if the file had one."""
        return self._llama.reads_window(self._key)

    @cached_property
    def sliding(self) -> list[bool] | None:
        """For each attention, whether it has the window. None if the file cannot set that."""
        with TemporaryDirectory(prefix="tinytensor-check-") as scratch:
            self._llama.capture_narrow(Path(scratch), self._key)
            graph = Graph(Path(scratch), self._file.tensors)
            cores = filter(is_core, graph.steps[0])
            masks = (x.source(1 if x.op == "SOFT_MAX" else 3) for x in cores)
            # With a window of 1, the second token does not see the first.
            return (
                [bool(x.value()[0, 0, 1, 0] < -1e30) for x in masks] if graph.window == 1 else None
            )
