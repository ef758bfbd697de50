"""Fixtures whose inputs follow from a formula, so that only results are kept.

After a first line that gives PyTorch's version, each has a name and numbers.
named_values.h reads them.
"""

import math
from pathlib import Path

import torch
from torch import Tensor


def wave(phase: float, *shape: int) -> Tensor:
    """Element i is cos(phase + i * i)."""
    i = torch.arange(math.prod(shape), dtype=torch.float64)
    return torch.cos(phase + i * i).reshape(shape)


def write(file: str, cases: dict[str, list[Tensor]]) -> None:
    lines = [f"pytorch {torch.__version__}"]
    for name, tensors in cases.items():
        numbers = [f"{float(e):.14g}" for x in tensors for e in x.detach().flatten()]
        lines.append(" ".join([name, *numbers]))
    Path(__file__).with_name(file).write_text("\n".join(lines) + "\n")
