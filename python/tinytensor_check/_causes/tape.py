"""The primitives that an op runs, as a graph that can be run again with some of them edited."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

PRODUCTS = "mm bmm addmm baddbmm mv"
# These give the same elements in another shape.
RESHAPES = "view unsqueeze squeeze detach"
# These copy elements, and compute nothing.
MOVES = (
    f"{RESHAPES} expand permute transpose t slice select split split_with_sizes unbind item cat "
    "stack repeat flip roll write copy to_copy view_as_complex view_as_real complex unfold"
)
LOOKUPS = "index unsafe_index index_select gather embedding"
WRITES = "index_put index_copy index_add scatter scatter_add slice_scatter select_scatter write"

STEP_WORK = 5000  # what it costs to call a primitive at all, in elements read or written


class Link(NamedTuple):
    """Stands for the result of an earlier step."""

    number: int


@dataclass(eq=False)
class Step:
    """One call of a primitive, which changes none of its arguments."""

    number: int
    name: str  # the same for a primitive's overloads, and for its in-place twin
    primitive: Callable[..., Any]
    template: dict[str, Any]  # the arguments by their names in its schema, with links for tensors
    values: Sequence[Any] = field(default=(), repr=False)  # of all the steps, in one run
    call: object = None  # the place in the user's code, which a loop comes to more than once

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The template, filled in."""
        return {name: _filled(each, self.values) for name, each in self.template.items()}

    @cached_property
    def sources(self) -> dict[str, int]:
        """The step that gives each argument that is one tensor."""
        return {name: x.number for name, x in self.template.items() if isinstance(x, Link)}

    @cached_property
    def inputs(self) -> list[int]:
        """The steps that it reads, in the order of its arguments."""
        lists = (x if isinstance(x, list) else [x] for x in self.template.values())
        return [each.number for items in lists for each in items if isinstance(each, Link)]

    @property
    def result(self) -> Any:
        """What it gives when nothing is edited."""
        return self.values[self.number]

    @property
    def first(self) -> Any:
        """The first argument."""
        return next(iter(self.arguments.values()))

    @property
    def factors(self) -> list[str]:
        """The names of the two matrices that one of the PRODUCTS multiplies."""
        return list(self.template)[1:3] if "add" in self.name else list(self.template)[:2]

    def among(self, names: str) -> bool:
        """Whether the primitive is one of those in `names`."""
        return f" {self.name} " in f" {names} "

    def run(self, /, **replaced: Any) -> Any:
        """Calls the primitive, with some arguments replaced."""
        return self.primitive(**(self.arguments | replaced))


def _filled(argument: Any, values: Sequence[Any]) -> Any:
    if isinstance(argument, Link):
        return values[argument.number]
    return [_filled(x, values) for x in argument] if isinstance(argument, list) else argument


Edit = Callable[[Step], Any]
Change = Callable[[Tensor], Any]


def after(change: Change) -> Edit:
    """Changes a step's result, for all who read it."""
    return lambda step: change(step.run())


def before(name: str, change: Change) -> Edit:
    """Changes an argument, for this step alone."""
    return lambda step: step.run(**{name: change(step.arguments[name])})


def having(**arguments: Any) -> Edit:
    """Gives a step other arguments."""
    return lambda step: step.run(**arguments)


def passing(number: int) -> Edit:
    """Gives an earlier step's result in place of this one's."""
    return lambda step: step.values[number]


