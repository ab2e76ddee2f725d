"""The options of `tinytensor-check diff`, and the way in to its code, which may be absent."""

from __future__ import annotations

import argparse
import math
from importlib.util import find_spec
from pathlib import Path

from ._report.text import as_text
from ._results import PRECISIONS, Verdict

LEFT_OUT = (
    "the copy of the checker that generate_test writes cannot compare models; "
    "run `pip install './python[onnx]'` in tinytensor's sources, and use that from another folder"
)


def has_diff() -> bool:
    """Whether this is the whole package."""
    return find_spec(f"{__package__}._diff") is not None


def _share(text: str) -> float:
    value = float(text)
    if not (math.isfinite(value) and 0 < value < 1):
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return value


def _tokens(text: str) -> list[int]:
    try:
        return [int(each) for each in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of ids, such as 1,2,3") from None


def _add_language_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("with --hf")
    text = group.add_mutually_exclusive_group()
    text.add_argument("--prompt", metavar="TEXT", help="what to run (default: a short text)")
    text.add_argument("--tokens", type=_tokens, metavar="1,2,3", help="the same, as token ids")
    group.add_argument(
        "--llama-cpp",
        type=Path,
        metavar="PREFIX",
        help="holds llama.cpp's include/ and lib/ (default: the one on the PATH)",
    )
    group.add_argument(
        "--flash-attention", choices=("auto", "on", "off"), default="auto", help="in llama.cpp"
    )
    group.add_argument(
        "--trust-remote-code", action="store_true", help="run the code that comes with the model"
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds those that `check` does not have."""
    parser.add_argument(
        "trace",
        type=Path,
        metavar="TRACE",
        help="a trace.h file, a folder of .npy files, a safetensors file or record, a log, "
        "or a GGUF file",
    )
    model = parser.add_mutually_exclusive_group(required=True)
    model.add_argument("--onnx", type=Path, metavar="MODEL", help="the reference, as an ONNX file")
    model.add_argument(
        "--torch",
        metavar="FILE.py:FUNCTION",
        help="returns a module, and may add its optimizer and scheduler",
    )
    model.add_argument("--hf", metavar="FOLDER_OR_NAME", help="a Hugging Face language model")
    _add_language_options(parser)
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE.npy",
        help="an input of the model, if the trace lacks it",
    )
    parser.add_argument(
        "--precision", choices=PRECISIONS, help="the engine's arithmetic (default: what it stores)"
    )
    parser.add_argument(
        "--accumulator", choices=PRECISIONS, help="the format of its sums (default: float32)"
    )
    parser.add_argument(
        "--tolerance",
        type=_share,
        metavar="SHARE",
        help="the relative error allowed in summaries (default: 0.001) and across several layers",
    )
    parser.add_argument(
        "--decode", action="store_true", help="the trace's steps continue one sequence of tokens"
    )
    parser.add_argument("--step", type=int, metavar="N", help="check only this step of the trace")
    parser.add_argument(
        "--own-parameters",
        action="store_true",
        help="do not give the module the trace's parameters",
    )


def run(options: argparse.Namespace) -> Verdict:
    """What stops the check is in the verdict's error."""
    if has_diff():
        from ._diff import run_diff

        return run_diff(options)
    verdict = Verdict(options.trace, error=LEFT_OUT)
    verdict.report = as_text(verdict)
    return verdict
