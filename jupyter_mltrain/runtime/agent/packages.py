"""Adds packages without changing the image's own, which may be read-only or another user's."""

from __future__ import annotations

import contextlib
import importlib.metadata
import importlib.util
import site
import subprocess
import sys
import sysconfig
from collections.abc import Collection, Mapping
from pathlib import Path

from ...errors import Error
from .. import events
from ..bundle import NOTEBOOK, Program
from ..events import Finding
from ..masking import Masker
from ..storage import layout
from . import constraints
from .journal import Journal

_OVERLAY = layout.LOCAL / "packages"
_SITE_PACKAGES = _OVERLAY / f"lib/python{sysconfig.get_python_version()}/site-packages"
_CONSTRAINTS = _OVERLAY / "constraints.txt"
_NOTEBOOK_TOOLS = ("papermill", "IPython")
_PIP_OPTIONS = (
    "--no-user",
    f"--constraint={_CONSTRAINTS}",
    "--no-input",
    "--no-cache-dir",
    "--disable-pip-version-check",
    "--progress-bar=off",
)
_PRINT_MISSING = """
import importlib.util, sys
for module in sys.argv[1:]:
    try:
        if not importlib.util.find_spec(module):
            print(module)
    except ImportError:  # the namespace around it is missing too
        print(module)
"""


def provide(
    program: Program, env: dict[str, str], folder: Path, journal: Journal, mask: Masker
) -> None:
    """Install what `--pip` names, what the image lacks, and what has to match the notebook."""
    pip = _Pip(env, folder, journal, mask)
    if program.pip:
        _install_requested(pip, program.pip)
    requested = {constraints.name_of(requirement) for requirement in program.pip}
    if program.kind == NOTEBOOK:
        _install_notebook_tools(pip, requested)
    _install_missing(pip, program.pip_if_missing, journal)
    versions = {
        name: version for name, version in program.same_versions.items() if name not in requested
    }
    _match_versions(pip, versions, journal)


def python() -> str:
    """Return the interpreter that sees what has been added."""
    return str(_OVERLAY / "bin/python") if _OVERLAY.exists() else sys.executable


def _install_requested(pip: _Pip, requirements: list[str]) -> None:
    if problem := pip.install(requirements):
        hint = (
            "Check the name and version, and that pods can reach a package index. The image's "
            "NumPy and frameworks are replaced only if `--pip` names them too."
        )
        raise Error("pip-failed", f"`--pip` failed: {problem}.", hint)


def _install_notebook_tools(pip: _Pip, requested: set[str]) -> None:
    """Install what runs a whole notebook, unless the image or `--pip` has brought it."""
    absent = [
        name
        for name in _NOTEBOOK_TOOLS
        if name.lower() not in requested and not importlib.util.find_spec(name)
    ]
    if not absent:
        return
    if problem := pip.install(absent):
        names = " and ".join(absent)
        message = f"A notebook needs {names}, which could not be installed: {problem}."
        raise Error("pip-failed", message, "Use an `--image` that has papermill and IPython.")


def _install_missing(pip: _Pip, by_module: Mapping[str, str], journal: Journal) -> None:
    """Install what provides the modules that the image lacks. The code may do without them."""
    missing = [by_module[module] for module in pip.missing_modules(by_module)]
    if missing and (problem := pip.install(missing)):
        message = f"The image lacks {', '.join(missing)}, which could not be installed: {problem}."
        hint = "Name versions that fit the image with `--pip`, or use an `--image` that has them."
        journal.emit(events.FindingAdded(Finding("not-installed", message, hint)))