def members(bits: int) -> Iterator[int]:
    """The numbers in a set of steps, which is an integer with a bit for each, in rising order."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class Tape:
    """The operands come first, then the forward steps, then those of the backward pass."""

    def __init__(self, steps: list[Step], value: int, result: int, backward_from: int) -> None:
        """`value` is the step that gives the op's value, and `result` the tensor in question."""
        self.steps, self.value, self.result = steps, value, result
        self.backward_from = backward_from
        self.values: list[Any] = []
        self.above: list[int] = []  # for each step, the set of itself and all that it depends on
        for step in steps:
            step.values = self.values
            self.values.append(step.run())
            self.above.append(1 << step.number)
            for number in step.inputs:
                self.above[-1] |= self.above[number]
        self.operands = sum(1 << step.number for step in steps if step.name == "operand")
        self.live = self.above[value] | self.above[result]
        self.below = [1 << step.number for step in steps]  # itself and all that depends on it
        self.readers: list[list[Step]] = [[] for _ in steps]  # among the forward steps
        for step in reversed(list(self.of(self.live))):
            for number in dict.fromkeys(step.inputs):
                self.below[number] |= self.below[step.number]
                if step.number < backward_from:
                    self.readers[number].insert(0, step)
        self.forward = list(self.of(self.live & ((1 << backward_from) - 1)))
        self._work = [_work(step) for step in steps]
        self.notes: dict[object, Any] = {}

    def of(self, bits: int) -> Iterator[Step]:
        """The steps in a set."""
        return (self.steps[number] for number in members(bits))

    def feeds(self, early: int, late: int) -> bool:
        """Whether step `late` is step `early`, or depends on it."""
        return bool(self.above[late] >> early & 1)

    def named(self, names: str) -> list[Step]:
        """The forward steps that run one of these primitives."""
        return [step for step in self.forward if step.among(names)]

    def origin(self, number: int, through: str = MOVES) -> Step:
        """The nearest step, going back by first arguments, that is not one of `through`."""
        step = self.steps[number]
        while step.among(through) and step.inputs:
            step = self.steps[step.inputs[0]]
        return step

    def users(self, number: int, through: str = MOVES) -> list[Step]:
        """The forward steps that read a result, directly or by way of `through`."""
        found, reached = [], {number}
        for step in self.of(self.below[number] & ((1 << self.backward_from) - 1)):
            if not reached.isdisjoint(step.inputs):
                if step.among(through):
                    reached.add(step.number)
                else:
                    found.append(step)
        return found

    def is_constant(self, number: int) -> bool:
        """Whether a result depends on no operand."""
        return not self.above[number] & self.operands

    def constant(self, step: Step, name: str) -> float | None:
        """The value of an argument, if it is one number that depends on no operand."""
        if name in step.sources and not self.is_constant(step.sources[name]):
            return None
        return number_in(step.arguments.get(name))

    def reached(self, numbers: Iterable[int]) -> int:
        """The set of steps whose results change with those of `numbers`."""
        bits = 0
        for number in numbers:
            bits |= self.below[number]
        return bits

    def work(self, bits: int) -> int:
        """What it costs to run a set of steps."""
        return sum(self._work[number] for number in members(bits))

    def replay(self, edits: Mapping[int, Edit], bits: int, given: Mapping[int, Any]) -> list[Any]:
        """Every step's result, if operands are `given` and the steps in `bits` are run again."""
        values = list(self.values)
        for step in self.of(bits):
            number, template = step.number, step.template
            if number in given:
                template = {"self": given[number]}
            if edit := edits.get(number):
                values[number] = edit(Step(number, step.name, step.primitive, template, values))
            else:
                values[number] = step.primitive(
                    **{name: _filled(each, values) for name, each in template.items()}
                )
        return values


_Found = TypeVar("_Found")


def once_per_tape(find: Callable[[Tape], _Found]) -> Callable[[Tape], _Found]:
    """Keeps what `find` has found for as long as the tape lives."""

    @wraps(find)
    def kept(tape: Tape) -> _Found:
        if find not in tape.notes:
            tape.notes[find] = find(tape)
        found: _Found = tape.notes[find]
        return found

    return kept


def is_float(value: Any) -> bool:
    """Whether `value` is a floating-point tensor with elements."""
    return isinstance(value, Tensor) and value.is_floating_point() and value.numel() > 0


def number_in(value: Any) -> float | None:
    """The value of an argument that is one number."""
    if isinstance(value, Tensor):
        return float(value) if value.numel() == 1 and not value.is_complex() else None
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def _work(step: Step) -> int:
    if step.among("unsqueeze squeeze detach expand permute transpose t slice select item operand"):
        return STEP_WORK
    tensors = [step.values[number] for number in (*step.inputs, step.number)]
    sizes = [each.numel() for each in tensors if isinstance(each, Tensor)]
    if step.name == "view":  # it copies unless the elements lie in order
        return STEP_WORK + (0 if step.first.is_contiguous() else sum(sizes))
    terms = 0
    if step.among(PRODUCTS):
        terms = sizes[-1] * step.arguments[step.factors[0]].shape[-1]
    elif "convolution" in step.name:
        terms = 4 * max(sizes) * step.arguments["weight"][0].numel()
    return STEP_WORK + sum(sizes) + terms // 8
