"""Turns an ONNX file into a graph of PyTorch ops, each confirmed against ONNX Runtime."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._errors import CannotCheckError, describe
from ..._graph import Graph, Op
from ..._judge.spans import TOLERANCE
from ..._rounding.expected import peak
from ..traces.readers import refuse_pointer
from ..traces.trace import Entry, squeezed
from .calls import with_usual_mask
from .onnx_spellings import SPELLINGS, Site

Warn = Callable[[str, str, str], None]

try:
    onnx: Any = importlib.import_module("onnx")
    runtime: Any = importlib.import_module("onnxruntime")
except ImportError as error:
    raise CannotCheckError(f"{describe(error)}; run: pip install onnx onnxruntime") from error


def _session(model: Any) -> Any:
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4
    return runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _reads(node: Any) -> Iterator[str]:
    """A node's inputs, and every name that the graphs inside it read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def _attribute(attribute: Any) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _weight(initializer: Any) -> Tensor:
    array = onnx.numpy_helper.to_array(initializer)
    if array.dtype.name.startswith(("bfloat16", "float8")):  # which PyTorch takes from no array
        return torch.tensor(array.astype(np.float32)).bfloat16()
    return torch.tensor(array)


def _module_paths(node_name: str) -> Iterator[str]:
    """PyTorch exports a node of the module `body.0.conv` as `/body/body.0/conv/Conv`."""
    path = ""
    for outer, scope in pairwise(node_name.split("/")[:-1] if node_name[:1] == "/" else ()):
        path += scope[len(outer) :] if scope.startswith(f"{outer}.") else f".{scope}"
        yield path[1:]


def _spelled(node: Any, site: Site, *inputs: Tensor) -> Tensor:
    given = iter(inputs)
    return SPELLINGS[node.op_type](site, *(next(given) if name else None for name in node.input))


