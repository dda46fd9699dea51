"""Gathers what the code needs, in memory, so that every refusal comes before anything is stored."""

from __future__ import annotations

import ast
import builtins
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
    """What the pipeline around a step means for its capture. A job has an empty one."""

    fed: set[str] = field(default_factory=set)  # names that earlier steps may give it
    replaced: set[str] = field(default_factory=set)  # those of them that they surely give
    also_reads: set[str] = field(default_factory=set)  # through the functions that they give
    read_later: set[str] = field(default_factory=set)
    offered: dict[str, Any] = field(default_factory=dict)  # the pipeline's `--set`
    words: set[str] = field(default_factory=set)  # the frameworks of what it is fed
    image_for: Framework = frameworks.NONE


@dataclass
class Capture:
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
        chosen = self.distribution
        holds_tensors = self.is_fed_tensors or any(group.starts_framework for group in self.groups)
        return Bundle(
            program=self.program.store(blobs),
            ambient=blobs.put(global_state.capture(frameworks.value_support())),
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
            files={n: included.store(p, blobs) for n, p in self.files.items() if not p.is_dir()},
            folders=[name for name, path in self.files.items() if path.is_dir()],
        )


def capture(
    code: Code,
    request: FrameworkRequest,
    options: Options,
    earlier: Space,
    step_context: StepContext,
) -> Capture:
    """`earlier` is the space of the search that this one resumes."""
    program, usage, values = code.program, scope.analyse(code.tree), code.values()
    values = {name: value for name, value in values.items() if name not in step_context.replaced}
    usage.needs = dict.fromkeys(step_context.also_reads, frozenset[str]()) | usage.needs
    usage.required = (
        dict.fromkeys(step_context.also_reads & {*values, *options.param}, 1) | usage.required
    )
    usage.reads |= step_context.read_later
    supports = frameworks.value_support()
    for name in _looked_up(code, values, supports):
        usage.needs.setdefault(name, frozenset())
    packing = pack.Packing(usage.needs, code.namespace, values, supports)
    dumps = list(packing.dumps.values())
    for function in (function for dump in dumps for function in dump.functions):
        usage.assigns.update(bytecode.global_writes(function.__code__))
        usage.reads.update(bytecode.global_reads(function.__code__))
    sent = {name: values[name] for name in packing.dumps}

    varied = {*options.param, *earlier}
    program.in_argv = sorted(n for n in varied if any(f"{{{n}}}" in w for w in program.argv[1:]))
    if code.declared is None:
        found = _find_parameters(code, usage, packing, sent)
    else:
        found = _declared_parameters(code, options, varied)
    program.reads = [name for name in program.reads if name not in step_context.replaced]
    found = {name: value for name, value in found.items() if name not in step_context.replaced}
    given = options.set | {n: v for n, v in step_context.offered.items() if n in program.reads}
    program.overrides = parameters.read_overrides(given, found, program.reads)
    space = Space(earlier | parameters.read_space(options.param, found, program.reads))
    parameters.check_varied(space, program)
    program.overrides |= spaces.values_of(space.at(0))  # each trial has its own
    if code.declared is None:  # a notebook's magics can define any name
        _check_names(code, usage, packing, values, step_context.fed)
    _check_out(options.out, program, {*usage.assigns, *sent, *step_context.fed})

    sources = sorted(source for dump in dumps for source in dump.sources)
    references = {reference for dump in dumps for reference in dump.references}
    trees: list[ast.AST] = [
        code.tree,
        *usage.inside_magics,
        *(ast.parse(source.text) for _, source in sources),
    ]
    imported = [name for tree in trees for name in local_modules.imports_in(tree, program.package)]
    modules = local_modules.find([*imported, *(m for m, _ in references)], code.import_path)
    module_trees = [module.tree for module in modules.values()]
    words = words_of_values(sent, references) | step_context.words
    imports = words | {name.partition(".")[0] for name in imported}
    reached = distribution.reached(trees, module_trees, words)
    trees += module_trees
    words |= distribution.words_in(reached)
    submodules = local_modules.submodules_used((m for m, name in references if not name), words)
    modules |= local_modules.find(submodules, code.import_path)
    framework = request.resolve(frameworks.detect(imports, words), options)
    chosen = distribution.decide(framework, options, reached, words)
    roles = job.roles(options, needs_chief=chosen.needs_chief)

    program.out, program.env = options.out, chosen.env | options.env
    is_remote = options.on != "local"
    if is_remote:
        program.pip, program.same_versions = options.pip, distribution.versions_to_match(words)
    named = [*sent.items(), *code.defaults.items(), *_named_text(trees)]
    program.secrets = sorted({s for name, value in named for s in find_secrets(name, value)})
    labels = {source.filename: code.label_of(filename) for filename, source in sources}
    return Capture(
        program,
        {n: value for n, value in (found | program.overrides).items() if n not in space},
        chosen,
        roles,
        packing.groups(),
        modules,
        submodules,
        labels | {program.filename: code.label},
        included.find(options.include) if is_remote else {},
        framework,
        space,
        tuple({*imported, *submodules, *(module for module, _ in references)}),
        bool(step_context.words),
    )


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
    from_notebook = parameters.plain_ones({n: v for n, v in sent.items() if n in outside})
    undefined = outside - sent.keys() - packing.problems.keys() - PROVIDED
    mappings = {name for name in outside if type(sent.get(name)) in (dict, list, tuple)}
    code.program.reads = sorted(
        {
            *own,
            *from_notebook,
            *undefined,
            *mappings,
            *code.program.arguments,
            *code.program.in_argv,
        }
    )
    in_code = parameters.plain_ones(parameters.literals(own) | code.defaults)
    return dict(sorted((from_notebook | in_code).items()))


