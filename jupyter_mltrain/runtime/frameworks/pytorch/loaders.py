"""Pickles data loaders and samplers, so that they read the rows that the receiver should."""

from __future__ import annotations

import math
from typing import Any

from ...job import Job
from ...values.support import Pickling
from . import reducing


def reduce_loader(dump: Pickling, loader: Any) -> Any:
    """Reduce a loader without its persistent workers, which the next epoch starts again."""
    if vars(loader).get("_iterator") is None:
        return NotImplemented
    return reducing.with_attributes(type(loader), vars(loader) | {"_iterator": None})


def reduce_distributed_sampler(dump: Pickling, sampler: Any) -> Any:
    """Have a sampler of this process's share of the rows take the receiver's share."""
    share = (getattr(sampler, "rank", None), getattr(sampler, "num_replicas", None))
    if share == _own_share():
        dump.postpone(_take_own_share, sampler, None)
    return NotImplemented


def _own_share() -> tuple[int, int]:
    """Return this process's rank, and how many there are."""
    job = Job.current
    return (job.replica.rank or 0, job.replica.world_size) if job else (0, 1)


def _take_own_share(sampler: Any, _: None) -> None:
    sampler.rank, sampler.num_replicas = _own_share()
    whole = math.floor if sampler.drop_last else math.ceil
    sampler.num_samples = whole(len(sampler.dataset) / sampler.num_replicas)
    sampler.total_size = sampler.num_samples * sampler.num_replicas
