"""Fits the clone of a run that another home folder has started to this machine and its user."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ..backends import registry
from ..config import settings
from ..errors import Error
from ..monitor.live import LiveRun
from ..records import archive
from ..records.folder import Record
from ..records.plans import PipelinePlan, Plan
from ..runtime.assignments import overlap, variable_of
from ..runtime.bundle import Program
from ..runtime.events import Finding
from ..runtime.masking import MASK, is_secret
from ..runtime.values import mlflow_state
from ..views import wording
from .starting import read_bundles


def for_this_machine(record: Record) -> Record:
    """Return the record with this machine's Python, folder and cluster in its plans."""
    options, _ = settings.resolve({}, Path.cwd())

    def change(plan: Plan) -> Plan:
        if isinstance(plan, PipelinePlan):  # it is planned again from its steps
            return plan
        return registry.of_plan(plan).for_this_machine(plan, options)

    return dataclasses.replace(record, plan=record.plan.transformed(change), notebook=None)


def put_back_credentials(
    original: LiveRun, programs: Collection[Program], given: Mapping[str, Any]
) -> None:
    """Give programs this user's credentials, in place of those that an export has taken out.

    Raise if one is a parameter, and has not been given.
    """
    if not original.started_here:
        for program in programs:
            program.env = mlflow_state.with_own_settings(program.env)
    if not archive.masked_places(original.folder):
        return
    missing = [
        name
        for name in _masked_parameters(original, programs)
        if not any(overlap(name, other) for other in given)
    ]
    if missing:
        listed = wording.quoted(missing)
        message = f"{original.name} was exported without the credentials in {listed}."
        hint = f"Give your own, as in `--set {missing[0]}=VALUE`."
        raise Error("credential-needed", message, hint)
    options, _ = settings.resolve({}, Path.cwd())
    own_variables = os.environ | options.env
    for program in programs:
        for name in [name for name, value in program.env.items() if "**" in value]:
            del program.env[name]
            if name in own_variables:
                program.env[name] = own_variables[name]
        program.secrets = [secret for secret in program.secrets if secret.strip("*")]


def _masked_parameters(original: LiveRun, programs: Collection[Program]) -> list[str]:
    """Return the parameters whose values the export has overwritten."""
    shown = original.record.parameters
    places = " ".join(archive.masked_places(original.folder))
    bundles = read_bundles(original.folder, original.record).values()
    sent = {name for bundle in bundles for group in bundle.groups for name in group["names"]}
    overridden = {name for program in programs for name in program.overrides}
    masked = []
    for name in sorted({name for program in programs for name in program.reads}):
        variable = variable_of(name)
        is_intact = variable in sent and name not in overridden and f"`{variable}`" not in places
        # A record leaves out the fields of a config that hold a password as a number.
        is_credential = MASK in repr(shown[name]) if name in shown else is_secret(name, 0)
        if is_credential and not is_intact:
            masked.append(name)
    return masked


def findings(original: LiveRun) -> list[Finding]:
    """Tell a clone that its original has been exported without credentials, if it has."""
    places = archive.masked_places(original.folder)
    if not places:
        return []
    message = f"{original.name} was exported without the credentials in: {wording.listed(places)}."
    hint = (
        "The clone has those that you gave with `--set`, and your own environment variables. Any "
        "other is asterisks, or zeros for a number."
    )
    return [Finding("credentials-masked", message, hint)]
