"""Notes the PyTorch functions that one forward pass of a module calls, as ops."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..._graph import Op, Stretch, valued
from ..traces.trace import Entry
from .calls import EMPTY_ROWS, Call, leaves, mapped, respelled, tensors, with_usual_mask
from .derivatives import Derivative, between, leading_to
from .views import Overlay, Writes


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CASTS = _words("to type type_as float double half bfloat16 long int bool cpu")
# These take only a shape and a type from their tensor.
_FACTORIES = _words(
    "zeros_like ones_like full_like empty_like rand_like randn_like "
    "new_zeros new_ones new_full new_empty new_tensor"
)
# These turn values into Python's own, or into shapes. The graph keeps what they decided.
_TO_PYTHON = _words("item tolist numpy array bool int float index is_nonzero equal allclose")
_SEARCHES = _words("nonzero argwhere unique unique_consecutive")
_SELECTIONS = _words("getitem setitem masked_select masked_scatter index_put")


def fields(result: Any) -> dict[str, Any]:
    """The parts of what a module returns, by name if they have names, or else by number."""
    if isinstance(result, Mapping):
        return {str(key): each for key, each in result.items()}
    if dataclasses.is_dataclass(result):
        return {each.name: getattr(result, each.name) for each in dataclasses.fields(result)}
    if isinstance(result, list | tuple):
        names = getattr(result, "_fields", map(str, range(len(result))))
        return dict(zip(names, result, strict=True))
    return {}


def _kind(function: Any) -> str:
    name: str = getattr(function, "__name__", "call")
    name = function.__self__.__name__ if name == "__get__" else name  # a property, such as `T`
    name = name.partition(".")[0].strip("_")  # an operator's name has its overload's
    return "add" if name in ("iadd", "radd") else name


class Recorder(TorchFunctionMode):
    """Each call on tensors becomes an op, and each module's result gets an alias."""

    def __init__(
        self,
        module: nn.Module,
        inputs: Mapping[str, Tensor],
        recorded: Callable[[str], Sequence[Entry]],
        *,
        follows: bool = False,
    ) -> None:
        """`recorded` gives the trace's entries for a module's path.

        If it `follows` them, they replace that module's results, and so decide what comes after.
        """
        super().__init__()
        self.ops: list[Op] = []
        self.constants: dict[str, Tensor] = {}  # other than parameters and buffers
        self.aliases: dict[str, list[str]] = {}
        self.decided = False  # whether rounding could have led to other ops or other shapes
        self._recorded, self._follows = recorded, follows
        named = dict(module.named_parameters()) | dict(module.named_buffers()) | dict(inputs)
        self._given = named
        # Holding each tensor keeps its id from being used again.
        self._names = {id(each): (name, each) for name, each in named.items()}
        self._uses = Counter(named.keys())
        self._rounded = {name for name, each in named.items() if each.is_floating_point()}
        self._read: set[str] = set()
        self._claimed: set[str] = set(named)  # which no further entry of the trace can stand for
        self._writes = Writes()
        self._paths = {path for path, _ in module.named_modules()}
        self._modules: list[tuple[str, bool]] = []
        self._holds_numbers = self.is_paused = False
        for path, each in module.named_modules():
            self._watch(path, each)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        before, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = before

    def _watch(self, path: str, module: nn.Module) -> None:
        is_whole = isinstance(module, nn.MultiheadAttention) or not list(module.children())
        is_layer = bool(path) and is_whole and type(module).__module__.startswith("torch.nn.")

        def leave(_module: nn.Module, _arguments: Any, result: Any) -> None:
            if not self.is_paused:
                with self._paused():
                    self._name_results(path, result)
            self._modules.pop()

        module.register_forward_pre_hook(
            lambda *_: self._modules.append((path, is_layer)), prepend=True
        )
        module.register_forward_hook(leave, always_call=True)

    def _name_results(self, path: str, result: Any) -> None:
        """The module's name goes to its first tensor of a recorded size. Parts add their keys."""
        sizes = {entry.size for entry in self._recorded(path or "output")}
        for first in sorted(tensors(result), key=lambda x: x.numel() not in sizes)[:1]:
            self._alias(path or "output", first)
        for key, part in fields(result).items():
            names = [f"{path}.{key}"] if path else [f"output.{key}", key]
            for name in names if isinstance(part, Tensor) else ():
                if name not in self._paths and not name.isdigit():
                    self._alias(name, part)

    def _alias(self, alias: str, tensor: Tensor) -> None:
        name, calls = self.name_of(tensor), self.aliases.setdefault(alias, [])
        if entries := self._recorded(alias):
            # A module may pass on a tensor that another entry stands for. The engine's may not.
            if name in self._claimed and name not in self._read:
                name = self._add("identity", [name], _same, tensor, alias)
            self._claimed.add(name)
            for entry in entries[len(calls) :][:1] if self._follows else ():
                with suppress(IndexError, RuntimeError):  # another size, or repeated elements
                    tensor.data.copy_(entry.readings(tensor.shape)[0])
        calls.append(name)

    def _unique(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"

    def _bind(self, tensor: Tensor, name: str) -> None:
        self._names[id(tensor)] = name, tensor
        self._writes.catch_up(tensor)

    def _constant(self, tensor: Tensor) -> str:
        name = self._unique("constant")
        self.constants[name] = with_usual_mask(tensor.detach().clone())
        self._claimed.add(name)
        return name

    def name_of(self, tensor: Tensor) -> str:
        """The name of what the tensor holds now."""
        if id(tensor) not in self._names:
            self._bind(tensor, self._constant(tensor))
        for written, overlay in list(self._writes.missed_by(tensor)):
            self._add("write", [self._names[id(tensor)][0], written], overlay, tensor)
        return self._names[id(tensor)][0]

    def _add(
        self,
        kind: str,
        inputs: Sequence[str],
        function: Callable[..., Tensor],
        result: Tensor,
        name: str = "",
        **traits: Any,
    ) -> str:
        path, is_layer = self._modules[-1] if self._modules else ("", False)
        is_side_effect = kind == "write" or inputs[0].endswith("num_batches_tracked")
        name = name or (path if is_layer and not is_side_effect else f"{path}/{kind}".lstrip("/"))
        name = self._unique(name)
        self.ops.append(Op(name, kind, tuple(inputs), name, function, module=path, **traits))
        self._read.update(inputs)
        if not self._rounded.isdisjoint(inputs):
            self._rounded.add(name)
        self._bind(result, name)
        return name

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.call(_kind(func), func, args, kwargs or {})

    def call(self, kind: str, function: Any, args: Any, kwargs: Any) -> Any:
        """Makes a call, and notes it unless it is part of another."""
        if self.is_paused:
            return function(*args, **kwargs)
        with self._paused():
            return self._call(kind, function, args, kwargs)

    def _call(self, kind: str, func: Any, args: Any, kwargs: Any) -> Any:
        if func is torch.autograd.grad:
            return self._gradients(*args, **kwargs)
        args, kwargs = mapped(
            (args, kwargs), lambda x: with_usual_mask(x) if isinstance(x, float) else x
        )
        inputs = tensors((args, kwargs))
        names = {id(each): self.name_of(each) for each in inputs}
        versions = [each._version for each in inputs]
        returned = func(*args, **kwargs)
        results = tensors(returned)
        changed = [each for each, old in zip(inputs, versions, strict=True) if each._version != old]
        if "empty" in kind and not changed:
            for each in results:  # what lay in that memory must not look like a value
                each.zero_()
        is_search = kind in _SEARCHES or (kind == "where" and len(inputs) == 1 == len(args))
        if is_search or (kind in _TO_PYTHON and not results):
            if not self._rounded.isdisjoint(names.values()):
                self.decided = True
                self._holds_numbers |= any(isinstance(x, float) for x in leaves(returned))
        elif kind == "set" and len(inputs) == 2 and not results:  # x.data = y
            self._add("write", [names[id(each)] for each in inputs], valued, inputs[0])
        elif kind in _CASTS and results:
            self._note_cast(inputs[0], results[0])
        elif inputs and (results or changed) and kind not in _FACTORIES:
            self._note_call(kind, func, (args, kwargs), names, results, changed)
        return returned

    def _gradients(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], **options: Any
    ) -> tuple[Tensor | None, ...]:
        """Stands in for `torch.autograd.grad`, since the module's tensors need no gradient here."""
        own = options["grad_outputs"]
        own = [own] if isinstance(own, Tensor) else own or [None] * len(outputs)
        upstream = [None if each is None else self.name_of(each) for each in own]
        ends = list(map(self.name_of, outputs))
        found: list[Tensor | None] = []
        for each in inputs:
            source = self.name_of(each)
            ops = between(self.ops, source, ends)
            reached = {source, *(op.output for op in ops)}
            used = [place for place, end in enumerate(ends) if end in reached]
            if not used:
                if not options["allow_unused"]:
                    raise RuntimeError(f"autograd.grad: no output depends on {source!r}")
                found.append(torch.zeros_like(each) if options["materialize_grads"] else None)
                continue
            derivative = Derivative(
                ops,
                source,
                tuple(ends[place] for place in used),
                tuple(upstream[place] for place in used),
                options["create_graph"],
                options["is_grads_batched"],
            )
            # The module may ask whether the result needs a gradient, and may write into it.
            gradient = derivative(*map(self._computed, derivative.names))
            gradient = gradient.detach().requires_grad_(derivative.create_graph).clone()
            self._add(
                "grad", derivative.names, derivative, gradient, differentiates=derivative.inner
            )
            found.append(gradient)
        return tuple(found)

    def _computed(self, name: str) -> Tensor:
        """What a name stood for, which a write may since have replaced in the module's tensor."""
        roots = self._given | self.constants
        stretch = Stretch(leading_to(self.ops, [name]))
        if not stretch.ops:
            return roots[name].detach()
        return stretch(*(roots[each].detach() for each in stretch.names))

    def _note_cast(self, source: Tensor, result: Tensor) -> None:
        """One between floating-point types is an op only if it rounds to 16 bits or fewer."""
        name, dtype = self.name_of(source), result.dtype
        stays = source.is_floating_point() and dtype in (torch.float32, torch.float64)
        if stays or dtype == source.dtype or (source.is_complex() and result.is_complex()):
            self._bind(result, name)
        else:
            self._add(
                "to",
                [name],
                Call(Tensor.to, Call.without_tensors(((source, dtype), {})), 0),
                result,
            )

    def _note_call(
        self,
        kind: str,
        function: Any,
        arguments: Any,
        names: dict[int, str],
        results: list[Tensor],
        changed: list[Tensor],
    ) -> None:
        if results and not changed:
            if kind == "as_strided":
                source = tensors(arguments)[0]
                overlay = Overlay.of(results[0], source)
                self._add(kind, [names[id(source)]], overlay.taken_from, results[0])
                return
            function, arguments = respelled(kind, arguments, results[0]) or (function, arguments)
        inputs = tensors(arguments)
        read = [self._operand(kind, place, x, names[id(x)]) for place, x in enumerate(inputs)]
        written = {id(each) for each in changed}
        # These change their running statistics without counting a version.
        updates = kind in ("batch_norm", "instance_norm")
        copied = tuple(place for place, x in enumerate(inputs) if id(x) in written or updates)
        # Gradients are off inside a checkpoint too, but it has a backward rule.
        detaches = not torch.is_grad_enabled() and torch._C._is_fwd_grad_enabled()
        call = partial(
            Call, function, Call.without_tensors(arguments), copied=copied, detaches=detaches
        )
        traits: dict[str, Any] = {}
        if kind in EMPTY_ROWS and EMPTY_ROWS[kind](*arguments[0], **arguments[1]).any():
            traits["empty_rows"] = Call(EMPTY_ROWS[kind], Call.without_tensors(arguments), 0)
        if self._holds_numbers:
            numbers = (x for x in leaves(arguments) if isinstance(x, float))
            traits["inexact"] = any(x != float(f"{x:.5g}") for x in numbers)
        for index, result in enumerate(results):
            if id(result) not in names:  # else it was changed, or passed on as by an idle dropout
                self._add(kind, read, call(index), result, **traits)
                self._writes.add_view(result, inputs[0], detaches=kind in ("data", "detach"))
        for place, each in enumerate(inputs):
            if id(each) in written and not updates:
                written.remove(id(each))
                name = self._add(kind, read, call(-1 - place), each, **traits)
                self._writes.add(each, name, detaches=detaches)

    def _operand(self, kind: str, place: int, tensor: Tensor, name: str) -> str:
        """A mask that selects elements sets the result's shape, so it must stay as it was."""
        selects = kind in _SELECTIONS and tensor.dtype == torch.bool
        if place and (selects or kind == "repeat_interleave") and name in self._rounded:
            self.decided = True
            return self._constant(tensor)
        return name


def _same(tensor: Tensor) -> Tensor:
    return tensor
