"""Writes one of our pipelines as a Workflow, or a schedule as a CronWorkflow."""

from __future__ import annotations

from ....records.folder import Record
from ....records.plans import ArgoPlan, StepPlan
from .. import labels
from ..client.resources import CRON_WORKFLOWS, WORKFLOWS, Object
from ..objects import pod_spec, supporting
from ..objects.supporting import Planned
from .templates import TemplateWriter

_ENTRYPOINT = "pipeline"
_TIME_SUFFIX_LENGTH = 11  # Argo adds a dash and the time to the name of a scheduled Workflow
_KEPT_WORKFLOWS = 20  # of a schedule: so many that succeeded, and as many that failed


def main_object(record: Record, steps: list[StepPlan]) -> Planned:
    """Return the Workflow or CronWorkflow that runs `steps`. Raise if Argo cannot run one."""
    plan = ArgoPlan.of(record.plan)
    run = record.name
    workflow_spec = _workflow_spec(plan, run, steps)
    if plan.cron is None:
        return supporting.make(WORKFLOWS, run, labels.of(run), spec=workflow_spec)
    cron_spec = {
        "schedules": [plan.cron.line],
        "timezone": plan.cron.zone,
        "concurrencyPolicy": "Forbid",
        "startingDeadlineSeconds": 300,
        "successfulJobsHistoryLimit": _KEPT_WORKFLOWS,
        "failedJobsHistoryLimit": _KEPT_WORKFLOWS,
        "workflowMetadata": {"labels": labels.of(run)},
        "workflowSpec": workflow_spec,
    }
    return supporting.make(CRON_WORKFLOWS, run, labels.of(run), spec=cron_spec)


def _workflow_spec(plan: ArgoPlan, run: str, steps: list[StepPlan]) -> Object:
    workflow_name_length = len(run)
    if plan.cron:
        workflow_name_length += _TIME_SUFFIX_LENGTH
    writer = TemplateWriter(run, workflow_name_length, plan.executor)
    by_key = {step.key: step for step in steps}
    tasks = [task for step in steps for task in writer.add_step(step, by_key)]
    entrypoint = {
        "name": _ENTRYPOINT,
        "dag": {"failFast": False, "tasks": tasks},
        "parallelism": plan.at_once,
    }
    spec = {
        "entrypoint": _ENTRYPOINT,
        "serviceAccountName": plan.account,
        "podMetadata": {"labels": labels.of(run)},
        "templates": [entrypoint, *writer.templates],
    }
    return pod_spec.without_empty(spec)
