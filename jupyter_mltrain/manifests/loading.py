"""Loads a file into its specs, each repaired, checked against the schema and overridden."""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from yaml.reader import ReaderError

from ..errors import Error, did_you_mean
from . import arguments, kinds, overrides, parsing, pasted, submarine
from .conforming import conform, conform_object
from .decoding import decode
from .document import (
    REPAIR_HINT,
    Diagnosis,
    Document,
    Node,
    Severity,
    Unreadable,
    by_severity,
    places_of,
)
from .document import Path as DataPath

_WHAT_IT_TAKES = f"It takes a {', '.join(kinds.API_VERSIONS)} or a Submarine spec, as YAML or JSON."
_MOST_SPECS = 100


@dataclass
class Changes:
    """What `--set`, `--env` and `--image` ask for."""

    values: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    image: str | None = None


@dataclass
class Spec:
    """One object of a file, as it was written and as the job that it stands for."""

    written: Document
    position: DataPath  # the number of its document in the file, and its path in that
    job: Document | None = None  # the Kubernetes object, or None if errors prevent making it
    submarine: str | None = None  # its form, if it is one of Submarine's

    @property
    def findings(self) -> list[Diagnosis]:
        """Return the findings of the spec, and of the job that it was converted to."""
        if self.job is None or self.job is self.written:
            return list(self.written.findings)
        for finding in self.job.findings:
            finding.edits = []  # they name fields of the job, which the file does not have
        return [*self.written.findings, *self.job.findings]


class SpecFile:
    """The specs of one file, with the file's cleaned text."""

    def __init__(self, text: str, name: str, folder: Path, changes: Changes | None = None) -> None:
        """Read the specs, or raise `Unreadable`. The scripts that they name may be in `folder`."""
        if len(text) > parsing.LARGEST_FILE:
            raise _too_large(name)
        self.name = name
        self.folder = folder
        self.text, repairs = pasted.cleaned(text)
        self._repairs = [
            Diagnosis(Severity.NOTE, "repaired", message, REPAIR_HINT, f"{name}, line {line}")
            for line, message in repairs
        ]
        self.originals = [document.data for document in parsing.documents(self.text, name)]
        self.specs = _split_into_specs(self.originals, name)
        changes = changes or Changes()
        for spec in self.specs:
            _make_job(spec, changes)
        if not all(spec.written.is_valid for spec in self.specs):
            return
        if self.runnable:
            _apply_changes(self.runnable, changes)
        else:
            self.specs[0].written.root.error(
                "no-spec", "It holds no job, search or workflow.", _WHAT_IT_TAKES
            )

    @classmethod
    def from_bytes(cls, data: bytes, name: str, folder: Path, changes: Changes | None) -> SpecFile:
        """Read the specs in a file's content."""
        if len(data) > parsing.LARGEST_FILE:
            raise _too_large(name)
        try:
            text = decode(data)
        except ReaderError as error:
            line = data[: error.position].count(b"\n") + 1
            message = "It is neither UTF-8 nor UTF-16 text."
            raise Unreadable(
                "bad-yaml", message, "Save it as UTF-8.", f"{name}, line {line}"
            ) from None
        return cls(text, name, folder, changes)

    @classmethod
    def from_path(cls, path: Path, changes: Changes | None = None) -> SpecFile:
        """Read the specs in a file, or in standard input if the path is `-`."""
        if str(path) == "-":
            data = sys.stdin.buffer.read(parsing.LARGEST_FILE + 1)
            return cls.from_bytes(data, "standard input", Path.cwd(), changes)
        try:
            with path.expanduser().open("rb") as file:
                data = file.read(parsing.LARGEST_FILE + 1)
        except (OSError, ValueError) as error:
            message = f"{path} cannot be read: {getattr(error, 'strerror', None) or error}."
            raise Unreadable("no-such-file", message, f"The folder is {Path.cwd()}.") from None
        return cls.from_bytes(data, str(path), path.expanduser().absolute().parent, changes)

    @property
    def runnable(self) -> list[Spec]:
        """Return the specs that become runs."""
        return [spec for spec in self.specs if spec.job and spec.job.kind in kinds.API_VERSIONS]

    @property
    def companions(self) -> list[Document]:
        """Return the objects that are created beside the runs, such as ConfigMaps."""
        return [spec.job for spec in self.specs if spec.job and spec.job.kind in kinds.COMPANIONS]

    @property
    def findings(self) -> list[Diagnosis]:
        """Return the findings of the whole file, ready to show."""
        found = [*self._repairs, *(finding for spec in self.specs for finding in spec.findings)]
        return for_display(found, [spec.written for spec in self.specs])


