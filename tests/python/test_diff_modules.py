"""`compare` on modules that do unusual things, and on dumps that differ from them harmlessly."""

import copy
from dataclasses import dataclass

import pytest
import tinytensor_check
import torch
import torch.nn.functional as F
from dumps import assert_blames_only, assert_passes, compare, run, with_fault, write_trace
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|weight_norm).*deprecated")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


class Around(nn.Module):
    """Two layers with a function between them."""

    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(8, 8), middle, nn.Linear(8, 8)

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


def slice_assignment(x):
    y = torch.empty_like(x)
    y[:, :3] = x[:, 5:].tanh()
    y[:, 3:] = x[:, :5] * y[:, :1].clone()
    return y


def write_through_views(x):
    y = x.clone()
    column, flat = y.T[0], y.view(-1)
    column.mul_(2)
    y[1:3].add_(x[3:5].sin())
    return flat.view_as(x) + column[:, None]


def routed(x):
    y = x.new_zeros(x.shape)
    for expert, function in enumerate((torch.tanh, torch.sin)):
        (rows,) = torch.where(x[:, :2].argmax(1) == expert)
        if len(rows) and x[rows].abs().sum() > 0:
            y.index_add_(0, rows, function(x[rows]))
    return y


def selected(x):
    y = x.clone()
    y[x > 0] = x[x > 0].sqrt()
    return y


def without_gradient(x):
    with torch.no_grad():
        scale = x.abs().mean()
    return x / scale


def unseen_writes(x):
    y, z, w = x + 1, x * 2, x.sin()
    y.data[:, :4].clamp_(max=1)
    with torch.no_grad():
        z.div_(3)
    w.data = w.data * 2
    return y * z + w


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x.sign()

    @staticmethod
    def backward(_context, gradient):
        return gradient


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x

    @staticmethod
    def backward(_context, gradient):
        return -gradient


def smooth(x):
    return x * torch.sigmoid(1.7 * x)


def scripted(x):
    if not hasattr(torch.jit, "script"):
        pytest.skip("this PyTorch has no torch.jit.script")
    return torch.jit.script(smooth)(x)


MIDDLES = {
    "slice assignment": slice_assignment,
    "writes through views": write_through_views,
    "index_add_ after where": routed,
    "a boolean index": selected,
    "item": lambda x: x / x.abs().max().item(),
    "as_strided": lambda x: x.as_strided((6, 8), (4, 1), 2),
    "casts": lambda x: x.double().softmax(-1, dtype=torch.float32).float().type_as(x).to(x),
    "a cast that rounds": lambda x: x.bfloat16().float().detach() + x,
    "rms_norm's own epsilon": lambda x: F.rms_norm(x * 1e-4, (8,)),
    "finfo's epsilon": lambda x: x / (x.abs() * 1e-7 + torch.finfo(x.dtype).eps),
    "no_grad": without_gradient,
    "writes that autograd does not see": unseen_writes,
    "an idle random number": lambda x: x if torch.rand([]) < 2 else -x,
    "its own backward rule": StraightThrough.apply,
    "an identity with a backward rule": Reversed.apply,
    "a checkpoint": lambda x: checkpoint(smooth, x, use_reentrant=True),
    "TorchScript": scripted,
    "complex numbers": lambda x: torch.fft.fft(x).real,
}


@pytest.mark.parametrize("middle", MIDDLES.values(), ids=MIDDLES)
def test_what_a_module_does_between_its_layers_is_followed(tmp_path, middle):
    module, inputs = Around(middle), {"x": torch.randn(6, 8)}
    for detail in ("all", "output"):
        assert_passes(compare(tmp_path, module, module, inputs, detail))
    faulty = with_fault(module, "first", "forward")
    assert_blames_only(compare(tmp_path, faulty, module, inputs), "first")


def test_a_write_that_the_engine_lacks_is_found(tmp_path):
    def poked(x):
        x[:, 0].mul_(2)
        return x

    verdict = compare(tmp_path, Around(torch.clone), Around(poked), {"x": torch.randn(6, 8)})
    assert "mul" in verdict.failures[0].span


@dataclass
class Result:
    logits: torch.Tensor
    cache: object

    def __iter__(self):
        yield self.logits


class Classifier(nn.Module):
    def __init__(self, pack, vocabulary=50):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocabulary, 8), nn.Linear(8, vocabulary)
        self.head.weight, self.pack, self.classes = self.embed.weight, pack, 50

    def forward(self, tokens=None, *, labels=None, **_):
        hidden = self.embed(tokens).tanh()
        logits = self.head(hidden)
        loss = F.cross_entropy(logits[..., : self.classes].flatten(0, 1), labels.flatten())
        return self.pack(logits, loss, hidden)


