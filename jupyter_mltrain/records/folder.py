"""One run's folder, its record, and the reader of its events. Only the recorder appends to it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..config.options import LOCAL
from ..config.pipeline import PIPELINE
from ..config.search import Search
from ..errors import Error, describe
from ..runtime import events, serialization
from ..runtime.bundle import Bundle
from ..runtime.events import Event, Status
from ..runtime.files import write_atomically, write_json
from . import cache
from .plans import PipelinePlan, Plan, StepPlan
from .snapshot import Replica, Snapshot
from .steps import PipelineSnapshot, first_nodes
from .trials import SearchSnapshot

FORMAT = 3  # the one that is written; every earlier one is read too

_TRIALS = "trials"
_STEPS = "steps"
_FOLD_ERRORS = (KeyError, TypeError, ValueError, OverflowError)  # an event does not fit the state


@dataclass
class Record:
    """What is known when a run is submitted. It is stored as `run.json`, with no credentials."""

    name: str
    job: str
    title: str
    kind: str
    created: float
    token: str
    seal: str  # proves that this home folder started the run, or adopted it from a cluster
    options: dict[str, Any]
    parameters: dict[str, Any]
    plan: Plan
    notebook: str | None = None
    cloned_from: str | None = None
    resumed_from: str | None = None
    format: int = FORMAT
    description: str | None = None
    schedule: str | None = None  # the one that started it
    notebook_parameters: dict[str, Any] = field(default_factory=dict)  # that papermill gave it
    tags: list[str] = field(default_factory=list)  # at its start: `tags.of` has the present ones
    commit: str | None = None  # of the git repository that it was submitted in
    is_dirty: bool | None = None  # whether a tracked file differed from that commit

    @property
    def is_pipeline(self) -> bool:
        return self.kind == PIPELINE

    @property
    def steps(self) -> list[StepPlan]:
        """The steps of a pipeline. Each comes after those that it waits for."""
        return self.plan.steps if isinstance(self.plan, PipelinePlan) else []

    @property
    def search(self) -> Search | None:
        return self.plan.search


class RunFolder:
    """The paths of one run's files. Making one touches nothing on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        self.record_file = path / "run.json"
        self.bundle_file = path / "bundle.json"
        self.events_file = path / "events.jsonl"
        self.cache_file = path / "snapshot.cache"
        self.summary_file = path / "summary.json"
        self.stop_file = path / "stop"
        self.recorder_lock = path / "recorder.lock"
        self.waiter_lock = path / "vigil.lock"  # of an unattended notebook that waits for it
        self.recorder_log = path / "recorder.log"
        self.scratch = path / "engine"  # removed when the run ends
        # These three are for runs on a cluster.
        self.submit_lock = path / "submit.lock"
        self.submitted_file = path / "submitted"
        self.cleared_file = path / "cleared"  # nothing of it is left there

    @property
    def parent(self) -> RunFolder | None:
        """The search or the pipeline that this is a part of."""
        is_part = self.path.parent.name in (_TRIALS, _STEPS)
        return RunFolder(self.path.parents[1]) if is_part else None

    def trial(self, key: str) -> RunFolder:
        return RunFolder(self.path / _TRIALS / f"{self.name}-{key}")

    def step(self, key: str) -> RunFolder:
        return RunFolder(self.path / _STEPS / f"{self.name}-{key}")

    def trial_folders(self) -> list[RunFolder]:
        return [RunFolder(path) for path in sorted(self.path.glob(f"{_TRIALS}/*"))]

    def step_folders(self) -> list[RunFolder]:
        return [RunFolder(path) for path in sorted(self.path.glob(f"{_STEPS}/*"))]

    def part(self, name: str) -> RunFolder | None:
        """Return the trial, the step or the trial of a step that has this name, if it exists."""
        key = name.removeprefix(f"{self.name}-")
        step_key, _, trial_key = key.rpartition("-")
        candidates = (self.trial(key), self.step(key), self.step(step_key).trial(trial_key))
        return next((folder for folder in candidates if folder.path.is_dir()), None)

    def step_bundle(self, key: str) -> Path:
        """Return the file of a step's bundle as it was captured, before any step had run."""
        return self.path / f"bundle.{key}.json"

    def sent_bundle(self, key: str) -> Path:
        """Return the file of the bundle that Argo gets, with the inputs from reused steps."""
        return self.path / f"bundle.{key}.sent.json"

    def bundle_files(self) -> list[Path]:
        """Return the files of its bundles and of its steps'. A search may have several too."""
        folders = [self, *self.step_folders()]
        return [file for folder in folders for file in sorted(folder.path.glob("bundle*.json"))]

    def blob_digests(self) -> set[str] | None:
        """Return the blobs of the home folder that it needs, or None if a bundle is damaged."""
        digests: set[str] = set()
        for file in self.bundle_files():
            try:
                digests |= Bundle.read(file).digests()
            except FileNotFoundError:  # deleted just now
                continue
            except (OSError, ValueError, TypeError, KeyError, AttributeError):
                return None
        return digests

    def log_file(self, replica: str) -> Path:
        return self.inside(f"logs/{replica}.log")

    def inside(self, relative: str) -> Path:
        """Return a path within the folder. Raise if it leads out of it."""
        path = (self.path / relative).resolve()
        if not path.is_relative_to(self.path.resolve()):
            raise self.damaged(f"{relative!r} leads out of its folder")
        return path

    def ask_to_stop(self, ending: Status = Status.STOPPED) -> None:
        """Ask the recorder to end the run, as stopped or as pruned."""
        # An empty file can be made on a full disk.
        content = b"" if ending is Status.STOPPED else ending.value.encode()
        write_atomically(self.stop_file, content)

    def is_pruned(self) -> bool:
        """Tell whether the run has been asked to end as pruned."""
        return self.stop_file.exists() and self.stop_file.read_text() == Status.PRUNED.value

    def mark_submitted(self) -> None:
        self.submitted_file.touch(0o600)

    def mark_cleared(self) -> None:
        self.cleared_file.touch(0o600)

    def read_record(self) -> Record:
        """Return the run's record. Raise if it is damaged, or of a later format."""
        try:
            data = json.loads(self.record_file.read_bytes())
            if data["format"] > FORMAT:
                raise Error(
                    "newer-format",
                    f"{self.name} was stored by a newer version, in format {data['format']}.",
                    "Upgrade jupyter-mltrain to open it.",
                )
            return serialization.from_json(Record, data | {"name": self.name})
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise self.damaged(f"run.json cannot be read ({describe(error)})") from None

    def write_record(self, record: Record) -> None:
        """Store the run's record. One that was read from an earlier format gets the current one."""
        data = serialization.to_json(record)
        data["format"] = max(record.format, FORMAT)
        write_json(self.record_file, data)

    def damaged(self, how: str) -> Error:
        """Return the error which says that the run cannot be opened."""
        hint = f"Its files are in {self.path}. `mltrain delete {self.name}` removes it."
        return Error("damaged-run", f"{self.name} is damaged: {how}.", hint)


