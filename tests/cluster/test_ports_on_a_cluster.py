"""No other pod gets in to a job's ports, with no network policy and in the strictest pods."""

import json

import pytest
from support import kube
from support.files import write
from support.ports import NATIVE_SERVER, DeadProxy
from support.runs import DIGITS, codes, failure_of
from support.waiting import gate, until

import jupyter_mltrain as mlt

# It prints whether each port answers the opening of HTTP/2.
KNOCK = r"""
import socket, sys
for host in sys.argv[1:]:
    with socket.create_connection((host, 2222), 120) as connection:
        try:
            connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
            print(bool(connection.recv(100)))
        except ConnectionError:
            print(False)
"""


def strict_pod():
    """As Pod Security `restricted` wants it. Its seccomp profile forbids `pidfd_getfd`."""
    user = {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    limits = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    spec = {"securityContext": user, "containers": [{"securityContext": limits}]}
    return write("pod.json", json.dumps({"spec": spec}))


def test_tensorflow_serves_its_peers_past_a_proxy_and_no_other_pod(tensorflow_image, namespace):
    namespace.withhold("networkpolicies", "create")
    code = f"""
import keras, numpy as np
x = np.ones((64, 4), "float32")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
first = model.fit(x, x[:, 0] + 9, verbose=0).history["loss"][0]
print("trained")
{gate("/tmp/go")}
has_improved = model.fit(x, x[:, 0] + 9, verbose=0).history["loss"][0] < first
"""
    with DeadProxy(kube.given("HOST_ADDRESS")) as proxy:
        options = {"env": proxy.variables, "pod_template": strict_pod(), "out": "has_improved"}
        run = mlt.tfjob(code, workers=2, **options)
        until(lambda: run.logs().count("trained") == 2 or run.status.is_final)
        assert run.status == "Running", run.logs()
        addresses = [pod["status"]["podIP"] for pod in namespace.pods()]
        [file_server] = namespace.pods("keeper")

        def knock_from(pod):
            return namespace.kubectl("exec", pod, "--", "python3", "-c", KNOCK, *addresses).split()

        assert knock_from(namespace.pod_of("worker-1")) == ["True", "True"]
        assert knock_from(file_server["metadata"]["name"]) == ["False", "False"]
        namespace.open_gate("worker-0", "worker-1")
        assert run.wait().outputs["has_improved"]

    assert file_server["status"]["podIP"] in kube.finding(run, "connection-refused").message


def test_a_socket_that_is_out_of_reach_fails_the_job_before_anyone_gets_in(namespace):
    server = f"{NATIVE_SERVER}greet(socket.create_server(('', 2222)))"
    code = f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {server!r}])"
    error = failure_of(mlt.tfjob(code, pod_template=strict_pod()))

    assert error.code == "open-ports"
    assert "listens on port 2222" in error.message


def test_pods_that_cannot_tell_their_peers_from_others_need_consent(namespace):
    on_the_node = write("pod.json", json.dumps({"spec": {"hostNetwork": True}}))
    for options, cause in (({"mesh": True}, "--mesh"), ({"pod_template": on_the_node}, "hostNet")):
        with pytest.raises(mlt.Error, match=cause) as caught:
            mlt.tfjob("pass", workers=2, **options)
        assert caught.value.code == "open-ports"
    assert namespace.leftovers() == []
    mlt.tfjob("pass", workers=2, mesh=True, allow="open-ports", dry_run=True)


@kube.takes_turns
def test_a_gpu_that_only_the_template_asks_for_is_not_hidden(namespace):
    container = {"resources": {"limits": {"nvidia.com/gpu": 1}}}
    template = write("pod.json", json.dumps({"spec": {"containers": [container]}}))
    code = "import os\nvisible = os.environ.get('CUDA_VISIBLE_DEVICES')"
    runs = [mlt.tfjob(code, pod_template=template), mlt.tfjob(code)]

    assert [run.wait().outputs["visible"] for run in runs] == [None, ""]


@pytest.mark.thorough
def test_a_search_and_a_pipeline_run_behind_a_proxy(tensorflow_image, kernel):
    fit = "loss = build(lr).fit(x, y, verbose=0).history['loss'][0]"
    with DeadProxy(kube.given("HOST_ADDRESS")) as proxy:
        options = " ".join(f"--env {name}={value!r}" for name, value in proxy.variables.items())
        options += " --workers 2"
        kernel.run(f"{DIGITS}\nlr = 0.1")
        search = "--param lr=0.01,0.1 --parallel 1 --minimize loss"
        kernel.run(f"%%experiment tune {options} {search}\n{fit}")
        assert kernel.value("loss") < 2.4
        kernel.run(f"%%step train {options}\n{fit}\ntrained = True")
        kernel.run("%pipeline --as run")
        assert kernel.value("run.status") == "Succeeded"
    assert "connection-refused" not in codes(mlt.get("tune"))
