"""The workloads in JAX, each step as one jitted function.

The one argument is the folder in which tapeflow-bench saved the models' inputs.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import worker
from jax import Array
from jax_arrays import decode_step, embedding_step, gp_step, pairs_step, stencil_step
from jax_models import models
from jax_task import Task, gradient_step, in_float64
from worker import Mlp

Variants = Mapping[str, Callable[[], Task]]


def normal(seed: int, *shape: int) -> Array:
    return jax.random.normal(jax.random.key(seed), shape)


def chain_step(unroll: int) -> Task:
    def chain(coefficients: list[Array], x: Array) -> Array:
        a, b = coefficients

        def link(x: Array, _: None) -> tuple[Array, None]:
            return jnp.tanh(x * a + b) + x, None

        x, _ = jax.lax.scan(link, x, length=worker.CHAIN_LENGTH, unroll=unroll)
        return x.sum()

    a, b, x = (normal(seed, worker.CHAIN_WIDTH) for seed in range(3))
    return gradient_step(chain, [worker.CHAIN_SCALE * a, worker.CHAIN_SCALE * b], x)


def dense_parameters(layers: Sequence[tuple[int, int]]) -> list[Array]:
    parameters = []
    for seed, (inputs, outputs) in enumerate(layers):
        parameters += [normal(seed, inputs, outputs) / inputs**0.5, jnp.zeros(outputs)]
    return parameters


def mlp_forward(mlp: Mlp, parameters: list[Array], x: Array) -> Array:
    for i in range(0, len(parameters), 2):
        x = x @ parameters[i] + parameters[i + 1]
        if i + 2 < len(parameters):
            x = jax.nn.relu(x) if mlp.is_classifier else jnp.tanh(x)
    return x


def cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def mlp_loss(mlp: Mlp, parameters: list[Array], x: Array, y: Array) -> Array:
    x = mlp_forward(mlp, parameters, x)
    if mlp.is_classifier:
        return cross_entropy(x, y)
    return jnp.square(x - y).mean()


def sgd(gradients: list[Array], parameters: list[Array]) -> Any:
    return (jax.tree.map(lambda p, g: p - worker.SGD_RATE * g, parameters, gradients),)


def adam(
    gradients: list[Array],
    parameters: list[Array],
    means: list[Array],
    squares: list[Array],
    count: Array,
) -> Any:
    beta1, beta2 = worker.ADAM_BETAS
    count = count + 1
    rate = worker.ADAM_RATE / (1 - beta1**count)
    correction = 1 / (1 - beta2**count)
    means = jax.tree.map(lambda m, g: beta1 * m + (1 - beta1) * g, means, gradients)
    squares = jax.tree.map(
        lambda v, g: beta2 * v + (1 - beta2) * g * g, squares, gradients
    )
    parameters = [
        p - rate * m / (jnp.sqrt(v * correction) + worker.ADAM_EPSILON)
        for p, m, v in zip(parameters, means, squares, strict=True)
    ]
    return parameters, means, squares, count


def training_step(
    loss: Callable[..., Array],
    optimizer: Callable[..., Any],
    parameters: list[Array],
    x: Array,
    y: Array,
    donate: bool = True,
) -> Task:
    state: Any = (parameters,)
    if optimizer is adam:
        means, squares = (jax.tree.map(jnp.zeros_like, parameters) for _ in range(2))
        state = (parameters, means, squares, jnp.zeros(()))

    def update(state: Any, x: Array, y: Array) -> Any:
        return optimizer(jax.grad(loss)(state[0], x, y), *state)

    compiled = jax.jit(update, donate_argnums=(0,) if donate else ())

    def step() -> None:
        nonlocal state
        state = compiled(state, x, y)
        state[0][0].block_until_ready()

    return Task(step, jax.jit(jax.grad(loss)), (parameters, x, y))


def mlp_step(mlp: Mlp, donate: bool) -> Task:
    x = normal(10, mlp.batch, mlp.widths[0])
    y = normal(11, mlp.batch, mlp.widths[-1])
    optimizer, y = (adam, y.argmax(1)) if mlp.is_classifier else (sgd, y)
    parameters = dense_parameters(mlp.layers)
    return training_step(partial(mlp_loss, mlp), optimizer, parameters, x, y, donate)


def dense(x: Array, parameters: Iterator[Array]) -> Array:
    return x @ next(parameters) + next(parameters)


def cnn_step(by_reshape: bool) -> Task:
    def pool(x: Array) -> Any:
        if by_reshape:
            batch, side, _, channels = x.shape
            return x.reshape(batch, side // 2, 2, side // 2, 2, channels).max((2, 4))
        window = (1, 2, 2, 1)
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")

    def loss(parameters: list[Array], x: Array, y: Array) -> Array:
        rest = iter(parameters)
        for sizes in worker.CNN_CONVOLUTIONS:
            kernel = next(rest).reshape(3, 3, *sizes)
            x = jax.lax.conv_general_dilated(
                x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            x = pool(jax.nn.relu(x + next(rest)))
        x = jax.nn.relu(dense(x.reshape(len(x), -1), rest))
        return cross_entropy(dense(x, rest), y)

    patches = [(9 * inputs, outputs) for inputs, outputs in worker.CNN_CONVOLUTIONS]
    x = normal(10, worker.CNN_BATCH, worker.CNN_SIDE, worker.CNN_SIDE, 1)
    y = normal(11, worker.CNN_BATCH, worker.CNN_CLASSES).argmax(1)
    return training_step(
        loss, adam, dense_parameters([*patches, *worker.CNN_DENSE]), x, y
    )


def transformer_step() -> Task:
    batch, length, width = worker.TEXT_BATCH, worker.SEQUENCE, worker.WIDTH

    def loss(parameters: list[Array], text: Array, y: Array) -> Array:
        rest = iter(parameters)
        x = (next(rest)[text] + next(rest)).reshape(-1, width)

        def norm(x: Array) -> Array:
            scale, offset = next(rest), next(rest)
            centred = x - x.mean(-1, keepdims=True)
            variance = jnp.square(centred).mean(-1, keepdims=True)
            return (
                centred * jax.lax.rsqrt(variance + worker.NORM_EPSILON) * scale + offset
            )

        for _ in range(worker.BLOCKS):
            parts = jnp.split(dense(norm(x), rest), 3, -1)
            q, k, v = (part.reshape(batch, length, worker.HEADS, -1) for part in parts)
            heads = jax.nn.dot_product_attention(q, k, v, is_causal=True)
            x += dense(heads.reshape(-1, width), rest)
            x += dense(jax.nn.gelu(dense(norm(x), rest)), rest)
        return cross_entropy(dense(norm(x), rest), y.reshape(-1))

    def normalized(layers: Sequence[tuple[int, int]]) -> list[Array]:
        return [jnp.ones(width), jnp.zeros(width), *dense_parameters(layers)]

    parameters = [normal(20, worker.VOCABULARY, width), normal(21, length, width)]
    for _ in range(worker.BLOCKS):
        parameters += normalized(worker.BLOCK_DENSE[:2])
        parameters += normalized(worker.BLOCK_DENSE[2:])
    parameters += normalized([(width, worker.VOCABULARY)])
    x, y = jax.random.randint(
        jax.random.key(22), (2, batch, length), 0, worker.VOCABULARY
    )
    return training_step(loss, adam, parameters, x, y)


def mlp_variants(mlp: Mlp) -> Variants:
    return {
        "donated": partial(mlp_step, mlp, donate=True),
        "not donated": partial(mlp_step, mlp, donate=False),
    }


def lstm_step(unroll: int, hoist: bool) -> Task:
    """With `hoist`, the inputs of all steps are multiplied before the loop."""
    features, hidden = worker.LSTM_FEATURES, worker.LSTM_HIDDEN

    def loss(parameters: list[Array], inputs: Array) -> Array:
        weights, bias = parameters
        if hoist:
            inputs = inputs @ weights[:features] + bias
            weights = weights[features:]

        def cell(state: tuple[Array, Array], x: Array) -> Any:
            h, c = state
            if hoist:
                gates = x + h @ weights
            else:
                gates = jnp.concatenate([x, h], 1) @ weights + bias
            i, f, g, o = jnp.split(gates, 4, 1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        zeros = jnp.zeros((worker.LSTM_BATCH, hidden))
        _, states = jax.lax.scan(cell, (zeros, zeros), inputs, unroll=unroll)
        return jnp.square(states).mean()

    weights = normal(0, features + hidden, 4 * hidden) / (features + hidden) ** 0.5
    inputs = normal(1, worker.LSTM_STEPS, worker.LSTM_BATCH, features)
    return gradient_step(loss, [weights, jnp.zeros(4 * hidden)], inputs)


def monte_carlo_step(unroll: int | None) -> Task:
    """Without `unroll`, a cumulative sum stands for the loop."""

    def price(option: list[Array], normals: Array) -> Array:
        spot, rate, volatility, strike, maturity = option
        dt = maturity / worker.PATH_STEPS
        drift, diffusion = (rate - 0.5 * volatility**2) * dt, volatility * jnp.sqrt(dt)

        def advance(state: tuple[Array, Array], z: Array) -> Any:
            level = state[0] * jnp.exp(drift + diffusion * z)
            return (level, state[1] + level), None

        if unroll:
            zeros = jnp.zeros_like(normals[0])
            start = (spot + zeros, zeros)
            (_, total), _ = jax.lax.scan(advance, start, normals, unroll=unroll)
        else:
            total = spot * jnp.exp(jnp.cumsum(drift + diffusion * normals, 0)).sum(0)
        payoff = jax.nn.relu(total / worker.PATH_STEPS - strike)
        return jnp.exp(-rate * maturity) * payoff.mean()

    option = [jnp.float64(value) for value in worker.OPTION]
    return gradient_step(price, option, normal(0, worker.PATH_STEPS, worker.PATHS))


def pinn_step(forward: bool) -> Task:
    def loss(parameters: list[Array], x: Array, t: Array) -> Array:
        ones = jnp.ones_like(x)

        def solution(x: Array, t: Array) -> Array:
            return mlp_forward(worker.PINN, parameters, jnp.concatenate([x, t], 1))

        def first_order(x: Array) -> Any:
            if forward:
                u, u_x = jax.jvp(lambda x: solution(x, t), (x,), (ones,))
                return u, u_x, jax.jvp(partial(solution, x), (t,), (ones,))[1]
            u, pullback = jax.vjp(solution, x, t)
            return u, *pullback(ones)

        (u, u_x, u_t), (_, u_xx, _) = jax.jvp(first_order, (x,), (ones,))
        return jnp.square(u_t + u * u_x - worker.VISCOSITY * u_xx).mean()

    x, t = jax.random.uniform(jax.random.key(10), (2, worker.PINN.batch, 1))
    return gradient_step(loss, dense_parameters(worker.PINN.layers), 2 * x - 1, t)


def workloads(folder: Path) -> dict[str, Variants]:
    def layouts(step: Callable[..., Task]) -> Variants:
        return {
            "coordinates last": partial(in_float64, step, coordinates_first=False),
            "coordinates first": partial(in_float64, step, coordinates_first=True),
        }

    return {
        "chain": {
            "scan": partial(chain_step, unroll=1),
            "scan by 10": partial(chain_step, unroll=10),
            "unrolled": partial(chain_step, unroll=worker.CHAIN_LENGTH),
        },
        "small_mlp": mlp_variants(worker.SMALL_MLP),
        "mlp": mlp_variants(worker.MLP),
        "cnn": {
            "windows": partial(cnn_step, by_reshape=False),
            "reshape": partial(cnn_step, by_reshape=True),
        },
        "transformer": {"donated": transformer_step},
        "lstm": {
            "scan": partial(lstm_step, unroll=1, hoist=False),
            "scan, hoisted": partial(lstm_step, unroll=1, hoist=True),
            "scan by 4": partial(lstm_step, unroll=4, hoist=False),
        },
        "monte_carlo": {
            "scan": partial(in_float64, monte_carlo_step, unroll=1),
            "unrolled": partial(in_float64, monte_carlo_step, unroll=worker.PATH_STEPS),
            "cumsum": partial(in_float64, monte_carlo_step, unroll=None),
        },
        "pinn": {
            "forward": partial(pinn_step, forward=True),
            "forward over reverse": partial(pinn_step, forward=False),
        },
        "pairs": layouts(pairs_step),
        "gp": layouts(gp_step),
        "stencil": {
            "scan": partial(in_float64, stencil_step, recompute=False),
            "scan by 2": partial(in_float64, stencil_step, recompute=False, unroll=2),
            "scan, recomputed": partial(in_float64, stencil_step, recompute=True),
        },
        "decode": {
            "rows first": partial(decode_step, heads_first=False),
            "heads first": partial(decode_step, heads_first=True),
        },
        "embedding": {"donated": embedding_step},
        **models(folder),
    }


if __name__ == "__main__":
    # Handing each call to another thread only adds latency on shared cores.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    worker.serve(jax.__version__, workloads(Path(sys.argv[1])))
