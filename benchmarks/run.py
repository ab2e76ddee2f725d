"""Measures tinytensor beside PyTorch. Run nothing else meanwhile."""

from __future__ import annotations

import argparse
import platform
import re
import sys
from pathlib import Path

import torch

from benchmarks.builds import revision_build
from benchmarks.sections import FOLDER, Sections, Unavailable
from benchmarks.workloads import WORKLOADS
from scripts.shell import Failure

USUAL = [
    "speed",
    "avx2",
    "autocast",
    "latency",
    "memory",
    "inference",
    "decode",
    "ranks",
    "compile",
]
OTHERS = ["ops", "shapes", "published", "plain", "sharing", "check", "loops", "lora"]
AGAINST = ["compile", "modes", "footprint"]
EVERY = list(dict.fromkeys([*USUAL, *AGAINST, *OTHERS]))


def processor() -> str:
    description = Path("/proc/cpuinfo")
    match = description.exists() and re.search(r"model name\s*: (.*)", description.read_text())
    return match[1] if match else platform.machine()


def parse_arguments() -> argparse.Namespace:
    rows = [f"  {name:<10} {getattr(Sections, name).__doc__}" for name in EVERY]
    parser = argparse.ArgumentParser(
        prog="./run bench",
        description=__doc__,
        epilog="\n".join([f"sections; the first {len(USUAL)} run by default:", *rows]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default all")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], metavar="N")
    parser.add_argument("--quick", action="store_true", help="short rounds; by default speed only")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the speed ratios as SVG")
    parser.add_argument(
        "--against",
        metavar="REVISION",
        help=f"also measure this git revision in {', '.join(AGAINST)}; by default only those",
    )
    chosen = parser.add_mutually_exclusive_group()
    chosen.add_argument("--only", nargs="+", choices=EVERY, metavar="SECTION")
    chosen.add_argument(
        "--ops", dest="only", action="store_const", const=["ops"], help="--only ops"
    )
    chosen.add_argument(
        "--all", dest="only", action="store_const", const=EVERY, help="every section"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"no workload is named {', '.join(unknown)}")
    if min(options.threads) < 1:
        parser.error("--threads must be at least 1")
    return options


def main() -> None:
    options = parse_arguments()
    names = options.workloads or list(WORKLOADS)
    FOLDER.mkdir(parents=True, exist_ok=True)
    against = [revision_build(options.against, FOLDER)] if options.against else []
    sections = Sections(names, options.threads, options.quick, options.chart, against)
    usual = ["speed"] if options.quick or options.workloads else USUAL
    chosen = options.only or (AGAINST if against else usual)
    print(f"{processor()}, PyTorch {torch.__version__}")
    for name in chosen:
        try:
            getattr(sections, name)()
        except Unavailable as reason:
            if len(chosen) == 1:
                raise
            print(f"\nSkipped {name}: {reason}")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"bench: {failure}")
