"""`diff --onnx` on the example C engine: as it is, and with faults planted in its source."""

import subprocess
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pytest
import torch
from porting import SOURCE, assert_clean, build_c, diff
from safetensors.torch import save_file
from tinytensor_check._sources.traces.readers import read_trace

from benchmarks import iresnet
from examples.c_engine.prepare import prepare

ENGINE = SOURCE / "examples/c_engine/engine.c"
NAMELESS = [('if (layer) snprintf(name, sizeof name, "%s%s", block, layer);', "")]
FIRST, SECOND, THIRD = (f"/stages/stages.{b[0]}/stages.{b}" for b in ("0.0", "0.1", "1.0"))


class Fault(NamedTuple):
    old: str
    new: str
    node: str
    cause: str  # from whole tensors
    summary_cause: str | None = "unknown"  # None where summaries cannot show the fault
    alone: bool = True  # whether the fault is in one place only


def named(old, new, node, cause, alone=True):
    """A fault whose cause summaries show too."""
    return Fault(old, new, node, cause, cause, alone)


FAULTS = {
    "the shortcut's convolution reads the wrong buffer": named(
        "convolve(x, hidden, outputs, 1, stride);",
        "convolve(outputs > 8 ? normed : x, hidden, outputs, 1, stride);",
        f"{THIRD}/downsample/downsample.0/Conv",
        "wrong input: this Conv read",
    ),
    "the shortcut is taken after the norm": named(
        "const Image* shortcut = x;",
        "const Image* shortcut = normed;",
        f"{SECOND}/Add",
        "wrong input: this Add read",
    ),
    "the shortcut is not added": named(
        "add(branch, shortcut, x);",
        "if (stride == 1) memset(x->data, 0, 4 * count(x));\n add(branch, shortcut, x);",
        f"{SECOND}/Add",
        "skipped op",
    ),
    "an activation is left out": named(
        "  prelu(hidden);",
        "if (stride == 1) take(outputs); else prelu(hidden);",
        f"{SECOND}/prelu/PRelu",
        "skipped op",
    ),
    "the flatten keeps the channels last": named(
        "i % x->channels * pixels + i / x->channels]", "i]", "/Flatten", "wrong flatten order"
    ),
    "the last weights are transposed": named(
        "weight[f * size + i % x->channels * pixels + i / x->channels]",
        "weight[(i % x->channels * pixels + i / x->channels) * features + f]",
        "/fc/Gemm",
        "transposed weights: 'fc.weight'",
    ),
    "the kernels are read as OHWI": named(
        "weight[(o * inputs + i) * taps + tap]",
        "weight[(o * taps + tap) * inputs + i]",
        "/conv1/Conv",
        "transposed weights: 'conv1.weight', as OHWI",
        alone=False,
    ),
    "a norm's scale and shift are swapped": named(
        "float* weight = take(channels);\n  float* bias = take(channels);",
        "float* bias = take(channels);\n  float* weight = take(channels);",
        "/bn1/BatchNormalization",
        "swapped weights: this BatchNormalization read 'bn1.bias', 'bn1.weight'",
        alone=False,
    ),
    "the first slopes are used again": named(
        "const float* slope = take(x->channels);",
        "static const float* first; const float* slope = take(x->channels);"
        "if (!first) first = slope; if (x->side == 16) slope = first;",
        f"{FIRST}/prelu/PRelu",
        "swapped weights: this PRelu read",
    ),
    "the last bias is missing": named(
        "float sum = bias[f];", "float sum = 0;", "/fc/Gemm", "missing weights"
    ),
    "the kernels are flipped": Fault(
        "* taps + tap];", "* taps + taps - 1 - tap];", "/conv1/Conv", "flipped kernel", alone=False
    ),
    "the epsilon is Keras's": Fault(
        "EPSILON 1e-5f", "EPSILON 1e-3f", "/conv1/Conv", "another epsilon: about 0.001", None, False
    ),
    "a strided convolution pads at the end only": Fault(
        "pad = kernel / 2,",
        "pad = stride == 1 ? kernel / 2 : 0,",
        f"{FIRST}/conv2/Conv",
        "another padding",
        alone=False,
    ),
    "the right edge wraps round": Fault(
        "column < 0 || column >= x->side", "column < 0", "/conv1/Conv", "unknown", alone=False
    ),
    "an addition misses its last element": Fault(
        "i < count(a); ++i) sum->data",
        "i < count(a) - (a->side == 4); ++i) sum->data",
        f"{THIRD}/Add",
        "",
        None,
    ),
    "a root of a negative number": Fault(
        "sqrtf(variance[c] + EPSILON)",
        "sqrtf(variance[c] + EPSILON - 9 * (channels == 16 && c == 1))",
        f"{THIRD}/conv1/Conv",
        "",
        alone=False,
    ),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory, missing):
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        missing("onnx and onnxruntime are not installed")
    folder = tmp_path_factory.mktemp("model")
    network = iresnet.iresnet_small()
    prepare(network, folder)
    iresnet.export(network, iresnet.images(network), folder / "folded.onnx")
    return folder


