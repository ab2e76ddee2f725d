"""Rules for arithmetic and for functions of one element."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .call import Call, RuleFunction, as_tensor, rule, total
from .ledger import EXACT


def _scaled(error: Tensor, factor: Any) -> Tensor:
    return EXACT if error is EXACT else error * as_tensor(factor).abs()


def _rounding(call: Call) -> Tensor:
    return call.rounding() if call.result.is_floating_point() else EXACT


@rule("add sub rsub")
def _sum(call: Call) -> Tensor:
    first, second = call.args[:2]
    if call.primitive.overloadpacket is torch.ops.aten.rsub:
        first, second = second, first
    alpha = call.get("alpha", 1)
    error = call.error(second)
    if abs(alpha) != 1:
        error = total(_scaled(error, alpha), 2 * as_tensor(second * alpha).abs())
    return total(call.error(first), error, _rounding(call))


@rule("mul")
def _product(call: Call) -> Tensor:
    a, b = call.args
    error_a, error_b = call.error(a), call.error(b)
    both = EXACT if error_a is EXACT else _scaled(error_b, error_a * call.precision.margin)
    return total(_scaled(error_a, b), _scaled(error_b, a), both, _rounding(call))


def _quotient_error(call: Call, a: Any, b: Any) -> Tensor:
    error = total(call.error(a), _scaled(call.error(b), call.result))
    return total(EXACT if error is EXACT else error / as_tensor(b).abs(), call.rounding())


@rule("div floor_divide")
def _quotient(call: Call) -> Tensor:
    a, b = call.args[:2]
    mode = call.get("rounding_mode", "floor" if "floor" in call.primitive.name() else None)
    if mode is None:
        # Dividing by a power of two rounds nothing, so floor(byte / 16) is exact.
        is_shift = isinstance(b, int | float) and abs(math.frexp(b)[0]) == 0.5
        if is_shift and call.error(a) is EXACT and not as_tensor(a).frac().any():
            return EXACT
        return _quotient_error(call, a, b)
    if not call.result.is_floating_point():
        call.require_exact(a, b)
        return EXACT
    quotient = as_tensor(a) / b
    carried = total(call.error(a), _scaled(call.error(b), quotient)) / as_tensor(b).abs()
    whole = torch.floor if mode == "floor" else torch.trunc
    unrepresented: Tensor = call.rounding() * (call.result.to(call.precision.dtype) != call.result)
    rounded = quotient.abs() * (quotient.to(call.precision.dtype) != quotient)
    return call.spread(whole, quotient, carried + rounded, call.result) + unrepresented


@rule("remainder fmod")
def _remainder(call: Call) -> Tensor:
    a, b = call.args
    if not call.result.is_floating_point():
        call.require_exact(a, b)
        return EXACT
    dividend, divisor, error = as_tensor(a), as_tensor(b), call.error(a)
    error = total(error, _scaled(call.error(b), dividend / divisor))
    spread = call.spread(lambda x: call.primitive(x, b), dividend, error, call.result)
    # Kernels also write a - b * floor(a / b), which is exact only for whole numbers.
    is_whole = (dividend.frac() == 0) & (divisor.frac() == 0)
    return total(spread, (dividend.abs() + divisor.abs()) * ~is_whole)


@rule("reciprocal")
def _reciprocal(call: Call) -> Tensor:
    return _quotient_error(call, 1, call.args[0])


def _argument_error(call: Call, value: Any, *, rounded: bool) -> Tensor:
    """A function's argument: subnormals may be flushed, and range reduction rounds once."""
    size = as_tensor(value).abs()
    subnormal = (size > 0) & (size < call.precision.tiny)
    flushed = subnormal.double() * call.precision.underflow if subnormal.any() else EXACT
    reduced = size.nan_to_num_(0.0, 0.0) if rounded else EXACT
    return total(call.error(value), flushed, reduced)


def _function_rule(
    *, lowest: float | None = None, highest: float | None = None, absolute: float = 0
) -> RuleFunction:
    def estimate(call: Call) -> Tensor:
        def function(x: Tensor) -> Any:
            return call.rerun({"self": x if lowest is None else x.clamp(lowest, highest)})

        error = _argument_error(call, call.get("self"), rounded=True)
        spread = call.spread(function, as_tensor(call.get("self")), error, call.result)
        return spread + call.rounding(4) + absolute

    return estimate


rule("exp exp2 expm1 tan sinh cosh atan asinh")(_function_rule())
rule("log log2 log10 rsqrt")(_function_rule(lowest=0))
rule("log1p")(_function_rule(lowest=-1))
rule("asin acos atanh erfinv")(_function_rule(lowest=-1, highest=1))
rule("acosh")(_function_rule(lowest=1))
# Vector code for these is accurate relative to 1, not to the result.
rule("tanh sigmoid")(_function_rule(absolute=1))
rule("erf erfc")(_function_rule(absolute=4))
# These add up terms of about 1, which cancel near their zeros.
rule("lgamma digamma polygamma")(_function_rule(absolute=8))


@rule("atan2 hypot copysign")
def _function_of_two(call: Call) -> Tensor:
    a, b = (as_tensor(each) for each in call.args)
    function = call.primitive.overloadpacket
    error_a, error_b = (_argument_error(call, each, rounded=False) for each in call.args)
    from_a = call.spread(lambda moved: function(moved, b), a, error_a, call.result)
    from_b = call.spread(lambda moved: function(a, moved), b, error_b, call.result)
    return total(from_a, from_b, call.rounding(4))


@rule("sin cos")
def _wave(call: Call) -> Tensor:
    # Over more than a radian, the ends of an interval say nothing about its middle.
    error = _argument_error(call, call.args[0], rounded=True)
    spread = call.spread(call.with_first, as_tensor(call.args[0]), error, call.result)
    margin = call.precision.margin
    return torch.where(error * margin > 1, 2 / margin, spread) + call.rounding(4)


@rule("sqrt")
def _root(call: Call) -> Tensor:
    error = _argument_error(call, call.args[0], rounded=False)
    x = as_tensor(call.args[0])
    spread = call.spread(lambda moved: moved.clamp(min=0).sqrt_(), x, error, call.result)
    return total(spread, call.rounding(2))


@rule("pow")
def _power(call: Call) -> Tensor:
    if not call.result.is_floating_point():
        call.require_exact(*call.args)
        return EXACT
    base, exponent, y = as_tensor(call.args[0]), as_tensor(call.args[1]), call.result
    lowest = torch.where(exponent == exponent.round(), -torch.inf, 0.0)
    error = _argument_error(call, call.args[0], rounded=True)
    spread = call.spread(lambda x: x.clamp(min=lowest) ** exponent, base, error, y)
    # exp(exponent * log(base)) rounds the product, and is as sensitive to the exponent's error.
    size = y.abs()
    through_logarithm = torch.xlogy(size, size).abs_()
    sensitivity = (size * base.abs().log()).nan_to_num_(0.0, 0.0, 0.0)
    from_exponent = _scaled(call.error(call.args[1]), sensitivity)
    return total(spread, through_logarithm, from_exponent, call.rounding(4))
