"""Reads a model's parameters from its safetensors files, one at a time."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, dot_natural_key, rename_source_key
from transformers.utils.hub import cached_file


def safetensors_files(source: str) -> list[str]:
    """Those of a folder, or of a name on the hub, which are downloaded. There may be none."""

    def fetch(name: str) -> str | None:
        path: str | None = cached_file(source, name, _raise_exceptions_for_missing_entries=False)
        return path

    if whole := fetch("model.safetensors"):
        return [whole]
    if not (index := fetch("model.safetensors.index.json")):
        return []
    shards = sorted(set(json.loads(Path(index).read_text("utf-8"))["weight_map"].values()))
    return [str(cached_file(source, name)) for name in shards]


class Checkpoint:
    """Knows which stored tensors make each parameter: transformers renames some and joins others.

    No file stays mapped, since the pages that were read would count as this process's memory.
    """

    def __init__(self, files: list[str], model: Any) -> None:
        self._model = model
        self._file_of: dict[str, str] = {}
        for path in files:
            with safe_open(path, "pt") as file:
                self._file_of |= dict.fromkeys(file.keys(), path)
        rules = get_model_conversion_mapping(model)
        converters = [each for each in rules if isinstance(each, WeightConverter)]
        renamings: list[Any] = [each for each in rules if each not in converters]
        self._converter = {pattern: each for each in converters for pattern in each.source_patterns}
        state, prefix = model.state_dict(keep_vars=True), model.base_model_prefix
        # By parameter: each stored name, and the converter's pattern that it matches, if any.
        self._pieces: dict[str, list[tuple[str, str | None]]] = defaultdict(list)
        for key in sorted(self._file_of, key=dot_natural_key):
            name, pattern = rename_source_key(key, renamings, converters, prefix, state)
            if name not in state:
                name, pattern = key, None
            self._pieces[name].append((key, pattern))
        stored = {id(state[name]): name for name in self._pieces if name in state}
        for name, value in state.items():
            if name not in self._pieces and id(value) in stored:  # it is tied to another
                self._pieces[name] = self._pieces[stored[id(value)]]

    def __contains__(self, name: str) -> bool:
        return name in self._pieces

    def stored_names(self, name: str) -> list[str]:
        """The names in the files of the tensors that make a parameter."""
        return [key for key, _ in self._pieces[name]]

    def read(self, name: str) -> Tensor:
        """A parameter or a buffer. Floating-point ones come in float32."""
        key, pattern = self._pieces[name][0]
        if pattern is None:
            return self._reader(key)()
        converter: Any = deepcopy(self._converter[pattern])
        for key, pattern in self._pieces[name]:
            converter.add_tensor(name, key, pattern, self._reader(key))
        value = converter.convert(name, model=self._model, config=self._model.config)[name]
        joined: Tensor = value[0] if isinstance(value, list) else value
        return joined.contiguous()

    def _reader(self, key: str) -> Callable[[], Tensor]:
        def read() -> Tensor:
            with safe_open(self._file_of[key], "pt") as file:
                value: Tensor = file.get_tensor(key)
                return value.to(
                    torch.float32 if value.is_floating_point() else value.dtype, copy=True
                )

        return read
