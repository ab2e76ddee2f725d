"""General searches over a formula: a part left out, done twice, swapped, or of the wrong sign."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from .._rounding.case import Function
from .guess import Tweak, Variant
from .phrases import argument, formula, place
from .tape import LOOKUPS, MOVES, PRODUCTS, Edit, Step, after, before, having, is_float, passing
from .trial import Trial

MISSING_TERM, MISSING_STEP = "missing term", "missing step"
SWAPPED, WRONG_SIGN = "swapped operands", "wrong sign"
MOST_ALIKE = 6  # values of one shape that are tried in place of another

_ADDENDS = {
    "add sub rsub": ("self", "other"),
    "addmm baddbmm addmv index_add scatter_add": ("self",),
    "convolution": ("bias",),
}
_SIBLINGS: dict[str, dict[str, Callable[..., Any]]] = {
    "sin": {"cos": torch.cos},
    "cos": {"sin": torch.sin},
    "exp": {"exp2": torch.exp2},
    "exp2": {"exp": torch.exp},
    "expm1": {"exp": torch.exp},
    "log": {"log2": torch.log2, "log10": torch.log10, "log1p": torch.log1p},
    "log2": {"log": torch.log},
    "log1p": {"log": torch.log},
    "sqrt": {"rsqrt": torch.rsqrt},
    "rsqrt": {"sqrt": torch.sqrt},
    "floor": {"round": torch.round, "trunc": torch.trunc, "ceil": torch.ceil},
    "ceil": {"round": torch.round, "floor": torch.floor},
    "trunc": {"round": torch.round, "floor": torch.floor},
    "lt": {"<=": torch.le, ">": torch.gt},
    "le": {"<": torch.lt, ">=": torch.ge},
    "gt": {">=": torch.ge, "<": torch.lt},
    "ge": {">": torch.gt, "<=": torch.le},
    "bitwise_and": {"or": torch.bitwise_or},
    "bitwise_or": {"and": torch.bitwise_and},
    "pow": {"the magnitude": lambda x, _: abs(x)},
    "maximum": {"minimum": torch.minimum},
    "minimum": {"maximum": torch.maximum},
    "mul": {"a division": torch.div, "an addition": torch.add},
    "div": {"a multiplication": torch.mul},
    "remainder": {"fmod": torch.fmod, "a clamp": lambda x, n: x.clamp(max=n - 1)},
    "tril": {"triu": torch.triu},
    "triu": {"tril": torch.tril},
    "amax": {"amin": torch.amin, "mean": torch.mean},
    "amin": {"amax": torch.amax},
    "argmax": {"argmin": torch.argmin},
    "argmin": {"argmax": torch.argmax},
    "cumsum": {"a sum from the end": lambda x, dim: x.flip(dim).cumsum(dim).flip(dim)},
    "softmax": {"sigmoid": lambda x, *_: x.sigmoid()},
}
_SWITCHES = "largest descending right"


def _tweak(kind: str, specifics: str, step: Step, edit: Edit, name: str = "") -> Tweak:
    return Tweak(kind, specifics, Variant({step.number: edit}), step.sources.get(name, step.number))


def _addends(step: Step) -> list[str]:
    names = next((names for among, names in _ADDENDS.items() if step.among(among)), ())
    return [name for name in names if step.arguments.get(name) is not None]


def _times(factor: float, x: Any) -> Any:
    return x * factor if factor or not isinstance(x, Tensor) else torch.zeros_like(x)


def _ones(x: Any) -> Any:
    return torch.ones_like(x) if isinstance(x, Tensor) else 1


def blends(trial: Trial) -> Iterator[tuple[Step, int, float]]:
    """Each (1 - e) a + e b, as label smoothing has it: the sum, the step that gives a, and e."""
    for step in trial.sites("add"):
        for term in (trial.tape.steps[number] for number in step.inputs):
            weight = trial.tape.constant(term, "other") if term.name == "mul" else None
            if weight and 0.5 <= weight < 1:
                yield step, term.inputs[0], 1 - weight


def missing_terms(trial: Trial) -> Iterator[Tweak]:
    """An addend is left out. In a gradient, so is what flows back along one path."""
    for step, main, share in blends(trial):
        said = f"the share of {share:.6g} that is blended into {formula(trial, main)}"
        yield _tweak(MISSING_TERM, said, step, passing(main))
    for step in trial.steps:
        for name in _addends(step):
            said = f"{argument(trial, step, name)}, {place(trial, step)}"
            yield _tweak(MISSING_TERM, said, step, before(name, partial(_times, 0)), name)
        is_backward = step.number >= trial.tape.backward_from
        if step.name == "sum" and is_backward and step.template.get("keepdim"):
            said = f"all but each element's own, {place(trial, step)}"
            yield _tweak(MISSING_TERM, said, step, passing(step.inputs[0]))
        if trial.anew and is_float(step.result) and not step.among(MOVES + " operand"):
            said = f"{formula(trial, step.number)} is held constant in the gradient"
            yield _tweak(MISSING_TERM, said, step, after(Tensor.detach))
    statistics = {
        step.number: after(Tensor.detach)
        for step in trial.steps
        if trial.tape.origin(step.number, "item").among("sum mean var var_mean std")
        and is_float(step.result)
        and step.number != trial.tape.value
    }
    if trial.anew and len(statistics) > 1:
        said = "every sum and mean is held constant in the gradient"
        yield Tweak(MISSING_TERM, said, Variant(statistics), min(statistics))


def missing_steps(trial: Trial) -> Iterator[Tweak]:
    """A function or a factor is left out, for all who read its result or for one."""
    tape = trial.tape
    for step in trial.steps:
        where = place(trial, step)
        if step.among("mul div"):
            for name in ("other", "self") if step.name == "mul" else ("other",):
                word = "the factor" if step.name == "mul" else "the division by"
                said = f"{word} {argument(trial, step, name)}, {where}"
                yield _tweak(MISSING_STEP, said, step, before(name, _ones), name)
        elif not step.among(f"{MOVES} {PRODUCTS} add sub neg") or step.among("flip roll"):
            for number in dict.fromkeys(step.inputs):
                if _are_alike(tape.values[number], step.result):
                    yield _tweak(MISSING_STEP, formula(trial, step.number), step, passing(number))
        for edit, said in _partly(step):
            yield _tweak(MISSING_STEP, f"{said}, {where}", step, edit)
        for name, number in step.sources.items():
            source = tape.steps[number]
            for earlier in source.inputs if not source.among(f"{MOVES} add sub") else ():
                if _are_alike(tape.values[earlier], source.result) and is_float(source.result):
                    said = f"{formula(trial, number, 1)}, {where}"
                    yield _tweak(MISSING_STEP, said, step, partial(_reading, name, earlier), name)
    for step in trial.sites("mul div"):
        ports = [
            (each, name)
            for each in tape.of(tape.below[step.number])
            for name, number in each.sources.items()
            if number == step.number
        ]
        for spared, _ in ports if len(ports) > 2 else ():
            edits: dict[int, Edit] = {
                each.number: partial(_reading, name, step.inputs[0])
                for each, name in ports
                if each is not spared
            }
            said = f"{formula(trial, step.number, 1)}, everywhere but {place(trial, spared)}"
            yield Tweak(MISSING_STEP, said, Variant(edits), step.number)
    limits = trial.sites("clamp clamp_min clamp_max hardtanh")
    if len(limits) > 1:
        variant = Variant({step.number: passing(step.inputs[0]) for step in limits})
        yield Tweak(MISSING_STEP, "every clamp", variant, limits[0].number)
    # One scaling may be spread over several steps, or be repeated for each of several operands.
    scalings: dict[float, list[Step]] = {}
    for step in trial.sites("mul div"):
        if (factor := tape.constant(step, "other")) not in (None, 0, 1):
            scalings.setdefault(factor or 1, []).append(step)
    for factor, steps in scalings.items():
        if len(steps) > 1:
            variant = Variant({step.number: before("other", _ones) for step in steps})
            yield Tweak(MISSING_STEP, f"each scaling by {factor:.6g}", variant, steps[0].number)


def _partly(step: Step) -> Iterator[tuple[Edit, str]]:
    """Primitives that do two things, with one of the two left out."""
    if step.name == "mean":
        count = step.first.numel() // max(step.result.numel(), 1)
        yield after(partial(_times, count)), f"the division by {count}"
    elif step.among("rsqrt linalg_vector_norm std"):
        yield after(torch.square), "the root"
    elif step.name == "pow" and step.template["exponent"] == -0.5:
        yield having(exponent=-1), "the root"
    elif step.name == "log_softmax":
        yield after(torch.exp), "the logarithm"
    elif step.name == "clamp" and None not in (step.template.get(x) for x in ("min", "max")):
        yield having(min=None), "the lower limit"
        yield having(max=None), "the upper limit"


def _are_alike(one: Any, other: Any) -> bool:
    both = isinstance(one, Tensor) and isinstance(other, Tensor)
    return both and (one.shape, one.dtype) == (other.shape, other.dtype)


def _reading(name: str, number: int, step: Step) -> Any:
    return step.run(**{name: step.values[number]})


def _exchanged(step: Step) -> Any:
    return step.run(self=step.arguments["other"], other=step.arguments["self"])


def _reversed_list(step: Step) -> Any:
    return step.run(tensors=step.arguments["tensors"][::-1])


def swapped_operands(trial: Trial) -> Iterator[Tweak]:
    """Two operands of the op or of a step, or two halves of an operand, have changed places."""
    tape = trial.tape
    for one, other in combinations(range(len(trial.case.inputs)), 2):
        if _are_alike(tape.values[one], tape.values[other]):
            said = f"{trial.names[one]} and {trial.names[other]}"
            yield Tweak(
                SWAPPED,
                said,
                Variant(function=partial(_swapping, trial.case.function, one, other)),
                one,
            )
    for step in trial.steps:
        if step.among("sub div where") and {"self", "other"} <= step.sources.keys():
            yield _tweak(SWAPPED, place(trial, step), step, _exchanged)
        elif step.among("cat stack") and len(step.inputs) == 2:
            yield _tweak(SWAPPED, f"the two parts of {step.name}", step, _reversed_list)
        # The two parts that a split, or two slices, cut from one tensor.
        parts = [each for each in tape.readers[step.number] if each.among("item slice select")]
        for first, second in combinations(parts[:4], 2):
            if _are_alike(first.result, second.result):
                cuts = {first.number: partial(_as, second), second.number: partial(_as, first)}
                said = f"two parts of {formula(trial, step.number)}"
                yield Tweak(SWAPPED, said, Variant(cuts), step.number)
    waves = {step.number: step.name for step in trial.sites("sin cos")}
    if len(waves) > 1:
        others = {n: _sibling(*_SIBLINGS[name].values()) for n, name in waves.items()}
        yield Tweak(SWAPPED, "sine and cosine", Variant(others), min(waves))


def _swapping(function: Function, one: int, other: int, *inputs: Tensor) -> Any:
    return function(*(inputs[{one: other, other: one}.get(n, n)] for n in range(len(inputs))))


def _as(twin: Step, step: Step) -> Any:
    """Runs another step that has the same first argument."""
    return twin.primitive(**(twin.template | {"self": step.first}))


def wrong_signs(trial: Trial) -> Iterator[Tweak]:
    """An addend is subtracted, a negation is missing, or a function's argument is negated."""
    for step in trial.steps:
        names = _addends(step) or (["self"] if step.among("neg exp sin sigmoid") else [])
        for name in names:
            said = f"of {argument(trial, step, name)}, {place(trial, step)}"
            yield _tweak(WRONG_SIGN, said, step, before(name, partial(_times, -1)), name)
    for position, _ in trial.floats():
        step = trial.tape.steps[position]
        yield _tweak(WRONG_SIGN, f"of {trial.names[position]}", step, after(torch.neg))


