"""The workloads of scientific computing and of indexed updates, in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import problems
import worker
from jax import Array
from jax_task import Task, gradient_step


def on_device(tree: Any) -> Any:
    return jax.tree.map(jnp.array, tree)


def square_distances(x: Array, coordinates_first: bool) -> Array:
    if coordinates_first:
        return jnp.square(x.T[:, :, None] - x.T[:, None]).sum(0)
    return jnp.square(x[:, None] - x).sum(-1)


def pairs_step(coordinates_first: bool) -> Task:
    def energy(parameters: list[Array], charges: Array) -> Array:
        r = jnp.sqrt(square_distances(parameters[0], coordinates_first) + 0.01)
        morse = jnp.square(1 - jnp.exp(1.2 - r))
        return (morse + charges[:, None] * charges / r).sum()

    positions, charges = on_device(problems.pairs())
    return gradient_step(energy, [positions], charges)


def gp_step(coordinates_first: bool) -> Task:
    def loss(theta: list[Array], x: Array, y: Array) -> Array:
        lengths, amplitude, noise = theta
        kernel = jnp.exp(-0.5 * square_distances(x / lengths, coordinates_first))
        covariance = amplitude * kernel + noise * jnp.eye(len(y))
        factor = jnp.linalg.cholesky(covariance, symmetrize_input=False)
        white = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
        return 0.5 * jnp.square(white).sum() + jnp.log(jnp.diagonal(factor)).sum()

    *theta, x, y = on_device(problems.gp())
    return gradient_step(loss, theta, x, y)


def stencil_step(recompute: bool, unroll: int = 1) -> Task:
    """With `recompute`, only the field is kept for the backward pass."""

    def loss(parameters: list[Array], start: Array) -> Array:
        def advance(u: Array, _: None) -> Any:
            p = jnp.pad(u, 1)
            laplacian = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u
            return u + 0.1 * (parameters[0] * laplacian + 0.1 * u * (1 - u)), None

        body = jax.checkpoint(advance, prevent_cse=False) if recompute else advance
        end, _ = jax.lax.scan(body, start, length=worker.GRID_STEPS, unroll=unroll)
        return jnp.square(end).mean()

    diffusivity, start = on_device(problems.stencil())
    return gradient_step(loss, [diffusivity], start)


def decode_step(heads_first: bool) -> Task:
    row_axis, layout = (1, "hrd") if heads_first else (0, "rhd")

    def norm(x: Array, scale: Array) -> Array:
        return x * jax.lax.rsqrt(jnp.square(x).mean() + worker.NORM_EPSILON) * scale

    def decode(caches: Any, model: Any, token: Array, position: Array) -> Any:
        words, frequencies, layers, final_norm, output = model
        cos, sin = jnp.cos(position * frequencies), jnp.sin(position * frequencies)
        visible = jnp.arange(worker.CACHE_ROWS) <= position

        def rotate(heads: Array) -> Array:
            a, b = jnp.split(heads, 2, -1)
            return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)

        def write(cache: Array, row: Array) -> Array:
            return jax.lax.dynamic_update_index_in_dim(cache, row, position, row_axis)

        x, written = words[token], []
        for layer, (keys, values) in zip(layers, caches, strict=True):
            attention_norm, qkv, projection, feed_forward_norm, gate_up, down = layer
            packed = (norm(x, attention_norm) @ qkv).reshape(-1, worker.DEPTH)
            q, k, v = jnp.split(packed, worker.HEAD_BOUNDS)
            keys, values = write(keys, rotate(k)), write(values, v)
            written.append([keys, values])
            q = rotate(q).reshape(worker.KEY_HEADS, -1, worker.DEPTH)
            scores = jnp.einsum(f"hgd,{layout}->hgr", q / worker.DEPTH**0.5, keys)
            weights = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))
            x += jnp.einsum(f"hgr,{layout}->hgd", weights, values).ravel() @ projection
            gate, up = jnp.split(norm(x, feed_forward_norm) @ gate_up, 2)
            x += (jax.nn.silu(gate) * up) @ down
        return written, norm(x, final_norm) @ output

    compiled = jax.jit(decode, donate_argnums=0)
    caches, *rest = on_device(
        [problems.caches(heads_first), problems.decoder(), 1, worker.POSITION]
    )

    def step() -> None:
        nonlocal caches
        caches, logits = compiled(caches, *rest)
        logits.block_until_ready()

    return Task(step, lambda *arguments: compiled(*arguments)[1], (caches, *rest))


def embedding_step() -> Task:
    def loss(rows: Array, weights: Array, labels: Array) -> Array:
        logits = rows.sum(1) @ weights
        return (jax.nn.softplus(logits) - labels * logits).mean()

    def train(table: Array, ids: Array, weights: Array, labels: Array) -> Array:
        g = jax.grad(loss)(table[ids], weights, labels)
        return table.at[ids].add(-worker.TABLE_RATE * g)

    compiled = jax.jit(train, donate_argnums=0)
    table, *data = on_device(problems.embedding())

    def step() -> None:
        nonlocal table
        table = compiled(table, *data).block_until_ready()

    def gradient(before: Array, *data: Array) -> Array:
        return (before - compiled(jnp.array(before), *data)) / worker.TABLE_RATE

    return Task(step, gradient, (table, *data))
