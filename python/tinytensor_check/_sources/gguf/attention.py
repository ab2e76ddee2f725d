"""Compares an attention: its queries, keys and values, its settings, and its result.

llama.cpp keeps keys and values as halves, which would hide a small error in what comes before.
So they are taken on their way into the cache, and the model's attention runs on those.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..._judge.ggml import fits, judge
from ..._rounding import ggml
from .file import GgufFile
from .graph import FLASH, Graph, Node, is_core
from .outcome import Blame, Outcomes
from .rotary import Rope
from .settings import wrong_sizes
from .spans import Span, faulty_op
from .survey import layer_number
from .watching import Attention
from .windows import Windows


@dataclass
class Core:
    """The nodes of one attention in one step. `k` and `v` are what the step adds to the cache."""

    q: Node
    k: Node
    v: Node
    key_heads: int
    mask: Node
    result: Node
    scale: float
    cap: float


def _core(node: Node, writers: dict[Node | None, Node]) -> Core | None:
    scale, cap = node.real(0), 0.0
    if node.op == FLASH:
        result, cap = node, node.real(2)
        q, k, v, mask = node.sources[:4]
    else:
        scores, mask = node.source(0), node.sources[1]
        while scores.op in ("SCALE", "TANH"):
            cap = scale if scores.op == "TANH" else cap
            scale *= scores.real(0) if scores.op == "SCALE" else 1
            scores = scores.source(0)
        if scores.op != "MUL_MAT" or [each.op for each in node.users] != ["MUL_MAT"]:
            return None
        result = node.users[0]
        (k, q), v = scores.sources[:2], result.sources[0]
    if not (q and k and v and mask and k.base in writers and v.base in writers):
        return None
    new_k, new_v = (writers[each.base].source(0) for each in (k, v))
    new_v = new_v.source(0) if new_v.op == "TRANSPOSE" else new_v
    return Core(q, new_k, new_v, k.shape[1], mask, result, scale, cap)


def find_cores(graph: Graph) -> list[list[Core]]:
    """Each attention in each step. One that is not understood has an empty list."""
    found = []
    for step in graph.steps:
        writers: dict[Node | None, Node] = {
            x.base: x for x in step if x.op in ("SET_ROWS", "CPY") and x.base
        }
        found.append([_core(node, writers) for node in step if is_core(node)])
    return [[x for x in each if x] if all(each) else [] for each in zip(*found, strict=False)]


def _aligned(got: list[Tensor], wanted: list[Tensor]) -> list[tuple[Tensor, float]]:
    """Each of `got` in the model's order of features and at its size, and the factor taken out.

    Scores stay the same if queries and keys share another order, or if the scale comes early.
    """
    factors = [float(a.norm() / b.norm()) or 1.0 for a, b in zip(got, wanted, strict=True)]
    factors = [each if math.isfinite(each) else 1.0 for each in factors]
    got = [each / factor for each, factor in zip(got, factors, strict=True)]
    ours, theirs = (torch.cat([x.flatten(0, 1) for x in each]).T.double() for each in (wanted, got))
    order = torch.cdist(ours, theirs).argmin(1)
    return [(each[..., order], factor) for each, factor in zip(got, factors, strict=True)]


def _agrees(got: Tensor, wanted: Tensor) -> bool:
    return fits(_aligned([got], [wanted])[0][0], ggml.rotated(wanted))


class Attentions:
    """Takes the model's calls in order."""

    def __init__(
        self,
        graph: Graph,
        file: GgufFile,
        config: Any,
        outcomes: Outcomes,
        span: Callable[[Node], Span],
        windows: Windows,
    ) -> None:
        self._graph, self._file, self._config, self._outcomes = graph, file, config, outcomes
        self._span, self._windows = span, windows
        self.cores = find_cores(graph)
        self._compared_window = False
        self._tables: Any = None  # of the attention that is being checked

    def _joined(self, nodes: list[Node], heads: int) -> Tensor:
        """[heads, tokens, features], from tensors that have their tokens first."""
        steps = zip(nodes, self._graph.counts, strict=True)
        return torch.cat([x.value().reshape(n, heads, -1) for x, n in steps]).transpose(0, 1)

    def check(self, call: Attention, steps: list[Core], tables: Any) -> Tensor | None:
        """Gives llama.cpp's result, unless it cannot stand for the model's."""
        core, self._tables = steps[0], tables
        q = torch.cat([each.q.value()[0] for each in steps], 1)
        k = self._joined([each.k for each in steps], core.key_heads)
        v = self._joined([each.v for each in steps], core.key_heads)
        if (q.shape, k.shape, v.shape) != (call.q.shape, call.k.shape, call.v.shape):
            causes = [cause for _, cause in wrong_sizes(self._file, self._config, "attn_")]
            if causes and not hasattr(self._config, "kv_lora_rank"):
                self._outcomes.wrong_setting(
                    call.name, "attention", "the shape of its heads", causes[0]
                )
            else:
                self._outcomes.unchecked[call.name] = "llama.cpp's heads have other shapes"
            return None
        if core.result.op == FLASH:
            result = self._joined([each.result for each in steps], len(q))
        else:
            result = torch.cat([each.result.value()[0] for each in steps], 1)
        before = len(self._outcomes.failures)
        self._check_mask(call, steps)  # first, since a layer's rotary base goes with its window
        scale = call.options.get("scaling") or getattr(call.module, "scaling", q.shape[-1] ** -0.5)
        if factor := self._check_operands(call, core, (q, k, v)):
            self._check_scale(call, core, core.scale * factor, scale)
        self._check_cap(call, core)
        if len(self._outcomes.failures) == before:
            k, v, is_flash = k.half().float(), v.half().float(), core.result.op == FLASH
            wanted, weights = call.run(q * (core.scale / scale), k, v)
            allowed = ggml.attention(wanted, q * core.scale, k, v, weights, is_flash)
            blame = faulty_op(
                core.result, " or its cache" if is_flash else ", SOFT_MAX or its cache"
            )
            if not (k.isfinite().all() and v.isfinite().all()):
                allowed = ggml.elementwise(call.run(call.q, call.k, call.v)[0])
                blame = Blame("overflow: keys or values are too large for a cache of halves")
            comparison = judge(result, allowed)
            self._outcomes.add(call.name, "attention", "forward", "its result", comparison, blame)
        return result

    def _rope(self, node: Node) -> Rope | None:
        found = self._span(node).find("ROPE")
        return Rope(found, self._file, self._config, self._tables) if found else None

    def _check_operands(
        self, call: Attention, core: Core, got: tuple[Tensor, Tensor, Tensor]
    ) -> float | None:
        """If they are right, gives the factor that llama.cpp has put into queries and keys."""
        comparison = judge(got[2], ggml.elementwise(call.v))
        span = self._span(core.v)
        blame = span.doubted() or Blame(detail=span.listed())
        self._outcomes.add(
            call.name, "attention", "forward", "the tensor of values", comparison, blame
        )
        for rope in filter(None, map(self._rope, (core.q, core.k))):
            if cause := rope.other_frequencies(bool(_window(call))):
                self._outcomes.wrong_setting(call.name, "ROPE", "the rotary embedding", cause)
                return None
            if (comparison := rope.judged()).status == "fail":
                subject, blame = "the rotated tensor", faulty_op(rope.node)
                self._outcomes.add(call.name, "ROPE", "forward", subject, comparison, blame)
                return None
        wanted, aligned = [call.q, call.k], _aligned(list(got[:2]), [call.q, call.k])
        comparisons = [judge(x, ggml.rotated(y)) for (x, _), y in zip(aligned, wanted, strict=True)]
        is_right = all(each.status != "fail" for each in comparisons)
        # One that is wrong spoils the order for both, so each is tried alone.
        culprits = [] if is_right else [at for at in (0, 1) if not _agrees(got[at], wanted[at])]
        for at in (0, 1) if is_right else culprits[:1] or [int(comparisons[1].status == "fail")]:
            blame = Blame() if is_right else self._operand_blame((core.q, core.k)[at], wanted[at])
            subject = f"the tensor of {('queries', 'keys')[at]}"
            self._outcomes.add(call.name, "attention", "forward", subject, comparisons[at], blame)
        return aligned[0][1] * aligned[1][1] if is_right else None

    def _operand_blame(self, node: Node, wanted: Tensor) -> Blame:
        span, count = self._span(node), self._graph.counts[0]
        unknown = span.doubted() or Blame(detail=span.listed())
        if (rope := self._rope(node)) is None:
            if not span.doubted() and count > 1:
                got = node.value()[0] if node.op == "PERMUTE" else None
                if got is not None and _agrees(got[:, :1], wanted[:, :1]):
                    return Blame(
                        "no rotary embedding: the model rotates here, and llama.cpp does not"
                    )
            return unknown
        if cause := rope.other_magnitude():
            return Blame(cause)
        x, turned = rope.values()
        wanted, feed = wanted[:, :count], next(iter(span.feeds), None)
        if x.shape != wanted.shape or feed is None:
            return unknown
        if count > 1 and _agrees(rope.apply(x, neighbours=not rope.pairs_neighbours), wanted):
            state = "are permuted" if feed.doubt else "are not permuted"
            pairs = "neighbouring rows" if rope.pairs_neighbours else "the two halves of a head"
            cause = f"row order: the rows of {feed.tensor} {state}"
            return Blame(f"{cause}, but llama.cpp's rotary embedding pairs {pairs}", feed.module)
        if count > 1 and _agrees(x, wanted):
            return Blame("extra rotary embedding: llama.cpp rotates here, and the model does not")
        if _agrees(turned, wanted):
            return (
                unknown if span.doubted() else Blame(detail="The prompt is right; decoding is not.")
            )
        if rope.pairs_neighbours and feed.run in (x.shape[-1], rope.features):
            return Blame(detail=span.listed())  # those rows are as they should be
        if span.doubted() and feed.run:
            return unknown._replace(cause=f"{unknown.cause}, but a head has {x.shape[-1]}")
        return unknown

    def _check_scale(self, call: Attention, core: Core, used: float, wanted: float) -> None:
        if math.isclose(used, wanted, rel_tol=1e-4):
            return
        cause = f"another softmax scale: llama.cpp has {used:.6g}, and the model {wanted:.6g}"
        if (key := self._file.key("attention.scale")) in self._file.keys:
            cause += f"; {key} is {self._file.keys[key]:.6g}"
        if rope := self._rope(core.q):
            cause = rope.other_magnitude() or cause
        self._outcomes.wrong_setting(call.name, "attention", "the scale of the scores", cause)

    def _check_cap(self, call: Attention, core: Core) -> None:
        wanted = call.options.get("softcap") or 0.0
        if not math.isclose(core.cap, wanted, rel_tol=1e-5):
            setting = self._file.setting("attn_logit_softcapping", core.cap)
            cause = f"another soft cap: {setting}; the model has {wanted or 'none'}"
            self._outcomes.wrong_setting(call.name, "attention", "the cap on the scores", cause)

    def _check_mask(self, call: Attention, steps: list[Core]) -> None:
        total = sum(self._graph.counts)
        masks = zip(steps, self._graph.counts, strict=True)
        got = torch.cat([each.mask.value()[0, 0, :count, :total] for each, count in masks]) > -1e30
        wanted = torch.ones(total, total, dtype=torch.bool).tril()
        if call.mask is not None:
            mask = call.mask[0, 0, :, :total]
            wanted = mask if mask.dtype == torch.bool else mask > -1e30
        cause = self._window_cause(call, steps[0], not torch.equal(got, wanted))
        if cause is None and not torch.equal(got, wanted):
            row = int((got != wanted).any(1).int().argmax())
            ours, theirs = int(got[row].sum()), int(wanted[row].sum())
            cause = f"another mask: position {row} sees {ours} keys, and {theirs} in the model"
            if (key := self._file.key("attention.causal")) in self._file.keys:
                cause += f"; {key} is {self._file.keys[key]}"
            elif self._graph.window and min(ours, theirs) == self._graph.window:
                cause += f", so they have the sliding window in other layers; see {self._pattern()}"
        if cause:
            self._outcomes.wrong_setting(call.name, "attention", "the mask", cause)

    def _pattern(self) -> str:
        return self._file.key("attention.sliding_window_pattern")

    def _other_pattern(self, call: Attention, core: Core) -> str | None:
        """For a window that is too long to show in the mask."""
        if self._graph.window < sum(self._graph.counts) or not (sliding := self._windows.sliding):
            return None
        at = next(at for at, steps in enumerate(self.cores) if steps and steps[0] is core)
        # Some models leave the window to their mask, and do not tell their attention.
        kinds = getattr(self._config, "layer_types", None) or []
        layer = layer_number(call.name) or 0
        if layer < len(kinds):
            wanted = "sliding" in kinds[layer]
        else:
            wanted = bool(_window(call) or getattr(self._config, "sliding_window", None))
        if sliding[at] == wanted:
            return None
        who, other = ("the model", "llama.cpp") if wanted else ("llama.cpp", "the model")
        return (
            f"another sliding window: {who} gives this layer the window, and {other} does not; "
            f"see {self._pattern()}"
        )

    def _window_cause(self, call: Attention, core: Core, shows: bool) -> str | None:
        """Also for a window that is longer than the prompt, so that nothing `shows` yet."""
        used, wanted, key = self._graph.window, _window(call), "attention.sliding_window"
        if used and wanted and used != wanted:
            return (
                f"another sliding window: {self._file.setting(key, used)}; the model has {wanted}"
            )
        if used:
            return None if shows else self._other_pattern(call, core)
        if wanted and (shows or not self._compared_window):
            self._compared_window, key = True, self._file.key(key)
            if not self._file.keys.get(key) and self._windows.reads_key:
                state = self._file.keys.get(key, "missing")
                return f"another sliding window: {key} is {state}; the model has {wanted}"
            ignored = f"llama.cpp's {self._file.architecture} has no window; the model has {wanted}"
            if shows:
                return f"another sliding window: {ignored}"
            if wanted < getattr(self._config, "max_position_embeddings", math.inf):
                self._outcomes.warn("setting", call.name, f"{ignored}, so longer texts will differ")
        return None


def _window(call: Attention) -> int:
    return int(call.options.get("sliding_window", getattr(call.module, "sliding_window", 0)) or 0)
