"""Checks one script: leaves, each op alone, sums of gradients, the step, and then end to end."""

from __future__ import annotations

import ast
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from ..._causes import explain
from ..._errors import CannotCheckError, describe
from ..._judge.compare import agree, compare, mismatch
from ..._judge.findings import Findings
from ..._progress import counted_off
from ..._results import NodeSummary
from ..._rounding.case import reference_settings
from ..._rounding.expected import exactly
from .drift import Replay
from .gaps import require_a_graph, require_proof, warn_of_gaps
from .ops import OpCheck
from .optimizer import check_step
from .program import Program, load, names_in
from .record import Node, checksum
from .stored_gradients import check_stored_gradients
from .sums import check_sum
from .sweep import SweepCheck
from .views import passes_as_view, window_of


def check(findings: Findings, *, allow_non_finite: bool) -> None:
    """Checks the verdict's script, or raises CannotCheckError."""
    program = load(findings.verdict.script)
    record = program.record
    findings.start(
        NodeSummary(node.name, name, node.op, *record.layout(name), tuple(node.recorded.inputs))
        for name, node in record.nodes.items()
    )
    findings.verdict.counts.rebuilt = record.rebuilt
    require_a_graph(program)
    if record.sweep is not None:
        with reference_settings():
            SweepCheck(program, findings, record.sweep).run()
        require_proof(program, findings, allow_non_finite=True)
        return
    with reference_settings():
        _Checker(program, findings).check_everything()
    findings.finish()
    explain(findings)
    require_proof(program, findings, allow_non_finite=allow_non_finite)


class _Checker:
    def __init__(self, program: Program, findings: Findings) -> None:
        self._program = program
        self._record = program.record
        self._findings = findings
        self._checks: dict[str, OpCheck] = {}
        self._views: set[str] = set()  # the nodes whose line only views their input
        self._shares: defaultdict[str, list[str]] = defaultdict(list)  # keys, by receiver
        self._share_bounds: defaultdict[str, float] = defaultdict(float)

    def check_everything(self) -> None:
        nodes = self._record.nodes.values()
        for node in counted_off("checking each op", nodes):
            if node.identifier not in self._program.definitions:
                continue
            if node.is_leaf:
                self._check_leaf(node)
            else:
                self._check_op(node)
        self._check_seed()
        for node in counted_off("checking sums and steps", nodes):
            self._check_gradient(node)
            for step in node.steps:
                check_step(self._program, self._findings, node, step)
        check_stored_gradients(self._program, self._findings, self._share_bounds)
        self._run_other_lines()
        complete = warn_of_gaps(self._program, self._findings)
        complete = complete and not any(node.rerun for node in nodes)
        if complete and not self._findings.verdict.failures:
            Replay(self._program, self._findings, self._checks, self._views).measure()

    def _check_leaf(self, node: Node) -> None:
        name, value = node.identifier, self._record.value(node.identifier)
        if checksum(value) != node.checksum:
            changed = mismatch("is not what generate_test wrote: the record has been changed")
            self._findings.add(node.site, "record", "its value", changed)
        requires_grad = self._program.plain_leaves.get(name)
        if requires_grad is None:
            edited = self._evaluate(self._program.definitions[name])
            requires_grad = edited.requires_grad
            comparison = compare(value, exactly(edited.detach()))
            self._findings.add(node.site, "forward", "its value", comparison, key=name)
        if requires_grad != node.requires_grad:
            problem = mismatch(f"is {node.requires_grad} in C++, but not in the script")
            self._findings.add(node.site, "backward", "requires_grad", problem)

    def _check_op(self, node: Node) -> None:
        check = self._checks[node.identifier] = OpCheck(self._program, self._findings, node)
        self._findings.summaries[node.identifier].source = check.expression.source
        if window := window_of(self._program, node, check.expression):
            self._views.add(node.identifier)
        if not (window and passes_as_view(self._program, self._findings, node, window)):
            check.check_recorded()
        check.check_probes()
        for name, key in node.recorded.shares.items():
            self._shares[name].append(key)
            self._share_bounds[name] += check.share_bounds.get(name, 0.0)

    def _check_seed(self) -> None:
        root, call = self._record.root, self._program.backward
        if root.recorded.grad is None or ("grad", root.identifier) not in self._program.asserted:
            return
        if call is None:
            raise CannotCheckError("the script asserts gradients, but no line calls backward()")
        seed = self._record.tensor(root.recorded.grad)
        given = [*call.args, *(each.value for each in call.keywords if each.arg == "gradient")]
        wanted = self._evaluate(given[0]) if given else torch.ones_like(seed)
        if not agree(wanted, seed):
            problem = mismatch("is not the one that the script gives to backward()")
            self._findings.add(root.site, "backward", "its own gradient", problem)

    def _check_gradient(self, node: Node) -> None:
        name, key, asserted = node.identifier, node.recorded.grad, self._program.asserted
        shares = self._shares[name]
        if ("grad", name) in asserted and shares and shares != [key]:
            self._share_bounds[name] += check_sum(self._record, self._findings, node, shares)

    def _variables(self, tree: ast.AST) -> dict[str, Any]:
        """The script's globals, and the recorded value and gradient of each node in `tree`."""
        variables = dict(self._program.namespace)
        for name in names_in(tree):
            if name in self._program.definitions:
                variables[name] = self._record.leaf(name)
                variables[name].grad = self._record.grad(name)
        return variables

    def _evaluate(self, tree: ast.expr) -> Tensor:
        try:
            return torch.as_tensor(eval(self._program.compile(tree), self._variables(tree)))
        except Exception as error:
            raise CannotCheckError(
                f"line {tree.lineno} does not run ({describe(error)})"
            ) from error

    def _run_other_lines(self) -> None:
        for statement in self._program.others:
            # `python -O` must not switch the asserts off.
            code = compile(ast.Module([statement], []), str(self._program.path), "exec", optimize=0)
            try:
                exec(code, self._variables(statement))
            except AssertionError:
                names = [name for name in names_in(statement) if name in self._record.nodes]
                node = self._record.nodes[names[0]] if names else self._record.root
                problem = mismatch(f"does not hold: {ast.unparse(statement)}")
                self._findings.add(node.site, "assert", f"line {statement.lineno}", problem)
            except (Exception, SystemExit) as error:
                message = f"line {statement.lineno} does not run ({describe(error)})"
                raise CannotCheckError(message) from error