class OnnxModel:
    """A loaded file. ONNX Runtime is asked for every tensor in it."""

    def __init__(self, path: Path, warn: Warn) -> None:
        self._path, self._warn = path, warn
        try:
            refuse_pointer(path)
            self._model = onnx.load(path, format="protobuf")
            graph = self._model.graph
            self._outputs = [each.name for each in graph.output]
            self._results = [name for node in graph.node for name in node.output if name]
            for name in self._results:
                if name not in self._outputs:
                    graph.output.add().name = name
            self._session = _session(self._model)
            self.parameters = {each.name: _weight(each) for each in graph.initializer}
        except CannotCheckError:
            raise
        except Exception as error:  # each of the three libraries has its own types
            raise CannotCheckError(f"cannot load the model {path} ({describe(error)})") from error
        self._inputs = {
            x.name: x.type.tensor_type for x in graph.input if x.name not in self.parameters
        }
        self.input_names = list(self._inputs)
        self.optional_names: list[str] = []
        self.takes_any_name = False
        self.tied: dict[str, str] = {}
        versions = (x.version for x in self._model.opset_import if x.domain in ("", "ai.onnx"))
        self._opset = max(versions, default=1)

    def _fitted(self, name: str, entry: Entry) -> Tensor:
        """An input in the model's type and layout, with the batch dimension that it may lack."""
        declared, values = self._inputs[name], entry.values
        assert values is not None
        kind = torch.tensor(np.zeros(0, onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)))
        if not declared.HasField("shape"):
            return values.to(kind.dtype)
        sizes = [each.dim_value or None for each in declared.shape.dim]
        batched = values[None] if values.dim() == len(sizes) - 1 else values
        choices = [batched]
        if batched.dim() > 2 and not entry.has_layout:
            choices.append(batched.movedim(-1, 1))
        if len(squeezed(entry.shape)) <= 1 and len(sizes) < 3:
            choices.append(values.reshape([1] * (len(sizes) - 1) + [-1]))
        for choice in choices:
            pairs = zip(sizes, choice.shape, strict=False)
            if choice.dim() == len(sizes) and all(size in (None, its) for size, its in pairs):
                return choice.to(kind.dtype).contiguous()
        wanted = ", ".join(str(size or "any") for size in sizes)
        raise CannotCheckError(
            f"the model's input {name!r} has shape [{wanted}], but {entry.label!r} has "
            f"{list(entry.shape)}; give the input with --input FILE.npy"
        )

    def graph(
        self,
        given: Mapping[str, Entry],
        weights: Mapping[str, Tensor],
        activations: Sequence[Entry],
        dtype: torch.dtype,
    ) -> Graph:
        """The model for these inputs. What depends only on shapes and weights is a constant."""
        inputs = {name: self._fitted(name, given[name]) for name in self._inputs}
        try:
            results = self._session.run(self._results, {k: x.numpy() for k, x in inputs.items()})
            theirs = dict(zip(self._results, map(torch.tensor, results), strict=True))
        except Exception as error:
            message = f"ONNX Runtime cannot give the tensors of {self._path} ({describe(error)})"
            raise CannotCheckError(message) from error
        theirs |= self.parameters | inputs
        constants, ops = dict(self.parameters), []
        aliases: dict[str, list[str]] = {}
        modules: dict[str, list[str]] = {}  # the last result inside each
        for node in self._model.graph.node:
            reads = [name for name in _reads(node) if name in theirs]
            results = [name for name in node.output if name]
            if node.op_type in ("Shape", "Size") or all(name in constants for name in reads):
                constants |= {name: theirs[name] for name in results}
                continue
            ops += [self._op(node, tuple(reads), name, theirs) for name in results]
            # Engines tend to name a layer as its weights are named, or as its module was.
            layers = {name.removesuffix(".weight") for name in reads if name.endswith(".weight")}
            for alias in {node.name, *layers} - {""}:
                aliases.setdefault(alias, []).append(results[0])
            modules |= dict.fromkeys(_module_paths(node.name), results[:1])
        constants = {name: with_usual_mask(x) for name, x in (constants | dict(weights)).items()}
        only, *others = self._outputs
        loss = only if not others and theirs[only].numel() == 1 else None
        return Graph(ops, inputs, constants, self._outputs, modules | aliases, loss=loss)

    def _op(self, node: Any, reads: tuple[str, ...], result: str, theirs: dict[str, Tensor]) -> Op:
        name, wanted = node.name or result, theirs[result]
        problem = "has no PyTorch spelling here"
        if node.op_type in SPELLINGS and node.domain in ("", "ai.onnx"):
            results = [each for each in node.output if each]
            attributes = {each.name: _attribute(each) for each in node.attribute}
            shapes = [tuple(theirs[each].shape) for each in results]
            site = Site(attributes, self._opset, shapes, results.index(result), wanted.dtype)
            op = Op(name, node.op_type, reads, result, partial(_spelled, node, site))
            if _confirmed(op, [theirs[each] for each in reads], wanted):
                return op
            problem = "with these attributes has no PyTorch spelling that ONNX Runtime confirms"
        if self._is_used(result):
            self._warn("stand-in", name, f"{node.op_type} {problem}, so ONNX Runtime runs it")
        types = {each: theirs[each].numpy().dtype for each in reads}
        return Op(
            name, node.op_type, reads, result, self._stand_in(node, reads, result, types), False
        )

    def _is_used(self, name: str) -> bool:
        return name in self._outputs or any(name in _reads(node) for node in self._model.graph.node)

    def _stand_in(
        self, node: Any, reads: Sequence[str], result: str, types: Mapping[str, np.dtype[Any]]
    ) -> Callable[..., Tensor]:
        """ONNX Runtime on a model of this one node, which can so run on the engine's input."""

        @cache
        def session() -> Any:
            model = onnx.ModelProto(ir_version=self._model.ir_version)
            model.opset_import.extend(self._model.opset_import)
            model.functions.extend(self._model.functions)
            model.graph.node.append(node)
            model.graph.output.add().name = result
            for name, dtype in types.items():
                code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
                model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, None))
            return _session(model)

        def run(*inputs: Tensor) -> Tensor:
            pairs = zip(reads, inputs, strict=True)
            feed = {name: x.detach().numpy().astype(types[name], order="C") for name, x in pairs}
            return torch.tensor(session().run([result], feed)[0])

        return run


def _confirmed(op: Op, inputs: Sequence[Tensor], wanted: Tensor) -> bool:
    try:
        ours = op(*inputs)
    except (RuntimeError, TypeError, ValueError, IndexError):
        return False
    if ours.shape != wanted.shape or ours.is_floating_point() != wanted.is_floating_point():
        return False
    if not wanted.is_floating_point():
        return torch.equal(ours.to(wanted.dtype), wanted)
    allowed = max(TOLERANCE, 8 * torch.finfo(wanted.dtype).eps) * peak(wanted)
    return torch.allclose(ours.double(), wanted.double(), 0, allowed, equal_nan=True)
