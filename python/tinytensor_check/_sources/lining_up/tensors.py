"""Decides which tensor of the model each whole tensor of a trace is.

An entry that agrees with a tensor is that tensor. One that agrees with none is either an extra step
or a wrong result. It is the wrong result of an op if later entries agree once it is taken for that.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from ..._graph import Graph, Values, masked
from ..._judge.measures import cosine, gap, norm
from ..._progress import counted_off
from ..traces.trace import Entry, plain, squeezed, unnumbered
from .by_order import OTHER_SHAPE, by_order

MOST_DIVERGENCES = 32  # each costs a pass through the rest of the model
NEARBY = 8  # how many tensors, or entries, each search looks at
RESEMBLANCE = 0.1  # the largest gap at which a step is a wrong result though later ones agree
FADING = 100  # how much larger than theirs that gap may be
UNRELATED, SIMILAR = 0.5, 0.9  # cosines
LARGEST_MASK = -9000.0  # engines mask with minus infinity, a type's smallest number, or -10000


@dataclass
class LineUp:
    """The tensor that each entry is. Other entries are extra steps."""

    values: Values
    tensors: dict[Entry, str] = field(default_factory=dict)
    repeats: set[Entry] = field(default_factory=set)  # that only copy or reorder an earlier one
    twins: dict[Entry, str] = field(default_factory=dict)  # repeats under a tensor's second name
    readings: dict[Entry, int] = field(default_factory=dict)  # which of its `readings` holds
    covered: set[str] = field(default_factory=set)  # the tensors that led to a lined-up one

    def add(self, entry: Entry, tensor: str) -> None:
        self.tensors[entry] = tensor
        self.covered.update(
            op.output for op in self.values.graph.stretch([tensor], self.covered).ops
        )

    def open_tensors(self) -> Iterator[str]:
        """Those that the trace has yet to reach, in order."""
        return (op.output for op in self.values.graph.ops if op.output not in self.covered)


def by_name(graph: Graph, entries: Sequence[Entry]) -> dict[Entry, str]:
    """The entries that have the name of a tensor, node or module. A module may be called again."""
    exact = {name: [name] for name in graph.producers} | graph.aliases
    spelled: defaultdict[str, list[str]] = defaultdict(list)
    for name in exact:
        spelled[plain(name)].append(name)

    def known_as(name: str) -> str | None:
        matches = [name] if name in exact else spelled[plain(name)] or spelled[unnumbered(name)]
        return matches[0] if len({tuple(exact[each]) for each in matches}) == 1 else None

    names = {entry: found for entry in entries if entry.name and (found := known_as(entry.name))}
    # Steps that are only numbered may meet tensors or modules that are only numbered.
    if any(entry.name.isdigit() and entry not in names for entry in entries):
        names = {entry: name for entry, name in names.items() if not entry.name.isdigit()}
    # A dump by name keeps only one result of a module that is called again, and may be any.
    counts = Counter(names.values())
    names = {x: name for x, name in names.items() if counts[name] > 1 or len(exact[name]) == 1}
    uses: Counter[str] = Counter()
    tensors = {}
    for entry, name in names.items():
        if uses[name] < len(exact[name]):
            tensors[entry] = exact[name][uses[name]]
        uses[name] += 1
    return tensors


def _repeats(earlier: Iterable[Tensor], entries: Sequence[Entry]) -> set[Entry]:
    """The entries that hold an earlier tensor's elements, each as often, in any order."""

    def key(values: Tensor) -> tuple[float, ...]:
        return tuple(map(float, values.double().nan_to_num().aminmax())) if values.numel() else ()

    def elements(values: Tensor) -> Tensor:
        return values.double().nan_to_num().flatten().sort().values

    def is_made_of(values: Tensor, other: Tensor) -> bool:
        copies, rest = divmod(values.numel(), max(other.numel(), 1))
        return not rest and torch.equal(elements(other).repeat_interleave(copies), elements(values))

    seen: defaultdict[tuple[float, ...], list[Tensor]] = defaultdict(list)
    for values in earlier:
        seen[key(values)].append(values)
    found = set()
    for entry in entries:
        assert entry.values is not None
        alike = seen[key(entry.values)]
        if any(is_made_of(entry.values, other) for other in alike[-NEARBY:]):
            found.add(entry)
        else:
            alike.append(entry.values)
    return found


class _Choice(NamedTuple):
    entry: Entry
    tensor: str
    reading: int
    values: Tensor


