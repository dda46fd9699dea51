"""Process 1 of a replica's container. It needs no notebook: it counts the attempts and ends the
job by itself, and says that the job is over only when the results are safe."""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import functools
import os
import signal
import threading
import time
from pathlib import Path
from typing import Any

from ...errors import Error
from .. import events, failures, frameworks, serialization
from ..bundle import Bundle, Program
from ..events import Event, Failure, Finding, Outcome
from ..launch import Launch
from ..masking import Masker
from ..storage import layout, object_store
from ..storage.sync import CARRIED_OVER, Storage
from ..values.blobs import Blobs
from . import frames, inputs, packages, relay, steps
from .journal import Journal
from .katib import Collector
from .results import Results

_PUSH_SECONDS, _STORE_SECONDS, _PEERS_SECONDS = 3.0, 30.0, 120.0
EVICTED = 128 + signal.SIGTERM


def main() -> int:
    inputs.unpack(layout.SMALL_BLOBS)
    return Replica(layout.Setup.read()).run()


class Replica:
    def __init__(self, setup: layout.Setup) -> None:
        self._setup = setup
        self._name = f"{os.environ[layout.ROLE]}-{os.environ[layout.INDEX]}"
        self._plan = next(replica for replica in setup.replicas if replica.name == self._name)
        self._is_chief_replica = self._plan is setup.replicas[0]
        self._may_restart = bool(os.environ.get(layout.MAY_RESTART))
        self._storage = Storage(setup, self._name, is_chief_replica=self._is_chief_replica)
        self._paths = self._storage.paths
        self._folder = setup.folder
        self._secrets = inputs.user_secrets()
        self._hidden = [*self._secrets.values(), setup.keeper_key]
        self._hidden += [setup.s3[name] for name in ("key", "secret", "token")] if setup.s3 else []
        self._mask = Masker(self._hidden)
        self._journal = self._new_journal(0)
        self._supervised: relay.Supervised | None = None
        self._outcome: Outcome | None = None
        self._score: float | None = None
        self._attempt: dict[str, Any] = {"attempt": 0, "deadline": None, "running": False}
        self.is_evicted, self._is_preparing = False, True
        self._collector = Collector.if_present(setup.objective.metric) if setup.objective else None

    def run(self) -> int:
        signal.signal(signal.SIGTERM, self._on_terminate)
        try:
            self._live()
        except Error as error:
            self._fail(error)
        except _Evicted:
            pass
        self._is_preparing = False
        if self._outcome is None and not self.is_evicted and self._is_chief_replica:
            self._outcome = Outcome(failures.lost(self._setup.name, self._name))
        with contextlib.closing(self._storage):
            return self._conclude(self._outcome) if self._outcome else self._leave()

    def _live(self) -> None:
        inputs.fetch_blobs(self._storage, [self._setup.bundle])
        bundle = Bundle.read(inputs.BLOBS / self._setup.bundle)
        inputs.fetch_blobs(self._storage, [bundle.program])
        program = bundle.load_program(Blobs(inputs.BLOBS))
        self._mask = program.masker(self._hidden)
        env = {**frameworks.START_ENVIRONMENT, **self._secrets, **os.environ, **program.env}
        self._storage.connect(env)
        if not self._setup.keeper:  # a keeper may still be starting, but a store is there or not
            self._storage.insist(self._storage.push, _STORE_SECONDS)
        if self._may_restart and not self._take_over():
            return
        threading.Thread(target=self._push_regularly, daemon=True).start()
        self._say("Fetching its data")
        if self._setup.steps:
            bundle = steps.feed(self._setup, self._storage, bundle)
        inputs.fetch_blobs(self._storage, bundle.digests())
        self._make_folders(bundle)
        self._provide_packages(program, env)
        launch = dataclasses.replace(
            relay.launch_for(self._setup, self._plan, self._storage.results, env),
            attempt=self._attempt["attempt"],
            deadline=self._attempt["deadline"],
            hidden=self._hidden,
        )
        if self._folder.is_relative_to(layout.LOCAL):
            inputs.place_sources(bundle, program, launch)
        self._supervise(launch, env)
        if program.gate_of is not None and self._outcome and not self._outcome.failure:
            steps.tell_argo(self._storage.results)

    def _provide_packages(self, program: Program, env: dict[str, str]) -> None:
        packages.provide(program, env, self._folder, self._journal, self._mask)

    def _start_supervisor(self, launch: Launch, env: dict[str, str]) -> relay.Supervised:
        relay.write_launch(launch)
        return relay.Supervised(relay.Program("supervisor", env), launch.token)

    def _on_terminate(self, *_: Any) -> None:
        self.is_evicted = True
        self._storage.is_leaving.set()
        if self._supervised:
            self._supervised.stop()
        elif self._is_preparing:
            raise _Evicted

    def _new_journal(self, lives_before: int) -> Journal:
        folder = self._storage.root / self._paths.journals(self._name)
        token, is_kept = self._setup.token, self._setup.config.keep_warm
        life = frames.life_in_warm_pod(token) if is_kept else frames.new_life(lives_before)
        return Journal(folder, token, life)

    def _say(self, reason: str) -> None:
        self._journal.emit(events.ReplicaPreparing(reason))

    def _take_over(self) -> bool:
        """Learn what earlier pods did. Return whether there is still work to do."""
        storage, paths = self._storage, self._paths
        parts = storage.insist(lambda: storage.object_store.sizes(paths.journals(self._name)))
        self._journal = self._new_journal(len({Path(part).parent for part in parts}))
        self._outcome = storage.insist(self._read_outcome)
        if self._outcome or not self._is_chief_replica:
            return not self._outcome
        before = storage.insist(lambda: object_store.read_json(storage.object_store, paths.attempt))
        self._attempt = before or self._attempt
        if self._attempt["running"]:
            lost = failures.lost(self._setup.name, self._name)
            if self._attempt["attempt"] >= self._setup.config.retries:
                self._outcome = Outcome(lost)
                return False
            self._on_event(events.Retrying(self._attempt["attempt"] + 1, lost))
        if before:
            storage.insist(lambda: storage.pull(*CARRIED_OVER, f"{layout.FILES}/"))
        return True

    def _make_folders(self, bundle: Bundle) -> None:
        try:
            self._storage.results.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._storage.failure(error) from None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            inputs.place_included_files(bundle, self._setup.moved_to)
        except OSError as error:
            message = f"Its folder {self._folder} cannot be prepared: {error.strerror}."
            hint = "Give `--workdir` a folder that the pod may write to, or leave it out."
            raise Error("bad-option", message, hint) from None

    def _supervise(self, launch: Launch, env: dict[str, str]) -> None:
        comes_back = self._is_chief_replica and self._folder.is_relative_to(layout.LOCAL)
        folder = self._folder if comes_back else None
        self._results = Results(self._journal, self._storage.results, folder)
        if comes_back and self._attempt["attempt"]:
            self._results.put_back_written_files()
        self._say("Starting")
        self._supervised = supervised = self._start_supervisor(launch, env)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            relaying = pool.submit(self._relay, supervised)
            status = supervised.wait()
        relaying.result()
        if status:  # its peers will miss it, and the engine may start another
            self.is_evicted = True
        if comes_back:  # after a stop or an eviction too, as they may be the best model so far
            self._push()  # the outputs come first
            self._results.keep_written_files(self._push)

    def _push(self) -> None:
        self._storage.insist(self._storage.push)

    def _relay(self, supervised: relay.Supervised) -> None:
        try:
            for item in supervised.output():
                if isinstance(item, bytes):
                    self._journal.write(item)
                elif isinstance(item, events.SyncRequested):
                    self._sync(item.direction)
                    supervised.resume()
                else:
                    self._on_event(item)
        finally:
            supervised.stop()

    def _sync(self, direction: str) -> None:
        """Before a retry, all replicas get the leader's checkpoints."""
        if direction == "out" and self._is_chief_replica:
            self._push()
        elif direction == "in" and not self._is_chief_replica:
            self._storage.insist(lambda: self._storage.pull(*CARRIED_OVER))

    def _read_outcome(self) -> Outcome | None:
        stored = object_store.read_json(self._storage.object_store, self._paths.outcome)
        return serialization.from_json(Outcome, stored) if stored else None

    def _on_event(self, event: Event) -> None:
        if isinstance(event, events.OutcomeDecided):
            self._outcome = Outcome(event.outcome.failure, score=self._score)
        elif isinstance(event, (events.ArtifactSaved, events.Displayed)):
            self._results.announce(event)
        else:
            self._journal.emit(event)
        if isinstance(event, events.Scored):
            self._score = event.value
            if self._collector:
                self._collector.report(event.value)
        if isinstance(event, (events.AttemptStarted, events.Retrying)) and self._may_restart:
            self._attempt["attempt"] = event.attempt
            if isinstance(event, events.AttemptStarted):
                self._attempt["deadline"] = event.deadline
            self._attempt["running"] = isinstance(event, events.AttemptStarted)
            self._save(self._paths.attempt, self._attempt)

    def _save(self, path: str, data: Any) -> None:
        self._storage.insist(
            functools.partial(object_store.write_json, self._storage.object_store, path, data)
        )

    def _push_regularly(self) -> None:
        has_worked = has_warned = False
        while not self._storage.is_closed.wait(_PUSH_SECONDS):
            try:
                if self._storage.push() and not self._outcome:
                    # Another replica has ended the job, perhaps before this one could join it.
                    self._outcome = self._read_outcome()
                has_worked = True
            except object_store.Refused as refusal:
                error = self._storage.failure(refusal)
                if not has_worked:  # it would train for nothing
                    self._fail(error)
                elif not has_warned:
                    has_warned = True
                    self._journal.emit(events.FindingAdded(Finding.from_error(error)))
            except OSError:
                continue
            if self._outcome and self._supervised:
                self._supervised.stop()

    def _fail(self, error: Error) -> None:
        """Unless it has failed already."""
        if not (self.is_evicted or (self._outcome and self._outcome.failure)):
            message = self._mask.text(f"{self._name}: {error.message}")
            failure = Failure(error.code, message, error.hint, self._name)
            self._outcome = Outcome(failure)

    def _conclude(self, outcome: Outcome) -> int:
        outcome = dataclasses.replace(outcome, finished=outcome.finished or time.time())
        if outcome.failure:
            self._storage.patience = min(self._storage.patience, _PEERS_SECONDS)
        elif self._is_chief_replica:
            self._storage.wait_for_peers(_PEERS_SECONDS)
        try:
            self._push()
            self._save(self._paths.outcome, serialization.to_json(outcome))
        except Error as error:
            if self.is_evicted:
                return EVICTED
            self._fail(error)
            outcome = self._outcome or outcome
        self._journal.emit(events.OutcomeStored(outcome))
        self._leave()
        failure = outcome.failure
        if failure:
            with contextlib.suppress(OSError):
                Path("/dev/termination-log").write_text(f"{failure.message} [{failure.code}]")
        elif self._collector:
            self._collector.wait(self._setup.config.start_timeout, self._storage.is_leaving)
        is_to_blame = failure and (self._is_chief_replica or failure.replica == self._name)
        return int(os.environ[layout.FAILURE_STATUS]) if is_to_blame else 0

    def _leave(self) -> int:
        try:
            self._push()
            if not self.is_evicted:
                self._save(self._paths.has_left(self._name), {})
        except Error as error:
            self._journal.write(f"{error.message}\n".encode())
        if not self.is_evicted:  # or else another pod may say more
            self._journal.emit(events.ReplicaLeft())
        return EVICTED if self.is_evicted else 0


class _Evicted(BaseException):
    pass
