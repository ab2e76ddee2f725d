"""Image files read as Pillow reads them, and transforms and folders give what torchvision's do."""

import importlib
import io
import itertools
import re
import struct
import zlib

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file


@pytest.fixture(scope="module")
def need(missing):
    def load(name):
        try:
            return importlib.import_module(name)
        except ImportError as error:
            missing(f"{error}; these tests need Pillow, torchvision and timm")

    return load


@pytest.fixture(scope="module")
def pillow(need):
    return need("PIL.Image")


@pytest.fixture(scope="module")
def encode(pillow):
    """encode(format, mode) is a file of a picture that has both gradients and noise."""

    def file(kind, mode="RGB", size=(45, 31), **options):
        random = np.random.default_rng(0)
        coarse = pillow.fromarray(random.integers(0, 200, (4, 5, 4), np.uint8)).resize(size)
        noisy = np.array(coarse) + random.integers(0, 50, (*size[::-1], 4), np.uint8)
        out = io.BytesIO()
        picture = pillow.frombytes("CMYK" if mode == "CMYK" else "RGBA", size, noisy.tobytes())
        picture.convert(mode).save(out, kind, **options)
        return out.getvalue()

    return file


@pytest.fixture
def drive(run_program, tmp_path):
    """Writes the files and runs a job on `names`, by default all. Gives the tensors and texts."""

    def run(job, files, names=None):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        result = run_program("image_driver", job, *(names or files), cwd=tmp_path)
        assert result.stderr == ""
        with safe_open(tmp_path / "out.safetensors", "pt") as out:
            return load_file(tmp_path / "out.safetensors"), out.metadata() or {}

    return run


def planes(picture):
    return torch.from_numpy(np.atleast_3d(np.array(picture))).permute(2, 0, 1) / 255


def png(width, height, depth, colour, rows, interlaced=0):
    """Pillow writes neither interlaced files nor 16-bit colour."""
    header = struct.pack(">2I5B", width, height, depth, colour, 0, 0, interlaced)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"\0" + b"\0".join(rows)), b"IEND"]
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_files_read_as_in_pillow(drive, encode, pillow):
    plain = encode("JPEG")
    files = {f"{mode}.png": encode("PNG", mode) for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]}
    files |= {f"{mode}.jpg": encode("JPEG", mode) for mode in ["L", "RGB", "CMYK"]}
    files |= {
        "progressive.jpg": encode("JPEG", progressive=True),
        "full colour.jpg": encode("JPEG", subsampling=0, quality=100),
        "one pixel.jpg": encode("JPEG", size=(1, 1)),
        "padded header.jpg": plain.replace(b"\xff\xdb", bytes(20) + b"\xff\xdb", 1),
        "with a trailer.jpg": plain + b"a phone's own data",
        "really a png.jpg": encode("PNG"),
        "interlaced.png": png(2, 2, 8, 0, [b"\x10", b"\x20", b"\x30\x40"], interlaced=1),
    }
    tensors, errors = drive("read", files)
    assert errors == {}
    for name, content in files.items():
        picture = pillow.open(io.BytesIO(content)).convert("RGBA").convert("RGB")
        # Pillow rounds to bytes when it converts CMYK, and when it makes grey.
        rounding = 0.51 / 255 if name == "CMYK.jpg" else 0
        torch.testing.assert_close(tensors[name], planes(picture), rtol=0, atol=rounding)
        gray = planes(picture.convert("L"))
        torch.testing.assert_close(
            tensors[f"{name} gray"], gray, rtol=0, atol=rounding + 0.51 / 255
        )


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_photo_is_turned_upright(drive, encode, pillow, need):
    files = {}
    for kind, ends, orientation in itertools.product(["JPEG", "PNG"], "<>", range(10)):
        exif = pillow.Exif()
        exif.endian = ends
        exif.update({0x10F: "A maker", 0x112: orientation})
        files[f"{kind} {ends} {orientation}"] = encode(kind, exif=exif)
    files["directory out of range"] = encode("JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xff")
    tensors, errors = drive("read", files)
    assert errors == {}
    for name, content in files.items():
        picture = pillow.open(io.BytesIO(content))
        assert torch.equal(tensors[f"{name} as stored"], planes(picture)), name
        assert torch.equal(tensors[name], planes(need("PIL.ImageOps").exif_transpose(picture))), (
            name
        )


def test_sixteen_bits_are_kept(drive):
    row = struct.pack(">3H", 1, 258, 65535)
    tensors, _ = drive("read", {"gray": png(3, 1, 16, 0, [row]), "rgb": png(1, 1, 16, 2, [row])})
    expected = torch.tensor([1, 258, 65535]) / 65535
    assert torch.equal(tensors["gray gray"], expected.view(1, 1, 3))
    assert torch.equal(tensors["rgb"], expected.view(3, 1, 1))


