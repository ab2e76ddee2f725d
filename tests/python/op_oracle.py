"""Feeds the samples of PyTorch's op_db to the library, and compares the results.

TINYTENSOR_TEST_DEVICE=cuda runs them on a GPU, and TINYTENSOR_ORACLE_SAMPLES=N takes a seeded N
samples of each op.
"""

import collections
import dataclasses
import functools
import os
import random
import warnings

import numpy as np
import tinytensor_oracle as oracle
import torch
from op_conventions import convention_of
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import SEED
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

ON_GPU = os.environ.get("TINYTENSOR_TEST_DEVICE") == "cuda"
SUBSET = int(os.environ.get("TINYTENSOR_ORACLE_SAMPLES", "0"))
NARROW_INDICES = (torch.int32, torch.uint8)
# PyTorch has none for the first two, and for the last adds 1e-12 to the probabilities.
NO_EXACT_SECOND_DERIVATIVE = {"cdist", "hardsigmoid", "binary_cross_entropy"}
# At NaN, PyTorch's vector loop gives these another gradient than its scalar loop.
DEPEND_ON_THE_LOOP = {
    *("elu", "celu", "selu"),
    *("hardtanh", "relu6", "hardswish"),
    *("hardshrink", "softshrink"),
}
REFUSALS = (oracle.Error, oracle.Inexpressible)


def type_name(dtype):
    return str(dtype).removeprefix("torch.")


def is_tensor(value):
    return isinstance(value, torch.Tensor)


def map_tensors(function, tree):
    return tree_map(lambda leaf: function(leaf) if is_tensor(leaf) else leaf, tree)


def to_ours(tensor):
    if tensor.dtype in NARROW_INDICES:
        tensor = tensor.long()
    memory = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy().tobytes()
    layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    return oracle.Value(memory, type_name(tensor.dtype), *layout, tensor.requires_grad, ON_GPU)


def from_ours(value):
    memory, dtype, shape = value.contents()
    dtype = getattr(torch, dtype)
    return (
        torch.frombuffer(memory, dtype=dtype) if memory else torch.empty(0, dtype=dtype)
    ).reshape(shape)


def as_given(tensor):
    return tensor


def with_gaps(tensor):
    """The same values with an offset, with gaps of NaN, and with the dimensions' order reversed."""
    order = list(reversed(range(tensor.dim())))
    filler = torch.nan if tensor.is_floating_point() else 77
    wide = tensor.new_full((*reversed(tensor.shape), 2), filler)
    view = wide[..., 1].permute(order).copy_(tensor.detach())
    return view.requires_grad_(tensor.requires_grad)


def copy_as(dtype, tensor):
    copy = tensor.detach().to(dtype if tensor.is_floating_point() else tensor.dtype, copy=True)
    return copy.requires_grad_(tensor.requires_grad)


def noise(shape, dtype, seed, requires_grad):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return values.to(dtype).requires_grad_(requires_grad)


def differentiate(outputs, inputs, dtype, order, gradients):
    """Names the first and second derivatives. `gradients` is one library's way to take them."""
    found = {}
    for degree in range(1, order + 1):
        seeds = [
            noise(y.shape, dtype, 9 * degree + i, degree < order) for i, y in enumerate(outputs)
        ]
        live = [i for i, y in enumerate(outputs) if y.requires_grad]
        results, seeds = gradients(
            [outputs[i] for i in live], inputs, [seeds[i] for i in live], degree < order
        )
        found |= {f"derivative {degree} for input {i}": result for i, result in enumerate(results)}
        outputs, inputs = results, inputs + seeds
    return found


class Ours:
    """A Value with what `differentiate` asks of a tensor."""

    def __init__(self, value):
        self.value = value
        self.tensor = from_ours(value)
        self.shape = self.tensor.shape
        self.requires_grad = value.requires_grad()


