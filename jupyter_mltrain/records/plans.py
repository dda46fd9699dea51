"""Every plan that a run can have: what is to be started, as data that holds no credentials.

The class of a plan says where it runs, and whether it has steps:

    LocalPlan         a job on this machine
    KubernetesPlan    a job on a cluster, or a Workflow that something else made
    PipelinePlan      steps that the recorder starts, each with a plan of its own
    ArgoPlan          steps that Argo starts; it is also a KubernetesPlan

What else a run is, it can be in either place, so each of these is a field:

    search            a search, whose trials each have the rest of the plan
    trial             one trial of a search
    applied           a user's own spec
    foreign           an object on a cluster that we follow, and do not run

The stored keys are part of the format of a run's folder.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from ..config.cron import Cron
from ..config.options import ARGO, LOCAL, OPTIONS, Options, Scope
from ..config.search import Search
from ..manifests.collector import Collector
from ..runtime.job_config import JobConfig, Mode, ReplicaPlan
from ..runtime.objective import Objective
from ..runtime.serialization import INLINE, OMIT_DEFAULT, stored_as, to_json
from ..runtime.spaces import Point

# A snapshot needs a chief. This one stands in where no replica runs, or none is known.
PLACEHOLDER_REPLICA = ReplicaPlan("worker-0", "worker", 0)


def job_config(options: Options, framework: str, mode: Mode, *, is_local: bool) -> JobConfig:
    """Fill a job's configuration from the options that have the names of its fields."""
    values: dict[str, Any] = {"framework": framework, "mode": mode}
    for name in {part.name for part in fields(JobConfig)} - values.keys():
        is_ignored = is_local and OPTIONS[name].scope is Scope.CLUSTER
        value = getattr(options, name)
        if value is not None and not is_ignored:
            values[name] = value
    return JobConfig(**values)


@dataclass(frozen=True)
class TrialPlan:
    """What makes a job one trial of a search."""

    search_name: str = field(metadata=stored_as("search"))
    key: str
    point: Point
    objective: Objective


@dataclass(frozen=True)
class ForeignObject:
    """An object on a cluster in which nothing of ours runs."""

    name: str
    uid: str  # another object may take the name


@dataclass(frozen=True)
class SubmarineRequest:
    """What Submarine's routes say about a run that was made from one of its specs."""

    id: str
    form: str  # which of its two specs
    spec: Any  # as it was written, with its credentials masked


@dataclass(frozen=True)
class Target:
    """Where a run went, so that a process with other settings finds the same place."""

    kubeconfig: str | None = None  # None inside a pod
    context: str | None = None
    namespace: str | None = None
    server: str | None = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What every plan has. It does not depend on the name of its run."""

    engine: str  # as `--engine` spells it: the workload of a job, or the orchestrator of steps
    replicas: list[ReplicaPlan]  # the first is the chief
    config: JobConfig = field(default=JobConfig(), metadata=INLINE)
    search: Search | None = None
    trial: TrialPlan | None = field(default=None, metadata=OMIT_DEFAULT)
    foreign: ForeignObject | None = None
    applied: str | None = None  # the kind of the spec that we applied
    collector: Collector | None = None  # where the metrics of a spec's trials are
    submarine: SubmarineRequest | None = field(default=None, metadata=OMIT_DEFAULT)

    @staticmethod
    def class_for(stored: dict[str, Any]) -> type[Plan]:
        """Return the class of a stored plan. An engine that is not named here is a cluster's."""
        if "steps" in stored:
            return ArgoPlan if stored.get("engine") == ARGO else PipelinePlan
        return LocalPlan if stored.get("engine") == LOCAL else KubernetesPlan

    @classmethod
    def of(cls, plan: Plan) -> Self:
        """Return a plan that is known to be of this class, as that class."""
        if not isinstance(plan, cls):
            raise TypeError(f"expected {cls.__name__}, found {type(plan).__name__}")
        return plan

    @property
    def chief(self) -> ReplicaPlan:
        return self.replicas[0]

    @property
    def counts(self) -> dict[str, int]:
        """The number of replicas of each role, with the chief's role first."""
        return {replica.role: replica.index + 1 for replica in self.replicas}

    @property
    def gpus(self) -> int:
        """The number of GPUs of all replicas together."""
        return sum(replica.gpus for replica in self.replicas)

    def outline(self) -> dict[str, Any]:
        """Return where the job runs and how its replicas work together, as plain data."""
        config = self.config
        shown = {"engine": self.engine, "framework": config.framework, "mode": config.mode.value}
        if config.mode is Mode.DATA_PARALLEL:
            shown["batch_norm"] = config.batch_norm
            shown["input"] = config.input
            shown["split"] = "chosen on the first batch"
        return shown

    def for_trial(self, search_name: str, key: str, point: Point) -> Self:
        """Return the plan of one trial of this search."""
        assert self.search
        trial = TrialPlan(search_name, key, point, self.search.objective)
        return replace(self, search=None, trial=trial)

    def standalone(self) -> Self:
        """Return the plan without what ties it to a search or a pipeline that it is part of."""
        return replace(self, trial=None)

    def transformed(self, change: Callable[[Plan], Plan]) -> Plan:
        """Return the plan with a change made to it and to the plans of all its steps."""
        return change(self)


