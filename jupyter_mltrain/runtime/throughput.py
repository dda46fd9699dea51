"""Reports how fast a worker trains, and where the time of its steps goes."""

from __future__ import annotations

import time

from . import events, scaling
from .job import Job
from .rate_limit import RateLimit
from .scaling import StepTimes

_SHORTEST_INTERVAL_SECONDS = 1.0
_MOST_SPLIT_REPORTS = 1000  # a loop may take turns between two models for days


class Throughput:
    """Sums up the training steps of one process. One lasts through all the loops of a job."""

    def __init__(self, job: Job, *, can_read_own_input: bool = True) -> None:
        self._job = job
        self._can_read_own_input = can_read_own_input
        self._split: events.SplitChosen | None = None
        self._split_reports = 0
        self._syncs_batch_norm = False
        self._input_is_split = True
        self._recent = StepTimes()  # since the last report
        self._total = StepTimes()  # up to the last report
        self._judged_seconds = 0.0  # of steps, at the last judgement
        self._reported_at = time.monotonic()
        self._cpu_at_report = time.process_time()
        self._limit = RateLimit(_SHORTEST_INTERVAL_SECONDS, self._reported_at)
        self._limit.postpone(self._reported_at)

    def set_split(self, way: events.Split, reason: str, *, syncs_batch_norm: bool = False) -> None:
        """Note how the next steps are split. The chief reports each change."""
        self._syncs_batch_norm = syncs_batch_norm
        before = self._split
        self._split = events.SplitChosen(way, reason)
        if before and before.way is not way:
            self._recent = StepTimes()
            self._total = StepTimes()
            self._judged_seconds = 0.0
        may_report = self._job.replica.is_chief and self._split_reports < _MOST_SPLIT_REPORTS
        if may_report and self._split != before:
            self._split_reports += 1
            self._job.emit(self._split)

    def add(
        self,
        rows: int,
        seconds: float,
        input_seconds: float,
        exchange_seconds: float,
        *,
        input_is_split: bool,
    ) -> None:
        """Count one step on this process's rows. `seconds` includes the other two times."""
        recent = self._recent
        recent.steps += 1
        recent.rows += rows
        recent.seconds += seconds
        recent.input_seconds += input_seconds
        recent.exchange_seconds += exchange_seconds
        self._input_is_split = input_is_split
        if time.monotonic() >= self._limit.due:
            self._report()

    def flush(self) -> None:
        """Report now if most steps are not reported yet, as a job may end within a second."""
        if self._recent.steps > self._total.steps:
            self._report()

    def _report(self) -> None:
        recent = self._recent
        if recent.seconds <= 0:
            return
        now = time.monotonic()
        cpu = time.process_time()
        share_in_steps = recent.seconds / max(now - self._reported_at, recent.seconds)
        recent.cpu_seconds = (cpu - self._cpu_at_report) * share_in_steps
        self._total += recent
        self._recent = StepTimes()
        self._reported_at = now
        self._cpu_at_report = cpu
        self._limit.postpone(now)
        if self._job.local_rank == 0:
            self._job.emit(events.SpeedMeasured(self._speed_of_replica(recent)))
            if self._total.seconds >= 2 * self._judged_seconds:
                self._judge_scaling()

    def _speed_of_replica(self, times: StepTimes) -> events.Speed:
        """Return the speed of the whole replica, whose processes each take as many rows."""
        processes = len(self._job.launch.me.addresses)
        return events.Speed(
            steps_per_second=times.steps / times.seconds,
            rows_per_second=processes * float(times.rows) / times.seconds,
            shares=times.shares(),
        )

    def _judge_scaling(self) -> None:
        setup = scaling.Setup(
            workers=self._job.replica.world_size,
            cores=scaling.shared_cores(self._job.launch),
            split=self._split,
            input_is_split=self._input_is_split,
            syncs_batch_norm=self._syncs_batch_norm,
            can_read_own_input=self._can_read_own_input,
        )
        judgement = scaling.judge(self._total, setup)
        if judgement:
            self._judged_seconds = self._total.seconds
            self._job.emit(events.ScalingJudged(judgement))
