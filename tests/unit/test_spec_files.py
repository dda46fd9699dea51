"""Specs as people have them read the same as clean ones, or are refused with their line."""

import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.commands import mltrain
from support.specs import TFJOB, changed, experiment, found, planned, role, submarine_job
from support.upstream import shared

import jupyter_mltrain as mlt
from jupyter_mltrain.manifests import parsing, schema
from jupyter_mltrain.manifests.loading import SpecFile

CLEAN = yaml.safe_load(TFJOB)
AS_JSON = json.dumps(CLEAN, indent=2)
SAVED = changed(CLEAN, "status", {"conditions": []}) | {
    "metadata": {
        "name": "digits",
        "uid": "1",
        "resourceVersion": "5",
        "generation": 1,
        "managedFields": [{"manager": "kubectl"}],
    }
}
CONTAINER = "spec.tfReplicaSpecs.Worker.template.spec.containers.0"
quick = settings(max_examples=120, derandomize=True, deadline=None, database=None)


def curly(text):
    return re.sub(r'"([^"]*)"', r"“\1”", text)


@pytest.mark.parametrize(
    ("data", "is_reported"),
    [
        (AS_JSON, False),
        (json.dumps(CLEAN, indent="\t"), False),
        (b"\xef\xbb\xbf" + TFJOB.encode(), False),
        (TFJOB.replace("\n", "\r\n").encode("utf-16"), False),
        (b"\xfe\xff" + TFJOB.encode("utf-16-be"), False),
        (TFJOB.encode() + b"\x1a", False),
        (f"---\n{TFJOB}---\n", False),
        (json.dumps({"apiVersion": "v1", "kind": "List", "items": [CLEAN]}), False),
        (yaml.safe_dump(SAVED), True),
        (TFJOB.replace("Worker", "WORKER").replace("tfReplicaSpecs", "tf_replica_specs"), True),
        (TFJOB.replace("kind: TFJob", "Kind: tfjob").replace("OnFailure", "onfailure"), True),
        (
            TFJOB.replace('"7"', "7").replace('"3"', "3").replace("replicas: 2", 'replicas: "2"'),
            True,
        ),
        (TFJOB.replace("  runPolicy:\n  ", ""), True),
        (curly(TFJOB), True),
        (curly(json.dumps(CLEAN, separators=(",", ":"))), True),
        (TFJOB.replace("  ", "\u00a0 "), True),
        (f"Try this:\n\n```yaml\n{TFJOB}```\n\n```sh\nkubectl apply\n```\n", True),
        ("".join(f"| {line} |\n" for line in TFJOB.splitlines()), True),
        ("".join(f"| {line.strip()} |\n" for line in AS_JSON.splitlines()), True),
    ],
    ids=lambda value: "",
)
def test_a_variation_reads_the_same_and_a_repair_is_reported(capsys, data, is_reported):
    Path("job.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
    assert planned(capsys, "job.yaml") == [CLEAN]
    assert ("repaired" in found("job.yaml", "note")) == is_reported
    assert "repaired" not in found(mlt.doctor("job.yaml").fixed, "note")


def test_a_file_in_another_encoding_is_refused_with_its_line():
    Path("job.yaml").write_bytes(f"# digits\n# café\n{TFJOB}".encode("latin-1"))
    finding = found("job.yaml")["bad-yaml"]
    assert (finding.evidence, finding.hint) == ("job.yaml, line 2", "Save it as UTF-8.")


def test_text_stays_as_it_was_written(capsys):
    words = '[echo, “a”, "b “c”, d", e “f”, 0.10, 1e-3, on, 010]'
    script = "|\n                echo: “x”\n                ```\n"
    text = TFJOB.replace('["python", "train.py", "--epochs", "3", "--rate=0.10"]', words)
    [job] = planned(capsys, f"{text}              workingDir: {script}")
    [container] = job["spec"]["tfReplicaSpecs"]["Worker"]["template"]["spec"]["containers"]
    assert container["command"] == ["echo", "a", "b “c”, d", "e “f”", "0.10", "1e-3", "on", "010"]
    assert container["workingDir"] == "echo: “x”\n```\n"


@pytest.mark.parametrize(
    ("text", "code", "line", "words"),
    [
        ("\n".join(map(str.strip, TFJOB.splitlines())), "lost-indentation", 4, "raw view"),
        (TFJOB.replace("  name: digits", "name: digits"), "lost-indentation", 5, "Indent"),
        (
            TFJOB.replace("  replicas: 2 ", "  replicas: 1\n      replicas: 2 "),
            "duplicate-key",
            12,
            "Keep one",
        ),
        (TFJOB.replace("restartPolicy", "Replicas"), "duplicate-key", 12, "Keep one"),
        (TFJOB.replace("replicas", "replicsa"), "misspelt-field", 11, "`replicas`"),
        (TFJOB.replace("Worker", "Workers"), "misspelt-field", 10, "`Worker`"),
        (TFJOB.replace("env:", "volumeMount:"), "misspelt-field", 19, "`volumeMounts`"),
        (TFJOB.replace("env:", "volumes:"), "misplaced-field", 19, "Move it"),
        (
            TFJOB.replace("        spec:\n", "        spec:\n         spec:\n"),
            "doubled-key",
            15,
            "Remove",
        ),
        (TFJOB.replace("OnFailure", "OnFail"), "bad-value", 12, "`OnFailure`"),
        (TFJOB.replace("replicas: 2", "replicas: two"), "wrong-type", 11, "Correct"),
        (TFJOB.replace("  name: digits", "\tname: digits"), "bad-yaml", 5, "spaces"),
        (TFJOB.replace("digits\n", "{{ name }}\n"), "bad-yaml", 5, "quotes"),
        (TFJOB.replace("digits\n", "!!python/object:os.system x\n"), "bad-yaml", 5, "Remove"),
        (TFJOB.replace("org/v1", "org/v1beta2"), "unknown-version", 2, "kubeflow.org/v1"),
    ],
    ids=lambda value: value if len(str(value)) < 20 else "",
)
def test_what_is_ambiguous_is_refused_with_its_line(text, code, line, words):
    with pytest.raises(mlt.Error) as caught:
        mlt.apply(text, force=True)
    assert (caught.value.code, words in caught.value.hint) == (code, True)
    assert caught.value.message.startswith(f"the spec, line {line}: ")
    assert not mlt.doctor(text).ok


def test_nothing_is_dropped_silently(capsys):
    others = "---\nkind: Deployment\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
    text = TFJOB.replace("  runPolicy:", "  novelty: {a: [1]}\n  runPolicy:") + others
    job, config_map = planned(capsys, text)
    assert (job["spec"]["novelty"], config_map["kind"]) == ({"a": [1]}, "ConfigMap")
    assert found(text).keys() == {"unknown-field", "left-out"}
    spec = changed(submarine_job("a"), "taskSpecs.Worker.resources", "cpu = 2, memory=2G, gpu=1")
    assert "`gpu=1`" in found(spec)["left-out"].message
    assert '"limits": {"cpu": "2", "memory": "2G"}' in json.dumps(planned(capsys, spec))


@pytest.mark.parametrize(
    "text",
    [
        "#" * 10_000_001,
        "[" * 5_000_000,
        "[“a”, " + "[" * 5_000_000,
        "- " * 100_000,
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
        f"a: &a {'x' * 1_000_000}\nb: [{'*a,' * 1000}]",
        "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)).replace("*a0", "x"),
    ],
    ids=["large", "deep", "curly", "deep block", "alias bomb", "text bomb", "deep aliases"],
)
def test_a_file_past_a_limit_is_refused(text):
    Path("job.yaml").write_text(text)
    assert found("job.yaml").keys() == {"too-large"}


def test_a_fix_keeps_the_comments_and_does_not_reach_an_alias():
    Path("job.yaml").write_text(TFJOB.replace("replicas", "replicsa").replace('"7"', "7"))
    assert mltrain("doctor", "--fix", "job.yaml").stdout == TFJOB
    shared_pod = TFJOB.replace("template:", "template: &pod") + "    Ps: {template: *pod}\n"
    text = shared_pod.replace("        spec:\n", "        spec:\n          restartPolicy: Never\n")
    roles = yaml.safe_load(mlt.doctor(text).fixed)["spec"]["tfReplicaSpecs"]
    assert ["restartPolicy" in role["template"]["spec"] for role in roles.values()] == [False, True]


def test_set_changes_flags_variables_counts_and_any_field(capsys):
    values = ["epochs=5", "rate=1e-3", "SEED=010", "workers=4", "spec.runPolicy.suspend=true"]
    values += ["spec.tfReplicaSpecs.worker.template.spec.containers.tensorflow.workingDir=1.50"]
    [job] = planned(capsys, TFJOB, set=values, env={"A": "$(b)"}, image="other:2", namespace="team")
    worker = job["spec"]["tfReplicaSpecs"]["Worker"]
    assert worker["template"]["spec"]["containers"][0] == {
        "name": "tensorflow",
        "image": "other:2",
        "command": ["python", "train.py", "--epochs", "5", "--rate=1e-3"],
        "env": [{"name": "A", "value": "$$(b)"}, {"name": "SEED", "value": "010"}],
        "workingDir": "1.50",
    }
    assert (worker["replicas"], job["spec"]["runPolicy"]["suspend"]) == (4, True)
    assert job["metadata"]["namespace"] == "team"
    for name, words in (("epoch", "Did you mean `epochs`"), ("spec.runPolicy.limit", "path")):
        with pytest.raises(mlt.Error, match=words):
            mlt.apply(TFJOB, set={name: 1}, dry_run=True)


def test_text_that_kubectl_would_read_as_a_boolean_keeps_its_quotes(capsys):
    spec = changed(TFJOB, f"{CONTAINER}.args", ["y", "N", "on"])
    mlt.apply(spec, on="cluster", dry_run=True)
    assert re.findall(r'- "([a-zA-Z]+)"', capsys.readouterr().out) == ["y", "N", "on"]


def test_set_reads_a_list_as_yaml(capsys):
    [job] = planned(capsys, TFJOB, set=[f"{CONTAINER}.args=[--fast, all]"])
    assert job == changed(TFJOB, f"{CONTAINER}.args", ["--fast", "all"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            ["sh", "-c", 'a --name "my run" --lr=0.1; echo done'],
            ["sh", "-c", "a --name 'b; c' --lr=2; echo done"],
        ),
        (["a", "--lr=0.1 -v", "--name=d e"], ["a", "--lr=2 -v", "--name=b; c"]),
        (
            ["torchrun", "--lr", "a.py", "--lr", "1", "--name", "d"],
            ["torchrun", "--lr", "a.py", "--lr", "2", "--name", "b; c"],
        ),
    ],
)
def test_set_changes_only_the_value_and_only_in_the_specs_that_have_it(capsys, before, after):
    specs = [changed(TFJOB, f"{CONTAINER}.command", before), yaml.safe_load(TFJOB)]
    job, _ = planned(capsys, specs, set={"name": "b; c", "lr": 2})
    assert job == changed(TFJOB, f"{CONTAINER}.command", after)


