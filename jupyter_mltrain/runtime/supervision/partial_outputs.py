"""Gives the chief of a failed job a limited time to store the variables that it had."""

from __future__ import annotations

import json
import time
from dataclasses import replace
from pathlib import Path

from ..events import Failure
from ..execution import outputs
from ..launch import Launch
from .child import Child

_CATCH_UP_SECONDS = 3.0  # for the chief to reach the line at which another worker has raised
_STORE_SECONDS = 30.0


class PartialOutputs:
    """Follows the chief's process, which exits as soon as it has stored them."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._chief: Child | None = None
        self._has_raised = False

    def expect_from(self, chief: Child) -> None:
        """Name the process of this attempt that stores them if its code raises."""
        self._chief = chief
        self._has_raised = False

    def on_code_finished(self, failure: Failure | None) -> None:
        """Note how the chief's code has ended."""
        self._has_raised = failure is not None
        if failure is None:
            self._chief = None

    def are_awaited(self, failure: Failure, failed_at: float) -> bool:
        """Tell whether the job, which has failed at that time, is to wait a little longer."""
        if self._chief is None or self._chief.exit_status is not None:
            return False
        waited = time.time() - failed_at
        if self._has_raised:
            return waited < _STORE_SECONDS
        return bool(failure.traceback) and waited < _CATCH_UP_SECONDS

    def mention_in(self, failure: Failure) -> Failure:
        """Return the failure, with the way to the variables if any have been stored."""
        manifest = Path(self._launch.results, outputs.PARTIAL_MANIFEST)
        if not manifest.exists() or not json.loads(manifest.read_bytes())["names"]:
            return failure
        hint = (
            f"{failure.hint} `%mltrain attach {self._launch.run} --partial` and "
            "`run.partial_outputs` give the variables as they were at the error."
        )
        return replace(failure, hint=hint)
