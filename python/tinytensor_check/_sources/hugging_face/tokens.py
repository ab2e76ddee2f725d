"""Compares an engine's token ids with those that the model's own tokenizer gives."""

from __future__ import annotations

from collections.abc import Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

from ..._errors import CannotCheckError
from .reference import Reference


class TokenDifference(NamedTuple):
    """`problem` continues a sentence that starts with "the token ids"."""

    problem: str
    kind: str
    specifics: str


def encode(reference: Reference, text: str) -> list[int]:
    """With the special tokens that the tokenizer adds."""
    if reference.tokenizer is None:
        raise CannotCheckError(f"{reference.source} has no tokenizer; give --tokens 1,2,3 instead")
    return list(reference.tokenizer(text)["input_ids"])


def require_known(reference: Reference, tokens: Sequence[int]) -> None:
    """Refuses ids that the model has no embedding for."""
    if not tokens:
        raise CannotCheckError("there is no token to run; give a longer prompt")
    size = reference.model.get_input_embeddings().weight.shape[0]
    if unknown := [each for each in tokens if not 0 <= each < size]:
        raise CannotCheckError(
            f"the model has no token {unknown[0]}; give ids from 0 to {size - 1}"
        )


def token_difference(got: list[int], wanted: list[int], tokenizer: Any) -> TokenDifference | None:
    """None if the ids are the same."""
    if got == wanted:
        return None

    def shown(ids: list[int]) -> str:
        if tokenizer is None:
            return ", ".join(map(str, ids)) or "nothing"
        known = len(tokenizer)
        pieces = [tokenizer.convert_ids_to_tokens(x) if 0 <= x < known else None for x in ids]
        return (
            ", ".join(f"{x} {piece!r}" for x, piece in zip(ids, pieces, strict=True)) or "nothing"
        )

    at = len(commonprefix([got, wanted]))
    ours, theirs = shown(got[at : at + 3]), shown(wanted[at : at + 3])
    problem = f"differ from position {at}: got {ours}; the model's tokenizer gives {theirs}"
    if got == wanted[1:]:
        cause = "missing start token", f"the model starts with {shown(wanted[:1])}"
    elif got[1:] == wanted:
        cause = "extra start token", f"the model does not start with {shown(got[:1])}"
    elif got == wanted[:-1]:
        cause = "missing end token", f"the model ends with {theirs}"
    elif got[:-1] == wanted:
        cause = "extra end token", f"the model does not end with {ours}"
    elif got[1:] == wanted[1:] and wanted[0] in getattr(tokenizer, "all_special_ids", ()):
        cause = "another start token", f"{shown(got[:1])} for {shown(wanted[:1])}"
    else:
        cause = "another tokenization", f"the text is cut into {ours}, not {theirs}"
    return TokenDifference(problem, *cause)
