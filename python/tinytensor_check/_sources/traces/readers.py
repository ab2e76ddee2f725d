"""Reads a trace: trace.h's format, a folder of .npy files, safetensors, a record, or summaries."""

from __future__ import annotations

import gzip
import math
import re
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..._errors import CannotCheckError, describe
from ..script.record import FORMAT, Record
from .summaries import read_summaries
from .trace import Entry, Kind, Trace, in_pytorch_order

MAGIC = b"TTTRACE\n"
VERSION = 1
MOST_DIMENSIONS = 16
LONGEST_NAME = 4096
MOST_ENTRIES = 10**6
MOST_UNZIPPED_BYTES = 2**32

_HEAD = struct.Struct("<BBBBIq")
_END = 255
_KINDS: dict[int, Kind] = {1: "activation", 2: "parameter", 3: "gradient"}
_BFLOAT16 = 4  # which NumPy lacks, and reads as integers
_TYPES = dict(enumerate(["<f4", "<f8", "<f2", "<i2", "i1", "u1", "<i2", "<i4", "<i8"], start=1))


def refuse_pointer(path: Path) -> None:
    """A clone made without Git LFS has a few lines of text in place of each large file."""
    with path.open("rb") as file:
        if file.read(64).startswith(b"version https://git-lfs"):
            raise CannotCheckError(f"{path} is a Git LFS pointer; run: git lfs pull")


def read_trace(path: Path) -> Trace:
    """Tells the format from the contents."""
    try:
        trace = _read_folder(path) if path.is_dir() else _read_file(path)
    except (OSError, EOFError, zlib.error, SafetensorError) as error:
        raise CannotCheckError(f"cannot read the trace {path} ({describe(error)})") from error
    if not trace.entries:
        raise CannotCheckError(f"{path} holds no tensor" + (f": {trace.cut}" if trace.cut else ""))
    return trace


def _read_file(path: Path) -> Trace:
    if path.suffix == ".py":  # a script stands for its record
        path = path.with_suffix(".safetensors")
    refuse_pointer(path)
    with path.open("rb") as file:
        head = file.read(9)
    if head[4:9] == b"\0\0\0\0{":
        return _read_safetensors(path)
    if head.startswith(b"\x93NUMPY"):
        return _by_name({path.stem: read_array(path)})
    if head.startswith(b"\x1f\x8b"):
        with gzip.open(path) as unzipped:
            data = bytearray()
            while len(data) <= MOST_UNZIPPED_BYTES and (piece := unzipped.read(2**24)):
                data += piece
        if len(data) > MOST_UNZIPPED_BYTES:
            raise CannotCheckError(f"{path} unzips to more than 4 GiB; unzip it first")
    else:
        data = bytearray(path.read_bytes())
    return _read_binary(path, data) if data.startswith(MAGIC) else read_summaries(path, data)


def _read_binary(path: Path, data: bytearray) -> Trace:
    trace, place = Trace(), len(MAGIC) + 4
    version = int.from_bytes(data[len(MAGIC) : place], "little")
    if len(data) >= place and not 1 <= version <= VERSION:
        raise CannotCheckError(
            f"{path} has format version {version}, and this checker reads up to {VERSION}"
        )
    while place < len(data) and len(trace.entries) < MOST_ENTRIES:
        if data[place : place + _HEAD.size + 1] == bytes([_END]).ljust(_HEAD.size, b"\0"):
            return trace
        try:
            entry, place = _read_entry(data, place, len(trace.entries))
        except (struct.error, EOFError):
            trace.cut = f"the file ends inside the tensor at byte {place}"
            return trace
        except ValueError as error:
            trace.cut = f"the file is damaged at byte {place} ({error})"
            return trace
        trace.entries.append(entry)
    trace.cut = (
        "the file has no end mark: the engine crashed, or tt_trace_close failed or never ran"
    )
    if place < len(data):
        trace.cut = f"only the first {MOST_ENTRIES:,} tensors are read"
    return trace


