"""Decides from the code's own words how a job is distributed, and refuses what cannot be.

The choice has to be made before the code runs, because a process can join a job only before its
first TensorFlow operation. The runtime repeats the refusals for calls that are hidden from here.
"""

from __future__ import annotations

import ast
import importlib.metadata
import importlib.util
import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..config import job
from ..config.options import Options
from ..errors import Error
from ..runtime import event_stream
from ..runtime.frameworks.tensorflow import compat
from ..runtime.launch import (
    FRAMEWORK_MODULES,
    NO_FRAMEWORK,
    PYTORCH,
    TENSORFLOW,
    TRAINING_ROLES,
    Mode,
)

LEGACY_KERAS_VARIABLE = "TF_USE_LEGACY_KERAS"

_MULTI_WORKER = {"MultiWorkerMirroredStrategy", "CollectiveAllReduceStrategy"}
_COORDINATED = {"ParameterServerStrategy", "ParameterServerStrategyV2", "ClusterCoordinator"}
_KNOWS_ITS_ROLE = {"TF_CONFIG", "TFConfigClusterResolver", "cluster_resolver", "replica"}
_LOOP_METHODS = {"run", "reduce", "gather", "distribute_datasets_from_function"}


@dataclass
class Distribution:
    mode: Mode
    roles: list[job.Role]
    multi_worker_strategy: bool  # whether the code makes TensorFlow's own
    legacy_keras: bool
    why_plain: str
    env: dict[str, str] = field(default_factory=dict)
    findings: list[event_stream.Event] = field(default_factory=list)


@dataclass(frozen=True)
class FrameworkRequest:
    """What the user has said about the framework, apart from the code itself."""

    given: str | None  # with `--framework`
    implied: str | None  # by the name of the magic or the function
    configured: str | None  # in the settings

    def resolve(self, used: str, options: Options) -> str:
        """Choose the job's framework. `used` is the one that the code is seen to use."""
        if self.given:
            return self.given
        if used != NO_FRAMEWORK:
            return self.implied or used
        if self.configured:
            return self.configured
        # A library may use the framework out of our sight, but only where it is installed.
        has_own_image = options.on != "local" and (options.image or options.pod_template)
        if self.implied and (
            has_own_image or importlib.util.find_spec(FRAMEWORK_MODULES[self.implied])
        ):
            return self.implied
        return NO_FRAMEWORK


def words_in(trees: Iterable[ast.AST]) -> set[str]:
    """Names, attributes and imports, and the two strings by which code finds its role."""
    words = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Constant) and node.value in ("TF_CONFIG", "evaluator"):
            words.add(node.value)
        for attribute in ("id", "attr", "name", "module"):
            if isinstance(text := getattr(node, attribute, None), str):
                words.update(text.split("."))
    return words


def reached(code: list[ast.AST], modules: list[ast.Module], known: set[str]) -> list[ast.AST]:
    """The code, and the user's modules without the functions and classes that nothing names."""
    definitions = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    unused = [node for module in modules for node in module.body if isinstance(node, definitions)]
    rest = [[node for node in m.body if not isinstance(node, definitions)] for m in modules]
    new: list[ast.AST] = [*code, *(ast.Module(body, []) for body in rest)]
    trees, words = list[ast.AST](), set(known)
    while new:
        trees += new
        words |= words_in(new)
        new = [node for node in unused if node.name in words]
        unused = [node for node in unused if node.name not in words]
    return trees


def framework_of(*evidence: set[str]) -> str:
    """Tell the framework from the first set of words that names one."""
    for words in evidence:
        if any(word.startswith(("keras", "tensorflow", "tf_keras", "scikeras")) for word in words):
            return TENSORFLOW
        if words & {"torch", "lightning", "pytorch_lightning"}:
            return PYTORCH
    return NO_FRAMEWORK


