"""Every recorded trace gets its true cause, from the parts that the doctor draws on."""

import pytest
from support.replays import ExperimentReplay, replay_job, replay_workflow
from support.upstream import SHARED, recorded

import jupyter_mltrain as mlt
from jupyter_mltrain.backends.kubernetes.argo.foreign import ending, left_running
from jupyter_mltrain.backends.kubernetes.jobs import foreign
from jupyter_mltrain.backends.kubernetes.monitoring.workload_state import WorkloadState
from jupyter_mltrain.backends.kubernetes.objects.workloads import KINDS
from jupyter_mltrain.manifests import checks, kinds
from jupyter_mltrain.manifests.collector import Collector
from jupyter_mltrain.manifests.document import Document
from jupyter_mltrain.recorder.scraping import Scraper

HEALTHY = [
    *("tfjob-tensorflow-all-reduce", "pytorchjob-all-reduce", "trainjob-all-reduce"),
    *("tfjob-pod-deleted-dynamic-worker", "cronworkflow-fires"),
    *(f"experiment-{n}" for n in ("002-mended", "file-collector", "indexed-job-trials", "resumed")),
    *(f"experiment-{n}" for n in ("empty-trials", "median-stop", "goal-reached")),
    *(f"workflow-{n}" for n in ("five-empty-steps", "experiment-step", "fan-out-retry-skip")),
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


def spec_of(trace):
    bodies = [record.get("body") or {} for record in recorded(trace)]
    return [body for body in bodies if body.get("kind") in kinds.API_VERSIONS][-1]


def of_the_spec(trace):
    if trace == "experiment-unlabelled-namespace":
        checks.check(document := Document(spec_of(trace)), checks.Context(namespace_labels={}))
        return document.findings
    return mlt.doctor(spec_of(trace)).findings


def of_a_job(trace):
    reports = [report for _, report in replay_job(trace)]
    last, kind = reports[-1], KINDS[trace.partition("-")[0]]
    yield from ((f.code, f.message, True) for report in reports for f in report.blocking_findings)
    yield from ((problem.code, problem.what, False) for _, problem in last.losses)
    if last.ended == "Failed":
        yield last.failure()["code"], last.failure()["message"], True
    picture = WorkloadState(kind, spec_of(trace)["metadata"]["name"], list(last.replicas))
    for record in (record for record in recorded(trace) if "object" in record):
        picture.apply(record["type"], record["object"])
    if last.ended:
        yield from ((f.code, f.message, False) for f in foreign.aftermath(picture.report()))


def scraped(trace, ends):
    """The first trial's log and end, as its recorder reads them."""
    collector = Collector.of(Document(spec_of(trace)).root["spec"])
    aim = {"metric": collector.metrics[0]}
    plan = {"foreign": {"name": ""}, "collector": vars(collector), "trial": {"objective": aim}}
    lines = [record for record in recorded(trace) if record["type"] == "LOG"]
    own = [record for record in lines if record["pod"] == lines[0]["pod"]]
    source = (
        "tensorflow" if any(r["container"] == "tensorflow" for r in own) else own[0]["container"]
    )
    text = "".join(f"{r['line'].partition(' ')[2]}\n" for r in own if r["container"] == source)
    scraper = Scraper(plan, "worker-0", is_chief_replica=True)
    return [event for item in (text.encode(), *ends) for event in scraper.feed(item)]


def of_a_search(trace):
    replay = ExperimentReplay(trace.removeprefix("experiment-"))
    failures = replay.failures
    if "002" in trace and failures:
        failures = [scraped(trace, replay.ends[0])[-1]["failure"]]
    yield from ((code, message, True) for code, message in replay.obstacles.items())
    yield from ((failure["code"], failure["message"], True) for failure in failures)


def of_a_workflow(trace):
    *_, (workflow, nodes) = replay_workflow(trace)
    yield from ((f.code, f.message, False) for f in left_running(workflow))
    if failure := ending(workflow, nodes)["failure"]:
        yield failure["code"], f"{failure['message']} {failure['hint']}", True


@pytest.mark.parametrize("trace", TRACES)
def test_a_trace_gets_its_true_cause_and_a_healthy_one_no_error(trace):
    kind, name = trace.partition("-")[0], trace.removesuffix("-v4")
    follow = of_a_search if kind == "experiment" else of_a_workflow if "flow" in kind else of_a_job
    said = [(f.code, f.message, f.severity == "error") for f in of_the_spec(trace)]
    said += [] if "unlabelled" in trace else follow(trace)

    if name in HEALTHY:
        assert [(code, message) for code, message, is_error in said if is_error] == []
    else:
        code, words = CAUSES[name]
        assert any(code == found and words in message for found, message, _ in said), said


def test_curves_are_read_from_the_log_of_katibs_sidecar():
    events = scraped("experiment-002-mended", ExperimentReplay("002-mended").ends[0])
    points = [e["points"]["val_loss"] for e in events if "val_loss" in e.get("points", ())]
    assert points == [(1, 0.6), (2, 0.3), (3, 0.2), (4, 0.15), (5, 0.12)]
    assert [event["value"] for event in events if event["type"] == "score"] == [0.12]