def for_display(findings: list[Diagnosis], documents: list[Document]) -> list[Diagnosis]:
    """Prepare findings for the user: mask credentials, merge repeats, and sort by severity.

    A merged finding has the edits of all its repeats. Errors merge only if they share a line.
    """
    mask = arguments.masker_of(*(document.root for document in documents)).text
    merged: dict[tuple[str, str, str], Diagnosis] = {}
    for finding in findings:
        evidence = finding.evidence if finding.severity is Severity.ERROR else ""
        key = (finding.code, finding.message, evidence)
        if key not in merged:
            merged[key] = replace(
                finding, message=mask(finding.message), hint=mask(finding.hint), edits=[]
            )
        merged[key].edits += finding.edits
    return by_severity(merged.values())


def _split_into_specs(originals: list[Any], name: str) -> list[Spec]:
    """Return a spec for each object in the documents, each with its own copy of the data."""
    specs = []
    for number, data in enumerate(originals):
        first_line = min((place.line for place in places_of(data).values()), default=1)
        for node in _objects_in(Document(data, name, first_line).root):
            written = Document(copy.deepcopy(node.value), name, node.place.line)
            specs.append(Spec(written, (number, *node.path)))
    if not specs:
        raise Unreadable("no-spec", "It is empty.", _WHAT_IT_TAKES, name)
    if len(specs) > _MOST_SPECS:
        raise Unreadable(
            "too-large", f"It holds more than {_MOST_SPECS} objects.", "Split it.", name
        )
    return specs


def _objects_in(root: Node) -> list[Node]:
    """Return the items of a YAML list or a Kubernetes List, or else the document itself."""
    items = []
    if isinstance(root.value, list):
        items = list(root)
    elif root["kind"].text.endswith("List"):
        items = list(root["items"])
    return items or [root]


def _make_job(spec: Spec, changes: Changes) -> None:
    """Check a spec against the schema, and set its `job` if it has no errors."""
    document = spec.written
    if not isinstance(document.data, dict):
        document.root.error("no-spec", "It is not a mapping of fields.", _WHAT_IT_TAKES)
    elif form := submarine.form_of(document.root):
        spec.submarine = form
        spec.job = _job_of_submarine(document, form, changes)
    else:
        conform_object(document.root)
        _check_kind(document)
        spec.job = document if document.is_valid else None


def _job_of_submarine(document: Document, form: str, changes: Changes) -> Document | None:
    """Convert a Submarine spec, once the `--set` values that name its own fields are in it."""
    conform(document.root, form)
    if not document.is_valid:
        return None
    own_fields = [name for name in changes.values if overrides.has_path(document, name)]
    for name in own_fields:
        overrides.change(document, name, changes.values[name])
        _conform_again(document, form)
    return submarine.converted(document, form, changes.image) if document.is_valid else None


def _apply_changes(specs: list[Spec], changes: Changes) -> None:
    """Apply `--set`, `--env` and `--image` to the jobs of runnable specs."""
    for name, value in changes.values.items():
        _set_in_each(specs, name, value)
    jobs = [spec.job for spec in specs if spec.job]
    if (changes.env or changes.image) and not any(kinds.roles_of(job.root) for job in jobs):
        message = (
            f"`--env` and `--image` cannot tell which container of a {jobs[0].kind} to change."
        )
        raise Error("bad-option", message, "Name the field with `--set`.")
    for job in jobs:
        overrides.set_variables(job, changes.env)
        if changes.image:
            overrides.set_image(job, changes.image)
        if changes.values:
            _conform_again(job, job.kind)


def _set_in_each(specs: list[Spec], name: str, value: Any) -> None:
    """Set a value in every spec that has it. Raise `unknown-parameter` if none does."""
    errors = []
    for spec in specs:
        is_already_set = spec.submarine and overrides.has_path(spec.written, name)
        if is_already_set or spec.job is None:
            continue
        try:
            overrides.change(spec.job, name, value)
        except Error as error:
            if error.code != "unknown-parameter":
                raise
            errors.append(error)
    if len(errors) == len(specs):
        raise errors[0]


def _conform_again(document: Document, kind: str) -> None:
    """Check the schema after `--set`. Repairs to its values are not reported."""
    before = len(document.findings)
    conform(document.root, kind)
    document.findings[before:] = [f for f in document.findings[before:] if f.code != "repaired"]


def _check_kind(document: Document) -> None:
    """Report a missing or unsupported kind, and a companion that lacks a required field."""
    kind = document.kind
    node = document.root["kind"]
    if not kind:
        node.error("no-spec", "It has no `kind`.", _WHAT_IT_TAKES)
    elif kind in kinds.COMPANIONS:
        for part in (node, document.root["apiVersion"], document.root["metadata"]["name"]):
            if not part:
                part.error("missing-field", f"The {kind} has no `{part.key}`.", "Add it.")
    elif kind not in kinds.API_VERSIONS:
        meant = did_you_mean(kind, kinds.API_VERSIONS) if len(kind) < 80 else ""
        hint = f"{meant}`kubectl apply` creates other kinds."
        node.warn("left-out", f"The {kind:.60} is left out.", hint)


def _too_large(name: str) -> Unreadable:
    return Unreadable("too-large", "It is larger than 10 MB.", "Check that it is the spec.", name)
