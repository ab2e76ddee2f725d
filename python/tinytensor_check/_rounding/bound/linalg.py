"""Rules for linear algebra and for the Fourier transform.

A stable algorithm gives the exact result for a matrix that is slightly off. So each rule finds how
far off that may be, and multiplies it by the result's sensitivity: the bound grows with the
condition number. Where the matrix could be singular, or two of its values equal, nothing is known.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .call import Call, as_tensor, rule
from .ledger import EXACT

_MATRIX = (-2, -1)


def _length(x: Tensor, dims: int | tuple[int, ...]) -> Tensor:
    """The 2-norm, with `dims` kept. The squares of estimates could overflow or underflow."""
    if x.numel() == 0:
        return x.sum(dims, keepdim=True)
    scale = x.abs().amax(dims, keepdim=True).clamp(min=1e-300)
    length: Tensor = scale * torch.linalg.vector_norm(x / scale, dim=dims, keepdim=True)
    return length


def _roundings(call: Call, a: Tensor) -> float:
    """How many roundings add up in an element, in a factorisation of `a`."""
    call.estimates_differ = True
    size = max(a.shape[-2:])
    return 4.0 + 4 * size if call.worst_case else 2 + math.sqrt(size)


def _error(call: Call, x: Tensor) -> Tensor:
    return call.error(x).expand(x.shape) + call.precision.underflow


def _distance(call: Call, a: Tensor, error: Tensor) -> Tensor:
    """How far each matrix may be from the one for which the result is exact, in the 2-norm."""
    return _length(error, _MATRIX) + _roundings(call, a) * _length(a, _MATRIX)


def _unless(call: Call, doubtful: Tensor, estimate: Tensor) -> Tensor:
    return torch.where(doubtful | estimate.isnan(), call.precision.unknown, estimate)


def _reaches(call: Call, distance: Tensor, gap: Tensor) -> Tensor:
    """Where moving by `distance` closes so much of `gap` that first order says nothing."""
    return ~(2 * call.precision.margin * distance < gap)


def _singular_values(a: Tensor) -> Tensor:
    """As [..., 1, k]. PyTorch refuses infinities and NaN, whose distance is NaN anyway."""
    values: Tensor = torch.linalg.svdvals(a.nan_to_num(0.0, 0.0, 0.0))
    return values.unsqueeze(-2)


def _identity(a: Tensor) -> Tensor:
    return torch.eye(a.shape[-1], dtype=torch.float64).expand(a.shape)


def _mirrored(a: Tensor, *, upper: bool) -> Tensor:
    """The symmetric matrix of which one triangle is read."""
    return a.triu() + a.triu(1).mT if upper else a.tril() + a.tril(-1).mT


@rule("_linalg_check_errors", rounds=False)
def _no_result(_: Call) -> Tensor:
    return EXACT


def _solution(call: Call, inverse: Tensor, distance: Tensor, x: Tensor, b_error: Tensor) -> Tensor:
    """For `a x = b`, where dx = inverse (db - da x)."""
    moved = _length(inverse, -1) * (distance * _length(x, -2)) + inverse.abs() @ b_error
    return _unless(call, _reaches(call, distance, 1 / _length(inverse, _MATRIX)), moved + x.abs())


def _solution_on_either_side(call: Call, inverse: Tensor, distance: Tensor, x: Tensor) -> Tensor:
    b_error = _error(call, call.get("B"))
    if x.dim() < inverse.dim():  # vectors
        return _solution(call, inverse, distance, x[..., None], b_error[..., None])[..., 0]
    if call.get("left"):
        return _solution(call, inverse, distance, x, b_error)
    return _solution(call, inverse.mT, distance, x.mT, b_error.mT).mT


# The LU factors that these return for the gradient carry the matrix's own error, for `_lu_solve`.
@rule("_linalg_solve_ex")
def _solve(call: Call) -> tuple[Tensor, ...]:
    a = call.args[0]
    inverse = call.once("inverse", lambda: torch.linalg.inv_ex(a).inverse)
    distance = _distance(call, a, _error(call, a))
    moved = _solution_on_either_side(call, inverse, distance, call.result[0])
    return moved, call.error(a), EXACT, EXACT


@rule("linalg_lu_solve")
def _lu_solve(call: Call) -> Tensor:
    packed = call.args[0]
    inverse = call.once("inverse", lambda: call.rerun({"B": _identity(packed)}))
    a = call.once("a", lambda: (packed.tril(-1) + _identity(packed)) @ packed.triu())
    distance = _distance(call, a, _error(call, packed))
    return _solution_on_either_side(call, inverse, distance, call.result)


@rule("linalg_inv_ex")
def _inverse(call: Call) -> tuple[Tensor, Tensor]:
    a, inverse = call.args[0], call.result[0]
    distance = _distance(call, a, _error(call, a))
    return _solution(call, inverse, distance, inverse, torch.zeros_like(a)), EXACT


@rule("linalg_solve_triangular")
def _triangular_solve(call: Call) -> Tensor:
    # Substitution moves each element in proportion to its own size.
    a, unit = call.args[0], int(call.get("unitriangular"))
    off = _error(call, a) + _roundings(call, a) * a.abs()
    off = off.triu(unit) if call.get("upper") else off.tril(-unit)
    off = off + unit * _roundings(call, a) * _identity(a)
    inverse = call.once("inverse", lambda: call.rerun({"B": _identity(a)}).abs())
    x, b_error = call.result.abs(), _error(call, call.get("B"))
    if call.get("left"):
        return as_tensor(inverse @ (off @ x + b_error))
    return as_tensor((x @ off + b_error) @ inverse)


@rule("_linalg_det")
def _determinant(call: Call) -> tuple[Tensor, ...]:
    # Each singular value moves by the distance at most, which also holds for a singular matrix.
    a = call.args[0]
    distance = _distance(call, a, _error(call, a))
    most = _singular_values(a) + distance * call.precision.margin
    moved = (distance / most).sum(_MATRIX) * most.log().sum(_MATRIX).exp()
    return moved + call.precision.underflow, call.error(a), EXACT


@rule("_linalg_slogdet")
def _log_determinant(call: Call) -> tuple[Tensor, ...]:
    a = call.args[0]
    distance, values = _distance(call, a, _error(call, a)), _singular_values(a)
    doubtful = _reaches(call, distance, values).flatten(-2).any(-1)
    moved = (distance / values + _roundings(call, a) * values.log().abs()).sum(_MATRIX)
    sign = doubtful.double() / call.precision.unit
    return sign, _unless(call, doubtful, moved), call.error(a), EXACT


@rule("linalg_cholesky_ex")
def _cholesky(call: Call) -> tuple[Tensor, Tensor]:
    # dL is L times the lower triangle of L^-1 dA L^-T. Element [i, j] of A is off in proportion to
    # the lengths of rows i and j of L, so a badly scaled matrix is no worse than any other.
    a, upper = call.args[0], call.get("upper")
    lower = call.result[0].mT if upper else call.result[0]
    inverse = torch.linalg.solve_triangular(lower, _identity(a), upper=False).abs()
    gain = _length(inverse * _length(lower, -1).mT, -1)
    carried = inverse @ _mirrored(_error(call, a), upper=upper) @ inverse.mT
    relative = (carried + _roundings(call, a) * gain * gain.mT).tril()
    doubtful = _reaches(call, _length(relative, _MATRIX), as_tensor(1))
    moved = _unless(call, doubtful, lower.abs() @ relative).tril()
    return moved.mT if upper else moved, EXACT


@rule("linalg_qr")
def _qr(call: Call) -> tuple[Tensor, Tensor]:
    # Each column is off in proportion to its own length. A column of Q depends on those before it,
    # through dA R^-1.
    a, (q, r) = call.args[0], call.result
    count, lengths = min(a.shape[-2:]), _length(a, -2)
    if count == 0:
        return EXACT, EXACT
    off = _length(_error(call, a), -2) + _roundings(call, a) * lengths
    square = r[..., :count, :count]
    inverse = torch.linalg.solve_triangular(square, _identity(square), upper=True)
    turn = 2 * _length(off[..., :count].mT * inverse, -2).square().cumsum(-1).sqrt()
    turn = turn[..., torch.arange(r.shape[-2]).clamp(max=count - 1)]
    doubtful = _reaches(call, turn, as_tensor(1))
    of_r = _unless(call, doubtful.mT, off + turn.mT * lengths).triu()
    return _unless(call, doubtful, turn) if q.numel() else EXACT, of_r


def _vectors(call: Call, vectors: Tensor, values: Tensor, distance: Tensor) -> Tensor:
    """Each column turns towards each other one, by the distance over the gap between their values.

    In a tall matrix it also turns out of their span, where the value is zero.
    """
    count = values.shape[-1]
    if vectors.numel() == 0 or count == 0:
        return EXACT
    gaps = (values[..., None] - values[..., None, :]).abs()
    gaps = gaps.masked_fill(torch.eye(count, dtype=torch.bool), math.inf)
    squares = vectors[..., :count].square() @ (distance / gaps).square()
    nearest = gaps.amin(-2, keepdim=True)
    if vectors.shape[-2] > count:
        squares = squares + (distance / values[..., None, :]).square()
        nearest = nearest.minimum(values[..., None, :])
    moved = 2 * squares.sqrt() + _roundings(call, vectors)
    # Further columns, which only make the matrix square, may be any.
    further = (0, vectors.shape[-1] - count)
    moved = _unless(call, _reaches(call, distance, nearest), moved)
    return torch.nn.functional.pad(moved, further, value=call.precision.unknown)


@rule("_linalg_eigh")
def _eigenpairs(call: Call) -> tuple[Tensor, Tensor]:
    a, upper, (values, vectors) = call.args[0], call.get("UPLO") == "U", call.result
    distance = _distance(call, _mirrored(a, upper=upper), _mirrored(_error(call, a), upper=upper))
    return distance[..., 0], _vectors(call, vectors, values, distance)


@rule("_linalg_svd")
def _singular_triples(call: Call) -> tuple[Tensor, ...]:
    a, (u, values, vh) = call.args[0], call.result
    distance = _distance(call, a, _error(call, a))
    if u.numel() == 0:
        return EXACT, distance[..., 0], EXACT
    of_v = _vectors(call, vh.mT, values, distance)
    return _vectors(call, u, values, distance), distance[..., 0], of_v if of_v is EXACT else of_v.mT


@rule("linalg_pinv")
def _pseudo_inverse(call: Call) -> Tensor:
    a = call.args[0]
    if a.numel() == 0:
        return EXACT
    if call.get("hermitian"):
        a = _mirrored(a, upper=False)
    distance, values = _distance(call, a, _error(call, a)), _singular_values(a)
    # The values that were kept are the largest, and as many as the trace of A P.
    rank = (a * call.result.mT).sum(_MATRIX, keepdim=True).round()
    kept = torch.arange(values.shape[-1]) < rank
    least = values.masked_fill(~kept, math.inf).amin(-1, keepdim=True)
    dropped = values.masked_fill(kept, 0.0).amax(-1, keepdim=True)
    # A value near the limit may fall on its other side. Without a limit, PyTorch's is by type.
    atol, rtol = (call.get(name) for name in ("atol", "rtol"))
    usual = 2 * call.precision.unit * max(a.shape[-2:])
    atol, rtol = as_tensor(0 if atol is None else atol), as_tensor(usual if rtol is None else rtol)
    limit = torch.maximum(atol[..., None, None], rtol[..., None, None] * values[..., :1])
    doubtful = _reaches(call, distance, values - limit) & kept
    doubtful |= _reaches(call, distance, limit - values) & ~kept
    moved = 3 * distance / (least * (least - dropped))
    return _unless(call, doubtful.any(-1, keepdim=True), moved)


@rule("_fft_c2c")
def _fourier_transform(call: Call) -> Tensor:
    """Every output has a share of every input. Estimates are of real and imaginary parts."""
    x = torch.view_as_real(call.args[0].resolve_conj())
    dims = tuple(dim % (x.dim() - 1) for dim in call.get("dim"))
    count = math.prod(x.shape[dim] for dim in dims)
    scale = count ** (-call.get("normalization") / 2)
    carried = _error(call, x).sum((*dims, -1), keepdim=True)
    # Each pass rounds. The errors are spread over the outputs, unless all fall on one frequency.
    call.estimates_differ = True
    passes = 2 + math.log2(count)
    own = passes * _length(x, (*dims, -1)) * (4 * math.sqrt(count) if call.worst_case else 1)
    return as_tensor(scale * (carried + own) + passes * call.result.abs()[..., None])
