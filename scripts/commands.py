"""The commands of ./run."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from pathlib import Path

from scripts.dependencies import (
    CPP_PACKAGES,
    conda_install,
    missing_modules,
    pip_install,
    provide_libraries,
    provide_python,
    use_extra_packages,
)
from scripts.gpu import run_gpu
from scripts.shell import BUILD, DEPENDENCIES, ROOT, Failure, add_to_search_path, call, jobs, say

USAGE = """\
usage: ./run COMMAND [ARGUMENT...]

  demo [--data DIR] [--epochs N]   train a convnet, then have PyTorch confirm its last step
  test                             run the C++ tests and the comparisons with PyTorch
  test cpp [CTEST OPTION...]       only the C++ tests
  test python [PYTEST OPTION...]   only the comparisons and the checker's tests
  test packaging [PYTEST OPTION...]  build outside projects against the library (slow)
  bench [--help]                   time training beside PyTorch
  zoo [--help]                     plant faults and score the checker
  gguf [--help]                    score the checker on correct and faulty GGUF files
  gpu [--help]                     test and time the CUDA back end, and write one report
  build [TARGET...]                build the tests and examples into build/bin
  headers [--share X] [HEADER...]  compile each header alone, and link every public template
  reference [FOLDER]               write the API reference, by default into build/reference

What is missing of Eigen, zlib, libjpeg-turbo, libpng, Catch2 and PyTorch is set up in .deps.
PYTHON=... picks the interpreter and CXX=... the compiler; docs/install.md has the other settings.
"""
TEST_MODULES = ["pytest", "xdist", "pybind11", "expecttest", "onnx", "onnxruntime"]
MODEL_PACKAGES = ["timm", "transformers"]
LLAMA_CPP = "llama.cpp=9222=cpu_*"


def build(targets: list[str], folder: Path = BUILD, **settings: str) -> None:
    """Configures `folder` with these TINYTENSOR_ settings, and builds the targets or else all."""
    say(f"Building {', '.join(targets) or 'the tests and examples'} in {folder}")
    options = [f"-DTINYTENSOR_{name}={value}" for name, value in settings.items()]
    if shutil.which("ninja") and not (folder / "CMakeCache.txt").exists():
        options += ["-G", "Ninja"]
    options += shlex.split(os.environ.get("CMAKE_ARGS", ""))
    call("cmake", "-S", ROOT, "-B", folder, *options, quiet=True)
    selection = ["--target", *targets] if targets else []
    call("cmake", "--build", folder, "--parallel", str(jobs()), *selection)
    os.environ["TINYTENSOR_BIN"] = str(folder / "bin")


def build_tests(targets: list[str]) -> str:
    """Builds targets that may be tests or examples, and returns the Python that checks them."""
    provide_libraries(list(CPP_PACKAGES))
    python = provide_python([*TEST_MODULES, "gguf", "tensorboard"], MODEL_PACKAGES)
    build(targets, BUILD_TESTS="ON", BUILD_EXAMPLES="ON", PYTHON=python)
    return python


def run_demo(arguments: list[str]) -> None:
    provide_libraries(["eigen", "zlib"])
    python = provide_python([])
    build(["demo"], BUILD_EXAMPLES="ON")
    script = ROOT / "generated/test.py"
    call(BUILD / "bin/demo", "--script", script, *arguments)
    say(f"Checking the trained network with PyTorch: {python} {script}")
    call(python, script)


def run_ctest(options: list[str]) -> None:
    say("Running the C++ tests")
    checks = ["--output-on-failure", "--no-tests=error"]
    call("ctest", "--test-dir", BUILD, "--parallel", str(jobs()), *checks, *options)


def run_pytest(python: str, options: list[str]) -> None:
    say(f"Running pytest with {python}")
    workers = ["-n", str(min(jobs(), 8)), "--dist=loadfile"] if jobs() > 1 else []
    call(python, "-m", "pytest", *workers, *options, cwd=ROOT)


def run_tests(arguments: list[str]) -> None:
    part, options = arguments[:1], arguments[1:]
    if part == ["cpp"]:
        build_tests(["tinytensor_tests"])
        run_ctest(options)
    elif part == ["python"]:
        run_pytest(build_tests([]), options)
    elif part == ["packaging"]:
        provide_libraries(["eigen", "zlib"])
        python = provide_python([*TEST_MODULES, "setuptools", "wheel"])
        build(["tinytensor_compiled"], BUILD_EXAMPLES="ON")
        run_pytest(python, ["tests/packaging", "--dist=load", *options])
    elif part:
        raise Failure(f"test takes cpp, python or packaging, not {part[0]}", 2)
    else:
        python = build_tests([])
        run_ctest([])
        run_pytest(python, [])


def run_benchmarks(arguments: list[str]) -> None:
    provide_libraries(["eigen"])
    add_to_search_path("PYTHONPATH", ROOT / "python")
    add_to_search_path("PYTHONPATH", ROOT)
    call(provide_python(["onnx", "onnxruntime"]), "-m", "benchmarks.run", *arguments)


def run_zoo(arguments: list[str]) -> None:
    python = build_tests(["zoo"])
    add_to_search_path("PYTHONPATH", ROOT / "python")
    add_to_search_path("PYTHONPATH", ROOT)
    call(python, "-m", "zoo.run", *arguments)


def run_gguf(arguments: list[str]) -> None:
    python = provide_python(["gguf"], MODEL_PACKAGES)
    if "TINYTENSOR_LLAMA_CPP" not in os.environ and not shutil.which("llama-quantize"):
        conda_install(DEPENDENCIES / "llama-cpp", [LLAMA_CPP])
        os.environ["TINYTENSOR_LLAMA_CPP"] = str(DEPENDENCIES / "llama-cpp")
    add_to_search_path("PYTHONPATH", ROOT / "python")
    call(python, ROOT / "tests/python/gguf_scores.py", *arguments)


def run_with_libclang(module: str, arguments: list[str]) -> None:
    provide_libraries(["eigen"])
    folder = use_extra_packages(sys.executable)
    if missing_modules(sys.executable, ["clang"]):
        pip_install(sys.executable, folder, ["clang"])
    add_to_search_path("PYTHONPATH", ROOT)
    call(sys.executable, "-m", module, *arguments)


def run_reference(arguments: list[str]) -> None:
    run_with_libclang("scripts.reference", arguments)


def run_headers(arguments: list[str]) -> None:
    provide_libraries(["eigen", "zlib"])
    build(["tinytensor_compiled"], BUILD_EXAMPLES="ON")
    library = BUILD / "libtinytensor_compiled.a"
    run_with_libclang("scripts.headers", ["--library", str(library), *arguments])


COMMANDS = {
    "demo": run_demo,
    "test": run_tests,
    "bench": run_benchmarks,
    "zoo": run_zoo,
    "gguf": run_gguf,
    "gpu": run_gpu,
    "build": build_tests,
    "headers": run_headers,
    "reference": run_reference,
}


def main(arguments: list[str]) -> int:
    wants_help = arguments[-1:] in (["-h"], ["--help"], ["help"])
    if wants_help and arguments[0] not in ("bench", "gguf", "gpu", "zoo"):
        print(USAGE, end="")
        return 0
    if not arguments or arguments[0] not in COMMANDS:
        print(USAGE, end="", file=sys.stderr)
        return 2
    try:
        COMMANDS[arguments[0]](arguments[1:])
    except Failure as failure:
        print(f"run: {failure}", file=sys.stderr)
        return failure.status
    except KeyboardInterrupt:
        return 130
    return 0
