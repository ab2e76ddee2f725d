"""Writes the API reference from the /// comments: python -m scripts.reference [FOLDER]"""

from __future__ import annotations

import argparse
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

from clang.cindex import AccessSpecifier, Cursor, CursorKind

from scripts.doc_comments import has_comment, source_lines
from scripts.public_names import (
    FUNCTIONS,
    OTHER_NAMES,
    TYPES,
    content,
    declarations,
    library_flags,
    library_headers,
    library_namespaces,
    parse,
)
from scripts.reference_pages import Entry, Header, write_pages
from scripts.shell import BUILD, ROOT, Failure, call

# Literals and comments are single tokens, so that the brackets inside them do not count.
TOKEN = re.compile(r"""//.*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|::|\w+|\s+|.""")
NOISE = re.compile(r"\[\[.*?\]\]\s*|\b(TINYTENSOR_[A-Z_]+|inline|friend)\s+")


def is_from_macro(cursor: Cursor) -> bool:
    rest = content(cursor.location.file.name)[cursor.location.offset :]
    return rest.startswith(b"TINYTENSOR_")


def signature(cursor: Cursor) -> str:
    """A declaration as it is written, with its default values and without its body."""
    if is_from_macro(cursor):
        return f"{cursor.spelling}(...)" if cursor.kind in FUNCTIONS else str(cursor.spelling)
    name, start = cursor.location, cursor.extent.start
    # A function whose `auto` parameters stand in for the word `template` has no start.
    first = start.offset if start.file else name.offset - name.column + 1
    source = content(name.file.name)
    text = source[first : name.offset].decode()
    endings = {";", "}"}
    if cursor.kind in FUNCTIONS | TYPES:
        endings.add("{")
    if cursor.kind in FUNCTIONS:
        endings.add(":")
    if cursor.kind == CursorKind.ENUM_CONSTANT_DECL:
        endings.add(",")
    depth = 0
    for match in TOKEN.finditer(source[name.offset :].decode()):
        token = match[0]
        if depth == 0 and token in endings:
            break
        depth += (token in "([{") - (token in ")]}")
        text += token
    indent = " " * (first - source.rfind(b"\n", 0, first) - 1)
    text = textwrap.dedent(indent + re.sub(r" *//.*", "", text))
    return re.sub(r"\n\s*\n", "\n", NOISE.sub("", text)).strip()


def comment(cursor: Cursor, previous: Cursor | None) -> str:
    if is_from_macro(cursor) or not cursor.raw_comment:
        # libclang does not find these, so take what stands right above the name's line.
        above = "".join(f"{line}\n" for line in source_lines(cursor)[:-1][-30:])
        text = re.findall(r"(?:^ *///.*\n)*\Z", above, re.MULTILINE)[0]
    else:
        text = cursor.raw_comment if has_comment(cursor, previous) else ""
    return "\n".join(re.findall(r"^ */// ?(.*)$", text, re.MULTILINE))


def entries(scope: Cursor, prefix: str) -> Iterator[Entry]:
    """A scope's names in their order. Overloads that share a comment are one entry."""
    entry = previous = None
    for cursor in declarations(scope):
        is_type = cursor.kind in TYPES and cursor.is_definition()
        # A constructor's spelling has the class's template parameters.
        name = prefix + re.sub(r"^(\w+)<.*>$", r"\1", cursor.spelling)
        if cursor.kind == CursorKind.NAMESPACE:
            yield from entries(cursor, f"{name}::")
        is_name = is_type or cursor.kind in FUNCTIONS | OTHER_NAMES
        if not is_name or not cursor.spelling or cursor.spelling.startswith("<deduction guide"):
            continue
        text, code = comment(cursor, previous), signature(cursor)
        if cursor.access_specifier == AccessSpecifier.PROTECTED:
            code = f"protected: {code}"
        same_list = previous is not None and is_from_macro(previous) and is_from_macro(cursor)
        if entry and (entry.name == name or same_list) and text in ("", entry.comment):
            entry.names += [name] * (name not in entry.names)
            entry.signatures += [code] * (code not in entry.signatures)
        else:
            members = list(entries(cursor, f"{name}::")) if is_type else []
            entry = Entry([name], Path(cursor.location.file.name), [code], text, is_type, members)
            yield entry
        previous = cursor


def summary(header: Path) -> str:
    """The first paragraph of the comment that opens the file."""
    opening = re.findall(r"\A(?:// .*\n)*", header.read_text())[0]
    return re.sub(r"^// ", "", opening, flags=re.MULTILINE)


def read_headers(files: list[Path], flags: list[str], root: Path) -> list[Header]:
    """Those that declare public names, each under its path from `root`."""
    found: dict[Path, list[Entry]] = {}
    for scope in library_namespaces(parse(files, flags)):
        for entry in entries(scope, ""):
            found.setdefault(entry.file, []).append(entry)
    return [
        Header(file.relative_to(root).as_posix(), summary(file), found[file])
        for file in sorted(found)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run reference", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=BUILD / "reference")
    folder = parser.parse_args().folder
    try:
        call("clang", "--version", quiet=True)
        headers = read_headers(library_headers(), library_flags(), ROOT / "include")
        write_pages(headers, folder)
    except (Failure, OSError) as failure:
        print(f"reference: {failure}", file=sys.stderr)
        return 1
    count = sum(len(header.entries) for header in headers)
    print(f"{count} entries from {len(headers)} headers: {folder / 'index.html'}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
