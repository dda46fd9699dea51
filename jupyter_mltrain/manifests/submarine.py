"""Converts Apache Submarine's two forms of spec into the job that its server would make."""

from __future__ import annotations

import itertools
import re
import time
from typing import Any

from . import kinds
from .conforming import same_but_for_case
from .document import Document, Fields, Node

JOB_SPEC = "SubmarineJob"  # the form of Submarine 0.3
EXPERIMENT_SPEC = "SubmarineExperiment"  # the form of 0.4 and later
NAME_LABEL = "submarine-experiment-name"
PLACEHOLDER_NAME = "experiment-0000000000000-0001"
_RESOURCES = ("cpu", "memory", kinds.GPU)
_CODE_MOUNT = {"mountPath": "/code", "name": "code-dir"}
_LABEL_VALUE = re.compile(r"[a-z0-9]([\w.-]{0,61}[a-z0-9])?", re.ASCII)
_STARTED = int(time.time() * 1000)
_numbers = itertools.count(1)


def new_id() -> str:
    """Return an id for a new experiment, in the form that Submarine's server gives them."""
    return f"experiment-{_STARTED}-{next(_numbers):04}"


def form_of(root: Node) -> str | None:
    """Return which of Submarine's forms a document has, or None if it is not Submarine's."""
    known = ("kind", "librarySpec", "taskSpecs", "meta")
    keys = {same_but_for_case(child.key, known) for child in root}
    if "kind" in keys:
        return None
    if "librarySpec" in keys or "taskSpecs" in keys:
        return JOB_SPEC
    return EXPERIMENT_SPEC if "meta" in keys else None


def converted(spec: Document, form: str, image: str | None) -> Document | None:
    """Return the TFJob or PyTorchJob of a Submarine spec, or None if the spec has errors.

    Findings are added to `spec`. If `image` is given, it replaces the spec's own.
    """
    root = spec.root
    if form == JOB_SPEC:
        shared = root["librarySpec"]
        tasks = root["taskSpecs"]
        name = root["name"]
        framework = shared["name"]
    else:
        shared = root["meta"]
        tasks = root["spec"]
        name = shared["name"]
        framework = shared["framework"]
    for node in (name, framework, tasks):
        if not node:
            node.error("missing-field", f"A Submarine spec needs `{node.key}`.", "Add it.")
    is_pytorch = form == EXPERIMENT_SPEC and framework.text == "PyTorch"
    kind = kinds.PYTORCHJOB if is_pytorch else kinds.TFJOB
    roles = Fields()
    for task in tasks:
        container = _container(task, shared, framework.text.lower(), image)
        template: dict[str, Any] = {"spec": {"containers": [container]}}
        if form == EXPERIMENT_SPEC:
            _add_experiment_defaults(template, root, name.text)
        _add_role(roles, kind, task, template)
    body: dict[str, Any] = {kinds.ROLE_FIELDS[kind]: roles}
    if form == JOB_SPEC:
        metadata = _job_metadata(name, root["submitterSpec"]["namespace"].text)
    else:
        metadata = _experiment_metadata(name)
        body["runPolicy"] = {"backoffLimit": 3}  # Submarine puts it where it has no effect
    _report_unused_fields(root)
    if not spec.is_valid:
        return None
    data = {
        "apiVersion": kinds.API_VERSIONS[kind],
        "kind": kind,
        "metadata": metadata,
        "spec": body,
    }
    return Document(data, spec.source, tasks.place.line)


def _add_role(roles: Fields, kind: str, task: Node, template: dict[str, Any]) -> None:
    """Add a task to `roles`, or report that this kind of job has no such role."""
    role = same_but_for_case(task.key, kinds.ROLES[kind])
    if role is None:
        task.error("unknown-role", f"A {kind} has no `{task.key}`.", "Remove it.")
        return
    count = task["replicas"].value
    roles[role] = {
        "replicas": 1 if count is None else count,
        "template": template,
        "restartPolicy": "OnFailure",
    }
    roles.places[role] = task.place


def _job_metadata(name: Node, namespace: str) -> Fields:
    """Return the metadata for a 0.3 spec, whose job has the spec's own name."""
    metadata = Fields({"name": name.text})
    metadata.places["name"] = name.place
    if namespace:
        metadata["namespace"] = namespace
    return metadata


def _experiment_metadata(name: Node) -> Fields:
    """Return the metadata for an experiment, whose job is named by an id and labelled by name."""
    label = name.text.lower()
    if label and not _LABEL_VALUE.fullmatch(label):
        hint = "Use up to 63 letters, digits and dashes."
        name.error("bad-name", "The name goes into a label, which cannot hold it.", hint)
    return Fields({"labels": {NAME_LABEL: label}, "name": PLACEHOLDER_NAME})


def _container(task: Node, shared: Node, name: str, image: str | None) -> dict[str, Any]:
    """Return a task's container. Its values replace the shared ones, without being merged."""
    image = image or _image(task, shared)
    command = _command(task, shared)
    variables = shared["envVars"] if task["envVars"].value is None else task["envVars"]
    container = {
        "command": command,
        "env": [{"name": each.key, "value": each.text} for each in variables],
        "image": image,
        "name": name,
        "resources": {"limits": _amounts(task["resources"])},
    }
    if not container["env"]:
        del container["env"]
    return container


