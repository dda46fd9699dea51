"""Finds what earlier cells set up in the libraries that a job uses, apart from its variables."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from ..runtime import frameworks
from ..runtime.events import Finding
from ..runtime.values.blobs import digest_of
from ..runtime.values.module_state import Attribute, Call, title_of
from . import local_modules, module_changes
from .earlier_cells import History, Target, place

# The calls that a job repeats, by package. They change nothing outside the process.
_REPEATED = {
    "codecs": "register.*",
    "copyreg": "pickle",
    "csv": "register_dialect|field_size_limit",
    "cv2": "set[A-Z].*",
    "gym": "register",
    "gymnasium": "register.*",
    "jax": "update",
    "locale": "setlocale",
    "logging": "addLevelName|captureWarnings|disable",
    "mimetypes": "add_type",
    "polars": "set_.*|enable_string_cache",
    "socket": "setdefaulttimeout",
    "sqlite3": "register_.*",
    "tqdm": "pandas",
    "xgboost": "set_config",
    "yaml": "add_.*",
    **dict.fromkeys(("matplotlib", "pandas"), "register.*"),
}
# Their settings travel by value. See runtime.values.library_settings.
_CARRIED = {"matplotlib", "mlflow", "numpy", "pandas", "seaborn", "sklearn"}
# What is set in these belongs to the kernel's own process.
_KERNELS_OWN = {"sys", "atexit", "IPython", "ipykernel", __name__.partition(".")[0]}
_SETS_UP = re.compile(r"(?!.*seed)(set|setup|configure|enable|disable|use|register)(_.*|[A-Z].*)?")
# The arguments of a repeated call are worked out again, so they may not run code.
_RUNS_CODE = (ast.Call, ast.NamedExpr, ast.Await, ast.Starred, ast.comprehension)


@dataclass
class Setup:
    """Holds the imports, attributes and calls that a job repeats, and those it does not."""

    imports: list[str] = field(default_factory=list)
    changes: dict[str, Attribute | Call] = field(default_factory=dict)  # by a name for each
    left_behind: dict[str, dict[str, str]] = field(default_factory=dict)  # by their code
    findings: dict[str, Finding] = field(default_factory=dict)  # by the same
    lines: dict[str, dict[str, str]] = field(default_factory=dict)  # of each change, by its name


def find(history: History, words: set[str], local: set[str]) -> Setup:
    """Return the set-up of a job with these words. `local` has the user's own packages."""
    setup = Setup()
    for name in _imported_for_effect(history, words):
        own = local_modules.find([name], []).get(name)
        if own is None or module_changes.extends_others(own.tree):
            setup.imports.append(name)
        else:
            code = f"import {name}"
            setup.left_behind[code] = {
                "package": name,
                "code": code,
                "place": history.place_of(name),
            }
    for number, cell in history.cells.items():
        for store in cell.stores:
            owner = history.target_of(store.value)
            if owner and owner.package not in local and _matters(owner, words):
                _add_store(setup, owner, store, place(number, store.lineno))
        for node, decorated in cell.calls:
            function = history.target_of(node.func if isinstance(node, ast.Call) else node)
            if function and _matters(function, words):
                use = _Use(history, number, node, decorated, function)
                _add_call(setup, use, words, is_local=function.package in local)
    return setup


def _imported_for_effect(history: History, words: set[str]) -> Iterator[str]:
    """Yield the modules that the notebook has imported without then using their names."""
    read = {name for cell in history.cells.values() for name in cell.reads}
    for each in history.imports:
        package = each.imported.partition(".")[0]
        if each.imported not in sys.modules or each.is_renamed or package in _KERNELS_OWN:
            continue
        is_unused = each.name not in read and each.name not in words
        if package in words:
            is_for_effect = is_unused or each.imported != each.path
        else:  # a library that extends another, unless it is just not needed yet
            is_for_effect = is_unused and not _is_well_known(package)
        if is_for_effect:
            yield each.imported


def _is_well_known(package: str) -> bool:
    return package in _CARRIED or package in sys.stdlib_module_names or _is_a_framework(package)


def _is_a_framework(package: str) -> bool:
    return not frameworks.of_modules([package]).is_plain_python


def _matters(target: Target, words: set[str]) -> bool:
    """Tell whether the job may use what has been set up. `tqdm.pandas` matters with pandas."""
    if target.package in _KERNELS_OWN:
        return False
    last_word = title_of(target.path).rpartition(".")[2]
    is_about_a_used_package = last_word in words and last_word in sys.modules
    is_standard = target.package in sys.stdlib_module_names
    return target.package in words or is_about_a_used_package or is_standard


