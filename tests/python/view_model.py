"""Random programs of views, assignments and in-place updates, run in PyTorch as they are made.

tests/programs/view_programs.cpp reads the same commands.
"""

import math

import torch


def counting(first, shape):
    return (torch.arange(math.prod(shape), dtype=torch.float64) + first).reshape(shape)


def spelled(numbers):
    return " ".join(map(str, [len(numbers), *numbers]))


def address(x):
    return x.untyped_storage().data_ptr()


def is_expanded(x):
    return x.numel() > 0 and any(
        n > 1 and step == 0 for n, step in zip(x.shape, x.stride(), strict=True)
    )


class Machine:
    def __init__(self, random):
        self.random = random
        self.named = [counting(0, [3, 4]), counting(20, [2, 3, 2]), counting(40, [4])]
        self.leaf = counting(60, [4, 3]).requires_grad_()
        (self.leaf * self.leaf).sum().backward()

    def shown(self):
        everything = [*self.named, self.leaf, self.leaf.grad]
        return [[list(x.shape), *x.flatten().tolist()] for x in everything]

    def fresh(self, shape):
        first = self.random.randrange(100)
        return f"new {first} {spelled(shape)}", counting(first, shape)

    def view(self, x):
        """The name of an op, its arguments and its result."""
        random = self.random
        op = random.choice(["slice", "slice", "narrow", "select", "transpose", "grow"])
        if x.numel() == 0 or x.dim() == 0 or op == "grow":
            if x.dim() > 3:
                return "transpose", [0, -1], x.transpose(0, -1)
            if random.random() < 0.3:
                return "expand", [2, *x.shape], x.expand(2, *x.shape)
            return "unsqueeze", [-1], x.unsqueeze(-1)
        dim = random.randrange(-x.dim(), x.dim())
        first = random.randrange(x.shape[dim])
        end = random.randint(first + (random.random() < 0.95), x.shape[dim])
        at = {
            "slice": [dim, first, end, random.choice([1, 1, 2])],
            "narrow": [dim, first, end - first],
            "select": [dim, first],
            "transpose": [dim, 0],
        }[op]
        return op, at, getattr(torch.ops.aten, op)(x, *at)

    def expression(self, starts):
        """Its text, its value, and whether that is a view of where it started."""
        text = self.random.choice(starts)
        start = {"value": self.leaf.data, "grad": self.leaf.grad}.get(text)
        x = start = self.named[int(text[-1])] if start is None else start
        for _ in range(self.random.randrange(4)):
            op, at, x = self.view(x)
            text += f" {op} {spelled(at)}"
        last = self.random.random()
        if last < 0.1:
            text, x = f"{text} neg 0", -x
        elif last < 0.3:
            text, x = f"{text} reshape {spelled([x.numel()])}", x.reshape(x.numel())
        return f"{text} end", x, address(x) == address(start)

    def source_for(self, target, starts):
        for _ in range(20):
            text, source, _ = self.expression(starts)
            sizes = zip(reversed(source.shape), reversed(target.shape), strict=False)
            if source.dim() <= target.dim() and all(a in (1, b) for a, b in sizes):
                return text, source
        text, source = self.fresh(target.shape)
        return f"{text} end", source

    def run_random_command(self):
        """Its text, and the words of the error that ours must give, or an empty string."""
        random = self.random
        starts = ["named 0", "named 1", "named 2", "value"]
        verbs = ["assign"] * 4 + ["set", "fill_", "copy_", "lerp_", "bind", "new", "swap"]
        verb = random.choice([*verbs, "backward"])
        i, j = random.randrange(3), random.randrange(3)
        if verb == "backward":
            (self.leaf * self.leaf / 8).sum().backward()
            return verb, ""
        if verb == "swap":
            self.named[i], self.named[j] = self.named[j], self.named[i]
            return f"swap {i} {j}", ""
        if verb == "bind":
            text, self.named[i], _ = self.expression(starts)
            return f"bind {i} {text}", ""
        if verb == "new":
            shape = [random.randint(1, 4) for _ in range(random.randint(1, 3))]
            text, self.named[i] = self.fresh(shape)
            return f"bind {i} {text} end", ""
        return self.write(verb, [*starts, "grad"])

    def write(self, verb, starts):
        number = self.random.randrange(5) / 4
        text, target, is_view = self.expression(starts)
        text = f"{verb} {number} {text}"
        source = torch.tensor(number)
        if verb not in ("set", "fill_"):
            source_text, source = self.source_for(target, starts)
            text += f" {source_text}"
        if verb in ("assign", "set") and not is_view and target.numel() > 0:
            return text, "no view"
        if is_expanded(target):
            return text, "share memory"
        # PyTorch refuses a source that overlaps the target; ours reads it first.
        if verb == "lerp_":
            target.lerp_(source.clone(), number)
        else:
            target.copy_(source.clone())
        return text, ""
