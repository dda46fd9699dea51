"""Compares what the workers train, to tell one model from separate copies.

The workers send their samples this way, and not to one another. So a comparison never waits for a
worker, whatever the code has done to its group of processes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from .. import events
from ..events import Event, Failure, Finding, WeightsSampled
from ..launch import Launch

_FIRST_STEP_TO_REPORT = 8  # a shorter job is judged only as it ends
_SEPARATE_COPIES = Finding(
    "separate-copies",
    "The workers have joined one another, but their weights differ. So each trains its own copy "
    "of the model, and only the chief's can come back.",
    "Wrap all that is trained in `DistributedDataParallel`, or pass it to Accelerate's `prepare`, "
    "and call the wrapper. If the weights are meant to differ, add `--strategy none`.",
)
_SAME_ROWS = Finding(
    "same-rows",
    "Every worker gave its model the same rows in the first steps, so the others only repeat the "
    "chief's work.",
    "Give the `DataLoader` a `DistributedSampler`, or let each worker read its own part of an "
    "`IterableDataset`.",
)


class Copies:
    """Holds the samples of one attempt."""

    def __init__(self, launch: Launch, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._workers = len(launch.trainers)
        self._may_differ = launch.config.strategy == "none"
        self._inputs: dict[int, int] = {}  # by rank
        self._samples: dict[tuple[str, int | None], list[WeightsSampled]] = {}  # by key and step
        self._were_equal: dict[str, bool] = {}  # by key, at the latest step that all have sent
        self._has_reported = False

    def note_input(self, sample: events.InputSampled) -> None:
        self._inputs[sample.rank] = sample.checksum
        is_complete = len(self._inputs) == self._workers
        if is_complete and len(set(self._inputs.values())) == 1 and not self._may_differ:
            self._emit(events.FindingAdded(_SAME_ROWS))

    def note_weights(self, sample: WeightsSampled) -> None:
        """Take a sample, and report copies that differ while there is time to stop the job."""
        samples = self._samples.setdefault((sample.key, sample.step), [])
        samples.append(sample)
        if sample.step is None or len(samples) < self._workers:
            return
        del self._samples[sample.key, sample.step]
        self._were_equal[sample.key] = _are_equal(samples)
        if not self._were_equal[sample.key] and sample.step >= _FIRST_STEP_TO_REPORT:
            self._report()

    def conclude(self) -> Failure | None:
        """Return the failure of a job whose workers have all finished, if their weights differ."""
        final = [each for (_, step), each in self._samples.items() if step is None]
        shared = [samples for samples in final if len(samples) > 1]
        apart = [samples for samples in shared if not self._are_one_model(samples)]
        # Beside the model, code may optimize something for a moment, such as a batch's noise.
        are_temporary = len(apart) < len(shared) and all(each[0].is_freed for each in apart)
        if apart and (self._may_differ or are_temporary):
            self._report()
            return None
        if self._has_reported:  # the failure says it, or the code has averaged them after all
            self._emit(events.FindingWithdrawn(_SEPARATE_COPIES))
        return replace(Failure.from_finding(_SEPARATE_COPIES), is_final=True) if apart else None

    def _are_one_model(self, final: Sequence[WeightsSampled]) -> bool:
        if _are_equal(final):
            return True
        # After training, the chief alone may have loaded the best weights.
        is_edited = any(sample.is_edited for sample in final)
        return is_edited and self._were_equal.get(final[0].key, False)

    def _report(self) -> None:
        if not self._has_reported:
            self._has_reported = True
            self._emit(events.FindingAdded(_SEPARATE_COPIES))


def _are_equal(samples: Sequence[WeightsSampled]) -> bool:
    first, *others = samples
    return all(
        abs(one - another) <= margin
        for other in others
        for one, another, margin in zip(first.sums, other.sums, first.margins)
    )
