"""The readers of traces: the stored fixture, damaged files, and logs as people save them."""

import gzip
import math
import random
import struct
import subprocess
import sys
from pathlib import Path

import embed
import numpy as np
import pytest
import torch
from tinytensor_check._errors import CannotCheckError
from tinytensor_check._sources.traces.readers import read_trace

SAMPLE = (Path(__file__).parents[2] / "tests/fixtures/trace_v1/sample.trace").read_bytes()
LINES = (
    "op 0 type 1 shape[64,112,112] norm 102.500000 first5 -1.25e-35 0.0574555 -0 3 1e+06\n"
    "op 1 type 3 shape[2,1,1] norm 5.000000 first5 3 -4\n"
)


@pytest.fixture
def read(tmp_path):
    def from_bytes(data):
        (tmp_path / "trace").write_bytes(data.encode() if isinstance(data, str) else data)
        return read_trace(tmp_path / "trace")

    return from_bytes


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_version_1(read, pack):
    trace = read(pack(SAMPLE))
    image, kernel, scalar, empty, *pairs = trace.entries
    assert trace.cut is None
    assert (image.name, image.kind, image.step) == ("café/image", "activation", 0)
    assert image.values.tolist() == [[[[c, c + 1], [c + 2, c + 3]] for c in (0, 10, 20)]]
    assert (kernel.kind, kernel.shape) == ("parameter", (2, 3, 1, 2))
    assert kernel.values[1, 0].tolist() == [[10, 12]]
    assert (scalar.kind, scalar.step, scalar.values.tolist()) == ("gradient", 7, 10)
    assert empty.shape == (0, 3)
    assert [(each.values.dtype, *each.values.tolist()) for each in pairs] == [
        (torch.float64, 0.1, -2.5),
        (torch.float16, 1, -2.5),
        (torch.bfloat16, 1, -2.5),
        (torch.int8, 1, -2),
        (torch.uint8, 1, 254),
        (torch.int16, 1, -300),
        (torch.int32, 1, -70000),
        (torch.int64, 1, -5000000000),
    ]


def test_a_file_made_from_the_documented_bytes(read):
    tensor = struct.pack("<BBBBIq2q", 1, 1, 2, 2, 1, 5, 1, 2) + b"yNC" + struct.pack("<2f", 3, 4)
    trace = read(b"TTTRACE\n\1\0\0\0" + tensor + b"\xff" + bytes(15))
    assert [(x.name, x.step, x.values.tolist()) for x in trace.entries] == [("y", 5, [[3, 4]])]
    assert trace.cut is None


def test_every_beginning_keeps_its_whole_tensors_and_is_known_to_be_cut(read):
    counts = []
    for size in range(len(SAMPLE)):
        try:
            trace = read(SAMPLE[:size])
        except CannotCheckError:
            assert not counts
            continue
        assert trace.cut
        counts.append(len(trace.entries))
    assert counts == sorted(counts)
    assert set(counts) == set(range(1, 13))
    assert read(SAMPLE + SAMPLE).cut


def test_damage_is_read_or_refused(read):
    generator, outcomes = random.Random(0), set()
    for source in [SAMPLE, LINES.encode(), gzip.compress(SAMPLE)] * 400:
        data = bytearray(source)
        for _ in range(generator.randint(1, 4)):
            data[generator.randrange(len(data))] = generator.choice([0, 1, 16, 46, 57, 127, 255])
        try:
            outcomes.add(bool(read(data).cut))
        except CannotCheckError:
            outcomes.add("refused")
    assert outcomes == {True, False, "refused"}


def summaries(trace):
    return [(x.label, x.shape, x.summary.norm, x.summary.first) for x in trace.entries]


