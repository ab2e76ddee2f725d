"""A denoising diffusion model: a U-Net, its training with a moving average, and sampling."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import nn

STEPS = 5


def time_embedding(width, dim):
    frequencies = torch.exp(-torch.arange(0, width, 2) / width * math.log(10000))
    angles = torch.arange(STEPS).float()[:, None] * frequencies[None, :]
    table = torch.stack([angles.sin(), angles.cos()], dim=-1).view(STEPS, width)
    return nn.Sequential(
        nn.Embedding.from_pretrained(table), nn.Linear(width, dim), nn.SiLU(), nn.Linear(dim, dim)
    )


class Downsample(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, stride=2)

    def forward(self, x, temb):
        return self.conv(F.pad(x, (0, 1, 0, 1)))


class Upsample(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x, temb):
        return self.conv(F.interpolate(x, scale_factor=2, mode="nearest"))


class AttnBlock(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.norm = nn.GroupNorm(2, channels)
        self.to_qkv = nn.Conv2d(channels, channels * 3, 1, bias=False)
        self.proj = nn.Conv2d(channels, channels, 1)

    def forward(self, x):
        b, c, h, w = x.shape
        q, k, v = self.to_qkv(self.norm(x)).view(b, c * 3, -1).chunk(3, dim=1)
        weights = F.softmax(torch.einsum("b c i, b c j -> b i j", q, k) * c**-0.5, dim=-1)
        return x + self.proj(torch.bmm(v, weights.transpose(1, 2)).view(b, c, h, w))


class ResBlock(nn.Module):
    def __init__(self, c_in, c_out, tdim, attend):
        super().__init__()
        self.block1 = nn.Sequential(
            nn.GroupNorm(2, c_in), nn.SiLU(), nn.Conv2d(c_in, c_out, 3, padding=1)
        )
        self.temb_proj = nn.Sequential(nn.SiLU(), nn.Linear(tdim, c_out))
        self.block2 = nn.Sequential(
            nn.GroupNorm(2, c_out), nn.SiLU(), nn.Conv2d(c_out, c_out, 3, padding=1)
        )
        self.shortcut = nn.Conv2d(c_in, c_out, 1) if c_in != c_out else nn.Identity()
        self.attn = AttnBlock(c_out) if attend else nn.Identity()
        nn.init.xavier_uniform_(self.block2[-1].weight, gain=0.5)

    def forward(self, x, temb):
        h = self.block1(x)
        h += self.temb_proj(temb)[:, :, None, None]
        return self.attn(self.block2(h) + self.shortcut(x))


class UNet(nn.Module):
    def __init__(self, ch):
        super().__init__()
        tdim = 3 * ch
        self.time_embedding = time_embedding(ch, tdim)
        self.head = nn.Conv2d(1, ch, 3, padding=1)
        self.down = nn.ModuleList([ResBlock(ch, ch, tdim, False), Downsample(ch)])
        self.middle = ResBlock(ch, 2 * ch, tdim, True)
        self.up = nn.ModuleList(
            [ResBlock(3 * ch, ch, tdim, False), Upsample(ch), ResBlock(2 * ch, ch, tdim, False)]
        )
        self.tail = nn.Sequential(nn.GroupNorm(2, ch), nn.SiLU(), nn.Conv2d(ch, 1, 3, padding=1))
        for module in self.modules():
            if isinstance(module, nn.Conv2d) and module.bias is not None:
                nn.init.zeros_(module.bias)

    def forward(self, x, t):
        temb = self.time_embedding(t)
        h = self.head(x)
        skips = []
        for layer in self.down:
            h = layer(h, temb)
            skips.append(h)
        h = self.middle(h, temb)
        for layer in self.up:
            if isinstance(layer, ResBlock):
                h = torch.cat([h, skips.pop()], dim=1)
            h = layer(h, temb)
        return self.tail(h)


def extract(values, t):
    return torch.gather(values, 0, t).float().view(-1, 1, 1, 1)


def cosine_betas():
    x = torch.linspace(0, 1, STEPS + 1, dtype=torch.float64)
    kept = torch.cos((x + 0.008) / 1.008 * math.pi * 0.5) ** 2
    return torch.clip(1 - kept[1:] / kept[:-1], 0.0001, 0.9)


class Diffusion(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
        self.register_buffer("betas", cosine_betas())
        self.register_buffer("alphas_bar", torch.cumprod(1.0 - self.betas, dim=0))

    def forward(self, x_0, t, noise):
        x_t = extract(self.alphas_bar.sqrt(), t) * x_0
        x_t = x_t + extract((1.0 - self.alphas_bar).sqrt(), t) * noise
        return F.mse_loss(self.model(x_t, t), noise, reduction="none").mean()

    @torch.no_grad()
    def p_sample(self, x_t, step, noise):
        t = torch.full((x_t.shape[0],), step, dtype=torch.long)
        betas, bar = self.betas, self.alphas_bar
        before = F.pad(bar, (1, 0), value=1.0)[:-1]
        x_0 = extract(bar.rsqrt(), t) * x_t - extract((1 / bar - 1).sqrt(), t) * self.model(x_t, t)
        x_0.clamp_(-1.0, 1.0)
        mean = extract(betas * before.sqrt() / (1 - bar), t) * x_0
        mean += extract((1 - before) * (1 - betas).sqrt() / (1 - bar), t) * x_t
        log_var = extract(torch.log((betas * (1 - before) / (1 - bar)).clamp(min=1e-20)), t)
        nonzero = (t != 0).float().view(-1, 1, 1, 1)
        return mean + nonzero * (0.5 * log_var).exp() * noise


@torch.no_grad()
def update_ema(ema, model, decay):
    for average, parameter in zip(ema.parameters(), model.parameters(), strict=True):
        average.mul_(decay).add_(parameter, alpha=1 - decay)


def build():
    return Diffusion(UNet(4))


def train(model, data):
    ema = copy.deepcopy(model)
    ema.requires_grad_(False)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(step + 1, 3) / 3)

    losses = []
    for step in range(4):
        optimizer.zero_grad()
        loss = model(data["images"][step], data["t"][step], data["noise"][step])
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        update_ema(ema, model, 0.75)
        losses.append(loss.detach())

    ema.eval()
    x = data["draws"][STEPS]
    for step in reversed(range(STEPS)):
        x = ema.p_sample(x, step, data["draws"][step])
    # The first state has replaced these two, so they are made again.
    return {
        "betas": cosine_betas(),
        "table": time_embedding(8, 1)[0].weight,
        "losses": torch.stack(losses),
        "samples": x,
    }
