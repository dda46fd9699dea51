"""Samples what a worker's models are called with in its first steps, whatever loads the rows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .... import events
from ....job import Job
from . import samples

_STEPS = 3
_MOST_CALLS = 64


class InputWatch:
    """Stands in for `Module.__call__` until the first steps are over.

    A global hook would also see the layers, and makes `torch.compile` warn.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._original = torch.nn.Module.__call__
        self._checksum = 0
        self._calls = 0
        self._steps = 0
        self._is_watching = True

        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not (self._is_watching and torch.is_grad_enabled()):
                return self._original(module, *args, **kwargs)
            self._note([args, kwargs])
            self._unpatch()  # for the layers within it
            try:
                return self._original(module, *args, **kwargs)
            finally:
                self._patch()

        self._call = call
        self._patch()
        job.on_code_end.append(lambda variables: self._finish())

    def count_step(self) -> None:
        self._steps += 1
        if self._steps == _STEPS:
            self._finish()

    def _patch(self) -> None:
        if self._is_watching and torch.nn.Module.__call__ is self._original:
            torch.nn.Module.__call__ = self._call

    def _unpatch(self) -> None:
        if torch.nn.Module.__call__ is self._call:
            torch.nn.Module.__call__ = self._original

    def _note(self, inputs: Any) -> None:
        with contextlib.suppress(Exception):  # as for a tensor within `vmap`
            self._checksum = samples.checksum(_tensors_in(inputs), self._checksum)
        self._calls += 1
        if self._calls == _MOST_CALLS:
            self._is_watching = False

    def _finish(self) -> None:
        self._is_watching = False
        self._unpatch()
        if self._checksum and self._steps:
            self._job.emit(events.InputSampled(self._job.replica.rank or 0, self._checksum))
        self._checksum = 0


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, Mapping)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item)
