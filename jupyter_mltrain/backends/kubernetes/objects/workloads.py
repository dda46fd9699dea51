"""The four kinds of workload: how each is written, and how one is read, whoever wrote it.

Their own retries and deadlines are only backstops. The runtime ends the job.
"""

from __future__ import annotations

import math
import re
from dataclasses import replace

from ....config.options import ARGO
from ....errors import Error
from ....records.plans import KubernetesPlan
from ....runtime.storage import layout
from .. import labels
from ..client.resources import JOBS, Object, Resource
from ..labels import COMPLETION_INDEX, REPLICA_INDEX
from . import pod_spec, supporting
from .pod_spec import without_empty
from .pod_template import CONTAINER, merge
from .supporting import Planned

_OPERATOR = "training.kubeflow.org"
_REPLICA_TYPE = f"{_OPERATOR}/replica-type"
_JOB_SET = "jobset.sigs.k8s.io"
_CHIEF_ROLES = ("chief", "master", "worker")  # the first of these that a job has is its chief's
_ALL_ROLES = "all"  # stands for the role, where one Job runs them all
_STORING_SECONDS = 600  # after the deadline, for results to be put away
# Each restart of a job that has failed waits twice as long as the last, and holds its GPUs.
_MAX_RESTARTS_IN_PLACE = 4


