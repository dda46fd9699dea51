"""Tests that every recorded trace gets its true cause, from the parts that the doctor draws on."""

from typing import NamedTuple

import pytest
from support.replays import ExperimentReplay, replay_job, replay_workflow
from support.upstream import SHARED, recorded

import jupyter_mltrain as mlt
from jupyter_mltrain.backends.kubernetes.argo.foreign import left_running, outcome_of
from jupyter_mltrain.backends.kubernetes.jobs import foreign
from jupyter_mltrain.backends.kubernetes.monitoring.workload_state import WorkloadState
from jupyter_mltrain.backends.kubernetes.objects.workloads import KINDS
from jupyter_mltrain.manifests import checks, kinds
from jupyter_mltrain.manifests.collector import Collector
from jupyter_mltrain.manifests.document import Document
from jupyter_mltrain.recorder.scraping import Scraper
from jupyter_mltrain.records.plans import (
    PLACEHOLDER_REPLICA,
    ForeignObject,
    KubernetesPlan,
    TrialPlan,
)
from jupyter_mltrain.runtime import events
from jupyter_mltrain.runtime.objective import Objective

HEALTHY = [
    "cronworkflow-fires",
    "experiment-002-mended",
    "experiment-empty-trials",
    "experiment-file-collector",
    "experiment-goal-reached",
    "experiment-indexed-job-trials",
    "experiment-median-stop",
    "experiment-resumed",
    "pytorchjob-all-reduce",
    "tfjob-pod-deleted-dynamic-worker",
    "tfjob-tensorflow-all-reduce",
    "trainjob-all-reduce",
    "workflow-experiment-step",
    "workflow-fan-out-retry-skip",
    "workflow-five-empty-steps",
]
CAUSES = {
    "tfjob-001-parameter-server": ("still-running", "not ps-0"),
    "tfjob-backoff-limit": ("replica-lost", "worker-1 exited with status 1"),
    "tfjob-chief-ends-first": ("cut-short", "before worker-1 had finished"),
    "tfjob-crash-loop": ("restarts-for-ever", "no limit"),
    "tfjob-deadline": ("deadline-ignored", "no timer"),
    "tfjob-long-name": ("name-too-long", "60 characters"),
    "tfjob-out-of-memory-exit-code": ("out-of-memory", "memory"),
    "tfjob-pod-deadline": ("timeout", "time limit"),
    "tfjob-pod-deleted-exit-code": ("evicted", "worker-1"),
    "tfjob-pod-deleted-never": ("evicted", "worker-1"),
    "tfjob-pod-deleted-on-failure": ("evicted", "worker-1"),
    "tfjob-quota": ("quota", "`team`"),
    "tfjob-quota-no-pod": ("quota", "requests.cpu"),
    "tfjob-suspend-resume": ("suspended", "is suspended"),
    "tfjob-too-few-gpus": ("too-few-gpus", "3 GPUs"),
    "tfjob-worker-fails": ("replica-lost", "worker-1"),
    "trainjob-node-fails": ("replica-lost", "worker-1"),
    "experiment-002-as-written": (
        "no-objective",
        "printed `val_loss: 0.1200`, but the collector reads TensorBoard events in /train",
    ),
    "experiment-002-default-filter": ("no-objective", "collector reads only `name=value`"),
    "experiment-002-no-collector-injected": ("no-primary-pod", "match no pod"),
    "experiment-002-sidecar-never-exits": ("sidecar", "`istio-proxy`"),
    "experiment-all-trials-fail": ("replica-lost", "exited with status 1"),
    "experiment-bad-setting": ("too-many-trials", "9 trials"),
    "experiment-collector-starts-late": ("katib-stuck", "collector has failed"),
    "experiment-nan": ("not-finite", "not a finite number"),
    "experiment-quoted-command": ("command-unquoted", "without quotes"),
    "experiment-trial-deleted": ("katib-stuck", "has been deleted"),
    "experiment-trial-ends-before-collector": ("katib-stuck", "collector has failed"),
    "experiment-trial-pod-deleted": ("evicted", "evicted or deleted"),
    "experiment-unlabelled-namespace": ("namespace-unlabelled", "metrics-collector-injection"),
    "workflow-invalid": ("bad-reference", "`x`"),
    "workflow-no-rights": ("missing-right", "workflowtaskresults"),
    "workflow-step-fails": ("argo-failed", "`broken` failed"),
    "workflow-stopped": ("still-running", "`train`"),
    "workflow-tfjob-steps": ("argo-failed", "`bad` failed"),
}
TRACES = sorted(path.name.split(".")[0] for path in SHARED.glob("kubeflow/recorded/*"))
REFUSED_TRACE = "experiment-unlabelled-namespace"  # it has a spec, and no run to follow


class Said(NamedTuple):
    """One thing that the user is told about a trace."""

    code: str
    message: str
    is_error: bool


