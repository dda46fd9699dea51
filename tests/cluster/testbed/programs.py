"""What the cluster and its images are made of: Debian's and conda-forge's builds."""

import os
import re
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
_CONDA = {
    TOOLS: [*_KUBERNETES, "etcd", "coredns", "seaweedfs"],
    ENVIRONMENTS["plain"]: ["python=3.9", "pip"],
    ENVIRONMENTS["tensorflow"]: ["python=3.12"],
    ENVIRONMENTS["torch"]: [f"python=3.{sys.version_info.minor}", "pytorch-cpu", "numpy"],
}


def install():
    if missing := [package for program, package in _DEBIAN.items() if not shutil.which(program)]:
        _run("apt-get", "update", "-qq")
        _run("apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing)
    for prefix, packages in _CONDA.items():
        stamp, wanted = prefix / ".installed", " ".join(packages + _wheels(prefix))
        if stamp.exists() and stamp.read_text() == wanted:
            continue
        shutil.rmtree(prefix, ignore_errors=True)
        _run("micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", *packages)
        if wheels := _wheels(prefix):
            uv, python = Path(sys.executable).with_name("uv"), prefix / "bin/python"
            _run(uv, "pip", "install", "-q", "--no-config", "--compile", "-p", python, *wheels)
        stamp.write_text(wanted)


def _wheels(prefix):
    if prefix != ENVIRONMENTS["tensorflow"]:
        return []
    return re.findall(
        r"^(?:tensorflow-cpu|keras|tensorboard)==\S+", _PINS.read_text(), re.MULTILINE
    )


def _run(*command):
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run(command, check=True, env=environment, stdout=subprocess.DEVNULL)