class _Search:
    def __init__(self, reference: Values, entries: Sequence[Entry], likeness: float) -> None:
        self.graph, self.likeness = reference.graph, likeness
        self.reference, self.pending = reference, list(entries)
        self.places = {entry: place for place, entry in enumerate(entries)}
        named = by_name(self.graph, entries)
        claims = {name: x for x, name in reversed(named.items()) if name in self.graph.producers}
        self.named = {entry: name for name, entry in claims.items()}
        self.reserved = set(claims)
        self.result = LineUp(
            reference.copy(), repeats=_repeats(self.graph.inputs.values(), entries)
        )
        self.values = self.result.values
        self._norms: dict[Entry | str, float] = {}
        for entry in (x for x in named if x not in self.named and x in self.result.repeats):
            self.result.twins[entry] = named[entry]
            self.pending.remove(entry)

    def candidates(self, entry: Entry) -> Iterator[str]:
        if entry not in self.named:
            free = (name for name in self.result.open_tensors() if name not in self.reserved)
            yield from (name for name in free if self.reference[name].numel() == entry.size)
            return
        yield self.named[entry]
        for name in self.graph.fused_after(self.named[entry]):
            if name in self.reserved or name in self.values.known:
                return
            yield name

    def choices(self, entry: Entry, tensors: Iterable[str]) -> Iterator[_Choice]:
        for name in tensors:
            like = self.reference[name]
            for index, values in enumerate(entry.readings(like.shape)):
                # An engine may keep a mask or an index in any type.
                if not (like.is_floating_point() and values.is_floating_point()):
                    values = values.to(like.dtype)
                elif values.numel() and values.min() <= LARGEST_MASK:
                    values = torch.where(masked(like) & (values <= LARGEST_MASK), like, values)
                yield _Choice(entry, name, index, values)

    def take(self, choice: _Choice, *, recompute: bool) -> None:
        self.pending.remove(choice.entry)
        self.result.add(choice.entry, choice.tensor)
        self.result.readings[choice.entry] = choice.reading
        self.values.record(choice.tensor, choice.values, recompute=recompute)
        if recompute:
            for op in self.graph.downstream(choice.tensor, self.values.known):
                self._norms.pop(op.output, None)

    def take_if_it_agrees(self, entry: Entry) -> None:
        if entry in self.result.repeats and entry not in self.named:
            return self._take_if_exact(entry)
        names = (name for name in self.candidates(entry) if self._may_agree(entry, name))
        gaps = ((gap(x.values, self.values[x.tensor]), x) for x in self.choices(entry, names))
        first = next((pair for pair in gaps if pair[0] <= self.likeness), None)
        if first is not None:
            # An op that changes little leaves two tensors that agree.
            distance, choice = min([first, *islice(gaps, NEARBY)], key=lambda pair: pair[0])
            self._take_passed_over(choice, min(FADING * distance, RESEMBLANCE))
            self.take(choice, recompute=distance > self.likeness / 16)
        elif entry in self.result.repeats and self._is_inner_reshape(self.named[entry]):
            # A flatten in the engine's own order is right if the next layer's weights follow it.
            self.pending.remove(entry)
        return None

    def _may_agree(self, entry: Entry, name: str) -> bool:
        """Norms rule out most of a large model's tensors at no cost."""
        if entry not in self._norms and entry.values is not None:
            masks = entry.values.is_floating_point() and (entry.values <= LARGEST_MASK).any()
            self._norms[entry] = math.nan if masks else norm(entry.values)
        if name not in self._norms:
            self._norms[name] = norm(self.values[name])
        return not abs(self._norms[entry] - self._norms[name]) > self.likeness * self._norms[name]

    def _is_inner_reshape(self, name: str) -> bool:
        return self.graph.producers[name].is_reshape and name not in self.graph.outputs

    def _take_passed_over(self, later: _Choice, limit: float) -> None:
        """A fault may have faded by the next entry that agrees, or lie where it does not look."""
        for entry in self.pending[: self.pending.index(later.entry)][-NEARBY:]:
            if entry in self.named or entry in self.result.repeats:
                continue
            inner = self.graph.stretch([later.tensor], self.result.covered).ops[:-1]
            choices = self.choices(
                entry, (x.output for x in inner if x.output not in self.reserved)
            )
            gaps = [(gap(each.values, self.values[each.tensor]), each) for each in choices]
            if near := [pair for pair in gaps if pair[0] <= limit]:
                self.take(min(near, key=lambda pair: pair[0])[1], recompute=True)
            elif unseen := [x for _, x in gaps if self._is_unseen_by(later, x)]:
                self.take(unseen[0], recompute=True)

    def _is_unseen_by(self, later: _Choice, choice: _Choice) -> bool:
        """Whether `later` agrees with or without this choice, and a third entry bears it out."""
        if cosine(choice.values, self.values[choice.tensor]) <= SIMILAR:
            return False
        supposed = self._supposing(choice)
        still_agrees = gap(later.values, supposed[later.tensor]) <= self.likeness
        return still_agrees and self._is_borne_out(choice, besides=later.entry)

    def _supposing(self, choice: _Choice) -> Values:
        supposed = self.values.copy()
        supposed.record(choice.tensor, choice.values, recompute=True)
        return supposed

    def _take_if_exact(self, entry: Entry) -> None:
        for choice in self.choices(entry, islice(self.candidates(entry), NEARBY)):
            stretch = self.graph.stretch([choice.tensor], self.values.known)
            if any(op.is_product for op in stretch.ops):
                continue
            if gap(choice.values, stretch(*self.values.of(stretch.names))) == 0:
                return self.take(choice, recompute=False)
        return None

    def _is_borne_out(self, choice: _Choice, besides: Entry | None = None) -> bool:
        """Whether a later entry agrees with a tensor that is computed from this choice."""
        supposed = self._supposing(choice)
        after = [op.output for op in islice(self.graph.downstream(choice.tensor), NEARBY)]
        later = [
            x for x in self.pending[self.pending.index(choice.entry) + 1 :] if x is not besides
        ]
        return any(
            gap(each.values, supposed[each.tensor]) <= self.likeness
            for entry in islice((x for x in later if x not in self.result.repeats), NEARBY)
            for each in self.choices(entry, after + self._own_tensor(entry))
        )

    def _own_tensor(self, entry: Entry) -> list[str]:
        return [self.named[entry]] if entry in self.named else []

    def _cost(self, entry: Entry, name: str) -> float:
        like = self.reference[name]
        allowed = (
            name in self.candidates(entry) if entry in self.named else name not in self.reserved
        )
        if like.numel() != entry.size or not allowed:
            return math.inf
        return OTHER_SHAPE * (sorted(squeezed(like.shape)) != sorted(squeezed(entry.shape)))

    def _ranked(self, entry: Entry) -> list[tuple[float, _Choice]]:
        """What a wrong entry may be, each with its cosine, the most similar first."""
        choices = self.choices(entry, self.candidates(entry))
        scored = [(cosine(each.values, self.values[each.tensor]), each) for each in choices]
        kept = scored[:NEARBY] + sorted(scored[NEARBY:], key=lambda pair: pair[0])[-1:]
        # Of tensors that it does not resemble, the first is the likeliest.
        return sorted(kept, key=lambda pair: -round(pair[0], 9) if pair[0] > UNRELATED else 0.0)

    def first_wrong(self) -> _Choice | None:
        """The first wrong result: by what later entries bear out, by likeness, or by order."""
        entries = [x for x in self.pending if x in self.named or x not in self.result.repeats]
        names = [
            x for x in self.result.open_tensors() if x in self.graph.needed or x in self.reserved
        ]
        pairs = list(by_order(self.graph, entries, names, self._cost))
        if not pairs:
            return None
        entry, name = pairs[0]
        for each in entries[: entries.index(entry) + NEARBY]:
            choices = (choice for _, choice in self._ranked(each))
            choice = next(filter(self._is_borne_out, choices), None)
            if choice and (each is entry or self._displaces(choice, entry, name)):
                return choice
            if choice and self.places[each] > self.places[entry]:
                break
        score, choice = self._ranked(entry)[0]
        return choice if score > SIMILAR else next(self.choices(entry, [name]))

    def _displaces(self, choice: _Choice, entry: Entry, name: str) -> bool:
        """Whether the choice comes before `entry`, or shows that to be an extra step."""
        if self.places[choice.entry] < self.places[entry]:
            return True
        return (
            entry not in self.named and self.graph.places[choice.tensor] <= self.graph.places[name]
        )


