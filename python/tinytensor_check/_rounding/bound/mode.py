"""The dispatch mode that carries an error estimate through every primitive."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from ..dispatch import (
    PRODUCTS,
    Arguments,
    Keywords,
    Mode,
    is_view,
    stand_in,
    tensors_in,
    with_float32_extremes,
)
from ..precision import Precision
from .call import RULES, Call, Rule, UnmodelledError, to_float32
from .decisions import COMPARISONS
from .expansions import EXPANSIONS
from .ledger import EXACT, NO_ERROR, Estimate, Ledger

aten = torch.ops.aten

_COMPARISONS = frozenset(COMPARISONS.split())
_CONTIGUOUS = {"memory_format": torch.contiguous_format}


class RandomExpressionError(Exception):
    """The expression draws random numbers, so it has no one value."""


def _listed(result: Any) -> Sequence[Any]:
    return result if isinstance(result, list | tuple) else (result,)


def _takes_complex(primitive: Any) -> bool:
    """The bound follows complex numbers, as pairs of real ones, only through these."""
    return primitive is aten._fft_c2c.default or is_view(primitive)


def _contiguous_pairs(x: Tensor) -> Tensor:
    """A complex tensor's contiguous copy, as the gradient of a transform makes one."""
    return torch.view_as_complex(torch.view_as_real(x).clone(memory_format=torch.contiguous_format))


@cache
def _treatment(primitive: Any) -> Callable[[BoundMode, Any, Arguments, Keywords], Any]:
    """How the mode handles a primitive; the first that applies."""
    name = primitive.overloadpacket.__name__
    if torch.Tag.nondeterministic_seeded in primitive.tags:
        raise RandomExpressionError(f"{name} draws random numbers; pass them as an input")
    if (simpler := stand_in(primitive)) is not None:
        return lambda mode, _, args, kwargs: mode.follow(simpler, args, kwargs)
    mutable = primitive._schema.is_mutable
    if name in RULES and not mutable:
        return partial(BoundMode.by_rule, rule=RULES[name])
    if is_view(primitive):
        return lambda _mode, _, args, kwargs: primitive(*args, **kwargs)
    if mutable:
        has_twin = name.endswith("_") and hasattr(aten, name[:-1])
        return BoundMode.in_place if has_twin else BoundMode.without_rule
    return BoundMode.by_expansion


