import contextlib
import io
import json
import secrets
import subprocess

import pytest
from support import kube
from support.files import write
from support.kernels import Notebook
from support.processes import processes_with
from support.proxy import Proxy
from support.waiting import until

from jupyter_mltrain.runtime.storage import s3


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """Jobs go to a new namespace, in an image that has Python 3.9 and nothing else."""
    space, home = kube.Namespace(tmp_path), tmp_path / "home"
    monkeypatch.setenv("KUBECONFIG", str(space.kubeconfig))
    monkeypatch.setenv("MLTRAIN_HOME", str(home))
    monkeypatch.setenv("MLTRAIN_ON", "cluster")
    monkeypatch.setenv("MLTRAIN_IMAGE", kube.given("IMAGE_PLAIN"))
    yield space
    for recorder in processes_with("recorder.process", str(tmp_path)):
        recorder.kill()
    space.remove()


@pytest.fixture
def proxy(namespace):
    gateway = Proxy(namespace.cluster["server"])
    namespace.cluster = {"server": gateway.url}
    namespace.write_kubeconfig()
    yield gateway
    gateway.close()


@pytest.fixture
def kernel(namespace):
    """Started after the namespace's variables are set."""
    with Notebook() as notebook:
        notebook.run("%load_ext jupyter_mltrain\nimport jupyter_mltrain as mlt")
        yield notebook


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    """A real S3 server that checks signatures, at an address that pods can reach."""
    address, folder = kube.given("HOST_ADDRESS"), tmp_path_factory.mktemp("s3")
    keys = {"accessKey": "test-access-key", "secretKey": secrets.token_hex(16)}
    identity = {
        "name": "user",
        "credentials": [keys],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    config = write(folder / "s3.json", json.dumps({"identities": [identity]}))
    flags = [f"-dir={folder}", f"-ip={address}", f"-ip.bind={address}", f"-s3.config={config}"]
    flags += ["-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=30"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen(["weed", "server", "-s3", *flags], **quiet)
    variables = {
        "AWS_ENDPOINT_URL": f"http://{address}:8333",
        "AWS_ACCESS_KEY_ID": keys["accessKey"],
        "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
    }
    try:
        bucket = s3.S3Store("s3://training", **s3.access_in(variables), timeout=60)

        def is_ready():
            with contextlib.suppress(OSError):
                for name in ("first", "second"):  # one makes the bucket, the next its volumes
                    bucket.put(name, io.BytesIO(bytes(1 << 20)), 1 << 20)
                return True
            return False

        until(is_ready)
        yield variables
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def bucket(namespace, seaweed, monkeypatch):
    url = f"s3://training/{namespace.name}"
    for name, value in {**seaweed, "MLTRAIN_STORE": url}.items():
        monkeypatch.setenv(name, value)
    return s3.S3Store(url, **s3.access_in(seaweed))


@pytest.fixture
def route(request, namespace, monkeypatch):
    """Sets up one way for files to travel. Gives the files in the store, if it is one."""
    if request.param == "s3":
        bucket = request.getfixturevalue("bucket")
        return lambda: list(bucket.sizes(""))
    if request.param == "shared claim":
        folder = namespace.add_claim("shared")
        monkeypatch.setenv("MLTRAIN_STORE", "pvc://shared")
        return lambda: [str(path) for path in folder.rglob("*") if path.is_file()]
    if request.param == "own claim":
        namespace.add_default_storage_class()
    return list


@pytest.fixture
def tensorflow_image(namespace, monkeypatch):
    monkeypatch.setenv("MLTRAIN_IMAGE", kube.given("IMAGE_TENSORFLOW"))
