"""Checks one op alone: on its recorded inputs and gradient, and on its probes."""

from __future__ import annotations

from dataclasses import replace

import torch

from ..._errors import CannotCheckError, describe
from ..._judge.compare import mismatch, type_name
from ..._judge.finding import Judge
from ..._judge.findings import Findings
from ..._results import Comparison, Phase
from ..._rounding.case import VALUE, Case, Target, reference_settings
from ..._rounding.evaluate import Evaluation
from ..._rounding.precision import precision_of
from .program import Expression, Program
from .record import Node, Run


def case_of(program: Program, node: Node, expression: Expression, run: Run) -> Case:
    """The op's line with the tensors of one run."""
    record = program.record
    inputs = tuple(record.tensor(run.inputs.get(name, name)) for name in expression.names)
    result_type = record.tensor(run.value).dtype
    types = {each.dtype for each in inputs} | {result_type}
    double = {each for each in types if each.is_floating_point} == {torch.float64}
    if node.op == "recurrence" and node.identifier not in program.custom:
        keys = {"recorded_states": run.value, "recorded_share": run.shares.get(expression.names[0])}
        recorded = {name: record.tensor(key) for name, key in keys.items() if key is not None}
        expression = replace(expression, recorded=recorded)
    return Case(
        expression,
        inputs,
        tuple(record.nodes[name].requires_grad for name in expression.names),
        None if run.grad is None else record.tensor(run.grad),
        precision_of(torch.float64 if double else torch.float32, node.declared),
        tuple(index for index, name in enumerate(expression.names) if name in run.after),
        result_type=result_type,
    )


class OpCheck:
    """The checks of one node. Afterwards it tells the end-to-end pass what it learnt."""

    def __init__(self, program: Program, findings: Findings, node: Node) -> None:
        self.node = node
        self.expression = program.expression(node.identifier)
        self.kinked = False
        self.narrowed = False
        self.value_bound = 0.0
        self.share_bounds: dict[str, float] = {}
        self._program = program
        self._record = program.record
        self._findings = findings

    def check_recorded(self) -> None:
        """Judges what training really computed."""
        node = self.node
        run = replace(node.probes[0], probe=None) if node.rerun else node.recorded
        if node.rerun:
            self._findings.note(
                f"what {node.op} updates was not kept, so it was run again on what that holds now"
            )
        case = case_of(self._program, node, self.expression, run)
        try:
            judge = Judge(case)
        except (Exception, SystemExit) as error:
            raise CannotCheckError(
                f"the PyTorch expression of op {node.op!r}, for node {node.name!r}, does not run: "
                f"{self.expression.source} ({describe(error)})"
            ) from error
        evaluation = judge.evaluation
        self.kinked, self.narrowed = evaluation.kinked, evaluation.narrowed
        self.judge_run(judge, run)
        if node.declared:
            self._findings.note(f"{node.op} declares {node.declared.describe()}")
        self.check_type(judge)
        if evaluation.has_gradient and not node.requires_grad:
            cut = mismatch("cuts the graph, but PyTorch can differentiate it")
            self._findings.add(node.site, "backward", "the op", cut)

    def check_probes(self) -> None:
        """Judges the same op on random inputs."""
        for probe in self.node.probes[self.node.rerun :]:
            case = case_of(self._program, self.node, self.expression, probe)
            try:
                judge = Judge(case, probe.probe)
            except Exception:  # random inputs may be outside the reference's domain
                continue
            if not judge.is_in_domain:
                continue
            self.judge_run(judge, probe)
            self._findings.verdict.counts.probes += 1

    def check_type(self, judge: Judge) -> None:
        """Fails the node if its result has another type than PyTorch's."""
        if problem := self._type_problem(judge.case, judge.evaluation):
            self._findings.add(self.node.site, "forward", "its value", mismatch(problem))

    def judge_run(self, judge: Judge, run: Run) -> None:
        """Files a finding for each tensor that the run gave."""
        asserted, identifier = self._program.asserted, self.node.identifier
        case, evaluation, result = judge.case, judge.evaluation, self.node.result

        def file(phase: Phase, subject: str, key: str, target: Target) -> float:
            finding = judge.finding(target, self._record.tensor(key))
            self._findings.add(self.node.site, phase, subject, finding, key=key, probe=run.probe)
            self._findings.sight.add(
                self.node.site, phase, subject, judge, target, finding.comparison
            )
            return torch.inf if finding.comparison.unchecked else finding.comparison.widest_bound

        only_updates = run.after and self._record.layout(run.value)[0] == (0,)
        if ("value", identifier) in asserted and not only_updates:
            subject = "its value" if result is None else f"its result {result}"
            bound = file("forward", subject, run.value, VALUE)
            self.value_bound = self.value_bound if run.probe else bound
        for index, name in enumerate(self.expression.names):
            label = repr(self._record.nodes[name].name)
            if index in evaluation.states and ("after", identifier, name) in asserted:
                file("state", f"the new value of {label}", run.after[name], Target("state", index))
            if run.grad is None or ("grad", name) not in asserted:
                continue
            subject = f"its gradient for {label}"
            subject += "" if result is None else f" from result {result}"
            if problem := self._share_problem(case, run, evaluation, index):
                self._findings.add(self.node.site, "backward", subject, problem, probe=run.probe)
            elif name in run.shares and case.upstream is not None:
                if case.upstream.shape != evaluation.value.reference.shape:
                    continue  # the value's shape is what is wrong
                bound = file("backward", subject, run.shares[name], Target("gradient", index))
                if run.probe is None:
                    self.share_bounds[name] = bound

    def _share_problem(
        self, case: Case, run: Run, evaluation: Evaluation, index: int
    ) -> Comparison | None:
        key = run.shares.get(self.expression.names[index])
        if key is None:
            return mismatch("is missing") if index in evaluation.gradients else None
        got, wanted = self._record.layout(key)[1], type_name(case.inputs[index].dtype)
        return None if got == wanted else mismatch(f"has type {got}, but the input is {wanted}")

    def _type_problem(self, case: Case, evaluation: Evaluation) -> str | None:
        """The reference is all float64, so a change of type needs a run in the recorded types."""
        got = self._record.tensor(self.node.identifier).dtype
        given = {each.dtype for each in case.inputs if each.is_floating_point()}
        names_a_type = evaluation.narrowed or {"double", "float64"} & {
            *self.expression.code.co_names
        }
        if not got.is_floating_point or (given <= {got} and not names_a_type):
            return None
        try:
            with reference_settings(torch.float32):
                wanted = self.expression(*(each.clone() for each in case.inputs)).dtype
        except RuntimeError:  # a preamble's float64 constants may not mix with float32
            return None
        # A kernel rounds to its own result's type, whichever type PyTorch would have picked.
        is_rounded = wanted.is_floating_point and 2 in (wanted.itemsize, got.itemsize)
        if wanted == got or (is_rounded and self.node.identifier in self._program.custom):
            return None
        return f"has type {type_name(got)}, but PyTorch gives {type_name(wanted)}"
