"""Decides by values which tensor of the model each series of a trace is."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._causes.decoding import in_halves
from ..._graph import Op
from ..._judge.measures import gap
from ..._progress import counted_off
from ..lining_up.tensors import by_name
from .model import Decoder, mixes_tokens, whole_op
from .sequence import Rows, Series

ALIKE = 0.5  # the gap up to which one token's rows are taken for the same; 4 bits cost about 0.2
NEAR = 0.03
EXACT = 1e-5
MOST_PLACES = 3
MOST_SERIES = 12  # that an engine may record of one layer
FAINT = 0.15  # the least cosine between a wrong result and the right one


class Match(NamedTuple):
    """`gaps` has the relative error of each token that is present."""

    tensor: str
    rows: Rows
    gaps: Tensor

    @property
    def score(self) -> float:
        """A geometric mean, so that the tokens before a fault speak for their tensor."""
        return float((self.gaps.clamp(max=2) + EXACT).log().mean().exp())


def errors(rows: Rows, wanted: Tensor) -> Tensor:
    """The norm of each token's error; zero where it is absent, and infinite for NaN."""
    norms: Tensor = (rows.values - wanted).norm(dim=1)
    return norms.nan_to_num(math.inf).where(rows.present, 0.0)


class LineUp:
    """Each series is compared with what the model makes of the series before it."""

    def __init__(self, decoder: Decoder, series: Sequence[Series], tokens: int) -> None:
        self._decoder, self._graph, self._tokens = decoder, decoder.graph, tokens
        self.series = list(series)
        self.tensors: dict[Series, str] = {}
        self.repeats: set[Series] = set()
        self._covered: set[str] = set()
        self._read: dict[tuple[Series, int], list[Rows]] = {}
        self._rotations = {
            op.output: rotation
            for rotation in decoder.rotations
            for op in self._since_product(rotation.output)
        }
        self._places = {name: place for place, name in enumerate(decoder.widths)}
        self._layer = len(self._places) // max(len(decoder.attentions), 1)  # in places

    def _since_product(self, name: str) -> Iterator[Op]:
        while (op := self._graph.producers.get(name)) is not None:
            yield op
            if op.is_product:
                return
            name = next((x for x in op.inputs if x in self._decoder.shapes), "")

    def _readings(self, series: Series, name: str) -> Iterator[Rows]:
        """Queries and keys may have each head's halves interleaved, and a bias may come later."""
        decoder, op = self._decoder, self._graph.producers[name]
        key = series, decoder.widths[name]
        if key not in self._read:
            self._read[key] = list(series.readings(decoder.length, key[1], decoder.head))
        for rows in self._read[key]:
            forms = [rows.values]
            if (rotation := self._rotations.get(name)) and key[1] % decoder.head == 0:
                turned = min(decoder.values[rotation.inputs[1]].shape[-1], decoder.head)
                forms.append(
                    in_halves(forms[0].unflatten(1, (-1, decoder.head)), turned).flatten(1)
                )
            if op.kind == "linear" and len(op.inputs) == 3:
                forms += [each + decoder.values[op.inputs[2]] for each in forms]
            for attention in (x for x in decoder.attentions if x.inputs[0] == name):
                forms += [each / whole_op(attention).scale(decoder.head) for each in forms]
            yield from (Rows(each, rows.present) for each in forms)

    def _matches(self, series: Series, name: str) -> Iterator[Match]:
        for rows in self._readings(series, name):
            wanted = self._decoder.rows(self._decoder.values[name])
            gaps = errors(rows, wanted) / wanted.norm(dim=1).clamp(min=1e-30)
            yield Match(name, rows, gaps[rows.present])

    def _best(self, series: Series, names: Iterable[str]) -> Match | None:
        """The search goes on for a layer after the nearest tensor, or further if that is far."""
        best, least, nearest, end = None, math.inf, math.inf, math.inf
        for name in names:
            if self._places[name] > end:
                break
            is_known = name in self._decoder.known
            for match in self._matches(series, name):
                score = match.score * (2 if name in self._covered and not is_known else 1)
                if score < nearest and match.gaps.min() < ALIKE:
                    layers = 0 if score < 4 * EXACT else 1 if score < NEAR else 2
                    nearest, end = score, self._places[name] + layers * self._layer
                # Of tensors that it only resembles, the first is the likeliest.
                is_better = score < least * (0.98 if score < ALIKE / 2 else 0.75)
                if is_better and (not is_known or self._is_copy(match)):
                    best, least = match, score
        return best if best and best.gaps.min() < ALIKE else None

    def _is_copy(self, match: Match) -> bool:
        """It may have been rounded on its way into a cache."""
        return bool(match.gaps.median() < NEAR / 4)

    def _as_rotated(self, series: Series, match: Match) -> Match:
        """A wrongly rotated tensor may resemble the one before, but its pairs keep their length."""
        decoder, rotation = self._decoder, self._rotations.get(match.tensor)
        if not rotation or rotation.output in decoder.known or match.gaps.max() < 100 * EXACT:
            return match
        wanted = decoder.rows(decoder.values[rotation.inputs[0]])
        for other in sorted(self._matches(series, rotation.output), key=lambda each: each.score):
            got, right = (x[other.rows.present] for x in (other.rows.values, wanted))
            for shape, dim in (((2, -1), -2), ((-1, 2), -1)):
                pairs = (x.reshape(-1, decoder.head).unflatten(1, shape) for x in (got, right))
                if gap(*(each.norm(dim=dim) for each in pairs)) < 0.3 * match.gaps.mean():
                    return other
        return match

    def _take(self, series: Series, match: Match) -> None:
        self.tensors[series] = match.tensor
        self._decoder.record(match.tensor, match.rows)
        self._covered.update(
            x.output for x in self._graph.stretch([match.tensor], self._covered).ops
        )

    def by_values(self, *, ordered: bool) -> None:
        """A series that resembles nothing is left out, unless it has the size of the output."""
        decoder, places, start = self._decoder, self._places, 0
        for name in list(decoder.known):
            self._drop(name)
        self._covered.clear()
        self.repeats.clear()
        if not ordered:
            found = {each: self._best(each, decoder.widths) for each in self.series}
            self.series.sort(key=lambda x: places[y.tensor] if (y := found[x]) else math.inf)
        for series in counted_off("lining up", self.series):
            names = (x for x in decoder.widths if places[x] >= start)
            if (match := self._best(series, names)) is None:
                continue
            if match.tensor in decoder.known:
                self.repeats.add(series)
            else:
                self._take(series, self._as_rotated(series, match))
                start = max(start, places[match.tensor] - self._layer)
        for name in [x for x in self.tensors.values() if x != decoder.output]:
            if self._is_bypassed(name):
                self._drop(name)
        if not self.reaches_output:
            for series in list(filter(self._fits_output, self._left()))[-1:]:
                matches = self._matches(series, decoder.output)
                self._take(series, min(matches, key=lambda each: each.score))

    def _fits_output(self, series: Series) -> bool:
        """Probabilities are no wrong logits, and neither is a hidden state of the same size."""
        rows = next(self._readings(series, self._decoder.output), None)
        stored = (x for op in self._decoder.attentions for x in op.inputs[1:3])
        cached = {op.output for x in stored for op in self._since_product(x)}  # may be dumped last
        others = (x for x, name in self.tensors.items() if name not in cached)
        is_last = all(self.series.index(x) < self.series.index(series) for x in others)
        return rows is not None and is_last and not (rows.values >= 0).all()

    @property
    def reaches_output(self) -> bool:
        """A cap or a factor after the last product may be missing, as it changes no choice."""
        last = self._since_product(self._decoder.output)
        return any(op.output in self._decoder.known for op in last)

    def _left(self) -> list[Series]:
        return [x for x in self.series if x not in self.tensors and x not in self.repeats]

    def _is_bypassed(self, name: str) -> bool:
        """Whether the next recorded tensor agrees better without it: then it only looks alike."""
        decoder, known = self._decoder, self._decoder.known
        own = decoder.run(decoder.span(name))
        if errors(known[name], own).norm() < EXACT * own[known[name].present].norm():
            return False
        later = next((x.output for x in self._graph.downstream(name) if x.output in known), None)
        if later is None:
            return False
        with_it = errors(known[later], decoder.run(decoder.span(later, self._tokens))).norm()
        rows = known.pop(name)
        without = errors(known[later], decoder.run(decoder.span(later, self._tokens))).norm()
        known[name] = rows
        return bool(without < with_it / 2)

    def _drop(self, name: str) -> None:
        decoder = self._decoder
        del decoder.known[name]
        self.tensors = {series: x for series, x in self.tensors.items() if x != name}
        op = self._graph.producers[name]
        decoder.values.record(name, op(*decoder.values.of(op.inputs)), recompute=True)
        del decoder.values.known[name]

    def narrow(self, name: str) -> bool:
        """Looks for a wrong result within the span of one that has failed, by name or likeness."""
        decoder, places = self._decoder, self._graph.places
        inner = [op.output for op in decoder.span(name)[:-1] if op.output in decoder.widths]
        end = next(at for at, x in enumerate(self.series) if self.tensors.get(x) == name)
        named = by_name(self._graph, [each.first for each in self.series])
        for series in (x for x in self._left() if self.series.index(x) < end):
            own = [x for x in inner if x == named.get(series.first)]
            matches = [each for x in own or inner for each in self._matches(series, x)]
            scored = [(self._cosine(each), -places[each.tensor], each) for each in matches]
            if not scored:
                continue
            likeness, _, match = max(scored, key=lambda each: each[:2])
            if own or likeness > FAINT + 3 / math.sqrt(match.rows.values.numel()):
                self._take(series, match)
                if not self._is_bypassed(match.tensor):
                    return True
                self._drop(match.tensor)
        return self._by_effect(name, end)

    def _by_effect(self, name: str, end: int) -> bool:
        """A result that resembles nothing may still be what a later series was computed from."""
        decoder, places, ops = self._decoder, self._places, self._decoder.span(name)
        if sum(map(mixes_tokens, ops)) < 2:
            return False
        start = max((at for at, x in enumerate(self.series[:end]) if x in self.tensors), default=0)
        left = [x for x in self._left() if start <= self.series.index(x) < end]
        tried: list[tuple[float, Series, Match]] = []
        for tensor in [op.output for op in ops[:-1] if self._is_sum(op)][:2]:  # the first layer's
            after = [x for x in decoder.widths if 0 < places[x] - places[tensor] <= self._layer + 1]
            for at, series in enumerate(left[:MOST_SERIES]):
                if match := next(self._matches(series, tensor), None):
                    self._take(series, match)
                    later = (self._best(x, after) for x in left[at + 1 :][:MOST_SERIES])
                    scores = [x.score for x in later if x and x.score < ALIKE / 2]
                    tried += [(sum(map(math.log, scores)), series, match)] * bool(scores)
                    self._drop(tensor)
        if tried:
            self._take(*min(tried, key=lambda each: each[0])[1:])
        return bool(tried)

    def other_places(self, name: str) -> Iterator[str]:
        """Moves a wrong result to each of the sums and products that it may be instead, in turn.

        Meanwhile the later series are left out. If the caller goes on to the end, all is as before.
        """
        decoder, tensors = self._decoder, dict(self.tensors)
        series = next(each for each, its in tensors.items() if its == name)
        later = {
            x: decoder.known[x] for x in tensors.values() if self._places[x] >= self._places[name]
        }
        for each in later:
            self._drop(each)
        near = (
            x for x in decoder.widths if abs(self._places[x] - self._places[name]) <= self._layer
        )
        ends = [x for x in near if x != name and x not in decoder.known and self._is_end(x)]
        matches = [each for x in ends for each in self._matches(series, x)]
        for match in sorted(matches, key=self._cosine, reverse=True)[:MOST_PLACES]:
            self._take(series, match)
            yield match.tensor
            self._drop(match.tensor)
        for each, rows in later.items():
            decoder.record(each, rows)
        self.tensors = tensors

    def _is_end(self, name: str) -> bool:
        """Whether it is a product, or a sum of two tensors, soon after an attention."""
        op, ops = self._graph.producers[name], self._decoder.span(name)
        return (op.is_product or self._is_sum(op)) and sum(map(mixes_tokens, ops)) == 1

    def _is_sum(self, op: Op) -> bool:
        """Of two activations, as when a layer adds to its input."""
        return op.kind == "add" and sum(x in self._decoder.shapes for x in op.inputs) == 2

    def _cosine(self, match: Match) -> float:
        wanted = self._decoder.rows(self._decoder.values[match.tensor])
        cosines = torch.cosine_similarity(match.rows.values, wanted)[match.rows.present]
        return round(float(cosines.nan_to_num(0.0).mean()), 4)
