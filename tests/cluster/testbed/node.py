"""Starts and ends the control plane and its nodes."""

import contextlib
import json
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

from . import images, machine
from .machine import ADDRESS, FIRST, STATE, daemon, run, wait_for
from .programs import ENVIRONMENTS

KUBECONFIG = STATE / "kubeconfig"

_KEY, _CERTIFICATE = STATE / "tls.key", STATE / "tls.crt"
_NODES_KUBECONFIG = STATE / "nodes.kubeconfig"
_PAUSE = "test.local/pause:1"
_PROJECT = Path(__file__).parents[3]


def image_name(environment):
    return f"test.local/{environment}:1"


def add_image(name, command, path, files=None):
    archive = images.archive(name, command, path, files)
    for host in (FIRST, *machine.removable().values()):
        run(*_ctr(host), "images", "import", "-", stdin=archive)


def start(count):
    stop()
    hosts = machine.ALL[:count]
    for host in hosts:
        host.create()
    _write_credentials()
    _start_control_plane()
    for host in hosts:
        _start_containerd(host)
    _add_images()
    for host in hosts:
        _start_kubelet(host)
    _start_services()
    for host in hosts:
        wait_for("kubectl", "wait", f"node/{host.name}", "--for=condition=Ready", "--timeout=1s")
        _add_gpus(host)
    (STATE / "volumes").mkdir()


def stop():
    for host in reversed(machine.ALL):
        if members := host.members():
            machine.end([process for process in members if process.name() == "kubelet"])
            with contextlib.suppress(subprocess.CalledProcessError):
                if tasks := run(*_ctr(host), "tasks", "list", "--quiet").decode().split():
                    run(*_ctr(host), "tasks", "delete", "--force", *tasks)
        host.destroy()


def _socket(host):
    return host.state / "containerd.sock"


def _ctr(host):
    return ["ctr", "--address", _socket(host), "--namespace", "k8s.io"]


def _add_gpus(host):
    """The scheduler counts them. No device is behind them."""
    capacity = {"nvidia.com/gpu": "4" if host.is_first else "2", "nvidia.com/mig-1g.10gb": "2"}
    patch = json.dumps({"status": {"capacity": capacity}})
    target = [f"node/{host.name}", "--subresource=status"]
    run("kubectl", "patch", *target, "--type=merge", "-p", patch)


def _write(name, content, host=FIRST):
    path = host.state / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def _write_credentials():
    names = f"subjectAltName=IP:127.0.0.1,IP:{ADDRESS},IP:10.78.0.1,DNS:kubernetes.default.svc"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=testbed"]
    run(*request, "-addext", names, "-keyout", _KEY, "-out", _CERTIFICATE)
    token = secrets.token_hex(16)
    _write("tokens.csv", f"{token},admin,admin,system:masters\n")
    _write(KUBECONFIG.name, _kubeconfig("127.0.0.1", token))
    _write(_NODES_KUBECONFIG.name, _kubeconfig(ADDRESS, token))


def _kubeconfig(address, token):
    cluster = {"server": f"https://{address}:6443", "certificate-authority": str(_CERTIFICATE)}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "testbed",
        "clusters": [{"name": "testbed", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "admin"}}],
    }


def restart_api_server():
    machine.end([process for process in FIRST.members() if process.name() == "kube-apiserver"])
    _start_api_server()


def _start_api_server():
    daemon(
        "kube-apiserver",
        etcd_servers="http://127.0.0.1:2379",
        feature_gates="WatchList=false",
        advertise_address=ADDRESS,
        service_cluster_ip_range=machine.SERVICE_RANGE,
        enable_aggregator_routing="true",
        authorization_mode="RBAC",
        token_auth_file=STATE / "tokens.csv",
        tls_cert_file=_CERTIFICATE,
        tls_private_key_file=_KEY,
        kubelet_client_certificate=_CERTIFICATE,
        kubelet_client_key=_KEY,
        kubelet_preferred_address_types="InternalIP",
        service_account_issuer="https://kubernetes.default.svc",
        service_account_key_file=_CERTIFICATE,
        service_account_signing_key_file=_KEY,
    )
    wait_for("kubectl", "get", "--raw", "/readyz")


