"""Takes a script's lines apart, so that each can run alone on recorded tensors."""

from __future__ import annotations

import ast
import copy
import math
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from ... import _block_formats
from ..._errors import CannotCheckError, describe
from ..._judge.compare import agree
from ..._recurrence import recurrence
from ..._rounding.case import reference_settings
from ..._rounding.own_update import OwnOptimizer
from .record import Record

Namespace = dict[str, Any]

# generate_test says in a remark which lines are custom ops.
_CUSTOM_LINE = re.compile(rb'^[ \t]*(\w+) = .*, custom op "', re.MULTILINE)


@dataclass(frozen=True)
class Expression:
    """The right-hand side of an op's line, as a function of the nodes in `names`."""

    tree: ast.expr
    names: tuple[str, ...]
    code: CodeType
    namespace: Namespace
    preamble: str = ""
    # What the line's `recurrence` is told of the kernel's own results, by keyword.
    recorded: dict[str, torch.Tensor] = field(default_factory=dict, compare=False)

    @property
    def source(self) -> str:
        return ast.unparse(self.tree)

    def __call__(self, *inputs: torch.Tensor) -> Any:
        variables = self.namespace | dict(zip(self.names, inputs, strict=True))
        if self.recorded:
            variables["recurrence"] = partial(self.namespace["recurrence"], **self.recorded)
        return eval(self.code, variables)


@dataclass
class OptimizerLine:
    """`name = torch.optim.X([parameters], options)`, ready to be built on other parameters.

    An optimizer that torch.optim lacks has `record.optimizer` in the place of `torch.optim.X`.
    """

    maker: str  # "X", or "optimizer"
    parameters: list[str]
    build: Callable[[list[torch.Tensor]], torch.optim.Optimizer]
    restored: bool = False
    steps: int = 0


class _Substitute(ast.NodeTransformer):
    def __init__(self, definitions: dict[str, ast.expr]) -> None:
        self._definitions = definitions

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._definitions.get(node.id, node) if isinstance(node.ctx, ast.Load) else node


def names_in(tree: ast.AST) -> list[str]:
    """Every variable that `tree` mentions."""
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]


def _record_call(tree: ast.expr) -> tuple[Any, ...] | None:
    """`record.value("h")` as `("value", "h")`."""
    match tree:
        case ast.Call(ast.Attribute(ast.Name("record"), method), args, []):
            constants = [each.value for each in args if isinstance(each, ast.Constant)]
            return (method, *constants) if len(constants) == len(args) else None
    return None


