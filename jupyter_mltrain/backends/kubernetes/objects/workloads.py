"""The four kinds of workload: how each is written, and how one is read, whoever wrote it.

Their own retries and deadlines are only backstops. The runtime ends the job.
"""

from __future__ import annotations

import math

from ....config.options import ARGO
from ....errors import Error
from ....records.plans import KubernetesPlan
from ....runtime.storage import layout
from .. import labels
from ..client.resources import JOBS, Object, Resource
from . import supporting
from .pod_spec import without_empty
from .pod_template import CONTAINER, merge
from .supporting import Planned

_OPERATOR = "training.kubeflow.org"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_JOB_SET = "jobset.sigs.k8s.io"
_LEADING_ROLES = ("chief", "master", "worker")
_STORING_SECONDS = 600  # after the deadline, for results to be put away
# Each restart of a job that has failed waits twice as long as the last, and holds its GPUs.
_MOST_RESTARTS_IN_PLACE = 4


class WorkloadKind:
    name: str
    resource: Resource
    container = CONTAINER
    pod_label: str  # holds the workload's name
    _index_field = f"metadata.annotations['{COMPLETION_INDEX}']"

    def workloads(self, plan: KubernetesPlan, run: str) -> list[Planned]:
        raise NotImplementedError

    def workload_count(self, plan: KubernetesPlan) -> int:
        return 1

    def counts(self, workload: Object) -> dict[str, int]:
        """Replicas by role, the leader's first."""
        raise NotImplementedError

    def replica_of(self, pod: Object) -> str | None:
        metadata = pod["metadata"]
        role = metadata.get("labels", {}).get(labels.ROLE, "worker")
        return f"{role}-{metadata.get('annotations', {}).get(COMPLETION_INDEX, 0)}"

    def suspension(self) -> Object:
        return {"spec": {"suspend": True}}

    def is_suspended(self, workload: Object) -> bool:
        return bool(workload["spec"].get("suspend"))

    def expiry(self) -> Object:
        """A change that makes it fail at once."""
        return {"spec": {"activeDeadlineSeconds": 1}}

    def chief_labels(self, plan: KubernetesPlan) -> dict[str, str]:
        return {COMPLETION_INDEX: "0"}

    def may_restart(self, plan: KubernetesPlan) -> bool:
        return bool(plan.config.retries) or plan.restart_policy == "OnFailure"

    def _chief_host(self, plan: KubernetesPlan, run: str) -> str:
        raise NotImplementedError

    def _pod(self, plan: KubernetesPlan, run: str, role: str, failure_status: int) -> Object:
        values = {
            layout.ROLE: role,
            layout.CHIEF: self._chief_host(plan, run),
            layout.MAY_RESTART: "1" if self.may_restart(plan) else "",
            layout.FAILURE_STATUS: str(failure_status),
            layout.TRIAL: plan.workload,
            layout.POINT: plan.point_words,
        }
        fields = {layout.INDEX: self._index_field, layout.ADDRESS: "status.podIP"}
        env: list[Object] = [{"name": n, "value": value} for n, value in values.items() if value]
        env += [{"name": n, "valueFrom": {"fieldRef": {"fieldPath": f}}} for n, f in fields.items()]
        spec: Object = {"containers": [{"name": CONTAINER, "env": env}]}
        if plan.config.timeout and not plan.config.keep_warm:  # a kept pod is older than its run
            backstop = plan.config.timeout + plan.config.start_timeout + _STORING_SECONDS
            spec["activeDeadlineSeconds"] = math.ceil(backstop)
        template = supporting.in_run(plan.templates[role], run, labels.TRAINING, plan.shared_claim)
        marks = without_empty({labels.ROLE: role, labels.TRIAL: plan.workload})
        pod: Object = merge(template, {"metadata": {"labels": marks}, "spec": spec})
        pod["spec"]["containers"][0]["name"] = self.container
        return pod

    def _make(self, plan: KubernetesPlan, run: str, name: str, spec: Object) -> Planned:
        marks = labels.of(run, labels.TRAINING)
        marks |= without_empty({labels.QUEUE: plan.queue, labels.TRIAL: plan.workload})
        resource, body = supporting.make(self.resource, name, marks, spec=spec)
        return resource, merge(body, self.suspension()) if plan.queue else body


