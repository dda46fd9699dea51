"""A replica that waits or fails says why, and what to do."""

import json

import pytest
from support import kube
from support.files import write
from support.processes import close_the_laptop
from support.runs import codes, failure_of
from support.waiting import gate, until

import jupyter_mltrain as mlt


def template(**spec):
    return write("pod.json", json.dumps({"spec": spec}))


FROM_CONFIG_MAP = {"containers": [{"envFrom": [{"configMapRef": {"name": "absent"}}]}]}


WAYS_TO_WAIT = [  # the options, the finding's code and words, and the words on a replica's tile
    ({"volume": "absent:/data"}, "missing-claim", "claim `absent`", "absent"),
    ({"secret": "absent"}, "missing-secret", "Secret `absent`", "absent"),
    ({"pod_template": FROM_CONFIG_MAP}, "missing-config-map", "config map `absent`", "absent"),
    ({"service_account": "absent"}, "missing-account", "account `absent`", "absent"),
    (
        {"image": "127.0.0.1:1/absent:1"},
        "image-pull",
        "127.0.0.1:1/absent:1",
        "127.0.0.1:1/absent:1",
    ),
    ({"cpu": 1000}, "unschedulable", "Insufficient cpu", "Fits on no node"),
    ({"node_selector": {"disk": "none"}}, "unschedulable", "selector", "Fits on no node"),
]


@pytest.mark.parametrize(
    ("options", "code", "words", "reason"), WAYS_TO_WAIT, ids=[way[2] for way in WAYS_TO_WAIT]
)
def test_a_replica_that_waits_says_why(namespace, options, code, words, reason):
    if "pod_template" in options:
        options = {"pod_template": template(**options["pod_template"])}
    run = mlt.tfjob("pass", workers=2, engine="job", **options)
    until(lambda: kube.finding(run, code).message.startswith("worker-0 (and 1 more)"))

    assert words in kube.finding(run, code).message
    assert reason in run.replicas[1].reason
    run.stop()
    assert code in codes(run)
    assert namespace.leftovers() == []


def test_a_job_goes_on_once_what_it_lacked_is_there(namespace):
    run = mlt.tfjob("import os\nword = os.environ['WORD']", secret="late")
    kube.finding(run, "missing-secret")
    namespace.apply(kube.make("Secret", "late", stringData={"WORD": "here"}))

    assert run.wait().outputs["word"] == "here"
    assert "missing-secret" not in codes(run)


@kube.takes_turns
def test_replicas_that_have_started_do_not_hold_their_gpus_for_ever(namespace):
    run = mlt.tfjob("pass", workers=2, gpus=3, start_timeout=4)
    until(lambda: "1 of 2 replicas have started" in kube.finding(run, "too-few-gpus").message)
    close_the_laptop(run)
    until(
        lambda: all(pod["status"]["phase"] in ("Failed", "Succeeded") for pod in namespace.pods())
    )

    assert failure_of(run).code == "start-timeout"


def test_a_job_that_can_never_start_gives_up_and_says_why(namespace):
    error = failure_of(mlt.tfjob("pass", gpus=9, start_timeout=1))

    assert error.code == "start-timeout"
    assert "needs 9 GPUs" in error.message
    assert "Lower `--gpus`" in error.hint
    until(lambda: not namespace.leftovers())


def test_running_out_of_memory_names_the_replica_and_its_limit(namespace):
    code = "import jupyter_mltrain as mlt\nbig = b'x' * 10**9 if mlt.replica().index else 0\n"
    error = failure_of(mlt.tfjob(code + gate("/tmp/go"), workers=2, memory="128Mi"))

    assert (error.code, error.replica) == ("out-of-memory", "worker-1")
    assert "128" in error.message


def test_an_image_with_no_python_fails_at_once(namespace):
    kube.given("HOST_ADDRESS")
    error = failure_of(mlt.tfjob("pass", image="test.local/pause:1"))

    assert error.code == "no-python"
    until(lambda: not namespace.leftovers())


def test_a_mesh_sidecar_is_named_and_does_not_hold_the_run(namespace):
    proxy = {"name": "istio-proxy", "image": kube.given("IMAGE_PLAIN"), "command": ["sleep", "999"]}
    pod = template(containers=[proxy], terminationGracePeriodSeconds=1)
    run = mlt.tfjob(gate("/tmp/go"), pod_template=pod, mesh=True)

    assert "`istio-proxy`" in kube.finding(run, "sidecar").message
    namespace.open_gate("worker-0")
    run.wait()
    until(lambda: not namespace.leftovers())


def test_an_optional_right_costs_only_its_detail(namespace):
    namespace.withhold("events", "list")
    namespace.withhold("networkpolicies", "create")
    run = mlt.tfjob(gate("/tmp/go"))

    assert "list events" in kube.finding(run, "missing-right").message
    assert namespace.get("networkpolicies") == []
    namespace.open_gate("worker-0")
    run.wait()


@pytest.mark.thorough
@kube.takes_turns
def test_a_tile_shows_what_the_driver_says_of_its_gpus(namespace):
    rows = [f"{n}, GPU-{n}, Stand-in 9000, {80 + 10 * n}, 10240, 40960" for n in range(2)]
    write("bin/nvidia-smi", "#!/bin/sh\n" + "".join(f"echo {row}\n" for row in rows)).chmod(0o755)
    image_path = "import os\npath = os.environ['PATH']"
    path = f"/mltrain/local/folder/bin:{mlt.tfjob(image_path).wait().outputs['path']}"
    run = mlt.tfjob(gate("/tmp/go"), gpus=2, include="bin", env={"PATH": path})

    until(lambda: "2 x Stand-in 9000, 85% busy, 20.0/80 GiB" in run._repr_html_())
    assert run.replicas[0].node == namespace.pods()[0]["spec"]["nodeName"]
    run.stop()
