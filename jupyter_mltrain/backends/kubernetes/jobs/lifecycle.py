"""Decides when a run's data is uploaded and its objects removed, even if its submission fails."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from ....errors import Error
from ....records import locks
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....runtime import events
from ....runtime.events import Failure, Outcome, Status
from ..client.connection import call_with_timeout
from ..client.kubeconfig import ClusterError
from ..objects.run_objects import RunObjects
from ..storage.key_renewal import KeyRenewal
from ..storage.remote_store import RemoteStore
from . import cleanup
from .retrying import insist
from .upload import Upload

_ROLLBACK_SECONDS = 2


class Lifecycle:
    """What a recorder does for the objects of a job, a search or a Workflow as a whole."""

    def __init__(
        self, home: Home, folder: RunFolder, record: Record, get_objects: Callable[[], RunObjects]
    ) -> None:
        self.is_owner = home.started_here(record)
        self.was_cut_off = self.is_owner and submit_was_cut_off(folder)
        self._folder = folder
        self._get_objects = get_objects
        self._upload = Upload(home, folder, record)
        self._key_renewal = KeyRenewal(record)
        if self.is_owner:
            self._key_renewal.start()

    @property
    def reason(self) -> str:
        """Why the run has not been launched yet."""
        return self._upload.reason

    def has_sent(self, remote_store: RemoteStore, gives_up: Callable[[], bool]) -> bool:
        """Tell whether the upload has ended. The first call starts it.

        Raise what went wrong in it, which `launch_failure` turns into the run's failure.
        """
        return self._upload.poll(remote_store, gives_up)

    def release(self, outcome: Outcome | None, *, has_started: bool, is_collected: bool) -> None:
        """Remove what nobody needs any more, at the end of the run. No outcome means stopped."""
        self._key_renewal.stop()
        folder = self._folder
        if not folder.path.exists():  # deleted by hand, which is no reason to end a job
            return
        if self.was_cut_off:
            insist(lambda: cleanup.clear_away(self._get_objects(), folder, wrote=False))
        # What cannot be removed now holds no GPU, and Delete tries again.
        with contextlib.suppress(Error, OSError):
            if is_collected and not folder.cleared_file.exists():
                self._clean_up(outcome or Outcome(stopped=True), has_started=has_started)

    def _clean_up(self, outcome: Outcome, *, has_started: bool) -> None:
        """Remove a run that never started or was stopped from here. Leave any other to readers."""
        run_objects = self._get_objects()
        was_stopped_here = outcome.status is Status.STOPPED and self._folder.stop_file.exists()
        if was_stopped_here or not has_started:
            wrote = has_started or self._upload.has_reached_store
            cleanup.clear_away(run_objects, self._folder, wrote=wrote)
        else:
            cleanup.leave(run_objects, self._folder, outcome)


@contextlib.contextmanager
def rolled_back_on_failure(folder: RunFolder, remove: Callable[[], object]) -> Iterator[None]:
    """Call `remove` if the block that creates a run's objects fails or is interrupted."""
    folder.cleared_file.unlink(missing_ok=True)
    try:
        yield
    except BaseException:
        with contextlib.suppress(Error):  # the recorder then goes on trying
            call_with_timeout(remove, _ROLLBACK_SECONDS)
            folder.mark_cleared()
        raise


def cut_off_outcome() -> events.OutcomeDecided:
    """Return the event that ends a run whose submission was interrupted."""
    hint = "Nothing of it is left in the cluster. Start it again."
    failure = Failure("interrupted", "The run was interrupted while it was being submitted.", hint)
    return events.OutcomeDecided(Outcome(failure))


def launch_failure(error: Error | OSError) -> Failure:
    """Return the failure of a run that could not be launched. Raise an error that may pass."""
    if isinstance(error, ClusterError) and error.is_transient:
        raise error  # it will be tried again
    if isinstance(error, Error):
        return Failure.from_error(error)
    hint = "Check the space in the store, or raise `--results-size`."
    return Failure("cannot-store", f"Its data could not be sent: {error}.", hint)


def submit_was_cut_off(folder: RunFolder) -> bool:
    """Wait for the process that submits the run, and tell whether it failed to finish."""
    with locks.holding(folder.submit_lock):
        return not folder.submitted_file.exists()
