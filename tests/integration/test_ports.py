"""Nobody outside a local job gets in to its ports, and no proxy gets between its processes."""

import json
import os
import platform
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.files import write
from support.ports import NATIVE_SERVER, NOBODY, DeadProxy, answer, connect, ports_of
from support.runs import DIGITS, codes
from support.specs import python, role, tfjob
from support.waiting import gate, until

import jupyter_mltrain as mlt
from jupyter_mltrain.runtime import events
from jupyter_mltrain.runtime.channel import Loop
from jupyter_mltrain.runtime.job_config import JobConfig
from jupyter_mltrain.runtime.launch import Launch, Peer, split_address
from jupyter_mltrain.runtime.supervision.coordinator import Coordinator
from jupyter_mltrain.runtime.supervision.partial_outputs import PartialOutputs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can close the ports.")

HTTP2_OPENING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
LISTEN = """
def listen():
    listener = socket.create_server(("127.0.0.1", 0))
    print("port", listener.getsockname()[1], flush=True)
    return listener
"""


def printed_ports(run, count=1):
    def lines():
        is_over = run.status.is_final
        found = [line for line in run.logs("worker-0").splitlines() if line.startswith("port ")]
        assert len(found) >= count or not is_over, run.logs()
        return len(found) >= count and found

    return [int(line.split()[1]) for line in until(lines)]


def test_tensorflow_serves_its_peers_past_a_proxy_and_no_other_user():
    code = DIGITS + "model = build()\nmodel.fit(x, y, verbose=0)\nprint('trained')\n" + gate()
    code += "loss = model.fit(x, y, verbose=0).history['loss'][0]"
    with DeadProxy() as proxy:
        env = proxy.variables | {"MLTRAIN_SHARED_MEMORY": "0"}
        run = mlt.tfjob(code, workers=2, env=env, out="loss")
        until(lambda: run.logs().count("trained") == 2 or run.status.is_final)
        assert run.status == "Running", run.logs()
        ports = ports_of(run)

        assert [bool(answer(port, request=HTTP2_OPENING)) for port in ports] == [True, True]
        assert [answer(port, NOBODY, HTTP2_OPENING) for port in ports] == [b"", b""]
        Path("go").touch()
        assert run.wait().outputs["loss"] < 2.4

    refused = next(each for each in run.findings if each.code == "connection-refused")
    assert f"user {NOBODY}" in refused.message


def test_a_library_gets_what_accept_would_give_it_less_the_strangers():
    code = f"""{NATIVE_SERVER}{LISTEN}
import signal, threading, jupyter_mltrain as mlt
if mlt.replica().is_chief:
    with socket.create_server(("127.0.0.1", 0)) as idle:
        address = idle.getsockname()
        idle.setblocking(False)
        try: accept(idle)
        except BlockingIOError: print("nobody there")
        idle.setblocking(True)
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
        signal.siginterrupt(signal.SIGALRM, True)
        try: accept(idle)
        except InterruptedError: print("interrupted")
        signal.setitimer(signal.ITIMER_REAL, 0)
    with socket.create_server("\\0" + str(address), family=socket.AF_UNIX) as local:
        socket.socket(socket.AF_UNIX).connect(local.getsockname())
        print("local", libc.accept(local.fileno(), None, None) > 0)

    with accept(listen()) as first:
        print("first", first.recv(100).decode())
    listen().accept()[0].sendall(b"a server of the code's own")
"""
    run = mlt.tfjob(code, framework="none", workers=2, out="address")
    [port] = printed_ports(run)
    with connect(port, NOBODY) as in_a_hurry:  # once it has hung up, its socket reads as root's
        in_a_hurry.sendall(b"stranger")
    assert answer(port, NOBODY, b"stranger") == b""
    answer(port, request=b"owner")
    assert answer(printed_ports(run, 2)[1], NOBODY) == b"a server of the code's own"

    printed = set(run.wait().logs("worker-0").splitlines())
    assert {"nobody there", "interrupted", "local True", "first owner"} <= printed


@pytest.mark.parametrize(("allow", "heard"), [([], b""), (["open-ports"], b"welcome")])
def test_the_command_of_a_spec_is_closed_unless_that_is_allowed(allow, heard):
    server = f"{NATIVE_SERVER}{LISTEN}print(os.environ['no_grpc_proxy'])\ngreet(listen())"
    spec = tfjob(Worker=role(python(server), env=[{"name": "no_proxy", "value": "example.test"}]))
    run = mlt.apply(spec, on="local", allow=allow)
    [port] = printed_ports(run)

    assert answer(port, NOBODY) == heard
    if not heard:
        assert answer(port) == b"welcome"
    assert "example.test,localhost,127.0.0.1" in run.wait().logs()
    assert ("connection-refused" in codes(run)) == (not allow)


