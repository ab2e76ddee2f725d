"""Checks the trace of a language model's engine: its token ids, and then each recorded tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ..._causes import diagnose
from ..._causes.decoding import SHARED_CACHE, Mistake, Setting, mistakes
from ..._causes.wiring import likeliest
from ..._errors import CannotCheckError
from ..._graph import Op, Stretch
from ..._judge.compare import mismatch
from ..._judge.findings import Findings
from ..._judge.measures import gap
from ..._judge.spans import Limits
from ..._progress import counted_off
from ..._results import Comparison, NodeSummary, Row, Site
from ..._rounding.case import VALUE, reference_settings
from ..diff import span as whole_tensors
from ..diff.blame import Blame
from ..diff.check import DECODING_HINT, Options
from ..traces.trace import Entry, Trace
from .lining_up import EXACT, LineUp, errors
from .model import Decoder, mixes_tokens, whole_op
from .noise import EIGHT_BITS, UNITS, Noise, Span, fit_quantisers, product_noise, rounds_activations
from .sequence import Pass, passes_of, series_of, without_history
from .weights import COARSEST, take_recorded

# A mistake must leave an error this many times smaller than the right model does: to explain a
# failure, and to make one of a result that is within its bound.
CLEARER, MUCH_CLEARER = 1.4, 2.0
MOST_NARROWINGS = 8
LONG_SUM = 8  # how many roundings of a narrow accumulator a product's error may come to
ANGLE_ERROR = 2.0**-23  # of a rotary angle in float32, for each position


@dataclass
class Text:
    """The ids that the sequence should start with, and the model's tokenizer, if they are known."""

    tokens: list[int] = field(default_factory=list)
    tokenizer: Any = None


def check_decoder(
    findings: Findings,
    trace: Trace,
    module: nn.Module,
    options: Options,
    text: Text,
    *,
    decode: bool,
) -> None:
    """If `decode`, the steps continue one sequence. Otherwise each is one of its own."""
    if any(each.summary or each.kind == "gradient" for each in trace.entries):
        raise CannotCheckError("decoding needs whole activations, and no summaries or gradients")
    if decode and options.step is not None:
        raise CannotCheckError("a step of decoding depends on those before it; leave --step out")
    names = module.state_dict().keys()
    weights = [x for x in trace.entries if x.kind == "parameter" or x.name in names]
    entries = [x for x in trace.entries if x not in weights and options.step in (None, x.step)]
    given = text.tokens or [int(x) for each in options.inputs.values() for x in each.flatten()]
    table = next((x.weight.detach() for x in module.modules() if isinstance(x, nn.Embedding)), None)
    passes = passes_of(entries, table, given) if entries else []
    if not any(each.entries for each in passes):
        raise CannotCheckError(f"the trace holds no activation; {trace.cut or 'record the logits'}")
    sequences = [without_history(passes)]
    if not decode:
        sequences = [[Pass(each.step, 0, each.tokens, each.entries)] for each in passes]
    try:
        for each in sequences:
            tokens = [token for one in each for token in one.tokens]
            if each is sequences[0]:
                _check_tokens(findings, tokens, given, text.tokenizer)
            if not findings.verdict.failures:
                _require_known(tokens, table)
                findings.verdict.steps += len(each)
                with reference_settings(torch.float32), torch.no_grad():
                    check = _Check(findings, Decoder(module, tokens), each, options)
                    # Looking for the cause is slow, and pointless if it is a missing --decode.
                    check.explains = each is sequences[0] or len(passes[-1].tokens) > 1
                    check.run(weights, ordered=trace.ordered)
            if findings.verdict.failures:
                break
    except CannotCheckError as error:
        raise CannotCheckError("; ".join(filter(None, (str(error), trace.cut)))) from error
    finally:
        findings.finish()
        if not decode and len(passes) > 1:
            is_later = findings.verdict.failures and findings.verdict.steps > 1
            if is_later or all(len(each.tokens) == 1 for each in passes[1:]):
                findings.note(DECODING_HINT)
    if trace.cut:
        raise CannotCheckError(f"the trace stops early: {trace.cut}")


