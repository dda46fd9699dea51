"""Checks that a trial's result will reach Katib. If not, the search hangs or is wasted."""

from __future__ import annotations

import re
import sys

from ...runtime.printed_metrics import printed_values
from .. import kinds
from ..arguments import code_under, log_folder, mention_of
from ..collector import BOTH_FORMS_FILTER, EVENTS, FILE, STDOUT, Collector, compiled
from ..document import Edit, Node, Severity
from ..kinds import Role
from . import trial_commands
from .context import Context

_WRITES_EVENTS = re.compile(r"TensorBoard|tensorboard|summary\.|SummaryWriter|\bestimator\b")
_IMPORT = re.compile(r"^\s*(?:from|import) ([\w.]\w*)", re.MULTILINE)
# These write event files only when the script asks them to. Any other module might do so itself.
_MODULES_WITHOUT_SUMMARIES = {
    *sys.stdlib_module_names,
    "absl",
    "keras",
    "numpy",
    "pandas",
    "sklearn",
    "tensorflow",
    "tensorflow_datasets",
    "torch",
    "torchvision",
}
_OPERATOR = "training.kubeflow.org"
_READ_THE_LOG = "Use the StdOut collector, with a filter for `name: value`."


def check(root: Node, context: Context) -> None:
    """Check an Experiment's collector against its trial."""
    node = root["spec"]["metricsCollectorSpec"]
    collector = Collector.of(root["spec"])
    filters = node["source"]["filter"]["metricsFormat"]
    are_filters_valid = _check_filters(filters, collector)
    if are_filters_valid and filters:
        _check_exponent(filters, collector)
    roles = kinds.roles_of(root)
    if not roles:
        return
    chief = roles[0]
    if context.has_katib:
        _check_primary_container(root, roles)
        _check_primary_labels(root, roles)
        _check_mounts(chief, collector)
    if collector.wraps_command and chief.container["command"]:
        trial_commands.check(chief, collector, context)
    if are_filters_valid:
        _check_source(node, collector, chief, context)


def explanation(printed: str, collector: Collector) -> tuple[str, str]:
    """Return the message and hint for an objective that was printed but not collected."""
    message = f"The trial printed `{printed}`, but the collector {collector.reads}."
    return message, f"{_READ_THE_LOG} `mltrain doctor --fix` writes it."


def _use_stdout_collector(node: Node) -> Edit:
    """Return an edit to a StdOut collector that reads `name=value` and `name: value`."""
    source = {"filter": {"metricsFormat": [BOTH_FORMS_FILTER]}}
    return node.set({"collector": {"kind": STDOUT}, "source": source})


def _check_filters(filters: Node, collector: Collector) -> bool:
    """Report each filter that Katib cannot use, and return whether it can use them all."""
    are_valid = True
    for each in filters:
        try:
            if ";" in each.text or collector.is_json:
                raise ValueError("it takes none with JSON, and none with a `;`")
            compiled(each.text)
        except ValueError as error:
            are_valid = False
            message = f"Katib cannot use the filter: {error}."
            each.error("bad-filter", message, "Write it in Go's syntax.")
    return are_valid


def _check_exponent(filters: Node, collector: Collector) -> None:
    """Warn of filters that read a number in scientific notation without its exponent."""
    metric = collector.metrics[0]
    for sample in (f"{metric}: 1.2e-04", f"{metric}=1.2e-04"):
        if collector.read(sample).get(metric) == 1.2:
            message = f"The filter has no exponent, and reads `{sample}` as 1.2."
            is_only_filter = not filters[1]
            edits = [filters.set([BOTH_FORMS_FILTER])] if is_only_filter else []
            filters[0].warn("bad-filter", message, f"Use `{BOTH_FORMS_FILTER}`.", *edits)
            return


def _check_primary_container(root: Node, roles: list[Role]) -> None:
    """Check that every role has the container that `primaryContainerName` names."""
    name = root["spec"]["trialTemplate"]["primaryContainerName"]
    required_name = kinds.CONTAINERS.get(kinds.job_of(root)["kind"].text, "")
    for role in roles:
        names = [each["name"].text for each in role.pod["containers"]] or [required_name]
        if all(names) and name.text not in names:
            meant = required_name or names[0]
            message = f"No container is named `{name.text}`, so Katib refuses the trial's pods."
            name.error("container-name", message, f"Write `{meant}`.", name.set(meant))
            return


def _check_primary_labels(root: Node, roles: list[Role]) -> None:
    """Check that `primaryPodLabels` match a pod of the trial."""
    labels = root["spec"]["trialTemplate"]["primaryPodLabels"]
    if not labels or kinds.job_of(root)["kind"].text not in kinds.ROLES:
        return
    if not any(_has_labels(role, labels, is_chief=role is roles[0]) for role in roles):
        message = (
            "These labels match no pod, so none gets a collector and the first trial never ends."
        )
        hint = f"Remove them, or use `{_OPERATOR}/job-role: master`."
        labels.error("no-primary-pod", message, hint, labels.remove())


def _has_labels(role: Role, wanted: Node, *, is_chief: bool) -> bool:
    """Return whether a role's pods get the labels. Those that vary are assumed to match."""
    labels = {each.key: each.text for each in role.template["metadata"]["labels"]}
    labels[f"{_OPERATOR}/replica-type"] = role.name
    if is_chief:
        labels[f"{_OPERATOR}/job-role"] = "master"
    varying = [f"{_OPERATOR}/{name}" for name in ("replica-index", "job-name", "operator-name")]
    return all(
        labels.get(label.key) == label.text or label.key in varying or "katib" in label.key
        for label in wanted
    )


