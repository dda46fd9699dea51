"""Reads `--pod-template`, and merges it over ours as `kubectl patch` would."""

from __future__ import annotations

import copy
import datetime
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ....config.parsers import file_text
from ....errors import Error
from ....runtime.masking import find_secrets
from ..client.resources import Object

CONTAINER = "main"  # until an engine gives it the name that its operator expects

_LARGEST_FILE, _MOST_VALUES = 256 << 10, 20_000
_OUR_NAMES = (None, CONTAINER, "tensorflow", "pytorch", "node")
_MERGED_BY = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "imagePullSecrets"), "name"),
    "volumeMounts": "mountPath",
}
_ADDED_TO = ("tolerations", "envFrom")
_EXAMPLE = "It takes a PodTemplateSpec in YAML or JSON, such as `spec: {priorityClassName: high}`."


def read(path: str) -> Object:
    try:
        template = _as_template(_load(Path(path)))
    except (OSError, ValueError, RecursionError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Error("bad-pod-template", f"{path} cannot be used: {reason}.", _EXAMPLE) from None
    for name, value in _named_values(template):
        if any(find_secrets(name, value)):
            raise Error(
                "bad-pod-template",
                f"`{name}` in {path} looks like a credential, and pod specs are not private.",
                "Pass it with `--env`, which keeps it in a Secret, or with `--secret`.",
            )
    return template


def merge(base: Any, over: Any, key: str = "") -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        merged = {**base, **{k: merge(base.get(k), v, k) for k, v in over.items()}}
        return {k: v for k, v in merged.items() if v is not None}
    if isinstance(base, list) and isinstance(over, list):
        if key in _ADDED_TO:
            return base + over
        if identity := _MERGED_BY.get(key):
            items = {item.get(identity): item for item in base}
            for item in over:
                # A volume or a variable has one source, so another replaces it.
                known = items.get(item.get(identity)) if key.endswith("ontainers") else None
                items[item.get(identity)] = merge(known, item)
            return list(items.values())
    return copy.deepcopy(over)


def _load(path: Path) -> Any:
    if path.stat().st_size > _LARGEST_FILE:
        raise ValueError("it is larger than 256 KiB")
    text = file_text(path)
    if text.lstrip().startswith("{"):  # JSON may be indented with tabs, and YAML may not
        text = text.expandtabs(1)
    try:
        documents = [document for document in yaml.safe_load_all(text) if document is not None]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"it is not YAML{f' at line {mark.line + 1}' if mark else ''}") from None
    if len(documents) != 1:
        raise ValueError(f"it holds {len(documents)} documents, not one")
    return _as_json(documents[0], iter(range(_MOST_VALUES)))


def _as_json(value: Any, budget: Iterator[int]) -> Any:
    if next(budget, None) is None:  # aliases can make a small file enormous
        raise ValueError(f"it has more than {_MOST_VALUES:,} values")
    if isinstance(value, dict):
        return {str(key): _as_json(item, budget) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item, budget) for item in value]
    if isinstance(value, (bytes, set)):
        raise ValueError("it has a YAML tag that Kubernetes does not know")
    return value.isoformat() if isinstance(value, datetime.date) else value


def _as_template(document: Any) -> Object:
    if not isinstance(document, dict):
        raise ValueError("it is not a mapping")
    template = document.get("template", document)  # a whole Pod or PodTemplate serves too
    if not isinstance(template, dict):
        raise ValueError("`template` is not a mapping")
    if unknown := template.keys() - {"apiVersion", "kind", "metadata", "spec"}:
        raise ValueError(f"`{min(unknown)}` is at its top level, where `metadata` and `spec` go")
    metadata, spec = _part(template, "metadata", dict), _part(template, "spec", dict)
    marks = {key: _part(metadata, key, dict) for key in ("labels", "annotations")}
    for key in _MERGED_BY:
        _part(spec, key, list)
    for container in spec.get("containers") or ():
        for key in _MERGED_BY:
            _part(container, key, list)
        if container.get("name") in _OUR_NAMES or "image" not in container:
            container["name"] = CONTAINER
            if container.keys() & {"command", "args"}:
                raise ValueError("it sets the training container's command, which is the job's own")
    return {"metadata": marks, "spec": {k: v for k, v in spec.items() if k != "containers" or v}}


def _part(parent: Object, key: str, kind: type) -> Any:
    value = parent.get(key) or kind()
    items = value if isinstance(value, list) else ()
    if type(value) is not kind or not all(type(item) is dict for item in items):
        raise ValueError(f"`{key}` is not {'a mapping' if kind is dict else 'a list of mappings'}")
    return value


def _named_values(template: Object) -> Iterator[tuple[str, Any]]:
    spec = template["spec"]
    for container in (*spec.get("containers", ()), *(spec.get("initContainers") or ())):
        for variable in container.get("env") or ():
            yield str(variable.get("name")), variable.get("value")