@pytest.mark.parametrize(
    "data",
    [
        LINES,
        LINES.rstrip(),
        LINES.replace("\n", "\r\n"),
        LINES.replace("\n", "\r"),
        LINES.replace("\n", "  \n\n\n"),
        LINES.replace(" ", "\t"),
        LINES.replace(",", ", "),
        LINES.replace(",", "x").replace("3 -4", "3, -4,"),
        LINES.replace("\n", "\nstop 3 type casts: loading op 4\n"),
        LINES.replace("op", "\x1b[32m[12:00:01] op").replace("\n", "\x1b[0m (2 ms)\n"),
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        b"mod\xe8le\n" + LINES.encode(),
        gzip.compress(LINES.encode()),
    ],
    ids=range(14),
)
def test_logs_as_people_save_them(read, data):
    assert summaries(read(data)) == [
        ("op 0", (64, 112, 112), 102.5, (-1.25e-35, 0.0574555, 0, 3, 1e6)),
        ("op 1", (2, 1, 1), 5, (3, -4)),
    ]


def test_values_that_are_not_finite(read):
    line = "op 0 type 1 shape[9] norm -nan first7 nan -nan inf -inf -nan(ind) 1.#INF -1.#IND00"
    summary = read(line).entries[0].summary
    assert math.isnan(summary.norm)
    assert " ".join(map(str, summary.first)) == "nan nan inf -inf nan inf nan"


def test_what_printing_has_cost_is_allowed(read):
    fixed = read("op 0 type 1 shape[9] norm 0.25 first2 0.010 -0.200").entries[0].summary
    assert (fixed.norm_rounding, fixed.first_rounding) == pytest.approx((0.005, 0.0005))
    general = read("op 0 type 1 shape[9] norm 1 first2 0.123456 -2").entries[0].summary
    assert general.first_rounding == pytest.approx(1e-5)


def test_a_second_run_in_one_log_is_a_second_step(read):
    assert [each.step for each in read(LINES * 2).entries] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "has no line like"),
        (
            LINES.replace("102.5", "102,5"),
            "line 1: '102,500000' is not a number; print it in the C",
        ),
        (LINES.replace(" 3 1e+06", ""), "line 1: it has 3 of its 5 values"),
        (LINES.replace("[64,", "[-64,"), "line 1: it is not of the form"),
        (LINES.replace("[64,112", "[64,"), "line 1: it is not of the form"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (SAMPLE[:8] + b"\2" + SAMPLE[9:], "format version 2"),
        (b'\x20\0\0\0\0\0\0\0{"x"', "cannot read the trace"),
        (b"\x93NUMPY\1\0", "cannot read the array"),
    ],
    ids=range(9),
)
def test_refusals(read, data, message):
    with pytest.raises(CannotCheckError, match=message):
        read(data)


def test_a_folder_in_any_storage_and_byte_order(tmp_path):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    (tmp_path / "block").mkdir()
    np.save(tmp_path / "10.npy", np.asfortranarray(array))
    np.save(tmp_path / "9.npy", array.astype(">f8"))
    np.save(tmp_path / "block/w.grad.npy", array)
    (tmp_path / "._9.npy").write_text("resource fork")
    entries = read_trace(tmp_path).entries
    assert [(x.name, x.kind) for x in entries] == [
        ("9", "activation"),
        ("10", "activation"),
        ("block/w", "gradient"),
    ]
    assert all(each.values.tolist() == array.tolist() for each in entries)
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(CannotCheckError, match="cannot read the array"):
        read_trace(tmp_path)
    with pytest.raises(CannotCheckError, match="cannot read the trace"):
        read_trace(tmp_path / "absent")


def test_bfloat16_as_ml_dtypes_saves_it(tmp_path):
    np.save(tmp_path / "x.npy", np.frombuffer(b"\x80\x3f\x20\xc0", "V2").reshape(1, 2))
    (entry,) = read_trace(tmp_path).entries
    assert (entry.values.dtype, entry.values.tolist()) == (torch.bfloat16, [[1, -2.5]])


def test_the_embedded_copy_says_where_diff_is(tmp_path):
    for name, content in embed.sources().items():
        path = tmp_path / "tinytensor_check" / name
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text(content, "utf-8")
    for arguments in (
        ["-m", "tinytensor_check", "diff", "trace", "--onnx", "model"],
        ["-c", "from tinytensor_check import compare"],
    ):
        command = [sys.executable, *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode != 0
        assert "pip install './python[onnx]'" in result.stdout + result.stderr
