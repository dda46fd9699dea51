"""Finds the fields of the code's configs: its dicts, dataclasses, namespaces and plain classes.

A field is a parameter under its dotted name, such as `cfg.lr`.
"""

from __future__ import annotations

import argparse
import ast
import dataclasses
import itertools
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from ..config.values import UNKNOWN
from ..runtime import assignments, fields
from ..runtime.assignments import callee, variable_of
from ..runtime.masking import is_secret_name
from . import parameters
from .scope import Usage
from .sources import Code

_DEEPEST = 4
_MOST_FIELDS = 300  # a larger dict is data, such as a vocabulary
_KEY = re.compile(r"[^\W\d_][\w-]*")
# In `name=value`: a long key, a webhook, or a part of a connection string or of a signed URL.
_CREDENTIAL = re.compile(
    r"key=(?=\S*\d)\S{16}|webhook\w*=|=.*(key|token|secret|password|pwd|sig|signature)=",
    re.IGNORECASE,
)
_NAMESPACES = (SimpleNamespace, argparse.Namespace)


def find(
    code: Code, usage: Usage, sent: dict[str, Any], asked: set[str], fed: set[str]
) -> dict[str, Any]:
    """Return the configs' fields that are parameters, and note in the program what can be set.

    A field of an object that is only known once the code runs can be set if it is `asked` for.
    """
    program = code.program
    reads = {*usage.reads, *program.arguments}
    given = [name for name in sent if name in usage.required or name not in usage.assigns]
    finder = _Finder(code, sent)
    found = finder.find(given, reads) | dict.fromkeys(fed & reads, UNKNOWN)
    dotted = {name: value for name, value in found.items() if "." in name}
    unseen = [name for name in asked if "." in name and _is_in_unknown(name, found)]
    program.reads = sorted({*program.reads, *dotted, *unseen})
    program.examples = parameters.examples(
        {name: found[name] for name in program.reads if name in found}
    )
    plain = parameters.plain_ones(dotted)
    return {
        name: value
        for name, value in plain.items()
        if not _may_leak(name, value) and value != finder.library_defaults.get(name, UNKNOWN)
    }


def _may_leak(name: str, value: Any) -> bool:
    """Tell whether a field may hold a credential that the run's record would not mask."""
    if isinstance(value, bool):
        return False
    if is_secret_name(name):
        return not isinstance(value, str)  # a record does not mask every number
    owners = name.split(".")[:-1]
    return any(map(is_secret_name, owners)) or bool(_CREDENTIAL.search(f"{name}={value}"))


def declared_by(notebook: Code) -> dict[str, Any]:
    """Return what a notebook's `parameters` cell declares, with fields in place of each config."""
    found = _Finder(notebook, {}).find([], ())
    configs = {name.rpartition(".")[0] for name in found}
    return {name: value for name, value in found.items() if name not in configs}


def _is_in_unknown(name: str, found: dict[str, Any]) -> bool:
    """Tell whether the nearest known object around a dotted name may have any field."""
    while name and name not in found:
        name = name.rpartition(".")[0]
    return found.get(name) is UNKNOWN


