"""Specs on a cluster: as they are where their operator is, and as plain Jobs where it is not."""

import contextlib
import json

import pytest
import yaml
from support import kube, specs
from support.commands import mltrain
from support.foreign import restore_experiment
from support.runs import codes
from support.specs import PRINTS_LIKE_KERAS, changed, collector, experiment, python, tfjob
from support.upstream import shared
from support.waiting import gate, until

import jupyter_mltrain as mlt

SIZE = "--batch_size=${trialParameters.size}"
MEETS_ITS_PEERS = """
import json, os, socket, time
config = json.loads(os.environ["TF_CONFIG"])
if config["task"]["type"] == "ps":
    server = socket.create_server(("", 2222))
    while True:
        server.accept()[0].sendall(b"hello")
while True:
    try:
        print(socket.create_connection(config["cluster"]["ps"][0].split(":")).recv(9).decode())
        break
    except OSError:
        time.sleep(0.2)
"""
WRITES_SUMMARIES = """
import sys, tensorflow as tf
size = int(sys.argv[1].partition("=")[2])
with tf.summary.create_file_writer(sys.argv[2].partition("=")[2] + "/test").as_default():
    for step in (1, 2):
        tf.summary.scalar("error", size / step, step)
tf.summary.flush()
"""


def role(command, count=1, image="IMAGE_PLAIN", **container):
    return specs.role(command, count, image=kube.given(image), **container)


def with_script(spec, text):
    """The spec and the ConfigMap that gives its workers `/code/train.py`."""
    job = spec["spec"].get("trialTemplate", {}).get("trialSpec", spec)
    pod = job["spec"]["tfReplicaSpecs"]["Worker"]["template"]["spec"]
    pod["volumes"] = [{"name": "code", "configMap": {"name": "code"}}]
    pod["containers"][0]["volumeMounts"] = [{"name": "code", "mountPath": "/code"}]
    return [spec, kube.make("ConfigMap", "code", data={"train.py": text})]


@pytest.fixture
def no_operator(namespace):
    if kube.served() != ["job"] or kube.has_katib() or kube.has_argo():
        pytest.skip("The cluster has a controller.")


def test_a_tfjob_runs_with_its_peers_and_its_curves_and_leaves_nothing(namespace):
    worker = role(python(f"{MEETS_ITS_PEERS}\n{PRINTS_LIKE_KERAS}"), 2)
    spec = tfjob(Worker=worker, PS=role(python(MEETS_ITS_PEERS)))
    run = mlt.apply(changed(spec, "spec.successPolicy", "AllWorkers")).wait()

    assert [run.logs(name).split()[0] for name in ("worker-0", "worker-1")] == ["hello"] * 2
    assert run.history["val_loss"] == [1e-04, 5e-05, 3.3333e-05]
    assert ("fallback" if kube.served() == ["job"] else "still-running") in codes(run)
    assert [each["name"] for each in json.loads(mltrain("list", "--json").stdout)] == [run.name]
    run.delete()
    until(lambda: not namespace.leftovers())


def test_a_failure_is_blamed_and_a_clone_fixes_it_and_stop_frees_the_pods(namespace):
    code = f"import sys\nassert sys.argv[1] == '--mode=wait', 'bad mode'\nprint('up')\n{gate()}"
    run = mlt.apply(tfjob(Worker=role([*python(code), "--mode=fail"])))
    with pytest.raises(mlt.RunFailed, match="worker-0 exited with status 1"):
        run.wait()
    assert mlt.doctor(run).findings[0].evidence.endswith("AssertionError: bad mode")

    clone = run.clone(mode="wait")
    until(clone.logs)
    clone.stop()
    assert (clone.status, mlt.get("digits")) == ("Stopped", clone)
    until(lambda: all(pod["status"]["phase"] != "Running" for pod in namespace.get("pods")))


def test_a_job_keeps_its_name_and_its_fields_and_is_listed_once(namespace):
    pod = role(python("print('loss=0.5')"))["template"]
    pod["spec"] |= {"restartPolicy": "Never", "enableServiceLinks": False}
    spec = kube.make("Job", "mine", "batch/v1", spec={"template": pod, "backoffLimit": 0})
    first, second = mlt.apply(spec).wait(), mlt.apply(spec).wait()

    kept, renamed = namespace.get("jobs")
    assert (kept["metadata"]["name"], kept["spec"]["template"]["spec"]["enableServiceLinks"]) == (
        "mine",
        False,
    )
    assert renamed["metadata"]["name"] in second.findings[0].message
    assert (first.history, mlt.get("mine")) == ({"loss": [0.5]}, second)
    assert mlt.apply(namespace.kubectl("get", "job", "mine", "-o", "yaml")).wait().history


