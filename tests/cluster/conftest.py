import pytest
from support import kube, s3
from support.kernels import Notebook
from support.processes import processes_with
from support.proxy import Proxy


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """Jobs go to a new namespace, in an image that has Python 3.9 and nothing else."""
    space, home = kube.Namespace(tmp_path), tmp_path / "home"
    monkeypatch.setenv("KUBECONFIG", str(space.kubeconfig))
    monkeypatch.setenv("MLTRAIN_HOME", str(home))
    monkeypatch.setenv("MLTRAIN_ON", "cluster")
    monkeypatch.setenv("MLTRAIN_ALLOW", "temporary-results")  # there is no storage class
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
    with s3.seaweed(kube.given("HOST_ADDRESS"), tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture
def bucket(namespace, seaweed, monkeypatch, tmp_path):
    """Jobs have an S3 store, and an image with boto3. No boto3 asks a cloud's metadata address."""
    url = f"s3://training/{namespace.name}"
    settings = {
        "AWS_CONFIG_FILE": str(tmp_path / "aws-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "aws-credentials"),
        "MLTRAIN_STORE": url,
        "MLTRAIN_IMAGE": kube.given("IMAGE_NOTEBOOK"),
        "MLTRAIN_FRAMEWORK": "none",
        "MLTRAIN_ENV": "AWS_EC2_METADATA_DISABLED=true",
    }
    for name, value in {**seaweed, **s3.NO_METADATA, **settings}.items():
        monkeypatch.setenv(name, value)
    return s3.store(url, seaweed)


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
