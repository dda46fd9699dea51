"""Finds the names that a piece of code needs from outside, without running it."""

from __future__ import annotations

import ast
import dis
import inspect
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, TypeGuard

from ..runtime.values import bytecode, mentions
from .bound_names import Block

_SHELL_EXPANSION = re.compile(r"\$\w+|\{[^{}]*\}")
_MAGICS_THAT_RUN_PYTHON = ("time", "capture")
_MAGICS_THAT_READ_PYTHON = ("timeit", "prun", *_MAGICS_THAT_RUN_PYTHON)


@dataclass
class Usage:
    """Lists the names that a piece of code reads and assigns."""

    # Each name that may be read before the code assigns it, with what is surely assigned by then.
    needs: dict[str, Container[str]] = field(default_factory=dict)
    required: dict[str, int] = field(default_factory=dict)  # those that must exist, by line
    reads: set[str] = field(default_factory=set)  # all that are read, assigned first or not
    assigns: set[str] = field(default_factory=set)  # all that may be assigned
    bound: set[str] = field(default_factory=set)  # those that are surely assigned by the end
    deletes: set[str] = field(default_factory=set)  # all that may be deleted
    mentions: set[str] = field(default_factory=set)  # words of strings that may be variables
    expands: set[str] = field(default_factory=set)  # those in a magic's `{name}` or `$name`
    prefixes: set[str] = field(default_factory=set)  # of computed names, as in `f"fold_{i}"`
    words: set[str] = field(default_factory=set)  # its names, and its attributes after a dot
    inside_magics: list[ast.Module] = field(default_factory=list)  # such as `%time`'s statement


def analyse(tree: ast.Module) -> Usage:
    """Return how the code uses names."""
    analyser = _Analyser()
    analyser.follow_block(tree.body)
    return analyser.finish(tree)


def read_names_in_variables(usage: Usage, values: Mapping[str, Any]) -> None:
    """Add the variables whose names the code computes, or which a string that it reads names."""
    prefixes = tuple(usage.prefixes)
    named = [name for name in values if name.startswith(prefixes)]
    texts = [values[name] for name in usage.needs if type(values.get(name)) is str]
    for name in [*named, *mentions.in_texts(texts, usage.words)]:
        usage.mentions.add(name)
        usage.needs.setdefault(name, ())


