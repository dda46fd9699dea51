"""Says what is wrong with a spec, and fixes what it can."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from ..manifests import checks, kinds
from ..manifests.conforming import conform_object
from ..manifests.document import Diagnosis, Document, Severity, Unreadable, by_severity
from ..manifests.fixing import fixed, try_apply
from ..manifests.loading import SpecFile, for_display
from ..submit.specs.applying import SpecSubmission
from ..submit.specs.request import Source
from .report import Report

_MOST_ROUNDS = 3


def of_spec(source: Source, given: dict[str, Any], **more: Any) -> Report:
    """Return the report on a spec, which is checked against the cluster if one answers.

    It is checked for what a cluster needs even where none is used.
    """
    try:
        applying = SpecSubmission(source, given | {"dry_run": True}, is_examined=True, **more)
    except Unreadable as error:
        if error.code == "no-such-file":
            raise
        file_name = error.diagnosis.evidence.rpartition(", line")[0]
        return Report(file_name or "the spec", [error.diagnosis])
    file = applying.file
    findings = [*applying.findings, *_findings_once_readable(file, more.get("log", ""))]
    has_asked_cluster = any(each.placement.namespace for each in applying.applications)
    if applying.applications and not has_asked_cluster:
        hint = (
            "When a cluster can be reached, its schemas, objects, quota and rights are checked too."
        )
        findings.append(
            Diagnosis(Severity.NOTE, "offline", "The spec was not checked against a cluster.", hint)
        )
    is_readable = all(spec.job for spec in file.specs)
    can_be_fixed = is_readable or any(finding.edits for finding in findings)
    return Report(
        file.name,
        by_severity(findings),
        fix=lambda: _fix_repeatedly(file) if can_be_fixed else None,
        examine=lambda text: _findings_of_text(text, file),
    )


def _findings_once_readable(file: SpecFile, log: str) -> Iterator[Diagnosis]:
    """Yield the findings that unreadable specs will have once their fields are in place."""
    for spec in file.specs:
        if spec.job or spec.submarine:
            continue
        document = Document(copy.deepcopy(spec.written.data), file.name, spec.written.line)
        for finding in spec.findings:
            for edit in finding.edits:
                try_apply(edit, document.data)
        if isinstance(document.data, dict):
            conform_object(document.root)
        if document.kind in kinds.API_VERSIONS and document.is_valid:
            document.findings.clear()
            checks.check(document, checks.Context(folder=file.folder, log=log))
            yield from for_display(document.findings, [document])


def _fix_repeatedly(file: SpecFile) -> str:
    """Return the corrected text after a few rounds, as one fix can bring another to light."""
    text = fixed(file)
    for _ in range(_MOST_ROUNDS):
        before = text
        text = fixed(_read_and_check(text, file))
        if text == before:
            break
    return text


def _findings_of_text(text: str, original: SpecFile) -> list[Diagnosis]:
    file = _read_and_check(text, original)
    return [finding for spec in file.specs for finding in spec.findings]


def _read_and_check(text: str, original: SpecFile) -> SpecFile:
    """Read and check a corrected text, without asking a cluster."""
    file = SpecFile(text, original.name, original.folder)
    for spec in file.runnable:
        if spec.job:
            checks.check(spec.job, checks.Context(folder=file.folder, companions=file.companions))
    return file
