"""The doctor on specs: upstream's, the four cases, and each trap on its own."""

import importlib.metadata
import json
import os
import re
from pathlib import Path

import pytest
import yaml
from support.commands import mltrain
from support.files import write
from support.specs import TFJOB, changed, collector, experiment, found, planned, python, role, tfjob
from support.upstream import SHARED, shared

import jupyter_mltrain as mlt

UPSTREAM = [*SHARED.glob("kubeflow/manifests/*/*"), *SHARED.glob("samples/00?-[!t]*")]
UPSTREAM += SHARED.glob("samples/001-*")
BROKEN = {
    "0.8-pytorch-named-environment.json": "no-image",
    "002-experiment-stuck.yaml": "collector-path",
    "002-experiment-pasted-from-a-web-page.yaml": "doubled-key",
}
CASE_002 = "samples/002-experiment-stuck.yaml"
WORKER = "spec.tfReplicaSpecs.Worker"
MAIN = f"{WORKER}.template.spec.containers.0"
TUNE = experiment(role(["python", "a.py", "--size=${trialParameters.size}"]), metric="error")
TRIAL = "spec.trialTemplate.trialSpec"
FLOW = yaml.safe_load("""
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {generateName: flow-}
spec:
  entrypoint: main
  templates:
    - {name: main, dag: {tasks: [{name: a, template: one}, {name: b, template: one, depends: a}]}}
    - {name: one, container: {image: busybox, command: [echo]}}
""")


@pytest.mark.parametrize("path", sorted(UPSTREAM), ids=lambda path: path.name)
def test_an_upstream_spec_passes_or_gets_its_true_fault(capsys, path):
    if path.name in BROKEN:
        with pytest.raises(mlt.Error) as caught:
            mlt.apply(path, dry_run=True)
        assert caught.value.code == BROKEN[path.name]
    else:
        assert planned(capsys, path) == planned(capsys, path) != []
        assert mlt.doctor(mlt.doctor(path).fixed).ok


def test_submarines_experiment_becomes_case_001(capsys):
    [made] = planned(capsys, shared("kubeflow/manifests/submarine/0.8-tf-mnist.json"))
    for name in ("001-tfjob-running.json", "001-tfjob-pasted-from-a-web-page.txt"):
        [case] = planned(capsys, shared(f"samples/{name}"))
        assert (made["spec"], made["metadata"]["labels"]) == (
            case["spec"],
            case["metadata"]["labels"],
        )
    assert re.fullmatch(r"experiment-\d{13}-\d{4}", made["metadata"]["name"])
    assert made["spec"]["runPolicy"] == {"backoffLimit": 3}


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_case_003_becomes_the_tfjob_that_submarine_would_make(capsys, form):
    path = shared(f"samples/003-submarine-job.{form}")
    library, [job] = yaml.safe_load(path.read_text())["librarySpec"], planned(capsys, path)
    container = {
        "name": "tensorflow",
        "image": library["image"],
        "command": library["cmd"].split(" "),
        "env": [{"name": "ENV_1", "value": "ENV1"}],
        "resources": {"limits": {"cpu": "4", "memory": "2048M", "nvidia.com/gpu": "1"}},
    }
    each = {
        "replicas": 2,
        "restartPolicy": "OnFailure",
        "template": {"spec": {"containers": [container]}},
    }
    assert job["metadata"] == {"name": "mnist", "namespace": "submarine"}
    assert job["spec"] == {"tfReplicaSpecs": {"PS": each, "Worker": each}}
    assert "keep their GPUs" in found(path)["ps-never-ends"].message


@pytest.mark.parametrize("path", [CASE_002, "samples/002-experiment-pasted-from-a-web-page.yaml"])
def test_case_002_gets_every_cause_with_its_line_and_its_fix_has_none(path):
    done = mltrain("doctor", shared(path), "--json", status=1)
    findings = {each["code"]: each for each in json.loads(done.stdout)["findings"]}
    assert findings.keys() >= {
        *("collector-path", "collector-misses", "sidecar", "restart-policy", "restarts-for-ever"),
        *("goal-unreachable", "too-many-trials", "failure-budget"),
    }
    assert findings["collector-path"]["evidence"].endswith(", line 19")
    assert "/train" in findings["collector-path"]["message"]

    mended = mltrain("doctor", shared(path), "--fix").stdout
    assert [finding.code for finding in mlt.doctor(mended).findings] == ["offline"]


def test_case_002s_log_and_script_are_evidence():
    words = "printed `val_loss: 0.1389`, but the collector reads TensorBoard events in /train"
    errors = found(shared(CASE_002), "error", log=shared("samples/002-trial.log"))
    assert words in errors["collector-misses"].message

    write("train.py", "import keras\nmodel.fit(x, y)")
    copy = write("tune.yaml", shared(CASE_002).read_text())
    assert "writes no summaries" in found(copy, "error")["collector-misses"].message


def trial(path, value):
    return changed(TUNE, f"{TRIAL}.{path}", value)


