"""Runs the model with the file's weights, in step with what llama.cpp computed.

At each module that has a weight, the model's input is compared with llama.cpp's, the module is
run on llama.cpp's input, and the model goes on from llama.cpp's result. So no error travels, and
all that lies between two weights is the model's own code, whatever the architecture.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from ..._judge.compare import mismatch
from ..._judge.ggml import fits, judge
from ..._judge.measures import gap
from ..._results import Comparison
from ..._rounding import ggml
from .attention import Attentions
from .graph import NORMS, PRODUCTS, Graph, Node, by_token, is_core, upstream
from .origins import Origin, Part
from .outcome import Blame, Outcomes
from .settings import wrong_sizes
from .spans import (
    TABULATED,
    Feed,
    Span,
    cap_blame,
    factor_between,
    faulty_op,
    gate_blame,
    plain_op_blame,
    span_name,
    sum_blame,
)
from .survey import LOGITS, layer_number, owner
from .watching import Attention, Product, Watcher
from .weights import Weights
from .windows import Windows

ROUTING = "the choice of experts"
_OUTPUTS_AT_ONCE = 4096
_TABLE_ERROR = 1e-3


class Replay(Watcher):
    """Once made, it has its `outcomes`, and each layer's error end to end."""

    def __init__(
        self,
        weights: Weights,
        graph: Graph,
        tokens: Sequence[int],
        windows: Windows,
    ) -> None:
        super().__init__(weights.reference)
        self._weights, self._graph, self._file = weights, graph, weights.file
        self._survey, self._config = weights.survey, weights.reference.config
        self.outcomes = Outcomes()
        self.layer_errors: dict[str, float] = {}
        self._attentions = Attentions(
            graph, self._file, self._config, self.outcomes, self._span, windows
        )
        self._agreed: dict[
            Node, Feed | None
        ] = {}  # of the first step: what the model has taken over
        self._terms: list[tuple[str, Tensor]] = []  # results of modules since the last norm
        self._tables: dict[str, Any] = {}
        self._attended = 0
        self._check_logits(self.run(tokens, weights.read))

    # Between two weights

    def _span(self, node: Node) -> Span:
        nodes = upstream(node, lambda each: each in self._agreed)
        feeds = [feed for each in nodes if (feed := self._agreed.get(each))]
        return Span([each for each in nodes if each not in self._agreed], feeds)

    def _compare_span(
        self, place: str, node: Node, got: Tensor, wanted: Tensor, *, is_inner: bool = False
    ) -> None:
        """`node` is llama.cpp's tensor in the first step, and `got` its rows in all."""
        span = self._span(node)
        if foreign := next((x for x in span.nodes if x.op in PRODUCTS or is_core(x)), None):
            reason = f"the model has no counterpart of llama.cpp's {foreign.op} {foreign.name!r}"
            self.outcomes.unchecked.setdefault(place, reason)
            return
        share = _TABLE_ERROR if span.find(*TABULATED) else 1e-5
        comparison = judge(got, ggml.elementwise(wanted, share))
        blame = None
        if comparison.status == "fail":
            blame = plain_op_blame(span, self._file) or span.doubted() or gate_blame(span, wanted)
            if place == LOGITS:
                blame = blame or cap_blame(span, self._file, self._config)
            blame = blame or sum_blame(span, self._file, got, wanted, self._terms)
            if blame is None and span.feeds and not span.ops:
                blame = Blame(
                    f"wrong input: llama.cpp reads the result of {span.feeds[0].tensor}", place
                )
            blame = blame or Blame(detail=span.listed())
            blame = blame._replace(node=blame.node or span_name(place, self._terms, is_inner))
        subject = "the tensor of logits" if place == LOGITS else f"the input of {place}"
        op = "+".join(dict.fromkeys(each.op for each in reversed(span.ops[:3]))) or "input"
        self.outcomes.add(place, op, "forward", subject, comparison, blame)

    def _check_logits(self, wanted: Tensor) -> None:
        got = self._graph.logits()
        assert got is not None
        size = min(got.shape[1], wanted.shape[1])
        last = next(each for each in reversed(self._graph.steps[0]) if each.op != "NONE")
        self._compare_span(LOGITS, last, got[:, :size], wanted[:, :size])

    def on_entry(self, name: str, arguments: dict[str | int, Any]) -> None:
        if name in self._survey.attentions:
            pairs = (each for each in arguments.values() if isinstance(each, tuple))
            self._tables[name] = arguments.get("position_embeddings", next(pairs, None))

    def on_exit(self, name: str, arguments: dict[str | int, Any], result: Tensor) -> Tensor | None:
        if name in self._survey.layer_results:
            self.layer_errors[name] = gap(result, self._survey.layer_results[name])
            return None
        origin = self._weights.origins.get(f"{name}.weight")
        if origin and f"{name}.weight" not in self._survey.matrices and list(arguments) == [0]:
            return self._check_norm(name, origin, arguments[0])
        if any(True for _ in self.reference.model.get_submodule(name).parameters()):
            self._terms.append((name, result.clone()))
        return None

    def on_attention(self, call: Attention) -> Tensor | None:
        cores, self._attended = self._attentions.cores, self._attended + 1
        if len(cores) < len(self._survey.attentions) or not cores[self._attended - 1]:
            self.outcomes.unchecked[call.name] = "its attention was not found in llama.cpp's graph"
            return None
        steps = cores[self._attended - 1]
        result = self._attentions.check(call, steps, self._tables.pop(call.name, None))
        if result is not None:
            self._agreed[steps[0].result] = None
        return result

    # Norms

    def _norm_steps(self, tensor: str) -> list[Node]:
        """The nodes that multiply a norm by this gain."""
        found = self._graph.reading(tensor, ["MUL"])
        return found if found and found[0].source(0).op in NORMS else []

    def _like(self, x: Tensor, nodes: list[Node], order: Tensor) -> list[Tensor]:
        """llama.cpp's tensor in the shape of `x`, which may have its heads before its tokens."""
        got = by_token(nodes)
        if got.numel() != x.numel():
            return []
        got, tokens = got.reshape(-1, len(order))[:, order], sum(self._graph.counts)
        layouts = [got.reshape(x.shape)]
        if x.dim() == 4 and x.shape[2] == tokens:
            layouts.append(got.reshape(1, tokens, x.shape[1], -1).transpose(1, 2))
        return layouts

    def _find_norm(self, name: str, part: Part, x: Tensor) -> tuple[str, int] | None:
        """The tensor with this gain whose norm has this input, and the number of its layout."""
        gain = self._weights.finder.vector
        twins = (
            other
            for other, stored in self._file.tensors.items()
            if stored.size == len(part.theirs) and layer_number(other) == layer_number(name)
            if other != part.tensor and torch.equal(gain(other), gain(part.tensor))
        )
        nearest = None
        for tensor in (part.tensor, *twins):
            steps = self._norm_steps(tensor)
            if not steps or (steps[0] in self._agreed and tensor != part.tensor):
                continue
            layouts = self._like(x, [each.source(0).source(0) for each in steps], part.theirs)
            if gaps := [gap(each, x) for each in layouts]:
                found = tensor, gaps.index(min(gaps))
                if min(gaps) < 1e-4:
                    return found
                nearest = nearest or found
        return nearest

    def _check_norm(self, name: str, origin: Origin, x: Tensor) -> Tensor | None:
        order = origin.parts[0].theirs
        if (found := self._find_norm(name, origin.parts[0], x)) is None:
            return None
        tensor, layout = found
        scaled = self._norm_steps(tensor)
        norm, results = scaled[0].source(0), scaled
        if biased := self._graph.reading(tensor.replace(".weight", ".bias"), ["ADD"]):
            results = biased
        got = self._like(x, [each.source(0).source(0) for each in scaled], order)[layout]
        self._compare_span(name, norm.source(0), got.flatten(0, -2), x.flatten(0, -2))
        x.copy_(got)  # this is the residual too
        result = self._like(x, results, order)[layout].contiguous()
        if self._is_sound(name):
            self._judge_norm(name, norm, tensor, origin, x, result)
        self._agreed.setdefault(norm.source(0), None)
        self._agreed[results[0]] = Feed(name, tensor, origin.doubt, origin.run)
        self._terms = []
        return result

    def _is_sound(self, module: str) -> bool:
        return all(owner(name) != module for name in self._weights.wrong)

    def _judge_norm(
        self, name: str, norm: Node, tensor: str, origin: Origin, x: Tensor, got: Tensor
    ) -> None:
        module, used = self.reference.model.get_submodule(name), norm.real(0)
        fields = {k: v for k, v in vars(module).items() if "eps" in k and isinstance(v, float)}
        field, wanted = next(iter(fields.items()), ("eps", used))
        if not math.isclose(used, wanted, rel_tol=1e-4):
            key = f"attention.layer_norm_{'rms_' if norm.op == 'RMS_NORM' else ''}epsilon"
            cause = f"another epsilon: {self._file.setting(key, used)}; the model has {wanted:.7g}"
            stated = [
                v for k, v in vars(self._config).items() if "eps" in k and isinstance(v, float)
            ]
            if wanted not in stated and any(math.isclose(used, x, rel_tol=1e-4) for x in stated):
                self.outcomes.warn(
                    "setting", name, f"{cause}, though its config agrees with the file"
                )
            else:
                self.outcomes.wrong_setting(name, norm.op, "its epsilon", cause)

        def allowed(shift: int = 0) -> ggml.Allowed:
            gain = torch.nn.Parameter(module.get_parameter("weight") + shift, requires_grad=False)
            with (
                patch.dict(module._parameters, weight=gain),
                patch.dict(vars(module), {field: used}),
            ):
                return ggml.elementwise(module.forward(x))

        comparison, blame = judge(got, allowed()), None
        if comparison.status == "fail":
            if origin.form == "same" and fits(got, allowed(-1)):
                blame = Blame(
                    f"gain without 1: the model multiplies by 1 + weight, so {tensor} needs 1 added"
                )
            elif origin.form == "plus one" and fits(got, allowed(1)):
                blame = Blame(
                    f"gain plus 1: {tensor} has 1 added, which this model's norm does not add"
                )
            elif (norm.op == "NORM") == ("RMS" in type(module).__name__):
                blame = Blame(f"another norm: llama.cpp runs {norm.op} for {type(module).__name__}")
            else:
                blame = Blame(origin.doubt) if origin.doubt else faulty_op(norm)
        self.outcomes.add(name, norm.op, "forward", "its result", comparison, blame)

    # Products

    def on_product(self, call: Product) -> Tensor | None:
        origin, name = self._weights.origins.get(call.parameter), owner(call.parameter)
        if origin is None or not all(self._graph.reading(x, PRODUCTS) for x in origin.tensors):
            if origin and self._is_sound(name):
                unused = " and ".join(origin.tensors)
                self.outcomes.unchecked[name] = f"llama.cpp does not multiply by {unused}"
            return None
        x, count = call.x.reshape(-1, call.x.shape[-1]), len(call.weight)
        result = torch.zeros(len(x), count)
        for part in origin.parts:
            mine = part.ours // count == call.expert
            part = Part(part.tensor, part.ours[mine] % count, part.theirs[mine])
            if not self._take_product(call, origin, part, x, result):
                return None
        if sum(len(part.ours) for part in origin.parts) < count:  # tokens that the file leaves out
            known = len(origin.parts[0].ours)
            result[:, known:] = x @ call.weight[known:].T
        return result

    def _take_product(
        self, call: Product, origin: Origin, part: Part, x: Tensor, result: Tensor
    ) -> bool:
        """Compares the input and the product, and writes llama.cpp's columns into `result`."""
        name, stored = owner(call.parameter), self._file.tensors[part.tensor]
        products = results = self._graph.reading(part.tensor, PRODUCTS)
        bias = part.tensor.replace(".weight", ".bias")
        if call.bias is not None or not self._is_sound(name):
            results = self._graph.reading(bias, ["ADD"]) or products
        self._agreed[results[0]] = Feed(name, part.tensor, origin.doubt, origin.run)
        if products[0].op == "MUL_MAT":
            inputs, got = by_token(each.source(1) for each in products), by_token(results)
        elif doubt := self._span(products[0].source(2)).doubted():  # of the router's rows
            problem = mismatch("is not the model's")
            self.outcomes.add(name, products[0].op, "settings", ROUTING, problem, doubt)
            return False
        else:
            inputs, got = _rows_of_expert(products, int(part.theirs[0]) // stored.height, x)
        if inputs.shape != x.shape:
            self._blame_routing(name, products[0], len(inputs), len(x))
            return False
        source = products[0].source(1)
        self._compare_span(name, source, inputs, x, is_inner=layer_number(name) is not None)
        got = result[:, part.ours] = got[:, part.theirs % stored.height]
        if self._is_sound(name):
            self._judge_product(call, part, products[0], inputs, got, results is not products)
        return True

    def _blame_routing(self, name: str, node: Node, ours: int, theirs: int) -> None:
        if node.op == "MUL_MAT":
            self.outcomes.unchecked[name] = (
                f"llama.cpp multiplies {ours} rows, and the model {theirs}"
            )
            return
        causes = [cause for _, cause in wrong_sizes(self._file, self._config, "n_expert")]
        cause = (
            causes[0]
            if causes
            else "expert routing: llama.cpp chooses other experts from the same scores"
        )
        self.outcomes.wrong_setting(name, node.op, ROUTING, cause)

    def _judge_product(
        self, call: Product, part: Part, node: Node, x: Tensor, got: Tensor, has_bias: bool
    ) -> None:
        name, kind = owner(call.parameter), self._file.tensors[part.tensor].format
        comparisons: list[tuple[Comparison, Blame | None]] = []
        for start in range(0, len(part.ours), _OUTPUTS_AT_ONCE):
            rows, piece = part.ours[start:][:_OUTPUTS_AT_ONCE], got[:, start:][:, :_OUTPUTS_AT_ONCE]
            bias = torch.zeros(len(rows)) if call.bias is None else call.bias[rows]
            wanted, tight, spread = ggml.product(x, call.weight[rows], kind, piece - bias)
            rounding = 4 * ggml.FLOAT * bias.abs()
            comparison = judge(
                piece, ggml.Allowed(wanted + bias, tight + rounding, spread + rounding)
            )
            index = comparison.index[0], int(rows[comparison.index[1]])
            blame = None
            if comparison.status == "fail":
                blame = faulty_op(node, f" with {kind.name} weights")
                if bias.any() and not has_bias:
                    unused = part.tensor.replace(".weight", ".bias")
                    blame = Blame(f"unused tensor: llama.cpp does not add {unused}")
                elif kind.name == "F16" and not x.half().isfinite().all():
                    blame = Blame("overflow: the input is too large for a half; convert to BF16")
                elif factor := factor_between(piece - bias, wanted, 0.01):
                    blame = blame._replace(
                        detail=f"The result is {factor:.4g} times what it should be."
                    )
            comparisons.append((replace(comparison, index=index), blame))
        failed = [each for each in comparisons if each[1]]
        worst, blame = max(failed or comparisons, key=lambda each: each[0].ratio)
        subject = f"the product with {part.tensor}"
        self.outcomes.add(
            name, node.op, "forward", subject, replace(worst, elements=got.numel()), blame
        )


def _rows_of_expert(products: list[Node], expert: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """An expert's inputs and results. The model takes its tokens in an order of its own."""
    inputs, results = [], []
    for node in products:
        chosen, result = node.source(2).value()[0, 0] == expert, node.value()[0]
        inputs.append(node.source(1).value()[0].expand(*chosen.shape, -1)[chosen])
        results.append(result[chosen])
    x, result = torch.cat(inputs), torch.cat(results)
    if len(x) != len(like):
        return x, result
    order = torch.cdist(like.double(), x.double()).argmin(1)
    return x[order], result[order]
