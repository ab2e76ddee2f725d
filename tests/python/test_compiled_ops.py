"""In compiled mode the library holds every op, and a user's file holds none."""

import re
import subprocess

import pytest

CALLS = """#include <tinytensor.hpp>
namespace tt = tinytensor;
tt::Variable<float> loss(const tt::Tensor<float>& x, const tt::Variable<float>& w) {
  return tt::cross_entropy(tt::relu(tt::linear(x * 2, w)), tt::argmax(x, 1));
}
"""
OP_CODE = re.compile(r"NodeOf<|(?<!std)::forward<|::backward<")


def test_every_op_is_put_into_the_library(source_dir):
    folder = source_dir / "include/tinytensor/ops"
    ops = set()
    for header in folder.glob("*.hpp"):
        structs = re.findall(r"^struct (\w+)(.*?)^};", header.read_text(), re.MULTILINE | re.DOTALL)
        ops |= {name for name, body in structs if " forward(" in body}
    assert len(ops) > 50
    definitions = "".join(path.read_text() for path in folder.glob("*.ipp"))
    compiled = set(re.findall(r"TINYTENSOR_COMPILE_OP\((\w+)", definitions))
    # src/ops_elementwise.cpp makes these two from the rows of core/op_type.hpp.
    assert ops - compiled == {"Unary", "Binary"}


@pytest.mark.parametrize("compiled", [True, False])
def test_only_a_header_only_file_holds_the_ops_that_it_calls(gcc, source_dir, tmp_path, compiled):
    (tmp_path / "calls.cpp").write_text(CALLS)
    mode = ["-DTINYTENSOR_COMPILED"] if compiled else []
    gcc(source_dir, *mode, "-c", tmp_path / "calls.cpp", "-o", tmp_path / "calls.o")
    symbols = subprocess.check_output(["nm", "-C", tmp_path / "calls.o"], text=True).splitlines()
    found = [name for name in symbols if OP_CODE.search(name)]
    assert bool(found) != compiled, found[:3]
