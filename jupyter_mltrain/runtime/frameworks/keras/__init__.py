"""Keras: reports, resumes and distributes a `fit` that knows nothing of us.

What needs its TensorFlow backend is in `on_tensorflow`.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from ..base import Framework, Packages, Session, Variables
from . import compat

if TYPE_CHECKING:
    from ...bundle import Bundle
    from ...job import Job
    from ...values.support import ValueSupport
    from ..planning import Distribution, JobRequest


class Keras(Framework):
    """Describes Keras, which runs on top of TensorFlow."""

    name = "keras"
    title = "Keras"
    runs_on = "tensorflow"
    packages = Packages(
        modules=("keras", "tf_keras"),
        builds=(("keras",), ("tf-keras",)),
        requirements=(compat.keras_requirement(),),
        same_version=("keras", "tf-keras"),  # models travel as the private state of one version
    )
    variables = Variables(read_at_import=("KERAS",))
    cache_folders = (".keras",)

    def is_named_in(self, words: set[str]) -> bool:
        return any(word.startswith(("keras", "tf_keras", "scikeras")) for word in words)

    def plan(self, request: JobRequest, distribution: Distribution) -> None:
        from .on_tensorflow import planning

        planning.plan(request, distribution)

    def preload(self) -> None:
        for part in ("keras", ".on_tensorflow.session", ".values"):
            importlib.import_module(part, __name__)

    def start_session(self, job: Job, bundle: Bundle, below: Session) -> Session:
        from .on_tensorflow import session

        session.install(job, bundle, below)
        return below

    def value_support(self) -> ValueSupport:
        from .values import KerasValues

        return KerasValues()

    def train_one_step(self) -> None:
        import keras
        import numpy

        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.train_on_batch(numpy.ones((2, 1)), numpy.ones((2, 1)))
