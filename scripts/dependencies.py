"""Finds the libraries and the Python that a command needs, and sets up the missing ones."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from scripts.shell import DEPENDENCIES, ROOT, Failure, add_to_search_path, call, say

CPP_PACKAGES = {
    "eigen": "eigen>=3.4,<6",
    "zlib": "zlib",
    "libjpeg-turbo": "libjpeg-turbo",
    "libpng": "libpng",
    "catch2": "catch2=3",
}
# From conda-forge, because PyPI's PyTorch for Linux brings gigabytes of CUDA with it.
PYTORCH_PACKAGES = ["python=3.12", "pytorch-cpu=2.13", "numpy", "safetensors", "pip"]
# Later releases of onnx leave the converted models out of their test suite.
PIP_NAMES = {
    "xdist": "pytest-xdist",
    "onnx": "onnx==1.21.*",
    "rattler": "py-rattler>=0.15,<1",
    "clang": "libclang==18.1.1",
}


def missing_modules(python: str, modules: list[str]) -> list[str]:
    code = (
        "import importlib.util as u, sys; print(*(m for m in sys.argv[1:] if not u.find_spec(m)))"
    )
    try:
        return subprocess.check_output([python, "-c", code, *modules], text=True).split()
    except (OSError, subprocess.CalledProcessError) as error:
        raise Failure(f"cannot run the Python interpreter {python}: {error}") from error


def pip_install(python: str, folder: Path, modules: list[str]) -> None:
    names = [PIP_NAMES.get(module, module) for module in modules]
    say(f"Installing {', '.join(names)} from PyPI into {folder}")
    call(python, "-m", "pip", "install", "--upgrade", "--target", folder, *names, quiet=True)


def conda_install(prefix: Path, packages: list[str]) -> None:
    """Makes `prefix` hold these conda-forge packages. An interrupted install starts again."""
    done = prefix / "installed.txt"
    if done.exists() and set(packages) <= set(done.read_text().split()):
        return
    say(f"Installing {', '.join(packages)} from conda-forge into {prefix}")
    shutil.rmtree(prefix, ignore_errors=True)
    client = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if client:
        channel = ["--override-channels", "--channel", "conda-forge"]
        call(client, "create", "--yes", "--prefix", prefix, *channel, *packages, quiet=True)
    else:
        library = DEPENDENCIES / f"rattler-{sys.implementation.cache_tag}"
        if not (library / "rattler").exists():
            if missing_modules(sys.executable, ["pip"]):
                raise Failure(
                    f"setting up {', '.join(packages)} needs pip or conda, and {sys.executable} "
                    "has no pip (on Debian and Ubuntu: apt install python3-pip)"
                )
            pip_install(sys.executable, library, ["rattler"])
        script = ROOT / "scripts/conda_install.py"
        try:
            call(sys.executable, script, library, prefix, *packages)
        except Failure as failure:
            say(f"{failure}; trying once more")
            shutil.rmtree(prefix, ignore_errors=True)
            call(sys.executable, script, library, prefix, *packages)
    done.write_text("\n".join(packages) + "\n")


def probe(answer: str) -> list[str]:
    """Asks CMake what it finds, and returns the lines of one of cmake/probe's answers."""
    if not shutil.which("cmake"):
        raise Failure("CMake 3.20 or later is needed, and is not on the PATH")
    with tempfile.TemporaryDirectory() as folder:
        call("cmake", "-S", ROOT / "cmake/probe", "-B", folder, quiet=True)
        return Path(folder, answer).read_text().splitlines()


def eigen_include_folder() -> str:
    return probe("eigen.txt")[0]


def provide_libraries(names: list[str]) -> None:
    """Lets CMake find these C++ libraries, preferring the ones that the machine has."""
    missing = probe("missing.txt")
    for name in names:
        if name in missing:
            # A prefix each, so that one library does not hide the machine's copy of another.
            conda_install(DEPENDENCIES / name, [CPP_PACKAGES[name]])
            add_to_search_path("CMAKE_PREFIX_PATH", DEPENDENCIES / name)


def use_extra_packages(python: str) -> Path:
    """Puts on PYTHONPATH the folder for the packages that this interpreter lacks."""
    identity = python.encode() + subprocess.check_output([python, "--version"])
    folder = DEPENDENCIES / f"packages-{hashlib.sha256(identity).hexdigest()[:8]}"
    add_to_search_path("PYTHONPATH", folder)
    return folder


def provide_python(modules: list[str], beside_pytorch: Sequence[str] = ()) -> str:
    """Returns an interpreter that can import PyTorch and these modules, and changes none.

    `beside_pytorch` are packages that depend on it. They come only with a PyTorch that is set up
    here, since pip would bring a second one with them.
    """
    modules = ["numpy", "safetensors", *modules]
    requested = os.environ.get("PYTHON") or sys.executable
    python = os.path.abspath(shutil.which(requested) or requested)
    missing = missing_modules(python, ["torch", "pip", *modules])
    if "torch" in missing or ("pip" in missing and len(missing) > 1):
        lacking = "PyTorch" if "torch" in missing else ", ".join(missing)
        say(f"{python} has no {lacking}; using the Python in {DEPENDENCIES / 'python'}")
        conda_install(DEPENDENCIES / "python", [*PYTORCH_PACKAGES, *beside_pytorch])
        python = str(DEPENDENCIES / "python/bin/python")
    folder = use_extra_packages(python)
    missing = missing_modules(python, modules)
    if missing:
        pip_install(python, folder, missing)
    return python
