"""Loads the model that `--hf` names, so that only the layer that runs is in memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from ..._errors import CannotCheckError, describe
from .checkpoint import Checkpoint, safetensors_files

Reader = Callable[[str], Tensor]


class Reference:
    """A causal language model in float32, with attention and experts written out in plain ops.

    The parameters of `model` are placeholders that hold NaN, except while `streamed` runs it.
    """

    def __init__(self, source: str, *, trust_remote_code: bool = False) -> None:
        """`source` is a folder, or a name on the hub."""
        self.source = source
        self.notes: list[str] = []  # what the user should know of how it was loaded
        self._trust = {"trust_remote_code": trust_remote_code}
        self._checkpoint: Checkpoint | None = None
        try:
            with _quietly():
                self.model = self._load().eval().requires_grad_(False)
        except CannotCheckError:
            raise
        except Exception as error:  # transformers raises a dozen kinds
            raise CannotCheckError(self._advice(error)) from error
        self.config: Any = self.model.config.get_text_config()
        self.parameters: dict[str, Tensor] = dict(
            self.model.named_parameters(remove_duplicate=False)
        )

    def _advice(self, error: Exception) -> str:
        if "trust_remote_code" in str(error):
            return (
                f"{self.source} needs Python code of its own; "
                "read that code, and add --trust-remote-code to run it"
            )
        return (
            f"cannot load {self.source} ({describe(error)}); give --hf a folder with config.json "
            "and the weights, or a model's name on the Hugging Face hub"
        )

    def _load(self) -> Any:
        auto: Any = transformers.AutoModelForCausalLM
        config = transformers.AutoConfig.from_pretrained(self.source, **self._trust)
        if getattr(config, "quantization_config", None):
            raise CannotCheckError(f"{self.source} is quantised; give --hf the original model")
        options = {"attn_implementation": "eager", "experts_implementation": "eager", **self._trust}
        if files := safetensors_files(self.source):
            with register_module_parameter_registration_hook(_without_memory):
                model = auto.from_config(config, dtype=torch.float32, **options)
            checkpoint = Checkpoint(files, model)
            if all(name in checkpoint for name, _ in model.named_parameters()):
                self._checkpoint = checkpoint
                _make_ready(model, checkpoint)
                return model
        model, loading = auto.from_pretrained(
            self.source, dtype=torch.float32, output_loading_info=True, **options
        )
        if lacking := sorted(loading["missing_keys"]):
            raise CannotCheckError(f"{self.source} lacks {lacking[0]}; give --hf a whole model")
        self.notes.append(f"{self.source} cannot be read layer by layer, so it was loaded whole")
        return model

    @cached_property
    def tokenizer(self) -> Any | None:
        """None if the model comes without one."""
        try:
            with _quietly():
                found = transformers.AutoTokenizer.from_pretrained(self.source, **self._trust)
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise CannotCheckError(self._advice(error)) from error
            return None
        # Without its files, transformers makes a tokenizer that has only the special tokens.
        return found if len(found) > len(found.all_special_ids) + 1 else None

    @cached_property
    def layers(self) -> list[str]:
        """The names of the repeated blocks, such as `model.layers.0`."""
        found: list[str] = []
        for name, module in self.model.named_modules():
            if isinstance(module, nn.ModuleList) and not name.startswith(_inside(found)):
                found += [f"{name}.{index}" for index in range(len(module))]
        return found

    @cached_property
    def embedding(self) -> str:
        """The name of the module that takes the token ids."""
        wanted = self.model.get_input_embeddings()
        return str(next(name for name, each in self.model.named_modules() if each is wanted))

    def read(self, name: str) -> Tensor:
        """A parameter's values, in memory of their own."""
        if self._checkpoint is None:
            return self.parameters[name].detach().clone()
        return self._checkpoint.read(name)

    def stored_names(self, name: str) -> list[str]:
        """What the checkpoint calls a parameter, or its pieces."""
        known = self._checkpoint is not None and name in self._checkpoint
        return self._checkpoint.stored_names(name) if self._checkpoint and known else [name]

    @contextmanager
    def streamed(self, read: Reader | None = None) -> Iterator[None]:
        """Within it, a layer has its parameters while it runs. `read` may supply other values."""
        inside = _inside(self.layers)
        with ExitStack() as hooks:
            for name, module in self.model.named_modules():
                if name.startswith(inside):
                    continue
                own = module.named_parameters(name, name in self.layers, remove_duplicate=False)
                if names := [each for each, _ in own]:
                    load = partial(self._fill, names, read or self.read)
                    free = partial(self._fill, names, self.parameters.__getitem__)
                    hooks.enter_context(module.register_forward_pre_hook(load, prepend=True))
                    hooks.enter_context(module.register_forward_hook(free, always_call=True))
            yield

    def whole(self) -> Any:
        """The model, with all its parameters in memory from now on."""
        if self._checkpoint is not None:
            self._fill(list(self.parameters), self.read)
        return self.model

    def _fill(self, names: list[str], read: Reader, *_: object) -> None:
        for name in names:
            owner, _dot, leaf = name.rpartition(".")
            value = nn.Parameter(read(name), requires_grad=False)
            setattr(self.model.get_submodule(owner), leaf, value)

    def logits(self, tokens: Sequence[int]) -> Tensor:
        """[tokens, vocabulary], from one pass with no cache. Call it within `streamed`."""
        with torch.no_grad(), _quietly():
            found: Tensor = self.model(input_ids=torch.tensor([tokens]), use_cache=False).logits
        return found[0]


def _inside(names: list[str]) -> tuple[str, ...]:
    return tuple(f"{name}." for name in names)


def _without_memory(_module: nn.Module, _name: str, value: nn.Parameter) -> Any:
    """Buffers, such as rotary frequencies, are computed as usual."""
    return value if value.is_meta else nn.Parameter(value.to("meta"), requires_grad=False)


def _make_ready(model: nn.Module, checkpoint: Checkpoint) -> None:
    """Loads the stored buffers, and moves the placeholders to the CPU, where the model will run."""
    for prefix, module in model.named_modules():
        for name, buffer in module.named_buffers(prefix, recurse=False):
            if name in checkpoint and name.rpartition(".")[2] in module.state_dict():
                buffer.copy_(checkpoint.read(name))
        for leaf, value in list(module.named_parameters(recurse=False)):
            nothing = torch.tensor(math.nan).expand(value.shape)
            setattr(module, leaf, nn.Parameter(nothing, requires_grad=False))


@contextmanager
def _quietly() -> Iterator[None]:
    logging: Any = transformers.logging
    before = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(before)