class WorkloadKind:
    """One kind of workload. The defaults are those of an Indexed Job, which others build on."""

    name: str  # as `--engine` spells it
    resource: Resource
    container = CONTAINER  # the name that its operator expects of the training container
    pod_label: str  # holds the workload's name
    shows_failure = True  # to `kubectl`, and to whatever else reads its status
    _index_field = f"metadata.annotations['{COMPLETION_INDEX}']"  # where a pod finds its index

    def workloads(self, plan: KubernetesPlan, run: str) -> list[Planned]:
        """Return the objects that run the plan's replicas."""
        raise NotImplementedError

    def workload_count(self, plan: KubernetesPlan) -> int:
        """Return how many objects `workloads` returns."""
        return 1

    def counts(self, workload: Object) -> dict[str, int]:
        """Return the number of replicas of each role, with the chief's role first."""
        raise NotImplementedError

    def replica_of(self, pod: Object) -> str | None:
        """Return the name of the replica that a pod runs, or None if it runs none."""
        metadata = pod["metadata"]
        role = metadata.get("labels", {}).get(labels.ROLE, "worker")
        annotations = metadata.get("annotations", {})
        index = int(annotations.get(COMPLETION_INDEX, 0))
        for name, count in re.findall(r"(\w+)=(\d+)", annotations.get(labels.ROLES, "")):
            if index < int(count):
                return f"{name}-{index}"
            index -= int(count)
        return f"{role}-{index}"

    def suspension(self) -> Object:
        """Return the patch that suspends a workload."""
        return {"spec": {"suspend": True}}

    def is_suspended(self, workload: Object) -> bool:
        return bool(workload["spec"].get("suspend"))

    def expiry(self) -> Object:
        """Return the patch that makes a workload fail at once."""
        return {"spec": {"activeDeadlineSeconds": 1}}

    def chief_labels(self, plan: KubernetesPlan) -> dict[str, str]:
        """Return the labels that tell the chief's pod from the others of its workload."""
        return {COMPLETION_INDEX: "0"}

    def may_restart(self, plan: KubernetesPlan) -> bool:
        """Tell whether a replica's pod or container may be started again."""
        return bool(plan.config.retries) or plan.restart_policy == "OnFailure"

    def _chief_host(self, plan: KubernetesPlan, run: str) -> str:
        """Return the name at which the other pods reach the chief's."""
        raise NotImplementedError

    def pod_template(
        self, plan: KubernetesPlan, run: str, role: str, failure_status: int = layout.JOB_HAS_FAILED
    ) -> Object:
        """Return the pod of a role, which exits with `failure_status` if the job has failed."""
        env = self._agent_variables(plan, run, role, failure_status)
        spec: Object = {"containers": [{"name": CONTAINER, "env": env}]}
        config = plan.config
        if config.timeout and not config.keep_warm:  # a warm pod is older than its run
            backstop = config.timeout + config.start_timeout + _STORING_SECONDS
            spec["activeDeadlineSeconds"] = math.ceil(backstop)

        template = supporting.attach_to_run(
            plan.templates[role], run, labels.TRAINING, plan.shared_claim
        )
        pod_labels = without_empty({labels.ROLE: role, labels.TRIAL: plan.workload})
        pod: Object = merge(template, {"metadata": {"labels": pod_labels}, "spec": spec})
        pod["spec"]["containers"][0]["name"] = self.container
        return pod

    def _agent_variables(
        self, plan: KubernetesPlan, run: str, role: str, failure_status: int
    ) -> list[Object]:
        """Return the environment variables that tell the agent which replica it is."""
        values = {
            layout.ROLE: None if role == _ALL_ROLES else role,
            layout.CHIEF: self._chief_host(plan, run),
            layout.MAY_RESTART: "1" if self.may_restart(plan) else "",
            layout.FAILURE_STATUS: str(failure_status),
            layout.TRIAL: plan.workload,
            layout.POINT: plan.point_arguments,
        }
        env: list[Object] = [
            {"name": name, "value": value} for name, value in values.items() if value
        ]
        pod_fields = {layout.INDEX: self._index_field, layout.ADDRESS: "status.podIP"}
        for name, path in pod_fields.items():
            env.append({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
        return env

    def _make(self, plan: KubernetesPlan, run: str, name: str, spec: Object) -> Planned:
        """Return a workload with this spec. In a queue it is suspended, for Kueue to start."""
        workload_labels = labels.of(run, labels.TRAINING)
        workload_labels |= without_empty({labels.QUEUE: plan.queue, labels.TRIAL: plan.workload})
        resource, body = supporting.make(self.resource, name, workload_labels, spec=spec)
        if plan.queue:
            body = merge(body, self.suspension())
        return resource, body


class IndexedJob(WorkloadKind):
    """Plain Kubernetes Jobs. There is one for each role, as a Job has one template.

    Kueue admits each Job by itself, so in a queue there is one for all roles, whose pods are alike.
    """

    name = "job"
    resource = JOBS
    pod_label = "job-name"

    def workloads(self, plan: KubernetesPlan, run: str) -> list[Planned]:
        if plan.has_one_job:
            roles = ",".join(f"{role}={count}" for role, count in plan.counts.items())
            note = {"metadata": {"annotations": {labels.ROLES: roles}}}
            template = merge(pod_spec.covering(plan.templates), note)
            plan = replace(plan, templates={_ALL_ROLES: template})
        jobs = []
        for role, count in self._job_sizes(plan).items():
            spec = self._job_spec(plan, run, role, count)
            jobs.append(self._make(plan, run, self._job_name(plan, run, role), spec))
        return jobs

    def workload_count(self, plan: KubernetesPlan) -> int:
        return len(self._job_sizes(plan))

    def counts(self, workload: Object) -> dict[str, int]:
        is_indexed = workload["spec"].get("completionMode") == "Indexed"
        return {"worker": workload["spec"]["completions"] if is_indexed else 1}

    def _chief_host(self, plan: KubernetesPlan, run: str) -> str:
        job = self._job_name(plan, run, next(iter(self._job_sizes(plan))))
        return f"{job}-0.{supporting.peers_service(run)}"

    def _job_sizes(self, plan: KubernetesPlan) -> dict[str, int]:
        """Return the role of each Job with its number of pods, the chief's first."""
        return {_ALL_ROLES: len(plan.replicas)} if plan.has_one_job else plan.counts

    def _job_name(self, plan: KubernetesPlan, run: str, role: str) -> str:
        if plan.workload and len(self._job_sizes(plan)) == 1:  # Katib names a trial's Job so
            return plan.workload
        return f"{plan.workload or run}-{role}"

    def _job_spec(self, plan: KubernetesPlan, run: str, role: str, count: int) -> Object:
        pod = self.pod_template(plan, run, role)
        pod["spec"]["restartPolicy"] = "Never"  # a pod that waits to restart would hold its GPUs
        pod["spec"]["subdomain"] = supporting.peers_service(run)
        if role not in (plan.chief.role, _ALL_ROLES):
            pod["spec"]["containers"][0]["env"].append(
                {"name": layout.APART_FROM_CHIEF, "value": "1"}
            )
        # With a `podFailurePolicy`, a Job would wait for ever for a pod on a lost node to end.
        failures = {"backoffLimit": 0}
        if plan.config.retries:
            # Counted for the whole Job, the back-off would double with each pod of a lost node.
            failures = {"backoffLimitPerIndex": plan.config.retries, "maxFailedIndexes": 0}
        return {
            "completionMode": "Indexed",
            "completions": count,
            "parallelism": count,
            **failures,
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
        """Return the pod, with the index that a Job would give its first."""
        pod = self.pod_template(plan, run, plan.chief.role)
        pod = pod_spec.with_token_covered(pod)  # Argo's own containers need it
        return dict(merge(pod, {"metadata": {"annotations": {COMPLETION_INDEX: "0"}}}))


class _OperatorJob(WorkloadKind):
    """What the jobs of Kubeflow's training operator have in common."""

    pod_label = f"{_OPERATOR}/job-name"
    _index_field = f"metadata.labels['{REPLICA_INDEX}']"
    _replica_specs_key: str

    def workloads(self, plan: KubernetesPlan, run: str) -> list[Planned]:
        retries = plan.config.retries
        default_policy = "OnFailure" if retries else "Never"
        restart_policy = plan.restart_policy or default_policy
        replica_specs = {}
        for role, count in plan.counts.items():
            replica_type = "PS" if role == "ps" else role.title()
            replica_specs[replica_type] = {
                "replicas": count,
                "restartPolicy": restart_policy,
                "template": self.pod_template(plan, run, role),
            }
        restarts = 0 if restart_policy == "Never" else min(retries + 1, _MAX_RESTARTS_IN_PLACE)
        spec = {
            "runPolicy": {"cleanPodPolicy": "Running", "backoffLimit": restarts},
            self._replica_specs_key: replica_specs,
        }
        return [self._make(plan, run, plan.workload or run, spec)]

    def counts(self, workload: Object) -> dict[str, int]:
        replica_specs = workload["spec"].get(self._replica_specs_key, {})
        counts = {role.lower(): spec.get("replicas", 1) for role, spec in replica_specs.items()}
        first = {role: counts[role] for role in _CHIEF_ROLES if role in counts}
        return first | counts

    def replica_of(self, pod: Object) -> str | None:
        return f"{labels.on(pod, _REPLICA_TYPE)}-{labels.on(pod, REPLICA_INDEX)}"

    def suspension(self) -> Object:
        return {"spec": {"runPolicy": {"suspend": True}}}

    def is_suspended(self, workload: Object) -> bool:
        return bool(workload["spec"].get("runPolicy", {}).get("suspend"))

    def expiry(self) -> Object:
        return {"spec": {"runPolicy": {"activeDeadlineSeconds": 1}}}

    def chief_labels(self, plan: KubernetesPlan) -> dict[str, str]:
        return {_REPLICA_TYPE: plan.chief.role, REPLICA_INDEX: "0"}

    def _chief_host(self, plan: KubernetesPlan, run: str) -> str:
        return f"{plan.workload or run}-{plan.chief.name}"


class TFJob(_OperatorJob):
    """The training operator's job for TensorFlow."""

    name = "tfjob"
    resource = Resource("kubeflow.org/v1", "tfjobs", "TFJob")
    container = "tensorflow"
    _replica_specs_key = "tfReplicaSpecs"

    def workloads(self, plan: KubernetesPlan, run: str) -> list[Planned]:
        [(resource, body)] = super().workloads(plan, run)
        if plan.config.retries:  # without it, one evicted worker fails the job under every policy
            body["spec"]["enableDynamicWorker"] = True
        return [(resource, body)]


class PyTorchJob(_OperatorJob):
    """The training operator's job for PyTorch.

    Ours has workers only. With a Master, each would first have to pull the operator's own image.
    """

    name = "pytorchjob"
    resource = Resource("kubeflow.org/v1", "pytorchjobs", "PyTorchJob")
    container = "pytorch"
    _replica_specs_key = "pytorchReplicaSpecs"


class TrainJob(WorkloadKind):
    """Kubeflow Trainer's job, which changes the pods of a runtime that the cluster provides."""

    name = "trainjob"
    resource = Resource("trainer.kubeflow.org/v1alpha1", "trainjobs", "TrainJob")
    container = "node"
    shows_failure = False
    pod_label = f"{_JOB_SET}/jobset-name"

    # The fields of the container that go under `trainer`.
    _TRAINER_FIELDS = ("image", "command", "env")
    # The other fields that a TrainJob can set.
    _CONTAINER_FIELDS = ("name", "volumeMounts")
    _POD_FIELDS = (
        "serviceAccountName",
        "nodeSelector",
        "affinity",
        "tolerations",
        "schedulingGates",
        "volumes",
        "imagePullSecrets",
    )

    def workloads(self, plan: KubernetesPlan, run: str) -> list[Planned]:
        # Any other status would have the node restarted for six minutes, with its GPUs.
        pod = pod_spec.with_token_covered(self.pod_template(plan, run, "worker", failure_status=0))
        node, *sidecars = pod["spec"].pop("containers")
        # The runtime sees to these: it reads `--secret` from its files, and has its own deadline.
        pod["spec"].pop("activeDeadlineSeconds", None)
        node["envFrom"] = [
            source for source in node.get("envFrom", ()) if "secretRef" not in source
        ]

        trainer = {key: node.pop(key) for key in self._TRAINER_FIELDS}
        trainer["numNodes"] = plan.counts["worker"]
        trainer["numProcPerNode"] = plan.chief.processes
        trainer["resourcesPerNode"] = node.pop("resources", None)

        node = without_empty(node)
        self._check_supported(plan, pod["spec"], node, sidecars)
        pod["spec"]["containers"] = [node]
        spec = {
            "runtimeRef": {"name": "torch-distributed"},
            "trainer": without_empty(trainer),
            **self._pod_overrides(plan, pod),
        }
        return [self._make(plan, run, plan.workload or run, spec)]

    def counts(self, workload: Object) -> dict[str, int]:
        return {"worker": workload["spec"].get("trainer", {}).get("numNodes", 1)}

    def replica_of(self, pod: Object) -> str | None:
        job = labels.on(pod, f"{_JOB_SET}/replicatedjob-name")
        return super().replica_of(pod) if job == "node" else None

    def may_restart(self, plan: KubernetesPlan) -> bool:
        return True  # its pods are replaced whatever we ask

    def _chief_host(self, plan: KubernetesPlan, run: str) -> str:
        name = plan.workload or run
        return f"{name}-node-0-0.{name}"

    def _pod_overrides(self, plan: KubernetesPlan, pod: Object) -> Object:
        """Return the field that changes the runtime's pods, as this version of Trainer has it."""
        if not plan.patches_runtime:
            return {"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], **pod}]}
        jobs = [{"name": "node", "template": {"spec": {"template": pod}}}]
        patch = {"template": {"spec": {"replicatedJobs": jobs}}}
        return {
            "runtimePatches": [{"manager": "jupyter-mltrain/job", "trainingRuntimeSpec": patch}]
        }

    def _check_supported(
        self, plan: KubernetesPlan, pod_spec: Object, node: Object, sidecars: list[Object]
    ) -> None:
        """Raise if the pod has something that a TrainJob cannot set."""
        unsupported = pod_spec.keys() - self._POD_FIELDS
        unsupported |= node.keys() - self._CONTAINER_FIELDS
        if plan.patches_runtime:
            unsupported.discard("securityContext")
        if unsupported or sidecars:
            what = f"`{min(unsupported)}`" if unsupported else "more containers"
            message = f"A TrainJob cannot give its pods {what}."
            raise Error("engine-unavailable", message, "Use `--engine job`.")


# By name, in order of preference.
KINDS: dict[str, WorkloadKind] = {
    kind.name: kind for kind in (TFJob(), PyTorchJob(), TrainJob(), IndexedJob())
}
KIND_OF = {kind.resource.kind: kind for kind in KINDS.values()}  # by an object's `kind`
FALLBACK = IndexedJob.name
