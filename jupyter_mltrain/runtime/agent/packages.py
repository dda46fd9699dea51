"""Adds packages without changing the image's own, which may be read-only or another user's."""

from __future__ import annotations

import importlib.util
import re
import site
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Mapping
from pathlib import Path

from ...errors import Error
from ..bundle import NOTEBOOK, Program
from ..masking import Masker
from ..storage import layout
from .journal import Journal

_OVERLAY = layout.LOCAL / "packages"


def provide(
    program: Program, env: dict[str, str], folder: Path, journal: Journal, mask: Masker
) -> None:
    """Install what `--pip` names, and then the notebook's version of what has to match it."""

    def show(line: str) -> None:
        journal.write(mask.text(line).encode())

    def install(requirements: list[str]) -> str | None:
        journal.emit("preparing", reason=mask.text(f"Installing {', '.join(requirements)}"))
        complaint = _pip_install(requirements, env, folder, show)
        env["PATH"] = f"{Path(python()).parent}:{env.get('PATH', '')}"
        return complaint and mask.text(complaint)

    if program.pip and (complaint := install(program.pip)):
        hint = "Check the name and version, and that pods can reach a package index."
        raise Error("pip-failed", f"`--pip` failed: {complaint}.", hint)
    chosen = _names_of(program.pip)
    needed = ["papermill", "IPython"] * (program.kind == NOTEBOOK)
    absent = [n for n in needed if n.lower() not in chosen and not importlib.util.find_spec(n)]
    if absent and (complaint := install(absent)):
        message = (
            f"A notebook needs {' and '.join(absent)}, which could not be installed: {complaint}."
        )
        raise Error("pip-failed", message, "Use an `--image` that has papermill and IPython.")
    versions = {name: v for name, v in program.same_versions.items() if name not in chosen}
    if (wanted := _differing(versions)) and (complaint := install(wanted)):
        journal.emit(
            "finding",
            code="version-differs",
            message=f"The notebook has {', '.join(wanted)}, which could not be installed in the "
            f"pods: {complaint}.",
            hint="Models may not travel between versions. Use an `--image` that has it.",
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


def _names_of(requirements: list[str]) -> set[str]:
    return {re.split(r"[^\w.-]", text)[0].lower().replace("_", "-") for text in requirements}


def _pip_install(
    requirements: list[str], env: Mapping[str, str], folder: Path, show: Callable[[str], None]
) -> str | None:
    """Return pip's complaint, if it fails."""
    try:
        _make_overlay()
    except (ImportError, OSError, subprocess.CalledProcessError):
        return "the image's Python has no `pip`, or no `venv`"
    quietly = ["--no-input", "--no-cache-dir", "--disable-pip-version-check", "--progress-bar=off"]
    process = subprocess.Popen(
        [python(), "-m", "pip", "install", "--no-user", *quietly, "--", *requirements],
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
        if line.lower().startswith("error:"):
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
    own = _OVERLAY / f"lib/python{sysconfig.get_python_version()}/site-packages"
    (own / "image.pth").write_text(f"import site; {additions}\n")
