"""NumPy and tinytensor read each other's .npy files."""

import io
import itertools
import struct

import numpy as np
import pytest
import torch

TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "b1"]
SHAPES = [(), (5,), (0, 3), (2, 1, 3), (1, 2) * 4]
# For each kind, the types that it may be read as.
READ_AS = {
    "f": ["float32", "float64"],
    "i": ["float32", "float64", "int64"],
    "u": ["float32", "float64", "int64"],
    "b": ["float32", "float64", "int64", "bool"],
}


def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text.encode() + data


def test_every_type_and_layout_goes_there_and_back(run_program, tmp_path):
    random = np.random.default_rng(0)
    arrays = []
    for code, shape, ends, order in itertools.product(TYPES, SHAPES, "<>", "CF"):
        dtype = np.dtype(ends + code)
        if dtype.kind in "iu":
            values = random.integers(np.iinfo(code).min, np.iinfo(code).max, shape)
        else:
            values = random.integers(0, 2, shape) if code == "b1" else random.normal(size=shape)
        arrays.append(np.array(values).astype(dtype, order=order))
    for index, array in enumerate(arrays):
        (tmp_path / f"{index}.npy").write_bytes(saved(array, (1 + index % 3, 0)))
    names = [f"{index}.npy" for index in range(len(arrays))]
    printed = run_program("data_driver", "npy", *names, cwd=tmp_path).stdout

    for index, array in enumerate(arrays):
        for name in READ_AS["b"]:
            if name in READ_AS[array.dtype.kind]:
                copy = np.load(tmp_path / f"{index}.{name}")
                np.testing.assert_array_equal(copy, array.astype(name), strict=True)
            else:
                assert f'{name}: cannot load "{index}.npy": it holds' in printed


def test_narrow_types_keep_every_bit(run_program, tmp_path):
    bits = np.arange(2**16, dtype="u2")
    arrays = {name: bits.view(name) for name in ("float16", "uint8", "int8", "int32")}
    arrays["bfloat16"] = bits.view("V2")
    for name, array in arrays.items():
        (tmp_path / f"{name}.npy").write_bytes(saved(array))
    run_program("data_driver", "npy", *(f"{name}.npy" for name in arrays), cwd=tmp_path)
    for name, array in arrays.items():
        copy = np.load(tmp_path / f"{name}.{name}")
        assert (copy.dtype, copy.tobytes()) == (array.dtype, array.tobytes())
    values = torch.from_numpy(bits.view("i2")).view(torch.bfloat16).float()
    np.testing.assert_array_equal(np.load(tmp_path / "bfloat16.float32"), values)


def test_an_integer_that_does_not_fit_is_refused(run_program, tmp_path):
    np.save(tmp_path / "a.npy", np.array([1, 255]))
    printed = run_program("data_driver", "npy", "a.npy", cwd=tmp_path).stdout
    assert '\nint8: cannot load "a.npy": it holds 255, which does not fit int8' in printed
    assert np.load(tmp_path / "a.uint8").tolist() == [1, 255]


WHOLE = saved(np.zeros(3, "f4"))
HEADER = "{'descr': '<f4', 'fortran_order': False, 'shape': %s}"
REFUSED = {
    "it is truncated: shape [3] takes 12 bytes, and 11 follow": WHOLE[:-1],
    "it is too long": WHOLE + b"\0",
    "it is truncated": WHOLE[:20],
    "it is not an .npy file": b"1.0,2.0,3.0",
    "such as an .npz file": b"PK\3\4....",
    "Git LFS": b"version https://",
    "version 9": b"\x93NUMPY\x09\0",
    "the limit is 65535": b"\x93NUMPY\2\0\xff\xff\xff\xff",
    'its type "<c8" is not supported': saved(np.zeros(1, "c8")),
    'its type "|O" is not supported': saved(np.array([None])),
    'its type "<U1" is not supported': saved(np.array(["a"])),
    "structured array": saved(np.zeros(1, [("a", "f4")])),
    "at most 8 dimensions": saved(np.zeros((1,) * 9)),
    "the shape in its header is damaged": with_header(HEADER % "(-1,)"),
    "its size is absurd": with_header(HEADER % "(4000000000, 4000000000)"),
    "takes 4000000000000 bytes, and 0 follow": with_header(HEADER % "(1000000, 1000000)"),
    "its header has no shape": with_header("{'descr': '<f4'}"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_bad_file_is_refused_by_name(run_program, tmp_path, reason):
    (tmp_path / "bad.npy").write_bytes(REFUSED[reason])
    line = run_program("data_driver", "npy", "bad.npy", cwd=tmp_path).stdout.splitlines()[0]
    assert line.startswith('float32: cannot load "bad.npy": ')
    assert reason in line
