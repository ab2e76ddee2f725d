"""Mixed precision: the ops against torch.autocast, and the check of their graphs."""

import importlib.util
import json
import shutil
from pathlib import Path

import pytest
import torch
from tinytensor_check import check_script


def test_some_samples_of_each_op_agree(missing):
    """tests/python/autocast_oracle.py runs them all."""
    if not importlib.util.find_spec("tinytensor_oracle"):
        missing("the oracle module is not built; ./run build makes it")
    ours = importlib.import_module("autocast_oracle")
    results = {name: ours.check(name, most=3) for name in ours.names()}
    assert not {name: problems[0] for name, (_, problems) in results.items() if problems}
    assert sum(ran > 0 for ran, _ in results.values()) >= 250


@pytest.fixture(scope="module")
def graphs(run_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("autocast")
    run_program("autocast_graphs", folder)
    return folder


@pytest.mark.parametrize("name", ["decoder", "images"])
def test_a_right_graph_passes(graphs, name):
    verdict = check_script(graphs / f"{name}.py")
    assert (verdict.status, verdict.warnings) == ("pass", [])


@pytest.mark.parametrize("isa", ["", "avx512bf16", "bf16model"])
def test_products_pass_however_they_are_multiplied(run_program, tmp_path, isa):
    """The bfloat16 instruction flushes subnormal numbers, and the bound is the same for it."""
    cpu = Path("/proc/cpuinfo")
    if isa == "avx512bf16" and not (cpu.exists() and "avx512_bf16" in cpu.read_text()):
        pytest.skip("this processor has no avx512bf16")
    run_program("autocast_graphs", tmp_path, env={"TINYTENSOR_ISA": isa})
    verdict = check_script(tmp_path / "products.py")
    assert (verdict.status, verdict.warnings) == ("pass", [])
    for name in ("subnormal_terms", "subnormal_factors"):
        verdict = check_script(tmp_path / f"{name}.py")
        # Subnormal numbers have so few digits that their check must be called coarse.
        kinds = {warning.kind for warning in verdict.warnings}
        assert (verdict.status, kinds) == ("pass", {"coarse"}), name


def test_the_guard_does_not_change_the_record(graphs):
    inside, outside = (graphs / f"{name}.safetensors" for name in ("decoder_inside", "decoder"))
    assert inside.read_bytes() == outside.read_bytes()


@pytest.mark.parametrize(("key", "phase"), [("hidden", "forward"), ("hidden.grad", "backward")])
def test_a_fault_of_two_steps_fails(graphs, tmp_path, key, phase):
    script = shutil.copy(graphs / "decoder.py", tmp_path)
    data = bytearray((graphs / "decoder.safetensors").read_bytes())
    length = int.from_bytes(data[:8], "little")
    entry = json.loads(data[8 : 8 + length])[key]
    assert entry["dtype"] == "BF16"
    first, end = (8 + length + offset for offset in entry["data_offsets"])
    bits = torch.frombuffer(data, dtype=torch.int16, count=(end - first) // 2, offset=first)
    bits[bits.view(torch.bfloat16).abs().argmax()] += 2
    (tmp_path / "decoder.safetensors").write_bytes(data)
    blamed = {(each.node, each.phase) for each in check_script(script).failures}
    assert ("hidden" if phase == "forward" else "active", phase) in blamed