def test_credentials_within_a_script_are_masked(capsys):
    key = "/abc/" + "Dd1" * 11 + "xy"
    script = f"export HF_TOKEN=abc; AWS_SECRET_ACCESS_KEY={key} DB_PASSWORD=$KEPT python a.py"
    [job] = planned(capsys, changed(TFJOB, f"{CONTAINER}.command", ["sh", "-c", script]))
    masked = script.replace(key, "********").replace("abc", "********")
    assert job == changed(TFJOB, f"{CONTAINER}.command", ["sh", "-c", masked])


def test_credentials_are_pointed_out_and_never_shown(capsys):
    spec = changed(TFJOB, f"{CONTAINER}.env.0", {"name": "DB_PASSWORD", "value": "hunter2x"})
    spec = changed(spec, f"{CONTAINER}.args", ["--api-key", "k3y", "--token-file=/etc/token"])
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "s"},
        "data": {"a": "aGk="},
    }
    shown = json.dumps([planned(capsys, [spec, secret]), planned(capsys, spec, on="local")])
    assert not any(text in shown for text in ("hunter2x", "k3y", "aGk="))
    assert "/etc/token" in shown
    assert "credential-in-spec" in found(spec)
    with pytest.raises(mlt.Error, match="secretKeyRef"):
        mlt.apply(TFJOB, env={"HF_TOKEN": "abc"}, dry_run=True)


