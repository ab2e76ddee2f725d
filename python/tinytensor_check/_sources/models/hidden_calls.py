"""Shows a recorder the calls that PyTorch's function mode does not."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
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


def _subclasses(base: type) -> Iterator[Any]:
    for each in base.__subclasses__():
        yield each
        yield from _subclasses(each)


def _noting(recorder: Recorder, function: Any) -> Callable[..., Any]:
    """A `forward` that has the recorder call the function's `apply`."""
    forward = function.forward
    takes_context = function.setup_context is torch.autograd.Function.setup_context

    @wraps(forward)
    def noted(*args: Any, **kwargs: Any) -> Any:
        own = args[1:] if takes_context else args
        runs_modules = any(map(callable, own))  # as a checkpoint does
        if recorder.is_paused or runs_modules:
            return forward(*args, **kwargs)
        return recorder.call(function.__name__, function.apply, own, kwargs)

    return noted


@contextmanager
def _whole_functions(recorder: Recorder) -> Iterator[None]:
    """A torch.autograd.Function is one op, so that its own backward rule is the reference.

    Every call passes its `forward`. Its `apply` may have been stored, and be native code.
    """
    noting = {each: _noting(recorder, each) for each in _subclasses(torch.autograd.Function)}
    with ExitStack() as restore:
        for function, forward in noting.items():
            if "forward" in vars(function):
                restore.callback(setattr, function, "forward", vars(function)["forward"])
            else:
                restore.callback(delattr, function, "forward")
            function.forward = staticmethod(forward)
        yield


@contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    """Within it, the recorder sees every call on tensors."""
    with _whole_functions(recorder), _Primitives(recorder), recorder:
        yield
