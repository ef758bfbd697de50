"""The PyTorch side of each case; cases.cc has the other.

The parameters of a case name its inputs, which are in torch_inputs.py.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, linalg, special
from torch.linalg import solve_triangular
from torch.nn import functional

Case = Callable[..., Tensor | Sequence[Tensor]]

cross_entropy = partial(functional.cross_entropy, reduction="none")
binary_cross_entropy = partial(
    functional.binary_cross_entropy_with_logits, reduction="none"
)


# PyTorch's ndtr and gelu add 1 to erf, which cancels in the lower tail: at -7.3
# they are off by 7e-6 of the value.
def normal_cdf(x: Tensor) -> Tensor:
    return torch.erfc(-x / math.sqrt(2)) / 2


# PyTorch's trigamma, which is also the gradient of its digamma, is off by 2e-10
# of the value at 0.4. Its series is accurate further right, so start from there.
def polygamma(n: int, x: Tensor) -> Tensor:
    steps = 40
    terms = (x[:, None] + torch.arange(steps)) ** -(n + 1)
    return (x + steps).polygamma(n) - (-1) ** n * math.factorial(n) * terms.sum(1)


# The signs of a factorisation's vectors are a convention. These functions of the
# factors do not depend on them, and still determine the factors up to them.
def qr_invariants(a: Tensor) -> list[Tensor]:
    q, r = linalg.qr(a)
    diagonal = r.diagonal()
    return [q * diagonal, r * diagonal[:, None]]


def eigh_invariants(a: Tensor) -> list[Tensor]:
    values, vectors = linalg.eigh(a)
    return [values, vectors * vectors[..., :1, :]]


def svd_invariants(a: Tensor) -> list[Tensor]:
    u, s, vt = linalg.svd(a, full_matrices=False)
    return [u * u[:1], s, vt.T * u[:1]]


def mlp_loss(*inputs: Tensor) -> Tensor:
    w1, b1, w2, b2, examples, labels = inputs
    return cross_entropy((examples @ w1 + b1).tanh() @ w2 + b2, labels).mean()


def mlp_gradient(*inputs: Tensor) -> list[Tensor]:
    return list(torch.autograd.grad(mlp_loss(*inputs), inputs[:4], create_graph=True))


CASES: dict[str, Case] = {
    # Creation.
    "Zeros": lambda: torch.zeros(2, 3),
    "Ones": lambda: torch.ones(2),
    "Full": lambda: torch.full((2, 1), 0.3),
    "ZerosLike": lambda a: torch.zeros_like(a),
    "OnesLike": lambda a: torch.ones_like(a),
    "Arange": lambda: torch.arange(7, -2, -3),
    "Arange.floating": lambda: torch.arange(0.5, 2, 0.4),
    "Eye": lambda: torch.eye(3),
    # Arithmetic.
    "Neg": lambda x: -x,
    "Add": lambda a, b: a + b,
    "Sub": lambda column, b: column - b,
    "Mul": lambda a, column: a * column,
    "ChainMul": lambda a, b: a * b,
    "Div": lambda a, b: a / b,
    "Square": lambda x: x.square(),
    "Sqrt": lambda positive: positive.sqrt(),
    "Rsqrt": lambda positive: positive.rsqrt(),
    "Cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "Reciprocal": lambda x: x.reciprocal(),
    "Pow": lambda base, b: base**b,
    "Pow.whole": lambda x: x**3,
    "Pow.number": lambda x: 1.7**x,
    "Hypot": lambda a, b: a.hypot(b),
    "Fma": lambda a, b, column: column.addcmul(a, b),
    "Ldexp": lambda a, divisors: a * 2.0 ** divisors.double(),
    "CopySign": lambda a, b: a.copysign(b),
    # Elementary functions.
    "Exp": lambda x: x.exp(),
    "Exp2": lambda x: x.exp2(),
    "Expm1": lambda x: x.expm1(),
    "Log": lambda positive: positive.log(),
    "Log2": lambda positive: positive.log2(),
    "Log10": lambda positive: positive.log10(),
    "Log1p": lambda unit: unit.log1p(),
    "LogAddExp": lambda a, b: a.logaddexp(b),
    "Sin": lambda x: x.sin(),
    "Cos": lambda x: x.cos(),
    "Tan": lambda x: x.tan(),
    "Asin": lambda unit: unit.asin(),
    "Acos": lambda unit: unit.acos(),
    "Atan": lambda x: x.atan(),
    "Atan2": lambda a, b: a.atan2(b),
    "Sinh": lambda x: x.sinh(),
    "Cosh": lambda x: x.cosh(),
    "Tanh": lambda x: x.tanh(),
    "Asinh": lambda x: x.asinh(),
    "Acosh": lambda positive: (positive + 1).acosh(),
    "Atanh": lambda unit: unit.atanh(),
    # Special functions.
    "Erf": lambda x: x.erf(),
    "Erfc": lambda x: x.erfc(),
    "NormalCdf": lambda halves: special.ndtr(halves),
    "NormalCdf.tails": lambda tails: normal_cdf(tails),
    "LogNormalCdf": lambda x: special.log_ndtr(x),
    "LogNormalCdf.tails": lambda tails: special.log_ndtr(tails),
    "InverseNormalCdf": lambda chance: special.ndtri(chance),
    "Tgamma": lambda positive: positive.lgamma().exp(),
    "Lgamma": lambda x: x.lgamma(),
    "Digamma": lambda x: polygamma(0, x),
    "Polygamma.1": lambda x: polygamma(1, x),
    "Polygamma.3": lambda positive: positive.polygamma(3),
    "Sinc": lambda x: x.sinc(),
    # Activations.
    "Sigmoid": lambda x: x.sigmoid(),
    "LogSigmoid": lambda x: functional.logsigmoid(x),
    "Softplus": lambda x: functional.softplus(x),
    "Softplus.tails": lambda tails: functional.softplus(tails, threshold=100),
    "Relu": lambda halves: halves.relu(),
    "LeakyRelu": lambda halves: functional.leaky_relu(halves),
    "LeakyRelu.learned": lambda a, b: functional.prelu(a, b),
    "Gelu": lambda halves: functional.gelu(halves),
    "Gelu.tails": lambda x: x * normal_cdf(x),
    "Gelu.approximate": lambda halves: functional.gelu(halves, approximate="tanh"),
    "Silu": lambda x: functional.silu(x),
    # Kinks, ties and steps.
    "Sign": lambda halves: halves.sign(),
    "Abs": lambda halves: halves.abs(),
    "Maximum": lambda tied, ties: tied.maximum(ties),
    "Minimum": lambda tied, ties: tied.minimum(ties),
    "Fmax": lambda a, b: a.fmax(b),
    "Fmin": lambda a, b: a.fmin(b),
    "Fdim": lambda a, b: (a - b).relu(),
    "Clamp": lambda halves: halves.clamp(-0.5, 1.5),
    "Clamp.tensors": lambda a, b, base: a.clamp(b, base),
    "Floor": lambda halves: halves.floor(),
    "Ceil": lambda halves: halves.ceil(),
    "Trunc": lambda halves: halves.trunc(),
    "Round": lambda halves: halves.round(),
    "RoundHalfAway": lambda halves: (halves + halves.sign() / 2).trunc(),
    "FloorDiv": lambda a, b: a.div(b, rounding_mode="floor"),
    "FloorDiv.whole": lambda whole, divisors: whole // divisors,
    "Mod": lambda a, b: a.remainder(b),
    "Mod.whole": lambda whole, divisors: whole % divisors,
    "Fmod": lambda a, b: a.fmod(b),
    "Remainder": lambda a, b: a - b * (a / b).round(),
    # Logic and dtypes.
    "Equal": lambda tied, ties: tied == ties,
    "NotEqual": lambda tied, ties: tied != ties,
    "Less": lambda tied, ties: tied < ties,
    "LessEqual": lambda tied, ties: tied <= ties,
    "Greater": lambda tied, ties: tied > ties,
    "GreaterEqual": lambda tied, ties: tied >= ties,
    "IsNan": lambda unusual: unusual.isnan(),
    "IsInf": lambda unusual: unusual.isinf(),
    "IsFinite": lambda unusual: unusual.isfinite(),
    "SignBit": lambda unusual: unusual.signbit(),
    "LogicalAnd": lambda mask, flags: mask & flags,
    "LogicalOr": lambda mask, flags: mask.logical_or(flags),
    "LogicalXor": lambda mask, flags: mask ^ flags,
    "LogicalNot": lambda mask: ~mask,
    "Where": lambda mask, a, b: a.where(mask, b),
    "Cast.whole": lambda x: x.long(),
    "Cast.floating": lambda whole: whole.double(),
    "StopGradient": lambda a: a * a.detach(),
    # Reductions and scans.
    "Sum": lambda t: t.sum(),
    "Sum.axes": lambda t: t.sum((0, 2), keepdim=True),
    "Prod": lambda t: t.prod(1),
    "Prod.zero": lambda tied: tied.prod(),
    "Mean": lambda t: t.mean((0, -1)),
    "Max": lambda tied: tied.amax(1),
    "Min": lambda tied: tied.amin(),
    "ArgMax": lambda tied: tied.argmax(-1),
    "ArgMin": lambda t: t.argmin(1),
    "Any": lambda mask: mask.any(1),
    "All": lambda tied: tied.all(0),
    "LogSumExp": lambda t: t.logsumexp((0, 1)),
    "Variance": lambda t: t.var(1, correction=0),
    "StdDev": lambda t: t.std((0, 2)),
    "Norm": lambda t: linalg.vector_norm(t, dim=1),
    "Norm.0": lambda tied: linalg.vector_norm(tied, 0),
    "Norm.1": lambda tied: linalg.vector_norm(tied, 1),
    "Norm.3": lambda a: linalg.vector_norm(a, 3, 1),
    "Norm.negative": lambda a: linalg.vector_norm(a, -1.5, 1),
    "Norm.largest": lambda tied: linalg.vector_norm(tied, math.inf, 1),
    "Norm.smallest": lambda a: linalg.vector_norm(a, -math.inf, 1),
    "SquaredNorm": lambda a: a.square().sum(),
    "CumSum": lambda t: t.cumsum(1),
    "CumSum.reverse": lambda a: a.flip(1).cumsum(1).flip(1),
    "CumProd": lambda t: t.cumprod(1),
    "CumProd.zero": lambda halves: halves.cumprod(0),
    "Sort": lambda tied: tied.sort(stable=True).values,
    "Sort.descending": lambda t: t.sort(1, descending=True).values,
    "ArgSort": lambda tied: tied.argsort(stable=True),
    "TopK": lambda t: t.topk(2, 1),
    # Softmax and losses.
    "Softmax": lambda t: t.softmax(1),
    "LogSoftmax": lambda x: x.log_softmax(-1),
    "SoftmaxCrossEntropy.labels": lambda a, distinct: cross_entropy(a, distinct),
    "SoftmaxCrossEntropy.weights": lambda a, weights: cross_entropy(a, weights),
    "SigmoidCrossEntropy": lambda a, weights: binary_cross_entropy(a, weights),
    "Huber": lambda a, base: functional.huber_loss(a, base, "none", 1.5),
    # Shapes.
    "Reshape": lambda t: t.reshape(3, -1),
    "Transpose": lambda a: a.T,
    "Transpose.permutation": lambda t: t.permute(1, 2, 0),
    "MoveAxis": lambda t: t.movedim(0, -1),
    "SwapAxes": lambda t: t.swapaxes(0, 1),
    "BroadcastTo": lambda column: column.broadcast_to(2, 2, 3),
    "Squeeze": lambda column: column.squeeze(),
    "ExpandDims": lambda a: a.unsqueeze(-2),
    "Slice": lambda x: x[1:-1:3],
    "StridedSlice": lambda t: t[1:2, 0:9:2],
    "Concat": lambda a, column: torch.cat([a, column], 1),
    "Stack": lambda a, base: torch.stack([a, base], -1),
    "Unstack": lambda a: a.unbind(1),
    "Split": lambda x: x.chunk(3),
    "Split.sizes": lambda a: a.split([2, 1], 1),
    "Tile": lambda column: column.tile(2, 1, 3),
    "Pad": lambda a: functional.pad(a, (0, 2, 1, 0), value=0.5),
    "Pad.edge": lambda a: functional.pad(a, (1, 2), "replicate"),
    "Pad.reflect": lambda a: functional.pad(a, (1, 2), "reflect"),
    "Pad.wrap": lambda a: functional.pad(a, (1, 2), "circular"),
    "Flip": lambda t: t.flip(0, 1),
    "Roll": lambda a: a.roll(-4, 1),
    "Diagonal": lambda wide: wide.diagonal(1),
    "Diag": lambda update: update.diag_embed(-1),
    "Tril": lambda wide: wide.tril(1),
    "Triu": lambda tall: tall.triu(),
    # Indexing.
    "Gather": lambda a, indices: a[:, indices],
    "TakeAlongAxis": lambda a, lanes: a.take_along_dim(lanes, 1),
    "ScatterAdd": lambda a, indices, updates: a.index_add(1, indices % 3, updates),
    "Scatter": lambda a, distinct, update: a.index_copy(1, distinct, update),
    "OneHot": lambda lanes: functional.one_hot(lanes, 3),
    # Products.
    "MatMul": lambda a, wide: a @ wide,
    "MatMul.batch": lambda square, t: square @ t,
    "MatMul.vector": lambda b, square: b @ square,
    "MatMul.transposed": lambda rhs, tall: rhs.T @ tall.T,
    "ChainMatMul": lambda a, rhs: a @ rhs,
    "MatrixTrace": lambda wide: wide.trace(),
    "Dot": lambda a, b: linalg.vecdot(a, b),
    "Outer": lambda b, b1: b.outer(b1),
    "Einsum": lambda t, square, b: torch.einsum("bij,bik,k->jb", t, square, b),
    "Einsum.diagonal": lambda square: torch.einsum("...ii->...i", square),
    "Einsum.implicit": lambda a, tall: torch.einsum("kj,ij", a, tall),
    # Linear algebra.
    "Solve": lambda square, rhs: linalg.solve(square, rhs),
    "Solve.vector": lambda square, b: linalg.solve(square, b),
    "TriangularSolve": lambda square, rhs: solve_triangular(square, rhs, upper=False),
    "TriangularSolve.transposed": lambda square, rhs: solve_triangular(
        square.mT, rhs, upper=False
    ),
    "TriangularSolve.unit": lambda square, rhs: solve_triangular(
        square, rhs, upper=True, unitriangular=True
    ),
    "LeastSquares.tall": lambda tall, long_rhs: linalg.lstsq(tall, long_rhs).solution,
    "LeastSquares.wide": lambda wide, rhs: linalg.lstsq(wide, rhs).solution,
    "Inverse": lambda square: linalg.inv(square),
    "Det": lambda square: linalg.det(square),
    "LogDet": lambda square: linalg.slogdet(square),
    "Cholesky": lambda definite: linalg.cholesky(definite),
    "Qr.tall": lambda tall: qr_invariants(tall),
    "Qr.wide": lambda wide: qr_invariants(wide),
    "Eigh": lambda definite: eigh_invariants(definite),
    "Svd.tall": lambda tall: svd_invariants(tall),
    "Svd.wide": lambda wide: svd_invariants(wide),
    "MatrixExp": lambda square: linalg.matrix_exp(square),
    "MatrixExp.large": lambda square: linalg.matrix_exp(5 * square),
    # A perceptron. The gradient of its gradient is a Hessian-vector product.
    "Mlp": lambda w1, b1, w2, b2, a, distinct: mlp_loss(w1, b1, w2, b2, a, distinct),
    "Mlp.gradient": lambda w1, b1, w2, b2, a, distinct: mlp_gradient(
        w1, b1, w2, b2, a, distinct
    ),
}
