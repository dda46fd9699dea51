"""Says what is wrong with a spec, and mends what it can."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from ..manifests import checks, kinds
from ..manifests.conforming import conform_object
from ..manifests.document import Diagnosis, Document, Severity, Unreadable, by_severity
from ..manifests.fixing import could_apply, fixed
from ..manifests.loading import SpecFile, as_told
from ..submit.specs.applying import Applying
from ..submit.specs.request import Source
from .report import Report

_MOST_ROUNDS = 3


def of_spec(source: Source, given: dict[str, Any], **more: Any) -> Report:
    """Against the cluster if one answers. It is checked for a cluster even where none is used."""
    try:
        applying = Applying(source, given | {"dry_run": True}, is_examined=True, **more)
    except Unreadable as error:
        if error.code == "no-such-file":
            raise
        return Report(
            error.diagnosis.evidence.rpartition(", line")[0] or "the spec", [error.diagnosis]
        )
    file = applying.file
    findings = [*applying.findings, *_once_readable(file, more.get("log", ""))]
    if applying.applications and not any(
        each.placement.namespace for each in applying.applications
    ):
        hint = "With a cluster in reach, its schemas, objects, quota and rights are checked too."
        findings.append(Diagnosis(Severity.NOTE, "offline", "No cluster has been asked.", hint))
    is_whole = all(spec.job for spec in file.specs) or any(f.edits for f in findings)
    return Report(
        file.name,
        by_severity(findings),
        mend=lambda: _mended(file) if is_whole else None,
        examine=lambda text: [f for spec in _checked(text, file).specs for f in spec.findings],
    )


def _once_readable(file: SpecFile, log: str) -> Iterator[Diagnosis]:
    """What a spec that cannot be read as it is will have, once its fields are where they belong."""
    for spec in (spec for spec in file.specs if not (spec.job or spec.submarine)):
        document = Document(copy.deepcopy(spec.written.data), file.name, spec.written.line)
        for edit in (edit for finding in spec.findings for edit in finding.edits):
            could_apply(edit, document.data)
        if isinstance(document.data, dict):
            conform_object(document.root)
        if document.kind in kinds.API_VERSIONS and document.is_sound:
            document.findings.clear()
            checks.check(document, checks.Context(folder=file.folder, log=log))
            yield from as_told(document.findings, [document])


def _mended(file: SpecFile) -> str:
    """One fix can bring another to light."""
    text = fixed(file)
    for _ in range(_MOST_ROUNDS):
        before = text
        text = fixed(_checked(text, file))
        if text == before:
            break
    return text


def _checked(text: str, original: SpecFile) -> SpecFile:
    """Read and check a corrected text, without asking a cluster."""
    file = SpecFile(text, original.name, original.folder)
    for document in (spec.job for spec in file.runnable if spec.job):
        checks.check(document, checks.Context(folder=file.folder, companions=file.companions))
    return file
