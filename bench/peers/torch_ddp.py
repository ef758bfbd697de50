"""The `cnn` workload in PyTorch's DistributedDataParallel, over Gloo on loopback.

The arguments are the number of ranks, `eager` or `compile`, and the steps in one
timed call. A workload is named by the batch of each rank. Rank 0 answers ranks.py,
and leads the others.
"""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch_networks
import worker
from torch import Tensor, distributed, nn
from worker import Step

BATCHES = (worker.CNN_BATCH // 2, worker.CNN_BATCH)
LAYOUTS = {"channels last": True, "channels first": False}
PROBLEMS = [(batch, layout) for batch in BATCHES for layout in LAYOUTS]
STOP = -1


class Model(nn.Module):  # type: ignore[misc]
    def __init__(self, forward: Callable[[Tensor], Tensor], layers: nn.Module) -> None:
        super().__init__()
        self.forward = forward
        self.layers = layers


def build(problem: int, mode: str, steps: int) -> Step:
    """Gives a run of steps, so that the leader's call costs each step little."""
    batch, layout = PROBLEMS[problem]
    forward, layers, x, y = torch_networks.cnn_problem(LAYOUTS[layout], batch)
    if mode == "compile":
        forward = torch.compile(forward, fullgraph=True, dynamic=False)
    if distributed.get_world_size() > 1:
        forward = nn.parallel.DistributedDataParallel(
            Model(forward, layers),
            broadcast_buffers=False,
            gradient_as_bucket_view=True,
            static_graph=True,
        )
    step = torch_networks.training_step(lambda f: f, forward, layers, x, y)
    return lambda: [step() for _ in range(steps)]


def join(rank: int, ranks: int, store: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.manual_seed(rank)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    distributed.init_process_group("gloo", store, world_size=ranks, rank=rank)


def announce(problem: int = STOP) -> int:
    """Gives every rank the leader's `problem`."""
    message = torch.tensor(problem)
    distributed.broadcast(message, 0)
    return int(message)


def follow(rank: int, ranks: int, store: str, mode: str, steps: int) -> None:
    """Builds a problem when it is first announced, and runs it after that."""
    join(rank, ranks, store)
    runs: dict[int, Step] = {}
    while (problem := announce()) != STOP:
        if problem in runs:
            runs[problem]()
        else:
            runs[problem] = build(problem, mode, steps)
    distributed.destroy_process_group()


def lead(problem: int, mode: str, steps: int) -> Step:
    run = build(announce(problem), mode, steps)
    return lambda: (announce(problem), run())


def main(ranks: int, mode: str, steps: int) -> None:
    workloads: dict[str, dict[str, Any]] = {str(batch): {} for batch in BATCHES}
    for problem, (batch, layout) in enumerate(PROBLEMS):
        workloads[str(batch)][layout] = partial(lead, problem, mode, steps)
    with tempfile.TemporaryDirectory() as folder:
        store = f"file://{folder}/store"
        start = partial(multiprocessing.get_context("spawn").Process, daemon=True)
        followers = [
            start(target=follow, args=(rank, ranks, store, mode, steps))
            for rank in range(1, ranks)
        ]
        # Only replies may go to standard output, and Gloo greets there.
        output = os.dup(1)
        os.dup2(2, 1)
        for follower in followers:
            follower.start()
        join(0, ranks, store)
        os.dup2(output, 1)
        worker.serve(torch.__version__, workloads)
        announce(STOP)
        distributed.destroy_process_group()
        for follower in followers:
            follower.join()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
