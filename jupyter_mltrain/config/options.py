"""The one table of options. It feeds the magic, the command line, keywords, settings and help."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import Error, did_you_mean
from ..runtime import frameworks
from . import parsers

KATIB, OPTUNA = "katib", "optuna"
ARGO, DIRECT = "argo", "direct"
LOCAL = "local"
# `--engine` names one of two things: what a job runs as, or what drives a search or a pipeline.
WORKLOADS = (LOCAL, "tfjob", "pytorchjob", "trainjob", "job")
ORCHESTRATORS = (KATIB, OPTUNA, ARGO, DIRECT)
ENGINES = (*WORKLOADS, *ORCHESTRATORS)
ALGORITHMS = ("tpe", "random", "grid", "cmaes", "sobol", "bayesian")
MOST_TRIALS = 50_000


class Scope(enum.Enum):
    JOB = "The job"
    SEARCH = "A search"
    STEP = "A step"
    PIPELINE = "A pipeline"
    CLUSTER = "On a cluster (accepted, and without effect, in a local run)"
    START = "Starting it"


@dataclass(frozen=True)
class Option:
    name: str
    metavar: str  # empty for a flag
    help: str
    parse: Callable[[Any], Any]
    scope: Scope = Scope.JOB
    repeats: bool = False
    is_setting: bool = True  # whether mltrain.toml and MLTRAIN_* can give it a default

    @property
    def flag(self) -> str:
        return "--" + self.name.rstrip("_").replace("_", "-")

    def read(self, value: Any, source: str = "") -> Any:
        """`source` names where the value came from, if not from the option itself."""
        try:
            return self.parse(value)
        except ValueError as expected:
            # These may hold credentials, which must not be echoed.
            shown = (
                "that value"
                if self.name in ("env", "set", "param") or "@" in str(value)
                else f"{value!r:.80}"
            )
            raise Error(
                "bad-option",
                f"{source or f'`{self.flag}`'} cannot be {shown}.",
                f"It takes {expected}.",
            ) from None


def _option(default: Any, metavar: str, parse: Callable[[Any], Any], help: str, **more: Any) -> Any:
    row = {"metavar": metavar, "help": help, "parse": parse, **more}
    if isinstance(default, (list, dict)):
        return dataclasses.field(default_factory=type(default), metadata={**row, "repeats": True})
    return dataclasses.field(default=default, metadata=row)


def _cluster(default: Any, metavar: str, parse: Callable[[Any], Any], help: str) -> Any:
    return _option(default, metavar, parse, help, scope=Scope.CLUSTER)


def _search(default: Any, metavar: str, parse: Callable[[Any], Any], help: str) -> Any:
    return _option(default, metavar, parse, help, scope=Scope.SEARCH, is_setting=False)


def _step(default: Any, metavar: str, parse: Callable[[Any], Any], help: str) -> Any:
    return _option(default, metavar, parse, help, scope=Scope.STEP, is_setting=False)


def _pipeline(default: Any, metavar: str, parse: Callable[[Any], Any], help: str) -> Any:
    return _option(default, metavar, parse, help, scope=Scope.PIPELINE, is_setting=False)


def _start(default: Any, metavar: str, parse: Callable[[Any], Any], help: str) -> Any:
    return _option(default, metavar, parse, help, scope=Scope.START, is_setting=False)


# fmt: off
@dataclass(frozen=True)
class Options:
    workers: int = _option(1, "N", parsers.whole_number(1, 1000),
        "Worker replicas. `batch_size` stays the size of the whole batch.")
    ps: int = _option(0, "N", parsers.whole_number(0, 1000),
        "Parameter servers, for code that uses them.")
    chief: bool = _option(False, "", parsers.flag,
        "Add a chief replica. Without one, worker-0 is the chief.")
    evaluator: bool = _option(False, "", parsers.flag,
        "Add an evaluator replica, which runs the code but does not train.")
    gpus: int = _option(0, "N", parsers.gpu_count,
        "GPUs for each replica, except parameter servers. Without it, replicas see none.")
    cpu: float | None = _option(None, "Q", parsers.cores,
        "Cores for each replica, such as 2 or 500m. The default is an equal share.")
    memory: int | None = _option(None, "Q", parsers.memory,
        "Memory for each replica, such as 4Gi. It is the limit too, unless the next is given.")
    memory_limit: int | None = _option(None, "Q", parsers.memory,
        "Let each replica use up to this much memory.")
    resources: dict[str, dict[str, Any]] = _option({}, "ROLE:K=V,...", parsers.resources,
        "`cpu`, `memory`, their `-limit`s and `gpus` for one role, as in ps:cpu=4,memory=2048M.")
    env: dict[str, str] = _option({}, "NAME=VALUE", parsers.environment,
        "Set an environment variable in the replicas.")
    workdir: str | None = _option(None, "PATH", parsers.path,
        "Where the code runs. The default is the current folder, or in a pod an empty one.")
    retries: int = _option(0, "N", parsers.whole_number(0, 100),
        "Restart all replicas after a failure, up to N times. `fit` resumes from its last epoch.")
    timeout: float | None = _option(None, "TIME", parsers.duration,
        "Fail the job after this long, such as 90s or 2h. Waiting for GPUs does not count.")
    strategy: str = _option("auto", "auto|none", parsers.one_of("auto", "none"),
        "`auto` distributes Keras's `fit`. `none` only sets TF_CONFIG.")
    framework: str | None = _option(None, "|".join(frameworks.CHOICES),
        parsers.one_of(*frameworks.CHOICES),
        "What the replicas are set up for. `none` is plain Python. The default is the one in the "
        "magic's name, or else the one that the code uses.")
    out: list[str] = _option([], "A,B", parsers.identifiers,
        "Bring back only these variables.", is_setting=False)

    minimize: str | None = _search(None, "METRIC", parsers.text,
        "The objective: a Keras metric, an `mlt.log` value, a variable, or a printed `name=value`.")
    maximize: str | None = _search(None, "METRIC", parsers.text,
        "The same, where higher is better.")
    param: dict[str, Any] = _search({}, "NAME=SPACE", parsers.spaces,
        "Vary a parameter: 16..20, 0.0..0.5, either with `:log` or `:STEP`; adam,sgd; or {a_list}.")
    trials: int | None = _search(None, "N", parsers.whole_number(1, MOST_TRIALS),
        "How many in all. The default is 20, or every point of a grid.")
    parallel: int | None = _search(None, "N", parsers.whole_number(1, 256),
        "How many at a time. The default is 1. It also limits the items of a step, and the steps "
        "of a pipeline, where the default is 8.")
    algorithm: str | None = _search(None, "NAME", parsers.one_of(*ALGORITHMS),
        "`tpe` (the default), `random`, `grid`, `cmaes`, `sobol` or `bayesian`.")
    early_stop: str | None = _search(None, "median|hyperband",
        parsers.one_of("median", "hyperband"),
        "End trials that fall behind the others.")
    score: str | None = _search(None, "best|last", parsers.one_of("best", "last"),
        "Which of a trial's values counts. The default is its best.")
    goal: float | None = _search(None, "X", parsers.number,
        "End once a trial scores this or better.")
    max_failed: int | None = _search(None, "N", parsers.whole_number(1, MOST_TRIALS),
        "Fail once this many trials have. The default is to go on.")
    seed: int | None = _search(None, "N", parsers.whole_number(0, 2**31 - 1),
        "Makes the choice of points repeatable.")
    resume: str | None = _search(None, "RUN", parsers.run_name,
        "Go on from the trials of a search that has ended, until there are `--trials` in all.")

    after: list[str] = _step([], "STEP", parsers.each(parsers.step_name),
        "Wait for this step too, although no variable comes from it.")
    when: str | None = _step(None, "CONDITION", parsers.condition,
        'Skip the step, and those that depend on it, unless this is true: "accuracy > 0.9".')
    for_each: tuple[str, Any] | None = _step(None, "ITEM=LIST", parsers.loop,
        "Run the step for each item. What it assigns is gathered in lists.")
    no_cache: bool = _step(False, "", parsers.flag,
        "Run the step, or every step of the pipeline, although nothing has changed.")

    until: list[str] = _pipeline([], "STEP", parsers.each(parsers.step_name),
        "Run only this step, and those that it depends on.")
    forget: list[str] = _pipeline([], "STEP", parsers.each(parsers.step_name),
        "Remove a step that the notebook has declared, and run nothing.")

    namespace: str | None = _cluster(None, "NAME", parsers.namespace,
        "The namespace. The default is that of the kubeconfig's context, or of this pod.")
    context: str | None = _cluster(None, "NAME", parsers.text, "The kubeconfig's context.")
    image: str | None = _cluster(None, "IMAGE", parsers.image,
        "The container image. The default is this pod's, or the framework's own at this version.")
    pip: list[str] = _cluster([], "PACKAGE", parsers.each(parsers.requirement),
        "Install a package in the pods first.")
    include: list[str] = _cluster([], "PATH", parsers.each(parsers.existing("a path", Path.exists)),
        "Send a file or a folder with the code.")
    volume: list[str] = _cluster([], "CLAIM[/SUB]:/PATH", parsers.each(parsers.volume),
        "Mount a claim, or a folder of it.")
    secret: list[str] = _cluster([], "NAME[:/PATH]", parsers.each(parsers.secret),
        "Give the replicas a Secret's keys as environment variables, or as files at a path.")
    pull_secret: list[str] = _cluster([], "NAME", parsers.each(parsers.object_name),
        "A Secret for pulling the image.")
    service_account: str | None = _cluster(None, "NAME", parsers.object_name, "The pods' account.")
    store: str | None = _cluster(None, "URL", parsers.store,
        "Where large inputs and all results wait: pvc://CLAIM[/FOLDER] or s3://BUCKET[/PREFIX].")
    results_size: int | None = _cluster(None, "Q", parsers.memory,
        "With no store, the room for results on the run's own claim. The default is 10Gi.")
    cpu_limit: float | None = _cluster(None, "Q", parsers.cores,
        "Let each replica use up to this many cores. The default is `--cpu`.")
    shm: int | None = _cluster(None, "Q", parsers.memory,
        "The size of /dev/shm. The default is 2Gi.")
    node_selector: dict[str, str] = _cluster({}, "LABEL=VALUE", parsers.labels,
        "Run only on nodes with this label.")
    toleration: list[str] = _cluster([], "KEY[=VALUE][:EFFECT]", parsers.each(parsers.toleration),
        "Tolerate a taint. That of nvidia.com/gpu is tolerated with `--gpus`.")
    queue: str | None = _cluster(None, "NAME", parsers.object_name, "Wait in this Kueue queue.")
    start_timeout: float | None = _cluster(None, "TIME", parsers.duration,
        "Give up if the pods cannot all start in this long, outside a queue. The default is 30m.")
    keep_warm: float | None = _option(None, "TIME", parsers.duration,
        "Keep a job's pods for this long after it ends, so that the next run starts at once.",
        scope=Scope.CLUSTER, is_setting=False)
    restart_policy: str | None = _cluster(None, "Never|OnFailure",
        parsers.one_of("Never", "OnFailure"),
        "For a TFJob or a PyTorchJob. The default is OnFailure with `--retries`, or else Never.")
    mesh: bool = _cluster(False, "", parsers.flag,
        "Let a service mesh add its sidecar to the pods.")
    pod_template: str | None = _cluster(None, "FILE", parsers.existing("a file", Path.is_file),
        "A PodTemplateSpec to merge over ours.")

    on: str = _option("local", "local|cluster|PROFILE", parsers.text,
        "Where to run: here, on Kubernetes, or as a profile of mltrain.toml says.",
        scope=Scope.START)
    engine: str | None = _option(None, "NAME", parsers.one_of(*ENGINES),
        "Force an engine: `tfjob`, `pytorchjob`, `trainjob` or `job`; for a search also `katib` or "
        "`optuna`; for a pipeline or a schedule `argo` or `direct`. The default is the first that "
        "the cluster has.", scope=Scope.START)
    set: dict[str, Any] = _start({}, "NAME=VALUE", parsers.assignments,
        "Change a parameter: a plain value that the code reads or assigns at its top level.")
    description: str | None = _start(None, "TEXT", parsers.text, "A note to keep with the run.")
    schedule: str | None = _start(None, "CRON", parsers.text,
        'Start a run at these times, and none now: "0 2 * * *", or @daily.')
    timezone: str | None = _option(None, "ZONE", parsers.time_zone,
        "That of `--schedule`, such as Europe/Paris. The default is this machine's.",
        scope=Scope.START)
    detach: bool = _start(False, "", parsers.flag, "Start the run and do not wait for it.")
    dry_run: bool = _start(False, "", parsers.flag, "Print the plan as YAML and start nothing.")
    as_: str | None = _start(None, "VARIABLE", parsers.identifier,
        "Put the `Run` in this variable of the notebook.")

    @property
    def workload(self) -> str | None:
        """The kind of workload that `--engine` forces, if it names one."""
        return self.engine if self.engine in WORKLOADS else None

    @property
    def orchestrator(self) -> str | None:
        """What `--engine` forces to drive a search, a pipeline or a schedule, if it names that."""
        return self.engine if self.engine in ORCHESTRATORS else None
# fmt: on


OPTIONS = {
    field.name: Option(field.name, **field.metadata) for field in dataclasses.fields(Options)
}


SEARCH_OPTIONS, STEP_OPTIONS, PIPELINE_OPTIONS, START_OPTIONS = (
    [name for name, option in OPTIONS.items() if option.scope is scope]
    for scope in (Scope.SEARCH, Scope.STEP, Scope.PIPELINE, Scope.START)
)
WORDS = {  # that complete an option
    **{o.flag: o.metavar.split("|") for o in OPTIONS.values() if "|" in o.metavar},
    "--on": ["local", "cluster"],
    "--engine": list(ENGINES),
    "--algorithm": list(ALGORITHMS),
}
SPEC_OPTIONS = [  # the rest is in the spec itself
    *("on", "namespace", "context", "engine", "set", "env", "image"),
    *("description", "detach", "dry_run", "as_"),
]
COMMON_SCOPES = (Scope.JOB, Scope.CLUSTER, Scope.START)


def read_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the options that were given by their Python names. None stands for not given."""
    for name in given.keys() - OPTIONS.keys():
        raise Error(
            "unknown-option",
            f"There is no option `{name}`.",
            f"{did_you_mean(name, OPTIONS)}`help(mlt.tfjob)` and `%%tfjob?` list the options.",
        )
    return {name: OPTIONS[name].read(value) for name, value in given.items() if value is not None}


def reference(*own: Scope) -> str:
    """The table as plain text, for `%%tfjob?`."""
    lines = []
    for scope in (*own, *COMMON_SCOPES):
        lines += ["", f"{scope.value}:"]
        for option in OPTIONS.values():
            if option.scope is scope:
                again = " Can be repeated." if option.repeats else ""
                lines += [
                    f"  {option.flag} {option.metavar}".rstrip(),
                    f"      {option.help}{again}",
                ]
    return "\n".join(lines)
