"""Finds the cluster and the namespace: a kubeconfig's, or those of the pod that we are in."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ....errors import OUT_OF_TOUCH, Error
from ....records.plans import Target
from .resources import Object

KUBECTL_HINT = "`kubectl get pods` shows whether the cluster answers you."

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class ClusterError(Error):
    """The cluster cannot be reached, or has refused a request."""

    def __init__(self, code: str, message: str, hint: str, status: int = 0) -> None:
        super().__init__(code, message, hint)
        self.status = status  # of HTTP, or 0 if there was no answer

    @property
    def is_transient(self) -> bool:
        """Whether the same request may succeed later."""
        return self.code in OUT_OF_TOUCH


@contextlib.contextmanager
def unless_refused() -> Iterator[None]:
    """Leave the block if the cluster refuses a request. An error that may pass is still raised."""
    try:
        yield
    except ClusterError as error:
        if error.is_transient:
            raise


def current_target(context: str | None, namespace: str | None) -> Target:
    """Return where this process's settings would send a run, without contacting the cluster."""
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [Path(path).expanduser().absolute() for path in listed.split(os.pathsep) if path]
    files = [str(path) for path in paths if path.is_file()]
    if files:
        return Target(os.pathsep.join(files), context, namespace)
    if is_in_pod():
        return Target(namespace=namespace or own_namespace())
    hint = "Get one from your administrator, and save it there or name it in KUBECONFIG."
    raise ClusterError("no-cluster", f"There is no kubeconfig at {listed}.", hint)


def is_in_pod() -> bool:
    """Tell whether this process runs in a pod that has a service account's token."""
    return "KUBERNETES_SERVICE_HOST" in os.environ and (_SERVICE_ACCOUNT / "token").exists()


def own_namespace() -> str:
    """Return the namespace of the pod that this process runs in."""
    return (_SERVICE_ACCOUNT / "namespace").read_text().strip()


def with_context(target: Target, contexts: list[Object], current: str | None) -> Target:
    """Return the target with its context and its namespace filled in from a kubeconfig's."""
    by_name = {context["name"]: context["context"] for context in contexts}
    name = target.context or current
    if not name:
        message = f"{target.kubeconfig} has no current context."
        hint = f"Choose one with `--context`. It has: {', '.join(by_name) or 'none'}."
        raise ClusterError("no-cluster", message, hint)
    if name not in by_name:
        message = f"{target.kubeconfig} has no context `{name}`."
        raise ClusterError("no-cluster", message, f"It has: {', '.join(by_name)}.")
    namespace = target.namespace or by_name[name].get("namespace") or "default"
    return replace(target, context=name, namespace=namespace)
