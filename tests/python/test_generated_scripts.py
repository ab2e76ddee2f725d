"""Scripts that C++ has just written get the right verdict, and are themselves well formed."""

import ast
import json
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import pytest
import tinytensor_check
from safetensors import safe_open

STEPS = [f"step_{name}{n}" for name in ("sgd", "damped", "nesterov", "adam", "adamw") for n in "13"]
STEPS += [f"step_{name}_{now}3" for name in ("momentum", "amsgrad") for now in ("on", "off")]


@pytest.fixture(scope="module")
def folder(run_program, tmp_path_factory):
    path = tmp_path_factory.mktemp("scripts")
    run_program("codegen_cases", "all", path)
    return path


@pytest.fixture(scope="module")
def verdicts(folder):
    return tinytensor_check.check_folder(folder)


def kinds(verdict):
    return {notice.kind for notice in verdict.warnings}


@pytest.mark.parametrize(
    "name",
    [
        *("before_backward", "softmax", "integer_root", "select", "nested/double", "names"),
        *("long_sum", "custom", "quoted", "preamble", "declared_precision"),
        *("wrong_epsilon_unprobed", "cast", "own_buffer", "open_ties"),
    ],
)
def test_passes_without_a_warning(verdicts, name):
    assert verdicts[name].passed, str(verdicts[name])
    assert kinds(verdicts[name]) == set()


@pytest.mark.parametrize("name", ["network", "accumulated", "no_decay1", *STEPS])
def test_a_training_step_passes(verdicts, name):
    verdict = verdicts[name]
    assert verdict.passed, str(verdict)
    # A bias just before a batch norm has a gradient of pure rounding noise.
    assert kinds(verdict) <= {"coarse"}
    assert len(verdict.counts.coarse) <= verdict.counts.tensors / 10
    assert verdict.drift < 1e-4


@pytest.mark.parametrize("name", ["rebuilt_views", "checkpointed"])
def test_rebuilt_values_pass_and_are_counted(verdicts, name):
    verdict = verdicts[name]
    assert verdict.passed, str(verdict)
    # At least two linear, batch norm, GELU and dropout results, or two values in each of 4 layers.
    assert verdict.counts.rebuilt >= 8
    assert f"({verdict.counts.rebuilt} rebuilt)" in str(verdict)


@pytest.mark.parametrize(
    ("name", "op", "phases", "probed"),
    [
        ("wrong_forward", "my_square", ["forward"], False),
        ("wrong_backward", "my_square", ["backward"], False),
        ("wrong_shape", "my_square", ["forward"], False),
        ("no_rule_wrong", "my_square", ["forward"], False),
        ("no_rule_unprobed", "my_square", ["forward"], False),
        ("wrong_epsilon", "my_root", ["forward", "backward"], True),
        ("lost_term", "my_sum", ["forward"], True),
    ],
)
def test_only_the_faulty_op_is_blamed(verdicts, name, op, phases, probed):
    failures = verdicts[name].failures
    assert [(each.node, each.op, each.phase) for each in failures] == [("y", op, p) for p in phases]
    assert ("on a probe" in failures[0].message) == probed


def test_missing_weight_decay_is_caught_by_the_probe(verdicts):
    failures = verdicts["no_decay3"].failures
    assert {(each.op, each.phase) for each in failures} == {("AdamW", "optimizer")}
    assert "lr 0.1, weight_decay 0.1" in failures[0].message


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dead", {"zero-gradient"}),
        ("nan_grad", {"non-finite"}),
        ("unstable", {"drift"}),
        ("no_rule", {"fallback"}),
        ("long_sum_unprobed", {"coarse"}),
        ("step_large", {"unreached"}),
        ("step_too_early", {"unreached", "no-step"}),
    ],
)
def test_a_pass_that_proves_little_says_so(verdicts, name, expected):
    assert verdicts[name].passed, str(verdicts[name])
    assert kinds(verdicts[name]) == expected


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("bad_syntax", ["'my_square'", "does not parse"]),
        ("bad_name", ["'my_square'", "does not run", "squarify"]),
        ("bad_random", ["'my_square'", "random numbers"]),
        ("bad_preamble", ["'my_square'", "preamble"]),
        ("lost_term_unprobed", ["'my_sum'", "unchecked"]),
        ("nan_loss", ["op 'log'", "'culprit'", "--allow-non-finite"]),
    ],
)
def test_what_cannot_be_checked_names_the_op(verdicts, name, words):
    assert verdicts[name].exit_status == 2
    assert all(word in verdicts[name].error for word in words), verdicts[name].error


