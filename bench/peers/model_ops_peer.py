"""Runs bench/model_ops_bench.cc and PyTorch in turns, on one core.

Usage: model_ops_peer.py BENCHMARK [NAME...]

It prints PyTorch's CPU milliseconds, in the faster of its two layouts, and then
tapeflow's as multiples of that.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

Sizes = tuple[int, ...]
FEATURES, PHOTOS, VOLUME = (8, 64, 64, 64), (4, 3, 256, 256), (2, 32, 16, 32, 32)
TABLES: list[Sizes] = [(10000, 32), (100000, 32)]


def scatter(kind: str, x: Tensor, updates: Tensor) -> Tensor:
    segments = torch.arange(100000) * 7919 % 10000
    return x.scatter_reduce(0, segments[:, None].expand_as(updates), updates, kind)


def rotary(x: Tensor) -> Tensor:
    angles = torch.arange(512)[:, None, None] * 1e4 ** (-torch.arange(32) / 32)
    a, b = x.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


resize = functional.interpolate
sample = partial(functional.grid_sample, align_corners=False)
conv = partial(functional.conv3d, padding=1)
PROBLEMS: dict[str, tuple[Callable[..., Tensor], list[Sizes]]] = {
    "resize_nearest": (partial(resize, size=128), [FEATURES]),
    "resize_linear": (partial(resize, size=128, mode="bilinear"), [FEATURES]),
    "resize_cubic_rgb": (partial(resize, size=384, mode="bicubic"), [PHOTOS]),
    "resize_antialias_rgb": (
        partial(resize, size=96, mode="bilinear", antialias=True),
        [PHOTOS],
    ),
    "grid_sample": (sample, [FEATURES, (8, 64, 64, 2)]),
    "grid_sample_rgb": (sample, [PHOTOS, (4, 256, 256, 2)]),
    "group_norm": (
        lambda x, *rest: functional.group_norm(x, 8, *rest),
        [FEATURES, (64,), (64,)],
    ),
    "instance_norm": (
        lambda x, *rest: functional.instance_norm(x, None, None, *rest),
        [FEATURES, (64,), (64,)],
    ),
    "conv3d": (conv, [VOLUME, (32, 32, 3, 3, 3)]),
    "conv3d_first": (conv, [(2, 1, 16, 64, 64), (32, 1, 3, 3, 3)]),
    "conv3d_transposed": (
        partial(functional.conv_transpose3d, stride=2),
        [VOLUME, (32, 16, 2, 2, 2)],
    ),
    "max_pool3d": (lambda x: functional.max_pool3d(x, 2), [VOLUME]),
    "adaptive_average": (lambda x: functional.adaptive_avg_pool2d(x, 7), [FEATURES]),
    "adaptive_max": (lambda x: functional.adaptive_max_pool2d(x, 7), [FEATURES]),
    "scatter_max": (partial(scatter, "amax"), TABLES),
    "scatter_mean": (partial(scatter, "mean"), TABLES),
    "masked_select": (lambda x: x.masked_select(x > 0), [(1000, 1000)]),
    "rotary": (rotary, [(4, 512, 12, 64)]),
}


def least_milliseconds(run: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return 1e3 * min(times)


def time_pytorch(name: str, channels_last: bool) -> tuple[float, float]:
    f, shapes = PROBLEMS[name]
    x = [2 * torch.rand(shape) - 1 for shape in shapes]
    if channels_last:
        x[0] = x[0].movedim(1, -1).contiguous().movedim(-1, 1)
    g = torch.rand_like(f(*x))
    value = least_milliseconds(lambda: f(*x))
    for each in x:
        each.requires_grad_()
    return value, least_milliseconds(lambda: torch.autograd.grad(f(*x), x, g))


def main() -> None:
    torch.set_num_threads(1)
    print(f"{'':22}{'value':>8}   eager  traced{'gradient':>10}   eager  traced")
    for name in sys.argv[2:] or PROBLEMS:
        is_image = len(PROBLEMS[name][1][0]) > 3 and name != "rotary"
        layouts = [time_pytorch(name, last) for last in {False, is_image}]
        value, gradient = map(min, zip(*layouts, strict=True))
        output = subprocess.check_output([sys.argv[1]], input=name, text=True)
        ours = [float(word) for word in output.split()]
        print(
            f"{name:22}{value:8.2f}{ours[0] / value:8.2f}{ours[1] / value:8.2f}"
            f"{gradient:10.2f}{ours[2] / gradient:8.2f}{ours[3] / gradient:8.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