def _require_known(tokens: Sequence[int], table: Tensor | None) -> None:
    if table is not None and (unknown := [x for x in tokens if not 0 <= x < len(table)]):
        raise CannotCheckError(
            f"the trace has token {unknown[0]}, and the model only 0 to {len(table) - 1}; "
            "is it the model that the engine ran?"
        )


def _check_tokens(findings: Findings, got: list[int], wanted: list[int], tokenizer: Any) -> None:
    """The tokens that the engine generated follow the `wanted` ones."""
    if not wanted and tokenizer is not None:
        start = tokenizer("a")["input_ids"][:1]
        if start == [tokenizer.bos_token_id] != got[:1]:
            message = f"the model's tokenizer starts a text with {start[0]}, and the trace does not"
            findings.note(f"{message}; give the text with --prompt to check all ids")
    if got[: len(wanted)] == wanted:
        return
    lacks_end = wanted[len(got) :] == [getattr(tokenizer, "eos_token_id", None)]
    if got == wanted[: len(got)] and not lacks_end:
        raise CannotCheckError(
            f"the trace has only the first {len(got)} of the {len(wanted)} tokens that were given"
        )
    from ..hugging_face.tokens import token_difference  # which needs transformers

    # Cut the generated tokens off where that leaves the simplest difference.
    ends = [len(wanted) - 1] * (got[: len(wanted) - 1] == wanted[1:])
    ends += [len(wanted) + 1] * (got[1 : len(wanted) + 1] == wanted)
    difference = token_difference(got[: (*ends, len(wanted))[0]], wanted, tokenizer)
    assert difference is not None
    site = Site("tokens", "tokens", "tokenizer")
    if failure := findings.add(site, "tokens", "the token ids", mismatch(difference.problem)):
        failure.cause = f"{difference.kind}: {difference.specifics}"


def _precision(entries: Sequence[Entry]) -> str:
    """The narrowest format that holds some tensor exactly, in whatever type it was written."""
    tensors = [x.values for x in entries if x.values is not None and x.values.unique().numel() > 8]
    for name, dtype in (("bfloat16", torch.bfloat16), ("half", torch.float16)):
        if any(torch.equal(x.to(dtype).to(x.dtype), x) for x in tensors):
            return name
    return "float32"


