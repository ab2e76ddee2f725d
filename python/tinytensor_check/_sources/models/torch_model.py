"""Turns a PyTorch module into a graph, by recording one forward pass of a copy of it."""

from __future__ import annotations

import copy
import inspect
import runpy
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..._errors import CannotCheckError, describe
from ..._graph import Graph, Values
from ..._judge.measures import gap
from ..._rounding.case import reference_settings
from ..traces.trace import Entry, plain, unnumbered
from .calls import tensors, with_usual_mask
from .hidden_calls import recording
from .recorder import Recorder, fields

REPLAY_GAP = 0.02  # more than a module's own 16-bit steps cost, which the graph does in float32
OTHER_SEEDS = 4  # tried on a module that draws random numbers, to see whether they matter


def _named_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from module.named_parameters(remove_duplicate=False)
    yield from module.named_buffers(remove_duplicate=False)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


class TorchModel:
    """A user's module, which is never changed."""

    def __init__(self, module: nn.Module) -> None:
        if not isinstance(module, nn.Module):
            raise CannotCheckError(f"the model is a {type(module).__name__}, not a torch.nn.Module")
        if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
            raise CannotCheckError("a TorchScript module takes no hooks; give the Python one")
        self.module = module
        self.parameters: dict[str, Tensor] = {}
        self.tied: dict[str, str] = {}
        first_names: dict[int, str] = {}
        for name, each in _named_tensors(module):
            if (first := first_names.setdefault(id(each), name)) == name:
                self.parameters[name] = each.detach().cpu()
            else:
                self.tied[name] = first
        arguments = inspect.signature(module.forward).parameters.values()
        named = [x for x in arguments if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        self.input_names = [x.name for x in named if x.default is x.empty]
        self.optional_names = [x.name for x in named if x.default is not x.empty]
        self.takes_any_name = any(x.kind == x.VAR_KEYWORD for x in arguments)
        self._positional = [x.name for x in named if x.kind != x.KEYWORD_ONLY]
        if not self._positional and any(x.kind == x.VAR_POSITIONAL for x in arguments):
            self._positional = ["input"]
            self.optional_names.insert(0, "input")

    def learning_names(self, graph: Graph) -> list[str]:
        """The parameters that should have a gradient, if the trace has any."""
        results = [graph.loss] if graph.loss else graph.outputs
        read = set(graph.stretch(results, ()).names)
        return [
            name for name, x in self.module.named_parameters() if x.requires_grad and name in read
        ]

    def graph(
        self,
        given: Mapping[str, Entry],
        weights: Mapping[str, Tensor],
        activations: Sequence[Entry],
        dtype: torch.dtype,
    ) -> Graph:
        """The module runs in the engine's `dtype`, so that `finfo` gives the same numbers."""
        inputs = {name: _as_input(entry, dtype) for name, entry in given.items()}
        state = {
            name: with_usual_mask(
                weights[name].to(x.dtype)
                if name in weights and not x.is_floating_point()
                else weights.get(name, x)
            )
            for name, x in self.parameters.items()
        }
        entries: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in activations:
            for name in {plain(entry.name), unnumbered(entry.name)} - {""}:
                entries[name].append(entry)
        run = _Pass(self.module, self._positional, state, inputs, entries, dtype)
        with reference_settings(dtype):
            graph, results, decided = run.recorded(follows=False)
            _require_same_results(graph, results)
            return run.recorded(follows=True)[0] if decided and entries else graph


def _as_input(entry: Entry, dtype: torch.dtype) -> Tensor:
    values = entry.values
    assert values is not None
    if values.is_floating_point():
        values = with_usual_mask(values.to(torch.promote_types(values.dtype, dtype)))
    elif values.dtype in (torch.int16, torch.int32):  # PyTorch wants labels as int64
        values = values.long()
    return values.contiguous()


@dataclass(frozen=True)
class _Pass:
    """Everything that a forward pass starts from."""

    module: nn.Module
    positional: Sequence[str]
    state: Mapping[str, Tensor]
    inputs: Mapping[str, Tensor]
    entries: Mapping[str, list[Entry]]  # of the trace, by plain name
    dtype: torch.dtype

    def _fresh(self, tensor: Tensor) -> Tensor:
        dtype = self.dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)

    def _copies(self) -> tuple[nn.Module, dict[str, Tensor]]:
        replaced: dict[int, Any] = {}
        for name, each in _named_tensors(self.module):
            if id(each) not in replaced:
                fresh = self._fresh(self.state[name])
                is_parameter = isinstance(each, nn.Parameter)
                replaced[id(each)] = nn.Parameter(fresh, False) if is_parameter else fresh
        # Weight norm leaves a computed weight on its module, which deepcopy would refuse.
        for part in self.module.modules():
            for each in (x for x in vars(part).values() if isinstance(x, Tensor)):
                replaced.setdefault(id(each), self._fresh(each))
        try:
            module = copy.deepcopy(self.module, replaced)
        except Exception as error:
            raise CannotCheckError(f"the module cannot be copied ({describe(error)})") from error
        return module, {name: self._fresh(each) for name, each in self.inputs.items()}

    def _call(
        self, module: nn.Module, inputs: Mapping[str, Tensor], mode: AbstractContextManager[Any]
    ) -> Any:
        keywords, args = dict(inputs), []
        for name in self.positional:
            if name not in keywords:
                break
            args.append(keywords.pop(name))
        try:
            with mode:
                return module(*args, **keywords)
        except Exception as error:
            shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in inputs.items())
            message = f"the module does not run on {shapes or 'no input'} ({describe(error)})"
            raise CannotCheckError(message) from error

    def recorded(self, *, follows: bool) -> tuple[Graph, dict[str, Tensor], bool]:
        """The graph, its outputs as the module gave them, and whether values decided its ops."""
        module, inputs = self._copies()
        recorder = Recorder(
            module, inputs, lambda x: self.entries.get(plain(x), []), follows=follows
        )
        with _seeded(0):
            before = torch.get_rng_state()
            returned = self._call(module, inputs, recording(recorder))
            drew = not torch.equal(before, torch.get_rng_state())
        if not tensors(returned):
            raise CannotCheckError("the module returns no tensor")
        if drew and not follows:
            self._require_one_result(tensors(returned))
        results = {recorder.name_of(each): each for each in tensors(returned)}
        outputs, loss = _outputs(recorder, returned)
        if loss:
            recorder.aliases.setdefault("loss", [loss])
        side_outputs = [name for name in results if name not in outputs]
        constants = dict(self.state) | recorder.constants
        graph = Graph(
            recorder.ops,
            dict(self.inputs),
            constants,
            outputs,
            recorder.aliases,
            side_outputs,
            loss,
        )
        return graph, results, recorder.decided

    def _require_one_result(self, results: Sequence[Tensor]) -> None:
        for seed in range(1, OTHER_SEEDS + 1):
            with _seeded(seed):
                others = tensors(self._call(*self._copies(), nullcontext()))
            pairs = zip(others, results, strict=False)
            if any(a.shape != b.shape or gap(a, b) > 1e-5 for a, b in pairs):
                raise CannotCheckError(
                    "the module draws random numbers; switch dropout off on both sides"
                )


