"""Probes find what a batch hides, and leave correct kernels alone (docs/probes.md)."""

import json

import pytest
import tinytensor_check
import torch
from safetensors import safe_open


@pytest.fixture(scope="module")
def folder(run_program, tmp_path_factory):
    path = tmp_path_factory.mktemp("probes")
    run_program("probe_cases", path)
    return path


@pytest.fixture(scope="module")
def verdicts(folder):
    return tinytensor_check.check_folder(folder)


@pytest.fixture(scope="module")
def calls(folder):
    """calls(name) is the record's node for each call of the op "kernel"."""

    def read(name):
        with safe_open(folder / f"{name}.safetensors", "pt") as record:
            nodes = json.loads(record.metadata()["graph"])["nodes"]
        return [node for node in nodes if node["op"] == "kernel"]

    return read


def drawn_inputs(folder, calls, name):
    with safe_open(folder / f"{name}.safetensors", "pt") as record:
        keys = {key for probe in calls(name)[0]["probes"] for key in probe["inputs"].values()}
        return [record.get_tensor(key) for key in keys]


@pytest.mark.parametrize(
    "name",
    [
        *("softmax", "attention_in_its_range", "length", "layer_norm"),
        *("loss", "loss_that_would_crash", "loss_that_would_stray", "soft_targets"),
        *("half_product", "half_swiglu", "long_attention", "rough_rsqrt", "cubic_exp"),
        *("eight_bits", "indices", "equal_indices", "positions", "first_positions", "mask"),
        *("mask_of_ones", "infinite_mask", "finite_mask", "nibbles", "tables", "first_tables"),
        *("positive", "decay", "shared_preamble", "many_shapes", "hidden_row"),
    ],
)
def test_a_correct_kernel_passes_with_its_probes(verdicts, name):
    verdict = verdicts[name]
    assert (verdict.passed, verdict.warnings) == (True, []), str(verdict)
    assert verdict.counts.probes >= 5


def test_a_ranking_may_break_ties_its_own_way(verdicts):
    assert verdicts["routing"].passed, str(verdicts["routing"])
    assert verdicts["routing"].counts.probes >= 3


@pytest.mark.parametrize(
    ("name", "phase", "probe"),
    [
        ("leading_infinity", "forward", "-inf at the start of input 0"),
        ("empty_row", "forward", "-inf in a whole row of input 0"),
        ("maximum_from_zero", "forward", "offset -1000"),
        ("ignored_rows_counted", "forward", "ignored labels"),
        ("named_rows_counted", "forward", "ignored labels"),
        ("zero_norm", "backward", "zero rows"),
        ("gain_squared", "forward", "scale 1"),
        ("bias_dropped", "forward", "scale 1"),
        ("ones_dropped", "forward", "other constants"),
        ("scalar_dropped", "forward", "other constants"),
        ("last_of_ties", "forward", "signs"),
        ("attention_without_its_range", "forward", "scale 100"),
        ("loss_without_its_range", "forward", "scale 100"),
    ],
)
def test_a_probe_finds_what_the_batch_hides(verdicts, name, phase, probe):
    (failure,) = verdicts[name].failures
    assert (failure.op, failure.phase) == ("kernel", phase)
    assert f"on a probe ({probe})" in failure.message


@pytest.mark.parametrize(
    ("name", "phase"),
    [
        ("zero_norm_in_the_batch", "backward"),
        ("last_key_dropped", "forward"),
        ("rough_rsqrt_undeclared", "forward"),
        ("cubic_exp_undeclared", "forward"),
        ("eight_bits_undeclared", "forward"),
    ],
)
def test_a_fault_is_blamed(verdicts, name, phase):
    assert [(each.op, each.phase) for each in verdicts[name].failures] == [("kernel", phase)]


@pytest.mark.parametrize(
    ("name", "words"),
    [("throws", ["scale 100", "too large"]), ("loss_that_crashes", ["crashed on the label -1"])],
)
def test_a_refused_probe_is_reported(verdicts, name, words):
    assert verdicts[name].passed, str(verdicts[name])
    assert all(word in str(verdicts[name]) for word in words), str(verdicts[name])


def test_probes_stay_in_the_declared_range(folder, calls):
    peak = max(each.abs().max() for each in drawn_inputs(folder, calls, "attention_in_its_range"))
    assert 9 < peak <= 10


@pytest.mark.parametrize(
    ("name", "dtype"), [("half_product", torch.half), ("long_attention", torch.bfloat16)]
)
def test_probes_are_exact_in_the_declared_format(folder, calls, name, dtype):
    inputs = drawn_inputs(folder, calls, name)
    assert len(inputs) > 10
    assert all(torch.equal(each, each.to(dtype).float()) for each in inputs)


def test_probes_share_their_inputs(calls):
    probes = {each["kind"]: each["inputs"] for each in calls("half_product")[0]["probes"]}
    a, b = calls("half_product")[0]["inputs"]
    assert probes["offset 24"][b] == probes["scale 1"][b]
    assert probes["offset 24"][a] != probes["scale 1"][a]
    assert all(len(each["inputs"]) == 1 for each in calls("indices")[0]["probes"])


def test_many_shapes_of_one_op_get_a_bounded_number_of_probes(calls):
    counts = [len(node.get("probes", [])) for node in calls("many_shapes")]
    assert len(counts) == 100
    assert max(counts) <= 16
    assert sum(counts) < 250
    assert counts[63] > 0  # twice as large as any before it
