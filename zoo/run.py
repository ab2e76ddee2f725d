"""Plants faults in hand-written kernels, runs correct graphs too, and scores the checker."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from multiprocessing.pool import Pool
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.parts import PARTS, Part, outside_part
from zoo.scores import Blame, Graph, Outcome, missed_bars, score, table

if TYPE_CHECKING:
    from tinytensor_check import Failure

OURS = "tinytensor"


def finding_of(failure: Failure) -> str:
    """The cause, and of a sweep also the smallest sizes and what the failures have in common."""
    if failure.sizes is None:
        return failure.cause
    sizes = " ".join(f"{name}={x}" for name, x in failure.sizes.items())
    return ", ".join(filter(None, [failure.cause, f"at {sizes}", failure.condition]))


def judge(part: Part, seed: int, keep: Path | None, graph: Graph) -> dict[str, Outcome]:
    """Writes a graph's test, and has every rule judge it. None of them is told the answer."""
    from tinytensor_check import check_script

    from zoo.end_to_end import first_differences

    with tempfile.TemporaryDirectory() as temporary:
        script = (keep or Path(temporary)) / f"{graph.name}.py"
        part.run("write", graph.name, str(seed), str(script.parent))
        verdict = check_script(script)
        differences = first_differences(script) if part.end_to_end else {}
    blames = [Blame(each.op, each.phase, finding_of(each)) for each in verdict.failures]
    warnings = [each.kind for each in verdict.warnings]
    error = str(verdict.error) if verdict.exit_status == 2 else None
    outcomes = {OURS: Outcome(graph, blames, warnings, error)}
    for rule, pair in differences.items():
        # A gradient has several consumers, and the rule gets the credit if any is the culprit.
        blames = (
            [Blame(graph.op if graph.op in pair.ops else "another", pair.phase)] if pair else []
        )
        outcomes[rule] = Outcome(graph, blames)
    return outcomes


def remark(part: Part, outcome: Outcome) -> str:
    """The checker's answer for one graph, marked if it is not the one expected."""
    graph, blames = outcome.graph, outcome.blames
    if not blames and outcome.error is not None:
        return f"{'MISSED' if graph.op else 'FALSE ALARM'}: could not check: {outcome.error}"
    if not blames:
        return "MISSED" if graph.op else "passed"
    if not outcome.located or outcome.blames_innocent:
        blamed = ", ".join(dict.fromkeys(f"{each.op} {each.phase}" for each in blames))
        return f"{'WRONG OP' if graph.op else 'FALSE ALARM'}: {blamed}"
    if outcome.wrong_cause and not part.free_text:
        found = "; ".join(dict.fromkeys(each.cause for each in blames))
        return f"WRONG CAUSE: {found} (it is {graph.cause})"
    found = blames[0].cause
    return found if found.startswith(tuple(graph.causes)) else f"{found} (it is {graph.cause})"


def run_part(
    part: Part, graphs: Sequence[Graph], options: argparse.Namespace, pool: Pool
) -> list[str]:
    """Prints a line for each graph and then the scores. Returns the bars that were missed."""
    print(f"Part: {part.name}\n", flush=True)
    results = []
    for result in pool.imap(partial(judge, part, options.seed, options.keep), graphs):
        results.append(result)
        print(f"{result[OURS].graph.name:60} {remark(part, result[OURS])}", flush=True)

    scores = {rule: score([each[rule] for each in results]) for rule in results[0]}
    print(f"\n{table(scores, causes=not part.free_text)}\n")
    correct = [each[OURS] for each in results if not each[OURS].graph.op]
    warned = Counter(name for each in correct for name in set(each.warnings))
    if warned:
        counts = ", ".join(f"{count} {name}" for name, count in warned.items())
        print(f"Correct graphs with a warning: {counts}\n")
    return list(missed_bars(scores[OURS], part.quick_bars if options.quick else part.bars))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run zoo", description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="NAME", help="only these; * is a wildcard")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--part", choices=PARTS, help="only this part")
    which.add_argument("--program", type=Path, help="only the graphs of a program of your own")
    parser.add_argument("--quick", action="store_true", help="run a subset, as CI does")
    parser.add_argument("--seed", type=int, default=0, help="draw other data, and another subset")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the scripts there")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    parts = [each for each in PARTS.values() if options.part in (None, each.name)]
    patterns = options.patterns or ["*"]
    problems: list[str] = []
    chosen = {}
    for part in [outside_part(options.program)] if options.program else parts:
        graphs = part.graphs()
        problems += (f"{part.name}: {each}" for each in part.thin_spots(graphs))
        graphs = [each for each in graphs if any(fnmatchcase(each.name, one) for one in patterns)]
        if graphs:
            chosen[part] = part.quick(graphs, options.seed) if options.quick else graphs
    if not chosen:
        print("no graph has such a name", file=sys.stderr)
        return 2

    os.environ["OMP_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for part, graphs in chosen.items():
            problems += (f"{part.name}: {each}" for each in run_part(part, graphs, options, pool))
    for problem in problems:
        print(f"missed in {problem}")
    print("ZOO FAILED" if problems else "ZOO PASSED")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
