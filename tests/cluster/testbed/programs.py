"""What the cluster and its images are made of: Debian's and conda-forge's builds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path(os.environ.get("TESTBED_HOME", "/var/tmp/mltrain-testbed"))
TOOLS = HOME / "tools"
# None has this project or its dependencies, and two have another Python than the tests.
ENVIRONMENTS = {name: HOME / "images" / name for name in ("plain", "tensorflow", "torch")}

_PINS = Path(__file__).parents[3] / "requirements-dev.txt"
_DEBIAN = {
    "containerd": "containerd",
    "runc": "runc",
    "/usr/lib/cni/bridge": "containernetworking-plugins",
    "ip": "iproute2",
    "iptables": "iptables",
    "busybox": "busybox-static",
    "openssl": "openssl",
}
_KUBERNETES = [f"kubernetes-{part}=1.34" for part in ("server", "node", "client")]
# Every Python package of an image is pinned, so that a new release cannot break the tests.
_CONDA = {
    TOOLS: [*_KUBERNETES, "etcd", "coredns", "seaweedfs"],
    **{
        prefix: (Path(__file__).with_name("pins") / f"{name}.txt").read_text().split()
        for name, prefix in ENVIRONMENTS.items()
    },
}
_WHEELS = {ENVIRONMENTS["tensorflow"]: ["tensorflow-cpu", "keras", "tensorboard"]}


def install():
    if missing := [package for program, package in _DEBIAN.items() if not shutil.which(program)]:
        _run("apt-get", "update", "-qq")
        _run("apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing)
    for prefix, packages in _CONDA.items():
        stamp = prefix / ".installed"
        if not (stamp.exists() and stamp.read_text().split() == packages):
            shutil.rmtree(prefix, ignore_errors=True)
            _run("micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", *packages)
            stamp.write_text(" ".join(packages))
    for prefix, wheels in _WHEELS.items():
        stamp, wanted = prefix / ".wheels", " ".join(wheels) + _PINS.read_text()
        if not (stamp.exists() and stamp.read_text() == wanted):
            options = ["-q", "--no-config", "--compile", "--constraint", _PINS]
            uv = Path(sys.executable).with_name("uv")
            _run(uv, "pip", "install", *options, "--python", prefix / "bin/python", *wheels)
            stamp.write_text(wanted)


def _run(*command):
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run(command, check=True, env=environment, stdout=subprocess.DEVNULL)
