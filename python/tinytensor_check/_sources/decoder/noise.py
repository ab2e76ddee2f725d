"""How far a correct engine may be from the model, found by running its ops with rounding noise.

A trace does not say how its engine quantises, so that is measured. Quantisation disturbs every
product, also for the first token, which no fault of positions, masks or the cache can reach.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..._causes.decoding import Attend
from ..._graph import Op
from .lining_up import errors
from .model import After, Decoder, mixes_tokens, whole_op
from .weights import COARSEST, Quantiser, quantisers

# The relative error of one op. That of float32 leaves room for long sums and a fast exponential.
UNITS = {"float64": 2e-5, "float32": 2e-5, "tf32": 2.5e-4, "half": 2.5e-4, "bfloat16": 2e-3}
EIGHT_BITS = 6e-3
SPREADS = 3  # the most that a token's error may be, in units of the simulated one
SAMPLES = 3
LOST = 0.7  # a relative error that leaves little of a result: zeros have 1, unrelated values 1.4
_TRIAL = 0.01
_USUAL_PEAK = 2.5  # the largest of a block of normally distributed values, over their spread


class Noise(NamedTuple):
    """Relative errors: of each op, of what an attention reads, and of a product's terms.

    `rows` is for activations that share one scale, whose error follows the largest of them.
    """

    unit: float
    cache: float
    products: float = 0.0
    rows: float = 0.0


def _of_product(
    decoder: Decoder, noise: Noise, op: Op, inputs: Sequence[Tensor], matrix: str, result: Tensor
) -> Tensor:
    if op.kind == "embedding":
        return noise.products * result.square().mean(-1, keepdim=True).sqrt()
    operands = dict(zip(op.inputs, inputs, strict=True))
    x = next(each for name, each in operands.items() if name in decoder.shapes)
    weights = operands[matrix].reshape(-1)
    largest = x.abs().amax(-1, keepdim=True) * math.sqrt(x.shape[-1]) / _USUAL_PEAK
    terms = torch.maximum(noise.products * x.norm(dim=-1, keepdim=True), noise.rows * largest)
    return terms * weights[:: len(weights) // 2**17 * 2 + 1].float().std()


def _disturbed(
    decoder: Decoder, noise: Noise, random: torch.Generator, op: Op, inputs: Sequence[Tensor]
) -> Tensor:
    def about(size: Tensor, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=random) * size

    if isinstance(attend := whole_op(op), Attend):
        q, k, v = (x + about(noise.cache * x, x) for x in inputs[:3])
        scores = q @ k.repeat_interleave(q.shape[1] // k.shape[1], 1).mT * attend.scale(q.shape[-1])
        inputs = [q, k, v, inputs[3] + about(noise.unit * scores, scores)]
    result = op(*inputs)
    if not result.is_floating_point() or not (op.output in decoder.widths or mixes_tokens(op)):
        return result
    size = noise.unit * result.abs()
    if op.kind in ("softmax", "scaled_dot_product_attention"):
        size = noise.cache * result.abs()
    if noise.products and (name := decoder.matrix(op)):
        size = size.hypot(_of_product(decoder, noise, op, inputs, name, result))
    return result + about(size, result)


@dataclass(eq=False)
class Span:
    """The ops that lead to one recorded tensor from the recorded ones before it."""

    decoder: Decoder
    name: str
    ops: tuple[Op, ...]

    def __post_init__(self) -> None:
        self.rows = self.decoder.known[self.name]
        self.matrices = list(dict.fromkeys(filter(None, map(self.decoder.matrix, self.ops))))
        self.has_attention = any(map(mixes_tokens, self.ops))
        self.wanted = self.decoder.run(self.ops)

    @property
    def errors(self) -> Tensor:
        """Of each token."""
        return errors(self.rows, self.wanted)

    @property
    def is_lost(self) -> bool:
        """Whether most tokens are further off than any quantisation that is of use takes them."""
        return bool((self.errors / self.wanted.norm(dim=1))[self.rows.present].median() > LOST)

    @cached_property
    def witnesses(self) -> Tensor:
        """The tokens whose error shows the products' noise."""
        tokens = self.rows.present.nonzero().flatten()
        return tokens[:1] if self.has_attention else tokens

    def spread(self, noise: Noise) -> Tensor:
        """The norm of the error that this noise causes in each token."""
        how = partial(_disturbed, self.decoder, noise, torch.Generator().manual_seed(0))
        runs = torch.stack([self.decoder.run(self.ops, how) - self.wanted for _ in range(SAMPLES)])
        return runs.square().sum(2).mean(0).sqrt().nan_to_num(0.0) + 1e-30

    def bound(self, noise: Noise) -> Tensor:
        """Three samples may all be lucky, so no token gets much less than is usual."""
        spread, sizes = self.spread(noise), self.wanted.norm(dim=1).nan_to_num(0.0) + 1e-30
        usual = (spread / sizes)[self.rows.present].median()
        bound = SPREADS * torch.maximum(spread, 0.7 * usual * sizes)
        is_short = sum(map(mixes_tokens, self.ops)) <= 1  # over many layers, errors may grow freely
        return bound.minimum(LOST * sizes) if is_short and self.is_lost else bound

    def is_unrounded(self, tokens: int) -> bool:
        """Whether the first `tokens` are far nearer than a 16-bit cache would leave them."""
        shares = (self.errors / self.spread(Noise(0.0, UNITS["half"])))[:tokens]
        return bool(self.rows.present[tokens - 1] and shares.max() < 0.02)

    def product_noise(self, noise: Noise) -> float:
        """What the products must add to `noise` to explain the witnesses' errors."""
        excess = self.errors.square() - self.spread(noise).square()
        if not excess[self.witnesses].median() > 0:
            return 0.0
        shares = excess.clamp(min=0).sqrt() / self.spread(Noise(0.0, 0.0, _TRIAL))
        return _TRIAL * float(shares[self.witnesses].median())

    def gain(self, weights: dict[str, Tensor], how: After | None = None) -> float:
        """How many times smaller the witnesses' error is with these weights, or ops run so."""
        other = errors(self.rows, self.decoder.run(self.ops, how, weights))
        return float((self.errors / other.clamp(min=1e-30))[self.witnesses].median())


