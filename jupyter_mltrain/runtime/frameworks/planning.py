"""What a framework is told about a job before it runs, and what it decides.

The choice has to be made from the code's words, because a process may have to join its peers
before its first operation. Sessions repeat the refusals for calls that are hidden from here.
"""

from __future__ import annotations

import ast
import importlib.util
import re
import shlex
from dataclasses import dataclass, field

from ...errors import Error
from ..events import Finding
from ..job_config import Mode


@dataclass(frozen=True)
class JobRequest:
    """Holds the job's code, and the options that bear on how it is distributed."""

    trees: list[ast.AST]
    words: set[str]  # the names, attributes and imports in the trees
    environment: dict[str, str]  # this process's, with `--env`
    is_local: bool
    may_distribute: bool  # false with `--strategy none`
    extra_roles: set[str]  # those of `chief`, `ps` and `evaluator` that the options ask for
    training_processes: int  # if every GPU had a process of its own

    def require(self, module: str, requirements: list[str]) -> None:
        """Refuse a local job that needs a missing module. On a cluster, the image provides it."""
        if self.is_local and importlib.util.find_spec(module) is None:
            raise Error(
                "missing-package",
                f"This job needs `{module}`, which is not installed.",
                f"Run `pip install {shlex.join(requirements)}`.",
            )


@dataclass
class Distribution:
    """Says how a job's processes work together. Each framework of its stack fills in a part."""

    requirements: list[str]  # the versions that work together, for a hint about a missing one
    mode: Mode = Mode.PLAIN
    why_plain: str = ""  # what keeps the job from being data-parallel, if anything
    needs_chief: bool = False
    code_joins_peers: bool = False  # which fails once the framework has run an operation
    uses_legacy_api: bool = False
    env: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def installed_release(*packages: str) -> str:
    """Return the version of the first installed package, as the tags of images spell it."""
    import importlib.metadata  # it is slow to import, and most jobs do without it

    for package in packages:
        try:
            return re.split(r"\+|\.post", importlib.metadata.version(package))[0]
        except importlib.metadata.PackageNotFoundError:
            continue
    message = f"The default image matches the notebook's `{packages[0]}`, which is not installed."
    raise Error("missing-package", message, "Install it, or name an image with `--image`.")
