"""The twins in JAX of the models in models/set_a.cc, which explains them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def hmm(transition: Array, emission: Array, symbols: Array) -> Array:
    log_transition = jax.nn.log_softmax(transition)
    log_emission = jax.nn.log_softmax(emission, 0)[symbols]

    def forward(alpha: Array, emitted: Array) -> Any:
        return jax.nn.logsumexp(alpha[:, :, None] + log_transition, 1) + emitted, None

    start = jnp.zeros((symbols.shape[1], len(transition)))
    return -jax.nn.logsumexp(jax.lax.scan(forward, start, log_emission)[0], 1).mean()


def kalman(
    f: Array, h: Array, log_q: Array, log_r: Array, observations: Array
) -> Array:
    q, r = jnp.diag(jnp.exp(log_q)), jnp.diag(jnp.exp(log_r))

    def update(state: tuple[Array, Array], y: Array) -> Any:
        mean, covariance = f @ state[0], f @ state[1] @ f.T + q
        innovation = y - h @ mean
        cross = h @ covariance
        s = cross @ h.T + r
        gain = jnp.linalg.solve(s, cross).T
        cost = innovation @ jnp.linalg.solve(s, innovation) + jnp.linalg.slogdet(s)[1]
        return (mean + gain @ innovation, covariance - gain @ cross), cost

    start = jnp.zeros_like(log_q), jnp.eye(len(log_q))
    return 0.5 * jax.lax.scan(update, start, observations)[1].sum()


def spring_mesh(
    positions: Array,
    stiffness: Array,
    heads: Array,
    tails: Array,
    rest: Array,
    load: Array,
) -> Array:
    edges = positions[heads] - positions[tails]
    lengths = jnp.linalg.norm(edges, axis=1)
    pull = (stiffness * (lengths - rest) / lengths)[:, None] * edges
    return jnp.square(load.at[tails].add(pull).at[heads].add(-pull)).sum()


def skinning(
    transforms: Array, logits: Array, bones: Array, vertices: Array, scan: Array
) -> Array:
    weights = jax.nn.softmax(logits)[:, :, None, None]
    blended = (weights * transforms[bones]).sum(1)
    homogeneous = jnp.pad(vertices, ((0, 0), (0, 1)), constant_values=1)
    posed = jnp.einsum("vij,vj->vi", blended, homogeneous)
    return jnp.square(posed - scan).sum(1).mean()


def sinkhorn(x: Array, y: Array) -> Array:
    cost = jnp.square(x[:, None] - y).sum(2)
    log_kernel = -cost / 0.1
    u = jnp.zeros((len(x), 1))
    for _ in range(15):
        v = -jax.nn.logsumexp(log_kernel + u, 0, keepdims=True)
        u = -jax.nn.logsumexp(log_kernel + v, 1, keepdims=True)
    return (jnp.exp(log_kernel + u + v) * cost).sum()


def burgers(start: Array, viscosity: Array, observed: Array) -> Array:
    def rate(u: Array) -> Array:
        left, right = jnp.roll(u, 1), jnp.roll(u, -1)
        return viscosity * (left - 2 * u + right) - 0.5 * u * (right - left)

    def advance(u: Array, _: None) -> Any:
        return u + 0.2 * rate(u + 0.1 * rate(u)), None

    return jnp.square(jax.lax.scan(advance, start, length=150)[0] - observed).mean()


def wave(speed: Array, pulse: Array, recorded: Array) -> Array:
    courant = jnp.square(0.4 * speed)

    def advance(state: tuple[Array, Array], _: None) -> Any:
        before, u = state
        across = jnp.roll(u, 1, 0) + jnp.roll(u, -1, 0)
        laplacian = across + jnp.roll(u, 1, 1) + jnp.roll(u, -1, 1) - 4 * u
        after = 2 * u - before + courant * laplacian
        return (u, after), after[5]

    _, traces = jax.lax.scan(advance, (pulse, pulse), length=len(recorded))
    return jnp.square(traces - recorded).sum()


def total_variation(volume: Array, front: Array, side: Array, top: Array) -> Array:
    padded = jnp.pad(volume, (0, 1), mode="edge")
    neighbours = padded[1:, :-1, :-1], padded[:-1, 1:, :-1], padded[:-1, :-1, 1:]
    variation = jnp.sqrt(sum(jnp.square(n - volume) for n in neighbours) + 1e-3).sum()
    views = enumerate((front, side, top))
    misfit = sum(jnp.square(volume.mean(axis) - view).sum() for axis, view in views)
    return misfit + 0.05 * variation


def gaussian_mixture(
    logits: Array, means: Array, factors: Array, points: Array
) -> Array:
    whitened = jnp.einsum("kij,nkj->nki", jnp.tril(factors), points[:, None] - means)
    log_scale = jnp.log(jnp.diagonal(factors, 0, 1, 2)).sum(1)
    log_density = log_scale - 0.5 * jnp.square(whitened).sum(2)
    return -jax.nn.logsumexp(jax.nn.log_softmax(logits) + log_density, 1).mean()


def kernel_regression(
    centres: Array, values: Array, bandwidth: Array, x: Array, y: Array
) -> Array:
    r = jnp.sqrt(jnp.square((x[:, None] - centres) / bandwidth).sum(2))
    kernel = (1 + r) * jnp.exp(-r)
    return jnp.square(kernel @ values / kernel.sum(1, keepdims=True) - y).mean()


LOSSES = (
    hmm,
    kalman,
    spring_mesh,
    skinning,
    sinkhorn,
    burgers,
    wave,
    total_variation,
    gaussian_mixture,
    kernel_regression,
)
