"""Hypotheses about an optimizer: it takes the step that other options would give."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._rounding.update import Update
from .guess import Guess, Variant
from .trial import Trial

# After so many steps no bias is left to correct.
FOR_EVER = 10**9


def other_options(trial: Trial) -> Iterator[Guess]:
    """Weight decay, momentum or bias correction done another way, or not at all."""
    update = trial.case.function
    if not isinstance(update, Update):
        return
    options = update.options

    def guess(kind: str, specifics: str, step: int | None = None, **changes: Any) -> Guess:
        name = changes.pop("name", update.kind)
        other = replace(update, kind=name, step=step or update.step, options=options | changes)
        return Guess(kind, specifics, Variant(function=other))

    if options["weight_decay"]:
        yield guess("no weight decay", "", weight_decay=0)
        if update.kind == "AdamW" or options.get("decoupled_weight_decay"):
            how = "added to the gradient, as in Adam"
            yield guess("other weight decay", how, name="Adam", decoupled_weight_decay=False)
        else:
            how = "applied to the weight, as in AdamW"
            yield guess("other weight decay", how, decoupled_weight_decay=True)
    if update.kind != "SGD":
        yield guess("no bias correction", "", FOR_EVER)
        for step in {update.step + 1, update.step - 1} - {0}:
            yield guess("wrong step count", f"{step} for {update.step}", step)
    elif options["momentum"]:
        rule = "plain for Nesterov's" if options["nesterov"] else "Nesterov's for plain"
        yield guess("other momentum", rule, nesterov=not options["nesterov"])
        yield guess("other momentum", "the buffer is overwritten by the gradient", 1)
        dampening = 0 if options["dampening"] else options["momentum"]
        yield guess("other momentum", f"dampening {dampening:g}", dampening=dampening)
