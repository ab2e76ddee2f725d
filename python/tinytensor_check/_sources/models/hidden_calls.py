"""Shows a recorder the calls that PyTorch's function mode does not."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..._rounding.dispatch import Mode
from .recorder import Recorder


class _Primitives(Mode):
    """TorchScript and extensions call PyTorch's primitives with no Python function around them."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._recorder.__torch_function__(func, types, args, kwargs)


@contextmanager
def _whole_functions(recorder: Recorder) -> Iterator[None]:
    """A torch.autograd.Function is one op, so that its own backward rule is the reference."""
    # Its base class is the one place that every call passes, also of a stored `apply`.
    base: Any = torch.autograd.Function.__mro__[1]

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        runs_modules = any(map(callable, args))  # as a checkpoint does
        if recorder.is_paused or runs_modules:
            return super(base, cls).apply(*args, **kwargs)
        return recorder.call(cls.__name__, cls.apply, args, kwargs)

    base.apply = classmethod(apply)
    try:
        yield
    finally:
        del base.apply


@contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    """Within it, the recorder sees every call on tensors."""
    with _whole_functions(recorder), _Primitives(recorder), recorder:
        yield
