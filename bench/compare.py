"""Times tapeflow and its peers in turns, on the same cores, and prints ratios.

First it checks tapeflow's gradients against JAX's, and fails if they differ.
A peer may write a step in several ways, and its fastest counts. Compiling for
torch.compile takes minutes, so a quick look names less:

    compare.py mlp --peers torch --rounds 2
    compare.py --models a --quick
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from contenders import BENCH_DIR, MODES, PEERS, BenchError, Entry, Launcher


class Target(NamedTuple):
    """How many times faster tapeflow should be, on one thread."""

    eager_over_torch: float | None
    traced_over_best: float


TARGETS = {
    "chain": Target(25, 5),
    "small_mlp": Target(4, 3.5),
    "mlp": Target(1.1, 1.3),
    "cnn": Target(1.2, 1.8),
    "transformer": Target(1.2, 1.6),
    "lstm": Target(2, 2.3),
    "monte_carlo": Target(1.5, 4),
    "pinn": Target(1.3, 1.7),
    "pairs": Target(1, 3),
    "gp": Target(1, 1.3),
    "stencil": Target(1, 3),
    "decode": Target(1, 1.3),
    "embedding": Target(1, 1.2),
}
# The sets of bench/models/. Only JAX has twins of them.
MODELS = {
    "a": (
        "hmm",
        "kalman",
        "spring_mesh",
        "skinning",
        "sinkhorn",
        "burgers",
        "wave",
        "total_variation",
        "gaussian_mixture",
        "kernel_regression",
    ),
    "b": (
        "garch",
        "sir",
        "bundle_adjustment",
        "gnn",
        "nerf",
        "optical_flow",
        "phase_field",
        "shallow_water",
        "elasticity",
        "item_response",
    ),
}
NAMES = (*TARGETS, *MODELS["a"], *MODELS["b"])
EAGER_RIVALS = ("torch", "libtorch")
# A variant this much slower than its contender's best is not timed again.
HOPELESS_RATIO = 1.5
# Thread pools spin for a while after their last task.
SETTLE_SECONDS = 0.25


def target_of(workload: str, threads: int) -> Target:
    """With more threads, or for a model, traced only has to stay ahead."""
    is_listed = threads == 1 and workload in TARGETS
    return TARGETS[workload] if is_listed else Target(None, 1)


def median_us(entry: Entry) -> float:
    return statistics.median(entry.medians_us)


def fastest(entries: Sequence[Entry], contenders: Sequence[str]) -> Entry | None:
    chosen = (entry for entry in entries if entry.contender in contenders)
    return min(chosen, key=median_us, default=None)


def run_rounds(entries: list[Entry], args: argparse.Namespace) -> list[Entry]:
    """Times one workload's entries in turns; returns those that stayed in."""

    def is_hopeful(entry: Entry) -> bool:
        best = fastest(entries, [entry.contender]) or entry
        return median_us(entry) <= HOPELESS_RATIO * median_us(best)

    for round_index in range(args.rounds):
        # Going back and forth cancels a steady drift in the machine's speed.
        for entry in reversed(entries) if round_index % 2 else entries:
            if args.threads > 1:
                time.sleep(SETTLE_SECONDS)
            entry.measure(args.seconds)
        if round_index == 1:
            entries = list(filter(is_hopeful, entries))
    return entries


def print_times(entries: Sequence[Entry]) -> None:
    print(f"  {'':16}{'median us':>11}{'range of rounds':>22}{'first call s':>14}")
    for contender in (*MODES, *PEERS):
        if best := fastest(entries, [contender]):
            name = f"tapeflow {contender}" if contender in MODES else contender
            spread = f"{min(best.medians_us):.1f} to {max(best.medians_us):.1f}"
            row = f"{name:16}{median_us(best):11.1f}{spread:>22}"
            print(f"  {row}{best.first_call_s:14.3f}  {best.variant}".rstrip())


def speedup(
    entries: Sequence[Entry], mode: str, rivals: Sequence[str]
) -> tuple[float, str] | None:
    """How many times faster tapeflow is than the best rival, and who that is."""
    ours, theirs = fastest(entries, [mode]), fastest(entries, rivals)
    if ours and theirs:
        return median_us(theirs) / median_us(ours), theirs.contender
    return None


def print_ratio(
    entries: Sequence[Entry], mode: str, rivals: Sequence[str], target: float | None
) -> None:
    if found := speedup(entries, mode, rivals):
        ratio, rival = found
        line = f"  {mode} runs at {ratio:.2f}x the speed of {rival}"
        if target:
            line += f"; target {target}x: {'met' if ratio >= target else 'MISSED'}"
        print(line)


def print_report(workload: str, entries: Sequence[Entry], threads: int) -> None:
    print(f"\n{workload}")
    print_times(entries)
    eager, traced = target_of(workload, threads)
    print_ratio(entries, "eager", EAGER_RIVALS, eager)
    print_ratio(entries, "traced", PEERS, traced)
    sys.stdout.flush()


