"""The parts of the zoo: each is a program that lists its graphs and writes their tests."""

from __future__ import annotations

import os
import random
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from zoo.scores import STRICT, Bars, Graph, kind

QUICK_CORRECT = 16  # how many correct graphs a quick run takes
PROSE = Bars(located=95, right_causes=0, wrong_causes=100)  # for causes that are not scored


@dataclass(frozen=True)
class Part:
    name: str
    program: str  # among the built programs, or an absolute path
    bars: Bars
    quick_bars: Bars
    fewest_faults: int = 0
    fewest_correct: int = 0
    end_to_end: bool = False  # whether the usual checks are scored beside ours
    free_text: bool = False  # whether causes are prose, which is printed and not scored
    quick_count: int = 0  # if set, a quick run takes this many faults, and one correct graph

    def run(self, *arguments: str) -> str:
        """What the program prints."""
        program = Path(os.environ.get("TINYTENSOR_BIN", "build/bin"), self.program)
        return subprocess.check_output([program, *arguments], text=True)

    def graphs(self) -> list[Graph]:
        return [Graph(*line.split("\t")) for line in self.run("list").splitlines()]

    def quick(self, graphs: Sequence[Graph], seed: int) -> list[Graph]:
        """The graphs of a quick run."""
        if not self.quick_count:
            return quick_subset(graphs, seed)
        shuffled = random.Random(seed).sample(graphs, len(graphs))
        faults = [each for each in shuffled if each.op][: self.quick_count]
        return faults + [each for each in shuffled if not each.op][:1]

    def thin_spots(self, graphs: Sequence[Graph]) -> Iterator[str]:
        """What the whole part must be, for its scores to mean something."""
        faults = [each for each in graphs if each.op]
        if len(faults) < self.fewest_faults or len(graphs) - len(faults) < self.fewest_correct:
            yield f"it must have {self.fewest_faults} faults, {self.fewest_correct} correct graphs"
        if len({each.name for each in graphs}) < len(graphs):
            yield "every graph must have a name of its own"
        for (op, cause), count in Counter((each.op, kind(each.cause)) for each in faults).items():
            if count > 3:
                yield f"at most three faults of {op} may have the cause {cause!r}"


def outside_part(program: Path) -> Part:
    """A program whose author has not seen our kinds of cause, and describes each fault in prose."""
    return Part(program.name, str(program.resolve()), PROSE, PROSE, free_text=True)


PARTS = {
    part.name: part
    for part in (
        Part("first", "zoo", STRICT, STRICT, fewest_faults=60, fewest_correct=200, end_to_end=True),
        Part(
            "decoder",
            "zoo_decoder",
            Bars(located=97, right_causes=75, wrong_causes=1),
            # About 40 faults, of which one may be missed and one get a wrong cause. The share of
            # right causes in so few varies by 7 points, so that bar is twice as much lower.
            quick_bars=Bars(located=97, right_causes=60, wrong_causes=3),
            fewest_faults=100,
            fewest_correct=60,
        ),
        Part("held_out", "zoo_held_out", PROSE, PROSE, 40, 20, free_text=True),
        Part("sweep", "zoo_sweep", PROSE, PROSE, 30, 11, free_text=True, quick_count=3),
        Part(
            "sweep_held_out",
            "zoo_sweep_held_out",
            PROSE,
            PROSE,
            15,
            9,
            free_text=True,
            quick_count=2,
        ),
    )
}


def quick_subset(graphs: Sequence[Graph], seed: int) -> list[Graph]:
    """One fault with each kind of cause, and some correct graphs, all drawn by the seed."""
    shuffled = random.Random(seed).sample(graphs, len(graphs))
    faults = {kind(each.causes[0]): each for each in shuffled if each.op}
    chosen = {*faults.values(), *[each for each in shuffled if not each.op][:QUICK_CORRECT]}
    return [each for each in graphs if each in chosen]
