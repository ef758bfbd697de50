#!/usr/bin/env python3
"""Times the `cnn` workload on one and two single-threaded ranks, beside PyTorch's
DistributedDataParallel, and estimates the efficiency of 64 ranks.

Contenders take turns, and each figure is the median over the rounds.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from contenders import (
    BENCH_DIR,
    BenchError,
    Worker,
    output_of,
    peer_environment,
    torch_environments,
)

CNN_BATCH = 64
# What peers/torch_ddp.py times as one call.
STEPS_IN_A_RUN = 10
# The number of ranks, and the batch of each.
ALONE, SAME_BATCH, BATCH_EACH = (1, CNN_BATCH), (2, CNN_BATCH // 2), (2, CNN_BATCH)
MANY_RANKS = 64
# Latency in µs, the cost of each further message in µs, and bytes per µs.
NETWORKS = {"10 Gb/s Ethernet": (25, 2, 1250), "100 Gb/s InfiniBand": (2, 0.3, 12500)}
MPIRUN = (
    "mpirun -n 2 --allow-run-as-root --oversubscribe --host localhost --mca pml ob1 "
    "--mca btl self,vader --mca oob_tcp_if_include lo --mca plm isolated "
    "--mca mpi_yield_when_idle 0 --bind-to none"
)

Figures = dict[str, float]
Layout = tuple[int, int]


@dataclass
class Trial:
    """One way for a contender to run on a layout, and its figures so far."""

    contender: str
    layout: Layout
    variant: str
    run: Callable[[], Figures]
    figures: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def measure(self) -> None:
        for name, value in self.run().items():
            self.figures[name].append(value)

    def __getitem__(self, name: str) -> float:
        return statistics.median(self.figures[name])


def own_trials(program: Path, calls: int) -> Iterator[Trial]:
    def run(launcher: str, devices: int, layout: Layout) -> Figures:
        numbers = map(str, (devices, layout[1], calls))
        figures: Figures = json.loads(output_of([*launcher.split(), program, *numbers]))
        if figures["ranks"] != layout[0]:
            raise BenchError(f"{program} ran on {figures['ranks']} ranks")
        return {"step_us": figures["compute_us"]} | figures

    yield Trial("tapeflow", ALONE, "", partial(run, "", 1, ALONE))
    for layout in (SAME_BATCH, BATCH_EACH):
        yield Trial("MPI", layout, "", partial(run, MPIRUN, 1, layout))
        yield Trial("parallel device", layout, "", partial(run, "", 2, layout))


def torch_trials(
    python: Path, modes: list[str], seconds: float, cleanup: ExitStack
) -> Iterator[Trial]:
    def run(worker: Worker, batch: int, variant: str) -> Figures:
        reply = worker.run(str(batch), variant, seconds)
        return {"step_us": reply["median_us"] / STEPS_IN_A_RUN}

    environments = torch_environments(python, peer_environment(1))
    for mode in modes:
        for suffix, environment in environments.items():
            for layouts in ([ALONE], [SAME_BATCH, BATCH_EACH]):
                script = BENCH_DIR / "peers/torch_ddp.py"
                process = subprocess.Popen(
                    [python, script, str(layouts[0][0]), mode, str(STEPS_IN_A_RUN)],
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
                worker = Worker("PyTorch", cleanup.enter_context(process))
                for layout in layouts:
                    for variant in worker.variants[str(layout[1])]:
                        name = f"{worker.version}, {mode}, {variant}{suffix}"
                        timer = partial(run, worker, layout[1], variant)
                        yield Trial("PyTorch", layout, name, timer)


def best(trials: list[Trial], contender: str, layout: Layout) -> Trial:
    own = (t for t in trials if (t.contender, t.layout) == (contender, layout))
    return min(own, key=lambda trial: trial["step_us"])


def print_ratios(trials: list[Trial]) -> None:
    rows = [
        (contender + suffix, contender, "tapeflow", figure)
        for contender in ("MPI", "parallel device")
        for suffix, figure in (("", "step_us"), (", sharded", "sharded_step_us"))
    ]
    has_torch = any(trial.contender == "PyTorch" for trial in trials)
    if has_torch:
        rows.append(("PyTorch DDP", "PyTorch", "PyTorch", "step_us"))
    print("| µs for a step | One rank | Two, 32 each | Ratio | Two, 64 each | Ratio |")
    print("|---|---|---|---|---|---|")
    for label, contender, baseline, figure in rows:
        one = best(trials, baseline, ALONE)["step_us"]
        same, each = (
            best(trials, contender, layout)[figure]
            for layout in (SAME_BATCH, BATCH_EACH)
        )
        print(
            f"| {label} | {one:,.0f} | {same:,.0f} | {one / same:.2f} "
            f"| {each:,.0f} | {2 * one / each:.2f} |"
        )
    if has_torch:
        for layout in (ALONE, SAME_BATCH, BATCH_EACH):
            print(f"PyTorch at {layout}: {best(trials, 'PyTorch', layout).variant}")


def print_estimate(trials: list[Trial]) -> None:
    alone, two = best(trials, "tapeflow", ALONE), best(trials, "MPI", BATCH_EACH)
    size = two["bytes"]
    print(
        f"\ncompute {alone['compute_us']:,.0f} µs alone, and beside another rank "
        f"{two['compute_us']:,.0f} µs, or "
        f"{best(trials, 'MPI', SAME_BATCH)['compute_us']:,.0f} µs for 32\n"
        f"gradients {size:,.0f} bytes: copied in {alone['copy_us']:.0f} µs, added in "
        f"{alone['add_us']:.0f} µs\n"
        f"AllReduce on two ranks: {two['latency_us']:.1f} µs for a small tensor, "
        f"{two['all_reduce_us']:.0f} µs for the gradients "
        f"({size / two['all_reduce_us'] / 1e3:.1f} GB/s)\n"
    )
    others = MANY_RANKS - 1
    for network, (latency, gap, bandwidth) in NETWORKS.items():
        agreement = math.log2(MANY_RANKS) * latency
        exchange = latency + others * (gap + size / MANY_RANKS / bandwidth)
        local = two["latency_us"] + alone["copy_us"] + alone["add_us"]
        reduce = local + agreement + 2 * exchange
        efficiency = alone["compute_us"] / (alone["compute_us"] + reduce)
        print(
            f"{MANY_RANKS} ranks of {CNN_BATCH} on {network} ({latency} µs, {gap} µs "
            f"a message): AllReduce {reduce:,.0f} µs, efficiency {efficiency:.0%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="tapeflow-ranks-bench, with MPI")
    parser.add_argument("--python", type=Path, help="one that has PyTorch")
    modes = ["eager", "compile"]
    parser.add_argument("--torch-modes", nargs="+", choices=modes, default=modes)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--calls", type=int, default=50, help="timed in each turn")
    options = parser.parse_args()
    with ExitStack() as cleanup:
        trials = list(own_trials(options.program.resolve(), options.calls))
        if options.python:
            seconds = options.calls / 100
            trials += torch_trials(
                options.python, options.torch_modes, seconds, cleanup
            )
        for _ in range(options.rounds):
            for trial in trials:
                trial.measure()
    print_ratios(trials)
    print_estimate(trials)


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"ranks.py: {error}")
