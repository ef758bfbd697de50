"""The workloads in PyTorch. The one argument is `eager` or `compile`."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import worker
from torch import Tensor
from torch.nn import functional
from worker import Mlp, Step, Variants

# Takes a function and returns it, compiled or as it is.
Compiler = Callable[[Any], Any]


def chain_step(compiler: Compiler) -> Step:
    def chain(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        for _ in range(worker.CHAIN_LENGTH):
            x = torch.tanh(x * a + b) + x
        return x.sum()

    compiled = compiler(chain)
    x = torch.randn(worker.CHAIN_WIDTH)
    a = (worker.CHAIN_SCALE * torch.randn_like(x)).requires_grad_()
    b = (worker.CHAIN_SCALE * torch.randn_like(x)).requires_grad_()
    return lambda: torch.autograd.grad(compiled(x, a, b), (a, b))


def mlp_problem(mlp: Mlp) -> tuple[list[Tensor], Tensor, Tensor]:
    parameters = []
    for inputs, outputs in mlp.layers:
        parameters += [torch.randn(inputs, outputs) / inputs**0.5, torch.zeros(outputs)]
    x = torch.randn(mlp.batch, mlp.widths[0])
    y = torch.randn(mlp.batch, mlp.widths[-1])
    return parameters, x, y.argmax(1) if mlp.is_classifier else y


def mlp_loss(mlp: Mlp, parameters: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
    for i in range(0, len(parameters), 2):
        x = torch.addmm(parameters[i + 1], x, parameters[i])
        if i + 2 < len(parameters):
            x = x.relu_() if mlp.is_classifier else x.tanh_()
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


def eager_workloads() -> dict[str, Variants]:
    def as_is(function: Any) -> Any:
        return function

    def mlp_variants(mlp: Mlp) -> Variants:
        return {
            "fused": partial(mlp_optimizer_step, mlp, as_is, fused=True),
            "foreach": partial(mlp_optimizer_step, mlp, as_is, foreach=True),
        }

    return {
        "chain": {"loop": partial(chain_step, as_is)},
        "small_mlp": mlp_variants(worker.SMALL_MLP),
        "mlp": mlp_variants(worker.MLP),
    }


def compiled_workloads() -> dict[str, Variants]:
    compiler = partial(torch.compile, fullgraph=True, dynamic=False)

    def mlp_variants(mlp: Mlp) -> Variants:
        return {
            "loss only": partial(mlp_optimizer_step, mlp, compiler, fused=True),
            "whole step": partial(mlp_whole_step, mlp, compiler),
        }

    return {
        "chain": {"unrolled": partial(chain_step, compiler)},
        "small_mlp": mlp_variants(worker.SMALL_MLP),
        "mlp": mlp_variants(worker.MLP),
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(worker.num_threads())
    torch.set_flush_denormal(True)
    workloads = {"eager": eager_workloads, "compile": compiled_workloads}[sys.argv[1]]
    worker.serve(torch.__version__, workloads())
