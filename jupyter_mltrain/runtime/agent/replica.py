"""The agent of one replica, which is process 1 of its container.

It needs no notebook: it counts the attempts and ends the job by itself, and says that the job is
over only when the results are safe.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import os
import signal
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...errors import Error
from .. import events, failures, serialization
from ..bundle import Bundle, Program
from ..events import Event, Failure, Finding, Outcome
from ..launch import Launch
from ..masking import Masker
from ..storage import layout, object_store
from ..storage.setup import Setup
from ..storage.sync import CARRIED_OVER, Storage
from . import frames, inputs, packages, relay, steps
from .journal import Journal
from .katib import Collector
from .results import Results

EVICTED = 128 + signal.SIGTERM  # an exit status

_PUSH_SECONDS = 3.0
_STORE_SECONDS = 30.0
_OUTAGE_SECONDS = 180.0  # a file server comes back sooner, and so do renewed keys
_PEERS_SECONDS = 120.0
_TERMINATION_LOG = Path("/dev/termination-log")


def main() -> int:
    """Run the program `replica`."""
    inputs.unpack(layout.SMALL_BLOBS)
    return Replica(Setup.read()).run()


@dataclass
class _AttemptState:
    """What the chief stores as `attempt.json`, for a pod that may replace it."""

    attempt: int = 0
    deadline: float | None = None
    running: bool = False


class _Evicted(BaseException):
    """Interrupts the preparations when the pod is told to end."""


class Replica:
    """Prepares the pod, relays its supervisor's output, and stores the results and the outcome."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._plan = setup.own_replica
        self._name = self._plan.name
        self._is_chief_replica = self._plan == setup.chief
        self._may_restart = bool(os.environ.get(layout.MAY_RESTART))
        self._storage = Storage(setup, self._name, is_chief_replica=self._is_chief_replica)
        self._paths = self._storage.paths
        self._folder = setup.folder
        self._user_secrets = inputs.user_secrets()
        self._hidden = [*self._user_secrets.values(), setup.file_server_key, setup.signing_key]
        if setup.s3 and "key" in setup.s3:
            self._hidden += [setup.s3[name] for name in ("key", "secret", "token")]
        self._mask = Masker(self._hidden)
        self._journal = self._new_journal(lives_before=0)
        self._supervisor: relay.SupervisorProcess | None = None
        self._outcome: Outcome | None = None
        self._last_order: events.EndJob | None = None
        self._score: float | None = None
        self._state = _AttemptState()
        self._is_preparing = True
        self._has_code_ended = False
        self.is_evicted = False
        self._collector = Collector.if_present(setup.objective.metric) if setup.objective else None

    def run(self) -> int:
        """Run the replica to its end, and return the container's exit status."""
        signal.signal(signal.SIGTERM, self._on_terminate)
        try:
            self._run_job()
        except Error as error:
            self._fail(error)
        except _Evicted:
            pass
        self._is_preparing = False
        if self._outcome is None and not self.is_evicted and self._is_chief_replica:
            self._outcome = Outcome(failures.lost(self._setup.name, self._name))
        with contextlib.closing(self._storage):
            if self._outcome:
                return self._end_job(self._outcome)
            return self._leave() or self._status_for_own_job()

    def _run_job(self) -> None:
        """Fetch the code, its data and its packages, and run it under a supervisor."""
        bundle, program = inputs.fetch_program(self._setup, self._storage)
        self._mask = program.masker(self._hidden)
        env = inputs.environment_of(program)
        self._storage.configure(env, [*program.credentials(), *self._user_secrets.values()])
        # A file server may yet start, but a store is there or not.
        if not self._setup.file_server_host:
            self._storage.retry(self._storage.push, _STORE_SECONDS)
        if self._may_restart:
            has_work = self._take_over()
            if not has_work:
                return
        threading.Thread(target=self._push_regularly, daemon=True).start()

        self._journal.emit(events.ReplicaPreparing("Fetching its data"))
        if self._setup.steps:
            bundle = steps.resolve_inputs(self._setup, self._storage, bundle)
        inputs.fetch_blobs(self._storage, bundle.digests())
        self._make_folders(bundle)
        self._provide_packages(program, env)
        launch = replace(
            relay.launch_for(self._setup, self._plan, self._storage.results, env),
            attempt=self._state.attempt,
            deadline=self._state.deadline,
            hidden=self._hidden,
        )
        if self._folder_ends_with_pod:
            inputs.place_sources(bundle, program, launch)

        self._supervise(launch, env)
        is_condition = program.condition_item is not None
        if is_condition and self._outcome and not self._outcome.failure:
            steps.tell_argo(self._storage.results)

    def _on_terminate(self, *_: Any) -> None:
        """Handle SIGTERM, which is how Kubernetes ends a pod."""
        self.is_evicted = True
        self._storage.is_leaving.set()
        if self._supervisor:
            self._supervisor.stop()
        elif self._is_preparing:
            raise _Evicted

    # Before the code runs.

    @property
    def _folder_ends_with_pod(self) -> bool:
        return self._folder.is_relative_to(layout.LOCAL)

    def _new_journal(self, lives_before: int) -> Journal:
        token = self._setup.token
        if self._setup.config.keep_warm:
            life = frames.life_in_warm_pod(token)
        else:
            life = frames.new_life(lives_before)
        return Journal(self._storage.root / self._paths.journals(self._name), token, life)

    def _take_over(self) -> bool:
        """Learn what earlier pods did. Return whether there is still work to do."""
        storage = self._storage
        storage.replace_earlier_pods()
        journal_parts = storage.list_files(self._paths.journals(self._name))
        earlier_lives = {Path(part).parent for part in journal_parts}
        self._journal = self._new_journal(len(earlier_lives))
        self._outcome = storage.retry(self._read_outcome)
        if self._outcome:
            return False
        if not self._is_chief_replica:
            if earlier_lives:
                storage.retry(lambda: storage.pull(f"{storage.files}/"))
            return True

        stored = storage.read_json(self._paths.attempt)
        if not stored:
            return True
        self._state = serialization.from_json(_AttemptState, stored)
        if self._state.running:
            lost = failures.lost(self._setup.name, self._name)
            if self._state.attempt >= self._setup.config.retries:
                self._outcome = Outcome(lost)
                return False
            self._on_event(events.Retrying(self._state.attempt + 1, lost))
        storage.retry(lambda: storage.pull(*CARRIED_OVER, f"{storage.files}/"))
        return True

    def _make_folders(self, bundle: Bundle) -> None:
        """Make the folder for results, and the one that the code runs in with its files."""
        self._storage.make_folders()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            inputs.place_included_files(bundle, self._setup.moved_to)
        except OSError as error:
            message = f"Its folder {self._folder} cannot be prepared: {error.strerror}."
            hint = "Give `--workdir` a folder that the pod may write to, or leave it out."
            raise Error("bad-option", message, hint) from None

    def _provide_packages(self, program: Program, env: dict[str, str]) -> None:
        packages.provide(program, env, self._folder, self._journal, self._mask)

    # While the code runs.

    def _supervise(self, launch: Launch, env: dict[str, str]) -> None:
        """Run the supervisor to its end, and keep the files that the code wrote."""
        folder = self._folder if self._folder_ends_with_pod else None
        self._results = Results(self._journal, self._storage, self._name, folder)
        self._results.restore_written_files()

        self._journal.emit(events.ReplicaPreparing("Starting"))
        self._supervisor = self._start_supervisor(launch, env)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            relaying = pool.submit(self._relay, self._supervisor)
            status = self._supervisor.wait()
        self._has_code_ended = True
        relaying.result()

        if status:  # its peers will miss it, and the workload may start another pod
            self.is_evicted = True
        if folder:  # after a stop or an eviction too, as they may be the best model so far
            self._keep_written_files()

    def _keep_written_files(self) -> None:
        """Store the outputs, the chief's files and then the others', as the room may run out."""
        if self._is_chief_replica:
            self._push()
            self._results.keep_written_files()
            if len(self._setup.replicas) > 1 and not self.is_evicted:
                self._tell_peers(self._paths.chief_has_stored)
        elif self._results.written_files():
            if not self.is_evicted:
                self._tell_peers(self._paths.sending_marker(self._name))
                self._storage.wait_for([self._paths.chief_has_stored], _PEERS_SECONDS)
            self._results.keep_written_files()

    def _tell_peers(self, marker: str) -> None:
        with contextlib.suppress(Error):  # a marker only affects how long they wait
            self._storage.write_json(marker, {})

    def _start_supervisor(self, launch: Launch, env: dict[str, str]) -> relay.SupervisorProcess:
        relay.write_launch(launch)
        return relay.SupervisorProcess(relay.Subprocess("supervisor", env), launch.token)

    def _relay(self, supervisor: relay.SupervisorProcess) -> None:
        """Pass on the supervisor's text and act on its events, until its output ends."""
        try:
            for item in supervisor.output():
                if isinstance(item, bytes):
                    self._journal.write(item)
                elif isinstance(item, events.SyncRequested):
                    self._sync_checkpoints(item.direction)
                    supervisor.resume()
                else:
                    self._on_event(item)
        finally:
            supervisor.stop()

    def _sync_checkpoints(self, direction: str) -> None:
        """Do this replica's part in giving all replicas the chief's checkpoints, before a retry."""
        if direction == "out":  # a pod that has been replaced exits in this push, and cannot rejoin
            self._push()
        elif direction == "in" and not self._is_chief_replica:
            self._storage.retry(lambda: self._storage.pull(*CARRIED_OVER))

    def _on_event(self, event: Event) -> None:
        """Pass an event on, and note what it says. An outcome is held back until it is stored."""
        if isinstance(event, events.OutcomeDecided):
            self._outcome = Outcome(event.outcome.failure, score=self._score)
        elif isinstance(event, events.EndJob):
            self._last_order = event
        elif isinstance(event, (events.ArtifactSaved, events.Displayed)):
            self._results.announce(event)
        else:
            self._journal.emit(event)

        if isinstance(event, events.Scored):
            self._score = event.value
            if self._collector:
                self._collector.report(event.value)
        elif isinstance(event, events.AttemptStarted):
            self._save_state(_AttemptState(event.attempt, event.deadline, running=True))
        elif isinstance(event, events.Retrying):
            self._save_state(_AttemptState(event.attempt, self._state.deadline, running=False))

    def _save_state(self, state: _AttemptState) -> None:
        """Store the state of the attempt, if another pod may come after this one."""
        if self._may_restart:
            self._state = state
            self._storage.write_json(self._paths.attempt, serialization.to_json(state))

    def _push(self) -> None:
        self._storage.retry(self._storage.push)

    def _push_regularly(self) -> None:
        """Send the files every few seconds, and stop the supervisor once the job has an outcome."""
        has_pushed = False
        has_warned = False
        pushed_at = time.monotonic()
        while not self._storage.is_closed.wait(_PUSH_SECONDS):
            try:
                is_over = self._storage.push()
                if is_over and not self._outcome:
                    # Another replica has ended the job, perhaps before this one could join it.
                    self._outcome = self._read_outcome()
                has_pushed = True
                pushed_at = time.monotonic()
            except OSError as problem:
                is_refusal = isinstance(problem, object_store.Refused)
                is_lasting = is_refusal or time.monotonic() > pushed_at + _OUTAGE_SECONDS
                if self._has_code_ended or not is_lasting:  # the last push reports its own error
                    continue
                error = self._storage.cannot_store(problem)
                if is_refusal and not has_pushed:  # it would train for nothing
                    self._fail(error)
                elif not has_warned:
                    has_warned = True
                    self._journal.emit(events.FindingAdded(Finding.from_error(error)))
            if self._outcome and self._supervisor:
                self._supervisor.stop()

    # How it ends.

    def _read_outcome(self) -> Outcome | None:
        """Return the outcome that a replica has stored, if any. It tries only once."""
        stored = object_store.read_json(self._storage.object_store, self._paths.outcome)
        return serialization.from_json(Outcome, stored) if stored else None

    def _fail(self, error: Error) -> None:
        """Make the error the job's outcome, unless the job has failed or the pod is evicted."""
        if self.is_evicted:
            return
        if self._outcome and self._outcome.failure:
            return
        message = self._mask.text(f"{self._name}: {error.message}")
        self._outcome = Outcome(Failure(error.code, message, error.hint, self._name))

    def _end_job(self, outcome: Outcome) -> int:
        """Store the results and the outcome, announce it, and return the exit status."""
        if outcome.finished is None:
            outcome = replace(outcome, finished=time.time())
        if outcome.failure:
            self._storage.retry_seconds = min(self._storage.retry_seconds, _PEERS_SECONDS)
        elif self._is_chief_replica:
            self._wait_for_peers()
        try:
            self._push()
            # The first outcome stands: this pod may have been cut off while the job ended.
            outcome = self._storage.retry(self._read_outcome) or outcome
            self._storage.write_json(self._paths.outcome, serialization.to_json(outcome))
        except Error as error:
            if self.is_evicted:
                return EVICTED
            self._fail(error)
            outcome = self._outcome or outcome
        self._journal.emit(events.OutcomeStored(outcome))
        self._leave()

        if outcome.failure:
            return self._report_to_kubernetes(outcome.failure)
        if self._collector:
            seconds = self._setup.config.start_timeout
            self._collector.wait_until_ready(seconds, self._storage.is_leaving)
        return 0

    def _wait_for_peers(self) -> None:
        """Wait until the other replicas have left, as an operator ends them with the chief."""
        paths = self._paths
        peers = [replica.name for replica in self._setup.replicas[1:]]
        markers = self._storage.wait_for(map(paths.left_marker, peers), _PEERS_SECONDS)
        sending = [
            peer
            for peer in peers
            if paths.sending_marker(peer) in markers and paths.left_marker(peer) not in markers
        ]
        timeout = self._setup.config.start_timeout
        markers = self._storage.wait_for(map(paths.left_marker, sending), timeout)
        if late := [peer for peer in sending if paths.left_marker(peer) not in markers]:
            message = f"Not all the files that {', '.join(late)} wrote have come back in time."
            hint = "Raise `--start-timeout`, or write large files to a `--volume`."
            self._journal.emit(events.FindingAdded(Finding("output-skipped", message, hint)))

    def _report_to_kubernetes(self, failure: Failure) -> int:
        """Write the container's termination message, and return its exit status."""
        with contextlib.suppress(OSError):
            _TERMINATION_LOG.write_text(f"{failure.message} [{failure.code}]")
        is_to_blame = self._is_chief_replica or failure.replica == self._name
        return int(os.environ[layout.FAILURE_STATUS]) if is_to_blame or self._leads_own_job else 0

    @property
    def _leads_own_job(self) -> bool:
        """Whether a Job without the chief fails or completes by this replica's exit status."""
        return layout.APART_FROM_CHIEF in os.environ and self._plan.index == 0

    def _status_for_own_job(self) -> int:
        """Return the exit status that keeps such a Job from completing in a run that has failed."""
        order = self._last_order
        if not self._leads_own_job or (order and order.succeeded):
            return 0
        if order:  # a Job that fails ends the run, and the chief is still storing its files
            self._storage.wait_for([self._paths.outcome], _PEERS_SECONDS)
        return int(os.environ[layout.FAILURE_STATUS])

    def _leave(self) -> int:
        """Store the last files, say that this replica has left, and return the exit status."""
        try:
            self._push()
            if not self.is_evicted:
                self._storage.write_json(self._paths.left_marker(self._name), {})
        except Error as error:
            self._journal.write(f"{error.message}\n".encode())
        if not self.is_evicted:  # after an eviction, another pod carries on the output
            self._journal.emit(events.ReplicaLeft())
        return EVICTED if self.is_evicted else 0