def run_engine(model, folder, edits=(), flags=(), check=True):
    """Returns the trace of whole tensors, and that of summaries."""
    command = [build_c(ENGINE, folder, edits, flags), model / "model.bin", folder / "engine.trace"]
    with (folder / "engine.log").open("w") as log:
        subprocess.run(command, stdout=log, check=check)
    return folder / "engine.trace", folder / "engine.log"


@pytest.fixture(scope="module")
def correct(model, tmp_path_factory):
    return run_engine(model, tmp_path_factory.mktemp("correct"))


def against(model, file="model.onnx"):
    return "--onnx", model / file, "--input", model / "input.npy"


@pytest.mark.parametrize("file", ["model.onnx", "folded.onnx"])
@pytest.mark.parametrize(("edits", "flags"), [([], []), (NAMELESS, ["-O3", "-ffast-math"])])
def test_the_correct_engine_passes(model, tmp_path, file, edits, flags):
    whole, summaries = run_engine(model, tmp_path, edits, flags)
    for verdict in diff(whole, "--onnx", model / file), diff(summaries, *against(model, file)):
        assert_clean(verdict)
        assert {row["status"] for row in verdict["rows"]} == {"pass", "repeat"}
        assert verdict["rows"][-1]["tensor"] == "output"


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
@pytest.mark.parametrize("names", [[], NAMELESS], ids=["named", "nameless"])
def test_a_fault_is_named_first(model, tmp_path, fault, names):
    whole, summaries = run_engine(model, tmp_path, [(fault.old, fault.new), *names])
    first, *others = diff(whole, "--onnx", model / "model.onnx")["failures"]
    assert first["node"] == fault.node
    assert first["cause"].startswith(fault.cause)
    assert not (fault.alone and others)
    if names or fault.summary_cause is None:
        return
    first = diff(summaries, *against(model))["failures"][0]
    assert first["node"] == fault.node
    assert first["cause"].startswith(fault.summary_cause)


def test_the_report_says_which_buffer_was_read(model, tmp_path, capsys):
    fault = FAULTS["the shortcut's convolution reads the wrong buffer"]
    whole, _ = run_engine(model, tmp_path, [(fault.old, fault.new)])
    diff(whole, *against(model, "folded.onnx"), "--html", tmp_path / "page.html")
    cause = f"this Conv read 'stages.1.0.bn1', not '{SECOND}/Add_output_0'"
    printed = capsys.readouterr().out
    assert f"first divergence: '{fault.node}'" in printed
    assert cause in printed
    assert cause in (tmp_path / "page.html").read_text()


def test_a_crash_leaves_a_trace_that_shows_its_fault_but_never_passes(model, tmp_path):
    crash = ("gemm(&buffers[1], &buffers[2], design->features);", "_Exit(3);")
    verdict = diff(run_engine(model, tmp_path, [crash], check=False)[0], *against(model))
    assert "stops early" in verdict["error"]
    assert "no end mark" in verdict["error"]
    fault = FAULTS["the shortcut is taken after the norm"]
    whole, _ = run_engine(model, tmp_path, [crash, (fault.old, fault.new)], check=False)
    assert diff(whole, *against(model))["failures"][0]["node"] == fault.node


def test_no_beginning_of_a_trace_passes(model, correct, tmp_path):
    data, lines = correct[0].read_bytes(), correct[1].read_text().splitlines(keepends=True)
    beginnings = [data[:size] for size in (0, 5, 12, 20, 9000, len(data) - 16, len(data) - 1)]
    beginnings += ["".join(lines[:count]).encode() for count in range(len(lines))]
    beginnings.append("".join(lines).encode()[:-30])
    for beginning in beginnings:
        (tmp_path / "cut").write_bytes(beginning)
        assert diff(tmp_path / "cut", *against(model))["verdict"] == "error"


@pytest.mark.parametrize("line", [0, 1, 4, 8, 13, 25])
def test_a_summary_of_nan_fails_there(model, correct, tmp_path, line):
    lines = correct[1].read_text().splitlines()
    lines[line] = lines[line].split("norm")[0] + "norm nan first5 nan nan nan nan nan"
    (tmp_path / "log").write_text("\n".join(lines))
    verdict = diff(tmp_path / "log", *against(model))
    assert [place for place, row in enumerate(verdict["rows"]) if row["status"] == "fail"] == [line]
    assert len(verdict["failures"]) == 1


def test_a_trace_of_another_model_or_input_never_passes(model, correct, tmp_path):
    other = iresnet.seeded([1], 5, 16, 7)
    iresnet.export(other, iresnet.images(other), tmp_path / "other.onnx")
    np.save(tmp_path / "bgr.npy", np.load(model / "input.npy")[:, ::-1])
    for trace in correct:
        options = "--onnx", tmp_path / "other.onnx", "--input", model / "input.npy"
        assert diff(trace, *options)["verdict"] != "pass"
    options = "--onnx", model / "model.onnx", "--input", tmp_path / "bgr.npy"
    assert diff(correct[0], *options)["failures"][0]["node"] == "input"
    assert "are the input and weights the same?" in str(diff(correct[1], *options)["notes"])
    assert "give it with --input" in diff(correct[1], "--onnx", model / "model.onnx")["error"]


