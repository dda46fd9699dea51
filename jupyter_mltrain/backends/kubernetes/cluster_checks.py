"""Tells the doctor whether the cluster has what runs need."""

from __future__ import annotations

from collections.abc import Iterator

from ...config.options import Options
from ...errors import Error
from ...manifests.checks.experiments import INJECTION
from ...manifests.checks.jobs import amount_of
from ...manifests.document import Diagnosis, Document, Severity
from ...records.plans import KubernetesPlan
from ..diagnoses import failed, passed
from .applied import namespace_checks
from .client import rbac
from .client.connection import Cluster, missing_right, reach
from .client.kubeconfig import ClusterError, current_target
from .client.resources import EXPERIMENTS, WORKFLOWS, Object
from .objects.workloads import FALLBACK, KINDS
from .storage import stores

# What runs use where the cluster lacks an API.
_FALLBACKS = {
    **{kind.resource: "Runs use plain Jobs" for kind in KINDS.values() if kind.name != FALLBACK},
    EXPERIMENTS: "Runs use Optuna",
    WORKFLOWS: "Pipelines of cells use the direct engine",
}


def diagnose(options: Options) -> Iterator[Diagnosis]:
    """Check the cluster. Being out of reach is an error only if the options ask for it."""
    is_needed = options.on == "cluster" or bool(options.namespace)
    try:
        target = current_target(options.context, options.namespace)
    except ClusterError as error:
        yield failed(error, Severity.ERROR if is_needed else Severity.NOTE)
        return
    try:
        cluster = reach(target)
        message = f"{cluster.target.server} answers. The namespace is `{cluster.namespace}`."
        yield passed("cluster", message)
        yield from _check_rights_and_apis(cluster)
        yield from _check_quotas(cluster)
        yield _check_store(cluster, options)
    except Error as error:
        yield failed(error, Severity.ERROR if is_needed else Severity.WARNING)


def _check_rights_and_apis(cluster: Cluster) -> Iterator[Diagnosis]:
    """Check that the account may run jobs, and which operators it can use."""
    rights = rbac.Rights(cluster)
    labels = namespace_checks.namespace_labels(cluster)
    katib_refuses = labels is not None and labels.get(INJECTION) != "enabled"
    if missing := rights.missing(rbac.ALWAYS | rbac.EXEC):
        yield failed(missing_right(missing, cluster.namespace))
    else:
        yield passed("rights", "Your account may run jobs there.")
    for resource, fallback in _FALLBACKS.items():
        instead = f"{fallback} instead."
        if not cluster.serves(resource):
            yield passed("engine", f"There is no {resource.kind} API. {instead}")
        elif missing := rights.missing(rbac.to_run(resource)):
            error = missing_right(missing, cluster.namespace)
            yield Diagnosis(Severity.WARNING, error.code, error.message, f"{instead} {error.hint}")
        elif resource is EXPERIMENTS and katib_refuses:
            message = f"Katib refuses this namespace, which lacks the label `{INJECTION}: enabled`."
            hint = f"{instead} Ask an administrator."
            yield Diagnosis(Severity.WARNING, "namespace-unlabelled", message, hint)
        else:
            yield passed(
                "engine", f"The cluster has the {resource.kind} API, and your account may use it."
            )


def _check_quotas(cluster: Cluster) -> Iterator[Diagnosis]:
    quotas = namespace_checks.quotas(cluster)
    if not quotas:
        yield passed("quota", "There is no quota that your account can see.")
    yield from map(_check_quota, quotas)


def _check_quota(quota: Object) -> Diagnosis:
    """Say how much of a quota is in use, with a warning if any of its limits has been reached."""
    root = Document(quota).root
    used = root["status"]["used"]
    limits = list(root["status"]["hard"])
    usage = ", ".join(f"{limit.key} {used[limit.key].text} of {limit.text}" for limit in limits)
    message = f"This much of the quota `{root['metadata']['name'].text}` is in use: {usage}."
    for limit in limits:
        taken = amount_of(used[limit.key]) or 0
        allowed = amount_of(limit) or 0
        if taken >= allowed:
            return Diagnosis(Severity.WARNING, "quota", message, "A job that needs more waits.")
    return passed("quota", message)


def _check_store(cluster: Cluster, options: Options) -> Diagnosis:
    store = options.store
    if not store:
        hint = (
            "A store is a volume claim or an S3 bucket for results. Argo needs one, and results "
            "are safest there. Set `store` in mltrain.toml."
        )
        return Diagnosis(Severity.NOTE, "no-store", "No store is set.", hint)
    plan = KubernetesPlan(engine=FALLBACK, replicas=[], store=store)
    stores.check(cluster, plan, options.node_selector, may_write=True)
    return passed("store", f"The store {store} can be used.")
