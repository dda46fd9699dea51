"""When more workers do not pay, a finding says why. A long run stores few reports."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from jupyter_mltrain.records import snapshot
from jupyter_mltrain.runtime import events, throughput
from jupyter_mltrain.runtime.events import Split, SplitChosen
from jupyter_mltrain.runtime.job import Replica
from jupyter_mltrain.runtime.scaling import Setup, StepTimes, judge

TWO_WORKERS = Setup(2, None, SplitChosen(Split.BATCH, ""), True, syncs_batch_norm=False)
WEEK = 7 * 24 * 3600


def times(input=0, exchange=0):
    """Return 1,000 steps of 100 ms, with these percentages."""
    return StepTimes(1000, 32_000, 100, input, exchange, cpu_seconds=50)


@pytest.mark.parametrize(
    ("measured", "changes", "cause", "advice"),
    [
        (times(exchange=60), {}, "100.0 ms, of which 60% is spent on the exchange", "larger batch"),
        (times(exchange=60), {"syncs_batch_norm": True}, "60%", "`--batch-norm per-worker`"),
        (times(exchange=75), {"workers": 8}, "Using 8 workers", "fewer workers"),
        (times(85, 5), {"input_is_split": False}, "85% is spent waiting for input", "--input own"),
        (times(), {"workers": 4, "cores": 2}, "take turns on 2 cores", "`--workers 2`"),
        (times(), {"split": SplitChosen(Split.NONE, "rows mix")}, "because rows mix", "one worker"),
    ],
)
def test_the_finding_names_the_cause_and_what_to_change(measured, changes, cause, advice):
    finding = judge(measured, replace(TWO_WORKERS, **changes)).finding

    assert finding.code == "poor-scaling"
    assert cause in finding.message
    assert advice in finding.hint
    assert ("--batch-norm" in finding.hint) == ("syncs_batch_norm" in changes)


@pytest.mark.parametrize("measured", [times(exchange=30), times(input=85, exchange=5)])
def test_workers_that_pay_get_no_finding(measured):
    assert judge(measured, replace(TWO_WORKERS, cores=2)).finding is None


@pytest.mark.parametrize(
    "measured",
    [
        replace(times(exchange=90), cpu_seconds=3),
        replace(times(exchange=90), steps=5),
        StepTimes(1000, 32_000, 8, 0, 7, cpu_seconds=16),
    ],
    ids=["a toy on a busy machine", "few steps", "a short job"],
)
def test_too_little_evidence_is_not_judged(measured):
    assert judge(measured, TWO_WORKERS) is None


def test_the_run_has_one_finding_from_the_worker_that_the_others_wait_for():
    speed = events.Speed(10, 320, None)
    replicas = [snapshot.Replica(f"worker-{n}", "worker", n, speed=speed) for n in (0, 1)]
    run = snapshot.Snapshot("run", "job", "tfjob", "local", 0.0, {}, replicas)

    def report(replica, measured):
        event = events.ScalingJudged(judge(measured, replace(TWO_WORKERS, input_is_split=False)))
        event.source = replica
        run.apply(event)

    report("worker-0", times(exchange=90))
    assert run.findings == []
    report("worker-1", times(input=85, exchange=5))
    report("worker-1", times(input=80, exchange=5))
    [finding] = run.findings
    assert "85% is spent waiting for input" in finding.message


def test_each_change_of_split_is_reported_up_to_a_limit():
    sent = []
    meter = throughput.Throughput(SimpleNamespace(replica=Replica(), emit=sent.append))
    for reason in "aab" * 2000:
        meter.set_split(Split.CALL, reason)

    assert "".join(event.reason for event in sent) == "ab" * 500


def test_a_week_of_training_stores_few_reports(monkeypatch):
    now = 0.0
    clock = SimpleNamespace(monotonic=lambda: now, process_time=lambda: now)
    monkeypatch.setattr(throughput, "time", clock)
    sent = []
    launch = SimpleNamespace(me=SimpleNamespace(addresses=["a", "b"]), gpus=["0", "1"])
    job = SimpleNamespace(
        launch=launch,
        local_rank=0,
        replica=Replica(world_size=2),
        emit=lambda event: sent.append((now, event)),
    )
    meter = throughput.Throughput(job)
    while now < WEEK:
        seconds = 0.125 if now < 600 else 8
        now += seconds
        meter.add(int(80 * seconds), seconds, 0, seconds / 2, input_is_split=True)
        meter.flush()

    speeds = [(at, event.speed) for at, event in sent if isinstance(event, events.SpeedMeasured)]
    assert len([at for at, _ in speeds if 10 < at <= 70]) == 60
    assert 9_000 < len(speeds) < 11_000
    assert {speed.rows_per_second for _, speed in speeds} == {160}  # of both its processes
    assert 10 < len(sent) - len(speeds) < 20  # judgements, each after twice the time
