"""Replays what the real operators did through the code that reads a workload's state."""

import pytest
from support.replays import replay_job

from jupyter_mltrain.backends.kubernetes.monitoring.outcomes import with_cause
from jupyter_mltrain.runtime import failures, serialization
from jupyter_mltrain.runtime.events import Outcome


@pytest.mark.parametrize(
    "trace",
    [
        "tfjob-tensorflow-all-reduce",
        "pytorchjob-all-reduce",
        "trainjob-all-reduce",
        "tfjob-chief-ends-first",
        "tfjob-001-parameter-server",
    ],
)
def test_a_healthy_job_raises_nothing(trace):
    reports = [report for _, report in replay_job(trace)]

    assert reports[-1].ended == "Succeeded"
    assert [report.blocking_findings for report in reports if report.blocking_findings] == []
    assert next(iter(reports[-1].replicas.values())).status == "Succeeded"


@pytest.mark.parametrize(
    ("trace", "code", "replica"),
    [
        ("tfjob-worker-fails", "replica-lost", "worker-1"),
        ("tfjob-pod-deleted-never", "evicted", "worker-1"),
        ("tfjob-pod-deleted-on-failure", "evicted", "worker-1"),
        ("tfjob-pod-deleted-exit-code", "evicted", "worker-1"),
        ("tfjob-pod-deadline", "timeout", "worker-0"),
        ("tfjob-deadline", "timeout", ""),
        ("tfjob-backoff-limit", "replica-lost", "worker-1"),
        ("trainjob-node-fails", "replica-lost", "worker-1"),
    ],
)
def test_the_first_failure_is_blamed(trace, code, replica):
    _, report = replay_job(trace)[-1]

    assert report.ended == "Failed"
    assert (report.failure().code, report.failure().replica) == (code, replica)


@pytest.mark.parametrize(
    ("trace", "code", "words"),
    [
        ("tfjob-too-few-gpus", "too-few-gpus", "1 of 2 replicas have started"),
        ("tfjob-quota", "quota", "worker-1 does not fit in the quota `team`"),
        ("tfjob-quota-no-pod", "quota", "must specify requests.cpu"),
        ("tfjob-crash-loop", "crash-loop", "exited with status 1"),
        ("tfjob-long-name", "no-service", "63 characters"),
        ("tfjob-suspend-resume", "suspended", "is suspended"),
        ("trainjob-node-fails", "crash-loop", "worker-1 keeps restarting"),
    ],
)
def test_what_holds_a_job_up_is_named(trace, code, words):
    reports = replay_job(trace)
    said = {(f.code, f.message) for _, report in reports for f in report.blocking_findings}

    assert any(found == code and words in message for found, message in said), said


@pytest.mark.parametrize("trace", ["tfjob-quota", "tfjob-quota-no-pod", "tfjob-long-name"])
def test_a_job_with_no_status_is_not_taken_for_one_with_no_operator(trace):
    reports = replay_job(trace)
    start_time, _ = reports[0]
    ignored_at = [time for time, report in reports if report.is_ignored and time > start_time + 1]

    assert ignored_at == []


def test_a_job_that_has_given_up_waiting_is_not_promised_a_start():
    reports = [report for _, report in replay_job("tfjob-too-few-gpus")]
    report = next(report for report in reports if report.blocking_findings)

    failure = with_cause(Outcome(failures.never_started(["worker-1"], 60)), report).failure

    assert report.blocking_findings[0].hint.endswith("or wait: it starts when GPUs are free.")
    assert report.blocking_findings[0].message in failure.message
    assert failure.hint.endswith("or wait. `--start-timeout` sets the wait.")


def test_a_loss_that_the_first_release_stored_gets_its_cause():
    _, report = replay_job("tfjob-pod-deleted-never")[-1]
    lost = {
        "code": "replica-lost",
        "message": "worker-1 disappeared.",
        "hint": "`--retries` restarts a job that loses a replica.",
        "replica": "worker-1",
    }
    stored = {"finished": 5.0, "failure": lost, "score": None}

    outcome = with_cause(serialization.from_json(Outcome, stored), report)

    assert (outcome.failure.code, outcome.failure.replica) == ("evicted", "worker-1")
    assert outcome.finished == 5.0


def test_a_replaced_worker_counts_as_a_restart():
    _, report = replay_job("tfjob-pod-deleted-dynamic-worker")[-1]

    assert report.ended == "Succeeded"
    assert [state.restarts for state in report.replicas.values()] == [1, 0]


def test_pods_that_are_made_again_after_running_out_of_memory_are_counted():
    _, report = replay_job("tfjob-out-of-memory-exit-code")[-1]

    assert {problem.code for _, problem in report.losses} == {"out-of-memory"}
    assert max(state.restarts for state in report.replicas.values()) > 2
