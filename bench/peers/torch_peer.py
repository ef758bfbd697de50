"""The workloads in PyTorch. The one argument is `eager` or `compile`."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch_arrays
import torch_networks
import worker
from torch import Tensor
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from worker import Mlp, Step, Variants

# Takes a function and returns it, compiled or as it is.
Compiler = Callable[[Any], Any]


def chain_step(compiler: Compiler, block_length: int) -> Step:
    """Compiles a block of links, since the whole chain would take minutes."""

    def block(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        for _ in range(block_length):
            x = torch.tanh(x * a + b) + x
        return x

    def chain(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        for _ in range(worker.CHAIN_LENGTH // block_length):
            x = compiled(x, a, b)
        return x.sum()

    compiled = compiler(block)
    x = torch.randn(worker.CHAIN_WIDTH)
    a = (worker.CHAIN_SCALE * torch.randn_like(x)).requires_grad_()
    b = (worker.CHAIN_SCALE * torch.randn_like(x)).requires_grad_()
    return lambda: torch.autograd.grad(chain(x, a, b), (a, b))


def mlp_problem(mlp: Mlp) -> tuple[list[Tensor], Tensor, Tensor]:
    parameters = []
    for inputs, outputs in mlp.layers:
        parameters += [torch.randn(inputs, outputs) / inputs**0.5, torch.zeros(outputs)]
    x = torch.randn(mlp.batch, mlp.widths[0])
    y = torch.randn(mlp.batch, mlp.widths[-1])
    return parameters, x, y.argmax(1) if mlp.is_classifier else y


def mlp_forward(mlp: Mlp, parameters: list[Tensor], x: Tensor) -> Tensor:
    for i in range(0, len(parameters), 2):
        x = torch.addmm(parameters[i + 1], x, parameters[i])
        if i + 2 < len(parameters):
            x = x.relu_() if mlp.is_classifier else x.tanh_()
    return x


def mlp_loss(mlp: Mlp, parameters: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
    x = mlp_forward(mlp, parameters, x)
    if mlp.is_classifier:
        return functional.cross_entropy(x, y)
    return functional.mse_loss(x, y)


def mlp_optimizer_step(mlp: Mlp, compiler: Compiler, **options: bool) -> Step:
    """The usual step: a loss, `backward`, and an optimizer from torch.optim."""
    parameters, x, y = mlp_problem(mlp)
    for parameter in parameters:
        parameter.requires_grad_()
    if mlp.is_classifier:
        optimizer = torch.optim.Adam(parameters, worker.ADAM_RATE, **options)
    else:
        optimizer = torch.optim.SGD(parameters, worker.SGD_RATE, **options)
    loss = compiler(partial(mlp_loss, mlp))

    def step() -> None:
        optimizer.zero_grad()
        loss(parameters, x, y).backward()
        optimizer.step()

    return step


def mlp_whole_step(mlp: Mlp, compiler: Compiler) -> Step:
    """The gradient and the update as one graph."""
    parameters, x, y = mlp_problem(mlp)
    moments = [(torch.zeros_like(p), torch.zeros_like(p)) for p in parameters]
    count = torch.zeros(())
    gradient = torch.func.grad(partial(mlp_loss, mlp))
    beta1, beta2 = worker.ADAM_BETAS

    def sgd(x: Tensor, y: Tensor) -> None:
        for p, g in zip(parameters, gradient(parameters, x, y), strict=True):
            p.sub_(worker.SGD_RATE * g)

    def adam(x: Tensor, y: Tensor) -> None:
        gradients = gradient(parameters, x, y)
        count.add_(1)
        rate = worker.ADAM_RATE / (1 - beta1**count)
        correction = 1 / (1 - beta2**count)
        for p, g, (m, v) in zip(parameters, gradients, moments, strict=True):
            m.copy_(beta1 * m + (1 - beta1) * g)
            v.copy_(beta2 * v + (1 - beta2) * g * g)
            p.sub_(rate * m / ((v * correction).sqrt() + worker.ADAM_EPSILON))

    return partial(compiler(adam if mlp.is_classifier else sgd), x, y)


def lstm_step(compiler: Compiler, hoist: bool, block_length: int) -> Step:
    """With `hoist`, the inputs of all steps are multiplied before the loop."""
    features, hidden = worker.LSTM_FEATURES, worker.LSTM_HIDDEN
    weights = torch.randn(features + hidden, 4 * hidden) / (features + hidden) ** 0.5
    parameters = (weights.requires_grad_(), torch.zeros(4 * hidden).requires_grad_())
    inputs = torch.randn(worker.LSTM_STEPS, worker.LSTM_BATCH, features)

    def block(xs: Sequence[Tensor], h: Tensor, c: Tensor, w: Tensor, b: Tensor) -> Any:
        states = []
        for x in xs:
            if hoist:
                gates = torch.addmm(x, h, w)
            else:
                gates = torch.addmm(b, torch.cat([x, h], 1), w)
            i, f, g, o = gates.chunk(4, 1)
            c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
            h = o.sigmoid() * c.tanh()
            states.append(h)
        return states, c

    compiled = compiler(block)

    def step() -> object:
        w, b = parameters
        xs = inputs
        if hoist:
            xs, w = inputs @ w[:features] + b, w[features:]
        xs = xs.unbind()
        h, c = (torch.zeros(worker.LSTM_BATCH, hidden) for _ in range(2))
        states: list[Tensor] = []
        for start in range(0, worker.LSTM_STEPS, block_length):
            new_states, c = compiled(xs[start : start + block_length], h, c, w, b)
            states += new_states
            h = states[-1]
        return torch.autograd.grad(torch.stack(states).square().mean(), parameters)

    return step


def monte_carlo_step(compiler: Compiler, loop: bool, whole: bool = False) -> Step:
    def price(option: list[Tensor], normals: Tensor) -> Tensor:
        spot, rate, volatility, strike, maturity = option
        dt = maturity / worker.PATH_STEPS
        drift, diffusion = (rate - 0.5 * volatility**2) * dt, volatility * dt.sqrt()
        if loop:
            level, total = spot, 0
            for z in normals.unbind():
                level = level * (drift + diffusion * z).exp()
                total = total + level
        else:
            total = spot * (drift + diffusion * normals).cumsum(0).exp().sum(0)
        payoff = (total / worker.PATH_STEPS - strike).relu()
        return (-rate * maturity).exp() * payoff.mean()

    compiled = compiler(price)
    option = [
        torch.tensor(value, dtype=torch.float64, requires_grad=True)
        for value in worker.OPTION
    ]
    normals = torch.randn(worker.PATH_STEPS, worker.PATHS, dtype=torch.float64)
    if whole:
        # Forward and backward as one graph, so that they can fuse.
        values = [value.detach() for value in option]
        return partial(compiler(torch.func.grad(price)), values, normals)
    return lambda: torch.autograd.grad(compiled(option, normals), option)


def pinn_problem() -> tuple[list[Tensor], Tensor, Tensor]:
    x, t = (torch.rand(worker.PINN.batch, 1) for _ in range(2))
    return mlp_problem(worker.PINN)[0], 2 * x - 1, t


def pinn_solution(parameters: list[Tensor], x: Tensor, t: Tensor) -> Tensor:
    return mlp_forward(worker.PINN, parameters, torch.cat([x, t], 1))


def pinn_loss(u: Tensor, u_t: Tensor, u_x: Tensor, u_xx: Tensor) -> Tensor:
    return (u_t + u * u_x - worker.VISCOSITY * u_xx).square().mean()


def pinn_autograd_step() -> Step:
    parameters, x, t = pinn_problem()
    for tensor in (*parameters, x, t):
        tensor.requires_grad_()
    slopes = partial(
        torch.autograd.grad, grad_outputs=torch.ones_like(x), create_graph=True
    )

    def step() -> object:
        u = pinn_solution(parameters, x, t)
        u_x, u_t = slopes(u, (x, t))
        (u_xx,) = slopes(u_x, x)
        return torch.autograd.grad(pinn_loss(u, u_t, u_x, u_xx), parameters)

    return step


def pinn_func_step(compiler: Compiler | None, forward: bool) -> Step:
    def loss(parameters: list[Tensor], x: Tensor, t: Tensor) -> Tensor:
        ones = torch.ones_like(x)
        solution = partial(pinn_solution, parameters)

        def first_order(x: Tensor) -> Any:
            if forward:
                return torch.func.jvp(lambda x: solution(x, t), (x,), (ones,))[::-1]
            u, pullback = torch.func.vjp(solution, x, t)
            u_x, u_t = pullback(ones)
            return u_x, (u, u_t)

        if forward:
            (u_x, u), (u_xx, _) = torch.func.jvp(first_order, (x,), (ones,))
            _, u_t = torch.func.jvp(partial(solution, x), (t,), (ones,))
        else:
            u_x, pullback, (u, u_t) = torch.func.vjp(first_order, x, has_aux=True)
            (u_xx,) = pullback(ones)
        return pinn_loss(u, u_t, u_x, u_xx)

    problem = pinn_problem()
    gradient = torch.func.grad(loss)
    if compiler:
        # Nested transforms compile reliably once they are a flat graph.
        flat = make_fx(gradient)(*problem)
        flat.graph.eliminate_dead_code()
        flat.recompile()
        gradient = compiler(flat)
    return partial(gradient, *problem)


def monte_carlo_variants(compiler: Compiler) -> Variants:
    return {
        "loop": partial(monte_carlo_step, compiler, loop=True),
        "cumsum": partial(monte_carlo_step, compiler, loop=False),
    }


def eager_workloads() -> dict[str, Variants]:
    def as_is(function: Any) -> Any:
        return function

    def mlp_variants(mlp: Mlp) -> Variants:
        return {
            "fused": partial(mlp_optimizer_step, mlp, as_is, fused=True),
            "foreach": partial(mlp_optimizer_step, mlp, as_is, foreach=True),
        }

    return {
        "chain": {"loop": partial(chain_step, as_is, worker.CHAIN_LENGTH)},
        "small_mlp": mlp_variants(worker.SMALL_MLP),
        "mlp": mlp_variants(worker.MLP),
        **torch_networks.workloads(as_is),
        **torch_arrays.workloads(as_is, compiles=False),
        "lstm": {
            "loop": partial(lstm_step, as_is, False, worker.LSTM_STEPS),
            "hoisted": partial(lstm_step, as_is, True, worker.LSTM_STEPS),
        },
        "monte_carlo": monte_carlo_variants(as_is),
        "pinn": {
            "reverse": pinn_autograd_step,
            "forward": partial(pinn_func_step, None, forward=True),
        },
    }


def compiled_workloads() -> dict[str, Variants]:
    compiler = partial(torch.compile, fullgraph=True, dynamic=False)

    def mlp_variants(mlp: Mlp) -> Variants:
        return {
            "loss only": partial(mlp_optimizer_step, mlp, compiler, fused=True),
            "whole step": partial(mlp_whole_step, mlp, compiler),
        }

    return {
        "chain": {"blocks of 25": partial(chain_step, compiler, 25)},
        "small_mlp": mlp_variants(worker.SMALL_MLP),
        "mlp": mlp_variants(worker.MLP),
        **torch_networks.workloads(compiler),
        **torch_arrays.workloads(compiler, compiles=True),
        "lstm": {
            "cell": partial(lstm_step, compiler, False, 1),
            "blocks of 4, hoisted": partial(lstm_step, compiler, True, 4),
        },
        "monte_carlo": {
            **monte_carlo_variants(compiler),
            "loop, whole step": partial(monte_carlo_step, compiler, True, whole=True),
        },
        "pinn": {
            "reverse": partial(pinn_func_step, compiler, forward=False),
            "forward": partial(pinn_func_step, compiler, forward=True),
        },
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(worker.num_threads())
    torch.set_flush_denormal(True)
    if sys.argv[1] == "compile" and not pick_vec_isa():
        print("warning: torch.compile cannot use SIMD here", file=sys.stderr)
    workloads = {"eager": eager_workloads, "compile": compiled_workloads}[sys.argv[1]]
    worker.serve(torch.__version__, workloads())
