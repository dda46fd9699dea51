"""A spec's job as a Job for each replica, with what its operator or Katib would have added.

Nothing of ours runs in the pods, so each replica's variables have to be written out in full.
"""

from __future__ import annotations

import copy
import shlex

from ....manifests import kinds
from ....manifests.arguments import code_under
from ....manifests.collector import EVENTS, FILE, Collector, in_a_shell
from ....manifests.document import Document, Node
from ....manifests.kinds import Role
from ....runtime.execution import commands
from .. import labels
from ..client.resources import JOBS, SERVICES, Object
from ..monitoring.scalars import READER
from ..objects import supporting
from ..objects.pod_spec import without_empty
from ..objects.pod_template import merge
from ..objects.supporting import Planned
from ..objects.workloads import COMPLETION_INDEX

_PORTS = {kinds.TFJOB: 2222, kinds.PYTORCHJOB: 23456, kinds.TRAINJOB: 29500}
_USUAL_RESTARTS = 6  # a Job's own default
_READER_VARIABLE = "MLTRAIN_EVENT_READER"
_THEN = "({}\n) & trap 'exit 143' TERM; wait $!; status=$?; {}; exit $status"
_NOT_CARRIED_OVER = (
    *("elasticPolicy", "enableDynamicWorker", "initializer", "podSpecOverrides"),
    *("podTemplateOverrides", "runtimePatches", "runtimeRef"),
)


def left_out(job: Node) -> list[str]:
    policy = job["spec"]["runPolicy"]
    fields = [job["spec"][name] for name in _NOT_CARRIED_OVER]
    fields += [policy["schedulingPolicy"], policy["managedBy"], policy["ttlSecondsAfterFinished"]]
    return [f"`{node.key}`" for node in fields if node.value] + kinds.beyond_its_replicas(job)


def marks_of(run: str, name: str) -> dict[str, str]:
    """`name` is the run's own, or its trial's."""
    return labels.of(run, labels.TRAINING) | {labels.TRIAL: name}


def as_trial(job: Object, collector: Collector) -> Object:
    """Its leader's command runs in a shell, as under Katib, and then prints what it has written."""
    document = Document(copy.deepcopy(job))
    role = kinds.roles_of(document.root)[0]
    container = role.container.value
    if not (collector.wraps_command and container.get("command")):
        return job
    words = [*container.pop("command"), *(container.pop("args", None) or ())]
    (*shell, script), path = in_a_shell(words), shlex.quote(collector.path)
    if collector.kind == FILE:
        script = _THEN.format(script, f"echo; sed 's/^/{commands.COLLECTED}/' {path}")
    elif collector.kind == EVENTS:
        script = _THEN.format(script, f'echo; python3 -c "${_READER_VARIABLE}" {path}')
        reader = {"name": _READER_VARIABLE, "value": READER.replace("$", "$$")}
        container["env"] = [*(container.get("env") or ()), reader]
    container["command"] = [*shell, script]
    is_mounted = any(
        m["mountPath"].text == collector.folder for m in role.container["volumeMounts"]
    )
    if collector.folder and role.pod and not (is_mounted or code_under(collector.folder, role)):
        mount = {"name": "mltrain-metrics", "mountPath": collector.folder}
        container["volumeMounts"] = [*(container.get("volumeMounts") or ()), mount]
        volume = {"name": mount["name"], "emptyDir": {}}
        role.pod.value["volumes"] = [*(role.pod.value.get("volumes") or ()), volume]
    return dict(document.data)


def written(job: Object, run: str, name: str) -> list[Planned]:
    root = Document(job).root
    roles, marks, service = (
        kinds.roles_of(root),
        marks_of(run, name),
        supporting.peers_service(name),
    )
    port, policy = _PORTS.get(job["kind"], 0), kinds.run_policy(root)
    peers = {
        r.name: [f"{name}-{r.name}-{n}.{service}:{port}" for n in range(r.count)] for r in roles
    }
    names = {"clusterIP": "None", "selector": marks, "publishNotReadyAddresses": True}
    planned = [supporting.make(SERVICES, service, marks, spec=names)]
    for role, index in kinds.replicas_of(roles):
        host, processes = f"{name}-{role.name}-{index}", kinds.processes_of(root, role)
        variables = commands.peer_variables(job["kind"], peers, role.name, index, processes)
        restarts = role.restart_policy != "Never"
        ours = {
            "metadata": {
                "labels": marks | {labels.ROLE: role.name},
                "annotations": {COMPLETION_INDEX: str(index)},
            },
            "spec": {
                "hostname": host,
                "subdomain": service,
                "restartPolicy": "OnFailure" if restarts else "Never",
            },
        }
        limit = policy["backoffLimit"].value
        spec = {
            "backoffLimit": restarts * (_USUAL_RESTARTS if limit is None else limit),
            "activeDeadlineSeconds": policy["activeDeadlineSeconds"].value,
            "suspend": bool(policy["suspend"].value or root["metadata"]["labels"][labels.QUEUE])
            or None,
            "template": merge(_template(role, variables), ours),
        }
        theirs = root["metadata"]["labels"].value or {}
        planned.append(supporting.make(JOBS, host, theirs | marks, spec=without_empty(spec)))
    return planned


def _template(role: Role, variables: dict[str, str]) -> Object:
    container = dict(role.container.value or {})
    if not role.template:  # a TrainJob's
        container = {k: v for k, v in container.items() if k in ("image", "command", "args", "env")}
        container |= without_empty({"name": "node", "resources": role.resources.value})
    told = [{"name": name, "value": value} for name, value in variables.items()]
    container["env"] = [*told, *(container.get("env") or ())]
    others = [c.value for c in role.pod["containers"] if c.path != role.container.path]
    pod = (role.pod.value or {}) | {"containers": [container, *others]}
    return dict(copy.deepcopy((role.template.value or {}) | {"spec": pod}))
