"""A huge call that is evaluated in pieces gets the references and bounds of the whole."""

import pytest
import torch
import torch.nn.functional as F
from tinytensor_check._rounding import evaluate as evaluating
from tinytensor_check._rounding import pieces
from tinytensor_check._rounding.case import Case
from tinytensor_check._rounding.precision import precision_of
from torch.utils._python_dispatch import TorchDispatchMode

SMALL = {"PIECE_ELEMENTS": 32, "BLOCK_ELEMENTS": 32, "LARGE_INPUT_ELEMENTS": 1, "BLOCK_SIDE": 2}
generator = torch.Generator().manual_seed(0)


def randn(*shape):
    return torch.randn(shape, generator=generator)


LABELS = torch.tensor([3, -100, 0, 7, 7, -100, 1, 2, 9, 4, 5, 6, 8, 3])
QUERY, KEY, VALUES = randn(2, 3, 7, 4), randn(2, 3, 9, 4), randn(2, 3, 9, 5)
MASK = torch.ones(7, 9).tril().bool()
attention = F.scaled_dot_product_attention

# A function, its inputs, and which of them need a gradient.
CUT = {
    "linear": (lambda x, w: F.linear(x, w), (randn(2, 9, 11), randn(23, 11)), "++"),
    "biased": (lambda b, x, w: F.linear(x, w, b), (randn(23), randn(18, 11), randn(23, 11)), "+++"),
    "frozen": (F.linear, (randn(18, 11), randn(23, 11)), "+-"),
    "matmul": (lambda x, w: x @ w, (randn(2, 9, 11), randn(11, 23)), "++"),
    "embedding": (F.embedding, (torch.tensor([[1, 5, 1], [0, 1, 19]]), randn(20, 13)), "-+"),
    "attention": (lambda *x: attention(*x, is_causal=True), (QUERY, KEY, VALUES), "+++"),
    "masked": (attention, (QUERY, KEY, VALUES, MASK), "+++-"),
    "shared keys": (attention, (QUERY, KEY[:, :1], VALUES[:, :1]), "+++"),
    "softmax": (lambda x: F.softmax(x, dim=-1), (randn(2, 9, 11),), "+"),
    "gelu": (F.gelu, (randn(300),), "+"),
    "relu": (torch.relu, (randn(30, 10),), "+"),
    "gain": (lambda x, gain: x * gain, (randn(30, 10), randn(10)), "++"),
    "losses": (lambda x, y: F.cross_entropy(x, y, reduction="none"), (randn(14, 10), LABELS), "+-"),
}
SUMMED = {
    "mean": (F.cross_entropy, (randn(14, 10), LABELS), "+-"),
    "sum": (lambda y, x: F.cross_entropy(x, y, reduction="sum"), (LABELS, randn(14, 10)), "-+"),
    "weighted": (
        lambda x, y, w: F.cross_entropy(x, y, weight=w, label_smoothing=0.1),
        (randn(14, 10), LABELS, randn(10).abs()),
        "+--",
    ),
}


class Doubling(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return result * 2 if func is torch.ops.aten.mm.default else result


def doubled_linear(x, w):
    with Doubling():
        return F.linear(x, w)


WHOLE = {
    "two calls": (lambda x: torch.tanh(x.flip(0)), (randn(30, 10),), "+"),
    "softmax down the rows": (lambda x: F.softmax(x, dim=0), (randn(30, 10),), "+"),
    "a gradient summed over every dimension": (torch.mul, (randn(30, 10), randn()), "++"),
    "one input twice": (lambda x: F.linear(x, x), (randn(30, 10),), "+"),
    "a constant of its own": (lambda x: F.linear(x, KEY[0, 0]), (randn(90, 4),), "+"),
    "every label ignored": (F.cross_entropy, (randn(14, 10), torch.full((14,), -100)), "+-"),
    "a changed primitive": (doubled_linear, (randn(18, 11), randn(23, 11)), "++"),
}


def case_of(function, inputs, needs):
    upstream = randn(*function(*inputs).shape)
    differentiable = tuple(each == "+" for each in needs)
    return Case(function, inputs, differentiable, upstream, precision_of(torch.float32))


def cut_small_calls(monkeypatch):
    for name, size in SMALL.items():
        monkeypatch.setattr(pieces, name, size)


def pairs(case, monkeypatch):
    """Each result as the whole call gives it, and as its pieces do."""
    assert pieces.plan_for(case) is None
    whole = evaluating.evaluate(case)
    cut_small_calls(monkeypatch)
    assert len(pieces.plan_for(case).pieces) > 1
    cut = evaluating.evaluate(case)
    assert (cut.has_gradient, cut.kinked) == (whole.has_gradient, whole.kinked)
    assert cut.gradients.keys() == whole.gradients.keys() != set()
    return [(whole.value, cut.value), *((x, cut.gradients[i]) for i, x in whole.gradients.items())]


@pytest.mark.parametrize("name", CUT)
def test_pieces_give_the_same_references_and_bounds(name, monkeypatch):
    for whole, cut in pairs(case_of(*CUT[name]), monkeypatch):
        torch.testing.assert_close(cut.reference, whole.reference, rtol=1e-12, atol=1e-13)
        torch.testing.assert_close(cut.tight, whole.tight, rtol=1e-9, atol=0)
        torch.testing.assert_close(cut.worst, whole.worst, rtol=1e-9, atol=0)


@pytest.mark.parametrize("name", SUMMED)
def test_a_loss_in_pieces_has_nearly_the_same_bounds(name, monkeypatch):
    """Its rows are divided before they are added, so the roundings differ a little."""
    for whole, cut in pairs(case_of(*SUMMED[name]), monkeypatch):
        torch.testing.assert_close(cut.reference, whole.reference, rtol=1e-12, atol=1e-13)
        torch.testing.assert_close(cut.tight, whole.tight, rtol=0.1, atol=1e-30)
        torch.testing.assert_close(cut.worst, whole.worst, rtol=0.1, atol=1e-30)


@pytest.mark.parametrize("name", WHOLE)
def test_what_is_not_known_to_have_independent_pieces_stays_whole(name, monkeypatch):
    cut_small_calls(monkeypatch)
    assert pieces.plan_for(case_of(*WHOLE[name])) is None
