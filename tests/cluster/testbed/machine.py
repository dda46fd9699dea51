"""The namespaces that keep the cluster apart from the machine, and the daemons inside them."""

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

import psutil

from .programs import HOME, TOOLS

STATE = HOME / "state"
ADDRESS, POD_RANGE, SERVICE_RANGE = "10.77.0.1", "10.77.0.0/24", "10.78.0.0/24"
BRIDGE = "cni0"

_NETWORK = "mltrain-testbed"
ENTER_NETWORK = ["nsenter", f"--net=/run/netns/{_NETWORK}"]

_HOLDER = STATE / "holder.pid"
# The kubelet sets these at start. It gets copies, and the machine keeps its own.
_TUNABLES = (
    *("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops"),
    *("kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes"),
)


def run(*command, stdin=None):
    command = [*ENTER_NETWORK, *map(str, command)]
    return subprocess.run(command, input=stdin, capture_output=True, check=True, env=_env()).stdout


def wait_for(*command):
    deadline = time.monotonic() + 120
    while True:
        try:
            return run(*command)
        except subprocess.CalledProcessError as error:
            if time.monotonic() > deadline:
                raise RuntimeError(f"{error.stderr.decode()}See the logs in {STATE}.") from error
            time.sleep(0.2)


def daemon(program, **flags):
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    enter = ["nsenter", "--target", _HOLDER.read_text().strip(), "--mount", "--net"]
    _detach(program, [*enter, program, *arguments])


def create():
    STATE.mkdir(parents=True)
    subprocess.run(["ip", "netns", "add", _NETWORK], check=True)
    for step in (
        "ip link set lo up",
        # Or it borrows a pod's address, and the others lose DNS for 30 s when that pod leaves.
        f"ip link add {BRIDGE} address 02:00:0a:4d:00:01 type bridge",
        f"ip address add {ADDRESS}/24 dev {BRIDGE}",
        f"ip link set {BRIDGE} up",
        f"ip route add {SERVICE_RANGE} dev {BRIDGE}",
        "sysctl -w net.ipv4.ip_forward=1",
    ):
        run(*step.split())

    steps = ["mount --make-rshared /", "mount -t tmpfs tmpfs /run/netns"]
    for tunable in (Path("/proc/sys", name) for name in _TUNABLES):
        (STATE / tunable.name).write_text(tunable.read_text())
        steps.append(f"mount --bind {STATE / tunable.name} {tunable}")
    for logs in (Path("/var/log/pods"), Path("/var/log/containers")):
        logs.mkdir(exist_ok=True)
        (STATE / logs.name).mkdir()
        steps.append(f"mount --bind {STATE / logs.name} {logs}")
    script = "; ".join([*steps, f"echo $$ > {_HOLDER}", "exec sleep infinity"])
    unshare = ["unshare", "--mount", "--propagation=private"]
    _detach("holder", [*ENTER_NETWORK, *unshare, "sh", "-ec", script])
    wait_for("test", "-s", _HOLDER)


def members():
    """The processes in the cluster's own mount namespace, which are those that it started."""
    with contextlib.suppress(OSError):
        holder = Path("/proc", _HOLDER.read_text().strip())
        if str(STATE) in (holder / "mountinfo").read_text():  # its id may have been reused
            ours = _mount_namespace(holder.name)
            return [p for p in psutil.process_iter() if _mount_namespace(p.pid) == ours]
    return []


def end(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=2)


def destroy():
    end(members())
    subprocess.run(["ip", "netns", "delete", _NETWORK], capture_output=True)
    shutil.rmtree(STATE, ignore_errors=True)


def _mount_namespace(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/ns/mnt").readlink()


def _detach(name, command):
    with (STATE / f"{name}.log").open("ab") as log:
        quiet = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        subprocess.Popen(command, env=_env(), start_new_session=True, **quiet)


def _env():
    path = f"{TOOLS / 'bin'}:{os.environ['PATH']}:/usr/sbin"
    return {
        "PATH": path,
        "HOME": str(STATE),
        "KUBECONFIG": str(STATE / "kubeconfig"),
        "GOGC": "400",  # the daemons collect less often, and leave the cores to the tests
    }
