"""Adds packages without changing the image's own, which may be read-only or another user's."""

from __future__ import annotations

import importlib.util
import site
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Mapping
from pathlib import Path

from ...errors import Error
from .. import events
from ..bundle import NOTEBOOK, Program
from ..masking import Masker
from ..storage import layout
from . import constraints
from .journal import Journal

_OVERLAY = layout.LOCAL / "packages"
_SITE_PACKAGES = _OVERLAY / f"lib/python{sysconfig.get_python_version()}/site-packages"
_CONSTRAINTS = _OVERLAY / "constraints.txt"


def provide(
    program: Program, env: dict[str, str], folder: Path, journal: Journal, mask: Masker
) -> None:
    """Install what `--pip` names, and then the notebook's version of what has to match it."""

    def show(line: str) -> None:
        journal.write(mask.text(line).encode())

    def install(requirements: list[str]) -> str | None:
        journal.emit(events.ReplicaPreparing(mask.text(f"Installing {', '.join(requirements)}")))
        complaint = _pip_install(requirements, env, folder, show)
        env["PATH"] = f"{Path(python()).parent}:{env.get('PATH', '')}"
        return complaint and mask.text(complaint)

    if program.pip and (complaint := install(program.pip)):
        hint = (
            "Check the name and version, and that pods can reach a package index. The image's "
            "NumPy and frameworks are replaced only if `--pip` names them too."
        )
        raise Error("pip-failed", f"`--pip` failed: {complaint}.", hint)
    chosen = set(map(constraints.name_of, program.pip))
    needed = ["papermill", "IPython"] * (program.kind == NOTEBOOK)
    absent = [n for n in needed if n.lower() not in chosen and not importlib.util.find_spec(n)]
    if absent and (complaint := install(absent)):
        message = (
            f"A notebook needs {' and '.join(absent)}, which could not be installed: {complaint}."
        )
        raise Error("pip-failed", message, "Use an `--image` that has papermill and IPython.")
    versions = {name: v for name, v in program.same_versions.items() if name not in chosen}
    wanted = _differing(versions)
    if wanted and (complaint := install(wanted) or _remove_unless_importable(wanted, env, mask)):
        journal.emit(
            events.FindingAdded(
                events.Finding(
                    code="version-differs",
                    message=f"The notebook has {', '.join(wanted)}, which could not be installed in the "
                    f"pods: {complaint}.",
                    hint="Models may not travel between versions. Use an `--image` that has it.",
                )
            )
        )


def _differing(versions: Mapping[str, str]) -> list[str]:
    """Requirements for those of these packages that the image has in another version."""
    if not versions:
        return []
    import importlib.metadata

    found = []
    for name, version in versions.items():
        try:
            if importlib.metadata.version(name) != version:
                found.append(f"{name}=={version}")
        except importlib.metadata.PackageNotFoundError:
            pass
    return found


def _remove_unless_importable(
    requirements: list[str], env: Mapping[str, str], mask: Masker
) -> str | None:
    """Go back to the image's versions if ours do not work with its framework, and say why."""
    names = list(map(constraints.name_of, requirements))
    modules = ", ".join(name.replace("-", "_") for name in names)
    check = _run_python(["-c", f"import {modules}"], env)
    if check.returncode == 0:
        return None
    _run_python(["-m", "pip", "uninstall", "--yes", *names], env)
    last_line = check.stderr.strip().rpartition("\n")[2]
    return mask.text(f"it cannot be imported beside the image's packages ({last_line})")


def _run_python(arguments: list[str], env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [python(), *arguments],
        env=env,
        cwd=_OVERLAY,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )


def _pip_install(
    requirements: list[str], env: Mapping[str, str], folder: Path, show: Callable[[str], None]
) -> str | None:
    """Return pip's complaint, if it fails."""
    try:
        _make_overlay()
    except (ImportError, OSError, subprocess.CalledProcessError):
        return "the image's Python has no `pip`, or no `venv`"
    _CONSTRAINTS.write_text("\n".join(constraints.protect(_SITE_PACKAGES, requirements)))
    quietly = ["--no-input", "--no-cache-dir", "--disable-pip-version-check", "--progress-bar=off"]
    options = ["--no-user", f"--constraint={_CONSTRAINTS}", *quietly]
    process = subprocess.Popen(
        [python(), "-m", "pip", "install", *options, "--", *requirements],
        env=env,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    complaint = "see the log"
    for line in process.stdout or ():
        show(line)
        if line.lower().startswith("error:") and "ResolutionImpossible" not in line:  # only a link
            complaint = line[len("error:") :].strip()
    return complaint if process.wait() else None


def python() -> str:
    """The interpreter that sees what has been added."""
    return str(_OVERLAY / "bin/python") if _OVERLAY.exists() else sys.executable


def _make_overlay() -> None:
    """A virtual environment that also sees the image's packages, which may be in one too."""
    import venv

    venv.create(_OVERLAY, symlinks=True, with_pip=importlib.util.find_spec("pip") is None)
    folders = [site.getusersitepackages(), *site.getsitepackages()]
    additions = "; ".join(f"site.addsitedir({folder!r})" for folder in folders)
    (_SITE_PACKAGES / "image.pth").write_text(f"import site; {additions}\n")
