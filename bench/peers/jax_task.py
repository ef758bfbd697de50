"""A step in JAX, with what jax_check.py needs to repeat it on other inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
from jax import Array
from worker import Step


@dataclass
class Task:
    step: Step
    # Gives the gradients, or the outputs of a step that has none.
    results: Callable[..., Any]
    # Arguments for `results`, whose leaves are in the order of tapeflow's inputs.
    arguments: Sequence[Any]

    def __call__(self) -> None:
        self.step()


def gradient_step(
    loss: Callable[..., Array], parameters: Sequence[Array], *data: Array
) -> Task:
    gradient = jax.jit(jax.grad(loss))
    # The outputs of one call become ready together.
    return Task(
        lambda: gradient(parameters, *data)[0].block_until_ready(),
        gradient,
        (parameters, *data),
    )


def in_float64(build: Callable[..., Task], *arguments: Any, **options: Any) -> Task:
    """Builds and runs one task with 64-bit types, so that the rest stay narrow."""
    with jax.enable_x64(True):
        task = build(*arguments, **options)

    def step() -> None:
        with jax.enable_x64(True):
            task.step()

    return replace(task, step=step)
