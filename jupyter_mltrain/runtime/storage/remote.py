"""The file server's protocol, over any two-way stream: a socket, or `exec`.

A request is a line of JSON, and so is its answer. A file's bytes follow the line with its size.
"""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

from .object_store import CHUNK_BYTES, FolderStore, Refused, copy, size_of


def _send(stream: IO[bytes], **message: Any) -> None:
    stream.write(json.dumps(message).encode() + b"\n")


# The client's side.


class FileServerStore:
    """The file server as an object store. It connects at first use, and again after a failure."""

    def __init__(self, connect: Callable[[], IO[bytes]]) -> None:
        self._connect = connect
        self._lock = threading.RLock()
        self._stream: IO[bytes] | None = None

    def sizes(self, prefix: str) -> dict[str, int]:
        with self._request("sizes", prefix=prefix) as stream:
            return dict(_read_answer(stream))

    def get(self, path: str, target: IO[bytes]) -> None:
        with self._request("get", path=path) as stream:
            size = _read_answer(stream)
            copy(stream, target, size)

    def put(self, path: str, source: IO[bytes], size: int) -> None:
        with self._request("put", path=path, size=size) as stream:
            copy(source, stream, size)
            _read_answer(stream)

    def remove(self, paths: list[str]) -> None:
        with self._request("remove", paths=paths) as stream:
            _read_answer(stream)

    def close(self) -> None:
        """Close the connection, if there is one."""
        with self._lock, contextlib.suppress(OSError):
            stream = self._stream
            self._stream = None
            if stream:
                stream.close()

    @contextlib.contextmanager
    def _request(self, action: str, **arguments: Any) -> Iterator[IO[bytes]]:
        """Send a request, and hold the stream for the rest of the exchange."""
        with self._lock:
            try:
                if self._stream is None:
                    self._stream = self._connect()
                _send(self._stream, action=action, **arguments)
                yield self._stream
            except _NoSuchFile:
                raise
            except BaseException:
                self.close()  # it may be in the middle of a file
                raise


class _NoSuchFile(FileNotFoundError):
    """The server has no such file. The stream is ready for the next request."""


def _read_answer(stream: IO[bytes]) -> Any:
    """Return the result of the last request, or raise its error."""
    stream.flush()
    try:
        answer = json.loads(stream.readline())
    except ValueError:
        raise ConnectionError("the file server hung up") from None
    if "error" not in answer:
        return answer["result"]
    if answer["missing"]:
        raise _NoSuchFile(answer["error"])
    raise Refused(answer["error"])


# The server's side.


def serve(store: FolderStore, reader: IO[bytes], writer: IO[bytes]) -> None:
    """Answer requests until the other side hangs up."""
    for line in iter(reader.readline, b""):
        request = json.loads(line)
        try:
            _handle(store, request, reader, writer)
        except ConnectionError:
            return
        except OSError as error:
            _send(writer, error=str(error), missing=isinstance(error, FileNotFoundError))
        writer.flush()


def _handle(
    store: FolderStore, request: dict[str, Any], reader: IO[bytes], writer: IO[bytes]
) -> None:
    """Carry out one request, and send its result."""
    action = request["action"]
    if action == "get":
        with store.open(request["path"]) as file:
            size = size_of(file)
            _send(writer, result=size)
            copy(file, writer, size)
    elif action == "put":
        body = _Body(reader, request["size"])
        try:
            store.put(request["path"], cast(IO[bytes], body), request["size"])
        finally:
            body.discard()  # after a full disk, the sender must still get to read the answer
        _send(writer, result=None)
    elif action == "remove":
        store.remove(request["paths"])
        _send(writer, result=None)
    else:
        _send(writer, result=store.sizes(request["prefix"]))


class _Body:
    """The bytes of the file that follows a request."""

    def __init__(self, reader: IO[bytes], size: int) -> None:
        self._reader = reader
        self._remaining = size

    def read(self, size: int) -> bytes:
        chunk = self._reader.read(min(size, self._remaining))
        self._remaining -= len(chunk)
        return chunk

    def discard(self) -> None:
        """Skip what has not been read."""
        while self.read(CHUNK_BYTES):
            pass
