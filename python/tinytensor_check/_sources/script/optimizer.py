"""Checks an optimizer's step: values from the script's optimizer, bounds from its formula."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..._errors import CannotCheckError, describe
from ..._judge.compare import COARSE_SHARE, mismatch
from ..._judge.finding import Judge
from ..._judge.findings import Findings
from ..._rounding.case import VALUE, Case, Target, reference_settings
from ..._rounding.expected import peak
from ..._rounding.own_update import OwnOptimizer, OwnUpdate, step_of_torch_class
from ..._rounding.precision import precision_of
from ..._rounding.update import KNOWN_KINDS, Update, state_names
from .program import OptimizerLine, Program
from .record import Node, Step

# A known update is element-wise, so a large parameter is checked a few rows at a time.
CHUNK_ELEMENTS = 2**18


def _torch_step(
    line: OptimizerLine, step: Step, weight: Tensor, gradient: Tensor, state: dict[str, Tensor]
) -> tuple[Update | OwnUpdate, dict[str, Tensor]]:
    """The script's optimizer, run in float64. The new weight is under the name ""."""
    parameter = weight.to(torch.float64, copy=True).requires_grad_()
    optimizer = line.build([parameter])
    group = optimizer.param_groups[0]
    group.update(step.overrides)
    if line.restored:
        parameter.grad = gradient.to(torch.float64, copy=True)
        if state or isinstance(optimizer, OwnOptimizer):
            restored = {name: each.to(torch.float64, copy=True) for name, each in state.items()}
            optimizer.state[parameter] = restored | {"step": torch.tensor(float(step.count))}
    for _ in range(line.steps):
        optimizer.step()
    references = {"": parameter.detach(), **optimizer.state[parameter]}
    if isinstance(optimizer, OwnOptimizer):
        return optimizer.update(step.count + 1), references
    kind = type(optimizer).__name__
    options = {name: value for name, value in group.items() if name != "params"}
    if kind in KNOWN_KINDS:
        count = step.count + 1 if state or kind != "SGD" else 1
        return Update(kind, options, count, state_names(kind, options)), references
    keywords = inspect.signature(type(optimizer)).parameters
    options = {name: value for name, value in options.items() if name in keywords}
    names = tuple(name for name in step.new_state if name in references)
    return step_of_torch_class(kind, options, step.count + 1, names), references


def _row_ranges(weight: Tensor, line: OptimizerLine) -> Iterator[Any]:
    if weight.numel() <= CHUNK_ELEMENTS or line.maker not in KNOWN_KINDS:
        yield ...
        return
    rows = max(1, CHUNK_ELEMENTS * len(weight) // weight.numel())
    for start in range(0, len(weight), rows):
        yield slice(start, start + rows)


def check_step(program: Program, findings: Findings, node: Node, step: Step) -> None:
    """Judges a parameter's new value and state."""
    record, name = program.record, node.identifier
    if ("stepped", name) not in program.asserted:
        return
    if name not in program.optimizers:
        raise CannotCheckError(f"the script asserts a step of {name}, but no optimizer holds it")
    weight = record.tensor(name)
    outputs = {"": step.value} | {
        state: key
        for state, key in step.new_state.items()
        if ("stepped", name, state) in program.asserted
    }
    for key in (step.grad, *step.state.values(), *outputs.values()):
        if record.layout(key)[0] != weight.shape:
            problem = mismatch(f"has shape {list(record.layout(key)[0])}, not {list(weight.shape)}")
            findings.add(node.site, "optimizer", key, problem)
            return
    for rows in _row_ranges(weight, program.optimizers[name]):
        _check_rows(program, findings, node, step, outputs, rows)
    findings.verdict.counts.probes += bool(step.overrides)


def _judge_of(case: Case, probe: str | None) -> Judge:
    """Through a chain of matrix products, as in Muon, the derived bound can outgrow the step
    itself, and would then let any step pass. Such a step gets a sampled bound."""
    judge = Judge(case, probe)
    if not (isinstance(case.function, OwnUpdate) and case.function.multiplies_matrices):
        return judge
    value = judge.expected(VALUE)
    if peak(value.worst) <= COARSE_SHARE * peak(value.reference - case.inputs[0]):
        return judge
    return Judge(replace(case, deep=True), probe)


def _check_rows(
    program: Program, findings: Findings, node: Node, step: Step, outputs: dict[str, str], rows: Any
) -> None:
    record = program.record
    weight, gradient = record.tensor(node.identifier)[rows], record.tensor(step.grad)[rows]
    state = {name: record.tensor(key)[rows] for name, key in step.state.items()}
    try:
        with reference_settings():
            line = program.optimizers[node.identifier]
            update, references = _torch_step(line, step, weight, gradient, state)
    except Exception as error:
        raise CannotCheckError(
            f"the optimizer of {node.name!r} does not run ({describe(error)})"
        ) from error
    zeros = torch.zeros_like(weight)
    inputs = (weight, gradient, *(state.get(name, zeros) for name in update.state_names))
    updated = tuple(range(2, len(inputs)))
    case = Case(update, inputs, (False,) * len(inputs), None, precision_of(weight.dtype), updated)
    targets = {"": VALUE} | {
        name: Target("state", 2 + i) for i, name in enumerate(update.state_names)
    }
    probe = ", ".join(f"{name} {value}" for name, value in step.overrides.items()) or None
    judge, site = _judge_of(case, probe), node.site._replace(op=update.kind)
    first_row = 0 if rows is ... else rows.start

    # The state first: it is the simpler formula, and the weight follows from it.
    for name in [*(each for each in outputs if each), ""]:
        subject = f"its new {name or 'value'}"
        if name not in targets or references.get(name) is None:
            findings.add(site, "optimizer", subject, mismatch("has no counterpart in torch.optim"))
            continue
        finding = judge.finding(targets[name], record.tensor(outputs[name])[rows], references[name])
        if first_row:
            row, *rest = finding.comparison.index
            moved = replace(finding.comparison, index=(row + first_row, *rest))
            finding = finding._replace(comparison=moved)
        key = None if first_row else outputs[name]
        findings.add(site, "optimizer", subject, finding, key=key, probe=probe)
