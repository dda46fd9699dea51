"""The objects that a job becomes, with no cluster in reach."""

import importlib.metadata
import json

import pytest
import yaml
from support.commands import mltrain
from support.files import write
from support.upstream import shared

import jupyter_mltrain as mlt


@pytest.fixture
def plan(capsys):
    def documents(start=mlt.tfjob, **options):
        assert start("pass", "train", on="cluster", dry_run=True, **options) is None
        return list(yaml.safe_load_all(capsys.readouterr().out))

    return documents


def pod_of(job, role="Worker"):
    return job["spec"]["tfReplicaSpecs"][role]["template"]


def test_options_express_all_of_case_001():
    theirs = json.loads(shared("samples/001-tfjob-running.json").read_text())["spec"]
    options = """--on cluster --workers 2 --ps 1 --gpus 1 --cpu 2 --memory 1024M
        --memory-limit 2048M --resources ps:cpu=4,memory=2048M,memory-limit=4096M
        --env ENV_1=ENV1 --retries 3
        --volume submarine-tensorboard-pvc/submarine-tensorboard/tensorflow-dist-mnist:/logs
        --image apache/submarine:tf-mnist-with-summaries-1.0 --restart-policy OnFailure"""
    printed = mltrain("run", write("train.py", "pass"), *options.split(), "--dry-run").stdout
    job = next(yaml.safe_load_all(printed))

    for role, their_role in (("PS", "Ps"), ("Worker", "Worker")):
        ours, wanted = job["spec"]["tfReplicaSpecs"][role], theirs["tfReplicaSpecs"][their_role]
        [container], [their_container] = (
            r["template"]["spec"]["containers"] for r in (ours, wanted)
        )
        for key in ("replicas", "restartPolicy"):
            assert ours[key] == wanted[key]
        for key in ("name", "image", "resources"):
            assert container[key] == their_container[key]
        assert their_container["env"][0] in container["env"]
        annotations = wanted["template"]["metadata"]["annotations"]
        assert ours["template"]["metadata"]["annotations"].items() >= annotations.items()
        [mount] = (m for m in container["volumeMounts"] if m["mountPath"] == "/logs")
        assert mount | {"name": "volume"} == their_container["volumeMounts"][0]
        [volume] = wanted["template"]["spec"]["volumes"]
        assert volume | {"name": mount["name"]} in ours["template"]["spec"]["volumes"]
    assert job["spec"]["runPolicy"] == {"cleanPodPolicy": "Running", "backoffLimit": 4}
    assert job["spec"]["enableDynamicWorker"]


def test_it_prints_the_same_each_time_and_no_credential():
    secret = "correct-horse-battery"
    options = ["--env", f"API_KEY={secret}", "--pip", f"x @ https://me:{secret}@host.invalid/x.whl"]
    script = write("train.py", "pass")
    first, second = (mltrain("run", script, "--on", "cluster", "--dry-run", *options) for _ in "12")

    assert (first.stdout, first.stderr) == (second.stdout, "")
    assert secret not in first.stdout
    kinds = [document["kind"] for document in yaml.safe_load_all(first.stdout)]
    assert kinds == ["TFJob", "Secret", "Service", "PersistentVolumeClaim", "Job", "ConfigMap"]


def test_the_default_image_matches_the_notebook(plan):
    version = importlib.metadata.version("tensorflow-cpu")
    for gpus, variant in ((0, ""), (1, "-gpu")):
        [container] = pod_of(plan(gpus=gpus)[0])["spec"]["containers"]
        assert container["image"] == f"tensorflow/tensorflow:{version}{variant}"


def test_a_default_image_gets_the_notebooks_versions_of_what_the_code_imports(capsys):
    def installed(**options):
        write("helper.py", "import yaml")
        code = "import json, helper, sklearn.svm, jupyter_mltrain\nfrom google import protobuf"
        script = write("train.py", code)
        mlt.tfjob(script, on="cluster", dry_run=True, **options)
        first_line = capsys.readouterr().out.splitlines()[0]
        return json.loads(first_line.partition(": ")[2]) if first_line.startswith("#") else []

    names = ("protobuf", "scikit-learn", "PyYAML")
    imported = [f"{name}=={importlib.metadata.version(name)}" for name in names]
    cuda = f"tensorflow[and-cuda]=={importlib.metadata.version('tensorflow-cpu')}"
    assert installed() == imported
    assert installed(gpus=1) == [cuda, *imported]
    assert installed(image="mine", gpus=1) == []
    assert installed(image="mine", pip=["auto", "pyyaml<6"]) == ["pyyaml<6", *imported[:2]]


