"""Checks a document against the schema.

A mistake that has only one meaning is repaired, and any other is reported.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

from ..errors import did_you_mean
from . import kinds, schema
from .document import Edit, Node
from .parsing import value_of

_SERVER_METADATA = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
    "selfLink",
    "ownerReferences",
    "finalizers",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
)
_SERVER_LABELS_AND_ANNOTATIONS = re.compile(
    r"kubectl\.kubernetes\.io/last-applied-configuration"
    r"|(batch\.kubernetes\.io/)?(controller-uid|job-name)"
    r"|workflows\.argoproj\.io/(phase|completed|workflow-archiving-status|creator.*)"
)
_TYPE_DESCRIPTIONS = {
    "list": "a list",
    "mapping": "a mapping",
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "quantity": "an amount",
}
_PYTHON_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,)}


def conform_object(root: Node) -> None:
    """Check a Kubernetes object, which is a whole document or an Experiment's trial."""
    kind = _repair_kind(root)
    if not root.path:
        _remove_server_fields(root)
    if kind in kinds.COMPANIONS:
        conform(root, kind)
        if not schema.fields_of(kind):
            conform(root["metadata"], "V1ObjectMeta")
    elif kind in kinds.API_VERSIONS:
        conform(root, kind)
        if root["apiVersion"] or root.document.is_valid:
            _check_version(root["apiVersion"], kind)


def conform(node: Node, type_name: str, parent_type: str = "") -> None:
    """Check a node against a type of the schema. `parent_type` is the type that holds it."""
    if node.value is None or type_name == "any":
        return
    is_list = schema.is_list(type_name)
    if type_name in schema.PLAIN:
        _conform_scalar(node, type_name)
    elif is_list and not isinstance(node.value, list):
        _report_wrong_type(node, "list")
    elif not is_list and not isinstance(node.value, dict):
        _report_wrong_type(node, "mapping")
    elif type_name == "Object":
        conform_object(node)
    elif item_type := schema.item_type(type_name):
        for child in node:
            if is_list and child.value is None:
                child.error("wrong-type", f"An item of `{child.key}` is empty.", "Remove its `-`.")
            conform(child, item_type, parent_type)
    elif schema.fields_of(type_name):
        _conform_fields(node, type_name, parent_type)


def same_but_for_case(word: str, known: Iterable[str]) -> str | None:
    """Return the known name that differs from `word` only in case, spaces, `_` or `-`."""

    def normalized(text: str) -> str:
        return re.sub(r"[\s_-]", "", text).lower()

    return next((name for name in known if normalized(name) == normalized(word)), None)


def _repair_kind(root: Node) -> str:
    """Repair the spelling of the keys `kind` and `apiVersion` and of the kind, and return it."""
    for child in root:
        key = same_but_for_case(child.key, ("kind", "apiVersion"))
        if key and key not in root.value:
            child.repair(f"`{child.key}` is read as `{key}`.", child.move(root[key]))
    written = root["kind"].text
    kind = same_but_for_case(written, [*kinds.API_VERSIONS, *kinds.COMPANIONS]) or written
    if kind != written:
        root["kind"].repair(f"`{written}` is read as `{kind}`.", root["kind"].set(kind))
    return kind


def _check_version(version: Node, kind: str) -> None:
    """Fill in a missing `apiVersion`, and report one that is not the kind's."""
    expected = kinds.API_VERSIONS[kind]
    if not version:
        version.repair(f"`apiVersion` is taken to be `{expected}`.", version.set(expected))
    elif version.text != expected:
        message = f"A {kind} is `{expected}`, and this one is `{version.text:.60}`."
        hint = f"Write `{expected}`, and check its fields against that version."
        version.error("unknown-version", message, hint, version.set(expected))


def _remove_server_fields(root: Node) -> None:
    """Remove what a cluster adds to an object, which a spec from `kubectl get` still has."""
    metadata = root["metadata"]
    spec = root["spec"]
    added = [root["status"], *(metadata[key] for key in _SERVER_METADATA)]
    if metadata["uid"]:  # without one, these fields are the user's own
        labels = [*metadata["labels"], *metadata["annotations"]]
        if root["kind"].text == kinds.JOB and not spec["manualSelector"].value:
            added.append(spec["selector"])
            labels += spec["template"]["metadata"]["labels"]
        added.append(spec["shutdown"])
        added += [label for label in labels if _SERVER_LABELS_AND_ANNOTATIONS.fullmatch(label.key)]
    present = [node for node in added if node]
    if present:
        names = ", ".join(dict.fromkeys(f"`{node.key}`" for node in present))
        edits = [node.remove() for node in present]
        present[0].repair(f"What a cluster had added is left out: {names}.", *edits)


def _conform_fields(node: Node, type_name: str, parent_type: str) -> None:
    """Check a mapping's fields. Unexpected ones come first, as a repair may rename them."""
    fields = schema.fields_of(type_name)
    for child in node:
        if child.key not in fields:
            _explain_unexpected_field(node, child, type_name, parent_type)
    for child in node:
        if child.key in fields:
            conform(child, fields[child.key], type_name)
            # The node is looked up again, as a repair may have changed its value.
            _check_choice(node[child.key], schema.CHOICES.get((type_name, child.key)))


