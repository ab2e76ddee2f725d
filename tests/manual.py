"""Reads the code blocks of the README and docs/, and puts them into their context.

python tests/manual.py NAME.cpp.in FOLDER writes FOLDER/NAME.cpp.
"""

import re
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).resolve().parent.parent
PAGES = [SOURCE / "README.md", *sorted((SOURCE / "docs").glob("*.md"))]
CONTEXTS = SOURCE / "tests/samples"
FENCE = re.compile(r"^ *```(\S*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
PLACE = re.compile(r"^ *// sample ([\w-]+): (.+)$", re.MULTILINE)
INCLUDE = re.compile(r"^#include .*$", re.MULTILINE)
# Only nvcc reads a kernel launch, so it becomes a call of the context's `launch`.
LAUNCH = re.compile(r"(\w+)<<<(.+?)>>>\(")


class Block(NamedTuple):
    page: Path
    line: int
    code: str


def blocks(language="cpp"):
    for page in PAGES:
        text = page.read_text()
        for match in FENCE.finditer(text):
            if match[1] == language:
                line = text.count("\n", 0, match.start(2)) + 1
                yield Block(page, line, textwrap.dedent(match[2]))


def find(page, words, language="cpp"):
    found = [block for block in blocks(language) if block.page.stem == page and words in block.code]
    assert len(found) == 1, f"{len(found)} blocks of {page}.md hold {words!r}"
    return found[0]


def fill(name, folder):
    """Writes a context with its samples in place. A compiler's errors then name the page's line."""
    includes = []

    def sample(place):
        block = find(*place.groups())
        includes.extend(INCLUDE.findall(block.code))
        resume = place.string.count("\n", 0, place.end()) + 2
        code = LAUNCH.sub(r"launch(\1, \2, ", INCLUDE.sub("", block.code))
        return f'#line {block.line} "{block.page.name}"\n{code}#line {resume} "{name}"'

    text = PLACE.sub(sample, (CONTEXTS / name).read_text())
    source = folder / Path(name).stem
    source.write_text("\n".join([*includes, f'#line 1 "{name}"', text]))
    return source


if __name__ == "__main__":
    fill(sys.argv[1], Path(sys.argv[2]))
