"""Custom ops with several results, updates, strides and mixed types (docs/checking-a-kernel.md)."""

import subprocess
import sys

import pytest
import tinytensor_check


@pytest.fixture(scope="module")
def check(run_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom_ops")
    run_program("custom_op_cases", folder)
    return lambda name: tinytensor_check.check_script(folder / f"{name}.py")


@pytest.fixture
def no_causes(monkeypatch):
    monkeypatch.setattr("tinytensor_check._judge.findings.MOST_EXPLAINED", 0)


@pytest.mark.parametrize(
    "name",
    [
        *("results", "cache", "cache_first", "append", "append_first", "running"),
        *("strides", "rows", "dense_ignored", "blocks", "quantiser", "bfloat16", "half_cache"),
    ],
)
def test_a_correct_kernel_passes(check, name):
    verdict = check(name)
    assert (verdict.passed, verdict.warnings) == (True, []), str(verdict)


@pytest.mark.parametrize(
    ("name", "op", "phase", "words"),
    [
        ("results_wrong_mean", "centre", "forward", "its result 1 is off"),
        ("results_wrong_unused", "centre", "forward", "its result 2 is off"),
        ("results_wrong_gradient", "centre", "backward", "its gradient for 'h' from result 1"),
        ("cache_clears_the_rest", "attend", "state", "on a probe (scale 1), the new value of"),
        ("cache_third_step_first", "attend", "state", "the new value of"),
        ("append_third_step_first", "append", "state", "the new value of"),
        ("blocks_swapped", "product", "forward", "its value is off"),
        ("quantiser_truncates", "quantise", "forward", "its result 0 is off"),
        ("bfloat16_wrong", "scaled", "backward", "from result 0"),
        ("half_cache_two_rows", "scores", "state", "the new value of"),
        ("running_wrong", "track", "state", "the new value of 'running_mean'"),
        ("strides_of_rows_only", "twice", "forward", "on a probe (transposed, with gaps)"),
        ("rows_ignored", "twice", "forward", "on a probe (gaps between rows)"),
    ],
)
def test_a_fault_is_named(check, no_causes, name, op, phase, words):
    verdict = check(name)
    assert {each.op for each in verdict.failures} == {op}, str(verdict)
    assert any(x.phase == phase and words in x.message for x in verdict.failures), str(verdict)


def test_a_call_whose_state_was_not_kept_is_run_again(check):
    assert any("track updates was not kept" in note for note in check("running").notes)
    assert not check("cache").notes


@pytest.mark.parametrize("name", ["blocks_swapped", "cache_third_step_first"])
def test_a_fault_has_a_repro_script(check, name):
    done = subprocess.run([sys.executable, check(name).failures[0].repro], capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")
    assert b"elements are outside the bound" in done.stdout
