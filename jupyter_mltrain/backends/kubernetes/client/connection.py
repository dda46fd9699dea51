"""One namespace of one cluster. Every failure is a `ClusterError`."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import importlib
import json
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from ....errors import describe
from ....records.plans import Target
from .kubeconfig import ClusterError, with_context
from .resources import Object, Resource
from .waiting import after, in_background

T = TypeVar("T")

CONTACT_SECONDS = 7.0
_CONNECT_SECONDS, _ANSWER_SECONDS, _TRIES = 3.0, 30.0, 3
_REUSE_SECONDS = 30
_recent: dict[Target, tuple[Cluster, Callable[[], bool]]] = {}
_CHECK = "`kubectl get pods` shows whether the cluster answers you."


def promptly(function: Callable[[], T], seconds: float = CONTACT_SECONDS) -> T:
    """Name lookups and login helpers have no time limit of their own."""
    future = in_background(function)
    if not concurrent.futures.wait([future], seconds).done:
        message = f"The cluster, or its login, did not answer within {seconds:g} s."
        raise ClusterError("cluster-unreachable", message, f"Check your network or VPN. {_CHECK}")
    return future.result()


class Cluster:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._log_in()
        self.namespace = self.target.namespace or "default"

    def get(self, resource: Resource, name: str) -> Object | None:
        with _unless(404):
            return self.request("GET", self.path(resource, name))
        return None

    def listing(self, resource: Resource, **query: str) -> Object:
        return self.request("GET", self.path(resource), query)

    def create(self, resource: Resource, body: Object, *, dry_run: bool = False) -> Object | None:
        """None if it exists: it may be our own, from a request whose answer was lost."""
        query = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
        with _unless(409):
            return self.request("POST", self.path(resource), query, body)
        return None

    def patch(self, resource: Resource, name: str, changes: Object) -> Object | None:
        with _unless(404):
            return self.request("PATCH", self.path(resource, name), body=changes)
        return None

    def delete(self, resource: Resource, name: str, *, keeps_parts: bool = False) -> None:
        policy = {"propagationPolicy": "Orphan" if keeps_parts else "Background"}
        with _unless(404):  # without the policy, a Job would leave its pods behind
            self.request("DELETE", self.path(resource, name), policy)

    def serves(self, resource: Resource) -> bool:
        with _unless(404):
            listed = self.request("GET", resource.root)["resources"]
            return any(item["name"] == resource.plural for item in listed)
        return False

    def path(self, resource: Resource, *rest: str) -> str:
        steps = ["namespaces", self.namespace, resource.plural, *rest]
        return "/".join([resource.root, *(quote(step, safe="") for step in steps)])

    def request(
        self, method: str, path: str, query: dict[str, str] | None = None, body: Any = None
    ) -> Object:
        """All of our requests are safe to repeat, so one that is cut off is tried again."""
        tries = 0
        while True:
            try:
                with self._open(method, path, query or {}, body, _ANSWER_SECONDS) as response:
                    answer: Object = json.loads(response.data)
                    return answer
            except ValueError:
                raise self._unreachable("its answer is not Kubernetes's") from None
            except ClusterError as error:
                tries += 1
                if error.code != "cluster-unreachable" or tries == _TRIES:
                    raise
                time.sleep(0.2)

    def lines(self, path: str, query: dict[str, str], silence: float) -> Iterator[list[bytes]]:
        """A stream's lines as they come. One that a broken connection cut short is dropped."""
        with self._open("GET", path, query, None, silence) as response:
            yield []  # it is open
            held = b""
            for chunk in response.stream(1 << 16):
                *whole, held = (held + chunk).split(b"\n")
                yield whole
            if held:
                yield [held]

    def websocket(self, path: str, query: list[tuple[str, str]]) -> Any:
        from kubernetes.stream.ws_client import create_websocket

        url = re.sub("^http", "ws", f"{self._settings.host}{path}?{urlencode(query)}")
        try:
            connect = functools.partial(create_websocket, self._settings, url, self._headers())
            return promptly(connect, _ANSWER_SECONDS)
        except Exception as error:
            if getattr(error, "status_code", 0) == 401:
                self._log_in()
            raise ConnectionError(f"`exec` failed ({describe(error)[:120]})") from None

    @contextlib.contextmanager
    def _open(
        self, method: str, path: str, query: dict[str, str], body: Any, silence: float
    ) -> Iterator[Any]:
        import urllib3

        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"

        def send() -> Any:
            return self._pool.urlopen(
                method,
                f"{self._settings.host}{path}?{urlencode(query)}",
                headers={"Content-Type": kind, **self._headers()},
                body=None if body is None else json.dumps(body).encode(),
                timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=silence),
                preload_content=False,
                retries=False,
            )

        try:
            response = send()
            if response.status == 401:  # the kubeconfig may hold a newer token by now
                response.close()
                self._log_in()
                response = send()
            with contextlib.closing(response):
                if response.status >= 300:
                    raise self._refusal(response.status, response.data)
                yield response
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._unreachable(_plainly(error)) from None

    def _headers(self) -> dict[str, str]:
        """Asked for each request, which is when the library renews a token."""
        token = self._settings.auth_settings().get("BearerToken", {}).get("value")
        return {"authorization": token} if token else {}

    def _log_in(self) -> None:
        from kubernetes import client, config

        settings, target = client.Configuration(), self.target
        try:
            if target.kubeconfig:
                target = with_context(target, *config.list_kube_config_contexts(target.kubeconfig))
                config.load_kube_config(target.kubeconfig, target.context, settings)
            else:
                config.load_incluster_config(settings)
            settings.host = settings.host.rstrip("/")
            pool = client.rest.RESTClientObject(settings).pool_manager
        except ClusterError:
            raise
        except Exception as error:
            # A YAML error would quote the file, tokens and all.
            why = str(error) if isinstance(error, config.ConfigException) else type(error).__name__
            message = f"{target.kubeconfig or 'The service account'} cannot be used: {why:.200}"
            raise ClusterError("no-cluster", message, _CHECK) from None
        if target.server not in (None, settings.host):
            message = f"The run is on {target.server}, but its context now means {settings.host}."
            raise ClusterError(
                "no-cluster", message, f"Restore `{target.context}` in the kubeconfig."
            )
        self.target = replace(target, server=settings.host)
        self._settings, self._pool = settings, pool

    def _unreachable(self, reason: str, status: int = 0) -> ClusterError:
        message = f"The cluster at {self.target.server} cannot be reached: {reason}."
        hint = f"Check your network or VPN. {_CHECK}"
        return ClusterError("cluster-unreachable", message, hint, status)

    def _refusal(self, status: int, body: bytes) -> ClusterError:
        try:
            message = str(json.loads(body)["message"])
        except (ValueError, TypeError, KeyError):
            message = f"HTTP {status}"
        if status == 401 or "system:anonymous" in message:
            hint = f"Log in again, as you do for `kubectl`. {_CHECK}"
            message = f"{self.target.server} does not accept your login. It may have expired."
            return ClusterError("login-expired", message, hint, 401)
        if status == 429 or (status >= 500 and "webhook" not in message):
            return self._unreachable(message[:200], status)
        if denied := re.search(r'cannot (\w+) resource "([^"]+)"', message):
            return missing_right([f"{denied[1]} {denied[2]}"], self.namespace)
        if message.startswith(f'namespaces "{self.namespace}" not found'):
            message = f"The namespace `{self.namespace}` does not exist on {self.target.server}."
            return ClusterError("no-such-namespace", message, "Name yours with `--namespace`.", 400)
        hint = "Mend the option or the pod template that it names. `--dry-run` shows the objects."
        return ClusterError("refused", f"The cluster refused it: {message[:600]}", hint, status)


