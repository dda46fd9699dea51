"""Events and plans survive JSON, a malformed one is noticed, and stored ones are read whole."""

import json
import math
import tarfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import jupyter_mltrain as mlt
from jupyter_mltrain.config.pipeline import PIPELINE
from jupyter_mltrain.recorder.recording import Recording
from jupyter_mltrain.records.folder import EventReader, Record
from jupyter_mltrain.records.home import Home
from jupyter_mltrain.records.plans import PipelinePlan, Plan
from jupyter_mltrain.runtime import event_stream, events, serialization
from jupyter_mltrain.runtime.events import Failure, Finding, Outcome, Progress, Status
from jupyter_mltrain.runtime.frameworks.keras.reporting import Reporter
from jupyter_mltrain.runtime.job import Replica
from jupyter_mltrain.runtime.job_config import JobConfig

STORED = next(p / "stored" for p in Path(__file__).parents if (p / "stored").is_dir())
FINDING = Finding("a-code", "A message.", "A hint.")
FAILURE = Failure("a-code", "It failed.", "A hint.", "ps-0", is_final=True, python=(3, 9))
EXAMPLES = [
    events.Waiting("Starting"),
    events.EngineChosen("job"),
    events.FindingAdded(FINDING),
    events.BlockingFindingsChanged([FINDING]),
    events.OutcomeDecided(Outcome(stopped=True, pruned=True)),
    events.RunEnded(Status.FAILED, FAILURE),
    events.ProcessLaunched("worker-0", starts=1, forked=True, boot="host"),
    events.WorkloadLaunched(None),
    events.PodChanged("worker-0", "node-1", Status.PENDING, "Pulling", restarts=0),
    events.ReplicaPreparing("Starting"),
    events.SupervisorStarted(7),
    events.AttemptStarted(0, None),
    events.ReplicaChanged(Status.RUNNING, "", 0, [7], ["0"], "node-1"),
    events.GpuUsageMeasured([{"percent": None, "model": "T4"}]),
    events.UsageMeasured(events.Usage(1.5, None, 100, 200, 400)),
    events.StallChanged(FINDING),
    events.FindingWithdrawn(FINDING),
    events.ReplicaWaits([events.Wait("worker-0", "at line 1", events.Awaited.PEERS)]),
    events.Retrying(1, FAILURE),
    events.OutcomeStored(Outcome(FAILURE, finished=5.0, score=0.0)),
    events.ReplicaLeft(),
    events.MetricsLogged({"loss": (1, 0.5), "norm": (1, -math.inf)}, by_fit=True),
    events.MetricsRetracted("loss", 2),
    events.Scored(0.5),
    events.ProgressMade(Progress(1, 2, None, None, 0.5, None)),
    events.SplitChosen(events.Split.CALL, "the loss `dice` is not an average over rows"),
    events.SpeedMeasured(events.Speed(2.0, 64.0, events.Shares(0.25, 0.5, 0.25))),
    events.ScalingJudged(events.Scaling(0.5, FINDING)),
    events.ArtifactSaved("file", "a", "artifacts/a"),
    events.FileSent("artifacts/a", "YQ=="),
    events.Printed("é\n"),
    events.Displayed("displays/1"),
    events.OutputCleared(),
    events.TrialAdded("1", 1, {"lr": "0.1"}),
    events.TrialChanged("1", Status.PRUNED, None, "", 1.0, 2.0, {"a": math.inf}, None, False),
    events.TrialCurveChanged("1", "loss", 0, [1], [0.5]),
    events.ImportanceEstimated({"lr": 1.0}),
    events.NodeChanged("a", status=Status.FAILED, best=None, failure=FAILURE),
    events.NodeRemoved("a"),
    events.CodeFinished(None, {"loss": 0.5}),
    events.ModelIdentified(2, 0.5, 3, 1),
    events.WeightsSampled(1, "7-1", None, [0.5], [1e-6], is_edited=True),
    events.InputSampled(1, 7),
    events.Serving(),
    events.SyncRequested("out"),
    events.SupervisorExited(0),
    events.ScalarsRead("a/b.tfevents", 1, {"loss": "0.5"}, 40),
    events.MetricsLineRead("loss=0.5"),
    events.Hello("token", "worker-0", 0, None),
    events.ReplicaDone(),
    events.ReplicaLeaving(),
    events.StoringPartialOutputs(),
    events.PartialOutputsStored(),
    events.ReplicaFailed(FAILURE),
    events.StartAttempt(0, {"worker-0": "host"}),
    events.AbortAttempt(1),
    events.EndJob(succeeded=True),
]


@pytest.fixture(scope="module")
def stored_files(tmp_path_factory):
    """Return a function that finds the files of a name in every stored home."""
    unpacked = tmp_path_factory.mktemp("stored")
    for path in STORED.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(unpacked / path.name, filter="data")
    return lambda name: [*STORED.rglob(name), *unpacked.rglob(name)]


