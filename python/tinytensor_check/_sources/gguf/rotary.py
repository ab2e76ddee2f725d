"""ggml's rotary embedding, and how its settings differ from the model's."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ..._judge.ggml import judge
from ..._results import Comparison
from ..._rounding.ggml import rotated
from .file import GgufFile
from .graph import Node


class Rope:
    """One ROPE node."""

    def __init__(self, node: Node, file: GgufFile, config: Any, tables: Any) -> None:
        """`tables` are the model's cosines and sines, if its attention was given those."""
        self.node, self._file, self._config = node, file, config
        self._turn: Tensor | None = None  # what the model multiplies each pair by at position 1
        if isinstance(tables, tuple) and len(tables) == 2 and tables[0].dim() in (2, 3):
            self._turn = torch.complex(*(each[..., 1, :].flatten().double() for each in tables))
        self.features, mode, _, context = node.words[1:5]
        self.pairs_neighbours = mode == 0
        self.base, scale, mix, self.magnitude, fast, slow = map(node.real, range(5, 11))
        pairs = torch.arange(self.features // 2, dtype=torch.float64)
        plain = self.base ** (-2 * pairs / self.features)
        self.factors = node.sources[2] and node.sources[2].weight
        if self.factors:
            plain = plain / file.read(self.factors).flatten()[: len(pairs)]
        self.frequencies = plain * scale
        if mix:  # YaRN leaves the fast pairs alone, and blends into the scaled ones
            turning = (math.log(context / (2 * math.pi * x), self.base) for x in (fast, slow))
            low, high = (each * self.features / 2 for each in turning)
            low, high = max(0, math.floor(low)), min(self.features - 1, math.ceil(high))
            kept = mix * (1 - ((pairs - low) / max(0.001, high - low)).clamp(0, 1))
            self.frequencies = torch.lerp(self.frequencies, plain, kept)
            self.magnitude *= 1 + 0.1 * math.log(1 / scale)

    def apply(self, x: Tensor, *, neighbours: bool) -> Tensor:
        """Rotates [heads, tokens, features], whose tokens start at position 0."""
        angles = torch.outer(torch.arange(x.shape[1]), self.frequencies)
        cos, sin = angles.cos() * self.magnitude, angles.sin() * self.magnitude
        turned, rest = x[..., : self.features], x[..., self.features :]
        dim = -1 if neighbours else -2
        a, b = turned.unflatten(-1, (-1, 2) if neighbours else (2, -1)).unbind(dim)
        turned = torch.stack([a * cos - b * sin, a * sin + b * cos], dim).flatten(-2)
        return torch.cat([turned.float(), rest], -1)

    def values(self) -> tuple[Tensor, Tensor]:
        """Its input and its result."""
        return self.node.source(0).value()[0].transpose(0, 1), self.node.value()[0].transpose(0, 1)

    def judged(self) -> Comparison:
        """The op alone, by its own settings."""
        x, turned = self.values()
        return judge(turned, rotated(self.apply(x, neighbours=self.pairs_neighbours)))

    def other_magnitude(self) -> str | None:
        """This is a fault only if the scores differ, since their scale may make up for it."""
        wanted = self.magnitude if self._turn is None else float(self._turn[0].abs())
        if math.isclose(self.magnitude, wanted, rel_tol=1e-5):
            return None
        setting = self._file.setting("rope.scaling.attn_factor", self.node.real(8))
        return (
            f"another rotary magnitude: llama.cpp has {self.magnitude:.6g}, and the model "
            f"{wanted:.6g}; {setting}; {self._scaling()}"
        )

    def other_frequencies(self, is_sliding: bool) -> str | None:
        """A wrong frequency is found even if it is too slow to show within the prompt."""
        if self._turn is None:
            return None
        wanted, config = self._turn.angle().abs().unique().flip(0), self._config
        ours, wanted = (x[x > 1e-20] for x in (self.frequencies.sort(descending=True)[0], wanted))
        if len(ours) == len(wanted) and torch.allclose(ours, wanted, rtol=1e-4, atol=0):
            return None
        if len(ours) != len(wanted):
            setting = self._file.setting("rope.dimension_count", self.features)
            return f"rotary share: {setting}; the model rotates {2 * len(wanted)} features"
        if base := self._other_base(wanted, config):
            has_own = self._file.key("rope.freq_base_swa") in self._file.keys
            is_shared = self._file.keys.get(self._file.key("rope.freq_base")) == self.base
            own = is_sliding and (has_own or len(_bases(config)) > 1) and (has_own or not is_shared)
            setting = self._file.setting(
                "rope.freq_base_swa" if own else "rope.freq_base", self.base
            )
            return f"another rotary base: {setting}; the model has {base:.7g}"
        worst = int((ours / wanted).log().abs().argmax())
        ratio = float(ours[worst] / wanted[worst])
        return (
            f"another rotary scaling: pair {worst} turns {ratio:.4g} times as fast as the model's; "
            f"{self._scaling()}"
        )

    def _other_base(self, wanted: Tensor, config: Any) -> float | None:
        """The two fastest pairs tell it, since scaling leaves their ratio alone, as a rule."""
        if len(wanted) < 2:
            return None
        estimate, bases = float(wanted[0] / wanted[1]) ** (self.features / 2), _bases(config)
        stated = [each for each in bases if math.isclose(each, estimate, rel_tol=1e-3)]
        candidates = stated or bases or [estimate]
        is_right = any(math.isclose(each, self.base, rel_tol=1e-4) for each in candidates)
        return None if is_right else candidates[0]

    def _scaling(self) -> str:
        """What the file says of scaling, and what the model does."""
        prefix = self._file.key("rope.scaling.")
        said = [f"{key} = {x}" for key, x in self._file.keys.items() if key.startswith(prefix)]
        said += [f"the factors in {self.factors}"] if self.factors else []
        settings = [
            f"{key} = {value}"
            for each in _settings(self._config)
            if each.get("rope_type", "default") != "default"
            for key, value in each.items()
            if key != "rope_theta" and not isinstance(value, list)
        ]
        nothing = f"no {prefix}* keys and no rope_freqs.weight"
        ours, theirs = ", ".join(said) or nothing, ", ".join(settings) or "none"
        return f"the file has {ours}; the model has {theirs}"


def _settings(config: Any) -> list[dict[str, Any]]:
    """Some models have a set for each kind of layer."""
    settings = getattr(config, "rope_parameters", None) or {}
    return [each for each in settings.values() if isinstance(each, dict)] or [settings]


def _bases(config: Any) -> list[float]:
    return sorted({float(each["rope_theta"]) for each in _settings(config) if "rope_theta" in each})