def _line(target: Target, code: str, where: str) -> dict[str, str]:
    """Describe a line of the notebook. Its values are left out, as they may be secrets."""
    return {"package": target.package, "code": code, "place": where}


def _add_store(
    setup: Setup, owner: Target, node: ast.Attribute | ast.Subscript, where: str
) -> None:
    """Send the present value of an attribute or an item that the notebook has assigned."""
    change: Attribute | Call
    match node:
        case ast.Attribute(attr=name) if hasattr(owner.value, name):
            is_namespace = isinstance(owner.value, (type, ModuleType))
            members = vars(owner.value) if is_namespace else {}  # a method, not yet bound
            change = Attribute(owner.path, name, members.get(name, getattr(owner.value, name)))
            title = change.title
        case ast.Subscript(slice=ast.Constant(value=key)) if type(owner.value) is dict:
            if key not in owner.value:
                return
            change = Call(f"{owner.path}.__setitem__", [([key, owner.value[key]], {})])
            title = f"{title_of(owner.path)}[{key!r}]"
        case _:
            return
    setup.changes[title] = change
    setup.lines[title] = _line(owner, f"{title} = …", where)


@dataclass
class _Use:
    """One call of an imported function, or its use as a decorator."""

    history: History
    number: int  # of the cell
    node: ast.expr
    decorated: str | None
    function: Target

    @property
    def name(self) -> str:
        return title_of(self.function.path).rpartition(".")[2]

    def as_call(self) -> Call | None:
        """Return the call with the values of its arguments, if those can still be told."""
        namespace = self.history.namespace
        if self.node not in self.history.cells[self.number].certain:
            return None
        arguments = []
        try:
            if isinstance(self.node, ast.Call):
                positional = [self._evaluate(argument) for argument in self.node.args]
                named = {str(each.arg): self._evaluate(each.value) for each in self.node.keywords}
                if any(each.arg is None for each in self.node.keywords):
                    return None
                arguments.append((positional, named))
            if self.decorated:
                arguments.append(([namespace[self.decorated]], {}))
        except Exception:  # a variable is gone, or is of another kind
            return None
        return Call(self.function.path, arguments)

    def _evaluate(self, node: ast.expr) -> Any:
        parts = [] if isinstance(node, ast.Lambda) else ast.walk(node)
        for part in parts:
            is_stale = isinstance(part, ast.Name) and self.history.is_assigned_after(
                part.id, self.number, part.lineno
            )
            if is_stale or isinstance(part, _RUNS_CODE):
                raise ValueError(ast.unparse(part))
        code = compile(ast.Expression(node), "<argument>", "eval")
        return eval(code, self.history.namespace)  # type: ignore[arg-type]


def _add_call(setup: Setup, use: _Use, words: set[str], *, is_local: bool) -> None:
    """Have the job repeat a call that is safe to repeat, or else note that it is left behind."""
    package = use.function.package
    code = f"{title_of(use.function.path)}(…)"
    line = _line(use.function, code, place(use.number, use.node.lineno))
    is_listed = re.fullmatch(_REPEATED.get(package, ""), use.name) is not None
    sets_up = _SETS_UP.fullmatch(use.name) is not None
    # A framework's registry, and the state of the user's own modules, travel by value.
    is_carried = is_local or _is_a_framework(package)
    if is_listed or (use.name.startswith("register") and package in words and not is_carried):
        call = use.as_call()
        if call and (is_listed or _registers_code(call)):
            title = _title_of_call(call, use)
            setup.changes.pop(title, None)  # the last time counts
            setup.changes[title] = call
            setup.lines[title] = line
            return
    elif (
        package in _CARRIED
        or package in sys.stdlib_module_names
        or (not sets_up and (use.decorated or _is_a_framework(package)))
    ):
        return
    if use.name in words:  # the code makes the same call
        return
    setup.left_behind[code] = line
    if (is_listed or sets_up) and not is_carried:
        setup.findings[code] = finding_for(line)


def _registers_code(call: Call) -> bool:
    """Tell whether a call registers a function or a class, which only a process can hold."""
    values = (value for args, named in call.arguments for value in (*args, *named.values()))
    return any(type(value).__name__ == "function" or isinstance(value, type) for value in values)


def _title_of_call(call: Call, use: _Use) -> str:
    """Name a call by its text, without showing its arguments."""
    text = f"{ast.dump(use.node)} {use.decorated}"
    return f"{call.title} {digest_of(text.encode())[:6]}"


def finding_for(line: dict[str, str]) -> Finding:
    """Say that the job runs without what this line has set up."""
    return Finding(
        "setup-left-behind",
        f"`{line['code']}` at {line['place']} has set up only the notebook. "
        "The job runs without it.",
        "If the code relies on it, repeat it at the top of the cell.",
    )
