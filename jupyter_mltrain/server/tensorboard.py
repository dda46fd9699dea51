"""TensorBoard behind Jupyter's login. It is started on demand, and listens on a private socket."""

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
from typing import Any

from jupyter_server.auth.decorator import authorized
from tornado import web

from ..errors import Error
from ..monitor.live import LiveRun
from ..monitor.outputs import untrusted
from ..records import logs
from .handlers import Base

_START_SECONDS = 120
_PASSED_ON = ("Accept", "Content-Type")
_PASSED_BACK = ("Content-Type", "Content-Disposition", "Cache-Control")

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


def folders_of(run: LiveRun) -> tuple[str, ...]:
    """What TensorBoard would show. Raises if it cannot."""
    boards = (a for a in run.snapshot().artifacts if a.kind == "tensorboard")
    folders = tuple(a.path if a.is_elsewhere else str(run.folder.inside(a.path)) for a in boards)
    if not folders:
        hint = "Train with Keras's `TensorBoard` callback, or call `mlt.log_tensorboard(folder)`."
        raise Error("no-such-artifact", f"{run.name} has no TensorBoard logs.", hint)
    if not run.trusted:  # it could name any folder
        raise untrusted(run.name, "Opening its TensorBoard")
    if importlib.util.find_spec("tensorboard") is None:
        hint = "Run `pip install tensorboard` where Jupyter's server is installed."
        raise Error("missing-package", "TensorBoard is not installed.", hint)
    return folders


class _Board(http.client.HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("localhost", timeout=_START_SECONDS)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(str(self._path))


class Boards:
    """A process for each set of folders. It exits when idle, or when this server does."""

    def __init__(self) -> None:
        self._running: dict[tuple[str, ...], tuple[subprocess.Popen[bytes], Path]] = {}
        self._lock = threading.Lock()

    def request(
        self, run: LiveRun, method: str, path: str, body: bytes, headers: dict[str, str]
    ) -> tuple[http.client.HTTPResponse, bytes]:
        private = self._start(folders_of(run))
        connection = _Board(private / "socket")
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response, response.read()
        except (OSError, http.client.HTTPException) as error:
            reason = "".join(logs.page(private / "log", 1)[0]) or error
            hint = "Check that `tensorboard --version` works, then reload."
            raise Error(
                "tensorboard-failed", f"TensorBoard did not answer: {reason}", hint
            ) from None
        finally:
            connection.close()

    def _start(self, folders: tuple[str, ...]) -> Path:
        with self._lock:
            for key, (process, private) in list(self._running.items()):
                if process.poll() is not None:
                    shutil.rmtree(private, ignore_errors=True)
                    del self._running[key]
            if folders not in self._running:
                private = Path(tempfile.mkdtemp(prefix="mltrain-tensorboard-"))
                with socket.socket(socket.AF_UNIX) as listener, (private / "log").open("wb") as log:
                    listener.bind(str(private / "socket"))
                    listener.listen(socket.SOMAXCONN)  # requests queue while it starts
                    program = Path(__file__).with_name("tensorboard_process.py")
                    process = subprocess.Popen(
                        [sys.executable, "-P", program, str(listener.fileno()), *folders],
                        stdin=subprocess.PIPE,
                        stdout=log,
                        stderr=log,
                        pass_fds=[listener.fileno()],
                        start_new_session=True,
                    )
                self._running[folders] = (process, private)
            return self._running[folders][1]


class Proxy(Base):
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
        request, run = self.request, await self.run(name)
        rest = request.path.partition("mltrain/api/v1/runs/")[2].split("/", 2)[2:]
        path = f"/{''.join(rest)}?{request.query}"
        headers = {key: request.headers[key] for key in _PASSED_ON if key in request.headers}
        boards: Any = self.settings["mltrain_boards"]
        response, body = await asyncio.to_thread(
            boards.request, run, request.method, path, request.body, headers
        )
        self.set_status(response.status)
        for key in _PASSED_BACK:
            if value := response.getheader(key):
                self.set_header(key, value)
        policy = response.getheader("Content-Security-Policy", "default-src 'none'")
        if rest == [""]:
            _ = self.xsrf_token  # sets the cookie that the script reads
            policy = policy.replace("script-src", f"script-src {_XSRF_HASH}")
            body += b"<script>" + _XSRF_SCRIPT + b"</script>"
        self.set_header("Content-Security-Policy", f"{self.content_security_policy}; {policy}")
        self.finish(body or None)
