"""Runs in the chief's supervisor and decides for the whole job: start, start again, or end.

    supervisor  -> Hello                        whenever it is ready for an attempt
    coordinator -> StartAttempt                 once all are ready
    supervisor  -> ReplicaWaits                 whenever it stops or starts working
    supervisor  -> InputSampled, WeightsSampled as workers that have joined a group train
    supervisor  -> ReplicaDone | ReplicaFailed | ReplicaLeaving
    coordinator -> AbortAttempt | EndJob

The first failure is the cause: the others' failures follow from it.
"""

from __future__ import annotations

import hmac
import time
from collections.abc import Callable
from dataclasses import replace

from .. import events, failures, frameworks, open_ports
from ..channel import Channel, Loop, listen
from ..events import Event, Failure, Finding, Outcome
from ..launch import TRAINING_ROLES, Launch, split_address
from ..ports import connections
from .copies import Copies
from .partial_outputs import PartialOutputs
from .stalls import Stalls

_EVALUATOR_GRACE_SECONDS = 30.0
# A peer's death can reach TensorFlow a moment before it reaches us.
_CAUSE_GRACE_SECONDS = 1.0
_EVALUATOR_STOPPED = Finding(
    "evaluator-stopped",
    f"The evaluator was stopped {_EVALUATOR_GRACE_SECONDS:.0f} s after training ended.",
    "Let its loop end once it has seen the last checkpoint.",
)


def hello(launch: Launch) -> events.Hello:
    """Return the message by which a supervisor says that it is ready."""
    addresses = connections.own_addresses(launch.host) if launch.host else []
    return events.Hello(launch.password, launch.replica, launch.attempt, launch.host, addresses)


