"""Says where a check proved little, and refuses one that proved nothing."""

from __future__ import annotations

from ..._errors import CannotCheckError
from ..._judge.findings import Findings
from .program import Program
from .record import Node, Record


def require_a_graph(program: Program) -> None:
    """A loss that no op made leaves nothing to check."""
    root = program.record.root
    if root.is_leaf:
        raise CannotCheckError(
            f"{root.name!r} has no graph; was it computed under a NoGradGuard, or from Tensors?"
        )


def require_proof(program: Program, findings: Findings, *, allow_non_finite: bool) -> None:
    """Raises CannotCheckError if the absence of failures would not mean that the graph is right."""
    if findings.verdict.failures:
        return
    if not allow_non_finite:
        _require_finite_root(program.record)
    if not findings.verdict.counts.tensors:
        raise CannotCheckError("the script asserts nothing")
    unchecked = _blind_custom_ops(program, findings) | program.record.unchecked_ops
    if unchecked:
        lines = (f"the custom op {op!r} is unchecked: {why}" for op, why in unchecked.items())
        raise CannotCheckError("\n".join(lines))


def _blind_custom_ops(program: Program, findings: Findings) -> dict[str, str]:
    """Why each is unchecked. The library's own ops are tested elsewhere, and only get a warning."""
    reasons: dict[str, str] = {}
    for site, phase, subject, is_zero in findings.sight.blind_spots():
        if site.identifier in program.custom:
            why = "is all zeros" if is_zero else "could be zeros, or 10% too large, and still pass"
            probed = site.op in findings.sight.probed_ops
            rest = "no probe does better" if probed else "no probe of it was judged"
            advice = "try other shapes or inputs"
            reasons.setdefault(site.op, f"{subject} {why}, and {rest}; {advice}")
        elif is_zero and phase == "backward" and not findings.sight.has_seen_a_gradient(site.op):
            message = f"{subject} is all zeros, so {site.op}'s backward proved little"
            findings.warn("zero-gradient", site.name, message)
    return reasons


def _require_finite_root(record: Record) -> None:
    node = record.root
    if record.value(node.identifier).isfinite().all():
        return
    # Following the loss back passes by infinities that did no harm, such as an attention mask's.
    while True:
        inputs = {name: record.value(name) for name in node.recorded.inputs}
        suspects = [name for name, value in inputs.items() if value.isnan().any()]
        suspects += [name for name, value in inputs.items() if value.isinf().any()]
        if not suspects:
            break
        node = record.nodes[suspects[0]]
    origin = f"op {node.op!r} made the first non-finite value, in node {node.name!r}"
    if node.is_leaf:
        origin = f"the leaf {node.name!r} holds the first non-finite value"
    raise CannotCheckError(
        f"{record.root.name!r} is not finite, though no op is at fault: {origin}; "
        "pass --allow-non-finite to accept that"
    )


def _source_of_non_finite_gradient(record: Record, leaf: Node) -> Node:
    """Follows NaNs and infinities towards the loss, to the op that was given none."""
    source = leaf
    for node in record.nodes.values():  # each consumer comes after its inputs
        share = node.recorded.shares.get(source.identifier)
        if share is not None and not record.tensor(share).isfinite().all():
            source = node
    return source


def _usual_asserts(node: Node) -> list[tuple[str, ...]]:
    """Those that generate_test writes for a node, as in `Program.asserted`."""
    name = node.identifier
    asserts: list[tuple[str, ...]] = [] if node.is_leaf else [("value", name)]
    asserts += [("after", name, state) for state in node.recorded.after]
    asserts += [] if node.recorded.grad is None else [("grad", name)]
    asserts += [] if node.stored_grad is None else [("stored_grad", name)]
    for step in node.steps:
        asserts += [("stepped", name), *(("stepped", name, state) for state in step.new_state)]
    return asserts


def warn_of_gaps(program: Program, findings: Findings) -> bool:
    """Returns whether every node still has its line and its asserts."""
    complete = True
    for name, node in program.record.nodes.items():
        if name not in program.definitions or not program.asserted.issuperset(_usual_asserts(node)):
            findings.warn("unasserted", node.name, "the script no longer checks it")
            complete = False
        if node.is_leaf and node.requires_grad:
            _warn_of_parameter(program, findings, node)
        for kind, error in node.refused_probes.items():
            if kind == "all":
                findings.note(f"{node.op} was not probed: {error}")
            else:
                message = f"{node.op} threw on a probe ({kind}), which was left out: {error}"
                findings.warn("refused-probe", node.name, message)
    return complete


def _warn_of_parameter(program: Program, findings: Findings, node: Node) -> None:
    record = program.record
    gradient = record.grad(node.identifier)
    if gradient is None:
        if record.value(record.root.identifier).is_floating_point():
            message = f"no gradient of {record.root.name!r} reaches it"
            findings.warn("unreached", node.name, message)
        return
    if gradient.numel() > 0 and not gradient.any():
        findings.warn("zero-gradient", node.name, "its gradient is all zeros, so it does not learn")
    elif not gradient.isfinite().all():
        source = _source_of_non_finite_gradient(record, node)
        origin = f"since the backward of {source.name!r} ({source.op})"
        findings.warn("non-finite", node.name, f"its gradient holds NaN or infinity, {origin}")
    if node.identifier in program.optimizers and not node.steps:
        findings.warn("no-step", node.name, "it has no grad() to step with; call backward() first")
