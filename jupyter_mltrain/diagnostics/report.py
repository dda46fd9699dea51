"""Holds what the doctor has found."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import Any

from ..manifests.document import Diagnosis, Severity
from ..views import wording


class Report:
    """The doctor's findings about the set-up, a spec or a run.

    `fix` returns the corrected spec, and `examine` the findings about such a text. They are called
    only when their results are asked for.
    """

    def __init__(
        self,
        subject: str,
        findings: list[Diagnosis],
        fix: Callable[[], str | None] = lambda: None,
        examine: Callable[[str], list[Diagnosis]] = lambda text: [],
    ) -> None:
        self.subject = subject
        self.findings = findings
        self._fix = fix
        self._examine = examine

    @property
    def ok(self) -> bool:
        """Whether there is no error."""
        return not _errors(self.findings)

    @functools.cached_property
    def fixed(self) -> str | None:
        """The spec with every sure fix applied, or None if there is no spec to fix."""
        return self._fix()

    @functools.cached_property
    def uncovered_errors(self) -> list[Diagnosis]:
        """The errors of `fixed` that the spec as it was written did not show."""
        if not self.fixed:
            return []
        known = {finding.message for finding in self.findings}
        return [error for error in _errors(self._examine(self.fixed)) if error.message not in known]

    @property
    def is_fixed(self) -> bool:
        """Whether `fixed` has no error left."""
        all_have_a_fix = all(error.edits for error in _errors(self.findings))
        return self.fixed is not None and all_have_a_fix and not self.uncovered_errors

    @property
    def summary(self) -> str:
        """A sentence that counts the errors and the warnings."""
        counts = collections.Counter(finding.severity for finding in self.findings)
        phrases = [
            wording.counted(counts[severity], severity.value)
            for severity in (Severity.ERROR, Severity.WARNING)
            if counts[severity]
        ]
        return f"{self.subject}: {', '.join(phrases) or 'nothing is wrong'}."

    def as_json(self) -> dict[str, Any]:
        return {
            "subject": self.subject,
            "ok": self.ok,
            "summary": self.summary,
            "findings": [finding.as_json() for finding in self.findings],
        }

    def __repr__(self) -> str:
        lines = [line for finding in self.findings for line in _lines_of(finding)]
        closing = self.summary
        fixable = [finding for finding in self.findings if finding.edits]
        if fixable:
            count = wording.counted(len(fixable), "finding")
            closing += f" `--fix` prints the spec with {count} fixed."
        return "\n".join([*lines, closing])


def _errors(findings: list[Diagnosis]) -> list[Diagnosis]:
    return [finding for finding in findings if finding.severity is Severity.ERROR]


def _lines_of(finding: Diagnosis) -> list[str]:
    """Return a finding as the doctor prints it. A blank line follows any evidence or hint."""
    code = "" if finding.severity is Severity.OK else f" [{finding.code}]"
    lines = [f"{finding.severity.value:8}{finding.message}{code}"]
    if finding.evidence:
        lines.append(f"     at {finding.evidence}")
    if finding.hint:
        lines.append(f"    fix {finding.hint}")
    if finding.evidence or finding.hint:
        lines.append("")
    return lines
