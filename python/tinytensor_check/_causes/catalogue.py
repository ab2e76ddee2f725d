"""Every hypothesis, in the order in which they are tried and in which their words are preferred."""

from __future__ import annotations

from . import (
    activations,
    constants,
    formats,
    heads,
    layouts,
    losses,
    masks,
    moves,
    nonfinite,
    norms,
    optimizers,
    placement,
    quantised,
    rotary,
    softmax,
    sums,
    terms,
    values,
    windows,
)
from .guess import Rank
from .trial import Hypothesis
from .wording import searching

_FORMULA = (
    terms.missing_terms,
    terms.missing_steps,
    terms.swapped_operands,
    terms.wrong_signs,
)
_INDEXING = (moves.shifted_indices, moves.moved_operands)
_DETAILS = (constants.likely_constants, terms.other_functions)

# A later tier is searched only if the earlier ones have found nothing decisive.
TIERS: tuple[tuple[Hypothesis, ...], ...] = (
    (
        values.zero_gradient,
        nonfinite.division_by_zero,
        nonfinite.unguarded_infinity,
        nonfinite.without_maximum,
        nonfinite.overflow,
        values.unwritten,
        optimizers.other_options,
        losses.ignored_rows,
        losses.renormalising,
        losses.fewer_chosen,
        rotary.rotary,
        heads.head_mapping,
        softmax.softmax_scale,
        masks.other_keys,
        softmax.without_rescale,
        quantised.other_levels,
        quantised.nibble_order,
        quantised.other_rounding,
        activations.other_activation,
        norms.gain_offset,
        norms.centring,
        norms.epsilon,
        norms.variance_divisor,
        norms.one_pass_variance,
        windows.other_padding,
        windows.other_alignment,
        values.constant_factor,
        formats.narrow_format,
        layouts.flipped_kernel,
        layouts.reduction_axis,
        layouts.channels_last,
        layouts.transposed,
        sums.overwritten,
        sums.tie_rule,
        sums.skipped_terms,
    ),
    (
        searching(*_FORMULA, *_INDEXING, *_DETAILS, in_own_words=True),
        *(searching(each, in_own_words=False) for each in (*_FORMULA, *_INDEXING, *_DETAILS)),
        softmax.other_denominator,
        sums.skipped_slices,
        sums.lost_carry,
        values.uncleared,
        formats.quantised_inputs,
        formats.narrow_accumulator,
    ),
    (
        searching(terms.extra_steps),
        searching(placement.wrong_order, placement.wrong_broadcast),
        searching(constants.fitted_constants, rank=Rank.ONE_NUMBER),
        searching(terms.wrong_operands),
        searching(moves.moved_intermediates),
        formats.rounded_intermediate,
        searching(constants.fitted_weights, rank=Rank.ONE_NUMBER),
    ),
)

# These edit no forward step, so for a gradient there is no second way to read their guesses.
ABOUT_VALUES: frozenset[Hypothesis] = frozenset(
    {
        values.zero_gradient,
        values.unwritten,
        values.constant_factor,
        formats.narrow_format,
        formats.narrow_accumulator,
        sums.overwritten,
        sums.tie_rule,
        norms.one_pass_variance,
    }
)
