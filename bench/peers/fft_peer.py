"""Compares Fourier transforms with NumPy's.

    fft_peer.py BUILD/bench/tapeflow-fft-bench [--ops OP...] [--shapes SHAPE...]

A shape is a length, or OUTERxLENGTHxINNER with the middle axis transformed. Both sides
run on one core, case by case, and allocate their results. A cell has tapeflow's least
processor time in microseconds, and then NumPy's over that: above 1, tapeflow is the
faster.
"""

import argparse
import os
import subprocess
from functools import partial

import numpy as np
from lapack_peer import least_microseconds

OPS = ["fft", "ifft", "rfft", "irfft", "fft_of_reals"]
DTYPES = ["float32", "float64"]
SHAPES = [
    *(str(2**power) for power in range(8, 21)),
    *("1000", "44100", "65537", "1000003"),
    *("8192x8x1", "1024x256x1", "256x1024x1", "500x101x1"),
    *("1x1024x1024", "8x100x100", "1x44100x2"),
]


def numpy_microseconds(op: str, dtype: str, shape: list[int]) -> float:
    x = np.random.default_rng(0).normal(size=shape).astype(dtype)
    if op == "irfft":
        x = np.fft.rfft(x, axis=1)
    elif op in ("fft", "ifft"):
        x = x + 1j * x * x
    transform = getattr(np.fft, op.removesuffix("_of_reals"))
    return least_microseconds(partial(transform, x, shape[1], 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--ops", nargs="+", choices=OPS, default=OPS)
    parser.add_argument("--shapes", nargs="+", default=SHAPES)
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    for dtype in DTYPES:
        print(f"{dtype:12}", *(f"{op:>16}" for op in options.ops))
        for text in options.shapes:
            sizes = text.split("x") if "x" in text else ["1", text, "1"]
            print(f"{text:12}", end="")
            for op in options.ops:
                command = [options.program, op, dtype, *sizes]
                ours = float(subprocess.check_output(command))
                peer = numpy_microseconds(op, dtype, [int(size) for size in sizes])
                print(f"{ours:11.1f}{peer / ours:6.2f}", end="")
            print(flush=True)


if __name__ == "__main__":
    main()
