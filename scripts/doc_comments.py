"""Lists the public names that have no doc comment: python -m scripts.doc_comments

A name is public if it is in namespace tinytensor, outside `detail`, and is not private, or if a
public class inherits it as a public member. These need no comment: an overload that directly
follows a documented one, a defaulted or deleted member, a destructor, an override, a deduction
guide, and an enumerator that a macro makes.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from clang.cindex import AccessSpecifier, Cursor, CursorKind, Diagnostic, Index, TranslationUnit

from scripts import mpi
from scripts.dependencies import eigen_include_folder
from scripts.shell import ROOT, Failure

TYPES = {
    CursorKind.CLASS_DECL,
    CursorKind.CLASS_TEMPLATE,
    CursorKind.ENUM_DECL,
    CursorKind.STRUCT_DECL,
    CursorKind.UNION_DECL,
}
FUNCTIONS = {
    CursorKind.CONSTRUCTOR,
    CursorKind.CONVERSION_FUNCTION,
    CursorKind.CXX_METHOD,
    CursorKind.FUNCTION_DECL,
    CursorKind.FUNCTION_TEMPLATE,
}
OTHER_NAMES = {
    CursorKind.CONCEPT_DECL,
    CursorKind.ENUM_CONSTANT_DECL,
    CursorKind.FIELD_DECL,
    CursorKind.TYPEDEF_DECL,
    CursorKind.TYPE_ALIAS_DECL,
    CursorKind.TYPE_ALIAS_TEMPLATE_DECL,
    CursorKind.UNEXPOSED_DECL,  # as which libclang shows a variable template
    CursorKind.VAR_DECL,
}


def parse(headers: list[Path], flags: list[str]) -> Cursor:
    """One unit that includes all the headers."""
    # The libclang wheel comes without stddef.h and the compiler's other own headers.
    resources = subprocess.check_output(["clang", "-print-resource-dir"], text=True).strip()
    unit = Index.create().parse(
        "unit.cpp",
        ["-std=c++20", "-w", f"-resource-dir={resources}", *flags],
        [("unit.cpp", "".join(f'#include "{header}"\n' for header in headers))],
        TranslationUnit.PARSE_SKIP_FUNCTION_BODIES,
    )
    errors = [str(found) for found in unit.diagnostics if found.severity >= Diagnostic.Error]
    if errors:
        raise Failure("\n".join(["the headers do not compile:", *errors]))
    return unit.cursor


def is_internal(cursor: Cursor | None) -> bool:
    return cursor is not None and (
        cursor.spelling == "detail" or is_internal(cursor.semantic_parent)
    )


def declarations(scope: Cursor) -> Iterator[Cursor]:
    """What users can name in a namespace or a type, with what it inherits from `detail`."""
    for child in scope.get_children():
        if child.kind == CursorKind.FRIEND_DECL:
            friends = (friend for friend in child.get_children() if friend.kind in FUNCTIONS)
            yield from (friend for friend in friends if not is_internal(friend))
        elif child.access_specifier == AccessSpecifier.PRIVATE:
            continue
        elif child.kind == CursorKind.CXX_BASE_SPECIFIER:
            base = child.type.get_declaration().get_definition()
            if is_internal(base):
                members = declarations(base)
                yield from (m for m in members if m.access_specifier == AccessSpecifier.PUBLIC)
        elif scope.kind != CursorKind.NAMESPACE or not is_internal(child):
            yield child


def source_lines(cursor: Cursor) -> list[str]:
    """The file's lines, up to the one that has the cursor's name."""
    return Path(cursor.location.file.name).read_text().split("\n")[: cursor.location.line]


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


def findings(headers: list[Path], flags: list[str]) -> list[str]:
    """A line for each public name in the headers that has no doc comment."""
    lines = (
        f"{os.path.relpath(cursor.location.file.name)}:{cursor.location.line}: {cursor.spelling}"
        for scope in parse(headers, flags).get_children()
        if scope.kind == CursorKind.NAMESPACE and scope.spelling == "tinytensor"
        for cursor in undocumented(scope)
    )
    return list(dict.fromkeys(lines))


def main() -> int:
    try:
        if not mpi.installed():
            raise Failure(f"reading distributed.hpp needs {mpi.ADVICE}")
        system = [eigen_include_folder(), *mpi.include_folders()]
        flags = [f"-I{ROOT}/include", *(f"-isystem{folder}" for folder in system)]
        lines = findings(sorted((ROOT / "include").rglob("*.hpp")), flags)
    except Failure as failure:
        print(f"doc_comments: {failure}", file=sys.stderr)
        return failure.status
    print(*lines, f"{len(lines)} public names have no doc comment", sep="\n")
    return 1 if lines else 0


if __name__ == "__main__":
    sys.exit(main())
