"""Tells the doctor whether the cluster has what runs need."""

from __future__ import annotations

from collections.abc import Iterator

from ...config.options import Options
from ...errors import Error
from ...manifests.checks.experiments import INJECTION
from ...manifests.checks.jobs import amount_of
from ...manifests.document import Diagnosis, Document, Severity
from ...records.plans import (
    KubernetesPlan,
)
from ..diagnoses import failed, passed
from .applied import namespace_checks
from .client import connection, rbac
from .client.kubeconfig import ClusterError, current_target
from .client.resources import EXPERIMENTS, WORKFLOWS
from .objects.workloads import FALLBACK, KINDS
from .storage import stores

_FALLBACKS = {
    **{kind.resource: "plain Jobs" for kind in KINDS.values() if kind.name != FALLBACK},
    EXPERIMENTS: "Optuna",
    WORKFLOWS: "the direct engine, for pipelines of cells",
}


def diagnose(options: Options) -> Iterator[Diagnosis]:
    is_needed = options.on == "cluster" or options.namespace
    try:
        target = current_target(options.context, options.namespace)
    except ClusterError as error:
        yield failed(error, Severity.ERROR if is_needed else Severity.NOTE)
        return
    try:
        cluster = connection.reach(target)
        yield passed(
            "cluster", f"{cluster.target.server} answers. The namespace is `{cluster.namespace}`."
        )
        yield from _of_rights_and_engines(cluster)
        yield from _of_quotas(cluster)
        yield _of_store(cluster, options.store)
    except Error as error:
        yield failed(error, Severity.ERROR if is_needed else Severity.WARNING)


def _of_rights_and_engines(cluster: connection.Cluster) -> Iterator[Diagnosis]:
    account, labels = rbac.Rights(cluster), namespace_checks.namespace_labels(cluster)
    if missing := account.missing(rbac.ALWAYS | rbac.EXEC):
        yield failed(connection.missing_right(missing, cluster.namespace))
    else:
        yield passed("rights", "Your account may run jobs there.")
    for resource, fallback in _FALLBACKS.items():
        instead = f"In its place, runs use {fallback}."
        if not cluster.serves(resource):
            yield passed("engine", f"There is no {resource.kind} API. {instead}")
        elif missing := account.missing(rbac.to_run(resource)):
            error = connection.missing_right(missing, cluster.namespace)
            yield Diagnosis(Severity.WARNING, error.code, error.message, f"{instead} {error.hint}")
        elif resource is EXPERIMENTS and labels is not None and labels.get(INJECTION) != "enabled":
            message = f"Katib refuses this namespace, which lacks the label `{INJECTION}: enabled`."
            yield Diagnosis(
                Severity.WARNING,
                "namespace-unlabelled",
                message,
                f"{instead} Ask an administrator.",
            )
        else:
            yield passed("engine", f"The {resource.kind} API is there, and open to you.")


def _of_quotas(cluster: connection.Cluster) -> Iterator[Diagnosis]:
    quotas = namespace_checks.quotas(cluster)
    for quota in (Document(each).root for each in quotas):
        used, limits = quota["status"]["used"], list(quota["status"]["hard"])
        told = ", ".join(f"{hard.key} {used[hard.key].text} of {hard.text}" for hard in limits)
        message = f"Of the quota `{quota['metadata']['name'].text}`, there are in use: {told}."
        if any((amount_of(used[hard.key]) or 0) >= (amount_of(hard) or 0) for hard in limits):
            yield Diagnosis(Severity.WARNING, "quota", message, "A job that needs more waits.")
        else:
            yield passed("quota", message)
    if not quotas:
        yield passed("quota", "There is no quota that your account can see.")


def _of_store(cluster: connection.Cluster, store: str | None) -> Diagnosis:
    if not store:
        hint = "Argo needs one, and results are safest there. Set `store` in mltrain.toml."
        return Diagnosis(Severity.NOTE, "no-store", "No store is set.", hint)
    stores.check(cluster, KubernetesPlan(engine=FALLBACK, replicas=[], store=store))
    return passed("store", f"The store {store} can be used.")
