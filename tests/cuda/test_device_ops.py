"""The CPU's op tests, on the device.

Every case always runs, so a kernel that the back end's table lacks fails here.
TINYTENSOR_OP_CASES=N has PyTorch check only a seeded choice of N.
"""

import os
import random

import pytest

from tests.python.test_op_cases import assert_all_pass

SUBSET = int(os.environ.get("TINYTENSOR_OP_CASES", "0"))


def check(folder, at_least, share=1.0, allow_non_finite=False):
    records = sorted(folder.glob("*.safetensors"))
    assert len(records) >= at_least
    kept = min(len(records), round(SUBSET * share) or len(records))
    for record in random.Random(str(folder.name)).sample(records, len(records) - kept):
        record.unlink()
        record.with_suffix(".py").unlink()
    assert_all_pass(folder, kept, allow_non_finite)


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_every_op(run_program, tmp_path, dtype):
    run_program("op_cases", "ops", dtype, tmp_path, "cuda")
    check(tmp_path / "finite", 500)
    check(tmp_path / "non_finite", 70, 0.2, allow_non_finite=True)


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_random_graphs(run_program, tmp_path, dtype):
    run_program("op_cases", "graphs", dtype, tmp_path, "cuda")
    check(tmp_path, 100, 0.05)


def test_narrow_types(run_program, tmp_path):
    run_program("narrow_graphs", tmp_path, "cuda")
    assert_all_pass(tmp_path, 5, False)
