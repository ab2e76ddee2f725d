"""Reads, through libclang, what users of the headers can name.

A name is public if it is in namespace tinytensor, outside `detail`, and is not private, or if a
public class inherits it as a public member.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from functools import cache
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


def is_defined_apart(cursor: Cursor) -> bool:
    """Whether this only defines what was declared before, as an .ipp file does."""
    is_function_or_variable = cursor.kind in FUNCTIONS or cursor.kind == CursorKind.VAR_DECL
    return bool(
        is_function_or_variable
        and cursor.canonical != cursor
        and (
            cursor.semantic_parent.kind != CursorKind.NAMESPACE
            or cursor.canonical.lexical_parent.kind == CursorKind.NAMESPACE
        )
    )


def declarations(scope: Cursor) -> Iterator[Cursor]:
    """What users can name in a namespace or a type, with what it inherits from `detail`."""
    for child in scope.get_children():
        if child.kind == CursorKind.FRIEND_DECL:
            friends = (friend for friend in child.get_children() if friend.kind in FUNCTIONS)
            yield from (friend for friend in friends if not is_internal(friend))
        elif child.access_specifier == AccessSpecifier.PRIVATE or is_defined_apart(child):
            continue
        elif child.kind == CursorKind.CXX_BASE_SPECIFIER:
            base = child.type.get_declaration().get_definition()
            if is_internal(base):
                members = declarations(base)
                yield from (m for m in members if m.access_specifier == AccessSpecifier.PUBLIC)
        elif scope.kind != CursorKind.NAMESPACE or not is_internal(child):
            yield child


def library_namespaces(unit: Cursor) -> Iterator[Cursor]:
    for scope in unit.get_children():
        if scope.kind == CursorKind.NAMESPACE and scope.spelling == "tinytensor":
            yield scope


def public_declarations(scope: Cursor) -> Iterator[Cursor]:
    """Those of a namespace or a type, and of all the scopes inside it."""
    for cursor in declarations(scope):
        if cursor.kind != CursorKind.NAMESPACE:
            yield cursor
        if cursor.kind == CursorKind.NAMESPACE or (cursor.kind in TYPES and cursor.is_definition()):
            yield from public_declarations(cursor)


@cache
def content(file: str) -> bytes:
    return Path(file).read_bytes()


def source_text(cursor: Cursor) -> str:
    start, end, name = cursor.extent.start, cursor.extent.end, cursor.location
    if name.file is None:
        return ""
    # A function whose `auto` parameters stand in for the word `template` has no start.
    first = start.offset if start.file else name.offset - name.column + 1
    return content(name.file.name)[first : end.offset].decode()


def place(cursor: Cursor) -> str:
    return f"{os.path.relpath(cursor.location.file.name)}:{cursor.location.line}: {cursor.spelling}"


def library_headers() -> list[Path]:
    """They include the .ipp files."""
    return sorted((ROOT / "include").rglob("*.hpp"))


def library_flags() -> list[str]:
    if not mpi.installed():
        raise Failure(f"reading distributed.hpp needs {mpi.ADVICE}")
    system = [eigen_include_folder(), *mpi.include_folders()]
    return [f"-I{ROOT}/include", *(f"-isystem{folder}" for folder in system)]
