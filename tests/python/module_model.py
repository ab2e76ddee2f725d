"""Random programs of module operations, and what they mean in PyTorch.

tests/programs/module_programs.cpp has the same classes and commands. A copy of a C++ module is a
second handle, so here it is a second reference.
"""

import itertools
import math

import torch
from torch import nn

NETS = ["net0", "net1", "net2"]
MODELS = [*NETS, "wrap0", "wrap1", "block", "linear"]
BLOCKS = ["block", *(f"{net}.block" for net in NETS)]
LINEARS = [
    "linear",
    *(f"{block}.fc" for block in BLOCKS),
    *(f"{net}.{name}" for net in NETS for name in ["list.0", "list.1", "head0", "head1"]),
]
BODIES = [f"{net}.body" for net in NETS]
WEIGHTS = [f"{layer}.weight" for layer in LINEARS]
BIASES = [f"{layer}.bias" for layer in LINEARS]
VECTORS = [
    "handle",
    *(f"{block}.gain" for block in BLOCKS),
    *(f"{net}.scale{i}" for net in NETS for i in range(2)),
]
BUFFERS = [f"{block}.shift" for block in BLOCKS]
INPUT = torch.tensor([0.3, -0.8], dtype=torch.float64)


def random_command(random):
    """A verb and two places, of which the second may be unused."""
    pick = random.choice
    kind = pick([NETS, BLOCKS, LINEARS, LINEARS, BODIES, WEIGHTS, BIASES, VECTORS, BUFFERS])
    return pick(
        [
            (pick(["assign", "move", "swap", "new"]), pick(kind), pick(kind)),
            (pick(["assign", "move", "swap", "new"]), pick(kind), pick(kind)),
            (pick(["construct", "relocate"]), pick(NETS), pick(NETS)),
            pick(
                [
                    ("assign", pick(BIASES), pick(VECTORS)),
                    ("remove", pick(BIASES), "-"),
                    ("fill", pick(WEIGHTS + VECTORS + BUFFERS), "-"),
                ]
            ),
            pick(
                [
                    ("wrap", pick(["wrap0", "wrap1"]), pick(MODELS + LINEARS[:3])),
                    ("wrap", pick(BODIES), pick(BLOCKS + BODIES + LINEARS[:5])),
                ]
            ),
            (pick(["freeze", "thaw"]), pick(MODELS + LINEARS + WEIGHTS + VECTORS), "-"),
            ("step", pick(NETS), "-"),
            pick([("optimize", pick(NETS), "-"), ("step", pick(MODELS), "-")]),
            (pick(["save", "load", "load"]), pick(NETS + BLOCKS[:1]), "-"),
        ]
    )


def random_program(random, length):
    start = [("start", "-", "-"), ("save", "net2", "-"), ("optimize", "net0", "-")]
    return start + [random_command(random) for _ in range(length)]


def new_linear(draw):
    layer = nn.Linear(2, 2)
    layer.weight = nn.Parameter(draw(2, 2))
    layer.bias = nn.Parameter(draw(2))
    return layer


