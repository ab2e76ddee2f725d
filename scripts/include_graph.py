"""Which C++ file of the library includes which, in either mode."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from scripts.shell import ROOT

Graph = dict[str, list[str]]

SUFFIXES = {".h", ".hpp", ".ipp", ".cpp", ".cuh", ".cu"}
DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)[ \t]*(.*)$", re.MULTILINE)


def included_names(text: str, compiled: bool) -> Iterator[str]:
    """Skips the other mode's branches. Every other condition counts as true."""
    in_this_mode: list[bool | None] = []  # for each open #if; None if it is not about the mode
    for directive, rest in DIRECTIVE.findall(text):
        if directive in ("ifdef", "ifndef") and rest.split()[0] == "TINYTENSOR_COMPILED":
            in_this_mode.append(compiled == (directive == "ifdef"))
        elif directive in ("if", "ifdef", "ifndef"):
            in_this_mode.append(None)
        elif directive in ("else", "elif") and in_this_mode[-1] is not None:
            in_this_mode[-1] = not in_this_mode[-1]
        elif directive == "endif":
            in_this_mode.pop()
        elif directive == "include" and False not in in_this_mode:
            yield re.split(r'[<">]', rest)[1]


def includes(compiled: bool = False, root: Path = ROOT) -> Graph:
    """Maps each file of include/, src/ and cuda/ to what it includes.

    A header goes by the name that includes it, such as "tinytensor/core/shape.hpp", and any other
    file by its path, such as "src/core.cpp".
    """

    def key(path: Path) -> str:
        return path.resolve().relative_to(root).as_posix().removeprefix("include/")

    graph = {}
    for folder in ("include", "src", "cuda"):
        for file in sorted((root / folder).rglob("*")):
            if file.suffix in SUFFIXES:
                graph[key(file)] = [
                    key(file.parent / name) if (file.parent / name).is_file() else name
                    for name in included_names(file.read_text(), compiled)
                ]
    return graph


def reached_from(file: str, graph: Graph) -> set[str]:
    """Everything that the file includes, directly or through others."""
    reached: set[str] = set()
    pending = list(graph[file])
    while pending:
        name = pending.pop()
        if name not in reached:
            reached.add(name)
            pending += graph.get(name, [])
    return reached


def entry_headers(graph: Graph) -> list[str]:
    """The C++ headers that users include: those in no folder."""
    return [name for name in graph if re.fullmatch(r"tinytensor(/\w+)?\.hpp", name)]
