"""Follows a write to a tensor into the others that share its memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..._graph import valued


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0


def _places(tensor: Tensor) -> Tensor:
    """Where in its memory each element lies."""
    every = torch.arange(tensor.untyped_storage().nbytes() // tensor.element_size())
    return every.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


@dataclass(frozen=True)
class Overlay:
    """A tensor after a write to another: each element is its old one, or one of the other's."""

    picks: Tensor  # for each element, its index in the other tensor, or -1
    is_seen: bool = True  # by autograd

    @staticmethod
    def of(tensor: Tensor, other: Tensor) -> Overlay:
        index = torch.full((tensor.untyped_storage().nbytes() // tensor.element_size(),), -1)
        index[_places(other).flatten()] = torch.arange(other.numel())
        return Overlay(index[_places(tensor)])

    def taken_from(self, other: Tensor) -> Tensor:
        return other.flatten()[self.picks.clamp(min=0)]

    def __call__(self, old: Tensor, other: Tensor) -> Tensor:
        new = torch.where(self.picks >= 0, self.taken_from(other), old)
        return new if self.is_seen else valued(old, new)


class Writes:
    """The writes to each piece of memory, and how many of them each tensor's name accounts for."""

    def __init__(self) -> None:
        self._made: defaultdict[int, list[tuple[str, Tensor, bool]]] = defaultdict(list)
        self._seen: dict[int, int] = {}
        self._detached: set[int] = set()

    def add_view(self, view: Tensor, base: Tensor, *, detaches: bool) -> None:
        """Autograd does not see a write through `x.data`, or through a view of that."""
        if _memory(view) == _memory(base) and (detaches or id(base) in self._detached):
            self._detached.add(id(view))

    def add(self, tensor: Tensor, name: str, *, detaches: bool) -> None:
        """Notes that `tensor` has been written to, and holds what `name` does."""
        if _memory(tensor):
            is_seen = not detaches and id(tensor) not in self._detached
            self._made[_memory(tensor)].append((name, tensor.detach(), is_seen))
            self.catch_up(tensor)

    def catch_up(self, tensor: Tensor) -> None:
        self._seen[id(tensor)] = len(self._made.get(_memory(tensor), ()))

    def missed_by(self, tensor: Tensor) -> Iterator[tuple[str, Overlay]]:
        """The writes through other tensors that have changed this one since it was named."""
        made = self._made.get(_memory(tensor), [])
        for name, other, is_seen in made[self._seen.get(id(tensor), 0) :]:
            if other.element_size() == tensor.element_size():
                overlay = Overlay.of(tensor, other)
                if (overlay.picks >= 0).any():
                    yield name, replace(overlay, is_seen=is_seen)
