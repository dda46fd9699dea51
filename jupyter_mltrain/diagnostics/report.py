"""What the doctor has found."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import Any

from ..manifests.document import Diagnosis, Severity
from ..views import wording


class Report:
    def __init__(
        self,
        subject: str,
        findings: list[Diagnosis],
        mend: Callable[[], str | None] = lambda: None,
        examine: Callable[[str], list[Diagnosis]] = lambda text: [],
    ) -> None:
        self.subject = subject
        self.findings = findings
        self._mend = mend
        self._examine = examine

    @property
    def ok(self) -> bool:
        """Whether there is no error."""
        return all(finding.severity is not Severity.ERROR for finding in self.findings)

    @functools.cached_property
    def fixed(self) -> str | None:
        """The spec with all that has a sure fix mended. None if there is no spec to mend."""
        return self._mend()

    @functools.cached_property
    def uncovered_errors(self) -> list[Diagnosis]:
        """The errors of `fixed` that the spec as it was written did not show."""
        known = {finding.message for finding in self.findings}
        findings = self._examine(self.fixed) if self.fixed else []
        return [f for f in findings if f.severity is Severity.ERROR and f.message not in known]

    @property
    def is_mended(self) -> bool:
        """Whether `fixed` has no error left."""
        errors = (finding for finding in self.findings if finding.severity is Severity.ERROR)
        all_have_a_fix = all(finding.edits for finding in errors)
        return self.fixed is not None and all_have_a_fix and not self.uncovered_errors

    @property
    def summary(self) -> str:
        counts = collections.Counter(finding.severity for finding in self.findings)
        told = [
            wording.counted(counts[s], s.value)
            for s in (Severity.ERROR, Severity.WARNING)
            if counts[s]
        ]
        return f"{self.subject}: {', '.join(told) or 'nothing is wrong'}."

    def as_json(self) -> dict[str, Any]:
        findings = [finding.as_json() for finding in self.findings]
        return {
            "subject": self.subject,
            "ok": self.ok,
            "summary": self.summary,
            "findings": findings,
        }

    def __repr__(self) -> str:
        lines = []
        for finding in self.findings:
            code = f" [{finding.code}]" * (finding.severity is not Severity.OK)
            lines.append(f"{finding.severity.value:8}{finding.message}{code}")
            told = {"at": finding.evidence, "fix": finding.hint}
            lines += [f"{label:>7} {text}" for label, text in told.items() if text]
            lines += [""] * bool(finding.evidence or finding.hint)
        fixable = sum(bool(finding.edits) for finding in self.findings)
        closing = f" `--fix` prints the spec with {wording.counted(fixable, 'finding')} mended."
        return "\n".join([*lines, self.summary + closing * bool(fixable)])
