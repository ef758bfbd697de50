"""The convolutional and transformer workloads in PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import worker
from torch import Tensor, nn
from torch.nn import functional
from worker import Step, Variants

Compiler = Callable[[Any], Any]


def training_step(
    compiler: Compiler,
    forward: Callable[[Tensor], Tensor],
    layers: nn.Module,
    x: Tensor,
    y: Tensor,
) -> Step:
    optimizer = torch.optim.Adam(layers.parameters(), worker.ADAM_RATE, fused=True)
    loss = compiler(lambda x, y: functional.cross_entropy(forward(x), y))

    def step() -> None:
        optimizer.zero_grad()
        loss(x, y).backward()
        optimizer.step()

    return step


def cnn_problem(
    channels_last: bool, batch: int
) -> tuple[Callable[[Tensor], Tensor], nn.Module, Tensor, Tensor]:
    """The forward pass, its layers, the images and their labels."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    convolutions = nn.Sequential()
    for inputs, outputs in worker.CNN_CONVOLUTIONS:
        convolutions.append(nn.Conv2d(inputs, outputs, 3, padding=1))
        convolutions.append(nn.ReLU(inplace=True)).append(nn.MaxPool2d(2))
    convolutions.to(memory_format=layout)
    hidden, last = (nn.Linear(*sizes) for sizes in worker.CNN_DENSE)

    def forward(x: Tensor) -> Any:
        x = convolutions(x)
        # Flattening in the order of memory needs no copy.
        x = x.permute(0, 2, 3, 1) if channels_last else x
        return last(hidden(x.flatten(1)).relu_())

    x = torch.randn(batch, 1, worker.CNN_SIDE, worker.CNN_SIDE)
    y = torch.randint(worker.CNN_CLASSES, (batch,))
    layers = nn.ModuleList([convolutions, hidden, last])
    return forward, layers, x.to(memory_format=layout), y


def cnn_step(compiler: Compiler, channels_last: bool) -> Step:
    return training_step(compiler, *cnn_problem(channels_last, worker.CNN_BATCH))


def transformer_step(compiler: Compiler) -> Step:
    batch, length, width = worker.TEXT_BATCH, worker.SEQUENCE, worker.WIDTH
    tokens = nn.Embedding(worker.VOCABULARY, width)
    positions = nn.Embedding(length, width)
    blocks = [
        [
            nn.LayerNorm(width),
            nn.LayerNorm(width),
            *(nn.Linear(*sizes) for sizes in worker.BLOCK_DENSE),
        ]
        for _ in range(worker.BLOCKS)
    ]
    last_norm, output = nn.LayerNorm(width), nn.Linear(width, worker.VOCABULARY)

    def forward(text: Tensor) -> Any:
        x = tokens(text) + positions.weight
        for norm, other_norm, project, mix, widen, narrow in blocks:
            packed = project(norm(x)).view(batch, length, 3, worker.HEADS, -1)
            q, k, v = (part.transpose(1, 2) for part in packed.unbind(2))
            heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + mix(heads.transpose(1, 2).flatten(2))
            x = x + narrow(functional.gelu(widen(other_norm(x)), approximate="tanh"))
        return output(last_norm(x)).flatten(0, 1)

    layers = nn.ModuleList(
        [tokens, positions, last_norm, output, *map(nn.ModuleList, blocks)]
    )
    x, y = torch.randint(worker.VOCABULARY, (2, batch, length))
    return training_step(compiler, forward, layers, x, y.flatten())


def workloads(compiler: Compiler) -> dict[str, Variants]:
    return {
        "cnn": {
            "channels last": partial(cnn_step, compiler, channels_last=True),
            "channels first": partial(cnn_step, compiler, channels_last=False),
        },
        "transformer": {"fused attention": partial(transformer_step, compiler)},
    }
