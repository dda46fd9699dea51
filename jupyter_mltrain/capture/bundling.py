"""Gathers what the code needs, in memory, so that every refusal comes before anything is stored."""

from __future__ import annotations

import ast
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..config import job
from ..config.options import Options
from ..errors import Error, did_you_mean
from ..runtime import frameworks, spaces
from ..runtime.assignments import assigned_pairs, variable_of
from ..runtime.bundle import FUNCTION_NAME, Bundle, Program
from ..runtime.events import Finding
from ..runtime.execution import requirements
from ..runtime.frameworks import Framework
from ..runtime.frameworks.planning import Clues, Distribution
from ..runtime.job_config import Mode
from ..runtime.masking import find_secrets
from ..runtime.spaces import Space
from ..runtime.values import bytecode, global_state, mlflow_state, pack
from ..runtime.values.blobs import Blobs
from ..runtime.values.pickler import Dump
from ..runtime.values.support import ValueSupport
from . import (
    checks,
    code_text,
    configs,
    dependencies,
    differences,
    distribution,
    included,
    notebooks,
    parameters,
    process_state,
    reach,
    scope,
)
from .checks import PROVIDED
from .distribution import FrameworkRequest
from .earlier_cells import History
from .local_modules import LocalModule
from .sources import Code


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
    code: str  # all of it, for the run's record
    parameters: dict[str, Any]
    distribution: Distribution
    roles: list[job.Role]
    groups: list[Dump]
    values: dict[str, Any]  # what the groups hold, which includes the state of modules
    local_modules: dict[str, LocalModule]
    submodules: list[str]
    labels: dict[str, str]
    files: dict[str, Path]
    framework: Framework
    space: Space
    packages: tuple[str, ...]
    is_fed_tensors: bool
    findings: list[Finding]

    def store(self, blobs: Blobs) -> Bundle:
        """Put the code, its values and its files in the blobs, and return their bundle."""
        chosen = self.distribution
        holds_tensors = self.is_fed_tensors or any(group.starts_framework for group in self.groups)
        return Bundle(
            program=self.program.store(blobs),
            global_state=blobs.put(global_state.capture(frameworks.value_support())),
            groups=[pack.store(group, blobs) for group in self.groups],
            code=blobs.put(self.program.masker().text(self.code).encode(errors="replace")),
            submodules=self.submodules,
            local_modules={
                name: {"path": module.path, "blob": blobs.put(module.source)}
                for name, module in self.local_modules.items()
            },
            labels=self.labels,
            joins_early=chosen.mode is Mode.PLAIN and chosen.code_joins_peers and holds_tensors,
            legacy_keras=chosen.uses_legacy_api,
            why_plain=chosen.why_plain,
            reads_its_rank=chosen.reads_its_rank,
            files={
                name: included.store(path, blobs)
                for name, path in self.files.items()
                if not path.is_dir()
            },
            folders=[name for name, path in self.files.items() if path.is_dir()],
        )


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
    _add_required_reads(usage, options.require, values)
    packing = _pack_values(code, usage, values, frameworks.value_support(options.env))
    sent = {name: values[name] for name in packing.dumps}
    history = History(code.namespace)

    varied = {*options.param, *earlier}
    program.in_argv = sorted(name for name in varied if _is_in_argv(name, program))
    if code.declared is None:
        current = _find_parameters(code, usage, packing, sent)
    else:
        current = _declared_parameters(code, options, varied)
    asked = {*options.set, *varied, *step_context.offered}
    current |= configs.find(code, usage, sent, asked, step_context.fed)
    program.reads = [name for name in program.reads if name not in step_context.replaced]
    current = _without(current, step_context.replaced)
    space = _set_parameters(program, current, options, earlier, step_context.offered)
    if code.declared is None:  # a notebook's magics can define any name
        checks.check_can_travel(code, usage, packing)
        optional = {name for cell in history.cells.values() for name in cell.optional}
        checks.check_defined(code, usage, packing, values, step_context.fed | optional)
        checks.check_arguments(code, step_context.fed)
    checks.check_out(options.out, program, {*usage.assigns, *sent, *step_context.fed})

    needs = dependencies.find(code, usage, packing, sent, step_context.framework_modules)
    shared_modules = {} if program.is_a_file else needs.modules  # a file starts afresh
    state = process_state.add_to(packing, history, needs.words, shared_modules)
    if state.changes or state.imports:  # which may need more
        needs = dependencies.find(
            code, usage, packing, sent, step_context.framework_modules, state.imports
        )
    if not program.is_step:
        _add_placeholders(packing, usage.deletes & values.keys())
    program.left_behind = state.left_behind
    clues = Clues(
        needs.words, needs.reached, options.env, step_context.framework_modules, program.is_a_file
    )
    framework = request.resolve(clues, needs.imports, options)
    chosen = distribution.decide(framework, options, clues)
    unreached = reach.check(code, usage, sent, varied, needs.trees, needs.modules)
    roles = job.roles(options, needs_chief=chosen.needs_chief)

    program.starts_programs = code_text.starts_programs(needs.own_trees)
    program.starts_runs = code_text.starts_runs(program, needs.own_trees)
    program.out = options.out
    program.env = chosen.env | _mlflow_settings(needs.words) | options.env
    is_remote = not options.is_local
    if is_remote:
        program.same_versions = distribution.versions_to_match(needs.words)
    program.secrets = _secrets_in(
        [
            *sent.items(),
            *code.defaults.items(),
            *current.items(),
            *state.named_values(),
            *_named_strings(needs.trees),
        ]
    )
    return Capture(
        program=program,
        code=code_text.of(program, needs),
        parameters=parameters.recorded(current, program.overrides, space),
        distribution=chosen,
        roles=roles,
        groups=packing.groups(),
        values=packing.packed_values(),
        local_modules=needs.modules,
        submodules=needs.submodules,
        labels=needs.labels | {program.filename: code.label},
        files=included.find(options.include) if is_remote else {},
        framework=framework,
        space=space,
        packages=needs.packages,
        is_fed_tensors=bool(step_context.framework_modules),
        findings=[
            *chosen.findings,
            *unreached,
            *state.findings,
            *differences.stale_caches(packing, code.namespace),
            *differences.sets_built_twice(needs.trees, history),
            *(differences.changes_that_stay(code, history) if _stands_for_a_cell(program) else ()),
        ],
    )


