"""Holds what the checks know besides the spec itself."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path

from ..document import Document
from ..kinds import Role

_LARGEST_SCRIPT = 1 << 20


@dataclass
class Context:
    """Where a spec would run, and the files and log that come with it."""

    namespace_labels: dict[str, str] | None = None  # None if no cluster has been asked
    has_operator: bool = True  # if not, the checks of the operator's behaviour are skipped
    has_katib: bool = True
    is_on_a_cluster: bool = False
    folder: Path | None = None
    companions: list[Document] = field(default_factory=list)
    log: str = ""  # of a trial

    def script_of(self, role: Role) -> str | None:
        """Return the text of a role's Python script, from a ConfigMap or from beside the spec."""
        command = " ".join(word.text for word in role.words)
        match = re.search(r"[\w.-]+\.py\b", command)
        if match is None:
            return None
        name = match[0]
        for document in self.companions:
            if text := document.root["data"][name].text:
                return text
        with contextlib.suppress(OSError):
            if self.folder and (self.folder / name).is_file():
                with (self.folder / name).open(errors="replace") as file:
                    return file.read(_LARGEST_SCRIPT)
        return None
