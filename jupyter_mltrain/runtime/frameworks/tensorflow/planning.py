"""Tells from the code's words which of TensorFlow's ways to distribute a job it uses."""

from __future__ import annotations

import ast

from ....errors import Error
from ...events import Finding
from ...job_config import Mode
from ..planning import Distribution, JobRequest

_MULTI_WORKER = {"MultiWorkerMirroredStrategy", "CollectiveAllReduceStrategy"}
_COORDINATED = {"ParameterServerStrategy", "ParameterServerStrategyV2", "ClusterCoordinator"}
_SHARDING = {"TF_CONFIG", "TFConfigClusterResolver", "cluster_resolver", "shard"}
_PLACE_OF_A_REPLICA = {"rank", "world_size", "index", "count"}
_LOOP_METHODS = {"run", "reduce", "gather", "distribute_datasets_from_function"}


def plan(request: JobRequest, distribution: Distribution) -> None:
    """Choose the job's mode from the strategies and the servers that its code names."""
    request.require("tensorflow", distribution.requirements)
    has_servers = "ps" in request.extra_roles
    coordinates = bool(request.words & _COORDINATED)
    serves = starts_a_server(request.words)
    if coordinates and not has_servers:
        raise Error(
            "cannot-distribute",
            "The code uses a `ParameterServerStrategy`, but the job has no parameter server.",
            "Add `--ps 1`.",
        )

    # With a coordinator and no chief, one of the workers would be spent on coordinating.
    distribution.needs_chief = coordinates
    distribution.code_joins_peers = bool(request.words & _MULTI_WORKER)
    distribution.why_plain = _why_plain(request)
    distribution.reads_its_rank = _reads_its_rank(request)
    if coordinates and not serves and request.may_distribute:
        distribution.mode = Mode.COORDINATOR
    if has_servers and not (coordinates or serves):
        distribution.findings.append(
            Finding(
                code="ps-unused",
                message="Nothing in the code uses the parameter servers, so they only repeat the "
                "workers' code.",
                hint="Remove `--ps`, or train with a `ParameterServerStrategy`.",
            )
        )


def starts_a_server(words: set[str]) -> bool:
    """Tell whether the code seems to start a `tf.distribute.Server` itself."""
    return "Server" in words and bool(words & {"join", "target", "ClusterSpec", "cluster_spec"})


def _reads_its_rank(request: JobRequest) -> bool:
    """Tell whether the code could give each worker other rows. Asking for the chief cannot."""
    places = _owners_of(request.trees, _PLACE_OF_A_REPLICA, made_by="replica(")
    return bool(request.words & _SHARDING) or any("replica" in owner for owner in places)


def _why_plain(request: JobRequest) -> str:
    """Say what keeps us from splitting the job's batches, if anything does."""
    if not request.may_distribute:
        return "`--strategy` is none"
    if "ps" in request.extra_roles:
        return "the job has parameter servers"
    if starts_a_server(request.words):
        return "the code starts a `Server`"
    has_strategy = bool(request.words & {*_MULTI_WORKER, "MirroredStrategy"})
    if has_strategy and ("fit" not in request.words or _runs_a_strategy(request.trees)):
        return "the code has its own loop under a strategy"
    return ""


def _runs_a_strategy(trees: list[ast.AST]) -> bool:
    """Tell whether the code calls `strategy.run(...)`, as opposed to `subprocess.run(...)`."""
    owners = _owners_of(trees, _LOOP_METHODS, made_by="Strategy(")
    return any("strategy" in owner.lower() for owner in owners)


def _owners_of(trees: list[ast.AST], attributes: set[str], made_by: str) -> list[str]:
    """Return the expressions that these attributes are read from.

    A variable that is assigned the result of `made_by` is replaced by that call.
    """
    nodes = [node for tree in trees for node in ast.walk(tree)]
    variables = {
        ast.unparse(target)
        for node in nodes
        if isinstance(node, ast.Assign) and made_by in ast.unparse(node.value)
        for target in node.targets
    }
    owners = (
        ast.unparse(node.value)
        for node in nodes
        if isinstance(node, ast.Attribute) and node.attr in attributes
    )
    return [made_by if owner in variables else owner for owner in owners]
