"""Seeded random programs of assignments do what the same programs do in PyTorch.

TINYTENSOR_SEEDS sets the number of programs of each kind.
"""

import json
import os
from collections import Counter
from random import Random

import module_model
import pytest
import view_model

SEEDS = range(int(os.environ.get("TINYTENSOR_SEEDS", "30")))
LENGTH = 40


def same(ours, theirs):
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    if isinstance(theirs, float):
        return abs(ours - theirs) <= 1e-9 * (1 + abs(theirs))
    return ours == theirs


def run(run_program, folder, lines, *arguments):
    (folder / "commands.txt").write_text("\n".join(lines) + "\n")
    printed = run_program(*arguments, cwd=folder).stdout.splitlines()
    assert len(printed) == len(lines)
    return map(json.loads, printed)


def test_module_programs(run_program, tmp_path):
    outcomes = Counter()
    for seed in SEEDS:
        program = module_model.random_program(Random(seed), LENGTH)
        lines = [" ".join(command) for command in program]
        machine = module_model.Machine()
        for done, (error, *ours) in enumerate(run(run_program, tmp_path, lines, "module_programs")):
            try:
                if done > 0:
                    machine.run(*program[done], error)
                assert same(ours, machine.shown())
            except AssertionError as failure:
                raise AssertionError(f"seed {seed}: {lines[: done + 1]} {error}") from failure
            outcomes[program[done][0], bool(error)] += 1
    for verb in ("step", "load"):
        assert outcomes[verb, False] > 0 and outcomes[verb, True] > 0


@pytest.mark.parametrize("handle", ["Tensor", "Variable"])
def test_view_programs(run_program, tmp_path, handle):
    steps = []
    for seed in SEEDS:
        machine = view_model.Machine(Random(seed))
        steps.append((seed, "start", "", machine.shown()))
        for _ in range(LENGTH):
            steps.append((seed, *machine.run_random_command(), machine.shown()))
    results = run(run_program, tmp_path, [step[1] for step in steps], "view_programs", handle)
    for (seed, line, refusal, theirs), (error, *ours) in zip(steps, results, strict=True):
        assert refusal in error and bool(refusal) == bool(error), (seed, line, error)
        assert same(ours, theirs), (seed, line, ours, theirs)
    assert {step[2] for step in steps} == {"", "no view", "share memory"}
