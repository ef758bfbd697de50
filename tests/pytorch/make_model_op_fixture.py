"""Writes model_ops.txt: what PyTorch gives for sampling, 3-D windows and the like.

The inputs are waves, with the channels last. To keep the file small, it has only
two inner products with waves for the result, and two for each gradient.
"""

import itertools
from collections.abc import Callable

import torch
from named_values import wave, write
from torch import Tensor
from torch.nn import functional

Sizes = tuple[int, ...]
IMAGES: dict[int, Sizes] = {1: (2, 11, 3), 2: (2, 7, 9, 5), 3: (2, 4, 5, 3, 2)}
SIZES: dict[int, Sizes] = {1: (4,), 2: (16, 4), 3: (3, 7, 2)}
cases: dict[str, list[Tensor]] = {}


def record(name: str, f: Callable[..., Tensor], *shapes: Sizes) -> None:
    """`f` takes and gives an image with its channels first."""
    inputs = [wave(i, *shape).requires_grad_() for i, shape in enumerate(shapes)]
    y = f(inputs[0].movedim(-1, 1), *inputs[1:]).movedim(1, -1)
    gradients = torch.autograd.grad(y, inputs, wave(5, *y.shape))
    cases[name] = [
        (x * wave(phase, *x.shape)).sum() for x in (y, *gradients) for phase in (6, 7)
    ]


def resize(axes: int, mode: str, option: str) -> None:
    linear = ["linear", "bilinear", "trilinear"][axes - 1]
    theirs = {"linear": linear, "cubic": "bicubic"}.get(mode, mode)
    options = {} if option == "plain" else {option: True}
    record(
        f"resize{axes}_{mode}_{option}",
        lambda x: functional.interpolate(x, SIZES[axes], mode=theirs, **options),
        IMAGES[axes],
    )


def grid_sample(axes: int, mode: str, padding: str, aligned: bool) -> None:
    theirs = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    record(
        f"grid{axes}_{mode}_{padding}_{int(aligned)}",
        # The power brings many points inside, and leaves some far outside.
        lambda x, u: functional.grid_sample(
            x, 3.5 * u**9 + u / 2, theirs, padding, aligned
        ),
        IMAGES[axes],
        (2, *SIZES[axes], axes),
    )


def adaptive(axes: int, kind: str) -> None:
    pool = getattr(functional, f"adaptive_{kind}_pool{axes}d")
    record(f"adaptive{axes}_{kind}", lambda x: pool(x, SIZES[axes]), IMAGES[axes])


def scatter(kind: str, include_self: bool) -> None:
    index = torch.tensor([3, 0, 3, 1, 3, 0])
    record(
        f"scatter_{kind}_{int(include_self)}",
        lambda x, u: x.index_reduce(2, index, u.mT, kind, include_self=include_self),
        (2, 5, 3),
        (2, 6, 3),
    )


def conv(x: Tensor, kernel: Tensor) -> Tensor:
    weight = kernel.permute(4, 3, 0, 1, 2)
    groups = x.shape[1] // weight.shape[1]
    return functional.conv3d(x, weight, None, (2, 1, 2), (2, 0, 1), (1, 2, 1), groups)


def conv_transpose(x: Tensor, kernel: Tensor) -> Tensor:
    weight = kernel.unflatten(4, (2, -1)).permute(4, 3, 5, 0, 1, 2).flatten(0, 1)
    return functional.conv_transpose3d(
        x, weight, None, (2, 1, 2), (2, 0, 1), (1, 0, 0), 2, (1, 2, 1)
    )


def main() -> None:
    both = (False, True)
    for axes in IMAGES:
        for mode in ("nearest", "nearest-exact", "linear"):
            resize(axes, mode, "plain")
        resize(axes, "linear", "align_corners")
        adaptive(axes, "avg")
        adaptive(axes, "max")
    for option in ("plain", "align_corners", "antialias"):
        resize(2, "cubic", option)
    resize(2, "linear", "antialias")
    for padding, aligned in itertools.product(("zeros", "border", "reflection"), both):
        for mode in ("nearest", "linear", "cubic"):
            grid_sample(2, mode, padding, aligned)
        grid_sample(3, "linear", padding, aligned)
    for kind, include_self in itertools.product(("amax", "amin", "mean"), both):
        scatter(kind, include_self)

    volume, kernel = (2, 9, 5, 4, 4), (3, 2, 3, 2, 6)
    record("conv", conv, volume, kernel)
    record("conv_narrow", conv, (2, 9, 5, 4, 1), (3, 2, 3, 1, 6))
    record("conv_transpose", conv_transpose, volume, kernel)
    window = {"kernel_size": (3, 2, 3), "stride": (2, 1, 2), "padding": 1}
    record("max_pool", lambda x: functional.max_pool3d(x, **window), volume)
    record(
        "avg_pool",
        lambda x: functional.avg_pool3d(x, **window, count_include_pad=False),
        volume,
    )
    features = [(2, 7, 9, 6), (6,), (6,)]
    record("group_norm", lambda x, *a: functional.group_norm(x, 2, *a), *features)
    record(
        "instance_norm",
        lambda x, *a: functional.instance_norm(x, None, None, *a),
        *features,
    )
    write("model_ops.txt", cases)


if __name__ == "__main__":
    main()
