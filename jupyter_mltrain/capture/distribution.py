"""Reads the code's own words, and has its framework decide from them how the job is distributed."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass

from ..config.options import Options
from ..runtime import frameworks
from ..runtime.frameworks import Framework
from ..runtime.frameworks.planning import Clues, Distribution, JobRequest, installed_version

# An import inside one of these may be skipped, or may fail without harm.
_GUARDS = (ast.Try, ast.If, ast.With)


@dataclass(frozen=True)
class FrameworkRequest:
    """Holds what the user has said about the framework, apart from the code itself."""

    given: str | None  # with `--framework`
    implied: Framework | None  # by the name of the magic or the function
    configured: str | None  # in the settings

    def resolve(self, clues: Clues, imports: set[str], options: Options) -> Framework:
        """Choose the job's framework. `imports` are the words that count for most.

        The option wins. Code that uses a framework gets that one, and the magic's if it uses
        several. Code that uses none gets the setting's, or else the magic's if that can be had.
        """
        if self.given:
            return frameworks.named(self.given)
        optional = _optional_modules(clues.trees, imports) - clues.fed_modules
        words = clues.words - optional
        used = frameworks.detect(clues, imports - optional, words)
        if used.is_plain_python and _can_be_had(frameworks.detect(clues, clues.words), options):
            used = frameworks.detect(clues, clues.words)
        if not used.is_plain_python:
            return self.implied if self.implied and _prevails(self.implied, words) else used
        if self.configured:
            return frameworks.named(self.configured)
        # A library may use the framework out of our sight, but only where it is installed.
        if self.implied and _can_be_had(self.implied, options):
            return self.implied
        return frameworks.NONE


def _prevails(implied: Framework, words: set[str]) -> bool:
    """Tell whether a magic's framework is taken, though the code is seen to use some framework.

    Code that has only Keras, say, gets its back end whatever the magic is called.
    """
    names_an_api = any(api.is_named_in(words) for api in frameworks.HIGH_LEVEL_APIS)
    return implied.is_named_in(words) or not names_an_api


def _can_be_had(framework: Framework, options: Options) -> bool:
    has_own_image = not options.is_local and bool(options.image or options.pod_template)
    return has_own_image or frameworks.is_installed(framework)


def _optional_modules(trees: list[ast.AST], imports: set[str]) -> set[str]:
    """Return the modules that the code imports only under a `try` or a condition."""
    guarded: set[str] = set()
    required: set[str] = set()
    pending = [(tree, required) for tree in trees]
    while pending:
        node, packages = pending.pop()
        if isinstance(node, ast.Import):
            packages.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            packages.add(node.module.partition(".")[0])
        inner = guarded if isinstance(node, _GUARDS) else packages
        pending += ((child, inner) for child in ast.iter_child_nodes(node))
    for framework in frameworks.FRAMEWORKS:
        if framework.module in guarded - required:  # then so is `tf.keras`, say
            guarded |= {each.module for each in frameworks.stack(framework, {})} - imports
    return guarded - required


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


def decide(framework: Framework, options: Options, clues: Clues) -> Distribution:
    """Have the job's framework plan its part, and then each library that can run on top of it."""
    request = JobRequest(
        framework=framework.name,
        clues=clues,
        is_local=options.is_local,
        may_distribute=options.strategy != "none",
        extra_roles={role for role in ("chief", "ps", "evaluator") if getattr(options, role)},
        training_replicas=options.workers + int(options.chief),
        training_processes=_training_processes(options),
    )
    distribution = Distribution(frameworks.requirements(framework))
    if framework.is_plain_python:
        return distribution
    for library in (framework, *frameworks.HIGH_LEVEL_APIS):
        library.plan(request, distribution)
        if library is framework or library.is_named_in(clues.words):
            distribution.modules.add(library.module)
    return distribution


def versions_to_match(words: set[str]) -> dict[str, str]:
    """Return the installed versions of the packages that a pod must have in the same version."""
    return {
        package: version
        for library in frameworks.LIBRARIES
        for package in library.packages.same_version
        if package.replace("-", "_") in words and (version := installed_version(package))
    }


def _training_processes(options: Options) -> int:
    """Count the processes that would train if every GPU had one of its own."""
    total = 0
    for role, replicas in (("chief", int(options.chief)), ("worker", options.workers)):
        gpus = options.resources.get(role, {}).get("gpus", options.gpus)
        total += replicas * max(gpus, 1)
    return total
