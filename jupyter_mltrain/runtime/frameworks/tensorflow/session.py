"""Readies TensorFlow in one process of a job, before the first operation runs."""

from __future__ import annotations

import contextlib
import os
import time
import zlib
from typing import Any, NoReturn

import tensorflow as tf

from ....errors import Error
from ... import events, gpus, open_ports
from ...bundle import Bundle
from ...channel import is_listening
from ...job import Job
from ...job_config import Mode
from ...launch import TRAINING_ROLES, split_address
from ..base import Session
from ..patching import replaces
from . import divergence, noise, rows, seeds, strategies
from .collectives import Group
from .gradients import Gradients
from .input import unseeded

_MULTI_WORKER = (
    tf.distribute.MultiWorkerMirroredStrategy,
    tf.distribute.experimental.ParameterServerStrategy,
)
_CHIEF_SECONDS = 10.0
_POLL_SECONDS = 0.005


def start(job: Job, bundle: Bundle) -> TensorFlowSession:
    """Return the session of this process. One that only serves the chief never returns."""
    if job.launch.gpus and not tf.config.list_physical_devices("GPU"):
        has_gpu_build = tf.test.is_built_with_gpu_support()
        build = "`tensorflow[and-cuda]`"
        gpus.report_unseen(job, "TensorFlow", has_gpu_build=has_gpu_build, build=build)
    if job.launch.why_ports_are_open:
        for kind in (tf.distribute.Server, *_MULTI_WORKER):
            replaces(kind, "__init__")(open_ports.refusing(job.launch.why_ports_are_open))
    if job.launch.config.mode is Mode.COORDINATOR and job.replica.role in ("worker", "ps"):
        _serve(job)
    return TensorFlowSession(job, bundle)


def _serve(job: Job) -> NoReturn:
    """Be a worker or a parameter server for the chief's coordinator, until the job ends."""
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    server = tf.distribute.Server(
        resolver.cluster_spec(), job_name=resolver.task_type, task_index=resolver.task_id
    )
    job.emit(events.Serving())
    server.join()
    raise RuntimeError("TensorFlow's server stopped by itself.")


def _wait_for_chief(job: Job) -> None:
    """Wait a while for the chief to listen, as gRPC waits a second after a refusal.

    If the chief stays silent, TensorFlow's own error says more than ours could.
    """
    host, port = split_address(job.launch.trainers[0])
    deadline = time.monotonic() + _CHIEF_SECONDS
    while job.replica.rank and not is_listening(host, port) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


