"""Writes layers.txt: what PyTorch's layers give for weights that are waves."""

import torch
from named_values import wave, write
from torch import Tensor, nn


def load(layer: nn.Module, **values: Tensor) -> None:
    layer.load_state_dict({**layer.state_dict(), **values})


def lstm() -> list[Tensor]:
    layer = nn.LSTM(3, 2, batch_first=True)
    load(layer, weight_ih_l0=wave(1, 3, 8).T, weight_hh_l0=wave(2, 2, 8).T)
    load(layer, bias_ih_l0=wave(3, 8), bias_hh_l0=torch.zeros(8))
    outputs, state = layer(wave(0, 2, 4, 3), (wave(8, 1, 2, 2), wave(9, 1, 2, 2)))
    return [outputs, *state]


def gru() -> list[Tensor]:
    layer = nn.GRU(3, 2, batch_first=True)
    load(layer, weight_ih_l0=wave(1, 3, 6).T, weight_hh_l0=wave(2, 2, 6).T)
    load(layer, bias_ih_l0=wave(3, 6), bias_hh_l0=wave(4, 6))
    return list(layer(wave(0, 2, 4, 3)))


def batch_norm() -> list[Tensor]:
    """Two batches of training, and then one of evaluation."""
    layer = nn.BatchNorm1d(3, momentum=0.3, eps=0.01)
    load(layer, weight=wave(1, 3), bias=wave(2, 3))
    results = [layer(wave(phase, 4, 3)) for phase in (5, 6)]
    state = layer.state_dict()
    results += [state["running_mean"], state["running_var"]]
    return [*results, layer.eval()(wave(7, 4, 3))]


def self_attention() -> list[Tensor]:
    layer = nn.MultiheadAttention(4, 2, batch_first=True)
    load(layer, in_proj_weight=torch.cat([wave(i, 4, 4).T for i in (1, 3, 5)]))
    load(layer, in_proj_bias=torch.cat([wave(i, 4) for i in (2, 4, 6)]))
    load(layer.out_proj, weight=wave(7, 4, 4).T, bias=wave(8, 4))
    x = wave(0, 2, 3, 4)
    return [layer(x, x, x, attn_mask=torch.ones(3, 3).triu(1) > 0)[0]]


def cross_attention() -> list[Tensor]:
    layer = nn.MultiheadAttention(4, 2, bias=False, kdim=3, vdim=3, batch_first=True)
    load(layer, q_proj_weight=wave(1, 4, 4).T)
    load(layer, k_proj_weight=wave(2, 3, 4).T, v_proj_weight=wave(3, 3, 4).T)
    load(layer.out_proj, weight=wave(4, 4, 4).T)
    x, context = wave(0, 2, 3, 4), wave(9, 2, 5, 3)
    return [layer(x, context, context, key_padding_mask=wave(1, 2, 5) <= 0)[0]]


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    cases = [lstm, gru, batch_norm, self_attention, cross_attention]
    write("layers.txt", {case.__name__: case() for case in cases})