@dataclass
class Program:
    """What a script's `step` function says."""

    path: Path
    record: Record
    namespace: Namespace
    custom: set[str]  # the nodes of custom ops
    definitions: dict[str, ast.expr] = field(default_factory=dict)  # of nodes, by identifier
    plain_leaves: dict[str, bool] = field(default_factory=dict)  # and whether they need a gradient
    # The usual asserts, as the `record` call that each makes: ("grad", "h").
    asserted: set[tuple[Any, ...]] = field(default_factory=set)
    backward: ast.Call | None = None
    optimizers: dict[str, OptimizerLine] = field(default_factory=dict)  # by parameter
    clippings: list[ast.Call] = field(default_factory=list)  # of gradients, in order
    others: list[ast.stmt] = field(default_factory=list)  # lines in no usual form
    _temporaries: dict[str, ast.expr] = field(default_factory=dict)
    _preambles: dict[str, tuple[str, Namespace]] = field(default_factory=dict)
    _optimizer_names: dict[str, OptimizerLine] = field(default_factory=dict)

    def expression(self, identifier: str) -> Expression:
        """A node's line. Its recorded inputs come first among the names."""
        node, tree = self.record.nodes[identifier], self.definitions[identifier]
        mentioned = [name for name in names_in(tree) if name in self.record.nodes]
        for name in mentioned:
            if name not in self.definitions:
                raise CannotCheckError(f"line {tree.lineno} uses {name}, which no line defines")
        names = tuple(dict.fromkeys([*node.recorded.inputs, *mentioned]))
        preamble, namespace = self._preambles.get(node.preamble or "", ("", self.namespace))
        return Expression(tree, names, self.compile(tree), namespace, preamble)

    def compile(self, tree: ast.expr) -> CodeType:
        return compile(ast.Expression(tree), str(self.path), "eval")

    def read(self, statement: ast.stmt) -> None:
        """Files one statement of `step` under its meaning."""
        match statement:
            case ast.Assign([ast.Name(name)], value):
                self._read_assignment(name, value)
            case ast.AugAssign(ast.Name(name), operator, value):
                combined = ast.BinOp(ast.Name(name, ast.Load()), operator, value)
                ast.fix_missing_locations(ast.copy_location(combined, statement))
                self._read_assignment(name, combined)
            case ast.Assert(ast.Call(ast.Name("close"), [subject, recorded], [])):
                call = _record_call(recorded)
                if call is not None and call == self._usual_counterpart(subject, call):
                    self.asserted.add(call)
                else:
                    self._keep(statement)
            case ast.Expr(ast.Call() as call) if self._read_call(call):
                pass
            case ast.Expr(ast.Constant()) | ast.Pass():
                pass
            case _:
                self._keep(statement)

    def _keep(self, statement: ast.stmt) -> None:
        for part in ast.walk(statement):
            changes = isinstance(getattr(part, "ctx", None), ast.Store) or (
                isinstance(part, ast.Attribute) and part.attr.endswith("_")
            )
            if changes and (nodes := [n for n in names_in(part) if n in self.record.nodes]):
                raise CannotCheckError(
                    f"line {statement.lineno} changes {nodes[0]} in a way that the checker cannot "
                    f"run alone; write it as `{nodes[0]} = expression`"
                )
        self.others.append(_Substitute(self._temporaries).visit(statement))

    def _read_assignment(self, name: str, value: ast.expr) -> None:
        match value:
            case ast.Call(ast.Name("eval"), [ast.Constant(str(text))], []):
                value = self._parse_quoted(name, text, value)
            case ast.Call(
                ast.Attribute(ast.Attribute(ast.Name("torch"), "optim"), maker)
                | ast.Attribute(ast.Name("record"), "optimizer" as maker),
                [ast.List(), *_],
            ):
                return self._read_optimizer(name, maker, value)
        # A line may be split in two, or a node set twice: the node is what all its lines make.
        earlier = {name: self.definitions[name]} if name in self.definitions else {}
        if earlier or self._temporaries:
            value = _Substitute(self._temporaries | earlier).visit(value)
        if name not in self.record.nodes:
            self._temporaries[name] = value
            return None
        self.definitions[name] = value
        self.plain_leaves.pop(name, None)
        match value:
            case ast.Call(ast.Attribute(ast.Name("record"), "leaf"), [ast.Constant(key)], options):
                match options:
                    case [] | [ast.keyword("requires_grad", ast.Constant(True))] if key == name:
                        self.plain_leaves[name] = bool(options)
        return None

    def _parse_quoted(self, name: str, text: str, place: ast.expr) -> ast.expr:
        try:
            tree = ast.parse(text.strip(), mode="eval").body
            self.compile(tree)
        except (SyntaxError, ValueError) as error:
            op = self.record.nodes[name].op if name in self.record.nodes else name
            raise CannotCheckError(
                f"the PyTorch expression of op {op!r} does not parse: {text!r} "
                f"({describe(error)}); mend its .torch field"
            ) from error
        return ast.increment_lineno(tree, place.lineno - 1)

    def _read_optimizer(self, name: str, maker: str, call: ast.Call) -> None:
        general = copy.copy(call)
        if maker == "optimizer":
            general.func = ast.copy_location(ast.Name("__own", ast.Load()), call)
        placeholder = ast.copy_location(ast.Name("__parameters", ast.Load()), call)
        general.args = [placeholder, *call.args[1:]]
        code = self.compile(_Substitute(self._temporaries).visit(general))
        line = OptimizerLine(
            maker,
            names_in(call.args[0]),
            lambda given: eval(
                code, self.namespace | {"__parameters": given, "__own": OwnOptimizer}
            ),
        )
        self._optimizer_names[name] = line
        self.optimizers.update(dict.fromkeys(line.parameters, line))

    def _read_call(self, call: ast.Call) -> bool:
        match call.func, call.args:
            case ast.Attribute(ast.Name(name), "backward"), _ if (
                name == self.record.root.identifier
            ):
                if self.backward is not None:
                    raise CannotCheckError(f"line {call.lineno} calls backward() a second time")
                self.backward = call
            case ast.Attribute(ast.Attribute(_, "utils"), name), _ if name.startswith("clip_grad"):
                self.clippings.append(_Substitute(self._temporaries).visit(call))
            case ast.Attribute(ast.Name("record"), "restore"), [ast.Name(name)] if (
                name in self._optimizer_names
            ):
                self._optimizer_names[name].restored = True
            case ast.Attribute(ast.Name(name), "step"), [] if name in self._optimizer_names:
                self._optimizer_names[name].steps += 1
            case ast.Attribute(ast.Name("record"), "define"), [
                ast.Constant(str(name)),
                ast.Constant(str(text)),
            ]:
                self._define(name, text)
            case _:
                return False
        return True

    def _define(self, name: str, text: str) -> None:
        namespace = dict(self.namespace)
        try:
            with reference_settings():
                exec(compile(textwrap.dedent(text), f"<preamble of {name}>", "exec"), namespace)
        except (Exception, SystemExit) as error:
            users = (node.op for node in self.record.nodes.values() if node.preamble == name)
            raise CannotCheckError(
                f"the preamble of op {next(users, name)!r} does not run ({describe(error)}); "
                "mend its .preamble field"
            ) from error
        self._preambles[name] = (textwrap.dedent(text), namespace)

    def _usual_counterpart(
        self, subject: ast.expr, call: tuple[Any, ...]
    ) -> tuple[Any, ...] | None:
        """The `record` call that generate_test would compare `subject` with, given its method."""
        match call[0], subject:
            case "value" | "stepped", ast.Name(name) if name in self.definitions:
                return call[0], name
            case "grad" | "stored_grad", ast.Attribute(ast.Name(name), "grad"):
                return (call[0], name) if name in self.definitions else None
            case "after", ast.Name(name):
                return *call[:2], name
            case "stepped", ast.Subscript(
                ast.Subscript(ast.Attribute(ast.Name(owner), "state"), ast.Name(name)),
                ast.Constant(state),
            ) if owner in self._optimizer_names:
                return "stepped", name, state
        return None


