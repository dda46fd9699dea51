"""One Jupyter server and one browser serve all these files, as starting them is slow."""

import shutil

import pytest
from support.browser_fixture import launch_browser
from support.lab import Jupyter, SharedLab, picture

browser = pytest.fixture(launch_browser, scope="package", name="browser")


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory, home):
    plain_python = {"MLTRAIN_FRAMEWORK": "none"}
    with Jupyter(tmp_path_factory.mktemp("jupyter"), variables=plain_python) as server:
        yield server


@pytest.fixture(scope="module")
def jupyter(shared_server):
    """The server, with an empty folder and no kernels at the start of each file."""
    yield shared_server
    shared_server.end_kernels()
    for path in shared_server.root.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture(scope="package")
def shared_windows(browser, shared_server):
    """Windows with the extension and without it. Each loads JupyterLab when first asked to."""
    windows = {on: SharedLab(browser, shared_server, extension=on) for on in (True, False)}
    yield windows
    for window in windows.values():
        window.context.close()


def _lend(window, request):
    yield window
    picture(window, request.node.name)
    outside = list(window.outside)
    window.tidy()
    assert outside == []


@pytest.fixture
def shared_lab(shared_windows, jupyter, request):
    """Like `lab`, without its page load. The panel keeps the filter and ticks of earlier tests."""
    yield from _lend(shared_windows[True], request)


@pytest.fixture
def plain_lab(shared_windows, jupyter, request):
    """Like `shared_lab`, without our extension, so that views are widgets."""
    yield from _lend(shared_windows[False], request)
