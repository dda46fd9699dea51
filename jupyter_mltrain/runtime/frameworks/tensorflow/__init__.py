"""TensorFlow: TF_CONFIG, strategies, collectives, tensors and `tf.data`."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..base import Framework, Packages, Session, Variables

if TYPE_CHECKING:
    from ...bundle import Bundle
    from ...job import Job
    from ...values.support import ValueSupport
    from ..planning import Distribution, JobRequest

_BUILDS = ("tensorflow", "tensorflow-cpu", "tensorflow-aarch64", "tensorflow-rocm", "tf-nightly")
_BUILDS_WITH_IMAGE = ("tensorflow", "tensorflow-cpu", "tensorflow-macos", "tensorflow-aarch64")


class TensorFlow(Framework):
    """Describes TensorFlow and its jobs."""

    name = "tensorflow"
    title = "TensorFlow"
    packages = Packages(
        modules=("tensorflow",),
        builds=(_BUILDS,),
        requirements=("tensorflow>=2.19",),
        dependency_bounds=("numpy>=1.26,<2.6",),  # 2.22 cannot be imported beside NumPy 2.6
    )
    variables = Variables(
        at_start={"TF_CPP_MIN_LOG_LEVEL": "1"},
        threads=("TF_NUM_INTRAOP_THREADS",),
        read_at_import=("TF",),
        to_spare_gpu={"TF_FORCE_GPU_ALLOW_GROWTH": "true"},
    )
    kind = "tfjob"
    workloads = ("tfjob", "job")
    opens_ports = True

    def is_named_in(self, words: set[str]) -> bool:
        return any(word.startswith("tensorflow") for word in words)

    def plan(self, request: JobRequest, distribution: Distribution) -> None:
        from . import planning

        planning.plan(request, distribution)

    def default_image(self, with_gpus: bool) -> str:
        from ..planning import installed_release

        suffix = "-gpu" if with_gpus else ""
        return f"tensorflow/tensorflow:{installed_release(*_BUILDS_WITH_IMAGE)}{suffix}"

    def gpu_packages(self) -> list[str]:
        from ..planning import installed_release

        # The image's own recipe has an older cuDNN than TensorFlow loads, and no NCCL.
        return [f"tensorflow[and-cuda]=={installed_release(*_BUILDS_WITH_IMAGE)}"]

    def environment(self, job: Job) -> dict[str, str]:
        from . import environment

        return environment.variables(job)

    def preload(self) -> None:
        for part in (".session", ".values"):
            importlib.import_module(part, __name__)

    def start_session(self, job: Job, bundle: Bundle, below: Session) -> Session:
        from . import session

        return session.start(job, bundle)

    def value_support(self, receiver_env: Mapping[str, str]) -> ValueSupport:
        from .values import TensorFlowValues

        return TensorFlowValues()

    def train_one_step(self) -> None:
        import tensorflow as tf

        weight = tf.Variable(1.0)
        with tf.GradientTape() as tape:
            loss = weight * weight
        weight.assign_sub(0.1 * tape.gradient(loss, weight))
