"""The dequantize_ functions, against the gguf package and against arithmetic."""

import os

import numpy as np
import pytest
import torch
from tinytensor_check import _block_formats as formats
from tinytensor_check._judge.finding import Judge
from tinytensor_check._rounding.case import VALUE, Case
from tinytensor_check._rounding.precision import precision_of

GGML = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "MXFP4"]


def as_bytes(*values):
    return torch.tensor(values, dtype=torch.uint8)


def random_blocks(name):
    """Random bytes, but with modest scales, and what gguf makes of them."""
    gguf = __import__("gguf") if os.environ.get("CI") == "true" else pytest.importorskip("gguf")
    kind = gguf.GGMLQuantizationType[name]
    random = np.random.default_rng(0)
    blocks = random.integers(0, 256, (2, 3, 2, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    if name == "MXFP4":
        blocks[..., 0] = random.integers(120, 130, blocks.shape[:-1])
    else:
        high_bytes = [-1] if name == "Q6_K" else [1, 3] if name[-1] in "1K" else [1]
        blocks[..., high_bytes] &= 0xBF
    rows = blocks.reshape(2, 3, -1)
    return torch.from_numpy(rows), torch.from_numpy(gguf.dequantize(rows, kind))


@pytest.mark.parametrize("name", GGML)
def test_a_ggml_format_has_the_bits_that_gguf_gives(name):
    packed, wanted = random_blocks(name)
    assert torch.equal(getattr(formats, f"dequantize_{name.lower()}")(packed), wanted)


@pytest.mark.parametrize("name", GGML)
def test_the_bound_follows_a_ggml_format(name):
    packed, weights = (each[0] for each in random_blocks(name))
    x = torch.randn(4, weights.shape[-1], generator=torch.Generator().manual_seed(0))
    unpack = getattr(formats, f"dequantize_{name.lower()}")
    precision = precision_of(torch.float32)
    judge = Judge(Case(lambda a, b: a @ unpack(b).T, (x, packed), (False,) * 2, None, precision))
    right = judge.finding(VALUE, x @ weights.T).comparison
    assert (right.status, right.fallback) == ("pass", None)
    assert judge.finding(VALUE, x @ weights.T * 1.001).comparison.status == "fail"


def test_plain_nibbles():
    packed, scales = as_bytes(0x21, 0xF8, 0x00, 0x7A).view(2, 2), torch.tensor([[1, 2], [4, 0.5]])
    unpack = formats.dequantize_int4
    assert unpack(packed, scales).tolist() == [[-7, -6, 0, 14], [-32, -32, 1, -0.5]]
    assert unpack(packed, scales, 0, high_first=True).tolist() == [[2, 1, 30, 16], [0, 0, 3.5, 5]]
    assert unpack(packed, scales, signed=True).tolist() == [[1, 2, -16, -2], [0, 0, -3, 3.5]]
    zeros = as_bytes(1, 10, 2, 7).view(2, 2)
    assert unpack(packed, scales, zeros).tolist() == [[0, 1, -4, 10], [-8, -8, 1.5, 0]]
    assert torch.equal(unpack(packed, scales.flatten()), unpack(packed, scales))
    words = torch.tensor([0x76543210], dtype=torch.int32)
    assert unpack(words, torch.tensor(1.0), 0).tolist() == list(range(8))


def test_nf4_holds_quantiles_of_the_normal_distribution():
    last = 1 - (1 / 30 + 1 / 32) / 2
    quantiles = [torch.special.ndtri(torch.linspace(0.5, last, n)) for n in (8, 9)]
    wanted = torch.cat([-quantiles[0][1:].flip(0), quantiles[1]]) / quantiles[1][-1]
    packed = as_bytes(0x01, 0x23, 0x45, 0x67, 0x89, 0xAB, 0xCD, 0xEF)
    torch.testing.assert_close(formats.dequantize_nf4(packed, torch.tensor([2.0])), 2 * wanted)


def test_fp8():
    packed = as_bytes(0x38, 0xC4, 0x01, 0x7B).view(2, 2)
    assert formats.dequantize_fp8(packed).tolist() == [[1, -3], [2**-9, 352]]
    scaled = formats.dequantize_fp8(packed, torch.tensor([2, 1.0]), "e5m2")
    assert scaled.tolist() == [[1, -8], [2**-16, 57344]]


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="20 bytes is no whole number of blocks of 18"):
        formats.dequantize_q4_0(torch.zeros(20, dtype=torch.uint8))
    with pytest.raises(TypeError, match="uint8 or int8"):
        formats.dequantize_q4_0(torch.zeros(18))
    with pytest.raises(ValueError, match="4 values cannot be cut into 3"):
        formats.dequantize_int4(as_bytes(1, 2), torch.ones(3))
