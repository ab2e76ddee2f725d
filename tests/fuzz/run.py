"""Runs fuzzers side by side from valid seeds: run.py BUILD_FOLDER NAME..."""

import gzip
import io
import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image
from safetensors.torch import save

SECONDS = os.environ.get("FUZZ_SECONDS", "20")


def data_set_seeds():
    labels = struct.pack(">4BI2B", 0, 0, 8, 1, 2, 7, 3)
    images = struct.pack(">4B3I4B", 0, 0, 8, 3, 2, 1, 2, 0, 51, 102, 255)
    doubles = struct.pack(">4BI2d", 0, 0, 14, 1, 2, 1.5, float("nan"))
    plain = [images, doubles, bytes(3073)]
    return [*plain, *map(gzip.compress, plain), bytes([len(labels)]) + labels + images]


def csv_seeds():
    texts = [
        'a,b,c\n1,-2.5e3,"x ""y""\n"\n3,"1,234",NA\n',
        "\ufeffsep=;\r\nTitle;;\r\n;;\r\na;b;\r\n1.234,5;\u22127;\r\nTotal;1.000;\r\n",
        "\ta\r9223372036854775807\tinf\r1 000\tTRUE\r",
    ]
    return [text.encode() for text in texts]


def written(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def image_seeds():
    picture = Image.effect_mandelbrot((20, 12), (-2, -1, 1, 1), 9)
    forms = [("PNG", mode, False) for mode in ["1", "LA", "P", "RGBA", "I;16"]]
    forms += [("JPEG", mode, steps) for mode in ["L", "RGB", "CMYK"] for steps in [False, True]]
    exif = Image.Exif()
    exif[0x112] = 6  # on its side
    return [
        written(partial(picture.convert(mode).save, format=kind, progressive=steps, exif=exif))
        for kind, mode, steps in forms
    ]


def npy_seeds():
    arrays = [np.ones((2, 3), code, "F") for code in ["<f2", ">f8", "|b1", ">i2", "<u4"]]
    return [written(partial(np.save, arr=each)) for each in [*arrays, np.float32(1), np.ones(0)]]


def safetensors_seeds():
    types = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.bool]
    tensors = {str(dtype): torch.ones(2, 1, dtype=dtype) for dtype in types}
    odd = {'scalar "\n': torch.tensor(1.0), "empty": torch.zeros(0, 3)}
    return [save(tensors), save(odd, metadata={"format": "pt"})]


def onnx_seeds():
    make, types = onnx.helper, onnx.TensorProto
    beside = types(name="e", data_type=types.INT16, dims=[2], data_location=types.EXTERNAL)
    for key, value in {"location": "input.onnx", "offset": "3", "length": "4"}.items():
        beside.external_data.add(key=key, value=value)
    listed = [types.FLOAT, types.DOUBLE, types.FLOAT16, types.INT64, types.UINT8, types.BOOL]
    weights = [make.make_tensor(f"w{kind}", kind, [1, 2], [1, 0]) for kind in listed]
    raw = make.make_tensor("raw", types.FLOAT, [1], bytes(4), raw=True)
    nodes = [
        make.make_node("Conv", ["h", "w1", ""], ["y"], pads=[1, 1], auto_pad="VALID", group=1),
        make.make_node("Other", ["x", "e"], ["h", ""], domain="d", a=0.5, b=[0.5], value=raw),
    ]
    x, y = (make.make_tensor_value_info(name, types.FLOAT, ["batch", 2]) for name in "xy")
    graphs = [make.make_graph(nodes, "g", [x], [y], [beside, *more]) for more in [weights, [raw]]]
    return [make.make_model(graph).SerializeToString() for graph in graphs]


SEEDS = {
    "csv": csv_seeds,
    "data_sets": data_set_seeds,
    "image_files": image_seeds,
    "npy": npy_seeds,
    "onnx_loader": onnx_seeds,
    "safetensors": safetensors_seeds,
}


def fuzz(build, name):
    folder = build / "fuzz" / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[name]()):
        (folder / "corpus" / f"seed{index}").write_bytes(seed)
    limits = [f"-max_total_time={SECONDS}", "-max_len=8192", "-malloc_limit_mb=256", "-timeout=20"]
    command = [build / "bin" / f"fuzz_{name}", "-seed=1", *limits, "corpus"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    lines = result.stderr.splitlines()
    print(f"{name}:", *lines[-80 if result.returncode else -1 :], sep="\n  ")
    return result.returncode == 0


if __name__ == "__main__":
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda name: fuzz(Path(sys.argv[1]).resolve(), name), sys.argv[2:]))
    sys.exit(0 if passed and all(passed) else 1)