def decide(framework: str, options: Options, trees: list[ast.AST], words: set[str]) -> Distribution:
    if framework == PYTORCH:
        return _for_pytorch(options)
    if framework == NO_FRAMEWORK:
        return Distribution(Mode.PLAIN, job.roles(options), False, False, "")
    environment = {**os.environ, **options.env}
    env = {LEGACY_KERAS_VARIABLE: "1"} if _turns_on_legacy_keras(trees) else {}
    chosen = (environment | env).get(LEGACY_KERAS_VARIABLE, "").lower() in ("1", "true")
    legacy = "tf_keras" in words or chosen
    _require(options, "tensorflow", compat.requirements())
    if legacy:
        _require(options, "tf_keras", ["tf-keras"])

    fits = "fit" in words and bool(words & {"keras", "compile"})  # not scikit-learn's
    coordinated = bool(words & _COORDINATED)
    serves = "Server" in words and bool(words & {"join", "target", "ClusterSpec", "cluster_spec"})
    if options.ps and fits and not (legacy or serves or "ClusterCoordinator" in words):
        raise compat.fit_with_servers()
    if options.evaluator and fits and not (words & _KNOWS_ITS_ROLE or "evaluator" in words):
        raise compat.fit_on_evaluator()
    if coordinated and not options.ps:
        raise Error(
            "cannot-distribute",
            "The code uses a `ParameterServerStrategy`, but the job has no parameter server.",
            "Add `--ps 1`.",
        )

    # With a coordinator and no chief, one of the workers would be spent on coordinating.
    roles = job.roles(options, needs_chief=coordinated)
    training = [role for role in roles if role.name in TRAINING_ROLES]
    processes = sum(role.count * max(role.gpus, 1) for role in training)
    has_strategy = bool(words & {*_MULTI_WORKER, "MirroredStrategy"})
    reasons = {
        "`--strategy` is none": options.strategy == "none",
        "the job has parameter servers": options.ps,
        "the code uses tf-keras": legacy,
        "the code starts a `Server`": serves,
        "the code has its own loop under a strategy": has_strategy
        and ("fit" not in words or _runs_a_strategy(trees)),
    }
    why_plain = next((reason for reason, holds in reasons.items() if holds), "")
    if coordinated and not serves and options.strategy == "auto":
        mode = Mode.COORDINATOR
    elif why_plain or processes == 1:
        mode = Mode.PLAIN
    else:
        mode = Mode.DATA_PARALLEL
        if fits and importlib.util.find_spec("keras"):
            _check_keras(environment)

    result = Distribution(mode, roles, bool(words & _MULTI_WORKER), legacy, why_plain, env)
    if options.ps and not (coordinated or serves):
        result.findings.append(
            event_stream.event(
                "finding",
                code="ps-unused",
                message="Nothing in the code uses the parameter servers: they only run it too.",
                hint="Remove `--ps`, or train with a `ParameterServerStrategy`.",
            )
        )
    return result


def _for_pytorch(options: Options) -> Distribution:
    for name in ("ps", "chief", "evaluator"):
        if getattr(options, name):
            message = f"A PyTorch job has only workers, so `--{name}` does not apply."
            raise Error("bad-option", message, "Leave it out. The process of rank 0 is the chief.")
    _require(options, "torch", ["torch"])
    return Distribution(Mode.PLAIN, job.roles(options), False, False, "")


def _require(options: Options, module: str, requirements: list[str]) -> None:
    """On a cluster, it is the image that has to have it."""
    if options.on == "local" and importlib.util.find_spec(module) is None:
        raise Error(
            "missing-package",
            f"This job needs `{module}`, which is not installed.",
            f"Run `pip install {shlex.join(requirements)}`.",
        )


def _check_keras(environment: dict[str, str]) -> None:
    backend = environment.get("KERAS_BACKEND") or "tensorflow"
    refusal = compat.keras_refusal(importlib.metadata.version("keras"), backend, environment)
    if refusal:
        raise refusal


def _turns_on_legacy_keras(trees: list[ast.AST]) -> bool:
    """The code's own `os.environ[...] = "1"` comes too late: TensorFlow is imported before it."""
    pattern = re.compile(rf"\['{LEGACY_KERAS_VARIABLE}'\] = '(1|[Tt]rue)'")
    statements = (node for tree in trees for node in getattr(tree, "body", ()))
    return any(isinstance(s, ast.Assign) and pattern.search(ast.unparse(s)) for s in statements)


def _runs_a_strategy(trees: list[ast.AST]) -> bool:
    """`strategy.run(...)`, but not `subprocess.run(...)`."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    strategies = {
        ast.unparse(target)
        for node in nodes
        if isinstance(node, ast.Assign) and "Strategy(" in ast.unparse(node.value)
        for target in node.targets
    }
    owners = (
        ast.unparse(node.value)
        for node in nodes
        if isinstance(node, ast.Attribute) and node.attr in _LOOP_METHODS
    )
    return any(owner in strategies or "strategy" in owner.lower() for owner in owners)
