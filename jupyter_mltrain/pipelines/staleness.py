"""Tells why an earlier result of a step may not hold: what is in doubt, and what has changed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from ..records.folder import Record, RunFolder
from ..records.plans import KubernetesPlan
from ..records.reads import Reads
from ..runtime.reads import environment, packages, places, stamps
from ..runtime.values.blobs import digest_of


def doubts(reads: Reads, folder: RunFolder) -> Iterator[str]:
    """Yield each reason why a step may have read more than is known. `folder` has its outputs."""
    record = folder.read_record()
    for report in reads.reports:
        yield from report.doubts
    for by_worker in reads.by_job.values():
        reports = [report for attempts in by_worker.values() for report in attempts]
        own_sockets = {name for report in reports for name in report.listeners}
        for report in reports:
            for address, listener in report.connections.items():
                if listener not in own_sockets:
                    yield f"it opens a socket to {address}"
    reported = reads.by_job[folder.name]
    for replica in record.plan.replicas:
        if any((replica.name, str(rank)) not in reported for rank in range(replica.processes)):
            yield f"what {replica.name} has read is not known"
    if isinstance(record.plan, KubernetesPlan):
        yield from _doubts_about_pods(reads, record, record.plan)


def _doubts_about_pods(reads: Reads, record: Record, plan: KubernetesPlan) -> Iterator[str]:
    """Yield what the same pod may get anew from outside: its image, packages and variables."""
    variables = {name for report in reads.reports for name in report.own_variables}
    for container in containers(plan):
        image = container.get("image") or ""
        tag = image.rpartition("/")[2].partition(":")[2]
        if "@" not in image and tag in ("", "latest"):
            yield f"its image {image} has no fixed version"
        given = {each["name"]: "value" in each for each in container.get("env", ())}
        for name in sorted(variables):
            is_fixed = given.get(name, not container.get("envFrom"))
            if not is_fixed and name not in record.options.get("env", ()):
                yield f"it reads the variable `{name}`, which the cluster provides"
    for requirement in record.options.get("pip", ()):
        if requirement != "auto" and ("==" not in requirement or "*" in requirement):
            yield f"`--pip {requirement}` has no fixed version"


def containers(plan: KubernetesPlan) -> list[dict[str, Any]]:
    """Return the containers of every role's pod."""
    specs = (template.get("spec", {}) for template in plan.templates.values())
    return [container for spec in specs for container in spec.get("containers", ())]


def changes(reads: Reads) -> Iterator[str]:
    """Yield the packages and files that are no longer as a local step has found or left them."""
    installations = {
        (name, *installation)
        for report in reads.reports
        for name, installation in report.installations.items()
    }
    for name, path, stamp in sorted(installations):
        if packages.stamp_of(path) != stamp:
            yield f"the package `{name}`"
    files_read = reads.files_read()
    for path, stamps_read in sorted(files_read.items()):
        if stamps_read != {stamps.of(path)}:
            yield path
    for folder, names in sorted(reads.listings()):
        yield from (path for path, _ in reads.changes_in(folder, names))
    seen = {pair for report in reads.reports for pair in report.seen.items()}
    for path, stamp in sorted(seen):
        if path not in reads.touched and path not in files_read and stamps.of(path) != stamp:
            yield path
    for path, stamps_left in sorted(reads.outputs.items()):
        if not path.startswith(places.caches()) and stamps.of(path) not in stamps_left:
            yield path
    for path, size in sorted(pair for report in reads.reports for pair in report.appended.items()):
        if (stamps.size_in(stamps.of(path)) or 0) < size:  # a log only grows
            yield path
    yield from _changed_modules(reads)


def _changed_modules(reads: Reads) -> Iterator[str]:
    """Yield the files that an import would now find, or no longer find."""
    searches = {
        (folder, tuple(report.modules), tuple(names))
        for report in reads.reports
        for folder, names in report.searched.items()
    }
    for folder, modules, names in sorted(searches):
        differing = set(packages.importable(folder, modules)).symmetric_difference(names)
        paths = (f"{folder}/{name}" for name in sorted(differing))
        yield from (path for path in paths if path not in reads.touched)


def variables(reads: Reads) -> dict[str, str]:
    """Return a digest of each variable of this process that a local step may have read."""
    local = [report for report in reads.reports if not report.is_from_a_pod]
    # A search's trials mostly read the same.
    distinct = {(*each.variables, each.reads_any_variable): each for each in local}.values()
    return {
        name: digest_of(os.fsencode(value))[:16]
        for name, value in os.environ.items()
        if any(environment.may_have_read(report, name) for report in distinct)
    }
