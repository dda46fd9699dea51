"""A spec's parameters, and `--set`, `--env` and `--image`."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping
from typing import Any

from ..config.parsers import Text
from ..errors import Error, did_you_mean
from . import kinds, schema
from .arguments import Argument, arguments_of, shown
from .document import Document, Edit, Key, Node, Place
from .parsing import documents, value_of

_COUNTS = ("maxTrialCount", "parallelTrialCount", "maxFailedTrialCount")
_LONGEST_SHOWN = 500


def parameters_of(document: Document) -> dict[str, Any]:
    """The plain values that its code is told, as they may be shown."""
    found: dict[str, Any] = {}
    for argument in _arguments(Document(shown(document.root)).root):
        if "${trial" not in argument.value and len(argument.value) <= _LONGEST_SHOWN:
            typed = value_of(argument.value)
            found.setdefault(
                argument.name, typed if repr(typed) == argument.value else argument.value
            )
    return found


def has_path(document: Document, name: str) -> bool:
    """Whether the name is a path that starts in this document."""
    steps = _steps(name)
    return all(
        map(bool, (_follow(document.root, steps[:1]), _follow(document.root, steps[:-1][:2])))
    )


def change(document: Document, name: str, value: Any) -> None:
    """`name` is a parameter, a role, one of a search's counts, or the path of any field."""
    root = document.root
    alike = [a for a in _arguments(root) if a.name == name.lstrip("-").replace("-", "_")]
    if any("${trial" in argument.value for argument in alike):
        message = f"`{name}` is varied by the search, and cannot be given one value."
        raise Error("bad-parameter", message, "Change its `feasibleSpace` instead.")
    if name in ("kind", "apiVersion"):
        raise Error("bad-parameter", f"`{name}` cannot be set.", "Change it in the file.")
    if alike and (count := _shorthands(root).get(name.lower())) is not None:
        message = f"`{name}` is set as the code's flag, and the count of replicas is left."
        count.note("left-out", message, f"For that, set `{'.'.join(map(str, count.path))}`.")
    for argument in reversed(alike):  # the spans before it stay right
        argument.node = _follow(root, list(argument.node.path))
        argument.set(str(value)).apply(document.data)
    if alike:
        return
    target = _shorthands(root).get(name.lower())
    if target is None:
        target = _follow(root, _steps(name))
        _check_reachable(document, name, target)
    _set(target, value)


def set_variables(document: Document, variables: Mapping[str, str]) -> None:
    for role in kinds.roles_of(document.root) if variables else ():
        others = [v.value for v in role.container["env"] if v["name"].text not in variables]
        given = [{"name": n, "value": text.replace("$", "$$")} for n, text in variables.items()]
        role.container["env"].set([*given, *others]).apply(document.data)


def set_image(document: Document, image: str) -> None:
    for role in (role for role in kinds.roles_of(document.root) if role.container):
        role.container["image"].set(image).apply(document.data)


def _arguments(root: Node) -> list[Argument]:
    workflow = root["spec"]["workflowSpec"] or root["spec"]
    return [
        *(a for role in kinds.roles_of(root) for a in arguments_of(role.container)),
        *(
            Argument(p["name"].text.replace("-", "_"), p["value"].text, p["value"], (0, 1 << 30))
            for p in workflow["arguments"]["parameters"]
        ),
    ]


def _shorthands(root: Node) -> dict[str, Node]:
    is_search = root["kind"].text == kinds.EXPERIMENT
    found = {name.lower(): root["spec"][name] for name in _COUNTS if is_search}
    for role in kinds.roles_of(root):
        field = {kinds.TRAINJOB: "numNodes", kinds.JOB: None}.get(
            kinds.job_of(root)["kind"].text, "replicas"
        )
        if field:
            found["workers" if role.name == "worker" else role.name] = role.node[field]
    return found


def _steps(name: str) -> list[Key]:
    """Of `a.b[0].c` or `a.b.0.c`. A key with dots goes in brackets: `limits[nvidia.com/gpu]`."""
    words = [a or b for a, b in re.findall(r"\[([^]]+)\]|([^.\[]+)", name)]
    return [int(word) if re.fullmatch(r"[0-9]{1,6}", word) else word for word in words]


def _follow(node: Node, steps: list[Key]) -> Node:
    """Keys are found in any case, and the items of a list by their names too."""
    for step in steps:
        if isinstance(node.value, list) and isinstance(step, str):
            node = node.named(step) or node[step]
        else:
            node = next((c for c in node if c.path[-1] == str(step)), None) or next(
                (c for c in node if str(c.path[-1]).lower() == str(step).lower()), node[step]
            )
    return node


def _check_reachable(document: Document, name: str, target: Node) -> None:
    """A field may be new if the schema has it. An item of a list may not."""
    node, kind = document.root, document.kind
    is_known = len(target.path) > 1 or bool(target)
    for step in target.path:
        fields = schema.fields_of(node["kind"].text if kind == "Object" else kind)
        is_new = node[step].value is None
        can_hold = isinstance(step, str) and isinstance(node.value, dict | None)
        is_known &= not is_new or (can_hold and (step in fields or not fields))
        node, kind = node[step], fields.get(str(step)) or (kind[1:-1] if kind[:1] in "[{" else "")
    if not is_known:
        known = [*parameters_of(document), *_shorthands(document.root)]
        hint = f"{did_you_mean(name, known)}It has: {', '.join(known) or 'no parameters'}. "
        hint += "Any field can be named by its path, such as spec.runPolicy.backoffLimit."
        raise Error("unknown-parameter", f"The spec has no `{name}` to set.", hint)


def _set(target: Node, value: Any) -> None:
    document, written = target.document, None
    if isinstance(value, Text):
        is_text = isinstance(target.value, str)
        if not is_text and value.lstrip()[:1] in ("[", "{", '"'):
            value = documents(value, "--set")[0].data
        else:
            written = str(value)
            value = written if is_text or value_of(written) is None else value_of(written)
    Edit(target.path, copy.deepcopy(list(value) if isinstance(value, tuple) else value)).apply(
        document.data
    )
    holder = _follow(document.root, list(target.path[:-1])).value
    getattr(holder, "places", {})[target.path[-1]] = Place(target.place.line, written)
