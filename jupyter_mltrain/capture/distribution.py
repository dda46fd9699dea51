"""Reads the code's own words, and has its framework decide from them how the job is distributed."""

from __future__ import annotations

import ast
import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass

from ..config.options import Options
from ..runtime import frameworks
from ..runtime.frameworks import Framework
from ..runtime.frameworks.planning import Distribution, JobRequest


@dataclass(frozen=True)
class FrameworkRequest:
    """Holds what the user has said about the framework, apart from the code itself."""

    given: str | None  # with `--framework`
    implied: Framework | None  # by the name of the magic or the function
    configured: str | None  # in the settings

    def resolve(self, used: Framework, options: Options) -> Framework:
        """Choose the job's framework. `used` is the one that the code is seen to use.

        The option wins. Code that uses a framework then gets the magic's, or else its own. Code
        that uses none gets the setting's, or else the magic's if that can be had.
        """
        if self.given:
            return frameworks.named(self.given)
        if not used.is_plain_python:
            return self.implied or used
        if self.configured:
            return frameworks.named(self.configured)
        # A library may use the framework out of our sight, but only where it is installed.
        has_own_image = not options.is_local and bool(options.image or options.pod_template)
        if self.implied and (has_own_image or frameworks.is_installed(self.implied)):
            return self.implied
        return frameworks.NONE


def words_in(trees: Iterable[ast.AST]) -> set[str]:
    """Return the names, attributes and imports, and the strings by which code finds its role."""
    words = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Constant) and node.value in ("TF_CONFIG", "evaluator"):
            words.add(node.value)
        for attribute in ("id", "attr", "name", "module"):
            text = getattr(node, attribute, None)
            if isinstance(text, str):
                words.update(text.split("."))
    return words


def reached(code: list[ast.AST], modules: list[ast.Module], known: set[str]) -> list[ast.AST]:
    """Return the code, and the user's modules without the definitions that nothing names."""
    definitions = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    unused = [node for module in modules for node in module.body if isinstance(node, definitions)]
    new = list(code)
    for module in modules:
        statements = [node for node in module.body if not isinstance(node, definitions)]
        new.append(ast.Module(statements, []))
    trees: list[ast.AST] = []
    words = set(known)
    while new:
        trees += new
        words |= words_in(new)
        new = [node for node in unused if node.name in words]
        unused = [node for node in unused if node.name not in words]
    return trees


def decide(
    framework: Framework, options: Options, trees: list[ast.AST], words: set[str]
) -> Distribution:
    """Have each framework of the job's stack plan its part, from the bottom up."""
    request = JobRequest(
        trees=trees,
        words=words,
        environment={**os.environ, **options.env},
        is_local=options.is_local,
        may_distribute=options.strategy != "none",
        extra_roles={role for role in ("chief", "ps", "evaluator") if getattr(options, role)},
        training_processes=_training_processes(options),
    )
    distribution = Distribution(frameworks.requirements(framework))
    for each in frameworks.stack(framework):
        each.plan(request, distribution)
    return distribution


def versions_to_match(words: set[str]) -> dict[str, str]:
    """Return the installed versions of the packages that a pod must have in the same version."""
    import importlib.metadata

    versions = {}
    for library in frameworks.LIBRARIES:
        for package in library.packages.same_version:
            if package.replace("-", "_") in words:
                with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                    versions[package] = importlib.metadata.version(package)
    return versions


def _training_processes(options: Options) -> int:
    """Count the processes that would train if every GPU had one of its own."""
    total = 0
    for role, replicas in (("chief", int(options.chief)), ("worker", options.workers)):
        gpus = options.resources.get(role, {}).get("gpus", options.gpus)
        total += replicas * max(gpus, 1)
    return total
