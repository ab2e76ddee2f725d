"""A step of each benchmark workload passes generate_test. On the simulator the batch is small."""

import os
from contextlib import closing

import pytest
import tinytensor_check
import torch

from benchmarks.gpu import REHEARSAL_BATCH, SMALL
from benchmarks.trainers import Start, TinytensorTrainer
from scripts.shell import jobs

SIMULATED = os.environ.get("TINYTENSOR_DEVICE_TESTS") == "simulator"


@pytest.mark.parametrize("name", SMALL)
def test_a_step_passes(bin_dir, tmp_path, name):
    start = Start.of(name, tmp_path, REHEARSAL_BATCH if SIMULATED else None)
    with closing(TinytensorTrainer(bin_dir / f"bench_{name}", start, 1)) as trainer:
        trainer.train(1)
        trainer.request(0)
    torch.set_num_threads(max(jobs() // 4, 1))
    verdict = tinytensor_check.check_script(tmp_path / "test.py")
    assert verdict.passed, str(verdict)
