"""Samples the weights that a worker trains. `supervision/copies.py` compares the workers'."""

from __future__ import annotations

import collections
import contextlib
import os
import sys
import weakref
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.utils.weak
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .... import events
from ....job import Job
from . import samples

_MOST_MODELS = 200  # a loop may make a model for each batch
_MOST_SUMS = 128
_GROWTH = 1.25  # of the number of steps, from one sample to the next
# Workers with different processors round the same update differently.
_SHARE_OF_CHANGE = 1e-3
_SHARE_OF_SIZE = 1e-6


class _Weights:
    """The parameters that an optimizer was the first to step. It does not keep them alive."""

    def __init__(self, key: str, parameters: list[Any]) -> None:
        self.key = key
        self._references = list(map(weakref.ref, parameters))
        self._initial = list(map(samples.on_cpu, parameters))
        self._steps = 0
        self._next_sampled_step = 1.0
        self._stepped: Any = None  # a sample of one parameter, as the last step left it
        self._witness = max(range(len(parameters)), key=lambda i: (parameters[i].ndim > 1, i))
        self._kept: events.WeightsSampled | None = None

    def parameters(self) -> list[Any] | None:
        """Return the parameters, unless the code has let go of some."""
        parameters = [reference() for reference in self._references]
        return parameters if all(map(samples.can_sample, parameters)) else None

    def count_step(self, rank: int) -> events.WeightsSampled | None:
        """Note a step, and return a sample if one is due."""
        self._steps += 1
        if (witness := self._references[self._witness]()) is not None:
            self._stepped = samples.sample(witness)
        if self._steps < self._next_sampled_step:
            return None
        self._next_sampled_step = self._steps * _GROWTH
        return self.sample(rank, self._steps)

    def keep_sample(self, rank: int) -> None:
        """Take the final sample now, in case the parameters are freed with their optimizer."""
        self._kept = self.sample(rank, None) or self._kept
        if self._kept:
            self._kept.is_freed = True

    def final_sample(self, rank: int) -> events.WeightsSampled | None:
        return self.sample(rank, None) or self._kept

    def sample(self, rank: int, step: int | None) -> events.WeightsSampled | None:
        parameters = self.parameters()
        if parameters is None:
            return None
        now = list(map(samples.on_cpu, parameters))
        if list(map(len, now)) != list(map(len, self._initial)):  # resized
            return None
        sums = [0.0] * min(len(now), _MOST_SUMS)
        margins = list(sums)
        for index, (values, initial) in enumerate(zip(now, self._initial)):
            # A plain sum would miss changes that cancel out, as those before a softmax do.
            factors = torch.arange(1, len(values) + 1, device="cpu").double().square().sin()
            change = float((values.double() - initial).norm())
            size = float(values.double().norm())
            sums[index % _MOST_SUMS] += float(values.double() @ factors)
            margins[index % _MOST_SUMS] += _SHARE_OF_CHANGE * change + _SHARE_OF_SIZE * size
        is_edited = self._stepped is not None and not torch.equal(
            samples.on_cpu(self._stepped), now[self._witness]
        )
        return events.WeightsSampled(rank, self.key, step, sums, margins, is_edited)


class WeightWatch:
    """Follows every optimizer of a worker that has joined a group."""

    def __init__(self, job: Job, on_step: Callable[[], None]) -> None:
        self._job = job
        self._rank = job.replica.rank or 0
        self._on_step = on_step
        self._pid = os.getpid()
        self._all: list[_Weights] = []
        self._counts: collections.Counter[int] = collections.Counter()  # by checksum of shapes
        self._owners = torch.utils.weak.WeakIdKeyDictionary()  # the `_Weights` of each parameter
        # How many parameters each optimizer has, and the `_Weights` that they belong to.
        self._optimizers = torch.utils.weak.WeakIdKeyDictionary()
        self._outermost: int | None = None  # the id of the optimizer that is stepping
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)
        job.on_code_end.append(self._report_final)

    def _can_look(self) -> bool:
        if torch.compiler.is_compiling() or os.getpid() != self._pid:
            return False
        return not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        if not self._can_look():
            return
        self._outermost = self._outermost or id(optimizer)
        groups = optimizer.param_groups
        parameters = [each for group in groups for each in group["params"] if each.requires_grad]
        if self._optimizers.get(optimizer, (None,))[0] == len(parameters):
            return
        self._watch(parameters)
        owners = list(dict.fromkeys(filter(None, map(self._owners.get, parameters))))
        self._optimizers[optimizer] = (len(parameters), owners)
        weakref.finalize(optimizer, self._keep_samples, owners, parameters).atexit = False

    def _watch(self, parameters: list[Any]) -> None:
        """Watch those of the parameters that are new, and that every worker should have whole."""
        new = [
            each
            for each in parameters
            if isinstance(each, torch.nn.Parameter) and each not in self._owners
            if samples.can_sample(each) and not samples.is_shard(each)
        ]
        if not new or len(self._all) >= _MOST_MODELS or is_model_split():
            return
        shapes = zlib.crc32(repr([tuple(each.shape) for each in new]).encode())
        self._counts[shapes] += 1
        weights = _Weights(f"{shapes}-{self._counts[shapes]}", new)
        self._all.append(weights)
        self._owners.update((each, weights) for each in new)

    def _after_step(self, optimizer: Any, *_: Any) -> None:
        # After the step of an optimizer within another, as in ZeRO, the workers may still differ.
        if not self._can_look() or self._outermost != id(optimizer):
            return
        self._outermost = None
        self._on_step()
        _, owners = self._optimizers.get(optimizer, (0, ()))
        for weights in owners:
            if sample := weights.count_step(self._rank):
                self._job.emit(sample)

    def _keep_samples(self, owners: list[_Weights], parameters: list[Any]) -> None:
        """Sample as an optimizer is freed. `parameters` only keeps them alive until now."""
        with contextlib.suppress(Exception):  # the garbage collector may call this anywhere
            for weights in owners if self._can_look() else ():
                weights.keep_sample(self._rank)

    def _report_final(self, variables: Mapping[str, Any]) -> None:
        if not self._optimizers and not self._all:  # the code may update them by hand
            for value in list(variables.values()):
                if issubclass(type(value), torch.nn.Module):
                    self._watch([each for each in value.parameters() if each.grad is not None])
        for weights in self._all:
            if sample := weights.final_sample(self._rank):
                self._job.emit(sample)


def is_model_split() -> bool:
    """Tell whether a library gives each worker other layers or shards, and does not mark them."""
    deepspeed = sys.modules.get("deepspeed.comm")
    if deepspeed and deepspeed.is_initialized():
        return True
    return "torch.distributed.pipelining" in sys.modules
