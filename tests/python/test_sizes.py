"""Records and checks grow in proportion to a loop's steps, and hold little at any one time."""

import json
import weakref
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tinytensor_check import check_script
from tinytensor_check._sources.script import drift
from tinytensor_check._sources.script.tensor_file import TensorFile
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# With fewer steps, what does not grow with them would hide what grows too fast.
STEPS = {"select": 12, "scattered": 12, "slice": 12, "split": 12, "joined": 6, "lstm": 3, "gru": 3}


class Work(TorchDispatchMode):
    """Counts the elements that PyTorch's primitives read and write. A view moves none."""

    def __init__(self):
        super().__init__()
        self.elements = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            tensors = [x for x in tree_leaves((args, result)) if torch.is_tensor(x)]
            self.elements += sum(x.numel() for x in tensors if not x.is_meta)
        return result


@pytest.fixture(scope="module")
def record(run_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("loops")

    def write(name, steps):
        run_program("long_loops", steps, name, cwd=folder)
        return folder / f"{name}_{steps}.py"

    return write


@pytest.mark.parametrize("name", STEPS)
def test_ten_times_the_steps_take_at_most_twelve_times_the_bytes(record, name):
    scripts = [record(name, steps) for steps in (30, 300)]
    short, long = (each.with_suffix(".safetensors").stat().st_size for each in scripts)
    assert 5 * short < long <= 12 * short


@pytest.mark.parametrize("name", STEPS)
def test_ten_times_the_steps_take_at_most_twelve_times_the_work(record, name):
    counts = []
    for steps in (STEPS[name], 10 * STEPS[name]):
        script = record(name, steps)
        with Work() as work:
            verdict = check_script(script, strict=True)
        assert verdict.passed, str(verdict)
        assert 0 < verdict.drift < 1e-4
        counts.append(work.elements)
    assert 4 * counts[0] < counts[1] <= 12 * counts[0]


@pytest.mark.parametrize("name", ["scattered", "joined", "cell"])
def test_the_replay_finds_the_same_drift_in_stretches_and_holds_less(record, name, monkeypatch):
    script = record(name, 12)
    compute, alive, most = drift.Replay._compute, weakref.WeakSet(), []

    def counting(self, check):
        value, pullback = compute(self, check)
        alive.add(value.untyped_storage())
        most[-1] = max(most[-1], len(alive))
        return value, pullback

    monkeypatch.setattr(drift.Replay, "_compute", counting)
    drifts = []
    for elements in (2**25, 2**14):
        monkeypatch.setattr(drift, "STRETCH_ELEMENTS", elements)
        most.append(0)
        drifts.append(check_script(script).drift)
    assert drifts[0] == drifts[1] > 0
    assert most[1] < 0.7 * most[0]


def test_a_transposed_weight_is_stored_once(record):
    path = record("joined", 12).with_suffix(".safetensors")
    with safe_open(path, "pt") as file:
        views = json.loads(file.metadata()["graph"])["views"]
    turned = [views[f"transpose_{step}"] for step in range(1, 13)]
    assert turned == [{"of": "weight", "shape": [32, 32], "strides": [1, 32], "offset": 0}] * 12
    large = [x.numpy().tobytes() for x in load_file(path).values() if x.nbytes >= 4096]
    assert len(set(large)) == len(large) > 12


def test_only_the_tensors_in_use_and_a_few_more_are_mapped(tmp_path, missing):
    maps, path = Path("/proc/self/maps"), tmp_path / "large.safetensors"
    if not maps.exists():
        missing("listing a process's mappings needs Linux's /proc")
    save_file({str(i): torch.full((2**15,), float(i)) for i in range(300)}, path)
    file = TensorFile(path)
    file.define({}, {})
    held = [file.strided(str(i)) for i in range(300)]
    assert [each[-1].item() for each in held] == list(range(300))
    assert 0 < maps.read_text().count(str(path)) <= 64
    del held
    for i in range(300):
        assert file.strided(str(i))[0] == i
    assert 0 < maps.read_text().count(str(path)) <= 8
    del file
    assert str(path) not in maps.read_text()
