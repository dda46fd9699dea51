"""A step of hand-written DistributedDataParallel on two workers: `loops sync|per-worker`.

It prints the seconds for each step. The same functions are what our workers run.
"""

from __future__ import annotations

import os
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from .steps import use_one_core


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, normalize: Any) -> None:
        super().__init__()
        stride = outputs // inputs
        self.residual = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            normalize(outputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            normalize(outputs),
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Any) -> Any:
        return torch.relu(self.residual(x) + self.shortcut(x))


def residual_network(normalize: Any = nn.BatchNorm2d) -> Any:
    """Eight layers deep, for images of 32 x 32."""
    stem = [nn.Conv2d(3, 16, 3, padding=1, bias=False), normalize(16), nn.ReLU(inplace=True)]
    blocks = [Block(*widths, normalize) for widths in ((16, 16), (16, 32), (32, 64))]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def seconds_a_step(model: Any, rank: int = 0, shards: int = 1) -> float:
    """The median step, with batches of 128 rows in all."""
    torch.manual_seed(0)
    images, labels = torch.randn(128 * 24, 3, 32, 32), torch.randint(10, (128 * 24,))
    data = torch.utils.data.TensorDataset(images[rank::shards], labels[rank::shards])
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    ends = []
    for x, y in torch.utils.data.DataLoader(data, 128 // shards, shuffle=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        ends.append(time.perf_counter())
    return float(torch.tensor(ends[3:], dtype=torch.float64).diff().median())


class _SumOverWorkers(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, values: Any) -> Any:
        total = values.clone()
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(_: Any, gradient: Any) -> Any:
        return _SumOverWorkers.apply(gradient)


class SyncBatchNorm(nn.BatchNorm2d):
    """PyTorch's own refuses the CPU. This one too exchanges once in each direction."""

    def forward(self, x: Any) -> Any:
        own = torch.stack([x.mean((0, 2, 3)), x.square().mean((0, 2, 3))])
        mean, mean_square = _SumOverWorkers.apply(own) / dist.get_world_size()
        variance = mean_square - mean.square()
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach(), self.momentum)
        scale = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul((self.bias - mean * scale)[:, None, None], x, scale[:, None, None])


def work(rank: int, normalization: str) -> None:
    torch.set_num_threads(1)
    use_one_core(rank)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=2)
    model = residual_network(SyncBatchNorm if normalization == "sync" else nn.BatchNorm2d)
    seconds = seconds_a_step(nn.parallel.DistributedDataParallel(model), rank, 2)
    if rank == 0:
        print(seconds)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(work, (sys.argv[1],), nprocs=2, start_method="fork")