@pytest.mark.parametrize("faulty", [False, True])
@pytest.mark.parametrize("form", ["numbered", "named", "safetensors", "block outputs"])
def test_other_forms_of_trace(model, tmp_path, form, faulty):
    fault = FAULTS["the shortcut is taken after the norm"]
    whole, _ = run_engine(model, tmp_path, [(fault.old, fault.new)] * faulty)
    entries, trace = read_trace(whole).entries, tmp_path / "tensors"
    if form == "safetensors":
        save_file({each.label: each.values.contiguous() for each in entries}, trace)
    else:
        trace.mkdir()
    for number, each in enumerate(entries):
        if form == "numbered":  # channels last, with no batch, in Fortran's storage order
            np.save(trace / f"{number}.npy", np.asfortranarray(each.values[0].movedim(0, -1)))
        elif form == "named":
            np.save(trace / f"{each.label.replace('.', '_')}.npy", each.values.numpy())
        elif form == "block outputs" and number in (0, 9, 15, 22, 26):
            np.save(trace / f"{number}.npy", each.values.numpy())
    verdict = diff(trace, "--onnx", model / "model.onnx")
    if faulty:
        assert [each["node"] for each in verdict["failures"]] == [fault.node]
    else:
        assert_clean(verdict)


@pytest.mark.parametrize(("precision", "dropped_bits"), [("bfloat16", 16), ("half", 13)])
def test_an_engine_of_low_precision_passes_once_that_is_declared(
    model, tmp_path, precision, dropped_bits
):
    rounding = (
        "static int number;",
        "static int number; uint32_t* bits = (uint32_t*)x->data; for (int i = 0; i < count(x); ++i)"
        f" bits[i] = (bits[i] + (1u << {dropped_bits - 1})) >> {dropped_bits} << {dropped_bits};",
    )
    whole, summaries = run_engine(model, tmp_path, [rounding, *NAMELESS])
    assert diff(whole, *against(model))["failures"][0]["cause"].count(precision)
    for trace in whole, summaries:
        assert_clean(diff(trace, *against(model), "--precision", precision))
    fault = FAULTS["the shortcut is not added"]
    for trace in run_engine(model, tmp_path, [rounding, (fault.old, fault.new), *NAMELESS]):
        verdict = diff(trace, *against(model), "--precision", precision)
        assert verdict["failures"][0]["node"] == fault.node


@pytest.mark.parametrize("fold", [True, False])
def test_summaries_of_other_weights_line_up_by_order_and_shape(model, tmp_path, fold):
    """IResNet-50's 154 steps, with the stale shape that some engines print after the flatten."""
    depths = [3, 4, 14, 3]
    prepare(iresnet.seeded(depths, 2, 32, 8), tmp_path)
    _, summaries = run_engine(tmp_path, tmp_path)
    summaries.write_text(summaries.read_text().replace("shape[8,1,1]", "shape[16,2,2]"))
    other = iresnet.seeded(depths, 2, 32, 8, seed=1)
    iresnet.export(other, iresnet.images(other), tmp_path / "other.onnx", fold=fold)

    verdict = diff(summaries, *against(tmp_path, "other.onnx"))
    kinds = {"1": "Conv", "2": "BatchNormalization", "3": "PRelu", "4": "Add", "5": "Flatten"}
    codes = [line.split()[3] for line in summaries.read_text().splitlines()]
    assert len(codes) == 154
    assert [(row["ops"] or [None])[0] for row in verdict["rows"]] == list(map(kinds.get, codes))
    assert [each["node"] for each in verdict["failures"]] == ["/conv1/Conv"]

    verdict = diff(summaries, *against(tmp_path))
    assert_clean(verdict)
    assert [row["norm_gap"] for row in verdict["rows"][-2:]] == [None, None]
    assert "stale" in str(verdict["notes"])


def test_the_engine_also_passes_against_the_module(correct):
    function = f"{SOURCE}/benchmarks/iresnet.py:iresnet_small"
    assert_clean(diff(correct[0], "--torch", function))
    assert torch.get_default_dtype() == torch.float32


def test_channels_that_training_has_switched_off_raise_no_alarm(tmp_path, model):
    """Their sums start from the norm's shift, beside which every term is tiny."""
    network = iresnet.seeded([2], 32, 8, 8)
    with torch.no_grad():
        for name, each in network.named_parameters():
            if name.endswith(("bn2.weight", "bn3.weight")):
                each[::2] *= 1e-3
                each[::4] *= 1e-32
    prepare(network, tmp_path)
    assert_clean(diff(run_engine(tmp_path, tmp_path)[0], *against(tmp_path)))
