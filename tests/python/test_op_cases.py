"""Every op, and seeded random graphs, pass through generate_test, in both modes."""

import pytest
import tinytensor_check

# The kinds of warning that would mean an op was not really held to the bound.
WEAK = {"suspect", "fallback"}
PROGRAMS = {"header_only": "op_cases", "compiled": "op_cases_compiled"}


def assert_all_pass(folder, at_least, allow_non_finite=False):
    verdicts = tinytensor_check.check_folder(folder, allow_non_finite=allow_non_finite)
    assert len(verdicts) >= at_least
    bad = {
        name: verdict
        for name, verdict in verdicts.items()
        if not verdict.passed or any(warning.kind in WEAK for warning in verdict.warnings)
    }
    assert not bad, "\n".join(f"{name}\n{verdict}" for name, verdict in bad.items())


@pytest.mark.parametrize("dtype", ["float", "double"])
@pytest.mark.parametrize("isa", ["avx512", "avx2", "portable"])
@pytest.mark.parametrize("mode", PROGRAMS)
def test_every_op(run_program, tmp_path, mode, isa, dtype):
    ran = run_program(PROGRAMS[mode], "ops", dtype, tmp_path, env={"TINYTENSOR_ISA": isa})
    if ran.stdout.strip() != isa:
        pytest.skip(f"this processor has no {isa}")
    assert_all_pass(tmp_path / "finite", 500)
    assert_all_pass(tmp_path / "non_finite", 70, allow_non_finite=True)


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_random_graphs(run_program, tmp_path, dtype):
    run_program(PROGRAMS["compiled"], "graphs", dtype, tmp_path)
    assert_all_pass(tmp_path, 100)
