"""The dispatch mode that runs an expression with the roundings that a kernel has declared."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from functools import cache, partial
from math import frexp
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from ..bound.call import RULES
from ..bound.expansions import EXPANSIONS
from ..dispatch import (
    PRODUCTS,
    Arguments,
    Keywords,
    Mode,
    call_in_float64,
    is_view,
    stand_in,
    tensors_in,
    with_float32_extremes,
)
from ..precision import NARROW_FORMATS, Declaration, Narrow
from . import errors
from .styles import Style

_ANGLE_READERS = frozenset({"sin", "cos", "polar"})
_SOFTMAXES = frozenset({torch.ops.aten._softmax.default, torch.ops.aten._safe_softmax.default})
_SCATTERS = frozenset({"scatter_add", "index_add", "embedding_dense_backward"})
_SUMS = PRODUCTS | _SCATTERS | {"sum", "mean", "cumsum"}
# A large mask may overflow when it is added, and no harm is done.
_HARMLESS_OVERFLOW = frozenset({"add", "sub", "rsub"})
_HOLD_NUMBERS = frozenset(
    {"mul", "div", "clamp", "clamp_min", "clamp_max", "hardtanh", "masked_fill", "constant_pad_nd"}
)


class Origin(NamedTuple):
    """What is known of the values in a storage."""

    inputs: frozenset[int] = frozenset()  # the data that they depend on; none, for a constant
    rounded: bool = False  # whether they are in the narrow format already


class SimulationMode(Mode):
    """Values stay in float64, and each declared rounding adds its error to them.

    Only data is rounded. What is made from constants alone, such as a table of rotary angles, is
    kept in float until it meets data.
    """

    def __init__(self, declared: Declaration, style: Style) -> None:
        super().__init__()
        self._declared, self._style = declared, style
        self._narrow = NARROW_FORMATS.get(declared.format or "")
        self._origins: WeakKeyDictionary[torch.UntypedStorage, Origin] = WeakKeyDictionary()
        self._opening: set[Any] = set()
        self._has_multiplied = False
        self.overflowed = False  # whether the format could not hold some result
        self.stops_at_angles = False  # if so, a sine or cosine counts as a constant

    def origin(self, tensor: Tensor) -> Origin:
        return self._origins.get(tensor.untyped_storage(), Origin())

    def load(self, tensor: Tensor, position: int) -> None:
        """Marks a tensor as data, and rounds it as the kernel may when it reads it."""
        self._origins[tensor.untyped_storage()] = Origin(frozenset({position}), rounded=True)
        values = tensor.detach()
        if not values.numel():
            return
        if self._narrow:
            values += errors.of_rounding(self._style, values, self._narrow, spare_exact=True)
        for each in self._declared.quantised:
            if each.position == position:
                values += errors.of_quantising(self._style, values, each, -1)

    def store(self, result: Tensor) -> Tensor:
        """A result as the kernel leaves it. The mode must be off."""
        values, narrow = result.detach(), self._narrow
        if not (narrow and narrow.stored and values.is_floating_point()):
            return values
        if self.origin(result).rounded:
            return values
        return values + errors.of_rounding(self._style, values, narrow, spare_exact=True)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        run = partial(self._run, func)
        result = call_in_float64(run, func, with_float32_extremes(args), kwargs or {})
        if func is torch.ops.aten._to_copy.default:
            self._origins[result.untyped_storage()] = self.origin(args[0])
        return result

    def _run(self, primitive: Any, args: Arguments, kwargs: Keywords) -> Any:
        if (simpler := stand_in(primitive)) is not None:
            with self:
                return simpler(*args, **kwargs)
        if is_view(primitive):
            return primitive(*args, **kwargs)
        name = primitive.overloadpacket.__name__.removesuffix("_")
        operands = list(tensors_in([*args, *kwargs.values()]))
        origins = [self.origin(each) for each in operands]
        inputs = frozenset().union(*(each.inputs for each in origins))
        can_open = primitive not in self._opening and operands and operands[0].numel()
        if name not in RULES and can_open and (formula := _formula(primitive)):
            if primitive in _SOFTMAXES and self._has_multiplied:
                args = [self._rounded_again(args[0]), *args[1:]]
            result = self._open(primitive, formula, args, kwargs)
            if name == "_softmax_backward_data":
                self._round_row_sums(result, *args[:3])
            return result
        if name in RULES and not RULES[name].rounds:
            # A move rounds nothing, but a constant that it mixes in is held like the data.
            result = primitive(
                *(self._operands(primitive, name, args) if inputs else args), **kwargs
            )
            rounded = bool(inputs) and all(each.rounded for each in origins if each.inputs)
            self._mark(tensors_in(result), Origin(inputs, rounded))
            return result
        if self.stops_at_angles and name in _ANGLE_READERS:
            inputs = frozenset()
        return self._compute(primitive, name, args, kwargs, inputs)

    def _mark(self, results: Iterable[Tensor], origin: Origin) -> None:
        for each in results:
            self._origins[each.untyped_storage()] = origin

    def _open(
        self, primitive: Any, formula: Callable[..., Any], args: Arguments, kwargs: Keywords
    ) -> Any:
        """Runs a fused primitive as simpler ones, each of which a kernel may round."""
        self._opening.add(primitive)
        try:
            with self:
                return formula(*args, **kwargs)
        except (RuntimeError, AssertionError, IndexError, TypeError, ValueError):
            return self._run(primitive, args, kwargs)
        finally:
            self._opening.remove(primitive)

    def _rounded_again(self, scores: Tensor) -> Tensor:
        """A kernel may scale its scores after the product, where PyTorch scales the factors."""
        narrow = self._narrow
        if not (narrow and narrow.stored and self._style.rounds_every_result):
            return scores
        again = scores + errors.of_rounding(self._style, scores, narrow, spare_exact=False)
        self._mark([again], self.origin(scores))
        return again

    def _round_row_sums(self, result: Tensor, gradient: Tensor, weights: Tensor, dim: int) -> None:
        """Flash attention takes the sum in softmax's gradient from its rounded result.

        The sum's error then follows the usual size of `gradient`, whichever part has the weight.
        """
        if self._narrow:
            squares = gradient.square().mean(dim, keepdim=True)
            typical = squares.clamp(min=squares.nanmedian()).sqrt_()
            error = errors.of_rounding(self._style, typical, self._narrow, spare_exact=False)
            result.addcmul_(weights, error)

    def _accumulator(self, name: str, args: Arguments) -> Narrow | None:
        """The format in which a step may keep its running sums, if that is not float."""
        if self._declared.accumulator:
            # Attention keeps its denominator in float: thousands of positive terms would stall.
            counts = name in _SUMS and not (self._has_multiplied and self._opening & _SOFTMAXES)
            return NARROW_FORMATS[self._declared.accumulator] if counts else None
        # PyTorch's own kernels sum these gradients in the tensors' type, so any kernel may.
        in_layer_norm = torch.ops.aten.native_layer_norm_backward.default in self._opening
        over_rows = in_layer_norm and name == "sum" and 0 in args[1]
        is_stored = self._narrow is not None and self._narrow.stored
        return self._narrow if is_stored and (over_rows or name in _SCATTERS) else None

    def _compute(
        self, primitive: Any, name: str, args: Arguments, kwargs: Keywords, inputs: frozenset[int]
    ) -> Any:
        if inputs:
            args = self._operands(primitive, name, args)
        result = primitive(*args, **kwargs)
        self._has_multiplied |= name in PRODUCTS
        results = [each for each in tensors_in(result) if each.numel()]
        narrow = self._narrow
        rounds = bool(inputs and narrow and narrow.stored and self._style.rounds_every_result)
        if (accumulator := self._accumulator(name, args)) and not primitive._schema.is_mutable:
            self._accumulate(primitive, args, kwargs, result, accumulator)
        for each in results:
            values = torch.view_as_real(each) if each.is_complex() else each
            if values.dtype != torch.float64:
                continue
            function = _function_name(name, args)
            error = errors.of_approximating(
                self._style, function, values, self._declared.approximate
            )
            if error is not None:
                values += error
            if narrow and rounds and not _is_exact(name, args):
                values += errors.of_rounding(self._style, values, narrow, spare_exact=False)
            if narrow and rounds and name not in _HARMLESS_OVERFLOW:
                largest = float(values.abs().nan_to_num_(0.0, 0.0).max())
                self.overflowed |= largest > narrow.largest
        self._mark(results, Origin(inputs, rounds))
        return result

    def _operands(self, primitive: Any, name: str, args: Arguments) -> Arguments:
        """The arguments of a step that reads data, as the kernel may hold them."""
        narrow, style, is_product = self._narrow, self._style, name in PRODUCTS
        everywhere = narrow is not None and narrow.stored and style.rounds_every_result
        held = list(args)
        for index, each in enumerate(args):
            if narrow is None or (index == 0 and primitive._schema.is_mutable):
                continue
            if isinstance(each, float) and everywhere and name in _HOLD_NUMBERS:
                number = torch.tensor([each], dtype=torch.float64)
                held[index] += errors.of_rounding(style, number, narrow, spare_exact=True).item()
            elif isinstance(each, Tensor) and each.dtype == torch.float64 and each.numel():
                origin = self.origin(each)
                if (is_product or everywhere) and not origin.rounded:
                    is_constant = not origin.inputs
                    error = errors.of_rounding(style, each, narrow, spare_exact=is_constant)
                    held[index] = each + error
        for quantisation in self._declared.quantised if is_product else ():
            for index, dim in _factors(name, held) if quantisation.position is None else ():
                held[index] = held[index] + errors.of_quantising(
                    style, held[index], quantisation, dim
                )
        return held

    def _accumulate(
        self, primitive: Any, args: Arguments, kwargs: Keywords, result: Any, narrow: Narrow
    ) -> None:
        def again(change: Callable[[Tensor], Tensor]) -> list[Tensor]:
            changed = [
                change(x) if isinstance(x, Tensor) and x.is_floating_point() else x for x in args
            ]
            return list(tensors_in(primitive(*changed, **kwargs)))

        sums = zip(tensors_in(result), again(torch.square), again(torch.ones_like), strict=True)
        for total, squares, terms in sums:
            if primitive.overloadpacket is torch.ops.aten.mean:
                terms = terms * (args[0].numel() / max(total.numel(), 1))
                squares = squares / terms
            if total.dtype == torch.float64:
                total += errors.of_accumulating(self._style, total, squares, terms, narrow)


@cache
def _formula(primitive: Any) -> Callable[..., Any] | None:
    if primitive in EXPANSIONS:
        return partial(EXPANSIONS[primitive], lambda x, _: x)
    # Decompositions import this on first use, which fails while a mode is on.
    importlib.import_module("torch._dynamo")
    formula: Callable[..., Any] | None = decomposition_table.get(primitive)
    return formula


def _function_name(name: str, args: Arguments) -> str:
    is_root = name == "pow" and isinstance(args[1], float) and args[1] % 1 == 0.5
    return "sqrt" if is_root else name


def _is_exact(name: str, args: Arguments) -> bool:
    """Scaling by a power of two rounds nothing, and nor does taking a number apart."""
    if name in ("remainder", "fmod", "floor_divide"):
        return True
    is_scaling = name in ("mul", "div") and isinstance(args[1], int | float)
    return is_scaling and abs(frexp(args[1])[0]) == 0.5


def _factors(name: str, args: Arguments) -> list[tuple[int, int]]:
    """The positions of a product's factors, each with the dimension that is summed."""
    if name.startswith("convolution"):
        return [(index, 1) for index in range(2 if name == "convolution" else 3)]
    first = int("add" in name)
    return [(first, -1), (first + 1, -min(args[first + 1].dim(), 2))]