def batch():
    return {"tokens": torch.randint(50, (2, 5)), "labels": torch.randint(50, (2, 5))}


PACKS = {
    "logits and loss": lambda logits, loss, _: (logits, loss),
    "loss and logits": lambda logits, loss, _: (loss, logits),
    "fields": lambda logits, loss, hidden: {"loss": loss, "logits": logits, "hidden": hidden},
    "a cache": lambda logits, _, hidden: (logits, ((hidden, hidden.flatten()),)),
    "a data class": lambda logits, _, hidden: Result(logits, object()),
}


@pytest.mark.parametrize("detail", ["all", "output"])
@pytest.mark.parametrize("pack", PACKS.values(), ids=PACKS)
def test_results_of_any_form(tmp_path, pack, detail):
    module = Classifier(pack)
    assert_passes(compare(tmp_path, module, module, batch(), detail))


def test_the_gradient_of_returned_logits_is_checked_against_the_loss(tmp_path):
    module = Classifier(PACKS["logits and loss"])
    engine = Classifier(lambda logits, loss, _: (logits, 2 * loss - loss.detach()))
    failure, *others = compare(tmp_path, engine, module, batch()).failures
    assert ("cross_entropy" in failure.span, failure.phase, others) == (True, "backward", [])


def test_a_vocabulary_may_be_padded_but_not_leak(tmp_path):
    module, engine = (Classifier(PACKS["logits and loss"], size) for size in (50, 128))
    verdict = compare(tmp_path, engine, module, batch())
    assert_passes(verdict)
    assert "pads a size of 50 to 128" in str(verdict.notes)
    engine.classes = 128
    assert "cross_entropy" in compare(tmp_path, engine, module, batch()).failures[0].span
    other = Classifier(PACKS["logits and loss"], 60)
    assert "has shape [60, 8]" in compare(tmp_path, other, module, batch()).failures[0].message


def test_an_engine_that_unties_a_weight_fails(tmp_path):
    module = Classifier(PACKS["fields"])
    engine = copy.deepcopy(module)
    engine.head.weight = nn.Parameter(engine.head.weight + 0.1)
    assert compare(tmp_path, engine, module, batch()).failures[0].node == "head.weight"


@pytest.mark.parametrize(
    "wrap", [parametrizations.weight_norm, parametrizations.spectral_norm, nn.utils.weight_norm]
)
def test_parametrised_weights(tmp_path, wrap):
    module = Around(wrap(nn.Linear(8, 8))).eval()
    write_trace(tmp_path / "trace", run(module, {"x": torch.randn(6, 8)}))
    assert_passes(tinytensor_check.compare(tmp_path / "trace", module))


class Attention(nn.Module):
    """Written out, with its masked scores as a module's result. `slack` is a fault."""

    def __init__(self, fill=None, slack=0.0):
        super().__init__()
        self.qkv, self.scores, self.out = nn.Linear(8, 24), nn.Identity(), nn.Linear(8, 8)
        self.fill, self.slack = fill, slack

    def forward(self, x, hidden):
        q, k, v = self.qkv(x).chunk(3, -1)
        fill = self.fill or torch.finfo(x.dtype).min
        scores = self.scores(q @ k.mT + torch.zeros(()).masked_fill(hidden > 0, fill))
        if not self.slack:
            return self.out(scores.softmax(-1) @ v)
        powers = (scores - scores.amax(-1, keepdim=True)).exp()
        return self.out(powers / (powers.sum(-1, keepdim=True) + self.slack) @ v)


def masked_batch(empty_rows=0):
    hidden = torch.ones(6, 6, dtype=torch.long).triu(1)
    hidden[:empty_rows] = 1
    return {"x": torch.randn(2, 6, 8), "hidden": hidden}


@pytest.mark.parametrize("detail", ["all", "output"])
@pytest.mark.parametrize("fill", [None, -65504.0, -1e9, -torch.inf])
def test_any_mask_value_stands_for_the_smallest_number(tmp_path, fill, detail):
    engine = Attention(fill)
    assert_passes(compare(tmp_path, engine, Attention(), masked_batch(), detail))
    for wrong in (Attention(-5.0), Attention(fill, slack=1e-3)):
        assert compare(tmp_path, wrong, Attention(), masked_batch(), detail).failures


