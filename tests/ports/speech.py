"""A speech recogniser in the manner of Deep Speech 2: the twin of examples/speech.hpp."""

import torch
from torch import nn
from torch.nn.utils import rnn

FRAME, HOP, BLANK = 64, 32, 0


class Recogniser(nn.Module):
    def __init__(self, hidden, classes):
        super().__init__()
        self.register_buffer("window", torch.hamming_window(FRAME))
        self.conv = nn.Sequential(
            nn.Conv2d(1, 4, (5, 3), stride=2, padding=(2, 1), bias=False),
            nn.BatchNorm2d(4),
            nn.Hardtanh(0, 20, inplace=True),
        )
        self.lstm = nn.LSTM(4 * 17, hidden, batch_first=True, bidirectional=True)
        self.fc = nn.Linear(hidden, classes)

    def forward(self, audio, lengths):
        spectrum = torch.stft(audio, FRAME, HOP, window=self.window, return_complex=True)
        x = spectrum.abs().log1p().unsqueeze(1)
        lengths = lengths // HOP + 1

        for layer in self.conv:
            x = layer(x)
            if isinstance(layer, nn.Conv2d):
                spare = 2 * layer.padding[1] - layer.kernel_size[1]
                lengths = (lengths + spare) // layer.stride[1] + 1
            padding = torch.arange(x.size(3)) >= lengths.view(-1, 1, 1, 1)
            x = x.masked_fill(padding, 0)

        x = x.flatten(1, 2).transpose(1, 2)
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        x, _ = rnn.pad_packed_sequence(self.lstm(packed)[0])
        x = x.view(x.size(0), x.size(1), 2, -1).sum(2)
        return self.fc(x).log_softmax(-1), lengths


def decode(log_probs, lengths, i):
    best = log_probs[: lengths[i].item(), i].argmax(-1).unique_consecutive()
    return best[best != BLANK]


def build():
    return Recogniser(hidden=5, classes=7)


def train(model, data):
    criterion = nn.CTCLoss(blank=BLANK, zero_infinity=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.8)
    clips = [data[f"clip{i}"] for i in range(3)]
    audio = rnn.pad_sequence(clips, batch_first=True)
    lengths = torch.tensor([len(clip) for clip in clips])

    losses = []
    for step in range(4):
        log_probs, frames = model(audio, lengths)
        loss = criterion(log_probs, data["labels"][step], frames, torch.tensor([2, 3, 1]))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        losses.append(loss.detach())

    model.eval()
    with torch.no_grad():
        log_probs, frames = model(audio, lengths)
    return {
        "window": torch.hamming_window(FRAME),
        "losses": torch.stack(losses),
        "log_probs": log_probs,
        "frames": frames,
        "decoded": torch.cat([decode(log_probs, frames, i) for i in range(3)]),
    }
