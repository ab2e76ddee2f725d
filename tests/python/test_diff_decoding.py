"""`diff --hf --decode` on the example decoder, and on dumps of transformers' own decoding.

With TINYTENSOR_FULL_SIZE=1 it runs every case of each set, and otherwise a seeded few.
"""

import copy
import itertools
import os
import random
import re
from functools import cache

import pytest
import torch
from decoders import (
    ANGLE,
    ENGINE,
    FAULTS,
    MODELS,
    POINTS,
    SCORE,
    SLOT,
    STEPS,
    VALUE,
    Fault,
    before,
    changed,
    run,
    save_model,
    thinned,
    write_trace,
)
from porting import assert_clean, build_c, diff
from tinytensor_check import compare
from tinytensor_check._sources.traces.readers import read_trace

FORMS = [
    "",
    "neighbours cache16 ring",
    "bfloat16",
    "bfloat16 neighbours q8",
    "q4 ring",
    "q4 x4 neighbours",
]
TOKENS = ",".join(STEPS)


def some(cases, count):
    cases = list(cases)
    return (
        cases if os.environ.get("TINYTENSOR_FULL_SIZE") else random.Random(0).sample(cases, count)
    )


def with_points(cases):
    return [(*case, points) for case, points in zip(cases, itertools.cycle(POINTS))]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives a model's folder, and the model."""

    @cache
    def get(kind):
        folder = tmp_path_factory.mktemp(kind)
        return folder, save_model(kind, folder)

    return get


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return build_c(ENGINE, tmp_path_factory.mktemp("engine"))


@pytest.fixture
def llama(saved, engine, tmp_path):
    """A correct trace, and the options that name its model."""
    folder = saved("llama")[0]
    return run(engine, folder, tmp_path / "engine.trace"), "--hf", folder


def tensors_of(trace, *names):
    entries = read_trace(trace).entries
    return [(x.step, x.name, x.values) for x in entries if x.name.split("-")[0] in names]


@pytest.mark.parametrize(
    ("kind", "form", "points"), some(with_points(itertools.product(MODELS, FORMS)), 5)
)
def test_a_correct_engine_passes(saved, engine, tmp_path, kind, form, points):
    folder = saved(kind)[0]
    trace = thinned(run(engine, folder, tmp_path / "engine.trace", *form.split()), points)
    verdict = diff(trace, "--hf", folder, "--decode")
    assert_clean(verdict)
    assert {row["status"] for row in verdict["rows"]} == {"pass"}


@pytest.mark.parametrize(
    ("name", "form", "points"),
    some(with_points(itertools.product(FAULTS, ["", "bfloat16"])), 8),
)
def test_a_fault_is_found_in_its_layer(saved, tmp_path, name, form, points):
    fault = FAULTS[name]
    folder = saved(fault.model)[0]
    trace = run(fault.build(tmp_path, layer=1), folder, tmp_path / "engine.trace", *form.split())
    first = diff(thinned(trace, points), "--hf", folder, "--decode")["failures"][0]
    assert first["node"] == "model.layers.1.self_attn"
    assert int(re.search(r"at step (\d+)", first["message"])[1]) >= fault.step
    assert first["cause"].startswith(fault.cause)


def test_a_fault_of_decoding_is_found_among_4_bit_weights(saved, tmp_path):
    folder, model = saved("llama")
    program = FAULTS["decoding is one position ahead"].build(tmp_path)
    trace = thinned(run(program, folder, tmp_path / "engine.trace", "q4", "neighbours"), "layers")
    first = compare(trace, model, decode=True).failures[0]
    assert first.node == "model.layers.0.self_attn"
    assert "step 2, position 7" in first.message
    assert first.cause.startswith("position offset")
    assert (model.config.use_cache, model.config._attn_implementation) == (True, "sdpa")


OTHER_FAULTS = {
    "epsilon": (before("float* y = floats(count);", "model.epsilon = 1e-4f;"), "layers", "0"),
    "up_proj": (
        before("const int width = layer->up.rows;", "layers[2].gate = layers[2].up;"),
        "all",
        "2.mlp.gate_proj",
    ),
    "NaN": (
        before("float* mixed =", "if (past == 8) layer->values[0] = NAN;"),
        "few",
        "0.self_attn",
    ),
}


@pytest.mark.parametrize("name", OTHER_FAULTS)
def test_other_faults_are_not_taken_for_quantisation(saved, tmp_path, name):
    edits, points, node = OTHER_FAULTS[name]
    folder, model = saved("llama")
    trace = run(build_c(ENGINE, tmp_path, edits), folder, tmp_path / "engine.trace")
    first = compare(thinned(trace, points), model, decode=True).failures[0]
    assert first.node.startswith(f"model.layers.{node}")
    assert name in first.cause or name == "NaN"


