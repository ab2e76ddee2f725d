"""Checks the headers in both modes: python -m scripts.headers [OPTION...] [HEADER...]

Each header must compile alone with its public templates instantiated, so that a missing include
fails. With --library, every public template must also link with that build of
tinytensor::compiled, for each element type that it accepts.
"""

from __future__ import annotations

import argparse
import math
import os
import random
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.include_graph import Graph, entry_headers, includes, reached_from
from scripts.public_names import library_flags, parse
from scripts.shell import ROOT, Failure, call, jobs
from scripts.template_uses import Template, public_templates, uses_of, whole_classes

VARIABLE = "tinytensor/autograd/variable.hpp"
COMPILED = "-DTINYTENSOR_COMPILED"
PRECOMPILED_HEADERS = 8

Templates = dict[str, list[Template]]


def templates_by_header(root: Path, flags: list[str]) -> Templates:
    folder = root / "include"
    found = public_templates(parse(sorted(folder.rglob("*.hpp")), flags))
    return {path.relative_to(folder).as_posix(): each for path, each in found.items()}


def headers_of_mode(root: Path, compiled: bool) -> list[str]:
    """Both modes for a header that users see in both, and one for an internal header.

    That one is header-only, unless the header then includes an .ipp file that needs it in turn.
    """
    header_only, graph = includes(False, root), includes(True, root)
    entries = entry_headers(graph)
    seen = set(entries).union(*(reached_from(entry, graph) for entry in entries))
    return [
        name
        for name in graph
        if name.startswith("tinytensor") and name.endswith(".hpp")
        if name in seen or compiled == (name in reached_from(name, header_only))
    ]


