"""The table of back ends. Each is imported at first use, so a local run loads no other."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator

from ..config.options import BACKENDS, Options
from ..config.settings import Settings
from ..errors import Error
from ..records.plans import Plan
from .base import Backend, RemoteBackend


@functools.cache
def named(name: str) -> Backend:
    """Return the back end that this value of `--on` stands for."""
    module, _, class_name = BACKENDS[name].rpartition(".")
    backend: Backend = getattr(importlib.import_module(f"{__package__}.{module}"), class_name)()
    return backend


def all_backends() -> Iterator[Backend]:
    """Yield every back end. Each is imported only when its turn comes."""
    return map(named, BACKENDS)


def choose(options: Options, settings: Settings) -> Backend:
    """Return the back end that a new run goes to."""
    backend = named(options.on)
    backend.check_options(options, settings)
    return backend


def of_plan(plan: Plan) -> Backend:
    """Return the back end that carries out a plan."""
    for backend in all_backends():
        if plan.engine in backend.engines:
            return backend
    message = f"This version does not know the engine `{plan.engine}`."
    raise Error("newer-format", message, "Upgrade jupyter-mltrain to open the run.")


def may_reach_a_cluster() -> bool:
    """Tell whether this machine has a login for one, without the slow import of its back end."""
    kubeconfig = importlib.import_module(f"{__package__}.kubernetes.client.kubeconfig")
    try:
        kubeconfig.current_target(None, None)
    except Error:
        return False
    return True


def remote_backends(options: Options, settings: Settings) -> list[RemoteBackend]:
    """Return the remote back end that `--on` names, or all of them if it is not set."""
    is_set = settings.get("on").source != "default"
    backends = [named(options.on)] if is_set else all_backends()
    return [backend for backend in backends if isinstance(backend, RemoteBackend)]