@dataclass(frozen=True, kw_only=True)
class LocalPlan(Plan):
    """A job or a search on this machine."""

    engine: str = LOCAL
    workdir: str
    python: str
    import_path: list[str]
    warm_idle: float | None  # how long the warm server waits for work; None uses no such server
    preload: list[str] = field(default_factory=list)  # the modules that the warm server imports

    @staticmethod
    def migrate(stored: dict[str, Any]) -> dict[str, Any]:
        """Name the framework of a job that was stored when TensorFlow was the only one."""
        return {"framework": "tensorflow"} | stored

    def for_dry_run(self) -> dict[str, Any]:
        """Return what `--dry-run` prints of the plan."""
        shown = {
            **self.outline(),
            "replicas": self.replicas,
            "retries": self.config.retries,
            "timeout": self.config.timeout,
            "workdir": self.workdir,
            "python": self.python,
            "warm_idle": self.warm_idle,
        }
        if self.search:
            shown["search"] = self.search
        return {key: to_json(value) for key, value in shown.items()}


@dataclass(frozen=True, kw_only=True)
class KubernetesPlan(Plan):
    """A job or a search on a cluster. Its `engine` is the kind of its workload."""

    target: Target = Target()
    fallback: str | None = None  # the workload to use if no operator is behind this one's API
    patches_runtime: bool = False  # a TrainJob does from Trainer 2.2 on
    templates: dict[str, dict[str, Any]] = field(default_factory=dict)  # of the pods, by role
    restart_policy: str | None = None
    queue: str | None = None
    workdir: str | None = None
    moved_from: str = ""  # the folder that the run was started in
    store: str | None = None
    claim_bytes: int | None = None  # with no store: room for the results, if claims can be had
    has_aws_identity: bool = False  # its pods have credentials for S3, so ours stay here
    has_policy: bool = False  # whether it gets a network policy
    # What the namespace admits for pods that train nothing, such as the file server.
    small_pod: dict[str, Any] = field(default_factory=dict)
    has_start_timer: bool = False  # the cluster itself ends pods with GPUs that cannot start
    has_one_job: bool = False  # as an Indexed Job, all its roles are in one
    event_folder: str | None = None  # where a spec's code writes TensorBoard events
    # Only a trial or a step has these.
    workload: str | None = None  # the name of its workload
    # A trial's point, as its pods are told it.
    point_arguments: str = field(default="", metadata=stored_as("point_words"))
    # The name under which the store has a step that Argo runs.
    name_in_store: str | None = field(default=None, metadata=stored_as("stored_as"))

    @property
    def uses_s3(self) -> bool:
        return bool(self.store and self.store.startswith("s3://"))

    @property
    def shared_claim(self) -> tuple[str, str] | None:
        """The store's claim and the folder in it, unless the store is S3 or there is none."""
        if not self.store or self.uses_s3:
            return None
        claim, _, folder = self.store.removeprefix("pvc://").partition("/")
        return claim, folder.strip("/") or "mltrain"

    def standalone(self) -> Self:
        return replace(self, trial=None, workload=None, point_arguments="", name_in_store=None)


