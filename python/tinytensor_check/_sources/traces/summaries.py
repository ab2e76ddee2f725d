"""Reads summary lines out of a log: `op N type T shape[C,H,W] norm X first5 a b c d e`."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._errors import CannotCheckError
from ..._judge.summaries import Summary
from .trace import Entry, Trace

FORM = "op N type T shape[C,H,W] norm X first5 a b c d e"

_START = re.compile(r"\bop\s+\d{1,9}\s+type\b", re.IGNORECASE)
_LINE = re.compile(
    r"op\s+(?P<number>\d+)\s+type\s+(?P<code>\S+)\s+shape\s*"
    r"\[\s*(?P<shape>\d{1,18}(?:\s*[,x]\s*\d{1,18}){0,15})\s*\]"
    r"\s*norm\s+(?P<norm>\S+)\s+first(?P<count>\d{1,4})\b(?P<first>.*)",
    re.IGNORECASE,
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_DECIMAL = re.compile(r"[+-]?(\d*)\.?(\d*)(e[+-]?\d+)?", re.IGNORECASE)
# C libraries also print nan(ind), 1.#QNAN and 1.#INF.
_NOT_FINITE = re.compile(r"([+-]?)(?:1\.#)?(inf|[qs]?nan|ind)[\w()]*", re.IGNORECASE)


@dataclass(frozen=True)
class _Line:
    number: int
    code: str
    shape: tuple[int, ...]
    norm: str
    first: list[str]


def _number(word: str) -> float:
    if special := _NOT_FINITE.fullmatch(word):
        return float(special[1] + ("inf" if special[2].lower() == "inf" else "nan"))
    if not _DECIMAL.fullmatch(word) or not any(map(str.isdigit, word)):
        advice = "; print it in the C locale, with a decimal point" if "," in word else ""
        raise ValueError(f"{word[:40]!r} is not a number{advice}")
    return float(word)


def _parse(text: str) -> _Line:
    found = _LINE.match(text)
    if found is None:
        raise ValueError(f"it is not of the form `{FORM}`")
    shape = tuple(int(size) for size in re.findall(r"\d+", found["shape"]))
    count = min(int(found["count"]), math.prod(shape))
    first = [word.rstrip(",;") for word in found["first"].split()[:count]]
    if len(first) < count:
        raise ValueError(f"it has {len(first)} of its {count} values")
    for word in (found["norm"], *first):
        _number(word)
    return _Line(int(found["number"]), found["code"], shape, found["norm"], first)


def _rounding(words: Sequence[str]) -> tuple[float, float]:
    """The absolute and relative error of printing, for a format that wrote all of `words`."""
    parts = [found for word in words if (found := _DECIMAL.fullmatch(word))]
    decimals = {len(each[2]) for each in parts}
    # %f gives every number the same decimals, and %g drops the zeros that end one.
    if len(decimals) == 1 and min(decimals) > 0 and not any(each[3] for each in parts):
        return 0.5 * 10.0 ** -min(decimals), 0.0
    digits = max((len((each[1] + each[2]).lstrip("0")) for each in parts), default=0)
    return 0.0, 5 * 10.0 ** -max(digits, 3)


def _decoded(data: bytes | bytearray) -> str:
    # PowerShell's ">" writes UTF-16.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", "replace")
    return _COLOUR.sub("", text).replace("\N{MINUS SIGN}", "-")


def read_summaries(path: Path, data: bytes | bytearray) -> Trace:
    """Other lines, and text before a summary, are passed over. A damaged summary is refused."""
    trace, lines = Trace(), []
    texts = _decoded(data).rstrip().splitlines()
    for row, text in enumerate(texts, start=1):
        if start := _START.search(text):
            try:
                lines.append(_parse(text[start.start() :]))
            except ValueError as error:
                if row < len(texts) or not lines:
                    raise CannotCheckError(f"{path}, line {row}: {error}") from error
                trace.cut = f"line {row} is cut short: {error}"
    if not lines:
        raise CannotCheckError(
            f"{path} is not a trace.h file or a safetensors file, and has no line like `{FORM}`"
        )

    norm_errors = _rounding([line.norm for line in lines])
    first_errors = _rounding([word for line in lines for word in line.first])
    step = 0
    for index, line in enumerate(lines):
        step += index > 0 and line.number <= lines[0].number < lines[index - 1].number
        norm, first = _number(line.norm), tuple(map(_number, line.first))
        largest = max((abs(each) for each in first if math.isfinite(each)), default=0.0)
        summary = Summary(
            math.prod(line.shape),
            norm,
            first,
            line.code,
            norm_errors[0] + norm_errors[1] * (abs(norm) if math.isfinite(norm) else 0.0),
            first_errors[0] + first_errors[1] * largest,
        )
        trace.entries.append(Entry(f"op {line.number}", line.shape, summary=summary, step=step))
    return trace
