"""Prints PyTorch's values and gradients for the cases of crates/lanista-device/tests/device/operations.rs.

The output is kept as pytorch.json beside that file, so that the Rust tests need no Python.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

OWNERS = [0, 0, 0, 1, 2, 2]


def channels_first(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2)


def rebin(masses: Tensor, positions: Tensor) -> Tensor:
    width = masses.shape[1]
    nearness = (1 - (positions.clamp(0, width - 1)[..., None] - torch.arange(width)).abs()).relu()
    return (masses[..., None] * nearness).sum(1)


def conv(stride: int, padding: int) -> Callable[..., Tensor]:
    def run(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        return F.conv2d(channels_first(x), w.permute(3, 2, 0, 1), b, stride, padding).permute(0, 2, 3, 1)

    return run


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    owners = torch.tensor(OWNERS)
    heads = [x.reshape(6, 2, -1).transpose(0, 1) for x in (q, k, v)]
    attended = F.scaled_dot_product_attention(heads[0], heads[1], heads[2], owners[:, None] == owners, scale=0.7)
    return attended.transpose(0, 1).reshape(6, -1)


def lstm(gates: Tensor, weight: Tensor) -> Tensor:
    memory = wave([3, 6], 9)
    states = []
    for row, owner in enumerate(OWNERS):
        before = states[-1] if row and OWNERS[row - 1] == owner else memory[owner]
        after = torch.lstm_cell(gates[None, row], before[None].split(3, 1), torch.eye(12).double(), weight.T)
        states.append(torch.cat(after, 1)[0])
    return torch.stack(states)


PAIR = [[3, 7], [3, 7]]
CASES: dict[str, tuple[list[list[int]], Callable[..., Tensor]]] = {
    "neg": ([[3, 7]], torch.neg),
    "abs": ([[3, 7]], torch.abs),
    "exp": ([[3, 7]], torch.exp),
    "ln": ([[3, 7]], lambda x: (x + 2).log()),
    "sqrt": ([[3, 7]], lambda x: (x + 2).sqrt()),
    "sigmoid": ([[3, 7]], torch.sigmoid),
    "tanh": ([[3, 7]], torch.tanh),
    "swish": ([[3, 7]], F.silu),
    "softplus": ([[3, 7]], F.softplus),
    "relu": ([[3, 7]], torch.relu),
    "leaky_relu": ([[3, 7]], lambda x: F.leaky_relu(x, 0.1)),
    "clip": ([[3, 7]], lambda x: x.clamp(-0.5, 0.8)),
    "add_row": ([[3, 7], [7]], torch.add),
    "sub_column": ([[3, 7], [3, 1]], torch.sub),
    "mul_gaps": ([[2, 3, 2, 5], [2, 1, 2, 1]], torch.mul),
    "div_outer": ([[3, 1], [1, 7]], lambda a, b: a / (b + 2)),
    "min": (PAIR, torch.minimum),
    "max": (PAIR, torch.maximum),
    "less": (PAIR, lambda a, b: (a < b) * a * b),
    "detach": (PAIR, lambda a, b: a.detach() * b + a),
    "broadcast": ([[3, 1]], lambda x: x.expand(2, 3, 4)),
    "reshape": ([[3, 8]], lambda x: x.reshape(6, 4).sum(1, keepdim=True)),
    "transpose": ([[2, 3, 4]], lambda x: x.permute(2, 0, 1)),
    "slice": ([[2, 5, 3]], lambda x: x[:, 1:4]),
    "concat": ([[3, 2], [3, 1], [3, 4]], lambda *parts: torch.cat(parts, 1)),
    "gather": ([[3, 4]], lambda x: x[OWNERS]),
    "scatter": ([[6, 4]], lambda x: x.new_zeros(4, 4).index_add(0, torch.tensor(OWNERS), x)),
    "sum": ([[3, 5, 2]], lambda x: x.sum(1)),
    "mean": ([[3, 19]], lambda x: x.mean(0)),
    "mean_all": ([[3, 19]], torch.mean),
    "softmax": ([[3, 7]], lambda x: x.softmax(1)),
    "argmax": ([[3, 7]], lambda x: F.one_hot(x.argmax(1), 7) * x),
    "layer_norm": ([[3, 7]], lambda x: F.layer_norm(x, [7])),
    "fused_layer_norm": ([[3, 37]], lambda x: F.layer_norm(x, [37])),
    "rebin": ([[3, 7]], lambda x: rebin(wave([3, 7], 1), wave([3, 7], 2) * 4 + 3) * x),
    "linear": ([[3, 7], [7, 5], [5]], lambda x, w, b: x @ w + b),
    "linear_batched": ([[2, 3, 4], [4, 5], [5]], lambda x, w, b: x @ w + b),
    "matmul_batched": ([[2, 2, 3, 4], [2, 2, 4, 2]], torch.matmul),
    "conv_strided": ([[2, 7, 6, 2], [3, 3, 2, 3], [3]], conv(2, 0)),
    "conv_padded": ([[2, 3, 5, 2], [3, 3, 2, 2], [2]], conv(1, 1)),
    "max_pool": ([[1, 7, 6, 2]], lambda x: F.max_pool2d(channels_first(x), 3, 2).permute(0, 2, 3, 1)),
    "attention": ([[6, 4]] * 3, attention),
    "lstm": ([[6, 12], [3, 12]], lstm),
}
FIRST_ORDER_ONLY = {"attention", "lstm", "fused_layer_norm"}


def wave(shape: list[int], phase: int) -> Tensor:
    index = torch.arange(math.prod(shape), dtype=torch.float64)
    return (1.5 * torch.sin(1.7 * index + 0.013 * index**2 + 0.9 * phase + 0.3)).float().double().reshape(shape)


def gradients(of: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    return list(torch.autograd.grad(of, inputs, create_graph=True, materialize_grads=True))


def results(name: str) -> list[Tensor]:
    """The value, the gradients of a probe of it, and the gradients of the squared norm of those."""
    shapes, function = CASES[name]
    inputs = [wave(shape, phase).requires_grad_() for phase, shape in enumerate(shapes)]
    value = function(*inputs)
    first = gradients((value * wave(list(value.shape), 7)).tanh().sum(), inputs)
    norm = torch.stack([gradient.square().sum() for gradient in first]).sum()
    return [value, *first, *([] if name in FIRST_ORDER_ONLY else gradients(norm, inputs))]


def adam() -> list[Tensor]:
    """The weights after each of five steps."""
    weights = wave([2, 9], 0).requires_grad_()
    history = []
    optimizer = torch.optim.Adam([weights], lr=0.05)
    for step in range(5):
        optimizer.zero_grad()
        (weights.square() * wave([2, 9], step + 1) * torch.logspace(-9, 0, 9)).sum().backward()
        optimizer.step()
        history.append(weights.detach().clone())
    return history


def rounded(tensors: list[Tensor]) -> Any:
    return [[float(f"{x:.7g}") for x in tensor.flatten().tolist()] for tensor in tensors]


if __name__ == "__main__":
    table = {name: rounded(results(name)) for name in CASES} | {"adam": rounded(adam())}
    lines = (f'"{name}":{json.dumps(numbers, separators=(",", ":"))}' for name, numbers in table.items())
    print("{\n" + ",\n".join(lines) + "\n}")
