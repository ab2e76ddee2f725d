"""The tensors of a record, by key. Each takes memory only while it is in use."""

from __future__ import annotations

import json
import math
import mmap
import os
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_TYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "I64": "int64",
    "I32": "int32",
    "I8": "int8",
    "U8": "uint8",
    "BOOL": "bool",
}
_LARGEST_HEADER = 100_000_000  # as in safetensors' own reader
# Opening a tensor can take longer than using it, so the latest small and medium ones are kept.
_SMALL_BYTES, _MOST_SMALL = 2**16, 256
_MEDIUM_BYTES, _MOST_MEDIUM = 2**24, 8
# Each mapping holds a file descriptor, of which a process may have only 256.
_MOST_MAPPED = 64


class Window(NamedTuple):
    """Some elements of a row-major tensor, as `Tensor.as_strided` picks them."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def covering(view: Tensor) -> Window:
        """The window that `view` has on its storage."""
        return Window(tuple(view.shape), view.stride(), int(view.storage_offset()))

    def of(self, whole: Tensor) -> Tensor:
        """A view of the contiguous tensor `whole`."""
        start = int(whole.storage_offset()) + self.offset
        return whole.as_strided(self.shape, self.strides, start)

    def same_as(self, other: Window) -> bool:
        """Whether both pick the same elements in the same order."""
        if self.shape != other.shape or 0 in self.shape:
            return self.shape == other.shape
        steps = zip(self.shape, self.strides, other.strides, strict=True)
        return self.offset == other.offset and all(size == 1 or a == b for size, a, b in steps)

    def fits(self, elements: int, *, repeats: bool) -> bool:
        """Whether it lies within that many elements and, unless `repeats`, picks none twice."""
        if 0 in self.shape:
            return True
        reach = 0
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride <= reach and not repeats:
                return False
            reach += stride * (size - 1)
        return self.offset + reach < elements


class Part(NamedTuple):
    """A tensor of `shape` that is zero but for `window`, which holds the tensor at `key`."""

    key: str
    window: Window
    shape: tuple[int, ...]


class _Stored(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    start: int  # in the file
    size: int  # in bytes


def _in_numpy(dtype: str) -> np.dtype[Any]:
    """NumPy has no bfloat16, so it carries the bits."""
    return np.dtype("int16" if dtype == "bfloat16" else dtype)


def _in_torch(array: np.ndarray[Any, Any], dtype: str) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if dtype == "bfloat16" else tensor


def _counts(numbers: Any) -> tuple[int, ...]:
    if not all(type(each) is int and each >= 0 for each in numbers):
        raise ValueError(f"{numbers!r} is not a list of counts")
    return tuple(numbers)


def _window(shape: Any, entry: dict[str, Any]) -> Window:
    (offset,) = _counts([entry.get("offset", 0)])
    return Window(_counts(shape), _counts(entry["strides"]), offset)


class TensorFile:
    """A safetensors file, and the views and parts that the record defines on its tensors.

    The safetensors package would map the whole file, and every page that was read would stay.
    """

    def __init__(self, path: Path) -> None:
        """Damage raises OSError, ValueError, KeyError, TypeError or AttributeError."""
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        length = int.from_bytes(self._file.read(8), "little")
        self._size = os.fstat(self._file.fileno()).st_size
        if length > min(_LARGEST_HEADER, self._size - 8):
            raise ValueError("its header is cut short")
        self._header: dict[str, Any] = json.loads(self._file.read(length))
        self._first_byte = 8 + length
        self.metadata: dict[str, str] = self._header.pop("__metadata__", None) or {}
        self.parts: dict[str, Part] = {}
        self._stored: dict[str, _Stored] = {}
        self._views: dict[str, tuple[str, Window]] = {}
        self._small: dict[str, Tensor] = {}
        self._medium: dict[str, Tensor] = {}
        self._mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()

    def define(self, views: dict[str, Any], parts: dict[str, Any]) -> None:
        """Makes the file's own keys readable, and those in two tables of the graph."""
        while self._header:
            key, entry = self._header.popitem()
            dtype, shape = _TYPES[entry["dtype"]], _counts(entry["shape"])
            start, end = (self._first_byte + each for each in _counts(entry["data_offsets"]))
            if end - start != math.prod(shape) * _in_numpy(dtype).itemsize or end > self._size:
                raise ValueError(f"the tensor {key!r} is cut short")
            self._stored[key] = _Stored(dtype, shape, start, end - start)
        for key, entry in views.items():
            window = _window(entry["shape"], entry)
            elements = math.prod(self._stored[entry["of"]].shape)
            if key in self or not window.fits(elements, repeats=True):
                raise ValueError(f"the view {key!r} does not fit")
            self._views[key] = entry["of"], window
        for key, entry in parts.items():
            shape, window = _counts(entry["shape"]), _window(self.layout(entry["of"])[0], entry)
            nested = entry["of"] in self.parts
            if key in self or nested or not window.fits(math.prod(shape), repeats=False):
                raise ValueError(f"the part {key!r} does not fit")
            self.parts[key] = Part(entry["of"], window, shape)

    def __contains__(self, key: str) -> bool:
        return key in self._stored or key in self._views or key in self.parts

    def layout(self, key: str) -> tuple[tuple[int, ...], str]:
        """A tensor's shape and type, without reading it."""
        if part := self.parts.get(key):
            return part.shape, self.layout(part.key)[1]
        if key in self._views:
            base, window = self._views[key]
            return window.shape, self._stored[base].dtype
        return self._stored[key].shape, self._stored[key].dtype

    def strided(self, key: str) -> Tensor:
        """A tensor as it lies in the file. Of a large one, only what is then touched is read."""
        if part := self.parts.get(key):
            content = self.strided(part.key)
            whole = content.new_zeros(part.shape)
            part.window.of(whole).copy_(content)
            return whole
        if key in self._views:
            base, window = self._views[key]
            return window.of(self.strided(base))
        stored = self._stored[key]
        if stored.size > _MEDIUM_BYTES:
            return self._opened(stored)
        small = stored.size <= _SMALL_BYTES
        kept, most = (self._small, _MOST_SMALL) if small else (self._medium, _MOST_MEDIUM)
        kept[key] = kept.pop(key) if key in kept else self._opened(stored)
        if len(kept) > most:
            del kept[next(iter(kept))]
        return kept[key]

    def _opened(self, stored: _Stored) -> Tensor:
        maps = stored.size > _SMALL_BYTES and len(self._mappings) < _MOST_MAPPED
        return self._mapped(stored) if maps else self._read(stored)

    def _read(self, stored: _Stored) -> Tensor:
        array = np.empty(stored.shape, _in_numpy(stored.dtype))
        self._file.seek(stored.start)
        if self._file.readinto(array.reshape(-1).view(np.uint8).data) != stored.size:
            raise OSError(f"{self._file.name} was cut short during the check")
        return _in_torch(array, stored.dtype)

    def _mapped(self, stored: _Stored) -> Tensor:
        """The mapping ends with the last view of the result."""
        skipped = stored.start % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(
            self._file.fileno(),
            skipped + stored.size,
            access=mmap.ACCESS_COPY,
            offset=stored.start - skipped,
        )
        self._mappings.add(mapping)
        array = np.frombuffer(mapping, _in_numpy(stored.dtype), offset=skipped)
        array = array.reshape(stored.shape)
        return _in_torch(array if array.flags.aligned else array.copy(), stored.dtype)