def test_a_job_of_several_completions_is_followed_to_the_last(namespace):
    pod = role(python("print('loss=0.5')"))["template"]
    pod["spec"]["restartPolicy"] = "Never"
    spec = kube.make("Job", "thrice", "batch/v1", spec={"template": pod, "completions": 3})
    mlt.apply(spec).wait()

    assert namespace.get("jobs")[0]["status"]["succeeded"] == 3


def test_changing_a_config_map_that_the_namespace_had_is_said(namespace):
    def applied(text):
        spec = tfjob(Worker=role(["python3", "/code/train.py"]))
        run = mlt.apply(with_script(spec, f"print({text!r})")).wait()
        return run.logs(), "updated" in codes(run)

    assert list(map(applied, "aab")) == [("a\n", False), ("a\n", False), ("b\n", True)]


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["StdOut", "File", "TensorFlowEvent"])
def test_a_search_is_scored_by_its_own_collector(namespace, kind):
    command = ["python3", "/code/train.py", SIZE]
    script = "import sys, time; time.sleep(3); print(f'error={int(sys.argv[1][-2:]) / 2}', file=%s)"
    source, text, image = {
        "StdOut": (None, script % "sys.stdout", "IMAGE_PLAIN"),
        "File": (collector(kind, "/out/m"), script % "open('/out/m', 'w')", "IMAGE_PLAIN"),
        "TensorFlowEvent": (collector(kind, "/out"), WRITES_SUMMARIES, "IMAGE_TENSORFLOW"),
    }[kind]
    spec = experiment(role([*command, "--log_dir=/out"], image=image), source, metric="error")
    run = mlt.apply(with_script(spec, text)).wait()

    assert sorted(trial.value for trial in run.trials) == [8.5, 9, 9.5]
    assert run.history["error"][-1] == 8.5
    run.delete()
    until(lambda: namespace.leftovers() == ["configmaps/code"])


def test_a_jobs_event_files_are_read_while_it_runs(namespace):
    command = [*python(f"{WRITES_SUMMARIES}\n{gate()}"), "--size=8", "--log_dir=/tmp/logs"]
    run = mlt.apply(tfjob(Worker=role(command, image="IMAGE_TENSORFLOW")))
    until(lambda: run.history == {"val_error": [8, 4]})
    run.delete()


def test_case_002_is_diagnosed_and_its_fix_runs_to_the_end(namespace):
    folder = namespace.add_claim("tfpvc")
    (folder / "train.py").write_text(f"import time; time.sleep(3)\n{PRINTS_LIKE_KERAS}")
    path, place = shared("samples/002-experiment-stuck.yaml"), ["--namespace", namespace.name]
    done = mltrain("doctor", path, "--fix", *place)
    assert "[collector-path]" in done.stderr
    assert "has no ConfigMap `configmap`" in done.stderr

    namespace.apply(kube.make("ConfigMap", "configmap", data={"datadir": "/kn/data"}))
    options = {"image": kube.given("IMAGE_PLAIN"), "set": {"parallelTrialCount": 3}}
    run = mlt.apply(done.stdout, namespace=namespace.name, **options).wait()
    assert (len(run.trials), run.best.params, run.best.value) == (5, {"batch_size": 18}, 3.3333e-05)


def test_stop_ends_a_search_or_one_trial_of_it(namespace):
    code = f"print('up')\n{gate()}"
    spec = experiment(role(["python3", "-u", "/code/train.py", SIZE]), metric="error")
    run = mlt.apply(with_script(spec, code))
    until(lambda: run.trials and "up" in run.trials[0].logs())
    run.trials[0].stop()
    until(lambda: len(run.trials) == 3)
    run.stop()
    assert (run.status, {trial.status for trial in run.trials}) == ("Stopped", {"Stopped"})
    until(lambda: namespace.leftovers() == ["configmaps/code"])


@kube.alone
def test_what_the_namespace_will_not_have_is_said_before_anything_is_created(namespace):
    def findings(**container):
        return specs.found(tfjob(Worker=role(["true"], 2, **container)))

    assert "containerPort" in findings(ports=[{"containerPort": 99999}])["refused"].message
    assert "`keys`" in findings(envFrom=[{"secretRef": {"name": "keys"}}])["missing-secret"].message
    namespace.apply(kube.make("ResourceQuota", "team", spec={"hard": {"requests.cpu": "1"}}))
    until(lambda: namespace.get("resourcequotas")[0].get("status"))
    assert findings()["quota"].severity == "warning"
    with pytest.raises(mlt.Error, match=r"allows 1 of `requests\.cpu`, and one job needs 2"):
        mlt.apply(tfjob(Worker=role(["true"], 2, resources={"requests": {"cpu": 1}})))
    kube.kubectl("label", "namespace", namespace.name, "istio-injection=enabled")
    with kube.schemas("tfjobs") if kube.served() == ["job"] else contextlib.nullcontext():
        assert "sidecar" in findings()
    assert (namespace.leftovers(), mlt.runs()) == ([], [])


