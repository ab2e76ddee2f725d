"""Writes a script that runs one culprit alone, and needs only PyTorch and safetensors."""

from __future__ import annotations

import inspect
import os
from contextlib import suppress
from pathlib import Path

import torch
from safetensors.torch import save

from .. import _block_formats, _recurrence
from .._judge.finding import Evidence
from .._judge.findings import Findings
from .._results import Failure
from .._rounding.expected import unchecked_elements
from .._rounding.own_update import OwnUpdate
from .._rounding.update import Update
from .._sources.script.program import Expression

_SCRIPT = '''\
"""One op alone, against what the C++ kernel gave. Exits with 1 while they differ.

To test an idea of what the kernel really computes, write it into one_op.
"""

# op {failure.op!a}, node {failure.node!a}, {failure.phase}
# cause: {failure.cause!a}

import math
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file

torch.set_default_dtype(torch.float64)
{preamble}

def one_op({parameters}):
    {body}


def reproduce():
    saved = load_file(Path(__file__).with_suffix(".safetensors"))
    saved |= {{key: each.double() for key, each in saved.items() if each.is_floating_point()}}
    inputs = [saved[f"input{{index}}"] for index in range({count})]
    {reference}
    got, bound, reference = saved["got"].double(), saved["bound"], reference.detach().double()
    same = (got == reference) | (got.isnan() & reference.isnan()) | bound.isinf()
    wrong = ~same & ~((got - reference).abs() <= bound)
    print(f"{{int(wrong.sum())}} of {{wrong.numel()}} elements are outside the bound")
    for index in map(tuple, wrong.nonzero()[:10].tolist()):
        print(f"{{list(index)}}: got {{got[index]:.9g}}, PyTorch gives {{reference[index]:.9g}}")
    return int(wrong.any())


if __name__ == "__main__":
    sys.exit(reproduce())
'''

_RECURRENCE = """\
import functools

{source}

stored = load_file(Path(__file__).with_suffix(".safetensors"))
recorded = {{key: each for key, each in stored.items() if key.startswith("recorded_")}}
recurrence = functools.partial(recurrence, **recorded)
"""

_FIRST_LINE = _SCRIPT.partition("\n")[0].encode()

_REFERENCES = {
    "value": "reference = one_op(*inputs)",
    "state": "one_op(*inputs)\nreference = inputs[{0}]",
    "gradient": "inputs[{0}].requires_grad_()\n"
    'one_op(*inputs).backward(saved["upstream"])\n'
    "reference = inputs[{0}].grad",
}


def _folder(script: Path) -> Path:
    return script.with_name(f"{script.stem}_repro")


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_FIRST_LINE)) == _FIRST_LINE


def replace_repros(findings: Findings) -> None:
    """Writes a script for each failure, in place of those of the last check. Other files stay."""
    script = findings.verdict.script
    with suppress(OSError):
        for path in filter(_is_ours, _folder(script).glob("repro_*.py")):
            path.with_suffix(".safetensors").unlink(missing_ok=True)
            path.unlink()
        _folder(script).rmdir()
    for failure, (evidence, *_) in findings.evidence.items():
        failure.repro = _write_repro(failure, evidence, script)


def _step(update: Update) -> list[str]:
    names = "lr momentum dampening nesterov betas eps amsgrad weight_decay maximize".split()  # noqa: SIM905
    options = [f"{name}={update.options[name]!r}" for name in names if name in update.options]
    kind = "AdamW" if update.options.get("decoupled_weight_decay") else update.kind
    lines = [
        "weight.grad = grad",
        f"optimizer = torch.optim.{kind}([weight], {', '.join(options)})",
    ]
    state = [f"{name}={name}" for name in update.state_names]
    if kind != "SGD":
        state.append(f"step=torch.tensor({update.step - 1}.0)")
    lines.append(f"optimizer.state[weight] = dict({', '.join(state)})")
    if kind == "SGD" and update.step == 1 and state:  # PyTorch makes the buffer in the first step
        made = 'momentum_buffer.copy_(optimizer.state[weight]["momentum_buffer"])'
        return [*lines[:-1], "optimizer.step()", made, "return weight"]
    return [*lines, "optimizer.step()", "return weight"]


def _text(failure: Failure, evidence: Evidence) -> str | None:
    function, count, preamble = evidence.case.function, len(evidence.case.inputs), ""
    if isinstance(function, Expression):
        names, body, preamble = function.names, [f"return {function.source}"], function.preamble
        if "dequantize_" in function.source + preamble:
            preamble = f"{inspect.getsource(_block_formats)}\n\n{preamble}"
        if function.recorded:
            preamble = _RECURRENCE.format(source=inspect.getsource(_recurrence))
    elif isinstance(function, Update):
        names, body = ("weight", "grad", *function.state_names), _step(function)
    elif isinstance(function, OwnUpdate):
        names, body = function.argument_names, function.body()
    elif failure.phase in ("accumulate", "stored-grad"):
        names, body = ("*shares",), ["return sum(shares)"]
    else:
        return None
    kind, position = evidence.target
    return _SCRIPT.format(
        failure=failure,
        preamble=f"\n{preamble.strip()}\n" if preamble else "",
        parameters=", ".join(names),
        body="\n    ".join(body),
        count=count,
        reference=_REFERENCES[kind].format(position).replace("\n", "\n    "),
    )


def _write_repro(failure: Failure, evidence: Evidence, script: Path) -> Path | None:
    """Writes the script and its tensors, unless the folder cannot be written to."""
    text = _text(failure, evidence)
    if text is None:
        return None
    case, expected = evidence.case, evidence.expected
    tensors = {f"input{index}": each for index, each in enumerate(case.inputs)}
    if isinstance(case.function, Expression):
        tensors |= case.function.recorded
    tensors["got"] = evidence.got
    tensors["bound"] = expected.worst.masked_fill(unchecked_elements(expected), torch.inf)
    if evidence.target.kind == "gradient" and case.upstream is not None:
        tensors["upstream"] = case.upstream
    data = save({key: each.detach().contiguous().clone() for key, each in tensors.items()})
    path = _folder(script) / f"repro_{failure.identifier[:100]}_{failure.phase}.py"
    try:
        path.parent.mkdir(exist_ok=True)
        for target, content in ((path.with_suffix(".safetensors"), data), (path, text.encode())):
            temporary = target.with_name(f".{target.name}.{os.getpid()}")
            temporary.write_bytes(content)
            temporary.replace(target)
    except OSError:
        return None
    return path
