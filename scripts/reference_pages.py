"""Lays out the API reference as HTML: an index, and a page for each header.

All that comes from a header passes through `escape`, so a comment's text stays text.
"""

from __future__ import annotations

import re
import textwrap
from collections import Counter
from dataclasses import dataclass
from html import escape
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

STYLE = """\
:root { color-scheme: light dark; }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 58rem; margin: 2rem auto; padding: 0 1rem; }
pre, code, h2, .names { font-family: ui-monospace, monospace; font-size: 0.875rem; }
pre { background: #8881; padding: 0.5rem 0.75rem; margin: 0.5rem 0; white-space: pre-wrap; }
h2 { font-size: 1.1rem; margin-top: 2rem; border-bottom: 1px solid #8884; }
p { margin: 0.4rem 0; }
a { text-decoration: none; }
dt { margin-top: 1rem; font-weight: 600; }
.member { margin: 1rem 0 0 2rem; }
:target > pre:first-of-type { outline: 2px solid #48f; }
"""


@dataclass
class Entry:
    names: list[str]  # from below namespace tinytensor; several if one list of macros makes them
    file: Path
    signatures: list[str]
    comment: str
    is_type: bool
    members: list[Entry]

    @property
    def name(self) -> str:
        return self.names[0]


@dataclass
class Header:
    path: str
    summary: str
    entries: list[Entry]

    @property
    def page(self) -> str:
        return self.path.replace("/", ".") + ".html"

    def link(self, name: str) -> str:
        return f"{quote(self.page)}#{quote(name, safe=':')}"


def prose(comment: str) -> str:
    """Backticks mark code, and so does an indent of four. Nothing else is markup."""
    blocks = []
    for block in filter(str.strip, comment.split("\n\n")):
        for is_code, lines in groupby(block.splitlines(), lambda line: line.startswith("    ")):
            text = escape(textwrap.dedent("\n".join(lines)))
            with_code = re.sub(r"`([^`]+)`", r"<code>\1</code>", text)
            blocks.append(f"<pre>{text}</pre>" if is_code else f"<p>{with_code}</p>")
    return "".join(blocks)


def type_links(headers: list[Header]) -> dict[str, str]:
    """Where each type is described, by its bare name, if no other has that name."""
    types = [
        (entry.name.split("::")[-1], header.link(entry.name))
        for header in headers
        for entry in header.entries
        if entry.is_type or "\nconcept " in entry.signatures[0]
    ]
    counts = Counter(name for name, _ in types)
    return {name: link for name, link in types if counts[name] == 1}


def section(entry: Entry, links: dict[str, str], seen: set[str], is_member: bool = False) -> str:
    """`seen` has the page's names so far; only the first entry of a name gets a heading."""
    code = "".join(
        f'<a href="{links[word]}">{escape(word)}</a>' if word in links else escape(word)
        for word in re.split(r"(\w+)", "\n".join(entry.signatures))
    )
    is_first = entry.name not in seen
    seen.add(entry.name)
    attributes = f' id="{escape(entry.name)}"' * is_first + ' class="member"' * is_member
    heading = f"<h2>{escape(', '.join(entry.names))}</h2>" * (is_first and not is_member)
    members = "".join(section(member, links, seen, True) for member in entry.members)
    body = f"{heading}<pre>{code}</pre>{prose(entry.comment)}\n{members}"
    return f"<section{attributes}>{body}</section>\n"


def page(title: str, body: str) -> str:
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width">\n'
        f"<title>{escape(title)}</title><style>\n{STYLE}</style>\n"
        f"<h1>{escape(title)}</h1>\n{body}</html>\n"
    )


def index(headers: list[Header]) -> str:
    body = "<p>Every public name, by header. All are in namespace <code>tinytensor</code>.</p>\n"
    for folder, group in groupby(headers, lambda header: header.path.rpartition("/")[0]):
        body += f"<h2>{escape(folder)}/</h2><dl>\n"
        for header in group:
            places = {name: each.name for each in header.entries for name in each.names}
            links = ", ".join(
                f'<a href="{header.link(place)}">{escape(name)}</a>'
                for name, place in places.items()
            )
            body += f'<dt><a href="{quote(header.page)}">{escape(header.path)}</a></dt>'
            body += f'<dd>{prose(header.summary)}<p class="names">{links}</p></dd>\n'
        body += "</dl>\n"
    return page("tinytensor's API", body)


def write_pages(headers: list[Header], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    links = type_links(headers)
    (folder / "index.html").write_text(index(headers), encoding="utf-8")
    for header in headers:
        seen: set[str] = set()
        body = f'<p><a href="index.html">Index</a></p>{prose(header.summary)}\n'
        body += "".join(section(entry, links, seen) for entry in header.entries)
        (folder / header.page).write_text(page(header.path, body), encoding="utf-8")
