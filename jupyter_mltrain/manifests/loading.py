"""A file's bytes into its specs, each repaired and held to the schema."""

from __future__ import annotations

import codecs
import copy
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import Error, did_you_mean
from . import arguments, kinds, overrides, parsing, pasted, submarine
from .conforming import conform, conform_object
from .document import REPAIR_HINT, Diagnosis, Document, Severity, Unreadable, by_severity
from .document import Path as DataPath

_WHAT_IT_TAKES = f"It takes a {', '.join(kinds.API_VERSIONS)} or a Submarine spec, as YAML or JSON."
_MOST_SPECS = 100


@dataclass
class Changes:
    values: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    image: str | None = None


@dataclass
class Spec:
    written: Document
    position: DataPath  # the number of its document in the file, and its path in that
    job: Document | None = None  # as Kubernetes would have it. None if that cannot be told
    submarine: str | None = None  # its form, if it is one of Submarine's

    @property
    def findings(self) -> list[Diagnosis]:
        is_converted = self.job and self.job is not self.written
        of_job = self.job.findings if self.job and is_converted else []
        for finding in of_job:
            finding.edits = []  # they are not of the file's fields
        return [*self.written.findings, *of_job]


class SpecFile:
    def __init__(self, text: str, name: str, folder: Path, changes: Changes | None = None) -> None:
        """`folder` is where the scripts that it names may be. Raises `Unreadable`."""
        if len(text) > parsing.LARGEST_FILE:
            raise _too_large(name)
        self.name, self.folder = name, folder
        self.text, repairs = pasted.cleaned(text)
        self._repairs = [
            Diagnosis(Severity.NOTE, "repaired", message, REPAIR_HINT, f"{name}, line {line}")
            for line, message in repairs
        ]
        self.originals = [document.data for document in parsing.documents(self.text, name)]
        self.specs = [
            Spec(Document(copy.deepcopy(node.value), name, node.place.line), (number, *node.path))
            for number, data in enumerate(self.originals)
            for root in [Document(data, name, _first_line(data)).root]
            for node in (_listed(root) or [root])
        ]
        self._check_count()
        changes = changes or Changes()
        for spec in self.specs:
            _read(spec, changes)
        self._change(changes)

    @classmethod
    def from_bytes(cls, data: bytes, name: str, folder: Path, changes: Changes | None) -> SpecFile:
        if len(data) > parsing.LARGEST_FILE:
            raise _too_large(name)
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            text = data.decode("utf-16" if is_wide else "utf-8-sig")
        except UnicodeDecodeError as error:
            where = f"{name}, line {data[: error.start].count(b'%c' % 10) + 1}"
            raise Unreadable("bad-yaml", "It is not Unicode.", "Save it as UTF-8.", where) from None
        return cls(text, name, folder, changes)

    @classmethod
    def from_path(cls, path: Path, changes: Changes | None = None) -> SpecFile:
        """`-` is standard input."""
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
        return [spec for spec in self.specs if spec.job and spec.job.kind in kinds.API_VERSIONS]

    @property
    def companions(self) -> list[Document]:
        return [spec.job for spec in self.specs if spec.job and spec.job.kind in kinds.COMPANIONS]

    @property
    def findings(self) -> list[Diagnosis]:
        found = [*self._repairs, *(finding for spec in self.specs for finding in spec.findings)]
        return as_told(found, [spec.written for spec in self.specs])

    def _check_count(self) -> None:
        if not self.specs:
            raise Unreadable("no-spec", "It is empty.", _WHAT_IT_TAKES, self.name)
        if len(self.specs) > _MOST_SPECS:
            message = f"It holds more than {_MOST_SPECS} objects."
            raise Unreadable("too-large", message, "Split it.", self.name)

    def _change(self, changes: Changes) -> None:
        is_sound = all(spec.written.is_sound for spec in self.specs)
        if is_sound and not self.runnable:
            self.specs[0].written.root.error("no-spec", "Nothing in it can run.", _WHAT_IT_TAKES)
        jobs = [(spec, spec.job) for spec in self.runnable if is_sound and spec.job]
        for name, value in changes.values.items():
            _set_where_it_is(jobs, name, value)
        if (
            jobs
            and (changes.env or changes.image)
            and not any(kinds.roles_of(j.root) for _, j in jobs)
        ):
            message = (
                f"`--env` and `--image` cannot tell which of a {jobs[0][1].kind}'s containers."
            )
            raise Error("bad-option", message, "Name the field with `--set`.")
        for _, job in jobs:
            overrides.set_variables(job, changes.env)
            if changes.image:
                overrides.set_image(job, changes.image)
            if changes.values:
                _conform_again(job, job.kind)


def _set_where_it_is(jobs: list[tuple[Spec, Document]], name: str, value: Any) -> None:
    refusals = []
    for spec, job in jobs:
        try:
            if not (spec.submarine and overrides.has_path(spec.written, name)):
                overrides.change(job, name, value)
        except Error as error:
            if error.code != "unknown-parameter":
                raise
            refusals.append(error)
    if refusals and len(refusals) == len(jobs):
        raise refusals[0]


def as_told(findings: list[Diagnosis], documents: list[Document]) -> list[Diagnosis]:
    """The gravest first, with no credentials. What recurs is said once, with all of its edits."""
    mask = arguments.masker_of(*(document.root for document in documents)).text
    said: dict[tuple[str, ...], Diagnosis] = {}
    for each in findings:
        key = (each.code, each.message, each.evidence * (each.severity is Severity.ERROR))
        own = (each.severity, each.code, mask(each.message), mask(each.hint), each.evidence)
        said.setdefault(key, Diagnosis(*own)).edits += each.edits
    return by_severity(said.values())


def _read(spec: Spec, changes: Changes) -> None:
    document, root = spec.written, spec.written.root
    if not isinstance(root.value, dict):
        root.error("no-spec", "It is not a mapping of fields.", _WHAT_IT_TAKES)
    elif form := submarine.form_of(root):
        spec.submarine = form
        conform(root, form)
        for name in [
            n for n in changes.values if document.is_sound and overrides.has_path(document, n)
        ]:
            overrides.change(document, name, changes.values[name])
            _conform_again(document, form)
        spec.job = submarine.converted(document, form, changes.image) if document.is_sound else None
    else:
        conform_object(root)
        _check_kind(document)
        spec.job = document if document.is_sound else None


def _conform_again(document: Document, kind: str) -> None:
    """What `--set` has typed is no fault of the file's."""
    before = len(document.findings)
    conform(document.root, kind)
    document.findings[before:] = [f for f in document.findings[before:] if f.code != "repaired"]


def _check_kind(document: Document) -> None:
    kind, node = document.kind, document.root["kind"]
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


def _listed(root: Any) -> list[Any]:
    if isinstance(root.value, list):
        return list(root)
    return list(root["items"]) if root["kind"].text.endswith("List") else []


def _first_line(data: Any) -> int:
    return min((place.line for place in getattr(data, "places", {}).values()), default=1)


def _too_large(name: str) -> Unreadable:
    return Unreadable("too-large", "It is larger than 10 MB.", "Check that it is the spec.", name)
