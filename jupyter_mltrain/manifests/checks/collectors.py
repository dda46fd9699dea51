"""Whether a trial's result will reach Katib. Where it does not, a search hangs or is wasted."""

from __future__ import annotations

import itertools
import re
import shlex
import sys

from ...runtime.execution import commands
from ...runtime.objective import printed_values
from .. import kinds
from ..arguments import code_under, log_folder, mention_of
from ..collector import BOTH_FORMS_FILTER, EVENTS, FILE, STDOUT, Collector, compiled
from ..document import Edit, Node, Severity
from ..kinds import Role
from .context import Context

_WRITES_EVENTS = re.compile(r"TensorBoard|tensorboard|summary\.|SummaryWriter|\bestimator\b")
_IMPORT = re.compile(r"^\s*(?:from|import) ([\w.]\w*)", re.MULTILINE)
_WRITE_NONE_UNASKED = {*sys.stdlib_module_names, "absl", "keras", "numpy", "pandas", "sklearn"}
_WRITE_NONE_UNASKED |= {"tensorflow", "tensorflow_datasets", "torch", "torchvision"}
_OPERATOR = "training.kubeflow.org"
_FILLED_IN = re.compile(r"\$\{trialParameters\.[^}]*\}|\$\(\w+\)")
_READ_THE_LOG = "Use the StdOut collector, with a filter for `name: value`."


def check(root: Node, context: Context) -> None:
    spec, roles = root["spec"], kinds.roles_of(root)
    collector, node = Collector.of(spec), spec["metricsCollectorSpec"]
    is_sound = _check_filters(node, collector)
    if not roles:
        return
    if context.has_katib:
        _check_primary(root, roles)
        _check_mounts(roles[0], collector)
    if collector.wraps_command and roles[0].container["command"]:
        _check_words(roles[0])
        if context.has_katib and _script_of(roles[0]):
            _check_last_command(roles[0].words[-1], collector)
    before = len(root.document.findings)
    if is_sound and collector.kind == STDOUT:
        _check_printed(node, collector, context, context.script_of(roles[0]))
    elif is_sound and collector.kind in (FILE, EVENTS):
        _check_written(node, collector, roles[0], context)
    for finding in () if context.has_katib else root.document.findings[before:]:
        finding.severity = Severity.WARNING  # our own engines also read what a trial prints


def explanation(printed: str, collector: Collector) -> tuple[str, str]:
    """The message and the hint for a trial that printed its objective, and was not heard."""
    message = f"The trial printed `{printed}`, but the collector {collector.reads}."
    return message, f"{_READ_THE_LOG} `mltrain doctor --fix` writes it."


def _from_the_log(node: Node) -> Edit:
    source = {"filter": {"metricsFormat": [BOTH_FORMS_FILTER]}}
    return node.set({"collector": {"kind": STDOUT}, "source": source})


def _check_filters(node: Node, collector: Collector) -> bool:
    filters, is_sound = node["source"]["filter"]["metricsFormat"], True
    for each in filters:
        try:
            if ";" in each.text or collector.is_json:
                raise ValueError("it takes none with JSON, and none with a `;`")
            compiled(each.text)
        except ValueError as error:
            is_sound = False
            each.error(
                "bad-filter", f"Katib cannot use the filter: {error}.", "Write it as for Go."
            )
    if is_sound and filters and not collector.is_json:
        metric = collector.metrics[0]
        for sample in (f"{metric}: 1.2e-04", f"{metric}=1.2e-04"):
            if collector.read(sample).get(metric) == 1.2:
                message = f"The filter has no exponent, and reads `{sample}` as 1.2."
                edit, hint = filters.set([BOTH_FORMS_FILTER]), f"Use `{BOTH_FORMS_FILTER}`."
                filters[0].warn("bad-filter", message, hint, *[edit] * (not filters[1]))
                break
    return is_sound