def writing(kind, path, *words):
    return experiment(role(["python", *words, SIZE]), collector(kind, path), metric="error")


SIZE = "${trialParameters.size}"
SPACE = "spec.parameters.0.feasibleSpace"
FILTER = "spec.metricsCollectorSpec.source.filter.metricsFormat"
TRAPS = [
    ("name-too-long", changed(TFJOB, "metadata.name", "a" * 55), True),
    ("name-too-long", changed(TUNE, "metadata.name", "a" * 41), True),
    ("bad-name", changed(TFJOB, "metadata.name", "My_Job"), True),
    ("container-name", changed(TFJOB, f"{MAIN}.name", "main"), True),
    ("command-split", changed(TFJOB, f"{MAIN}.command", ["python train.py", "-v"]), True),
    ("no-image", changed(TFJOB, f"{MAIN}.image", None), False),
    ("bad-reference", changed(TFJOB, f"{MAIN}.volumeMounts", [{"name": "a"}]), False),
    ("bad-value", changed(TFJOB, f"{MAIN}.resources.limits", {"memory": "512m"}), True),
    ("bad-value", changed(TFJOB, f"{MAIN}.resources.requests", {"nvidia.com/gpu": 1}), True),
    ("bad-value", tfjob(Chief=role(["a"]), Master=role(["a"])), False),
    ("restarts-for-ever", changed(TFJOB, f"{WORKER}.restartPolicy", "ExitCode"), True),
    ("deadline-ignored", changed(TFJOB, "spec.runPolicy.activeDeadlineSeconds", 9), True),
    ("ps-never-ends", tfjob(Worker=role(["a"]), PS=role(["a"])), True),
    ("too-many-trials", changed(TUNE, "spec.maxTrialCount", 9), True),
    ("no-trial-limit", changed(TUNE, "spec.maxTrialCount", None), False),
    ("failure-budget", changed(TUNE, "spec.maxFailedTrialCount", None), True),
    ("bad-value", changed(TUNE, "spec.parallelTrialCount", 4), True),
    ("bad-space", changed(TUNE, f"{SPACE}.min", "20"), False),
    ("bad-space", changed(TUNE, f"{SPACE}.min", "0.5"), False),
    ("bad-algorithm", changed(TUNE, "spec.parameters.0.parameterType", "double"), False),
    ("bad-algorithm", changed(TUNE, "spec.algorithm.algorithmName", "bayesian"), True),
    ("bad-placeholder", trial(f"{MAIN}.command.2", "${trialParameters.sise}"), False),
    ("wrong-type", trial(f"{WORKER}.replicas", "${trialParameters.size}"), False),
    ("container-name", changed(TUNE, "spec.trialTemplate.primaryContainerName", "main"), True),
    ("no-primary-pod", changed(TUNE, "spec.trialTemplate.primaryPodLabels", {"a": "b"}), True),
    ("command-unquoted", trial(f"{MAIN}.command", python("print(${trialParameters.size})")), True),
    (
        "command-unquoted",
        trial(f"{MAIN}.command", ["sh", "-c", "a ${trialParameters.size}\n"]),
        True,
    ),
    ("bad-filter", changed(TUNE, FILTER, [r"(?<=a)(\w+)=(\d+)"]), False),
    ("bad-filter", changed(TUNE, FILTER, [r"(\w+): (\d+\.\d+)"]), True),
    ("collector-misses", changed(TUNE, "spec.objective.objectiveMetricName", "val_loss"), True),
    ("collector-misses", changed(TUNE, "spec.objective.objectiveMetricName", "a/b"), True),
    (
        "collector-path",
        changed(TUNE, "spec.metricsCollectorSpec", collector("File", "/m/a")),
        False,
    ),
    *(
        ("bad-value", changed(TFJOB, f"{MAIN}.resources.limits", limits), False)
        for limits in ({"nvidia.com/gpu": 0.5}, {"gpu": 1}, {"nvidia.com/gpus": 1}, {"memory": 4})
    ),
    ("bad-value", changed(TFJOB, "metadata.labels", {"owner": "a@b.c"}), False),
    ("restarts-for-ever", changed(TFJOB, f"{WORKER}.restartPolicy", "Always"), True),
    ("bad-algorithm", changed(TUNE, "spec.algorithm.algorithmName", "hyperopt"), False),
    ("collector-misses", trial(f"{MAIN}.command", ["sh", "-c", f"a {SIZE}; echo done"]), True),
    ("command-unquoted", trial(f"{MAIN}.command", ["sh", "-c", f"a {SIZE}  # trains"]), True),
    ("collector-path", writing("File", "/app/m.log", "/app/a.py", "/app/m.log"), False),
    ("bad-reference", changed(FLOW, "spec.entrypoint", "mian"), False),
    (
        "bad-reference",
        changed(FLOW, "spec.templates.1.container.args", ["{{inputs.parameters.x}}"]),
        False,
    ),
    ("step-cycle", changed(FLOW, "spec.templates.0.dag.tasks.0.depends", "b.Succeeded"), False),
    (
        "bad-schedule",
        FLOW
        | {
            "kind": "CronWorkflow",
            "spec": {"workflowSpec": FLOW["spec"], "schedules": ["61 * * * *"]},
        },
        False,
    ),
]


