"""The twins in JAX of the models in models/set_b.cc, which explains them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def garch(
    mean: Array, omega: Array, alpha: Array, gamma: Array, beta: Array, returns: Array
) -> Array:
    shocks = returns - mean

    def advance(variance: Array, shock: Array) -> Any:
        impact = jnp.where(shock < 0, alpha + gamma, alpha)
        return omega + impact * jnp.square(shock) + beta * variance, variance

    _, variances = jax.lax.scan(advance, shocks.var(0), shocks)
    return 0.5 * (jnp.log(variances) + jnp.square(shocks) / variances).sum()


def sir(contacts: Array, recovery: Array, seed: Array, cases: Array) -> Array:
    def rate(state: Array) -> Array:
        infections = state[0] * (contacts @ state[1])
        return jnp.stack([-infections, infections - recovery * state[1]])

    def day(state: Array, count: Array) -> Any:
        slope = rate(state)
        after = state + 0.5 * (slope + rate(state + slope))
        expected = 1e4 * (state - after)[0] + 0.1
        return after, (expected - count * jnp.log(expected)).sum()

    return jax.lax.scan(day, jnp.stack([1 - seed, seed]), cases)[1].sum()


def bundle_adjustment(
    cameras: Array, points: Array, camera_ids: Array, point_ids: Array, pixels: Array
) -> Array:
    rotation, shift, focal, distortion = jnp.split(cameras[camera_ids], (3, 6, 7), 1)
    x = points[point_ids]
    angle = jnp.linalg.norm(rotation, axis=1, keepdims=True)
    axis = rotation / angle
    along = axis * (axis * x).sum(1, keepdims=True) * (1 - jnp.cos(angle))
    seen = x * jnp.cos(angle) + jnp.cross(axis, x) * jnp.sin(angle) + along + shift
    ray = seen[:, :2] / seen[:, 2:]
    radius2 = jnp.square(ray).sum(1, keepdims=True)
    error = focal * (1 + distortion * radius2) * ray - pixels
    return jnp.log1p(jnp.square(error).sum(1)).sum()


def gnn(
    first: Array,
    second: Array,
    attention: Array,
    features: Array,
    sources: Array,
    targets: Array,
    labels: Array,
) -> Array:
    def layer(h: Array) -> Array:
        messages = h[sources]
        mixed = jnp.tanh(messages + h[targets])
        scores = jnp.exp((mixed * attention).sum(1, keepdims=True))
        totals = jnp.ones((len(h), 1)).at[targets].add(scores)
        return h.at[targets].add(scores * messages) / totals

    logits = layer(jnp.tanh(layer(features @ first)) @ second)
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def nerf(
    centres: Array,
    contents: Array,
    origins: Array,
    directions: Array,
    depths: Array,
    pixels: Array,
) -> Array:
    samples = origins[:, None] + depths[:, None] * directions[:, None]
    field = jnp.exp(-jnp.square(samples[:, :, None] - centres).sum(3)) @ contents
    thickness = 0.1 * jax.nn.softplus(field[..., 3:])
    transmittance = jnp.exp(thickness - thickness.cumsum(1))
    weights = transmittance * (1 - jnp.exp(-thickness))
    return jnp.square((weights * jax.nn.sigmoid(field[..., :3])).sum(1) - pixels).mean()


def optical_flow(flow: Array, brightness: Array, before: Array, after: Array) -> Array:
    def slopes(image: Array) -> Array:
        padded = jnp.pad(image, ((1, 1), (1, 1), (0, 0)), mode="reflect")
        down = padded[2:, 1:-1] - padded[:-2, 1:-1]
        return 0.5 * jnp.stack([down, padded[1:-1, 2:] - padded[1:-1, :-2]], 3)

    warped = brightness * after
    change = warped - before + (slopes(warped) * flow[:, :, None]).sum(3)
    roughness = jnp.sqrt(jnp.square(slopes(flow)).sum((2, 3)) + 1e-3).sum()
    return jnp.sqrt(jnp.square(change).sum(2) + 1e-3).sum() + 0.3 * roughness


def phase_field(start: Array, kappa: Array, profile: Array) -> Array:
    def laplacian(u: Array) -> Array:
        total = -6 * u
        for axis in range(3):
            total = total + jnp.roll(u, 1, axis) + jnp.roll(u, -1, axis)
        return total

    def advance(c: Array, _: None) -> Any:
        return c + 0.01 * laplacian(c * c * c - c - kappa * laplacian(c)), None

    end, _ = jax.lax.scan(advance, start, length=12)
    return jnp.square(jnp.square(end).mean((0, 2)) - profile).sum()


def shallow_water(
    slope: Array, friction: Array, start: Array, gauges: Array, readings: Array
) -> Array:
    def update(u: Array, flux: Array) -> Array:
        from_left = jnp.pad(u + 0.2 * flux, (1, 0), mode="edge")
        from_right = jnp.pad(u - 0.2 * flux, (0, 1), mode="edge")
        return 0.5 * (from_left[:-1] + from_right[1:])

    def advance(state: tuple[Array, Array], reading: Array) -> Any:
        h, q = state
        source = h * slope - friction * q * jnp.abs(q) / jnp.square(h)
        after = update(h, q), update(q, q * q / h + 0.5 * h * h) + 0.2 * source
        return after, jnp.square(h[gauges] - reading).sum()

    return jax.lax.scan(advance, (start, 0.3 * start), readings)[1].sum()


def elasticity(
    displacements: Array, shear: Array, corners: Array, rest: Array
) -> Array:
    moved = displacements[corners]
    deformation = jnp.linalg.inv(rest) @ (rest + moved[:, 1:] - moved[:, :1])
    log_j = jnp.log(jnp.linalg.det(deformation))
    stretch = jnp.square(deformation).sum((1, 2))
    density = shear * (0.5 * (stretch - 3) - log_j) + 2 * jnp.square(log_j)
    return (density * jnp.linalg.det(rest)).sum() / 6


def item_response(
    discrimination: Array,
    difficulty: Array,
    guessing: Array,
    answers: Array,
    estimates: Array,
    nodes: Array,
) -> Array:
    abilities = nodes[:, None] + estimates
    floor = jax.nn.sigmoid(guessing)
    known = jax.nn.sigmoid(discrimination * (abilities[..., None] - difficulty))
    right = floor + (1 - floor) * known
    log_likelihood = jnp.log(jnp.where(answers > 0, right, 1 - right)).sum(2)
    return -jax.nn.logsumexp(log_likelihood - 0.5 * jnp.square(abilities), 0).mean()


LOSSES = (
    garch,
    sir,
    bundle_adjustment,
    gnn,
    nerf,
    optical_flow,
    phase_field,
    shallow_water,
    elasticity,
    item_response,
)