def _mlflow_settings(words: set[str]) -> dict[str, str]:
    """Return them if the job uses MLflow. A pod or a scheduled run has no other way to them."""
    return mlflow_state.variables() if "mlflow" in words or mlflow_state.autologging() else {}


def _without(values: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _add_pipeline_reads(usage: scope.Usage, step_context: StepContext, available: set[str]) -> None:
    """Add what the functions of earlier steps read, and what later steps will."""
    usage.needs = dict.fromkeys(step_context.also_reads, frozenset[str]()) | usage.needs
    usage.required = dict.fromkeys(step_context.also_reads & available, 1) | usage.required
    usage.reads |= step_context.read_later


def _add_required_reads(usage: scope.Usage, conditions: list[str], values: dict[str, Any]) -> None:
    """Add the notebook's variables that `--require` reads. Its other names may be metrics."""
    for name in sorted(requirements.names_read(conditions) & values.keys() - usage.bound):
        usage.needs.setdefault(name, frozenset())
        if name not in usage.assigns:
            usage.required.setdefault(name, 1)


def _pack_values(
    code: Code, usage: scope.Usage, values: dict[str, Any], supports: list[ValueSupport]
) -> pack.Packing:
    """Pickle the values that the code needs, and add their functions' globals to `usage`."""
    scope.read_names_in_variables(usage, values)
    for name in [*_looked_up(code, values, supports), *_subclasses_asked_for(usage, values)]:
        usage.needs.setdefault(name, frozenset())
    packing = pack.Packing(usage.needs, code.namespace, values, supports)
    for dump in packing.dumps.values():
        for function in dump.functions:
            usage.assigns.update(bytecode.global_writes(function.__code__))
            usage.reads.update(bytecode.global_reads(function.__code__))
    return packing


def _subclasses_asked_for(usage: scope.Usage, values: dict[str, Any]) -> list[str]:
    """Name the notebook's classes, if the code finds classes through their base."""
    if ".__subclasses__" not in usage.words:
        return []
    classes = {name: value for name, value in values.items() if issubclass(type(value), type)}
    return [name for name, cls in classes.items() if cls.__module__ == "__main__"]


def _add_placeholders(packing: pack.Packing, deleted: set[str]) -> None:
    """Send a stand-in for each variable that the code may delete unread, to learn if it does."""
    for name in sorted(deleted - packing.dumps.keys() - packing.problems.keys()):
        packing.add_together({name: object()})


def _stands_for_a_cell(program: Program) -> bool:
    """Tell whether the code is a cell that leaves the notebook as if it had run there."""
    return program.kind == "cell" and program.interactive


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
    current = program.examples | current
    from_pipeline = {name: value for name, value in offered.items() if name in program.reads}
    given = options.set | from_pipeline
    program.overrides = parameters.read_overrides(given, current, program.reads)
    space = Space(earlier | parameters.read_space(options.param, current, program.reads))
    parameters.check_varied(space, program)
    program.overrides |= spaces.values_of(space.at(0))  # each trial has its own
    return space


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
    mentioned = (usage.mentions | usage.expands | packing.mentioned) & sent.keys()
    outside |= (mentioned | (usage.expands & usage.needs.keys())) - usage.assigns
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
    unknown = set(map(variable_of, {*options.set, *varied})) - declared.keys()
    if unknown:
        name = min(unknown)
        known = (
            f"It has: {', '.join(declared)}."
            if declared
            else "The notebook has no cell with that tag."
        )
        message = f"`{name}` cannot be set: the cell tagged `parameters` does not assign it."
        raise Error("unknown-parameter", message, f"{did_you_mean(name, declared)}{known}")
    if notebooks.starts_runs(code.program) and (not options.is_local or options.workers > 1):
        message = f"{code.label} starts runs of its own, so it can only be one local worker."
        hint = "Give `--on` and `--workers` to the magics in the notebook, or remove those magics."
        raise Error("cannot-distribute", message, hint)
    code.program.reads = sorted(declared)
    return parameters.plain_ones(declared)


def _named_strings(trees: list[ast.AST]) -> list[tuple[str, str]]:
    """Return each string in the code, with the name that it is given, if any."""
    pairs: list[tuple[Any, Any]] = []
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Assign):
            assigned = assigned_pairs(node)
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
