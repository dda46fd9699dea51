"""The one table of options, which feeds the magics, the command line, keywords, settings and help.

Each field of `Options` is a row, and each field of `Option` is a column. To add an option, add a
row, and name the columns in which it differs from the others of its scope.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import Error, did_you_mean
from ..runtime import frameworks
from ..runtime.objective import BEST, LAST, MODEL
from . import parsers, search_options

KATIB = "katib"
OPTUNA = "optuna"
ARGO = "argo"
DIRECT = "direct"
LOCAL = "local"
MLFLOW = "mlflow"
# The values of `--on`, each with its class under `backends`. The local one is asked first.
BACKENDS = {LOCAL: "local.backend.LocalBackend", "cluster": "kubernetes.backend.KubernetesBackend"}
# `--engine` names one of two things: what a job runs as, or what drives a search or a pipeline.
WORKLOADS = (LOCAL, "tfjob", "pytorchjob", "trainjob", "job")
ORCHESTRATORS = (KATIB, OPTUNA, ARGO, DIRECT)
ENGINES = (*WORKLOADS, *ORCHESTRATORS)
ALGORITHMS = ("tpe", "random", "grid", "cmaes", "sobol", "bayesian")
MOST_TRIALS = 50_000
OPEN_PORTS = "open-ports"
TEMPORARY_RESULTS = "temporary-results"
NO_GPU = "no-gpu"
RISKS = (OPEN_PORTS, NO_GPU, TEMPORARY_RESULTS)


class Scope(enum.Enum):
    """What an option is about. The value is its heading in the help."""

    JOB = "The job"
    SEARCH = "A search"
    STEP = "A step"
    PIPELINE = "A pipeline"
    CLUSTER = "On a cluster (accepted, and without effect, in a local run)"
    START = "Starting it"


@dataclass(frozen=True)
class Option:
    """One row of the table."""

    name: str
    metavar: str  # empty for a flag
    help: str
    parse: Callable[[Any], Any]
    scope: Scope = Scope.JOB

    # How its value is written.
    repeats: bool = False
    refuses_repeats: bool = False  # its parser gets every value that is typed, and takes only one
    choices: Sequence[str] = ()  # what completes it, if the metavar does not list that
    assigns: bool = False  # it has the form NAME=VALUE, where a magic keeps the value's type
    may_hold_secrets: bool = False  # so no error quotes it

    # Where it can be given. A job takes the common scopes, and a search its own too.
    is_setting: bool = True  # mltrain.toml and MLTRAIN_* can give it a default
    for_script: bool = True  # `mltrain run`
    for_step: bool = True  # `%%step`
    for_pipeline: bool = True  # `%pipeline`
    for_spec: bool = False  # `mltrain apply`; the other options belong in the spec itself
    for_clone: bool = False  # `mltrain clone`

    # Where it goes from there.
    steps_inherit: bool = True  # a pipeline's value is the default of its steps
    conditions_inherit: bool = True  # a step's value holds for its `--when` and `--for-each` too
    is_stored: bool = True  # a run's record keeps it
    affects_result: bool = True  # a step is not reused once it has changed

    @property
    def flag(self) -> str:
        return "--" + self.name.rstrip("_").replace("_", "-")

    @property
    def completions(self) -> list[str]:
        """The words that complete its value."""
        if not self.choices and "|" in self.metavar:
            return self.metavar.split("|")
        return list(self.choices)

    def read(self, value: Any, source: str = "") -> Any:
        """Parse a value. `source` names where it came from, if not from the option itself."""
        try:
            return self.parse(value)
        except ValueError as expected:
            subject = source or f"`{self.flag}`"
            is_sensitive = self.may_hold_secrets or "@" in str(value)  # as in user:password@host
            shown = "that value" if is_sensitive else f"{value!r:.80}"
            message = f"{subject} cannot be {shown}."
            raise Error("bad-option", message, f"It takes {expected}.") from None


def _row(default: Any, metavar: str, parse: Callable[[Any], Any], help: str, **columns: Any) -> Any:
    """Return a field of `Options`. It can be repeated if its default is a list or a dict."""
    row = {"metavar": metavar, "help": help, "parse": parse, **columns}
    if isinstance(default, (list, dict)):
        return dataclasses.field(default_factory=type(default), metadata={**row, "repeats": True})
    return dataclasses.field(default=default, metadata=row)


# Each of these makes a row with the columns that are usual in its scope.
_job = functools.partial(_row, scope=Scope.JOB)
_cluster = functools.partial(_row, scope=Scope.CLUSTER)
_search = functools.partial(_row, scope=Scope.SEARCH, for_pipeline=False, conditions_inherit=False)
_step = functools.partial(
    _row,
    scope=Scope.STEP,
    is_setting=False,
    for_script=False,
    for_pipeline=False,
    is_stored=False,
    affects_result=False,
)
_pipeline = functools.partial(
    _row,
    scope=Scope.PIPELINE,
    is_setting=False,
    for_script=False,
    for_step=False,
    steps_inherit=False,
    affects_result=False,
)
_start = functools.partial(
    _row,
    scope=Scope.START,
    is_setting=False,
    for_step=False,
    steps_inherit=False,
    is_stored=False,
    affects_result=False,
)


# fmt: off
@dataclass(frozen=True)
class Options:
    """The parsed value of every option."""

    workers: int = _job(1, "N", parsers.whole_number(1, 1000),
        "The number of workers. `batch_size` stays the size of the whole batch.",
        conditions_inherit=False)
    ps: int = _job(0, "N", parsers.whole_number(0, 1000),
        "Parameter servers, for code that uses them.",
        conditions_inherit=False)
    chief: bool = _job(False, "", parsers.flag,
        "Add a chief replica. Without one, worker-0 is the chief.",
        conditions_inherit=False)
    evaluator: bool = _job(False, "", parsers.flag,
        "Add an evaluator replica, which runs the code but does not train.",
        conditions_inherit=False)
    gpus: int = _job(0, "N", parsers.gpu_count,
        "GPUs for each replica, except parameter servers. Without it, replicas see none.",
        conditions_inherit=False)
    cpu: float | None = _job(None, "Q", parsers.cores,
        "Cores for each replica, such as 2 or 500m. The default is an equal share.")
    memory: int | None = _job(None, "Q", parsers.memory,
        "Memory for each replica, such as 4Gi. Without `--memory-limit`, it is also the limit.")
    memory_limit: int | None = _job(None, "Q", parsers.memory,
        "Let each replica use up to this much memory.")
    resources: dict[str, dict[str, Any]] = _job({}, "ROLE:K=V,...", parsers.resources,
        "Resources for one role, as in ps:cpu=4,memory=2048M. The keys are `cpu`, `cpu-limit`, "
        "`memory`, `memory-limit` and `gpus`.",
        conditions_inherit=False)
    env: dict[str, str] = _job({}, "NAME=VALUE", parsers.environment,
        "Set an environment variable in the replicas.",
        may_hold_secrets=True, for_spec=True)
    workdir: str | None = _job(None, "PATH", parsers.path,
        "Where the code runs. The default is the current folder, or in a pod an empty one.")
    retries: int = _job(0, "N", parsers.whole_number(0, 100),
        "Restart all replicas after a failure, up to N times. `fit` resumes from its last epoch.",
        affects_result=False)
    timeout: float | None = _job(None, "TIME", parsers.duration,
        "Fail the job after this long, such as 90s or 2h. Waiting for GPUs does not count.",
        affects_result=False)
    stall_after: float = _job(60.0, "TIME", parsers.duration,
        "Report where the code hangs, after this long with no work being done. The default is 1m.",
        affects_result=False)
    strategy: str = _job("auto", "auto|none", parsers.one_of("auto", "none"),
        "`auto` shares Keras's `fit` and your own training loops among the workers. `none` only "
        "tells each process where the others are.")
    batch_norm: str = _job("sync", "sync|per-worker", parsers.one_of("sync", "per-worker"),
        "`sync` normalizes over the whole batch, as one process does. `per-worker` normalizes "
        "each worker's rows by themselves, which is faster.")
    input: str = _job("same", "same|own", parsers.one_of("same", "own"),
        "`same`: the workers share each batch. `own`: each worker reads other rows, and a batch "
        "is theirs together. That is only for Keras on TensorFlow.")
    framework: str | None = _job(None, "|".join(frameworks.CHOICES),
        parsers.one_of(*frameworks.CHOICES),
        "What the replicas are set up for. `none` is plain Python. The default is the one in the "
        "magic's name, or else the one that the code uses.")
    out: list[str] = _job([], "A,B", parsers.identifiers,
        "Bring back only these variables.",
        is_setting=False, for_pipeline=False, conditions_inherit=False)
    require: list[str] = _job([], "CONDITION", parsers.each(parsers.condition),
        'Fail unless this is true when the code ends: "auc > 0.9".',
        is_setting=False, for_pipeline=False, conditions_inherit=False)
    allow: list[str] = _job([], "|".join(RISKS), parsers.each(parsers.one_of(*RISKS)),
        "Accept a risk for which the run would be refused: ports that anyone can connect to, "
        "GPUs that the framework does not see, or results that are lost with one pod.",
        affects_result=False, for_spec=True)
    no_watch: bool = _job(False, "", parsers.flag,
        "Do not watch which files the code opens, which speeds up opening them. `run.data` then "
        "lacks what C libraries read, and a step is reused only with `--cache`.",
        affects_result=False)

    minimize: str | None = _search(None, "METRIC", search_options.objective,
        "The name of the number to minimize: a metric, a variable, or a printed `name=value`.",
        refuses_repeats=True)
    maximize: str | None = _search(None, "METRIC", search_options.objective,
        "Like `--minimize`, where higher is better.",
        refuses_repeats=True)
    param: dict[str, Any] = _search({}, "NAME=SPACE", parsers.spaces,
        "Vary a parameter over a range (`16..20`, `1e-4..0.1:log`, `16..256:16`) or a list "
        "(`adam,sgd`, `{a_list}`). A condition can follow, such as `if optimizer == 'sgd'`.",
        assigns=True, may_hold_secrets=True, is_setting=False)
    start: list[dict[str, Any]] = _search([], "NAME=VALUE,...", search_options.points,
        "Values to try first. The algorithm chooses any that you leave out.",
        assigns=True, may_hold_secrets=True, is_setting=False, is_stored=False)
    trials: int | None = _search(None, "N", parsers.whole_number(1, MOST_TRIALS),
        "The total number of trials. The default is 20, or every combination of a grid.")
    parallel: int | None = _search(None, "N", parsers.whole_number(1, 256),
        "How many trials run at once. The default is 1. It also limits a loop's items and a "
        "pipeline's steps, where the default is 8.",
        for_pipeline=True, steps_inherit=False, affects_result=False)
    algorithm: str | None = _search(None, "NAME", parsers.one_of(*ALGORITHMS),
        "`tpe` (the default), `random`, `grid`, `cmaes`, `sobol` or `bayesian`.",
        choices=ALGORITHMS)
    early_stop: str | None = _search(None, "median|hyperband",
        parsers.one_of("median", "hyperband"),
        "End trials that fall behind the others.")
    score: str | None = _search(None, "model|best|last", parsers.one_of(MODEL, BEST, LAST),
        "Which of a trial's values counts. The default, `model`, is its last, or that of the epoch "
        "whose weights it restores.")
    goal: float | None = _search(None, "X", parsers.number,
        "End once a trial scores this or better.")
    max_failed: int | None = _search(None, "N", parsers.whole_number(1, MOST_TRIALS),
        "Give up once this many trials have failed. The default is to go on.")
    seed: int | None = _search(None, "N", parsers.whole_number(0, 2**31 - 1),
        "Make the search's choice of values repeatable.")
    resume: str | None = _search(None, "RUN", parsers.run_name,
        "Go on from the trials of a search that has ended, until there are `--trials` in all.",
        is_setting=False)

    after: list[str] = _step([], "STEP", parsers.each(parsers.step_name),
        "Wait for this step too, although no variable comes from it.")
    when: str | None = _step(None, "CONDITION", parsers.condition,
        'Skip the step, and those that depend on it, unless this is true: "accuracy > 0.9".')
    for_each: tuple[str, Any] | None = _step(None, "ITEM=LIST", parsers.loop,
        "Run the step for each item. What it assigns is gathered in lists.",
        assigns=True)
    cache: bool = _step(False, "", parsers.flag,
        "Reuse the step, although it reads what cannot be watched, such as a database.",
        for_pipeline=True, steps_inherit=False)
    no_cache: bool = _step(False, "", parsers.flag,
        "Run the step, or every step of the pipeline, although nothing has changed.",
        is_setting=True, for_pipeline=True, steps_inherit=False, is_stored=True)

    until: list[str] = _pipeline([], "STEP", parsers.each(parsers.step_name),
        "Run only this step, and those that it depends on.")
    forget: list[str] = _pipeline([], "STEP", parsers.each(parsers.step_name),
        "Remove a step that the notebook has declared, and run nothing.",
        is_stored=False)

    namespace: str | None = _cluster(None, "NAME", parsers.namespace,
        "The namespace. The default is that of the kubeconfig's context, or of this pod.",
        for_spec=True)
    context: str | None = _cluster(None, "NAME", parsers.text, "The kubeconfig's context.",
        for_spec=True)
    image: str | None = _cluster(None, "IMAGE", parsers.image,
        "The container image. The default is this pod's, or the framework's own at this version.",
        for_spec=True)
    pip: list[str] = _cluster([], "PACKAGE", parsers.each(parsers.requirement),
        "Install a package in the pods first. `auto` stands for the notebook's versions of what "
        "the code imports and the image lacks, and is implied unless you name an image.")
    include: list[str] = _cluster([], "PATH", parsers.each(parsers.existing("a path", Path.exists)),
        "Send a file or a folder with the code.")
    volume: list[str] = _cluster([], "CLAIM[/SUB]:/PATH", parsers.each(parsers.volume),
        "Mount a persistent volume claim, or a folder of it.")
    secret: list[str] = _cluster([], "NAME[:/PATH]", parsers.each(parsers.secret),
        "Give the replicas a Secret's keys as environment variables, or as files at a path.")
    pull_secret: list[str] = _cluster([], "NAME", parsers.each(parsers.object_name),
        "A Secret for pulling the image.")
    service_account: str | None = _cluster(None, "NAME", parsers.object_name,
        "The service account that the pods run as.")
    store: str | None = _cluster(None, "URL", parsers.store,
        "Where large inputs and all results wait: pvc://CLAIM[/FOLDER] or s3://BUCKET[/PREFIX].")
    results_size: int | None = _cluster(None, "Q", parsers.memory,
        "Without `--store`, the size of the volume for the run's results. The default is 10Gi.")
    cpu_limit: float | None = _cluster(None, "Q", parsers.cores,
        "Let each replica use up to this many cores. The default is `--cpu`.")
    gpu_resource: str | None = _cluster(None, "NAME", parsers.extended_resource,
        "What `--gpus` asks the cluster for, such as nvidia.com/mig-1g.10gb or amd.com/gpu. The "
        "default is nvidia.com/gpu.")
    shm: int | None = _cluster(None, "Q", parsers.memory,
        "The size of /dev/shm. The default is 2Gi.")
    node_selector: dict[str, str] = _cluster({}, "LABEL=VALUE", parsers.labels,
        "Run only on nodes with this label.")
    toleration: list[str] = _cluster([], "KEY[=VALUE][:EFFECT]", parsers.each(parsers.toleration),
        "Run on nodes with this taint too. `--gpus` adds the one for GPUs.")
    queue: str | None = _cluster(None, "NAME", parsers.object_name, "Wait in this Kueue queue.",
        conditions_inherit=False, affects_result=False)
    start_timeout: float | None = _cluster(None, "TIME", parsers.duration,
        "Give up if the pods cannot all start in this long, outside a queue. The default is 30m.",
        affects_result=False)
    keep_warm: float | None = _cluster(None, "TIME", parsers.duration,
        "Keep a job's pods for this long after it ends, so that the next run starts at once.")
    restart_policy: str | None = _cluster(None, "Never|OnFailure",
        parsers.one_of("Never", "OnFailure"),
        "For a TFJob or a PyTorchJob. The default is OnFailure with `--retries`, or else Never.",
        affects_result=False)
    mesh: bool = _cluster(False, "", parsers.flag,
        "Let a service mesh add its sidecar to the pods.")
    pod_template: str | None = _cluster(None, "FILE", parsers.existing("a file", Path.is_file),
        "A YAML or JSON file with a Pod or a PodTemplateSpec, which is merged into every pod.")

    on: str = _row(LOCAL, "|".join([*BACKENDS, "PROFILE"]), parsers.text,
        "Where to run: here, on Kubernetes, or as a profile of mltrain.toml says.",
        scope=Scope.START, choices=tuple(BACKENDS), for_spec=True)
    engine: str | None = _row(None, "NAME", parsers.one_of(*ENGINES),
        "What runs it on a cluster. A job takes `tfjob`, `pytorchjob`, `trainjob` or `job`, a "
        "search also `katib` or `optuna`, and a pipeline or a schedule `argo` or `direct`. The "
        "default depends on what the cluster has.",
        scope=Scope.START, choices=ENGINES, for_spec=True, conditions_inherit=False,
        affects_result=False)
    set: dict[str, Any] = _start({}, "NAME=VALUE", parsers.assignments,
        "Change a parameter: a plain value that the code reads, or a field of a config, as in "
        "cfg.lr=0.01.",
        assigns=True, may_hold_secrets=True, for_step=True, for_spec=True, for_clone=True,
        conditions_inherit=False)
    description: str | None = _start(None, "TEXT", parsers.text, "A note to keep with the run.",
        is_setting=True, for_spec=True, for_clone=True)
    tag: list[str] = _start([], "WORD", parsers.each(parsers.tag),
        "Mark the run with a word to find it by. `mltrain clean` spares tagged runs.",
        is_setting=True, for_spec=True, for_clone=True)
    track: str | None = _start(None, "mlflow|none", parsers.one_of(MLFLOW, "none"),
        "Record the run in MLflow, whose usual settings choose the server and the experiment.",
        is_setting=True)
    notify: list[str] = _start([], "URL", parsers.each(parsers.url),
        "Send an alert to this Apprise URL when the run ends, or a schedule is missed.",
        is_setting=True, may_hold_secrets=True)
    schedule: str | None = _start(None, "CRON", parsers.text,
        'Start a run at these times, and none now, as in `"0 2 * * *"` or `@daily`.',
        for_clone=True)
    timezone: str | None = _start(None, "ZONE", parsers.time_zone,
        "The time zone of `--schedule`, such as Europe/Paris. The default is this machine's.",
        is_setting=True, for_clone=True)
    detach: bool = _start(False, "", parsers.flag, "Start the run and do not wait for it.",
        for_spec=True, for_clone=True)
    dry_run: bool = _start(False, "", parsers.flag, "Print the plan as YAML and start nothing.",
        for_spec=True)
    as_: str | None = _start(None, "VARIABLE", parsers.identifier,
        "Put the `Run` in this variable of the notebook.",
        for_script=False, for_spec=True)

    @property
    def is_local(self) -> bool:
        """Whether the replicas have this machine's packages and files."""
        return self.on == LOCAL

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