def _conform_scalar(node: Node, type_name: str) -> None:
    """Check a scalar, and repair one that only lacks quotes or should not have them."""
    if isinstance(node.value, dict | list):
        _report_wrong_type(node, type_name)
    elif type_name == "str" and not isinstance(node.value, str):
        node.repair(f"An unquoted value of `{node.key}` is read as text.", node.set(node.text))
    elif type_name in _PYTHON_TYPES:
        meant = value_of(node.value.strip()) if isinstance(node.value, str) else node.value
        if type_name == "int" and type(meant) is float and meant.is_integer():
            meant = int(meant)
        if type(meant) not in _PYTHON_TYPES[type_name]:
            _report_wrong_type(node, type_name)
        elif type(meant) is not type(node.value):
            message = f"`{node.key}` is read as {_TYPE_DESCRIPTIONS[type_name]}."
            node.repair(message, node.set(meant))


def _report_wrong_type(node: Node, expected: str) -> None:
    """Report a value of the wrong type. `expected` is a key of `_TYPE_DESCRIPTIONS`."""
    edits: list[Edit] = []
    if "${trialParameters" in node.text:
        hint = "Katib fills in only text. Pass the value as an argument or a variable."
    elif expected == "list" and node.key in ("command", "args") and isinstance(node.value, str):
        hint, edits = _fix_for_command_text(node)
    elif expected == "list":
        hint = "Start each item with `- `."
    elif expected == "str":
        hint = "Put it in quotes."
    else:
        hint = "Correct it."
    node.error("wrong-type", f"`{node.key}` must be {_TYPE_DESCRIPTIONS[expected]}.", hint, *edits)


def _fix_for_command_text(node: Node) -> tuple[str, list[Edit]]:
    """Return the hint and the edits for a `command` or `args` that is text instead of a list."""
    command = " ".join(word.text for word in node.parent["command"].texts())
    is_shell_script = node.key == "args" and re.fullmatch(r".*\b(ba|z)?sh -\w*c", command)
    if is_shell_script:
        return "Make the script its one item, after `- `.", [node.set([node.text])]
    hint = "Put each word on a line of its own, after `- `."
    has_shell_syntax = re.search(r"""['"\\|&;]| -\w*c """, node.text)
    if has_shell_syntax:
        return hint, []
    return hint, [node.set(node.text.split())]


def _check_choice(node: Node, choices: tuple[str, ...] | None) -> None:
    """Check that a field holds one of its allowed words, and repair the word's case."""
    if not choices or node.text in ("", *choices) or "{{" in node.text:
        return
    if meant := same_but_for_case(node.text, choices):
        node.repair(f"`{node.text}` is read as `{meant}`.", node.set(meant))
    else:
        hint = f"{did_you_mean(node.text, choices)}It takes: {', '.join(choices)}."
        node.error("bad-value", f"`{node.key}` cannot be `{node.text:.60}`.", hint)


def _explain_unexpected_field(node: Node, field: Node, type_name: str, parent_type: str) -> None:
    """Repair or report a field of `node` that its type does not have."""
    key = field.key
    meant = same_but_for_case(key, schema.fields_of(type_name))
    holders = _fields_that_hold(key, type_name)
    empty_holders = [name for name in holders if name in node.value and node[name].value is None]
    if meant and meant in node.value:
        field.error("duplicate-key", f"`{key}` and `{meant}` are one field.", "Keep one.")
    elif meant:
        field.repair(f"`{key}` is read as `{meant}`.", field.move(node[meant]))
    elif key == node.key and isinstance(field.value, dict):
        _report_doubled_key(node, field)
        conform(field, type_name, parent_type)
    elif holders == ["runPolicy"] and node["runPolicy"][key].value is None:
        message = f"`{key}` is moved under `runPolicy`. Here, Kubernetes would drop it."
        field.repair(message, field.move(node["runPolicy"][key]))
    elif empty_holders:
        message = f"`{key}` belongs under `{empty_holders[0]}`, which is empty."
        field.error("lost-indentation", message, "Indent it, with what is under it.")
    elif holders or key in schema.fields_of(parent_type):
        where = f"under `{holders[0]}`" if holders else "further out"
        message = f"`{key}` is not a field of `{node.key or type_name}`: it belongs {where}."
        field.error("misplaced-field", message, "Move it there, or fix its indentation.")
    else:
        _report_unknown_field(node, field, type_name)


def _report_doubled_key(outer: Node, inner: Node) -> None:
    """Report a key that is nested in itself. The fix moves its fields out, unless they clash."""
    edits = []
    if inner.value.keys().isdisjoint(outer.value):
        edits = [child.move(outer[child.key]) for child in inner]
        edits.append(inner.remove())
    message = f"`{inner.key}:` is written twice, one within the other."
    hint = f"Remove this `{inner.key}:`, and move what is under it out by one level."
    inner.error("doubled-key", message, hint, *edits)


def _fields_that_hold(key: str, type_name: str) -> list[str]:
    """Return the fields of a type under which `key` would be valid."""
    fields = schema.fields_of(type_name).items()
    return [name for name, inner in fields if key in schema.fields_of(inner.strip("[]"))]


def _report_unknown_field(node: Node, field: Node, type_name: str) -> None:
    """Report a field as misspelt if it is close to one that is absent, and else as unknown."""
    key = field.key
    owner = node.key or type_name
    known = schema.fields_of(type_name)
    absent = [name for name in known if name not in node.value]
    if close := difflib.get_close_matches(key[:80], absent, n=1, cutoff=0.8):
        message = f"`{key}` is not a field of `{owner}`."
        hint = f"Did you mean `{close[0]}`?"
        field.error("misspelt-field", message, hint, field.move(node[close[0]]))
    elif type_name in schema.ROLE_TYPES:
        hint = f"The roles are: {', '.join(known)}."
        field.error("unknown-role", f"`{key:.60}` is not a role.", hint)
    else:
        hint = "It is kept. A cluster that does not know it either will refuse it."
        field.warn("unknown-field", f"`{key:.60}` is not a known field of `{owner}`.", hint)
