"""Runs come home from namespaces with rules for pods, or are refused before anything is made."""

import json

import pytest
from support import kube
from support.files import write
from support.runs import codes
from support.waiting import gate, until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

WHO = """
import getpass, os, pathlib
(pathlib.Path.home() / ".cache").mkdir(exist_ok=True)
uid, user = os.getuid(), getpass.getuser()
has_token = os.path.exists("/var/run/secrets/kubernetes.io/serviceaccount/token")
"""
FIRST_ID = 1000660000


def template(**spec):
    return write("pod.json", json.dumps({"spec": spec}))


def restrict(namespace):
    level = "pod-security.kubernetes.io/enforce=restricted"
    namespace.kubectl("label", f"ns/{namespace.name}", "--overwrite", level)


def limit(namespace, **rules):
    limits = [{"type": "Container", **rules}]
    namespace.apply(kube.make("LimitRange", "team", spec={"limits": limits}))


def refusal(namespace, **options):
    with pytest.raises(mlt.Error) as caught:
        mlt.tfjob("pass", **options)
    assert (caught.value.code, namespace.leftovers(), mlt.runs()) == ("refused", [], [])
    return caught.value.message


@pytest.fixture
def strict(namespace):
    restrict(namespace)
    limit(namespace, min={"cpu": "100m", "memory": "100Mi"}, maxLimitRequestRatio={"memory": 4})
    namespace.add_quota({"requests.cpu": 9, "limits.cpu": 19, "limits.memory": "40Gi"})


def test_a_job_a_search_and_a_pipeline_run_under_every_rule_at_once(namespace, strict):
    job = mlt.tfjob(WHO, workers=2)
    search = mlt.experiment("x = 0\nloss = x * x", minimize="loss", params={"x": [3]})
    pipeline = mlt.pipeline([mlt.step("a = 2", "one"), mlt.step("b = a * 3", "two")])

    assert (job.wait().outputs["uid"], job.outputs["has_token"]) == (1000, False)
    assert "limits.memory=2048Mi" in kube.finding(job, "resources-chosen").message
    assert search.wait().trials[0].value == 9
    assert pipeline.wait().outputs["b"] == 6
    until(lambda: not namespace.leftovers())


@pytest.mark.thorough
def test_argo_runs_under_every_rule_and_keeps_its_token_from_the_code(namespace, strict):
    if not kube.has_argo():
        pytest.skip("The cluster has no Argo.")
    namespace.add_claim("shared").chmod(0o777)
    steps = [
        mlt.step(WHO, "in a pod", out="uid,has_token"),
        mlt.step("next_id = uid + 1", "in a job", workers=2),
    ]
    run = mlt.pipeline(steps, engine="argo", store="pvc://shared").wait()

    assert (run.outputs["next_id"], run.outputs["has_token"]) == (1001, False)


def test_what_the_user_has_set_stays_and_is_refused_at_once_if_it_breaks_a_rule(namespace, strict):
    assert "minimum cpu usage" in refusal(namespace, cpu="50m")
    as_root = template(securityContext={"runAsUser": 0})
    assert "runAsUser=0" in refusal(namespace, pod_template=as_root)

    container = {"securityContext": {"readOnlyRootFilesystem": True}}
    pod = template(securityContext={"runAsUser": 1234}, containers=[container])
    run = mlt.tfjob(WHO, pod_template=pod, cpu="100m", memory="200Mi", service_account="user")
    assert (run.wait().outputs["uid"], run.outputs["has_token"]) == (1234, True)
    assert "resources-chosen" not in codes(run)


def test_a_file_server_that_cannot_be_admitted_is_found_before_the_training(namespace):
    is_replica = "object.metadata.?labels['jupyter-mltrain/part'].orValue('') == 'training'"
    namespace.add_pod_rule("only-training", is_replica, {})

    assert "only-training" in refusal(namespace)


@pytest.mark.thorough
def test_an_account_that_may_not_try_pods_goes_by_the_namespaces_level(namespace):
    restrict(namespace)
    namespace.withhold("pods", "create")

    assert mlt.tfjob(WHO).wait().outputs["uid"] == 1000


@kube.alone
def test_openshifts_ids_and_autopilots_rule_for_gpu_nodes_are_kept(namespace):
    """The API server enforces these in place of the two products."""
    restrict(namespace)
    ranges = [
        f"openshift.io/sa.scc.{ids}={FIRST_ID}/10000"
        for ids in ("uid-range", "supplemental-groups")
    ]
    namespace.kubectl("annotate", f"ns/{namespace.name}", *ranges)
    ids = [
        f"object.spec.?securityContext.?{id}.orValue({FIRST_ID})" for id in ("runAsUser", "fsGroup")
    ]
    confined = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    context = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    probe = {
        "containers": [{"name": "main", "image": "none", "securityContext": confined}],
        "securityContext": context,
    }
    in_range = f"[{', '.join(ids)}].all(id, id >= {FIRST_ID})"
    namespace.add_pod_rule("ids", in_range, probe | {"securityContext": context | {"fsGroup": 100}})
    tolerates_gpus = (
        "object.spec.tolerations.exists(each, each.?key.orValue('') == 'nvidia.com/gpu')"
    )
    has_gpus = "'nvidia.com/gpu' in object.spec.containers[0].resources.?limits.orValue({})"
    idle = probe | {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}
    namespace.add_pod_rule("gpus", f"!{tolerates_gpus} || {has_gpus}", idle)
    namespace.add_default_storage_class().chmod(0o777)  # a host's folder takes no `fsGroup`

    run = mlt.tfjob(WHO + gate("/tmp/go"), gpus=1)
    [file_server] = until(lambda: namespace.pods("keeper"))
    namespace.open_gate("worker-0")

    assert file_server["spec"]["securityContext"]["fsGroup"] == FIRST_ID
    assert run.wait().outputs["uid"] == FIRST_ID
