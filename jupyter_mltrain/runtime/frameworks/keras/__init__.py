"""Keras: reports, resumes and distributes a `fit` that knows nothing of us.

What splits it among workers is in `on_tensorflow` and `on_pytorch`.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..base import Framework, HighLevelApi, Packages, Session, Variables
from . import backends, compat

if TYPE_CHECKING:
    from ...bundle import Bundle
    from ...job import Job
    from ...values.support import ValueSupport
    from ..planning import Clues, Distribution, JobRequest


class Keras(HighLevelApi):
    """Describes Keras, which runs on TensorFlow, JAX or PyTorch."""

    name = "keras"
    title = "Keras"
    packages = Packages(
        modules=("keras", "tf_keras"),
        builds=(("keras",), ("tf-keras",)),
        requirements=(compat.REQUIREMENT,),
        same_version=("keras", "tf-keras"),  # models travel as the private state of one version
    )
    variables = Variables(read_at_import=("KERAS",))
    cache_folders = (".keras",)

    def is_named_in(self, words: set[str]) -> bool:
        return any(word.startswith(("keras", "tf_keras", "scikeras")) for word in words)

    def framework_for(self, clues: Clues) -> str | None:
        return backends.FRAMEWORKS.get(backends.of_job(clues))

    def is_loaded_with(self, framework: Framework, environment: Mapping[str, str]) -> bool:
        # TensorFlow's own `tf.keras` is Keras, whichever back end that has.
        wanted = (backends.TENSORFLOW, environment.get(backends.VARIABLE, ""))
        return framework.name in map(backends.FRAMEWORKS.get, wanted)

    def plan(self, request: JobRequest, distribution: Distribution) -> None:
        from . import planning

        planning.plan(request, distribution, self.is_named_in(request.words))

    def prepare_to_load(self, state: dict[str, Any]) -> None:
        backend = state.get(backends.STATE_KEY, backends.TENSORFLOW)
        if backend != backends.TENSORFLOW and not backends.loaded():
            os.environ[backends.VARIABLE] = backend

    def preload(self) -> None:
        importlib.import_module("keras")
        sessions = {backends.TENSORFLOW: ".on_tensorflow.session", backends.PYTORCH: ".on_pytorch"}
        for part in (sessions.get(backends.loaded() or "", ".unsplit"), ".values"):
            importlib.import_module(part, __name__)

    def start_session(self, job: Job, bundle: Bundle, below: Session) -> Session:
        if backends.is_tensorflow():
            from .on_tensorflow import session

            session.install(job, bundle, below)
        elif backends.loaded() == backends.PYTORCH:
            from . import on_pytorch

            on_pytorch.install(job, below)
        else:
            from . import unsplit

            unsplit.install(job, below)
        return below

    def value_support(self, receiver_env: Mapping[str, str]) -> ValueSupport:
        from .values import KerasValues

        submitters = os.environ.get(backends.SUBMITTER_VARIABLE)
        return KerasValues(receiver_env.get(backends.VARIABLE) or submitters or backends.loaded())

    def train_one_step(self) -> None:
        import keras
        import numpy

        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.train_on_batch(numpy.ones((2, 1)), numpy.ones((2, 1)))