def _image(task: Node, shared: Node) -> str:
    """Return a task's image, and report an error if the spec gives none."""
    environment = task.document.root["environment"]
    image = (task["image"] or shared["image"] or environment["image"]).text
    if image:
        return image
    hint = "Give `image` in the spec, or `--image`."
    if name := environment["name"]:
        reason = f"Only a Submarine server knows the environment `{name.text}`"
        name.error("no-image", f"{reason}, so the job cannot start.", hint)
    else:
        task.error("no-image", "No image is given, so the job cannot start.", hint)
    return ""


def _command(task: Node, shared: Node) -> list[str]:
    """Split a task's `cmd` as Submarine does, and warn if it seems to be meant for a shell."""
    command = task["cmd"] or shared["cmd"]
    text = command.text.strip()
    if not command:
        task.error("missing-field", f"`{task.key}` has no `cmd`.", "Add it.")
    if re.search(r"""['"]|  |\s[|&;>]|\n.""", text):
        message = "As in Submarine, `cmd` is split at every space, with no quotes and no shell."
        command.warn("command-split", message, "Put the command in a script, and run that.")
    return text.split(" ")


def _amounts(resources: Node) -> dict[str, str]:
    """Parse Submarine's `resources`, such as `cpu=4,memory=2048M`."""
    written = resources.text
    tidy = re.sub(r"\s*([,=])\s*", r"\1", written.strip())
    if tidy != written:
        message = "The spaces in `resources` are removed. They would make Submarine drop an item."
        resources.repair(message, resources.set(tidy))
    amounts: dict[str, str] = {}
    for item in filter(None, tidy.split(",")):
        name, _, amount = item.partition("=")
        known = same_but_for_case(name, _RESOURCES)
        if known in amounts:
            resources.error("duplicate-key", f"`resources` has `{known}` twice.", "Keep one.")
        elif known and amount:
            amounts[known] = amount
        else:
            message = f"`{item:.60}` is left out of `resources`, as Submarine silently does."
            hint = f"It reads `cpu=N`, `memory=N` and `{kinds.GPU}=N`."
            resources.warn("left-out", message, hint)
    return amounts


def _add_experiment_defaults(template: dict[str, Any], root: Node, name: str) -> None:
    """Add what Submarine 0.6 and later give each pod: requests, a volume for logs, and code."""
    pod = template["spec"]
    [container] = pod["containers"]
    limits = container["resources"]["limits"]
    container["resources"]["requests"] = dict(limits)
    # Submarine's limit on memory is twice the request.
    if size := re.fullmatch(r"(\d+(?:\.\d+)?)([A-Za-z]*)", limits.get("memory", "")):
        amount, unit = size.groups()
        limits["memory"] = f"{2 * float(amount):.15g}{unit}"
    template["metadata"] = {"annotations": {kinds.MESH: "false"}}
    logs = {"mountPath": "/logs", "name": "volume", "subPath": f"submarine-tensorboard/{name}"}
    claim = {"name": "volume", "persistentVolumeClaim": {"claimName": "submarine-tensorboard-pvc"}}
    container["volumeMounts"] = [logs]
    pod["volumes"] = [claim]
    if root["code"]:
        pod["initContainers"] = [_git_sync_container(root["code"])]
        pod["volumes"].append({"name": _CODE_MOUNT["name"], "emptyDir": {}})
        container["volumeMounts"] = [dict(_CODE_MOUNT)]  # in place of /logs, as in Submarine
        container.setdefault("env", []).append(
            {"name": "CODE_PATH", "value": _CODE_MOUNT["mountPath"]}
        )


def _git_sync_container(code: Node) -> dict[str, Any]:
    """Return the init container that clones the spec's `code`."""
    git = code["git"]
    url = git["url"] or code["url"]
    default_branch = "main" if git else "master"  # the form of 0.6 left the choice to git-sync
    if code["syncMode"].text not in ("", "git") or not url.text.startswith("http"):
        hint = "Give an https URL, or put the code in the image."
        code.error("bad-value", "Code can come only from git, over HTTP.", hint)
    settings = {
        "REPO": url.text,
        "ROOT": _CODE_MOUNT["mountPath"],
        "DEPTH": "1",
        "DEST": "current",
        "ONE_TIME": "true",
        "BRANCH": git["branch"].text or default_branch,
        "USERNAME": git["username"].text,
        "PASSWORD": git["password"].text,
    }
    env = [{"name": f"GIT_SYNC_{key}", "value": value} for key, value in settings.items() if value]
    if git["trustCerts"].value:
        env.append({"name": "GIT_SSL_NO_VERIFY", "value": "true"})
    image = "apache/submarine:git-sync-3.1.6"
    return {
        "name": "code-localizer",
        "image": image,
        "env": env,
        "volumeMounts": [dict(_CODE_MOUNT)],
    }


def _report_unused_fields(root: Node) -> None:
    """Report the fields that have no effect on the job."""
    unused = [
        root["librarySpec"]["version"],
        root["submitterSpec"]["configPath"],
        root["meta"]["namespace"],
        root["meta"]["tags"],
        root["experimentHandlerSpec"],
        *(task["name"] for task in (*root["taskSpecs"], *root["spec"])),
    ]
    if present := [node for node in unused if node]:
        paths = dict.fromkeys(".".join(map(str, node.path[-2:])) for node in present)
        names = ", ".join(f"`{path}`" for path in paths)
        hint = "`--namespace` chooses the namespace." if root["meta"] else "They can be removed."
        present[0].note("left-out", f"As in Submarine, the job is made without {names}.", hint)
    for finding in root.document.findings:
        if finding.code == "unknown-field":
            finding.hint = "It is left out, as Submarine has no use for it."
