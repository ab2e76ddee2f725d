"""A Vision Transformer in the manner of timm and DINO, trained with mixup as in DeiT."""

import math

import torch
import torch.nn.functional as F
from torch import nn


class DropPath(nn.Module):
    def __init__(self, drop_prob):
        super().__init__()
        self.keep_prob = 1 - drop_prob

    def forward(self, x):
        if not self.training:
            return x
        return x * x.new_empty(x.shape[0], 1, 1).bernoulli_(self.keep_prob).div_(self.keep_prob)


class Attention(nn.Module):
    def __init__(self, dim, heads):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(dim, dim * 3)
        self.attn_drop = nn.Dropout(0.1)
        self.proj = nn.Linear(dim, dim)

    def forward(self, x):
        b, n, c = x.shape
        qkv = self.qkv(x).reshape(b, n, 3, self.heads, c // self.heads).permute(2, 0, 3, 1, 4)
        q, k, v = qkv.unbind(0)
        attn = (q @ k.transpose(-2, -1)) * (c // self.heads) ** -0.5
        attn = self.attn_drop(attn.softmax(dim=-1))
        return self.proj((attn @ v).transpose(1, 2).reshape(b, n, c))


class Block(nn.Module):
    def __init__(self, dim, heads, rate):
        super().__init__()
        self.norm1 = nn.LayerNorm(dim, eps=1e-6)
        self.attn = Attention(dim, heads)
        self.drop_path = DropPath(rate) if rate > 0 else nn.Identity()
        self.norm2 = nn.LayerNorm(dim, eps=1e-6)
        self.mlp = nn.Sequential(nn.Linear(dim, 2 * dim), nn.GELU(), nn.Linear(2 * dim, dim))

    def forward(self, x):
        x = x + self.drop_path(self.attn(self.norm1(x)))
        return x + self.drop_path(self.mlp(self.norm2(x)))


class VisionTransformer(nn.Module):
    def __init__(self, grid, patch, dim, depth, heads, classes):
        super().__init__()
        self.grid = grid
        self.cls_token = nn.Parameter(torch.zeros(1, 1, dim))
        self.pos_embed = nn.Parameter(torch.zeros(1, grid * grid + 1, dim))
        self.patch_embed = nn.Conv2d(3, dim, kernel_size=patch, stride=patch)
        self.blocks = nn.ModuleList()
        for rate in torch.linspace(0, 0.1, depth).tolist():
            self.blocks.append(Block(dim, heads, rate))
        self.norm = nn.LayerNorm(dim, eps=1e-6)
        self.head = nn.Linear(dim, classes)
        nn.init.trunc_normal_(self.cls_token, std=0.02)
        nn.init.trunc_normal_(self.pos_embed, std=0.02)
        self.apply(self.init_weights)

    @staticmethod
    def init_weights(m):
        if isinstance(m, nn.Linear):
            nn.init.trunc_normal_(m.weight, std=m.in_features**-0.5)
            nn.init.constant_(m.bias, 0)

    def positions(self, h, w):
        """The position embeddings, resized for an image of h by w patches."""
        patches = self.pos_embed[:, 1:].reshape(1, self.grid, self.grid, -1).permute(0, 3, 1, 2)
        patches = F.interpolate(patches, size=(h, w), mode="bicubic", align_corners=False)
        patches = patches.permute(0, 2, 3, 1).view(1, h * w, -1)
        return torch.cat((self.pos_embed[:, 0].unsqueeze(0), patches), dim=1)

    def forward(self, images):
        x = self.patch_embed(images)
        b, _, h, w = x.shape
        x = x.flatten(2).transpose(1, 2)
        x = torch.cat((self.cls_token.expand(b, -1, -1), x), dim=1)
        x = x + self.positions(h, w)
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x)[:, 0])


def smoothed(target, classes, smoothing):
    off = smoothing / classes
    table = torch.full((target.size(0), classes), off)
    return table.scatter_(1, target.view(-1, 1), 1 - smoothing + off)


def accuracy(output, target, k):
    _, pred = output.topk(k, 1, True, True)
    pred = pred.t()
    correct = pred.eq(target.view(1, -1).expand_as(pred))
    return correct[:k].reshape(-1).float().sum(0, keepdim=True).mul_(100.0 / target.size(0))


def warm_cosine(step):
    return (step + 1) / 2 if step < 2 else 0.5 * (1 + math.cos(math.pi * (step - 1) / 4))


def build():
    # Dropout and DropPath are off: the two sides cannot draw the same numbers.
    return VisionTransformer(grid=2, patch=4, dim=12, depth=2, heads=3, classes=5).eval()


def train(model, data):
    decay, no_decay = [], []
    for name, parameter in model.named_parameters():
        plain = parameter.dim() <= 1 or name in ("cls_token", "pos_embed")
        (no_decay if plain else decay).append(parameter)
    optimizer = torch.optim.AdamW(decay, lr=3e-3, weight_decay=0.05)
    optimizer.add_param_group({"params": no_decay, "lr": 3e-3, "weight_decay": 0})
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, warm_cosine)

    losses, norms, rates = [], [], []
    for step in range(4):
        x, target, lam = (
            data["images"][step].clone(),
            data["labels"][step],
            data["lam"][step].item(),
        )
        flipped = x.flip(0).mul_(1 - lam)
        x.mul_(lam).add_(flipped)
        soft = smoothed(target, 5, 0.1) * lam + smoothed(target.flip(0), 5, 0.1) * (1 - lam)
        loss = torch.sum(-soft * F.log_softmax(model(x), dim=-1), dim=-1).mean()
        optimizer.zero_grad()
        loss.backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 1.0))
        optimizer.step()
        scheduler.step()
        losses.append(loss.detach())
        rates.append(scheduler.get_last_lr()[0])

    with torch.no_grad():
        logits = model(data["images"][0])
    return {
        "losses": torch.stack(losses),
        "norms": torch.stack(norms),
        "rates": torch.tensor(rates, dtype=torch.double),
        "logits": logits,
        "top2": accuracy(logits, data["labels"][0], 2),
    }
