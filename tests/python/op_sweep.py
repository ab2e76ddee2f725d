"""Tries the ops beyond their samples: on op_db's reference inputs, and with one extreme element.

The tests take a seeded few of each. Run as a program, this takes them all, prints what disagrees
and rewrites the figures in docs/ops.md. Names of ops as arguments limit it to those.
"""

import dataclasses
import functools
import itertools
import math
import random
import re
import sys
import warnings
from pathlib import Path

import op_oracle
import torch
from op_oracle import as_call, as_given, is_tensor, map_tensors, oracle, run_ours, run_torch
from torch.utils._pytree import tree_flatten, tree_unflatten

PAGE = Path(__file__).resolve().parents[2] / "docs/ops.md"
FIGURES = re.compile(r"(?<=<!-- sweep -->\n).*(?=<!-- end of sweep -->)", re.DOTALL)
# The square of each huge number overflows its type.
EXTREMES = {
    torch.float32: (1e20, -1e20, math.inf, -math.inf, math.nan),
    torch.float64: (1e200, math.inf, -math.inf, math.nan),
}
MIXING = re.compile(
    r"fft\.i?r?fft[2n]?|stft|logdet"
    r"|linalg\.(solve|inv|det|slogdet|cholesky|qr|eigh|eigvalsh|svd|svdvals|pinv)"
)
PLANTED_SAMPLES = 8
LARGEST_IN_SUBSET = 5000
# With an infinite element, these differ from PyTorch. docs/ops.md says why.
KNOWN_DIFFERENCES = {
    "linalg.pinv": r"0: throws: pinv: .* holds -?inf",
    "binary_cross_entropy_with_logits": r"1: output 0 has nan where PyTorch has -?inf",
    "grid_sample": r"0: derivative 1 for input 1 has nan where PyTorch has -?inf",
    "group_norm": r"\d: derivative 1 for input 0 has nan where PyTorch has -?inf",
    "instance_norm": r"3: derivative 1 for input 0 has nan where PyTorch has -?inf",
    "scaled_dot_product_attention": r"2: derivative 1 for input 1 has nan where PyTorch has -?inf"
    r"|0: (output 0 has 0.0|derivative 1 for input 2 has \S+) where PyTorch has nan",
}


@dataclasses.dataclass
class Outcome:
    ran: int = 0
    refused: int = 0
    known: int = 0
    problems: list = dataclasses.field(default_factory=list)


def elements_in(call):
    return sum(leaf.numel() for leaf in tree_flatten(call)[0] if is_tensor(leaf))


def runs(name, call):
    try:
        run_ours(name, call, op_oracle.element_type(call), 0)
    except op_oracle.REFUSALS:
        return False
    return True


def with_gradient(tensor):
    return tensor.requires_grad_(tensor.is_floating_point())


def reference_calls(name, dtype):
    for info in op_oracle.infos_of(name):
        if info.reference_inputs_func is None:
            continue
        # These make their integer and bool tensors with the same `requires_grad`, and fail.
        late = name in ("addcmul", "clamp", "where")
        wanted = info.supports_autograd and not late
        for sample in op_oracle.drawn(info.reference_inputs_func, info, dtype, wanted):
            call = map_tensors(with_gradient, as_call(sample)) if late else as_call(sample)
            yield info, call, sample.summary()


def check_reference_inputs(name, limit=None):
    """Values and gradients, in both types. `limit` takes that many small inputs of each type."""
    outcome = Outcome()
    for dtype in EXTREMES:
        calls = list(reference_calls(name, dtype))
        if limit:
            small = [one for one in calls if elements_in(one[1]) <= LARGEST_IN_SUBSET]
            calls = random.Random(0).sample(small, min(limit, len(small)))
        for info, call, summary in calls:
            try:
                found = op_oracle.compare(
                    name, info, call, op_oracle.element_type(call), 1, as_given
                )
            except oracle.Inexpressible:
                outcome.refused += 1
                continue
            except oracle.Error as error:
                found = [f"throws: {error}"]
            outcome.ran += 1
            outcome.problems += [f"{summary}: {text}" for text in found]
    return outcome


def planted(call, position, at, number):
    """The call with `number` as element `at` of the tensor that is its leaf `position`."""
    leaves, structure = tree_flatten(call)
    changed = leaves[position].detach().clone(memory_format=torch.contiguous_format)
    changed.view(-1)[at] = number
    leaves[position] = changed.requires_grad_(leaves[position].requires_grad)
    return tree_unflatten(leaves, structure)


