"""Writes optimizers.txt: 20 steps of each of PyTorch's first-order optimizers.

A case has the loss at each step, and then the last parameters.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from named_values import wave, write
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim import lr_scheduler as schedulers

STEPS = 20


@dataclass
class Case:
    optimizer: Callable[[list[Tensor]], Optimizer]
    schedule: Callable[[Optimizer], schedulers.LRScheduler] | None = None
    clip_value: float | None = None
    clip_norm: float | None = None
    freezes_hidden: bool = False


def warm_cosine(optimizer: Optimizer) -> schedulers.LRScheduler:
    parts: list[schedulers.LRScheduler] = [
        schedulers.LinearLR(optimizer, start_factor=1 / 5, total_iters=4),
        schedulers.CosineAnnealingLR(optimizer, T_max=15, eta_min=0.005),
    ]
    return schedulers.SequentialLR(optimizer, parts, milestones=[5])


CASES = {
    "sgd": Case(lambda p: SGD(p, lr=0.1)),
    "momentum": Case(
        lambda p: SGD(p, lr=0.1, momentum=0.9, weight_decay=0.05),
        lambda o: schedulers.StepLR(o, step_size=3, gamma=0.7),
        clip_value=0.2,
    ),
    "nesterov": Case(
        lambda p: SGD(p, lr=0.1, momentum=0.8, nesterov=True, weight_decay=0.05),
        lambda o: schedulers.ExponentialLR(o, gamma=0.9),
        clip_norm=1,
    ),
    "adam": Case(Adam),
    "adam_decay": Case(
        lambda p: Adam(p, lr=0.05, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1),
        lambda o: schedulers.LambdaLR(o, lambda step: 1 / (1 + step)),
        clip_value=0.5,
        clip_norm=0.8,
    ),
    "adamw": Case(AdamW),
    "adamw_warm": Case(
        lambda p: AdamW(p, lr=0.05, weight_decay=0.1), warm_cosine, clip_norm=1
    ),
    "adamw_frozen": Case(
        lambda p: AdamW(p, lr=0.05), clip_norm=0.5, freezes_hidden=True
    ),
}


def train(case: Case) -> list[Tensor]:
    parameters = hidden, bias, head = wave(1, 3, 4), wave(2, 4), wave(3, 4, 2)
    trained = [bias, head] if case.freezes_hidden else list(parameters)
    optimizer = case.optimizer([p.requires_grad_() for p in trained])
    schedule = case.schedule(optimizer) if case.schedule else None
    losses = []
    for step in range(STEPS):
        x, y = wave(10 + step, 5, 3), wave(50 + step, 5, 2)
        losses.append((torch.tanh(x @ hidden + bias) @ head - y).square().mean())
        optimizer.zero_grad()
        torch.autograd.backward(losses[-1])
        if case.clip_value:
            torch.nn.utils.clip_grad_value_(trained, case.clip_value)
        if case.clip_norm:
            torch.nn.utils.clip_grad_norm_(trained, case.clip_norm)
        optimizer.step()
        if schedule:
            schedule.step()
    return [*losses, *parameters]


if __name__ == "__main__":
    write("optimizers.txt", {name: train(case) for name, case in CASES.items()})
