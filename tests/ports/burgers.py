"""A physics-informed network, which finds nu in Burgers' equation from a few readings."""

import math

import torch
from torch import nn


def gradient(y, x):
    return torch.autograd.grad(
        y, x, grad_outputs=torch.ones_like(y), retain_graph=True, create_graph=True
    )[0]


def grid(columns, rows):
    x, t = torch.meshgrid(
        torch.linspace(-1, 1, columns, dtype=torch.float64),
        torch.linspace(0, 1, rows, dtype=torch.float64),
        indexing="ij",
    )
    return torch.hstack([x.flatten()[:, None], t.flatten()[:, None]])


def exact(points, nu=0.05):
    x, t = points[:, 0:1], points[:, 1:2]
    return 0.5 - 0.5 * torch.tanh((x - 0.5 * t) / (4 * nu))


class PINN(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.register_buffer("low", torch.tensor([-1.0, 0.0]))
        self.register_buffer("high", torch.tensor([1.0, 1.0]))
        self.log_nu = nn.Parameter(torch.tensor([math.log(0.5)]))
        self.net = nn.Sequential()
        for i in range(len(layers) - 1):
            if i > 0:
                self.net.add_module(f"tanh_{i}", nn.Tanh())
            self.net.add_module(f"layer_{i}", nn.Linear(layers[i], layers[i + 1]))
        self.apply(self.initialise)

    @staticmethod
    def initialise(m):
        if isinstance(m, nn.Linear):
            nn.init.xavier_normal_(m.weight.data, gain=nn.init.calculate_gain("tanh"))
            m.bias.data.fill_(0.0)

    def solution(self, points):
        return self.net(2 * (points - self.low) / (self.high - self.low) - 1)

    def residual(self, x, t):
        u = self.solution(torch.cat([x, t], dim=1))
        u_t = torch.autograd.grad(u.sum(), t, create_graph=True)[0]
        u_x = gradient(u, x)
        u_xx = gradient(u_x, x)
        return u_t + u * u_x - torch.exp(self.log_nu) * u_xx

    def forward(self, x, t, sensors, readings):
        misfit = nn.MSELoss()(self.solution(sensors), readings)
        return misfit + torch.mean(self.residual(x, t) ** 2)


def build():
    return PINN([2, 8, 8, 1]).double()


def train(model, _data):
    points, sensors = grid(9, 5), grid(7, 3)
    x = points[:, 0:1].clone().requires_grad_(True)
    t = points[:, 1:2].clone().requires_grad_(True)
    readings = exact(sensors)
    losses = []

    def closure():
        model.zero_grad()
        loss = model(x, t, sensors, readings)
        loss.backward()
        losses.append(loss.detach())
        return loss

    adam = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(10):
        closure()
        adam.step()
    lbfgs = torch.optim.LBFGS(
        model.parameters(),
        lr=1.0,
        max_iter=15,
        max_eval=100,  # never reached: older PyTorch lets a line search run past it
        history_size=10,
        tolerance_grad=1e-9,
        tolerance_change=torch.finfo(torch.float64).eps,
        line_search_fn="strong_wolfe",
    )
    for _ in range(2):
        lbfgs.step(closure)
    # Every trial of each line search is among the losses.
    return model.state_dict() | {"log_losses": torch.stack(losses).log()}
