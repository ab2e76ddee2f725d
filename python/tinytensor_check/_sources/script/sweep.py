"""Checks every run of a sweep, and reports each kind of failure once, at its smallest sizes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ..._causes import diagnose
from ..._errors import CannotCheckError, describe
from ..._judge.compare import mismatch
from ..._judge.finding import Judge
from ..._judge.findings import Findings
from ..._judge.probes import UNUSED
from ..._progress import counted_off
from ..._results import Failure, Phase, Verdict
from .conditions import Trial, common_to
from .ops import OpCheck, case_of
from .program import Program
from .record import Node, Run
from .sweep_cases import Sweep, SweptCase, SweptRun

WRONG_VALUE = "wrong value"
PHASES: tuple[Phase, ...] = ("forward", "state", "backward")
# A cause needs enough wrong numbers to be told from others, and takes hundreds of runs to find.
ELEMENTS_FOR_A_CAUSE = 2000
# Fewer failing cases could share their strides or their history by chance.
FEWEST_FOR_A_SETTING = 10
AFTER_OTHERS = "only after a call on other inputs"
UNSTEADY = "on some runs of the same inputs, and not on others"


class Place(NamedTuple):
    """A run, by its position among the cases and among that one's runs."""

    case: int
    run: int


def _run_of(node: Node, case: SweptCase, swept: SweptRun) -> Run | None:
    """What a run gave for the node of one result. The first result answers for the updates."""
    result, names = node.result or 0, list(node.recorded.inputs)
    if (value := swept.values[result]) is None:
        return None

    def by_input(keys: list[str | None]) -> dict[str, str]:
        return {name: key for name, key in zip(names, keys, strict=True) if key is not None}

    after = by_input(swept.after) if result == 0 else {}
    inputs, shares = dict(zip(names, case.inputs, strict=True)), by_input(swept.shares[result])
    return Run(inputs, value, swept.grads[result], shares, after, case.probe)


