"""The workloads of scientific computing and of indexed updates, in PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import problems
import torch
import worker
from torch import Tensor
from torch.nn import functional
from worker import Step, Variants

Compiler = Callable[[Any], Any]


def tensors(tree: Any) -> Any:
    return list(map(tensors, tree)) if isinstance(tree, list) else torch.tensor(tree)


def gradient_step(
    compiler: Compiler,
    whole: bool,
    loss: Callable[..., Tensor],
    parameters: list[Tensor],
    *data: Tensor,
) -> Step:
    """With `whole`, forward and backward are one graph, so that they can fuse."""
    if whole:
        return partial(compiler(torch.func.grad(loss)), parameters, *data)
    for parameter in parameters:
        parameter.requires_grad_()
    compiled = compiler(loss)
    return lambda: torch.autograd.grad(compiled(parameters, *data), parameters)


def square_distances(x: Tensor, coordinates_first: bool) -> Tensor:
    if coordinates_first:
        x = x.T.contiguous()
        return (x[:, :, None] - x[:, None]).square().sum(0)
    return (x[:, None] - x).square().sum(-1)


def pairs_step(compiler: Compiler, whole: bool, coordinates_first: bool) -> Step:
    def energy(parameters: list[Tensor], charges: Tensor) -> Tensor:
        r = (square_distances(parameters[0], coordinates_first) + 0.01).sqrt()
        return ((1 - (1.2 - r).exp()).square() + charges[:, None] * charges / r).sum()

    positions, charges = tensors(problems.pairs())
    return gradient_step(compiler, whole, energy, [positions], charges)


def gp_step(compiler: Compiler, whole: bool, coordinates_first: bool) -> Step:
    def loss(theta: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
        lengths, amplitude, noise = theta
        kernel = (-0.5 * square_distances(x / lengths, coordinates_first)).exp()
        identity = torch.eye(len(y), dtype=y.dtype)
        factor = torch.linalg.cholesky(amplitude * kernel + noise * identity)
        white = torch.linalg.solve_triangular(factor, y[:, None], upper=False)
        return 0.5 * white.square().sum() + factor.diagonal().log().sum()

    *theta, x, y = tensors(problems.gp())
    return gradient_step(compiler, whole, loss, theta, x, y)


def stencil_step(compiler: Compiler, block_length: int) -> Step:
    """Compiles a block of steps, since the whole loop would take minutes."""

    def block(u: Tensor, diffusivity: Tensor) -> Tensor:
        for _ in range(block_length):
            p = functional.pad(u, (1, 1, 1, 1))
            laplacian = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u
            u = u + 0.1 * (diffusivity * laplacian + 0.1 * u * (1 - u))
        return u

    compiled = compiler(block)
    diffusivity, start = tensors(problems.stencil())
    diffusivity.requires_grad_()

    def step() -> object:
        u = start
        for _ in range(worker.GRID_STEPS // block_length):
            u = compiled(u, diffusivity)
        return torch.autograd.grad(u.square().mean(), diffusivity)

    return step


def decode_step(compiler: Compiler, masked: bool, transposed: bool) -> Step:
    """Eager code can slice the caches. A graph for every position needs a mask."""

    def stored(weights: Tensor) -> Tensor:
        is_matrix = weights.dim() == 2
        return weights.T.contiguous().T if transposed and is_matrix else weights

    words, frequencies, layers, final_norm, output = tensors(problems.decoder())
    layers, output = [list(map(stored, layer)) for layer in layers], stored(output)
    caches = tensors(problems.caches(heads_first=True))

    def norm(x: Tensor, scale: Tensor) -> Tensor:
        return functional.rms_norm(x, scale.shape, scale, worker.NORM_EPSILON)

    def decode(token: Tensor, position: Tensor) -> Tensor:
        cos, sin = (position * frequencies).cos(), (position * frequencies).sin()
        mask = (torch.arange(worker.CACHE_ROWS) <= position)[None] if masked else None
        rows = worker.CACHE_ROWS if masked else int(position) + 1
        x = words[token]
        for layer, (keys, values) in zip(layers, caches, strict=True):
            attention_norm, qkv, projection, feed_forward_norm, gate_up, down = layer
            packed = (norm(x, attention_norm) @ qkv).view(-1, 1, worker.DEPTH)
            a, b = packed[: -worker.KEY_HEADS].chunk(2, -1)
            turned = torch.cat([a * cos - b * sin, a * sin + b * cos], -1)
            q, k = turned.split(worker.QUERY_HEADS)
            keys.index_copy_(1, position, k)
            values.index_copy_(1, position, packed[-worker.KEY_HEADS :])
            # The heads that share a key head are its queries.
            q = q.view(1, worker.KEY_HEADS, -1, worker.DEPTH)
            heads = functional.scaled_dot_product_attention(
                q, keys[None, :, :rows], values[None, :, :rows], mask
            )
            x = torch.addmm(x, heads.reshape(1, -1), projection)
            gate, up = (norm(x, feed_forward_norm) @ gate_up).chunk(2, -1)
            x = torch.addmm(x, functional.silu(gate) * up, down)
        return norm(x, final_norm) @ output

    compiled = compiler(decode)
    token, position = torch.tensor([1]), torch.tensor([worker.POSITION])

    def step() -> object:
        with torch.inference_mode():
            return compiled(token, position)

    return step


def bag_loss(sums: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(sums @ weights, labels)


def sparse_embedding_step() -> Step:
    table, ids, weights, labels = tensors(problems.embedding())
    optimizer = torch.optim.SGD([table.requires_grad_()], worker.TABLE_RATE)

    def step() -> None:
        optimizer.zero_grad()
        sums = functional.embedding_bag(ids, table, mode="sum", sparse=True)
        bag_loss(sums, weights, labels).backward()
        optimizer.step()

    return step


def indexed_embedding_step(compiler: Compiler, whole: bool) -> Step:
    table, ids, weights, labels = tensors(problems.embedding())

    def train(ids: Tensor, labels: Tensor) -> None:
        if whole:
            g = torch.func.grad(bag_loss)(table[ids].sum(1), weights, labels)
        else:
            sums = functional.embedding_bag(ids, table, mode="sum").requires_grad_()
            (g,) = torch.autograd.grad(bag_loss(sums, weights, labels), sums)
        rows = (-worker.TABLE_RATE * g)[:, None].expand(-1, worker.BAG_SIZE, -1)
        table.index_add_(0, ids.flatten(), rows.flatten(0, 1))

    return partial(compiler(train), ids, labels)


def workloads(compiler: Compiler, compiles: bool) -> dict[str, Variants]:
    def layouts(step: Callable[..., Step], whole: bool) -> Variants:
        return {
            "coordinates last": partial(step, compiler, whole, False),
            "coordinates first": partial(step, compiler, whole, True),
        }

    blocks = (1, 4) if compiles else (worker.GRID_STEPS,)
    embedding = {"index_add_": partial(indexed_embedding_step, compiler, compiles)}
    return {
        "pairs": layouts(pairs_step, whole=compiles),
        "gp": layouts(gp_step, whole=False),
        "stencil": {
            f"blocks of {n}": partial(stencil_step, compiler, n) for n in blocks
        },
        "decode": {
            "by inputs": partial(decode_step, compiler, compiles, transposed=False),
            "by outputs": partial(decode_step, compiler, compiles, transposed=True),
        },
        "embedding": (
            embedding if compiles else {**embedding, "sparse": sparse_embedding_step}
        ),
    }