class IndexedJob(WorkloadKind):
    """One Job for each role, as a Job has one template."""

    name, resource, pod_label = "job", JOBS, "job-name"

    def workloads(self, plan: KubernetesPlan, run: str) -> list[Planned]:
        return [
            self._make(plan, run, self._name(plan, run, role), self._spec(plan, run, role, count))
            for role, count in plan.counts.items()
        ]

    def workload_count(self, plan: KubernetesPlan) -> int:
        return len(plan.counts)

    def counts(self, workload: Object) -> dict[str, int]:
        is_indexed = workload["spec"].get("completionMode") == "Indexed"
        return {"worker": workload["spec"]["completions"] if is_indexed else 1}

    def _chief_host(self, plan: KubernetesPlan, run: str) -> str:
        return f"{self._name(plan, run, plan.chief.role)}-0.{supporting.peers_service(run)}"

    def _name(self, plan: KubernetesPlan, run: str, role: str) -> str:
        is_whole_trial = len(plan.counts) == 1  # Katib gives a trial's Job the trial's name
        return (is_whole_trial and plan.workload) or f"{plan.workload or run}-{role}"

    def _spec(self, plan: KubernetesPlan, run: str, role: str, count: int) -> Object:
        pod = self._pod(plan, run, role, layout.JOB_HAS_FAILED)
        # A failure policy needs `Never`. The Job then replaces a pod instead of restarting it.
        pod["spec"] |= {"restartPolicy": "Never", "subdomain": supporting.peers_service(run)}
        final = {"containerName": CONTAINER, "operator": "In", "values": [layout.JOB_HAS_FAILED]}
        return {
            "completionMode": "Indexed",
            "completions": count,
            "parallelism": count,
            "backoffLimit": plan.config.retries * count,  # one lost node can take several pods
            "podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": final}]},
            "template": pod,
        }


class StepPod(IndexedJob):
    """A step's one replica, in a pod that Argo makes. It has no workload."""

    name = ARGO

    def workloads(self, plan: KubernetesPlan, run: str) -> list[Planned]:
        return []

    def workload_count(self, plan: KubernetesPlan) -> int:
        return 0

    def template(self, plan: KubernetesPlan, run: str) -> Object:
        pod = self._pod(plan, run, plan.chief.role, layout.JOB_HAS_FAILED)
        return dict(merge(pod, {"metadata": {"annotations": {COMPLETION_INDEX: "0"}}}))


class _OperatorJob(WorkloadKind):
    pod_label = f"{_OPERATOR}/job-name"
    _index_field = f"metadata.labels['{_OPERATOR}/replica-index']"
    _specs: str

    def workloads(self, plan: KubernetesPlan, run: str) -> list[Planned]:
        policy = plan.restart_policy or ("OnFailure" if plan.config.retries else "Never")
        roles = {
            "PS" if role == "ps" else role.title(): {
                "replicas": count,
                "restartPolicy": policy,
                "template": self._pod(plan, run, role, layout.JOB_HAS_FAILED),
            }
            for role, count in plan.counts.items()
        }
        restarts = min(plan.config.retries + 1, _MOST_RESTARTS_IN_PLACE) if policy != "Never" else 0
        run_policy = {"cleanPodPolicy": "Running", "backoffLimit": restarts}
        spec = {"runPolicy": run_policy, self._specs: roles}
        return [self._make(plan, run, plan.workload or run, spec)]

    def counts(self, workload: Object) -> dict[str, int]:
        specs = workload["spec"].get(self._specs, {})
        counts = {role.lower(): spec.get("replicas", 1) for role, spec in specs.items()}
        return {role: counts[role] for role in (*_LEADING_ROLES, *counts) if role in counts}

    def replica_of(self, pod: Object) -> str | None:
        marks = pod["metadata"].get("labels", {})
        return f"{marks.get(f'{_OPERATOR}/replica-type')}-{marks.get(f'{_OPERATOR}/replica-index')}"

    def suspension(self) -> Object:
        return {"spec": {"runPolicy": {"suspend": True}}}

    def is_suspended(self, workload: Object) -> bool:
        return bool(workload["spec"].get("runPolicy", {}).get("suspend"))

    def expiry(self) -> Object:
        return {"spec": {"runPolicy": {"activeDeadlineSeconds": 1}}}

    def chief_labels(self, plan: KubernetesPlan) -> dict[str, str]:
        role = plan.chief.role
        return {f"{_OPERATOR}/replica-type": role, f"{_OPERATOR}/replica-index": "0"}

    def _chief_host(self, plan: KubernetesPlan, run: str) -> str:
        return f"{plan.workload or run}-{plan.chief.name}"