def _read_entry(data: bytearray, place: int, number: int) -> tuple[Entry, int]:
    kind, code, rank, layout_length, name_length, step = _HEAD.unpack_from(data, place)
    if kind not in _KINDS or code not in _TYPES:
        raise ValueError(f"kind {kind}, type {code}")
    if rank > MOST_DIMENSIONS or name_length > LONGEST_NAME or layout_length not in (0, rank):
        raise ValueError(f"rank {rank}, a name of {name_length} and a layout of {layout_length}")
    shape = struct.unpack_from(f"<{rank}q", data, place + _HEAD.size)
    if min(shape, default=0) < 0 or math.prod(max(size, 1) for size in shape) >= 2**60:
        raise ValueError(f"shape {list(shape)}")
    place += _HEAD.size + 8 * rank
    name, layout = struct.unpack_from(f"{name_length}s{layout_length}s", data, place)
    place += name_length + layout_length
    stored, count = np.dtype(_TYPES[code]), math.prod(shape)
    if place + count * stored.itemsize > len(data):
        raise EOFError
    values = _tensor(np.frombuffer(data, stored, count, place).reshape(shape))
    values = values.view(torch.bfloat16) if code == _BFLOAT16 else values
    values = in_pytorch_order(values, layout.decode("ascii", "replace"))
    name = name.decode("utf-8", "replace")
    entry = Entry(name or f"#{number}", tuple(values.shape), values, None, name, _KINDS[kind], step)
    entry.has_layout = bool(layout)
    return entry, place + count * stored.itemsize


def _tensor(array: np.typing.NDArray[np.generic]) -> Tensor:
    """An aligned, row-major copy in this machine's byte order."""
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def read_array(path: Path) -> Tensor:
    """A .npy file of numbers, in either storage order and either byte order."""
    try:
        refuse_pointer(path)
        array = np.lib.format.open_memmap(path, mode="r")  # which trusts no size in the header
        if array.dtype == np.dtype("V2"):  # how ml_dtypes saves bfloat16, which NumPy lacks
            return _tensor(np.asarray(array).view("<i2")).view(torch.bfloat16)
        if array.dtype.kind not in "fiub":
            raise ValueError(f"its type is {array.dtype}")
        return _tensor(np.asarray(array))
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise CannotCheckError(f"cannot read the array {path} ({describe(error)})") from error


def _read_folder(folder: Path) -> Trace:
    # A name with slashes in it makes folders. macOS leaves "._" files on other systems' disks.
    paths = (path for path in folder.rglob("*.npy") if not path.name.startswith("._"))
    return _by_name({path.relative_to(folder).as_posix()[:-4]: read_array(path) for path in paths})


def _read_safetensors(path: Path) -> Trace:
    with safe_open(path, framework="pt") as file:
        metadata = file.metadata() or {}
        if metadata.get("format") != FORMAT:
            return _by_name({key: file.get_tensor(key) for key in file.keys()})  # noqa: SIM118
    return _from_record(Record(path, metadata.get("id", "")))


def _by_name(tensors: dict[str, Tensor]) -> Trace:
    def natural(name: str) -> list[str]:
        return [part.rjust(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]

    trace = Trace(ordered=False)
    for key in sorted(tensors, key=natural):
        kind: Kind = "gradient" if key.endswith(".grad") else "activation"
        values, name = tensors[key], key.removesuffix(".grad")
        if values.is_floating_point() and values.element_size() == 1:
            values = values.bfloat16()  # which is exact; PyTorch has few ops for 8-bit floats
        trace.entries.append(Entry(name, tuple(values.shape), values, None, name, kind))
    return trace


def _statistics_names(record: Record) -> dict[str, str]:
    """Batch norm's node has nameless copies of its running statistics, beside a named weight."""
    names = {}
    for node in record.nodes.values():
        inputs = [record.nodes[each] for each in node.recorded.inputs]
        if node.op == "batch_norm" and len(inputs) > 2 and not inputs[1].requires_grad:
            layer = inputs[3].name.removesuffix("weight") if len(inputs) > 3 else ""
            names[inputs[1].identifier] = f"{layer}running_mean"
            names[inputs[2].identifier] = f"{layer}running_var"
    return names


def _from_record(record: Record) -> Trace:
    trace, statistics = Trace(), _statistics_names(record)
    for identifier, node in record.nodes.items():
        values, gradient = record.value(identifier), record.grad(identifier)
        label = statistics.get(identifier, node.name)
        # What generate_test calls an unnamed op, such as "linear_1", may be another op's name here.
        name = label if node.is_leaf else ""
        entry = Entry(label, tuple(values.shape), values, name=name, has_layout=True)
        entry.kind = "parameter" if identifier in statistics else "activation"
        entry.is_leaf = node.is_leaf
        if node.is_leaf and node.requires_grad and gradient is None:
            gradient = torch.zeros_like(values)
        trace.entries.append(entry)
        if gradient is not None:
            trace.entries.append(replace(entry, values=gradient, kind="gradient", owner=entry))
    return trace
