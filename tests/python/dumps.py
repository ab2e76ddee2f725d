"""Dumps a PyTorch module's tensors with hooks, as a user would, and compares them with a module."""

import copy
import re
import struct
from functools import partial

import numpy as np
import tinytensor_check
import torch
from safetensors.torch import save_file

KINDS = {"activation": 1, "parameter": 2, "gradient": 3}
TYPES = {torch.float32: 1, torch.float64: 2, torch.half: 3, torch.bfloat16: 4, torch.int64: 9}


def write_trace(path, *steps):
    """Writes trace.h's format. Each step is a list of (kind, name, tensor)."""
    parts = [b"TTTRACE\n\1\0\0\0"]
    for step, entries in enumerate(steps):
        for kind, name, x in entries:
            x = x if x.is_floating_point() else x.long()
            head = KINDS[kind], TYPES[x.dtype], x.dim(), 0, len(name), step, *x.shape
            data = x.detach().flatten().contiguous().view(torch.uint8).numpy().tobytes()
            parts += [struct.pack(f"<BBBBIq{x.dim()}q", *head), name.encode(), data]
    path.write_bytes(b"".join([*parts, b"\xff", bytes(15)]))


def by_name(entries):
    """Of a module that is called again, the last result stays."""
    named = {name: x for kind, name, x in entries if kind != "gradient"}
    named |= {f"{name}.grad": x for kind, name, x in reversed(entries) if kind == "gradient"}
    return {name: x.detach().contiguous().clone() for name, x in named.items()}


def write_safetensors(path, entries):
    save_file(by_name(entries), path)


def write_arrays(path, entries):
    """bfloat16 is saved as ml_dtypes does it, with a type of two opaque bytes."""
    path.mkdir()
    for name, x in by_name(entries).items():
        is_opaque = x.dtype == torch.bfloat16
        array = x.view(torch.int16).numpy().view("V2") if is_opaque else x.numpy()
        np.save(path / f"{name}.npy", array)


FORMATS = {"trace": write_trace, "safetensors": write_safetensors, "npy": write_arrays}


def first_tensor(result):
    """Of a tuple or a ModelOutput, the first that is no loss."""
    if result is None or isinstance(result, torch.Tensor):
        return result
    parts = result.values() if isinstance(result, dict) else result
    return next((x for x in parts if isinstance(x, torch.Tensor) and x.dim()), None)


def loss_in(result):
    parts = result.values() if isinstance(result, dict) else result
    parts = [result] if isinstance(result, torch.Tensor) else parts
    return next((x for x in parts if isinstance(x, torch.Tensor) and x.dim() == 0), None)


def watched(module, detail):
    """The paths of "all" modules, the "leaves", the "blocks" in lists, or none but the "output"."""
    modules = {path: each for path, each in module.named_modules() if path}
    if detail == "blocks":
        lists = torch.nn.ModuleList | torch.nn.Sequential
        parents = {path: modules.get(path.rpartition(".")[0]) for path in modules}
        return [x for x in modules if isinstance(parents[x], lists) and [*modules[x].children()]]
    if detail == "leaves":
        return [path for path, each in modules.items() if not [*each.children()]]
    return list(modules) if detail == "all" else []


def run(module, inputs, detail="all", *, gradients=True):
    """The entries of a forward pass, and of a backward pass from the loss or a random gradient."""
    entries = [("parameter", name, x.clone()) for name, x in module.state_dict().items()]
    entries += [("activation", name, x.clone()) for name, x in inputs.items()]

    def keep(name, x):
        entries.append(("activation", name, x.detach().clone()))
        if x.requires_grad:
            x.register_hook(lambda gradient: entries.append(("gradient", name, gradient.clone())))

    def watch(path, _module, _arguments, result):
        if (x := first_tensor(result)) is not None:
            keep(path, x)

    hooks = [
        module.get_submodule(path).register_forward_hook(partial(watch, path))
        for path in watched(module, detail)
    ]
    with torch.set_grad_enabled(gradients):
        result = module(**{name: x.clone() for name, x in inputs.items()})
    for hook in hooks:
        hook.remove()
    loss, output = loss_in(result), first_tensor(result)
    if output is not loss and output is not None:
        keep("logits" if isinstance(result, dict) and "logits" in result else "output", output)
    if loss is not None:
        entries.append(("activation", "loss", loss.detach()))
    if gradients:
        module.zero_grad()
        generator = torch.Generator().manual_seed(1)
        if loss is None:
            loss = (output * torch.randn(output.shape, generator=generator)).sum()
        loss.backward()
        learnt = ((name, x.grad) for name, x in module.named_parameters())
        entries += [("gradient", name, x.clone()) for name, x in learnt if x is not None]
    return entries


def compare(folder, engine, module, inputs, detail="all", form="trace", dtype=None, **options):
    """The verdict on a dump of `engine`, which runs in `dtype`, against `module`."""
    engine = copy.deepcopy(engine)
    if dtype is not None:
        engine = engine.to(dtype)
        inputs = {name: x.to(dtype) if x.is_floating_point() else x for name, x in inputs.items()}
    entries = run(engine, inputs, detail, gradients=options.pop("gradients", True))
    path = folder / f"dump{len(list(folder.iterdir()))}"
    FORMATS[form](path, entries)
    return tinytensor_check.compare(path, module, **options)


def assert_passes(verdict):
    """With no warning, and with every entry of the trace judged or a copy of one that is."""
    assert verdict.passed and not verdict.warnings, str(verdict)
    assert {row.status for row in verdict.rows} <= {"pass", "repeat"}, str(verdict)


def with_fault(module, path, phase):
    """A copy in which that module's result, or the gradient that it passes back, is 5% off."""

    def off(x):
        generator = torch.Generator().manual_seed(2)
        return x * (1 + 0.05 * torch.randn(x.shape, generator=generator)).to(x.dtype)

    def wrong_result(_module, _arguments, result):
        return (off(result[0]), *result[1:]) if isinstance(result, tuple) else off(result)

    def wrong_gradient(_module, arguments):
        own = arguments[0].clone()
        own.register_hook(off)
        return own, *arguments[1:]

    faulty = copy.deepcopy(module)
    if phase == "forward":
        faulty.get_submodule(path).register_forward_hook(wrong_result)
    else:
        faulty.get_submodule(path).register_forward_pre_hook(wrong_gradient)
    return faulty


def assert_blames_only(verdict, path):
    """Every failure's span holds an op of that module."""
    assert verdict.failures, str(verdict)
    for failure in verdict.failures:
        own = [x for x in failure.span if re.match(rf"{re.escape(path)}($|[./#])", x)]
        assert own, str(verdict)
