"""Names the kinds of spec, and reads the roles of the four kinds of job in one form."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .document import Node

TFJOB = "TFJob"
PYTORCHJOB = "PyTorchJob"
TRAINJOB = "TrainJob"
JOB = "Job"
EXPERIMENT = "Experiment"
WORKFLOW = "Workflow"
CRON_WORKFLOW = "CronWorkflow"

JOBS = (TFJOB, PYTORCHJOB, TRAINJOB, JOB)
API_VERSIONS = {
    TFJOB: "kubeflow.org/v1",
    PYTORCHJOB: "kubeflow.org/v1",
    TRAINJOB: "trainer.kubeflow.org/v1alpha1",
    JOB: "batch/v1",
    EXPERIMENT: "kubeflow.org/v1beta1",
    WORKFLOW: "argoproj.io/v1alpha1",
    CRON_WORKFLOW: "argoproj.io/v1alpha1",
}
# The kinds that are created beside a run, each with its plural in the API.
COMPANIONS = {
    "ConfigMap": "configmaps",
    "Secret": "secrets",
    "PersistentVolumeClaim": "persistentvolumeclaims",
    "Service": "services",
    "ServiceAccount": "serviceaccounts",
    "WorkflowTemplate": "workflowtemplates",
}
ROLES = {TFJOB: ("Chief", "Master", "Worker", "PS", "Evaluator"), PYTORCHJOB: ("Master", "Worker")}
ROLE_FIELDS = {TFJOB: "tfReplicaSpecs", PYTORCHJOB: "pytorchReplicaSpecs"}
CONTAINERS = {TFJOB: "tensorflow", PYTORCHJOB: "pytorch", TRAINJOB: "node"}
GPU = "nvidia.com/gpu"
MESH = "sidecar.istio.io/inject"

_ROLE_RANKS = {name.lower(): rank for rank, name in enumerate(ROLES[TFJOB])}


@dataclass
class Role:
    """A job's replicas of one type, such as its workers, with the nodes that describe them."""

    name: str  # in lower case
    count: int
    node: Node
    template: Node  # absent in a TrainJob, whose runtime has it
    container: Node  # the one that trains
    resources: Node
    restart_policy: str

    @property
    def pod(self) -> Node:
        return self.template["spec"]

    @property
    def words(self) -> list[Node]:
        """Return the container's `command` followed by its `args`."""
        return [*self.container["command"], *self.container["args"]]

    @property
    def gpus(self) -> int:
        """Return how many GPUs each replica asks for."""
        count = (self.resources["limits"][GPU] or self.resources["requests"][GPU]).text
        return int(count) if count.isdecimal() else 0


def job_of(root: Node) -> Node:
    """Return an Experiment's trial, or the object itself for any other kind."""
    return root["spec"]["trialTemplate"]["trialSpec"] if root["kind"].text == EXPERIMENT else root


def roles_of(root: Node) -> list[Role]:
    """Return the roles of a job or of an Experiment's trial, the chief's first.

    Any other kind of spec has none.
    """
    job = job_of(root)
    kind = job["kind"].text
    spec = job["spec"]
    container = CONTAINERS.get(kind) or root["spec"]["trialTemplate"]["primaryContainerName"].text
    if kind == TRAINJOB:
        trainer = spec["trainer"]
        count = _count(trainer["numNodes"])
        resources = trainer["resourcesPerNode"]
        return [Role("worker", count, trainer, spec["template"], trainer, resources, "Never")]
    if kind == JOB:
        count = _count(spec["completions"]) if _is_indexed(job) else 1
        policy = spec["template"]["spec"]["restartPolicy"].text
        return [_role("worker", count, spec, container, policy)]
    default_policy = "OnFailure" if kind == PYTORCHJOB else "Never"
    roles = []
    for node in spec[ROLE_FIELDS.get(kind, "")]:
        count = _count(node["replicas"])
        policy = node["restartPolicy"].text or default_policy
        if count:
            roles.append(_role(node.key.lower(), count, node, container, policy))
    return sorted(roles, key=lambda role: _ROLE_RANKS.get(role.name, len(_ROLE_RANKS)))


def ignored_counts(job: Node) -> list[str]:
    """Name the counts that are ignored when a Job without indices is run as one replica."""
    if job["kind"].text != JOB or _is_indexed(job):
        return []
    ignored = [key for key in ("completions", "parallelism") if _count(job["spec"][key]) > 1]
    return [f"`{key}` (it runs once)" for key in ignored]


def replicas_of(roles: list[Role]) -> Iterator[tuple[Role, int]]:
    """Return the role and the index of every replica."""
    return ((role, index) for role in roles for index in range(role.count))


def processes_of(job: Node, role: Role) -> str:
    """Return how many processes torchrun starts on each node.

    Without a number it is one for each GPU, as torchrun's `auto` could start one for each core.
    """
    given = (job["spec"]["nprocPerNode"] or job["spec"]["trainer"]["numProcPerNode"]).text
    return given if given.isdecimal() else str(max(role.gpus, 1))


def waits_for_all(job: Node) -> bool:
    """Return whether a job succeeds only once every worker has, rather than with its chief."""
    if roles_of(job)[0].name != "worker":
        return False
    return job["kind"].text != TFJOB or job["spec"]["successPolicy"].text == "AllWorkers"


def run_policy(job: Node) -> Node:
    """Return the node that holds the job's `backoffLimit` and similar limits."""
    return job["spec"]["runPolicy"] if job["kind"].text in ROLES else job["spec"]


def _role(name: str, count: int, node: Node, container_name: str, policy: str) -> Role:
    """Build a role from a node with a pod template. The first container is the default."""
    containers = node["template"]["spec"]["containers"]
    container = containers.named(container_name) or containers[0]
    return Role(name, count, node, node["template"], container, container["resources"], policy)


def _is_indexed(job: Node) -> bool:
    return job["spec"]["completionMode"].text == "Indexed"


def _count(node: Node) -> int:
    """Return the node's whole number, or Kubernetes's default of 1."""
    return node.value if type(node.value) is int else 1
