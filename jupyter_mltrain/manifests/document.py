"""Holds one spec as plain data with line numbers, and the findings and edits made about it."""

from __future__ import annotations

import copy
import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import Error

Key = str | int
Path = tuple[Key, ...]

REPAIR_HINT = "`mltrain doctor --fix` prints the file as it is read."


class Place(NamedTuple):
    """Where a value is in its file, and how it was spelled."""

    line: int
    written: str | None = None  # the text of a value that had no quotes


class Fields(dict[str, Any]):
    """A YAML mapping that knows the place of each value."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.places: dict[Key, Place] = {}


class Items(list[Any]):
    """A YAML sequence that knows the place of each item."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.places: dict[Key, Place] = {}


def places_of(data: Any) -> dict[Key, Place]:
    """Return the places of a collection's values. Data that was not parsed from text has none."""
    return data.places if isinstance(data, Fields | Items) else {}


class Severity(enum.StrEnum):
    """How serious a finding is, from most to least."""

    ERROR = "error"  # it cannot work
    WARNING = "warning"  # it may hang, mislead or waste
    NOTE = "note"
    OK = "ok"  # a part of the set-up that works


@dataclass(frozen=True)
class Edit:
    """A change at `path`: it sets `value`, moves the field `to` another path, or removes it."""

    path: Path
    value: Any = None
    to: Path | None = None

    def apply(self, data: Any) -> None:
        """Make the edit in `data`, which is a document's own or ruamel's copy with comments."""
        parent = _ensure_path(data, self.path[:-1])
        key = self.path[-1]
        if self.value is not None:
            parent[key] = copy.deepcopy(self.value)
            places_of(parent).pop(key, None)
        elif isinstance(key, int) or key in parent:
            position = list(parent).index(key) if isinstance(key, str) else key
            value = parent.pop(key)
            if self.to:
                target = _ensure_path(data, self.to[:-1])
                # A renamed field keeps its position, and a moved one goes last.
                _insert(target, position if target is parent else len(target), self.to[-1], value)
                _move_comment_or_place(parent, key, target, self.to[-1])


def _ensure_path(data: Any, path: Path) -> Any:
    """Return the value at `path`, and create the mappings that are missing on the way."""
    for key in path:
        if isinstance(key, str) and data.get(key) is None:
            data[key] = type(data)()
        data = data[key]
    return data


def _insert(mapping: Any, position: int, key: Key, value: Any) -> None:
    """Add a field to a mapping at a position."""
    if _has_comments(mapping):
        mapping.insert(position, key, value)
        return
    later_keys = list(mapping)[position:]
    mapping[key] = value
    for later in later_keys:
        mapping[later] = mapping.pop(later)


def _move_comment_or_place(source: Any, old: Key, target: Any, new: Key) -> None:
    """Give a moved field the comment or the place that it had before."""
    if _has_comments(source) and _has_comments(target):
        if comment := source.ca.items.pop(old, None):
            target.ca.items[new] = comment
    elif place := places_of(source).get(old):
        places_of(target)[new] = place


def _has_comments(data: Any) -> bool:
    """Return whether `data` is one of ruamel's collections, which keep their comments in `ca`."""
    return hasattr(data, "ca")


@dataclass
class Diagnosis:
    """A finding of the doctor, with its severity, its evidence and the edits that fix it."""

    severity: Severity
    code: str
    message: str
    hint: str
    evidence: str = ""  # a file and its line, or what the cluster or the log says
    edits: list[Edit] = field(default_factory=list, repr=False)  # what `--fix` does

    @property
    def with_evidence(self) -> str:
        """Return the message with the evidence in front of it."""
        return f"{self.evidence}: {self.message}" if self.evidence else self.message

    def as_json(self) -> dict[str, Any]:
        """Return the finding as `mltrain doctor --json` prints it."""
        public = {name: value for name, value in vars(self).items() if name != "edits"}
        return public | {"fixable": bool(self.edits)}


def by_severity(findings: Iterable[Diagnosis]) -> list[Diagnosis]:
    """Sort findings with the most serious first."""
    return sorted(findings, key=lambda finding: list(Severity).index(finding.severity))


class Unreadable(Error):
    """The error for a file that cannot be read as specs at all."""

    def __init__(self, code: str, message: str, hint: str, evidence: str = "") -> None:
        self.diagnosis = Diagnosis(Severity.ERROR, code, message, hint, evidence)
        super().__init__(code, self.diagnosis.with_evidence, hint)