def test_a_nan_gradient_is_traced_to_its_op(verdicts):
    (notice,) = verdicts["nan_grad"].warnings
    assert notice.node == "x"
    assert "'root' (sqrt)" in notice.message


@pytest.mark.parametrize("words", ["record.after(", "record.stored_grad(", '"exp_avg")'])
def test_deleting_any_kind_of_assert_is_noticed(folder, tmp_path, words):
    lines = (folder / "step_adamw1.py").read_text().splitlines(keepends=True)
    (tmp_path / "cut.py").write_text("".join(line for line in lines if words not in line))
    shutil.copy(folder / "step_adamw1.safetensors", tmp_path / "cut.safetensors")
    assert "unasserted" in kinds(tinytensor_check.check_script(tmp_path / "cut.py"))


def test_a_flag_allows_a_nan_loss(folder):
    verdict = tinytensor_check.check_script(folder / "nan_loss.py", allow_non_finite=True)
    assert verdict.passed, str(verdict)


def test_every_script_is_valid_python(folder):
    for script in folder.glob("*.py"):
        assert ast.parse(script.read_bytes()).body


def test_probes_are_small(folder):
    with safe_open(folder / "long_sum.safetensors", "pt") as record:
        probes = json.loads(record.metadata()["graph"])["nodes"][-1]["probes"]
        sizes = {each["kind"]: len(record.get_tensor(each["inputs"]["many"])) for each in probes}
    assert sizes.pop("signs") == 10**6
    assert sorted(sizes) == ["scale 0.001", "scale 1", "scale 100"]
    assert max(sizes.values()) <= 8


def test_odd_names_stay_text(verdicts, folder, missing):
    names = [node.name for node in verdicts["names"].nodes]
    assert {"h", "lambda", "a\"b'c\\", "one\ntwo\rthree", "权重", "a\0b"} <= set(names)
    assert names.count("h") == 2
    assert all(line.isprintable() for line in str(verdicts["names"]).split("\n"))
    if shutil.which("dot") is None:
        missing("Graphviz is not installed")
    picture = subprocess.run(
        ["dot", "-Tsvg", folder / "names.dot"], capture_output=True, check=True
    )
    shown = set(ElementTree.fromstring(picture.stdout).itertext())
    assert {"a\"b'c\\", "?[2J<b>&amp;", "权重", "tanh [2]"} <= shown


def test_a_script_needs_only_what_lies_beside_it(folder, tmp_path):
    # -E hides the repository's own copy of the checker.
    command = [sys.executable, "-E", folder / "select.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "TEST PASSED"), result


def test_a_graph_deeper_than_pythons_stack(run_program, tmp_path):
    run_program("codegen_cases", "deep", tmp_path, "2000")
    verdict = tinytensor_check.check_script(tmp_path / "deep.py", strict=True)
    assert verdict.passed, str(verdict)
    assert len(verdict.nodes) > 2000
    assert len(str(verdict).splitlines()) < 12


def test_the_committed_sample_is_current(run_program, source_dir, tmp_path):
    run_program("codegen_cases", "sample", tmp_path)
    for name in ("test.py", "test.safetensors", "test.dot"):
        committed = (source_dir / "generated" / "sample" / name).read_bytes()
        assert committed == (tmp_path / name).read_bytes(), (
            "run: codegen_cases sample generated/sample"
        )
