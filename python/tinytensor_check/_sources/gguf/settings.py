"""The file's sizes against the model's, to say why llama.cpp refuses or misreads a file."""

from __future__ import annotations

import re
from typing import Any

import gguf
import torch

from ..._judge.compare import mismatch
from ..._judge.ggml import holds
from .file import GgufFile
from .outcome import Blame, Outcomes
from .survey import Survey, owner
from .weights import Weights


def _first(config: Any, *names: str) -> Any:
    return next(filter(None, (getattr(config, name, None) for name in names)), None)


def _sizes(config: Any) -> dict[str, tuple[Any, str]]:
    """By key: the model's value, and what llama.cpp's complaint mentions if the key is wrong."""
    width, heads = _first(config, "hidden_size"), _first(config, "num_attention_heads")
    head = _first(config, "head_dim") or (width // heads if width and heads else None)
    share = (_first(config, "rope_parameters") or {}).get("partial_rotary_factor", 1)
    attention = r"attn_|n_rot|n_embd_head|n_head"
    return {
        "block_count": (_first(config, "num_hidden_layers"), "number of tensors|missing tensor"),
        "embedding_length": (width, "token_embd"),
        "vocab_size": (_first(config, "vocab_size"), "token_embd"),
        "attention.head_count": (heads, attention),
        "attention.head_count_kv": (_first(config, "num_key_value_heads") or heads, attention),
        "attention.key_length": (head, attention),
        "attention.value_length": (head, attention),
        "rope.dimension_count": (head and int(head * share), "n_rot|rope|n_dims"),
        "expert_count": (
            _first(config, "num_experts", "num_local_experts", "n_routed_experts"),
            "ffn_|n_expert",
        ),
        "expert_used_count": (_first(config, "num_experts_per_tok"), "n_expert"),
        "expert_feed_forward_length": (_first(config, "moe_intermediate_size"), "_exps"),
        "feed_forward_length": (_first(config, "intermediate_size"), r"ffn_(gate|up|down)\."),
    }


def wrong_sizes(file: GgufFile, config: Any, complaint: str) -> list[tuple[str, str]]:
    """Each key that differs from the model and may be behind the complaint, with the cause."""
    heads, width = (
        file.keys.get(file.key(x)) for x in ("attention.head_count", "embedding_length")
    )
    head = width // heads if isinstance(heads, int) and isinstance(width, int) and heads else None
    defaults = {
        "attention.head_count_kv": heads,
        "attention.key_length": head,
        "attention.value_length": head,
    }
    found = []
    for key, (wanted, pattern) in _sizes(config).items():
        used = file.keys.get(file.key(key), defaults.get(key))
        if not (isinstance(used, int) and isinstance(wanted, int)):
            continue
        if used != wanted and re.search(pattern, complaint):
            found.append((key, f"another size: {file.setting(key, used)}; the model has {wanted}"))
    return found


def _place_of(key: str, survey: Survey, file: GgufFile) -> tuple[str, str]:
    """The first place that a key bears on, and the module to name."""
    places, layers = list(survey.places), survey.reference.layers
    inner = [x for x in places if x.startswith(f"{layers[0]}.")] if layers else places
    products = [x for x in inner if any(owner(name) == x for name in survey.matrices)]
    if "block_count" in key and layers:
        layer = layers[min(file.keys.get(file.key("block_count"), 0), len(layers) - 1)]
        return next(x for x in places if x.startswith(layer)), layer
    if "norm" in key:
        place = next((x for x in inner if x not in products), inner[0])
        return place, place
    if re.search("attention|rope", key) and survey.attentions:
        return survey.attentions[0], survey.attentions[0]
    if re.search("expert|feed_forward", key) and products:
        return products[-1], ".".join(products[-1].split(".")[: layers[0].count(".") + 2])
    return places[0], places[0]


def explain_refusal(complaint: str, weights: Weights, outcomes: Outcomes) -> None:
    """Makes a failure of it, if the file is to blame."""
    file, survey = weights.file, weights.survey
    causes = wrong_sizes(file, survey.reference.config, complaint)[:1]
    if found := re.search(r"key not found in model: ([\w.-]+)", complaint):
        causes = [(found[1], f"missing key: the file lacks {found[1]}")]
    elif found := re.search(
        r"key ([\w.-]+) has wrong type (\w+) but expected type (\w+)", complaint
    ):
        causes = [(found[1], f"wrong type: {found[1]} is {found[2]}, and must be {found[3]}")]
    refusal = mismatch("does not load the file")
    for key, cause in causes:
        place, node = _place_of(key, survey, file)
        outcomes.add(place, "loading", "settings", "llama.cpp", refusal, Blame(cause, node))
    for name in () if causes else survey.parameters:
        others = weights.origins[name].tensors if name in weights.origins else []
        lacking = [x for x in weights.finder.expected(name) if x not in file.tensors]
        # If a misnamed tensor is optional, llama.cpp says only that one is left over.
        if not ("wrong number of tensors" in complaint and _is_misnamed(others, lacking)):
            lacking = [x for x in lacking if f"missing tensor '{x}'" in complaint]
        if lacking and name not in weights.wrong:
            held = f"; its values are in {' and '.join(others)}" if others else ""
            blame = Blame(f"missing tensor: the file lacks {lacking[0]}{held}")
            outcomes.add(owner(name), "loading", "weights", "llama.cpp", refusal, blame)


def _is_misnamed(tensors: list[str], expected: list[str]) -> bool:
    """Whether a parameter that has a usual name is under one that no architecture has."""
    known = {each.replace("{bid}", "") for each in gguf.TENSOR_NAMES.values()}
    stems = (re.sub(r"(?<=\.)\d+(?=\.)|\.(weight|bias)$", "", each) for each in tensors)
    return bool(expected) and any(each not in known for each in stems)


def check_layers(file: GgufFile, survey: Survey, attentions: int, outcomes: Outcomes) -> None:
    """The key alone proves nothing: it may count a layer that only drafts tokens."""
    if survey.attentions and attentions != len(survey.attentions):
        for key, cause in wrong_sizes(file, survey.reference.config, "number of tensors"):
            place, node = _place_of(key, survey, file)
            problem, blame = mismatch("is not the model's"), Blame(cause, node)
            outcomes.add(place, "layers", "settings", "the number of layers", problem, blame)


def check_context(file: GgufFile, survey: Survey, outcomes: Outcomes) -> None:
    """It changes no result, but llama.cpp's programs size their cache by it."""
    used = file.keys.get(key := file.key("context_length"))
    wanted = _first(survey.reference.config, "max_position_embeddings")
    if used and wanted and used != wanted:
        outcomes.warn("setting", key, f"it is {used}; the model has {wanted}")


def check_rope_factors(file: GgufFile, survey: Survey, outcomes: Outcomes) -> set[str]:
    """A run uses only one of LongRoPE's two tensors. Gives the names of those that were checked."""
    settings, checked = _first(survey.reference.config, "rope_parameters") or {}, set()
    for kind in ("long", "short") if survey.attentions else ():
        name, wanted = f"rope_factors_{kind}.weight", settings.get(f"{kind}_factor")
        if not wanted or not any(each.startswith("rope_factors") for each in file.tensors):
            continue
        checked.add(name)
        stored = file.tensors.get(name)
        if not (stored and holds(file.read(name), torch.tensor([wanted]).float(), stored.format)):
            cause = f"another rotary scaling: {name} does not hold the model's {kind}_factor"
            outcomes.wrong_setting(survey.attentions[0], "ROPE", "the rotary embedding", cause)
    return checked
