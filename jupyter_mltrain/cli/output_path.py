"""The file that a command's `-o` names."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from ..errors import Error


class _ExpandedPath(click.Path):
    """A path in which `~` counts, as no shell has expanded it in a magic's line."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        return Path(value).expanduser()


PATH = _ExpandedPath()


@contextlib.contextmanager
def writing(path: Path, kind: str, is_of_kind: Callable[[Path], bool]) -> Iterator[None]:
    """Let the block write `kind`, such as "a report", unless that would destroy something else."""
    try:
        if path.is_dir():
            raise Error("bad-option", f"{path} is a folder.", "Give `-o` the name of a file.")
        if path.is_file() and path.stat().st_size and not is_of_kind(path):
            message = f"{path} exists and is not {kind}, so it is left as it is."
            raise Error("file-exists", message, "Give `-o` another name, or delete that file.")
        yield
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror}."
        hint = "Give `-o` a file in a folder that exists, on a disk that has room."
        raise Error("bad-option", message, hint) from None
