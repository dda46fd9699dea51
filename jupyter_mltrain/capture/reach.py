"""Checks that the value which `--set` or a trial gives a parameter reaches the code."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any

from ..errors import Error
from ..runtime.assignments import (
    FUNCTIONS,
    assigned_pairs,
    callee,
    dotted_name,
    dotted_reads,
    is_within,
    overlap,
    top_level,
    variable_of,
)
from ..runtime.events import Finding
from . import derived, history
from .derived import Origin, reads_any
from .local_modules import LocalModule
from .scope import Usage
from .sources import Code

_SHOWING_CALLS = re.compile(r"p?print|display|log(_params?)?|debug|info|warning|format|round|str")


def check(
    code: Code,
    usage: Usage,
    sent: dict[str, Any],
    varied: Collection[str],
    trees: list[ast.AST],
    modules: dict[str, LocalModule],
) -> list[Finding]:
    """Refuse a parameter that cannot take effect, and report one that takes effect only in part.

    `trees` has the code, the functions that travel with it, and the `modules`.
    """
    program = code.program
    module_trees = [module.tree for module in modules.values()]
    earlier = [tree for tree in trees if tree is not code.tree and tree not in module_trees]
    # What the code assigns before it reads it does not come from the notebook.
    given = {
        name
        for name, value in sent.items()
        if (name in usage.required or name not in usage.assigns)
        and not isinstance(value, ModuleType)
    }
    findings: list[Finding] = []
    for name in program.overrides:
        if name in program.in_argv or name in program.arguments:
            continue
        parameter = _Parameter(name, code, earlier)
        findings += parameter.check_defaults()
        parameter.check_not_overwritten()
        stale = parameter.stale_values(given, trees, modules)
        if stale:
            findings.append(parameter.report(*stale[0]))
        elif name in varied or code.declared is None:
            parameter.check_is_read(trees)
    return findings


class _Parameter:
    """One parameter that is given a value, and the code that it has to reach."""

    def __init__(self, name: str, code: Code, earlier: list[ast.AST]) -> None:
        """`earlier` has the definitions that ran before the run, and that travel with its code."""
        self._name = name
        self._code = code
        self._functions = [each for tree in earlier for each in _outermost_functions(tree)]
        self._running: list[ast.AST] = [code.tree, *(node for _, node in self._functions)]
        self._bound_already = {node.args for _, node in self._functions}

    def _refusal(self, cause: str, hint: str) -> Error:
        message = f"The value for `{self._name}` would not reach the code: {cause}."
        return Error("parameter-not-used", message, hint)

    def _is_read_in(self, node: ast.AST) -> bool:
        """Tell whether a node reads the parameter as it runs, and not only to show it."""
        reads = dotted_reads(node, lambda part: part in self._bound_already or _only_shows(part))
        return any(overlap(read, self._name) for read in reads)

    def check_defaults(self) -> Iterator[Finding]:
        """Refuse calls that all rely on a default with the old value, and report if some do."""
        calls = [node for tree in self._running for node in ast.walk(tree) if callee(node)]
        for title, function in self._functions:
            own_calls = _calls_of(title, function, calls)
            for position, argument, default in _defaults(function):
                if not reads_any(default, [self._name]):
                    continue
                passed = [_passes(call, position, argument) for call in own_calls]
                is_only_way = not own_calls and not any(map(self._is_read_in, self._running))
                cause = f"`{title}` took its default for `{argument}` when it was defined"
                hint = f"Pass it in the call: `{title}({argument}={ast.unparse(default)})`."
                if is_only_way or (passed and not any(passed)):
                    raise self._refusal(cause, hint)
                if not all(passed):
                    message = f"{cause}, so a call without it has the earlier `{self._name}`."
                    yield Finding("stale-value", message, hint)

    def check_not_overwritten(self) -> None:
        """Refuse a value that the code replaces before anything can have used it."""
        statements = [statement for _, statement in top_level(self._code.tree.body)]
        assigned: set[str] = set()
        if self._code.declaring:
            _, last = list(top_level(self._code.declaring))[-1]
            statements = statements[statements.index(last) + 1 :]
            assigned = {self._name, variable_of(self._name)}
        is_read_by_functions = any(self._is_read_in(node) for _, node in self._functions)
        for statement in statements:
            may_call = is_read_by_functions and any(map(callee, ast.walk(statement)))
            if may_call or self._is_read_in(statement) or self._is_in_text(statement):
                return
            for target, _ in assigned_pairs(statement):
                name = dotted_name(target) or ""
                if name in assigned:
                    cause = f"line {statement.lineno} assigns `{name}` again before it is used"
                    if self._code.declaring:
                        cause = f"a later cell assigns `{name}` again before it is used"
                    raise self._refusal(cause, "Remove that assignment.")
                if is_within(self._name, name):
                    assigned.add(name)

    def _is_in_text(self, node: ast.AST) -> bool:
        """Tell whether a string may read it, as that of a magic, a shell command or `eval` can."""
        word = re.compile(rf"\b{re.escape(variable_of(self._name))}\b")
        calls = [part for part in ast.walk(node) if isinstance(part, ast.Call)]
        others = [call for call in calls if not _SHOWING_CALLS.fullmatch(callee(call))]
        arguments = (argument for call in others for argument in call.args)
        texts = (getattr(argument, "value", None) for argument in arguments)
        return any(isinstance(text, str) and word.search(text) for text in texts)

    def check_is_read(self, trees: list[ast.AST]) -> None:
        """Refuse a field, or a notebook's parameter, that nothing reads."""
        is_field = "." in self._name
        if self._code.program.is_step or not (is_field or self._code.declaring):
            return  # a later step may read it; a variable can only be set if it is read
        key = self._name.rpartition(".")[2]
        for tree in trees:
            if reads_any(tree, [self._name]) or self._is_in_text(tree):
                return
            for node in ast.walk(tree):
                is_own_read = isinstance(node, ast.ClassDef) and _class_reads(node, key)
                is_argument = isinstance(node, ast.arg) and node.arg == variable_of(self._name)
                if is_own_read or is_argument or callee(node) in ("globals", "locals", "vars"):
                    return
        raise self._refusal("nothing reads it", "Use it in the code, or leave it out.")

    def stale_values(
        self, given: set[str], trees: list[ast.AST], modules: dict[str, LocalModule]
    ) -> list[tuple[str, Origin]]:
        """Return what the code reads that was worked out from the parameter's old value."""
        cells = history.cells_run() if given else []
        found = derived.in_earlier_cells(self._name, cells)
        found = {name: origin for name, origin in found.items() if variable_of(name) in given}
        program = self._code.program
        for name, origin in derived.in_constructors(self._name, trees).items():
            # Where the config's fields are known, any other attribute is another class's.
            if name in program.reads or self._name not in program.examples:
                found[name] = origin
        reads = {read for tree in self._running for read in dotted_reads(tree, _only_shows)}
        stale = [
            (name, origin)
            for name, origin in found.items()
            if any(overlap(read, name) for read in reads) and not self._is_renewed(name)
        ]
        return stale + list(self._modules_with_their_own(cells, modules))

    def _is_renewed(self, stale: str) -> bool:
        """Tell whether a stale value is set too, is assigned, or is handed the parameter."""
        if any(is_within(stale, name) for name in self._code.program.overrides):
            return True
        for node in (node for tree in self._running for node in ast.walk(tree)):
            for target, value in assigned_pairs(node):
                name = dotted_name(target) or ""
                takes_it = value is not None and reads_any(value, [self._name])
                if is_within(stale, name) or (takes_it and is_within(name, stale)):
                    return True
            if isinstance(node, ast.Call):
                is_its_own = variable_of(dotted_name(node.func) or "") == variable_of(stale)
                arguments = [*node.args, *node.keywords]
                if is_its_own and any(reads_any(each, [self._name]) for each in arguments):
                    return True
        return False

    def _modules_with_their_own(
        self, cells: list[str], modules: dict[str, LocalModule]
    ) -> Iterator[tuple[str, Origin]]:
        """Yield the functions in use that read the parameter in the module it is imported from."""
        variable = re.escape(variable_of(self._name))
        imported = re.compile(rf"^from \S+ import .*\b{variable}\b", re.MULTILINE)
        if not any(map(imported.search, cells)):
            return
        called = {callee(node) for tree in self._running for node in ast.walk(tree)}
        for module in modules.values():
            for title, function in _outermost_functions(module.tree):
                if title in called and reads_any(function, [self._name]):
                    yield title, Origin(module.path, f"Pass the value to `{title}` in the call.")

    def report(self, stale: str, origin: Origin) -> Finding:
        """Return the finding for a stale value. Refuse it if the parameter has no other effect."""
        cause = f"`{stale}` has the earlier value of `{self._name}`, from {origin.place}"
        if not any(self._is_read_in(tree) or self._is_in_text(tree) for tree in self._running):
            raise self._refusal(cause, origin.hint)
        message = f"{cause}, and does not follow the one that this run gives it."
        return Finding("stale-value", message, origin.hint)