@dataclass
class Document:
    """One object of a spec file, with the findings and repairs that were made about it."""

    data: Any
    source: str = ""  # the file's name
    line: int = 0
    has_lines: bool = True  # false if the user never saw the text, so findings name paths
    findings: list[Diagnosis] = field(default_factory=list)
    repairs: list[Edit] = field(default_factory=list)  # already applied to `data`

    @property
    def root(self) -> Node:
        return Node(self, (), self.data, Place(self.line))

    @property
    def kind(self) -> str:
        return self.root["kind"].text

    @property
    def is_valid(self) -> bool:
        """Return whether no finding is an error."""
        return all(finding.severity is not Severity.ERROR for finding in self.findings)


@dataclass(frozen=True)
class Node:
    """A value at a path in a document.

    Indexing never fails: an absent node is false, and has the value None and its parent's line.
    """

    document: Document
    path: Path
    value: Any
    place: Place

    def __getitem__(self, key: Key) -> Node:
        value = None
        if isinstance(self.value, dict):
            value = self.value.get(key)
        elif isinstance(self.value, list) and isinstance(key, int) and key < len(self.value):
            value = self.value[key]
        place = places_of(self.value).get(key, Place(self.place.line))
        return Node(self.document, (*self.path, key), value, place)

    def __iter__(self) -> Iterator[Node]:
        """Iterate over the children as they are now, so that the loop may edit them."""
        keys: Iterable[Key] = ()
        if isinstance(self.value, dict):
            keys = self.value
        elif isinstance(self.value, list):
            keys = range(len(self.value))
        return iter([self[key] for key in keys])

    def __bool__(self) -> bool:
        return self.value not in (None, "", [], {})

    @property
    def key(self) -> str:
        """Return the name of this field, or of the field whose list holds this item."""
        return next((key for key in reversed(self.path) if isinstance(key, str)), "")

    @property
    def parent(self) -> Node:
        """Return the node that holds this one."""
        node = self.document.root
        for key in self.path[:-1]:
            node = node[key]
        return node

    @property
    def text(self) -> str:
        """Return a scalar as it was written, or "" for anything else."""
        if self.value is None or isinstance(self.value, dict | list):
            return ""
        if isinstance(self.value, bool):
            return self.place.written or str(self.value).lower()
        return self.place.written or str(self.value)

    @property
    def where(self) -> str:
        """Return the file and line, or else the path, for use as evidence."""
        if self.place.line and self.document.has_lines:
            return f"{self.document.source}, line {self.place.line}"
        return ".".join(map(str, self.path))

    def named(self, name: str) -> Node | None:
        """Return the item of this list whose `name` is `name`."""
        return next((item for item in self if item["name"].text == name), None)

    def texts(self) -> Iterator[Node]:
        """Yield every node at or below this one that holds a string."""
        if isinstance(self.value, str):
            yield self
        for child in self:
            yield from child.texts()

    def set(self, value: Any) -> Edit:
        """Return an edit that gives this node a value."""
        return Edit(self.path, value)

    def remove(self) -> Edit:
        """Return an edit that removes this node."""
        return Edit(self.path)

    def move(self, to: Node) -> Edit:
        """Return an edit that moves this node to the path of `to`."""
        return Edit(self.path, to=to.path)

    def error(self, code: str, message: str, hint: str, *edits: Edit) -> None:
        """Report an error here. `edits` are what `--fix` does about it."""
        self._report(Severity.ERROR, code, message, hint, edits)

    def warn(self, code: str, message: str, hint: str, *edits: Edit) -> None:
        """Report a warning here. `edits` are what `--fix` does about it."""
        self._report(Severity.WARNING, code, message, hint, edits)

    def note(self, code: str, message: str, hint: str, *edits: Edit) -> None:
        """Report a note here. `edits` are what `--fix` does about it."""
        self._report(Severity.NOTE, code, message, hint, edits)

    def repair(self, message: str, *edits: Edit) -> None:
        """Apply the edits at once and report them, for a mistake with only one meaning."""
        self.note("repaired", message, REPAIR_HINT)
        for edit in edits:
            edit.apply(self.document.data)
        self.document.repairs += edits

    def _report(
        self, severity: Severity, code: str, message: str, hint: str, edits: tuple[Edit, ...]
    ) -> None:
        self.document.findings.append(
            Diagnosis(severity, code, message, hint, self.where, list(edits))
        )
