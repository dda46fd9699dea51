"""Finds the report whose weights a trial ends with, as its value is the trial's score.

Comparing weights covers `load_best_model_at_end`, `load_from_checkpoint` and the code's own ways.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Mapping
from typing import Any

import torch

from .... import events
from ....job import Job
from ....objective import MODEL
from . import samples


class Scores:
    """Notes the objective by the weights that had it, and looks up those that the code leaves."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.by_weights: dict[int, float] = {}  # by checksum
        objective = job.launch.objective
        is_needed = objective and objective.counts == MODEL and job.replica.is_chief
        self._metric = objective.metric if objective and is_needed else None
        self._trained: dict[str, Any] = {}  # the parameters of the latest model, by name
        self._models: weakref.WeakSet[Any] = weakref.WeakSet()  # those that have reported it
        self._count = 0  # with those that have been freed
        self._older_models: weakref.WeakSet[Any] = weakref.WeakSet()  # than the last report
        job.on_code_end.append(self._identify_model)

    def note(self, model: Any, values: Mapping[str, float]) -> None:
        """Take note of what has just been logged for a model."""
        if self._metric and self._metric in values:
            self._job.last_values.pop(self._metric, None)  # so that a later `mlt.log` shows
            self._follow(model)
            self.by_weights[samples.checksum(self._trained.values())] = values[self._metric]

    def restore(self, by_weights: dict[int, float], model: Any) -> None:
        """Take the values from before a checkpoint of this model."""
        if self._metric and by_weights:
            self.by_weights.update(by_weights)
            self._follow(model)

    def _follow(self, model: Any) -> None:
        named = dict(model.named_parameters())
        self._trained = {name: each for name, each in named.items() if each.requires_grad} or named
        self._older_models.update(_models_in(vars(sys.modules["__main__"])))
        if model not in self._models:
            self._models.add(model)
            self._count += 1

    def _identify_model(self, variables: Mapping[str, Any]) -> None:
        if not self._trained or self._metric in self._job.last_values:
            return
        # A model that has been loaded since takes the place of the one that was trained.
        loaded = [each for each in _models_in(variables) if each not in self._older_models]
        candidates = [dict(each.named_parameters()) for each in reversed(loaded)]
        checksums = (
            samples.checksum(map(parameters.get, self._trained))
            for parameters in (*candidates, self._trained)
        )
        value = next((self.by_weights[each] for each in checksums if each in self.by_weights), None)
        self._job.emit(events.ModelIdentified(None, value, len(self.by_weights), self._count))


def _models_in(variables: Mapping[str, Any]) -> list[Any]:
    values = list(variables.values())  # another thread may still change them
    return [value for value in values if issubclass(type(value), torch.nn.Module)]
