"""Writes fixture.inc: log densities, log tails and their slopes, by mpmath.

Run it with a Python that has mpmath. Each row has a distribution's name, what
is asked of it, the point and the parameters, and then the value and its slope by
each of those. The formulas are the textbook ones, worked to 300 digits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp

Number = Any
Function = Callable[..., Number]

mp.mp.dps = 300
STEP = mp.mpf(10) ** -30
ROUNDING = mp.mpf(10) ** -80


def continued_fraction(term: Callable[[int], tuple[Number, Number]]) -> Number:
    """a0 / (b0 + a1 / (b1 + ...)), for term(k) = (ak, bk), by Lentz's method."""
    a, b = term(0)
    value, c, d = a / b, mp.inf, 1 / b
    for k in range(1, 10**6):
        a, b = term(k)
        c, d = b + a / c, 1 / (b + a * d)
        value *= c * d
        if abs(c * d - 1) < ROUNDING:
            return value
    raise ArithmeticError("the fraction did not converge")


def with_complement(log_tail: Number) -> tuple[Number, Number]:
    return log_tail, mp.log1p(-mp.exp(log_tail))


def gamma_tails(a: Number, x: Number) -> tuple[Number, Number]:
    """mpmath's own gammainc and betainc give up on large parameters."""
    front = a * mp.log(x) - x - mp.loggamma(a)
    if x < a + 1:
        series = mp.hyp1f1(1, a + 1, x, maxterms=10**7)
        return with_complement(front + mp.log(series / a))
    fraction = continued_fraction(
        lambda k: (k * (a - k) if k else 1, x + 2 * k + 1 - a)
    )
    return with_complement(front + mp.log(fraction))[::-1]


def log_beta(a: Number, b: Number) -> Number:
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def beta_tails(a: Number, b: Number, x: Number, y: Number) -> tuple[Number, Number]:
    if x > (a + 1) / (a + b + 2):
        return beta_tails(b, a, y, x)[::-1]

    def term(k: int) -> tuple[Number, Number]:
        m = k // 2
        top = -(a + m) * (a + b + m) if k % 2 else m * (b - m)
        return (top * x / ((a + k - 1) * (a + k)) if k else 1), mp.mpf(1)

    front = a * mp.log(x) + b * mp.log(y) - log_beta(a, b)
    return with_complement(front + mp.log(continued_fraction(term) / a))


def symmetric(z: Number, log_tail_beyond: Function) -> tuple[Number, Number]:
    tails = with_complement(log_tail_beyond(abs(z)))
    return tails[::-1] if z > 0 else tails


def normal_tails(z: Number) -> tuple[Number, Number]:
    return symmetric(z, lambda t: mp.log(mp.erfc(t / mp.sqrt(2)) / 2))


def normal_density(x: Number, mean: Number, scale: Number) -> Number:
    return -(((x - mean) / scale) ** 2) / 2 - mp.log(scale * mp.sqrt(2 * mp.pi))


def student_tails(z: Number, nu: Number) -> tuple[Number, Number]:
    def beyond(t: Number) -> Number:
        if t == 0:
            return -mp.log(2)
        total = nu + t * t
        return beta_tails(nu / 2, mp.mpf(0.5), nu / total, t * t / total)[0] - mp.log(2)

    return symmetric(z, beyond)


def gamma_density(x: Number, shape: Number, rate: Number) -> Number:
    return shape * mp.log(rate * x) - mp.log(x) - rate * x - mp.loggamma(shape)


def hazard_tails(hazard: Number) -> tuple[Number, Number]:
    if hazard > 1:
        return with_complement(-hazard)[::-1]
    return mp.log(-mp.expm1(-hazard)), -hazard


def log_choose(n: Number, k: Number) -> Number:
    return mp.loggamma(n + 1) - mp.loggamma(k + 1) - mp.loggamma(n - k + 1)


@dataclass(frozen=True)
class Distribution:
    density: Function
    tails: Function
    points: list[tuple[float, ...]]  # The point, and then the parameters.
    whole: int = 0  # So many leading arguments are counts, and have no slope.
    density_points: tuple[tuple[float, ...], ...] = ()  # For the density alone.


