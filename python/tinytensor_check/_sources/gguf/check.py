"""Checks a GGUF file: its tokens, its weights, and each step that llama.cpp takes with them."""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from torch import Tensor

from ..._errors import CannotCheckError, describe
from ..._judge.compare import mismatch
from ..._judge.findings import Findings
from ..._judge.measures import gap, share
from ..._results import Cost
from ..hugging_face.reference import Reference
from ..hugging_face.tokens import require_known
from .file import GgufFile
from .graph import Graph, is_core
from .llama_cpp import LlamaCpp, RefusedError
from .outcome import Blame, Outcomes
from .replay import ROUTING, Replay
from .settings import check_context, check_layers, check_rope_factors, explain_refusal
from .survey import LOGITS, Survey, layer_number, owner
from .vocabulary import Vocabulary
from .watching import as_if_long
from .weights import Weights
from .windows import Windows

DECODED_TOKENS = 3
SMALL_FILE = 2**28  # bytes, up to which llama.cpp may hold all of it in memory


@dataclass
class Options:
    """Those of the command line."""

    hf: str
    prompt: str | None = None
    tokens: list[int] | None = None
    llama_cpp: Path | None = None
    flash_attention: str = "auto"
    trust_remote_code: bool = False


def check_gguf(findings: Findings, path: Path, options: Options) -> None:
    """Raises CannotCheckError if any part of the model stays unchecked."""
    file = GgufFile(path)
    llama = LlamaCpp(options.llama_cpp, file.paths[0])
    reference = Reference(options.hf, trust_remote_code=options.trust_remote_code)
    for note in reference.notes:
        findings.note(note)
    with TemporaryDirectory(prefix="tinytensor-check-") as scratch:
        folder, vocabulary = Path(scratch), Vocabulary(file, reference, findings)
        if options.tokens is not None:
            findings.note("the tokens were given, so the tokenizer was not checked")
        prompt = options.tokens or vocabulary.tokens(options.prompt, llama, folder)
        require_known(reference, prompt)
        tokens = prompt + (prompt[::-1] * DECODED_TOKENS)[:DECODED_TOKENS]
        graph: Graph | CannotCheckError
        try:
            is_small = file.bytes <= SMALL_FILE
            llama.capture(folder, tokens, len(prompt), options.flash_attention, is_small)
            graph = Graph(folder, file.tensors)
        except CannotCheckError as error:
            graph = error  # the weights may say why
        is_long = isinstance(graph, Graph) and graph.uses("rope_factors_long.weight")
        with as_if_long(reference.model) if is_long else nullcontext():
            survey = Survey(reference, tokens)
            findings.start(survey.summaries())
            findings.verdict.steps = 1 + DECODED_TOKENS
            try:
                if isinstance(graph, Graph):
                    _check_run(findings, file, survey, graph, tokens, llama, vocabulary.outcomes)
                else:
                    _check_without_run(findings, file, survey, graph, vocabulary.outcomes)
            finally:
                findings.finish()


def _check_without_run(
    findings: Findings, file: GgufFile, survey: Survey, error: CannotCheckError, more: Outcomes
) -> None:
    weights = Weights(file, survey, trust_names=isinstance(error, RefusedError))
    weights.outcomes.enter(findings)
    if isinstance(error, RefusedError) or "GGML_ASSERT" in str(error):
        explain_refusal(str(error), weights, more)
    more.enter(findings)
    raise error


def _check_run(
    findings: Findings,
    file: GgufFile,
    survey: Survey,
    graph: Graph,
    tokens: list[int],
    llama: LlamaCpp,
    more: Outcomes,
) -> None:
    windows = Windows(llama, file)

    def attempt(trust_names: bool) -> tuple[Weights, Replay]:
        weights = Weights(file, survey, trust_names=trust_names)
        try:
            return weights, Replay(weights, graph, tokens, windows)
        except (CannotCheckError, RuntimeError, ValueError, IndexError) as error:
            for outcomes in (weights.outcomes, more):  # what these found still stands
                outcomes.enter(findings)
            raise CannotCheckError(
                f"the model cannot be run in step with llama.cpp ({describe(error)}); "
                "please report this, with the model's config.json"
            ) from error

    def trouble(replay: Replay) -> int:
        return len(replay.outcomes.failures) + len(replay.outcomes.unchecked)

    weights, replay = attempt(False)
    # Tensors under each other's names are right only if llama.cpp uses them as the model does.
    if weights.misplaced and trouble(replay):
        other = attempt(True)
        weights, replay = other if trouble(other[1]) < trouble(replay) else (weights, replay)
    unchecked = weights.outcomes.unchecked | replay.outcomes.unchecked
    _drop_consequences(replay.outcomes, weights, unchecked)
    check_layers(file, survey, sum(map(is_core, graph.steps[0])), more)
    check_context(file, survey, more)
    factors = check_rope_factors(file, survey, more)
    _describe_run(findings, weights, graph)
    _warn_of_unused(weights, graph, factors, more)
    _check_unobserved(graph, survey, more)
    for outcomes in (weights.outcomes, replay.outcomes, more):
        outcomes.enter(findings)
    findings.verdict.costs = _costs(weights, replay, _logit_error(graph.logits(), survey))
    if unchecked:
        place = next(name for name in [*survey.places, *unchecked] if name in unchecked)
        count = f" and {len(unchecked) - 1} more modules" if len(unchecked) > 1 else ""
        raise CannotCheckError(
            f"{place}{count} could not be compared: {unchecked[place]}; "
            "check that part with a trace of your own and --torch"
        )