@dataclass(frozen=True)
class Work:
    """What the record of a step's run is made from."""

    kind: str
    options: dict[str, Any]
    parameters: dict[str, Any]
    plan: Plan


@dataclass(frozen=True)
class StepPlan:
    """One step of a pipeline."""

    key: str  # its run's name is the pipeline's, a dash and this
    title: str
    after: list[str]  # the keys of all the steps that it waits for
    explicit_after: list[str] = field(metadata=stored_as("told_after"))  # named by `--after`
    reads: list[str]
    assigns: list[str]
    work: Work
    # The small job that works out its `--when` and its `--for-each`.
    condition: Work | None = field(default=None, metadata=stored_as("gate"))
    when: str | None = None
    item: str | None = None  # the variable of `--for-each`
    at_once: int | None = None  # how many of its items run at a time
    caches: bool = True
    is_vouched_for: bool = False  # by `--cache`: it is reused although it is in doubt
    consults: list[str] = field(default_factory=list)  # the models that it does not train
    points: list[Point] = field(default_factory=list)  # of a search that Argo fans out
    optional: list[str] = field(default_factory=list)  # those of `after` that may be skipped
    # By name, the either/or steps that assign it. At least one of them has to succeed.
    joins: dict[str, list[str]] = field(default_factory=dict)
    carries: list[str] = field(default_factory=list)  # what each item takes from the one before it
    definitions: list[str] = field(default_factory=list)  # its imports, functions and classes

    @property
    def condition_key(self) -> str:
        return f"{self.key}-if"

    def works(self) -> Iterator[tuple[str, Work]]:
        """Yield the condition's work and the step's own, each with the key of its bundle."""
        if self.condition:
            yield self.condition_key, self.condition
        yield self.key, self.work

    def with_works(self, change: Callable[[str, Work], Work]) -> StepPlan:
        """Return the step with each of `works` replaced by what `change` makes of it."""
        condition = change(self.condition_key, self.condition) if self.condition else None
        return replace(self, condition=condition, work=change(self.key, self.work))


@dataclass(frozen=True, kw_only=True)
class PipelinePlan(Plan):
    """A pipeline. Its `engine` is "local", or "direct" if any step runs on a cluster."""

    replicas: list[ReplicaPlan] = field(default_factory=lambda: [PLACEHOLDER_REPLICA])
    steps: list[StepPlan]  # each comes after those that it waits for
    at_once: int  # how many steps run at a time

    def transformed(self, change: Callable[[Plan], Plan]) -> Plan:
        def change_work(key: str, work: Work) -> Work:
            return replace(work, plan=change(work.plan))

        return change(replace(self, steps=[step.with_works(change_work) for step in self.steps]))


@dataclass(frozen=True, kw_only=True)
class ArgoPlan(PipelinePlan, KubernetesPlan):
    """A pipeline or a schedule that Argo runs as a Workflow."""

    engine: str = ARGO
    cron: Cron | None = None
    is_forced: bool = False  # the recorder may not take over if Argo does not react
    account: str | None = None  # the service account of its pods
    # What the namespace demands of Argo's own containers, as a pod spec with one.
    executor: dict[str, Any] = field(default_factory=dict)
    # A run that a schedule has started uses the schedule's objects, and a Workflow of its own.
    owner: str | None = None
    workflow: str | None = None
