"""Finds where in the file a parameter's values are.

A converter renames tensors, splits and joins them, and reorders their rows. The names that the
gguf package knows say where to look first, and the values decide. Whether another order of rows is
right shows only when the model runs, so until then it is a doubt.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import gguf
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..._judge.ggml import holds
from ..hugging_face.reference import Reference
from .file import GgufFile
from .survey import layer_number

_COLUMNS = 256  # enough to tell rows apart, and a whole number of any format's blocks
_ALIKE = 0.7  # the cosine between a row and its quantisation is higher
_ROUGHLY_ALIKE = 0.3  # the same, at 2 bits or fewer
_MOST_PAIRS = 2**28
_MOST_KEPT = 2**16
# What converters do to small tensors: a norm's gain has its 1 added, and a decay its exponential.
FORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "same": torch.clone,
    "plus one": lambda x: x + 1,
    "decay": lambda x: -x.exp(),
}


class Part(NamedTuple):
    """The parameter's rows `ours` are this tensor's rows `theirs`. Experts are laid end to end."""

    tensor: str
    ours: Tensor
    theirs: Tensor


@dataclass
class Origin:
    """Of a vector, the elements count as rows."""

    parts: list[Part]
    form: str = "same"
    doubt: str | None = None  # the cause, should what follows from these rows be wrong
    run: int | None = None  # the length of the runs of rows that are interleaved

    @property
    def tensors(self) -> list[str]:
        """Their names in the file."""
        return [each.tensor for each in self.parts]


def interleavings(rows: int) -> Iterator[tuple[int, Tensor]]:
    """For each length of a run, where each row goes if the run's two halves are interleaved."""
    for run in range(4, min(rows, 1024) + 1, 2):
        if rows % run == 0:
            yield run, torch.arange(rows).view(-1, run // 2, 2).transpose(1, 2).flatten()


def _interleaved(name: str, run: int) -> str:
    return f"row order: in {name}, the two halves of every {run} rows are interleaved"


@cache
def _name_map(architecture: str, layers: int) -> gguf.TensorNameMap:
    known = {name: each for each, name in gguf.MODEL_ARCH_NAMES.items()}
    kind = known.get(architecture)
    return gguf.get_tensor_name_map(
        kind if kind in gguf.MODEL_TENSORS and kind else gguf.MODEL_ARCH.LLAMA, layers
    )


class Finder:
    """Searches one file."""

    def __init__(self, file: GgufFile, reference: Reference) -> None:
        self._file, self._reference = file, reference
        self._names = _name_map(file.architecture, len(reference.layers))
        self._samples: dict[str, Tensor] = {}
        self._vectors: dict[str, Tensor] = {}

    def expected(self, parameter: str) -> list[str]:
        """The names under which it is usually stored; those that the file has, if any."""
        found = []
        for keys in ([parameter], self._reference.stored_names(parameter)):
            stacked = [re.sub(r"experts\.\d+\.", "experts.", key) for key in keys]
            names = [self.usual_name(key) for key in dict.fromkeys(stacked)]
            found.append([name for name in names if name])
        whole = (names for names in found if names and set(names) <= self._file.tensors.keys())
        return next(whole, found[1] or found[0])

    def usual_name(self, key: str) -> str | None:
        """The gguf package's name for a tensor of a checkpoint."""
        key = key.replace("language_model.", "").replace("correction_bias", "correction.bias")
        key = f"{key}.bias" if key.endswith("expert_bias") else key
        key = key if key.endswith((".weight", ".bias")) else f"{key}.weight"
        spellings = key, f"model.{key}", f"transformer.{key}", key.removeprefix("transformer.")
        names = (self._names.get_name(each, (".weight", ".bias")) for each in spellings)
        return next(filter(None, names), None)

    def holders(self, value: Tensor) -> list[str]:
        """The tensors that have some of these [experts, rows, columns], in the rows' order."""
        rows, found = normalize(value[0, :, :_COLUMNS], dim=1), {}
        for name, stored in self._file.tensors.items():
            if stored.shape[-1] == value.shape[-1] and (len(stored.shape) > 1 or len(rows) == 1):
                best, where = (self._sample(name) @ rows.T).max(1)
                if (best > _ALIKE).any():
                    found[name] = -int((best > _ALIKE).sum()), int(where[best > _ALIKE].min())
        # Trained layers share some rows by chance. Keep no more tensors than the rows need.
        chosen: list[str] = []
        for name in sorted(found, key=found.__getitem__):
            if sum(self._file.tensors[each].rows for each in chosen) < value.shape[:2].numel():
                chosen.append(name)
        return sorted(chosen, key=lambda name: found[name][1])

    def _sample(self, name: str) -> Tensor:
        if name not in self._samples:
            stored = self._file.tensors[name]
            spread = torch.linspace(0, stored.height - 1, 24).long()
            rows = torch.cat([spread, torch.arange(0, stored.rows, stored.height)])
            self._samples[name] = normalize(self._file.read(name, rows, _COLUMNS), dim=1)
        return self._samples[name]

    def rows(self, value: Tensor, names: list[str], *, in_order: bool) -> Origin | None:
        """Lines [experts, rows, columns] up with these tensors, whatever values they then hold."""
        experts, count, columns = value.shape
        stored = [self._file.tensors[name] for name in names]
        if not names or any(each.shape[-1] != columns or each.rows % experts for each in stored):
            return None
        sizes = [each.rows // experts for each in stored]
        origin, order = Origin([]), torch.arange(count)
        if not in_order:
            pieces = zip(names, map(torch.arange, sizes), strict=True)
            theirs = torch.cat([self._file.read(name, rows, _COLUMNS) for name, rows in pieces])
            alike = _ALIKE if min(each.format.bits for each in stored) > 2 else _ROUGHLY_ALIKE
            order = _order(value[0, :, :_COLUMNS], theirs, names, origin, alike)
        start, stack = 0, torch.arange(experts)[:, None]
        for name, size in zip(names, sizes, strict=True):
            (ours,) = torch.where((order >= start) & (order < start + size))
            rows = (stack * count + ours).flatten(), (stack * size + order[ours] - start).flatten()
            origin.parts += [Part(name, *rows)] if len(ours) else []
            start += size
        return origin

    def vector(self, name: str) -> Tensor:
        """A tensor, flat. Small ones are kept."""
        if self._file.tensors[name].size > _MOST_KEPT:
            return self._file.read(name).flatten()
        if name not in self._vectors:
            self._vectors[name] = self._file.read(name).flatten()
        return self._vectors[name]

    def elements(self, value: Tensor, name: str, *, reordered: bool = False) -> Origin | None:
        """Only if the tensor holds these values, in one of the usual forms."""
        stored, straight = self._file.tensors[name], torch.arange(value.numel())
        if stored.size != value.numel():
            return None
        for run, order in [(None, straight), *(interleavings(stored.size) if reordered else ())]:
            for form, change in FORMS.items():
                if holds(self.vector(name)[order], change(value.flatten()), stored.format):
                    doubt = _interleaved(name, run) if run else None
                    return Origin([Part(name, straight, order)], form, doubt, run)
        return None

    def elements_anywhere(self, parameter: str, value: Tensor, taken: set[str]) -> Origin | None:
        """Untrained norms are all alike, so a free tensor of the same layer comes first."""
        layer = layer_number(parameter)
        names = sorted(self._file.tensors, key=lambda x: (layer_number(x) != layer, x in taken))
        return next(filter(None, (self.elements(value, name) for name in names)), None)


def _order(ours: Tensor, theirs: Tensor, names: list[str], origin: Origin, alike: float) -> Tensor:
    """For each of our rows its place in theirs. Enters in `origin` what is unusual about that."""
    sizes = ours.norm(dim=1)
    telling = sizes > 0.01 * sizes.mean()  # a tiny row may be stored as zeros
    ours, theirs, straight = (
        normalize(ours, dim=1),
        normalize(theirs, dim=1),
        torch.arange(len(ours)),
    )

    def is_found(order: Tensor) -> bool:
        (rows,) = torch.where(telling & (order >= 0) & (order < len(theirs)))
        cosines = (ours[rows] * theirs[order[rows]]).sum(1)
        return int((cosines > alike).sum()) >= 0.995 * len(rows)

    if is_found(straight):
        return straight
    listed = " and ".join(names)
    for run, order in interleavings(len(ours)) if len(ours) == len(theirs) else ():
        if is_found(order):
            origin.doubt, origin.run = _interleaved(listed, run), run
            return order
    if len(ours) * len(theirs) > _MOST_PAIRS:
        return straight
    nearest = torch.cat([(rows @ theirs.T).argmax(1) for rows in ours.split(1024)])
    # A row that tells nothing follows the one before it.
    last = torch.where(telling, straight, 0).cummax(0).values
    nearest = (nearest[last] + straight - last).clamp(max=len(theirs) - 1)
    if not is_found(nearest):
        return straight
    shift = int((nearest - straight).mode().values)
    if 0 <= shift <= len(theirs) - len(ours) and is_found(straight + shift):
        origin.doubt = f"row order: {listed} has these rows from row {shift} on"
        return straight + shift
    if torch.equal(nearest, straight.roll(len(ours) // 2)):
        what = listed if len(names) == 2 else f"the two halves of {listed}"
        origin.doubt = f"swapped tensors: {what} are swapped"
    else:
        row = int((nearest != straight).int().argmax())
        origin.doubt = (
            f"row order: the rows of {listed} are permuted; "
            f"the model's row {row} is row {int(nearest[row])} there"
        )
    return nearest
