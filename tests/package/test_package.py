"""What users install, in clean environments outside the checkout. It needs a package index."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.commands import accuracy_of_example, papermill
from support.files import ROOT, write_notebook
from support.lab import Jupyter

pytestmark = pytest.mark.timeout(1800)

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
*OLDER_PYTHONS, NEWEST_PYTHON = re.findall(r"Python :: (3\.\d+)", str(PROJECT["classifiers"]))
README = (ROOT / "README.md").read_text()
# What follows `pip install` there.
README_INSTALL = shlex.split(
    re.findall(r"^pip install (.*)", README, re.MULTILINE)[0], comments=True
)
TOOLS = Path(sys.executable).parent
FRONT = ["jupyterlab>=4.2", "ipykernel>=6.29"]


def uv(*arguments, **variables):
    env = {**os.environ, **variables}
    done = subprocess.run([TOOLS / "uv", *map(str, arguments)], capture_output=True, env=env)
    assert done.returncode == 0, done.stderr.decode()


def find_python(version):
    """From pyenv, or from `PATH`."""
    versions = Path(os.environ.get("PYENV_ROOT", "~/.pyenv"), "versions").expanduser()
    return next(versions.glob(f"{version}.*/bin/python"), version)


def readme_requirements(project):
    """The README's line, with `project` in place of the clone."""
    own, *others = README_INSTALL
    return [f"jupyter-mltrain{own.removeprefix('.')} @ {project}", *others]


def check_the_readmes_first_example(python):
    cells = re.findall(r"```python\n(.*?)```", README, re.DOTALL)[:2]
    check = """
        import jupyter_mltrain as mlt
        assert [replica.status for replica in mlt.get("digits").replicas] == ["Succeeded"] * 2
        assert history.history["val_accuracy"][-1] > 0.8
    """
    papermill(write_notebook("readme.ipynb", *cells, check), python=python)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """Of the last commit, so that nothing built or ignored can help."""
    folder = tmp_path_factory.mktemp("clone")
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    return folder


@pytest.fixture(scope="module")
def built(clone, tmp_path_factory):
    """The wheel is built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder, clone)
    return next(folder.glob("*.whl")), next(folder.glob("*.tar.gz"))


@pytest.fixture
def install(tmp_path, own_home, monkeypatch):
    """Makes a new environment, and returns the folder of its programs."""

    def make(python, *arguments, **variables):
        tools = tmp_path / "env/bin"
        uv("venv", "--python", python, tools.parent)
        uv("pip", "install", "--python", tools / "python", *arguments, **variables)
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # uv has compiled nothing
        monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
        return tools

    return make


@pytest.fixture
def check_installed(tmp_path, window):
    def check(tools):
        assert accuracy_of_example("digits.ipynb", python=tools / "python") > 93
        assert accuracy_of_example("search.ipynb", "-p", "trials", 2, python=tools / "python") > 80
        doctor = subprocess.run([tools / "mltrain", "doctor"], capture_output=True, text=True)
        assert doctor.stdout.endswith("nothing is wrong.\n"), doctor.stdout + doctor.stderr
        with Jupyter(tmp_path / "jupyter", tools / "python") as server:
            lab = window(server).open()
            lab.show_panel()
            expect(lab.row("digits")).to_contain_text("Succeeded")
            lab.act("digits", "Details")
            expect(lab.main.locator(".js-plotly-plot").first).to_be_visible()

    return check


def test_the_wheel_and_the_sdist_hold_what_they_should(built):
    wheel, sdist = built
    with zipfile.ZipFile(wheel) as zipped, tarfile.open(sdist) as packed:
        names, sources = zipped.namelist(), packed.getnames()
    for name in ("py.typed", "static/widget.js", "static/NOTICES.txt", "licenses/LICENSE"):
        assert any(each.endswith(name) for each in names), name
    assert not any("node_modules" in name for name in (*names, *sources))


def test_the_wheel_works_with_the_lowest_versions(built, install, check_installed):
    wanted = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["tensorflow"], *FRONT]
    check_installed(install(sys.executable, "--resolution", "lowest-direct", built[0], *wanted))


@pytest.mark.parametrize(
    "version",  # the other tests run on the oldest
    [pytest.param(OLDER_PYTHONS[0], marks=pytest.mark.thorough), *OLDER_PYTHONS[1:]],
)
def test_the_readme_works_with_the_newest_versions(built, install, version):
    tools = install(find_python(version), *readme_requirements(built[0].as_uri()))
    check_the_readmes_first_example(tools / "python")


def test_a_git_url_works_on_the_newest_python_with_no_node(clone, install, check_installed):
    Path("bin").mkdir()
    for program in Path(shutil.which("git")).parent.iterdir():
        if not program.name.startswith(("node", "npm", "npx")):
            Path("bin", program.name).symlink_to(program)
    wanted = readme_requirements(f"git+{clone.as_uri()}")
    tools = install(find_python(NEWEST_PYTHON), *wanted, PATH=str(Path("bin").resolve()))
    check_the_readmes_first_example(tools / "python")
    check_installed(tools)
