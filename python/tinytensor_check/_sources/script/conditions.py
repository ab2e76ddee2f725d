"""Finds what the failing trials of a sweep have in common, and the passing ones lack."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import combinations, permutations
from operator import and_

from .sweep_cases import Setting

# By the number of conditions, how many failing cases it takes to rule out chance.
FEWEST_FAILING = {1: 2, 2: 5, 3: 12}
# By luck, a lost term may be small enough to lie within the bound.
NEARLY_ALL = 0.9
MODULI = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 3, 5, 6, 12, 24, 48)


@dataclass(frozen=True)
class Trial:
    """One run of a case, or all its runs together if there is no `setting`."""

    case: int
    numbers: Mapping[str, int]
    failed: bool
    setting: Setting | None = None


Condition = tuple[str, Callable[[Trial], bool]]


def _of_one_number(name: str, step: int, trials: Sequence[Trial]) -> Iterator[Condition]:
    """`step` is 0 for a choice, whose values have no order."""

    def on(words: str, holds: Callable[[int], bool]) -> Condition:
        return f"{name} {words}", lambda x: name in x.numbers and holds(x.numbers[name])

    def remainder(modulus: int, wanted: int, equal: bool, x: int) -> bool:
        return (x % modulus == wanted) == equal

    tried = {each.numbers[name] for each in trials if name in each.numbers}
    failing = {each.numbers[name] for each in trials if each.failed and name in each.numbers}
    if not failing:
        return
    low, high = min(failing), max(failing)
    if low == high:
        yield on(f"is {low}", lambda x: x == low)
        return
    if step == 0:
        yield on("is " + " or ".join(map(str, sorted(failing))), lambda x: x in failing)
        return
    # Between two values that were tried, the limit could lie anywhere.
    words = f"is above {low - step}" if low - step in tried else f"is {low} or more"
    yield on(words, lambda x: x >= low)
    yield on(f"is {high} or less", lambda x: x <= high)
    for modulus in MODULI:
        if modulus == 2 or any(x and x % modulus == 0 for x in tried):
            words = "is odd" if modulus == 2 else f"is no multiple of {modulus}"
            yield on(words, partial(remainder, modulus, 0, False))
        if len(failing) > 2:
            words = "is even" if modulus == 2 else f"is a multiple of {modulus}"
            yield on(words, partial(remainder, modulus, 0, True))
            yield on(
                f"is 1 more than a multiple of {modulus}", partial(remainder, modulus, 1, True)
            )


def _of_two_numbers(first: str, second: str) -> Iterator[Condition]:
    def on(words: str, holds: Callable[[int, int], bool]) -> Condition:
        def test(trial: Trial) -> bool:
            numbers = trial.numbers
            return first in numbers and second in numbers and holds(numbers[first], numbers[second])

        return words, test

    yield on(f"{first} is above {second}", lambda a, b: a > b)
    yield on(f"{first} differs from {second}", lambda a, b: a != b)
    yield on(f"{first} is {second} - 1", lambda a, b: a == b - 1)
    yield on(f"{first} is below {second} - 1", lambda a, b: a < b - 1)


def _of_settings(inputs: int) -> Iterator[Condition]:
    def on(words: str, holds: Callable[[Setting], bool]) -> Condition:
        return words, lambda trial: trial.setting is not None and holds(trial.setting)

    def is_unaligned(index: int, size: int, setting: Setting) -> bool:
        return setting.alignments[index] < size

    def is_strided(index: int, setting: Setting) -> bool:
        return index in setting.strides

    def has_gaps_in_rows(index: int, setting: Setting) -> bool:
        return setting.strides.get(index, (1,))[-1] != 1

    for i in range(inputs):
        for size in (64, 32, 16, 8, 4, 2):
            yield on(f"input {i} is not aligned to {size} bytes", partial(is_unaligned, i, size))
        yield on(f"input {i} is not contiguous", partial(is_strided, i))
        yield on(f"the last stride of input {i} is not 1", partial(has_gaps_in_rows, i))
    yield on("an input is not contiguous", lambda setting: bool(setting.strides))
    for size in (64, 32, 16, 8):
        yield on(
            f"the output's gradient is not aligned to {size} bytes",
            partial(lambda size, setting: 0 < setting.grad_alignment < size, size),
        )
    yield on("the kernel has run before", lambda setting: not setting.first)
    yield on("the kernel has run on other inputs", lambda setting: setting.follows_others)


def common_to(trials: Sequence[Trial], steps: Mapping[str, int]) -> str | None:
    """The fewest conditions that all failures meet and no other trial does, as "whenever ..."."""

    def where(holds: Callable[[Trial], bool]) -> int:
        return sum(1 << place for place, each in enumerate(trials) if holds(each))

    failed, everywhere = where(lambda each: each.failed), (1 << len(trials)) - 1
    setting = trials[0].setting
    conditions = list(_of_settings(len(setting.alignments))) if setting else []
    conditions += [x for name, step in steps.items() for x in _of_one_number(name, step, trials)]
    ordered = [name for name, step in steps.items() if step]
    conditions += [x for pair in permutations(ordered, 2) for x in _of_two_numbers(*pair)]
    failing = [each for each in trials if each.failed]
    shared: dict[int, str] = {}
    for words, holds in conditions:
        if all(map(holds, failing)) and (found := where(holds)) != everywhere:
            shared.setdefault(found, words)
    nearly = None
    for count, fewest in FEWEST_FAILING.items():
        if len({each.case for each in failing}) < fewest or len(shared) < count:
            break
        best = min(combinations(shared, count), key=lambda x: reduce(and_, x).bit_count())
        met, words = reduce(and_, best), " and ".join(shared[each] for each in best)
        if met == failed:
            return f"whenever {words}"
        if nearly is None and failed.bit_count() >= NEARLY_ALL * met.bit_count():
            spared = {x.case for place, x in enumerate(trials) if (met & ~failed) >> place & 1}
            nearly = f"whenever {words}, but for {len(spared)} of those cases"
    return nearly