def test_the_specs_that_the_traps_start_from_are_sound():
    assert [found(spec) for spec in (TFJOB, TUNE, FLOW)] == [{}, {}, {}]


@pytest.mark.parametrize(("code", "spec", "has_fix"), TRAPS, ids=[trap[0] for trap in TRAPS])
def test_a_trap_is_found_alone_and_its_fix_leaves_nothing(code, spec, has_fix):
    assert found(spec).keys() == {code}
    assert bool(found(spec)[code].edits) == has_fix
    assert not has_fix or found(mlt.doctor(spec).fixed) == {}


@pytest.mark.parametrize(
    "spec",
    [
        trial(f"{MAIN}.command", ["python", "a.py", f"--size {SIZE}"]),
        trial(
            f"{MAIN}.command", ["sh", "-c", f"pip install x && python -c 'a; b({SIZE})' | tee c"]
        ),
        writing("TensorFlowEvent", "/train", "lightning.py", "--root=/train"),
        writing("TensorFlowEvent", "/train", "b.py", "--tensorboard=true"),
        writing("TensorFlowEvent", "/train", "b.py", "--log_dir=train"),
    ],
)
def test_what_may_work_gets_no_error_and_is_not_rewritten(spec):
    write("lightning.py", "import lightning")
    report = mlt.doctor(write("tune.yaml", yaml.safe_dump(spec)))
    assert report.ok
    assert not any(finding.edits for finding in report.findings if finding.code != "sidecar")


def test_a_shells_script_stays_one_item_when_it_is_mended():
    spec = changed(changed(TFJOB, f"{MAIN}.command", ["sh", "-c"]), f"{MAIN}.args", "python a.py")
    pod = yaml.safe_load(mlt.doctor(spec).fixed)["spec"]["tfReplicaSpecs"]["Worker"]["template"]
    assert pod["spec"]["containers"][0]["args"] == ["python a.py"]


@pytest.mark.parametrize(
    ("spec", "options", "words"),
    [
        (FLOW, {"image": "other"}, "cannot tell which"),
        (changed(TFJOB, f"{MAIN}.env.0.value", "********"), {}, "is masked"),
        (
            [
                changed(TFJOB, "metadata.namespace", "a"),
                {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "namespace": "b"}},
            ],
            {},
            "The Secret is for `b`",
        ),
    ],
)
def test_what_would_go_astray_in_silence_is_refused(spec, options, words):
    with pytest.raises(mlt.Error, match=words):
        mlt.apply(spec, dry_run=True, **options)


def test_an_error_refuses_the_spec_unless_it_is_forced():
    write("job.json", json.dumps(changed(TFJOB, f"{MAIN}.name", "main")))
    refusal = mltrain("apply", "job.json", "--dry-run", status=2)
    assert (refusal.stdout, "job.json, line 1: " in refusal.stderr) == ("", True)
    forced = mltrain("apply", "-", "--dry-run", "--force", input=Path("job.json").read_text())
    assert yaml.safe_load(forced.stdout)["kind"] == "TFJob"
    assert "[no-such-file]" in mltrain("doctor", "other.yaml", status=2).stderr
    assert "[no-such-run]" in mltrain("doctor", "other", status=2).stderr


def test_the_set_up_is_checked_with_no_cluster():
    findings = mlt.doctor().findings
    graded = {finding.code: finding.severity for finding in findings}
    assert graded == {
        "home": "ok",
        "local": "ok",
        "framework": "ok",
        "extension": "ok",
        "no-cluster": "note",
    }
    assert f"Keras {importlib.metadata.version('keras')} took one step" in str(findings)


def test_what_the_set_up_lacks_is_named(without_frameworks):
    assert "[no-cluster]" in mltrain("doctor", "--on", "cluster", status=1).stdout

    write(
        "jupyter/jupyter_server_config.json",
        '{"ServerApp": {"jpserver_extensions": {"jupyter_mltrain": false}}}',
    )
    elsewhere = os.environ | {"JUPYTER_CONFIG_PATH": str(Path("jupyter").absolute())}
    assert "[no-extension]" in mltrain("doctor", env=elsewhere).stdout
    write("mltrain.toml", "wokers = 2")
    assert "[bad-settings]" in mltrain("doctor", status=1).stdout


@pytest.mark.thorough
def test_a_cells_run_is_examined_too():
    run = mlt.tfjob("raise ValueError('bad batch')", "examined")
    with pytest.raises(mlt.RunFailed):
        run.wait()
    [finding] = mlt.doctor(run).findings
    assert (finding.severity, finding.code) == ("error", "code-error")
    assert finding.evidence.endswith("worker-0's last line: ValueError: bad batch")
    assert "Failed" in mltrain("doctor", "examined", status=1).stdout
