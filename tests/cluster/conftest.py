import kube
import pytest
from support import processes_with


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