def dump(model, path, steps, with_weights=False, only=""):
    """What hooks on the modules see while transformers decodes, and its whole cache."""
    tensors, cache, step = [], None, 0

    def note(name, _module, _inputs, result):
        result = result[0] if isinstance(result, tuple) else result
        if isinstance(result, torch.Tensor) and re.search(only, name):
            tensors.append((step, name, result))

    for name, module in model.named_modules():
        module.register_forward_hook(lambda *given, name=name: note(name, *given))
    if with_weights:
        tensors += [(0, f"w{at}", x.data, True) for at, x in enumerate(model.parameters())]
    for step, ids in enumerate(torch.tensor([[*map(int, x.split(","))]]) for x in steps):
        tensors.append((step, "input_ids", ids))
        with torch.no_grad():
            cache = model(ids, past_key_values=cache, use_cache=True).past_key_values
        tensors += [(step, f"cache{at}", x.keys) for at, x in enumerate(cache.layers)]
    return write_trace(path, tensors)


@pytest.mark.parametrize(
    ("kind", "form"), some(itertools.product(MODELS, ["bfloat16", "unknown", "recorded"]), 2)
)
def test_transformers_own_decoding_passes(saved, tmp_path, kind, form):
    folder, model = saved(kind)
    model = copy.deepcopy(model).to(torch.bfloat16 if form == "bfloat16" else torch.float32)
    if kind == "gemma2":
        model.set_attn_implementation("eager")  # the fused attention leaves its soft cap out
    for each in (x for x in model.parameters() if x.dim() == 2 and form != "bfloat16"):
        each.data = (each / each.std() * 3).round() * each.std() / 3  # no usual quantiser's
    trace = dump(model, tmp_path / "dump.trace", STEPS, with_weights=form == "recorded")
    verdict = diff(trace, "--hf", folder, "--decode")
    assert_clean(verdict)
    assert ("quantisation" in str(verdict["notes"])) == (form == "unknown")


def dump_changed(saved, tmp_path, change, *, with_weights=True, dtype=torch.float32, only=""):
    """The verdict on a Llama that `change` is applied to, dumping the modules that match `only`."""
    model = saved("llama")[1]
    engine = copy.deepcopy(model).to(dtype)
    change(engine)
    trace = dump(engine, tmp_path / "dump.trace", STEPS[:3], with_weights, only)
    return compare(trace, model, decode=True)


def before_products(change):
    def apply(model):
        for each in (x for x in model.modules() if isinstance(x, torch.nn.Linear)):
            each.register_forward_pre_hook(lambda _, inputs: change(*inputs))

    return apply


LAYERS = r"layers\.\d$|lm_head"


@pytest.mark.parametrize("dtype", some([torch.float32, torch.bfloat16], 1))
def test_the_models_own_weights_rule_quantisation_out(saved, tmp_path, dtype):
    ripple = before_products(lambda x: x * (1 + 0.05 * torch.arange(x.shape[-1]).cos()).to(dtype))
    verdict = dump_changed(saved, tmp_path, ripple, dtype=dtype, only="_proj|norm|lm_head")
    assert verdict.failures[0].node == "model.layers.0.self_attn.q_proj"
    assert "the recorded weights are the model's" in str(verdict.notes)


def test_activations_alone_may_be_quantised(saved, tmp_path):
    def to_8_bits(x):
        step = x.abs().amax(-1, keepdim=True) / 127
        return (x / step).round() * step

    assert dump_changed(saved, tmp_path, before_products(to_8_bits), only=LAYERS).passed


def test_a_short_sum_is_not_taken_for_quantisation(saved, tmp_path):
    short = before_products(lambda x: torch.nn.functional.pad(x[..., :-1], (0, 1)))
    verdict = dump_changed(saved, tmp_path, short, with_weights=False, only=LAYERS)
    assert verdict.failures[0].cause.startswith("dropped terms")


def test_a_matrix_that_is_not_loaded_to_its_end_is_blamed_in_its_layer(saved, tmp_path):
    def cut(model):
        model.model.layers[1].mlp.up_proj.weight.data[-1] = 0

    first = dump_changed(saved, tmp_path, cut, only=LAYERS).failures[0]
    assert (first.node, first.cause) == ("model.layers.1", "unknown")


def test_a_result_that_resembles_nothing_is_placed_by_its_effect(saved, tmp_path):
    def scramble(model):
        model.model.layers[1].register_forward_hook(lambda *given: given[2].roll(1, -1))

    verdict = dump_changed(saved, tmp_path, scramble, with_weights=False, only=LAYERS)
    assert verdict.failures[0].node.startswith("model.layers.1")


def test_unrelated_logits_never_pass(saved, engine, tmp_path):
    folder, model = saved("llama")
    trace = run(engine, folder, tmp_path / "engine.trace", "q4", "x4")
    tensors = [
        (step, name, x.roll(1, -1) if name == "logits" else x)
        for step, name, x in tensors_of(trace, "tokens", "embedded", "logits")
    ]
    assert not compare(write_trace(trace, tensors), model, decode=True).passed


