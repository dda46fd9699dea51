"""Apache Submarine's two specs, as the job that its server would make of each."""

from __future__ import annotations

import itertools
import re
import time
from typing import Any

from . import kinds
from .conforming import same_but_for_case
from .document import Document, Fields, Node

JOB_SPEC, EXPERIMENT_SPEC = "SubmarineJob", "SubmarineExperiment"  # of 0.3, and of 0.4 onwards
NAME_LABEL = "submarine-experiment-name"
PLACEHOLDER_NAME = "experiment-0000000000000-0001"
_RESOURCES = ("cpu", "memory", kinds.GPU)
_CODE = {"mountPath": "/code", "name": "code-dir"}
_STARTED = int(time.time() * 1000)
_numbers = itertools.count(1)


def new_id() -> str:
    """Return an id for a new experiment, in the form that Submarine's server gives them."""
    return f"experiment-{_STARTED}-{next(_numbers):04}"


def form_of(root: Node) -> str | None:
    known = ("kind", "librarySpec", "taskSpecs", "meta")
    keys = {same_but_for_case(child.key, known) for child in root}
    if "kind" in keys:
        return None
    return JOB_SPEC if keys & {*known[1:3]} else EXPERIMENT_SPEC if "meta" in keys else None


def converted(spec: Document, form: str, image: str | None) -> Document | None:
    """Its findings go to `spec`. `image` stands in for the spec's own."""
    root = spec.root
    shared, tasks = (
        (root["librarySpec"], root["taskSpecs"])
        if form == JOB_SPEC
        else (root["meta"], root["spec"])
    )
    name = root["name"] if form == JOB_SPEC else shared["name"]
    framework = shared["name" if form == JOB_SPEC else "framework"]
    for required in (node for node in (name, framework, tasks) if not node):
        required.error("missing-field", f"A Submarine spec needs `{required.key}`.", "Add it.")
    is_pytorch = form == EXPERIMENT_SPEC and framework.text == "PyTorch"
    kind, roles = kinds.PYTORCHJOB if is_pytorch else kinds.TFJOB, Fields()
    for task in tasks:
        container = _container(task, shared, framework.text.lower(), image)
        template: dict[str, Any] = {"spec": {"containers": [container]}}
        if form == EXPERIMENT_SPEC:
            _as_from_0_6(template, root, name.text)
        role, count = same_but_for_case(task.key, kinds.ROLES[kind]), task["replicas"].value
        if role is None:
            task.error("unknown-role", f"A {kind} has no `{task.key}`.", "Remove it.")
            continue
        roles[role] = {"replicas": 1 if count is None else count, "template": template}
        roles[role]["restartPolicy"], roles.places[role] = "OnFailure", task.place
    body: dict[str, Any] = {kinds.ROLE_FIELDS[kind]: roles}
    if form == JOB_SPEC:
        metadata = Fields({"name": name.text})
        metadata.places["name"] = name.place
        if namespace := root["submitterSpec"]["namespace"].text:
            metadata["namespace"] = namespace
    else:
        metadata = Fields({"labels": {NAME_LABEL: name.text.lower()}, "name": PLACEHOLDER_NAME})
        body["runPolicy"] = {"backoffLimit": 3}  # Submarine puts it where it has no effect
        if not re.fullmatch(r"[a-z0-9]([\w.-]{0,61}[a-z0-9])?", name.text.lower() or "a", re.ASCII):
            hint = "Use up to 63 letters, digits and dashes."
            name.error("bad-name", "The name goes into a label, which cannot hold it.", hint)
    _name_what_is_unused(root)
    data = {"apiVersion": kinds.API_VERSIONS[kind], "kind": kind, "metadata": metadata}
    return Document(data | {"spec": body}, spec.source, tasks.place.line) if spec.is_sound else None


def _container(task: Node, shared: Node, name: str, image: str | None) -> dict[str, Any]:
    """A task's values replace the shared ones, and are not merged with them."""
    root = task.document.root
    image = image or (task["image"] or shared["image"] or root["environment"]["image"]).text
    command = task["cmd"] or shared["cmd"]
    if not image:
        named = root["environment"]["name"]
        why = (
            f"Only a Submarine server knows the environment `{named.text}`" if named else "No image"
        )
        hint = "Give `image` in the spec, or `--image`."
        (named or task).error("no-image", f"{why}, so the job cannot start.", hint)
    if not command:
        task.error("missing-field", f"`{task.key}` has no `cmd`.", "Add it.")
    if re.search(r"""['"]|  |\s[|&;>]|\n.""", command.text.strip()):
        message = "Submarine splits `cmd` at every space, with no quotes and no shell. So do we."
        command.warn("command-split", message, "Put the command in a script, and run that.")
    variables = task["envVars"] if task["envVars"].value is not None else shared["envVars"]
    container = {
        "command": command.text.strip().split(" "),
        "env": [{"name": each.key, "value": each.text} for each in variables],
        "image": image,
        "name": name,
        "resources": {"limits": _amounts(task["resources"])},
    }
    return {key: value for key, value in container.items() if value != []}


