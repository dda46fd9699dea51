"""Talks to one namespace of one cluster. Every failure is a `ClusterError`."""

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
from .kubeconfig import KUBECTL_HINT, ClusterError
from .resources import Object, Resource
from .waiting import after, in_background

T = TypeVar("T")

CONTACT_SECONDS = 7.0

_CONNECT_SECONDS = 3.0
_ANSWER_SECONDS = 30.0
_TRIES = 3
_RETRY_PAUSE_SECONDS = 0.2
_PATIENCE_SECONDS = 30  # for a server that asks us to come back later
_REUSE_SECONDS = 30
_MAX_NAMED_RIGHTS = 4
_NETWORK_HINT = f"Check your network or VPN. {KUBECTL_HINT}"
_KNOWN_NETWORK_ERRORS = (
    "Connection refused|Name or service not known|No route to host|Network is unreachable"
    "|Temporary failure in name resolution|timed out"
)

# Connections that may be used once more, each with a function that tells whether it is too old.
_reusable: dict[Target, tuple[Cluster, Callable[[], bool]]] = {}


class Cluster:
    """A connection to one namespace. Making one logs in."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._log_in()
        self.namespace = self.target.namespace or "default"

    def get(self, resource: Resource, name: str) -> Object | None:
        """Return an object, or None if there is none of that name."""
        with _ignoring_status(404):
            return self.request("GET", self.path(resource, name))
        return None

    def listing(self, resource: Resource, **query: str) -> Object:
        """Return the list of the objects that the query selects."""
        return self.request("GET", self.path(resource), query)

    def create(self, resource: Resource, body: Object, *, dry_run: bool = False) -> Object | None:
        """Create an object and return it.

        Return None if it exists: it may be our own, from a request whose answer was lost.
        """
        query = {"fieldValidation": "Strict"}
        if dry_run:
            query["dryRun"] = "All"
        with _ignoring_status(409):
            return self.request("POST", self.path(resource), query, body)
        return None

    def patch(self, resource: Resource, name: str, changes: Object) -> Object | None:
        """Merge changes into an object and return it, or return None if there is none."""
        with _ignoring_status(404):
            return self.request("PATCH", self.path(resource, name), body=changes)
        return None

    def delete(self, resource: Resource, name: str, *, keeps_parts: bool = False) -> None:
        """Delete an object if it exists. With `keeps_parts`, the objects that it owns stay."""
        # Without a policy, a Job would leave its pods behind.
        query = {"propagationPolicy": "Orphan" if keeps_parts else "Background"}
        with _ignoring_status(404):
            self.request("DELETE", self.path(resource, name), query)

    def serves(self, resource: Resource) -> bool:
        """Tell whether the cluster has an API for this kind."""
        with _ignoring_status(404):
            served = self.request("GET", resource.root)["resources"]
            return any(item["name"] == resource.plural for item in served)
        return False

    def path(self, resource: Resource, *rest: str) -> str:
        """Return the API's path for a kind in this namespace, followed by these segments."""
        segments = ["namespaces", self.namespace, resource.plural, *rest]
        quoted = [quote(segment, safe="") for segment in segments]
        return "/".join([resource.root, *quoted])

    def request(
        self, method: str, path: str, query: dict[str, str] | None = None, body: Any = None
    ) -> Object:
        """Send a request and return its answer.

        All of our requests are safe to repeat, so one that is cut off is tried again.
        """
        import tenacity  # it is slow to import, and a dry run may never get here

        def request_once() -> Object:
            with self._open(method, path, query or {}, body, _ANSWER_SECONDS) as response:
                answer: Object = json.loads(response.data)
                return answer

        with_retries = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_should_retry),
            stop=tenacity.stop_after_attempt(_TRIES),
            wait=tenacity.wait_fixed(_RETRY_PAUSE_SECONDS),
            reraise=True,
        )
        try:
            return with_retries(request_once)
        except ValueError:
            raise self._unreachable("its answer is not Kubernetes's") from None

    def lines(self, path: str, query: dict[str, str], silence: float) -> Iterator[list[bytes]]:
        """Yield a stream's lines in batches as they come, after an empty batch once it is open.

        A line that a broken connection cut short is dropped.
        """
        with self._open("GET", path, query, None, silence) as response:
            yield []
            unfinished = b""
            for chunk in response.stream(1 << 16):
                *whole_lines, unfinished = (unfinished + chunk).split(b"\n")
                yield whole_lines
            if unfinished:
                yield [unfinished]

    def websocket(self, path: str, query: list[tuple[str, str]]) -> Any:
        """Open a websocket, or raise `ConnectionError`."""
        from kubernetes.stream.ws_client import create_websocket

        url = re.sub("^http", "ws", f"{self._settings.host}{path}?{urlencode(query)}")
        try:
            connect = functools.partial(create_websocket, self._settings, url, self._auth_headers())
            return call_with_timeout(connect, _ANSWER_SECONDS)
        except Exception as error:
            if getattr(error, "status_code", 0) == 401:
                self._log_in()
            raise ConnectionError(f"`exec` failed ({describe(error)[:120]})") from None

    @contextlib.contextmanager
    def _open(
        self, method: str, path: str, query: dict[str, str], body: Any, silence: float
    ) -> Iterator[Any]:
        """Send a request and give its response, which fails after `silence` seconds of no data."""
        import urllib3

        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"

        def send() -> Any:
            return self._pool.urlopen(
                method,
                f"{self._settings.host}{path}?{urlencode(query)}",
                headers={"Content-Type": content_type, **self._auth_headers()},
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
            patience = float(_PATIENCE_SECONDS)
            while 0 < (pause := _retry_after(response)) <= patience:
                response.close()
                time.sleep(pause)
                patience -= pause
                response = send()
            with contextlib.closing(response):
                if response.status >= 300:
                    raise self._error_for(response.status, response.data)
                yield response
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._network_error(error) from None

    def _auth_headers(self) -> dict[str, str]:
        """Return the headers for one request. The library renews a token when it is asked."""
        token = self._settings.auth_settings().get("BearerToken", {}).get("value")
        return {"authorization": token} if token else {}

    def _log_in(self) -> None:
        """Load the credentials, and fill in the target's context, namespace and server."""
        from .login import log_in

        target, settings, pool = log_in(self.target)
        if target.server not in (None, settings.host):
            message = (
                f"The run is on {target.server}, but its kubeconfig context now points to "
                f"{settings.host}."
            )
            hint = f"Restore `{target.context}` in the kubeconfig."
            raise ClusterError("no-cluster", message, hint)
        self.target = replace(target, server=settings.host)
        self._settings = settings
        self._pool = pool

    def _network_error(self, error: BaseException) -> ClusterError:
        """Return the error for a request that got no answer, with a hint that fits its cause."""
        text = str(error)
        if found := re.search(r"certificate verify failed: ([^(\"]+)", text):
            hint = (
                "Check the kubeconfig's `server` and `certificate-authority`, and whether a proxy "
                f"inspects TLS. {KUBECTL_HINT}"
            )
            reason = f"its certificate is not trusted ({found[1].strip(' .')})"
            return self._unreachable(reason, hint=hint)
        found = re.search(_KNOWN_NETWORK_ERRORS, text)
        reason = found[0].lower() if found else "the connection broke"
        if re.search("(Unable to|Cannot) connect to proxy|Tunnel connection failed", text):
            if refusal := re.search(r"Tunnel connection failed: (\d+[\w ]*)", text):
                reason = refusal[1]
            hint = (
                "Check the address and the password in HTTPS_PROXY, or add the cluster to NO_PROXY."
            )
            return self._unreachable(f"the proxy has failed ({reason})", hint=hint)
        return self._unreachable(reason)

    def _unreachable(self, reason: str, status: int = 0, hint: str = _NETWORK_HINT) -> ClusterError:
        message = f"The cluster at {self.target.server} cannot be reached: {reason}."
        return ClusterError("cluster-unreachable", message, hint, status)

    def _error_for(self, status: int, body: bytes) -> ClusterError:
        """Return the error that an unsuccessful response stands for."""
        try:
            message = str(json.loads(body)["message"])
        except (ValueError, TypeError, KeyError):
            message = f"HTTP {status}"
        if status == 401 or "system:anonymous" in message:
            hint = f"Log in again, as you do for `kubectl`. {KUBECTL_HINT}"
            message = f"{self.target.server} does not accept your login. It may have expired."
            return ClusterError("login-expired", message, hint, 401)
        if status == 429 or _has_lost_race_for_quota(status, body):
            hint = "The cluster is busy, and asks for fewer requests. Try again in a while."
            return self._unreachable(message[:200], 429, hint)
        if status >= 500 and "webhook" not in message:
            return self._unreachable(message[:200], status)
        if denied := re.search(r'cannot (\w+) resource "([^"]+)"', message):
            verb, plural = denied.groups()
            return missing_right([f"{verb} {plural}"], self.namespace)
        if message.startswith(f'namespaces "{self.namespace}" not found'):
            message = f"The namespace `{self.namespace}` does not exist on {self.target.server}."
            return ClusterError(
                "no-such-namespace", message, "Name your namespace with `--namespace`.", 400
            )
        hint = (
            "Correct the option or the pod template that this message names. `--dry-run` shows "
            "what is sent to the cluster."
        )
        return ClusterError("refused", f"The cluster refused it: {message[:600]}", hint, status)


def reach(target: Target, seconds: float = CONTACT_SECONDS) -> Cluster:
    """Return a cluster that has just answered. Logging in can be slow, so a login is reused."""
    if reusable := _reusable.pop(target, None):
        cluster, is_stale = reusable
        if not is_stale():
            return cluster

    def connect() -> Cluster:
        cluster = Cluster(target)
        cluster.request("GET", "/api")
        return cluster

    for library in ("kubernetes", "tenacity"):  # a slow disk must not pass for a slow cluster
        importlib.import_module(library)
    cluster = call_with_timeout(connect, seconds)
    if cluster.target != target:  # a plan has been made for it, and a submit will follow
        _reusable[cluster.target] = (cluster, after(_REUSE_SECONDS))
    return cluster


def call_with_timeout(function: Callable[[], T], seconds: float = CONTACT_SECONDS) -> T:
    """Call a function with a time limit, as name lookups and login helpers have none."""
    future = in_background(function)
    if not concurrent.futures.wait([future], seconds).done:
        message = f"The cluster, or its login, did not answer within {seconds:g} s."
        raise ClusterError("cluster-unreachable", message, _NETWORK_HINT)
    return future.result()


def missing_right(actions: list[str], namespace: str) -> ClusterError:
    """Return the error for actions that the account may not take, such as "create jobs"."""
    named = ", ".join(actions[:_MAX_NAMED_RIGHTS])
    if len(actions) > _MAX_NAMED_RIGHTS:
        named += f" (and {len(actions) - _MAX_NAMED_RIGHTS} more)"
    return ClusterError(
        "missing-right",
        f"Your account may not {named} in the namespace `{namespace}`.",
        "Check `--namespace`, or ask an administrator for the Role in docs/administration.md.",
        403,
    )


@contextlib.contextmanager
def _ignoring_status(status: int) -> Iterator[None]:
    try:
        yield
    except ClusterError as error:
        if error.status != status:
            raise


def _should_retry(error: BaseException) -> bool:
    """Tell whether to try again at once. A server that is busy has been waited for already."""
    if not isinstance(error, ClusterError):
        return False
    return error.code == "cluster-unreachable" and error.status != 429


def _has_lost_race_for_quota(status: int, body: bytes) -> bool:
    """Tell whether another request has updated a quota first. That has the status of "exists"."""
    return status == 409 and b"cannot be fulfilled on resourcequotas" in body


def _retry_after(response: Any) -> float:
    """Return after how many seconds the server wants the request again, or 0 if it does not."""
    if response.status == 409 and _has_lost_race_for_quota(response.status, response.data):
        return _RETRY_PAUSE_SECONDS
    if response.status != 429 and response.status < 500:
        return 0
    seconds = response.headers.get("Retry-After", "1" if response.status == 429 else "")
    return max(int(seconds), _RETRY_PAUSE_SECONDS) if seconds.isdecimal() else 0