def run_ours(name, call, dtype, order, layout=as_given):
    """Returns the results by name, and the op's first output."""
    typed = getattr(oracle, type_name(dtype))
    args, kwargs = map_tensors(lambda tensor: to_ours(layout(tensor)), call)

    def gradients(outputs, inputs, seeds, create_graph):
        seeds = [Ours(to_ours(layout(seed))) for seed in seeds]
        lists = [[each.value for each in group] for group in (outputs, inputs, seeds)]
        results = typed.grad(*lists, create_graph) if outputs else [None] * len(inputs)
        zeros = (to_ours(torch.zeros_like(x.tensor)) for x in inputs)
        return [Ours(g or zero) for g, zero in zip(results, zeros, strict=True)], seeds

    outputs = [Ours(value) for value in typed.call(name, args, kwargs)]
    inputs = [Ours(leaf) for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, oracle.Value)]
    found = collect(outputs, inputs, dtype, order, gradients)
    return {key: each.tensor for key, each in found.items()}, outputs[0].value


def run_torch(function, call, dtype, order):
    args, kwargs = call = map_tensors(functools.partial(copy_as, dtype), call)

    def gradients(outputs, inputs, seeds, create_graph):
        if not outputs:
            return [torch.zeros_like(x) for x in inputs], seeds
        options = {"create_graph": create_graph, "allow_unused": True, "materialize_grads": True}
        return list(torch.autograd.grad(outputs, inputs, seeds, **options)), seeds

    with sdpa_kernel(SDPBackend.MATH):
        outputs = function(*args, **kwargs)
    outputs = [outputs] if is_tensor(outputs) else list(outputs)
    found = collect(outputs, list(filter(is_tensor, tree_leaves(call))), dtype, order, gradients)
    found = {key: tensor.detach() for key, tensor in found.items()}
    return {key: t.long() if t.dtype in NARROW_INDICES else t for key, t in found.items()}


def collect(outputs, inputs, dtype, order, gradients):
    """The inputs count as results too: batch norm updates two, and no op may touch the others."""
    found = {f"output {i}": y for i, y in enumerate(outputs)}
    found |= {f"input {i} afterwards": x for i, x in enumerate(inputs)}
    learnt = [x for x in inputs if x.requires_grad]
    return found | differentiate(outputs, learnt, dtype, order, gradients)


def with_broadcast_inputs(function, *args, **kwargs):
    """PyTorch's gradient of clamp throws on some bounds with more dimensions than the input."""
    shape = torch.broadcast_shapes(*(x.shape for x in tree_leaves((args, kwargs)) if is_tensor(x)))
    args, kwargs = map_tensors(lambda tensor: tensor.expand(shape), (args, kwargs))
    return function(*args, **kwargs)


def in_scalar_loop(function, x, *args, **kwargs):
    """PyTorch's vector loops take no input with gaps."""
    return function(torch.stack([x, x], -1)[..., 0], *args, **kwargs)


class WithOurMask(TorchDispatchMode):
    """Gives PyTorch's forms of dropout the library's mask, in the shape that they ask for."""

    def __init__(self, output):
        super().__init__()
        self.output = output

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket is not torch.ops.aten.bernoulli_:
            return func(*args, **(kwargs or {}))
        # The last operand is the mask, or for alpha dropout a shift, positive where it keeps.
        kept, mask = from_ours(self.output.last_input()) > 0, args[0]
        kept = kept[(None,) * (mask.dim() - kept.dim())]
        return mask.copy_(kept[tuple(map(slice, mask.shape))])

    def run(self, function, *args, **kwargs):
        with self:
            return function(*args, **kwargs)


