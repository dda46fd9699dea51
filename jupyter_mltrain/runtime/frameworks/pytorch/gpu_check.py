"""The code of the job that `mltrain doctor --gpu` runs, with PyTorch."""

import time

import torch
import torch.distributed


def train(rows: int, width: int) -> dict[str, object]:
    """Train a seeded model, and return its device, its losses and its speed."""
    has_gpu = torch.cuda.is_available()
    device = torch.device("cuda" if has_gpu else "cpu")
    torch.backends.cudnn.allow_tf32 = False  # it would blur the comparison
    torch.distributed.init_process_group("nccl" if has_gpu else "gloo")
    rank = torch.distributed.get_rank()
    workers = torch.distributed.get_world_size()

    torch.manual_seed(0)
    x = torch.randn(rows * 8, 3, 8, 8).to(device)
    y = x.sum(dim=(2, 3))
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(3, width, 3),
        torch.nn.Tanh(),
        torch.nn.Conv2d(width, width, 3),
        torch.nn.Tanh(),
        torch.nn.AdaptiveAvgPool2d(1),
        torch.nn.Flatten(),
        torch.nn.Linear(width, 3),
    )
    model = torch.nn.parallel.DistributedDataParallel(layers.to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def epoch() -> float:
        for inputs, targets in zip(x.split(rows), y.split(rows)):
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(
                model(inputs[rank::workers]), targets[rank::workers]
            )
            loss.backward()
            optimizer.step()
        total = loss.detach()
        torch.distributed.all_reduce(total)
        return float(total / workers)

    losses = [epoch() for _ in range(3)]
    began = time.perf_counter()
    for _ in range(3):
        epoch()
    rows_per_second = 3 * len(x) / (time.perf_counter() - began)

    name = torch.cuda.get_device_name() if has_gpu else "the CPU"
    return {"device": name, "losses": losses, "rows_per_second": rows_per_second}