def _outputs(recorder: Recorder, returned: Any) -> tuple[list[str], str | None]:
    """The outputs that a trace must reach, and the loss.

    An inference engine has no loss. Of named fields it has the first, and seldom the others.
    """
    every, parts = tensors(returned), fields(returned)
    numbers = [
        x for x in every if x.is_floating_point() and (x.dim() == 0 or len(every) == x.numel() == 1)
    ]
    loss = parts.get("loss") if isinstance(parts.get("loss"), Tensor) else next(iter(numbers), None)
    arrays = [x for x in every if x.dim() > 0 and x is not loss] or every[:1]
    has_names = bool(parts) and not isinstance(returned, list | tuple)
    wanted = arrays[:1] if has_names else arrays
    return list(map(recorder.name_of, wanted)), None if loss is None else recorder.name_of(loss)


def _require_same_results(graph: Graph, results: Mapping[str, Tensor]) -> None:
    """A mistake in the graph must not be blamed on the engine."""
    values = Values(graph)
    for name, result in results.items():
        try:
            same = values[name].shape == result.shape and gap(values[name], result) <= REPLAY_GAP
        except Exception as error:
            message = f"the module's ops do not run one by one ({describe(error)})"
            raise CannotCheckError(message) from error
        if not same:
            raise CannotCheckError(
                "the module's ops give another result when run one by one; "
                "does it change a tensor outside PyTorch?"
            )


def load_function(reference: str) -> tuple[nn.Module, Optimizer | None, LRScheduler | None]:
    """Calls `file.py:function`, which returns a module, and may add its optimizer and scheduler."""
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise CannotCheckError(f"--torch takes FILE.py:FUNCTION, not {reference!r}")
    folder = str(Path(file).resolve().parent)
    sys.path.insert(0, folder)
    try:
        made = runpy.run_path(file)[name]()
    except (Exception, SystemExit) as error:
        raise CannotCheckError(f"cannot call {reference} ({describe(error)})") from error
    finally:
        sys.path.remove(folder)
    match made:
        case nn.Module():
            return made, None, None
        case (nn.Module() as module, Optimizer() as optimizer):
            return module, optimizer, None
        case (nn.Module() as module, Optimizer() as optimizer, LRScheduler() as scheduler):
            return module, optimizer, scheduler
    raise CannotCheckError(
        f"{reference} must return a module, and may add its optimizer and then its scheduler"
    )
