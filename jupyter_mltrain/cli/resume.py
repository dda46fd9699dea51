"""The command that goes on from a run that has ended."""

from __future__ import annotations

from typing import Any

import click

from ..config.options import OPTIONS, read_options
from ..monitor.live import find
from ..submit.continuing import RESUME_OPTIONS, Continuation
from . import parsing
from .context import attach_to

_OWN_OPTIONS = ("set", "description", "tag", "detach")


@click.command(
    params=parsing.parameters(OPTIONS[name] for name in (*_OWN_OPTIONS, *RESUME_OPTIONS))
)
@parsing.run_argument
@click.option("--name", help="The job's name. The default is the original's.")
@click.option("--trust", is_flag=True, help="Run its code although it was started elsewhere.")
def resume(run: str, name: str | None, trust: bool, **options: Any) -> None:
    """Go on from a run's last checkpoint, as a new run. `--set epochs=N` trains for longer."""
    given = parsing.given(options)
    own = read_options({option: given.pop(option, None) for option in _OWN_OPTIONS})
    original = find(run, trust=trust)
    new_run = Continuation(
        original, own.get("set", {}), name, own.get("description"), own.get("tag", []), given
    )
    attach_to(new_run.start(), detach="detach" in own)