def _check_primary(root: Node, roles: list[Role]) -> None:
    template, kind = root["spec"]["trialTemplate"], kinds.job_of(root)["kind"].text
    name, wanted = template["primaryContainerName"], template["primaryPodLabels"]
    for role in roles:
        names = [each["name"].text for each in role.pod["containers"]] or [
            kinds.CONTAINERS.get(kind, "")
        ]
        if name.text not in names and all(names):
            main = kinds.CONTAINERS.get(kind) or names[0]
            message = f"No container is named `{name.text}`, so Katib refuses the trial's pods."
            name.error("container-name", message, f"Write `{main}`.", name.set(main))
            break
    if wanted and kind in kinds.ROLES and not any(_has_labels(r, roles, wanted) for r in roles):
        message = (
            "These labels match no pod, so none gets a collector and the first trial never ends."
        )
        hint = f"Remove them, or use `{_OPERATOR}/job-role: master`."
        wanted.error("no-primary-pod", message, hint, wanted.remove())


def _has_labels(role: Role, roles: list[Role], wanted: Node) -> bool:
    """The operator's labels that vary from pod to pod are taken to match."""
    own = {each.key: each.text for each in role.template["metadata"]["labels"]}
    own |= {f"{_OPERATOR}/replica-type": role.name}
    own |= {f"{_OPERATOR}/job-role": "master"} if role is roles[0] else {}
    varying = [f"{_OPERATOR}/{name}" for name in ("replica-index", "job-name", "operator-name")]
    return all(
        own.get(label.key) == label.text or label.key in varying or "katib" in label.key
        for label in wanted
    )


def _check_mounts(role: Role, collector: Collector) -> None:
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


def _check_words(role: Role) -> None:
    """Katib joins the words with spaces, runs them in a shell and appends to them."""
    words = role.words
    if _script_of(role):
        last = words[-1]
        if (ended := last.text.rstrip("; \n")) != last.text.rstrip(" "):
            message = "Katib appends to the script, which must not end in a new line or a `;`."
            last.error("command-unquoted", message, "Remove that, as `|-` does.", last.set(ended))
        if re.search(r"(^|[\n;&]\s*)exec [^\n<>]+$", ended):
            message = "After `exec`, the mark that Katib's collector waits for is never written."
            last.error("command-unquoted", message, "Remove `exec`.")
        return
    for before, word in itertools.pairwise(words):
        bare = _FILLED_IN.sub("x", word.text)
        if _is_one_word(bare):
            continue
        message = f"Katib runs the command in a shell, without quotes around `{word.text:.60}`."
        if before.text == "-c" or "(" in bare or _split(bare) is None:
            edit = word.set(shlex.quote(word.text))
            word.error("command-unquoted", message, "Put quotes of its own around it.", edit)
        elif not re.fullmatch(r"-[\w.-]+ +\S+", bare):  # which is meant to be split
            word.warn("command-unquoted", message, "If it is one word, give it quotes of its own.")


def _script_of(role: Role) -> str:
    words = [word.text for word in role.words]
    return " ".join(words[2:]) if words[:2] in (["sh", "-c"], ["bash", "-c"]) else ""


def _check_last_command(script: Node, collector: Collector) -> None:
    """What Katib appends, the redirection of the output too, goes with that command alone."""
    text, hint = (
        script.text.rstrip("; \n"),
        "Put the script in brackets, with a new line before `)`.",
    )
    bare = re.sub(r"""\\\n|"[^"]*"|'[^']*'""", lambda q: "${trial" * ("${trial" in q[0]), text)
    last, edit = re.split(r"[;\n]|&&|\|\|", bare)[-1].strip(), script.set(f"({text}\n)")
    is_group = re.match(r"[)}]|(done|fi|esac)\b", last) or (bare[:1], bare[-1:]) == ("(", ")")
    if re.search(r"(^|\s)#", bare.rpartition("\n")[2]):
        message = "The script ends in a comment, which swallows what Katib appends."
        script.error("command-unquoted", message, hint, edit)
    elif collector.kind == STDOUT and "${trial" in bare and not ("${trial" in last or is_group):
        message = f"Katib hears only the script's last command, which is `{last:.60}`."
        script.warn("collector-misses", message, hint, edit)


