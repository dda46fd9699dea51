"""Lists a spec's parameters, and applies `--set`, `--env` and `--image` to it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..config.parsers import Text
from ..errors import Error, did_you_mean
from . import kinds, schema, submarine
from .arguments import Argument, arguments_of, shown
from .document import Document, Key, Node, Place, places_of
from .parsing import documents, value_of

_TRIAL_COUNTS = ("maxTrialCount", "parallelTrialCount", "maxFailedTrialCount")
_LONGEST_SHOWN = 500


def parameters_of(document: Document) -> dict[str, Any]:
    """Return the fixed values that a spec gives its code, with credentials masked."""
    masked = Document(shown(document.root))
    parameters: dict[str, Any] = {}
    for argument in _arguments(masked.root):
        text = argument.value.replace("$$", "$") if _is_expanded(argument.node) else argument.value
        if "${trial" not in text and len(text) <= _LONGEST_SHOWN:
            value = value_of(text)
            parameters.setdefault(argument.name, value if repr(value) == text else text)
    return parameters


def has_path(document: Document, name: str) -> bool:
    """Return whether `name` is a path whose first levels exist in the document."""
    path = _parse_path(name)
    parents = path[:-1]
    return bool(_follow(document.root, path[:1]) and _follow(document.root, parents[:2]))


def change(document: Document, name: str, value: Any) -> None:
    """Apply one `--set`. `name` is a parameter, a count of replicas or trials, or a path."""
    root = document.root
    argument_name = name.lstrip("-").replace("-", "_")
    arguments = [argument for argument in _arguments(root) if argument.name == argument_name]
    if any("${trial" in argument.value for argument in arguments):
        message = f"`{name}` is varied by the search, and cannot be given one value."
        raise Error("bad-parameter", message, "Change its `feasibleSpace` instead.")
    if name in ("kind", "apiVersion"):
        raise Error("bad-parameter", f"`{name}` cannot be set.", "Change it in the file.")
    count = _counts(root).get(name.lower())
    if arguments:
        if count is not None:
            message = f"`{name}` is set as the code's flag, and the count of replicas is unchanged."
            count.note("left-out", message, f"For that, set `{'.'.join(map(str, count.path))}`.")
        _set_arguments(document, arguments, str(value))
    elif count is not None:
        _set(count, value)
    else:
        target = _follow(root, _parse_path(name))
        if not _can_be_set(target):
            raise _unknown_parameter(document, name)
        _set(target, value)


def set_variables(document: Document, variables: Mapping[str, str]) -> None:
    """Set environment variables in the containers that train."""
    if not variables:
        return
    # Kubernetes expands `$(NAME)` in a value, unless the `$` is doubled.
    given = [{"name": name, "value": text.replace("$", "$$")} for name, text in variables.items()]
    for role in kinds.roles_of(document.root):
        env = role.container["env"]
        others = [variable.value for variable in env if variable["name"].text not in variables]
        env.set([*given, *others]).apply(document.data)


def set_image(document: Document, image: str) -> None:
    """Set the image of the containers that train."""
    for role in kinds.roles_of(document.root):
        if role.container:
            role.container["image"].set(image).apply(document.data)


def _arguments(root: Node) -> list[Argument]:
    """Return the arguments of a job's containers, or the parameters of a Workflow."""
    arguments: list[Argument] = []
    for role in kinds.roles_of(root):
        arguments += arguments_of(role.container)
    workflow = root["spec"]["workflowSpec"] or root["spec"]
    for parameter in workflow["arguments"]["parameters"]:
        name = parameter["name"].text.replace("-", "_")
        arguments.append(Argument.of_node(name, parameter["value"]))
    return arguments


def _set_arguments(document: Document, arguments: list[Argument], value: str) -> None:
    """Give every argument the value. Several may be in the text of one node."""
    for argument in reversed(arguments):  # from the end, so that earlier spans stay valid
        argument.node = _follow(document.root, list(argument.node.path))  # with its latest text
        argument.set(_escaped(value) if _is_expanded(argument.node) else value).apply(document.data)


