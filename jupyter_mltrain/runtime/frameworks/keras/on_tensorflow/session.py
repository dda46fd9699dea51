"""Readies Keras in one process of a TensorFlow job."""

from __future__ import annotations

import contextlib
import importlib
from typing import Any

import keras
import tensorflow as tf

from .....errors import Error
from ....bundle import Bundle
from ....job import Job
from ....job_config import Mode
from ....launch import TRAINING_ROLES
from ...base import Session
from ...tensorflow.session import TensorFlowSession
from .. import compat, fit
from ..workers import Workers
from . import array_order, lockstep, methods, saving, statistics
from .training import Training


def install(job: Job, bundle: Bundle, session: Session) -> None:
    """Wrap Keras's `fit`, and split its steps if the job is data-parallel."""
    assert isinstance(session, TensorFlowSession)
    session.weight_types += (keras.Variable,)
    fit.install(job, keras, _join_workers(job, bundle, session))
    if bundle.legacy_keras:
        fit.install(job, importlib.import_module("tf_keras"), Workers())


def _join_workers(job: Job, bundle: Bundle, session: TensorFlowSession) -> Workers:
    """Return the processes that take part in `fit`, having joined them if there are several."""
    if job.launch.config.mode is not Mode.DATA_PARALLEL or job.replica.role not in TRAINING_ROLES:
        return _Unsplit(job)
    refusal = compat.version_refusal(keras.__version__)
    if refusal:  # it is raised by `fit`, which the code may never call
        return _Unsplit(job, refusal)
    group, gradients = session.join_group()
    training = Training(job, group, gradients, bundle.reads_its_rank)
    statistics.install(training.syncs_batch_norm)
    methods.install(training)
    array_order.install()
    saving.install(group)
    return _DataParallel(training)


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

    def __init__(self, training: Training) -> None:
        self.is_chief = training.group.is_chief
        self._training = training

    def check_can_fit(self, model: Any) -> None:
        _check_strategy(self._training.job, model)

    def fitting(self, arguments: dict[str, Any]) -> contextlib.AbstractContextManager[None]:
        return methods.fitting(self._training, arguments)

    def callbacks_to_run(self, callbacks: list[Any]) -> list[Any]:
        training = self._training
        return lockstep.callbacks_to_run(training.group, callbacks, training.throughput.flush)

    def broadcast(self, data: bytes) -> bytes:
        return self._training.group.broadcast(data)


def _check_strategy(job: Job, model: Any) -> None:
    """Refuse the strategies of TensorFlow under which Keras 3 cannot `fit`."""
    if job.launch.has_servers:
        raise compat.fit_with_servers()
    strategy = model.distribute_strategy
    is_multi_worker = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    if is_multi_worker and strategy.num_replicas_in_sync > 1:
        raise compat.fit_under_real_strategy()
