"""Finds the tokens of each pass of an engine, and joins what the passes recorded."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..._errors import CannotCheckError
from ..traces.trace import Entry

_TOKENS = re.compile(r"tok|ids?$|^in(p|put)?$|prompt", re.I)
_NO_TOKENS = re.compile(r"pos|next|sampl|out|pred|argmax|mask|len|count|past|^n_|num|type", re.I)


@dataclass
class Pass:
    """One run of the engine, over the tokens from `start` to `end`."""

    step: int
    start: int
    tokens: list[int]
    entries: list[Entry]

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)


class Rows(NamedTuple):
    """A tensor as [tokens, features], and the tokens for which the trace has it."""

    values: Tensor
    present: Tensor


@dataclass(eq=False)
class Series:
    """What the passes recorded at one point of the engine, each with its range of tokens."""

    parts: list[tuple[Entry, int, int]] = field(default_factory=list)

    @property
    def first(self) -> Entry:
        return self.parts[0][0]

    def readings(self, length: int, width: int, head: int) -> Iterator[Rows]:
        """An entry has the pass's tokens, only its last, or all so far, in one of three layouts."""
        counts = [entry.size / width for entry, *_ in self.parts]
        pairs = list(zip(self.parts, counts, strict=True))
        if any(count not in (1, end - start, end) for (_, start, end), count in pairs):
            return
        runs = [width] if max(counts) == 1 else dict.fromkeys([width, head or width, 1])
        for run in (each for each in runs if width % each == 0):
            rows = Rows(torch.zeros(length, width), torch.zeros(length, dtype=torch.bool))
            for (entry, start, end), count in pairs:
                assert entry.values is not None
                found = entry.values.reshape(-1, int(count), run).transpose(0, 1).flatten(1)
                new = min(int(count), end - start)
                rows.values[end - new : end], rows.present[end - new : end] = found[-new:], True
            yield rows


def _whole_numbers(entry: Entry) -> bool:
    values = entry.values
    return values is not None and entry.size > 0 and bool((values.double().frac() == 0).all())


def _is_integer(entry: Entry) -> bool:
    return entry.values is not None and not entry.values.is_floating_point()


def _numbers(entry: Entry) -> list[int]:
    assert entry.values is not None
    return entry.values.flatten().long().tolist()


def _token_entries(entries: Sequence[Entry]) -> list[Entry]:
    """By name, or else the first integers of each step."""
    free = [x for x in entries if not _NO_TOKENS.search(x.name.replace("input", "in"))]
    if named := [x for x in free if _TOKENS.search(x.name) and _whole_numbers(x)]:
        return [x for x in named if x.name == named[0].name or x is _first_of_step(named, x)]
    wide = [x for x in free if x.values is not None and x.values.element_size() > 1]
    integers = list(filter(_is_integer, wide))
    return [x for x in integers if x is _first_of_step(integers, x)]


def _first_of_step(entries: Sequence[Entry], entry: Entry) -> Entry:
    return next(each for each in entries if each.step == entry.step)


def _embedded_tokens(entry: Entry, table: Tensor) -> list[int] | None:
    if entry.values is None or not entry.size or entry.size % table.shape[1]:
        return None
    rows = normalize(entry.values.float().reshape(-1, table.shape[1]), dim=1)
    likeness, tokens = (rows @ table.float().T / table.float().norm(dim=1).clamp(min=1e-30)).max(1)
    return tokens.tolist() if likeness.min() > 0.9 else None


def passes_of(entries: Sequence[Entry], table: Tensor | None, given: Sequence[int]) -> list[Pass]:
    """The ids are recorded, or show in the rows of the embedding `table`, or are `given`."""
    marks, passes = set(_token_entries(entries)), list[Pass]()
    steps = [list(x) for _, x in groupby(sorted(entries, key=lambda x: x.step), lambda x: x.step)]
    for step in steps:
        own = [at for at, entry in enumerate(step) if entry in marks]
        for begin, end in zip([0, *own[1:]], [*own[1:], len(step)], strict=True):
            part, start = step[begin:end], passes[-1].end if passes else 0
            tokens = next((_numbers(x) for x in part if x in marks), None)
            part = [x for x in part if x not in marks and not _is_integer(x) and x.size]
            if tokens is None and part and table is not None:
                tokens = _embedded_tokens(part[0], table)
            if tokens is None and part:
                count = part[0].size // steps[-1][0].size if len(steps) > 1 else len(given)
                tokens = list(given[start : start + count])
                if len(tokens) != count or not count:
                    raise CannotCheckError(
                        f"step {step[0].step} lacks its token ids; record them as integers named "
                        "'tokens', or give those of all steps with --tokens 1,2,3"
                    )
            if tokens:
                passes.append(Pass(step[0].step, start, tokens, part))
    return passes


def without_history(passes: list[Pass]) -> list[Pass]:
    """Some engines record all the tokens so far in each pass."""
    pairs = list(pairwise(passes))
    if not all(len(b.tokens) > len(a.tokens) for a, b in pairs) or any(
        b.tokens[: len(a.tokens)] != a.tokens for a, b in pairs
    ):
        return passes
    return passes[:1] + [
        Pass(b.step, len(a.tokens), b.tokens[len(a.tokens) :], b.entries) for a, b in pairs
    ]


def series_of(passes: Sequence[Pass]) -> list[Series]:
    """Entries belong together if they have the same name, and the same turn among its uses."""
    uses = [Counter(entry.name for entry in each.entries) for each in passes]
    recurring = Counter(name for each in uses for name in each)
    by_name = len(passes) == 1 or max(recurring.values(), default=0) > 1  # or names hold the step
    single = next((x for x, each in zip(uses, passes, strict=True) if len(each.tokens) == 1), None)
    found: defaultdict[tuple[str, int], Series] = defaultdict(Series)
    order: list[tuple[str, int]] = []
    for each, counts in zip(passes, uses, strict=True):
        seen, tokens, place = Counter[str](), len(each.tokens), 0
        is_looped = all(x % tokens == 0 or x == 1 for x in counts.values()) and single is None
        for entry in each.entries:
            name, start, end = entry.name if by_name else "", each.start, each.end
            turn = seen[name]
            seen[name] += 1
            # A prefill may be a loop over its tokens, which records a vector each time.
            per_token = single[name] if single else is_looped * (counts[name] // tokens)
            if per_token * tokens == counts[name] > 0 and (single or tokens not in entry.shape):
                start, turn = start + turn // per_token, turn % per_token
                end = start + 1
            if (name, turn) not in found:
                order.insert(place, (name, turn))
            place = order.index((name, turn)) + 1
            found[name, turn].parts.append((entry, start, end))
    return [found[key] for key in order]
