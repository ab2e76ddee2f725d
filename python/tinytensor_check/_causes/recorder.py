"""Writes down the primitives of one run. In-place changes become steps that give new tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from .._rounding.case import Function, Target, in_float64
from .._rounding.dispatch import tensors_in
from .tape import Link, Step, Tape

# These hide a variance, an epsilon, a sum or the terms of a gradient, so they are taken apart.
_OPENED = (
    *("layer_norm", "batch_norm", "group_norm", "rms_norm", "embedding_dense", "masked_index"),
    *("nll_loss", "softmax_backward", "silu_backward", "gelu_backward", "sigmoid_backward"),
    *("tanh_backward", "addcmul", "addcdiv", "lerp", "aten::glu", "mse_loss"),
)
# These do not check their arguments, and an edited one would make them write anywhere.
_TRUSTING = ("backward", "unsafe_index", "unsafe_masked", "unpool", "bag", "ctc", "grouped", "rnn")
_NOT_THE_USERS = ("torch", __name__.split(".")[0])
MOST_STEPS = 4000


@dataclass
class _Held:
    """A tensor of the run, and the step that gives what it holds now."""

    tensor: Tensor  # kept, so that no other gets its id or its memory
    number: int
    parent: _Held | None = None  # of a view
    parent_number: int = 0  # what the parent held when `number` was taken from it
    path: list[Step] = field(default_factory=list)  # from the parent to the view


def _same(self: Any) -> Any:
    return self


def _item(self: Any, index: int) -> Any:
    return self[index]


def _view(self: Tensor, size: list[int]) -> Tensor:
    return self.reshape(size)


def _write(path: list[Step], self: Tensor, part: Tensor) -> Tensor:
    whole = view = self.clone(memory_format=torch.contiguous_format)
    for step in path:
        view = step.primitive(**(step.template | {"self": view}))
    view.copy_(part)
    return whole


def _on_a_copy(primitive: Any, name: str, /, **arguments: Any) -> Any:
    copy = arguments[name].clone(memory_format=torch.contiguous_format)
    return primitive(**(arguments | {name: copy}))


def _guarded(primitive: Any, recorded: dict[str, Any], /, **arguments: Any) -> Any:
    """Refuses other shapes than the recorded ones, and indices outside their range."""
    for name, argument in arguments.items():
        for new, old in zip(tensors_in(argument), tensors_in(recorded.get(name)), strict=True):
            if (new.shape, new.dtype) != (old.shape, old.dtype):
                raise ValueError(f"{name} has another shape or type")
            is_index = old.dtype in (torch.int64, torch.int32) and old.numel()
            if is_index and (new.min() < old.min() or new.max() > old.max()):
                raise IndexError(f"{name} is out of range")
    return primitive(**arguments)


def _users_call() -> object:
    frame = inspect.currentframe()
    while frame and str(frame.f_globals.get("__name__")).split(".")[0] in _NOT_THE_USERS:
        frame = frame.f_back
    return frame and (frame.f_code, frame.f_lasti)


def _place(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj()


class _Recorder(TorchDispatchMode):  # type: ignore[no-untyped-call, unused-ignore]
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.steps: list[Step] = []
        self.in_backward = False
        self._numbers: dict[Any, int] = {}
        self._held: dict[Any, _Held] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # as in BoundMode

    def given(self, name: str, tensor: Tensor) -> _Held:
        """Enters a tensor that no step has made."""
        return self._hold(_Held(tensor, self._add(name, _same, {"self": tensor.detach().clone()})))

    def number(self, tensor: Tensor) -> int:
        """The step that gives what `tensor` holds now."""
        number = self._refreshed(self._find(tensor))
        while self.in_backward and self.steps[number].name == "detach":
            number = self.steps[number].inputs[0]
        return number

    def _add(self, name: str, primitive: Callable[..., Any], template: dict[str, Any]) -> int:
        if len(self.steps) == MOST_STEPS:
            raise RuntimeError("the op runs too many primitives")
        # What an expression computes twice is one value to the kernel.
        key = len(self.steps) if primitive is _same else (primitive, repr(template))
        if key not in self._numbers:
            call = None if self.in_backward else _users_call()
            self._numbers[key] = len(self.steps)
            self.steps.append(Step(len(self.steps), name, primitive, template, call=call))
        return self._numbers[key]

    def _hold(self, held: _Held) -> _Held:
        self._held[id(held.tensor)] = self._held[_place(held.tensor)] = held
        return held

    def _find(self, tensor: Tensor) -> _Held:
        # Autograd may hand back what it has saved as another object.
        known = self._held.get(id(tensor)) or self._held.get(_place(tensor))
        return known or self.given("constant", tensor)

    def _refreshed(self, held: _Held) -> int:
        if held.parent and (number := self._refreshed(held.parent)) != held.parent_number:
            held.parent_number = number
            for step in held.path:
                template = step.template | {"self": Link(number)}
                number = self._add(step.name, step.primitive, template)
            held.number = number
        return held.number

    def _assign(self, held: _Held, number: int) -> None:
        held.number = number
        if held.parent:
            if held.path:
                template = {"self": Link(self._refreshed(held.parent)), "part": Link(number)}
                number = self._add("write", partial(_write, held.path), template)
            held.parent_number = number
            self._assign(held.parent, number)

    def _linked(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._linked(each) for each in argument]
        return Link(self.number(argument)) if isinstance(argument, Tensor) else argument

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prims":
            with self:
                return func.impl_aten(*args, **kwargs)
        if func in decomposition_table and any(part in func.name() for part in _OPENED):
            with self:
                return decomposition_table[func](*args, **kwargs)
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"):
            with self:
                return func.decompose(*args, **kwargs)
        schema = func._schema.arguments
        given = dict(zip((each.name for each in schema), args, strict=False)) | kwargs
        template = {
            each.name: self._linked(given.get(each.name, each.default_value))
            for each in schema
            if each.name in given or (each.default_value is not None and "memory" not in each.name)
        }
        result = func(*args, **kwargs)
        self._enter(func, given, template, result)
        return result

    def _enter(
        self, func: Any, given: dict[str, Any], template: dict[str, Any], result: Any
    ) -> None:
        name, primitive = func.overloadpacket.__name__.strip("_"), func
        aliased = next((each for each in func._schema.arguments if each.alias_info), None)
        if aliased and aliased.alias_info.is_write:
            held = self._find(given[aliased.name])
            if torch.Tag.inplace_view in func.tags:
                held.parent = None
            self._assign(held, self._add(name, partial(_on_a_copy, func, aliased.name), template))
            return
        if name in ("view", "unsafe_view") and "size" in template:
            name, primitive = "view", _view
        elif name == "view_as_complex":
            primitive = partial(_on_a_copy, func, "self")
        elif any(part in name for part in _TRUSTING):
            primitive = partial(_guarded, func, given)
        source = given.get("self")
        parent = self._find(source) if aliased and isinstance(source, Tensor) else None
        seen = parent.number if parent else 0
        if self._changes_nothing(name, source, result):
            self._hold(_Held(result, template["self"].number, parent, seen))
            return
        number = self._add(name, primitive, template)
        if isinstance(result, Tensor):
            self._hold(_Held(result, number, parent, seen, [self.steps[number]]))
        for index, each in enumerate(result if isinstance(result, list | tuple) else ()):
            if isinstance(each, Tensor):
                item = self._add("item", _item, {"self": Link(number), "index": index})
                self._hold(_Held(each, item, parent, seen, [self.steps[number], self.steps[item]]))

    def _changes_nothing(self, name: str, source: Any, result: Any) -> bool:
        if name == "detach":
            return self.in_backward or not source.requires_grad
        copies = name in ("clone", "alias", "lift_fresh", "to_copy", "view", "expand", "slice")
        return copies and (source.shape, source.dtype) == (result.shape, result.dtype)


def record(function: Function, operands: Sequence[Tensor], target: Target) -> Tape:
    """The tape of one call. For a gradient, the last operand is the upstream gradient."""
    recorder, backward = _Recorder(), target.kind == "gradient"
    copies = [each.detach().clone() for each in operands]
    for each in copies:
        recorder.given("operand", each)
    if backward:
        copies[target.position].requires_grad_()
    with recorder, in_float64():
        result = function(*(copies[:-1] if backward else copies))
    value = recorder.number(result)
    if target.kind == "state":
        result = copies[target.position]
    recorder.number(result)
    backward_from, recorder.in_backward = len(recorder.steps), backward
    if backward:
        with recorder, in_float64():
            (result,) = torch.autograd.grad(result, copies[target.position], copies[-1])
    return Tape(recorder.steps, value, recorder.number(result), backward_from)


def opaque(operands: Sequence[Tensor], result: Tensor) -> Tape:
    """A tape that knows the operands and the result, and nothing in between."""
    steps = [Step(n, "operand", _same, {"self": each}) for n, each in enumerate(operands)]
    steps.append(Step(len(steps), "constant", _same, {"self": result}))
    return Tape(steps, len(operands), len(operands), len(steps))
