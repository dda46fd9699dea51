"""Reads a file of specs with the options that it was given, and chooses its back end."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...backends import registry
from ...backends.base import Backend, RemoteBackend
from ...config import parsers, settings
from ...config.options import LOCAL, OPTIONS
from ...errors import Error
from ...manifests.loading import Changes, SpecFile
from ...runtime.masking import find_secrets

Source = str | bytes | os.PathLike[str] | Mapping[str, Any] | list[Any]

_SET_FIELDS = dataclasses.replace(OPTIONS["set"], parse=parsers.paths)  # it takes paths in a spec


class Request:
    """A file of specs, its options and its back end."""

    def __init__(
        self,
        source: Source,
        given: Mapping[str, Any],
        *,
        title: str | None = None,
        label: str = "the spec",
        folder: Path | None = None,
        is_examined: bool = False,
        cloned_from: str | None = None,
    ) -> None:
        """Read the file. If it `is_examined`, it is held to what its own operator needs."""
        self.given = {name: value for name, value in given.items() if value is not None}
        _check_options(self.given)
        self.title = title
        self.folder = folder or Path.cwd()
        self.is_examined = is_examined
        self.cloned_from = cloned_from
        self.options, self.settings = settings.resolve(self.given | {"set": None}, self.folder)
        # Only what is given outright changes the spec, as the settings are meant for cells.
        env = OPTIONS["env"].read(self.given.get("env", {}))
        fields = _SET_FIELDS.read(self.given.get("set", {}))
        image = self.options.image if self.given.get("image") else None
        self.file = _read(source, Changes(fields, env, image), self.folder, label)
        self.backend = self._choose_backend()
        self.is_local = not isinstance(self.backend, RemoteBackend)
        if not self.is_local:
            _refuse_credentials(env)

    def _choose_backend(self) -> Backend:
        """Return the back end of `--on`, or else a cluster that is set up, as specs are for one."""
        if self.settings.get("on").source != "default":
            return registry.named(self.options.on)
        for backend in registry.remote_backends(self.options, self.settings):
            if backend.is_configured(self.options) or self.options.dry_run:
                return backend
        return registry.named(LOCAL)


def _check_options(given: Mapping[str, Any]) -> None:
    """Raise if an option has been given that belongs in the spec itself."""
    for name in sorted(given):
        if name in OPTIONS and not OPTIONS[name].for_spec:
            hint = "Write it in the spec, or change the spec's field with `--set`."
            raise Error("bad-option", f"`{OPTIONS[name].flag}` cannot be used with a spec.", hint)


def _refuse_credentials(env: dict[str, str]) -> None:
    for name, value in env.items():
        if any(find_secrets(name, value)):
            message = f"`--env {name}` looks like a credential, and would be written into the spec."
            raise Error("bad-option", message, "Keep it in a Secret, and use `secretKeyRef`.")


def _read(source: Source, changes: Changes, folder: Path, label: str) -> SpecFile:
    """Read specs from data, bytes, text or a path."""
    if isinstance(source, Mapping | list):
        return SpecFile(json.dumps(source, indent=1, default=str), label, folder, changes)
    if isinstance(source, bytes):
        return SpecFile.from_bytes(source, label, folder, changes)
    if isinstance(source, str) and _is_spec_text(source):
        return SpecFile(source, label, folder, changes)
    if isinstance(source, str | os.PathLike):
        return SpecFile.from_path(Path(source), changes)
    hint = "Pass a file's path, its text, or a dict."
    raise Error("no-spec", f"A {type(source).__name__} is not a spec.", hint)


def _is_spec_text(text: str) -> bool:
    """Tell a spec from a path: it has more than one line, or it opens a brace."""
    return "\n" in text.strip() or text.lstrip().startswith("{")
