"""The compiler enforces the list of kernels, and files with different flags share a program."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from scripts.dependencies import eigen_include_folder
from scripts.shell import ROOT

FLAGS = ["-std=c++20", f"-I{ROOT}/include", f"-isystem{eigen_include_folder()}"]
COMPILER = [*shlex.split(os.environ.get("CXX", "c++")), *FLAGS]
MIXING = ROOT / "tests/mixing"

LAUNCH = """
#include <tinytensor/backend/launch.hpp>
using namespace tinytensor::detail;
void f(tinytensor::Device device, const KERNEL& job) { launch(device, job); }
"""

BACK_END = """
#include <tinytensor/backend/any_kernel.hpp>
using namespace tinytensor::detail::kernel;
template <class Kernel> requires(!std::is_same_v<Kernel, TopPositions<double>>)
void run(const Kernel&);
#ifdef COMPLETE
void run(const TopPositions<double>&);
#endif
void run_family(OneOf<Scans> job) { job.visit([](const auto& kernel) { run(kernel); }); }
"""


def errors_of(source, *flags):
    command = [*COMPILER, *flags, "-fsyntax-only", "-x", "c++", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    return result.stderr if result.returncode else ""


@pytest.mark.parametrize("mode", [[], ["-DTINYTENSOR_COMPILED"]], ids=["header-only", "compiled"])
def test_only_listed_kernels_can_be_launched(mode):
    assert errors_of(LAUNCH, *mode, "-DKERNEL=kernel::ScatterAdd<float>") == ""
    # The CPU could run this one, but the list does not have it for bool.
    errors = errors_of(LAUNCH, *mode, "-DKERNEL=kernel::ScatterAdd<bool>")
    assert "is not listed in backend/kernels.hpp" in errors


def test_a_back_end_that_lacks_a_kernel_does_not_compile():
    assert errors_of(BACK_END, "-DCOMPLETE") == ""
    errors = errors_of(BACK_END)
    assert "no matching function" in errors
    assert "TopPositions<double>" in errors


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    """main.cpp and part.cpp with no -march, and part.cpp with AVX2 and its own use of Eigen.

    Unoptimised, so that nothing is inlined and the linker has the most to merge. The portable
    product is Eigen's, as on Arm.
    """
    cpu = Path("/proc/cpuinfo")
    if not cpu.exists() or not {"avx2", "fma"} <= set(cpu.read_text().split()):
        pytest.skip("this processor has no AVX2")
    folder = tmp_path_factory.mktemp("mixing")
    files = {
        "main": [MIXING / "main.cpp"],
        "plain": [MIXING / "part.cpp", "-DPART=plain"],
        "wide": [MIXING / "part.cpp", "-DPART=wide", "-DUSES_EIGEN", "-march=native"],
    }
    for name, arguments in files.items():
        command = [*COMPILER, "-DTINYTENSOR_EIGEN_PRODUCT", *arguments]
        subprocess.run([*command, "-c", "-o", folder / f"{name}.o"], check=True)
    return folder


@pytest.mark.parametrize("order", ["plain wide main", "wide main plain"])
def test_files_with_different_flags_share_a_program(objects, order, tmp_path):
    inputs = [objects / f"{name}.o" for name in order.split()]
    subprocess.run([*COMPILER, *inputs, "-pthread", "-o", tmp_path / "program"], check=True)
    for isa in ["portable", ""]:
        environment = {**os.environ, "TINYTENSOR_ISA": isa}
        printed = subprocess.check_output(tmp_path / "program", env=environment, text=True)
        assert printed == "threads 3 3\nplain 1\nwide 1\neigen 1\nsame bits 1\n"


def test_kernels_built_with_different_flags_have_different_names(objects):
    def inner_loops(name):
        symbols = subprocess.check_output(["nm", "-C", objects / f"{name}.o"], text=True)
        names = [line.split(maxsplit=2)[-1] for line in symbols.splitlines()]
        parts = ["gebp_kernel<", "gemm_pack_lhs<", "BlockedProduct<", "multiply_with_"]
        return {name for name in names if any(part in name for part in parts)}

    plain, wide = inner_loops("plain"), inner_loops("wide")
    assert plain
    assert wide
    assert plain & wide == set()
