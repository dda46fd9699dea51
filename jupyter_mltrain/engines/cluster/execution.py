"""Follows one of our runs in a cluster. The job needs none of this to go on, or to end."""

from __future__ import annotations

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from ...errors import Error
from ...runtime import failures, wire
from ...store import locks
from ...store.folder import Record, RunFolder
from ...store.home import Home
from ...store.snapshot import Finding, Status
from . import hints, labels, settlement
from .client import Cluster, ClusterError, after, in_background
from .deployment import Deployment
from .kinds import KINDS
from .observation import Observation, out_of_touch
from .picture import KEEPER, Report, as_failure
from .plan import ClusterPlan
from .settlement import Outcome, Settlement
from .shelf import Shelf
from .shipment import Shipment

_IGNORED_SECONDS = 4.0  # a controller reacts within a tenth of one
_LAST_WORD_SECONDS = 2.0  # the runtime's account and the pods' arrive by different roads
_PODS_GONE_SECONDS = 20
_GOES_ON = "The job goes on while it has retries left."


class ClusterExecution:
    outlives_recorder = True

    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        self._home, self._folder, self._record = home, folder, record
        self._plan, self._is_owner = ClusterPlan.of(record.plan), home.started_here(record)
        self._observation = Observation(folder, record, KINDS[self._plan.engine], record.name)
        self._picture = self._observation.picture
        self._deployment: Deployment | None = None
        self._is_launched = self._has_run = False
        self._heard: Outcome | None = None
        self._departed: set[str] = set()
        self._verdict: wire.Event | None = None
        self._sending: Future[None] | None = None
        self._settling: Future[None] | None = None
        self._timers: dict[str, Callable[[], bool]] = {}
        self._was_cut_off = self._is_owner and _was_cut_off(folder)

    def observe(self, event: wire.Event) -> None:
        if event["type"] == "outcome":
            self._heard = self._heard or event
        elif event["type"] == "left":
            self._departed.add(event["from"])
        elif event["type"] == "preparing":
            self._departed.discard(event["from"])
        elif event["type"] == "started":
            self._has_run = True
        elif event["type"] == "verdict":
            self._verdict = self._verdict or event

    def read(self) -> Iterator[tuple[str, bytes]]:
        return self._observation.read()

    def advance(self) -> Iterator[wire.Event]:
        if self._was_cut_off:
            hint = "Nothing of it is left in the cluster. Start it again."
            failure = failures.failure("interrupted", "It was cut off as it was submitted.", hint)
            yield wire.event("verdict", failure=failure)
            return
        try:
            self._connect()
            if self._observation.error:
                raise self._observation.error
            if self._observation.is_current:
                yield from self._advance(self._observation.report())
        except ClusterError as error:
            yield from self._observation.obstacles([out_of_touch(error)])
            time.sleep(0.5)

    def halt(self) -> None:
        if not (self._verdict or self._is_abandoned()):
            while not self._is_connected():
                time.sleep(1)
            self._settling = self._settling or in_background(lambda: self._settle(None))
            self._settling.result()
        self._observation.close()

    def release(self) -> None:
        verdict = self._verdict or {"failure": None, "stopped": True}
        is_unwanted = self._was_cut_off or (
            self._folder.stop_file.exists() and verdict.get("stopped")
        )
        while self._was_cut_off and not self._is_connected():
            time.sleep(1)
        # What cannot be removed now holds no GPU, and Delete tries again.
        with contextlib.suppress(Error, OSError):
            deployment = self._deployment or self._deploy()
            if is_unwanted:
                clear_away(deployment, self._folder)
            elif not self._is_abandoned():
                status = Status.of_verdict(verdict)
                deployment.leave(f"{status} {verdict.get('finished') or time.time():.0f}")
                if deployment.annotations() is None:
                    self._folder.cleared_file.touch()
        shutil.rmtree(self._folder.scratch, ignore_errors=True)

    def _is_abandoned(self) -> bool:
        """Deleting a folder by hand is no reason to end a job, least of all another's."""
        return not self._folder.path.exists()

    def _deploy(self) -> Deployment:
        return Deployment(Cluster(self._plan.place), self._record, self._home.identity())

    def _is_connected(self) -> bool:
        with contextlib.suppress(ClusterError):
            self._connect()
            is_late = after(5)
            while not (self._observation.is_current or is_late()):
                time.sleep(0.03)
        return self._deployment is not None

    def _connect(self) -> None:
        if self._deployment:
            return
        deployment = self._deploy()
        self._learn(deployment, deployment.annotations())
        shelf = self._shelf = Shelf(deployment, self._picture.pods)
        self._observation.start(deployment.cluster, labels.selector(deployment.run), shelf)
        parts = (self._home, self._folder, deployment, self._observation, shelf, self._departed)
        self._settlement, self._deployment = Settlement(*parts), deployment

    def _learn(self, deployment: Deployment, notes: dict[str, str] | None) -> None:
        """The anchor says how far the owner has got, and with which engine."""
        kind = KINDS.get((notes or {}).get(labels.ENGINE, ""), self._picture.kind)
        self._is_launched = labels.UNLAUNCHED not in (notes or {})
        if self._deployment is None or kind is not self._picture.kind:
            selector = labels.selector(deployment.run)
            self._observation.watch_workload(deployment.cluster, kind, labelSelector=selector)

    def _advance(self, report: Report) -> Iterator[wire.Event]:
        say = self._observation.if_new
        yield from say("engine", name=self._picture.kind.name)
        if self._settling:
            if self._settling.done():
                self._settling.result()
            if self._heard and not self._heard["failure"]:
                yield from say("waiting", reason="Fetching the results")
                yield from self._observation.obstacles(self._why_not_fetched(report))
            return
        if not self._is_launched:
            yield from self._launch()
        yield from self._describe(report)
        if self._is_launched and report.is_ignored:
            yield from self._find_a_controller()
        elif self._is_over(report):
            suspected = self._suspect(report)
            self._settling = in_background(lambda: self._settle(suspected))

    def _describe(self, report: Report) -> Iterator[wire.Event]:
        say = self._observation.if_new
        for name, state in report.replicas.items():
            # Once its container runs, the replica speaks for itself.
            waits = {"status": state.status, "reason": state.reason}
            facts = waits if state.status is Status.PENDING and not self._heard else {}
            yield from say("pod", replica=name, node=state.node, **facts)
        if not self._heard and not self._timers.get("ignored", bool)():
            yield from self._observation.obstacles(report.obstacles)
        if self._is_launched and not self._has_run:
            running = sum(state.status is Status.RUNNING for state in report.replicas.values())
            yield from say(
                "waiting", reason=f"{running} of {len(report.replicas)} pods have started"
            )
        for name, problem in report.losses if self._plan.retries and not self._heard else ():
            message = f"{name} {problem.what}."
            yield from say("finding", code=problem.code, message=message, hint=_GOES_ON)

    def _why_not_fetched(self, report: Report) -> list[Finding]:
        found = [finding for finding in report.obstacles if finding.message.startswith(KEEPER)]
        if obstacle := self._settlement.obstacle:
            hint = "They are safe where they are, and it keeps trying."
            found.append(Finding("not-fetched", f"The results have not come yet: {obstacle}", hint))
        return found

    def _launch(self) -> Iterator[wire.Event]:
        assert self._deployment
        if not self._is_owner:
            yield from self._observation.if_new("waiting", reason="Its owner is sending its data")
            if self._has_lasted("looking", 2, again=True):
                self._learn(self._deployment, self._deployment.annotations())
        elif self._sending is None:
            shipment = Shipment(self._home, self._folder, self._record, self._plan)
            reason = f"Sending {shipment.large_bytes / 1e6:,.0f} MB. This machine must stay on"
            yield from self._observation.if_new("waiting", reason=reason)
            self._sending = in_background(lambda: self._send(shipment))
        elif self._sending.done():
            try:
                self._sending.result()
                self._deployment.launch(self._picture.kind.name)
                self._is_launched = True
            except (Error, OSError) as error:
                self._refuse(error)

    def _send(self, shipment: Shipment) -> None:
        """A connection may break, but a full disk stays full."""
        while shipment.large and not self._settling:
            with (
                contextlib.suppress(ConnectionError, TimeoutError, ClusterError),
                self._shelf.open(lambda: bool(self._settling)) as depot,
            ):
                shipment.send(depot)
                return
            time.sleep(1)

    def _refuse(self, error: Error | OSError) -> None:
        if isinstance(error, ClusterError) and error.status in (0, 401):
            raise error
        if isinstance(error, OSError):
            hint = "Check the space in the store, or raise `--results-size`."
            error = Error("cannot-store", f"Its data could not be sent: {error}.", hint)
        outcome = {"failure": failures.failure(error.code, error.message, error.hint)}
        self._settling = in_background(lambda: self._settle(outcome))

    def _find_a_controller(self) -> Iterator[wire.Event]:
        assert self._deployment
        kind, fallback = self._picture.kind, self._plan.fallback
        if not self._has_lasted("ignored", _IGNORED_SECONDS):
            return
        message = f"Nothing has picked up the {kind.resource.kind}: its operator is not running."
        if self._is_owner and fallback not in (None, kind.name):
            hint = "It runs as an Indexed Job instead. `--engine job` goes straight to that."
            self._deployment.change_engine(kind.name, str(fallback))
            self._learn(self._deployment, self._deployment.annotations())
            del self._timers["ignored"]
            yield wire.event("finding", code="no-operator", message=message, hint=hint)
            return
        hint = "Tell your administrator, or use `--engine job`, which needs none."
        yield from self._observation.obstacles([Finding("no-operator", message, hint)])
        if self._has_lasted("unattended", self._plan.start_timeout):
            outcome = {"failure": failures.failure("no-operator", message, hint)}
            self._settling = in_background(lambda: self._settle(outcome))

    def _is_over(self, report: Report) -> bool:
        self._timers.pop("ignored", None)
        if self._heard:
            failure = self._heard["failure"]
            is_vague = failure and hints.awaits_cause(failure, report)
            return not is_vague or self._has_lasted("cause", 2 * _LAST_WORD_SECONDS)
        if self._hopeless(report) or self._has_waited_too_long(report):
            return True
        if not self._is_launched:
            return False
        leader = report.replicas[self._plan.leader].status
        is_lost = report.losses and not self._plan.retries and not report.is_suspended
        if report.ended or leader is Status.SUCCEEDED or is_lost or self._is_withdrawn(report):
            return self._has_lasted("last word", _LAST_WORD_SECONDS)
        self._timers.pop("last word", None)
        return False

    def _is_withdrawn(self, report: Report) -> bool:
        assert self._deployment
        kind = self._picture.kind
        if report.workloads >= (len(self._plan.counts) if kind.name == "job" else 1):
            return False
        if "last word" in self._timers:
            return True
        if not self._has_lasted("looking", 0.5, again=True):  # the watch may only be behind
            return False
        self._learn(self._deployment, self._deployment.annotations())
        is_same = self._is_launched and kind is self._picture.kind
        return is_same and not self._deployment.has_workload(kind.name)

    def _hopeless(self, report: Report) -> failures.Failure | None:
        for name, state in [*report.replicas.items(), (KEEPER, report.keeper)]:
            if state and state.problem and state.problem.is_hopeless:
                return as_failure(name, state.problem)
        return None

    def _has_waited_too_long(self, report: Report) -> bool:
        """Replicas that have started give up by themselves. This is for when none has."""
        is_stuck = report.obstacles and all(
            state.status is Status.PENDING for state in report.replicas.values()
        )
        if not is_stuck or any(f.code in ("queued", "suspended") for f in report.obstacles):
            self._timers.pop("stuck", None)
            return False
        return self._is_owner and self._has_lasted("stuck", self._plan.start_timeout)

    def _suspect(self, report: Report) -> Outcome | None:
        if failure := self._hopeless(report):
            return {"failure": failure}
        if self._has_waited_too_long(report):
            failure = failures.never_started(list(report.replicas), self._plan.start_timeout)
            return {"failure": hints.sharpen(failure, report)}
        if not report.ended and self._is_withdrawn(report):
            return None
        return {"failure": report.failure(), "finished": report.ended_at}

    def _settle(self, suspected: Outcome | None) -> None:
        """The verdict goes through the leader's stream, so that it follows all that was fetched."""
        report = self._picture.report()  # before our own deletions add to it
        outcome = self._settlement.settle(self._heard, suspected, self._is_launched)
        if outcome and outcome["failure"] and outcome is not suspected:
            outcome = {**outcome, "failure": hints.sharpen(outcome["failure"], report)}
        self._observation.logs[self._plan.leader].add_event(settlement.verdict(outcome))

    def _has_lasted(self, what: str, seconds: float, *, again: bool = False) -> bool:
        has = self._timers.setdefault(what, after(seconds))()
        if has and again:
            del self._timers[what]
        return has


def clear_away(deployment: Deployment, folder: RunFolder) -> None:
    """Leave nothing of the run in the namespace, or in the store."""
    settlement.erase_from_store(deployment)
    deployment.remove()
    is_late = after(_PODS_GONE_SECONDS)
    while deployment.pods() and not is_late():
        time.sleep(0.2)
    folder.cleared_file.touch()


def _was_cut_off(folder: RunFolder) -> bool:
    """Wait for the process that submits it."""
    with locks.holding(folder.submit_lock):
        return not folder.submitted_file.exists()
