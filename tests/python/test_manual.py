"""Every C++ sample of the manual has a test, and every link leads somewhere."""

import re

import manual
import pytest

# The blocks that no context in tests/samples takes from the page, and what covers them.
ELSEWHERE = {
    ("README", "int main()"): "it is examples/two_layer.cpp, which test_plain_gcc_command runs",
}


def test_every_sample_has_a_place():
    places = list(ELSEWHERE)
    for context in manual.CONTEXTS.glob("*.in"):
        places += manual.PLACE.findall(context.read_text())
    # test_adding_an_op.py puts that page's blocks into a copy of the library.
    blocks = {block for block in manual.blocks() if block.page.stem != "adding-an-op"}
    assert {manual.find(*place) for place in places} == blocks


def test_readme_shows_the_example():
    example = manual.SOURCE / "examples/two_layer.cpp"
    assert manual.find("README", "int main()").code == example.read_text()


def prose(page):
    return manual.FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