class TFJob(_OperatorJob):
    name, resource = "tfjob", Resource("kubeflow.org/v1", "tfjobs", "TFJob")
    container = "tensorflow"
    _specs = "tfReplicaSpecs"

    def workloads(self, plan: KubernetesPlan, run: str) -> list[Planned]:
        [(resource, body)] = super().workloads(plan, run)
        if plan.config.retries:  # without it, one evicted worker fails the job under every policy
            body["spec"]["enableDynamicWorker"] = True
        return [(resource, body)]


class PyTorchJob(_OperatorJob):
    """Workers only. With a Master, each would first have to pull the operator's own image."""

    name, resource = "pytorchjob", Resource("kubeflow.org/v1", "pytorchjobs", "PyTorchJob")
    container = "pytorch"
    _specs = "pytorchReplicaSpecs"


class TrainJob(WorkloadKind):
    name, resource = "trainjob", Resource("trainer.kubeflow.org/v1alpha1", "trainjobs", "TrainJob")
    container = "node"
    pod_label = f"{_JOB_SET}/jobset-name"

    _OF_TRAINER = ("image", "command", "env")
    _OF_POD = (
        *("serviceAccountName", "nodeSelector", "affinity", "tolerations", "schedulingGates"),
        *("volumes", "imagePullSecrets"),
    )

    def workloads(self, plan: KubernetesPlan, run: str) -> list[Planned]:
        # Any other status would have the node restarted for six minutes, with its GPUs.
        pod = self._pod(plan, run, "worker", failure_status=0)
        node, *others = pod["spec"].pop("containers")
        # The runtime sees to these: it reads `--secret` from its files, and has its own deadline.
        pod["spec"].pop("activeDeadlineSeconds", None)
        node["envFrom"] = [
            source for source in node.get("envFrom", ()) if "secretRef" not in source
        ]
        trainer = {key: node.pop(key) for key in self._OF_TRAINER} | {
            "numNodes": plan.counts["worker"],
            "numProcPerNode": plan.chief.processes,
            "resourcesPerNode": node.pop("resources", None),
        }
        node = without_empty(node)
        self._refuse_the_rest(plan, pod["spec"], node, others)
        pod["spec"]["containers"] = [node]
        spec = {"runtimeRef": {"name": "torch-distributed"}, "trainer": without_empty(trainer)}
        return [self._make(plan, run, plan.workload or run, spec | self._overrides(plan, pod))]

    def counts(self, workload: Object) -> dict[str, int]:
        return {"worker": workload["spec"].get("trainer", {}).get("numNodes", 1)}

    def replica_of(self, pod: Object) -> str | None:
        job = pod["metadata"].get("labels", {}).get(f"{_JOB_SET}/replicatedjob-name")
        return super().replica_of(pod) if job == "node" else None

    def may_restart(self, plan: KubernetesPlan) -> bool:
        return True  # its pods are replaced whatever we ask

    def _chief_host(self, plan: KubernetesPlan, run: str) -> str:
        name = plan.workload or run
        return f"{name}-node-0-0.{name}"

    def _overrides(self, plan: KubernetesPlan, pod: Object) -> Object:
        if not plan.patches_runtime:
            return {"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], **pod}]}
        jobs = [{"name": "node", "template": {"spec": {"template": pod}}}]
        patch = {"template": {"spec": {"replicatedJobs": jobs}}}
        return {
            "runtimePatches": [{"manager": "jupyter-mltrain/job", "trainingRuntimeSpec": patch}]
        }

    def _refuse_the_rest(
        self, plan: KubernetesPlan, spec: Object, node: Object, others: list[Object]
    ) -> None:
        extra = [*spec.keys() - self._OF_POD, *node.keys() - {"name", "volumeMounts"}]
        extra = [key for key in extra if not (plan.patches_runtime and key == "securityContext")]
        if extra or others:
            what = f"`{min(extra)}`" if extra else "more containers"
            message = f"A TrainJob cannot give its pods {what}."
            raise Error("engine-unavailable", message, "Use `--engine job`.")


# In order of preference.
KINDS: dict[str, WorkloadKind] = {
    kind.name: kind for kind in (TFJob(), PyTorchJob(), TrainJob(), IndexedJob())
}
FALLBACK = IndexedJob.name
KIND_OF = {kind.resource.kind: kind for kind in KINDS.values()}
