"""The ops between recorded tensors, as one function that the judge can run."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..._graph import Op, Stretch, Values, masked, valued
from ..._judge.measures import cosine, gap, norm, share, unmasked
from ..._judge.spans import Limits, SpanJudge
from ..._results import Row
from ..._rounding.case import Case

MOST_SEARCHED_OPS, MOST_SEARCHED_PRODUCTS = 64, 6

# The ops whose gradient jumps as their first operand moves.
_KINKED = re.compile(r".*relu6?|hard.*|clamp.*|clip|abs|a?(max|min).*|.*max_pool.*", re.I)


def is_searchable(ops: Sequence[Op]) -> bool:
    """Whether to look for a cause, which runs the ops hundreds of times."""
    products = sum(op.is_product for op in ops)
    return len(ops) <= MOST_SEARCHED_OPS and products <= MOST_SEARCHED_PRODUCTS


def joined(parts: Sequence[Tensor]) -> Tensor:
    """Several results as one."""
    return parts[0] if len(parts) == 1 else torch.cat([each.flatten() for each in parts])


class Span:
    """Computes the tensors `ends` from those in `names`, which the engine or the model gives.

    What the trace lacks is computed inside, so that its rounding counts. For a backward pass,
    `cuts` are the tensors whose gradients are recorded, and `sources` those of them to judge. No
    gradient flows through a cut, as its own has every later share in it already.
    """

    def __init__(
        self,
        values: Values,
        ops: Sequence[Op],
        ends: Sequence[str],
        sources: Sequence[str] = (),
        cuts: Container[str] = (),
    ) -> None:
        self.ops, self.ends, self.sources = tuple(ops), tuple(ends), tuple(sources)
        self._known, self._cuts = values.known, cuts
        made = (op.output for op in ops)
        self._inner = {name for name in made if not (name in cuts and name in values.known)}
        read = (name for op in ops for name in op.inputs if name not in self._inner)
        given = {name: values[name] for name in (*sources, *read)}
        # A source that is computed inside gets its gradient through a zero that is added to it.
        given |= {x: torch.zeros_like(given[x]) for x in sources if x in self._inner}
        # The bound nudges its inputs, so it is not given masks, or settings such as an exponent.
        settings = {name for op in ops if not op.spelled for name in op.inputs}
        settings |= {name for name, x in given.items() if x.numel() == 1}
        settings &= values.graph.constants.keys()
        self._exact = {
            name: x
            for name, x in given.items()
            if name not in sources
            and name not in values.known
            and (name in settings or _is_mask(x))
        }
        self.names = tuple(name for name in given if name not in self._exact)
        self.inputs = tuple(given[name] for name in self.names)
        self._hides_masks = not sources and _is_mask(values[ends[0]])
        self._steady: dict[str, Tensor] = {}  # by op, the operand at which its gradient is taken
        self._masked: dict[str, Tensor] = {}  # inputs whose masked elements must stay equal

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self._run(inputs, self._steady)[0]

    def _run(
        self, inputs: Sequence[Tensor], steady: Mapping[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The result, and every tensor on the way."""
        values, ends = dict(zip(self.names, inputs, strict=True)) | self._exact, {}
        for name, scores in self._masked.items():
            values[name] = valued(values[name], torch.where(masked(scores), scores, values[name]))
        for op in self.ops:
            name, operands = op.output, [values[each] for each in op.inputs]
            result = op(*operands)
            recorded = self._known.get(name) if self.sources else None
            # A value near zero must fall on the side that it did in the engine.
            if recorded is not None and op.kind.lower() == "relu":
                result = torch.where(recorded > 0, operands[0], 0.0)
            elif name in steady:
                result = valued(op(valued(operands[0], steady[name]), *operands[1:]), result)
            if name in self.ends:
                ends[name] = result
            if name not in self._inner:
                continue
            if name in self._cuts:
                result = result.detach() + values[name] if name in self.sources else result.detach()
            elif recorded is not None:
                result = valued(result, recorded)
            values[name] = result
        result = joined([ends[name] for name in self.ends])
        return unmasked(result) if self._hides_masks else result, values

    def judge(self, limits: Limits, upstream: Tensor | None = None) -> SpanJudge:
        deep, has_stand_in = Stretch(self.ops).is_deep, not all(op.spelled for op in self.ops)
        kinked = [op for op in self.ops if _KINKED.fullmatch(op.kind)]
        is_sampled = deep and not limits.precision.declared
        if is_sampled:
            self._masked = {
                a: x for a, x in zip(self.names, self.inputs, strict=True) if _is_mask(x)
            }
        if is_sampled and self.sources and kinked:
            # A sample in which one value crosses a kink would widen the bound of every element.
            values = self._run(self.inputs, {})[1]
            operands = {op.output: values[op.inputs[0]] for op in kinked}
            self._steady = {name: x for name, x in operands.items() if x.is_floating_point()}
        wanted = tuple(name in self.sources for name in self.names)
        case = Case(self, self.inputs, wanted, upstream, limits.precision, deep=deep)
        loose = has_stand_in or (deep and limits.is_asked_for)
        return SpanJudge(case, limits.tolerance if loose else None, lambda *x: self._run(x, {})[0])


def _is_mask(values: Tensor) -> bool:
    return values.is_floating_point() and values.numel() > 0 and bool(masked(values.min()))


def measured(row: Row, got: Tensor, reference: Tensor) -> Row:
    """The row with its three measures."""
    norm_gap = share(abs(norm(got) - norm(reference)), norm(reference))
    return replace(row, error=gap(got, reference), cosine=cosine(got, reference), norm_gap=norm_gap)
