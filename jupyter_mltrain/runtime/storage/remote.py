"""A keeper's folder as a depot, over any two-way stream: a socket, or `exec`.

A request is a line of JSON, and so is its answer. A file's bytes follow the line with its size.
"""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any

from .object_store import FolderStore, Refused, copy, size_of


class FileServerStore:
    """Connects at first use, and again after a failure."""

    def __init__(self, connect: Callable[[], IO[bytes]]) -> None:
        self._connect, self._lock = connect, threading.RLock()
        self._stream: IO[bytes] | None = None

    def sizes(self, prefix: str) -> dict[str, int]:
        with self._request("sizes", prefix=prefix) as stream:
            return dict(_answer(stream))

    def get(self, path: str, target: IO[bytes]) -> None:
        with self._request("get", path=path) as stream:
            copy(stream, target, _answer(stream))

    def put(self, path: str, source: IO[bytes], size: int) -> None:
        with self._request("put", path=path, size=size) as stream:
            copy(source, stream, size)
            _answer(stream)

    def remove(self, paths: list[str]) -> None:
        with self._request("remove", paths=paths) as stream:
            _answer(stream)

    def close(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            stream, self._stream = self._stream, None
            if stream:
                stream.close()

    @contextlib.contextmanager
    def _request(self, action: str, **arguments: Any) -> Iterator[IO[bytes]]:
        with self._lock:
            try:
                self._stream = self._stream or self._connect()
                _send(self._stream, action=action, **arguments)
                yield self._stream
            except _NoSuchFile:
                raise
            except BaseException:
                self.close()  # it may be in the middle of a file
                raise


class _NoSuchFile(FileNotFoundError):
    pass


def _send(stream: IO[bytes], **message: Any) -> None:
    stream.write(json.dumps(message).encode() + b"\n")


def _answer(stream: IO[bytes]) -> Any:
    stream.flush()
    try:
        answer = json.loads(stream.readline())
    except ValueError:
        raise ConnectionError("the keeper hung up") from None
    if "error" in answer:
        raise (_NoSuchFile if answer["missing"] else Refused)(answer["error"])
    return answer["result"]


def serve(object_store: FolderStore, reader: IO[bytes], writer: IO[bytes]) -> None:
    """Answer requests until the other side hangs up."""
    for request in map(json.loads, iter(reader.readline, b"")):
        try:
            _carry_out(object_store, request, reader, writer)
        except ConnectionError:
            return
        except OSError as error:
            _send(writer, error=str(error), missing=isinstance(error, FileNotFoundError))
        writer.flush()


def _carry_out(
    object_store: FolderStore, request: dict[str, Any], reader: IO[bytes], writer: IO[bytes]
) -> None:
    action, result = request["action"], None
    if action == "get":
        with object_store.open(request["path"]) as file:
            size = size_of(file)
            _send(writer, result=size)
            copy(file, writer, size)
        return
    if action == "put":
        body: Any = _Body(reader, request["size"])
        try:
            object_store.put(request["path"], body, request["size"])
        finally:
            body.discard()  # after a full disk, the sender must still get to read the answer
    elif action == "remove":
        object_store.remove(request["paths"])
    else:
        result = object_store.sizes(request["prefix"])
    _send(writer, result=result)


class _Body:
    def __init__(self, reader: IO[bytes], size: int) -> None:
        self._reader, self._left = reader, size

    def read(self, size: int) -> bytes:
        chunk = self._reader.read(min(size, self._left))
        self._left -= len(chunk)
        return chunk

    def discard(self) -> None:
        while self.read(1 << 20):
            pass
