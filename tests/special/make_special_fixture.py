"""Writes the special functions' values and derivatives, by mpmath.

    python3 tests/special/make_special_fixture.py > tests/special/fixture.txt
    python3 tests/special/make_special_fixture.py --points 1000 --all-forms > large.txt

A line has a function's name, its arguments, its value, its gradient, and the upper
triangle of its Hessian by rows. A derivative too small to resolve is "nan".
"""

import argparse
import math
import random
from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import mpmath as mp

DIGITS = 90
STEP = 1e-22  # Of the central differences, relative to the argument.
LIMITS = {"maxterms": 10**6, "maxprec": 10**5}

Number = Any  # One of mpmath's.
# Each form of a function, as a constant plus a part that varies. That keeps the
# derivatives of a probability near 1.
Forms = dict[str, tuple[int, Number]]


def log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def short(x: float, digits: int = 4) -> float:
    return float(f"{x:.{digits}g}")


def draw_shape(rng: random.Random) -> float:
    """A parameter of the gamma or beta distribution."""
    low, high = rng.choice([(1e-12, 1), (0.1, 10), (1, 300), (100, 1e9)])
    shape = short(log_uniform(rng, low, high))
    return float(math.ceil(shape)) if rng.random() < 0.3 else shape


def draw_deviations(rng: random.Random) -> float:
    return rng.choice([-1, 1]) * rng.uniform(0, rng.choice([1, 5, 37]))


def draw_gamma(rng: random.Random) -> list[float]:
    a = draw_shape(rng)
    x = a + draw_deviations(rng) * math.sqrt(a)
    if x > 0 and rng.random() < 0.7:
        return [a, short(x, 7)]
    low, high = rng.choice([(1e-100, 1), (1e-3, 800), (0.5, 5), (100, 1e10)])
    return [a, short(log_uniform(rng, low, high))]


def draw_beta(rng: random.Random) -> list[float]:
    a, b = draw_shape(rng), draw_shape(rng)
    deviation = math.sqrt(a * b / (a + b + 1)) / (a + b)
    x = short(a / (a + b) + draw_deviations(rng) * deviation, 12)
    if 0 < x < 1 and rng.random() < 0.7:
        return [a, b, x]
    near_0 = short(log_uniform(rng, rng.choice([1e-100, 1e-10, 0.01]), 0.9))
    near_1 = short(1 - short(log_uniform(rng, rng.choice([1e-12, 0.01]), 0.9)), 15)
    return [a, b, rng.choice([near_0, near_1])]


def draw_bessel(rng: random.Random) -> list[float]:
    order = short(log_uniform(rng, 0.05, rng.choice([3, 60, 2000])))
    whole = math.floor(order)
    nearly = whole + rng.choice([-1, 1]) * short(log_uniform(rng, 1e-12, 1e-2), 1)
    order = rng.choice([order, order, whole, whole + 0.5, nearly])
    turning = abs(order) + rng.uniform(-14, 14) * abs(order) ** (1 / 3)
    low, high = rng.choice([(1e-60, 1), (1e-3, 2), (1, 40), (10, 700), (100, 1e12)])
    x = turning if turning > 0 and rng.random() < 0.4 else log_uniform(rng, low, high)
    if order > 100 and order < x / 3 < order**2:
        x = turning  # Here mpmath would take minutes.
    return [float(-order if rng.random() < 0.25 else order), short(x)]


def draw_erfcx(rng: random.Random) -> list[float]:
    x = rng.choice([rng.uniform(-26, 30), rng.uniform(-1, 7), log_uniform(rng, 1, 1e9)])
    return [short(x)]


def draw_inverse_erf(rng: random.Random) -> list[float]:
    near_1 = short(1 - short(log_uniform(rng, 1e-15, 0.5), 2), 16)
    size = rng.choice([short(rng.random()), short(log_uniform(rng, 1e-9, 1)), near_1])
    return [rng.choice([-1, 1]) * size]


def sides(tail: Number, is_upper: bool, lower: str, upper: str) -> Forms:
    near, far = (upper, lower) if is_upper else (lower, upper)
    return {
        near: (0, tail),
        far: (1, -tail),
        f"Log{near}": (0, mp.log(tail)),
        f"Log{far}": (0, mp.log1p(-tail)),
    }


def continued_fraction(level: Callable[[int], tuple[Number, Number]]) -> Number:
    """a₀ / (b₀ + a₁ / (b₁ + ...)), summed from the far end until it settles."""
    depth, last = 64, mp.inf
    while True:
        value = mp.mpf(0)
        for n in range(depth, -1, -1):
            numerator, denominator = level(n)
            value = numerator / (denominator + value)
        if abs(value - last) < abs(value) * mp.mpf(10) ** (12 - DIGITS):
            return value
        depth, last = 2 * depth, value


def gamma(a: Number, x: Number) -> Forms:
    front = mp.exp(a * mp.log(x) - x - mp.loggamma(a))
    # The point of parting is irrational, so no difference straddles it.
    is_upper = x > a + mp.e * (3 + mp.sqrt(a))
    if not is_upper:
        tail = front / a * mp.hyp1f1(1, a + 1, x, force_series=True, **LIMITS)
    elif a < 300:
        tail = mp.gammainc(a, x, mp.inf, regularized=True)
    else:  # mpmath's own does not converge.
        tail = front * continued_fraction(
            lambda n: (n * (a - n) if n else 1, x - a + 2 * n + 1)
        )
    return sides(tail, is_upper, "GammaP", "GammaQ")