class Block(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.gain = nn.Parameter(draw(2))
        self.register_buffer("shift", draw(2))
        self.fc = new_linear(draw)

    def forward(self, x):
        return self.fc(x).tanh() * self.gain + self.shift


class Net(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.block = Block(draw)
        self.list = nn.ModuleList()
        self.body = nn.Sequential()
        for i in range(2):
            self.list.append(new_linear(draw))
            setattr(self, f"scale{i}", nn.Parameter(draw(2)))
            setattr(self, f"head{i}", new_linear(draw))

    def forward(self, x):
        x = self.body(self.block(x))
        x = self.head0(self.list[0](x) * self.scale0).tanh()
        return self.head1(self.list[1](x) * self.scale1).tanh()


def parameters_of(thing):
    return set(thing.parameters()) if isinstance(thing, nn.Module) else {thing}


class Machine:
    def __init__(self):
        self.count = itertools.count(1)
        self.net0, self.net1, self.net2 = (Net(self.draw) for _ in NETS)
        self.wrap0, self.wrap1 = nn.Sequential(), nn.Sequential()
        self.block = Block(self.draw)
        self.linear = new_linear(self.draw)
        self.handle = nn.Parameter(self.draw(2))
        self.saved = self.optimizer = self.optimized = None
        self.replaced = set()

    def draw(self, *shape):
        values = [math.sin(next(self.count)) for _ in range(math.prod(shape))]
        return torch.tensor(values, dtype=torch.float64).reshape(shape)

    def get(self, place):
        found = self
        for name in filter(None, place.split(".")):
            found = getattr(found, name)
        return found

    def put(self, place, value):
        parent, _, name = place.rpartition(".")
        if parent:
            self.replaced |= parameters_of(self.get(place)) - parameters_of(value)
        setattr(self.get(parent), name, value)

    def new(self, place):
        if place in NETS + BLOCKS:
            return (Net if place in NETS else Block)(self.draw)
        if place in LINEARS + BODIES:
            return new_linear(self.draw) if place in LINEARS else nn.Sequential()
        values = self.draw(2, 2) if place in WEIGHTS else self.draw(2)
        return values if place in BUFFERS else nn.Parameter(values)

    def run(self, verb, place, other, error):
        """Runs a command, unless ours had reason to refuse it with `error`."""
        if verb == "step":
            return self.step(self.get(place), error)
        if verb == "load":
            return self.load(self.get(place), error)
        assert not error
        target = self.get(place)
        if verb in ("assign", "move", "construct"):
            self.put(place, self.get(other))
        elif verb == "swap":
            self.put(place, self.get(other))
            self.put(other, target)
        elif verb in ("new", "remove"):
            self.put(place, self.new(place) if verb == "new" else None)
        elif verb == "wrap":
            self.put(place, nn.Sequential(self.get(other), new_linear(self.draw)))
        elif verb == "fill":
            target.data.copy_(self.draw(*target.shape))
        elif verb in ("freeze", "thaw"):
            target.requires_grad_(verb == "thaw")
        elif verb == "save":
            self.saved = {name: value.clone() for name, value in target.state_dict().items()}
        elif verb == "optimize":
            self.optimize(target)
        else:
            assert verb == "relocate"

    def optimize(self, model):
        self.optimizer = torch.optim.SGD([{"params": model.parameters()}], lr=0.1, momentum=0.5)
        self.optimized = model
        self.replaced = set()

    def step(self, model, error):
        held = set(self.optimizer.param_groups[0]["params"])
        if error:
            assert "replaced" in error and held & self.replaced
            return
        assert held <= parameters_of(self.optimized), "a replaced parameter went unnoticed"
        self.optimizer.zero_grad()
        loss = model(INPUT).sin().sum()
        if loss.requires_grad:
            loss.backward()
        self.optimizer.step()

    def load(self, model, error):
        state = model.state_dict()
        first = {}
        fits = state.keys() == self.saved.keys() and all(
            torch.equal(first.setdefault(state[name].data_ptr(), value), value)
            for name, value in self.saved.items()
        )
        if error:
            assert not fits
        elif fits:
            model.load_state_dict(self.saved)
        else:
            # A file may leave out a tied tensor's second name. It may not give it two values.
            assert self.saved.keys() < state.keys()
            loaded = {state[name].data_ptr() for name in self.saved}
            assert loaded == {value.data_ptr() for value in state.values()}
            model.load_state_dict(self.saved, strict=False)

    def shown(self):
        with torch.no_grad():
            models = [
                [
                    model(INPUT).tolist(),
                    [[name, int(p.requires_grad)] for name, p in model.named_parameters()],
                    [[name, x.flatten().tolist()] for name, x in model.state_dict().items()],
                ]
                for model in map(self.get, MODELS)
            ]
        return [models, self.handle.tolist()]
