"""Gathers what the code needs, in memory, so that every refusal comes before anything is stored."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..config import job
from ..config.options import Options
from ..errors import Error, did_you_mean
from ..runtime import frameworks, spaces
from ..runtime.bundle import FUNCTION_NAME, Bundle, Program
from ..runtime.frameworks import Framework
from ..runtime.frameworks.planning import Distribution
from ..runtime.job_config import Mode
from ..runtime.masking import find_secrets
from ..runtime.spaces import Space
from ..runtime.values import bytecode, global_state, pack
from ..runtime.values.blobs import Blobs
from ..runtime.values.pickler import Dump
from ..runtime.values.support import ValueSupport
from . import distribution, included, local_modules, notebooks, parameters, scope
from .distribution import FrameworkRequest
from .local_modules import LocalModule
from .sources import Code

PROVIDED = {*dir(builtins), "get_ipython", "exit", "quit"}


@dataclass
class StepContext:
    """Says what the pipeline around a step means for its capture. A job has an empty one."""

    fed: set[str] = field(default_factory=set)  # names that earlier steps may give it
    replaced: set[str] = field(default_factory=set)  # those of them that they surely give
    also_reads: set[str] = field(default_factory=set)  # through the functions that they give
    read_later: set[str] = field(default_factory=set)
    offered: dict[str, Any] = field(default_factory=dict)  # the pipeline's `--set`
    framework_modules: set[str] = field(default_factory=set)  # those of the steps that feed it
    image_for: Framework = frameworks.NONE


@dataclass
class Capture:
    """Holds all that a job's code needs, until it is stored."""

    program: Program
    parameters: dict[str, Any]
    distribution: Distribution
    roles: list[job.Role]
    groups: list[Dump]
    local_modules: dict[str, LocalModule]
    submodules: list[str]
    labels: dict[str, str]
    files: dict[str, Path]
    framework: Framework
    space: Space
    packages: tuple[str, ...]
    is_fed_tensors: bool

    def store(self, blobs: Blobs) -> Bundle:
        """Put the code, its values and its files in the blobs, and return their bundle."""
        chosen = self.distribution
        holds_tensors = self.is_fed_tensors or any(group.starts_framework for group in self.groups)
        return Bundle(
            program=self.program.store(blobs),
            global_state=blobs.put(global_state.capture(frameworks.value_support())),
            groups=[pack.store(group, blobs) for group in self.groups],
            submodules=self.submodules,
            local_modules={
                name: {"path": module.path, "blob": blobs.put(module.source)}
                for name, module in self.local_modules.items()
            },
            labels=self.labels,
            joins_early=chosen.mode is Mode.PLAIN and chosen.code_joins_peers and holds_tensors,
            legacy_keras=chosen.uses_legacy_api,
            why_plain=chosen.why_plain,
            files={
                name: included.store(path, blobs)
                for name, path in self.files.items()
                if not path.is_dir()
            },
            folders=[name for name, path in self.files.items() if path.is_dir()],
        )


@dataclass
class _Dependencies:
    """Holds the code that a job can reach, and what that code imports and names."""

    trees: list[ast.AST]  # all of it
    reached: list[ast.AST]  # without the definitions of modules that nothing names
    words: set[str]  # of `reached`, and of the values that are sent
    imports: set[str]  # the words of the values, and the packages that the code itself imports
    modules: dict[str, LocalModule]
    submodules: list[str]
    packages: tuple[str, ...]
    labels: dict[str, str]  # how tracebacks name each source, by its filename