class Coordinator:
    """Listens for the supervisors of all replicas, its own included, and gives them orders."""

    def __init__(
        self,
        launch: Launch,
        loop: Loop,
        emit: Callable[[Event], None],
        partial_outputs: PartialOutputs,
    ) -> None:
        self._launch = launch
        self._loop = loop
        self._emit = emit
        self._partial_outputs = partial_outputs
        self._stalls = Stalls(launch, emit)
        self._copies = Copies(launch, emit)
        self._attempt = launch.attempt
        self._deadline = launch.deadline
        self._replicas: dict[Channel, str] = {}  # the name of each that has shown the password
        self._hosts: dict[str, str] = {}
        self._addresses: dict[str, list[str]] = {}  # all that each pod connects from
        self._ready: set[str] = set()
        self._done: set[str] = set()
        self._is_running = False
        self._has_ended = False
        self._waiting_since = time.time()
        self._training_ended_at: float | None = None
        # A failure that may only follow from another, which we wait a moment to hear of.
        self._peer_failure: Failure | None = None
        self._peer_failure_at = 0.0
        # The job's failure, which is announced once the chief has stored its partial outputs.
        self._unannounced: Failure | None = None
        self._ended_at = 0.0
        # The loss of a replica that has been told to leave, and stays until the chief has saved.
        self._coming_loss: Failure | None = None
        host, port = split_address(launch.coordinator)
        self._listener = listen(host if launch.loopback_only else "", port)
        loop.watch(self._listener, self._accept)

    def close(self) -> None:
        """Decide nothing more, as the chief's own replica is leaving."""
        self._has_ended = True

    def tick(self) -> None:
        """Act on any time limit that has passed."""
        if self._has_ended:
            self._announce_failure_when_due()
            return
        if loss := self._coming_loss:
            if not self._partial_outputs.are_awaited_before_leaving():
                self._coming_loss = None
                self._fail(loss)
            return
        now = time.time()
        start_timeout = self._launch.config.start_timeout
        if self._deadline and now > self._deadline:
            self._end(failures.timed_out())
        elif start_timeout and not self._is_running and now > self._waiting_since + start_timeout:
            absent = [peer.name for peer in self._launch.peers if peer.name not in self._ready]
            self._end(failures.never_started(absent, start_timeout))
        elif self._peer_failure and now > self._peer_failure_at + _CAUSE_GRACE_SECONDS:
            self._fail(self._blame_finished_peers(self._peer_failure))
        elif self._training_ended_at and now > self._training_ended_at + _EVALUATOR_GRACE_SECONDS:
            self._emit(events.FindingAdded(_EVALUATOR_STOPPED))
            self._end(None)

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        Channel(self._loop, connection, self._on_message)

    def _on_message(self, channel: Channel, message: Event | None) -> None:
        """Handle a message. Only `Hello` counts from a channel that has not shown the password."""
        if self._has_ended:
            return
        if isinstance(message, events.Hello):
            self._on_hello(channel, message)
        elif channel not in self._replicas:
            return
        elif message is None:
            self._on_lost(channel)
        elif self._is_running and isinstance(message, events.ReplicaDone):
            self._on_done(self._replicas[channel])
        elif self._is_running and isinstance(message, events.ReplicaFailed):
            self._on_failed(message.failure)
        elif self._is_running and isinstance(message, events.ReplicaLeaving):
            loss = failures.lost(self._launch.run, self._replicas[channel])
            self._coming_loss = self._coming_loss or loss
        elif self._is_running and isinstance(message, events.ReplicaWaits):
            self._stalls.note(self._replicas[channel], message.waits)
        elif self._is_running and isinstance(message, events.WeightsSampled):
            self._copies.note_weights(message)
        elif self._is_running and isinstance(message, events.InputSampled):
            self._copies.note_input(message)

    def _on_hello(self, channel: Channel, hello: events.Hello) -> None:
        """Admit a replica that has the password, and start the attempt once all are ready."""
        password = hello.password.encode(errors="replace")
        if not hmac.compare_digest(password, self._launch.password.encode()):
            channel.close()
            return
        if self._has_been_replaced(hello):
            channel.close()
            return
        for other, name in list(self._replicas.items()):
            if name == hello.name and other is not channel:
                other.close()  # its replacement has come before its machine was missed
                self._on_lost(other)
        self._replicas[channel] = hello.name
        if self._has_ended:  # by the loss of the one that it replaces
            channel.send(events.EndJob(succeeded=False))
            return
        if hello.host:
            self._hosts[hello.name] = hello.host
            self._addresses[hello.name] = hello.addresses
            self._check_address(channel, hello)
        self._ready.add(hello.name)
        self._attempt = max(self._attempt, hello.attempt)
        is_waiting = not (self._is_running or self._has_ended)
        if is_waiting and len(self._ready) == len(self._launch.peers):
            self._start_attempt()

    def _has_been_replaced(self, hello: events.Hello) -> bool:
        """Tell whether this is a pod that was cut off, and whose place another has taken."""
        if not hello.host or hello.name not in self._replicas.values():
            return False
        has_run_before = hello.attempt > 0  # a new pod knows of no attempt
        return has_run_before and hello.host != self._hosts.get(hello.name)

    def _check_address(self, channel: Channel, hello: events.Hello) -> None:
        """End the job if the guards would take its own replicas for strangers."""
        config = self._launch.config
        host = channel.peer_host()
        if not host or hello.name == self._launch.replica or open_ports.OPEN_PORTS in config.allow:
            return
        seen_at = str(connections.address_of(host))
        if seen_at not in hello.addresses and frameworks.named(config.framework).opens_ports:
            error = open_ports.refusal(
                f"the connections of {hello.name} seem to come from {seen_at}, which is not its "
                "address, as behind a service mesh"
            )
            self._end(Failure(error.code, error.message, error.hint, is_final=True))

    def _start_attempt(self) -> None:
        self._is_running = True
        self._stalls.restart()
        self._copies = Copies(self._launch, self._emit)
        timeout = self._launch.config.timeout
        if timeout and not self._deadline:
            self._deadline = time.time() + timeout
        self._emit(events.AttemptStarted(self._attempt, self._deadline))
        addresses = [address for each in self._addresses.values() for address in each]
        self._tell_all(events.StartAttempt(self._attempt, self._hosts, addresses))

    def _on_lost(self, channel: Channel) -> None:
        name = self._replicas.pop(channel)
        self._ready.discard(name)
        self._fail(failures.lost(self._launch.run, name))

    def _on_done(self, name: str) -> None:
        """End the job once no replica trains or evaluates."""
        self._done.add(name)
        busy_roles = {peer.role for peer in self._launch.peers if peer.name not in self._done}
        if not busy_roles.isdisjoint(TRAINING_ROLES):
            return
        if self._training_ended_at is None:
            self._training_ended_at = time.time()
        if "evaluator" not in busy_roles:
            self._end(self._copies.conclude())

    def _on_failed(self, failure: Failure) -> None:
        if not failure.needs_peer:
            self._fail(failure)
        elif self._peer_failure is None:
            self._peer_failure = failure
            self._peer_failure_at = time.time()

    def _blame_finished_peers(self, failure: Failure) -> Failure:
        """Explain a lost connection by the peers that had finished already, if there are any."""
        finished = [peer.name for peer in self._launch.peers if peer.name in self._done]
        if not finished or self._launch.has_servers:
            return failure
        names = ", ".join(finished)
        return replace(
            failure,
            code="workers-diverged",
            message=f"{failure.replica} waited for {names}, which had already finished the code.",
            hint="Every worker must take part in each `fit` and `strategy.run`: move the "
            "call out of the branch that only some of them take.",
            is_final=True,
        )

    def _fail(self, failure: Failure) -> None:
        """End the running attempt, and with it the job unless it is to be retried."""
        if not self._is_running or self._coming_loss:
            return
        if failure.is_final or self._attempt >= self._launch.config.retries:
            self._end(failure)
            return
        self._attempt += 1
        self._is_running = False
        self._training_ended_at = None
        self._peer_failure = None
        self._waiting_since = time.time()
        self._ready.clear()
        self._done.clear()
        self._emit(events.Retrying(self._attempt, failure))
        self._tell_all(events.AbortAttempt(self._attempt))

    def _end(self, failure: Failure | None) -> None:
        self._has_ended = True
        self._ended_at = time.time()
        if failure is None:
            self._partial_outputs.on_success()
            self._announce(None)
        else:
            self._unannounced = failure
            self._announce_failure_when_due()

    def _announce_failure_when_due(self) -> None:
        failure = self._unannounced
        if failure and not self._partial_outputs.are_awaited(failure, self._ended_at):
            self._unannounced = None
            self._announce(failure)

    def _announce(self, failure: Failure | None) -> None:
        self._emit(events.OutcomeDecided(Outcome(failure)))
        self._tell_all(events.EndJob(succeeded=failure is None))

    def _tell_all(self, order: Event) -> None:
        for channel in self._replicas:
            channel.send(order)