def _is_boilerplate(statement: ast.stmt) -> bool:
    """The lines that find the checker and hand the script to it."""
    match statement:
        case ast.FunctionDef(name):
            return name in ("step", "test_step")
        case ast.If(ast.Compare(ast.Name("__name__"))):
            return True
        case ast.Try(body):
            return any(getattr(each, "module", None) == "tinytensor_check.script" for each in body)
    return False


def load(path: Path) -> Program:
    """Parses a script, and opens the record beside it."""
    try:
        module = ast.parse(text := path.read_bytes(), str(path))
    except (OSError, SyntaxError, ValueError) as error:
        raise CannotCheckError(f"cannot read the script {path} ({describe(error)})") from error
    functions = {each.name: each for each in module.body if isinstance(each, ast.FunctionDef)}
    if "step" not in functions or "RECORD_ID" not in (
        name for each in module.body if isinstance(each, ast.Assign) for name in names_in(each)
    ):
        raise CannotCheckError(f"{path} is not a script written by generate_test")

    # Whatever else a person has added at the top level is there for the lines to use.
    namespace: Namespace = {"__file__": str(path), "__name__": path.stem}
    namespace |= {"torch": torch, "F": torch.nn.functional, "math": math, "close": agree}
    namespace |= {name: x for name, x in vars(_block_formats).items() if name.startswith("dequant")}
    namespace["recurrence"] = recurrence
    rest = ast.Module([each for each in module.body if not _is_boilerplate(each)], [])
    try:
        with reference_settings():
            exec(compile(rest, str(path), "exec"), namespace)
    except (Exception, SystemExit) as error:
        raise CannotCheckError(f"{path} does not run ({describe(error)})") from error

    real = path.resolve() if path.is_symlink() else path
    namespace["record"] = record = Record(real.with_suffix(".safetensors"), namespace["RECORD_ID"])
    program = Program(path, record, namespace, {*map(bytes.decode, _CUSTOM_LINE.findall(text))})
    for statement in functions["step"].body:
        program.read(statement)
    return program
