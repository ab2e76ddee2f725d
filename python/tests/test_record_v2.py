"""A stored record of version 2: its declarations, its views, and shares that are only a part."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import save_file
from tinytensor_check import check_script
from tinytensor_check._sources.script.record import Record

STEM = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "record_v2" / "loop"
STEP = "x.grad.from.step1"  # the share of `step1 = x.select(0, 1)`


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Checks a copy, after `change(graph, tensors)` and with `edit` made to its script."""
    monkeypatch.setattr("tinytensor_check._judge.findings.MOST_EXPLAINED", 0)

    def run(change=None, edit=None):
        with safe_open(f"{STEM}.safetensors", "pt") as file:
            metadata = file.metadata()
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        graph = json.loads(metadata["graph"])
        if change:
            change(graph, tensors)
        save_file(tensors, tmp_path / "loop.safetensors", metadata | {"graph": json.dumps(graph)})
        script = Path(shutil.copy(f"{STEM}.py", tmp_path))
        if edit:
            assert script.read_text().count(edit[0]) == 1
            script.write_text(script.read_text().replace(*edit))
        return check_script(script)

    return run


def culprits(verdict):
    assert verdict.error is None
    return [(each.node, each.phase) for each in verdict.failures]


def node(graph, identifier):
    return next(each for each in graph["nodes"] if each["id"] == identifier)


def test_it_passes_and_says_what_was_declared_refused_and_unchecked():
    verdict = check_script(f"{STEM}.py")
    assert verdict.passed, str(verdict)
    assert [(each.kind, each.node) for each in verdict.warnings] == [("refused-probe", "dot")]
    notes = "\n".join(verdict.notes)
    assert all(word in notes for word in ("0.001", "half", "8 bits", "'gain'")), notes


def test_it_fails_without_its_declaration(check):
    verdict = check(lambda graph, _: node(graph, "rough").pop("approximate"))
    assert culprits(verdict)[0] == ("rough", "forward")


def test_the_report_counts_rebuilt_values_only_if_the_record_does(check):
    assert "rebuilt" not in str(check())
    verdict = check(lambda graph, _: graph.update(rebuilt=3))
    assert verdict.passed
    assert verdict.counts.rebuilt == 3
    assert " nodes (3 rebuilt), " in str(verdict)
    assert "damaged" in check(lambda graph, _: graph.update(rebuilt="many")).error


def test_an_unchecked_op_gives_status_2(check):
    gaps = [{"op": "lost", "reason": "it is in no node"}]
    verdict = check(lambda graph, _: graph.update(unchecked_ops=gaps))
    assert verdict.exit_status == 2
    assert "'lost'" in verdict.error


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("x.select(0, 1)", "x.select(0, 2)", [("step1", "forward"), ("step1", "backward")]),
        ("x.select(0, 1)", "x.select(0, 1) * 2", [("step1", "forward"), ("step1", "backward")]),
        ("x.select(0, 1)", "x.select(0, 1).detach()", [("step1", "backward")]),
        ("x.select(0, 1)", "x.detach().select(0, 1)", [("step1", "backward")]),
        ("x.select(0, 1)", "x.select(0, 1).double()", [("step1", "forward")]),
        ("x.select(0, 1)", "x.narrow(0, 1, 1)", [("step1", "forward")]),
        ("x.narrow(0, 1, 2)", "x.narrow(0, 0, 2)", [("middle", "forward"), ("middle", "backward")]),
        ("[:, 1:9:4]", "[:, 1:9:5]", [("picked", "forward"), ("picked", "backward")]),
        ("weight.transpose(0, 1)", "weight[:]", [("turned", "forward"), ("turned", "backward")]),
        ("x.select(0, 1)", "x[-3]", []),
        ("x.select(0, 1)", "x.unbind()[1]", []),
        ("x.select(0, 1)", "x[[1]].sum(0)", []),
    ],
)
def test_an_edited_line_is_judged_by_what_it_means(check, old, new, expected):
    assert culprits(check(edit=(old, new))) == expected


def test_a_line_that_picks_beyond_its_input_cannot_be_checked(check):
    assert "does not run" in check(edit=("x.select(0, 1)", "x.select(0, 4)")).error


def other_content(graph, tensors):
    tensors["other"] = tensors[graph["parts"][STEP]["of"]] * 1.01
    graph["parts"][STEP]["of"] = "other"


def wider_content(graph, tensors):
    tensors["other"] = tensors[graph["parts"][STEP]["of"]].double()
    graph["parts"][STEP]["of"] = "other"


WRONG_SHARES = {
    "place": lambda graph, _: graph["parts"][STEP].update(offset=192),
    "order": lambda graph, _: graph["parts"][STEP].update(strides=[1, 2]),
    "shape": lambda graph, _: graph["parts"][STEP].update(shape=[8, 32]),
    "values": other_content,
    "type": wider_content,
    "missing": lambda graph, _: node(graph, "step1").pop("shares"),
}


@pytest.mark.parametrize("wrong", WRONG_SHARES)
def test_a_wrong_part_is_blamed_on_its_op(check, wrong):
    assert ("step1", "backward") in culprits(check(WRONG_SHARES[wrong]))


@pytest.mark.parametrize(("key", "row"), [("x.grad", 0), ("x.grad", 3), ("mixed.grad", 0)])
def test_a_gradient_must_be_its_parts_and_zero_elsewhere(check, key, row):
    def change(_, tensors):
        tensors[key][row].view(-1)[0] += 1e-4

    assert (key.removesuffix(".grad"), "accumulate") in culprits(check(change))


def test_a_wrong_view_is_blamed_on_its_op(check):
    verdict = check(lambda graph, _: graph["views"]["turned"].update(strides=[32, 1]))
    assert culprits(verdict)[0] == ("turned", "forward")


@pytest.mark.parametrize(
    ("table", "key", "fields"),
    [
        ("views", "turned", {"offset": 1}),
        ("views", "turned", {"offset": -1}),
        ("views", "turned", {"strides": [1]}),
        ("views", "turned", {"of": "turned"}),
        ("parts", STEP, {"offset": 193}),
        ("parts", STEP, {"strides": [16, 1]}),
        ("parts", STEP, {"strides": [32.0, 1]}),
        ("parts", STEP, {"of": STEP}),
        ("parts", STEP, {"of": "nothing"}),
    ],
)
def test_a_window_that_does_not_fit_is_damage(check, table, key, fields):
    verdict = check(lambda graph, _: graph[table][key].update(fields))
    assert verdict.exit_status == 2
    assert "is damaged" in verdict.error


def test_the_manuals_reader_gives_what_the_checker_reads():
    page = (STEM.parents[3] / "docs" / "record-format.md").read_text()
    source = page[page.index("def read(key)") :].partition("```")[0]
    with safe_open(f"{STEM}.safetensors", "pt") as file:
        graph = json.loads(file.metadata()["graph"])
        exec(source, names := {"record": file, "graph": graph})
        record = Record(STEM.with_suffix(".safetensors"), file.metadata()["id"])
        for key in ("loss", "turned", STEP, "mixed.grad.from.picked"):
            assert names["read"](key).equal(record.tensor(key))
    assert record.tensor("turned").equal(record.tensor("weight").T)
    assert record.tensor(STEP)[1].equal(record.grad("step1"))
