"""Are the file's weights the model's? This needs no llama.cpp, and reads one tensor at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ..._causes.stored_weights import NOISY, UNRELATED, weight_cause
from ..._errors import CannotCheckError
from ..._judge.compare import mismatch
from ..._judge.findings import MOST_EXPLAINED
from ..._judge.ggml import WeightFinding, holds, judge_weights, narrower_format
from ..._judge.measures import cosine
from ..._progress import counted_off
from .file import GgufFile
from .origins import FORMS, Finder, Origin, Part
from .outcome import Blame, Outcomes
from .survey import Survey, layer_number, owner

_PIECE = 2**19  # elements that are dequantised at a time
_MOST_SEARCHED = 2**26  # of a larger tensor, the search for a cause sees only the first columns
_NOT_HELD = "is not what the file holds"


def _straight(name: str, count: int) -> Origin:
    return Origin([Part(name, torch.arange(count), torch.arange(count))])


class Weights:
    """Gives each parameter an origin in the file, and judges the values there.

    A tensor may hold the values of another parameter than its name says. With `trust_names` that is
    a failure. Without, the names are taken to be unusual, and `misplaced` says that this happened.
    """

    def __init__(self, file: GgufFile, survey: Survey, *, trust_names: bool) -> None:
        self.file, self.survey, self.reference = file, survey, survey.reference
        self.finder = Finder(file, self.reference)
        self.outcomes = Outcomes()
        self.origins: dict[str, Origin] = {}
        self.wrong: set[str] = set()  # parameters
        self.errors: dict[str, tuple[float, float]] = {}  # squared norms of error and original
        self.misplaced = False
        self._is_recognised = False  # a trained vector is in the file, so it is of this model
        self._expected = {name: self.finder.expected(name) for name in survey.parameters}
        self._starts: dict[str, Tensor] = {}
        pending = [x for x in counted_off("weights", survey.parameters) if not self._by_name(x)]
        for name in counted_off("searching the file", pending):
            if not self._by_values(name, trust_names):
                self.wrong.add(name)
        wrong = [name for name in pending if name in self.wrong]
        causes = {name: self._cause(name) for name in wrong[:MOST_EXPLAINED]}
        self._require_same_model(causes)
        for name in wrong:
            is_explained = name in causes or not self._present(name)
            self._fail(name, causes.get(name) or self._cause(name) if is_explained else "unknown")
        self._check_spare_tensors()
        self._check_routing_biases()

    def read(self, name: str) -> Tensor:
        """A parameter with the file's values, in the model's order."""
        origin, shape = self.origins.get(name), self.reference.parameters[name].shape
        if origin is None or origin.form == "decay":
            return self.reference.read(name)
        is_whole = sum(len(part.ours) for part in origin.parts) == self._count(name)
        value = torch.empty(shape) if is_whole else self.reference.read(name)
        for part in origin.parts:
            if name not in self.survey.matrices:
                stored = self.finder.vector(part.tensor)[part.theirs]
                value.view(-1)[part.ours] = stored - int(origin.form == "plus one")
                continue
            rows = self.survey.as_rows(name, value)
            for ours, stored in self._pieces(part):
                rows[ours // rows.shape[1], ours % rows.shape[1]] = stored
        return value

    def _count(self, name: str) -> int:
        value = self.reference.parameters[name]
        is_matrix = name in self.survey.matrices
        return self.survey.as_rows(name, value).shape[:2].numel() if is_matrix else value.numel()

    def _pieces(self, part: Part) -> Iterator[tuple[Tensor, Tensor]]:
        rows = max(1, _PIECE // self.file.tensors[part.tensor].shape[-1])
        for ours, theirs in zip(part.ours.split(rows), part.theirs.split(rows), strict=True):
            yield ours, self.file.read(part.tensor, theirs)

    def _original(self, name: str) -> Tensor:
        value = self.reference.read(name)
        is_matrix = name in self.survey.matrices
        value = self.survey.as_rows(name, value).contiguous() if is_matrix else value.flatten()
        self._starts[name] = value.flatten()[:256].clone()
        return value

    def _present(self, name: str) -> list[str]:
        return [each for each in self._expected[name] if each in self.file.tensors]

    def _taken(self) -> set[str]:
        named = {each for names in self._expected.values() for each in names}
        return named | {each for origin in self.origins.values() for each in origin.tensors}

    def _rows(self, name: str, value: Tensor, tensors: list[str]) -> Origin | None:
        """Rows that stand for tokens have one right order, and a run would try only a few."""
        return self.finder.rows(value, tensors, in_order=layer_number(name) is None)

    def _rows_of_bias(self, name: str) -> Origin | None:
        """A bias goes where the rows of its matrix went."""
        matrix = f"{owner(name)}.weight"
        if not name.endswith(".bias") or matrix not in self.survey.matrices:
            return None
        parts = self.origins[matrix].parts if matrix in self.origins else []
        parts = [x._replace(tensor=x.tensor.replace(".weight", ".bias")) for x in parts]
        stored = self.file.tensors
        fit = all(x.tensor in stored and stored[x.tensor].size > x.theirs.max() for x in parts)
        return Origin(parts) if parts and fit else None

    def _by_name(self, name: str) -> bool:
        """Leaves the origin in place even if its values are wrong."""
        value, names = self._original(name), self._present(name)
        if name in self.survey.matrices:
            origin = self._rows(name, value, names)
        elif (origin := self._rows_of_bias(name)) is None and names:
            origin = self.finder.elements(value, names[0], reordered=True)
            if origin is None and self.file.tensors[names[0]].size == len(value):
                origin = _straight(names[0], len(value))
        if origin is None:
            return False
        self.origins[name] = origin
        return self._accept(name, value, origin)

    def _by_values(self, name: str, trust_names: bool) -> bool:
        names = self._present(name)
        if names and (trust_names or not all(self._held_by(each, name) for each in names)):
            return False
        value = self._original(name)
        if name in self.survey.matrices:
            origin = self._rows(name, value, self.finder.holders(value))
        elif name.endswith(".bias") and not names and not value.any():
            return True  # nothing is lost with a bias of zeros
        elif len(value) == 1 and (key := self._key_for(name)):
            return math.isclose(key[1], float(value), rel_tol=1e-6)
        else:
            origin = self._rows_of_bias(name)
            origin = origin or self.finder.elements_anywhere(name, value, self._taken())
        if origin is None or not self._accept(name, value, origin):
            # With only some of the rows, the others may be stored in a way that is not understood.
            is_whole = origin and sum(len(x.ours) for x in origin.parts) == self._count(name)
            if origin and is_whole and not names and self._taken().isdisjoint(origin.tensors):
                self.origins[name], self._expected[name] = origin, origin.tensors
            return False
        self.origins[name] = origin
        self.misplaced |= bool(names)
        return True

    def _key_for(self, name: str) -> tuple[str, float] | None:
        """A parameter of one number may be kept under its own name as a key, for each layer."""
        layer = layer_number(name) or 0
        for key, value in self.file.keys.items():
            value = value[layer] if isinstance(value, list) and layer < len(value) else value
            if key.rpartition(".")[2] == name.rpartition(".")[2] and isinstance(value, float):
                return key, value
        return None

    def _judged(self, name: str, value: Tensor, part: Part, form: str) -> WeightFinding:
        kind = self.file.tensors[part.tensor].format

        def pieces() -> Iterator[tuple[Tensor, Tensor]]:
            if name not in self.survey.matrices:
                stored = self.finder.vector(part.tensor)[part.theirs]
                yield stored[None], FORMS[form](value[part.ours])[None]
                return
            for ours, stored in self._pieces(part):
                yield stored, value.flatten(0, 1)[ours]

        finding = judge_weights(pieces(), kind)
        if finding.comparison.status == "fail" and (
            other := narrower_format(next(pieces())[0], kind)
        ):
            again = judge_weights(pieces(), kind, other)
            if again.comparison.status == "pass":
                message = f"tensors in {kind.name} have only the precision of {other.name}"
                self.outcomes.warn("suspect", owner(name), message)
                return again
        return finding

    def _accept(self, name: str, value: Tensor, origin: Origin) -> bool:
        """Whether the origin has all of the parameter's values."""
        findings = [self._judged(name, value, part, origin.form) for part in origin.parts]
        if any(each.comparison.status == "fail" for each in findings):
            return False
        covered = sum(len(part.ours) for part in origin.parts)
        if covered < self._count(name) and not self._drops_only_unused_tokens(name, covered):
            return False
        for part, finding in zip(origin.parts, findings, strict=True):
            self.outcomes.add(owner(name), "weights", "weights", part.tensor, finding.comparison)
        if name in self.survey.matrices:
            self.errors[name] = sum(x.error for x in findings), sum(x.size for x in findings)
        elif (value != value[0]).any():
            self._is_recognised = True
        return True

    def _drops_only_unused_tokens(self, name: str, kept: int) -> bool:
        if self._count(name) != self.survey.logits.shape[-1] or layer_number(name) is not None:
            return False
        return self.reference.tokenizer is not None and kept >= len(self.reference.tokenizer)

    def _held_by(self, tensor: str, other_than: str) -> str | None:
        """Another parameter whose values the tensor has, judging by its start."""
        stored = self.file.tensors[tensor]
        start = self.file.read(tensor, torch.arange(min(stored.rows, 8))).flatten()[:256]
        parameters = [x for x in self._starts if x != other_than]
        parameters.sort(key=lambda x: x in self.errors)  # of equal ones, one that has no home yet
        for name in parameters:
            ours = self._starts[name]
            if (name in self.survey.matrices) != (len(stored.shape) > 1):
                continue
            if len(stored.shape) > 1:
                size = min(len(ours), len(start), stored.shape[-1])
                own = self._starts[other_than][:size]
                if cosine(start[:size], ours[:size]) > 0.9 > cosine(start[:size], own):
                    return name
            elif len(ours) == len(start) and any(
                torch.allclose(start, ours + one, rtol=1e-3, atol=1e-6) for one in (0, 1)
            ):
                return name
        return None

    def _cause(self, name: str) -> str | None:
        """None if the file may well hold the parameter, in a layout that is not understood."""
        names, value = self._present(name), self._original(name)
        if value.numel() == 1 and not names and (key := self._key_for(name)):
            return f"{UNRELATED}: {key[0]} has {key[1]:.7g}; the model has {float(value):.7g}"
        if lacking := [each for each in self._expected[name] if each not in names] or not names:
            spare = self.file.tensors.keys() - self._taken()
            if any(layer_number(x) == layer_number(name) and "rope" not in x for x in spare):
                return None
            what = lacking[0] if isinstance(lacking, list) else f"a tensor for {name}"
            is_head = name in self.survey.matrices and owner(name) == list(self.survey.places)[-2]
            tied = ", so llama.cpp uses the embedding, to which this model's output is not tied"
            return f"missing tensor: the file lacks {what}{tied if is_head else ''}"
        tensor, got, original = self._evidence(name, value, names)
        if got.shape == original.shape and got.dim() > 1 and got.numel() > _MOST_SEARCHED:
            got, original = got[..., :256], original[..., :256]
        cause = weight_cause(tensor, got, original, self.file.tensors[tensor].format)
        may_be_another = cause.startswith((UNRELATED, NOISY, "damaged")) or got.dim() == 1
        if not may_be_another or not (other := self._held_by(tensor, name)):
            return cause
        if got.dim() == 1 and not (got - got[0]).any():  # many parameters are constant
            return cause
        for partner in self._present(other):
            if partner != tensor and self._held_by(partner, other) == name:
                return f"swapped tensors: {' and '.join(sorted([tensor, partner]))} are swapped"
        return f"wrong tensor: {tensor} holds the values of {other}"

    def _evidence(self, name: str, value: Tensor, names: list[str]) -> tuple[str, Tensor, Tensor]:
        """The first wrong tensor, its values, and those that it should have."""
        origin = self.origins.get(name)
        for part in origin.parts if origin else ():
            if self._judged(name, value, part, "same").comparison.status != "fail":
                continue
            if name not in self.survey.matrices:
                got, original = self.finder.vector(part.tensor)[part.theirs], value[part.ours]
                return part.tensor, got, original
            if len(part.ours) == self.file.tensors[part.tensor].rows:
                shape = len(value), -1, value.shape[-1]
                got, original = (
                    self.file.read(part.tensor, part.theirs),
                    value.flatten(0, 1)[part.ours],
                )
                return part.tensor, got.view(shape).squeeze(0), original.view(shape).squeeze(0)
        got = self.file.read(names[0]).view(self.file.tensors[names[0]].shape)
        if name in self.survey.matrices:
            value = value.chunk(len(names), 1)[0].squeeze(0)
        return names[0], got, value

    def _fail(self, name: str, cause: str | None) -> None:
        if cause is None:
            self.origins.pop(name, None)
            self.outcomes.unchecked[owner(name)] = f"no tensor of the file was found to hold {name}"
            return
        subject, problem = f"its {name.rpartition('.')[2]}", mismatch(_NOT_HELD)
        if origin := self.origins.get(name):
            value = self._original(name)
            for part in origin.parts:
                found = self._judged(name, value, part, origin.form).comparison
                if found.status == "fail":
                    subject, problem = part.tensor, found
                    break
        problem = replace(problem, elements=self.reference.parameters[name].numel())
        self.outcomes.add(owner(name), "weights", "weights", subject, problem, Blame(cause))

    def _require_same_model(self, causes: dict[str, str | None]) -> None:
        """A file that has next to nothing of the model is no faulty conversion of it."""
        matrices = self.survey.matrices
        lost = [name for name in matrices if name in self.wrong]
        tried = [cause or UNRELATED for name, cause in causes.items() if name in matrices]
        vague = [each for each in tried if each.startswith((UNRELATED, "missing"))]
        is_lost = len(lost) > 0.75 * len(matrices) and len(vague) > 0.75 * len(tried)
        if is_lost and not self._is_recognised:
            raise CannotCheckError(
                f"the file is of another model: {len(lost)} of the {len(matrices)} matrices of "
                f"{self.reference.source} are not in it; give --hf the model that it was made from"
            )

    def _check_spare_tensors(self) -> None:
        """A bias that the model does not have, and llama.cpp would add."""
        taken = self._taken()
        for name, origin in self.origins.items():
            for tensor in origin.tensors:
                bias = tensor.replace(".weight", ".bias")
                is_spare = bias in self.file.tensors and bias not in taken
                is_known = any(
                    x.startswith(f"{owner(name)}.") and "bias" in x for x in self._expected
                )
                if is_spare and not is_known and self.finder.vector(bias).any():
                    blame = Blame(
                        f"extra tensor: the model has no bias here, but the file has {bias}"
                    )
                    problem = mismatch("is no part of the model")
                    self.outcomes.add(owner(name), "weights", "weights", bias, problem, blame)
                    self.wrong.add(name)

    def _check_routing_biases(self) -> None:
        """They are buffers, and a run shows a wrong one only if it changes a choice of experts."""
        for name, value in self.reference.model.named_buffers():
            tensor = self.finder.usual_name(name) if name.endswith("bias") else None
            inside = (x for x in self.survey.places if f"{x}.".startswith(f"{owner(name)}."))
            if not tensor or value.dim() != 1 or not (place := next(inside, None)):
                continue
            if stored := self.file.tensors.get(tensor):
                got = self.finder.vector(tensor)
                if holds(got, value, stored.format):
                    continue
                cause = weight_cause(tensor, got, value, stored.format)
            elif value.any() and not self.finder.elements_anywhere(name, value, set()):
                cause = f"missing tensor: the file lacks {tensor}"
            else:
                continue
            subject, problem = f"its {name.rpartition('.')[2]}", mismatch(_NOT_HELD)
            self.outcomes.add(place, "weights", "weights", subject, problem, Blame(cause))
