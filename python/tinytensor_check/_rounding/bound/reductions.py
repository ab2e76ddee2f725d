"""Rules for reductions, scans, pooling, scatters, matrix products and convolutions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .call import Call, RuleFunction, UnmodelledError, as_tensor, rule, total
from .ledger import EXACT
from .moves import moved
from .winograd import winograd_error

Terms = Callable[[Call, list[str]], Tensor | float]
Product = Callable[[Tensor, Tensor], Tensor]


def _linear_rule(arguments: str, count_terms: Terms) -> RuleFunction:
    """For a primitive that adds up elements of `arguments` with weights that are not negative."""
    names = arguments.split()

    def estimate(call: Call) -> Tensor:
        if call.get("alpha", 1) < 0:
            raise UnmodelledError
        carried = moved(call, names)
        if not call.result.is_floating_point():
            return carried
        absolute = call.once(
            "absolute",
            lambda: call.rerun({name: as_tensor(call.get(name)).abs() for name in names}),
        )
        terms = call.once("terms", lambda: count_terms(call, names))
        return total(carried, call.summation(terms, absolute, call.result))

    return estimate


def _reduced(call: Call, _: list[str]) -> float:
    return float(call.args[0].numel() / max(call.result.numel(), 1))


def _counted(call: Call, names: list[str]) -> Tensor:
    ones = {name: torch.ones(call.get(name).shape, dtype=torch.float64) for name in names}
    if call.get("scale_grad_by_freq"):
        return as_tensor(call.rerun({**ones, "scale_grad_by_freq": False}))
    return as_tensor(call.rerun(ones))


def _window(call: Call, _: list[str]) -> float:
    kernel = call.get("kernel_size")
    return float(math.prod(kernel) if len(kernel) > 1 else kernel[0] ** 2)


def _adaptive_window(call: Call, _: list[str]) -> float:
    sizes = zip(call.args[0].shape[-2:], call.result.shape[-2:], strict=True)
    return float(math.prod(source // max(target, 1) + 2 for source, target in sizes))


rule("sum mean")(_linear_rule("self", _reduced))
rule("cumsum col2im")(_linear_rule("self", _counted))
rule("scatter_add")(_linear_rule("self src", _counted))
rule("index_add")(_linear_rule("self source", _counted))
rule("index_put")(_linear_rule("self values", _counted))
rule("unfold_backward")(_linear_rule("grad_in", _counted))
rule("avg_pool2d")(_linear_rule("self", _window))
rule("avg_pool2d_backward")(_linear_rule("grad_output", _window))
rule("_adaptive_avg_pool2d")(_linear_rule("self", _adaptive_window))
rule("_adaptive_avg_pool2d_backward")(_linear_rule("grad_output", _adaptive_window))
rule(
    "embedding_dense_backward max_pool2d_with_indices_backward "
    "upsample_nearest1d_backward upsample_nearest2d_backward "
    "upsample_nearest3d_backward _upsample_nearest_exact1d_backward "
    "_upsample_nearest_exact2d_backward _upsample_nearest_exact3d_backward "
    "reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward "
    "replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward"
)(_linear_rule("grad_output", _counted))


def _running_product_error(call: Call, x: Tensor, error: Tensor, dim: int) -> Tensor:
    """For `x.cumprod(dim)`. A factor may be zero, with or without an error."""
    reach = x.abs() + error * call.precision.margin
    most = reach.cumprod(dim)
    carried = most * (error / reach).nan_to_num(0.0).cumsum(dim)
    # The relative errors of the multiplications add up as the roundings of a sum do.
    terms = torch.ones_like(most).cumsum(dim)
    own = call.summation(terms, most, most)
    # Later factors magnify what an underflow lost, and nothing undoes an overflow.
    lost = (call.precision.underflow / most.cummin(dim).values * most).nan_to_num(0.0)
    overflowed = most.cummax(dim).values > call.precision.largest
    return (carried + own + terms * lost).masked_fill(overflowed, call.precision.unknown)


@rule("cumprod prod")
def _product_of_elements(call: Call) -> Tensor:
    x, dim = call.args[0], call.get("dim")
    if not call.result.is_floating_point() or x.numel() == 0:
        call.require_exact(x)
        return EXACT
    x, error = as_tensor(x), call.error(x).expand(x.shape)
    if dim is None or x.dim() == 0:
        x, error, dim = x.flatten(), error.flatten(), 0
    running = _running_product_error(call, x, error, dim)
    if call.primitive.overloadpacket is torch.ops.aten.prod:
        running = running.select(dim, -1)
    return running.reshape(call.result.shape)


@rule("scatter_reduce", decides=True)
def _scatter_reduce(call: Call) -> Tensor:
    reduce, operands = call.get("reduce"), {name: call.get(name) for name in ("self", "src")}
    call.require_exact(call.get("index"))
    if not call.result.is_floating_point():
        call.require_exact(*operands.values())
        return EXACT

    def combined(how: str, change: Callable[[Tensor], Tensor]) -> Tensor:
        changed = {name: change(x).expand(x.shape) for name, x in operands.items()}
        return as_tensor(call.rerun({**changed, "reduce": how}))

    if reduce in ("amax", "amin"):
        exact = all(call.error(x) is EXACT for x in operands.values())
        return EXACT if exact else combined("amax", call.error)
    terms, absolute = combined("sum", torch.ones_like), combined(reduce, torch.abs)
    if reduce != "prod":
        return combined(reduce, call.error) + call.summation(terms, absolute, call.result)
    margin = call.precision.margin
    most = combined(reduce, lambda x: x.abs() + call.error(x) * margin)
    return (most - absolute) / margin + call.summation(terms, most, most)


def _bilinear(
    call: Call,
    product: Product,
    operands: tuple[Tensor, Tensor],
    terms: float,
    result: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    """For `result = product(a, b) + bias`, where each element is a sum of `terms` products."""
    a, b = as_tensor(operands[0]), as_tensor(operands[1])
    error_a, error_b = (call.error(each) for each in operands)
    carried = total(
        EXACT if error_a is EXACT else product(error_a, b.abs()),
        EXACT if error_b is EXACT else product(a.abs(), error_b),
    )
    if not result.is_floating_point():
        return carried

    def absolute() -> Tensor:
        products = product(a.abs(), b.abs())
        return products if bias is None else products + bias.abs()

    magnitudes = call.once(str(id(result)), absolute)
    own = call.summation(terms + (bias is not None), magnitudes, result)
    return total(carried, call.error(bias), own)


@rule("mm bmm mv dot")
def _matrix_product(call: Call) -> Tensor:
    a, b = call.args
    return _bilinear(call, torch.matmul, (a, b), a.shape[-1], call.result)


@rule("addmm baddbmm addmv")
def _biased_matrix_product(call: Call) -> Tensor:
    bias, a, b = call.args
    alpha, beta = abs(call.get("alpha")), abs(call.get("beta"))

    def product(left: Tensor, right: Tensor) -> Tensor:
        return left @ right if alpha == 1 else alpha * (left @ right)

    if beta == 1:
        return _bilinear(call, product, (a, b), a.shape[-1], call.result, bias)
    own = _bilinear(call, product, (a, b), a.shape[-1], call.result, beta * bias if beta else None)
    return total(own, call.error(bias) * float(beta))


def _channel_terms(weight: Tensor, groups: int, *, by_rows: bool) -> int:
    channels = weight.shape[0] // groups if by_rows else weight.shape[1]
    return channels * math.prod(weight.shape[2:])


@rule("convolution")
def _convolution(call: Call) -> Tensor:
    x, weight, bias = call.args[:3]
    terms = _channel_terms(weight, call.get("groups"), by_rows=call.get("transposed"))
    if bias is not None:
        bias = bias.view(-1, *[1] * (weight.dim() - 2))

    def product(a: Tensor, b: Tensor) -> Any:
        return call.rerun({"input": a, "weight": b, "bias": None})

    direct = _bilinear(call, product, (x, weight), terms, call.result, bias)
    return total(direct, winograd_error(call, product, x, weight, call.result))


@rule("convolution_backward")
def _convolution_gradients(call: Call) -> tuple[Tensor, ...]:
    gradient, x, weight = call.args[:3]
    transposed = call.get("transposed")

    def of_product(index: int, name: str, other: Tensor, terms: float) -> Tensor:
        def product(a: Tensor, b: Tensor) -> Any:
            mask = [each == index for each in range(3)]
            return call.rerun({"grad_output": a, name: b, "output_mask": mask})[index]

        result = call.result[index]
        direct = _bilinear(call, product, (gradient, other), terms, result)
        return total(direct, winograd_error(call, product, gradient, other, result))

    def positions(tensor: Tensor) -> int:
        return tensor.shape[0] * math.prod(tensor.shape[2:])

    errors = [EXACT] * 3
    wanted = call.get("output_mask")
    if wanted[0]:
        terms = _channel_terms(weight, call.get("groups"), by_rows=not transposed)
        errors[0] = of_product(0, "weight", weight, terms)
    if wanted[1]:
        errors[1] = of_product(1, "input", x, positions(x if transposed else gradient))
    if wanted[2]:
        dims = [0, *range(2, gradient.dim())]
        carried = call.error(gradient).expand(gradient.shape).sum(dims)
        own = call.summation(positions(gradient), gradient.abs().sum(dims), call.result[2])
        errors[2] = carried + own
    return tuple(errors)