class EventReader:
    """Keeps a snapshot up to date, reading each event once."""

    def __init__(self, folder: RunFolder, record: Record, *, from_start: bool = False) -> None:
        self._folder = folder
        self._record = record
        self._rewind()
        cached = None if from_start else cache.load(folder.cache_file, folder.events_file)
        if cached:
            self.snapshot, self.offset = cached
            self.snapshot.name = folder.name

    def _rewind(self) -> None:
        self.snapshot = _first_snapshot(self._folder, self._record)
        self.offset = 0  # how many bytes of events the snapshot stands for
        self._last_line = b""

    def read_new(self) -> Iterator[Event]:
        """Apply the events that have been stored since the last call, and yield each."""
        try:
            file = self._folder.events_file.open("rb")
        except FileNotFoundError:
            return
        with file:
            file.seek(self.offset - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:  # the file has been cut short
                self._rewind()
                file.seek(0)
            for line in file:
                if not line.endswith(b"\n"):  # still being written
                    return
                if event := self._apply(line, is_fresh=False):
                    yield event

    def add_fresh(self, line: bytes) -> Event | None:
        """Apply a line that has just been appended. If it is malformed, warn and return None."""
        return self._apply(line, is_fresh=True)

    def refresh(self) -> Snapshot:
        """Return the snapshot, with every event that has been stored."""
        for _ in self.read_new():
            pass
        return self.snapshot

    def _apply(self, line: bytes, *, is_fresh: bool) -> Event | None:
        self.offset += len(line)
        self._last_line = line
        event = events.parse_line(line, is_fresh=is_fresh)
        if event is None:
            return None
        try:
            self.snapshot.apply(event)
        except _FOLD_ERRORS as error:
            if is_fresh:
                events.warn_malformed(error)
            return None  # one damaged event must not hide the rest
        return event


def _first_snapshot(folder: RunFolder, record: Record) -> Snapshot:
    """Return the state of a run before its first event."""
    plan = record.plan
    if not plan.replicas:
        raise folder.damaged("its plan has no replicas")
    engine = plan.engine
    if plan.search and engine != LOCAL:
        engine = plan.search.engine
    common: dict[str, Any] = {
        "name": record.name,
        "job": record.job,
        "kind": record.kind,
        "engine": engine,
        "created": record.created,
        "parameters": record.parameters,
        "replicas": [Replica(each.name, each.role, each.index) for each in plan.replicas],
    }
    if record.is_pipeline:
        conditions = {step.key: step.when for step in record.steps if step.when}
        return PipelineSnapshot(**common, nodes=first_nodes(record.steps), conditions=conditions)
    if plan.search:
        return SearchSnapshot(**common, search=plan.search)
    return Snapshot(**common)
