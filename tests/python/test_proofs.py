"""A pass means that something was proved: no op, gradient or run slips past the check."""

import subprocess
import sys

import pytest
import tinytensor_check


@pytest.fixture(scope="module")
def folder(run_program, tmp_path_factory):
    path = tmp_path_factory.mktemp("proofs")
    run_program("proof_cases", path)
    return path


@pytest.fixture(scope="module")
def verdicts(folder):
    return tinytensor_check.check_folder(folder)


@pytest.mark.parametrize(
    "name",
    [
        *("wrong_cholesky", "wrong_sort", "makes_nan"),
        *("wrong_on_tensors", "wrong_on_tensors_again", "wrong_result_used_again"),
        *("wrong_after_a_right_one", "wrong_without_grad", "wrong_on_a_thread", "wrong_and_gone"),
        *("wrong_on_large_values", "wrong_and_large", "wrong_before_a_loop"),
    ],
)
def test_a_wrong_kernel_is_blamed(verdicts, name):
    verdict = verdicts[name]
    assert verdict.exit_status == 1, str(verdict)
    assert [(each.op, each.phase) for each in verdict.failures] == [("kernel", "forward")]


@pytest.mark.parametrize(
    "name",
    ["tensors", "integer_inputs", "gone", "after_a_wrong_one", "nested", "many_calls", "lstm"],
)
def test_passes_without_a_warning(verdicts, name):
    assert verdicts[name].passed, str(verdicts[name])
    assert verdicts[name].warnings == []


def test_a_correct_kernel_without_a_rule_passes(verdicts):
    assert verdicts["cholesky"].passed, str(verdicts["cholesky"])
    assert verdicts["cholesky"].counts.probes >= 3


def test_calls_outside_the_graph_do_not_pile_up(verdicts):
    def calls(name):
        return [node.shape for node in verdicts[name].nodes if node.op == "kernel"]

    assert calls("tensors") == [(3, 4)]
    assert calls("after_a_wrong_one") == calls("nested") == []
    assert len(calls("many_calls")) < 16
    assert max(calls("many_calls")) > (500,)


def test_a_kernel_that_is_gone_is_not_probed_in_silence(verdicts):
    assert "no longer exists" in str(verdicts["gone"])
    assert verdicts["large_and_gone"].exit_status == 2
    assert "'kernel' is unchecked" in verdicts["large_and_gone"].error


@pytest.mark.parametrize(
    "name",
    ["clipped", "clipped_not_at_all", "clipped_by_largest", "clipped_by_value", "clipped_twice"],
)
def test_clipped_gradients_are_checked(verdicts, folder, name):
    verdict = verdicts[name]
    assert (verdict.passed, verdict.warnings, verdict.notes) == (True, [], []), str(verdict)
    assert (folder / f"{name}.py").read_text().count("record.stored_grad(") == 2


def test_wrong_clipping_fails(verdicts):
    failures = verdicts["wrongly_clipped"].failures
    assert [(each.node, each.phase) for each in failures] == [("b", "stored-grad")]


def test_the_scripts_clipping_is_what_is_checked(folder, tmp_path):
    script = (folder / "clipped.py").read_text()
    assert script.count("0.5, norm_type=2") == 1
    (tmp_path / "edited.py").write_text(script.replace("0.5, norm_type=2", "0.5, norm_type=3"))
    (tmp_path / "edited.safetensors").symlink_to(folder / "clipped.safetensors")
    failures = tinytensor_check.check_script(tmp_path / "edited.py").failures
    assert {(each.node, each.phase) for each in failures} == {
        ("w", "stored-grad"),
        ("b", "stored-grad"),
    }


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("accumulated", ["'w'", "'b'", "accumulated"]),
        ("edited", ["'b'", "changed after backward()"]),
        ("clipped_with_another", ["the norm that clipping found is not checked"]),
    ],
)
def test_an_unchecked_gradient_gets_a_note_and_no_warning(verdicts, name, words):
    verdict = verdicts[name]
    assert (verdict.passed, verdict.warnings) == (True, []), str(verdict)
    assert all(word in verdict.notes[0] for word in words), verdict.notes
    assert verdict.notes[0] in str(verdict)


@pytest.mark.parametrize(
    ("name", "reason"), [("changed", "changed after the loss"), ("no_graph", "NoGradGuard")]
)
def test_an_earlier_script_cannot_pass_for_a_call_that_threw(verdicts, folder, name, reason):
    assert verdicts[f"stale/{name}"].exit_status == 2
    assert reason in verdicts[f"stale/{name}"].error
    alone = subprocess.run(
        [sys.executable, folder / f"stale/{name}.py"], capture_output=True, text=True
    )
    assert alone.returncode == 2
    assert reason in alone.stdout