def reference_for(name, info, kwargs, output):
    """PyTorch's op; a random one is given the mask that the library drew."""
    if convert := convention_of(name):
        return lambda *args, **kwargs: convert(info.op(*args, **kwargs))
    if name == "dropout" and kwargs.get("training", True) and kwargs.get("p", 0.5) > 0:
        kept = from_ours(output.last_input())
        return lambda x, p=0.5, training=True: x * kept / (1 - p) if p < 1 else x * 0
    if name == "scaled_dot_product_attention" and kwargs.get("dropout_p", 0) > 0:
        attend = torch.ops.aten._scaled_dot_product_attention_math
        kept = from_ours(output.last_input())
        return lambda *args, **kwargs: attend(*args, **kwargs, dropout_mask=kept)[0]
    if name in DEPEND_ON_THE_LOOP:
        return functools.partial(in_scalar_loop, info.op)
    if name in ("allclose", "equal"):
        return lambda *args, **kwargs: torch.tensor(info.op(*args, **kwargs))
    if name == "nan_to_num":
        # The defaults are those of our type, also when PyTorch runs in float64.
        limits = torch.finfo(from_ours(output).dtype)
        return functools.partial(info.op, posinf=limits.max, neginf=limits.min)
    if name in ("dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"):
        return functools.partial(WithOurMask(output).run, info.op)
    if name == "clamp":
        return functools.partial(with_broadcast_inputs, info.op)
    return info.op


def disagreement(got, peers, exact):
    """`peers` are PyTorch's results in the same type, and `exact` is its result in float64."""
    peer = peers[0]
    if (got.shape, got.dtype) != (peer.shape, peer.dtype):
        return f"is {got.dtype} {list(got.shape)}, not {peer.dtype} {list(peer.shape)}"
    good = (got == peer) | got.isnan() & peer.isnan()
    if got.is_floating_point() and not good.all():
        peer_error = (torch.stack(peers) - exact).abs().nan_to_num(0, 0, 0).max()
        relative = 1e-10 if got.dtype == torch.float64 else 2.0**-19
        error = (got - exact).abs()
        good |= (error <= 8 * peer_error + relative * (1 + exact.abs())) & error.isfinite()
    if good.all():
        return None
    return f"has {got[~good][0].item()} where PyTorch has {exact[~good][0].item()}"


def nudged(seed, tensor):
    """Each element one float32 step up or down."""
    if not tensor.is_floating_point():
        return tensor
    direction = noise(tensor.shape, tensor.dtype, seed, False) * torch.inf
    return torch.nextafter(tensor.detach(), direction).requires_grad_(tensor.requires_grad)


def compare(name, info, call, dtype, order, layout):
    """Lists what differs from PyTorch."""
    got, output = run_ours(name, call, dtype, order, layout)
    function = reference_for(name, info, call[1], output)
    peers = [run_torch(function, call, dtype, order)]
    if got.keys() != peers[0].keys():
        return [f"gives {sorted(got)}, not {sorted(peers[0])}"]

    def problems(exact):
        found = {key: disagreement(got[key], [p[key] for p in peers], exact[key]) for key in got}
        return [f"{key} {problem}" for key, problem in found.items() if problem]

    found = problems(peers[0])
    if not found or dtype == torch.float64:
        return found
    # One run's rounding error may be small by luck, so it is taken over five.
    for seed in range(4):
        moved = map_tensors(functools.partial(nudged, seed), call)
        peers.append(run_torch(function, moved, dtype, order))
    return problems(run_torch(function, call, torch.float64, order))


def as_call(sample):
    """`dtype=` means "cast the input first", which is done here."""
    call = (sample.input, *sample.args), dict(sample.kwargs)
    if "device" in call[1] and "dtype" in call[1]:
        # These are a factory's, which needs `dtype=` for the type of its result.
        return map_tensors(functools.partial(copy_as, call[1]["dtype"]), call)
    dtype = call[1].pop("dtype", None)
    return call if dtype is None else (((copy_as(dtype, sample.input), *sample.args)), call[1])


def element_type(call):
    if call[1].get("dtype") == torch.float64:
        return torch.float64
    types = {leaf.dtype for leaf in tree_leaves(call) if is_tensor(leaf)}
    return torch.float64 if torch.float64 in types else torch.float32


