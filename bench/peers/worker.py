"""What the Python peers share: the workloads' sizes, and answering compare.py.

A peer stays alive through a comparison, so that it compiles each step once. It
reads a request and writes a reply, each a line of JSON.
"""

import functools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

Step = Callable[[], object]
# Builders of steps, by the name of the variant.
Variants = Mapping[str, Callable[[], Step]]

# Processor time leaves out the turns of other programs on a busy machine.
clock = time.process_time if os.getenv("PEER_CLOCK") == "cpu" else time.perf_counter

CHAIN_WIDTH = 8
CHAIN_LENGTH = 250
CHAIN_SCALE = 0.05
LSTM_STEPS, LSTM_BATCH, LSTM_FEATURES, LSTM_HIDDEN = 64, 16, 32, 128
PATH_STEPS, PATHS = 16, 100_000
# Spot, rate, volatility, strike and maturity.
OPTION = (100.0, 0.05, 0.2, 100.0, 1.0)
VISCOSITY = 0.01
CNN_BATCH, CNN_SIDE, CNN_CLASSES = 64, 28, 10
CNN_CONVOLUTIONS = ((1, 32), (32, 64))
CNN_DENSE = ((7 * 7 * 64, 128), (128, CNN_CLASSES))
VOCABULARY, SEQUENCE, TEXT_BATCH = 256, 128, 16
WIDTH, HEADS, FEED_FORWARD, BLOCKS = 128, 4, 512, 2
NORM_EPSILON = 1e-5
# A block's dense layers: queries, keys and values; their mix; the feed-forward.
BLOCK_DENSE = (
    (WIDTH, 3 * WIDTH),
    (WIDTH, WIDTH),
    (WIDTH, FEED_FORWARD),
    (FEED_FORWARD, WIDTH),
)
PARTICLES = 311
GP_POINTS = 500
GRID_SIDE, GRID_STEPS = 128, 200
DECODER_LAYERS, DECODER_WIDTH, DECODER_HIDDEN, WORDS = 3, 288, 768, 4000
QUERY_HEADS, KEY_HEADS, DEPTH = 6, 2, 48
# Where the keys and the values start, among a token's heads.
HEAD_BOUNDS = (QUERY_HEADS, QUERY_HEADS + KEY_HEADS)
CACHE_ROWS, POSITION = 1024, 700
TABLE_ROWS, TABLE_WIDTH, BAGS, BAG_SIZE = 200_000, 64, 512, 8
TABLE_RATE = 0.1
SGD_RATE = 0.01
ADAM_RATE = 1e-3
ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8


@dataclass(frozen=True)
class Mlp:
    """A classifier has ReLU, cross-entropy and Adam; else tanh, MSE and SGD."""

    widths: tuple[int, ...]
    batch: int
    is_classifier: bool

    @property
    def layers(self) -> list[tuple[int, int]]:
        return list(pairwise(self.widths))


SMALL_MLP = Mlp((16, 64, 64, 1), batch=32, is_classifier=False)
MLP = Mlp((784, 256, 128, 10), batch=128, is_classifier=True)
PINN = Mlp((2, 64, 64, 64, 1), batch=1024, is_classifier=False)


def num_threads() -> int:
    return int(os.environ["OMP_NUM_THREADS"])


def time_call(step: Step) -> float:
    start = clock()
    step()
    return clock() - start


def median_over(step: Step, budget: float) -> float:
    times: list[float] = []
    while budget > 0 or len(times) < 3:
        times.append(time_call(step))
        budget -= times[-1]
    return statistics.median(times)


def peak_mb() -> float:
    """The most resident memory that this process has had."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def serve(version: str, workloads: Mapping[str, Variants]) -> None:
    """Lists the variants, then times them on request until its input ends."""
    # A framework may print; only replies go to the real standard output.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    @functools.cache
    def prepare(workload: str, variant: str) -> tuple[Step, float]:
        step = workloads[workload][variant]()
        return step, time_call(step)

    start_mb = peak_mb()
    variants = {name: list(builders) for name, builders in workloads.items()}
    greeting = {"version": version, "variants": variants}
    print(json.dumps(greeting), file=replies, flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        step, first_call_s = prepare(request["workload"], request["variant"])
        median_over(step, request["seconds"] / 5)
        median_us = 1e6 * median_over(step, request["seconds"])
        reply = {
            "median_us": median_us,
            "first_call_s": first_call_s,
            "start_mb": start_mb,
            "peak_mb": peak_mb(),
        }
        print(json.dumps(reply), file=replies, flush=True)