DISTRIBUTIONS = {
    "Normal": Distribution(
        normal_density,
        lambda x, m, s: normal_tails((x - m) / s),
        [(0.25, 1, 2), (-60, 1, 0.5), (9, 0, 1), (1e100, 0, 3)],
    ),
    "StudentT": Distribution(
        lambda x, nu, m, s: (
            -(nu + 1) / 2 * mp.log1p(((x - m) / s) ** 2 / nu)
            - log_beta(nu / 2, mp.mpf(0.5))
            - mp.log(s * mp.sqrt(nu))
        ),
        lambda x, nu, m, s: student_tails((x - m) / s, nu),
        [
            (0.25, 3.5, 1, 2),
            (1, 4, 1, 2),
            (0.0625, 1, 0, 1),
            (-300, 0.25, 0, 1),
            (1e200, 5, 0, 2),
            (2, 1e12, 0, 1),
            (-50, 1e12, 0, 1),
            (-50, 1e20, 0, 1),
        ],
    ),
    "Cauchy": Distribution(
        lambda x, m, s: -mp.log(mp.pi * s * (1 + ((x - m) / s) ** 2)),
        lambda x, m, s: symmetric((x - m) / s, lambda t: mp.log(mp.acot(t) / mp.pi)),
        [(0.25, 1, 2), (1, 1, 2), (1e6, 0, 1), (-1e140, 0, 3)],
        density_points=((-1e200, 0, 3),),
    ),
    "Laplace": Distribution(
        lambda x, m, s: -abs(x - m) / s - mp.log(2 * s),
        lambda x, m, s: symmetric((x - m) / s, lambda t: -t - mp.log(2)),
        [(0.25, 1, 2), (1, 1, 2), (40, 0, 1), (-1e4, 0, 3)],
    ),
    "Logistic": Distribution(
        lambda x, m, s: -mp.log(4 * s * mp.cosh((x - m) / s / 2) ** 2),
        lambda x, m, s: symmetric((x - m) / s, lambda t: -mp.log1p(mp.exp(t))),
        [(0.25, 1, 2), (1, 1, 2), (40, 0, 1), (-1e4, 0, 3)],
    ),
    "LogNormal": Distribution(
        lambda x, m, s: normal_density(mp.log(x), m, s) - mp.log(x),
        lambda x, m, s: normal_tails((mp.log(x) - m) / s),
        [(0.25, 1, 2), (1e-200, 0, 1), (1e6, 1, 2)],
    ),
    "Exponential": Distribution(
        lambda x, r: mp.log(r) - r * x,
        lambda x, r: hazard_tails(r * x),
        [(0.25, 2), (9e-5, 1), (1e-200, 1e-200), (20, 2), (1e5, 3)],
    ),
    "Gamma": Distribution(
        gamma_density,
        lambda x, a, r: gamma_tails(a, r * x),
        [
            (0.25, 3.5, 2),
            (2, 1, 0.5),
            (1e-250, 1e-3, 2),
            (1e-200, 1e-3, 1e-200),
            (1e-40, 2, 1),
            (1e-290, 1e10, 1),
            (5e3, 2, 3),
            (9, 16.5, 2),
            (250.5, 1e3, 4),
            (500_700, 1e6, 2),
        ],
        density_points=((3.3333334e14, 1e15, 3),),
    ),
    "InverseGamma": Distribution(
        lambda x, a, s: gamma_density(1 / x, a, s) - 2 * mp.log(x),
        lambda x, a, s: gamma_tails(a, s / x)[::-1],
        [(0.25, 3.5, 2), (1e-4, 2, 3), (1e100, 20, 1), (2, 1e4, 20_100)],
    ),
    "ChiSquared": Distribution(
        lambda x, nu: gamma_density(x, nu / 2, mp.mpf(0.5)),
        lambda x, nu: gamma_tails(nu / 2, x / 2),
        [(0.25, 3), (3e3, 1), (1e-50, 40), (10_100, 1e4)],
    ),
    "Weibull": Distribution(
        lambda x, k, s: mp.log(k / s) + (k - 1) * mp.log(x / s) - (x / s) ** k,
        lambda x, k, s: hazard_tails((x / s) ** k),
        [(0.25, 1.5, 2), (3, 1, 2), (1e-5, 100, 1), (50, 3, 2), (1e200, 1e-3, 1e-200)],
    ),
    "Beta": Distribution(
        lambda x, a, b: (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b),
        lambda x, a, b: beta_tails(a, b, x, 1 - x),
        [
            (0.25, 3.5, 2),
            (0.75, 1, 1),
            (1e-200, 1e-3, 2e-3),
            (1 - 2**-40, 30, 40),
            (0.251, 1e5, 3e5),
            (1e-9, 2.5, 1e12),
        ],
        density_points=((0.2500001, 1e13, 3e13),),
    ),
    "Uniform": Distribution(
        lambda _, a, b: -mp.log(b - a),
        lambda x, a, b: (mp.log((x - a) / (b - a)), mp.log((b - x) / (b - a))),
        [(0.25, -1, 2), (1e-20, 0, 3)],
    ),
    "Bernoulli": Distribution(
        lambda k, p: mp.log(p) if k else mp.log1p(-p),
        lambda _, p: (mp.log1p(-p), mp.log(p)),
        [(0, 0.25), (0, 1e-20)],
        whole=1,
        density_points=((1, 0.25), (1, 1e-300)),
    ),
    "BernoulliLogit": Distribution(
        lambda k, t: -mp.log1p(mp.exp(-t if k else t)),
        lambda _, t: (-mp.log1p(mp.exp(t)), -mp.log1p(mp.exp(-t))),
        [(0, 0.25), (0, -50), (0, 1e3)],
        whole=1,
        density_points=((1, 0.25), (1, -1e3)),
    ),
    "Binomial": Distribution(
        lambda k, n, p: log_choose(n, k) + k * mp.log(p) + (n - k) * mp.log1p(-p),
        lambda k, n, p: beta_tails(k + 1, n - k, p, 1 - p)[::-1],
        [
            (3, 10, 0.25),
            (0, 10, 1e-20),
            (39, 40, 0.125),
            (20, 1e4, 0.5),
            (250_400, 1e6, 0.25),
            (95, 1e12, 1e-10),
            (10, 1e15, 1e-12),
        ],
        whole=2,
        density_points=((10, 10, 0.75), (3e14 + 1e7, 1e15, 0.3)),
    ),
    "Poisson": Distribution(
        lambda k, r: k * mp.log(r) - r - mp.loggamma(k + 1),
        lambda k, r: gamma_tails(k + 1, r)[::-1],
        [(3, 2.5), (0, 1e-20), (16, 13), (5, 4e3), (900, 2), (1e6, 999_000)],
        whole=1,
        density_points=((1e15, 1e15 + 3e7), (1e9, 1.23e9)),
    ),
    "NegativeBinomial": Distribution(
        lambda k, r, p: log_choose(k + r - 1, k) + r * mp.log(p) + k * mp.log1p(-p),
        lambda k, r, p: beta_tails(r, k + 1, p, 1 - p),
        [
            (3, 2.5, 0.25),
            (0, 1e-3, 0.5),
            (5e3, 2, 0.5),
            (12, 1e10, 1 - 2**-30),
            (3e12, 4, 1e-12),
            (1e15, 4, 1e-12),
        ],
        whole=1,
    ),
}


