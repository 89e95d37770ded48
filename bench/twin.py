"""The workloads of `src/networks.rs` in PyTorch, on one thread or a named device. Prints `name microseconds`."""

import io
import statistics
import sys
import time
import warnings
from collections.abc import Callable

import torch
from torch import nn

DEVICE = sys.argv[1] if len(sys.argv) > 1 else "cpu"


def median(work: Callable[[], object]) -> float:
    def timed(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if DEVICE != "cpu":
            torch.accelerator.synchronize()
        return (time.perf_counter() - start) / calls

    timed(3)
    calls = min(1000, max(1, int(1e-3 / timed(1))))
    start = time.perf_counter()
    samples: list[float] = []
    while len(samples) < 9 or time.perf_counter() - start < 2:
        samples.append(timed(calls))
    return statistics.median(samples)


class Block(nn.Sequential):
    def __init__(self, channels: int) -> None:
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        super().__init__(nn.SiLU(), first, nn.SiLU(), second)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def encoder(channels: int, residual: bool) -> list[nn.Module]:
    if not residual:
        return [nn.Conv2d(channels, 16, 8, 4), nn.LeakyReLU(), nn.Conv2d(16, 32, 4, 2), nn.LeakyReLU()]
    layers = []
    for before, after in [(channels, 16), (16, 32), (32, 32)]:
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(3, 2), Block(after), Block(after)]
    return [*layers, nn.SiLU()]


def network(shape: list[int], hidden: list[int], outputs: int, residual: bool = False) -> nn.Module:
    layers = []
    width = shape[0]
    if len(shape) == 3:
        layers += [*encoder(shape[0], residual), nn.Flatten()]
        width = nn.Sequential(*layers)(torch.zeros(1, *shape)).shape[1]
    for units in hidden:
        layers += [nn.Linear(width, units), nn.SiLU()]
        width = units
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def inference() -> float:
    actor = network([8], [128, 128], 2)
    observations = torch.randn(12, 8).cpu().numpy()
    with torch.inference_mode():
        return median(lambda: actor(torch.from_numpy(observations).to(DEVICE)))


def adam_step(batch: int, shape: list[int], hidden: list[int], actions: int, residual: bool = False) -> float:
    actor = network(shape, hidden, actions, residual)
    critic = network(shape, hidden, 1, residual)
    x = torch.randn(batch, *shape)
    chosen = torch.randn(batch, actions)
    returns = torch.randn(batch, 1)
    adam = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 3e-4)

    def step() -> None:
        adam.zero_grad()
        ((actor(x) - chosen).square().mean() + (critic(x) - returns).square().mean()).backward()
        adam.step()

    return median(step)


def export(inputs: int, hidden: list[int], actions: int) -> float:
    """With the TorchScript exporter, the faster of PyTorch's two."""
    actor = network([inputs], hidden, actions)
    x = torch.zeros(1, inputs)
    names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}}
    return median(lambda: torch.onnx.export(actor, x, io.BytesIO(), dynamo=False, **names))


if __name__ == "__main__":
    torch.set_num_threads(1)
    if DEVICE != "cpu":
        torch.set_default_device(DEVICE)
    warnings.simplefilter("ignore", DeprecationWarning)
    for name, seconds in {
        "W1": inference(),
        "W2": adam_step(64, [8], [128, 128], 2),
        "W3": adam_step(2048, [243], [512, 512, 512], 39),
        "W4": adam_step(64, [3, 84, 84], [128, 128], 2),
        "resnet": adam_step(64, [3, 84, 84], [128, 128], 2, residual=True),
        "export-small": export(8, [128, 128], 2),
        "export-large": export(243, [512, 512, 512], 39),
    }.items():
        print(f"{name} {seconds * 1e6:.3f}")
