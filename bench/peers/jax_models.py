"""Makes steps of the models' twins, on inputs that tapeflow-bench has saved."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import jax_models_a
import jax_models_b
import numpy as np
from jax import Array
from jax_task import Task, gradient_step, in_float64


def load(folder: Path, name: str, mode: str, kind: str) -> list[Any]:
    """The "inputs" or the "results" from `tapeflow-bench --save`."""
    with np.load(folder / f"{name}.{mode}.{kind}.npz") as arrays:
        return [arrays[str(i)] for i in range(len(arrays))]


def model_step(loss: Callable[..., Array], folder: Path) -> Task:
    inputs = load(folder, loss.__name__, "eager", "inputs")
    # There is a gradient for each parameter, and the other inputs are data.
    count = len(load(folder, loss.__name__, "eager", "results"))

    def build() -> Task:
        arrays = list(map(jnp.asarray, inputs))
        return gradient_step(
            lambda parameters, *data: loss(*parameters, *data),
            arrays[:count],
            *arrays[count:],
        )

    return in_float64(build) if inputs[0].dtype == np.float64 else build()


def models(folder: Path) -> dict[str, dict[str, Callable[[], Task]]]:
    losses: list[Callable[..., Array]] = [*jax_models_a.LOSSES, *jax_models_b.LOSSES]
    return {f.__name__: {"jit": partial(model_step, f, folder)} for f in losses}
