"""Gets ready for a notebook's first job, before it is asked for."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ..backends import registry
from ..config import settings as settings_files
from ..errors import Error
from ..records.home import Home
from ..runtime import frameworks
from ..runtime.frameworks.planning import Clues
from ..runtime.job import Job


def warm_up(modules: set[str]) -> None:
    """Have the default back end get ready for jobs of the framework among these modules."""
    if Job.current:  # the notebook is itself a job
        return
    with contextlib.suppress(Error, OSError):  # the first job reports what is wrong
        settings = settings_files.load(Path.cwd())
        framework = frameworks.detect(Clues(modules), modules)
        is_wanted = settings["framework"] in (None, framework.name)
        if not (is_wanted and frameworks.is_installed(framework)):
            return
        # A notebook beside a cluster may run every job there, and have no memory to spare.
        if not registry.may_reach_a_cluster():
            registry.named(settings["on"]).warm_up(Home(), framework, settings)