def test_the_longest_names_fit_under_every_engine(capsys):
    for engine in ("tfjob", "job"):
        options = {"on": "cluster", "engine": engine, "evaluator": True, "dry_run": True}
        mlt.tfjob("pass", "a" * 200, **options)
        for document in yaml.safe_load_all(capsys.readouterr().out):
            longest_suffix = "-evaluator-0" if document["kind"] == "TFJob" else "-999"
            assert len(document["metadata"]["name"] + longest_suffix) <= 63


TEMPLATE = """\
metadata:
  labels: {team: vision}
spec:
  priorityClassName: high
  containers:
    - name: tensorflow
      env: [{name: MODE, value: "é"}]
      resources: {limits: {rdma/ib: 1}}
"""


def test_a_pod_template_is_merged_over_ours(plan):
    options = {"env": {"MODE": "ours", "KEPT": "1"}, "gpus": 1}
    pod = pod_of(plan(pod_template=write("pod.yaml", TEMPLATE), **options)[0])
    [container] = pod["spec"]["containers"]

    assert pod["metadata"]["labels"].items() > {("team", "vision")}
    assert pod["spec"]["priorityClassName"] == "high"
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1", "rdma/ib": 1}
    assert container["env"][:2] == [{"name": "MODE", "value": "é"}, {"name": "KEPT", "value": "1"}]


@pytest.mark.parametrize(
    "content",
    [
        TEMPLATE.replace("\n", "\r\n").encode("utf-8-sig"),
        TEMPLATE.encode("utf-16"),
        f"---\n{TEMPLATE}---\n".encode(),
        f"apiVersion: v1\nkind: Pod\n{TEMPLATE}".encode(),
        json.dumps({"template": yaml.safe_load(TEMPLATE)}, indent="\t").encode(),
    ],
    ids=["Windows", "UTF-16", "markers", "a Pod", "JSON with tabs"],
)
def test_a_pod_template_reads_the_same_in_any_usual_form(plan, tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    assert plan(pod_template="other") == plan(pod_template=write("pod.yaml", TEMPLATE))


BOMB = "".join(f"k{n}: &k{n} [{f'*k{n - 1}, ' * 9 if n else 1}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "0 documents"),
        ("spec: [", "not YAML at line"),
        ("containers: []", "`containers` is at its top level"),
        ("spec: {containers: none}", "not a list"),
        ("spec: {containers: [{command: [sh]}]}", "command"),
        ("spec: {containers: [{env: [{name: HF_TOKEN, value: hunter22}]}]}", "credential"),
        (BOMB, "20,000 values"),
        ("#" * 300_000, "256 KiB"),
    ],
    ids=range(8),
)
def test_a_bad_pod_template_is_refused(plan, text, words):
    with pytest.raises(mlt.Error) as caught:
        plan(pod_template=write("pod.yaml", text))
    assert (caught.value.code, words in caught.value.message) == ("bad-pod-template", True)
    assert "hunter22" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"volume": "data/../x:/x"}, "a claim and a path"),
        ({"volume": ["a:/x", "b:/x"]}, "Two volumes"),
        ({"namespace": "a/b"}, "namespace's name"),
        ({"store": "gs://bucket"}, "s3://"),
        ({"pip": "--index-url=x"}, "no flags"),
        ({"memory": "2Gi", "memory_limit": "1Gi"}, "below"),
        ({"retries": 1, "restart_policy": "Never"}, "despite"),
        ({"engine": "trainjob"}, "tfjob, job"),
    ],
    ids=range(8),
)
def test_a_bad_option_is_refused(plan, options, words):
    with pytest.raises(mlt.Error) as caught:
        plan(**options)
    assert words in str(caught.value)


def test_a_train_job_refuses_what_it_cannot_carry(plan):
    options = {"start": mlt.pytorchjob, "engine": "trainjob", "image": "torch:1", "gpus": 2}
    assert plan(**options)[0]["spec"]["trainer"]["numProcPerNode"] == 2
    with pytest.raises(mlt.Error, match="priorityClassName"):
        plan(pod_template=write("pod.yaml", TEMPLATE), **options)
