"""Decides whether `fit` is split among a TensorFlow job's processes, or has to be refused."""

from __future__ import annotations

import ast
import importlib.metadata
import importlib.util
import re

from ....job_config import Mode
from ...planning import Distribution, JobRequest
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
    if _turns_on_legacy_keras(request.trees):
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
        if fits and importlib.util.find_spec("keras"):
            _check_installed_keras(request.environment)


def _check_roles(request: JobRequest, is_legacy: bool) -> None:
    """Refuse a `fit` that the job's parameter servers or evaluator would get in the way of."""
    words = request.words
    can_use_servers = is_legacy or starts_a_server(words) or "ClusterCoordinator" in words
    if "ps" in request.extra_roles and not can_use_servers:
        raise compat.fit_with_servers()
    if "evaluator" in request.extra_roles and not words & _FINDS_ITS_ROLE:
        raise compat.fit_on_evaluator()


def _check_installed_keras(environment: dict[str, str]) -> None:
    backend = environment.get("KERAS_BACKEND") or "tensorflow"
    refusal = compat.keras_refusal(importlib.metadata.version("keras"), backend, environment)
    if refusal:
        raise refusal


def _turns_on_legacy_keras(trees: list[ast.AST]) -> bool:
    """Find the code's own `os.environ[...] = "1"`, which would run after TensorFlow's import."""
    pattern = re.compile(rf"\['{_LEGACY_VARIABLE}'\] = '(1|[Tt]rue)'")
    statements = (node for tree in trees for node in getattr(tree, "body", ()))
    assignments = (node for node in statements if isinstance(node, ast.Assign))
    return any(pattern.search(ast.unparse(node)) for node in assignments)