def _outermost_functions(node: ast.AST, title: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the functions that are inside no other, each with the name by which it is called."""
    if isinstance(node, FUNCTIONS):
        name = getattr(node, "name", title)
        yield title if name == "__init__" else name, node
        return
    for target, _ in assigned_pairs(node):
        title = dotted_name(target) or title
    for child in ast.iter_child_nodes(node):
        yield from _outermost_functions(child, title)


def _defaults(function: Any) -> Iterator[tuple[int | None, str, ast.expr]]:
    """Yield each argument that has a default, after its position in a call."""
    arguments = function.args
    names = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
    first = len(names) - len(arguments.defaults)
    hidden = int(names[:1] in (["self"], ["cls"]))
    for index, default in enumerate(arguments.defaults, first):
        yield index - hidden, names[index], default
    for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        if default:
            yield None, each.arg, default


def _calls_of(title: str, function: Any, calls: list[Any]) -> list[Any]:
    """Return the calls of a function. In or beside `train(model)`, `model.train()` is none."""
    inside = set(ast.walk(function))
    named = [call for call in calls if callee(call) == title]
    direct = [call for call in named if isinstance(call.func, ast.Name)]
    return direct or [call for call in named if call not in inside]


def _passes(call: Any, position: int | None, argument: str) -> bool:
    """Tell whether a call gives this argument, or may."""
    by_keyword = any(keyword.arg in (argument, None) for keyword in call.keywords)
    is_spread = any(isinstance(each, ast.Starred) for each in call.args)
    return by_keyword or (position is not None and (is_spread or position < len(call.args)))


def _only_shows(node: Any) -> bool:
    """Tell whether a node is a statement that prints or logs, and computes nothing else."""
    if not isinstance(node, ast.Expr):
        return False
    calls = [callee(part) for part in ast.walk(node) if isinstance(part, ast.Call)]
    return bool(calls) and all(map(_SHOWING_CALLS.fullmatch, calls))


def _class_reads(node: ast.ClassDef, key: str) -> bool:
    """Tell whether a class reads a field of this name in its own body or its methods."""
    names = {getattr(part, "attr", None) for part in ast.walk(node)} | set(dotted_reads(node))
    return key in names
