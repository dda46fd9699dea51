"""Feeds what real controllers did to the code that follows them."""

from jupyter_mltrain.backends.kubernetes.argo import graph
from jupyter_mltrain.backends.kubernetes.jobs.foreign import replicas_of
from jupyter_mltrain.backends.kubernetes.katib import reading
from jupyter_mltrain.backends.kubernetes.katib.experiment_state import ExperimentState
from jupyter_mltrain.backends.kubernetes.katib.following import LASTING_SECONDS
from jupyter_mltrain.backends.kubernetes.monitoring.workload_state import WorkloadState
from jupyter_mltrain.backends.kubernetes.objects.workloads import KINDS
from support.upstream import recorded


def replay_job(trace):
    """Return the time and the report after each change, up to the one in which the job ends."""
    kind = KINDS[trace.partition("-")[0]]
    state = None
    reports = []
    for record in recorded(trace):
        item = record.get("object")
        if not item:
            continue
        if state is None and item["kind"] == kind.resource.kind:
            names = [replica.name for replica in replicas_of(kind, item)]
            state = WorkloadState(kind, item["metadata"]["name"], names)
        if state:
            state.apply(record["type"], item)
            report = state.report()
            reports.append((record["t"], report))
            if report.ended:
                break
    return reports


class ExperimentReplay:
    """What following an Experiment has found by the end of its trace."""

    def __init__(self, trace):
        # The message of each suspicion that lasted, or was still there at the end, by its code.
        self.blocking_findings = {}
        self._state = ExperimentState("tune")
        self._trial_names = []
        self._suspected_since = {}
        self.report = self._state.report()
        for record in recorded(f"experiment-{trace}"):
            self._apply(record)
        for finding in self.report.suspicions:
            self.blocking_findings[finding.code] = finding.message

        trials = [self._state.trial(name) for name in self._trial_names]
        ended = [trial for trial in trials if trial and trial.final_condition]
        self.last_events = [trial.last_events(self.search.objective) for trial in ended]
        outcomes = [decided.outcome for _, decided in self.last_events]
        self.statuses = [outcome.status for outcome in outcomes]
        self.failures = [outcome.failure for outcome in outcomes if outcome.failure]

    def _apply(self, record):
        """Let time pass until a record of the trace, and then take in its change."""
        now = record["t"]
        for finding in self.report.suspicions:
            if now > self._suspected_since[finding.code] + LASTING_SECONDS:
                self.blocking_findings[finding.code] = finding.message
        if item := record.get("object"):
            self._state.apply(record["type"], item)
            self._trial_names += [trial.name for trial in self._state.take_new()]
            if item["kind"] == "Experiment":
                self.search = reading.search_of(item)
        self.report = self._state.report()
        self._suspected_since = {
            finding.code: self._suspected_since.get(finding.code, now)
            for finding in self.report.suspicions
        }


def replay_workflow(trace):
    """Yield the Workflow and its nodes after each change."""
    workflow = None
    pods = {}
    for record in recorded(trace):
        item = record.get("object", {})
        if item.get("kind") == "Workflow":
            workflow = item
        elif item.get("kind") == "Pod":
            pods[item["metadata"]["uid"]] = item
        if workflow and item:
            yield workflow, graph.read(workflow, list(pods.values()))
