"""Says whether this machine and its cluster have what runs need."""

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
from ..records import disk
from ..records.home import Home
from ..runtime.files import make_folder
from .report import Report

_SUBJECT = "The set-up"


def examine(on: str | None, namespace: str | None, folder: Path) -> Report:
    """Return the report on the set-up, with the settings that apply in this folder."""
    try:
        options, loaded = settings.resolve({"on": on, "namespace": namespace}, folder)
    except Error as error:
        if error.code != "bad-settings":
            raise
        return Report(_SUBJECT, [failed(error)])
    findings = [
        Diagnosis(Severity.WARNING, "bad-settings", warning, "Or move it.")
        for warning in loaded.warnings
    ]
    findings.append(_diagnose_home())
    findings += registry.named(LOCAL).diagnose(options)
    findings += _diagnose_extensions()
    for backend in registry.remote_backends(options, loaded):
        findings += backend.diagnose(options)
    return Report(_SUBJECT, findings)


def _diagnose_home() -> Diagnosis:
    """Tell whether the home folder can be written to, and has room."""
    home = Home()
    try:
        with home.adding(), tempfile.TemporaryFile(dir=make_folder(home.path)):
            free = shutil.disk_usage(home.path).free
    except Error as error:
        return failed(error)
    held = disk.size_text(disk.home_size(home))
    message = f"Runs are kept in {home.path}. They hold {held}, and {disk.size_text(free)} is free."
    if disk.is_short(home):
        return Diagnosis(Severity.WARNING, disk.SHORT, message, disk.HOW_TO_FREE)
    return passed("home", f"{message} `mltrain clean` says what could be freed.")


def _diagnose_extensions() -> Iterator[Diagnosis]:
    """Tell whether Jupyter has our server extension and our JupyterLab extension."""
    from jupyter_core import paths
    from jupyter_server.extension.config import ExtensionConfigManager

    configuration = ExtensionConfigManager(read_config_path=paths.jupyter_config_path())
    has_server_extension = configuration.get_jpserver_extensions().get("jupyter_mltrain")
    folders = paths.jupyter_path("labextensions", "jupyter-mltrain")
    has_lab_extension = any(Path(folder, "package.json").is_file() for folder in folders)
    if not has_server_extension:
        hint = "Run `jupyter server extension enable jupyter_mltrain`, and restart Jupyter."
        yield Diagnosis(Severity.WARNING, "no-extension", "The server extension is off.", hint)
    if not has_lab_extension:
        message = (
            "JupyterLab does not have the jupyter-mltrain extension, so there is no panel and "
            "cells show a widget."
        )
        hint = "Install jupyter-mltrain where Jupyter is installed, and restart Jupyter."
        yield Diagnosis(Severity.WARNING, "no-extension", message, hint)
    if has_server_extension and has_lab_extension:
        yield passed("extension", "The server extension is on, and JupyterLab has the panel.")