def extra_steps(trial: Trial) -> Iterator[Tweak]:
    """A factor, an addend or a function is applied twice."""
    kind = "extra step"
    for step in trial.steps:
        where = place(trial, step)
        for name in _addends(step):
            said = f"{argument(trial, step, name)} is added twice, {where}"
            yield _tweak(kind, said, step, before(name, partial(_times, 2)), name)
        for name in ("self", "other") if step.among("mul div") else ():
            said = f"{argument(trial, step, name)} is applied twice, {where}"
            yield _tweak(kind, said, step, before(name, lambda x: x * x), name)
        if step.among("softmax sigmoid tanh silu gelu exp sqrt"):
            yield _tweak(kind, f"{step.name} is applied twice", step, _twice)
        elif step.name == "log_softmax":
            edit = before("self", partial(torch.softmax, dim=step.arguments["dim"]))
            yield _tweak(kind, "softmax is applied twice", step, edit)
        elif step.name == "sum" and step.result.numel():
            count = step.first.numel() // step.result.numel()
            said = f"a division by {count}, {where}"
            yield _tweak(kind, said, step, after(partial(_times, 1 / max(count, 1))))


def _twice(step: Step) -> Any:
    return step.run(self=step.run())


def _sibling(function: Callable[..., Any]) -> Edit:
    return lambda step: function(*(x for x in step.arguments.values() if x is not None))