@pytest.mark.parametrize(
    ("kind", "files"),
    [
        ("TFJob", ["kubeflow.org_tfjobs"]),
        ("PyTorchJob", ["kubeflow.org_pytorchjobs"]),
        ("CronWorkflow", ["argoproj.io_cronworkflows", "argo-v4/argoproj.io_cronworkflows"]),
    ],
)
def test_no_field_of_the_real_schemas_is_unknown_to_ours(kind, files):
    def unknown(theirs, ours):
        fields = schema.fields_of(ours.strip("[]"))
        for name, inner in theirs.get("items", theirs).get("properties", {}).items():
            if fields and name not in fields:
                yield ours, name
            elif fields and "V1" not in fields[name]:
                yield from unknown(inner, fields[name])

    for file in files:
        definition = yaml.load(shared(f"kubeflow/crds/{file}.yaml").read_text(), parsing.LOADER)
        assert [
            *unknown(definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"], kind)
        ] == []


words = st.text(
    st.characters(codec="utf-8", exclude_categories=["Cc", "Zl", "Zp", "Cn"]), max_size=12
)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=8,
)


@quick
@given(st.dictionaries(words, values, min_size=1), st.booleans())
def test_any_json_reads_back_as_it_was(data, is_ascii):
    text = json.dumps({"x": data}, ensure_ascii=is_ascii)
    assert SpecFile(text, "", Path()).originals == [{"x": data}]


