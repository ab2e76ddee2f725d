"""The header check notices what only instantiation or linking shows, on a small library."""

import importlib.util
import shutil
import subprocess

import pytest

TENSOR = """\
#pragma once
namespace tinytensor {
template <class T> struct Tensor {};
template <class T> struct Variable {};
template <class X> concept Operand = true;
}
"""
ELEMENTS = ["float", "std::int64_t", "bool"]
TABLE = "#define TINYTENSOR_ELEMENT_TYPES(ROW) " + " ".join(f"ROW({name}, 0)" for name in ELEMENTS)
HELPER = """\
#pragma once
#include "tinytensor/core/tensor.hpp"
namespace tinytensor {
template <class X> void helper(X) {}
}
"""
FUNCTION = "template <Operand X> void op(const X& x) { helper(x); }"
MEMBER = "template <class T> class Layer { void hidden() { helper(Tensor<T>()); } };"
INCLUDE = '#include "tinytensor/core/helper.hpp"\n'


@pytest.fixture
def library(missing, tmp_path):
    """Writes the library, and gives the check's module and its first arguments."""
    if not (importlib.util.find_spec("clang") and shutil.which("clang++")):
        missing("the check needs clang, and libclang from PyPI")
    from scripts import headers

    def write(includes, code):
        files = {
            "tinytensor.hpp": f'{INCLUDE}#include "tinytensor/ops/op.hpp"\n',
            "tinytensor/core/tensor.hpp": TENSOR,
            "tinytensor/core/helper.hpp": HELPER,
            "tinytensor/core/dtype.hpp": TABLE,
            "tinytensor/ops/op.hpp": '#pragma once\n#include "tinytensor/core/tensor.hpp"\n'
            f"{includes}namespace tinytensor {{\n{code}\n}}\n",
        }
        for name, text in files.items():
            (tmp_path / "include" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "include" / name).write_text(text)
        flags = [f"-I{tmp_path}/include"]
        return headers, headers.templates_by_header(tmp_path, flags), flags

    return write


@pytest.mark.parametrize(
    ("code", "includes", "failing_modes"),
    [
        (FUNCTION, INCLUDE, []),
        (FUNCTION, "", [False, True]),
        (MEMBER, "", [False, True]),
        (FUNCTION, f"#ifndef TINYTENSOR_COMPILED\n{INCLUDE}#endif\n", [True]),
    ],
)
def test_a_missing_include_is_noticed(library, tmp_path, code, includes, failing_modes):
    headers, templates, flags = library(includes, code)
    for compiled in (False, True):
        failures = headers.failures_alone(tmp_path, compiled, templates, flags, [])
        assert list(failures) == ["tinytensor/ops/op.hpp"] * (compiled in failing_modes)


def test_an_element_type_that_the_library_lacks_is_noticed(library, tmp_path):
    headers, templates, flags = library("", "template <class T> void op(T x);")
    source, archive = tmp_path / "library.cpp", tmp_path / "library.o"

    def errors_with(elements):
        lines = ["#include <cstdint>", "namespace tinytensor {", "template <class T> void op(T) {}"]
        lines += [f"template void op({element});" for element in elements]
        source.write_text("\n".join([*lines, "}"]))
        subprocess.run(["c++", "-c", source, "-o", archive], check=True)
        return headers.link_errors(tmp_path, templates, flags, archive)

    assert errors_with(ELEMENTS) == ""
    assert "op<bool>" in errors_with(ELEMENTS[:-1])
