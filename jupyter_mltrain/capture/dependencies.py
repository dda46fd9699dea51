"""Finds the modules and the packages that a job's code and values lead to."""

from __future__ import annotations

import ast
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..runtime.values import pack
from . import (
    distribution,
    local_modules,
    scope,
)
from .local_modules import LocalModule
from .sources import Code


@dataclass
class Dependencies:
    """Holds the code that a job can reach, and what that code imports and names."""

    trees: list[ast.AST]  # all of it
    reached: list[ast.AST]  # without the definitions of modules that nothing names
    words: set[str]  # of `reached`, and of the values that are sent
    imports: set[str]  # the words of the values, and the packages that the code itself imports
    modules: dict[str, LocalModule]
    submodules: list[str]
    packages: tuple[str, ...]
    labels: dict[str, str]  # how tracebacks name each source, by its filename
    definitions: list[str]  # the source of the functions and classes that are sent
    own_trees: list[ast.AST]  # of the code and of those, without the modules


def find(
    code: Code,
    usage: scope.Usage,
    packing: pack.Packing,
    sent: dict[str, Any],
    fed_words: set[str],
    imported_for_effect: Sequence[str] = (),
) -> Dependencies:
    """Follow the imports of the code, and of the values and functions that are sent with it."""
    dumps = packing.dumps.values()
    sources = sorted(source for dump in dumps for source in dump.sources)
    references = {reference for dump in dumps for reference in dump.references}
    referenced = [module for module, _ in references]
    trees: list[ast.AST] = [code.tree, *usage.inside_magics]
    trees += [ast.parse(source.text) for _, source in sources]
    package = code.program.package
    imported = [name for tree in trees for name in local_modules.imports_in(tree, package)]
    modules = local_modules.find(imported + referenced, code.import_path)
    module_trees = [module.tree for module in modules.values()]

    value_words = words_of_values(sent, references) | fed_words
    reached = distribution.reached(trees, module_trees, value_words)
    words = value_words | distribution.words_in(reached)
    sent_modules = [module for module, name in references if not name]
    submodules = local_modules.submodules_used(sent_modules, words)
    submodules = list(dict.fromkeys([*imported_for_effect, *submodules]))
    if code.program.kind == "cell" and not code.program.is_step:
        # The notebook has imported these already. The job does too, to see what the code changes.
        own = local_modules.find(local_modules.imports_in(code.tree, package), code.import_path)
        submodules += [name for name in own if name in sys.modules and name not in submodules]
    modules |= local_modules.find(submodules, code.import_path)
    codes = (function.__code__ for dump in dumps for function in dump.functions)
    starts = {(each.co_name, each.co_firstlineno) for each in codes}
    definitions = [each for _, source in sources for each in _sent_parts(source.text, starts)]
    return Dependencies(
        trees=[*trees, *module_trees],
        reached=reached,
        words=words,
        imports=value_words | {name.partition(".")[0] for name in imported},
        modules=modules,
        submodules=submodules,
        packages=tuple({*imported, *submodules, *referenced}),
        labels={source.filename: code.label_of(filename) for filename, source in sources},
        definitions=[text for text, _ in definitions],
        own_trees=[code.tree, *usage.inside_magics, *(node for _, node in definitions)],
    )


def _sent_parts(statement: str, starts: set[tuple[str, int]]) -> list[tuple[str, ast.AST]]:
    """Return a statement's text and tree, without a function that only encloses those sent.

    `starts` has the name and the first line of each function that is sent.
    """
    tree = ast.parse(statement)
    lines = statement.split("\n")
    parts: list[tuple[str, ast.AST]] = []
    pending: list[ast.AST] = list(tree.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            first_line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            if (getattr(node, "name", "<lambda>"), first_line) in starts:
                text = "\n".join(lines[first_line - 1 : node.end_lineno])
                parts.append((textwrap.dedent(text), node))
                continue
        pending += ast.iter_child_nodes(node)
    is_enclosing = isinstance(tree.body[-1], ast.FunctionDef | ast.AsyncFunctionDef)
    return parts if is_enclosing and parts else [(statement, tree)]


def words_of_values(sent: dict[str, Any], references: set[tuple[str, str]]) -> set[str]:
    """Return the names of the values' types and packages.

    A strategy may have any name in the code, so what it is can be told only from its value.
    """
    words = {name for _, name in references}
    modules = {module for module, _ in references}
    for value in sent.values():
        words.add(type(value).__name__)
        modules.add(type(value).__module__)
    return words | {str(module).partition(".")[0] for module in modules}
