"""Scores what a rule said about each graph, and holds the checker to its bars."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

UNKNOWN = "unknown"


class Graph(NamedTuple):
    """A graph, and the answer if it has a fault."""

    name: str
    op: str = ""
    phase: str = ""
    cause: str = ""  # where several are true of the fault, they have "|" between them

    @property
    def causes(self) -> list[str]:
        return self.cause.split("|")


class Blame(NamedTuple):
    """One failure that a rule reports."""

    op: str
    phase: str
    cause: str = UNKNOWN


def kind(cause: str) -> str:
    """A cause without its specifics, such as the shape of what is unwritten."""
    return "unwritten" if cause.startswith("unwritten") else cause.partition(":")[0]


@dataclass(frozen=True)
class Outcome:
    """What one rule said about one graph, the first culprit first."""

    graph: Graph
    blames: Sequence[Blame]
    warnings: Sequence[str] = ()  # their kinds
    error: str | None = None  # why the graph, or an op of it, could not be checked

    @property
    def false_alarm(self) -> bool:
        """A correct graph must pass, so "could not check" is an alarm too."""
        return not self.graph.op and (bool(self.blames) or self.error is not None)

    @property
    def located(self) -> bool:
        """Whether the right op and phase come first."""
        return bool(self.blames) and self.blames[0][:2] == (self.graph.op, self.graph.phase)

    @property
    def blames_innocent(self) -> bool:
        """Whether any other op is blamed. In a correct graph, that is a false alarm."""
        return any(blame.op != self.graph.op for blame in self.blames)

    @property
    def right_cause(self) -> bool:
        """An honest "unknown" is not wrong, but neither does it count here."""
        named = self.located and self.graph.cause != UNKNOWN
        return named and self.blames[0].cause.startswith(tuple(self.graph.causes))

    @property
    def wrong_cause(self) -> bool:
        """Whether the first cause is wrong in any part, or a later one in its kind."""
        if self.blames and self.blames[0].cause != UNKNOWN and not self.right_cause:
            return True
        allowed = {UNKNOWN, *map(kind, self.graph.causes)}
        return any(kind(each.cause) not in allowed for each in self.blames)


class Score(NamedTuple):
    """A rule's row of the table."""

    correct: int
    false_alarms: int
    faults: int
    caught: int
    located: int
    innocent: int
    right_causes: int
    wrong_causes: int


def score(outcomes: Sequence[Outcome]) -> Score:
    faulty = [each for each in outcomes if each.graph.op]
    correct = [each for each in outcomes if not each.graph.op]
    return Score(
        len(correct),
        sum(each.false_alarm for each in correct),
        len(faulty),
        sum(bool(each.blames) for each in faulty),
        sum(each.located for each in faulty),
        sum(each.blames_innocent for each in faulty),
        sum(each.right_cause for each in faulty),
        sum(each.wrong_cause for each in faulty),
    )


def table(scores: dict[str, Score], causes: bool = True) -> str:
    """The scores in Markdown, with or without the last two columns, which are about causes."""
    first = next(iter(scores.values()))
    rows = [
        ["Rule", f"False alarms, of {first.correct}", f"Faults caught, of {first.faults}"],
        *([rule, str(each.false_alarms), str(each.caught)] for rule, each in scores.items()),
    ]
    rows[0] += ["Right op and phase first", "Innocent op blamed", "Right cause", "Wrong cause"]
    for row, each in zip(rows[1:], scores.values(), strict=True):
        row += map(str, (each.located, each.innocent, each.right_causes, each.wrong_causes))
    rows = rows if causes else [row[:-2] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


class Bars(NamedTuple):
    """What the checker must reach, in percent of the faults."""

    located: int = 98
    right_causes: int = 80
    wrong_causes: int = 0  # at most


STRICT = Bars()


def missed_bars(ours: Score, bars: Bars = STRICT) -> Iterator[str]:
    """No bars allow a false alarm, or blame for an innocent op."""
    if ours.false_alarms:
        yield "no correct graph may fail, or go unchecked"
    if 100 * ours.located < bars.located * ours.faults:
        yield f"{bars.located}% of faults must be caught with the right op and phase first"
    if ours.innocent:
        yield "no innocent op may be blamed"
    if 100 * ours.right_causes < bars.right_causes * ours.faults:
        yield f"{bars.right_causes}% of faults must get the right cause"
    if 100 * ours.wrong_causes > bars.wrong_causes * ours.faults:
        yield f"at most {bars.wrong_causes}% of faults may get a wrong cause"
