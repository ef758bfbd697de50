"""Writes fft.txt: PyTorch's Fourier transforms of waves, and their gradients."""

from collections.abc import Callable

import torch
from named_values import wave, write
from torch import Tensor, fft


def parts(z: Tensor) -> list[Tensor]:
    return [z.real, z.imag] if z.is_complex() else [z]


def complex_wave(*shape: int) -> Tensor:
    return torch.complex(wave(0, *shape), wave(1, *shape))


def case(transform: Callable[[Tensor], Tensor], x: Tensor) -> list[Tensor]:
    """The value, and the gradient of a loss that is curved in each of its parts."""
    y = transform(x.requires_grad_())
    terms = [(part + wave(2 + i, *y.shape)).sin() for i, part in enumerate(parts(y))]
    (gradient,) = torch.autograd.grad(torch.stack(terms).sum(), x)
    return [*parts(y), *parts(gradient)]


if __name__ == "__main__":
    cases = {
        "fft": case(fft.fft, complex_wave(6)),
        "fft_prime": case(fft.fft, complex_wave(67)),
        "fft_of_reals": case(lambda x: fft.fft(x, 6, 0, "forward"), wave(0, 4, 2)),
        "ifft": case(lambda z: fft.ifft(z, 5, norm="ortho"), complex_wave(7)),
        "ifft_of_reals": case(fft.ifft, wave(0, 5)),
        "rfft_even": case(fft.rfft, wave(0, 8)),
        "rfft_odd": case(lambda x: fft.rfft(x, dim=0, norm="ortho"), wave(0, 5, 2)),
        "irfft_even": case(fft.irfft, complex_wave(4)),
        "irfft_odd": case(lambda z: fft.irfft(z, 7, norm="forward"), complex_wave(5)),
        "fftn": case(fft.fftn, complex_wave(2, 3)),
        "ifftn": case(lambda z: fft.ifftn(z, (3, 2), (2, 0)), complex_wave(3, 2, 2)),
        "rfftn": case(lambda x: fft.rfftn(x, dim=(1, 0), norm="ortho"), wave(0, 4, 3)),
        "irfftn": case(lambda z: fft.irfftn(z, (3, 5)), complex_wave(3, 3)),
    }
    write("fft.txt", cases)
