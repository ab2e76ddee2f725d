"""The zoo's parts: what they list, their quick subsets, and how the decoder part is scored."""

import importlib
import os
import subprocess
import sys

import pytest


@pytest.fixture
def scores(source_dir, monkeypatch):
    monkeypatch.syspath_prepend(source_dir)
    return importlib.import_module("zoo.scores")


@pytest.fixture
def parts(scores):
    return importlib.import_module("zoo.parts")


def listed(run_program, scores, part):
    lines = run_program(part.program, "list").stdout.splitlines()
    return [scores.Graph(*line.split("\t")) for line in lines]


@pytest.mark.parametrize("name", ["first", "decoder"])
def test_a_part_is_large_enough_and_its_subset_has_every_kind(run_program, scores, parts, name):
    part = parts.PARTS[name]
    graphs = listed(run_program, scores, part)
    assert not list(part.thin_spots(graphs))
    assert list(part.thin_spots(graphs[:50]))

    subset = parts.quick_subset(graphs, 0)
    assert subset == parts.quick_subset(graphs, 0) != parts.quick_subset(graphs, 1)
    kinds = [scores.kind(each.causes[0]) for each in subset if each.op]
    assert sorted(kinds) == sorted({scores.kind(each.causes[0]) for each in graphs if each.op})
    assert len(subset) - len(kinds) == parts.QUICK_CORRECT


@pytest.mark.parametrize(
    ("label", "found", "right", "wrong"),
    [
        ("skipped terms|another mask", "another mask: a window of 9", True, False),
        ("skipped terms|another mask", "skipped terms: the last 15", True, False),
        ("skipped terms|another mask", "constant factor: 2", False, True),
        ("skipped terms|another mask", "unknown", False, False),
        ("unknown", "unknown", False, False),
        ("unknown", "another mask: none", False, True),
    ],
)
def test_any_true_kind_is_right_and_any_other_wrong(scores, label, found, right, wrong):
    graph = scores.Graph("graph", "op", "forward", label)
    outcome = scores.Outcome(graph, [scores.Blame("op", "forward", found)])
    assert (outcome.right_cause, outcome.wrong_cause) == (right, wrong)


def test_could_not_check_is_a_false_alarm_and_catches_nothing(scores):
    graphs = [scores.Graph("correct"), scores.Graph("faulty", "op", "forward", "nibble order")]
    score = scores.score([scores.Outcome(each, [], error="unchecked") for each in graphs])
    assert (score.false_alarms, score.caught) == (1, 0)


@pytest.mark.parametrize(
    ("change", "bar"),
    [
        ({"false_alarms": 1}, "no correct graph"),
        ({"located": 96}, "97%"),
        ({"innocent": 1}, "innocent"),
        ({"right_causes": 74}, "75%"),
        ({"wrong_causes": 2}, "1%"),
    ],
)
def test_the_decoder_bars_are_met_exactly_and_missed_by_one(scores, parts, change, bar):
    bars = parts.PARTS["decoder"].bars
    just_enough = scores.Score(60, 0, 100, 97, 97, 0, 75, 1)
    assert not list(scores.missed_bars(just_enough, bars))
    (missed,) = scores.missed_bars(just_enough._replace(**change), bars)
    assert bar in missed


def test_an_outside_program_is_scored_without_its_causes(run_program, source_dir):
    program = run_program("zoo_decoder", "list").args[0]
    names = ["swiglu-forward-float-gelu", "cache_append-correct-float"]
    search_path = os.pathsep.join([str(source_dir), os.environ["PYTHONPATH"]])
    result = subprocess.run(
        [sys.executable, "-m", "zoo.run", "--jobs", "1", "--program", program, *names],
        env={**os.environ, "PYTHONPATH": search_path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "False alarms, of 1 | Faults caught, of 1 " in result.stdout
    assert "Right cause" not in result.stdout
