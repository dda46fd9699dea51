"""Readies Keras in one process of a TensorFlow job."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from .....errors import Error
from ....bundle import Bundle
from ....job import Job
from ....job_config import Mode
from ....launch import TRAINING_ROLES
from ...base import Session
from ...tensorflow.collectives import Group
from ...tensorflow.session import TensorFlowSession
from .. import compat, fit
from ..workers import Workers
from . import averaging, lockstep, metrics, saving, steps


def install(job: Job, bundle: Bundle, session: Session) -> None:
    """Wrap Keras's `fit`, and split its steps if the job is data-parallel."""
    assert isinstance(session, TensorFlowSession)
    session.weight_types += (keras.Variable,)
    fit.install(job, keras, _join_workers(job, session))
    if bundle.legacy_keras:
        fit.install(job, importlib.import_module("tf_keras"), Workers())


def _join_workers(job: Job, session: TensorFlowSession) -> Workers:
    """Return the processes that take part in `fit`, having joined them if there are several."""
    if job.launch.config.mode is not Mode.DATA_PARALLEL or job.replica.role not in TRAINING_ROLES:
        return _Unsplit(job)
    refusal = compat.keras_refusal(keras.__version__, keras.backend.backend(), dict(os.environ))
    if refusal:  # it is raised by `fit`, which the code may never call
        return _Unsplit(job, refusal)
    group = session.join_group()
    for part in (steps, averaging, metrics, lockstep, saving):
        part.install(group)
    return _DataParallel(job, group)


class _Unsplit(Workers):
    """Stands for a process that runs Keras's steps whole."""

    def __init__(self, job: Job, refusal: Error | None = None) -> None:
        self._job = job
        self._refusal = refusal

    def check_can_fit(self, model: Any) -> None:
        if self._refusal:
            raise self._refusal
        _check_strategy(self._job, model)


class _DataParallel(Workers):
    """Stands for processes that split each batch among them."""

    def __init__(self, job: Job, group: Group) -> None:
        self.is_chief = group.is_chief
        self._job = job
        self._group = group

    def check_can_fit(self, model: Any) -> None:
        _check_strategy(self._job, model)

    @contextlib.contextmanager
    def fitting(self) -> Iterator[None]:
        with self._group.exclusively(), steps.explain_errors():
            yield

    def callbacks_to_run(self, callbacks: list[Any]) -> list[Any]:
        return lockstep.callbacks_to_run(self._group, callbacks)

    def broadcast(self, data: bytes) -> bytes:
        return self._group.broadcast(data)


def _check_strategy(job: Job, model: Any) -> None:
    """Refuse the strategies of TensorFlow under which Keras 3 cannot `fit`."""
    if job.launch.has_servers:
        raise compat.fit_with_servers()
    strategy = model.distribute_strategy
    is_multi_worker = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    if is_multi_worker and strategy.num_replicas_in_sync > 1:
        raise compat.fit_under_real_strategy()