@functools.cache
def infos_of(name):
    infos = [info for info in op_db if info.name == name]
    infos = infos or [info for info in op_db if info.name == f"nn.functional.{name}"]
    # These variants repeat the others for a GPU library, or are for complex numbers.
    return [info for info in infos if info.variant_test_name not in ("without_cudnn", "complex")]


def takes_floats(info):
    return torch.float32 in info.supported_dtypes("cpu")


def reseed(seed):
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def drawn(generate, info, *arguments):
    """The inputs from one of an OpInfo's functions, such as `info.sample_inputs_func`.

    `info.sample_inputs` gives the same ones. But it and `torch.manual_seed` read the whole call
    stack each time, which under pytest takes longer than all the comparisons.
    """
    reseed(0)
    inputs = iter(generate(info, "cpu", *arguments))
    reseed(SEED)
    for one in inputs:
        yield one
        reseed(SEED)


def seeded_samples(info, dtype, requires_grad):
    if not takes_floats(info):
        dtype, requires_grad = torch.int64, False
    return list(drawn(info.sample_inputs_func, info, dtype, requires_grad))


def samples_of(name, dtype):
    samples = []
    for info in infos_of(name):
        chosen = seeded_samples(info, dtype, info.supports_autograd)
        # Some ops have further samples where no gradient is asked for.
        plain = seeded_samples(info, dtype, False)
        if len(plain) > len(chosen):
            known = {sample.summary() for sample in chosen}
            chosen += [sample for sample in plain if sample.summary() not in known]
        samples += [(info, sample) for sample in chosen]
    return random.Random(0).sample(samples, len(samples)) if SUBSET else samples


@dataclasses.dataclass
class Tally:
    """Samples are counted in float32."""

    samples: int = 0
    refused: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    error_inputs: int = 0
    thrown: int = 0
    second_derivative_throws: bool = False
    differentiable: bool = False
    problems: list = dataclasses.field(default_factory=list)


def check_sample(name, info, sample, tally, counted):
    call = as_call(sample)
    dtype = element_type(call)
    try:
        run_ours(name, call, dtype, 0)
    except REFUSALS as error:
        tally.refused[str(error)] += counted
        return
    passes = [(1, as_given), (1, with_gaps)]
    twice = info.supports_autograd and name not in NO_EXACT_SECOND_DERIVATIVE
    if not counted and twice and not tally.second_derivative_throws:
        passes.append((2, as_given))
    for order, layout in passes:
        try:
            problems = compare(name, info, call, dtype, order, layout)
        except oracle.Error as error:
            unsupported = order == 2 and "second derivative is not supported" in str(error)
            tally.second_derivative_throws |= unsupported
            problems = [] if unsupported else [f"throws: {error}"]
        tally.problems += [f"{sample.summary()}, {layout.__name__}: {text}" for text in problems]


def check_error_input(name, sample, tally):
    tally.error_inputs += 1
    call = (sample.input, *sample.args), dict(sample.kwargs)
    try:
        run_ours(name, call, element_type(call), 0)
        tally.problems.append(f"{sample.summary()} does not throw")
    except oracle.Error:
        tally.thrown += 1
    except oracle.Inexpressible:
        pass


def check_samples(name, dtype, tally):
    """A subset goes on until that many float32 samples have run, and takes as many in double."""
    counted = dtype == torch.float32
    for taken, (info, sample) in enumerate(samples_of(name, dtype)):
        enough = taken - tally.refused.total() >= SUBSET if counted else taken >= tally.samples
        if SUBSET and enough:
            break
        tally.samples += counted
        check_sample(name, info, sample, tally, counted)


@functools.cache
def check(name):
    tally = Tally(differentiable=any(info.supports_autograd for info in infos_of(name)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for dtype in (torch.float32, torch.float64):
            check_samples(name, dtype, tally)
        for info in infos_of(name):
            for error in drawn(info.error_inputs_func, info) if info.error_inputs_func else ():
                check_error_input(name, error.sample_input, tally)
    return tally
