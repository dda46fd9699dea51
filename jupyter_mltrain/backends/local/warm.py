"""Finds or starts the warm server that fits this interpreter, environment and set of packages."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import site
import socket
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...records import locks
from ...records.home import Home
from ...runtime import frameworks
from ...runtime.bundle import Program
from ...runtime.files import make_folder
from .. import background
from ..runners import Plan

WITH_SHELL = "shell"  # what a server has loaded, in place of a framework

_MOST_SERVERS = 3  # each holds a framework in memory

_FRAMEWORK_PREFIXES = "|".join(
    prefix for each in frameworks.LIBRARIES for prefix in each.variables.read_at_import
)
# `--env` variables that act when a library loads, and so need a server of their own.
_READ_AT_IMPORT = re.compile(
    rf"{_FRAMEWORK_PREFIXES}"
    r"|(CUDA|XLA|OMP|MKL|KMP|OPENBLAS|NPY|NUMPY|GRPC|LD|LC|MALLOC|ONEDNN|PROTOCOL|MPL)_?"
    r"|PYTHON|LANG|TZ$|HOME$|TMPDIR$"
)
# These differ from one kernel or shell to the next, or are set by importing libraries, and say
# nothing about the environment. Replicas still get the current values.
_INCIDENTAL = re.compile(
    r"(JPY_.*|_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|PYTEST_CURRENT_TEST|TF2_BEHAVIOR|TPU_ML_PLATFORM.*"
    r"|ENABLE_RUNTIME_UPTIME_TELEMETRY|KMP_DUPLICATE_LIB_OK|KMP_INIT_AT_FORK)$"
)


# They start nothing when they are imported, and take a trial up to a second each.
_SAFE_TO_PRELOAD = ("numpy", "scipy", "pandas", "sklearn")


def safe_to_preload(modules: Iterable[str]) -> list[str]:
    return sorted(name for name in modules if name.partition(".")[0] in _SAFE_TO_PRELOAD)[:200]


def start_environment(env: dict[str, str]) -> dict[str, str]:
    """What a replica's process starts with. The rest of `env` is applied by the runtime."""
    early = {name: value for name, value in env.items() if _READ_AT_IMPORT.match(name)}
    return {**frameworks.START_ENVIRONMENT, **os.environ, **early}


class Server:
    def __init__(self, home: Home, plan: Plan, program: Program) -> None:
        framework = frameworks.of_plan(plan)
        needs_only_shell = framework.is_plain_python and program.interactive
        self._folder = make_folder(home.path / "warm")
        self._content = WITH_SHELL if needs_only_shell else framework.name
        self._environment, self._idle_seconds = start_environment(program.env), plan["warm_idle"]
        self._preload = plan.get("preload", [])
        self._path = self._folder / f"{self._key()}.sock"

    def fork(self, launch_file: Path, output: int, group: str) -> None:
        """Ask for a replica that writes to `output`. A server that is starting will get to it."""
        incidental = {name: v for name, v in self._environment.items() if _INCIDENTAL.match(name)}
        request = {"launch": str(launch_file), "env": incidental, "group": group}
        request["preload"] = self._preload
        with self.connect() as connection:
            socket.send_fds(connection, [json.dumps(request).encode()], [output])

    def connect(self) -> socket.socket:
        with locks.holding(self._folder / "lock"), _short(self._path) as address:
            connection = socket.socket(socket.AF_UNIX)
            if connection.connect_ex(address):
                self._start(address)
                connection.connect(address)
        return connection

    def _start(self, address: str) -> None:
        self._path.unlink(missing_ok=True)
        others = sorted(self._folder.glob("*.sock"), key=_modified, reverse=True)
        for path in others[_MOST_SERVERS - 1 :]:
            path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            self._path.chmod(0o600)
            listener.listen(socket.SOMAXCONN)
            inode = self._path.stat().st_ino
            background.start(
                f"{__package__}.warm_server",
                "serve",
                [listener.fileno(), self._path, inode, self._idle_seconds, self._content],
                output=background.NOWHERE,
                pass_fds=[listener.fileno()],
                env=self._environment,
            )

    def _key(self) -> str:
        variables = sorted(v for v in self._environment.items() if not _INCIDENTAL.match(v[0]))
        # Installing, upgrading or removing a package changes its folder's time.
        folders = [*site.getsitepackages(), site.getusersitepackages()]
        packages = [_modified(Path(folder)) for folder in folders]
        for folder in filter(None, self._environment.get("PYTHONPATH", "").split(os.pathsep)):
            packages += map(_modified, sorted(Path(folder).glob("*.dist-info")))
        facts = [
            socket.gethostname(),
            sys.executable,
            __file__,
            self._content,
            variables,
            packages,
        ]
        return hashlib.sha256(json.dumps([*facts, self._idle_seconds]).encode()).hexdigest()[:16]


def stop_all(home: Home) -> int:
    """A server exits once its socket is gone. Replicas that it forked are not affected."""
    sockets = list((home.path / "warm").glob("*.sock"))
    for path in sockets:
        path.unlink(missing_ok=True)
    return len(sockets)


def _modified(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0


@contextlib.contextmanager
def _short(path: Path) -> Iterator[str]:
    """A socket's address holds about 100 bytes, and the home folder's path may be longer."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