LATE_OR_SMALL = {
    "a full cache": Fault(
        "full cache",
        4,
        changed(SLOT, "past + t", "8", "FAULTY && past > 8")
        + changed("last = position;", "position", "8", "FAULTY && position > 8"),
    ),
    "a rotation in place": Fault(
        "rotation in place", 0, changed("*b = rounded(*a * sinf", "*a", "first")
    ),
    "angles in 16 bits": Fault("rounded angles", 0, changed(ANGLE, ANGLE, f"to_bfloat16({ANGLE})")),
    "the values of the layer before": Fault(
        "cache shared by layers", 0, [(VALUE, f"(layer - FAULTY){VALUE.removeprefix('layer')}")]
    ),
    "less than a 16-bit cache would cost": Fault(
        "unknown", 0, changed(SCORE, "sum", "sum + 0.01f * at")
    ),
}


@pytest.mark.parametrize("name", [*some(list(LATE_OR_SMALL)[:-1], 1), list(LATE_OR_SMALL)[-1]])
def test_late_and_small_faults_are_found(saved, tmp_path, name):
    (folder, model), fault = saved("llama"), LATE_OR_SMALL[name]
    trace = run(fault.build(tmp_path, layer=1), folder, tmp_path / "engine.trace")
    first = compare(thinned(trace, "few"), model, decode=True).failures[0]
    assert (first.node, first.cause.split(":")[0]) == ("model.layers.1.self_attn", fault.cause)


def test_causes_that_fit_alike_are_all_named(saved, tmp_path):
    folder, model = saved("llama")
    edits = changed(ANGLE, "(float)position", "0", "position >= 4")
    trace = tmp_path / "engine.trace"
    run(build_c(ENGINE, tmp_path, edits), folder, trace, steps=[STEPS[0], *STEPS[2:]])
    first = compare(thinned(trace, "layers"), model, decode=True).failures[0]
    assert all(x in first.cause + first.detail for x in ("position restarts", "no rotary"))


def test_tensors_that_only_resemble_the_models_raise_no_alarm(llama):
    trace, *model = llama
    changes = {"q": lambda x: x * 1.1, "rotated_q": lambda x: x / 4, "v": lambda x: x.T}
    changes["rotated_k"] = lambda x: x.unflatten(1, (2, 16)).transpose(0, 1)
    tensors = [
        (step, name, changes.get(name.split("-")[0], torch.clone)(x).contiguous())
        for step, name, x in tensors_of(trace, "tokens", *changes, "result", "logits")
    ]
    verdict = diff(write_trace(trace, tensors), *model, "--decode")
    assert_clean(verdict)
    assert [x["entry"] for x in verdict["rows"] if x["status"] != "pass"] == ["q-0", "q-1", "q-2"]


def test_a_prefill_may_be_a_loop_and_ids_may_be_missing(saved, engine, tmp_path):
    folder, model = saved("llama")
    trace = run(engine, folder, tmp_path / "engine.trace", steps=TOKENS.split(","))
    tensors = tensors_of(trace, "result", "logits")
    ids = torch.tensor([*map(int, TOKENS.split(","))])
    looped = [(max(step - 6, 0), name, x[0]) for step, name, x in tensors]
    marks = [(0, "ids", ids[:7]), *((at + 1, "ids", x[None]) for at, x in enumerate(ids[7:]))]
    assert compare(write_trace(trace, marks + looped), model, decode=True).passed
    write_trace(trace, tensors)
    assert "--tokens" in compare(trace, model, decode=True).error
    assert compare(trace, model, decode=True, inputs={"input_ids": ids}).passed


def test_token_ids_are_compared_first(llama):
    assert_clean(diff(*llama, "--decode", "--tokens", STEPS[0]))
    (failure,) = diff(*llama, "--decode", "--tokens", f"2,{STEPS[0]}")["failures"]
    assert (failure["phase"], failure["cause"].split(":")[0]) == ("tokens", "missing start token")
    assert "no tokenizer" in diff(*llama, "--decode", "--prompt", "hello")["error"]
    assert "first 12 of the 13" in diff(*llama, "--decode", "--tokens", f"{TOKENS},9")["error"]
    assert (
        "--hf" in diff(llama[0], "--torch", "model.py:build", "--decode", "--prompt", "a")["error"]
    )


def test_steps_are_independent_unless_told_otherwise(llama):
    trace, *model = llama
    write_trace(trace, tensors_of(trace, "tokens", "result", "logits"))
    verdict = diff(trace, *model)
    assert "step 1" in verdict["failures"][0]["message"]
    assert "add --decode" in str(verdict["notes"])
    first = [x for x in tensors_of(trace, "tokens", "result", "logits") if x[0] == 0]
    assert_clean(diff(write_trace(trace, first + [(1, *x[1:]) for x in first]), *model))


def test_what_cannot_be_checked_says_why(llama):
    trace, *model = llama
    other = trace.with_name("other.trace")
    assert "leave --step out" in diff(*llama, "--decode", "--step", "1")["error"]
    write_trace(other, tensors_of(trace, "tokens", "result"))
    assert "lacks the logits" in diff(other, *model, "--decode")["error"]
    other.write_bytes(trace.read_bytes()[:-16])
    assert "no end mark" in diff(other, *model, "--decode")["error"]
    write_trace(other, [(0, "tokens", torch.tensor([999])), (0, "x", torch.ones(3))])
    assert "has token 999" in diff(other, *model, "--decode")["error"]
