"""Has the workers check that they are at the same point of the code, with the same values."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from .....errors import Error
from .group import Group

_MOST_NUMBERS = 6  # that a worker brings to a meeting
_MOST_VALUES = 1 << 15  # of each tensor; more would cost time in every step
_PRIME = 65521
_GOLDEN_STEP = 40503
_TOLERANCE = 1e-4
_GPU_TOLERANCE = 2e-2  # a GPU adds in no fixed order, and multiplies with fewer bits
_ONE_WORKER = "Or train with `--workers 1`, or with `--strategy none` for a model on each worker."
_LARGEST = 1e100  # stands for infinity, and can still be squared

_last_backward: dict[Group, int] = {}  # the backward pass in which the workers have last met


class Point(enum.IntEnum):
    """A place at which the workers meet. Calls of a model come first, as one can be made alone."""

    EVALUATION = 0
    TRAINING_CALL = 1
    BACKWARD = 2
    UPDATE = 3
    FIT = 4
    END = 5


_DOING = {
    Point.BACKWARD: "computes gradients",
    Point.UPDATE: "updates weights",
    Point.FIT: "is in `fit`",
    Point.END: "has reached the end of the code",
}


def meet(group: Group, point: Point, *numbers: float) -> list[list[float]] | None:
    """Wait for the others, and return every worker's numbers.

    If some are elsewhere, those at the earliest kind of call get None, and the rest wait on.
    """
    padding = [0.0] * (_MOST_NUMBERS - len(numbers))
    while True:
        table = group.gather_numbers([int(point), *numbers, *padding])
        points = [Point(int(row[0])) for row in table]
        if min(points) == max(points):
            return [row[1 : 1 + len(numbers)] for row in table]
        if min(points) > Point.TRAINING_CALL:
            raise _diverged(points)
        if point == min(points):
            return None


def meet_all(group: Group, point: Point, *numbers: float) -> list[list[float]]:
    """Meet at a point that no worker may pass alone."""
    table = meet(group, point, *numbers)
    assert table is not None
    return table


def require_same(group: Group, point: Point, tensors: Iterable[Any]) -> None:
    """Raise unless all workers come to this point with these values."""
    if torch._C._are_functorch_transforms_active():
        raise Error(
            "cannot-distribute",
            "The code computes a model's gradients inside `torch.vmap`, where the workers cannot "
            "exchange them.",
            "Call the model inside the function too, as `torch.func.jacrev` does, or give "
            "`torch.autograd.grad` the option `is_grads_batched=True`. Or train with "
            "`--workers 1`.",
        )
    if differ(meet_all(group, point, *summary(tensors))):
        raise batches_differ()
    _last_backward[group] = torch._C._current_graph_task_id()


def check_gradient_of_sum(group: Group, gradient: Any) -> None:
    """Raise unless all workers go back through a sum over the rows with this gradient.

    A single number may be a term of the loss. Other sums are mostly a normalization's, and many,
    so they are checked only if the workers have not yet met in this backward pass.
    """
    has_met = _last_backward.get(group) == torch._C._current_graph_task_id()
    if gradient is not None and (gradient.numel() == 1 or not has_met):
        require_same(group, Point.BACKWARD, [gradient])


class Summary(NamedTuple):
    """Stands for some tensors, so that workers can compare them within rounding."""

    total: float  # depends on the values and on their order
    tolerance: float


def summary(tensors: Iterable[Any]) -> Summary:
    total = tolerance = 0.0
    for tensor in tensors:
        values = sample(tensor, _MOST_VALUES).float().nan_to_num(0.0, 0.0, 0.0)
        weighted = values * _factors(values.device)[: len(values)]
        own_total, norm = torch.stack([weighted.sum(), values.norm()]).tolist()
        total += own_total
        tolerance += norm * (_GPU_TOLERANCE if tensor.is_cuda else _TOLERANCE)
    return Summary(total, tolerance)


def summaries(table: Any) -> Any:
    """Return the summary of each row of a table of doubles, as a tensor on the CPU."""
    values = table.nan_to_num(0.0, _LARGEST, -_LARGEST)
    totals = (values * _factors(values.device)[: values.shape[1]]).sum(1)
    tolerances = values.norm(dim=1) * (_GPU_TOLERANCE if table.is_cuda else _TOLERANCE)
    return torch.stack([totals, tolerances], 1).cpu()


def differ(summaries: Sequence[Sequence[float]]) -> bool:
    """Tell whether the workers' summaries are those of different values."""
    chiefs_total, tolerance = summaries[0]
    return any(abs(total - chiefs_total) > tolerance for total, _ in summaries)


def sample(tensor: Any, most: int) -> Any:
    """Return at most so many of a tensor's values, evenly spread."""
    values = tensor.detach()
    if values.is_complex():
        values = values.real
    stride = (values.numel() // most + 1) | 1  # an odd one reaches every channel
    return values.reshape(-1)[::stride]


@functools.cache
def _factors(device: Any) -> Any:
    """Return numbers between -1 and 1, in no pattern that data could have."""
    places = torch.arange(_MOST_VALUES, device=device) * _GOLDEN_STEP % _PRIME
    return places.float() * (2 / _PRIME) - 1


def batches_differ() -> Error:
    return Error(
        "batches-differ",
        "The workers have different inputs or losses in the same training step, so they cannot "
        "share it.",
        "Give every worker the same batches, and leave it to the job to divide them. Seed your own "
        "generators, as in `np.random.default_rng(0)`. Do not read a `DataLoader` or draw random "
        f"numbers on only one worker. {_ONE_WORKER}",
    )


def _diverged(points: list[Point]) -> Error:
    first, second = min(points), max(points)
    return Error(
        "workers-diverged",
        f"The workers went different ways: rank {points.index(first)} {_DOING[first]}, while rank "
        f"{points.index(second)} {_DOING[second]}.",
        "Every worker must take the same training steps. Move training and `backward()` out of any "
        "`if is_chief:` branch, and stop after a number of steps instead of a length of time. "
        f"{_ONE_WORKER}",
    )