def _is_expanded(node: Node) -> bool:
    """Return whether Kubernetes expands `$(NAME)` here: in a command, or in a variable's value."""
    keys = [key for key in node.path if isinstance(key, str)]
    if submarine.form_of(node.document.root):
        return keys[-1:] == ["cmd"] or keys[-2:-1] == ["envVars"]
    return keys[-1:] in (["command"], ["args"]) or keys[-2:] == ["env", "value"]


def _escaped(value: Any) -> Any:
    """Double each `$` that Kubernetes would take for the start of `$(NAME)` or of `$$`."""
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return re.sub(r"\$(?=[($])", "$$", value) if isinstance(value, str) else value


def _counts(root: Node) -> dict[str, Node]:
    """Return the counts of trials and replicas, by the lower-case names that `--set` takes."""
    counts = {}
    if root["kind"].text == kinds.EXPERIMENT:
        counts = {name.lower(): root["spec"][name] for name in _TRIAL_COUNTS}
    kind = kinds.job_of(root)["kind"].text
    if kind == kinds.JOB:
        return counts
    field = "numNodes" if kind == kinds.TRAINJOB else "replicas"
    for role in kinds.roles_of(root):
        name = "workers" if role.name == "worker" else role.name
        counts[name] = role.node[field]
    return counts


def _parse_path(name: str) -> list[Key]:
    """Parse `a.b[0].c` or `a.b.0.c`. A key with dots goes in brackets: `limits[nvidia.com/gpu]`."""
    words = [
        bracketed or dotted for bracketed, dotted in re.findall(r"\[([^]]+)\]|([^.\[]+)", name)
    ]
    return [int(word) if re.fullmatch(r"[0-9]{1,6}", word) else word for word in words]


def _follow(node: Node, path: list[Key]) -> Node:
    """Return the node at a path that a user typed. It may be absent."""
    for key in path:
        node = _child(node, key)
    return node


def _child(node: Node, key: Key) -> Node:
    """Find a field by its key in any case, or an item of a list by its index or its `name`."""
    if isinstance(node.value, list) and isinstance(key, str):
        return node.named(key) or node[key]
    for child in node:
        if child and child.path[-1] == str(key):
            return child
    for child in node:
        if str(child.path[-1]).lower() == str(key).lower():
            return child
    return node[key]


def _can_be_set(target: Node) -> bool:
    """Return whether each step to `target` exists, or is a field that the schema allows."""
    if len(target.path) <= 1 and not target:
        return False
    node = target.document.root
    type_name = target.document.kind
    for key in target.path:
        fields = schema.fields_of(node["kind"].text if type_name == "Object" else type_name)
        if node[key].value is None:
            is_field = isinstance(key, str) and isinstance(node.value, dict | None)
            if not is_field or (fields and key not in fields):
                return False
        node = node[key]
        type_name = fields.get(str(key)) or schema.item_type(type_name)
    return True


def _unknown_parameter(document: Document, name: str) -> Error:
    """Return the error for a name that cannot be set, with the names that can."""
    known = [*parameters_of(document), *_counts(document.root)]
    hint = f"{did_you_mean(name, known)}It has: {', '.join(known) or 'no parameters'}. "
    hint += "Any field can be named by its path, such as spec.runPolicy.backoffLimit."
    return Error("unknown-parameter", f"The spec has no `{name}` to set.", hint)


def _set(target: Node, value: Any) -> None:
    """Set a field. Its line stays, so that findings about the new value still point there."""
    written = None
    if isinstance(value, Text):
        value, written = _parse_value(value, is_text=isinstance(target.value, str))
    elif isinstance(value, tuple):
        value = list(value)
    if _is_expanded(target):
        value, written = _escaped(value), _escaped(written)
    target.set(value).apply(target.document.data)
    places_of(target.parent.value)[target.path[-1]] = Place(target.place.line, written)


def _parse_value(text: Text, *, is_text: bool) -> tuple[Any, str | None]:
    """Read what was typed as YAML, unless the field `is_text`. Return its spelling too."""
    written = str(text)
    if is_text:
        return written, written
    if written.lstrip().startswith(("[", "{", '"')):
        return documents(written, "--set")[0].data, None
    value = value_of(written)
    if value is None:  # an edit with no value would remove the field
        return written, written
    return value, written
