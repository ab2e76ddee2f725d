"""How onnx::load reads a file's forms, how it refuses bad ones, and how its model is called."""

import gzip
import itertools
import json

import numpy as np
import pytest
from onnx_jobs import helper, job, model_of, numpy_helper, onnx, run_jobs
from safetensors.numpy import load_file

node = helper.make_node
Types = onnx.TensorProto
X = {"x": np.array([1, -2], np.float32)}
WEIGHT = np.array([10, 20], np.float32)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12345\n"


@pytest.fixture
def run(run_program, tmp_path):
    return lambda model, inputs=X: run_jobs(run_program, [job(tmp_path / "m", model, inputs)])[0]


def graph(*nodes, **options):
    return model_of(nodes, X, ["y"], **options)


def adding(weight=None, **changes):
    """y = x + w, with fields of the tensor w replaced."""
    model = graph(node("Add", ["x", "w"], ["y"], "add"))
    stored = model.graph.initializer.add()
    stored.CopyFrom(weight or numpy_helper.from_array(WEIGHT, "w"))
    for field in changes:
        stored.ClearField(field)
    stored.MergeFrom(Types(**changes))
    return model


def external(location, dims=(2,), **entries):
    tensor = Types(name="w", data_type=Types.FLOAT, dims=dims, data_location=Types.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return adding(tensor)


def field(number, payload):
    """A length-delimited field, for the files that the onnx package will not write."""
    size, encoded = len(payload), []
    while size >= 128:
        size, low = divmod(size, 128)
        encoded.append(low | 128)
    return bytes([number << 3 | 2, *encoded, size]) + payload


def nested_branches(depth):
    inner = b""
    for _ in range(depth):
        branch = field(1, b"then_branch") + field(6, inner)
        inner = field(1, field(4, b"If") + field(3, b"deep") + field(5, branch))
    return field(7, inner) + field(8, b"\x10\x12")


def relu(source, result):
    return node("Relu", [source], [result], result + " maker")


def branch(nodes, *outputs, weights=None):
    return model_of(nodes, {}, outputs, weights).graph


def choice(condition, outputs, then, otherwise):
    return node("If", [condition], outputs, then_branch=then, else_branch=otherwise)


BAD_FILES = {
    "empty": (b"", "it is empty"),
    "lfs": (LFS_POINTER, "Git LFS pointer"),
    "gzip": (gzip.compress(adding().SerializeToString()), "gunzip"),
    "page": (b"<!DOCTYPE html>", "web page"),
    "zip": (b"PK\3\4" + bytes(40), "zip archive"),
    "text": (b"This is not a model.\n", "not an ONNX file"),
    "cycle": (graph(relu("b", "a"), relu("a", "b"), relu("x", "y")), "has a cycle: Relu node"),
    "loop": (graph(relu("y", "y")), 'has a cycle: Relu node "y maker" reads "y"'),
    "no weight": (adding(name="v"), 'Add node "add" reads "w", but no initializer'),
    "no output": (graph(relu("x", "z")), 'nothing gives the graph\'s output "y"'),
    "twice": (graph(relu("x", "y"), relu("x", "y")), '"y" is defined twice'),
    "short": (adding(dims=[3]), 'tensor "w": shape [3] needs 12 bytes, but it has 8'),
    "huge": (adding(dims=[2**40]), "but it has 8"),
    "overflow": (adding(dims=[2**62, 4]), "too many elements"),
    "negative": (adding(dims=[-2, -1]), "negative size"),
    "rank": (adding(dims=[1] * 8 + [2]), "at most 8 dimensions"),
    "no data": (adding(raw_data=None), "needs 2 elements, but it has 0"),
    "type": (adding(data_type=Types.COMPLEX64), 'tensor "w" of type complex64'),
    "old": (graph(relu("x", "y"), opset=5), "opset 5; the range is 6 to"),
    "new": (graph(relu("x", "y"), opset=999), "opset 999"),
    "attribute": (graph(node("Relu", ["x"], ["y"], slope=2)), 'attribute "slope", at "y"'),
    "inputs": (graph(node("Add", ["x"], ["y"])), "Add with 1 inputs"),
    "cast": (graph(node("Cast", ["x"], ["y"], to=Types.STRING)), "Cast to type string"),
    "double": (model_of([relu("x", "y")], {"x": np.ones(2)}, ["y"]), "onnx::load<double>"),
    "nesting": (nested_branches(20_000), 'If node "deep" passes the limit of 16 nested graphs'),
    "no branch": (graph(node("If", ["x"], ["y"])), 'If node "y" has no then_branch'),
    "uneven": (graph(choice("x", ["y"], branch([], "x"), branch([], "x", "x"))), "of it gives 2"),
    "scope": (
        graph(choice("x", ["y"], branch([relu("x", "a")], "a"), branch([], "a"))),
        'If node "y" reads "a", but no initializer',
    ),
    "entries": (field(7, field(1, field(1, b"") * 2_000_001)), "limit of 2000000"),
    "parent": (external("../w.bin"), "must be inside the model's folder"),
    "detour": (external("a/../../w.bin"), "must be inside the model's folder"),
    "absent": (external("w.bin"), '"w.bin" cannot be opened'),
    "folder": (external("."), "is not a regular file"),
    "unnamed": (external(""), "is not a file name"),
    "offset": (external("model.onnx", offset=-1), "is not a number of bytes"),
    "far": (external("model.onnx", offset=2**64 - 1), "is truncated"),
    "vast": (external("model.onnx", dims=[2**40]), "is truncated"),
    "length": (external("model.onnx", length=4), "needs 8 bytes, but it has 4"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_its_reason(name, run, tmp_path):
    model, reason = BAD_FILES[name]
    WEIGHT.tofile(tmp_path / "w.bin")
    message = run(model)
    assert message.startswith(f'cannot load "{tmp_path}/m/model.onnx": ')
    assert reason in message


def test_every_truncation_is_refused(run_program, tmp_path):
    whole = adding().SerializeToString()
    folders = [job(tmp_path / str(size), whole[:size], X) for size in range(1, len(whole) + 1)]
    *refusals, result = run_jobs(run_program, folders)
    assert all("it is truncated" in message for message in refusals)
    assert result["y"].tolist() == [11, 18]


def test_a_missing_or_oversized_file_is_refused(run_program, tmp_path):
    with open(job(tmp_path / "large", b"", X) / "model.onnx", "wb") as sparse:
        sparse.truncate(2**31)
    absent, large = run_jobs(run_program, [tmp_path / "absent", tmp_path / "large"])
    (tmp_path / "large/model.onnx").unlink()
    assert "cannot be opened" in absent
    assert "the limit is 2147483647" in large


def test_unsupported_operators_are_all_listed_with_their_nodes(run):
    message = run(
        graph(
            node("Det", ["x"], ["a"], "first"),
            node("Relu", ["a"], ["b"], "fine"),
            node("Det", ["b"], ["c"], 'the "second"'),
            node("Relu", ["c"], ["y"], domain="com.example"),
        )
    )
    assert message.split("\n")[1:] == [
        r'  operator "Det", at "first", "the \"second\""',
        '  operator "com.example.Relu", at "y"',
    ]


def test_external_data_as_the_onnx_package_saves_it(run_program, tmp_path):
    nodes = [node("Add", ["x", "w"], ["h"]), node("Mul", ["h", "v"], ["y"])]
    folder = job(tmp_path, b"", X)
    (folder / "weights").mkdir()
    model = graph(*nodes, weights={"w": WEIGHT, "v": WEIGHT / 10})
    where = {"location": "weights/all.bin", "size_threshold": 0}
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, **where)
    assert run_jobs(run_program, [folder])[0]["y"].tolist() == [11, 36]


def test_external_data_cannot_leave_by_an_absolute_path_or_a_link(run, tmp_path):
    WEIGHT.tofile(tmp_path / "outside.bin")
    assert "must be inside the model's folder" in run(external(tmp_path / "outside.bin"))
    (tmp_path / "m/w.bin").symlink_to(tmp_path / "outside.bin")
    assert "is a link that leaves it" in run(external("w.bin"))


def test_external_data_in_a_download_cache(run, tmp_path):
    blobs = job(tmp_path / "blobs", external("w.bin"), {})
    WEIGHT.tofile(blobs / "digest")
    (tmp_path / "m").mkdir()
    (tmp_path / "m/w.bin").symlink_to(blobs / "digest")
    assert run(blobs / "model.onnx")["y"].tolist() == [11, 18]


def test_external_data_that_is_an_lfs_pointer(run, tmp_path):
    (tmp_path / "m").mkdir()
    (tmp_path / "m/w.bin").write_bytes(LFS_POINTER)
    assert '"w.bin" is a Git LFS pointer' in run(external("w.bin"))


@pytest.mark.parametrize("raw", [False, True])
def test_every_stored_type_is_read(raw, run):
    values = {name: [-1.5, 0.25] for name in ["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16"]}
    values |= {f"INT{bits}": [-(2 ** (bits - 1)), 7] for bits in [8, 16, 32, 64]}
    values |= {f"UINT{bits}": [2**bits - 1, 7] for bits in [8, 16, 32]} | {"BOOL": [True, False]}
    model = model_of([], {}, values)
    for name, numbers in values.items():
        kind = Types.DataType.Value(name)
        array = np.array(numbers, helper.tensor_dtype_to_np_dtype(kind))
        model.graph.initializer.append(helper.make_tensor(name, kind, [2], array, raw=raw))
    assert {name: x.tolist() for name, x in run(model, {}).items()} == values


def test_a_long_chain_in_reverse_order_runs(run):
    names = ["x", *map(str, range(1, 20_001)), "y"]
    nodes = [node("Identity", [a], [b]) for a, b in itertools.pairwise(names)]
    assert run(graph(*nodes[::-1]))["y"].tolist() == [1, -2]


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [(True, True, [11, 18]), (True, False, [1, 0]), (False, [True, True], [-1, 2])],
)
def test_only_the_branches_that_are_taken_run(outer, inner, expected, run):
    """All branches call their result "a". The last inner condition would be an error."""
    add = branch([node("Add", ["x", "w"], ["a"])], "a", weights={"w": WEIGHT})
    then = branch([choice("inner", ["b"], add, branch([relu("x", "a")], "a"))], "b")
    nodes = [choice("outer", ["y"], then, branch([node("Neg", ["x"], ["a"])], "a"))]
    inputs = X | {"outer": np.array(outer), "inner": np.array(inner)}
    assert run(model_of(nodes, inputs, ["y"]), inputs)["y"].tolist() == expected


def test_a_condition_must_be_one_element(run):
    inputs = X | {"c": np.array([True, True])}
    model = model_of([choice("c", ["y"], branch([], "x"), branch([], "x"))], inputs, ["y"])
    assert 'If node "y": its condition is [2]' in run(model, inputs)


def test_calls(run_program, tmp_path):
    nodes = [
        node("Identity", ["x"], ["same"]),
        node("Relu", ["same"], ["positive"]),
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["positive", "rows"], ["picked"], "pick"),
        node("Mul", ["picked", "w"], ["y"]),
    ]
    inputs = {"x": np.zeros((2, 2), np.float32), "rows": np.zeros(1, np.int64)}
    folder = job(tmp_path, model_of(nodes, inputs, ["y"], {"w": WEIGHT}), {})
    lines = run_program("onnx_driver", "calls", folder).stdout.splitlines()
    assert {name: x.tolist() for name, x in load_file(folder / "outputs.safetensors").items()} == {
        "y": [[30, 0]],
        "gradient of x": [[0, 0], [10, 0]],
        "positive": [[1, 0], [3, 0]],
        "shape": [2, 2],
    }
    reasons = [
        "the model takes 2 inputs, but 1 were given",
        'input "rows" must hold int64, not float32',
        'input "x" is [2, 3], but the model takes [2, 2]',
        'input "x" is missing or undefined',
        'Gather node "pick": index 2 is out of range for size 2',
        'input "rows" is missing or undefined',
        'no input is named "z"',
        'input "x" is given twice',
        'no tensor is named "nothing"',
        '"shape" holds int64, not float32',
        '"y" is not among the names given to run()',
        "more than the limit of 7 bytes",
    ]
    for line, reason in zip(lines, reasons, strict=True):
        assert reason in json.loads(line)