class SweepCheck:
    """Judges with the same bound as any other call of the op gets."""

    def __init__(self, program: Program, findings: Findings, sweep: Sweep) -> None:
        self._program, self._findings = program, findings
        self._sweep, self._cases = sweep, sweep.cases
        self._nodes = [node for node in program.record.nodes.values() if not node.is_leaf]
        self._judged: defaultdict[Phase, set[Place]] = defaultdict(set)
        self._failed: defaultdict[tuple[Phase, str], dict[Place, Node]] = defaultdict(dict)
        self._unjudged: list[str] = []

    def run(self) -> None:
        """Raises CannotCheckError if PyTorch could not run a case."""
        findings, program = self._findings, self._program
        for name, node in program.record.nodes.items():
            if name not in program.definitions:
                raise CannotCheckError(f"the script has no line for {name}")
            program.asserted |= {
                ("value", name),
                *(("after", name, x) for x in node.recorded.inputs),
            }
            program.asserted |= {("grad", name)} if node.requires_grad else set()
        for node in self._nodes:
            findings.summaries[node.identifier].source = program.expression(node.identifier).source
            if node.declared:
                findings.note(f"{node.op} declares {node.declared.describe()}")
        for index in counted_off("checking each case", range(len(self._cases))):
            self._check_case(index)
        for phase, kind in sorted(self._failed, key=self._urgency):
            self._report(phase, kind)
        self._summarise()
        if self._unjudged:
            raise CannotCheckError(self._unjudged[0])

    @staticmethod
    def _urgency(group: tuple[Phase, str]) -> tuple[int, bool]:
        return PHASES.index(group[0]), group[1] == WRONG_VALUE

    def _check_case(self, index: int) -> None:
        case = self._cases[index]
        for node in self._nodes:
            self._check_values(index, node)
        # A kernel may refuse a NaN in elements that turn out to be used.
        if case.fault is None or case.probe == UNUSED:
            return
        if case.probe and case.fault.kind == "exception":
            message = f"on a probe ({case.probe}), which was left out, it {case.fault.text}"
            self._findings.warn("refused-probe", self._nodes[0].name, message)
        else:
            phase: Phase = "backward" if case.fault.phase == "backward" else "forward"
            self._failed[phase, case.fault.kind][Place(index, len(case.runs) - 1)] = self._nodes[0]

    def _check_values(self, index: int, node: Node) -> None:
        """Most runs give the same bits, and are judged once."""
        case = self._cases[index]
        judges: dict[str | None, Judge | None] = {}
        outcomes: dict[tuple[str | None, ...], list[Phase]] = {}
        for place, swept in enumerate(case.runs):
            if (run := _run_of(node, case, swept)) is None:
                continue
            if run.grad not in judges:
                judges[run.grad] = self._judge_of(case, node, run)
            if (judge := judges[run.grad]) is None:
                continue
            if (keys := tuple(run.keys())) not in outcomes:
                found = self._findings_of(case, node, judge, run, counted=not outcomes)
                outcomes[keys] = [each.phase for each in found.verdict.failures]
            for phase in PHASES[: 2 if run.grad is None else 3]:
                self._judged[phase].add(Place(index, place))
            for phase in outcomes[keys]:
                self._failed[phase, WRONG_VALUE].setdefault(Place(index, place), node)

    def _judge_of(self, case: SweptCase, node: Node, run: Run) -> Judge | None:
        expression = self._program.expression(node.identifier)
        try:
            judge = Judge(case_of(self._program, node, expression, run), case.probe)
        except (Exception, SystemExit) as error:
            if case.probe is None:  # special values may be outside the reference's domain
                self._unjudged.append(
                    f"the PyTorch expression of op {node.op!r} does not run at {case.label}: "
                    f"{expression.source} ({describe(error)})"
                )
            return None
        return judge if judge.is_in_domain else None

    def _findings_of(
        self, case: SweptCase, node: Node, judge: Judge, run: Run, *, counted: bool = False
    ) -> Findings:
        """Those of one run alone. The table, the warnings and the counts are the whole check's."""
        whole = self._findings
        own = Findings(Verdict(whole.verdict.script))
        own.summaries, own.sight = whole.summaries, whole.sight
        if counted:
            own.verdict.counts = whole.verdict.counts
            own.verdict.counts.probes += case.probe is not None
        check = OpCheck(self._program, own, node)
        check.judge_run(judge, run)
        if case is self._cases[0]:
            check.check_type(judge)
        for notice in own.verdict.warnings:
            where = f"at {case.label}, " if notice.kind == "suspect" else ""
            whole.warn(notice.kind, notice.node, where + notice.message)
        return own

    def _again(self, place: Place, node: Node, phase: Phase) -> tuple[Failure, Findings]:
        case = self._cases[place.case]
        run = _run_of(node, case, case.runs[place.run])
        assert run is not None
        judge = self._judge_of(case, node, run)
        assert judge is not None
        found = self._findings_of(case, node, judge, run)
        return next(each for each in found.verdict.failures if each.phase == phase), found

    def _report(self, phase: Phase, kind: str) -> None:
        failed, findings = self._failed[phase, kind], self._findings
        smallest = min(failed, key=lambda place: (self._cases[place.case].size, place))
        case, node = self._cases[smallest.case], failed[smallest]
        condition = self._condition(phase, kind)
        if kind == WRONG_VALUE:
            failure, found = self._again(smallest, node, phase)
            if self._is_doubtful(failure, failed):
                findings.warn("suspect", node.name, f"at {case.label}, {failure.message}")
                return
            if failure in found.evidence:
                findings.evidence[failure] = found.evidence[failure]
                # No formula explains a race or what an earlier call left, though one may fit.
                if condition not in (AFTER_OTHERS, UNSTEADY):
                    self._explain(failure, failed)
        else:
            assert case.fault is not None
            probe = f"on a probe ({case.probe}), " if case.probe else ""
            failure = Failure(
                node.name, node.op, phase, f"{probe}the kernel {case.fault.text}", kind
            )
            failure.identifier, failure.comparison = node.identifier, mismatch(failure.message)
            findings.mark(node.identifier, phase, failure.comparison)
        # A read past the end is caught by lying at the end of a page, whatever the alignment.
        remarks = case.runs[smallest.run].setting.describe() if case.runs else ()
        shown = [x for x in remarks if kind != "stray access" or "aligned" not in x]
        failure.sizes, failure.condition = case.numbers, condition
        where = f"at {case.label}" + (f" ({'; '.join(shown)})" if shown else "")
        count = len({place.case for place in failed})
        tally = f"{count} of {len(self._cases)} cases fail so"
        tally += f": {failure.condition}" if failure.condition else ""
        failure.message = f"{where}, {failure.message}. {tally}"
        findings.verdict.failures.append(failure)

    def _is_doubtful(self, failure: Failure, failed: dict[Place, Node]) -> bool:
        """A sampled bound can be too tight for unlucky data, which many cases are sure to hold."""
        worst = failure.comparison
        if worst is None or not worst.fallback or not math.isfinite(worst.ratio):
            return False
        is_rare = 100 * len({place.case for place in failed}) <= len(self._cases)
        return is_rare and worst.got != 0 and math.isclose(worst.got, worst.reference, rel_tol=0.01)

    def _explain(self, failure: Failure, failed: dict[Place, Node]) -> None:
        def distance(place: Place) -> tuple[bool, float, Place]:
            case = self._cases[place.case]
            shapes = [self._program.record.layout(key)[0] for key in case.inputs]
            elements = max(sum(map(math.prod, shapes)), 1)
            is_flat = any(1 in shape[-2:] for shape in shapes)
            far = abs(math.log(elements / ELEMENTS_FOR_A_CAUSE)) + 2 * is_flat
            return case.probe is not None, far, place

        place = min(failed, key=distance)
        other, found = self._again(place, failed[place], failure.phase)
        if other in found.evidence:
            failure.cause, detail = diagnose(found.evidence[other][0], failure.phase)
            failure.detail = f"At {self._cases[place.case].label}: {detail}"
        # The gaps of a strided input hold the same poison as a new output.
        is_strided = self._cases[place.case].runs[place.run].setting.strides
        if is_strided and "uninitialised" in failure.cause:
            failure.cause = "unknown"

    def _trials(self, phase: Phase, kind: str) -> Iterator[Trial]:
        """The ordinary runs that could have failed in this way."""
        failed = self._failed[phase, kind]
        for index, case in enumerate(self._cases):
            for position, run in enumerate(case.runs if case.probe is None else ()):
                place = Place(index, position)
                ended_early = case.fault is not None and position == len(case.runs) - 1
                passed = place in self._judged[phase] if kind == WRONG_VALUE else not ended_early
                if place in failed or (passed and not run.setting.interlude):
                    yield Trial(index, case.numbers, place in failed, run.setting)

    def _condition(self, phase: Phase, kind: str) -> str:
        """What holds of every run that was made, or else nothing."""
        runs, steps = list(self._trials(phase, kind)), self._sweep.steps
        failing = {each.case for each in runs if each.failed}
        if not failing:
            kinds = dict.fromkeys(str(self._cases[x.case].probe) for x in self._failed[phase, kind])
            return f"only with special values ({'; '.join(kinds)})"
        if all(each.failed for each in runs):
            return "at every size"
        if found := common_to(runs, steps):
            return found
        settings = [each.setting for each in runs if each.failed and each.setting]
        is_steady = all(each.failed for each in runs if each.case in failing)
        if not is_steady and len(failing) >= FEWEST_FOR_A_SETTING:
            if strided := set.intersection(*(set(each.strides) for each in settings)):
                return f"only when input {min(strided)} is not contiguous"
            if all(each.strides for each in settings):
                return "only when an input is not contiguous"
            # Unusual layouts come late in a case, so only a plain call shows that history matters.
            has_plain = any(not any(each.describe()) for each in settings)
            if kind != "stray access" and has_plain and all(x.follows_others for x in settings):
                return AFTER_OTHERS
        if kind != "stray access":
            return "" if is_steady else UNSTEADY
        # Only some runs of a case lie so that a stray access shows.
        ended = {index for index, case in enumerate(self._cases) if case.fault} - failing
        tried = sorted({each.case for each in runs} - ended)
        cases = [Trial(index, self._cases[index].numbers, index in failing) for index in tried]
        if all(each.failed for each in cases):
            return "at every size"
        return common_to(cases, steps) or ""

    def _summarise(self) -> None:
        ranges = []
        for name in self._sweep.steps:
            values = [case.numbers[name] for case in self._cases if name in case.numbers]
            ranges.append(f", {name} from {min(values)} to {max(values)}")
        runs, node = sum(len(case.runs) for case in self._cases), self._nodes[0]
        self._findings.note(
            f"{node.op} was swept over {len(self._cases)} cases in {runs} runs{''.join(ranges)}"
        )
        if self._sweep.gaps:
            self._findings.warn(
                "unswept", node.name, "; ".join(self._sweep.gaps) + "; raise .effort"
            )
