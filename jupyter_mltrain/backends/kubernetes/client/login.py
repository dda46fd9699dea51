"""Loads a target's credentials, and makes the pool of connections that uses them.

Importing the `kubernetes` package is slow, so this is imported only when a cluster is needed.
"""

from __future__ import annotations

import base64
import logging
import ssl
import threading
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3
from kubernetes import client, config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from ....records.plans import Target
from ....runtime.masking import Masker
from .kubeconfig import KUBECTL_HINT, ClusterError, with_context


def log_in(target: Target) -> tuple[Target, Any, Any]:
    """Return the target with its context and namespace, the library's settings, and the pool."""
    settings = client.Configuration()
    try:
        if target.kubeconfig:
            target = _load_kubeconfig(target, settings)
        else:
            config.load_incluster_config(settings)
        settings.host = settings.host.rstrip("/")
        _complete_proxy(settings)
        pool = client.rest.RESTClientObject(settings).pool_manager
        pool.connection_pool_kw["ssl_context"] = _tls_context(settings)
    except ClusterError:
        raise
    except Exception as error:
        # A YAML error would quote the file, tokens and all.
        why = str(error) if isinstance(error, config.ConfigException) else type(error).__name__
        message = f"{target.kubeconfig or 'The service account'} cannot be used: {why:.200}"
        raise ClusterError("no-cluster", message, KUBECTL_HINT) from None
    return target, settings, pool


def _load_kubeconfig(target: Target, settings: Any) -> Target:
    """Do what `load_kube_config` does, for a kubeconfig that need not have a current context."""
    files = KubeConfigMerger(target.kubeconfig)
    if files.config is None:
        raise config.ConfigException("it is no longer there")
    contexts = [context.value for context in files.config.value["contexts"]]
    # As for `kubectl`, the first file that has a current context decides.
    named = (files.config_files[path].get("current-context") for path in files.paths)
    target = with_context(target, contexts, next(filter(None, named), None))
    loader = _Loader(
        files.config, target.context, config_base_path=None, config_persister=files.save_changes
    )
    loader.load_and_set(settings)
    return target


class _Loader(KubeConfigLoader):
    """Raises when a login plugin fails. The library only logs that, and goes on with no login."""

    def _load_from_exec_plugin(self) -> Any:
        errors = _LoggedErrors()
        logging.root.addHandler(errors)
        try:
            has_logged_in = super()._load_from_exec_plugin()
        finally:
            logging.root.removeHandler(errors)
        if has_logged_in or "exec" not in self._user:
            return has_logged_in
        plugin = self._user["exec"].safe_get("command")
        reason = " ".join(" ".join(errors.messages).removeprefix("exec: ").split()).rstrip(".")
        reason = Masker.of({"reason": reason}).text(reason) or "it gave no token"
        raise ClusterError(
            "login-failed",
            f"The kubeconfig's login plugin `{plugin}` failed: {reason:.400}.",
            f"Check that it is on this process's PATH, and log in to its provider. {KUBECTL_HINT}",
        )


class _LoggedErrors(logging.Handler):
    """Keeps the errors that this thread logs."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.messages.append(record.getMessage())


def _complete_proxy(settings: Any) -> None:
    """Read a proxy's address as `kubectl` does. The library needs a scheme and drops a login."""
    if not settings.proxy:
        return
    if "://" not in settings.proxy:
        settings.proxy = f"http://{settings.proxy}"
    address = urlsplit(settings.proxy)
    if address.username and address.scheme in ("http", "https"):
        login = f"{unquote(address.username)}:{unquote(address.password or '')}".encode()
        settings.proxy_headers = {
            "proxy-authorization": f"Basic {base64.b64encode(login).decode()}"
        }


def _tls_context(settings: Any) -> ssl.SSLContext:
    """Return a context that checks the server's certificate as `kubectl` does.

    From Python 3.13 on, the default also wants extensions that the certificates of older EKS and
    GKE clusters lack.
    """
    mode = ssl.CERT_REQUIRED if settings.verify_ssl else ssl.CERT_NONE
    context = urllib3.util.create_urllib3_context(cert_reqs=mode)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.verify_ssl and not settings.ssl_ca_cert:
        context.load_default_certs()
    return context
