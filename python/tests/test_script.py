"""The checker on a stored script: edits, changed numbers, damaged files and the command line."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tinytensor_check
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from tinytensor_check import _cli, check_folder, check_script

PYTHON = Path(__file__).resolve().parents[1]
FIXTURES = PYTHON.parent / "tests" / "fixtures" / "record_v1"
# ./run puts the packages that an interpreter lacks, such as pytest, on this path.
INSTALLED = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]


class Copy:
    """A stored script and its record, to be changed."""

    def __init__(self, folder, name):
        self.script = Path(shutil.copy(FIXTURES / f"{name}.py", folder / "test.py"))
        self.record = folder / "test.safetensors"
        with safe_open(FIXTURES / f"{name}.safetensors", "pt") as file:
            self.metadata = file.metadata()
            self.tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        self.graph = json.loads(self.metadata["graph"])
        self.save()

    def node(self, identifier):
        return next(each for each in self.graph["nodes"] if each["id"] == identifier)

    def save(self, tensors=None, **metadata):
        metadata = self.metadata | {"graph": json.dumps(self.graph)} | metadata
        self.record.unlink(missing_ok=True)  # an earlier verdict may still map the old file
        save_file(self.tensors | (tensors or {}), self.record, metadata)

    def edit(self, old, new):
        text = self.script.read_text()
        assert text.count(old) == 1
        self.script.write_text(text.replace(old, new))

    def check(self, **options):
        return check_script(self.script, **options)

    def culprits(self):
        verdict = self.check()
        assert verdict.error is None
        return [(each.node, each.phase) for each in verdict.failures]


@pytest.fixture
def step(tmp_path):
    return Copy(tmp_path, "step")


def run(*command, cwd=None, path=(PYTHON,)):
    path = [*path, *INSTALLED] if path else []
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    return subprocess.run(
        [sys.executable, *command], cwd=cwd, env=environment, capture_output=True, text=True
    )


def test_records_of_version_1_still_pass():
    verdicts = check_folder(FIXTURES)
    assert {name: each.status for name, each in verdicts.items()} == {
        "custom": "pass",
        "step": "pass",
    }
    assert verdicts["custom"].counts.probes == 9


def test_one_percent_on_any_largest_element_fails_unless_coarse(step, monkeypatch):
    monkeypatch.setattr("tinytensor_check._judge.findings.MOST_EXPLAINED", 0)
    clean = step.check()
    assert clean.passed
    assert len(clean.counts.coarse) <= clean.counts.tensors / 10
    floating = {key: each for key, each in step.tensors.items() if each.is_floating_point()}
    assert len(floating) > 50
    missed = []
    for key, tensor in floating.items():
        changed = tensor.clone()
        changed.view(-1)[tensor.abs().argmax()] *= 1.01
        step.save({key: changed})
        if step.check().status != "fail" and key not in clean.counts.coarse:
            missed.append(key)
    assert missed == []


def test_a_failure_names_the_node_op_phase_element_values_and_bound(step):
    logits = step.tensors["logits"].clone()
    logits[2, 3] = 7
    step.save({"logits": logits})
    verdict = step.check()
    worst = verdict.failures[0].comparison
    assert worst.reference == pytest.approx(step.tensors["logits"][2, 3].item(), rel=1e-5)
    assert (
        "FAILED 'logits' (linear, forward): its value is off in 1 of 20 elements; worst at [2, 3]: "
        f"got 7, PyTorch gives {worst.reference:.9g}, bound {worst.bound:.3g}"
    ) in str(verdict)
    assert str(verdict).endswith("TEST FAILED")


def test_a_gradient_overwritten_instead_of_summed(step):
    share = next(each for key, each in step.tensors.items() if key.startswith("h.grad.from."))
    step.save({"h.grad": share.clone()})
    assert step.culprits()[0] == ("h", "accumulate")


def test_a_gradient_that_pytorch_has_and_the_record_lacks(step):
    del step.node("logits")["shares"]["weight"]
    step.save()
    assert step.culprits() == [("logits", "backward")]


def test_a_wrong_real_grad(step):
    step.node("gain")["stored_grad"] = "gain.stored_grad"
    step.save({"gain.stored_grad": step.tensors["gain.grad"] * 1.01})
    assert step.culprits() == [("gain", "stored-grad")]


def test_a_wrong_running_statistic(step):
    key = max(step.node("n")["after"].values())
    step.save({key: step.tensors[key] * 1.001})
    assert step.culprits() == [("n", "state")]


@pytest.mark.parametrize("change", [torch.Tensor.double, torch.Tensor.long, torch.Tensor.flatten])
def test_types_and_shapes_must_be_equal(step, change):
    step.save({"loss": change(step.tensors["loss"]).clone()})
    assert step.culprits() == [("loss", "forward")]


@pytest.mark.parametrize(
    ("old", "new", "first"),
    [
        ("relu(n)", "sigmoid(n)", ("h", "forward")),
        ("relu(n)", "relu(c)", ("h", "forward")),
        ("relu(n)", "relu(n.detach())", ("h", "backward")),
        ("relu(n)", "relu(n); h *= 2", ("h", "forward")),
        ('record.leaf("images")', 'record.leaf("images") * 2', ("images", "forward")),
        ('"gain", requires_grad=True', '"gain"', ("gain", "backward")),
        ("close(h, ", "close(h * 1.01, ", ("h", "assert")),
        ('record.value("h")', 'record.value("n")', ("h", "assert")),
        ('record.grad("h")', 'record.grad("n")', ("h", "assert")),
        ("loss.backward()", "loss.backward(); assert False", ("loss", "assert")),
        ("loss.backward()", "loss.backward(torch.tensor(2.0))", ("loss", "backward")),
        ("lr=0.01", "lr=0.0101", ("kernel", "optimizer")),
        ("optim.AdamW", "optim.Adam", ("kernel", "optimizer")),
        ("optimizer.step()", "pass", ("kernel", "optimizer")),
    ],
)
def test_editing_a_line_changes_the_verdict(step, old, new, first):
    step.edit(old, new)
    assert step.culprits()[0] == first


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("relu(n)", "relu(n * 1)"),
        ("    logits = F.linear(", "    layer = F.linear\n    logits = layer(\n"),
        ("loss.backward()", "loss.backward(); assert (h >= 0).all()"),
        ("\ndef step(", "\nUNUSED = 1\ndef step("),
    ],
)
def test_an_edit_that_keeps_the_meaning_passes(step, old, new):
    step.edit(old, new)
    assert step.culprits() == []


def test_a_script_saved_with_crlf_and_a_byte_order_mark(step):
    step.script.write_bytes(b"\xef\xbb\xbf" + step.script.read_bytes().replace(b"\n", b"\r\n"))
    assert check_folder(step.script.parent)["test"].passed


def test_a_link_to_a_script_finds_its_record(step, tmp_path):
    (tmp_path / "link.py").symlink_to(step.script)
    assert check_script(tmp_path / "link.py").passed


def test_a_deleted_assert_is_a_warning_and_fatal_when_strict(step):
    step.edit('assert close(h, record.value("h"))', "")
    assert step.check().passed
    verdict = step.check(strict=True)
    assert verdict.exit_status == 1
    assert ("unasserted", "h") in [(each.kind, each.node) for each in verdict.warnings]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("    h = ", "    other = ", "no line defines"),
        ("relu(n)", "relu(n); h[0] = 1", "changes h"),
        ("relu(n)", "relu(n); h.mul_(2)", "changes h"),
        ("relu(n)", "relu(n", "cannot read the script"),
        ("loss.backward()", "pass", "no line calls backward"),
        ('RECORD_ID = "', 'RECORD_ID = "0', "belongs to another script"),
        ("def step(", "def other(", "not a script written by generate_test"),
    ],
)
def test_an_edit_that_cannot_be_checked(step, old, new, words):
    step.edit(old, new)
    assert words in step.check().error


DAMAGE = {
    "missing": lambda step: step.record.unlink(),
    "empty": lambda step: step.record.write_bytes(b""),
    "truncated": lambda step: step.record.write_bytes(step.record.read_bytes()[:-5]),
    "absurd header": lambda step: step.record.write_bytes(b"\xff" * 100),
    "not a record": lambda step: step.save(format="pt"),
    "not JSON": lambda step: step.save(graph="{"),
    "deeply nested": lambda step: step.save(graph="[" * 100000),
    "no nodes": lambda step: step.save(graph='{"root": "loss", "nodes": []}'),
    "lost tensor": lambda step: (step.tensors.pop("h.grad"), step.save()),
    "cycle": lambda step: (step.node("c")["inputs"].append("loss"), step.save()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_says_what_to_do(step, damage):
    DAMAGE[damage](step)
    verdict = step.check()
    assert verdict.exit_status == 2
    assert "test.safetensors" in verdict.error
    assert "run the program that calls generate_test again" in verdict.error


def test_a_record_from_the_future_is_refused(step):
    step.save(version="99")
    assert "format version 99" in step.check().error


def test_without_the_dispatch_hooks_the_fallback_is_used(step, monkeypatch):
    monkeypatch.setattr("tinytensor_check._rounding.evaluate._new_mode", lambda precision: None)
    verdict = step.check()
    assert verdict.passed, str(verdict)
    assert "lacks the hooks" in verdict.warnings[0].message


def test_the_script_runs_from_any_folder_and_writes_json(step, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    step.edit("relu(n)", "relu(-n)")
    result = run(step.script, "--json", "out/verdict.json", cwd=elsewhere)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (1, "TEST FAILED"), result
    report = json.loads((elsewhere / "out" / "verdict.json").read_text())
    assert report["verdict"] == "fail"
    assert report["failures"][0].items() >= {"node": "h", "op": "relu", "phase": "forward"}.items()
    assert "cause" in report["failures"][0]


def test_the_script_is_a_pytest_test(step):
    shutil.copy(step.record, step.record.with_stem("edited"))
    edited = step.script.with_stem("edited")
    edited.write_text(step.script.read_text().replace("relu(n)", "relu(-n)"))
    result = run("-m", "pytest", "-q", step.script, edited, cwd=step.script.parent)
    assert "1 failed, 1 passed" in result.stdout, result
    assert "FAILED 'h' (relu, forward)" in result.stdout


@pytest.mark.parametrize("package", ["torch", "safetensors", "numpy"])
def test_a_missing_package_says_what_to_install(step, tmp_path_factory, package):
    hiding = tmp_path_factory.mktemp("hiding")
    (hiding / f"{package}.py").write_text(f"raise ModuleNotFoundError(name={package!r})")
    result = run(step.script, path=(hiding, PYTHON))
    assert result.returncode == 2
    assert "pip install torch numpy safetensors" in result.stdout


def test_a_missing_checker_says_so(step):
    result = run("-S", step.script, path=())
    assert result.returncode == 2
    assert "tinytensor_check folder" in result.stdout


def test_the_folder_command(step, tmp_path, capsys):
    def command(*arguments):
        status = _cli.main(["check", *map(str, arguments)])
        return status, capsys.readouterr().out.splitlines()[-1]

    other = tmp_path / "other"
    other.mkdir()
    assert command(other) == (2, "COULD NOT CHECK")
    with pytest.raises(FileNotFoundError):
        tinytensor_check.check_folder(other)
    custom = Copy(other, "custom")
    (other / "notes.py").write_text("raise SystemExit(1)")
    assert command(tmp_path) == (0, "TEST PASSED")
    custom.script.unlink()
    assert command(tmp_path) == (2, "COULD NOT CHECK")
    step.edit("relu(n)", "relu(-n)")
    assert command(tmp_path, "--json", tmp_path / "all.json") == (1, "TEST FAILED")
    report = json.loads((tmp_path / "all.json").read_text())
    assert [each["verdict"] for each in report["scripts"]] == ["error", "fail"]
    assert report["failures"][0]["script"] == str(step.script)


def test_a_check_replaces_its_own_repro_scripts_and_keeps_the_users_files(step, tmp_path):
    step.edit("relu(n)", "relu(-n)")
    ours = step.check().failures[0].repro
    theirs = [ours.with_name(name) for name in ("repro_mine.py", "repro_mine.safetensors", "a.txt")]
    for path in theirs:
        path.write_text("mine")
    step.edit("relu(-n)", "relu(n)")
    assert step.check().passed
    assert sorted(ours.parent.iterdir()) == sorted(theirs)
