"""Notices that a notebook uses a framework, so that its first job need not wait for the import."""

from __future__ import annotations

import re
import sys

from ..runtime import frameworks

_IMPORT = re.compile(r"^(?:import|from) +(\w+)", re.MULTILINE)
_SETS_VARIABLES = re.compile(r"\benviron\b|%env\b")
_FRAMEWORK_MODULES = {module for each in frameworks.LIBRARIES for module in each.packages.modules}


class FrameworkWatch:
    """Warms up once, for the first framework that a kernel imports."""

    def __init__(self) -> None:
        self._has_warmed_up = False

    def before_cell(self, source: str) -> None:
        """Warm up if a framework is imported already, or is about to be by this cell."""
        # A job needs a server with the variables that the cell sets, so the next cell decides.
        if (
            self._has_warmed_up
            or source.lstrip().startswith("%%")
            or _SETS_VARIABLES.search(source)
        ):
            return
        if modules := _FRAMEWORK_MODULES & {*_IMPORT.findall(source), *sys.modules}:
            from ..submit.warming import warm_up

            self._has_warmed_up = True
            warm_up(modules)
