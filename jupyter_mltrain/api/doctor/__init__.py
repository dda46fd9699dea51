"""Says what is wrong with the set-up, with a spec or with a run, and what would mend it."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import Error
from ...manifests import checks, kinds
from ...manifests.conforming import conform_object
from ...manifests.document import Diagnosis, Document, Severity, Unreadable, by_severity
from ...manifests.fixing import could_apply, fixed
from ...manifests.loading import SpecFile, as_told
from ..applying import Applying
from ..applying.request import Source
from ..live import find
from ..remote import Place
from ..run import Run
from . import runs, setup
from .report import Report

__all__ = ["Report", "doctor", "of_spec"]

_LIKE_A_FILE = re.compile(r"[/\\]|\.(ya?ml|json|txt|md)$|^-$|\n|^\s*\{", re.IGNORECASE)
_LARGEST_LOG, _MOST_ROUNDS = 1 << 20, 3


def doctor(
    subject: Source | Run | None = None,
    *,
    on: str | None = None,
    namespace: str | None = None,
    log: str | os.PathLike[str] | None = None,
    label: str = "the spec",
) -> Report:
    """Examine the set-up; or a spec, as a path, text or a dict; or anyone's run, or its name.

    `log` is a file with what a trial has printed, to try an Experiment's collector on. The
    report has `findings`, `ok`, and `fixed`, which is the corrected spec.
    """
    if subject is None:
        return setup.examine(on, namespace, Path.cwd())
    name = subject.name if isinstance(subject, Run) else subject
    if isinstance(name, str) and not (_LIKE_A_FILE.search(name) or os.path.isfile(name)):  # noqa: PTH113 (any text)
        return runs.examine(find(name, place=Place(on, namespace)))
    given = {"on": on, "namespace": namespace}
    return of_spec(name, given, log=_text_of(log) if log else "", label=label)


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
    if applying.applications and not any(each.cluster for each in applying.applications):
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


def _text_of(log: str | os.PathLike[str]) -> str:
    try:
        with Path(log).open("rb") as file:
            file.seek(max(Path(log).stat().st_size - _LARGEST_LOG, 0))
            return runs.as_printed(file.read().decode(errors="replace"))
    except OSError as error:
        message = f"{log} cannot be read: {error.strerror}."
        raise Error("no-such-file", message, "Give `--log` a file with a trial's log.") from None
