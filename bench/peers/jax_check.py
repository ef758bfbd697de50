"""Recomputes in JAX what `tapeflow-bench --save FOLDER` wrote in both modes.

    jax_check.py FOLDER WORKLOAD...

It fails if a result differs. The JAX function is that of the workload's first
variant, and the inputs must have its sizes, so both sides time the same work.
"""

import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax_models import load
from jax_peer import workloads
from jax_task import Task

# The largest error in a tensor, as a share of its largest element.
TOLERANCES = {"float32": 1e-3, "float64": 1e-10}


def relative_error(ours: Any, theirs: Any) -> float:
    """It is NaN, which fails, if the reference is all zeros or not finite."""
    theirs = np.asarray(theirs).reshape(ours.shape)
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


def largest_error(task: Task, inputs: list[Any], results: list[Any]) -> float:
    leaves, structure = jax.tree.flatten(task.arguments)
    shaped = [x.reshape(like.shape) for x, like in zip(inputs, leaves, strict=True)]
    with jax.enable_x64(results[0].dtype == np.float64):
        expected = jax.tree.leaves(task.results(*structure.unflatten(shaped)))
    pairs = zip(results, expected, strict=True)
    return float(np.max([relative_error(*pair) for pair in pairs]))


def check(folder: Path, name: str) -> bool:
    task = next(iter(workloads(folder)[name].values()))()
    line, agrees = f"  {name:20}", True
    for mode in ("eager", "traced"):
        inputs, results = (load(folder, name, mode, k) for k in ("inputs", "results"))
        error = largest_error(task, inputs, results)
        is_close = error <= TOLERANCES[results[0].dtype.name]
        line += f"{mode} {error:<8.1e}{'' if is_close else 'WRONG':8}"
        agrees &= is_close
    print(line.rstrip(), flush=True)
    return agrees


if __name__ == "__main__":
    print("relative difference from JAX's results")
    verdicts = [check(Path(sys.argv[1]), name) for name in sys.argv[2:]]
    sys.exit(0 if all(verdicts) else 1)
