"""Finds or starts the warm server that fits this interpreter, environment and set of packages."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import site
import socket
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...config.settings import VARIABLE_PREFIX, Settings
from ...records import locks
from ...records.home import Home
from ...records.plans import LocalPlan
from ...runtime import frameworks
from ...runtime.bundle import Program
from ...runtime.files import make_folder
from ...runtime.variables import INCIDENTAL, READ_AT_IMPORT
from .. import background

WITH_SHELL = "shell"  # what a server has loaded, in place of a framework

_MOST_SERVERS = 3  # of those that hold a framework in memory, and as many of the light ones

# They start nothing when they are imported, and take a trial up to a second each.
_SAFE_TO_PRELOAD = ("numpy", "scipy", "pandas", "sklearn")
_MOST_PRELOADED = 200


def safe_to_preload(modules: Iterable[str]) -> list[str]:
    """Return those of the modules that a warm server may import before it forks."""
    safe = sorted(name for name in modules if name.partition(".")[0] in _SAFE_TO_PRELOAD)
    return safe[:_MOST_PRELOADED]


def idle_seconds(settings: Settings, *, has_gpus: bool) -> float | None:
    """Return how long a job's warm server waits for the next job, or None if it has no server."""
    # A process that has started CUDA cannot fork, and macOS's libraries never can.
    can_fork = sys.platform == "linux" and not has_gpus
    return settings["warm_idle"] if settings["warm"] and can_fork else None


def start_environment(env: dict[str, str]) -> dict[str, str]:
    """Return the variables that a replica starts with. The runtime applies the rest of `env`."""
    early = {name: value for name, value in env.items() if READ_AT_IMPORT.match(name)}
    return {**frameworks.START_ENVIRONMENT, **os.environ, **early}


class Server:
    """A warm server. It is started when it is first needed."""

    def __init__(self, home: Home, content: str, env: dict[str, str], idle_seconds: float) -> None:
        """`content` is what it loads: the name of a framework, or `WITH_SHELL`."""
        self._folder = make_folder(home.path / "warm")
        self._content = content
        self._environment = start_environment(env)
        self._idle_seconds = float(idle_seconds)
        self._weight = "light" if content in (WITH_SHELL, frameworks.NONE.name) else "heavy"
        self._path = self._folder / f"{self._weight}-{self._key()}.sock"

    @classmethod
    def of(cls, home: Home, plan: LocalPlan, program: Program) -> Server:
        """Return the server that fits a job which is to be forked."""
        assert plan.warm_idle
        framework = frameworks.named(plan.config.framework)
        needs_only_shell = framework.is_plain_python and program.interactive
        content = WITH_SHELL if needs_only_shell else framework.name
        return cls(home, content, program.env, plan.warm_idle)

    def fork(self, launch_file: Path, output: int, group: str, preload: list[str]) -> None:
        """Ask for a replica that writes to `output`. A server that is starting will get to it."""
        request = {
            "launch": str(launch_file),
            "env": dict(filter(_is_set_in_fork, self._environment.items())),
            "group": group,  # the run, or the search or pipeline that it is a part of
            "preload": preload,
        }
        with self.connect() as connection:
            socket.send_fds(connection, [json.dumps(request).encode()], [output])

    def connect(self) -> socket.socket:
        """Return a connection to the server, which is started if it does not answer."""
        with locks.holding(self._folder / "lock"), _short_address(self._path) as address:
            connection = socket.socket(socket.AF_UNIX)
            if connection.connect_ex(address) != 0:
                self._start(address)
                connection.connect(address)
            with contextlib.suppress(FileNotFoundError):  # it has just been idle for too long
                os.utime(self._path)
        return connection

    def _start(self, address: str) -> None:
        """Start the server, and end the one that was used longest ago if there are too many."""
        self._path.unlink(missing_ok=True)
        others = sorted(self._folder.glob(f"{self._weight}-*.sock"), key=_modified, reverse=True)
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
        """Return a digest of all that makes one server unfit to stand in for another."""
        variables = sorted(pair for pair in self._environment.items() if not _is_set_in_fork(pair))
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
            self._idle_seconds,
        ]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def stop_all(home: Home) -> int:
    """Stop every warm server, but not the replicas that it has forked. Return their number."""
    folder = home.path / "warm"
    if not folder.is_dir():
        return 0
    with locks.holding(folder / "lock"):  # which a submit holds while it starts a server
        sockets = list(folder.glob("*.sock"))
        for path in sockets:
            path.unlink(missing_ok=True)  # a server exits once its socket is gone
    return len(sockets)


def _is_set_in_fork(variable: tuple[str, str]) -> bool:
    """Tell whether a variable has no bearing on imports, so that any server will do."""
    name, _ = variable
    is_set_by_tensorflow = variable == ("HDF5_PLUGIN_PATH", os.devnull)
    return is_set_by_tensorflow or name.startswith(VARIABLE_PREFIX) or bool(INCIDENTAL.match(name))


def _modified(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0


@contextlib.contextmanager
def _short_address(path: Path) -> Iterator[str]:
    """Give a short path to a socket. An address holds about 100 bytes, which may be too few."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
