"""Compares traced ONNX models with onnxruntime at its default, full optimisation.

    ninja -C build bench/tapeflow-onnx-bench
    onnx_peer.py build/bench/tapeflow-onnx-bench MODEL.onnx... [--threads 1 2]

tests/models/check_onnx_models.py --keep FOLDER writes MiniLM and ResNet-18. The first
axis of an input is the batch if it is dynamic, and any other dynamic axis is a length.
The two sides take turns, and each has its least time of a call: processor time on one
thread, and elapsed time on more. Above a ratio of 1, tapeflow is the faster.
"""

import argparse
import itertools
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

SECONDS_PER_TURN = 0.1
# Idle threads spin for a while, and must not do so in the other side's turn.
SECONDS_BETWEEN_TURNS = 0.1


def inputs_for(session: Any, batch: int, length: int) -> dict[str, Any]:
    draw = np.random.default_rng(0)
    inputs = {}
    for spec in session.get_inputs():
        shape = [
            size if isinstance(size, int) else length if axis > 0 else batch
            for axis, size in enumerate(spec.shape)
        ]
        if spec.type == "tensor(float)":
            inputs[spec.name] = draw.normal(size=shape).astype("float32")
        elif spec.name == "input_ids":
            inputs[spec.name] = draw.integers(1000, size=shape)
        else:
            inputs[spec.name] = np.full(shape, int("mask" in spec.name))
    return inputs


def least_seconds(session: Any, inputs: Any, calls: int, threads: int) -> float:
    clock = time.thread_time if threads == 1 else time.perf_counter
    session.run(None, inputs)
    times = []
    for _ in range(calls):
        start = clock()
        session.run(None, inputs)
        times.append(clock() - start)
    return min(times)


def compare(options: argparse.Namespace, model: Path, threads: int, into: Path) -> None:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, settings)
    output = session.get_outputs()[0].name
    command = [options.program, model, str(threads)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as program:
        assert program.stdout is not None
        seen = set()
        for batch, length in itertools.product(options.batches, options.lengths):
            inputs = inputs_for(session, batch, length)
            shape = "x".join(map(str, next(iter(inputs.values())).shape))
            if shape in seen:
                continue
            seen.add(shape)
            np.savez(into / "in.npz", **inputs)
            theirs = [least_seconds(session, inputs, 1, threads)]
            ours = []
            calls = max(round(SECONDS_PER_TURN / theirs.pop()), 1)
            for _ in range(options.turns):
                time.sleep(SECONDS_BETWEEN_TURNS * (threads > 1))
                files = into / "in.npz", into / "out.npz"
                print(calls, *files, file=program.stdin, flush=True)
                ours.append(float(program.stdout.readline()))
                time.sleep(SECONDS_BETWEEN_TURNS * (threads > 1))
                theirs.append(least_seconds(session, inputs, calls, threads))
            expected = session.run([output], inputs)[0]
            error = np.abs(np.load(into / "out.npz")[output] - expected).max()
            print(
                f"{model.stem:16} {shape:>14} {threads:7} {1e3 * min(ours):11.2f}"
                f" {1e3 * min(theirs):14.2f} {min(theirs) / min(ours):6.2f}"
                f" {error:10.1e}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--lengths", nargs="+", type=int, default=[16, 64, 128, 256])
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    print(
        f"{'model':16} {'input':>14} threads tapeflow ms onnxruntime ms  ratio",
        "difference",
    )
    with tempfile.TemporaryDirectory() as scratch:
        for model, threads in itertools.product(options.models, options.threads):
            compare(options, model, threads, Path(scratch))


if __name__ == "__main__":
    main()
