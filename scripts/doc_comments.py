"""Checks the public names: python -m scripts.doc_comments

Each needs a doc comment, except for an overload that directly follows a documented one, a defaulted
or deleted member, a destructor, an override, a deduction guide, and an enumerator that a macro
makes. And none may show `detail` in its signature, its type or its base classes.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from clang.cindex import Cursor, CursorKind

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
    place,
    public_declarations,
    source_text,
)
from scripts.shell import Failure

COMMENT = re.compile(r"//.*|/\*.*?\*/")
# Ends a declaration's head: a body, a constructor's initialisers, or the semicolon.
END_OF_HEAD = re.compile(r"[{;]|\)\s*(noexcept\s*)?:(?!:)")


def source_lines(cursor: Cursor) -> list[str]:
    """The file's lines, up to the one that has the cursor's name."""
    return content(cursor.location.file.name).decode().split("\n")[: cursor.location.line]


def has_comment(cursor: Cursor, previous: Cursor | None) -> bool:
    if cursor.kind == CursorKind.ENUM_CONSTANT_DECL and previous is not None:
        # libclang hands an enumerator's comment on to those after it.
        return cursor.raw_comment not in (None, previous.raw_comment)
    if cursor.kind == CursorKind.FUNCTION_TEMPLATE and not cursor.raw_comment:
        # It finds none where `auto` parameters stand in for the word `template`.
        return source_lines(cursor)[-2].lstrip().startswith("///")
    return bool(cursor.raw_comment)


def is_exempt(cursor: Cursor) -> bool:
    if cursor.kind == CursorKind.ENUM_CONSTANT_DECL:
        return cursor.spelling not in source_lines(cursor)[-1]
    return bool(
        cursor.is_default_method()
        or cursor.is_deleted_method()
        or cursor.spelling.startswith("<deduction guide")
        or (
            cursor.kind in FUNCTIONS
            and any(part.kind == CursorKind.CXX_OVERRIDE_ATTR for part in cursor.get_children())
        )
    )


def undocumented(scope: Cursor) -> Iterator[Cursor]:
    """The declarations in a scope, and in those inside it, that lack a comment."""
    previous = documented_function = None
    for cursor in declarations(scope):
        defines_type = cursor.kind in TYPES and cursor.is_definition()
        if cursor.kind in FUNCTIONS and (
            cursor.spelling == documented_function or has_comment(cursor, previous)
        ):
            documented_function = cursor.spelling
            continue
        is_name = defines_type or cursor.kind in FUNCTIONS | OTHER_NAMES
        if is_name and not has_comment(cursor, previous) and not is_exempt(cursor):
            yield cursor
        if defines_type or cursor.kind == CursorKind.NAMESPACE:
            yield from undocumented(cursor)
        previous, documented_function = cursor, None


def head(cursor: Cursor) -> str:
    """A declaration as users read it: without a body, or the value of a variable or concept."""
    text = COMMENT.sub("", source_text(cursor))
    text = re.sub(r"=\s*\{\}", "", text)  # a default argument is no body
    if cursor.kind in FUNCTIONS | TYPES:
        # A private base is as hidden as a private member.
        return re.sub(r"\bprivate\s+detail::", "", END_OF_HEAD.split(text)[0])
    if cursor.kind in (CursorKind.TYPE_ALIAS_DECL, CursorKind.TYPE_ALIAS_TEMPLATE_DECL):
        return text
    return re.split(r"[={]", text)[0]


def findings(headers: list[Path], flags: list[str]) -> list[str]:
    """A line for each public name in the headers that has no doc comment or shows `detail`."""
    lines = []
    for scope in library_namespaces(parse(headers, flags)):
        lines += [f"{place(cursor)} has no doc comment" for cursor in undocumented(scope)]
        lines += [
            f"{place(cursor)} shows detail::"
            for cursor in public_declarations(scope)
            if cursor.kind in FUNCTIONS | TYPES | OTHER_NAMES and "detail::" in head(cursor)
        ]
    return list(dict.fromkeys(lines))


def main() -> int:
    try:
        lines = findings(library_headers(), library_flags())
    except Failure as failure:
        print(f"doc_comments: {failure}", file=sys.stderr)
        return failure.status
    print(*lines, f"{len(lines)} faults in the public names", sep="\n")
    return 1 if lines else 0


if __name__ == "__main__":
    sys.exit(main())