def other_functions(trial: Trial) -> Iterator[Tweak]:
    """A function is replaced by one that is easily mistaken for it, or a test always holds."""
    kind = "another function"
    for step in trial.steps:
        where = place(trial, step)
        for name, function in _SIBLINGS.get(step.name, {}).items():
            # < and <= differ only where two numbers are equal.
            is_tie = step.among("lt le gt ge") and name[0] == "<>"[step.name[0] == "g"]
            own = "another tie rule" if is_tie and is_float(step.first) else kind
            yield _tweak(own, f"{name} {where}", step, _sibling(function))
        for name in step.template:
            if name in _SWITCHES.split():
                other = not step.arguments[name]
                yield _tweak(kind, f"{name}={other} {where}", step, having(**{name: other}))
        if getattr(step.result, "dtype", None) == torch.bool and not step.among(MOVES):
            test = formula(trial, step.number)
            yield _tweak(MISSING_STEP, f"{test} always holds", step, after(torch.ones_like))
            yield _tweak(MISSING_STEP, f"{test} never holds", step, after(torch.zeros_like))
            yield _tweak(kind, f"{test} is inverted", step, after(torch.logical_not))


def wrong_operands(trial: Trial) -> Iterator[Tweak]:
    """A step reads another tensor of the same shape, such as the result in place of the input."""
    tape, kind = trial.tape, "wrong operand"
    computed = [s for s in tape.of(tape.live) if is_float(s.result) and not s.among(MOVES)]
    for step in trial.steps:
        for name, number in step.sources.items() if not step.among(LOOKUPS) else ():
            alike = [
                each.number
                for each in computed
                if number != each.number < step.number
                and _are_alike(each.result, tape.values[number])
            ]
            operands = [each for each in alike if each < len(trial.operands) or each == tape.value]
            for other in dict.fromkeys([*operands, *alike[-MOST_ALIKE:]]):
                said = f"{formula(trial, other)} for {formula(trial, number)}, {place(trial, step)}"
                yield _tweak(kind, said, step, partial(_reading, name, other), name)
    for position, operand in enumerate(trial.operands):
        for other in [*range(len(trial.operands)), tape.value]:
            if other != position and _are_alike(operand, tape.values[other]):
                name = "the result" if other == tape.value else trial.names[other]
                edit = having(self=tape.values[other])
                yield _tweak(
                    kind, f"{name} for {trial.names[position]}", tape.steps[position], edit
                )
