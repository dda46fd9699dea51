"""Refuses a run that nobody waits for if its results would be lost with one pod."""

from __future__ import annotations

from ..config.options import TEMPORARY_RESULTS
from ..errors import Error
from ..records.folder import Record
from ..records.plans import KubernetesPlan


def check(record: Record) -> None:
    """Raise unless every job of the run has storage that lasts, or the user's consent."""
    jobs = [(work.plan, work.options) for step in record.steps for _, work in step.works()]
    for plan, options in jobs or [(record.plan, record.options)]:
        if not isinstance(plan, KubernetesPlan) or plan.applied or plan.foreign:
            continue
        if not (plan.store or plan.claim_bytes or TEMPORARY_RESULTS in options.get("allow", ())):
            raise Error(
                "temporary-results",
                "Nobody waits for this run, and the cluster cannot give it a volume. Its results "
                "would be kept in one pod, and be lost if that pod is evicted.",
                "Start it with `--store pvc://CLAIM` or `--store s3://BUCKET`, wait for it, or "
                f"accept the risk with `--allow {TEMPORARY_RESULTS}`.",
            )