def reach(target: Target, seconds: float = CONTACT_SECONDS) -> Cluster:
    """A cluster that has just answered. A login helper can take seconds, so one is reused."""

    def connect() -> Cluster:
        cluster = Cluster(target)
        cluster.request("GET", "/api")
        return cluster

    cluster, is_stale = _recent.pop(target, (None, bool))
    if cluster is None or is_stale():
        importlib.import_module("kubernetes")  # a slow disk must not pass for a slow cluster
        cluster = promptly(connect, seconds)
        if cluster.target != target:  # a plan has been made for it, and a submit will follow
            _recent[cluster.target] = cluster, after(_REUSE_SECONDS)
    return cluster


def missing_right(actions: list[str], namespace: str) -> ClusterError:
    more = f" (and {len(actions) - 4} more)" if actions[4:] else ""
    return ClusterError(
        "missing-right",
        f"Your account may not {', '.join(actions[:4])}{more} in the namespace `{namespace}`.",
        "Check `--namespace`, or ask an administrator for the Role in docs/administration.md.",
        403,
    )


@contextlib.contextmanager
def _unless(status: int) -> Iterator[None]:
    try:
        yield
    except ClusterError as error:
        if error.status != status:
            raise


def _plainly(error: BaseException) -> str:
    known = (
        "Connection refused|Name or service not known|No route to host|Network is unreachable"
        "|Temporary failure in name resolution|timed out|certificate verify failed"
    )
    found = re.search(known, str(error))
    return found[0].lower() if found else "the connection broke"