def holds(new, old):
    """Tell whether every value of `old` is in `new`, which may have more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


class OneEventThenSuccess:
    """An execution that, like one on a cluster, would be left to the next recorder."""

    outlives_recorder = True

    def __init__(self, event):
        self.event = event

    def advance(self):
        return [self.event, events.OutcomeDecided(Outcome())]

    def read(self):
        return []

    def halt(self):
        return []

    def observe(self, event):
        pass

    def release(self):
        pass


def record_pipeline(home_path, event):
    """Record a pipeline that makes one event and then succeeds, and return its snapshot."""
    home = Home(home_path)
    plan = PipelinePlan(engine="local", steps=[], at_once=1)
    record = Record("flow-abcd", "flow", "flow", PIPELINE, 0.0, "token", "", {}, {}, plan)
    with home.add(record, lambda draft: []) as folder:
        Recording(home, folder, threading.Event()).run(lambda *_: OneEventThenSuccess(event))
    return EventReader(folder, record).refresh()


def test_every_event_has_an_example():
    assert {type(event) for event in EXAMPLES} == set(events.Event.__subclasses__())


@pytest.mark.parametrize("event", EXAMPLES, ids=lambda event: type(event).__name__)
def test_an_event_survives_json(event):
    event.source = "worker-1"
    again = events.parse_line(events.json_line(event), is_fresh=True)

    assert (again, again.time, again.source) == (event, event.time, "worker-1")


@pytest.mark.parametrize(
    ("epochs", "steps"), [(np.int64(2), np.int64(4)), (2, np.ceil(3.5)), (True, None)]
)
def test_progress_can_be_read_whatever_numbers_fit_was_given(epochs, steps):
    sent = []
    launch = SimpleNamespace(config=JobConfig(), has_servers=True)
    job = SimpleNamespace(launch=launch, local_rank=0, replica=Replica(), emit=sent.append)
    reporter = Reporter(job, prints=False)
    reporter.params = {"epochs": epochs, "steps": steps}
    reporter.on_train_batch_begin(1)

    progress = events.parse_line(events.json_line(sent[0]), is_fresh=True).progress
    assert (progress.epochs, progress.steps) == (epochs, steps)


def test_a_node_changes_only_in_the_fields_that_are_set():
    event = events.parse_line(b'{"type": "node", "key": "a", "failure": null}')

    assert event.changes() == {"key": "a", "failure": None}


def test_only_free_text_is_masked():
    event = events.ArtifactSaved("file", "file", "artifacts/file")
    line = events.json_line(event, mask=lambda text: text.replace("file", "***"))

    assert events.parse_line(line) == events.ArtifactSaved("file", "***", "artifacts/file")


@pytest.mark.parametrize(
    "event",
    [events.Scored("high"), events.RunEnded("Over"), events.MetricsLogged({"loss": (0.5,)})],
)
def test_a_fresh_event_that_is_malformed_fails_and_a_stored_one_is_skipped(event):
    with pytest.raises(events.MalformedEventWarning, match=type(event).__name__):
        list(event_stream.Splitter("token").feed(event_stream.encode("token", event)))

    assert events.parse_line(events.json_line(event)) is None


@pytest.mark.parametrize(
    "event",
    [events.Waiting(7), events.NodeChanged("no-such-node", status=Status.RUNNING)],
    ids=["cannot be read", "cannot be folded"],
)
class TestARecorderThatIsGivenAMalformedEvent:
    def test_fails_the_run_under_test(self, tmp_path, event):
        snapshot = record_pipeline(tmp_path, event)

        assert (snapshot.status, snapshot.failure.code) == (Status.FAILED, "recorder-failed")
        assert "Malformed event" in snapshot.failure.message

    def test_only_warns_for_a_user(self, tmp_path, event):
        with pytest.warns(events.MalformedEventWarning):
            snapshot = record_pipeline(tmp_path, event)

        assert snapshot.status is Status.SUCCEEDED


@pytest.mark.usefixtures("plain_python")
def test_a_malformed_event_fails_a_real_run_in_its_own_processes():
    source = (
        "from jupyter_mltrain.runtime import events, job\n"
        "job.Job.current.emit(events.Scored('high'))"
    )
    run = mlt.tfjob(source)

    with pytest.raises(mlt.RunFailed):
        run.wait()
    assert "Malformed event: MalformedData: Scored.value" in run.logs()


@pytest.mark.parametrize("line", [b'{"type": "pri', b"\xff", b"[]", b'{"type": "from-later"}'])
def test_a_torn_line_and_an_unknown_type_are_skipped(line):
    assert events.parse_line(line) is None


def test_an_unknown_field_is_skipped():
    assert events.parse_line(b'{"type": "print", "text": "a", "new": 1}') == events.Printed("a")


def test_a_failure_of_the_first_release_gets_its_flags():
    stored = {"code": "replica-lost", "message": "worker-1 disappeared.", "hint": ""}

    assert serialization.from_json(Failure, stored).is_unexplained


def test_stored_logs_are_read_whole(stored_files):
    lines = [line for log in stored_files("events.jsonl") for line in log.read_bytes().splitlines()]

    assert lines
    for line in lines:
        stored = json.loads(line)
        if stored.get("failure"):  # a flag that is false is not written
            stored["failure"] = {k: v for k, v in stored["failure"].items() if v is not False}
        stored = {k: v for k, v in stored.items() if (k, v) != ("stopped", False)}
        assert holds(json.loads(events.json_line(events.parse_line(line))), stored)


def test_stored_plans_are_read_whole(stored_files):
    plans = [json.loads(path.read_bytes())["plan"] for path in stored_files("run.json")]

    assert plans
    for stored in plans:
        assert holds(serialization.to_json(serialization.from_json(Plan, stored)), stored)


def test_an_artifact_that_was_stored_with_a_number_for_its_name_is_read():
    line = b'{"type": "artifact", "kind": "tensorboard", "name": 3, "path": "logs"}'
    assert events.parse_line(line) == events.ArtifactSaved("tensorboard", "3", "logs")
