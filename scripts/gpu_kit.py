"""Gathers what a GPU machine with no network may lack, and puts it to use there."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

from scripts.dependencies import (
    eigen_include_folder,
    missing_modules,
    provide_libraries,
    provide_python,
)
from scripts.shell import DEPENDENCIES, Failure, add_to_search_path, call, say

KIT = DEPENDENCIES / "gpu-kit"
MODULES = ["pytest", "xdist", "expecttest", "safetensors", "pybind11"]
# The last two are what pytest needs on Python 3.10, the oldest that the wheels are chosen for.
PACKAGES = ["pytest", "pytest-xdist", "expecttest", "safetensors", "pybind11"]
PACKAGES += ["exceptiongroup", "tomli"]
LIST_WHEELS = """\
import importlib.util
wheels = importlib.util.find_spec("nvidia")
print(*(wheels.submodule_search_locations if wheels else []), sep="\\n")
"""
EIGEN_PACKAGE = """\
add_library(Eigen3::Eigen INTERFACE IMPORTED)
target_include_directories(Eigen3::Eigen INTERFACE ${CMAKE_CURRENT_LIST_DIR})
set(Eigen3_VERSION 3.4)  # or later
"""


def gather() -> None:
    provide_libraries(["eigen"])
    python = provide_python(["pip"])
    say(f"Gathering Eigen and {', '.join(PACKAGES)} in {KIT}")
    partial = KIT.with_name(KIT.name + ".partial")
    shutil.rmtree(partial, ignore_errors=True)
    for part in ("Eigen", "unsupported"):
        shutil.copytree(Path(eigen_include_folder(), part), partial / "eigen3" / part)
    (partial / "eigen3/Eigen3Config.cmake").write_text(EIGEN_PACKAGE)
    wheels = ["--only-binary=:all:", "--python-version=3.10", "--no-compile", *PACKAGES]
    call(python, "-m", "pip", "install", "--target", partial / "python", *wheels, quiet=True)
    shutil.rmtree(KIT, ignore_errors=True)
    partial.rename(KIT)
    size = sum(file.stat().st_size for file in KIT.rglob("*") if file.is_file())
    say(f"Copy that folder ({size / 2**20:.0f} MiB) with the sources, then run ./run gpu there")


def use_kit() -> str:
    """Returns a Python that can run the tests. Installs nothing, so it needs no network."""
    requested = os.environ.get("PYTHON") or sys.executable
    python = os.path.abspath(shutil.which(requested) or requested)
    if lacking := missing_modules(python, ["torch", "numpy"]):
        raise Failure(f"{python} has no {', '.join(lacking)}; name one that has with PYTHON=...")
    if KIT.exists():
        add_to_search_path("CMAKE_PREFIX_PATH", KIT)
        if missing_modules(python, MODULES):
            add_to_search_path("PYTHONPATH", KIT / "python")
    if lacking := missing_modules(python, MODULES):
        raise Failure(
            f"{python} has no {', '.join(lacking)}; run ./run gpu --gather on a machine with a "
            f"network, and copy {KIT} here"
        )
    return python


def offer_wheels(python: str, prefix: Path) -> list[str]:
    """Settings that let CMake fall back on the cuBLAS and NCCL that pip installed for PyTorch.

    The wheels lack the unversioned names that a linker asks for, and hold other headers that would
    clash with the toolkit's. So `prefix` gets links to the two libraries' files alone.
    """
    shutil.rmtree(prefix, ignore_errors=True)
    libraries, headers = prefix / "lib", prefix / "include"
    libraries.mkdir(parents=True)
    headers.mkdir()
    folders = subprocess.check_output([python, "-c", LIST_WHEELS], text=True).splitlines()
    links: dict[Path, Path] = {}
    for folder in map(Path, filter(None, folders)):
        for name in ("cublas", "nccl"):
            for header in folder.glob(f"*/include/{name}*.h"):
                links[headers / header.name] = header
            for library in folder.glob(f"*/lib/lib{name}*.so.*"):
                links[libraries / library.name] = library
                links[libraries / library.stem] = library
    for link, target in links.items():
        link.symlink_to(target)
    add_to_search_path("CPLUS_INCLUDE_PATH", headers)
    return [f"-DCMAKE_SYSTEM_PREFIX_PATH={prefix}"]
