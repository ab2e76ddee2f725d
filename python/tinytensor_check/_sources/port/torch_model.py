"""Turns a PyTorch module into a graph, by noting the functions that one forward pass calls."""

from __future__ import annotations

import copy
import inspect
import runpy
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..._errors import CannotCheckError, describe
from ..._rounding.expected import peak, widened
from ..script.drift import DRIFT_LIMIT
from .graph import Graph, Op, Values
from .trace import Entry


def _tensors(tree: Any) -> Iterator[Tensor]:
    if isinstance(tree, Tensor):
        yield tree
    elif isinstance(tree, list | tuple | dict):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from _tensors(each)


def _replaced(tree: Any, given: Iterator[Tensor]) -> Any:
    if isinstance(tree, Tensor):
        return next(given)
    if type(tree) in (list, tuple):
        return type(tree)(_replaced(each, given) for each in tree)
    if isinstance(tree, dict):
        return {key: _replaced(each, given) for key, each in tree.items()}
    return tree


@dataclass(frozen=True)
class _Call:
    """A call, ready to be made again on other tensors. It changes none of them."""

    function: Callable[..., Any]
    arguments: Any
    result: int
    copies: bool

    def __call__(self, *inputs: Tensor) -> Tensor:
        inputs = tuple(each.clone() for each in inputs) if self.copies else inputs
        args, kwargs = _replaced(self.arguments, iter(inputs))
        returned = self.function(*args, **kwargs)
        return inputs[0] if returned is None else list(_tensors(returned))[self.result]


class _Recorder(TorchFunctionMode):
    def __init__(self, module: nn.Module, inputs: Mapping[str, Tensor]) -> None:
        super().__init__()
        named = dict(module.named_parameters()) | dict(module.named_buffers())
        self.constants = {name: each.detach().clone() for name, each in named.items()}
        self.ops: list[Op] = []
        self.aliases: dict[str, list[str]] = {}
        # Holding each tensor keeps its id from being used again.
        self._names = {id(each): (name, each) for name, each in (named | dict(inputs)).items()}
        self._uses = Counter(name for name, _ in self._names.values())
        self._modules: list[tuple[str, bool]] = []
        for path, each in module.named_modules():
            self._watch(path, each)

    def _watch(self, path: str, module: nn.Module) -> None:
        is_whole = isinstance(module, nn.MultiheadAttention) or not list(module.children())
        is_layer = bool(path) and is_whole and type(module).__module__.startswith("torch.nn.")

        def leave(_module: nn.Module, _arguments: Any, result: Any) -> None:
            self._modules.pop()
            if (first := next(_tensors(result), None)) is not None:
                self.aliases.setdefault(path or "output", []).append(self.name_of(first))

        module.register_forward_pre_hook(lambda *_: self._modules.append((path, is_layer)))
        module.register_forward_hook(leave)

    def _unique(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"

    def name_of(self, tensor: Tensor) -> str:
        if id(tensor) not in self._names:
            name = self._unique("constant")
            self._names[id(tensor)], self.constants[name] = (name, tensor), tensor.detach().clone()
        return self._names[id(tensor)][0]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        arguments = (args, kwargs or {})
        inputs = list(_tensors(arguments))
        names, versions = tuple(map(self.name_of, inputs)), [each._version for each in inputs]
        returned = func(*args, **(kwargs or {}))
        kind = getattr(func, "__name__", "call").strip("_")
        kind = "add" if kind in ("iadd", "radd") else kind
        # Batch norm changes its running statistics without counting a version.
        changes = versions != [each._version for each in inputs] or kind.endswith("_norm")
        results = inputs[:1] if returned is None and changes else list(_tensors(returned))
        path, is_layer = self._modules[-1] if self._modules else ("", False)
        for index, result in enumerate(results if inputs else []):
            counter = not result.is_floating_point() and names[0].endswith("num_batches_tracked")
            name = self._unique(path if is_layer and not counter else f"{path}/{kind}".lstrip("/"))
            self.ops.append(Op(name, kind, names, name, _Call(func, arguments, index, changes)))
            self._names[id(result)] = (name, result)
        return returned


class TorchModel:
    """A user's module, which is never changed."""

    def __init__(self, module: nn.Module) -> None:
        if not isinstance(module, nn.Module):
            raise CannotCheckError(f"the model is a {type(module).__name__}, not a torch.nn.Module")
        self.module = module
        named = dict(module.named_parameters()) | dict(module.named_buffers())
        self.parameters = {name: each.detach().cpu() for name, each in named.items()}
        arguments = inspect.signature(module.forward).parameters.values()
        plain = [x for x in arguments if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
        self.input_names = [x.name for x in plain if x.default is x.empty]
        self.optional_names = [x.name for x in plain if x.default is not x.empty]
        if not self.input_names:
            self.input_names = [self.optional_names.pop(0) if plain else "input"]

    def graph(self, given: Mapping[str, Entry]) -> Graph:
        """One pass of a float64 copy of the module."""
        inputs = {}
        for name, entry in given.items():
            values = entry.values
            assert values is not None
            wide = values.dtype in (torch.int16, torch.int32)  # PyTorch wants labels as int64
            inputs[name] = (values.long() if wide else widened(values)).contiguous()
        module = copy.deepcopy(self.module).cpu().double()
        copies = {name: each.clone() for name, each in inputs.items()}
        recorder = _Recorder(module, copies)
        required = [copies.pop(name) for name in self.input_names]
        with torch.random.fork_rng([]):
            before = torch.get_rng_state()
            try:
                with torch.no_grad(), recorder:
                    results = list(_tensors(module(*required, **copies)))
            except Exception as error:
                shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in inputs.items())
                message = f"the module does not run on {shapes} ({describe(error)})"
                raise CannotCheckError(message) from error
            if not torch.equal(before, torch.get_rng_state()):
                raise CannotCheckError(
                    "the module draws random numbers; switch dropout off on both sides"
                )
        if not results:
            raise CannotCheckError("the module returns no tensor")
        outputs = [recorder.name_of(each) for each in results]
        if results[0].dim() == 0:
            recorder.aliases.setdefault("loss", outputs[:1])
        graph = Graph(recorder.ops, inputs, recorder.constants, outputs, recorder.aliases)
        for again, result in zip(Values(graph).of(outputs), results, strict=True):
            allowed = DRIFT_LIMIT**2 * peak(result)
            if not torch.allclose(again.double(), result.double(), 0, allowed, equal_nan=True):
                raise CannotCheckError(
                    "the module's ops give another result when run one by one; "
                    "does it write into a view of a tensor?"
                )
        return graph


def load_function(reference: str) -> tuple[nn.Module, torch.optim.Optimizer | None]:
    """Calls `file.py:function`, which returns a module, or a module and its optimizer."""
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise CannotCheckError(f"--torch takes FILE.py:FUNCTION, not {reference!r}")
    folder = str(Path(file).resolve().parent)
    sys.path.insert(0, folder)
    try:
        made = runpy.run_path(file)[name]()
    except (Exception, SystemExit) as error:
        raise CannotCheckError(f"cannot call {reference} ({describe(error)})") from error
    finally:
        sys.path.remove(folder)
    match made:
        case nn.Module():
            return made, None
        case (nn.Module() as module, torch.optim.Optimizer() as optimizer):
            return module, optimizer
    raise CannotCheckError(f"{reference} must return a module, or a module and its optimizer")