def paths_in(node, path=""):
    for key, item in node.items() if isinstance(node, dict) else enumerate(node):
        yield f"{path}{key}"
        if isinstance(item, dict | list):
            yield from paths_in(item, f"{path}{key}.")


WORKFLOW = {
    "apiVersion": "argoproj.io/v1alpha1",
    "kind": "Workflow",
    "metadata": {"name": "a"},
    "spec": {
        "entrypoint": "a",
        "templates": [{"name": "a", "dag": {"tasks": [{"name": "b", "template": "a"}]}}],
    },
}
VALID_SPECS = [
    CLEAN,
    experiment(role(["a", "--b=${trialParameters.size}"])),
    submarine_job("a"),
    WORKFLOW,
]


def test_an_error_that_a_fix_uncovers_is_reported():
    Path("job.yaml").write_text(TFJOB.replace("metadata:\n  name:", "metadat name:", 1))
    assert "`metadata` must be a mapping" in mltrain("doctor", "--fix", "job.yaml", status=1).stderr


def refusal_of(spec, target):
    try:
        mlt.apply(spec, dry_run=True, on=target)
    except mlt.Error as error:
        return error
    return None


def check_that_doctor_and_apply_agree(spec):
    """What has an error is refused, everything is explained, and a full fix leaves no error."""
    report = mlt.doctor(spec)
    refusals = [refusal_of(spec, target) for target in ("local", "cluster")]

    assert (refusals[1] is None) == report.ok, (report, refusals)
    for problem in [*report.findings, *filter(None, refusals)]:
        assert all((problem.code, problem.message, problem.hint)), problem
    if report.is_fixed:
        assert mlt.doctor(report.fixed.encode()).ok


@settings(quick, max_examples=400)
@given(st.sampled_from([(s, path) for s in VALID_SPECS for path in paths_in(s)]), values)
def test_any_value_in_any_field_gives_findings_and_no_crash(place, value):
    check_that_doctor_and_apply_agree(changed(*place, value))


@quick
@given(
    st.integers(0, len(TFJOB)), st.integers(0, 40), st.text(" \n\t:-[]{}\"'&*|#“”`x", max_size=4)
)
def test_any_typo_gives_findings_and_no_crash(start, length, typed):
    check_that_doctor_and_apply_agree(f"{TFJOB[:start]}{typed}{TFJOB[start + length :]}".encode())