def test_the_set_up_is_checked(namespace, without_frameworks, monkeypatch):
    namespace.apply(kube.make("ResourceQuota", "team", spec={"hard": {"pods": "0"}}))
    until(lambda: namespace.get("resourcequotas")[0].get("status"))
    findings = json.loads(mltrain("doctor", "--json").stdout)["findings"]
    graded = {finding["code"]: finding["severity"] for finding in findings}
    assert (
        graded.items()
        >= {"cluster": "ok", "rights": "ok", "engine": "ok", "quota": "warning"}.items()
    )

    namespace.withhold("services", "create")
    monkeypatch.setenv("MLTRAIN_STORE", "pvc://absent")
    said = mltrain("doctor", status=1).stdout
    assert ("may not create services" in said, "[bad-store]" in said) == (True, True)


def test_the_doctor_says_why_anyones_job_waits(namespace):
    pod = role(["true"], resources={"limits": {"nvidia.com/gpu": 9}})["template"]
    pod["spec"]["restartPolicy"] = "Never"
    namespace.apply(kube.make("Job", "greedy", "batch/v1", spec={"template": pod}))
    said = mltrain("doctor", "greedy", status=1).stdout
    assert "needs 9 GPUs on one node" in said
    assert "at worker-0 is Pending" in said


@kube.alone
@pytest.mark.usefixtures("no_operator")
class TestWithSchemasAlone:
    def test_a_forced_tfjob_keeps_what_we_do_not_model_and_another_falls_back(self, namespace):
        spec = changed(tfjob(Worker=role(python("print(1)"))), "spec.backoffLimit", 3)
        spec = changed(spec, "spec.runPolicy.schedulingPolicy.queue", "gold")
        with kube.schemas("tfjobs"):
            forced = mlt.apply(spec, engine="tfjob")
            [made] = namespace.get("tfjobs")
            assert made["spec"]["runPolicy"] == {
                "suspend": False,  # the schema's default
                "backoffLimit": 3,
                "schedulingPolicy": {"queue": "gold"},
            }
            assert "operator is not running" in kube.finding(forced, "no-operator").message
            forced.delete()

            run = mlt.apply(spec).wait()
            assert (run.logs(), codes(run)) == ("1\n", ["repaired", "fallback", "left-out"])
            assert "novelty" in specs.found(changed(spec, "spec.novelty", 1))["refused"].message
            until(lambda: not namespace.leftovers())

    def test_a_search_does_without_katib_and_the_operator(self, namespace):
        spec = experiment(role(["echo", "error=${trialParameters.size}"]), metric="error")
        with kube.schemas("experiments", "trials", "suggestions", "tfjobs"):
            run = mlt.apply(spec).wait()
            assert [trial.value for trial in run.trials] == [17, 18, 19]
            until(lambda: not namespace.leftovers())

            label = "katib.kubeflow.org/metrics-collector-injection-"
            kube.kubectl("label", "namespace", namespace.name, label)
            assert "namespace-unlabelled" in specs.found(spec, "error")

    def test_anothers_case_002_is_diagnosed_and_fixed(self, namespace):
        with kube.schemas("experiments", "trials", "suggestions", "tfjobs"):
            restore_experiment(namespace, "002-no-collector-injected")
            done = mltrain("doctor", "tune", "--fix")
            assert "at spec.trialTemplate.primaryPodLabels" in done.stderr
            assert "no-primary-pod" in codes(mlt.get("tune"))
            assert "primaryPodLabels" not in yaml.safe_load(done.stdout)["spec"]["trialTemplate"]

    @pytest.mark.thorough
    def test_a_workflow_is_a_run_and_a_cron_workflow_a_schedule(self, namespace):
        flow = shared("kubeflow/manifests/workflow/dag-diamond.yaml")
        cron = shared("kubeflow/manifests/workflow/cron-workflow-multiple-schedules.yaml")
        with pytest.raises(mlt.Error, match="no Workflow API"):
            mlt.apply(flow)
        with kube.schemas("workflows", "cronworkflows", group="argoproj.io", folder="argo-v4/"):
            run, schedule = mlt.apply(flow), mlt.apply(cron)
            until(lambda: list(run.steps) == ["A", "B", "C", "D"])
            assert run.name.startswith("dag-diamond-")
            assert [each.cron for each in mlt.schedules()] == ["*/3 * * * *; */2 * * * *"]
            with pytest.raises(mlt.Error, match="already, and both would fire"):
                mlt.apply(cron)
            schedule.pause()
            assert namespace.get("cronworkflows")[0]["spec"]["suspend"]
            run.delete()
            schedule.delete()
            until(lambda: not namespace.leftovers())