def _check_mounts(role: Role, collector: Collector) -> None:
    """Check that the volume that Katib mounts neither hides the code nor meets another."""
    if hidden := code_under(collector.folder, role):
        message = f"Katib mounts an empty volume at {collector.folder}, which hides {hidden}."
        is_script = hidden != role.container["workingDir"].text
        report = role.container.error if is_script else role.container.warn
        report("collector-path", message, "Have the metrics written to another folder.")
    for mount in role.container["volumeMounts"]:
        if collector.folder and mount["mountPath"].text.rstrip("/") == collector.folder:
            message = (
                f"Katib mounts a volume of its own at {collector.folder}, so the pod is refused."
            )
            mount.error("collector-path", message, "Have the metrics written to another folder.")


def _check_source(node: Node, collector: Collector, role: Role, context: Context) -> None:
    """Check that the collector reads from where the code puts its metrics."""
    findings = node.document.findings
    count_before = len(findings)
    if collector.kind == STDOUT:
        _check_printed(node, collector, role, context)
    elif collector.kind in (FILE, EVENTS):
        _check_written(node, collector, role, context)
    if not context.has_katib:  # without Katib, what a trial prints is read too
        for finding in findings[count_before:]:
            finding.severity = Severity.WARNING


def _missed_objective(collector: Collector, log: str) -> str | None:
    """Return how a log last prints the objective, if the collector would get nothing from it."""
    metric = collector.metrics[0]
    lines = log.splitlines()
    if collector.kind == STDOUT and any(metric in collector.read(line) for line in lines):
        return None
    for line in reversed(lines):
        for name, _, printed in printed_values(line):
            if name == metric:
                return printed
    return None


def _check_printed(node: Node, collector: Collector, role: Role, context: Context) -> None:
    """Check that a StdOut collector can read the objective as the code prints it."""
    metric = collector.metrics[0]
    fix = _use_stdout_collector(node)
    if printed := _missed_objective(collector, context.log):
        node.error("collector-misses", *explanation(printed, collector), fix)
        return
    if context.log or collector.read(f"{metric}: 0.1"):
        return
    script = context.script_of(role) or ""
    seems_to_use_keras = metric.startswith("val_") or "keras" in script
    if not collector.filters and not collector.read(f"{metric}=0.1"):
        message = f"The default filter cannot match the name `{metric}`."
        node.error("collector-misses", message, "Give the collector a filter.", fix)
    elif seems_to_use_keras and f"{metric}=" not in script:
        message = f"Keras prints `{metric}: 0.1389`, but the collector {collector.reads}."
        hint = "Unless the code prints that too, give it a filter."
        node.warn("collector-misses", message, hint, fix)


def _check_written(node: Node, collector: Collector, role: Role, context: Context) -> None:
    """Check that the code writes the file or the events that the collector reads."""
    kind = node["collector"]["kind"]
    metric = collector.metrics[0]
    script = context.script_of(role) or ""
    reads_events = collector.kind == EVENTS
    knows_path = mention_of(collector.path, role) or (script and collector.folder in script)
    may_write_events = _may_write_events(script)
    is_keras_name = metric.startswith("val_") and "scalar" not in script
    printed = None if knows_path else _missed_objective(collector, context.log)
    fix = _use_stdout_collector(node)
    if reads_events and script and not may_write_events:
        message = f"The script writes no summaries, but the collector {collector.reads}."
        kind.error("collector-misses", message, _READ_THE_LOG, fix)
    elif printed:
        kind.error("collector-misses", *explanation(printed, collector), fix)
    elif reads_events and is_keras_name:
        message = f"The collector {collector.reads}, but `fit` only prints `{metric}: 0.1389`. "
        tag = f"validation/epoch_{metric.removeprefix('val_')}"
        message += f"Even Keras's callback writes it as `{tag}`."
        kind.warn("collector-misses", message, _READ_THE_LOG, fix)
    if not knows_path:
        _report_path(node, collector, role, writes_objective=may_write_events and not is_keras_name)


def _may_write_events(script: str) -> bool:
    """Return whether a script, or a module that it imports, may write TensorBoard's files."""
    other_modules = set(_IMPORT.findall(script)) - _MODULES_WITHOUT_SUMMARIES
    return bool(_WRITES_EVENTS.search(script) or other_modules)


def _report_path(node: Node, collector: Collector, role: Role, *, writes_objective: bool) -> None:
    """Report a collector's path that the trial is not given.

    If the code `writes_objective` to event files, the fix points it at that path.
    """
    path = node["source"]["fileSystemPath"]["path"]
    folder = log_folder(role)
    if folder is None or collector.kind != EVENTS:
        message = f"The collector reads {collector.path}, but the trial is not given that path."
        path.warn("collector-path", message, "Check that the code writes its metrics there.")
        return
    message = f"The collector reads {collector.path}, but the code has "
    message += f"`{folder.name}={folder.value}`."
    hint = "Have the code write there, or the StdOut collector read what it prints."
    is_relative = not folder.value.startswith("/")
    if is_relative and collector.path.endswith(folder.value.strip("./")):
        path.warn("collector-path", message, hint)  # it depends on the folder that the code runs in
    else:
        edit = folder.set(collector.path) if writes_objective else _use_stdout_collector(node)
        path.error("collector-path", message, hint, edit)