def spec_of(trace):
    """Return the last spec that was sent to the cluster in a trace."""
    bodies = [record.get("body") or {} for record in recorded(trace)]
    return [body for body in bodies if body.get("kind") in kinds.API_VERSIONS][-1]


def said_of_spec(trace):
    if trace == REFUSED_TRACE:
        document = Document(spec_of(trace))
        checks.check(document, checks.Context(namespace_labels={}))
        findings = document.findings
    else:
        findings = mlt.doctor(spec_of(trace)).findings
    for finding in findings:
        yield Said(finding.code, finding.message, is_error=finding.severity == "error")


def said_of_run(trace):
    kind = trace.partition("-")[0]
    if kind == "experiment":
        return said_of_search(trace)
    if kind in ("workflow", "cronworkflow"):
        return said_of_workflow(trace)
    return said_of_job(trace)


def said_of_job(trace):
    reports = [report for _, report in replay_job(trace)]
    last = reports[-1]
    for report in reports:
        for finding in report.blocking_findings:
            yield Said(finding.code, finding.message, is_error=True)
    for _, problem in last.losses:
        yield Said(problem.code, problem.what, is_error=False)
    if last.ended == "Failed":
        yield Said(last.failure().code, last.failure().message, is_error=True)
    if last.ended:
        for finding in foreign.findings_after_end(report_after_trace(trace, list(last.replicas))):
            yield Said(finding.code, finding.message, is_error=False)


def report_after_trace(trace, replicas):
    """Return the report on a job after the whole trace, which goes on past the job's end."""
    kind = KINDS[trace.partition("-")[0]]
    state = WorkloadState(kind, spec_of(trace)["metadata"]["name"], replicas)
    for record in recorded(trace):
        if "object" in record:
            state.apply(record["type"], record["object"])
    return state.report()


def said_of_search(trace):
    replay = ExperimentReplay(trace.removeprefix("experiment-"))
    failures = replay.failures
    if "002" in trace and failures:
        last_event = scrape_first_trial(trace, replay)[-1]
        failures = [last_event.outcome.failure]
    for code, message in replay.blocking_findings.items():
        yield Said(code, message, is_error=True)
    for failure in failures:
        yield Said(failure.code, failure.message, is_error=True)


def said_of_workflow(trace):
    *_, (workflow, nodes) = replay_workflow(trace)
    for finding in left_running(workflow):
        yield Said(finding.code, finding.message, is_error=False)
    if failure := outcome_of(workflow, nodes).failure:
        yield Said(failure.code, f"{failure.message} {failure.hint}", is_error=True)


def first_log(trace):
    """Return the log of the first pod that printed anything, without the lines' times."""
    lines = [record for record in recorded(trace) if record["type"] == "LOG"]
    of_pod = [record for record in lines if record["pod"] == lines[0]["pod"]]
    containers = [record["container"] for record in of_pod]
    container = "tensorflow" if "tensorflow" in containers else containers[0]
    stamped = [record["line"] for record in of_pod if record["container"] == container]
    return "".join(line.partition(" ")[2] + "\n" for line in stamped)


def scrape_first_trial(trace, replay):
    """Return the events that a recorder makes of the first trial's log and of its end."""
    collector = Collector.of(Document(spec_of(trace)).root["spec"])
    plan = KubernetesPlan(
        engine="tfjob",
        replicas=[PLACEHOLDER_REPLICA],
        foreign=ForeignObject("tune", "uid"),
        collector=collector,
        trial=TrialPlan("tune", "1", {}, Objective(collector.metrics[0])),
    )
    scraper = Scraper(plan, plan.chief.name, is_chief_replica=True)
    stream = [first_log(trace).encode(), *replay.last_events[0]]
    return [event for item in stream for event in scraper.feed(item)]


@pytest.mark.parametrize("trace", TRACES)
def test_a_trace_gets_its_true_cause_and_a_healthy_one_no_error(trace):
    name = trace.removesuffix("-v4")
    said = list(said_of_spec(trace))
    if trace != REFUSED_TRACE:
        said += said_of_run(trace)

    if name in HEALTHY:
        assert [each for each in said if each.is_error] == []
    else:
        code, words = CAUSES[name]
        assert any(each.code == code and words in each.message for each in said), said


def test_curves_are_read_from_the_log_of_katibs_sidecar():
    scraped = scrape_first_trial("experiment-002-mended", ExperimentReplay("002-mended"))
    logged = [event.points for event in scraped if isinstance(event, events.MetricsLogged)]
    curve = [points["val_loss"] for points in logged if "val_loss" in points]

    assert curve == [(1, 0.6), (2, 0.3), (3, 0.2), (4, 0.15), (5, 0.12)]
    assert [event.value for event in scraped if isinstance(event, events.Scored)] == [0.12]
