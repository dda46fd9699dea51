import os
import shutil

import pytest
from support.browser_fixture import launch_browser
from support.commands import mltrain
from support.files import write
from support.kernels import Notebook
from support.lab import Jupyter, Lab, picture

import jupyter_mltrain as mlt

# What a pipeline reuses depends on seeds, so one test must not leave its own to the next.
UNSEED = """
import random, sys
random.seed()
if "numpy" in sys.modules:
    sys.modules["numpy"].random.seed()
if "tensorflow" in sys.modules:
    sys.modules["tensorflow"].random.set_seed(None)
"""


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """One home for the session, so that its tests share a warm server."""
    root = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("MLTRAIN_")]:
            patch.delenv(name)
        for name in ("CUDA_VISIBLE_DEVICES", "KUBERNETES_SERVICE_HOST"):
            patch.delenv(name, raising=False)
        patch.setenv("PYTHONWARNINGS", "error:Malformed event")  # in the recorders too
        patch.setenv("MLTRAIN_STALL_AFTER", "1h")  # on a busy machine, jobs wait long for tests
        patch.setenv("KUBECONFIG", str(root / "no-kubeconfig"))
        patch.setenv("MLTRAIN_HOME", str(root / "home"))
        patch.setenv("XDG_CONFIG_HOME", str(root / "config"))
        patch.setenv("IPYTHONDIR", str(root / "ipython"))
        yield root / "home"
        for run in mlt.runs():
            run.stop()
        mltrain("clean", "--all")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    """A home with no runs and no warm server."""
    path = tmp_path / "own-home"
    monkeypatch.setenv("MLTRAIN_HOME", str(path))
    yield path
    mltrain("clean")
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture(scope="module")
def plain_python(home):
    """Code that uses no framework does not wait for TensorFlow, even under `%%tfjob`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLTRAIN_FRAMEWORK", "none")
        yield


@pytest.fixture
def without_frameworks(tmp_path, monkeypatch):
    """To the processes that the test starts, no framework is installed."""
    hide = """
        from importlib.machinery import PathFinder
        find, hidden = PathFinder.find_spec, ("tensorflow", "keras", "torch")
        PathFinder.find_spec = lambda name, *rest: None if name in hidden else find(name, *rest)
    """
    monkeypatch.setenv("PYTHONPATH", str(write(tmp_path / "hidden/sitecustomize.py", hide).parent))


@pytest.fixture(scope="session")
def shared_kernel(home):
    with Notebook() as kernel:
        kernel.run("import os; os.environ.pop('MLTRAIN_FRAMEWORK', None)")  # see `plain_python`
        yield kernel


@pytest.fixture
def notebook(shared_kernel, tmp_path):
    """A real kernel with an empty namespace, in the test's folder."""
    shared_kernel.run(f"exec({UNSEED!r}, {{}})")
    shared_kernel.run(
        f"%reset -f\n%cd -q {tmp_path}\n%reload_ext jupyter_mltrain\nimport jupyter_mltrain as mlt"
    )
    return shared_kernel


browser = pytest.fixture(launch_browser, scope="module", name="browser")


@pytest.fixture(scope="module")
def jupyter(tmp_path_factory, home):
    with Jupyter(tmp_path_factory.mktemp("jupyter")) as server:
        yield server


@pytest.fixture
def window(browser, request):
    opened = []

    def open_one(server, **options):
        opened.append(Lab(browser, server, **options))
        return opened[-1]

    yield open_one
    for lab in opened:
        picture(lab, request.node.name)
        lab.context.close()
        assert lab.outside == []


@pytest.fixture
def lab(window, jupyter):
    return window(jupyter)
