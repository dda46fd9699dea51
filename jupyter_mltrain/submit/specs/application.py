"""One spec of a file: checked where it would run, and then made into a run."""

from __future__ import annotations

import dataclasses
import json
import re
import time
from collections.abc import Sequence
from typing import Any

from ... import recorder
from ...backends.kubernetes import directory
from ...backends.kubernetes.applied import plain_jobs
from ...backends.kubernetes.applied.placement import Placement, new_submarine_id
from ...backends.kubernetes.client import connection
from ...backends.kubernetes.client.kubeconfig import ClusterError, Target
from ...backends.kubernetes.client.resources import Object
from ...backends.kubernetes.plan import ClusterPlan
from ...backends.local.applied import LocalPlacement
from ...capture.kernel import notebook_parameters, notebook_path
from ...config import names
from ...config.cron import Cron
from ...config.options import ARGO, OPTUNA
from ...config.pipeline import REPLICAS
from ...config.search import EXPERIMENT
from ...errors import Error
from ...manifests import checks, kinds, searches, submarine
from ...manifests.arguments import credentials_in, log_folder, shown
from ...manifests.checks.workflows import schedules_of
from ...manifests.collector import Collector
from ...manifests.document import Diagnosis, Document, Severity
from ...manifests.loading import Spec
from ...manifests.overrides import parameters_of
from ...monitor.live import LiveRun
from ...records.folder import JOB_FORMAT, SEARCH_FORMAT, Record, RunFolder
from ...records.home import Home
from ...runtime import event_stream
from ...runtime.bundle import Bundle, Program
from ...runtime.launch import NO_FRAMEWORK
from ...runtime.masking import MASK
from .. import schedules, starting
from .request import Request


