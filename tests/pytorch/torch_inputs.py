"""The tensors that cases choose from, by the names of their parameters."""

import math
import random

import torch
from torch import Tensor


def make_inputs() -> dict[str, Tensor]:
    generator = random.Random(0)

    def draw(*shape: int, low: float = -2, high: float = 2) -> Tensor:
        count = math.prod(shape)
        elements = [round(generator.uniform(low, high), 4) for _ in range(count)]
        return torch.tensor(elements).reshape(shape)

    square = draw(2, 3, 3)
    return {
        # For elementwise ops, from near 0 out to the tails.
        "x": torch.tensor([-7.3, -2.6, -0.9, -0.02, 1e-3, 0.4, 1.3, 3.7, 8.2]),
        "positive": torch.tensor([1e-3, 0.05, 0.4, 0.97, 1.6, 2.9, 7.5, 13.2, 40.3]),
        "unit": torch.tensor([-0.999, -0.8, -0.3, -1e-3, 0.05, 0.45, 0.7, 0.98]),
        "chance": torch.tensor([1e-9, 1e-3, 0.02, 0.2, 0.49, 0.6, 0.9, 0.999]),
        "tails": torch.tensor([-30.0, -12.5, 12.5, 30.0]),
        "halves": torch.tensor([-2.5, -1.5, -0.5, 0.0, 0.5, 1.2, 1.5, 2.5, 2.7]),
        "unusual": torch.tensor([-math.inf, -1.0, -0.0, 2.0, math.inf, math.nan]),
        # These broadcast with each other.
        "a": draw(2, 3),
        "b": draw(3),
        "column": draw(2, 1),
        "base": draw(2, 3, low=0.2, high=3),
        "weights": draw(2, 3, low=0, high=1),
        "tied": torch.tensor([[1.0, 1.0, 0.0], [-1.0, 2.0, -1.0]]),
        "ties": torch.tensor([1.0, 2.0, 0.0]),
        "mask": torch.tensor([[True, False, True], [False, False, False]]),
        "flags": torch.tensor([True, True, False]),
        "whole": torch.tensor([[7, -7, 0], [-9, 4, 5]]),
        "divisors": torch.tensor([2, -3, 5]),
        # For ops on axes.
        "t": draw(2, 3, 2),
        "indices": torch.tensor([2, 0, -1, 1]),
        "distinct": torch.tensor([2, 0]),
        "lanes": torch.tensor([[2, 0], [1, 1]]),
        "update": draw(2, 2),
        "updates": draw(2, 4),
        # For linear algebra.
        "square": square,
        "definite": (square @ square.mT + torch.eye(3)).round(decimals=4),
        "tall": draw(4, 3),
        "wide": draw(3, 4),
        "rhs": draw(3, 2),
        "long_rhs": draw(4, 2),
        # A perceptron with 3 inputs, 4 hidden units and 3 classes.
        "w1": draw(3, 4),
        "b1": draw(4),
        "w2": draw(4, 3),
        "b2": draw(3),
    }
