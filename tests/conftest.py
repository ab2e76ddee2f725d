"""Fixtures that let the tests find and run the built programs."""

import os
import random
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parent.parent
BIN = Path(os.environ.get("TINYTENSOR_BIN") or SOURCE / "build/bin").resolve()

# Test files already run side by side, one a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["TINYTENSOR_BIN"] = str(BIN)
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(SOURCE / "python"), os.environ.get("PYTHONPATH")])
)
sys.path.insert(0, str(BIN))


def pytest_addoption(parser):
    parser.addoption(
        "--quarter-of",
        action="append",
        default=[],
        metavar="TEXT",
        help="of each test with TEXT in its path or name, run a seeded quarter of the cases",
    )
    parser.addoption("--seed", default="0", help="draw another quarter")


def pytest_collection_modifyitems(config, items):
    cases = defaultdict(list)
    for item in items:
        test = item.nodeid.partition("[")[0]
        if any(text in test for text in config.getoption("quarter_of")):
            cases[test].append(item)
    draw = random.Random(config.getoption("seed"))
    left_out = {one for each in cases.values() for one in draw.sample(each, len(each) * 3 // 4)}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session")
def source_dir():
    return SOURCE


@pytest.fixture(scope="session")
def bin_dir():
    return BIN


@pytest.fixture(scope="session")
def missing():
    """missing(reason) skips a test that lacks a dependency; in CI it fails the test."""

    def report(reason):
        if os.environ.get("CI") == "true":
            pytest.fail(reason)
        pytest.skip(reason)

    return report


@pytest.fixture(scope="session")
def run_program(tmp_path_factory, missing):
    """Runs a built program, by default in a new folder. `env` adds to the environment."""

    def run(name, *arguments, cwd=None, check=True, env=None):
        if not (BIN / name).exists():
            missing(f"{BIN / name} is not built; ./run build makes it")
        result = subprocess.run(
            [BIN / name, *map(str, arguments)],
            cwd=cwd or tmp_path_factory.mktemp(name),
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=900,
        )
        if check and result.returncode != 0:
            pytest.fail(f"{name} ended with {result.returncode}\n{result.stdout}\n{result.stderr}")
        return result

    return run


@pytest.fixture(scope="session")
def gcc(tmp_path_factory, missing):
    """gcc(root, arguments...) runs g++ in a source tree, with its include/ and with Eigen."""
    for tool in ("g++", "cmake"):
        if not shutil.which(tool):
            missing(f"{tool} is not installed")
    probe = tmp_path_factory.mktemp("probe")
    subprocess.run(
        ["cmake", "-S", SOURCE / "cmake/probe", "-B", probe], check=True, capture_output=True
    )
    eigen = (probe / "eigen.txt").read_text().strip()
    command = ["g++", "-std=c++20", "-Wall", "-Wextra", "-Werror", "-Iinclude", "-isystem", eigen]

    def run(root, *arguments):
        done = subprocess.run([*command, *arguments], cwd=root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run
