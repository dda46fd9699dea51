"""The results of the checks that the doctor makes of the set-up."""

from __future__ import annotations

from ..errors import Error
from ..manifests.document import Diagnosis, Severity


def passed(code: str, message: str) -> Diagnosis:
    """Return the result of a check that has found nothing wrong."""
    return Diagnosis(Severity.OK, code, message, "")


def failed(error: Error, severity: Severity = Severity.ERROR) -> Diagnosis:
    """Return the result of a check that has met this error."""
    return Diagnosis(severity, error.code, error.message, error.hint)
