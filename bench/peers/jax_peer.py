"""The workloads in JAX, each step as one jitted function."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import worker
from jax import Array
from worker import Mlp, Step, Variants


def normal(seed: int, *shape: int) -> Array:
    return jax.random.normal(jax.random.key(seed), shape)


def chain_step(unroll: int) -> Step:
    def chain(a: Array, b: Array, x: Array) -> Array:
        def link(x: Array, _: None) -> tuple[Array, None]:
            return jnp.tanh(x * a + b) + x, None

        x, _ = jax.lax.scan(link, x, length=worker.CHAIN_LENGTH, unroll=unroll)
        return x.sum()

    gradient = jax.jit(jax.grad(chain, argnums=(0, 1)))
    a, b, x = (normal(seed, worker.CHAIN_WIDTH) for seed in range(3))
    a, b = worker.CHAIN_SCALE * a, worker.CHAIN_SCALE * b
    # The outputs of one call become ready together.
    return lambda: gradient(a, b, x)[0].block_until_ready()


def mlp_loss(mlp: Mlp, parameters: list[Array], x: Array, y: Array) -> Array:
    for i in range(0, len(parameters), 2):
        x = x @ parameters[i] + parameters[i + 1]
        if i + 2 < len(parameters):
            x = jax.nn.relu(x) if mlp.is_classifier else jnp.tanh(x)
    if mlp.is_classifier:
        return -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], 1).mean()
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


def mlp_step(mlp: Mlp, donate: bool) -> Step:
    parameters = []
    for seed, (inputs, outputs) in enumerate(mlp.layers):
        parameters += [normal(seed, inputs, outputs) / inputs**0.5, jnp.zeros(outputs)]
    x = normal(10, mlp.batch, mlp.widths[0])
    y = normal(11, mlp.batch, mlp.widths[-1])
    state: Any = (parameters,)
    if mlp.is_classifier:
        y = y.argmax(1)
        means, squares = (jax.tree.map(jnp.zeros_like, parameters) for _ in range(2))
        state = (parameters, means, squares, jnp.zeros(()))

    def update(state: Any, x: Array, y: Array) -> Any:
        gradients = jax.grad(partial(mlp_loss, mlp))(state[0], x, y)
        return adam(gradients, *state) if mlp.is_classifier else sgd(gradients, *state)

    compiled = jax.jit(update, donate_argnums=(0,) if donate else ())

    def step() -> None:
        nonlocal state
        state = compiled(state, x, y)
        state[0][0].block_until_ready()

    return step


def mlp_variants(mlp: Mlp) -> Variants:
    return {
        "donated": partial(mlp_step, mlp, donate=True),
        "not donated": partial(mlp_step, mlp, donate=False),
    }


if __name__ == "__main__":
    # Handing each call to another thread only adds latency on shared cores.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    worker.serve(
        jax.__version__,
        {
            "chain": {
                "scan": partial(chain_step, unroll=1),
                "scan by 10": partial(chain_step, unroll=10),
                "unrolled": partial(chain_step, unroll=worker.CHAIN_LENGTH),
            },
            "small_mlp": mlp_variants(worker.SMALL_MLP),
            "mlp": mlp_variants(worker.MLP),
        },
    )
