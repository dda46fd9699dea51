"""Starts a function of this package in a process that is detached from the caller's."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

NOWHERE = subprocess.DEVNULL

# The fork comes first: the starter is soon free, and is not the parent of what remains.
_BOOT = """\
import importlib, os, sys
if os.fork():
    os._exit(0)
os.setsid()
root, module, function, *arguments = sys.argv[1:]
sys.path.append(root)
getattr(importlib.import_module(module), function)(*arguments)
"""


def start(
    module: str,
    function: str,
    arguments: Sequence[object],
    *,
    output: int,
    pass_fds: Sequence[int] = (),
    env: Mapping[str, str] | None = None,
    python: str = sys.executable,
) -> None:
    """Call `module.function` in a new process, with the arguments as text, and return at once."""
    root = Path(__file__).parents[2]
    subprocess.run(
        [python, "-P", "-c", _BOOT, str(root), module, function, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=pass_fds,
        env=env,
        cwd="/",
        start_new_session=True,
        check=True,
    )
