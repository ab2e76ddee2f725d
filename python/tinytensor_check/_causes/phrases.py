"""Writes a step's result as a short formula, so that a cause can point at it."""

from __future__ import annotations

from .tape import MOVES, Step
from .trial import Trial

_SIGNS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "pow": "**",
    "mm": "@",
    "bmm": "@",
    "remainder": "%",
    "floor_divide": "//",
    "rshift": ">>",
    "lshift": "<<",
    "and": "&",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
_UNSEEN = MOVES.replace(" cat", "").replace(" stack", "").replace(" write", "")


def formula(trial: Trial, number: int, depth: int = 2) -> str:
    """Such as `x * rsqrt(...)`. Steps that only move elements are not shown."""
    step = trial.tape.origin(number, _UNSEEN)
    if step.name == "operand":
        return trial.names[step.number]
    if trial.tape.is_constant(step.number) and getattr(step.result, "shape", None) == ():
        return f"{step.result.item():.6g}"
    if step.name == "constant":
        return "a table"
    if depth == 0:
        return "..."
    if step.name in _SIGNS:
        left, right = (argument(trial, step, name, depth - 1) for name in list(step.template)[:2])
        return f"({left} {_SIGNS[step.name]} {right})"
    inner = formula(trial, step.inputs[0], depth - 1) if step.inputs else ""
    return f"{step.name.removeprefix('safe_')}({inner})"


def argument(trial: Trial, step: Step, name: str, depth: int = 2) -> str:
    """The formula of one of a step's arguments."""
    if name in step.sources:
        return formula(trial, step.sources[name], depth)
    value = step.arguments[name]
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def place(trial: Trial, step: Step) -> str:
    """Says where a step is."""
    side = ", in the backward pass" if step.number >= trial.tape.backward_from else ""
    return f"in {formula(trial, step.number, 1)}{side}"
