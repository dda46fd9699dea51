"""TensorFlow's server cannot be reached except through loopback."""

import subprocess
import sys

import pytest
from support.files import write

# The namespace has its own second address, so nothing outside the test is ever contacted.
OWN_NETWORK = """
ip link set lo up && ip link add near type veth peer name far &&
ip addr add 10.99.0.1/24 dev near && ip link set near up && ip link set far up
"""
PROBE = """
import json, os, socket, time
def answers(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
control = socket.create_server(("", 0))
assert answers("10.99.0.1", control.getsockname()[1])
for address in json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"]:
    port = int(address.rpartition(":")[2])
    while answers("10.99.0.1", port): time.sleep(0.01)
    assert answers("127.0.0.1", port)
print("confined")
"""


def test_the_server_answers_on_loopback_alone(own_home):
    in_namespace = ["unshare", "--map-root-user", "--net", "sh", "-c"]
    if sys.platform != "linux" or subprocess.run([*in_namespace, OWN_NETWORK]).returncode:
        pytest.skip("needs a network namespace and iproute2")
    write("probe.py", PROBE)
    options = "--framework tensorflow --workers 2 --timeout 2m"
    job = f'{OWN_NETWORK.strip()} && "$0" -m jupyter_mltrain run probe.py {options}'
    done = subprocess.run([*in_namespace, job, sys.executable], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "confined\n"), done.stderr