def _start_control_plane():
    # This etcd reports progress only unasked, which watches need and WatchList cannot use.
    daemon("etcd", data_dir=STATE / "etcd", experimental_watch_progress_notify_interval="500ms")
    # A test needs version 1 to be too old to watch from, so the API server starts at version 2.
    wait_for("etcdctl", "put", "/testbed", "started")
    _start_api_server()
    alone = {"kubeconfig": KUBECONFIG, "leader_elect": "false", "secure_port": 0}
    daemon("kube-scheduler", **alone)
    daemon(
        "kube-controller-manager",
        root_ca_file=_CERTIFICATE,
        service_account_private_key_file=_KEY,
        pvclaimbinder_sync_period="1s",
        # At the default 20 a second, one test's 200 pods would hold up all the others.
        kube_api_qps=500,
        kube_api_burst=500,
        **alone,
    )


def _start_containerd(host):
    addresses = {
        "type": "host-local",
        "subnet": machine.POD_RANGE,
        "rangeStart": host.first_pod_address,
        "rangeEnd": host.last_pod_address,
        "gateway": ADDRESS,
        "routes": [{"dst": machine.SERVICE_RANGE}],
        "dataDir": str(host.state / "addresses"),
    }
    bridge = {"type": "bridge", "bridge": machine.BRIDGE, "hairpinMode": True, "ipam": addresses}
    network = _write(
        "cni/pods.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}, host
    )
    # The last three are for the image that stands for a notebook's own.
    shared = dict.fromkeys(["/usr", *ENVIRONMENTS.values(), sys.base_prefix, _PROJECT, sys.prefix])
    spec = _write("container.json", images.base_spec(run("ctr", "oci", "spec"), shared), host)
    settings = f"""
        version = 2
        root = "{host.state}/containerd"
        state = "{host.state}/containerd-state"
        grpc.address = "{_socket(host)}"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{_PAUSE}"
        disable_apparmor = true
        restrict_oom_score_adj = true
        cni.bin_dir = "/usr/lib/cni"
        cni.conf_dir = "{network.parent}"
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        base_runtime_spec = "{spec}"
    """
    host.daemon("containerd", config=_write("containerd.toml", settings, host))
    wait_for(*_ctr(host), "version")


def _add_images():
    busybox = {"busybox": Path(shutil.which("busybox")).read_bytes()}
    add_image(_PAUSE, ["/busybox", "sleep", "inf"], "/", busybox)
    for name, prefix in {**ENVIRONMENTS, "notebook": sys.prefix}.items():
        add_image(image_name(name), ["python3"], f"{prefix}/bin:/usr/bin")


def _start_kubelet(host):
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{_socket(host)}",
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": False},
            "x509": {"clientCAFile": str(_CERTIFICATE)},
        },
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": host.create_cgroup(),
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        # Small, so that the tests meet rotated logs.
        "containerLogMaxSize": "1Mi",
        "containerLogMonitorInterval": "3s",
    }
    host.daemon(
        "kubelet",
        config=_write("kubelet.json", kubelet, host),
        kubeconfig=_NODES_KUBECONFIG,
        hostname_override=host.name,
        node_ip=host.address,
        root_dir=host.state / "kubelet",
        cert_dir=host.state / "kubelet-certificates",
    )


def _start_services():
    daemon(
        "kube-proxy",
        masquerade_all="true",
        conntrack_max_per_core=0,
        conntrack_tcp_timeout_established=0,
        conntrack_tcp_timeout_close_wait=0,
        kubeconfig=KUBECONFIG,
        hostname_override=FIRST.name,
    )
    zones = {
        "cluster.local": f"kubernetes cluster.local {{\n kubeconfig {KUBECONFIG} testbed\n}}",
        ".": "template ANY ANY {\n rcode NXDOMAIN\n}",
    }
    corefile = "".join(f"{zone} {{\nbind {ADDRESS}\n{rule}\n}}\n" for zone, rule in zones.items())
    daemon("coredns", conf=_write("Corefile", corefile))
