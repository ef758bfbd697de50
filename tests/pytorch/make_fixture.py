"""Writes fixture.txt: what PyTorch gives for each case of torch_cases.py.

Run it with a Python that has PyTorch, after changing a case. After the first
line, the fixture has a line for each input and then one for each case:

    input NAME TENSOR
    case NAME COUNT INPUT_NAME... COUNT OUTPUT... COUNT GRADIENT...

A tensor is its dtype, rank, sizes and elements. There is a gradient for each
floating input. It is that of the sum of w * y over the floating outputs y, where
element i of w is cos(1 + i + 10 k) for output k.
"""

import inspect
from pathlib import Path

import torch
from torch import Tensor
from torch_cases import CASES, Case
from torch_inputs import make_inputs

FORMAT_VERSION = 1


def format_tensor(x: Tensor) -> str:
    dtype = str(x.dtype).removeprefix("torch.")
    elements = [repr(float(e)).removesuffix(".0") for e in x.detach().flatten()]
    return " ".join([dtype, str(x.dim()), *map(str, x.shape), *elements])


def format_list(words: list[str]) -> str:
    return " ".join([str(len(words)), *words])


def gradients(outputs: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    total = torch.zeros((), requires_grad=True)
    for k, y in enumerate(outputs):
        if y.is_floating_point():
            weights = torch.cos(1.0 + torch.arange(y.numel()) + 10 * k)
            total = total + (weights * y.flatten()).sum()
    if not inputs:
        return []
    return list(torch.autograd.grad(total, inputs, materialize_grads=True))


def format_case(name: str, case: Case, pool: dict[str, Tensor]) -> str:
    names = list(inspect.signature(case).parameters)
    inputs = [pool[n].clone() for n in names]
    floating = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    result = case(*inputs)
    outputs = [result] if isinstance(result, Tensor) else list(result)
    lists = [
        names,
        [format_tensor(y) for y in outputs],
        [format_tensor(dx) for dx in gradients(outputs, floating)],
    ]
    return " ".join(["case", name, *map(format_list, lists)])


def main() -> None:
    torch.set_default_dtype(torch.float64)
    pool = make_inputs()
    lines = [f"format {FORMAT_VERSION} pytorch {torch.__version__}"]
    lines += [f"input {name} {format_tensor(x)}" for name, x in pool.items()]
    lines += [format_case(name, case, pool) for name, case in CASES.items()]
    Path(__file__).with_name("fixture.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
