"""Runs `tinytensor-check diff`."""

from __future__ import annotations

import argparse
from pathlib import Path

from torch import Tensor

from ..._errors import CannotCheckError
from .check import Check, Options, guarded
from .findings import Diff
from .readers import read_array, read_trace
from .torch_model import TorchModel, load_function


def _inputs(arguments: list[str]) -> dict[str, Tensor]:
    inputs = {}
    for argument in arguments:
        named = "=" in argument and not Path(argument).exists()
        name, file = argument.split("=", 1) if named else ("", argument)
        if name in inputs:
            raise CannotCheckError("give each of several inputs once, as --input NAME=FILE.npy")
        inputs[name] = read_array(Path(file))
    return inputs


def run_diff(arguments: argparse.Namespace) -> Diff:
    """What stops the check is in the verdict's error."""
    diff = Diff(arguments.trace, arguments.strict)

    def check() -> None:
        trace = read_trace(arguments.trace)
        options = Options(
            _inputs(arguments.input), arguments.precision, arguments.tolerance, arguments.step
        )
        if arguments.onnx:
            from .onnx_model import OnnxModel  # whose packages are optional

            Check(diff, trace, OnnxModel(arguments.onnx, diff.warn), options).run()
        else:
            module, options.optimizer = load_function(arguments.torch)
            options.load_parameters = not arguments.own_parameters
            Check(diff, trace, TorchModel(module), options).run()

    return guarded(diff, check)
