"""Feeds op_db's samples in the narrow types to the library, and compares the results.

As a program, it runs every sample and prints the counts. The tests take a seeded few of each op.
"""

import functools
import random
import sys
import warnings

import op_oracle
import tinytensor_oracle as oracle
import torch
from op_oracle import is_tensor, map_tensors, type_name
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

TYPES = (torch.bfloat16, torch.float16, torch.uint8, torch.int8, torch.int32)
# Their masks are random, and their arithmetic is that of other rows.
RANDOM = {"dropout", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"}
# As PyTorch's do, these round the results of their steps.
ROUND_MORE_THAN_ONCE = {"diff", "einsum", "multilabel_soft_margin_loss"}

NAME_AN_ELEMENT = {"sort", "msort", "argsort", "topk", "kthvalue", "median", "max", "min"}


def to_ours(tensor):
    memory = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy().tobytes()
    layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    dtype = type_name(tensor.dtype)
    return oracle.Value(memory, dtype, *layout, tensor.requires_grad, op_oracle.ON_GPU)


def cast(tensor, dtype):
    return op_oracle.from_ours(oracle.cast(to_ours(tensor), type_name(dtype)))


def seeds_for(outputs, dtype):
    return [op_oracle.noise(y.shape, dtype, i, False) for i, y in enumerate(outputs)]


def run_ours(name, call, dtype, layout):
    """The outputs, the inputs afterwards, and then the gradients."""
    typed = getattr(oracle, type_name(dtype))

    def convert(tensor):
        is_index = tensor.dtype in op_oracle.NARROW_INDICES and tensor.dtype != dtype
        return to_ours(layout(tensor.long() if is_index else tensor))

    call = map_tensors(convert, call)
    outputs = typed.call(name, *call)
    inputs = [leaf for leaf in tree_leaves(call) if isinstance(leaf, oracle.Value)]
    values = [op_oracle.from_ours(each) for each in outputs + inputs]
    live = [y for y in outputs if y.requires_grad()]
    if not live:
        return values, []
    learnt = [x for x in inputs if x.requires_grad()]
    seeds = map(to_ours, seeds_for(map(op_oracle.from_ours, live), dtype))
    found = zip(typed.grad(live, learnt, list(seeds), False), learnt, strict=True)
    return values, [
        op_oracle.from_ours(g) if g else torch.zeros_like(op_oracle.from_ours(x)) for g, x in found
    ]


def run_torch(info, call, dtype, computed_in):
    args, kwargs = call = map_tensors(functools.partial(op_oracle.copy_as, computed_in), call)
    op = info.op
    if info.name == "clamp":
        op = functools.partial(op_oracle.with_broadcast_inputs, op)
    if "dtype" in kwargs:
        kwargs["dtype"] = computed_in
    with sdpa_kernel(SDPBackend.MATH):
        outputs = op(*args, **kwargs)
    outputs = [torch.as_tensor(y) for y in tree_leaves(outputs)]
    inputs = list(filter(is_tensor, tree_leaves(call)))
    values = [each.detach() for each in outputs + inputs]
    live = [y for y in outputs if y.requires_grad]
    if not live:
        return values, []
    seeds = [seed.to(computed_in) for seed in seeds_for(live, dtype)]
    learnt = [x for x in inputs if x.requires_grad]
    return values, list(torch.autograd.grad(live, learnt, seeds, materialize_grads=True))


def disagreement(got, peer, exact, rounds_once):
    """An element is right if it is PyTorch's, or no further from the truth than one rounding."""
    if got.dtype == torch.int64 and peer.dtype in op_oracle.NARROW_INDICES and exact is None:
        peer = peer.long()
    if (got.shape, got.dtype) != (peer.shape, peer.dtype):
        return f"is {got.dtype} {list(got.shape)}, not {peer.dtype} {list(peer.shape)}"
    good = (got == peer) | got.isnan() & peer.isnan()
    if got.is_floating_point() and not good.all():
        limits, truth = torch.finfo(got.dtype), (peer if exact is None else exact).double()
        error, size = (got.double() - truth).abs(), truth.abs().nan_to_num(0, 0, 0)
        step = torch.exp2(size.clamp(min=limits.tiny).log2().floor()) * limits.eps
        # The second term is for the arithmetic in float.
        bound = step / 2 + 2.0**-19 * (1 + size)
        if not rounds_once:
            peer_error = (peer.double() - truth).abs().nan_to_num(0, 0, 0).max()
            bound += 2 * peer_error + step.max()
        good |= (error <= bound) | (got == truth.to(got.dtype)) | got.isnan() & truth.isnan()
    return None if good.all() else f"has {got[~good][0]} where PyTorch has {peer[~good][0]}"


def compare(name, info, call, dtype, layout):
    """Lists what differs from PyTorch."""
    got = run_ours(name, call, dtype, layout)
    peers = run_torch(info, call, dtype, dtype)
    truths = run_torch(info, call, dtype, torch.float64) if dtype.is_floating_point else peers
    if name in NAME_AN_ELEMENT and call[0][0].unique().numel() < call[0][0].numel():
        # Few digits make ties common, and PyTorch leaves open which of equal elements it names.
        kept = [i for i, x in enumerate(peers[0]) if x.dtype == dtype]
        got, peers, truths = (([values[i] for i in kept], []) for values, _ in (got, peers, truths))
    if name == "any" and dtype == torch.uint8:
        peers[0][0] = peers[0][0].bool()  # PyTorch answers in uint8, as it did before it had bool
    problems = []
    for kind, *groups in zip(("value", "gradient"), got, peers, truths, strict=True):
        if len(groups[0]) != len(groups[1]):
            return [f"gives {len(groups[0])} of {kind}, not {len(groups[1])}"]
        for i, (ours, peer, truth) in enumerate(zip(*groups, strict=True)):
            # An input that an op uses twice gets the sum of two rounded gradients.
            once = kind == "value" and name not in ROUND_MORE_THAN_ONCE
            is_index = truth.dtype != dtype and not truth.is_floating_point()
            if problem := disagreement(ours, peer, None if is_index else truth, once):
                problems.append(f"{kind} {i} {problem}")
    return problems


def names_for(dtype):
    """The ops that have a row for this type, and that PyTorch's CPU build has for it."""
    names = set(getattr(oracle, type_name(dtype)).names()) - RANDOM
    return sorted(name for name in names if infos_for(name, dtype))


def infos_for(name, dtype):
    return [info for info in op_oracle.infos_of(name) if dtype in info.supported_dtypes("cpu")]


def samples_of(name, dtype):
    samples = []
    for info in infos_for(name, dtype):
        learns = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
        learns &= dtype.is_floating_point
        drawn = op_oracle.drawn(info.sample_inputs_func, info, dtype, learns)
        samples += [(info, sample) for sample in drawn]
    return random.Random(0).sample(samples, len(samples))


def check(name, dtype, most=None):
    """Returns how many samples there are, how many ran, and the problems."""
    ran, problems = 0, []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = samples_of(name, dtype)
        for info, sample in samples:
            call = (sample.input, *sample.args), dict(sample.kwargs)
            if call[1].get("dtype", dtype) != dtype or call[1].get("dropout_p"):
                continue
            if "dtype" not in call[1] and not any(map(is_tensor, tree_leaves(call))):
                continue  # a factory that is not asked for this type
            layout = op_oracle.with_gaps if ran % 2 else op_oracle.as_given
            try:
                found = compare(name, info, call, dtype, layout)
            except oracle.Inexpressible:
                continue
            except oracle.Error as error:
                if is_refused_in_float(name, call):
                    continue
                found = [f"throws: {error}"]
            problems += [f"{sample.summary()}: {text}" for text in found]
            ran += 1
            if ran == most:
                break
    return len(samples), ran, problems


def is_refused_in_float(name, call):
    """The oracle of the float ops counts those refusals."""
    widened = map_tensors(functools.partial(op_oracle.copy_as, torch.float32), call)
    try:
        op_oracle.run_ours(name, widened, torch.float32, 0)
    except op_oracle.REFUSALS:
        return any(is_tensor(x) and x.is_floating_point() for x in tree_leaves(call))
    return False


def main():
    failed = False
    for dtype in TYPES:
        results = {name: check(name, dtype) for name in names_for(dtype)}
        for name, (_, _, problems) in results.items():
            failed |= bool(problems)
            if problems:
                print(f"  {name}: {len(problems)} problems, such as {problems[0]}")
        samples, ran = (sum(each[i] for each in results.values()) for i in (0, 1))
        ops = sum(each[1] > 0 for each in results.values())
        print(f"{type_name(dtype)}: {ops} ops; on those, {ran} of {samples} samples", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