def _in_model_order(reference: Values, entries: Sequence[Entry]) -> list[Entry]:
    """For a file that keeps no order, unless its names are numbered in one."""
    if all(re.match(r"\d+([_-]|$)", entry.name) for entry in entries):
        return list(entries)
    graph, named = reference.graph, by_name(reference.graph, entries)

    def place(entry: Entry) -> int:
        if entry in named:
            return graph.places.get(named[entry], -1)
        gaps = (
            (gap(values, reference[name]), graph.places[name])
            for name in graph.producers
            for values in entry.readings(reference[name].shape)
        )
        return min(gaps, default=(0.0, len(graph.places)))[1]

    return sorted(entries, key=lambda entry: (place(entry), entry not in named))


def line_up(
    reference: Values, entries: Sequence[Entry], likeness: float, *, ordered: bool
) -> tuple[LineUp, list[Entry]]:
    """Lines up one step's activations. Also returns them in the order in which they were made."""
    entries = list(entries) if ordered else _in_model_order(reference, entries)
    search = _Search(reference, entries, likeness)
    for _ in range(MOST_DIVERGENCES):
        for entry in counted_off("lining up", list(search.pending)):
            search.take_if_it_agrees(entry)
        if (choice := search.first_wrong()) is None:
            break
        search.take(choice, recompute=True)
    for entry in [each for each in search.pending if each in search.named]:
        if choice := next(search.choices(entry, [search.named[entry]]), None):
            search.take(choice, recompute=True)
        else:  # its size is wrong, which the check will say
            search.result.add(entry, search.named[entry])
    return search.result, entries