class TensorFlowSession(Session):
    """Joins the job's other processes, and reports code that would not train together."""

    def __init__(self, job: Job, bundle: Bundle) -> None:
        self.weight_types: tuple[type, ...] = (tf.Variable,)  # a library on top adds its own
        self._job = job
        self._why_plain = ""
        if bundle.why_plain:
            self._why_plain = (
                "The training is not shared among the workers for you, because "
                f"{bundle.why_plain}. "
            )
        self._gradients: Gradients | None = None
        self._strategy: Any = None
        trains = job.replica.role in TRAINING_ROLES
        if trains and bundle.joins_early:
            # A process can join only before its first operation, and restoring a tensor is one.
            _wait_for_chief(job)
            self._strategy = tf.distribute.MultiWorkerMirroredStrategy()
            strategies.replace_constructor(
                tf.distribute.MultiWorkerMirroredStrategy, self._strategy
            )
        self._notice_serving()
        self._separate_file_caches()
        self._tolerate_late_configuration()
        if trains and job.replica.world_size > 1:
            self._notice_training_alone()

    def restoring(self) -> Any:
        """Return the context in which values from the notebook are rebuilt."""
        return self._strategy.scope() if self._strategy else contextlib.nullcontext()

    def running(self) -> Any:
        return divergence.explained()

    def finish(self) -> None:
        if self._gradients:
            with divergence.explained():
                self._gradients.check_one_model()

    def join_group(self) -> tuple[Group, Gradients]:
        """Join the other processes of a data-parallel job, before the first operation."""
        launch = self._job.launch
        names = [peer.name for peer in launch.training_peers for _ in peer.addresses]
        _wait_for_chief(self._job)
        group = Group(self._job.replica.rank or 0, names, launch.trains_on_one_machine)
        problem = group.use_nccl(has_gpus=bool(launch.gpus) or launch.has_own_devices)
        if problem and group.is_chief:
            self._job.finding(
                "nccl-unavailable",
                "Gradients travel through the CPU's memory, which is slower, because NCCL does "
                f"not work: {problem}.",
                "`--env NCCL_DEBUG=WARN` has NCCL say more in the log, and `--env MLTRAIN_NCCL=0` "
                "does not try it.",
            )
        # One seed for all, so that unseeded shuffles agree. The notebook's own seed replaces it.
        seeds.set_default(zlib.crc32(launch.token.encode()) >> 1)
        unseeded.install()
        for kind in (tf.distribute.MultiWorkerMirroredStrategy, tf.distribute.MirroredStrategy):
            strategies.replace_constructor(kind, strategies.PassiveStrategy(group))
        noise.install(rows.current)
        self._gradients = Gradients(group, self._has_weights)
        return group, self._gradients

    def _separate_file_caches(self) -> None:
        """Give this process its own file for each `dataset.cache(file)`."""

        @replaces(tf.data.Dataset, "cache")
        def cache(original: Any, dataset: Any, filename: Any = "", name: Any = None) -> Any:
            if isinstance(filename, (str, os.PathLike)) and filename:
                filename = f"{filename}{self._job.cache_suffix}"
            return original(dataset, filename, name)

    def _tolerate_late_configuration(self) -> None:
        """Turn a setting that comes after TensorFlow has started into a finding.

        Such calls work at the top of a notebook, so they must not fail a job.
        """

        def configure(original: Any, *args: Any, **kwargs: Any) -> None:
            try:
                original(*args, **kwargs)
            except RuntimeError:
                self._job.finding(
                    "configured-too-late",
                    f"`{original.__name__}` had no effect: TensorFlow had already started.",
                    "Use `--cpu`, `--gpus` or `--env TF_FORCE_GPU_ALLOW_GROWTH=true` instead.",
                )

        replaces(tf.config.threading, "set_intra_op_parallelism_threads")(configure)
        replaces(tf.config.threading, "set_inter_op_parallelism_threads")(configure)
        replaces(tf.config.experimental, "set_memory_growth")(configure)

    def _notice_serving(self) -> None:
        """Tell the supervisor when the code begins to serve the other replicas."""

        @replaces(tf.distribute.Server, "join")
        def join(original: Any, server: Any) -> None:
            self._job.emit(events.Serving())  # it never returns, so the job must not wait for it
            original(server)

    def _notice_training_alone(self) -> None:
        """Notice gradients of weights that are not exchanged with the other workers."""

        @replaces(tf.GradientTape, "gradient")
        def gradient(
            original: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
        ) -> Any:
            if not self._communicates() and self._has_weights(sources):
                self._report_separate_copies()
            return original(tape, target, sources, *args, **kwargs)

    def _report_separate_copies(self) -> None:
        """Fail, unless separate copies are what the job has asked for."""
        message = (
            "The workers compute gradients without exchanging them, so each trains its own copy "
            "of the model, and only the chief's comes back."
        )
        hint = "Train with Keras 3, or inside `strategy.run` of a `MultiWorkerMirroredStrategy`."
        if self._job.launch.config.strategy != "none":
            hint = f"{self._why_plain}{hint} `--strategy none` asks for separate copies."
            raise Error("separate-copies", message, hint)
        self._job.finding(
            "separate-copies", message, "To train one model, remove `--strategy none`."
        )

    def _has_weights(self, sources: Any) -> bool:
        return any(isinstance(source, self.weight_types) for source in tf.nest.flatten(sources))

    def _communicates(self) -> bool:
        """Tell whether a gradient that is computed now is shared with other processes."""
        if self._gradients or self._job.launch.has_servers:
            return True
        return isinstance(tf.distribute.get_strategy(), _MULTI_WORKER)
