"""A GGUF file's keys and tensors. Rows are read and dequantised on demand."""

from __future__ import annotations

import math
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from torch import Tensor

from ..._errors import CannotCheckError, describe
from ..._rounding.ggml import Format

_SHARD = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")


class _Reader(gguf.GGUFReader):
    """Takes arrays in one go. Element by element, a large vocabulary costs many seconds."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        kinds = gguf.GGUFValueType
        if raw_type != kinds.ARRAY or self.byte_order != "I":
            return super()._get_field_parts(orig_offs, raw_type)
        data, at = np.asarray(self.data), orig_offs + 12
        number, count = struct.unpack_from("<IQ", data.data, orig_offs)
        types = [kinds.ARRAY, kinds(number)]
        if scalar := self.gguf_scalar_to_np.get(types[1]):
            values = np.frombuffer(data.data, scalar, count, at)
            return 12 + values.nbytes, [values], [0], types
        if types[1] != kinds.STRING:
            return super()._get_field_parts(orig_offs, raw_type)
        strings = []
        for _ in range(count):
            start = at + 8
            at = start + struct.unpack_from("<Q", data.data, at)[0]
            strings.append(data[start:at])
        return at - orig_offs, strings, list(range(count)), types


@dataclass(frozen=True)
class Stored:
    """Where a tensor lies. Its shape is in PyTorch's order, with the row's length last."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    kind: gguf.GGMLQuantizationType
    format: Format

    @property
    def rows(self) -> int:
        """Of all experts together."""
        return math.prod(self.shape[:-1])

    @property
    def height(self) -> int:
        """The rows of one expert. llama-quantize stores a matrix of one row as a vector."""
        return self.shape[-2] if len(self.shape) > 1 else 1

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


class GgufFile:
    """A model in one file, or in the numbered parts of a split one."""

    def __init__(self, path: Path) -> None:
        self.keys: dict[str, Any] = {}
        self.tensors: dict[str, Stored] = {}
        self.paths = [path]
        if shards := _SHARD.search(path.name):
            stem, count = path.name[: shards.start()], shards[1]
            names = (f"{stem}-{index + 1:05}-of-{count}.gguf" for index in range(int(count)))
            self.paths = [path.with_name(name) for name in names] or [path]
        for each in self.paths:
            try:
                self._open(each)
            except OSError as error:
                raise CannotCheckError(
                    f"cannot read {each} ({error.strerror}); check the path"
                ) from error
            except Exception as error:  # the reader trips in many ways on a damaged file
                raise CannotCheckError(
                    f"{each} is truncated, damaged or no GGUF file ({describe(error)}); "
                    "download or convert it again"
                ) from error
        self.architecture = str(self.keys.get("general.architecture"))
        self.bytes = sum(each.stat().st_size for each in self.paths)

    def _open(self, path: Path) -> None:
        reader = _Reader(path)
        for name, field in reader.fields.items():
            try:
                self.keys.setdefault(name, field.contents())
            except UnicodeDecodeError:  # a vocabulary may hold raw bytes
                self.keys.setdefault(name, None)
        guided = any(key.startswith("quantize.imatrix") for key in self.keys)
        for each in reader.tensors:
            block, size = gguf.GGML_QUANT_SIZES[each.tensor_type]
            kind = Format(each.tensor_type.name, block, size, guided)
            shape = tuple(int(size) for size in reversed(each.shape))
            self.tensors[each.name] = Stored(path, each.data_offset, shape, each.tensor_type, kind)

    def key(self, suffix: str) -> str:
        """`llama.rope.freq_base` for `rope.freq_base`."""
        return f"{self.architecture}.{suffix}"

    def setting(self, suffix: str, used: float) -> str:
        """Says where llama.cpp got a value that it used."""
        key = self.key(suffix)
        if key not in self.keys:
            return f"{key} is missing, so {used:.7g} is used"
        value = self.keys[key]
        if not isinstance(value, int | float) or math.isclose(value, used, rel_tol=1e-5):
            return f"{key} is {used:.7g}"
        return f"{key} is {value:.7g}, but llama.cpp uses {used:.7g}"

    def read(self, name: str, rows: Tensor | None = None, columns: int | None = None) -> Tensor:
        """[rows, columns] in float32. `columns` must be a whole number of blocks."""
        stored = self.tensors[name]
        block, size = stored.format.block, stored.format.size
        shape = stored.rows, stored.shape[-1] // block * size
        mapped = np.memmap(stored.path, np.uint8, "r", stored.offset, shape)
        wanted = slice(None if columns is None else columns // block * size)
        raw = np.array(np.asarray(mapped)[slice(None) if rows is None else rows.numpy(), wanted])
        try:
            with np.errstate(all="ignore"):
                values = gguf.dequantize(np.ascontiguousarray(raw), stored.kind)
        except NotImplementedError as error:
            raise CannotCheckError(
                f"the gguf package cannot unpack {name}, which is in {stored.format.name}; "
                "install the one from llama.cpp's gguf-py folder"
            ) from error
        return torch.from_numpy(values)