class _Analyser:
    """Follows the top level in order. The compiler does the scoping of each simple statement."""

    def __init__(self) -> None:
        self._usage = Usage()
        self._block = Block()
        self._bodies: dict[str, list[CodeType]] = {}  # read when the name is first used
        self._late_reads: dict[str, int] = {}  # read by code that may run after any assignment
        self._tolerates_missing = False  # as any name may come from `import *`

    def finish(self, tree: ast.Module) -> Usage:
        """Add the reads that may happen at any time, and return the result."""
        usage = self._usage
        usage.bound = set(self._block.positions)
        while self._bodies:
            self._enter_bodies(next(iter(self._bodies)))
        for name, line in self._late_reads.items():
            if name not in usage.assigns and not self._tolerates_missing:
                usage.required.setdefault(name, line)
        self._read_names_in_strings(tree)
        return usage

    def _read_names_in_strings(self, tree: ast.Module) -> None:
        """Take the words of strings for names, where the code may look them up."""
        usage = self._usage
        nodes = [node for each in (tree, *usage.inside_magics) for node in ast.walk(each)]
        usage.words = {node.id for node in nodes if isinstance(node, ast.Name)}
        usage.words |= {f".{node.attr}" for node in nodes if isinstance(node, ast.Attribute)}
        texts = [node.value for node in nodes if _is_text(node)]
        named = list(mentions.in_texts(texts, usage.words))
        usage.mentions.update(named)
        if mentions.looks_up_by_text(usage.words):
            usage.prefixes.update(filter(None, map(_prefix_of_name, nodes)))
        self._block = Block()  # a string may be used anywhere
        self._maybe_read(named)

    def follow_block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._follow_statement(statement)

    def _follow_statement(self, node: ast.stmt) -> None:
        match node:
            case ast.If():
                self._follow_simple(node.test)
                self._block.add(self._follow_branch(node.body) & self._follow_branch(node.orelse))
            case ast.For() | ast.AsyncFor():
                self._follow_simple(node.iter)
                self._follow_loop([_assignment(node.target), *node.body], node.orelse)
            case ast.While():
                self._follow_simple(node.test)
                self._follow_loop(node.body, node.orelse)
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    self._follow_simple(item.context_expr)
                    if item.optional_vars:
                        self._follow_simple(_assignment(item.optional_vars))
                self.follow_block(node.body)
            case ast.Try() | ast.TryStar():
                self._follow_try(node)
            case ast.Match():
                self._follow_simple(node.subject)
                for case in node.cases:
                    empty_case = ast.match_case(case.pattern, case.guard, [ast.Pass()])
                    test = ast.copy_location(ast.Match(node.subject, [empty_case]), node)
                    self._follow_branch(case.body, test)
            case ast.ImportFrom(names=[ast.alias(name="*")]):
                self._tolerates_missing = True
            case ast.Break() | ast.Continue() | ast.Global() | ast.ImportFrom(module="__future__"):
                pass
            case _:
                self._follow_simple(node)

    def _follow_branch(self, body: list[ast.stmt], opening: ast.stmt | None = None) -> set[str]:
        """Follow a block that may not run, and return what it binds if it does."""
        before = self._block
        self._block = Block(before.so_far())
        if opening:
            self._follow_simple(opening)
        self.follow_block(body)
        after = set(self._block.positions)
        self._block = before
        return after

    def _follow_loop(self, body: list[ast.stmt], orelse: list[ast.stmt]) -> None:
        # A pass may read what the one before it assigned. `total += x` cannot start that way.
        nodes = [node for statement in body for node in ast.walk(statement)]
        updated = {id(node.target) for node in nodes if isinstance(node, ast.AugAssign)}
        self._usage.assigns.update(
            node.id
            for node in nodes
            if isinstance(node, ast.Name)
            and isinstance(node.ctx, ast.Store)
            and id(node) not in updated
        )
        self._follow_branch(body)
        self._follow_branch(orelse)

    def _follow_try(self, node: ast.Try | ast.TryStar) -> None:
        """Follow a `try`. Where it catches `NameError`, its body requires no name."""
        caught = " ".join(
            ast.unparse(handler.type) if handler.type else "NameError" for handler in node.handlers
        )
        required = self._usage.required
        required_before = len(required)
        ends = [self._follow_branch([*node.body, *node.orelse])]
        if re.search(r"\b(NameError|Exception|BaseException)\b", caught):
            while len(required) > required_before:
                required.popitem()
        for handler in node.handlers:
            if handler.type:
                self._follow_simple(handler.type)
            opening = None
            if handler.name:
                name = ast.copy_location(ast.Name(handler.name, ast.Store()), handler)
                opening = _assignment(name)
                self._usage.deletes.add(handler.name)
            ends.append(self._follow_branch(handler.body, opening))
        self._block.add(set.intersection(*ends))
        self.follow_block(node.finalbody)

    def _follow_simple(self, node: ast.stmt | ast.expr) -> None:
        """Compile a definition, an expression or a simple statement, and follow its names."""
        statement = node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)
        module = ast.fix_missing_locations(ast.Module([statement], []))
        code = compile(module, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        self._usage.assigns.update(bytecode.global_writes(code))
        self._follow_magics(statement)
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            self._follow_definition(node.name, code)
            return
        for inner in bytecode.nested(code):
            self._read_late(inner)
        conditional = {part.target.id for part in ast.walk(node) if isinstance(part, ast.NamedExpr)}
        self._follow_instructions(code, conditional)

    def _follow_definition(self, name: str, code: CodeType) -> None:
        """Follow a `def` or a `class`, and keep its function bodies until it is used."""
        bodies = []
        for scope in bytecode.walk(code):
            is_function = scope.co_flags & inspect.CO_NEWLOCALS
            if scope is not code and not is_function:  # a class body runs at once
                for read in bytecode.own_global_reads(scope):
                    self._read_late_name(read, scope.co_firstlineno)
            elif is_function:
                bodies.append(scope)
        self._follow_instructions(code, set())
        self._bodies[name] = [*self._bodies.get(name, ()), *bodies]

    def _follow_instructions(self, code: CodeType, conditional: set[str]) -> None:
        """Note each read and assignment. The names in `conditional` may stay unassigned."""
        for instruction in dis.get_instructions(code):
            name = instruction.argval
            operation = instruction.opname
            if operation in (*bytecode.READS, "DELETE_NAME"):
                if name not in self._usage.assigns and not self._tolerates_missing:
                    line = instruction.positions.lineno if instruction.positions else None
                    self._usage.required.setdefault(name, line or 1)
                self._maybe_read([name])
                if operation == "DELETE_NAME":
                    self._usage.deletes.add(name)
            elif operation == "STORE_NAME":
                self._usage.assigns.add(name)
                if name not in conditional:
                    self._block.add([name])

    def _maybe_read(self, names: Iterable[str]) -> None:
        """Note that the names may be read here, and so that their functions may run."""
        for name in names:
            self._usage.reads.add(name)
            bound = self._block.so_far()
            if name not in bound:
                self._usage.needs.setdefault(name, bound)
            self._enter_bodies(name)

    def _enter_bodies(self, name: str) -> None:
        for body in self._bodies.pop(name, ()):
            self._read_late(body)

    def _read_late(self, code: CodeType) -> None:
        """Note the globals of code that may run after any assignment."""
        for name in bytecode.global_reads(code):
            if bytecode.expects_missing_names(code):
                self._maybe_read([name])
            else:
                self._read_late_name(name, code.co_firstlineno)

    def _read_late_name(self, name: str, line: int) -> None:
        self._late_reads.setdefault(name, line)
        self._maybe_read([name])

    def _follow_magics(self, statement: ast.stmt) -> None:
        """Follow `%time f(x)` and `!ls {path}`, which IPython has turned into calls with text."""
        for node in ast.walk(statement):
            match node:
                case ast.Call(
                    func=ast.Attribute(value=ast.Call(func=ast.Name(id="get_ipython"))),
                    args=[*arguments],
                ):
                    texts = [str(arg.value) for arg in arguments if isinstance(arg, ast.Constant)]
                    if texts:
                        self._follow_magic(texts[0], texts[-1], node.lineno)

    def _follow_magic(self, name: str, text: str, line: int) -> None:
        """Follow a magic's text as code if it runs as such, or else read the names in it."""
        if name in _MAGICS_THAT_RUN_PYTHON:
            try:
                body = ast.increment_lineno(ast.parse(text), line - 1).body
            except SyntaxError:
                pass
            else:
                self._usage.inside_magics.append(ast.Module(body, []))
                self.follow_block(body)
                return
        if name not in _MAGICS_THAT_READ_PYTHON:
            text = " ".join(_SHELL_EXPANSION.findall(text))
        named = mentions.IDENTIFIER.findall(text)
        self._usage.expands.update(named)
        self._maybe_read(named)


def _is_text(node: ast.AST) -> TypeGuard[Any]:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _prefix_of_name(node: ast.AST) -> str | None:
    """Return how a name starts that an f-string, `+` or `%` puts together."""
    match node:
        case ast.JoinedStr(values=[first, _, *_]) | ast.BinOp(left=first) if _is_text(first):
            start = str(first.value).partition("%")[0]
            return start if start.isidentifier() else None
    return None


def _assignment(target: ast.expr) -> ast.stmt:
    """Return a statement that assigns None to the target."""
    return ast.copy_location(ast.Assign([target], ast.Constant(None)), target)
