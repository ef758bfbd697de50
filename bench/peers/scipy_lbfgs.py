"""Counts the evaluations that SciPy's L-BFGS-B needs on the problems of
tests/optim/lbfgs_test.cc, with exact gradients, a memory of 10, and a projected
gradient of at most 1e-5 as the only way to stop."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, rosen, rosen_der

Vector: TypeAlias = NDArray[np.float64]
Function = Callable[[Vector], tuple[float, Vector]]


def chained(x: Vector) -> tuple[float, Vector]:
    return rosen(x), rosen_der(x)


def pairwise(x: Vector) -> tuple[float, Vector]:
    first, gap = x[::2], x[1::2] - x[::2] ** 2
    gradient = np.empty_like(x)
    gradient[::2] = -400 * first * gap - 2 * (1 - first)
    gradient[1::2] = 200 * gap
    return float(np.sum(100 * gap**2 + (1 - first) ** 2)), gradient


def string(x: Vector) -> tuple[float, Vector]:
    """The energy of a loaded string with both ends at zero."""
    rise = np.diff(x, prepend=0, append=0)
    load = 2e-3 * np.sin(0.05 * np.arange(x.size))
    return float(rise @ rise / 2 + load @ x), load - np.diff(rise)


def report(name: str, f: Function, size: int, lower: float, upper: float) -> None:
    result = minimize(
        f,
        np.resize([-1.2, 1.0], size),
        jac=True,
        method="L-BFGS-B",
        bounds=[(lower, upper)] * size,
        options={"maxcor": 10, "gtol": 1e-5, "ftol": 0},
    )
    active = np.sum((result.x == lower) | (result.x == upper))
    print(
        f"{name}, {size} unknowns in [{lower}, {upper}]: {result.nfev} evaluations, "
        f"value {result.fun:.12g}, {active} on a bound; {result.message}"
    )


if __name__ == "__main__":
    report("chained", chained, 1000, -np.inf, np.inf)
    report("pairwise", pairwise, 1000, -np.inf, np.inf)
    report("chained", chained, 100, -2, 0.8)
    report("chained", chained, 100, 1.1, np.inf)
    report("pairwise", pairwise, 1000, -1.5, 0.5)
    report("string", string, 200, -0.3, 0.3)