def _drop_consequences(outcomes: Outcomes, weights: Weights, unchecked: dict[str, str]) -> None:
    """Past a module for which llama.cpp has no result, the two differ until the next norm."""
    places = list(weights.survey.places)
    holes = {*unchecked, *(owner(name) for name in weights.wrong)}
    holes |= {each.place for each in outcomes.failures if each.subject == ROUTING}
    after = set()
    for hole in holes & set(places):
        rest = places[places.index(hole) + 1 :]
        inside = [name for name in rest if layer_number(name) == layer_number(hole) is not None]
        after |= {hole, *inside, *rest[len(inside) :][:1]}
    unknown_layers = {layer_number(name) for name in weights.outcomes.unchecked} - {None}
    outcomes.made = [
        each
        for each in outcomes.made
        if each.comparison.status != "fail"
        or each.phase == "settings"
        or not (each.place in after or layer_number(each.place) in unknown_layers)
    ]


def _describe_run(findings: Findings, weights: Weights, graph: Graph) -> None:
    is_flash = any(is_core(node) and node.op != "SOFT_MAX" for node in graph.steps[0])
    findings.note(
        f"llama.cpp ran {graph.counts[0]} tokens at once and {DECODED_TOKENS} one by one, on the "
        f"CPU, with flash attention {'on' if is_flash else 'off'}"
    )
    if weights.file.bytes > SMALL_FILE:
        findings.note("to save memory, llama.cpp's kernels for repacked weights were left out")


def _warn_of_unused(weights: Weights, graph: Graph, known: set[str], more: Outcomes) -> None:
    known = known | {name for origin in weights.origins.values() for name in origin.tensors}
    for name in weights.file.tensors:
        if name not in known and not graph.uses(name) and not weights.wrong:
            more.warn("unused", name, f"this run did not use {name}, so it was not checked")


def _logit_error(logits: Tensor | None, survey: Survey) -> float:
    assert logits is not None
    size = min(logits.shape[1], survey.logits.shape[1])
    return gap(logits[:, :size], survey.logits[:, :size])


def _check_unobserved(graph: Graph, survey: Survey, more: Outcomes) -> None:
    """Stopping after each op keeps llama.cpp from fusing ops, and a fused one may be faulty."""
    free, observed = graph.logits("unobserved"), graph.logits()
    if free is None or observed is None or (difference := gap(free, observed)) < 1e-5:
        return
    problem = f"changes by {difference:.2g} of its norm if llama.cpp runs without stops"
    if _logit_error(free, survey) > 3 * _logit_error(observed, survey) + 1e-3:
        blame = Blame("faulty op: a fused kernel, or a race between llama.cpp's threads")
        more.add(LOGITS, LOGITS, "forward", "the tensor of logits", mismatch(problem), blame)
    else:
        more.warn("suspect", LOGITS, f"the tensor {problem}, so some kernels were not checked")


def _costs(weights: Weights, replay: Replay, logits: float) -> list[Cost]:
    def row(name: str, module: str, result: float | None) -> Cost:
        names = [each for each in weights.origins if each.startswith(f"{module}.")]
        names = [each for each in names if each in weights.survey.matrices]
        tensors = (x for each in names for x in weights.origins[each].tensors)
        formats = sorted({weights.file.tensors[each].format.name for each in tensors})
        error, size = (sum(weights.errors.get(x, (0, 0))[at] for x in names) for at in (0, 1))
        return Cost(name, formats, math.sqrt(share(error, size)) if size else None, result)

    embedding = weights.reference.embedding
    head = list(weights.survey.places)[list(weights.survey.places).index(LOGITS) - 1]
    layers = [row(name, name, error) for name, error in replay.layer_errors.items()]
    return [row(embedding, embedding, None), *layers, row(LOGITS, head, logits)]
