"""Safetensors files pass between Python and C++, and checkpoints resume a run exactly."""

import shlex
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.testing import assert_close


def assert_same(ours, theirs):
    assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


def test_every_type_passes_through(run_program, tmp_path):
    every_half = torch.arange(-(2**15), 2**15, dtype=torch.int16)
    whole = [torch.int8, torch.int16, torch.int32, torch.uint8, torch.uint16, torch.uint32]
    kept = {
        "float": torch.randn(2, 3, 4),
        "double": torch.randn(5, dtype=torch.double),
        "long": torch.tensor([-(2**63), 2**63 - 1]),
        "bool": torch.tensor([True, False, True]),
        "rank 0": torch.tensor(1.5),
        "empty": torch.zeros(3, 0),
        'a "name"\\\n\x01 é € 😀': torch.ones(1),
        "": torch.ones(2),
    }
    halves = {str(t): every_half.clone().view(t) for t in (torch.float16, torch.bfloat16)}
    narrow = {str(t): torch.tensor([torch.iinfo(t).min, torch.iinfo(t).max]).to(t) for t in whole}
    metadata = {"format": "pt", "note\n": '"é"'}
    save_file(kept | halves | narrow, tmp_path / "in", metadata)
    run_program("training", "copy", "in", "out", cwd=tmp_path)

    copied = load_file(tmp_path / "out")
    held = (torch.int32, torch.int8, torch.uint8)
    widened = halves | {k: v if v.dtype in held else v.long() for k, v in narrow.items()}
    assert_same(copied, kept | widened)
    assert torch.equal(copied["torch.float16"].signbit(), every_half < 0)
    with safe_open(tmp_path / "out", "pt") as file:
        assert file.metadata() == metadata


@pytest.mark.parametrize(
    ("stored", "name"),
    [("E4M3", "e4m3fn"), ("E5M2", "e5m2"), ("E8M0", "e8m0fnu")]
    + [(f"{bits}FNUZ", f"{bits.lower()}fnuz") for bits in ("E4M3", "E5M2")],
)
def test_every_8_bit_float_loads_exactly(run_program, tmp_path, stored, name):
    # Written here, since older releases of safetensors lack some of these types.
    header = f'{{"x":{{"dtype":"F8_{stored}","shape":[256],"data_offsets":[0,256]}}}}'.encode()
    (tmp_path / "in").write_bytes(len(header).to_bytes(8, "little") + header + bytes(range(256)))
    run_program("training", "copy", "in", "out", cwd=tmp_path)
    got = load_file(tmp_path / "out")["x"]
    wanted = torch.arange(256).byte().view(getattr(torch, f"float8_{name}")).float()
    assert got.dtype == torch.bfloat16
    torch.testing.assert_close(got.float(), wanted, rtol=0, atol=0, equal_nan=True)
    assert ((got.signbit() == wanted.signbit()) | wanted.isnan()).all()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_is_recognised(run_program, tmp_path, zipped):
    weight = torch.randn(2, 3)
    state = {"weight": weight, "tied": weight.T}
    torch.save(state, tmp_path / "IN.pt", _use_new_zipfile_serialization=zipped)
    result = run_program("training", "copy", "IN.pt", "out", cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert "torch.save" in result.stderr
    if zipped:
        advice = shlex.split(result.stderr.splitlines()[-1])
        subprocess.run([sys.executable, *advice[1:]], cwd=tmp_path, check=True)
        assert_same(load_file(tmp_path / "OUT.safetensors"), state)


def test_a_resumed_run_gives_the_same_bits(run_program, tmp_path):
    run_program("training", "train", "whole", 100, 1, cwd=tmp_path)
    run_program("training", "train", "resumed", 50, 1, cwd=tmp_path)
    half_way = load_file(tmp_path / "resumed")
    run_program("training", "train", "resumed", 100, 2, cwd=tmp_path)
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()

    whole = load_file(tmp_path / "whole")
    assert whole["model.1.num_batches_tracked"] == 100
    assert whole["random.offset"] > half_way["random.offset"], "dropout drew nothing"
    assert half_way["loader.state"][-1] != 0, "the stop was not in the middle of an epoch"


def test_a_version_1_checkpoint_still_loads(run_program, source_dir, tmp_path):
    fixture = source_dir / "tests/fixtures/checkpoint_v1.safetensors"
    shutil.copy(fixture, tmp_path / "run")
    run_program("training", "train", "run", 0, 5, cwd=tmp_path)
    assert_same(load_file(tmp_path / "run"), load_file(fixture))
    run_program("training", "train", "run", 4, 5, cwd=tmp_path)
    assert load_file(tmp_path / "run")["optimizer.state.0.step"] == 4


def test_a_killed_save_leaves_the_old_file_whole(run_program, tmp_path):
    run_program("training", "train", "run", 3, 1, cwd=tmp_path)
    before = (tmp_path / "run").read_bytes()
    result = run_program("training", "train-and-be-killed", "run", 6, 1, cwd=tmp_path, check=False)
    assert result.returncode == -signal.SIGKILL
    assert (tmp_path / "run").read_bytes() == before
    run_program("training", "train", "run", 6, 1, cwd=tmp_path)
    assert load_file(tmp_path / "run")["number.value"] == 6


def test_a_save_that_runs_out_of_room_leaves_only_the_old_file(run_program, tmp_path):
    run_program("training", "train", "run", 3, 1, cwd=tmp_path)
    before = (tmp_path / "run").read_bytes()
    result = run_program("training", "train-without-room", "run", 6, 1, cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert 'cannot write "run"' in result.stderr
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("run", before)]