def _amounts(resources: Node) -> dict[str, str]:
    written, amounts = resources.text, dict[str, str]()
    tidy = re.sub(r"\s*([,=])\s*", r"\1", written.strip())
    if tidy != written:
        message = "The spaces in `resources` are taken out. Submarine would lose an item to them."
        resources.repair(message, resources.set(tidy))
    for item in filter(None, tidy.split(",")):
        name, _, amount = item.partition("=")
        known = same_but_for_case(name, _RESOURCES)
        if known in amounts:
            resources.error("duplicate-key", f"`resources` has `{known}` twice.", "Keep one.")
        elif known and amount:
            amounts[known] = amount
        else:
            message = f"`{item:.60}` is left out of `resources`, as Submarine does in silence."
            hint = f"It reads `cpu=N`, `memory=N` and `{kinds.GPU}=N`."
            resources.warn("left-out", message, hint)
    return amounts


def _as_from_0_6(template: dict[str, Any], root: Node, name: str) -> None:
    pod, code = template["spec"], root["code"]
    [container] = pod["containers"]
    requests = container["resources"]["requests"] = dict(container["resources"]["limits"])
    if size := re.fullmatch(r"(\d+(?:\.\d+)?)([A-Za-z]*)", requests.get("memory", "")):
        container["resources"]["limits"]["memory"] = f"{2 * float(size[1]):.15g}{size[2]}"
    template["metadata"] = {"annotations": {kinds.MESH: "false"}}
    logs = {"mountPath": "/logs", "name": "volume", "subPath": f"submarine-tensorboard/{name}"}
    claim = {"name": "volume", "persistentVolumeClaim": {"claimName": "submarine-tensorboard-pvc"}}
    container["volumeMounts"], pod["volumes"] = [logs], [claim]
    if code:
        pod["initContainers"] = [_cloner(code)]
        pod["volumes"].append({"name": _CODE["name"], "emptyDir": {}})
        container["volumeMounts"] = [dict(_CODE)]  # in place of /logs, as in Submarine
        container.setdefault("env", []).append({"name": "CODE_PATH", "value": _CODE["mountPath"]})


def _cloner(code: Node) -> dict[str, Any]:
    git, url = code["git"], code["git"]["url"] or code["url"]
    if code["syncMode"].text not in ("", "git") or not url.text.startswith("http"):
        hint = "Give an https URL, or put the code in the image."
        code.error("bad-value", "Code can come only from git, over HTTP.", hint)
    settings = {
        "REPO": url.text,
        "ROOT": _CODE["mountPath"],
        "DEPTH": "1",
        "DEST": "current",
        "ONE_TIME": "true",
        "BRANCH": git["branch"].text or ("main" if git else "master"),  # 0.6 had git-sync's own
        "USERNAME": git["username"].text,
        "PASSWORD": git["password"].text,
    }
    env = [{"name": f"GIT_SYNC_{key}", "value": value} for key, value in settings.items() if value]
    env += [{"name": "GIT_SSL_NO_VERIFY", "value": "true"}] * bool(git["trustCerts"].value)
    image = "apache/submarine:git-sync-3.1.6"
    return {"name": "code-localizer", "image": image, "env": env, "volumeMounts": [dict(_CODE)]}


def _name_what_is_unused(root: Node) -> None:
    unused = [
        *(root["librarySpec"]["version"], root["submitterSpec"]["configPath"]),
        *(root["meta"]["namespace"], root["meta"]["tags"], root["experimentHandlerSpec"]),
        *(task["name"] for task in (*root["taskSpecs"], *root["spec"])),
    ]
    if present := [node for node in unused if node]:
        names = ", ".join(dict.fromkeys(f"`{'.'.join(map(str, n.path[-2:]))}`" for n in present))
        hint = "`--namespace` chooses the namespace." if root["meta"] else "They can be removed."
        present[0].note("left-out", f"As in Submarine, the job is made without {names}.", hint)
    for finding in root.document.findings:
        if finding.code == "unknown-field":
            finding.hint = "It is left out, as Submarine has no use for it."