def capture(
    code: Code,
    request: FrameworkRequest,
    options: Options,
    earlier: Space,
    step_context: StepContext,
) -> Capture:
    """Gather what the code needs. `earlier` is the space of the search that this one resumes."""
    program = code.program
    usage = scope.analyse(code.tree)
    values = _without(code.values(), step_context.replaced)
    _add_pipeline_reads(usage, step_context, {*values, *options.param})
    packing = _pack_values(code, usage, values)
    sent = {name: values[name] for name in packing.dumps}

    varied = {*options.param, *earlier}
    program.in_argv = sorted(name for name in varied if _is_in_argv(name, program))
    if code.declared is None:
        current = _find_parameters(code, usage, packing, sent)
    else:
        current = _declared_parameters(code, options, varied)
    program.reads = [name for name in program.reads if name not in step_context.replaced]
    current = _without(current, step_context.replaced)
    space = _set_parameters(program, current, options, earlier, step_context.offered)
    if code.declared is None:  # a notebook's magics can define any name
        _check_can_travel(code, usage, packing)
        _check_defined(code, usage, packing, values, step_context.fed)
        _check_arguments(code, step_context.fed)
    _check_out(options.out, program, {*usage.assigns, *sent, *step_context.fed})

    needs = _find_dependencies(code, usage, packing, sent, step_context.framework_modules)
    framework = request.resolve(frameworks.detect(needs.imports, needs.words), options)
    chosen = distribution.decide(framework, options, needs.reached, needs.words)
    roles = job.roles(options, needs_chief=chosen.needs_chief)

    program.out = options.out
    program.env = chosen.env | options.env
    is_remote = not options.is_local
    if is_remote:
        program.pip = options.pip
        program.same_versions = distribution.versions_to_match(needs.words)
    program.secrets = _secrets_in(
        [*sent.items(), *code.defaults.items(), *_named_strings(needs.trees)]
    )
    return Capture(
        program=program,
        parameters=_without(current | program.overrides, space),
        distribution=chosen,
        roles=roles,
        groups=packing.groups(),
        local_modules=needs.modules,
        submodules=needs.submodules,
        labels=needs.labels | {program.filename: code.label},
        files=included.find(options.include) if is_remote else {},
        framework=framework,
        space=space,
        packages=needs.packages,
        is_fed_tensors=bool(step_context.framework_modules),
    )


