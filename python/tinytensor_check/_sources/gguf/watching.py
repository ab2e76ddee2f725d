"""Steps into a running model at its products with weights, and at its attention."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..hugging_face.reference import Reader, Reference

_MATMULS = (torch.matmul, Tensor.matmul, Tensor.__matmul__)
_EAGER = "eager_attention_forward"


class Product(NamedTuple):
    """`x @ weight.T + bias`, however the model spells it."""

    parameter: str
    expert: int  # 0 unless the parameter is a stack of matrices
    x: Tensor
    weight: Tensor
    bias: Tensor | None


class Attention(NamedTuple):
    """A call of transformers' written-out attention. The tensors are [heads, tokens, features]."""

    name: str
    module: nn.Module
    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None
    options: dict[str, Any]
    run: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]  # gives result and weights


class Watcher(TorchFunctionMode):
    """Runs the model. A subclass sees each event, and may give a result in place of the model's."""

    def __init__(self, reference: Reference) -> None:
        super().__init__()
        self.reference = reference
        self._names = {module: name for name, module in reference.model.named_modules()}
        self._loaded: dict[int, str] = {}  # parameters, by their address

    def on_product(self, call: Product) -> Tensor | None:
        """The result would be [rows, outputs]."""
        raise NotImplementedError

    def on_attention(self, call: Attention) -> Tensor | None:
        """The result would be [heads, tokens, features]."""
        raise NotImplementedError

    def on_entry(self, name: str, arguments: dict[str | int, Any]) -> None:
        """A module is about to run."""
        raise NotImplementedError

    def on_exit(self, name: str, arguments: dict[str | int, Any], result: Tensor) -> Tensor | None:
        """A module has run, and still has its parameters."""
        raise NotImplementedError

    def run(self, tokens: Sequence[int], read: Reader) -> Tensor:
        """The logits, with the parameters that `read` gives."""

        def noted(name: str) -> Tensor:
            value = read(name)
            self._loaded[value.untyped_storage().data_ptr()] = name
            return value

        with ExitStack() as stack:
            for module in self._names:
                stack.enter_context(module.register_forward_pre_hook(self._enter, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(self._exit, with_kwargs=True))
            for code in {sys.modules[type(module).__module__] for module in self._names}:
                if eager := vars(code).get(_EAGER):
                    stack.enter_context(patch.object(code, _EAGER, partial(self._attend, eager)))
            with self.reference.streamed(noted), self:
                return self.reference.logits(tokens)

    def _enter(self, module: nn.Module, given: tuple[Any, ...], named: dict[str, Any]) -> None:
        self.on_entry(self._names[module], dict(enumerate(given)) | named)

    def _exit(
        self, module: nn.Module, given: tuple[Any, ...], named: dict[str, Any], result: Any
    ) -> Tensor | None:
        first = result[0] if isinstance(result, tuple) and result else result
        if not isinstance(first, Tensor):
            return None
        other = self.on_exit(self._names[module], dict(enumerate(given)) | named, first)
        return other if first is result else None

    def _attend(self, eager: Any, module: nn.Module, *given: Any, **options: Any) -> Any:
        if len(given) < 3:
            return eager(module, *given, **options)
        q, k, v, *rest = given

        def run(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
            result, weights = eager(module, q[None], k[None], v[None], *rest, **options)
            return result[0].transpose(0, 1), weights[0]

        mask = rest[0] if rest else options.get("attention_mask")
        call = Attention(self._names[module], module, q[0], k[0], v[0], mask, options, run)
        if (result := self.on_attention(call)) is None:
            return eager(module, *given, **options)
        return result.transpose(0, 1).contiguous()[None], None

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        call = None
        if func is nn.functional.linear and len(args) > 1:
            call = self._product(
                args[0], args[1], args[2] if len(args) > 2 else (kwargs or {}).get("bias")
            )
        elif func is torch.addmm and len(args) == 3:
            call = self._product(args[1], args[2].mT, args[0])
        elif func in _MATMULS and len(args) == 2 and args[1].dim() == 2:
            call = self._product(args[0], args[1].mT, None)
        if call is None or (result := self.on_product(call)) is None:
            return func(*args, **(kwargs or {}))
        return result.view(*call.x.shape[:-1], -1)

    def _product(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Product | None:
        address = weight.untyped_storage().data_ptr()
        if (name := self._loaded.get(address)) is None or weight.dim() != 2 or not x.numel():
            return None
        whole = self.reference.model.get_parameter(name)
        if whole.data_ptr() != address or weight.numel() != whole.shape[-2:].numel():
            return None
        return Product(name, int(weight.storage_offset()) // weight.numel(), x, weight, bias)


@contextmanager
def as_if_long(model: nn.Module) -> Iterator[None]:
    """Makes LongRoPE use its long factors, as llama.cpp does whenever its context is long."""

    def lengthen(_: nn.Module, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        x, positions = (*given, named.pop("position_ids", None))[:2]
        return (x, nn.functional.pad(positions, (0, 1), value=2**24), *given[2:]), named

    def shorten(_: nn.Module, _given: Any, tables: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(each[..., :-1, :] for each in tables)

    with ExitStack() as hooks:
        for module in model.modules():
            if getattr(module, "rope_type", None) == "longrope":
                hooks.enter_context(module.register_forward_pre_hook(lengthen, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(shorten))
        yield