def plantings(name, dtype):
    """A few samples of the op, with each extreme in turn at one place in each floating input."""
    draw = random.Random(0)
    samples = [(info, as_call(sample)) for info, sample in op_oracle.samples_of(name, dtype)]
    samples = [(info, call) for info, call in samples if op_oracle.element_type(call) == dtype]
    draw.shuffle(samples)
    # The smallest come last: in them one element has hardly a neighbour to spoil.
    samples.sort(key=lambda sample: elements_in(sample[1]) < 4)
    usable = ((info, call) for info, call in samples if runs(name, call))
    for info, call in itertools.islice(usable, PLANTED_SAMPLES):
        # Given a mask, PyTorch's attention drops a NaN, which its own dropout would keep.
        call[1].pop("dropout_p", None)
        for position, leaf in enumerate(tree_flatten(call)[0]):
            # With an extreme point in the grid, PyTorch's gradient can crash the process.
            if (name, position) == ("grid_sample", 1):
                continue
            if is_tensor(leaf) and leaf.is_floating_point() and leaf.numel():
                for extreme in EXTREMES[dtype]:
                    plant = functools.partial(planted, call, position, draw.randrange(leaf.numel()))
                    yield info, plant, position, extreme


def agrees(got, exact, others=()):
    """Where a result agrees with `exact`, which is PyTorch's in float64.

    `others` are PyTorch's results in both types, from inputs that are moved by one step. Their
    errors say how much rounding can do, element by element, since a huge one must excuse no other.
    """
    if not got.is_floating_point():
        return got == exact
    spread = torch.zeros_like(exact)
    for other in others:
        spread = torch.maximum(spread, (other - exact).abs().nan_to_num(0, 0, 0))
    relative = 1e-10 if got.dtype == torch.float64 else 2.0**-17
    close = (got - exact).abs() <= 8 * spread + relative * (1 + exact.abs())
    overflows = exact.isfinite() & exact.to(got.dtype).isinf()
    unknown = (exact.isnan() | overflows) & ~got.isfinite()
    return (got == exact) | close & exact.isfinite() | unknown


def pytorch_refuses(info, call, dtype):
    """It does if, for example, a probability is infinite."""
    try:
        run_torch(info.op, call, dtype, 0)
    except (RuntimeError, ValueError):
        return True
    return False


def compare_extreme(name, info, plant, extreme):
    """Lists the results that are neither PyTorch's in float64, nor right where that is NaN."""
    call = plant(extreme)
    dtype = op_oracle.element_type(call)
    try:
        got, output = run_ours(name, call, dtype, 1)
    except oracle.Error as error:
        return [] if pytorch_refuses(info, call, dtype) else [f"throws: {error}"]
    function = op_oracle.reference_for(name, info, call[1], output)
    exact = run_torch(function, call, torch.float64, 1)
    if all(agrees(got[key], exact[key]).all() for key in got):
        return []

    def judged(reference_call):
        wanted = run_torch(function, reference_call, torch.float64, 1)
        nudges = [functools.partial(op_oracle.nudged, seed) for seed in range(4)]
        others = [
            run_torch(function, map_tensors(nudge, reference_call), to, 1)
            for nudge in nudges
            for to in {dtype, torch.float64}
        ]
        return {key: agrees(got[key], wanted[key], [one[key] for one in others]) for key in got}

    good = judged(call)
    if abs(extreme) != 1e20:
        # The right value is the limit as the element grows, and for NaN the same limit both ways.
        signs = (1, -1) if math.isnan(extreme) else (math.copysign(1, extreme),)
        limits = [judged(plant(sign * 1e20)) for sign in signs]
        for key in got:
            # With 1e200, PyTorch's own norms overflow to zero.
            doubtful = exact[key].isnan() | (name.endswith("_norm") and math.isfinite(extreme))
            good[key] |= doubtful & limits[0][key] & limits[-1][key]
    return [
        f"{key} has {got[key][~ok][0].item()} where PyTorch has {exact[key][~ok][0].item()}"
        for key, ok in good.items()
        if not ok.all()
    ]


def pytorch_is_unordered(name, call, extreme):
    """PyTorch cannot sort slices that hold a NaN, so its `unique` may even repeat some."""
    return name == "unique" and call[1].get("dim") is not None and math.isnan(extreme)


def mixes_all_elements(name, call):
    """Whether the op is a Fourier transform, or factors a matrix."""
    (x, *args), kwargs = call
    if name in ("norm", "linalg.norm", "linalg.matrix_norm"):
        order = args[0] if args else kwargs.get("ord")
        return order == "nuc" or (order in (2, -2) and name != "norm" and x.dim() > 1)
    return bool(MIXING.fullmatch(name))


