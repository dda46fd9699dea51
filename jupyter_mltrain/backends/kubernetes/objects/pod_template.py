"""Reads `--pod-template`, and merges it over ours as `kubectl patch` would."""

from __future__ import annotations

import copy
import datetime
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from yaml.reader import ReaderError

from ....errors import Error
from ....manifests.decoding import decode
from ....runtime.masking import find_secrets
from ..client.resources import Object

CONTAINER = "main"  # until a workload gives it the name that its operator expects

_MAX_FILE_BYTES = 256 << 10
_MAX_VALUES = 20_000
_TRAINING_CONTAINER_NAMES = (None, CONTAINER, "tensorflow", "pytorch", "node")
# The lists whose items are matched by a field, with that field.
_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
}
_CONTAINER_LISTS = ("containers", "initContainers")
_APPENDED_LISTS = ("tolerations", "envFrom")
_EXAMPLE = "It takes a PodTemplateSpec in YAML or JSON, such as `spec: {priorityClassName: high}`."


def read(path: str) -> Object:
    """Return the template in a file, or raise `bad-pod-template`."""
    try:
        template = _as_template(_load(Path(path)))
    except (OSError, ValueError, RecursionError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Error("bad-pod-template", f"{path} cannot be used: {reason}.", _EXAMPLE) from None
    for name, value in _variables(template):
        if any(find_secrets(name, value)):
            raise Error(
                "bad-pod-template",
                f"`{name}` in {path} looks like a credential, and pod specs are not private.",
                "Pass it with `--env`, which keeps it in a Secret, or with `--secret`.",
            )
    return template


def main_container(template: Object) -> Object:
    """Return the training container of one of our pods."""
    containers: list[Object] = template["spec"]["containers"]
    return next(each for each in containers if each["name"] == CONTAINER)


def merge(base: Any, over: Any, key: str = "") -> Any:
    """Return `over` merged into `base`, where None removes a field. `key` is their field's name."""
    if isinstance(base, dict) and isinstance(over, dict):
        merged = dict(base)
        for name, value in over.items():
            merged[name] = merge(base.get(name), value, name)
        return {name: value for name, value in merged.items() if value is not None}
    if isinstance(base, list) and isinstance(over, list):
        if key in _APPENDED_LISTS:
            return base + over
        if key in _MERGE_KEYS:
            return _merge_items(base, over, key)
    return copy.deepcopy(over)


def _merge_items(base: list[Object], over: list[Object], key: str) -> list[Object]:
    """Merge two lists whose items are matched by a field."""
    merge_key = _MERGE_KEYS[key]
    items = {item.get(merge_key): item for item in base}
    for item in over:
        identity = item.get(merge_key)
        if key in _CONTAINER_LISTS:
            items[identity] = merge(items.get(identity), item)
        else:  # a volume or a variable has one source, so another replaces it
            items[identity] = copy.deepcopy(item)
    return list(items.values())


def _load(path: Path) -> Any:
    """Return the one document in a YAML or JSON file. A `ValueError` says what is wrong with it."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError("it is larger than 256 KiB")
    try:
        text = decode(path.read_bytes())
    except ReaderError:
        raise ValueError("it is not UTF-8 text. Save it as UTF-8") from None
    if text.lstrip().startswith("{"):  # JSON may be indented with tabs, and YAML may not
        text = text.expandtabs(1)
    try:
        documents = [document for document in yaml.safe_load_all(text) if document is not None]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f"it is not YAML{where}") from None
    if len(documents) != 1:
        raise ValueError(f"it holds {len(documents)} documents, not one")
    return _as_json(documents[0], itertools.count(1))


def _as_json(value: Any, counter: Iterator[int]) -> Any:
    """Return YAML data as JSON data. `counter` numbers the values of the whole document."""
    if next(counter) > _MAX_VALUES:  # aliases can make a small file enormous
        raise ValueError(f"it has more than {_MAX_VALUES:,} values")
    if isinstance(value, dict):
        return {str(key): _as_json(item, counter) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item, counter) for item in value]
    if isinstance(value, (bytes, set)):
        raise ValueError("it has a YAML tag that Kubernetes does not know")
    if isinstance(value, datetime.date):
        return value.isoformat()
    return value


def _as_template(document: Any) -> Object:
    """Return the labels, annotations and spec of a document, once they can be merged over ours."""
    if not isinstance(document, dict):
        raise ValueError("it is not a mapping")
    template = document.get("template", document)  # a whole Pod or PodTemplate serves too
    if not isinstance(template, dict):
        raise ValueError("`template` is not a mapping")
    if unknown := template.keys() - {"apiVersion", "kind", "metadata", "spec"}:
        raise ValueError(f"`{min(unknown)}` is at its top level, where `metadata` and `spec` go")

    metadata = _mapping_at(template, "metadata")
    spec = _mapping_at(template, "spec")
    kept_metadata = {key: _mapping_at(metadata, key) for key in ("labels", "annotations")}
    _check_merged_lists(spec)
    for container in spec.get("containers") or ():
        _check_merged_lists(container)
        if container.get("name") in _TRAINING_CONTAINER_NAMES or "image" not in container:
            container["name"] = CONTAINER
            if "command" in container or "args" in container:
                raise ValueError("it sets the training container's command, which is the job's own")
    if not spec.get("containers"):  # None would remove ours
        spec.pop("containers", None)
    return {"metadata": kept_metadata, "spec": spec}


def _mapping_at(parent: Object, key: str) -> Object:
    value = parent.get(key) or {}
    if not isinstance(value, dict):
        raise ValueError(f"`{key}` is not a mapping")
    return value


def _check_merged_lists(parent: Object) -> None:
    for key in _MERGE_KEYS:
        items = parent.get(key) or []
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise ValueError(f"`{key}` is not a list of mappings")


def _variables(template: Object) -> Iterator[tuple[str, Any]]:
    """Yield the name and the value of each environment variable of each container."""
    for key in _CONTAINER_LISTS:
        for container in template["spec"].get(key) or ():
            for variable in container.get("env") or ():
                yield str(variable.get("name")), variable.get("value")
