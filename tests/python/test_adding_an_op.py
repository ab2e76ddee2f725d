"""The code of docs/adding-an-op.md works when it is put where that page says."""

import re
import shutil
import subprocess

import manual
import pytest

from tests.python.test_op_cases import assert_all_pass

LIBRARY = "include/tinytensor/"
END_OF_KERNELS = "}  // namespace tinytensor::detail::kernel"
END_OF_TARGET = "}  // namespace TINYTENSOR_TARGET"

NEW_FILES = {
    "struct Vecdot": LIBRARY + "ops/vecdot.hpp",
    "Vecdot::torch": LIBRARY + "ops/vecdot.ipp",
}
# Words that identify a block, its file, and the text before whose last occurrence it goes.
INSERTIONS = [
    ("X(vecdot)", LIBRARY + "core/op_type.hpp", "X(cross_entropy)"),
    ("among the other headers", LIBRARY + "ops/ops.hpp", "#include"),
    ("among the other definitions", "src/ops_reductions.cpp", "#include"),
    ("struct Dot {", LIBRARY + "backend/reduce.hpp", END_OF_KERNELS),
    ("void run(const Dot<T>&", LIBRARY + "backend/cpu/reduce.hpp", END_OF_TARGET),
    ("dot_kernel", "cuda/reduce.cu", "}  // namespace\n"),
    ("struct Tanhshrink", LIBRARY + "formulas/activation.hpp", "}  // namespace"),
    ("X tanhshrink(", LIBRARY + "ops/activation.hpp", "}  // namespace"),
    ("X(tanhshrink", LIBRARY + "core/op_type.hpp", "X(silu"),
]
FAMILY = (
    "DotsOf",
    LIBRARY + "backend/kernels.hpp",
    "struct Reductions : ForNumbers<ReductionsOf> {};\n",
)
# The rows stand alone in the tables, so that only their ops are compiled.
ROWS = {
    "table.unary": "add_basic",
    "vecdot_self": "add_layers",
}
TABLE = """#include "op_cases.hpp"
namespace op_cases {{
template <class T>
void {name}([[maybe_unused]] Table<T>& table) {{
  using V [[maybe_unused]] = tt::Variable<T>;
  {rows}
}}
}}
"""
NO_GRAPHS = """namespace op_cases {
template <class T>
struct RandomGraph {
  RandomGraph(std::uint64_t, tt::Device) {}
  tt::Variable<T> build() { return {}; }
};
}
"""


def block(words):
    return manual.find("adding-an-op", words).code


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    for folder in ("include", "src", "cuda", "tests/programs", "tests/cpp"):
        shutil.copytree(manual.SOURCE / folder, root / folder)
    for words, path in NEW_FILES.items():
        (root / path).write_text(block(words))
    for words, path, anchor in INSERTIONS:
        before, found, after = (root / path).read_text().rpartition(anchor)
        assert found, f"{path} has no {anchor!r}"
        in_a_macro = anchor.startswith("X(")
        code = block(words).strip() + (" " if in_a_macro else "\n")
        (root / path).write_text(before + code + anchor + after)
    words, path, line = FAMILY
    kernels = (root / path).read_text()
    assert line in kernels
    (root / path).write_text(kernels.replace(line, block(words)))
    rows = {name: block(words) for words, name in ROWS.items()}
    called = re.findall(r"op_cases::(add_\w+)", (root / "tests/programs/op_cases.cpp").read_text())
    for family in (root / "tests/programs").glob("op_cases_*.hpp"):
        names = [name for name in called if f"void {name}(" in family.read_text()]
        if names:
            family.write_text("".join(TABLE.format(name=n, rows=rows.get(n, "")) for n in names))
    (root / "tests/programs/random_graph.hpp").write_text(NO_GRAPHS)
    return root


@pytest.fixture(scope="module")
def compile_in(tree, gcc):
    return lambda *arguments: gcc(tree, *arguments)


def test_every_block_is_used():
    used = [*NEW_FILES, *(row[0] for row in INSERTIONS), FAMILY[0], *ROWS]
    on_the_page = {one.code for one in manual.blocks() if one.page.stem == "adding-an-op"}
    assert {block(words) for words in used} == on_the_page


def test_pytorch_agrees_with_both_ops(tree, compile_in):
    compile_in("tests/programs/op_cases.cpp", "-pthread", "-o", "op_cases")
    subprocess.run([tree / "op_cases", "ops", "float", tree / "cases"], check=True)
    assert_all_pass(tree / "cases/finite", 16)
    assert_all_pass(tree / "cases/non_finite", 2, allow_non_finite=True)


def test_the_op_compiles_into_the_library(compile_in):
    compile_in("-DTINYTENSOR_COMPILED", "-fsyntax-only", "src/ops_reductions.cpp")


def test_the_cuda_kernel_compiles_for_the_simulator(compile_in):
    simulator = ["-I", manual.SOURCE / "tests/cuda/simulator", "-Wno-unknown-pragmas"]
    compile_in(*simulator, "-DTINYTENSOR_COMPILED", "-fsyntax-only", "-x", "c++", "cuda/reduce.cu")
