"""What a recorder owes a run's objects as a whole: it sends their data, and it clears them up."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from ....errors import Error
from ....records import locks
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import (
    KubernetesPlan,
)
from ....runtime import events
from ....runtime.events import Event, Failure, Outcome, Status
from ..client.connection import promptly
from ..client.kubeconfig import ClusterError
from ..client.waiting import in_background
from ..objects.run_objects import RunObjects
from ..storage.payload import Payload
from ..storage.remote_store import RemoteStore
from . import collect_results


class Lifecycle:
    def __init__(
        self, home: Home, folder: RunFolder, record: Record, deploy: Callable[[], RunObjects]
    ) -> None:
        self._home, self._folder, self._record, self._deploy = home, folder, record, deploy
        self.is_owner = home.started_here(record)
        self.was_cut_off = self.is_owner and _was_cut_off(folder)
        self.reason = "Its owner is sending its data"  # why it has not been launched
        self._sending: Future[None] | None = None
        self._has_sent = False

    def has_sent(self, remote_store: RemoteStore, gives_up: Callable[[], bool]) -> bool:
        """The first call starts it. Raises what went wrong, for `launch_failure`."""
        if self._sending is None:
            plan = KubernetesPlan.of(self._record.plan)
            payload = Payload(self._home, self._folder, self._record, plan)
            self.reason = f"Sending {payload.large_bytes / 1e6:,.0f} MB: keep this machine on"
            self._sending = in_background(lambda: self._send(payload, remote_store, gives_up))
        if is_done := self._sending.done():
            self._sending.result()
        return is_done

    def release(self, outcome: Outcome | None, *, has_started: bool, is_collected: bool) -> None:
        folder = self._folder
        if not folder.path.exists():  # deleted by hand, which is no reason to end a job
            return
        if self.was_cut_off:
            collect_results.insist(
                lambda: collect_results.clear_away(self._deploy(), folder, wrote=False)
            )
        # What cannot be removed now holds no GPU, and Delete tries again.
        with contextlib.suppress(Error, OSError):
            if is_collected and not folder.cleared_file.exists():
                self._clear_up(self._deploy(), outcome, has_started)

    def _send(
        self, payload: Payload, remote_store: RemoteStore, gives_up: Callable[[], bool]
    ) -> None:
        """A connection may break, but a full disk stays full."""
        while payload.large and not gives_up():
            with (
                contextlib.suppress(ConnectionError, TimeoutError, ClusterError),
                remote_store.open(gives_up) as object_store,
            ):
                self._has_sent = True
                payload.send(object_store)
                return
            time.sleep(1)

    def _clear_up(self, run_objects: RunObjects, outcome: Outcome | None, started: bool) -> None:
        status = outcome.status if outcome else Status.STOPPED
        if not started or (status is Status.STOPPED and self._folder.stop_file.exists()):
            collect_results.clear_away(run_objects, self._folder, wrote=started or self._has_sent)
            return
        run_objects.leave(f"{status} {(outcome and outcome.finished) or time.time():.0f}")
        if run_objects.annotations() is None:
            self._folder.mark_cleared()


@contextlib.contextmanager
def taken_back_on_failure(folder: RunFolder, remove: Callable[[], object]) -> Iterator[None]:
    """Around the creation of a run's objects."""
    folder.cleared_file.unlink(missing_ok=True)
    try:
        yield
    except BaseException:
        with contextlib.suppress(Error):  # the recorder then goes on trying
            promptly(remove, 2)
            folder.mark_cleared()
        raise


def cut_off_outcome() -> Event:
    hint = "Nothing of it is left in the cluster. Start it again."
    failure = Failure("interrupted", "It was cut off as it was submitted.", hint)
    return events.OutcomeDecided(Outcome(failure))


def launch_failure(error: Error | OSError) -> Failure:
    if isinstance(error, ClusterError) and error.may_pass:
        raise error  # it will be tried again
    if isinstance(error, Error):
        return Failure.from_error(error)
    hint = "Check the space in the store, or raise `--results-size`."
    return Failure("cannot-store", f"Its data could not be sent: {error}.", hint)


def _was_cut_off(folder: RunFolder) -> bool:
    """Wait for the process that submits it."""
    with locks.holding(folder.submit_lock):
        return not folder.submitted_file.exists()