class _Finder:
    """Lists variables and their fields, from the notebook's objects or else from the source."""

    def __init__(self, code: Code, sent: dict[str, Any]) -> None:
        self._code = code
        self._sent = sent
        # A field that keeps one of these can be set, but is not listed: there may be hundreds.
        self.library_defaults: dict[str, Any] = {}
        nodes = list(ast.walk(code.tree))
        self._classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}
        self._called = {callee(node) for node in nodes if isinstance(node, ast.Call)}

    def find(self, given: list[str], reads: Collection[str]) -> dict[str, Any]:
        """Return the values by dotted name. Each is `UNKNOWN` if the source does not show it."""
        code = self._code
        found: dict[str, Any] = {}
        for name, value in ({name: self._sent[name] for name in given} | code.defaults).items():
            if not name.startswith("__"):
                found.update(_limited(name, self._in_value(name, value)))
        assigned = set()
        for name, node in self._assignments(reads):
            if name not in assigned and ("." not in name or _is_field(name, found)):
                assigned.add(name)
                found = self._with_assignment(found, name, node)
        return found

    def _assignments(self, reads: Collection[str]) -> Iterator[tuple[str, Any]]:
        """Yield what the top level assigns and reads, or what a `parameters` cell assigns."""
        code = self._code
        is_notebook = code.declared is not None
        body = code.declaring if is_notebook else code.tree.body
        for _, statement in assignments.top_level(body):
            for target, node in assignments.assigned_pairs(statement):
                name = assignments.dotted_name(target)
                if name and (is_notebook or variable_of(name) in reads):
                    yield name, node

    def _with_assignment(self, found: dict[str, Any], name: str, node: Any) -> dict[str, Any]:
        written = _limited(name, self._in_source(name, node))
        if written[name] is UNKNOWN and name in found:  # as in `lr = lr / 2`
            return found
        if _is_config(found.get(name)):
            found = {key: item for key, item in found.items() if not key.startswith(f"{name}.")}
        found.update(written)
        return found

    def _in_value(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        """Yield a value, and then its fields if it is a config."""
        is_foreign_mapping = isinstance(value, Mapping) and not isinstance(value, dict)
        yield name, UNKNOWN if is_foreign_mapping else value
        makes_instances = isinstance(value, type) and name in self._called
        if _is_config(value) and not makes_instances and name.count(".") < _DEEPEST:
            self._note_library_defaults(name, type(value))
            for key, item in _public(_members(value)):
                if not callable(item) or isinstance(item, type):
                    yield from self._in_value(f"{name}.{key}", item)

    def _in_source(self, name: str, node: Any) -> Iterator[tuple[str, Any]]:
        """Yield what an expression or a class statement shows of a value and of its fields."""
        if isinstance(node, ast.Name) and _is_config(self._sent.get(node.id)):
            yield from self._in_value(name, self._sent[node.id])
            return
        if callee(node) == "field":  # of a dataclass
            node = next((each.value for each in node.keywords if each.arg == "default"), node)
        value = parameters.literal(node)
        parts = self._parts(node) if value is UNKNOWN else None
        if parts is None:
            yield from self._in_value(name, value)
            return
        written = [keyword.arg for keyword in getattr(node, "keywords", [])]
        self._note_library_defaults(name, self._sent.get(callee(node)), written)
        is_dict = isinstance(node, ast.Dict) or callee(node) == "dict"
        stand_in: Any = {} if is_dict else SimpleNamespace()
        yield name, UNKNOWN if None in parts else stand_in
        for key, part in _public(parts):
            read = self._in_source if isinstance(part, ast.AST) else self._in_value
            if name.count(".") < _DEEPEST:
                yield from read(f"{name}.{key}", part)

    def _note_library_defaults(self, name: str, kind: Any, written: Collection[Any] = ()) -> None:
        """Note the defaults that a config has from a library's dataclass, unless it writes them."""
        for base in kind.__mro__[::-1] if isinstance(kind, type) else ():
            if dataclasses.is_dataclass(base) and not _is_users_own(base):
                for field in dataclasses.fields(base):
                    if field.name not in written and parameters.is_plain(field.default):
                        self.library_defaults[f"{name}.{field.name}"] = field.default

    def _parts(self, node: Any) -> dict[Any, Any] | None:
        """Return the fields of a config that is written out. The key None stands for others."""
        if isinstance(node, ast.Dict):
            keys = [getattr(key, "value", None) for key in node.keys]
            return dict(zip(keys, node.values, strict=True))
        if isinstance(node, ast.ClassDef):
            return None if node.name in self._called else self._class_body(node)
        if not isinstance(node, ast.Call):
            return None
        called = callee(node)
        keywords = {keyword.arg: keyword.value for keyword in node.keywords}
        if called in ("dict", "SimpleNamespace", "Namespace"):
            return keywords | ({None: None} if node.args else {})
        if called == "field":  # of a dataclass
            factory = keywords.get("default_factory")
            if factory is None:
                return None
            return self._parts(getattr(factory, "body", ast.Call(factory, [], [])))
        defaults = self._defaults_of(called)
        if defaults is None:
            return None
        positional = {} if None in defaults else dict(zip(defaults, node.args, strict=False))
        return defaults | positional | {key: keywords[key] for key in keywords if key in defaults}

    def _defaults_of(self, class_name: str) -> dict[Any, Any] | None:
        """Return the fields that an instance of this class starts with, if it is a config."""
        if class_name in self._classes:
            return self._class_body(self._classes[class_name])
        kind = self._sent.get(class_name)
        if not isinstance(kind, type):
            return None
        if dataclasses.is_dataclass(kind):
            names = [field.name for field in dataclasses.fields(kind)]
            return {name: getattr(kind, name, UNKNOWN) for name in names}
        return _members(kind) | {None: None} if _is_config(kind) else None

    def _class_body(self, node: ast.ClassDef) -> dict[Any, Any]:
        """Return what a class declares. A base or an `__init__` may add other fields."""
        parts: dict[Any, Any] = {None: None} if node.bases else {}
        for statement in node.body:
            if isinstance(statement, ast.AnnAssign):
                parts[assignments.dotted_name(statement.target)] = UNKNOWN
            elif getattr(statement, "name", "") in ("__init__", "__post_init__"):
                parts[None] = None
            for target, value in assignments.assigned_pairs(statement):
                parts[assignments.dotted_name(target)] = value or UNKNOWN
        return parts


def _is_field(name: str, found: dict[str, Any]) -> bool:
    owner, _, key = name.rpartition(".")
    return _is_config(found.get(owner)) and bool(_KEY.fullmatch(key))


def _limited(name: str, found: Iterator[tuple[str, Any]]) -> dict[str, Any]:
    """Return a variable with its fields, or with none if it has too many to be a config."""
    first = dict(itertools.islice(found, _MOST_FIELDS + 1))
    return first if len(first) <= _MOST_FIELDS else {name: UNKNOWN}


def _public(members: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    for key, member in members.items():
        if isinstance(key, str) and _KEY.fullmatch(key):
            yield key, member


def _members(config: Any) -> dict[Any, Any]:
    """Return a config's fields, with those that it has from the user's classes."""
    if isinstance(config, dict):
        return config
    kind = config if isinstance(config, type) else type(config)
    found: dict[Any, Any] = {}
    for base in reversed(kind.__mro__):
        if _is_users_own(base):
            body = vars(base).items()
            found |= {key: item for key, item in body if not hasattr(type(item), "__get__")}
    return found if config is kind else found | fields.own(config)


def _is_config(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, (dict, *_NAMESPACES)) or dataclasses.is_dataclass(kind):
        return True
    if issubclass(kind, tuple):
        return fields.is_named_tuple(value)
    bases = (value if kind is type else kind).__mro__[:-1]
    return bool(bases) and all(map(_is_users_own, bases))


def _is_users_own(kind: type) -> bool:
    """Tell whether a class is from the notebook or the user's modules, and not from a library."""
    module = str(kind.__module__)
    if module == "__main__":
        return True
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_installed = "site-packages" in file or "dist-packages" in file
    is_ours = variable_of(module) == variable_of(__name__)
    return not (is_installed or is_ours or variable_of(module) in sys.stdlib_module_names)
