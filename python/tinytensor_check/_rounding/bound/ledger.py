"""Error estimates kept per storage, so that views and saved tensors keep theirs."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

# The estimate of a value with no error. Rules may compute with it, or skip work if they see it.
EXACT = torch.zeros((), dtype=torch.float64)


class Estimate(NamedTuple):
    """Errors per element, in units of roundoff. The two are one object until a sum parts them."""

    tight: Tensor
    worst: Tensor


NO_ERROR = Estimate(EXACT, EXACT)


def _window(flat: Tensor, tensor: Tensor) -> Tensor:
    offset = flat.storage_offset() + tensor.storage_offset()
    return flat.as_strided(tensor.shape, tensor.stride(), offset)


class Ledger:
    """Maps each storage to flat estimates of the same length, for as long as it lives."""

    def __init__(self) -> None:
        self._entries: WeakKeyDictionary[torch.UntypedStorage, Estimate] = WeakKeyDictionary()

    def read(self, tensor: Tensor) -> Estimate:
        """The estimates of `tensor`, in its shape, or NO_ERROR."""
        entry = self._entries.get(tensor.untyped_storage())
        if entry is None:
            return NO_ERROR
        tight = _window(entry.tight, tensor)
        return Estimate(
            tight, tight if entry.worst is entry.tight else _window(entry.worst, tensor)
        )

    def write(self, tensor: Tensor, estimate: Estimate) -> None:
        """Sets the estimates of `tensor`. The rest of its storage keeps what it had."""
        storage = tensor.untyped_storage()
        old = self._entries.get(storage, NO_ERROR)
        if (
            tensor.numel() == 0
            or tensor.is_complex()
            or (old is NO_ERROR and estimate.worst is EXACT)
        ):
            return
        size = storage.nbytes() // tensor.element_size()

        def updated(before: Tensor, errors: Tensor) -> Tensor:
            if size == tensor.numel() and tensor.is_contiguous():
                return errors.expand(tensor.shape).contiguous().view(-1)
            # Entries may share memory with each other, so none is changed in place.
            flat = before.expand(size).clone()
            _window(flat, tensor).copy_(errors)
            return flat

        tight = updated(old.tight, estimate.tight)
        same = estimate.worst is estimate.tight and old.worst is old.tight
        worst = tight if same else updated(old.worst, estimate.worst)
        self._entries[storage] = Estimate(tight, worst)
