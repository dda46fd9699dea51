"""The namespaces that keep each node apart from the host, and the daemons inside them."""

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
MOST_MACHINES = 4

_ADDRESSES_EACH = 256 // MOST_MACHINES
_CGROUPS = Path("/sys/fs/cgroup")
# The kubelet sets these at start. It gets copies, and the host keeps its own.
_TUNABLES = (
    *("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops"),
    *("kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes"),
)


class Machine:
    """The network and the mounts of one node. The first has the control plane and the tests."""

    def __init__(self, number):
        suffix = "" if number == 1 else str(number)
        self.is_first = number == 1
        self.name = f"node{suffix}"
        self.state = STATE if self.is_first else STATE / self.name
        self._network = f"mltrain-testbed{suffix}"
        self.enter_network = ["nsenter", f"--net=/run/netns/{self._network}"]
        self._holder = self.state / "holder.pid"
        self._link = f"to-{self.name}"
        # All bridges are joined into one flat network, of which each machine has a share.
        self._host_number = (number - 1) * _ADDRESSES_EACH + 1
        self.address = f"10.77.0.{self._host_number}"
        self.first_pod_address = f"10.77.0.{self._host_number + 1}"
        self.last_pod_address = f"10.77.0.{self._host_number + _ADDRESSES_EACH - 3}"

    @property
    def exists(self):
        return self._holder.exists()

    def run(self, *command, stdin=None):
        command = [*self.enter_network, *map(str, command)]
        done = subprocess.run(command, input=stdin, capture_output=True, check=True, env=_env())
        return done.stdout

    def daemon(self, program, **flags):
        arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        enter = ["nsenter", "--target", self._holder.read_text().strip(), "--mount", "--net"]
        self._detach(program, [*enter, program, *arguments])

    def create(self):
        self.state.mkdir(parents=True)
        self._create_network()
        self._create_mounts()

    def create_cgroup(self):
        """Without a root of its own, each kubelet takes the others' pods for orphans."""
        if self.is_first:
            return "/"
        is_unified = (_CGROUPS / "cgroup.controllers").exists()
        for hierarchy in [_CGROUPS] if is_unified else _CGROUPS.iterdir():
            (hierarchy / self.name).mkdir(exist_ok=True)
        if not is_unified:  # a new cpuset has no cores
            for setting in (_CGROUPS / "cpuset/cpuset.cpus", _CGROUPS / "cpuset/cpuset.mems"):
                (setting.parent / self.name / setting.name).write_text(setting.read_text())
        return f"/{self.name}"

    def cut(self):
        """Its programs go on, but nothing reaches them, and they reach nothing."""
        FIRST.run("ip", "link", "set", self._link, "down")

    def mend(self):
        FIRST.run("ip", "link", "set", self._link, "up")

    def members(self):
        """The processes in its own mount namespace, which are those that it started."""
        with contextlib.suppress(OSError):
            holder = Path("/proc", self._holder.read_text().strip())
            if str(self.state) in (holder / "mountinfo").read_text():  # its id may have been reused
                ours = _mount_namespace(holder.name)
                return [p for p in psutil.process_iter() if _mount_namespace(p.pid) == ours]
        return []

    def destroy(self):
        end(self.members())
        subprocess.run(["ip", "netns", "delete", self._network], capture_output=True)
        shutil.rmtree(self.state, ignore_errors=True)

    def _create_network(self):
        subprocess.run(["ip", "netns", "add", self._network], check=True)
        steps = [
            "ip link set lo up",
            # Or it borrows a pod's address, and the others lose DNS for 30 s when that pod leaves.
            f"ip link add {BRIDGE} address 02:00:0a:4d:00:{self._host_number:02x} type bridge",
            f"ip address add {self.address}/24 dev {BRIDGE}",
            f"ip link set {BRIDGE} up",
        ]
        if self.is_first:  # its kube-proxy serves every node's pods
            steps += [f"ip route add {SERVICE_RANGE} dev {BRIDGE}"]
            steps += ["sysctl -w net.ipv4.ip_forward=1"]
        else:
            cable = f"ip link add {self._link} type veth peer name uplink netns {self._network}"
            FIRST.run(*cable.split())
            FIRST.run("ip", "link", "set", self._link, "master", BRIDGE, "up")
            steps += [f"ip link set uplink master {BRIDGE} up"]
        for step in steps:
            self.run(*step.split())

    def _create_mounts(self):
        steps = ["mount --make-rshared /", "mkdir -p /run/containerd"]
        steps += [f"mount -t tmpfs tmpfs /run/{name}" for name in ("netns", "containerd")]
        for tunable in (Path("/proc/sys", name) for name in _TUNABLES):
            (self.state / tunable.name).write_text(tunable.read_text())
            steps.append(f"mount --bind {self.state / tunable.name} {tunable}")
        for logs in (Path("/var/log/pods"), Path("/var/log/containers")):
            logs.mkdir(exist_ok=True)
            (self.state / logs.name).mkdir()
            steps.append(f"mount --bind {self.state / logs.name} {logs}")
        script = "; ".join([*steps, f"echo $$ > {self._holder}", "exec sleep infinity"])
        unshare = ["unshare", "--mount", "--propagation=private"]
        self._detach("holder", [*self.enter_network, *unshare, "sh", "-ec", script])
        wait_for("test", "-s", self._holder)

    def _detach(self, name, command):
        with (self.state / f"{name}.log").open("ab") as log:
            quiet = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            subprocess.Popen(command, env=_env(), start_new_session=True, **quiet)


ALL = [Machine(number) for number in range(1, MOST_MACHINES + 1)]
FIRST = ALL[0]
run, daemon = FIRST.run, FIRST.daemon


def removable():
    """The machines that are up and can be cut off, by the names of their nodes."""
    return {each.name: each for each in ALL if each.exists and not each.is_first}


def wait_for(*command):
    deadline = time.monotonic() + 120
    while True:
        try:
            return run(*command)
        except subprocess.CalledProcessError as error:
            if time.monotonic() > deadline:
                raise RuntimeError(f"{error.stderr.decode()}See the logs in {STATE}.") from error
            time.sleep(0.2)


def end(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=2)


def _mount_namespace(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/ns/mnt").readlink()


def _env():
    path = f"{TOOLS / 'bin'}:{os.environ['PATH']}:/usr/sbin"
    return {
        "PATH": path,
        "HOME": str(STATE),
        "KUBECONFIG": str(STATE / "kubeconfig"),
        "GOGC": "400",  # the daemons collect less often, and leave the cores to the tests
    }
