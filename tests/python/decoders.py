"""Small models for the example decoder, faults to plant in it, and other shapes for its trace."""

import struct
import subprocess
from typing import NamedTuple

import torch
import transformers
from porting import SOURCE, build_c
from tinytensor_check._sources.traces.readers import read_trace

from examples.c_decoder.prepare import prepare

ENGINE = SOURCE / "examples/c_decoder/decoder.c"
SIZES = {
    "vocab_size": 160,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "pad_token_id": None,
}
ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 5e5}}
GEMMA = {"sliding_window": 5, "query_pre_attn_scalar": 24, "head_dim": 32}
LAYERS = {"layer_types": ["sliding_attention", "sliding_attention", "full_attention"]}
MODELS = {
    "llama": ROPE,
    "mistral": {**ROPE, "sliding_window": 5},
    "qwen2": {**ROPE, "tie_word_embeddings": True},
    "qwen3": {**ROPE, "head_dim": 32},
    "gemma": {"num_key_value_heads": 1},
    "gemma2": {**GEMMA, "attn_logit_softcapping": 4.0, "final_logit_softcapping": 10.0},
    "gemma3_text": {**GEMMA, **LAYERS},
}
STEPS = ["1,17,93,40", "8,121,64", "30", "77", "5", "150", "22"]  # a prefill in two chunks