class Application:
    def __init__(self, request: Request, spec: Spec, log: str) -> None:
        assert spec.job
        self._request, self._spec, self._document = request, spec, spec.job
        root, options = spec.job.root, request.options
        if request.title is not None and isinstance(root["metadata"].value, dict | None):
            root["metadata"]["name"].set(names.job_name(request.title)).apply(root.value)
        metadata, self._is_search = spec.job.root["metadata"], spec.job.kind == kinds.EXPERIMENT
        title = (
            metadata["labels"][submarine.NAME_LABEL] or metadata["name"] or metadata["generateName"]
        ).text
        self._title = request.title or title.rstrip("-")
        self._name = f"{names.job_name(self._title)}-{names.PLACEHOLDER_SUFFIX}"
        context = checks.Context(
            folder=request.file.folder, companions=request.file.companions, log=log
        )
        for node in () if request.is_examined else root.texts():
            if re.search(rf"(^|[=:])['\"]?{re.escape(MASK)}(?!\*)", node.text):
                node.error("bad-value", f"A credential is masked as {MASK}.", "Put its value back.")
        self.cluster: connection.Cluster | None = None
        self._placement: Placement | None = None
        if request.is_local:
            if request.given.get("engine") not in (None, "local", OPTUNA):
                message = f"`--engine {options.engine}` needs a cluster, and this run is local."
                raise Error("engine-unavailable", message, "Add `--on cluster`.")
            context.has_katib = context.has_operator = request.is_examined
            checks.check(spec.job, context)
        else:
            self.cluster = self._reach()
            self._placement = Placement(self.cluster, spec.job, request.given.get("engine"))
            self._placement.check(context, as_it_is=request.is_examined)

    @property
    def namespace(self) -> str:
        own = self._document.root["metadata"]["namespace"].text
        return self.cluster.namespace if self.cluster else own

    def documents(self) -> list[Any]:
        record, program, _ = self.draft()
        if self._placement:
            return [shown(Document(body).root) for _, body in self._placement.described(self._name)]
        commands = {name: _as_shown(role) for name, role in program.commands["roles"].items()}
        told = {
            k: record.plan[k]
            for k in ("engine", "replicas", "retries", "timeout", "search")
            if k in record.plan
        }
        return [{"kind": record.kind, "name": self._name, **told, "commands": commands}]

    def start(self, updated: Sequence[str]) -> LiveRun | schedules.Schedule:
        """`updated` names what the namespace had already, and the file has changed."""
        home, placement = Home(), self._placement
        with home.adding():
            created = placement.create() if placement and placement.is_as_it_is else None
            record, program, events = self.draft(updated)
            bundle = Bundle.of_commands(program, home.blobs)
            if self._spec.submarine:
                known = created["metadata"]["name"] if created else None
                record.plan["submarine"] = self._for_submarine(known)
            if created is None:
                return starting.start(home, record, {"": bundle}, events)
            if self._document.kind == kinds.CRON_WORKFLOW:
                return self._as_schedule(home, record, created, events)
            return _follow(
                home, self._of_created(record, created), bundle, events + self._renaming(created)
            )

    def draft(
        self, updated: Sequence[str] = ()
    ) -> tuple[Record, Program, list[event_stream.Event]]:
        request, root, placement = self._request, self._document.root, self._placement
        objects = [root.value, *(each.data for each in request.file.companions)]
        program = Program("command", objects=json.loads(json.dumps(objects)))
        program.secrets = sorted({secret for secret, _ in credentials_in(root)})
        is_ours = not (placement and placement.is_as_it_is)
        search, left_out = searches.search_of(root) if self._is_search and is_ours else (None, [])
        notes = [(f.code, f.placed, f.hint) for f in request.file.findings if _is_for_the_run(f)]
        if placement is None:
            local = LocalPlacement(self._document, request.file.companions, request.folder)
            plan, program.commands = (
                local.plan(self._name, search, request.settings),
                vars(local.commands),
            )
            left_out = [*local.left_out, *left_out]
        else:
            plan = self._cluster_plan(placement, search.to_json() if search else None)
            is_plain = is_ours and plan["engine"] != kinds.job_of(root)["kind"].text.lower()
            left_out += plain_jobs.left_out(kinds.job_of(root)) * is_plain
            if placement.why_not_as_it_is:
                how = (
                    "Optuna starts its trials, while this machine is on"
                    if search
                    else "It runs as plain Jobs"
                )
                notes.append(
                    (
                        "fallback",
                        f"{how}. {placement.why_not_as_it_is}",
                        "`--engine` chooses outright.",
                    )
                )
        if updated:
            message = f"It has changed {' and '.join(updated)}, which the namespace had."
            notes.append(
                ("updated", message, "Whatever else uses that gets the file's values too.")
            )
        if left_out:
            where = "Here" if placement else "As processes on this machine"
            hint = "On a cluster with its operator, the spec runs as it is."
            notes.append(("left-out", f"{where}, it runs without {'; '.join(left_out)}.", hint))
        plan |= {"applied": self._document.kind}
        plan |= {"collector": vars(Collector.of(root["spec"]))} if self._is_search else {}
        options = {name: request.given.get(name) for name in ("engine", "context")}
        options |= {
            "on": "cluster" if placement else "local",
            "namespace": self.cluster and self.cluster.namespace,
        }
        record = Record(
            name=self._name,
            job=names.job_name(self._title),
            title=self._title,
            kind=EXPERIMENT if self._is_search else self._document.kind.lower(),
            created=0,
            token="",
            seal="",
            options=options,
            parameters=parameters_of(self._document),
            plan=plan,
            notebook=notebook_path(),
            notebook_parameters=notebook_parameters(),
            cloned_from=request.cloned_from,
            format=SEARCH_FORMAT if self._is_search else JOB_FORMAT,
            description=request.options.description,
        )
        return (
            record,
            program,
            [event_stream.event("finding", code=c, message=m, hint=h) for c, m, h in notes],
        )

    def _reach(self) -> connection.Cluster | None:
        options, own = self._request.options, self._document.root["metadata"]["namespace"]
        if options.namespace and isinstance(self._document.root["metadata"].value, dict):
            if own and own.text != options.namespace:
                own.note(
                    "left-out",
                    f"It goes to `{options.namespace}`, and not to `{own.text}`.",
                    "`--namespace`, or its setting, wins over the spec.",
                )
            own.set(options.namespace).apply(self._document.data)
        try:
            return connection.reach(
                Target.here(options.context, options.namespace or own.text or None)
            )
        except ClusterError as error:
            if options.dry_run and error.may_pass:
                return None
            raise

    def _cluster_plan(self, placement: Placement, search: dict[str, Any] | None) -> dict[str, Any]:
        roles = kinds.roles_of(self._document.root)
        replicas = [
            {"name": f"{r.name}-{n}", "role": r.name, "index": n}
            for r, n in kinds.replicas_of(roles)
        ]
        plan = ClusterPlan(
            placement.engine, replicas or REPLICAS, framework=NO_FRAMEWORK, search=search
        )
        plan.target = dataclasses.asdict(self.cluster.target) if self.cluster else {}
        if roles and not self._is_search and (told := log_folder(roles[0])):
            plan.event_folder = told.value
        return dataclasses.asdict(plan)

    def _of_created(self, draft: Record, created: Object) -> Record:
        """It has the name under which every machine lists it."""
        listed = directory.foreign_record(directory.listed_of(created))
        ours = ("target", "applied", "event_folder", "submarine")
        plan = listed.plan | {key: draft.plan[key] for key in ours if key in draft.plan}
        theirs = {key: getattr(listed, key) for key in ("name", "job", "kind", "format", "token")}
        return dataclasses.replace(draft, plan=plan, created=time.time(), **theirs)

    def _renaming(self, created: Object) -> list[event_stream.Event]:
        wanted, name = self._document.root["metadata"]["name"].text, created["metadata"]["name"]
        if wanted in ("", name, submarine.PLACEHOLDER_NAME):
            return []
        message = (
            f"The namespace has a {created['kind']} `{wanted}` already, so this one is `{name}`."
        )
        return [
            event_stream.event(
                "finding",
                code="renamed",
                message=message,
                hint="Deleting the other run frees its name.",
            )
        ]

    def _as_schedule(
        self, home: Home, draft: Record, created: Object, events: list[event_stream.Event]
    ) -> schedules.Schedule:
        spec = self._document.root["spec"]
        identity = {key: created["metadata"][key] for key in ("name", "uid")}
        draft.plan |= {"engine": ARGO, "foreign": identity}
        cron = Cron(
            "; ".join(line.text for line in schedules_of(spec)), spec["timezone"].text or "UTC"
        )
        made = schedules.create(home, draft, {}, cron, events)
        if spec["suspend"].value:
            made.pause()
        return made

    def _for_submarine(self, object_name: str | None) -> dict[str, Any]:
        is_experiment = self._spec.submarine == submarine.EXPERIMENT_SPEC
        own = (is_experiment and object_name) or new_submarine_id()
        identity = own if is_experiment else own.replace("experiment", "job").replace("-", "_")
        return {
            "id": identity,
            "form": self._spec.submarine,
            "spec": shown(self._spec.written.root),
        }


def _is_for_the_run(finding: Diagnosis) -> bool:
    return finding.severity is not Severity.NOTE or finding.code in ("repaired", "left-out")


def _as_shown(role: dict[str, Any]) -> Any:
    env = [{"name": name, "value": value} for name, value in role["env"]]
    return shown(
        Document({"command": role["words"], "env": env, "workingDir": role["folder"]}).root
    )


def _follow(
    home: Home, record: Record, bundle: Bundle, events: list[event_stream.Event]
) -> LiveRun:
    """The object exists already. Without this folder it would be listed as anyone's is."""
    if home.folder(record.name).path.exists():
        record.name = home.unused_name(record.job)
    record.seal = home.seal(record.name, record.token)

    def fill(folder: RunFolder) -> list[event_stream.Event]:
        starting.write_bundles(folder, {"": bundle})
        return events

    with home.add(record, fill) as folder:
        folder.mark_submitted()
        recorder.ensure_running(home, folder)
    return LiveRun(home, folder)
