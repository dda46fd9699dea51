"""Adds to a replica's account of its failure what only the cluster, or only this machine, knows."""

from __future__ import annotations

import importlib.metadata

from ...runtime.failures import Failure
from .picture import Report, as_failure


def awaits_cause(failure: Failure, report: Report) -> bool:
    """The leader knows that a peer has gone a moment before Kubernetes says why."""
    return _is_vague(failure) and failure["replica"] not in dict(report.losses)


def sharpen(failure: Failure, report: Report) -> Failure:
    if _is_vague(failure) and (problem := dict(report.losses).get(failure["replica"])):
        return as_failure(failure["replica"], problem)
    if failure["code"] == "start-timeout" and report.obstacles:
        return failure | {"message": f"{failure['message']} {report.obstacles[0].message}"}
    if module := failure.get("module"):
        for package in importlib.metadata.packages_distributions().get(module.split(".")[0], ()):
            requirement = f"{package}=={importlib.metadata.version(package)}"
            return failure | {"hint": f"Add `--pip {requirement}`, or use another `--image`."}
    return failure


def _is_vague(failure: Failure) -> bool:
    return bool(failure["code"] == "replica-lost" and failure["message"].endswith("disappeared."))
