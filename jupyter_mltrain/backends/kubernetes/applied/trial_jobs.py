"""Makes the job of one trial from a user's Experiment, with what Katib would have added."""

from __future__ import annotations

import copy
import shlex

from ....manifests import kinds, searches
from ....manifests.arguments import code_under
from ....manifests.collector import EVENTS, FILE, Collector, in_a_shell
from ....manifests.document import Document, Node
from ....manifests.kinds import Role
from ....runtime.execution import commands
from ....runtime.spaces import Point
from ..client.resources import Object
from ..monitoring.scalars import READER

_READER_VARIABLE = "MLTRAIN_EVENT_READER"
_METRICS_VOLUME = "mltrain-metrics"
# Runs the first script and then the second, and exits as the first did, or at once on a signal.
_ONE_THEN_OTHER = "({}\n) & trap 'exit 143' TERM; wait $!; status=$?; {}; exit $status"


def job_of_trial(experiment: Node, name: str, point: Point) -> Object:
    """Return the job of the trial that has this name and this point."""
    template = searches.with_parameters(kinds.job_of(experiment).value, experiment)
    job = commands.for_trial(template, name, point)
    _put_container_first(job, experiment["spec"]["trialTemplate"]["primaryContainerName"].text)
    return _with_collector(job, Collector.of(experiment["spec"]))


def _put_container_first(job: Object, name: str) -> None:
    """Move the container that trains to the front, as a Job has no other way to tell which."""
    for role in kinds.roles_of(Document(job).root):
        containers = role.pod["containers"].value or []
        containers.sort(key=lambda container: container.get("name") != name)


def _with_collector(job: Object, collector: Collector) -> Object:
    """Return the job with its chief's command in a shell, as under Katib."""
    document = Document(copy.deepcopy(job))
    chief = kinds.roles_of(document.root)[0]
    container = chief.container.value
    if not collector.wraps_command or not container.get("command"):
        return job
    _wrap_command(container, collector)
    _mount_metrics_folder(chief, collector.folder)
    return dict(document.data)


def _wrap_command(container: Object, collector: Collector) -> None:
    """Have a container run its command in a shell, and then print the metrics that it wrote."""
    command = container.pop("command")
    arguments = container.pop("args", None) or ()
    *shell, script = in_a_shell([*command, *arguments])
    path = shlex.quote(collector.path)
    if collector.kind == FILE:
        script = _ONE_THEN_OTHER.format(script, f"echo; sed 's/^/{commands.COLLECTED}/' {path}")
    elif collector.kind == EVENTS:
        script = _ONE_THEN_OTHER.format(script, f'echo; python3 -c "${_READER_VARIABLE}" {path}')
        _append(container, "env", {"name": _READER_VARIABLE, "value": READER.replace("$", "$$")})
    container["command"] = [*shell, script]


def _mount_metrics_folder(role: Role, folder: str) -> None:
    """Give the code the folder that the collector reads, unless that would hide something."""
    if not folder or not role.pod:
        return
    is_mounted = any(mount["mountPath"].text == folder for mount in role.container["volumeMounts"])
    if is_mounted or code_under(folder, role):
        return
    _append(role.container.value, "volumeMounts", {"name": _METRICS_VOLUME, "mountPath": folder})
    _append(role.pod.value, "volumes", {"name": _METRICS_VOLUME, "emptyDir": {}})


def _append(owner: Object, key: str, item: Object) -> None:
    """Add an item to a list that may be absent. The list is copied, as YAML may share it."""
    owner[key] = [*(owner.get(key) or ()), item]
