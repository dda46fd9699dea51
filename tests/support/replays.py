"""Feeds what real controllers did to the code that follows them."""

from jupyter_mltrain.backends.kubernetes.argo import graph
from jupyter_mltrain.backends.kubernetes.jobs.foreign import replicas_of
from jupyter_mltrain.backends.kubernetes.katib import reading
from jupyter_mltrain.backends.kubernetes.katib.experiment_state import ExperimentState
from jupyter_mltrain.backends.kubernetes.katib.following import LASTING_SECONDS
from jupyter_mltrain.backends.kubernetes.monitoring.workload_state import WorkloadState
from jupyter_mltrain.backends.kubernetes.objects.workloads import KINDS
from jupyter_mltrain.records.snapshot import Status
from support.upstream import recorded


def replay_job(trace):
    """The report after each change, with its time, up to the one in which the job ends."""
    kind, picture, reports = KINDS[trace.partition("-")[0]], None, []
    for record in recorded(trace):
        item = record.get("object")
        if item and item["kind"] == kind.resource.kind and not picture:
            names = [replica["name"] for replica in replicas_of(kind, item)]
            picture = WorkloadState(kind, item["metadata"]["name"], names)
        if item and picture:
            picture.apply(record["type"], item)
            reports.append((record["t"], picture.report()))
            if reports[-1][1].ended:
                break
    return reports


class ExperimentReplay:
    """An obstacle is a suspicion that lasts, or that is still there when the trace ends."""

    def __init__(self, trace):
        picture, since, names, self.obstacles = ExperimentState("tune"), {}, [], {}
        for record in recorded(f"experiment-{trace}"):
            suspected = {finding.code: finding.message for finding in picture.report().suspicions}
            for code in suspected.keys() & since.keys():
                if record["t"] > since[code] + LASTING_SECONDS:
                    self.obstacles[code] = suspected[code]
            if item := record.get("object"):
                picture.apply(record["type"], item)
                names += [trial.name for trial in picture.take_new()]
                if item["kind"] == "Experiment":
                    self.search = reading.search_of(item)
            self.report = picture.report()
            since = {f.code: since.get(f.code, record["t"]) for f in self.report.suspicions}
        self.obstacles |= {finding.code: finding.message for finding in self.report.suspicions}
        ended = [trial for trial in map(picture.trial, names) if trial and trial.ending]
        self.ends = [trial.last_events(self.search.objective) for trial in ended]
        self.statuses = [Status.of_outcome(verdict) for _, verdict in self.ends]
        self.failures = [verdict["failure"] for _, verdict in self.ends if verdict["failure"]]


def replay_workflow(trace):
    """The Workflow and its nodes after each change."""
    workflow, pods = None, {}
    for record in recorded(trace):
        item = record.get("object", {})
        if item.get("kind") == "Workflow":
            workflow = item
        elif item.get("kind") == "Pod":
            pods[item["metadata"]["uid"]] = item
        if workflow and item:
            yield workflow, graph.read(workflow, list(pods.values()))
