"""Compares a trace with a model: `compare`, and what `tinytensor-check diff` runs."""

from __future__ import annotations

import argparse
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ._api import conclude
from ._errors import CannotCheckError
from ._results import PRECISIONS, Verdict

if TYPE_CHECKING:
    import torch

    from ._judge.findings import Findings
    from ._sources.diff.check import Options as TraceOptions
    from ._sources.traces.trace import Trace


def compare(
    record: str | os.PathLike[str],
    module: torch.nn.Module,
    *,
    inputs: Mapping[str, torch.Tensor] | None = None,
    optimizer: torch.optim.Optimizer | None = None,
    scheduler: torch.optim.lr_scheduler.LRScheduler | None = None,
    load_parameters: bool = True,
    precision: str | None = None,
    accumulator: str | None = None,
    tolerance: float | None = None,
    decode: bool = False,
    strict: bool = False,
) -> Verdict:
    """Compares a record of `generate_test`, or any engine's trace, with a PyTorch module.

    `Verdict.failures[0].node` is the first module that differs. A copy of the module runs, with the
    recorded parameters if `load_parameters`. `inputs` has those arguments of `forward` that the
    record lacks. With `decode`, the steps continue one sequence of a language model's tokens.
    docs/porting-a-model.md has the rest.
    """
    for name, value in (("precision", precision), ("accumulator", accumulator)):
        if value not in (None, *PRECISIONS):
            raise ValueError(f"{name} is {value!r}, not one of {', '.join(PRECISIONS)}")
    if tolerance is not None and not 0 < tolerance < 1:
        raise ValueError(f"tolerance is {tolerance!r}, which is not between 0 and 1")
    if scheduler is not None and optimizer is None:
        raise ValueError("a scheduler needs its optimizer")
    if decode and optimizer is not None:
        raise ValueError("decoding trains nothing, so it takes no optimizer")

    def check(findings: Findings) -> None:
        from ._sources.decoder.check import Text, check_decoder
        from ._sources.diff.check import Options, check_trace
        from ._sources.models.torch_model import TorchModel
        from ._sources.traces.readers import read_trace

        options = Options(inputs or {}, precision, accumulator, tolerance, None, load_parameters)
        options.optimizer, options.scheduler = optimizer, scheduler
        trace, model = read_trace(Path(record)), TorchModel(module)
        if decode:
            check_decoder(findings, trace, module, options, Text(), decode=True)
        else:
            check_trace(findings, trace, model, options)

    return conclude(Verdict(Path(record), strict), check)


def _input_files(arguments: list[str]) -> dict[str, Path]:
    files = {}
    for argument in arguments:
        named = "=" in argument and not Path(argument).exists()
        name, file = argument.split("=", 1) if named else ("", argument)
        if name in files:
            raise CannotCheckError("give each of several inputs once, as --input NAME=FILE.npy")
        files[name] = Path(file)
    return files


def _require(*packages: str) -> None:
    if lacking := [each for each in packages if find_spec(each) is None]:
        raise CannotCheckError(
            f"this needs {' and '.join(lacking)}; run: pip install {' '.join(lacking)}"
        )
    if "transformers" in packages and int(version("transformers").split(".")[0]) < 5:
        raise CannotCheckError("this needs transformers 5; run: pip install --upgrade transformers")


def _is_gguf(path: Path) -> bool:
    if path.suffix.lower() == ".gguf" or not path.is_file():
        return path.suffix.lower() == ".gguf"
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) == b"GGUF"
    return False


def _diff_gguf(findings: Findings, arguments: argparse.Namespace) -> None:
    if not arguments.hf:
        raise CannotCheckError(
            "a GGUF file is compared with its original; give --hf FOLDER_OR_NAME"
        )
    for name in ("input", "precision", "accumulator", "tolerance", "step", "own_parameters"):
        if getattr(arguments, name) or (name == "step" and arguments.step is not None):
            raise CannotCheckError(f"--{name.replace('_', '-')} is for traces; leave it out")
    _require("gguf", "transformers")
    from ._sources.gguf.check import Options, check_gguf

    options = Options(**{each.name: getattr(arguments, each.name) for each in fields(Options)})
    check_gguf(findings, arguments.trace, options)


def _diff_hugging_face(
    findings: Findings, trace: Trace, options: TraceOptions, arguments: argparse.Namespace
) -> None:
    _require("transformers")
    from ._sources.decoder.check import Text, check_decoder
    from ._sources.diff.check import check_trace
    from ._sources.hugging_face.reference import Reference
    from ._sources.hugging_face.tokens import encode
    from ._sources.models.torch_model import TorchModel

    reference = Reference(arguments.hf, trust_remote_code=arguments.trust_remote_code)
    model = reference.whole()
    if not arguments.decode and any(x.summary or x.kind == "gradient" for x in trace.entries):
        return check_trace(findings, trace, TorchModel(model), options)
    tokens = arguments.tokens if arguments.prompt is None else encode(reference, arguments.prompt)
    text = Text(tokens or [], reference.tokenizer)
    return check_decoder(findings, trace, model, options, text, decode=arguments.decode)


def run_diff(arguments: argparse.Namespace) -> Verdict:
    """What stops the check is in the verdict's error."""
    if _is_gguf(arguments.trace):
        verdict = Verdict(arguments.trace, arguments.strict)
        return conclude(verdict, lambda findings: _diff_gguf(findings, arguments))

    def check(findings: Findings) -> None:
        from ._sources.decoder.check import Text, check_decoder
        from ._sources.diff.check import Options, check_trace
        from ._sources.models.torch_model import TorchModel, load_function
        from ._sources.traces.readers import read_array, read_trace

        if arguments.onnx and arguments.decode:
            raise CannotCheckError("--decode needs a PyTorch model; give --hf or --torch")
        if arguments.prompt is not None and not arguments.hf:
            raise CannotCheckError("--prompt needs the tokenizer of --hf; give --tokens 1,2,3")
        trace = read_trace(arguments.trace)
        inputs = {name: read_array(path) for name, path in _input_files(arguments.input).items()}
        options = Options(
            inputs, arguments.precision, arguments.accumulator, arguments.tolerance, arguments.step
        )
        options.load_parameters = bool(arguments.torch) and not arguments.own_parameters
        if arguments.hf:
            _diff_hugging_face(findings, trace, options, arguments)
        elif arguments.decode:
            module, text = load_function(arguments.torch)[0], Text(arguments.tokens or [])
            check_decoder(findings, trace, module, options, text, decode=True)
        elif arguments.onnx:
            from ._sources.models.onnx_model import OnnxModel  # whose packages are optional

            check_trace(findings, trace, OnnxModel(arguments.onnx, findings.warn), options)
        else:
            module, options.optimizer, options.scheduler = load_function(arguments.torch)
            check_trace(findings, trace, TorchModel(module), options)

    return conclude(Verdict(arguments.trace, arguments.strict), check)
