"""The HTML report, as headless Chromium shows it."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from tinytensor_check._judge.finding import Evidence
from tinytensor_check._report.html import write_html
from tinytensor_check._report.html.heat_map import heat_map
from tinytensor_check._results import Comparison, Failure, NodeSummary, Notice, Verdict
from tinytensor_check._rounding.case import VALUE, Case
from tinytensor_check._rounding.evaluate import evaluate
from tinytensor_check._rounding.precision import precision_of

HOSTILE = '</script><!--<script><img src=x onerror="document.title=1">&amp; "\' é'

# Runs after the page's own script, and leaves its answer in the document.
INSPECTION = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const column = (index) => all("tbody tr:not([hidden])").map((row) => row.cells[index].textContent);
const click = (title) => all("th button").find((each) => each.textContent === title).click();
const shows = (pane, selector) => {
  const [outer, inner] = [pane, selector].map((each) => all(each)[0].getBoundingClientRect());
  return inner.top >= outer.top && inner.bottom <= outer.bottom && inner.left >= outer.left;
};
const rgb = (text) => text.match(/[\\d.]+/g).slice(0, 3).map(Number);
const answer = (() => { %s })();
document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(answer);
</script>"""


@pytest.fixture
def inspect(tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if browser is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is missing")

    def run(verdict, code):
        page = tmp_path / "report.html"
        write_html(verdict, page)
        assert not re.search(r"https?:|\bsrc=\"|href=", page.read_text("utf-8"))
        page.write_text(page.read_text("utf-8") + INSPECTION % code, "utf-8")
        options = ["--headless", "--no-sandbox", "--disable-gpu", "--window-size=1300,900"]
        options += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        options += [f"--user-data-dir={tmp_path / 'profile'}", "--enable-logging=stderr"]
        result = subprocess.run(
            [browser, *options, "--dump-dom", page.as_uri()],
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        assert not re.search("Uncaught|Content Security Policy", result.stderr)
        return json.loads(html.unescape(re.search("<output>(.*)</output>", result.stdout)[1]))

    return run


def evidence(shape, wrong_at):
    x = torch.ones(shape)
    case = Case(torch.exp, (x,), (False,), None, precision_of(torch.float32))
    got = x.exp()
    got[wrong_at] = torch.nan
    return Evidence(case, VALUE, got, evaluate(case).value)


def chain(count, culprit):
    """Layers with a weight each, and a shortcut around every fifth."""
    nodes = [NodeSummary("x", "n0", "leaf", (4, 6), "float32", ())]
    for index in range(1, count):
        node = NodeSummary(f"node{index}", f"n{index}", "leaf", (6, 6), "float32", ())
        if index % 2 == 0:
            before = [index - 2, index - 1] + ([index - 10] if index % 10 == 0 else [])
            node.op, node.inputs = "layer", tuple(f"n{each}" for each in before)
            node.forward = Comparison("pass", index / count)
        nodes.append(node)
    nodes[culprit].forward = Comparison("fail", float("inf"))
    failure = Failure(nodes[culprit].name, "layer", "forward", "its value is off", "unwritten row")
    failure.identifier, failure.heat_map = f"n{culprit}", heat_map(evidence((4, 6), 3))
    return Verdict(Path("test.py"), failures=[failure], nodes=nodes)


def test_two_thousand_nodes(inspect):
    seen = inspect(
        chain(2001, culprit=1500),
        """
        const fill = (index) => rgb(getComputedStyle(all("svg rect")[index]).fill);
        const pixel = (canvas, x, y) => [...canvas.getContext("2d").getImageData(x, y, 1, 1).data];
        const map = all("figure canvas")[0];
        const seen = {
          text: document.body.innerText.slice(0, 400),
          places: new Set(all("svg g").map((each) => each.getAttribute("transform"))).size,
          width: all("#graph svg")[0].clientWidth,
          found: [shows("#graph", "svg .chosen"), shows("#table", "tr.chosen")],
          chosen: all("tr.chosen")[0].cells[1].textContent,
          red: [fill(1500), pixel(map, 2, map.height - 2), pixel(all("#strip")[0], 750, 0)],
          blue: [fill(1498), pixel(map, 2, 2), pixel(all("#strip")[0], 999, 0)],
        };
        click("forward");
        seen.gravest = column(1).slice(0, 3);
        click("node");
        seen.ascending = column(1).slice(8, 11);
        click("node");
        seen.descending = column(1).slice(0, 2);
        all("input")[0].value = "NODE199";
        all("input")[0].dispatchEvent(new Event("input"));
        seen.filtered = column(1).length;
        all("tbody tr:not([hidden])").at(-1).click();
        seen.clicked = [all("svg .chosen title")[0].textContent, shows("#graph", "svg .chosen")];
        return seen;
        """,
    )
    for text in ("TEST FAILED", "2,001 nodes", "node1500 (layer, forward)", "unwritten row"):
        assert text in seen["text"]
    assert seen["places"] == 2001
    assert seen["width"] < 600
    assert (seen["chosen"], seen["found"]) == ("node1500", [True, True])
    assert all(colour[0] > 2 * colour[2] for colour in seen["red"])
    assert all(colour[2] > colour[0] for colour in seen["blue"])
    assert seen["gravest"] == ["node1500", "node2000", "node1998"]
    assert seen["ascending"] == ["node9", "node10", "node11"]
    assert seen["descending"] == ["x", "node2000"]
    assert seen["filtered"] == 11
    assert seen["clicked"] == ["node199", True]


def test_users_text_stays_text(inspect):
    verdict = chain(3, culprit=2)
    node, failure = verdict.nodes[2], verdict.failures[0]
    node.name = node.op = node.source = HOSTILE
    failure.node = failure.op = failure.message = failure.cause = failure.detail = HOSTILE
    verdict.warnings.append(Notice("suspect", HOSTILE, HOSTILE))
    seen = inspect(
        verdict,
        """
        const texts = ["h2 button", ".cause", "li", "#chosen", "svg .chosen title", "tr.chosen"];
        return [all("img").length, document.title, texts.map((each) => all(each)[0].textContent)];
        """,
    )
    assert seen[:2] == [0, "TEST FAILED: test.py"]
    assert all(HOSTILE in text for text in seen[2])


def test_check_that_could_not_run(inspect):
    verdict = Verdict(Path("test.py"), error=f"no record {HOSTILE}")
    text = inspect(verdict, "return document.body.innerText")
    assert "COULD NOT CHECK" in text
    assert f"no record {HOSTILE}" in text
    assert "Error over bound" not in text


@pytest.mark.parametrize(
    ("shape", "wrong_at", "size", "cell"),
    [
        ((), (), (1, 1), (0, 0)),
        ((70,), 69, (2, 64), (1, 5)),
        ((3, 4, 5), (2, 1, 4), (12, 5), (9, 4)),
        ((2, 3, 4, 5), (1, 2, 0, 3), (8, 15), (4, 13)),
        ((960, 1920), (959, 10), (96, 192), (95, 1)),
    ],
)
def test_heat_map_shows_one_wrong_element(shape, wrong_at, size, cell):
    cells = heat_map(evidence(shape, wrong_at))["cells"]
    assert (len(cells), len(cells[0])) == size
    hot = [(y, x) for y, row in enumerate(cells) for x, power in enumerate(row) if (power or 0) > 0]
    assert hot == [cell]