def print_summary(ratios: dict[str, float]) -> None:
    if len(ratios) > 1:
        mean = statistics.geometric_mean(ratios.values())
        worst = min(ratios, key=ratios.__getitem__)
        print(f"\ntraced over the best peer: {mean:.2f}x in the geometric mean")
        print(f"the least is {ratios[worst]:.2f}x, on {worst}")


def program_path(name: str) -> Path:
    found = shutil.which(name)
    if not found:
        raise argparse.ArgumentTypeError(f"there is no program {name}")
    return Path(found).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        help=f"of {', '.join(NAMES)}; default: the first {len(TARGETS)}",
    )
    add("--models", choices=(*MODELS, "ab"), default="", help="adds sets of models")
    add(
        "--check",
        choices=("first", "only", "skip"),
        default="first",
        help="when to check against JAX; default: first",
    )
    add(
        "--quick",
        action="store_true",
        help="for a busy machine: processor time, 3 rounds of 0.05 s, JAX alone",
    )
    add("--peers", help=f"comma-separated, of {','.join(PEERS)}; default: all")
    add("--threads", type=int, default=1, help="and as many cores; default: 1")
    add("--rounds", type=int, help="default: 5")
    add("--seconds", type=float, help="for each turn; default: 0.3")
    add("--json", type=Path, help="a file to write every variant's times to")
    add(
        "--bench",
        type=program_path,
        default=str(BENCH_DIR.parent / "build/bench/tapeflow-bench"),
        help="the tapeflow-bench program",
    )
    add("--python", type=program_path, default=sys.executable, help="with torch, jax")
    add("--tf-python", type=program_path, help="with tensorflow; default: skip it")
    args = parser.parse_args()

    args.workloads += [name for letter in args.models for name in MODELS[letter]]
    args.workloads = list(dict.fromkeys(args.workloads or TARGETS))
    if args.peers is not None:
        args.peers = [peer for peer in args.peers.split(",") if peer]
    elif args.quick or not set(args.workloads) & set(TARGETS):
        args.peers = ["jax"]
    else:
        args.peers = [p for p in PEERS if p != "tensorflow" or args.tf_python]
    if args.quick and ("libtorch" in args.peers or args.threads > 1):
        parser.error("--quick takes one thread, and cannot time libtorch")
    if args.rounds is None:
        args.rounds = 3 if args.quick else 5
    if args.seconds is None:
        args.seconds = 0.05 if args.quick else 0.3
    for names, known in ((args.workloads, NAMES), (args.peers, PEERS)):
        for name in set(names) - set(known):
            parser.error(f"'{name}' is not one of {', '.join(known)}")
    if min(args.threads, args.rounds, args.seconds) <= 0:
        parser.error("--threads, --rounds and --seconds must be positive")
    return args


def pin_to_cores(count: int) -> list[int]:
    """Pins this process, and so every process that it starts."""
    cores = sorted(os.sched_getaffinity(0))
    if count > len(cores):
        raise BenchError(f"{count} threads need as many cores; found {len(cores)}")
    os.sched_setaffinity(0, cores[-count:])
    return cores[-count:]


def compare(args: argparse.Namespace) -> None:
    cores = pin_to_cores(args.threads)
    with ExitStack() as cleanup:
        launcher = Launcher(
            args.bench,
            args.python,
            args.tf_python,
            args.threads,
            "cpu" if args.quick else "wall",
            args.workloads,
            Path(cleanup.enter_context(tempfile.TemporaryDirectory())),
            cleanup,
        )
        if args.check != "skip":
            launcher.check()
        elif models := [name for name in args.workloads if name not in TARGETS]:
            # A model's twin is timed on the saved inputs.
            launcher.save(models, "eager")
        if args.check == "only":
            return
        modes = ["traced"] if args.quick and "torch" not in args.peers else MODES
        entries = [e for name in (*modes, *args.peers) for e in launcher.entries(name)]
        print(f"cores {cores}, {args.rounds} rounds of {args.seconds} s")
        print(", ".join(map(" ".join, launcher.versions.items())), flush=True)
        ratios = {}
        for workload in args.workloads:
            finalists = run_rounds([e for e in entries if e.workload == workload], args)
            print_report(workload, finalists, args.threads)
            if found := speedup(finalists, "traced", PEERS):
                ratios[workload] = found[0]
        print_summary(ratios)
    if args.json:
        times = [{k: v for k, v in vars(e).items() if k != "run"} for e in entries]
        record = {"cores": cores, "versions": launcher.versions, "times": times}
        args.json.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    try:
        compare(parse_arguments())
    except BenchError as error:
        sys.exit(f"compare.py: {error}")