def _declared_parameters(code: Code, options: Options, varied: set[str]) -> dict[str, Any]:
    declared = code.declared or {}
    for name in sorted({*options.set, *varied} - declared.keys()):
        known = f"It has: {', '.join(declared)}." if declared else "It has no such cell yet."
        message = f"`{name}` cannot be set: the cell tagged `parameters` does not assign it."
        raise Error("unknown-parameter", message, f"{did_you_mean(name, declared)}{known}")
    if notebooks.starts_runs(code.program) and (options.on != "local" or options.workers > 1):
        message = f"{code.label} starts runs of its own, so it can only be one local worker."
        hint = "Give `--on` and `--workers` to its own magics, or take those away."
        raise Error("cannot-distribute", message, hint)
    code.program.reads = sorted(declared)
    return parameters.plain_ones(declared)


def _check_names(
    code: Code, usage: scope.Usage, packing: pack.Packing, values: dict[str, Any], fed: set[str]
) -> None:
    program = code.program
    for name, reason in packing.problems.items():
        if name in usage.required or name not in usage.assigns:
            reader = packing.read_by.get(name)
            shown = code.title if name == FUNCTION_NAME else name
            raise Error(
                "cannot-travel",
                f"`{shown}`{f', which `{reader.__qualname__}` reads,' if reader else ''} cannot "
                f"be sent to the replicas: {reason}.",
                "Create it inside the job's code, so that each replica makes its own.",
            )
    readers = {name: f"line {line}" for name, line in usage.required.items()}
    for name, function in packing.read_by.items():
        if name not in usage.assigns and not bytecode.expects_missing_names(function.__code__):
            readers.setdefault(name, f"`{function.__qualname__}`")
    known = {*values, *fed, *PROVIDED, *program.overrides, *(["display"] * program.interactive)}
    for name, where in readers.items():
        if name not in known and not name.startswith("__"):
            raise Error(
                "undefined-name",
                f"`{name}`, which {where} reads, is not defined.",
                f"{did_you_mean(name, [*values, *usage.assigns - {name}])}Define or import it "
                "first: a notebook may have a cell that has not been run yet.",
            )
    for name in program.arguments:
        if name not in {*code.defaults, *program.overrides, *fed}:
            raise Error(
                "undefined-name",
                f"`{code.title}` needs a value for its argument `{name}`.",
                f'Give it a default, or pass `set={{"{name}": ...}}`.',
            )


def _check_out(out: list[str], program: Program, available: set[str]) -> None:
    for name in out:
        if name not in available and program.kind != "function":
            raise Error(
                "bad-option",
                f"`--out` names `{name}`, which the code neither assigns nor uses.",
                f"{did_you_mean(name, available)}Name variables of the code's top level.",
            )


def words_of_values(sent: dict[str, Any], references: set[tuple[str, str]]) -> set[str]:
    """`Strategy` may be any name in the code; what it stands for is known only from its value."""
    words = {name for _, name in references} | {type(v).__name__ for v in sent.values()}
    packages = {type(value).__module__ for value in sent.values()} | {m for m, _ in references}
    return words | {str(package).partition(".")[0] for package in packages}


def _named_text(trees: list[ast.AST]) -> list[tuple[str, str]]:
    """Each string in the code, with the name that it is given, if any."""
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