def on_an_old_linux(*arguments):
    command = [
        "setarch",
        platform.machine(),
        "--uname-2.6",
        sys.executable,
        "-m",
        "jupyter_mltrain",
    ]
    env = os.environ | {"MLTRAIN_WARM": "0"}
    return subprocess.run([*command, *arguments], capture_output=True, text=True, env=env)


def test_where_ports_cannot_be_closed_a_job_needs_consent(own_home):
    write("train.py", "import tensorflow")
    write("spec.json", json.dumps(tfjob(Worker=role(["true"], 2))))
    for start in (["run", "train.py", "--workers=2"], ["apply", "spec.json", "--on=local"]):
        refused = on_an_old_linux(*start)
        assert refused.returncode
        assert "older than 5.9" in refused.stderr
        assert "--allow open-ports" in refused.stderr
        assert on_an_old_linux(*start, "--allow=open-ports", "--dry-run").returncode == 0
    assert on_an_old_linux("run", "train.py", "--dry-run").returncode == 0
    assert mlt.runs() == []


def test_a_lone_job_that_names_sudo_keeps_it():
    filters = (
        "import re\nstatus = re.findall('Seccomp_filters.*', open('/proc/self/status').read())"
    )
    own = re.findall("Seccomp_filters.*", Path("/proc/self/status").read_text())
    code = f"import subprocess\n{filters}\nsubprocess.run(['echo', 'sudo'])"
    assert mlt.tfjob(code, framework="tensorflow", out="status").wait().outputs["status"] == own


@pytest.mark.thorough
def test_there_one_process_is_refused_only_when_it_would_listen(own_home):
    code = "import tensorflow as tf\nprint('so far')\ntf.distribute.MultiWorkerMirroredStrategy()"
    done = on_an_old_linux("run", write("train.py", code))
    assert done.stdout == "so far\n"
    assert "--allow open-ports" in done.stderr
    assert on_an_old_linux("run", "train.py", "--allow=open-ports").returncode == 0


def test_the_marker_in_the_log_does_not_open_the_coordinator(home):
    code = "from jupyter_mltrain.runtime.job import Job\nprint(Job.current.launch.password)\n"
    run = mlt.tfjob(code + gate(), framework="none", workers=2)
    until(lambda: run.logs().count("********") == 2 or run.status.is_final)
    launch_file = home / "runs" / run.name / "engine/worker-1.json"
    launch = Launch.read(launch_file)
    impostor = events.Hello(launch.token, "worker-1", 0, None)

    assert answer(split_address(launch.coordinator)[1], request=events.json_line(impostor)) == b""
    assert launch.token.encode() in launch_file.with_suffix(".out").read_bytes()
    Path("go").touch()
    run.wait()
    files = [path for path in (home / "runs" / run.name).rglob("*.*") if path.suffix != ".json"]
    assert not any(launch.password.encode() in path.read_bytes() for path in files)
    assert launch.password not in (home / "runs" / run.name / "run.json").read_text()


@pytest.mark.parametrize(
    ("address", "order"), [("127.0.0.1", events.StartAttempt), ("192.0.2.1", events.EndJob)]
)
def test_a_pod_that_is_seen_at_another_address_than_its_own_ends_the_job(address, order):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    peers = [Peer("worker", index, [":2222"]) for index in range(2)]
    folders = dict.fromkeys(["bundle", "blobs", "results", "scratch", "workdir"], ".")
    config = JobConfig("tensorflow")
    launch = Launch("run", "token", "worker-0", peers, f"127.0.0.1:{port}", config, **folders)
    launch.loopback_only = True
    loop, emitted = Loop(), []
    Coordinator(launch, loop, emitted.append, PartialOutputs(launch))

    with connect(port) as chief, connect(port) as worker:
        for connection, name in ((chief, "worker-0"), (worker, "worker-1")):
            hello = events.Hello(launch.password, name, 0, address, [address])
            connection.sendall(events.json_line(hello))
        until(lambda: loop.run_once(0.1) or emitted)
        assert isinstance(events.parse_line(worker.recv(1000)), order)
    loop.close_all()
    if order is events.EndJob:
        assert "worker-1 seem to come from 127.0.0.1" in emitted[0].outcome.failure.message


@pytest.mark.thorough
def test_a_search_and_a_pipeline_of_distributed_jobs_run_behind_a_proxy(notebook):
    fit = "loss = build(lr).fit(x, y, verbose=0).history['loss'][0]"
    with DeadProxy() as proxy:
        notebook.run(f"{DIGITS}\nlr = 0.1\nimport os; before = dict(os.environ)")
        notebook.run(f"os.environ.update({proxy.variables})")
        try:
            notebook.run(f"%%experiment --workers 2 --param lr=0.01,0.1 --minimize loss\n{fit}")
            assert notebook.value("loss") < 2.4
            notebook.run(f"%%step train --workers 2\n{fit}\ntrained = True")
            notebook.run("%pipeline --as run")
            assert notebook.value("run.status") == "Succeeded"
        finally:
            notebook.run("os.environ.clear(); os.environ.update(before)")
