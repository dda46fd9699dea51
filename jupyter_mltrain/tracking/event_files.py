"""Writes a run's curves as TensorBoard's event files, with a folder for each trial and step."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..records.folder import RunFolder
from ..runtime import spaces
from ..runtime.files import make_folder
from .points import PointReader


class EventFiles:
    """Keeps the files of one run and of its parts up to date."""

    def __init__(self, run: RunFolder, target: Path) -> None:
        self._reader = PointReader(run)
        self._target = target
        self._file = target / run.name / "events.out.tfevents.0.mltrain"
        self._parts: dict[str, EventFiles | None] = {}  # by name; None once it is complete
        if trial := self._reader.record.plan.trial:
            self._write([_hyperparameters(run.name, trial.point, self._reader.record.created)])

    def write_new(self) -> bool:
        """Write the points that have been logged since the last call. Tell if the run is over."""
        from tensorboard.compat.proto.event_pb2 import Event

        events = []
        for point in self._reader.read_new():
            event = Event(wall_time=point.time, step=point.step)
            event.summary.value.add(tag=point.metric, simple_value=point.value)
            events.append(event)
        self._write(events)
        for folder in self._reader.parts():
            if folder.name not in self._parts and folder.record_file.exists():
                self._parts[folder.name] = EventFiles(folder, self._target)
            part = self._parts.get(folder.name)
            if part and part.write_new():
                self._parts[folder.name] = None
        return self._reader.snapshot.status.is_final

    def _write(self, events: list[Any]) -> None:
        from tensorboard.summary.writer.record_writer import RecordWriter

        if events:
            make_folder(self._file.parent)
            with self._file.open("ab") as file:
                for event in events:
                    RecordWriter(file).write(event.SerializeToString())


def _hyperparameters(name: str, point: spaces.Point, time: float) -> Any:
    """Return the event that gives a trial its row in TensorBoard's table of hyperparameters."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb

    values = {
        key: value if isinstance(value, (int, float, str)) else str(value)
        for key, value in spaces.values_of(point).items()
    }
    return Event(wall_time=time, summary=hparams_pb(values, name, time))