def beta(a: Number, b: Number, x: Number) -> Forms:
    is_upper = x > (a + mp.sqrt(2)) / (a + b + mp.e)
    if is_upper:
        a, b, x = b, a, mp.fsub(1, x, exact=True)

    def level(n: int) -> tuple[Number, Number]:
        m = n // 2
        top = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
        return top * x / ((a + n - 1) * (a + n)) if n else 1, 1

    if max(a, b) < 300 and x < 0.8:
        tail = mp.betainc(a, b, 0, x, regularized=True)
    else:  # mpmath's own is too slow.
        front = mp.exp(a * mp.log(x) + b * mp.log1p(-x)) / (a * mp.beta(a, b))
        tail = front * continued_fraction(level)
    forms = sides(tail, is_upper, "BetaInc", "")
    return {name: forms[name] for name in ("BetaInc", "LogBetaInc")}


def modified(letter: str, y: Number, scale: Number) -> Forms:
    forms = {f"Bessel{letter}": (0, y), f"ScaledBessel{letter}": (0, y * scale)}
    return forms | ({f"LogBessel{letter}": (0, mp.log(y))} if y > 0 else {})


def bessel_i(order: Number, x: Number) -> Forms:
    order = abs(order) if mp.isint(order) else order
    return modified("I", mp.besseli(order, x, **LIMITS), mp.exp(-x))


def bessel_k(order: Number, x: Number) -> Forms:
    if x > 200 + 3 * abs(order):
        return modified("K", mp.besselk(order, x), mp.exp(x))
    # Here mpmath's own is slow to give up its asymptotic series.
    with mp.extradps(int(x) + 2 * DIGITS):
        order += mp.mpf(10) ** -DIGITS
        gap = mp.besseli(-order, x, **LIMITS) - mp.besseli(order, x, **LIMITS)
        return modified("K", mp.pi / 2 * gap / mp.sinpi(order), mp.exp(x))


def only(name: str, function: Callable[..., Number]) -> Callable[..., Forms]:
    return lambda *x: {name: (0, function(*x))}


class Family(NamedTuple):
    draw: Callable[[random.Random], list[float]]
    forms: Callable[..., Forms]
    share: float = 1  # Of the number of points.


FAMILIES = {
    "gamma": Family(draw_gamma, gamma, 1.5),
    "beta": Family(draw_beta, beta),
    "log_beta": Family(
        lambda rng: [draw_shape(rng), draw_shape(rng)],
        only("Lbeta", lambda a, b: mp.log(mp.beta(a, b))),
        0.4,
    ),
    "i": Family(draw_bessel, bessel_i, 1.2),
    "k": Family(draw_bessel, bessel_k),
    "j": Family(draw_bessel, only("BesselJ", lambda *x: mp.besselj(*x, **LIMITS))),
    "y": Family(draw_bessel, only("BesselY", lambda *x: mp.bessely(*x, **LIMITS))),
    "erfcx": Family(
        draw_erfcx, only("Erfcx", lambda x: mp.exp(x * x) * mp.erfc(x)), 0.3
    ),
    "inverse_erf": Family(draw_inverse_erf, only("InverseErf", mp.erfinv), 0.3),
}


def text(x: Number, digits: int) -> str:
    return f"{float(x):.{digits}g}"


def lines(family: Family, point: list[float]) -> Iterator[str]:
    """One for each form that is within the range of a double."""
    # An order is moved by a fixed step, since it may be 0.
    steps = [mp.mpf(STEP) * abs(x) for x in point]
    if family.draw is draw_bessel:
        steps = [mp.mpf(STEP), min(steps[1], mp.mpf(STEP) * 1e6)]
    known: dict[tuple[int, ...], Forms] = {}

    def at(name: str, sign: int, *axes: int) -> Number:
        shift = tuple(sign * (i in axes) for i in range(len(point)))
        if shift not in known:
            moved = zip(point, shift, steps, strict=True)
            known[shift] = family.forms(*(x + n * step for x, n, step in moved))
        return known[shift].get(name, (0, mp.nan))[1]

    def bend(name: str, *axes: int) -> Number:
        return at(name, 1, *axes) + at(name, -1, *axes) - 2 * at(name, 0)

    at("", 0)
    for name, (constant, y) in known[(0,) * len(point)].items():
        if not 1e-300 < abs(constant + y) < 1e300:
            continue
        differences = [
            (at(name, 1, i) - at(name, -1, i), 2 * step, 15)
            for i, step in enumerate(steps)
        ]
        for i, j in combinations_with_replacement(range(len(point)), 2):
            mixed = (bend(name, i, j) - bend(name, i) - bend(name, j)) / 2
            differences += [
                (bend(name, i) if i == j else mixed, steps[i] * steps[j], 12)
            ]
        # Near a negative whole order, log I bends within one step.
        is_log = name.startswith("LogBessel")
        if is_log and not abs(differences[0][0]) < 1e-9:
            continue
        noise = max(abs(y), is_log) * mp.mpf(10) ** (24 - DIGITS)
        derivatives = [
            text(rise / run if abs(rise) > noise else mp.nan, digits)
            for rise, run, digits in differences
        ]
        arguments = [repr(x).removesuffix(".0") for x in point]
        yield " ".join([name, *arguments, text(constant + y, 17), *derivatives])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=56, help="for each family")
    parser.add_argument("--all-forms", action="store_true", help="not one at a point")
    parser.add_argument("--families", nargs="*", choices=FAMILIES, default=FAMILIES)
    options = parser.parse_args()
    mp.mp.dps = DIGITS
    for name in options.families:
        family = FAMILIES[name]
        for index in range(round(options.points * family.share)):
            rng = random.Random(f"{name} {index}")
            found = list(lines(family, family.draw(rng)))
            rng.shuffle(found)
            for line in found if options.all_forms else found[:1]:
                print(line, flush=True)


if __name__ == "__main__":
    main()