class BoundMode(Mode):
    """Runs an expression in float64, and estimates the error of running it in `precision`."""

    def __init__(self, precision: Precision) -> None:
        super().__init__()
        self.precision = precision
        self.ledger = Ledger()
        self.unmodelled: list[str] = []  # primitives that the bound could not follow
        self.decisions = 0  # comparisons and selections made on floating-point values
        self.selections = 0  # those of them that returned indices
        self.narrowed = False  # whether the expression asked for a narrower type
        self.overflowed = False  # whether a finite value was too large for the type
        self.multiplied_infinity = False  # whether a matrix product or a convolution met one
        self._expanding: set[Any] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.precision.dtype == torch.float32:
            args = with_float32_extremes(args)
        if any(each.is_complex() for each in tensors_in(args)) and not _takes_complex(func):
            if kwargs == _CONTIGUOUS and func is aten.clone.default and not args[0].is_conj():
                return self.follow(_contiguous_pairs, args, {})
            self.unmodelled.append("complex numbers")
            return func(*args, **kwargs)
        dtype = kwargs.get("dtype")
        if dtype is None or dtype == torch.float64 or not dtype.is_floating_point:
            return _treatment(func)(self, func, args, kwargs)
        # The reference stays in float64 whatever type is asked for. A cast still rounds.
        self.narrowed = True
        if func is not aten._to_copy.default:
            return _treatment(func)(self, func, args, {**kwargs, "dtype": torch.float64})
        rounded = _treatment(func)(self, func, args, kwargs)
        result = rounded.double()
        self.ledger.write(result, self.ledger.read(rounded))
        return result

    def _allow(self, tensor: Tensor, extra: Tensor) -> None:
        """Adds `abs(extra)` to a tensor's estimates. The mode must be off."""
        more = extra.abs().nan_to_num_(0.0, 0.0)
        tight, worst = self.ledger.read(tensor)
        widened = tight + more
        self.ledger.write(tensor, Estimate(widened, widened if worst is tight else worst + more))

    def follow(self, function: Callable[..., Any], args: Arguments, kwargs: Keywords) -> Any:
        """Runs `function` with the mode on again."""
        with self:
            return function(*args, **kwargs)

    def by_rule(self, primitive: Any, args: Arguments, kwargs: Keywords, rule: Rule) -> Any:
        """Runs a primitive, and its rule once or twice."""
        if rule.decides and args[0].is_floating_point():
            self.decisions += 1
            args = self._with_rounded_threshold(primitive, args)
        call = Call(primitive, args, kwargs, self.ledger, self.precision)
        results = _listed(call.result)
        if isinstance(call.result, Tensor) and call.result.is_complex():
            if not _takes_complex(primitive):
                self.unmodelled.append("complex numbers")
                return call.result
            results = [torch.view_as_real(call.result)]
        if primitive.overloadpacket.__name__ in PRODUCTS:
            self.multiplied_infinity |= not all(x.sum().isfinite() for x in tensors_in(results))
        self.selections += rule.decides and len(results) > 1
        try:
            tight = worst = self._estimates(call, rule, results)
            if call.estimates_differ:
                call.worst_case = True
                worst = self._estimates(call, rule, results)
        except UnmodelledError:
            self.unmodelled.append(primitive.overloadpacket.__name__)
            return call.result
        for result, *errors in zip(results, tight, worst, strict=True):
            if result is not None:
                self.ledger.write(result, Estimate(*errors))
        return call.result

    def in_place(self, primitive: Any, args: Arguments, kwargs: Keywords) -> Any:
        """Runs the primitive's twin that returns a new tensor, and copies the outcome back."""
        result = self.follow(getattr(aten, primitive.overloadpacket.__name__[:-1]), args, kwargs)
        args[0].copy_(result)
        self.ledger.write(args[0], self.ledger.read(result))
        return args[0]

    def by_expansion(self, primitive: Any, args: Arguments, kwargs: Keywords) -> Any:
        """Takes values from the primitive itself, and errors from a formula in simpler ones."""
        tensors = list(tensors_in([*args, *kwargs.values()]))
        if not any(
            each.is_floating_point() or self.ledger.read(each) is not NO_ERROR for each in tensors
        ):
            return self._on_integers(primitive, args, kwargs)
        if tensors[0].numel() == 0:
            return primitive(*args, **kwargs)
        if primitive in EXPANSIONS:
            formula: Any = partial(EXPANSIONS[primitive], self._widen)
        else:
            formula = decomposition_table.get(primitive)
            # Decompositions import this on first use, which fails while the mode is on.
            importlib.import_module("torch._dynamo")
        if formula is None or primitive in self._expanding:
            return self.without_rule(primitive, args, kwargs)
        # Batch norm updates its running statistics, which only the formula may do.
        updates = primitive is aten.native_batch_norm.default
        spare = [each.clone() if updates and isinstance(each, Tensor) else each for each in args]
        results = primitive(*spare, **kwargs)
        self._expanding.add(primitive)
        try:
            models = self.follow(formula, args, kwargs)
        except (RuntimeError, AssertionError, IndexError, TypeError, ValueError):
            self.unmodelled.append(primitive.overloadpacket.__name__)
            return results
        finally:
            self._expanding.remove(primitive)
        for result, model in zip(_listed(results), _listed(models), strict=True):
            if isinstance(result, Tensor) and model is not None and result.numel() == model.numel():
                self.ledger.write(result, self.ledger.read(model.reshape(result.shape)))
        return results

    def without_rule(self, primitive: Any, args: Arguments, kwargs: Keywords) -> Any:
        """Runs a primitive that the bound cannot follow, and notes that."""
        if primitive is not aten._local_scalar_dense.default or self.ledger.read(args[0]).worst:
            self.unmodelled.append(primitive.overloadpacket.__name__)
        return primitive(*args, **kwargs)

    def _on_integers(self, primitive: Any, args: Arguments, kwargs: Keywords) -> Any:
        result = primitive(*args, **kwargs)
        if any(each.is_floating_point() for each in tensors_in(result)):
            self.unmodelled.append(primitive.overloadpacket.__name__)
        return result

    def _with_rounded_threshold(self, primitive: Any, args: Arguments) -> Arguments:
        """In float32, `x > 0.1` compares with the float32 nearest to 0.1."""
        if self.precision.dtype == torch.float64:
            return args
        if primitive.overloadpacket.__name__ in _COMPARISONS and isinstance(args[1], float):
            return args[0], to_float32(args[1])
        return args

    def _estimates(self, call: Call, rule: Rule, results: Sequence[Any]) -> list[Tensor]:
        errors = list(_listed(rule.estimate(call)))
        for index, result in enumerate(results):
            if errors[index] is not EXACT and result.numel() > 0:
                errors[index] = self._settled(errors[index], result)
        return errors

    def _settled(self, error: Tensor, value: Tensor) -> Tensor:
        """Infinities and NaNs are exact; nothing is known of other values that may overflow."""
        unknown, largest = self.precision.unknown, self.precision.largest
        if not value.is_floating_point():
            return error.nan_to_num(unknown, unknown)
        low, high = torch.aminmax(value)
        if -largest <= low.item() and high.item() <= largest and error.max().item() <= unknown:
            return error
        error = error.nan_to_num(unknown, unknown).clamp_(max=unknown)
        # A mask holds the type's lowest number, and keeps it whatever small number is added.
        is_mask = (value / torch.finfo(self.precision.dtype).min - 1).abs() < 0.01
        too_large = (value.abs() > largest) & value.isfinite() & ~is_mask
        self.overflowed |= bool(too_large.any())
        return error.masked_fill(too_large, unknown).masked_fill(~value.isfinite(), 0.0)

    def _widen(self, x: Tensor, extra: Tensor) -> Tensor:
        result = x.clone()
        with torch._C._DisableTorchDispatch():
            self._allow(result, extra)
        return result
