"""What a framework is told about a job before it runs, and what it decides.

The choice has to be made from the code's words, because a process may have to join its peers
before its first operation. Sessions repeat the refusals for calls that are hidden from here.
"""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import shlex
from dataclasses import dataclass, field

from ...errors import Error
from ..events import Finding
from ..job_config import Mode


@dataclass(frozen=True)
class Clues:
    """Holds what tells which framework a job uses."""

    words: set[str]  # the names, attributes and imports in the code and its values
    trees: list[ast.AST] = field(default_factory=list)
    given_env: dict[str, str] = field(default_factory=dict)  # `--env`
    fed_modules: set[str] = field(default_factory=set)  # the libraries of the steps that feed it
    is_a_file: bool = False  # so what this process has imported does not bear on it


@dataclass(frozen=True)
class JobRequest:
    """Holds the job's code, and the options that bear on how it is distributed."""

    framework: str
    clues: Clues
    is_local: bool
    may_distribute: bool  # false with `--strategy none`
    extra_roles: set[str]  # those of `chief`, `ps` and `evaluator` that the options ask for
    training_replicas: int
    training_processes: int  # if every GPU had a process of its own

    @property
    def trees(self) -> list[ast.AST]:
        return self.clues.trees

    @property
    def words(self) -> set[str]:
        return self.clues.words

    @property
    def environment(self) -> dict[str, str]:
        """Return this process's variables, with `--env`."""
        return {**os.environ, **self.clues.given_env}

    def refuse_extra_roles(self, title: str) -> None:
        """Refuse the roles other than worker, for a framework that has no use for them."""
        for role in ("ps", "chief", "evaluator"):
            if role in self.extra_roles:
                raise Error(
                    "bad-option",
                    f"A {title} job has only workers, so `--{role}` does not apply.",
                    "Leave it out. The process of rank 0 is the chief.",
                )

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
    reads_its_rank: bool = False  # so the code may give each worker other rows
    uses_legacy_api: bool = False
    lacking_in_image: list[str] = field(default_factory=list)  # what the default image needs
    modules: set[str] = field(default_factory=set)  # of the libraries that the code uses
    env: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def assigned_variable(trees: list[ast.AST], name: str) -> str | None:
    """Return the text that the code's top level gives an environment variable, if it gives one.

    A worker imports its libraries before the code runs, so it has to know that beforehand.
    """
    forms = [rf"environ\['{name}'\] = '", rf"run_line_magic\('env', '{name}[= ]"]
    if name not in os.environ:
        forms.append(rf"environ\.setdefault\('{name}', '")
    pattern = re.compile(rf"(?:{'|'.join(forms)})(\w+)'")
    for statement in (node for tree in trees for node in getattr(tree, "body", ())):
        is_simple = isinstance(statement, (ast.Assign, ast.Expr))
        if is_simple and (match := pattern.search(ast.unparse(statement))):
            return match[1]
    return None


def installed_version(package: str) -> str | None:
    """Return the version of a package, if it is installed."""
    import importlib.metadata  # it is slow to import, and most jobs do without it

    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def installed_release(*packages: str) -> str:
    """Return the version of the first installed package, as the tags of images spell it."""
    for package in packages:
        if version := installed_version(package):
            return re.split(r"\+|\.post", version)[0]
    message = f"The default image matches the notebook's `{packages[0]}`, which is not installed."
    raise Error("missing-package", message, "Install it, or name an image with `--image`.")
