"""Rules for the loss of connectionist temporal classification."""

from __future__ import annotations

import torch
from torch import Tensor

from .call import Call, as_tensor, rule, total
from .ledger import EXACT


def _used_frames(call: Call) -> Tensor:
    """Whether each of [frames, batch] lies within its sequence."""
    frames = torch.arange(call.get("log_probs").shape[0])
    return frames[:, None] < torch.as_tensor(call.get("input_lengths"))


@rule("_ctc_loss")
def _loss(call: Call) -> tuple[Tensor, Tensor]:
    """Each frame adds to the log-probabilities of the paths so far, and rounds them twice.

    Paths that matter are about as probable as the whole target, or more so. Where a frame's
    probabilities add up to more than 1, they can be that much above or below it.
    """
    call.require_exact(call.get("targets"))
    log_probs, loss = call.get("log_probs"), call.result[0]
    used = _used_frames(call)
    excess = torch.where(used, log_probs.logsumexp(2).clamp(min=0), 0.0).sum(0)
    own = call.summation(2 * as_tensor(used.sum(0)), loss.abs() + excess + 2, loss)
    carried = call.spread(lambda x: call.with_first(x)[0], log_probs, call.error(log_probs), loss)
    # Only the gradient reads the table of paths, and its rule goes by the loss's error.
    return total(carried, own), EXACT


@rule("_ctc_loss_backward")
def _gradient(call: Call) -> Tensor:
    """It is `grad * (probability - share)`, where `share` is that of the paths through an element.

    The share's logarithm is made of three sums like the loss: to the element, from it, and of all.
    """
    log_probs, grad = call.get("log_probs"), call.get("grad")[:, None]
    probability = log_probs.exp()
    first = (grad * probability).abs()
    second = (grad * probability - call.result).abs()
    of_sums = 3 * call.error(call.get("neg_log_likelihood")).expand(grad.shape[0])[:, None]
    of_element = call.error(log_probs) + 2
    own = first * of_element + second * (of_sums + of_element + 2 * log_probs.abs())
    of_grad = call.error(call.get("grad")).expand(grad.shape[0])[:, None]
    carried = of_grad * (probability + 1)
    return torch.where(_used_frames(call)[..., None], own + carried + call.rounding(), 0.0)
