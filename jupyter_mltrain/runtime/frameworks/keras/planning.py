"""Plans Keras's part of a job, by its back end."""

from __future__ import annotations

from ..planning import Distribution, JobRequest, installed_version
from . import backends, compat
from .on_tensorflow import planning as on_tensorflow

# The modules through which code joins its workers itself: Keras's, and PyTorch's or JAX's.
_JOINS_ITS_PEERS = {"distribution", "distributed"}


def plan(request: JobRequest, distribution: Distribution, is_named: bool) -> None:
    """Give the job its back end, and split or refuse a `fit` on several workers."""
    backend = backends.TENSORFLOW
    if is_named:
        backend = backends.of_job(request.clues)
        distribution.env |= backends.variables(request.clues)
    if backend != backends.TENSORFLOW:
        _plan_other_backend(request, distribution, backend)
    elif request.framework == backends.FRAMEWORKS[backend]:
        on_tensorflow.plan(request, distribution)


def _plan_other_backend(request: JobRequest, distribution: Distribution, backend: str) -> None:
    """Plan a job whose back end trains in one process, unless PyTorch's job splits its calls."""
    is_split = backend == backends.PYTORCH and request.framework == backends.FRAMEWORKS[backend]
    is_joined = is_split or bool(request.words & _JOINS_ITS_PEERS)
    would_train_apart = "fit" in request.words and not is_joined
    if would_train_apart and request.may_distribute and request.training_replicas > 1:
        raise compat.undistributed_backend(backend)
    request.require("keras", [compat.REQUIREMENT])
    if backend in backends.FRAMEWORKS:
        request.require(backend, [backend])
    version = installed_version("keras")
    distribution.lacking_in_image.append(f"keras=={version}" if version else compat.REQUIREMENT)