def _match_versions(pip: _Pip, versions: Mapping[str, str], journal: Journal) -> None:
    """Install these versions of the packages that the image has in another, or add a finding."""
    requirements = []
    for name, version in versions.items():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            if importlib.metadata.version(name) != version:
                requirements.append(f"{name}=={version}")
    if not requirements:
        return
    problem = pip.install(requirements)
    if not problem:
        problem = pip.remove_unless_importable(requirements)
    if problem:
        names = ", ".join(requirements)
        message = f"The notebook has {names}, which could not be installed in the pods: {problem}."
        hint = "A model may not load in another version. Use an `--image` that has this one."
        journal.emit(events.FindingAdded(Finding("version-differs", message, hint)))


class _Pip:
    """Runs pip in the overlay. Its methods return what went wrong, with secrets masked, or None."""

    def __init__(self, env: dict[str, str], folder: Path, journal: Journal, mask: Masker) -> None:
        self._env = env
        self._folder = folder
        self._journal = journal
        self._mask = mask

    def install(self, requirements: list[str]) -> str | None:
        """Install the packages, and let the job find their programs and CUDA libraries."""
        reason = self._mask.text(f"Installing {', '.join(requirements)}")
        self._journal.emit(events.ReplicaPreparing(reason))
        problem = self._run_install(requirements)
        self._env["PATH"] = f"{Path(python()).parent}:{self._env.get('PATH', '')}"
        # A framework of the image looks for these only beside itself, or on this path.
        if libraries := [str(folder) for folder in _SITE_PACKAGES.glob("nvidia/*/lib")]:
            earlier = self._env.get("LD_LIBRARY_PATH", "").split(":")
            folders = dict.fromkeys(filter(None, [*libraries, *earlier]))
            self._env["LD_LIBRARY_PATH"] = ":".join(folders)
        return self._mask.text(problem) if problem else None

    def missing_modules(self, modules: Collection[str]) -> list[str]:
        """Return the modules that the job lacks. This process may have more: boto3, for S3."""
        if not modules:
            return []
        printed = self._run_python("-c", _PRINT_MISSING, *modules).stdout.split()
        return [module for module in modules if module in printed]

    def remove_unless_importable(self, requirements: list[str]) -> str | None:
        """Go back to the image's versions if ours do not work with its framework."""
        names = [constraints.name_of(requirement) for requirement in requirements]
        modules = ", ".join(name.replace("-", "_") for name in names)
        check = self._run_python("-c", f"import {modules}")
        if check.returncode == 0:
            return None
        self._run_python("-m", "pip", "uninstall", "--yes", *names)
        last_line = check.stderr.strip().rpartition("\n")[2]
        return self._mask.text(f"it cannot be imported beside the image's packages ({last_line})")

    def _run_install(self, requirements: list[str]) -> str | None:
        """Run `pip install` with its output in the journal. Return its last error if it fails."""
        try:
            _make_overlay()
        except (ImportError, OSError, subprocess.CalledProcessError):
            return "the image's Python has no `pip`, or no `venv`"
        _CONSTRAINTS.write_text("\n".join(constraints.protect(_SITE_PACKAGES, requirements)))
        process = subprocess.Popen(
            [python(), "-m", "pip", "install", *_PIP_OPTIONS, "--", *requirements],
            env=self._env,
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        problem = "see the log"
        for line in process.stdout or ():
            self._journal.write(self._mask.text(line).encode())
            is_only_a_link = "ResolutionImpossible" in line
            if line.lower().startswith("error:") and not is_only_a_link:
                problem = line[len("error:") :].strip()
        status = process.wait()
        return problem if status else None

    def _run_python(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [python(), *arguments],
            env=self._env,
            cwd="/",  # where no file of the code hides a package
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )


def _make_overlay() -> None:
    """Make a virtual environment that also sees the image's packages, which may be in one too."""
    import venv

    venv.create(_OVERLAY, symlinks=True, with_pip=importlib.util.find_spec("pip") is None)
    folders = [site.getusersitepackages(), *site.getsitepackages()]
    additions = "; ".join(f"site.addsitedir({folder!r})" for folder in folders)
    (_SITE_PACKAGES / "image.pth").write_text(f"import site; {additions}\n")
