"""The examples learn, pass the check, and give the monitor nothing to report."""

import csv
import re
from xml.etree import ElementTree

import tinytensor_check


def assert_passes(script):
    verdict = tinytensor_check.check_script(script)
    assert verdict.passed, str(verdict)


def test_the_cfc_cell_learns_with_no_finding(run_program, tmp_path):
    result = run_program("monitor", cwd=tmp_path)
    assert result.stdout.endswith("no findings\n")
    assert not (tmp_path / "generated/first_bad_step.py").exists()
    with open(tmp_path / "generated/monitor.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 200 * (4 + 5) * 2
    assert float(rows[-1]["loss"]) < float(rows[0]["loss"]) / 100
    plot = ElementTree.parse(tmp_path / "generated/monitor.svg")
    labels = {element.text for element in plot.iterfind("{*}text")}
    assert {row["parameter"] for row in rows} < labels


def test_the_monitor_writes_a_test_that_pytorch_can_run(run_program, tmp_path):
    result = run_program("monitor", "--forget-zero-grad", cwd=tmp_path)
    assert "step 2: " in result.stderr
    assert "call zero_grad()" in result.stderr
    # The arithmetic of the bad step is right: the fault is in the loop.
    assert_passes(tmp_path / "generated/first_bad_step.py")


def test_dqn_balances_the_pole(run_program, tmp_path):
    result = run_program("dqn", "--check", cwd=tmp_path)
    assert result.stdout.endswith("solved\n")
    assert result.stderr == ""
    assert_passes(tmp_path / "generated/test.py")


def test_the_character_transformer_learns_a_text_and_resumes(run_program, tmp_path):
    line = "Größe zählt nicht; the quick brown fox jumps.\r\n"
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbf" + line.encode() * 40)
    arguments = ["char_transformer", "text", "--sample", 200, "--checkpoint", "run"]
    first = run_program(*arguments, "--steps", 100, cwd=tmp_path)
    assert first.stderr == ""
    assert "the quick brown fox" in first.stdout

    second = run_program(*arguments, "--steps", 101, "--check", cwd=tmp_path)
    assert "going on from step 100" in second.stdout
    assert float(re.search(r"step 101: loss (\S+)", second.stdout)[1]) < 0.2
    assert_passes(tmp_path / "generated/test.py")


def test_the_character_transformer_learns_as_well_under_autocast(run_program, tmp_path):
    (tmp_path / "text").write_text(" ".join(str(n * n) for n in range(2000)))

    def last_loss(*options):
        arguments = ["text", "--steps", 40, "--batch", 2, "--sample", 0, *options]
        output = run_program("char_transformer", *arguments, cwd=tmp_path).stdout
        return float(re.search(r"step 40: loss (\S+)", output)[1])

    in_float, mixed = last_loss(), last_loss("--autocast", "--check")
    assert in_float < 3  # a guess among 256 bytes has 5.5
    assert 0 < abs(mixed - in_float) < 0.02 * in_float
    assert_passes(tmp_path / "generated/test.py")


def test_the_speech_model_learns_touch_tones(run_program):
    right = re.search(r"(\d+) of 100 new numbers are right", run_program("speech").stdout)[1]
    assert int(right) >= 90


def test_the_physics_informed_network_finds_the_viscosity(run_program):
    output = run_program("burgers").stdout
    assert abs(float(re.search(r"nu: ([^,]+), and in truth 0.05", output)[1]) - 0.05) < 0.002
    assert float(re.search(r"largest error of u: (\S+)", output)[1]) < 0.01


def test_a_wrong_command_line_gets_the_usage(run_program):
    for arguments in [[], ["text", "more"], ["text", "--step", 1], ["text", "--steps"]]:
        result = run_program("char_transformer", *arguments, check=False)
        assert result.returncode == 1
        assert result.stderr.startswith("usage: ")
    result = run_program("char_transformer", "absent.txt", check=False)
    assert result.returncode == 1
    assert "absent.txt" in result.stderr
