"""The first line of the error for a common type mistake says what to write."""

import re
import shutil
import subprocess

import pytest

PRELUDE = """\
#include <tinytensor.hpp>
namespace tt = tinytensor;
extern tt::Variable<float> x;
extern tt::Tensor<float> t;
extern tt::Tensor<double> d;
extern tt::Tensor<std::int64_t> ids;
extern tt::Tensor<bool> mask;
extern tt::Tensor<tt::bfloat16> narrow;
extern tt::Tensor<std::uint8_t> bytes;
extern tt::Tensor<std::int8_t> signed_bytes;
extern tt::nn::Linear<float> layer;
"""
MISTAKES = {
    "x + d": "write cast<float>(x) or cast<double>(x)",
    "x + narrow": "write cast<float>(x)",
    "bytes * signed_bytes": "write cast<float>(x)",
    "d < t": "write cast<float>(x) or cast<double>(x)",
    "t == d": "write cast<float>(x) or cast<double>(x)",
    "t *= d": "write cast<float>(x) or cast<double>(x)",
    "x.maximum(d)": "write cast<float>(x) or cast<double>(x)",
    "x = d": "write cast<float>(x) or cast<double>(x)",
    "t = d": "write cast<float>(x) or cast<double>(x)",
    "tt::cat({x, d})": "write cast<float>(x) or cast<double>(x)",
    "layer(d)": "write cast<float>(x) or cast<double>(x)",
    "layer(ids)": "write cast<float>(x) or cast<double>(x)",
    "tt::nn::Sequential{layer}(d)": "write cast<float>(x) or cast<double>(x)",
    "tt::nn::MSELoss<double>()(x, x)": "write cast<float>(x) or cast<double>(x)",
    "tt::copy_(ids, t)": "write source.type_as(target)",
    "tt::matmul(ids, ids)": "use einsum",
    "x.data()": "write x.value()",
    "t = layer(x)": "write x.value()",
    "tt::matmul(x, ids)": "write cast<float>(x)",
    "tt::mse_loss(x, d, {.reduction = {}})": "write cast<float>(x)",
    "tt::binary_cross_entropy_with_logits(x, ids)": "write cast<float>(x)",
    "(x > 0).mean()": "write cast<float>(x)",
    "tt::pow(ids, 2)": "write cast<float>(x)",
    "1 - mask": "write ~mask",
    "tt::where(ids, x, 0)": "write mask != 0",
    "tt::masked_fill(x, t, 0)": "write mask != 0",
    "tt::gather(x, 0, t)": "write cast<std::int64_t>(index)",
    "tt::embedding(x, ids)": "the indices come first",
    "tt::nll_loss(x, t)": "write cast<std::int64_t>(labels)",
    "x[t]": "write cast<std::int64_t>(index)",
    "x[{0, 0.5}]": "write cast<std::int64_t>(index)",
    "if (x > 0) {}": "write x.item()",
    "float total = 0; total += x": "write x.item()",
    "ids *= 0.5": "cast the target",
}


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_the_first_error_says_what_to_write(compiler, source_dir, tmp_path, missing):
    if not shutil.which(compiler):
        missing(f"{compiler} is not installed")
    # One run takes them all. A marker's own error tells where each one's errors begin.
    functions = [
        f'void f{i}() {{\nstatic_assert(false, "marker {i}.");\n}}\n'
        f"auto g{i}() {{\n{mistake};\n}}\n"
        for i, mistake in enumerate(MISTAKES)
    ]
    (tmp_path / "mistakes.cpp").write_text(PRELUDE + "".join(functions))
    flags = ["-std=c++20", "-fsyntax-only", "-DTINYTENSOR_COMPILED", f"-I{source_dir}/include"]
    flags += ["-ferror-limit=0"] * (compiler == "clang++")
    done = subprocess.run(
        [compiler, *flags, "mistakes.cpp"], cwd=tmp_path, capture_output=True, text=True
    )
    errors = [line for line in done.stderr.splitlines() if re.search(r":\d+: error: ", line)]
    following = dict(zip(errors, [*errors[1:], ""], strict=True))
    for i, (mistake, advice) in enumerate(MISTAKES.items()):
        (marker,) = (line for line in errors if f"marker {i}." in line)
        assert advice in following[marker], mistake
