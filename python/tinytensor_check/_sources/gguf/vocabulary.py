"""Chooses the tokens to run, and compares the file's tokenizer with the model's."""

from __future__ import annotations

import random
from contextlib import suppress
from pathlib import Path

from ..._errors import CannotCheckError
from ..._judge.compare import mismatch
from ..._judge.findings import Findings
from ..hugging_face.reference import Reference
from ..hugging_face.tokens import encode, token_difference
from .file import GgufFile
from .llama_cpp import LlamaCpp, RefusedError
from .outcome import Blame, Outcomes

PROMPT = "The ferry's 2,048 passengers left at 10:30.\n\nWhy? It's simple: they wanted lunch!"
_RANDOM_TOKENS = 16
_KEYS = {
    "missing start token": ("add_bos_token",),
    "extra start token": ("add_bos_token",),
    "missing end token": ("add_eos_token",),
    "extra end token": ("add_eos_token",),
    "another start token": ("bos_token_id",),
    "another tokenization": ("model", "pre"),
}


def _key(name: str) -> str:
    return f"tokenizer.ggml.{name}"


class Vocabulary:
    """What it finds is in `outcomes`."""

    def __init__(self, file: GgufFile, reference: Reference, findings: Findings) -> None:
        self._file, self._reference, self._findings = file, reference, findings
        self.outcomes = Outcomes()

    def tokens(self, prompt: str | None, llama: LlamaCpp, folder: Path) -> list[int]:
        """The model's own ids, so that the rest is checked even if llama.cpp's differ."""
        has_own = self._file.keys.get(_key("model")) not in (None, "none", "no_vocab")
        if prompt is not None and not has_own:
            raise CannotCheckError("the file has no tokenizer; give --tokens 1,2,3 instead")
        if prompt is None and (not has_own or self._reference.tokenizer is None):
            who = "the model" if has_own else "the file"
            self._findings.note(f"{who} has no tokenizer, so none was checked; random tokens ran")
            size = len(self._reference.model.get_input_embeddings().weight)
            return random.Random(0).choices(range(size), k=_RANDOM_TOKENS)
        text = PROMPT if prompt is None else prompt
        wanted = encode(self._reference, text)
        self._check_entries()
        try:
            got = llama.tokenize(text, folder)
        except RefusedError:
            return wanted  # the run will be refused too, and that is then explained
        if difference := token_difference(got, wanted, self._reference.tokenizer):
            keys = map(_key, _KEYS[difference.kind])
            said = ", ".join(f"{key} is {self._file.keys.get(key, 'missing')}" for key in keys)
            self._fail(
                "the token ids",
                difference.problem,
                f"{difference.kind}: {difference.specifics}; {said}",
            )
        elif text != PROMPT:
            self._try_more_text(llama, folder)
        self._check_end()
        return wanted

    def _try_more_text(self, llama: LlamaCpp, folder: Path) -> None:
        """A prompt of plain words would not show a wrong rule for digits or punctuation."""
        with suppress(CannotCheckError):  # a small vocabulary may lack these characters
            got, wanted = llama.tokenize(PROMPT, folder), encode(self._reference, PROMPT)
            if difference := token_difference(got, wanted, self._reference.tokenizer):
                message = f"the ids of another text, {PROMPT!r}, {difference.problem}"
                self.outcomes.warn("setting", _key("pre"), message)

    def _fail(self, subject: str, problem: str, cause: str) -> None:
        place = self._reference.embedding
        blame = Blame(cause, f"{place}/input_ids")
        self.outcomes.add(place, "tokenizer", "tokens", subject, mismatch(problem), blame)

    def _check_entries(self) -> None:
        """Converters respell added tokens, and some all tokens, so only a few differences count."""
        tokenizer = self._reference.tokenizer
        assert tokenizer is not None
        ours, added = self._file.keys.get(_key("tokens")) or [], tokenizer.get_added_vocab()
        theirs = {at: text for text, at in tokenizer.get_vocab().items() if text not in added}
        wrong = sorted(at for at, text in theirs.items() if at < len(ours) and ours[at] != text)
        present = set(ours)
        if moved := [at for at in wrong if theirs[at] in present]:
            at = moved[0]
            entry = f"entry {at} of {_key('tokens')} is {ours[at]!r}"
            cause = f"another vocabulary: {entry}; the model has {theirs[at]!r}"
            self._fail("the vocabulary", f"has {len(moved):,} tokens under other ids", cause)
        elif wrong:
            message = f"{len(wrong):,} entries are spelled otherwise, such as {ours[wrong[0]]!r}"
            self.outcomes.warn("setting", _key("tokens"), f"{message} for {theirs[wrong[0]]!r}")

    def _check_end(self) -> None:
        """A chat model's file often ends on another special token, on purpose."""
        tokenizer, key = self._reference.tokenizer, _key("eos_token_id")
        assert tokenizer is not None
        stated = getattr(self._reference.config, "eos_token_id", None)
        ends = {tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])} - {
            None
        }
        if not ends or (used := self._file.keys.get(key)) in ends:
            return
        problem = f"{key} is {'missing' if used is None else used}; the model has {min(ends)}"
        if used is None or used in tokenizer.get_added_vocab().values():
            self.outcomes.warn("setting", key, problem)
        else:
            self._fail("the end token", "is an ordinary token", f"another end token: {problem}")
