"""Serves TensorBoard behind Jupyter's login. It starts on demand, on a private socket."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import http.client
import importlib.util
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, NamedTuple

from jupyter_server.auth.decorator import authorized
from tornado import web

from ..errors import Error
from ..monitor.live import LiveRun
from ..records import logs
from .base import PREFIX, Base

_START_SECONDS = 120
_REQUEST_HEADERS = ("Accept", "Content-Type")
_RESPONSE_HEADERS = ("Content-Type", "Content-Disposition", "Cache-Control")

# TensorBoard's page posts some of its queries, and knows nothing of Jupyter's XSRF token.
_XSRF_SCRIPT = b"""
const token = () => (document.cookie.match(/\\b_xsrf=([^;]*)/) || [])[1] || "";
const send = XMLHttpRequest.prototype.send;
XMLHttpRequest.prototype.send = function (body) {
  this.setRequestHeader("X-XSRFToken", token());
  return send.call(this, body);
};
"""
_XSRF_HASH = f"'sha256-{base64.b64encode(hashlib.sha256(_XSRF_SCRIPT).digest()).decode()}'"


def check_installed() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        hint = "Run `pip install tensorboard` where Jupyter's server is installed."
        raise Error("missing-package", "TensorBoard is not installed.", hint)


def _folders_of(run: LiveRun) -> tuple[str, ...]:
    """Return the run's folder, for its curves, and then those that its code has written to."""
    source = run.representative_run() if run.snapshot().status.is_final else run
    artifacts = source.snapshot().artifacts if run.trusted else []  # they could name any folder
    written = (
        artifact.path if artifact.is_elsewhere else str(source.folder.inside(artifact.path))
        for artifact in artifacts
        if artifact.kind == "tensorboard"
    )
    return (str(run.folder.path), *written)


class _UnixConnection(http.client.HTTPConnection):
    """An HTTP connection over a Unix socket."""

    def __init__(self, path: Path) -> None:
        super().__init__("localhost", timeout=_START_SECONDS)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(str(self._path))


class _Board(NamedTuple):
    """One TensorBoard."""

    process: subprocess.Popen[bytes]
    private_folder: Path  # has its socket and its log


def _start_board(folders: tuple[str, ...]) -> _Board:
    """Start TensorBoard on a socket that only this user can reach."""
    private_folder = Path(tempfile.mkdtemp(prefix="mltrain-tensorboard-"))
    program = [sys.executable, "-P", "-m", f"{__package__}.tensorboard_process"]
    with socket.socket(socket.AF_UNIX) as listener, (private_folder / "log").open("wb") as log:
        listener.bind(str(private_folder / "socket"))
        listener.listen(socket.SOMAXCONN)  # requests queue while it starts
        process = subprocess.Popen(
            [*program, str(listener.fileno()), *folders],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    return _Board(process, private_folder)


class Boards:
    """Keeps a TensorBoard for each set of folders. Each exits when idle, or with this server."""

    def __init__(self) -> None:
        self._running: dict[tuple[str, ...], _Board] = {}
        self._lock = threading.Lock()

    def request(
        self, run: LiveRun, method: str, path: str, body: bytes, headers: dict[str, str]
    ) -> tuple[http.client.HTTPResponse, bytes]:
        """Send a request to the run's TensorBoard, and return the response and its body."""
        check_installed()
        board = self._find_or_start(_folders_of(run))
        connection = _UnixConnection(board.private_folder / "socket")
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response, response.read()
        except (OSError, http.client.HTTPException) as error:
            last_lines, _ = logs.page(board.private_folder / "log", 1)
            reason = "".join(last_lines) or error
            message = f"TensorBoard did not answer: {reason}"
            hint = "Check that `tensorboard --version` works, then reload."
            raise Error("tensorboard-failed", message, hint) from None
        finally:
            connection.close()

    def _find_or_start(self, folders: tuple[str, ...]) -> _Board:
        with self._lock:
            self._forget_exited()
            if folders not in self._running:
                self._running[folders] = _start_board(folders)
            return self._running[folders]

    def _forget_exited(self) -> None:
        for folders, board in list(self._running.items()):
            if board.process.poll() is not None:
                shutil.rmtree(board.private_folder, ignore_errors=True)
                del self._running[folders]


class Proxy(Base):
    """Passes requests on to a run's TensorBoard."""

    @web.authenticated
    @authorized
    async def get(self, name: str, path: str | None) -> None:
        if not path:  # its page uses relative addresses
            self.redirect(f"{self.request.path}/")
            return
        await self._forward(name)

    @web.authenticated
    @authorized(action="read")
    async def post(self, name: str, path: str | None) -> None:
        await self._forward(name)

    async def _forward(self, name: str) -> None:
        request = self.request
        run = await self.find_run(name)
        # The route's own argument has been unquoted, and TensorBoard needs the path as it came.
        route = request.path.partition(f"{PREFIX}/runs/")[2]  # RUN/tensorboard/REST
        rest = route.split("/", 2)[2:]
        is_main_page = rest == [""]
        path = f"/{''.join(rest)}?{request.query}"
        headers = {key: request.headers[key] for key in _REQUEST_HEADERS if key in request.headers}
        boards: Any = self.settings["mltrain_boards"]
        response, body = await asyncio.to_thread(
            boards.request, run, request.method, path, request.body, headers
        )
        self.set_status(response.status)
        for key in _RESPONSE_HEADERS:
            value = response.getheader(key)
            if value:
                self.set_header(key, value)
        policy = response.getheader("Content-Security-Policy", "default-src 'none'")
        if is_main_page:
            _ = self.xsrf_token  # sets the cookie that the script reads
            policy = policy.replace("script-src", f"script-src {_XSRF_HASH}")
            body += b"<script>" + _XSRF_SCRIPT + b"</script>"
        self.set_header("Content-Security-Policy", f"{self.content_security_policy}; {policy}")
        self.finish(body or None)
