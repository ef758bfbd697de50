"""Random inputs, in NumPy, for the workloads that give all peers the same."""

from typing import Any

import numpy as np
import worker

generator = np.random.default_rng(0)


def normal32(*shape: int) -> Any:
    return generator.standard_normal(shape, np.float32)


def pairs() -> list[Any]:
    """The positions and the charges."""
    n = worker.PARTICLES
    return [3 * generator.standard_normal((n, 3)), generator.standard_normal(n)]


def gp() -> list[Any]:
    """The length scales, the amplitude, the noise, the points and their values."""
    n = worker.GP_POINTS
    theta = [np.array(value) for value in ([0.8, 1.0, 1.2], 1.0, 0.1)]
    return [*theta, generator.standard_normal((n, 3)), generator.standard_normal(n)]


def stencil() -> list[Any]:
    """The diffusivities and the field at the start."""
    shape = worker.GRID_SIDE, worker.GRID_SIDE
    return [0.5 + generator.random(shape), generator.random(shape)]


def decoder() -> list[Any]:
    """The words, the frequencies, the layers, the final norm and the output.

    A layer is a norm, the matrix of queries, keys and values, their projection,
    a norm, the gate beside the expansion, and the contraction.
    """

    def matrix(inputs: int, outputs: int) -> Any:
        return normal32(inputs, outputs) / inputs**0.5

    width, hidden, depth = worker.DECODER_WIDTH, worker.DECODER_HIDDEN, worker.DEPTH
    norm = np.ones(width, np.float32)
    layers = [
        [
            norm,
            matrix(width, width + 2 * worker.KEY_HEADS * depth),
            matrix(width, width),
            norm,
            matrix(width, 2 * hidden),
            matrix(hidden, width),
        ]
        for _ in range(worker.DECODER_LAYERS)
    ]
    frequencies = 1e-4 ** (np.arange(0, depth, 2, np.float32) / depth)
    words = normal32(worker.WORDS, width)
    return [words, frequencies, layers, norm, matrix(width, worker.WORDS)]


def caches(heads_first: bool) -> list[list[Any]]:
    """The keys and the values of each layer."""
    rows, heads = worker.CACHE_ROWS, worker.KEY_HEADS
    shape = (*((heads, rows) if heads_first else (rows, heads)), worker.DEPTH)
    return [[normal32(*shape), normal32(*shape)] for _ in range(worker.DECODER_LAYERS)]


def embedding() -> list[Any]:
    """The table, the rows of each bag, the weights and the labels."""
    return [
        0.05 * normal32(worker.TABLE_ROWS, worker.TABLE_WIDTH),
        generator.integers(worker.TABLE_ROWS, size=(worker.BAGS, worker.BAG_SIZE)),
        normal32(worker.TABLE_WIDTH),
        generator.integers(2, size=worker.BAGS).astype(np.float32),
    ]