def save_model(kind, folder, spread=0.1):
    """With the default `spread` of the weights, scores are about 1, as in a trained model."""
    torch.manual_seed(0)
    settings = SIZES | MODELS[kind] | {"initializer_range": spread}
    config = transformers.AutoConfig.for_model(kind, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in (each for each in model.parameters() if each.dim() == 1):
        parameter.data += 2 * spread * torch.randn_like(parameter)
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    prepare(model, folder / "model.bin")
    return model


def run(program, folder, trace, *options, steps=STEPS):
    subprocess.run([program, folder / "model.bin", trace, *options, *steps], check=True)
    return trace


def write_trace(path, tensors):
    """From (step, name, values), or with a fourth element for parameters."""
    with path.open("wb") as file:
        file.write(b"TTTRACE\n" + struct.pack("<I", 1))
        for step, name, x, *is_parameter in tensors:
            head = 1 + len(is_parameter), 1 if x.is_floating_point() else 8, x.dim(), 0, len(name)
            file.write(struct.pack(f"<BBBBIq{x.dim()}q", *head, step, *x.shape) + name.encode())
            file.write((x.float() if x.is_floating_point() else x.int()).numpy().tobytes())
        file.write(b"\xff" + bytes(15))
    return path


# The points that other engines might record.
POINTS = {
    "all": None,
    "layers": "result",
    "few": "embedded rotated_k mixed middle",
    "projections": "q k v o down",
    "nameless": "normed rotated_q rotated_k v o result final",
}


def thinned(trace, points):
    """Keeps some points, as flat vectors under meaningless names."""
    if POINTS[points] is None:
        return trace
    kept, names, tensors = {"tokens", "logits", *POINTS[points].split()}, {}, []
    for x in (each for each in read_trace(trace).entries if each.name.split("-")[0] in kept):
        name = (
            "" if points == "nameless" else names.setdefault(x.name, f"buf{len(names) * 7 % 100}")
        )
        tensors.append((x.step, name, x.values.flatten()))
    return write_trace(trace.with_name(f"{points}.trace"), tensors)


class Fault(NamedTuple):
    """No step before `step` can show it. FAULTY is true in the layer that has it."""

    cause: str
    step: int
    edits: list
    model: str = "llama"

    def build(self, folder, layer=None):
        where = "1" if layer is None else f"(layer==layers+{layer})"
        return build_c(ENGINE, folder, self.edits, [f"-DFAULTY={where}"])


def changed(old, part, new, when="FAULTY"):
    """An edit that gives a `part` of `old` another value."""
    assert old.count(part) == 1
    return [(old, old.replace(part, f"({when} ? {new} : {part})"))]


def before(old, new):
    return [(old, f"{new}\n{old}")]


DECODING = "FAULTY && tokens == 1"
POSITION = "const int position = past + t,"
SLOT = "slot = slot_of(layer, past + t);"
ANGLE = "(float)position * powf(layer->base, -(float)i / (float)half)"
ROTATE_K = "rotate(layer, k + t * narrow, narrow, position);"
STORE_K = "store(layer->keys, slot, k + t * narrow, narrow);"
STORE_V = "store(layer->values, slot, v + t * narrow, narrow);"
ATTEND = "float* mixed = floats(tokens * wide);"
FIRST = "window && position >= window ? position - window + 1 : 0"
WINDOW = "const int window = (int)layer->window;"
KEY = "layer->keys + slot_of(layer, at) * width"
SCORE = "capped(sum * model.score_scale, model.score_cap)"
RING = "return ring && layer->window > 0"
VALUE = "layer->values[slot_of(layer, at) * width + offset + i]"

FAULTS = {
    "decoding is one position ahead": Fault(
        "position offset", 2, changed(POSITION, "past + t", "past + 1", DECODING)
    ),
    "keys are one position behind": Fault(
        "position offset", 0, changed(ROTATE_K, "position", "position - 1")
    ),
    "positions restart in each step": Fault(
        "position restarts", 1, changed(POSITION, "past + t", "t")
    ),
    "the position stops advancing": Fault(
        "position stuck", 3, changed(POSITION, "past + t", "7", DECODING)
    ),
    "the base is 10,000": Fault("another rotary base", 0, changed(ANGLE, "layer->base", "1e4f")),
    "the rotation runs backwards": Fault(
        "rotary direction", 0, changed(ANGLE, "(float)position", "-position")
    ),
    "neighbours are paired, in rows that were not reordered": Fault(
        "another rotary pairing",
        0,
        before("const int half = (int)model.head / 2;", "const int neighbours = FAULTY;"),
    ),
    "keys are cached before their rotation": Fault(
        "keys cached before rotation",
        0,
        [(STORE_K, f"if (!FAULTY) {STORE_K}"), *before(ROTATE_K, f"if (FAULTY) {STORE_K}")],
    ),
    "decoded keys are rotated twice": Fault(
        "rotated twice",
        2,
        before(
            STORE_V, f"if ({DECODING}) rotate(layer, layer->keys + slot * narrow, narrow, past);"
        ),
    ),
    "decoded values are not stored": Fault(
        "stale slot", 2, [(STORE_V, f"if (!({DECODING})) {STORE_V}")]
    ),
    "decoding overwrites the prompt's last slot": Fault(
        "overwritten slot", 2, changed(SLOT, "past + t", "6", DECODING)
    ),
    "decoding writes one slot too far": Fault(
        "wrong slot", 2, changed(SLOT, "past + t", "past + 1", DECODING)
    ),
    "keys are read with the queries' stride": Fault(
        "cache stride", 0, changed(KEY, "width", "layer->q.rows")
    ),
    "the newest key is left out while decoding": Fault(
        "newest key left out",
        2,
        changed("last = position;", "position", "position - 1", "FAULTY && position >= 7"),
    ),
    "the next layer shares the cache": Fault(
        "cache shared by layers",
        1,
        before(
            "const int wide = layer->q.rows,",
            "if (FAULTY && layer < layers + 2) layer[1].keys = layer->keys, "
            "layer[1].values = layer->values;",
        ),
    ),
    "key heads are cycled": Fault(
        "head grouping", 0, changed("offset = head / group * size", "head / group", "head % 2")
    ),
    "the scale is that of the whole width": Fault(
        "another softmax scale", 0, changed(SCORE, "model.score_scale", "0.125f")
    ),
    "the prefill has no causal mask": Fault(
        "no causal mask",
        0,
        [
            ("int position, float* result) {", "int position, float* result, int end) {"),
            ("mixed + t * wide);", "mixed + t * wide, past + tokens);"),
            *changed("last = position;", "position", "end - 1"),
        ],
    ),
    "the window is one too long": Fault(
        "another sliding window", 1, changed(WINDOW, "(int)layer->window", "6"), "mistral"
    ),
    "the window is ignored": Fault(
        "another sliding window", 1, changed(WINDOW, "(int)layer->window", "0"), "mistral"
    ),
    "scores are not capped": Fault(
        "no soft cap", 0, changed(SCORE, "model.score_cap", "0"), "gemma2"
    ),
    # These were written after the first version of the checker.
    "a chunk overwrites the ring's keys before it reads them": Fault(
        "overwritten slot",
        1,
        before(RING, "if (FAULTY) return position % (int)layer->window;"),
        "mistral",
    ),
    "a sliding layer has the base of the global ones": Fault(
        "another rotary base", 0, changed(ANGLE, "layer->base", "layers[2].base"), "gemma3_text"
    ),
    "the frequencies' exponent lacks its 2": Fault(
        "another rotary base", 0, changed(ANGLE, "(float)half", "2.0f * half"), "qwen3"
    ),
    "only the values' heads are cycled": Fault(
        "head grouping", 0, changed(VALUE, "offset", "head % 2 * size"), "qwen2"
    ),
    "all tokens of a step get its first position": Fault(
        "position stuck", 0, changed(POSITION, "past + t", "past")
    ),
    "the softmax's sum starts at 1": Fault(
        "softmax sum", 0, changed("-INFINITY, total = 0;", "0", "1")
    ),
}
