"""Tries a request to the cluster or the store again, for as long as its error may pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..client.kubeconfig import ClusterError

T = TypeVar("T")


def retry(request: Callable[[], T], should_retry: Callable[[BaseException], bool]) -> T:
    """Make a request once a second, until it returns or raises an error that is not retried."""
    import tenacity  # it loads asyncio and tornado, which planning and listing have no use for

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(should_retry), wait=tenacity.wait_fixed(1)
    )
    return retrying(request)


def insist(request: Callable[[], T]) -> T:
    """Make a request until the cluster answers, as a run is not over while it may hold GPUs."""
    return retry(request, lambda error: isinstance(error, ClusterError) and error.is_transient)
