"""Scores `tinytensor-check diff model.gguf` on every correct and every faulty file: ./run gguf.

Beside it stands the rule that a conversion is right if its logits' normalised mean squared error
is below 1e-2.
"""

import argparse
import itertools
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

from gguf_faults import FAULTS
from gguf_files import FORMATS, MODELS, diff, save_model, some_tokens

FAULT_FORMATS = ["F16", "Q8_0", "Q4_0"]
RUNS = list(itertools.product(["on", "off"], [8, 100]))  # flash attention, and tokens


class Workshop:
    """Makes each model once, in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        self.model = cache(lambda name: save_model(name, folder / name))
        self.correct = cache(
            lambda name, form: self.model(name).write(folder / f"{name}.{form}.gguf", form)
        )

    def check_correct(self, name, form, flash, tokens):
        options = "--flash-attention", flash, *some_tokens(tokens)
        return diff(self.correct(name, form), self.folder / name, *options)

    def check_faulty(self, name, form):
        fault = FAULTS[name]
        conversion = self.model(fault.model).copy()
        fault.plant(conversion)
        path = conversion.write(self.folder / "faulty.gguf", form)
        return diff(path, conversion.folder, *(some_tokens(fault.tokens) if fault.tokens else ()))


def grades(name, report):
    """Whether the fault was caught, blamed on the right module first, and given the right cause."""
    fault, caught = FAULTS[name], report["status"] == 1
    first = report["failures"][0] if caught else {"node": "", "cause": ""}
    is_explained = all(word in first["cause"] for word in fault.words)
    return caught, first["node"].startswith(fault.node), is_explained


def passes_rule(report):
    """None if llama.cpp gave no logits."""
    return float(report["costs"][-1]["result"]) ** 2 < 1e-2 if report["costs"] else None


def _show(label, report):
    first = [
        f"{each['node']}: {each['cause']} ({each['message']})" for each in report["failures"][:1]
    ]
    warnings = [each["message"] for each in report["warnings"]]
    print(f"{label}: {report['verdict']}", *first, report["error"] or "", *warnings, flush=True)


def score_correct(workshop, names, formats):
    tally = Counter()
    for name, form, (flash, tokens) in itertools.product(names, formats, RUNS):
        report = workshop.check_correct(name, form, flash, tokens)
        if report["status"] or report["warnings"]:
            _show(f"{name} {form}, flash {flash}, {tokens} tokens", report)
        tally.update(runs=1, ours=report["status"] == 0, rule=bool(passes_rule(report)))
    print(
        f"{tally['runs']} runs of correct files: {tally['ours']} pass; "
        f"the 1e-2 rule passes {tally['rule']}"
    )
    return tally["ours"] == tally["runs"]


def score_faults(workshop, names, formats):
    is_good = True
    for form in formats:
        tally = Counter()
        for name in names:
            report = workshop.check_faulty(name, form)
            caught, placed, explained = grades(name, report)
            if not (placed and explained):
                _show(f"{name} {form}", report)
            rule = passes_rule(report)
            tally.update(
                caught=caught,
                placed=placed,
                explained=explained,
                ran=rule is not None,
                rule=rule is False,
            )
        print(
            f"{len(names)} faults in {form}: {tally['caught']} caught, {tally['placed']} at the "
            f"right module, {tally['explained']} with the cause; of the {tally['ran']} that "
            f"llama.cpp runs, the 1e-2 rule catches {tally['rule']}"
        )
        is_good &= tally["caught"] == len(names)
        is_good &= tally["placed"] >= 0.95 * len(names) and tally["explained"] >= 0.85 * len(names)
    return is_good


def main():
    parser = argparse.ArgumentParser(prog="./run gguf", description=__doc__)
    parser.add_argument("names", nargs="*", help="only these models and faults")
    parser.add_argument("--format", action="append", help="only this format")
    options = parser.parse_args()
    if unknown := set(options.names) - {*MODELS, *FAULTS}:
        parser.error(f"there is no model or fault {min(unknown)}")
    models, faults = (
        [x for x in each if x in (options.names or each)] for each in (MODELS, FAULTS)
    )
    with tempfile.TemporaryDirectory() as folder:
        workshop = Workshop(Path(folder))
        correct = not models or score_correct(workshop, models, options.format or FORMATS)
        faulty = not faults or score_faults(workshop, faults, options.format or FAULT_FORMATS)
    return 0 if correct and faulty else 1


if __name__ == "__main__":
    sys.exit(main())
