"""Decides whether `fit` is split among a TensorFlow job's processes, or has to be refused."""

from __future__ import annotations

from ....job_config import Mode
from ...planning import Distribution, JobRequest, assigned_variable, installed_version
from ...tensorflow.planning import starts_a_server
from .. import compat

_LEGACY_VARIABLE = "TF_USE_LEGACY_KERAS"
_FINDS_ITS_ROLE = {
    "TF_CONFIG",
    "TFConfigClusterResolver",
    "cluster_resolver",
    "replica",
    "evaluator",
}


def plan(request: JobRequest, distribution: Distribution) -> None:
    """Make the job data-parallel if it can be, or refuse a `fit` that cannot work in it."""
    if assigned_variable(request.trees, _LEGACY_VARIABLE) in ("1", "true", "True"):
        distribution.env[_LEGACY_VARIABLE] = "1"
    setting = (request.environment | distribution.env).get(_LEGACY_VARIABLE, "")
    if "tf_keras" in request.words or setting.lower() in ("1", "true"):
        request.require("tf_keras", ["tf-keras"])
        distribution.uses_legacy_api = True
        if request.may_distribute and "ps" not in request.extra_roles:  # those reasons come first
            distribution.why_plain = "the code uses tf-keras"

    # scikit-learn has a `fit` too.
    fits = "fit" in request.words and bool(request.words & {"keras", "compile"})
    if fits:
        _check_roles(request, distribution.uses_legacy_api)
    if not distribution.why_plain and request.training_processes > 1:
        distribution.mode = Mode.DATA_PARALLEL
        version = installed_version("keras") if fits else None
        if version and (refusal := compat.version_refusal(version)):
            raise refusal


def _check_roles(request: JobRequest, is_legacy: bool) -> None:
    """Refuse a `fit` that the job's parameter servers or evaluator would get in the way of."""
    words = request.words
    can_use_servers = is_legacy or starts_a_server(words) or "ClusterCoordinator" in words
    if "ps" in request.extra_roles and not can_use_servers:
        raise compat.fit_with_servers()
    if "evaluator" in request.extra_roles and not words & _FINDS_ITS_ROLE:
        raise compat.fit_on_evaluator()
