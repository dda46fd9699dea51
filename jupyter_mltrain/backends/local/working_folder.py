"""Follows the folders that trials and steps run in, which the user may rename between two."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ...records.plans import LocalPlan
from ...runtime.working_folder import WorkingFolder


class PlanFolders:
    """The working folders of some plans, held from when their search or pipeline starts."""

    def __init__(self, plans: Iterable[LocalPlan]) -> None:
        paths = {plan.workdir for plan in plans}
        self._folders = {path: WorkingFolder(path) for path in paths}

    def followed(self, plan: LocalPlan) -> LocalPlan:
        """Return one of the plans with its paths where its folder is now."""
        folder = self._folders.get(plan.workdir)
        if folder is None:
            return plan
        import_path = [folder.followed(path) for path in plan.import_path]
        return replace(plan, workdir=folder.followed(plan.workdir), import_path=import_path)

    def close(self) -> None:
        for folder in self._folders.values():
            folder.close()
