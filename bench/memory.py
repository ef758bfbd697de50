"""Compares the peak resident memory of a training run with PyTorch's.

Each run is a fresh process on one thread, with the default allocator settings.
PyTorch's leanest variant counts.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from compare import program_path
from contenders import BENCH_DIR, MODES, BenchError, Reply, Worker, output_of

WORKLOADS = ("mlp", "cnn", "transformer")
SECONDS = 0.5


def run_torch(python: Path, workload: str) -> Reply:
    command: list[str | Path] = [python, BENCH_DIR / "peers/torch_peer.py", "eager"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    replies: list[Reply] = []
    while True:
        with subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, text=True
        ) as process:
            worker = Worker("torch", process)
            variants = worker.variants[workload]
            replies.append(worker.run(workload, variants[len(replies)], SECONDS))
        if len(replies) == len(variants):
            return min(replies, key=lambda reply: reply["peak_mb"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=program_path, help="the tapeflow-bench program")
    parser.add_argument("python", type=program_path, help="with torch")
    args = parser.parse_args()

    print(f"{'MB':12}{'eager':>8}{'traced':>8}{'torch':>8}  torch after import")
    for workload in WORKLOADS:
        peaks = [
            json.loads(
                output_of(
                    [args.bench, workload, "--mode", mode, "--seconds", str(SECONDS)]
                )
            )["peak_mb"]
            for mode in MODES
        ]
        torch = run_torch(args.python, workload)
        row = "".join(f"{peak:8.1f}" for peak in (*peaks, torch["peak_mb"]))
        print(f"{workload:12}{row}{torch['peak_mb'] - torch['start_mb']:20.1f}")


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(f"memory.py: {error}")