def _names_in(scope: Scope) -> list[str]:
    return [name for name, option in OPTIONS.items() if option.scope is scope]


SEARCH_OPTIONS = _names_in(Scope.SEARCH)
STEP_OPTIONS = _names_in(Scope.STEP)
PIPELINE_OPTIONS = _names_in(Scope.PIPELINE)
COMMON_SCOPES = (Scope.JOB, Scope.CLUSTER, Scope.START)


def read_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Parse the options that were given by their Python names. None stands for not given."""
    unknown = [name for name in given if name not in OPTIONS]
    if unknown:
        suggestion = did_you_mean(unknown[0], OPTIONS)
        hint = f"{suggestion}`help(mlt.tfjob)` and `%%tfjob?` list the options."
        raise Error("unknown-option", f"There is no option `{unknown[0]}`.", hint)
    return {name: OPTIONS[name].read(value) for name, value in given.items() if value is not None}


def reference(*own_scopes: Scope) -> str:
    """Return the options of these scopes and of the common ones as plain text, for `%%tfjob?`."""
    lines = []
    for scope in (*own_scopes, *COMMON_SCOPES):
        lines += ["", f"{scope.value}:"]
        for name in _names_in(scope):
            option = OPTIONS[name]
            note = " Can be repeated." if option.repeats else ""
            lines.append(f"  {option.flag} {option.metavar}".rstrip())
            lines.append(f"      {option.help}{note}")
    return "\n".join(lines)
