"""Explains a difference that arose between two weights: in an activation, a sum or a factor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..._judge.ggml import fits
from ..._judge.measures import gap
from ..._rounding.ggml import elementwise
from .file import GgufFile
from .graph import VIEWS, Node
from .outcome import Blame
from .survey import owner

_GATES: dict[str, Callable[[Tensor], Tensor]] = {
    "SWIGLU": functional.silu,
    "GEGLU": partial(functional.gelu, approximate="tanh"),
    "GEGLU_ERF": functional.gelu,
    "REGLU": functional.relu,
    "GEGLU_QUICK": lambda x: x * torch.sigmoid(1.702 * x),
}
_ACTIVATIONS = dict(zip(_GATES, ("SiLU", "GELU", "GELU", "ReLU", "quick GELU"), strict=True))
_PLAIN: dict[str, Callable[..., Tensor]] = {
    "ADD": lambda _, a, b: a + b,
    "MUL": lambda _, a, b: a * b,
    "DIV": lambda _, a, b: a / b,
    "SCALE": lambda node, x: x * node.real(0) + node.real(1),
    "TANH": lambda _, x: x.tanh(),
    "SIGMOID": lambda _, x: x.sigmoid(),
    "SOFT_MAX": lambda node, x, *_: (x * node.real(0)).softmax(-1),
}
TABULATED = ("GEGLU", "GELU", "GEGLU_QUICK", "GELU_QUICK")  # looked up in a table of halves


class Feed(NamedTuple):
    """A module whose result, as llama.cpp gave it, the model went on with."""

    module: str
    tensor: str
    doubt: str | None
    run: int | None


class Span(NamedTuple):
    """llama.cpp's ops since the last tensors that were compared, nearest first."""

    nodes: list[Node]
    feeds: list[Feed]

    @property
    def ops(self) -> list[Node]:
        """Those that compute something."""
        return [each for each in self.nodes if each.op not in (*VIEWS, "NONE", "CONT")]

    def find(self, *ops: str) -> Node | None:
        """The nearest of these ops."""
        return next((each for each in self.nodes if each.op in ops), None)

    def doubted(self) -> Blame | None:
        """A tensor that feeds it, and whose rows are in an unusual order."""
        return next((Blame(each.doubt, each.module) for each in self.feeds if each.doubt), None)

    def listed(self) -> str:
        """For a failure's detail."""
        names = ", ".join(dict.fromkeys(each.op for each in reversed(self.ops))) or "nothing"
        return f"Since the last tensors that agreed, llama.cpp ran {names}."


def faulty_op(node: Node, what: str = "") -> Blame:
    """For an op whose inputs and settings are right."""
    return Blame(
        f"faulty op: llama.cpp's {node.op}{what} gives a wrong result from the right inputs"
    )


def plain_op_blame(span: Span, file: GgufFile) -> Blame | None:
    """Runs each of the simplest ops alone."""
    for node in reversed(span.ops):
        if node.op == "GET_ROWS" and (table := node.source(0).weight):
            wanted = file.read(table, node.source(1).value().flatten()).view(node.shape)
        elif node.op in _PLAIN and all(x.offset is not None for x in node.sources if x):
            operands = [each.value() for each in node.sources if each]
            if any(
                size not in (1, whole)
                for x in operands
                for size, whole in zip(x.shape, node.shape, strict=True)
            ):
                continue
            wanted = _PLAIN[node.op](node, *operands)
        else:
            continue
        if node.offset is not None and not fits(node.value(), elementwise(wanted)):
            return faulty_op(node)
    return None


def factor_between(got: Tensor, wanted: Tensor, tolerance: float = 1e-4) -> float | None:
    """The number that turns `wanted` into `got`, if there is one."""
    factor = float((got.double() * wanted).sum() / wanted.double().square().sum())
    return factor if gap(got, wanted * factor) < tolerance else None