def test_a_damaged_file_is_refused_with_its_name_and_the_place(drive, encode):
    jpeg, good = encode("JPEG"), encode("PNG")
    progressive = encode("JPEG", "L", (8, 8), progressive=True)
    first_scan = progressive.index(b"\xff\xda")
    scan = progressive[first_scan : progressive.index(b"\xff\xc4", first_scan)]
    # Unlike the first scan, one that gives a coefficient in full may come any number of times.
    scan = scan[:9] + b"\0" + scan[10:]
    size = jpeg.index(b"\xff\xc0") + 5
    cases = {
        "cut.jpg": (jpeg[:-100], rf"near byte {len(jpeg) - 100} of \d+: Premature end"),
        "gap.jpg": (jpeg[:-200] + jpeg[-2:], r"near byte \d+ of \d+: Corrupt JPEG data"),
        "huge.jpg": (jpeg[:size] + b"\xf0\0\xf0\0" + jpeg[size + 4 :], "is 61440 x 61440 pixels"),
        "scans.jpg": (progressive[:first_scan] + scan * 600 + b"\xff\xd9", "limit of 500 scans"),
        "cut.png": (good[:-100], r"near byte \d+ of \d+: the file ends early"),
        "no end.png": (good[:-12], "the file ends early"),
        "flipped.png": (good[:999] + bytes([good[999] ^ 1]) + good[1000:], r"near byte \d+.*IDAT"),
        "short.png": (png(2, 9, 8, 0, [b"ab"]), "Not enough image data"),
        "huge.png": (png(99999, 99999, 8, 0, [b""]), "over the limit of 250000000"),
        "empty.jpg": (b"", "is empty"),
        "page.jpg": (b"<html>", "web page"),
        "other.jpg": (b"RIFF....WEBP", "is a WebP file"),
        "phone.jpg": (b"\0\0\0\x18ftypheic", "is a HEIC or AVIF file"),
    }
    tensors, errors = drive("read", {name: content for name, (content, _) in cases.items()})
    assert tensors == {}
    for name, (_, reason) in cases.items():
        assert re.match(f'load_image: "{name}" .*{reason}', errors[name]), errors[name]


def test_transforms_agree_with_torchvision(drive, encode, pillow, need):
    vision = need("torchvision.transforms")
    normalize = vision.Normalize([0.5, 0.4, 0.3], [0.25])
    transforms = {
        "shorter side": vision.Resize(16),
        "exact size": vision.Resize((50, 7)),
        "crop": vision.CenterCrop((20, 14)),
        "flip": vision.RandomHorizontalFlip(1),
        "all": vision.Compose([vision.Resize(24), vision.CenterCrop(21), normalize]),
    }
    sizes = [(45, 31), (17, 53), (16, 16), (9, 13), (15, 21), (1, 2)]
    files = {str(size): encode("PNG", size=size) for size in sizes}
    tensors, _ = drive("transform", files)
    for name, content in files.items():
        image = planes(pillow.open(io.BytesIO(content)))
        for label, transform in transforms.items():
            torch.testing.assert_close(tensors[f"{name} {label}"], transform(image))


def test_a_folder_is_listed_as_in_torchvision(drive, encode, need, tmp_path, monkeypatch):
    names = ["dog/2.JPG", "dog/10.jpeg", "dog/0/z.png", "cat/b.png", "Zebra/é 1.jpg", "dog/a.txt"]
    files = {f"pets/{name}": encode("JPEG") for name in [*names, "loose.jpg"]}
    drive("folder", files, ["pets"])
    monkeypatch.chdir(tmp_path)
    theirs = need("torchvision.datasets").ImageFolder("pets")
    litter = ["dog/._2.JPG", ".ipynb_checkpoints/a.png", "__MACOSX/dog/2.jpg"]
    tensors, texts = drive("folder", {f"pets/{name}": b"" for name in litter}, ["pets"])
    listing = [f"{theirs.classes[label]} {path}" for path, label in theirs.samples]
    assert texts["pets files"].splitlines() == listing
    assert tensors["pets labels"].tolist() == theirs.targets
    assert tensors["pets"].shape == (5, 3, 4, 4)


def test_a_folder_names_what_is_wrong_in_it(drive, encode, tmp_path):
    good = encode("JPEG")
    files = {
        "damaged/a/1.jpg": good,
        "damaged/a/2.jpg": good[:-100],
        "small/a/1.png": encode("PNG", size=(3, 3)),
        "flat/1.jpg": good,
        "bare/a/notes.txt": b"",
        "other/a/1.webp": b"",
        "moving/a/1.jpg": good,
        "moving/a/2.GIF": b"",
        "loop/a/1.jpg": good,
    }
    (tmp_path / "loop/a").mkdir(parents=True)
    (tmp_path / "loop/a/again").symlink_to(".")
    reasons = {
        "damaged": '"damaged/a/2.jpg" is a damaged',
        "small": '"small/a/1.png": RandomCrop: size 4 does not fit',
        "flat": '"flat" has no subfolders',
        "bare": '"bare/a" has no JPEG or PNG file',
        "other": '"other/a/1.webp" is neither JPEG nor PNG',
        "moving": '"moving/a/2.GIF" is neither JPEG nor PNG',
        "absent": '"absent" cannot be read',
        "loop": '"loop/a/again/again',
    }
    _, errors = drive("folder", files, reasons)
    for name, reason in reasons.items():
        assert reason in errors[name]


def test_the_example_learns_the_same_with_any_workers(run_program, pillow, need, tmp_path):
    random = np.random.default_rng(0)
    for index in range(8):
        pixels = random.integers(0, 100, (40 + index, 50, 3), np.uint8)
        pixels[..., index % 2] += 150
        folder = tmp_path / "photos" / ["red", "green"][index % 2]
        folder.mkdir(parents=True, exist_ok=True)
        pillow.fromarray(pixels).save(folder / f"{index}.{'jpg' if index < 4 else 'png'}")
    torch.manual_seed(0)
    save_file(need("timm").create_model("resnet18").state_dict(), tmp_path / "weights")

    def losses(workers):
        options = ["--size", 32, "--batch", 8, "--epochs", 6, "--lr", 1e-3, "--workers", workers]
        log = run_program("image_folder", "weights", "photos", *options, cwd=tmp_path).stdout
        return [float(loss) for loss in re.findall(r"loss (\S+),", log)]

    with_workers = losses(2)
    assert 0 <= with_workers[-1] < with_workers[0] / 2
    assert losses(0) == with_workers


def test_the_example_is_short(source_dir):
    assert (source_dir / "examples/image_folder.cpp").read_text().count("\n") < 80