def _is_one_word(word: str) -> bool:
    """Or meant for the shell."""
    is_quoted = word[:1] in ("'", '"') and len(_split(word) or ()) == 1
    return is_quoted or not re.search(r"""[\s'"()]|^$""", word) or commands.is_operator(word)


def _split(word: str) -> list[str] | None:
    try:
        return shlex.split(word)
    except ValueError:
        return None


def _unheard(collector: Collector, log: str) -> str | None:
    """How the objective is printed in a log from which the collector would get nothing."""
    metric, lines = collector.metrics[0], log.splitlines()
    if collector.kind == STDOUT and any(metric in collector.read(line) for line in lines):
        return None
    found = (
        pair for line in reversed(lines) for name, _, pair in printed_values(line) if name == metric
    )
    return next(found, None)


def _check_printed(node: Node, collector: Collector, context: Context, script: str | None) -> None:
    metric, fix = collector.metrics[0], _from_the_log(node)
    if printed := _unheard(collector, context.log):
        node.error("collector-misses", *explanation(printed, collector), fix)
    elif context.log or collector.read(f"{metric}: 0.1"):
        return
    elif not (collector.filters or collector.read(f"{metric}=0.1")):
        message = f"The default filter cannot match the name `{metric}`."
        node.error("collector-misses", message, "Give the collector a filter.", fix)
    elif not (script and f"{metric}=" in script) and (
        metric.startswith("val_") or (script and "keras" in script)
    ):
        message = f"Keras prints `{metric}: 0.1389`, but the collector {collector.reads}."
        node.warn(
            "collector-misses", message, "Unless the code prints that too, give it a filter.", fix
        )


def _check_written(node: Node, collector: Collector, role: Role, context: Context) -> None:
    kind, script, metric = node["collector"]["kind"], context.script_of(role), collector.metrics[0]
    is_events, fix = collector.kind == EVENTS, _from_the_log(node)
    is_told = mention_of(collector.path, role) or (script and collector.folder in script)
    has_summaries = script and (
        _WRITES_EVENTS.search(script) or {*_IMPORT.findall(script)} - _WRITE_NONE_UNASKED
    )
    is_keras_name = metric.startswith("val_") and not (script and "scalar" in script)
    if is_events and script and not has_summaries:
        message = f"The script writes no summaries, but the collector {collector.reads}."
        kind.error("collector-misses", message, _READ_THE_LOG, fix)
    elif not is_told and (printed := _unheard(collector, context.log)):
        kind.error("collector-misses", *explanation(printed, collector), fix)
    elif is_events and is_keras_name:
        message = f"The collector {collector.reads}, but `fit` only prints `{metric}: 0.1389`. "
        message += f"Even Keras's callback writes it as `validation/epoch_{metric[4:]}`."
        kind.warn("collector-misses", message, _READ_THE_LOG, fix)
    if is_told:
        return
    path, folder = node["source"]["fileSystemPath"]["path"], log_folder(role)
    if folder and is_events:
        message = f"The collector reads {collector.path}, but the code has "
        message += f"`{folder.name}={folder.value}`."
        hint = "Have the code write there, or the StdOut collector read what it prints."
        edit = folder.set(collector.path) if has_summaries and not is_keras_name else fix
        if folder.value.startswith("/") or not collector.path.endswith(folder.value.strip("./")):
            path.error("collector-path", message, hint, edit)
        else:  # it depends on the folder that the code runs in
            path.warn("collector-path", message, hint)
    else:
        message = f"The collector reads {collector.path}, which the trial is not told of."
        path.warn("collector-path", message, "Check that the code writes its metrics there.")
