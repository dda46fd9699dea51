"""One run's folder. The recorder appends to it; everything else only reads."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..config.pipeline import PIPELINE, StepPlan
from ..config.search import Search
from ..errors import Error, describe
from ..runtime import event_stream
from ..runtime.files import write_atomically
from . import cache
from .snapshot import Replica, Snapshot, Status, from_known_fields
from .steps import PipelineSnapshot, first_nodes
from .trials import SearchSnapshot

FORMAT = 3  # the newest that can be read, which is a pipeline's
JOB_FORMAT, SEARCH_FORMAT = 1, 2  # each is written so that as many versions as possible open it

_TRIALS, _STEPS = "trials", "steps"


@dataclass
class Record:
    """`run.json`: what is known when a run is submitted. It holds no credentials."""

    name: str
    job: str
    title: str
    kind: str
    created: float
    token: str
    seal: str  # proves that this home folder started the run, or adopted it from a cluster
    options: dict[str, Any]
    parameters: dict[str, Any]
    plan: dict[str, Any]
    notebook: str | None = None
    cloned_from: str | None = None
    format: int = JOB_FORMAT
    description: str | None = None
    schedule: str | None = None  # the one that started it
    notebook_parameters: dict[str, Any] = field(default_factory=dict)  # that papermill gave it

    @property
    def is_pipeline(self) -> bool:
        return self.kind == PIPELINE

    @property
    def steps(self) -> list[StepPlan]:
        """Each comes after those that it waits for."""
        return list(map(StepPlan.of, self.plan.get("steps", ())))

    @property
    def search(self) -> Search | None:
        return Search.of(self.plan["search"]) if self.plan.get("search") else None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.name
        self.record_file = path / "run.json"
        self.bundle_file = path / "bundle.json"
        self.events_file = path / "events.jsonl"
        self.cache_file = path / "snapshot.cache"
        self.summary_file = path / "summary.json"
        self.stop_file = path / "stop"
        self.recorder_lock = path / "recorder.lock"
        self.waiter_lock = path / "vigil.lock"  # of an unattended notebook that waits for it
        self.recorder_log = path / "recorder.log"
        # These three are for runs on a cluster.
        self.submit_lock, self.submitted_file = path / "submit.lock", path / "submitted"
        self.cleared_file = path / "cleared"  # nothing of it is left there
        self.scratch = path / "engine"  # removed when the run ends

    @property
    def parent(self) -> RunFolder | None:
        """The search or the pipeline that this is a part of."""
        is_part = self.path.parent.name in (_TRIALS, _STEPS)
        return RunFolder(self.path.parents[1]) if is_part else None

    def step(self, key: str) -> RunFolder:
        return RunFolder(self.path / _STEPS / f"{self.name}-{key}")

    def step_folders(self) -> list[RunFolder]:
        return list(map(RunFolder, sorted(self.path.glob(f"{_STEPS}/*"))))

    def trial_folders(self) -> list[RunFolder]:
        return list(map(RunFolder, sorted(self.path.glob(f"{_TRIALS}/*"))))

    def part(self, name: str) -> RunFolder | None:
        """The trial or the step of that name, or the trial of a step."""
        key = name.removeprefix(f"{self.name}-")
        step, _, trial = key.rpartition("-")
        places = (self.trial(key), self.step(key), self.step(step).trial(trial))
        return next((place for place in places if place.path.is_dir()), None)

    def step_bundle(self, key: str) -> Path:
        """As it was captured, before any step had run."""
        return self.path / f"bundle.{key}.json"

    def sent_bundle(self, key: str) -> Path:
        """Of a step that Argo runs: with what it takes from the steps that are reused."""
        return self.path / f"bundle.{key}.sent.json"

    def trial(self, key: str) -> RunFolder:
        return RunFolder(self.path / _TRIALS / f"{self.name}-{key}")

    def ask_to_stop(self, ending: Status = Status.STOPPED) -> None:
        """An empty file can be made on a full disk."""
        write_atomically(self.stop_file, b"" if ending is Status.STOPPED else ending.encode())

    def mark_submitted(self) -> None:
        self.submitted_file.touch(0o600)

    def mark_cleared(self) -> None:
        self.cleared_file.touch(0o600)

    def is_pruned(self) -> bool:
        return self.stop_file.exists() and self.stop_file.read_text() == Status.PRUNED

    def log_file(self, replica: str) -> Path:
        return self.inside(f"logs/{replica}.log")

    def inside(self, relative: str) -> Path:
        path = (self.path / relative).resolve()
        if not path.is_relative_to(self.path.resolve()):
            raise self.damaged(f"{relative!r} leads out of its folder")
        return path

    def read_record(self) -> Record:
        try:
            data = json.loads(self.record_file.read_bytes())
            if data["format"] > FORMAT:
                raise Error(
                    "newer-format",
                    f"{self.name} was stored by a newer version, in format {data['format']}.",
                    "Upgrade jupyter-mltrain to open it.",
                )
            if not isinstance(data["created"], (int, float)):
                raise ValueError("`created` is not a time")
            record: Record = from_known_fields(Record, {**data, "name": self.name})
            return record
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise self.damaged(f"run.json cannot be read ({describe(error)})") from None

    def damaged(self, how: str) -> Error:
        hint = f"Its files are in {self.path}. `mltrain delete {self.name}` removes it."
        return Error("damaged-run", f"{self.name} is damaged: {how}.", hint)


class EventReader:
    """Keeps a snapshot up to date, reading each event once."""

    def __init__(self, folder: RunFolder, record: Record, *, from_start: bool = False) -> None:
        self._folder, self._record = folder, record
        self._begin()
        if not from_start and (cached := cache.load(folder.cache_file, folder.events_file)):
            self.snapshot, self.offset = cached
            self.snapshot.name = folder.name

    def _begin(self) -> None:
        self.snapshot, self.offset = _first_snapshot(self._folder, self._record), 0
        self._last_line = b""

    def read_new(self) -> Iterator[event_stream.Event]:
        try:
            file = self._folder.events_file.open("rb")
        except FileNotFoundError:
            return
        with file:
            file.seek(self.offset - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:  # the file has been cut short
                self._begin()
                file.seek(0)
            for line in file:
                if not line.endswith(b"\n"):  # still being written
                    return
                self.offset, self._last_line = self.offset + len(line), line
                if (event := event_stream.parse_line(line)) and self.apply(event):
                    yield event

    def apply(self, event: event_stream.Event) -> bool:
        try:
            self.snapshot.apply(event)
        except (KeyError, TypeError, ValueError, OverflowError):
            return False  # one damaged event must not hide the rest
        return True

    def refresh(self) -> Snapshot:
        for _ in self.read_new():
            pass
        return self.snapshot


def _first_snapshot(folder: RunFolder, record: Record) -> Snapshot:
    try:
        replicas = [Replica(r["name"], r["role"], r["index"]) for r in record.plan["replicas"]]
        engine, search = record.plan["engine"], record.search
        nodes = first_nodes(record.steps)
        if not replicas:
            raise LookupError("it has no replicas")
    except (LookupError, TypeError, AttributeError) as error:
        raise folder.damaged(f"its plan cannot be read ({describe(error)})") from None
    engine = search.engine if search and engine != "local" else engine
    names = (record.name, record.job, record.kind, engine)
    facts = (*names, record.created, record.parameters, replicas)
    if record.is_pipeline:
        return PipelineSnapshot(*facts, nodes=nodes)
    return SearchSnapshot(*facts, search=search) if search else Snapshot(*facts)
