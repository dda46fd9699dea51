"""Finds what would make a spec fail, hang, mislead or waste resources, from its own text."""

from __future__ import annotations

from .. import kinds
from ..document import Document
from . import experiments, jobs, workflows
from .context import Context

__all__ = ["Context", "check"]


def check(document: Document, context: Context) -> None:
    """Run the checks for the document's kind, and add their findings to it."""
    root = document.root
    jobs.check_name(root)
    if document.kind in (kinds.WORKFLOW, kinds.CRON_WORKFLOW):
        workflows.check(root)
    elif document.kind == kinds.EXPERIMENT:
        experiments.check(root, context)
    jobs.check(root, context)
