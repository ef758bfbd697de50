"""Writes complex.txt: PyTorch's values and gradients of complex functions.

Each case is a function of two 3 x 3 matrices. Its numbers are the parts of the
result y, and of the gradients of the real part of the sum of w * y.
"""

from collections.abc import Callable

import torch
from named_values import wave, write
from torch import Tensor, linalg

Case = Callable[[Tensor, Tensor], Tensor]


def complex_wave(phase: float, *shape: int) -> Tensor:
    return torch.complex(wave(phase, *shape), wave(phase + 1.3, *shape))


def matrix_function(a: Tensor) -> Tensor:
    """It does not depend on the phases of the eigenvectors."""
    values, vectors = linalg.eigh((a + a.mH) / 2)
    return (vectors * values.exp()) @ vectors.mH


CASES: dict[str, Case] = {
    "arithmetic": lambda a, b: (a * b.conj() - 2j) / (a + b[0]),
    "powers": lambda a, b: a**b + a**3 + b.sqrt() * a.log(),
    "circular": lambda a, b: a.sin() * b.cos() + a.tan() * b.exp(),
    "inverses": lambda a, b: a.asin() * b.acosh() + a.atan() * b.atanh(),
    "polar": lambda a, b: torch.polar(a.abs(), b.angle()) + a.sgn() * b.imag,
    "reductions": lambda a, b: a.prod(0) + b.mean(1) * a.var(0, correction=0),
    "norms": lambda a, b: linalg.vector_norm(a, dim=0) + linalg.vector_norm(b, 3),
    "cumulative": lambda a, b: a.cumprod(1) + b.cumsum(0),
    "products": lambda a, b: a @ b.mT + torch.einsum("ii,jk->kj", a, b),
    "solve": lambda a, b: linalg.solve(a, b) + linalg.inv(b),
    "triangular": lambda a, b: linalg.solve_triangular(a.mT, b, upper=True),
    "least_squares": lambda a, b: linalg.lstsq(a[:, :2], b).solution,
    "cholesky": lambda a, b: linalg.cholesky(a @ a.mH) * b,
    "det": lambda a, b: linalg.det(a) * linalg.slogdet(b)[0] + linalg.slogdet(a)[1],
    "eigh": lambda a, b: matrix_function(a) @ b,
    "matrix_exp": lambda a, b: linalg.matrix_exp(a) @ b,
}


def numbers(case: Case) -> list[Tensor]:
    inputs = [complex_wave(phase, 3, 3).requires_grad_() for phase in (0.4, 2.9)]
    y = case(*inputs).to(torch.complex128)
    loss = (complex_wave(1, *y.shape) * y).sum().real
    results = [y, *torch.autograd.grad(loss, inputs)]
    return [torch.view_as_real(z.resolve_conj()) for z in results]


if __name__ == "__main__":
    write("complex.txt", {name: numbers(case) for name, case in CASES.items()})