@pytest.mark.parametrize("detail", ["all", "output"])
def test_a_row_with_no_key_may_hold_any_number(tmp_path, detail):
    def verdict(engine, **options):
        return compare(tmp_path, engine, Attention(), masked_batch(2), detail, **options)

    assert_passes(verdict(Attention()))
    other = verdict(Attention(-65504.0), gradients=False)
    assert_passes(other)
    assert "every key masked" in str(other.notes)
    assert verdict(Attention(-65504.0, slack=1e-3), gradients=False).failures
    assert verdict(Attention(-torch.inf), gradients=False).failures  # NaN


@pytest.mark.parametrize("detail", ["leaves", "output"])
def test_a_slack_in_softmaxs_denominator_is_blamed_on_the_attention(tmp_path, detail):
    verdict = compare(tmp_path, Attention(slack=1e-4), Attention(), masked_batch(), detail)
    (failure,) = verdict.failures
    assert "softmax" in failure.span and failure.node != "out"


def test_a_value_that_only_a_gradient_shows_is_among_the_suspects(tmp_path):
    """Neither the attention's result nor the next layer's is recorded, and the loss hides much."""
    module, engine = Attention(), Attention(slack=1e-3)
    for each in (module, engine):
        each.register_forward_hook(lambda _module, _inputs, y: y.square().mean() + 1e5)
    entries = run(engine, masked_batch(), "output")
    write_trace(tmp_path / "trace", entries)
    verdict = tinytensor_check.compare(tmp_path / "trace", module)
    assert verdict.failures[0].phase == "backward"
    assert all("softmax" in failure.span for failure in verdict.failures), str(verdict)


def test_a_value_at_a_kink_may_fall_on_either_side(tmp_path):
    """The first hidden value is 1e-9 to the model, and below zero to the engine."""
    module, x = Around(nn.ReLU()), torch.randn(6, 8)
    with torch.no_grad():
        x[0] = F.one_hot(torch.tensor(0), 8) - F.one_hot(torch.tensor(1), 8)
        module.first.weight[0, :2], module.first.bias[0] = 0.5, 1e-9
    engine = copy.deepcopy(module)
    engine.first.register_forward_hook(lambda _module, _inputs, y: y - 2e-8)
    assert_passes(compare(tmp_path, engine, module, {"x": x}, "output"))
    wrong = with_fault(engine, "last", "backward")
    assert_blames_only(compare(tmp_path, wrong, module, {"x": x}, "output"), "last")


def test_a_trace_that_zeros_would_match_proves_nothing(tmp_path):
    module = nn.Sequential(nn.Linear(8, 8), nn.Threshold(1e9, 0.0))
    verdict = compare(tmp_path, module, module, {"input": torch.randn(6, 8)}, "output")
    assert "proves nothing" in verdict.error


def test_gradients_that_are_all_zeros_prove_nothing(tmp_path):
    module = Around(nn.Tanh())
    entries = run(module, {"x": torch.randn(6, 8)})
    write_trace(tmp_path / "trace", [(a, b, x * (a != "gradient")) for a, b, x in entries])
    assert "gradients prove nothing" in tinytensor_check.compare(tmp_path / "trace", module).error


def test_sums_in_16_bits_pass_once_they_are_declared(tmp_path):
    module, x = nn.Linear(2048, 64, bias=False).bfloat16(), torch.randn(4, 2048).bfloat16()
    y = torch.zeros(4, 64, dtype=torch.bfloat16)
    for column, weights in zip(x.T, module.weight.T, strict=True):
        y += column[:, None] * weights
    write_trace(tmp_path / "trace", [("activation", "input", x), ("activation", "output", y)])
    assert tinytensor_check.compare(tmp_path / "trace", module).failures
    assert_passes(tinytensor_check.compare(tmp_path / "trace", module, accumulator="bfloat16"))


def test_a_trace_must_reach_every_head(tmp_path):
    module = Classifier(lambda logits, _, hidden: (logits, hidden.sin()))
    assert "no step is the model's output 'sin'" in compare(tmp_path, module, module, batch()).error


def test_nan_in_a_step_that_the_model_lacks_fails(tmp_path):
    module = Around(nn.Tanh())
    entries = run(module, {"x": torch.randn(6, 8)}, gradients=False)
    entries.insert(-2, ("activation", "scratch", torch.full((5,), torch.nan)))
    write_trace(tmp_path / "trace", entries)
    assert tinytensor_check.compare(tmp_path / "trace", module).failures[0].node == "scratch"