class _Check:
    """One sequence. Only its first fault is reported, as later tensors may not line up."""

    def __init__(
        self, findings: Findings, decoder: Decoder, passes: Sequence[Pass], options: Options
    ) -> None:
        self._findings, self._decoder, self._passes = findings, decoder, passes
        self._options, self._tokens = options, passes[-1].end
        self._lined = LineUp(decoder, series_of(passes), self._tokens)
        self._blame = Blame(findings, decoder.graph)
        self.explains = True

    def run(self, weights: Sequence[Entry], *, ordered: bool) -> None:
        findings, decoder, lined = self._findings, self._decoder, self._lined
        findings.start(
            NodeSummary(x.name, x.output, x.kind, tuple(shape), "floating point", x.inputs, x.kind)
            for x in decoder.graph.ops
            if (shape := decoder.shapes.get(x.output)) is not None
        )
        recorded = take_recorded(findings, decoder, weights, loads=self._options.load_parameters)
        lined.by_values(ordered=ordered)
        spans = self._spans()
        if not spans:
            raise CannotCheckError(
                "the trace cannot be lined up: nothing in it resembles a tensor of the model; "
                "is it the model that the engine ran?"
            )
        noise = self._arithmetic()
        if found := fit_quantisers(spans, noise, set(recorded)):
            formats = ", and to ".join(map(str, found))
            findings.note(f"the results are those of weights rounded to {formats}")
        if any(each.bits < 8 for each in found):  # their noise hid the finer differences
            lined.by_values(ordered=ordered)
            spans = self._spans()
        is_coarse = max(recorded.values(), default=0.0) > EIGHT_BITS / 2
        is_quantised = is_coarse or any(each.bits < 16 for each in found)
        self._unquantised = set() if is_quantised else set(recorded)
        notes = self._measure_noise(spans, noise, is_quantised)
        for _ in range(MOST_NARROWINGS):
            failed = next((x for x in spans if self._fails(x) or x.is_lost), None)
            if failed is None or not lined.narrow(failed.name):
                break
            was_excused, spans = not self._fails(failed), self._spans()
            if was_excused:  # by a noise that was measured on the fault itself
                notes = self._measure_noise(spans, noise, is_quantised)
        if is_coarse:
            worst = max(recorded, key=recorded.__getitem__)
            findings.note(
                f"the recorded weights were used; the furthest from the model's is {worst}, "
                f"by {recorded[worst]:.1g} of its norm"
            )
        for note in notes:
            findings.note(note)
        failed = next(filter(self._fails, spans), None)
        hidden, mistake = self._hidden_mistake(spans[: spans.index(failed)] if failed else spans)
        failed = hidden or failed
        if failed and not mistake and not (mistake := self._mistake(failed)):
            for name in lined.other_places(failed.name) if self._is_gross(failed) else ():
                span = Span(decoder, name, decoder.span(name, self._tokens))
                if mistake := self._mistake(span, failed):
                    spans, failed = [*spans[: spans.index(failed)], span], span
                    break
        self._file(spans, failed, mistake)
        if not failed:
            self._require_proof(spans)

    def _spans(self) -> list[Span]:
        decoder = self._decoder
        names = sorted(decoder.known, key=decoder.graph.places.__getitem__)
        return [Span(decoder, name, decoder.span(name, self._tokens)) for name in names]

    def _arithmetic(self) -> Noise:
        """A 16-bit embedding, or a cache of halves, says nothing about it."""
        options, decoder = self._options, self._decoder
        stored = {name for op in decoder.attentions for name in op.inputs}
        first, *later = self._lined.tensors.items()
        computed = [series.first for series, name in later or [first] if name not in stored]
        self._precision = options.precision or _precision(computed)
        unit = max(UNITS[self._precision], LONG_SUM * UNITS.get(options.accumulator or "", 0.0))
        return Noise(unit, max(unit, UNITS["bfloat16"]))

    def _measure_noise(self, spans: Sequence[Span], noise: Noise, is_quantised: bool) -> list[str]:
        """Sets what the bounds allow for, and returns what the user should know of that."""
        levels, notes = {x: x.product_noise(noise) for x in spans if x.matrices}, []
        plain = {x: levels[x] for x in levels if self._unquantised.issuperset(x.matrices)}
        if rounds_activations(plain):
            self._unquantised, plain = set(), {}
        if product_noise(plain, is_quantised=False) > noise.unit and not self._options.tolerance:
            notes.append(
                "most products are off, though the recorded weights are the model's; if the engine "
                "quantises, record the weights that it multiplies by, or give a --tolerance"
            )
        levels |= dict.fromkeys(plain, 0.0)
        level = product_noise(levels, is_quantised=is_quantised)
        if level > noise.unit:
            notes.append(
                f"most products are off by about {level:.1g} of their terms, which was taken for "
                "quantisation; a smaller fault passes, unless it is one of the known mistakes"
            )
        has_witness = any(x.rows.present[0] or not x.has_attention for x in levels if levels[x])
        self._is_guessed = level > 2 * noise.unit and not (has_witness or is_quantised)
        # Activations may be quantised in only a few products, or round where no witness does.
        level = max(level, self._options.tolerance or 0.0, EIGHT_BITS * is_quantised * bool(level))
        rows = EIGHT_BITS if level > EIGHT_BITS / 2 else 0.0
        cache = max(noise.cache, rows)
        if not level and noise.unit == UNITS["float32"] and self._has_wide_cache(spans):
            cache = max(noise.unit, self._tokens * ANGLE_ERROR)
        self._noise = Noise(noise.unit, cache, level, rows)
        self._bounds: dict[Span, Tensor] = {}
        # The embedding and the head often have a format of their own.
        outer = [x for x in (spans[0], spans[-1]) if len(x.matrices) == 1 and not x.has_attention]
        self._own_noise = {x.name: levels[x] for x in outer if level and levels[x] <= COARSEST}
        return notes

    def _has_wide_cache(self, spans: Sequence[Span]) -> bool:
        """Whether a layer is exact up to the first decoded token, so that all should always be."""
        decoded = (x.end for x in self._passes[1:] if len(x.tokens) == 1)
        end = next(decoded, self._tokens)
        return end > 2 and any(x.is_unrounded(end) for x in spans if x.has_attention)

    def _bound(self, span: Span) -> Tensor:
        if span not in self._bounds:
            level = max(self._noise.products, self._own_noise.get(span.name, 0.0))
            if self._unquantised.issuperset(span.matrices):
                level = self._options.tolerance or 0.0
            unit = max(self._noise.unit, UNITS[_precision([self._entry(span)])])
            self._bounds[span] = span.bound(self._noise._replace(unit=unit, products=level))
        return self._bounds[span]

    def _entry(self, span: Span) -> Entry:
        return next(x.first for x, name in self._lined.tensors.items() if name == span.name)

    def _ratios(self, span: Span) -> Tensor:
        return (span.errors / self._bound(span)).nan_to_num(torch.inf)

    def _fails(self, span: Span) -> bool:
        return bool(self._ratios(span).max() > 1)

    def _is_gross(self, span: Span) -> bool:
        """Whether no token agrees, so that it may be another tensor altogether."""
        return bool(self._ratios(span)[span.rows.present].min() > 1)

    def _hidden_mistake(self, spans: Sequence[Span]) -> tuple[Span | None, Mistake | None]:
        """One may be smaller than the noise that is allowed. It is sought where it shows most."""
        noisy = [x for x in spans if x.errors.norm() > EXACT * x.wanted[x.rows.present].norm()]
        attending = [x for x in noisy if x.has_attention]
        others = [x for x in noisy if not x.has_attention and any(op.is_product for op in x.ops)]
        worst = sorted(attending, key=lambda x: float(self._ratios(x).max()))[-1:]
        for span in (x for x in spans if x in others[:1] + worst):
            if mistake := self._mistake(span):
                earlier = attending[: attending.index(span)] if span in attending else []
                found = ((x, self._mistake(x)) for x in earlier)
                return next((pair for pair in found if pair[1]), (span, mistake))
        return None, None

    def _pass_of(self, token: int) -> Pass:
        return next(each for each in self._passes if token < each.end)

    def _first_wrong(self, span: Span) -> int:
        ratios = self._ratios(span)
        return int((ratios > (1 if self._fails(span) else 0.6 * ratios.max())).int().argmax())

    def _mistake(self, span: Span, instead_of: Span | None = None) -> Mistake | None:
        """The known mistake that reproduces the engine's result.

        If that was moved here, the mistake must also beat the place that it is taken `instead_of`.
        """
        if not self.explains:
            return None
        decoder, first = self._decoder, self._first_wrong(span)
        passes = shown = [(each.start, each.end) for each in self._passes]
        at = self._passes.index(self._pass_of(first))
        if sum(map(mixes_tokens, span.ops)) == 1:  # so the passes do not depend on each other
            shown = sorted({passes[0], *passes[max(at - 1, 0) : at + 2], passes[-1]})
        setting = Setting(
            passes,
            shown,
            first,
            {x.module: decoder.values.of(x.inputs[1:3]) for x in decoder.attentions},
            [(x, whole_op(x), decoder.values.of(x.inputs[1:])) for x in span.ops],
            [(x, whole_op(x), decoder.values.of(x.inputs[1:])) for x in decoder.rotations],
        )

        counted = torch.zeros(decoder.length, dtype=torch.bool)
        for start, end in shown:
            counted[start:end] = True
        right: dict[str, Tensor] = {}
        decoder.run(span.ops, made=right)

        def left_by(mistake: Mistake) -> Tensor:
            ops = span.ops[min(map(span.ops.index, mistake.ops)) :]
            return errors(span.rows, decoder.run(ops, mistake.run, dict(right))).where(counted, 0.0)

        bound, before = self._bound(span), span.errors.where(counted, 0.0)
        found = mistakes(setting, lambda each: float((left_by(each) / bound).norm()))
        tried = [(each, left_by(each)) for each in counted_off("looking for causes", list(found))]
        factor = CLEARER if self._fails(span) else MUCH_CLEARER
        # What a later layer caches from a wrong result may be unknown, so one pass must do there.
        for end in (self._tokens, self._pass_of(first).end)[: 1 + self._fails(span)]:
            sizes = [float((left / bound)[:end].norm()) for _, left in tried]
            least = min(sizes, default=torch.inf)
            best = []
            for (mistake, left), size in zip(tried, sizes, strict=True):
                moved = (left - before)[:end].abs().nan_to_num(0.0, 1.0) > 0.02 * left[:end]
                is_clearer = factor * left[:end][moved].norm() < before[:end][moved].norm()
                fits = (left / bound)[:end].max() < max(1.5, float((before / bound)[first]) / 10)
                fits &= end == self._tokens or mistake.cause.startswith(SHARED_CACHE)
                if instead_of:
                    is_clearer &= factor * left.norm() < instead_of.errors[counted].norm()
                if size <= 1.02 * least + 1e-3 and is_clearer and fits:
                    share = float(left[:end].norm() / before[:end].norm())
                    best.append(mistake._replace(unexplained=share))
            if best:
                return best[0].among(best)
        return None

    def _file(self, spans: Sequence[Span], failed: Span | None, mistake: Mistake | None) -> None:
        verdict, rows = self._findings.verdict, {}
        for span in spans:
            ratios, present = self._ratios(span), span.rows.present
            ops, entry = self._decoder.span(span.name), self._entry(span)
            got, wanted = span.rows.values[present], span.wanted[present]
            row = Row(entry.label, entry.kind, entry.step, tuple(got.shape), "pass", span.name)
            row.ops, row.ratio = [op.kind for op in ops], float(ratios.max())
            verdict.counts.tensors += 1
            if span is failed:
                row.status, row.step = "fail", self._pass_of(self._first_wrong(span)).step
                self._fail(span, ops, mistake)
            elif self._fails(span):
                row.status = "after"
            else:
                comparison = Comparison("pass", row.ratio, got.numel())
                self._findings.add(self._blame.site(ops), "forward", entry.label, comparison)
            rows[span.name] = whole_tensors.measured(row, got, wanted)
        if failed is spans[0] and not mistake and all(map(self._fails, spans)):
            self._findings.note(
                "no tensor agrees with the model: is it the one that the engine ran?"
            )
        verdict.rows = []
        for each in self._lined.series:
            entry, status = each.first, "repeat" if each in self._lined.repeats else "extra"
            extra = Row(entry.label, entry.kind, entry.step, entry.shape, status)
            verdict.rows.append(rows.get(self._lined.tensors.get(each, ""), extra))

    def _fail(self, span: Span, ops: Sequence[Op], mistake: Mistake | None) -> None:
        token, ratios = self._first_wrong(span), self._ratios(span)
        size, step = float(span.wanted[token].norm()) or 1.0, self._pass_of(token).step
        problem = (
            f"is first wrong at step {step}, position {token}: it is off by "
            f"{float(span.errors[token]) / size:.2g} of its norm"
        )
        if ratios[token] > 1:
            problem += f", and rounding explains {float(self._bound(span)[token]) / size:.2g}"
        site, cause, detail = self._blame.site(ops), "unknown", ""
        attentions = [op for op in ops if mixes_tokens(op)]
        if mistake:
            op = next((x for x in ops if x in mistake.ops), mistake.ops[0])
            site, cause = Site(op.output, op.module or op.name, op.kind), mistake.cause
            if mistake.rivals:
                detail = f"This trace cannot tell that from: {'; or '.join(mistake.rivals)}. "
            is_exact = self._noise.unit == UNITS["float32"] and not self._noise.products
            if is_exact and mistake.unexplained > 0.1:
                detail += (
                    f"That leaves {mistake.unexplained:.0%} of the error: unless the cache is "
                    "rounded, the fault is only a similar one."
                )
        elif attentions and span.rows.present[0] and token > 0:
            op, detail = attentions[0], "The first token is right, so look at what joins tokens: "
            if step == self._passes[0].step:
                detail += "the rotary embedding, the scale and the mask."
            else:
                detail += f"the positions, and the cache as step {step} reads it."
            site = Site(op.output, op.module, op.kind) if len(attentions) == 1 else site
        elif self.explains:
            cause, detail = self._usual_cause(span, ops)
        comparison = Comparison("fail", float(ratios.max()), span.wanted.numel(), problem=problem)
        if failure := self._findings.add(
            site, "forward", repr(self._entry(span).label), comparison
        ):
            failure.cause, failure.detail = cause, detail.strip()
            failure.span = tuple(op.name for op in ops)

    def _usual_cause(self, span: Span, ops: Sequence[Op]) -> tuple[str, str]:
        """The causes that `diff` knows for any model."""
        values, stretch = self._decoder.values, Stretch(tuple(ops))
        if sum(map(mixes_tokens, ops)) > 1:
            advice = "if the trace has their results, none resembles the model's; else record them"
            return "unknown", f"Several layers lie before it: {advice}."
        error, usual = gap(span.rows.values[: self._tokens], span.wanted[: self._tokens]), 1e-3
        usual = max(usual, float(self._bound(span).norm() / span.wanted.norm()))

        def distance(result: Tensor) -> float:
            rows = self._decoder.rows(result)
            return gap(span.rows.values[span.rows.present], rows[span.rows.present])

        if suspicion := likeliest(values, {}, stretch, distance, error, usual):
            return suspicion.cause, ""
        if span.has_attention or self._noise.products or not whole_tensors.is_searchable(ops):
            return "unknown", ""
        limits = Limits.of((), self._precision, self._options.accumulator, None)
        got = self._decoder.merged(stretch(*values.of(stretch.names)), span.rows)
        with reference_settings():
            judge = whole_tensors.Span(values, ops, [span.name]).judge(limits)
            evidence = judge.finding(VALUE, got).evidence
        return diagnose(evidence, "forward") if evidence else ("unknown", "")

    def _require_proof(self, spans: Sequence[Span]) -> None:
        if not self._lined.reaches_output:
            raise CannotCheckError(
                "the trace stops early or cannot be lined up: it lacks the logits; "
                f"the last tensor that fits is {self._entry(spans[-1]).label!r}"
            )
        if self._is_guessed and self._options.tolerance is None:
            raise CannotCheckError(
                "the results are off, and the trace has too little to tell quantisation from a "
                "fault; record each layer's result for every token"
            )
        if lost := next((x for x in spans if x.is_lost), None):
            raise CannotCheckError(
                f"{self._entry(lost).label!r} hardly resembles the model's, and too many layers "
                "lie before it to tell quantisation from a fault; record each layer's result"
            )
        computed = (x for x in spans if x.has_attention or any(op.is_product for op in x.ops))
        if not any((self._bound(x) < x.wanted.norm(dim=1))[x.rows.present].any() for x in computed):
            raise CannotCheckError(
                "the trace proves nothing: zeros would pass as well; record each layer's result"
            )
