"""Writes splines.inc: what SciPy's CubicSpline and NumPy's interp give.

Run it with a Python that has SciPy. splines.h makes the same tables and points.
"""

from pathlib import Path
from typing import TypeAlias

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

Array: TypeAlias = NDArray[np.float64]

COUNTS = (2, 3, 4, 5, 70)
ENDS = {
    "kNotAKnot": "not-a-knot",
    "kNatural": "natural",
    "kClamped": "clamped",
    "kPeriodic": "periodic",
    "kSloped": ((1, 0.7), (1, -1.3)),
}
OPTIONS: dict[str, dict[str, float]] = {
    "kLinear": {},
    "kFilled": {"left": -5, "right": 6},
    "kWrapped": {"period": 1.7},
}


def table(count: int, is_periodic: bool) -> tuple[Array, Array]:
    i = np.arange(count, dtype=np.float64)
    values = np.cos(1 + i * i)
    if is_periodic:
        values[-1] = values[0]
    return i + 0.45 * np.sin(2 * i), values


def points(knots: Array) -> Array:
    """Below the knots, between two, on one, and above them."""
    return np.array([-0.6, 0.7 * knots[-1], knots[len(knots) // 2], knots[-1] + 0.3])


def row(kind: str, count: int, results: Array) -> str:
    numbers = ", ".join(f"{y:.14g}" for y in results)
    return f"{{{kind}, {count}, {{{numbers}}}}},"


def main() -> None:
    lines = [f"// Written by make_splines.py, with SciPy {scipy.__version__}."]
    for count in COUNTS:
        for kind, ends in ENDS.items():
            knots, values = table(count, ends == "periodic")
            spline = CubicSpline(knots, values, bc_type=ends)
            orders = [spline(points(knots), order) for order in range(4)]
            lines.append(row(kind, count, np.concatenate(orders)))
    for count in (1, *COUNTS):
        knots, values = table(count, False)
        for kind, options in OPTIONS.items():
            results = np.interp(points(knots), knots, values, **options)
            lines.append(row(kind, count, results))
    Path(__file__).with_name("splines.inc").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