def scaled(call, position, factor):
    leaves, structure = tree_flatten(call)
    leaf = leaves[position]
    leaves[position] = (leaf.detach() * factor).requires_grad_(leaf.requires_grad)
    return tree_unflatten(leaves, structure)


def compare_mixed(name, info, call, *, finite):
    """For an op in which every element meets every other, in an order that is the algorithm's own.

    An error is relative to the largest element of its result. Which elements an infinity or a NaN
    spoils is open, but it must not vanish, and the numbers that remain must be right.
    """
    dtype = op_oracle.element_type(call)
    try:
        function = op_oracle.reference_for(name, info, call[1], None)
        exact = run_torch(function, call, torch.float64, 1)
    except torch.linalg.LinAlgError:
        exact = {}

    def is_spoilt(results):
        outputs = [x for key, x in results.items() if key.startswith("output")]
        return not outputs or not all(x.isfinite().all() for x in outputs)

    try:
        got = run_ours(name, call, dtype, 1)[0]
    except oracle.Error as error:
        return [] if (not exact if finite else is_spoilt(exact)) else [f"throws: {error}"]
    if is_spoilt(exact) and not is_spoilt(got):
        return ["is finite, where PyTorch throws or is not"]
    problems = []
    for key, wanted in exact.items():
        rounded = wanted.to(dtype)
        largest = wanted.nan_to_num(0, 0, 0).abs().max() if wanted.numel() else 0
        relative = 1e-10 if dtype == torch.float64 else 2.0**-17
        good = (got[key] - wanted).abs() <= relative * (1 + largest)
        good |= ~rounded.isfinite() | (~got[key].isfinite() & (not finite))
        if not good.all():
            problems.append(f"{key} has {got[key][~good][0]} where PyTorch has {wanted[~good][0]}")
    return problems


def compare_any(name, info, plant, position, extreme):
    if not mixes_all_elements(name, plant(extreme)):
        return compare_extreme(name, info, plant, extreme)
    if not math.isfinite(extreme):
        return compare_mixed(name, info, plant(extreme), finite=False)
    # One huge element would leave nothing of the others but rounding, so all are made huge.
    return compare_mixed(name, info, scaled(plant.args[0], position, extreme), finite=True)


def check_extremes(name, limit=None):
    """Values and gradients, in both types. `limit` takes that many calls of each type."""
    outcome = Outcome()
    for dtype in EXTREMES:
        calls = list(plantings(name, dtype))
        if limit:
            calls = random.Random(0).sample(calls, min(limit, len(calls)))
        for info, plant, position, extreme in calls:
            outcome.ran += 1
            if pytorch_is_unordered(name, plant(extreme), extreme):
                outcome.known += 1
                continue
            for text in compare_any(name, info, plant, position, extreme):
                known = KNOWN_DIFFERENCES.get(name) if math.isinf(extreme) else None
                if known and re.fullmatch(known, f"{position}: {text}"):
                    outcome.known += 1
                    continue
                shapes = map_tensors(lambda tensor: list(tensor.shape), plant(extreme))
                outcome.problems.append(f"{extreme} in argument {position} of {shapes}: {text}")
    return outcome


def figures(references, extremes):
    every = len({info.name for info in op_oracle.op_db})
    lines = [
        f"| Inputs | Of PyTorch's {every} ops | Calls that run | Known differences | Others |",
        "| --- | --- | --- | --- | --- |",
    ]
    for title, outcomes in [("Reference inputs", references), ("One extreme element", extremes)]:
        ops = sum(outcome.ran > 0 for outcome in outcomes)
        ran = sum(outcome.ran for outcome in outcomes)
        calls = ran + sum(outcome.refused for outcome in outcomes)
        wrong = sum(len(outcome.problems) for outcome in outcomes)
        known = sum(outcome.known for outcome in outcomes)
        lines.append(f"| {title} | {ops} | {ran:,} of {calls:,} | {known} | {wrong} |")
    return "\n".join([*lines, ""])


def main(names):
    warnings.simplefilter("ignore")
    references, extremes = [], []
    for name in names or oracle.names():
        for check, outcomes in [(check_reference_inputs, references), (check_extremes, extremes)]:
            outcomes.append(check(name))
            for problem in outcomes[-1].problems:
                print(f"{name}: {problem}", flush=True)
    table = figures(references, extremes)
    print(table)
    if not names:
        PAGE.write_text(FIGURES.sub(table, PAGE.read_text()))
    return any(outcome.problems for outcome in references + extremes)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
