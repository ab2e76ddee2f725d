"""Unpacks quantised weights. A custom op's expression can call each `dequantize_` function.

Each takes bytes whose last dimension is a whole number of blocks, and gives the values that they
stand for, in the default floating-point type. A repro script holds a copy of this file.
"""

import torch
from torch import Tensor

_IQ4_NL = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)
_NF4 = (
    *(-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1),
)


def _bytes(packed: Tensor) -> Tensor:
    if packed.dtype not in (torch.uint8, torch.int8):
        raise TypeError(f"packed values must be uint8 or int8, not {packed.dtype}")
    return packed.view(torch.uint8)


def _fields(packed: Tensor, *sizes: int) -> tuple[Tensor, ...]:
    """The fields of each block, which have these sizes in bytes, as [..., blocks, size]."""
    length, size = packed.shape[-1], sum(sizes)
    if length % size:
        raise ValueError(f"a row of {length} bytes is no whole number of blocks of {size}")
    return torch.split(torch.unflatten(_bytes(packed), -1, (length // size, size)), [*sizes], -1)


def _real(x: Tensor, stored_as: torch.dtype | None = None) -> Tensor:
    if stored_as is not None:
        x = x.flatten().clone().view(stored_as).view(*x.shape[:-1], -1)
    return x.to(torch.get_default_dtype())


def _half(x: Tensor) -> Tensor:
    return _real(x, torch.float16)


def _planes(x: Tensor, bits: int, run: int) -> Tensor:
    """Of each `run` bytes, the lowest `bits` bits of all, then the next higher ones, and so on."""
    runs = x.long().unflatten(-1, (-1, run))
    return torch.cat([(runs >> at) & (2**bits - 1) for at in range(0, 8, bits)], -1).flatten(-2)


def _look_up(table: tuple[float, ...], codes: Tensor) -> Tensor:
    return torch.tensor(table, dtype=torch.get_default_dtype())[codes]


def _spread(per_group: Tensor, values: Tensor) -> Tensor:
    """One number for each group along the last dimension, or for each row or block, made to fit."""
    if per_group.dim() == 1 and values.dim() > 1:
        per_group = (
            per_group.view(*values.shape[:-1], -1) if per_group.numel() > 1 else per_group[0]
        )
    for dim in range(-per_group.dim(), 0):
        groups, length = per_group.shape[dim], values.shape[dim]
        if length % groups:
            raise ValueError(f"{length} values cannot be cut into {groups} equal groups")
        per_group = per_group.index_select(dim, torch.arange(length) // (length // groups))
    return _real(per_group)


def dequantize_q8_0(packed: Tensor) -> Tensor:
    scale, codes = _fields(packed, 2, 32)
    return (_half(scale) * _real(codes, torch.int8)).flatten(-2)


def dequantize_q4_0(packed: Tensor) -> Tensor:
    scale, codes = _fields(packed, 2, 16)
    return (_half(scale) * _real(_planes(codes, 4, 16) - 8)).flatten(-2)


def dequantize_q4_1(packed: Tensor) -> Tensor:
    scale, least, codes = _fields(packed, 2, 2, 16)
    return (_half(scale) * _real(_planes(codes, 4, 16)) + _half(least)).flatten(-2)


def dequantize_q5_0(packed: Tensor) -> Tensor:
    scale, high, low = _fields(packed, 2, 4, 16)
    return (_half(scale) * _real(_planes(low, 4, 16) + 16 * _planes(high, 1, 1) - 16)).flatten(-2)


def dequantize_q5_1(packed: Tensor) -> Tensor:
    scale, least, high, low = _fields(packed, 2, 2, 4, 16)
    codes = _planes(low, 4, 16) + 16 * _planes(high, 1, 1)
    return (_half(scale) * _real(codes) + _half(least)).flatten(-2)


def _with_six_bit_scales(scale: Tensor, least: Tensor, table: Tensor, codes: Tensor) -> Tensor:
    """`table` has a factor of `scale`, and one of `least`, for each of eight runs of 32 codes."""
    first, second, low = table.long().split(4, -1)
    scales = torch.cat([first & 63, (low & 15) + 16 * (first >> 6)], -1)
    leasts = torch.cat([second & 63, (low >> 4) + 16 * (second >> 6)], -1)
    steps, offsets = _half(scale) * _real(scales), _half(least) * _real(leasts)
    runs = torch.unflatten(_real(codes), -1, (8, 32))
    return (steps[..., None] * runs - offsets[..., None]).flatten(-3)


def dequantize_q4_k(packed: Tensor) -> Tensor:
    scale, least, table, codes = _fields(packed, 2, 2, 12, 128)
    return _with_six_bit_scales(scale, least, table, _planes(codes, 4, 32))


def dequantize_q5_k(packed: Tensor) -> Tensor:
    scale, least, table, high, low = _fields(packed, 2, 2, 12, 32, 128)
    codes = _planes(low, 4, 32) + 16 * _planes(high, 1, 32)
    return _with_six_bit_scales(scale, least, table, codes)


def dequantize_q6_k(packed: Tensor) -> Tensor:
    low, high, scales, scale = _fields(packed, 128, 64, 16, 2)
    codes = _planes(low, 4, 64) + 16 * _planes(high, 2, 32) - 32
    steps = _half(scale) * _real(scales, torch.int8)
    return (steps[..., None] * torch.unflatten(_real(codes), -1, (16, 16))).flatten(-3)


def dequantize_iq4_nl(packed: Tensor) -> Tensor:
    scale, codes = _fields(packed, 2, 16)
    return (_half(scale) * _look_up(_IQ4_NL, _planes(codes, 4, 16))).flatten(-2)


def dequantize_mxfp4(packed: Tensor) -> Tensor:
    exponent, codes = _fields(packed, 1, 16)
    scale = _look_up(tuple(2.0 ** (e - 127) for e in range(256)), exponent.long())
    return (scale * _look_up(_E2M1, _planes(codes, 4, 16))).flatten(-2)


def _nibbles(packed: Tensor, high_first: bool) -> Tensor:
    words = packed.view(torch.uint8) if packed.dtype == torch.int32 else packed
    codes = _planes(_bytes(words), 4, 1)
    return codes.unflatten(-1, (-1, 2)).flip(-1).flatten(-2) if high_first else codes


def dequantize_int4(
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | float | None = None,
    *,
    signed: bool = False,
    high_first: bool = False,
) -> Tensor:
    """(code - zero) * scale. Without `zeros`, unsigned codes have the zero point 8."""
    codes = _nibbles(packed, high_first)
    codes = _real((codes ^ 8) - 8 if signed else codes)
    if zeros is None:
        zeros = 0 if signed else 8
    shifted = codes - (_spread(zeros, codes) if isinstance(zeros, Tensor) else zeros)
    return shifted * _spread(scales, codes)


def dequantize_nf4(packed: Tensor, scales: Tensor, *, high_first: bool = True) -> Tensor:
    values = _look_up(_NF4, _nibbles(packed, high_first))
    return values * _spread(scales, values)


def dequantize_fp8(packed: Tensor, scales: Tensor | None = None, kind: str = "e4m3") -> Tensor:
    types = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
    if kind not in types:
        raise ValueError(f'the kind of FP8 is "e4m3" or "e5m2", not {kind!r}')
    values = _real(_bytes(packed), types[kind])
    return values if scales is None else values * _spread(scales, values)
