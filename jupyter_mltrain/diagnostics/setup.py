"""Whether this machine and its cluster have what runs need."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..backends import registry
from ..backends.diagnoses import failed, passed
from ..config import settings
from ..config.options import LOCAL
from ..errors import Error
from ..manifests.document import Diagnosis, Severity
from ..records.home import Home
from ..runtime.files import make_folder
from .report import Report

_LITTLE_ROOM = 1 << 30
_REINSTALL = "Install jupyter-mltrain where Jupyter is installed, and restart Jupyter."


def examine(on: str | None, namespace: str | None, folder: Path) -> Report:
    try:
        options, found = settings.resolve({"on": on, "namespace": namespace}, folder)
    except Error as error:
        if error.code != "bad-settings":
            raise
        return Report("The set-up", [failed(error)])
    findings = [
        Diagnosis(Severity.WARNING, "bad-settings", w, "Or move it.") for w in found.warnings
    ]
    findings += [*_of_home(), *registry.named(LOCAL).diagnose(options), *_of_extension()]
    for backend in registry.remote_backends(options, found):
        findings += backend.diagnose(options)
    return Report("The set-up", findings)


def _of_home() -> Iterator[Diagnosis]:
    home = Home()
    try:
        with home.adding(), tempfile.TemporaryFile(dir=make_folder(home.path)):
            free = shutil.disk_usage(home.path).free
    except Error as error:
        yield failed(error)
        return
    message = f"Runs are kept in {home.path}, with {free / 1e9:,.1f} GB free."
    if free < _LITTLE_ROOM:
        yield Diagnosis(Severity.WARNING, "cannot-store", message, "`mltrain clean` frees some.")
    else:
        yield passed("home", message)


def _of_extension() -> Iterator[Diagnosis]:
    from jupyter_core import paths
    from jupyter_server.extension.config import ExtensionConfigManager

    configuration = ExtensionConfigManager(read_config_path=paths.jupyter_config_path())
    is_served = configuration.get_jpserver_extensions().get("jupyter_mltrain")
    folders = map(Path, paths.jupyter_path("labextensions", "jupyter-mltrain"))
    package = next((f / "package.json" for f in folders if (f / "package.json").is_file()), None)
    if not is_served:
        hint = "Run `jupyter server extension enable jupyter_mltrain`, and restart Jupyter."
        yield Diagnosis(Severity.WARNING, "no-extension", "The server extension is off.", hint)
    if package is None:
        message = "JupyterLab has no panel of ours, so cells show a widget."
        yield Diagnosis(Severity.WARNING, "no-extension", message, _REINSTALL)
    elif is_served:
        yield passed("extension", "The server extension is on, and JupyterLab has the panel.")
