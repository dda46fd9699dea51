"""Tells from the times of training steps whether more workers pay, and if not, why."""

from __future__ import annotations

import os
import sys
from dataclasses import astuple, dataclass

from .events import Finding, Scaling, Shares, Split, SplitChosen
from .launch import Launch

# A short job is not judged. Load on the machine stretches its seconds, but not its CPU time.
_FEWEST_STEPS = 20
_FEWEST_SECONDS = 20.0
_FEWEST_CPU_SECONDS = 10.0
# Each further worker must add this share of the speed of one.
_LEAST_GAIN = 0.2


@dataclass
class StepTimes:
    """Sums over some training steps of one process."""

    steps: int = 0
    rows: int = 0
    seconds: float = 0.0
    input_seconds: float = 0.0
    exchange_seconds: float = 0.0
    cpu_seconds: float = 0.0

    def __add__(self, other: StepTimes) -> StepTimes:
        return StepTimes(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other))))

    def shares(self) -> Shares:
        """Return the parts of the time. Compute is what input and exchange leave."""
        input_share = min(float(self.input_seconds / self.seconds), 1.0)
        exchange = min(float(self.exchange_seconds / self.seconds), 1.0 - input_share)
        return Shares(input_share, 1.0 - input_share - exchange, exchange)


@dataclass(frozen=True)
class Setup:
    """How the workers share the work."""

    workers: int
    cores: int | None  # that all of them compute on, if they are on one machine's CPU
    split: SplitChosen | None
    input_is_split: bool
    syncs_batch_norm: bool
    can_read_own_input: bool = True  # whether `--input own` applies


def usable_cores(pid: int = 0) -> int:
    """Return how many cores a process may run on. The default is this process."""
    return len(os.sched_getaffinity(pid)) if sys.platform == "linux" else os.cpu_count() or 1


def shared_cores(launch: Launch) -> int | None:
    """Return the number of cores that the workers of a local job share, unless they use GPUs."""
    if launch.gpus or not launch.loopback_only:
        return None
    return usable_cores(os.getppid())  # the code may have pinned its own process to one


def judge(times: StepTimes, setup: Setup) -> Scaling | None:
    """Return what these steps say about the gain of more workers, or None if they are too few."""
    if setup.workers == 1 or not _is_enough_evidence(times):
        return None
    return Scaling(times.shares().exchange, _diagnose(times, setup))


def _diagnose(times: StepTimes, setup: Setup) -> Finding | None:
    """Return a finding if the workers gain little over one."""
    shares = times.shares()
    if setup.split and setup.split.way is Split.NONE:
        cause, hint = _nothing_is_split(setup.split)
    elif setup.cores and setup.cores < setup.workers:
        cause, hint = _too_few_cores(setup.cores)
    elif _speedup(shares, setup) >= 1 + _LEAST_GAIN * (setup.workers - 1):
        return None
    elif not setup.input_is_split and shares.input > shares.exchange:
        cause, hint = _input_dominates(shares, setup)
    else:
        cause, hint = _exchange_dominates(shares, setup)
    step = f"A step takes {1000 * times.seconds / times.steps:,.1f} ms"
    message = f"Using {setup.workers} workers does not pay. {step}, {cause}."
    return Finding("poor-scaling", message, hint)


def _is_enough_evidence(times: StepTimes) -> bool:
    return (
        times.steps >= _FEWEST_STEPS
        and times.seconds >= _FEWEST_SECONDS
        and times.cpu_seconds >= _FEWEST_CPU_SECONDS
    )


def _speedup(shares: Shares, setup: Setup) -> float:
    """Return how many times as long one worker would take, if time is in proportion to rows."""
    readers = setup.workers if setup.input_is_split else 1
    return shares.compute * setup.workers + shares.input * readers


def _nothing_is_split(split: SplitChosen) -> tuple[str, str]:
    cause = "and every worker computes the whole batch"
    if split.reason:
        cause += f", because {split.reason}"
    return cause, "Use one worker, which gives the same result."


def _too_few_cores(cores: int) -> tuple[str, str]:
    cause = "and the workers take turns on " + ("one core" if cores == 1 else f"{cores} cores")
    return cause, f"Use `--workers {cores}`, or run the job on a cluster."


def _input_dominates(shares: Shares, setup: Setup) -> tuple[str, str]:
    cause = f"of which {shares.input:.0%} is spent waiting for input that every worker reads whole"
    if not setup.can_read_own_input:
        return cause, "Load batches in the background, or have each worker read only its own rows."
    hint = (
        "Cache and prefetch the dataset, or give each worker its own files and add `--input own`."
    )
    return cause, hint


def _exchange_dominates(shares: Shares, setup: Setup) -> tuple[str, str]:
    cause = f"of which {shares.exchange:.0%} is spent on the exchange between workers"
    hint = "Use a larger batch or fewer workers."
    if setup.syncs_batch_norm:
        hint += " `--batch-norm per-worker` saves the exchanges of batch normalization."
    return cause, hint