def _groups(names: Sequence[str]) -> list[list[str]]:
    """The embedding and the head often have a format of their own."""
    inner = [x for x in names if any(map(str.isdigit, x.split(".")))]
    return [each for each in (inner, *([x] for x in names if x not in inner)) if each]


def fit_quantisers(spans: Sequence[Span], noise: Noise, recorded: set[str]) -> list[Quantiser]:
    """Gives the model the weights of a usual quantiser wherever that explains the engine's."""
    found: list[Quantiser] = []
    settled, searches = set(recorded), 0
    for span in spans:
        values = span.decoder.values
        for group in _groups([x for x in span.matrices if x not in settled]):
            error = span.product_noise(noise._replace(cache=noise.unit))
            if not 0 < error < 2 * COARSEST:
                continue

            def gain(each: Quantiser, span: Span = span, group: list[str] = group) -> float:
                return span.gain({name: each(span.decoder.values[name]) for name in group})

            best = max(((gain(x), x) for x in found), default=(0.0, None))
            if best[0] < 1.1 and (searches := searches + 1) <= 4:
                best = max(((gain(x), x) for x in quantisers(error)), default=(0.0, None))
            if best[1] and best[0] > (1.1 if best[1] in found else 1.25):
                found += [best[1]] * (best[1] not in found)
                for name in group:
                    values.record(name, best[1](values[name]), recompute=True)
                settled.update(group)
                span.wanted = span.decoder.run(span.ops)
    for span in spans if found else ():
        span.wanted = span.decoder.run(span.ops)
    return found


def rounds_activations(levels: dict[Span, float]) -> bool:
    """Whether a usual quantiser, used on what the weights multiply, explains the spans' errors."""

    def rounded(decoder: Decoder, each: Quantiser, op: Op, inputs: Sequence[Tensor]) -> Tensor:
        if op.is_product and decoder.matrix(op):
            pairs = zip(op.inputs, inputs, strict=True)
            inputs = [each(x) if name in decoder.shapes else x for name, x in pairs]
        return op(*inputs)

    shortest = sorted(filter(levels.__getitem__, levels), key=lambda x: len(x.matrices))[:3]
    return any(
        span.gain({}, partial(rounded, span.decoder, each)) > 1.25
        for span in shortest
        for each in quantisers(levels[span])
    )


def product_noise(levels: dict[Span, float], *, is_quantised: bool) -> float:
    """The engine's, from each span's. Unless it `is_quantised`, most matrices must show it."""
    each = [level for span, level in levels.items() for _ in span.matrices]
    noisy = sorted(level for level in each if 0 < level <= COARSEST)
    if not noisy or (
        2 * len(noisy) <= len(each) and not (is_quantised and 4 * len(noisy) > len(each))
    ):
        return 0.0
    return noisy[math.ceil(0.75 * (len(noisy) - 1))]
