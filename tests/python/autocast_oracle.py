"""Runs op_db's samples under an AutocastGuard and under torch.autocast, and compares the results.

As a program, it runs every sample and prints the counts. The tests take a seeded few of each op.
"""

import functools
import sys
import warnings

import narrow_oracle
import op_oracle
import tinytensor_oracle as oracle
import torch
from narrow_oracle import to_ours
from op_conventions import convention_of
from op_oracle import from_ours, is_tensor, map_tensors
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

# The types of the first floating-point operand, and of the others.
MIXES = {
    "float": (torch.float32, torch.float32),
    "narrow": (torch.bfloat16, torch.bfloat16),
    "mixed": (torch.bfloat16, torch.float32),
}
STEP = torch.finfo(torch.bfloat16).eps
# They give a Tensor<float>, which always holds floats.
FACTORIES = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
# PyTorch runs these in float, except that an empty matrix takes a shortcut that can give bfloat16.
SHORTCUT_IF_EMPTY = {"linalg.det", "linalg.pinv"}


def in_types(call, first, others):
    types = iter([first])

    def convert(tensor):
        return op_oracle.copy_as(
            next(types, others) if tensor.is_floating_point() else None, tensor
        )

    return map_tensors(convert, call)


def seeds_for(outputs):
    return narrow_oracle.seeds_for(outputs, torch.bfloat16)


def run_ours(name, call):
    """The outputs and the gradients. The backward pass runs outside the guard."""
    call = map_tensors(
        lambda x: to_ours(x.long() if x.dtype in op_oracle.NARROW_INDICES else x), call
    )
    outputs = oracle.call_under_autocast(name, *call)
    values = [from_ours(y) for y in outputs]
    live = [y for y in outputs if y.requires_grad()]
    if not live:
        return values, []
    learnt = [x for x in tree_leaves(call) if isinstance(x, oracle.Value) and x.requires_grad()]
    seeds = [to_ours(seed.float()) for seed in seeds_for(map(from_ours, live))]
    found = zip(oracle.float32.grad(live, learnt, seeds, False), learnt, strict=True)
    return values, [from_ours(g) if g else torch.zeros_like(from_ours(x)) for g, x in found]


def run_torch(info, call, *, autocast):
    op = info.op
    if info.name == "clamp":
        op = functools.partial(op_oracle.with_broadcast_inputs, op)
    with sdpa_kernel(SDPBackend.MATH), torch.autocast("cpu", enabled=autocast):
        result = op(*call[0], **call[1])
    if convert := convention_of(info.name):
        result = convert(result)
    outputs = [torch.as_tensor(y) for y in tree_leaves(result)]
    live = [y for y in outputs if y.requires_grad]
    values = [y.detach() for y in outputs]
    if not live:
        return values, []
    learnt = [x for x in tree_leaves(call) if is_tensor(x) and x.requires_grad]
    seeds = [seed.to(y.dtype) for seed, y in zip(seeds_for(live), live, strict=True)]
    return values, list(torch.autograd.grad(live, learnt, seeds, materialize_grads=True))


def disagreement(got, peer, exact, rounds_once, is_rounded):
    """As narrow_oracle's, but a float may have been rounded to bfloat16 on its way."""
    if got.dtype != torch.float32 or (got.shape, got.dtype) != (peer.shape, peer.dtype):
        exact = exact if exact.is_floating_point() else None
        return narrow_oracle.disagreement(got, peer, exact, rounds_once)
    if got.numel() == 0:
        return None
    size = exact.abs().nan_to_num(0, 0, 0).max()
    peer_error = (peer - exact).abs().nan_to_num(0, 0, 0).max()
    bound = 2 * peer_error + 1e-5 * (1 + size) + (STEP * size if is_rounded else 0)
    good = (got == peer) | ((got - exact).abs() <= bound) | got.isnan() & peer.isnan()
    return None if good.all() else f"has {got[~good][0]} where PyTorch has {peer[~good][0]}"


def compare(name, info, call, mix):
    """Lists what differs from PyTorch, or gives None if that refuses these types."""
    call = in_types(call, *MIXES[mix])
    try:
        peers = run_torch(info, in_types(call, *MIXES[mix]), autocast=True)
    except (RuntimeError, NotImplementedError):
        return None
    oracle.set_mixing(True)
    try:
        got = run_ours(name, call)
    finally:
        oracle.set_mixing(False)
    is_narrow = any(y.dtype == torch.bfloat16 for y in peers[0])
    # From floats, only an op that rounds its operands gives bfloat16.
    lowered = is_narrow and (mix == "float" or is_lowered(info, call))
    exact = in_types(call, *MIXES["narrow"]) if lowered else call
    truths = run_torch(info, in_types(exact, torch.float64, torch.float64), autocast=False)
    first = call[0][0]
    if name in narrow_oracle.NAME_AN_ELEMENT and first.unique().numel() < first.numel():
        # PyTorch leaves open which of equal elements it names.
        got, peers, truths = ((values[:1], []) for values, _ in (got, peers, truths))
        if not peers[0][0].is_floating_point():
            return []
    problems = []
    for kind, *groups in zip(("value", "gradient"), got, peers, truths, strict=True):
        if len(groups[0]) != len(groups[1]):
            return [f"gives {len(groups[0])} of {kind}, not {len(groups[1])}"]
        once = kind == "value" and name not in narrow_oracle.ROUND_MORE_THAN_ONCE
        for i, tensors in enumerate(zip(*groups, strict=True)):
            if problem := disagreement(*tensors, once, is_narrow):
                problems.append(f"{kind} {i} {problem}")
    return problems


def is_lowered(info, call):
    outputs, _ = run_torch(info, in_types(call, *MIXES["float"]), autocast=True)
    return any(y.dtype == torch.bfloat16 for y in outputs)


def names():
    return narrow_oracle.names_for(torch.float32)


def check(name, most=None):
    """Returns how many calls were compared, and the problems."""
    ran, problems = 0, []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for info, sample in narrow_oracle.samples_of(name, torch.float32)[:most]:
            call = (sample.input, *sample.args), dict(sample.kwargs)
            floats = [x for x in tree_leaves(call) if is_tensor(x) and x.is_floating_point()]
            if not floats or "dtype" in call[1] or call[1].get("dropout_p"):
                continue
            if name in SHORTCUT_IF_EMPTY and sample.input.numel() == 0:
                continue
            for mix in list(MIXES)[: 1 if name in FACTORIES else 1 + len(floats)]:
                try:
                    found = compare(name, info, call, mix)
                except oracle.Inexpressible:
                    continue
                except oracle.Error as error:
                    if narrow_oracle.is_refused_in_float(name, call):
                        continue
                    found = [f"throws: {error}"]
                if found is not None:
                    problems += [f"{mix}, {text}, for {sample.summary()}" for text in found]
                    ran += 1
    return ran, problems


def main():
    most = int(sys.argv[1]) if len(sys.argv) > 1 else None
    results = {name: check(name, most) for name in sys.argv[2:] or names()}
    for name, (_, problems) in results.items():
        if problems:
            print(f"  {name}: {len(problems)} problems, such as {problems[0]}")
    counts = [ran for ran, _ in results.values() if ran]
    print(f"{len(counts)} ops, {sum(counts)} calls")
    return any(problems for _, problems in results.values())


if __name__ == "__main__":
    sys.exit(main())