def _without(values: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _add_pipeline_reads(usage: scope.Usage, step_context: StepContext, available: set[str]) -> None:
    """Add what the functions of earlier steps read, and what later steps will."""
    usage.needs = dict.fromkeys(step_context.also_reads, frozenset[str]()) | usage.needs
    usage.required = dict.fromkeys(step_context.also_reads & available, 1) | usage.required
    usage.reads |= step_context.read_later


def _pack_values(code: Code, usage: scope.Usage, values: dict[str, Any]) -> pack.Packing:
    """Pickle the values that the code needs, and add their functions' globals to `usage`."""
    supports = frameworks.value_support()
    for name in _looked_up(code, values, supports):
        usage.needs.setdefault(name, frozenset())
    packing = pack.Packing(usage.needs, code.namespace, values, supports)
    for dump in packing.dumps.values():
        for function in dump.functions:
            usage.assigns.update(bytecode.global_writes(function.__code__))
            usage.reads.update(bytecode.global_reads(function.__code__))
    return packing


def _is_in_argv(name: str, program: Program) -> bool:
    placeholder = "{" + name + "}"
    return any(placeholder in argument for argument in program.argv[1:])


def _set_parameters(
    program: Program,
    current: dict[str, Any],
    options: Options,
    earlier: Space,
    offered: dict[str, Any],
) -> Space:
    """Note the values of `--set` in the program, and return the space of `--param`."""
    from_pipeline = {name: value for name, value in offered.items() if name in program.reads}
    given = options.set | from_pipeline
    program.overrides = parameters.read_overrides(given, current, program.reads)
    space = Space(earlier | parameters.read_space(options.param, current, program.reads))
    parameters.check_varied(space, program)
    program.overrides |= spaces.values_of(space.at(0))  # each trial has its own
    return space


def _find_dependencies(
    code: Code, usage: scope.Usage, packing: pack.Packing, sent: dict[str, Any], fed_words: set[str]
) -> _Dependencies:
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
    modules |= local_modules.find(submodules, code.import_path)
    return _Dependencies(
        trees=[*trees, *module_trees],
        reached=reached,
        words=words,
        imports=value_words | {name.partition(".")[0] for name in imported},
        modules=modules,
        submodules=submodules,
        packages=tuple({*imported, *submodules, *referenced}),
        labels={source.filename: code.label_of(filename) for filename, source in sources},
    )


def _secrets_in(named_values: list[tuple[str, Any]]) -> list[str]:
    return sorted({secret for name, value in named_values for secret in find_secrets(name, value)})


def _looked_up(code: Code, values: dict[str, Any], supports: list[ValueSupport]) -> list[str]:
    """Name the values that a framework finds for the code in a registry of its own."""
    if not supports:
        return []
    words = distribution.words_in([code.tree])
    needed = {id(value) for support in supports for value in support.looked_up_by(words)}
    return [name for name, value in values.items() if id(value) in needed]


def _find_parameters(
    code: Code, usage: scope.Usage, packing: pack.Packing, sent: dict[str, Any]
) -> dict[str, Any]:
    """Return the parameters' present values, and note in the program which names can be set."""
    assignments = parameters.first_assignments(code.tree)
    own = {name: value for name, value in assignments.items() if name in usage.reads}
    outside = {*usage.required, *(packing.read_by.keys() - usage.assigns)} - {FUNCTION_NAME}
    from_notebook = parameters.plain_ones({name: sent[name] for name in sent if name in outside})
    undefined = outside - sent.keys() - packing.problems.keys() - PROVIDED
    containers = {name for name in outside if type(sent.get(name)) in (dict, list, tuple)}
    code.program.reads = sorted(
        {
            *own,
            *from_notebook,
            *undefined,
            *containers,
            *code.program.arguments,
            *code.program.in_argv,
        }
    )
    in_code = parameters.plain_ones(parameters.literals(own) | code.defaults)
    return dict(sorted((from_notebook | in_code).items()))


def _declared_parameters(code: Code, options: Options, varied: set[str]) -> dict[str, Any]:
    """Return a notebook's parameters, and refuse the options that do not suit it."""
    declared = code.declared or {}
    unknown = {*options.set, *varied} - declared.keys()
    if unknown:
        name = min(unknown)
        known = f"It has: {', '.join(declared)}." if declared else "It has no such cell yet."
        message = f"`{name}` cannot be set: the cell tagged `parameters` does not assign it."
        raise Error("unknown-parameter", message, f"{did_you_mean(name, declared)}{known}")
    if notebooks.starts_runs(code.program) and (not options.is_local or options.workers > 1):
        message = f"{code.label} starts runs of its own, so it can only be one local worker."
        hint = "Give `--on` and `--workers` to its own magics, or take those away."
        raise Error("cannot-distribute", message, hint)
    code.program.reads = sorted(declared)
    return parameters.plain_ones(declared)


def _check_can_travel(code: Code, usage: scope.Usage, packing: pack.Packing) -> None:
    """Refuse a value that the code needs and that cannot be pickled."""
    for name, reason in packing.problems.items():
        if name in usage.required or name not in usage.assigns:
            subject = f"`{code.title}`" if name == FUNCTION_NAME else f"`{name}`"
            reader = packing.read_by.get(name)
            if reader:
                subject += f", which `{reader.__qualname__}` reads,"
            raise Error(
                "cannot-travel",
                f"{subject} cannot be sent to the replicas: {reason}.",
                "Create it inside the job's code, so that each replica makes its own.",
            )


def _check_defined(
    code: Code, usage: scope.Usage, packing: pack.Packing, values: dict[str, Any], fed: set[str]
) -> None:
    """Refuse a name that the code reads and that nothing defines."""
    readers = {name: f"line {line}" for name, line in usage.required.items()}
    for name, function in packing.read_by.items():
        if name not in usage.assigns and not bytecode.expects_missing_names(function.__code__):
            readers.setdefault(name, f"`{function.__qualname__}`")
    known = {*values, *fed, *PROVIDED, *code.program.overrides}
    if code.program.interactive:
        known.add("display")
    for name, reader in readers.items():
        if name not in known and not name.startswith("__"):
            raise Error(
                "undefined-name",
                f"`{name}`, which {reader} reads, is not defined.",
                f"{did_you_mean(name, [*values, *usage.assigns - {name}])}Define or import it "
                "first: a notebook may have a cell that has not been run yet.",
            )


def _check_arguments(code: Code, fed: set[str]) -> None:
    """Refuse a function that would be called without one of its arguments."""
    given = {*code.defaults, *code.program.overrides, *fed}
    for name in code.program.arguments:
        if name not in given:
            raise Error(
                "undefined-name",
                f"`{code.title}` needs a value for its argument `{name}`.",
                f'Give it a default, or pass `set={{"{name}": ...}}`.',
            )


def _check_out(out: list[str], program: Program, available: set[str]) -> None:
    """Refuse a name in `--out` that the code will not have."""
    for name in out:
        if name not in available and program.kind != "function":
            raise Error(
                "bad-option",
                f"`--out` names `{name}`, which the code neither assigns nor uses.",
                f"{did_you_mean(name, available)}Name variables of the code's top level.",
            )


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


def _named_strings(trees: list[ast.AST]) -> list[tuple[str, str]]:
    """Return each string in the code, with the name that it is given, if any."""
    pairs: list[tuple[Any, Any]] = []
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Assign):
            assigned = parameters.assigned_pairs(node)
            pairs += ((ast.unparse(target).rstrip("']"), value) for target, value in assigned)
        elif isinstance(node, ast.AnnAssign):
            pairs.append((ast.unparse(node.target), node.value))
        elif isinstance(node, ast.keyword):
            pairs.append((node.arg, node.value))
        elif isinstance(node, ast.Dict):
            keys = (getattr(key, "value", "") for key in node.keys)
            pairs += zip(keys, node.values, strict=True)
        else:
            pairs.append(("", node))
    return [
        (str(name), node.value)
        for name, node in pairs
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