def slope(f: Function, at: list[Number], i: int) -> Number:
    step = STEP * (abs(at[i]) or 1)
    ahead, behind = (f(*at[:i], at[i] + h, *at[i + 1 :]) for h in (step, -step))
    return (ahead - behind) / (2 * step)


def row(name: str, query: str, f: Function, point: tuple[float, ...]) -> str:
    at = [mp.mpf(x) for x in point]
    whole = DISTRIBUTIONS[name].whole
    slopes = [0 if i < whole else slope(f, at, i) for i in range(len(at))]
    inputs = " ".join(f"{float(x)!r}".removesuffix(".0") for x in point)
    numbers = [f"{float(f(*at)):.16g}", *(f"{float(s):.13g}" for s in slopes)]
    return f"{name} {query} {inputs} : {' '.join(numbers)}"


def rows(name: str) -> list[str]:
    law = DISTRIBUTIONS[name]
    lines = []
    for point in law.points:
        lines.append(row(name, "density", law.density, point))
        lines.append(row(name, "cdf", lambda *at: law.tails(*at)[0], point))
        lines.append(row(name, "survival", lambda *at: law.tails(*at)[1], point))
    return lines + [row(name, "density", law.density, x) for x in law.density_points]


def main() -> None:
    lines = [
        f"// Written by make_distribution_fixture.py, with mpmath {mp.__version__}."
    ]
    lines += [f'"{line}",' for name in DISTRIBUTIONS for line in rows(name)]
    Path(__file__).with_name("fixture.inc").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
