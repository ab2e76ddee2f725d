"""Writes C++ that instantiates the public templates. It is for compiling and linking, never to run.

A template is used if each of its parameters is an element type, a number or an operand. The others,
such as a container of modules, are left to the tests that use them.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from clang.cindex import AccessSpecifier, Cursor, CursorKind

from scripts.public_names import library_namespaces, public_declarations, source_text

PRELUDE = """\
#include <cstdint>
namespace uses {
inline void* anywhere;
template <class P> struct Bare { using type = P; };
template <class P> struct Bare<P&> { using type = P; };
template <class P> struct Bare<P&&> { using type = P; };
template <class P> P&& some() { return static_cast<P&&>(*(typename Bare<P>::type*)anywhere); }
template <class Member> void keep(Member member) { some<Member&>() = member; }
}
"""
PARAMETERS = {
    CursorKind.TEMPLATE_TYPE_PARAMETER,
    CursorKind.TEMPLATE_NON_TYPE_PARAMETER,
    CursorKind.TEMPLATE_TEMPLATE_PARAMETER,
}
# The arguments to try for a template parameter, by how it is declared. The first match counts.
ARGUMENTS = {
    r"(Element|Floating|Numeric|Scalar|NumberFor<.*>|class(?= [TU]\b)) \w+": ["{element}"],
    r"OperandOf<bool> \w+": ["{operand}<bool>"],
    r"OperandOf<std::int64_t> \w+": ["{operand}<std::int64_t>"],
    r"(\w*Operand\w*(<.*>)? \w+|class X\b)": ["{operand}<{element}>"],
    r"class (A|B|Value)\b": ["{operand}<{element}>", "{element}"],
}


@dataclass(frozen=True)
class Template:
    namespace: str
    parameters: dict[str, list[str]]  # each with its row of ARGUMENTS
    expressions: list[str]  # each is compiled for the arguments with which it is well-formed
    class_name: str = ""

    def takes(self, element: str) -> bool:
        """Optimizers refuse 16-bit weights by a static_assert, which `requires` cannot see."""
        needs_optimizer = self.namespace.endswith("optim") or self.class_name == "Monitor"
        return not (needs_optimizer and element.endswith(("bfloat16", "half")))

    def arguments(self, element: str, operand: str) -> list[str]:
        choices = list(itertools.product(*self.parameters.values()))
        # An operator on two plain numbers is an error even inside `requires`.
        choices = [choice for choice in choices if "{operand}" in "".join(choice)] or choices
        return [", ".join(choice).format(element=element, operand=operand) for choice in choices]


def namespace_of(cursor: Cursor) -> str:
    parent = cursor.semantic_parent
    outer = namespace_of(parent) if parent.semantic_parent.kind == CursorKind.NAMESPACE else ""
    return f"{outer}::{parent.spelling}".removeprefix("::")


def template_of(cursor: Cursor) -> Template | None:
    children = list(cursor.get_children())
    parameters = {}
    for child in children:
        # The parameter behind an `auto` is deduced from the call.
        if child.kind in PARAMETERS and not child.spelling.endswith(":auto"):
            # A parameter that a macro declares has only its name to go by.
            texts = [source_text(child), f"class {child.spelling}"]
            rows = [ARGUMENTS[form] for text in texts for form in ARGUMENTS if re.match(form, text)]
            if not rows:
                return None
            parameters[child.spelling] = rows[0]
    if not parameters or not all(name.isidentifier() for name in parameters):
        return None
    namespace = namespace_of(cursor)
    name = f"::{namespace}::{cursor.spelling} <{', '.join(parameters)}>"
    if cursor.kind == CursorKind.FUNCTION_TEMPLATE:
        types = [child.type.spelling for child in children if child.kind == CursorKind.PARM_DECL]
        types = ["int" if "auto" in each else each for each in types]
        call = f"{name}({', '.join(f'uses::some<{each}>()' for each in types)})"
        return Template(namespace, parameters, [call])
    members = [
        f"uses::keep(&{name}::{child.spelling})"
        for child in children
        if child.kind == CursorKind.CXX_METHOD and child.access_specifier == AccessSpecifier.PUBLIC
    ]
    return Template(namespace, parameters, members, cursor.spelling)


def public_templates(unit: Cursor) -> dict[Path, list[Template]]:
    """The function and class templates that each header declares."""
    found = defaultdict(list)
    for scope in library_namespaces(unit):
        for cursor in public_declarations(scope):
            is_class = cursor.kind == CursorKind.CLASS_TEMPLATE and cursor.is_definition()
            is_function = (
                cursor.kind == CursorKind.FUNCTION_TEMPLATE and "<d" not in cursor.spelling
            )
            if not (is_class or is_function) or cursor.lexical_parent.kind != CursorKind.NAMESPACE:
                continue
            if template := template_of(cursor):
                found[Path(cursor.location.file.name)].append(template)
    return found


def uses_of(templates: list[Template], elements: list[str], operands: list[str]) -> Iterator[str]:
    """Lines that call each function, and name each member that is not overloaded."""
    yield PRELUDE
    for index, template in enumerate(templates):
        yield f"namespace {template.namespace} {{"
        yield f"template <class {', class '.join(template.parameters)}> void use_{index}() {{"
        for expression in template.expressions:
            yield f"  if constexpr (requires {{ {expression}; }}) (void){expression};"
        yield "}"
        pairs = itertools.product(filter(template.takes, elements), operands)
        choices = {choice for pair in pairs for choice in template.arguments(*pair)}
        yield from (f"template void use_{index}<{choice}>();" for choice in sorted(choices))
        yield "}"


def whole_classes(templates: list[Template], element: str, operand: str) -> Iterator[str]:
    """Lines that instantiate every member whose definition the compiler has seen."""
    for each in templates:
        if each.class_name:
            name = f"{each.class_name}<{each.arguments(element, operand)[0]}>"
            yield f"namespace {each.namespace} {{ template class {name}; }}"
