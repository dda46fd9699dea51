"""Sends the part of a run's payload that is too large for its Secret to its object store."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future

from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import KubernetesPlan
from ..client.kubeconfig import ClusterError
from ..client.waiting import in_background
from ..storage.payload import Payload
from ..storage.remote_store import RemoteStore
from .retrying import retry


class Upload:
    """The upload of one run's data, which goes on in the background."""

    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        self.reason = "Its owner is sending its data"  # why the run waits
        self.has_reached_store = False  # so the store may have files of the run
        self._home = home
        self._folder = folder
        self._record = record
        self._sending: Future[None] | None = None

    def poll(self, remote_store: RemoteStore, gives_up: Callable[[], bool]) -> bool:
        """Start it if need be, and tell whether it has ended. Raise what went wrong in it."""
        if self._sending is None:
            plan = KubernetesPlan.of(self._record.plan)
            payload = Payload(self._home, self._folder, self._record, plan)
            self.reason = f"Sending {payload.large_bytes / 1e6:,.0f} MB: keep this machine on"
            self._sending = in_background(lambda: self._send(payload, remote_store, gives_up))
        if not self._sending.done():
            return False
        self._sending.result()
        return True

    def _send(
        self, payload: Payload, remote_store: RemoteStore, gives_up: Callable[[], bool]
    ) -> None:
        def send_once() -> None:
            if gives_up():
                return
            with remote_store.open(gives_up) as store:
                self.has_reached_store = True
                payload.send(store)

        if payload.large:
            retry(send_once, _is_connection_problem)


def _is_connection_problem(error: BaseException) -> bool:
    """Tell whether another try may help. A connection may break, but a full disk stays full."""
    return isinstance(error, (ConnectionError, TimeoutError, ClusterError))