def share_of_headers(share: float) -> list[str]:
    """Those that the last three changes to include/ touched come first, and the rest are drawn.

    The library's text is the seed, so each change to it draws other headers.
    """
    folder = ROOT / "include"
    files = sorted(folder.rglob("*.hpp"))
    random.Random(b"".join(file.read_bytes() for file in files)).shuffle(files)
    log = ["git", "log", "-3", "--format=", "--name-only", "--", "include"]
    names = subprocess.run(log, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    changed = {(ROOT / name).with_suffix(".hpp") for name in names.split()}
    files.sort(key=lambda file: file not in changed)
    return [file.relative_to(folder).as_posix() for file in files[: math.ceil(share * len(files))]]


def choose_bases(headers: list[str], graph: Graph) -> dict[str, str]:
    """Picks the few headers that save most when precompiled, and gives each header the largest of
    them that it includes anyway."""
    reached = {name: reached_from(name, graph) for name in graph}
    candidates = [name for name in graph if name.endswith(".hpp")]
    bases: dict[str, str] = {}

    def saving(base: str, header: str) -> int:
        so_far = len(reached[bases[header]]) if header in bases else 0
        # Where two include each other, the order in which they come matters.
        usable = base in reached[header] and header not in reached[base]
        return max(len(reached[base]) - so_far, 0) if usable else 0

    for _ in range(min(PRECOMPILED_HEADERS, len(headers) // 5)):
        best = max(candidates, key=lambda base: sum(saving(base, each) for each in headers))
        bases |= {header: best for header in headers if saving(best, header)}
    return bases


def errors_of(command: list[str], source: Path, lines: list[str]) -> str:
    source.write_text("\n".join(lines) + "\n")
    result = subprocess.run(
        [command[0], str(source), *command[1:]], capture_output=True, text=True, check=False
    )
    return result.stderr if result.returncode else ""


def failures_alone(
    root: Path, compiled: bool, templates: Templates, flags: list[str], only: list[str]
) -> dict[str, str]:
    """The compiler's errors for each header that does not compile alone."""
    graph = includes(compiled, root)
    headers = [name for name in headers_of_mode(root, compiled) if name in only or not only]
    bases = choose_bases(headers, graph)
    clang = ["clang++", "-std=c++20", "-Wall", "-Wextra", "-Werror", "-ferror-limit=3", *flags]
    clang += [COMPILED] * compiled

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs()) as pool:

        def file_for(header: str, suffix: str) -> Path:
            return Path(folder, header.replace("/", "-") + suffix)

        def precompile(base: str) -> str:
            options = ["-fpch-instantiate-templates", "-o", str(file_for(base, ".pch"))]
            return errors_of([*clang, *options], file_for(base, ".hpp"), [f"#include <{base}>"])

        def check(header: str) -> str:
            has_variable = header == VARIABLE or VARIABLE in reached_from(header, graph)
            operand = "Variable" if has_variable else "Tensor"
            own = templates.get(header, [])
            lines = [f"#include <{header}>", *whole_classes(own, "float", operand)]
            lines += uses_of(own, ["float"], [operand])
            options = ["-fsyntax-only", "-Wno-mismatched-tags"]
            if header in bases and not broken[bases[header]]:
                options += ["-include-pch", str(file_for(bases[header], ".pch"))]
            return errors_of([*clang, *options], file_for(header, ".cpp"), lines)

        chosen = sorted(set(bases.values()))
        broken = dict(zip(chosen, pool.map(precompile, chosen), strict=True))
        results = zip(headers, pool.map(check, headers), strict=True)
        return {header: errors for header, errors in results if errors}


def element_types(flags: list[str]) -> list[str]:
    """The first column of the library's table of them."""
    code = "#include <tinytensor/core/dtype.hpp>\n"
    code += "#define ROW(T, ...) T;\nTINYTENSOR_ELEMENT_TYPES(ROW)"
    command = ["clang++", "-std=c++20", "-E", "-P", *flags, "-x", "c++", "-"]
    row = subprocess.check_output(command, input=code, text=True).strip().splitlines()[-1]
    return [name.strip() for name in row.split(";")[:-1]]


def link_errors(root: Path, templates: Templates, flags: list[str], library: Path) -> str:
    """The errors of a compiled-mode program that uses all that tinytensor.hpp declares."""
    seen = {"tinytensor.hpp", *reached_from("tinytensor.hpp", includes(True, root))}
    used = [template for header in sorted(seen) for template in templates.get(header, [])]
    lines = [
        "#include <tinytensor.hpp>",
        *uses_of(used, element_types(flags), ["Tensor", "Variable"]),
    ]
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    with tempfile.TemporaryDirectory() as folder:
        options = ["-std=c++20", "-w", COMPILED, *flags, str(library), "-o", f"{folder}/uses"]
        return errors_of([*compiler, *options], Path(folder, "uses.cpp"), [*lines, "int main() {}"])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.headers", description=__doc__)
    parser.add_argument("headers", nargs="*", help="such as tinytensor/ops/pad.hpp; default all")
    parser.add_argument("--library", type=Path, help="a libtinytensor_compiled.a")
    parser.add_argument("--share", type=float, default=1, help="such as 0.25, of all the headers")
    options = parser.parse_args()
    if unknown := set(options.headers) - set(includes()):
        parser.error(f"no header is named {', '.join(unknown)}")
    try:
        call("clang++", "--version", quiet=True)
        flags = library_flags()
        templates = templates_by_header(ROOT, flags)
    except Failure as failure:
        print(f"headers: {failure}", file=sys.stderr)
        return failure.status
    failures: dict[str, str] = {}
    chosen = options.headers or share_of_headers(options.share)
    with ThreadPoolExecutor(1) as beside:
        library = options.library
        linking = library and beside.submit(link_errors, ROOT, templates, flags, library)
        for compiled, mode in [(False, "header-only"), (True, "compiled")]:
            found = failures_alone(ROOT, compiled, templates, flags, chosen)
            failures |= {f"{header} alone, {mode}": errors for header, errors in found.items()}
    if linking and (errors := linking.result()):
        failures[f"linking with {options.library}"] = errors
    for title, errors in failures.items():
        print(f"==> {title}\n{errors}")
    public = sum(map(len, templates.values()))
    print(f"{len(chosen)} headers; {public} public templates; {len(failures)} failures")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
