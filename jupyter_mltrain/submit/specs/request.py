"""A file of specs, with the options that it was given, and where it goes."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...backends import registry
from ...backends.base import Backend
from ...config import parsers, settings
from ...config.options import LOCAL, OPTIONS, SPEC_OPTIONS, Option
from ...errors import Error
from ...manifests.loading import Changes, SpecFile
from ...runtime.masking import find_secrets

_SET = Option("set", "", "", parsers.paths)
Source = str | bytes | os.PathLike[str] | Mapping[str, Any] | list[Any]


def _read(
    source: Source, changes: Changes | None, folder: Path, name: str = "the spec"
) -> SpecFile:
    """Text with more than one line, or that opens a brace, is the spec. Other text is its path."""
    if isinstance(source, Mapping | list):
        return SpecFile(json.dumps(source, indent=1, default=str), name, folder, changes)
    if isinstance(source, bytes):
        return SpecFile.from_bytes(source, name, folder, changes)
    if isinstance(source, str) and ("\n" in source.strip() or source.lstrip()[:1] == "{"):
        return SpecFile(source, name, folder, changes)
    if isinstance(source, str | os.PathLike):
        return SpecFile.from_path(Path(source), changes)
    hint = "Pass a file's path, its text, or a dict."
    raise Error("no-spec", f"A {type(source).__name__} is not a spec.", hint)


class Request:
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
        """One that is only examined is held to what its own operator needs, wherever it goes."""
        self.is_examined, self.cloned_from = is_examined, cloned_from
        given = {name: value for name, value in given.items() if value is not None}
        for name in sorted(given.keys() & OPTIONS.keys() - {*SPEC_OPTIONS}):
            hint = "Write it in the spec, or change the spec's field with `--set`."
            raise Error("bad-option", f"`{OPTIONS[name].flag}` is not for a spec.", hint)
        self.folder, self.title, self.given = folder or Path.cwd(), title, given
        self.options, self.settings = settings.resolve(given | {"set": None}, self.folder)
        env = OPTIONS["env"].read(given.get("env", {}))
        changes = Changes(
            _SET.read(given.get("set", {})), env, given.get("image") and self.options.image
        )
        self.file = _read(source, changes, self.folder, label)
        self.backend = self._choose_backend()
        self.is_local = self.backend.name == LOCAL
        for name in (
            n for n, value in env.items() if any(find_secrets(n, value)) and not self.is_local
        ):
            message = f"`--env {name}` looks like a credential, and would be written into the spec."
            raise Error("bad-option", message, "Keep it in a Secret, and use `secretKeyRef`.")

    def _choose_backend(self) -> Backend:
        """A spec is written for a cluster, and goes to one that is set up unless told otherwise."""
        if self.settings.get("on").source != "default":
            return registry.named(self.options.on)
        for backend in registry.remote_backends(self.options, self.settings):
            if backend.is_configured(self.options) or self.options.dry_run:
                return backend
        return registry.named(LOCAL)