def gate_blame(span: Span, wanted: Tensor) -> Blame | None:
    """Tries a gated activation with its operands swapped, and with other functions."""
    if (node := span.find(*_GATES)) is None:
        return None
    operands = [each.value() for each in node.sources if each]
    if len(operands) == 1:
        operands = list(operands[0].chunk(2, -1))[:: -1 if node.words[1] else 1]
    gate, up = operands
    if gate.shape[-1] != wanted.shape[-1]:
        return None

    def distance(guess: tuple[str, bool]) -> float:
        """Of the nearest rows, since an expert's are a selection."""
        first, second = (up, gate) if guess[1] else (gate, up)
        rows = (_GATES[guess[0]](first) * second).flatten(0, -2).double()
        return float(
            (torch.cdist(rows, wanted.double()) / wanted.norm(dim=-1)).nan_to_num(1.0).min()
        )

    guesses = [(op, is_swapped) for op in (node.op, *_GATES) for is_swapped in (False, True)]
    op, is_swapped = best = min(guesses, key=distance)
    if distance(best) > 1e-4:
        return None
    if is_swapped:
        names = sorted({each.tensor for each in span.feeds})
        what = " and ".join(names) if len(names) > 1 else f"the two halves of {names[0]}"
        return Blame(f"swapped tensors: {what} are swapped", span.feeds[-1].module)
    if op == node.op:
        return faulty_op(node)
    ours, theirs = _ACTIVATIONS[node.op], _ACTIVATIONS[op]
    return Blame(f"another activation: llama.cpp gates with {ours}, and the model with {theirs}")


def _factors(span: Span, file: GgufFile) -> str:
    """What llama.cpp multiplies by, and the keys that may be meant."""
    used = [each.real(0) for each in span.nodes if each.op == "SCALE"]
    keys = [
        f"{key} is {value:.6g}"
        for key, value in file.keys.items()
        if isinstance(value, float) and value and "scale" in key
        if any(math.isclose(x, y, rel_tol=1e-5) for x in used for y in (value, 1 / value))
    ]
    if not used:
        return f"llama.cpp has no factor here, so a key such as {file.key('*_scale')} is missing"
    return "; ".join(keys) or f"llama.cpp multiplies by {used[0]:.6g}"


def sum_blame(
    span: Span, file: GgufFile, got: Tensor, wanted: Tensor, terms: Sequence[tuple[str, Tensor]]
) -> Blame | None:
    """Tries a factor on the whole, and on each of `terms`: the modules that ended in the span."""
    if terms and (factor := factor_between(got, wanted)) is not None:
        cause = f"constant factor: the result is {factor:.6g} times the model's"
        return Blame(f"{cause}; {_factors(span, file)}", terms[-1][0])
    error = (got - wanted).double()
    for name, term in terms:
        if term.numel() != error.numel():
            continue
        term = term.reshape(error.shape).double()
        excess = (error * term).sum(-1, keepdim=True) / term.square().sum(-1, keepdim=True)
        if not gap(term * excess, error) < 0.02:
            continue
        if gap(term * excess.mean(), error) < 0.02:
            cause = f"constant factor: the sum is off by {excess.mean():+.4g} times this result"
            return Blame(f"{cause}; {_factors(span, file)}", name)
        if span.find("ARGSORT", "TOP_K") and "shared" not in name:
            who = "llama.cpp makes" if span.find("DIV") else "the model makes"
            other = "the model" if span.find("DIV") else "llama.cpp"
            key = file.key("expert_weights_norm")
            return Blame(
                f"expert weights: {who} the chosen experts' weights sum to 1, and {other} "
                f"does not; {key} is {file.keys.get(key, 'missing')}",
                name,
            )
    return None


def cap_blame(span: Span, file: GgufFile, config: Any) -> Blame | None:
    """For logits that one side squeezes through a tanh, and the other not or differently."""
    squeeze = span.find("TANH")
    used = squeeze.users[0].real(0) if squeeze and squeeze.users else 0.0
    wanted = getattr(config, "final_logit_softcapping", None) or 0.0
    if math.isclose(used, wanted, rel_tol=1e-5):
        return None
    setting = file.setting("final_logit_softcapping", used)
    return Blame(f"another soft cap: {setting}; the model has {wanted or 'none'}")


def span_name(place: str, terms: Sequence[tuple[str, Tensor]], is_inner: bool) -> str:
    """What to blame if nothing more is known: a module, or all between two."""
    return owner(place) if is_inner else f"{terms[-1][0]} to {place}" if terms else place
