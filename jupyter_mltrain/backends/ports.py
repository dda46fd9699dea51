"""Refuses at submit a job that is known to open ports which cannot be closed where it runs."""

from __future__ import annotations

from ..config.job import JobSpec
from ..runtime import open_ports


def check_can_be_closed(spec: JobSpec, why_not: str) -> None:
    """Raise if the job's processes will listen for one another, and the user has not consented."""
    processes = sum(role.count * spec.processes(role) for role in spec.roles)
    if spec.framework.opens_ports and processes > 1:
        open_ports.require_consent(spec.options.allow, why_not)
