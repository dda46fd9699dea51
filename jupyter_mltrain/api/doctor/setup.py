"""Whether this machine and its cluster have what runs need."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ...engines.cluster import client, rights, storage
from ...engines.cluster.applied import surroundings
from ...engines.cluster.kinds import FALLBACK, KINDS
from ...engines.cluster.plan import ClusterPlan
from ...engines.cluster.resources import EXPERIMENTS, WORKFLOWS
from ...engines.cluster.target import ClusterError, Target
from ...engines.local import gpus
from ...errors import Error
from ...manifests.checks.experiments import INJECTION
from ...manifests.checks.jobs import amount_of
from ...manifests.document import Diagnosis, Document, Severity
from ...runtime.files import make_folder
from ...spec import settings
from ...spec.options import Options
from ...store.home import Home
from ...views import wording
from . import frameworks
from .report import Report

_LITTLE_ROOM = 1 << 30
_REINSTALL = "Install jupyter-mltrain where Jupyter is installed, and restart Jupyter."
_FALLBACKS = {
    **{kind.resource: "plain Jobs" for kind in KINDS.values() if kind.name != FALLBACK},
    EXPERIMENTS: "Optuna",
    WORKFLOWS: "the direct engine, for pipelines of cells",
}


def examine(on: str | None, namespace: str | None, folder: Path) -> Report:
    try:
        options, found = settings.resolve({"on": on, "namespace": namespace}, folder)
    except Error as error:
        if error.code != "bad-settings":
            raise
        return Report("The set-up", [_fault(error)])
    findings = [
        Diagnosis(Severity.WARNING, "bad-settings", w, "Or move it.") for w in found.warnings
    ]
    findings += [*_of_home(), *_of_this_machine(), *_of_extension()]
    if options.on == "cluster" or found.get("on").source == "default":
        findings += _of_cluster(options)
    return Report("The set-up", findings)


def _fine(code: str, message: str) -> Diagnosis:
    return Diagnosis(Severity.OK, code, message, "")


def _fault(error: Error, severity: Severity = Severity.ERROR) -> Diagnosis:
    return Diagnosis(severity, error.code, error.message, error.hint)


def _of_home() -> Iterator[Diagnosis]:
    home = Home()
    try:
        with home.adding(), tempfile.TemporaryFile(dir=make_folder(home.path)):
            free = shutil.disk_usage(home.path).free
    except Error as error:
        yield _fault(error)
        return
    message = f"Runs are kept in {home.path}, with {free / 1e9:,.1f} GB free."
    if free < _LITTLE_ROOM:
        yield Diagnosis(Severity.WARNING, "cannot-store", message, "`mltrain clean` frees some.")
    else:
        yield _fine("home", message)


def _of_this_machine() -> Iterator[Diagnosis]:
    yield _fine("local", f"This machine has {wording.counted(len(gpus.present()), 'GPU')}.")
    yield from frameworks.examine()


def _of_extension() -> Iterator[Diagnosis]:
    from jupyter_core import paths
    from jupyter_server.extension.config import ExtensionConfigManager

    configuration = ExtensionConfigManager(read_config_path=paths.jupyter_config_path())
    is_served = configuration.get_jpserver_extensions().get("jupyter_mltrain")
    folders = map(Path, paths.jupyter_path("labextensions", "jupyter-mltrain"))
    package = next((f / "package.json" for f in folders if (f / "package.json").is_file()), None)
    if not is_served:
        hint = "Run `jupyter server extension enable jupyter_mltrain`, and restart Jupyter."
        yield Diagnosis(Severity.WARNING, "no-extension", "The server extension is off.", hint)
    if package is None:
        message = "JupyterLab has no panel of ours, so cells show a widget."
        yield Diagnosis(Severity.WARNING, "no-extension", message, _REINSTALL)
    elif is_served:
        yield _fine("extension", "The server extension is on, and JupyterLab has the panel.")


def _of_cluster(options: Options) -> Iterator[Diagnosis]:
    is_needed = options.on == "cluster" or options.namespace
    try:
        target = Target.here(options.context, options.namespace)
    except ClusterError as error:
        yield _fault(error, Severity.ERROR if is_needed else Severity.NOTE)
        return
    try:
        cluster = client.reach(target)
        yield _fine(
            "cluster", f"{cluster.target.server} answers. The namespace is `{cluster.namespace}`."
        )
        yield from _of_rights_and_engines(cluster)
        yield from _of_quotas(cluster)
        yield _of_store(cluster, options.store)
    except Error as error:
        yield _fault(error, Severity.ERROR if is_needed else Severity.WARNING)


def _of_rights_and_engines(cluster: client.Cluster) -> Iterator[Diagnosis]:
    account, labels = rights.Rights(cluster), surroundings.namespace_labels(cluster)
    if missing := account.missing(rights.ALWAYS | rights.EXEC):
        yield _fault(client.missing_right(missing, cluster.namespace))
    else:
        yield _fine("rights", "Your account may run jobs there.")
    for resource, fallback in _FALLBACKS.items():
        instead = f"In its place, runs use {fallback}."
        if not cluster.serves(resource):
            yield _fine("engine", f"There is no {resource.kind} API. {instead}")
        elif missing := account.missing(rights.to_run(resource)):
            error = client.missing_right(missing, cluster.namespace)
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
            yield _fine("engine", f"The {resource.kind} API is there, and open to you.")


def _of_quotas(cluster: client.Cluster) -> Iterator[Diagnosis]:
    quotas = surroundings.quotas(cluster)
    for quota in (Document(each).root for each in quotas):
        used, limits = quota["status"]["used"], list(quota["status"]["hard"])
        told = ", ".join(f"{hard.key} {used[hard.key].text} of {hard.text}" for hard in limits)
        message = f"Of the quota `{quota['metadata']['name'].text}`, there are in use: {told}."
        if any((amount_of(used[hard.key]) or 0) >= (amount_of(hard) or 0) for hard in limits):
            yield Diagnosis(Severity.WARNING, "quota", message, "A job that needs more waits.")
        else:
            yield _fine("quota", message)
    if not quotas:
        yield _fine("quota", "There is no quota that your account can see.")


def _of_store(cluster: client.Cluster, store: str | None) -> Diagnosis:
    if not store:
        hint = "Argo needs one, and results are safest there. Set `store` in mltrain.toml."
        return Diagnosis(Severity.NOTE, "no-store", "No store is set.", hint)
    storage.check(cluster, ClusterPlan(FALLBACK, [], store=store))
    return _fine("store", f"The store {store} can be used.")
