"""Counts the bytes on a process's TCP connections, which /proc leaves out. See sock_diag(7)."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import struct
from collections.abc import Collection, Iterator
from pathlib import Path

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_DUMP_REQUEST = 0x301
_INET_DIAG_INFO = 2
_ESTABLISHED = 1 << 1

_HEADER = struct.Struct("=IHH8x")  # a message's length, type and flags
_REQUEST = struct.Struct("=BBBxI48x")  # the family, the protocol, the attributes and the states
_PORTS = struct.Struct("!4xHH")  # in the description of a connection, as is the next
_INODE = struct.Struct("=68xI")
_ATTRIBUTE = struct.Struct("=HH")  # its length and type
_BYTE_COUNTS = struct.Struct("=120xQQ")  # in `tcp_info`: those acknowledged, and those received
_READ_BYTES = 1 << 16


def moved_bytes(pids: Collection[int], ignored_ports: Collection[int]) -> dict[int, int]:
    """Return the bytes that each connection of these processes has moved, by its inode."""
    inodes = {inode for pid in pids for inode in _socket_inodes(pid)}
    counts = {}
    with contextlib.suppress(OSError, struct.error):  # a sandbox may not offer this
        for family in (socket.AF_INET, socket.AF_INET6):
            for description in _connections(family):
                (inode,) = _INODE.unpack_from(description)
                ports = _PORTS.unpack_from(description)
                if inode in inodes and not any(port in ignored_ports for port in ports):
                    counts[inode] = _byte_count(description[_INODE.size :])
    return counts


def _socket_inodes(pid: int) -> Iterator[int]:
    with contextlib.suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if found := re.fullmatch(r"socket:\[(\d+)\]", os.readlink(descriptor)):  # noqa: PTH115
                    yield int(found[1])


def _connections(family: int) -> Iterator[bytes]:
    """Yield the kernel's description of each established connection."""
    attributes = 1 << (_INET_DIAG_INFO - 1)
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, attributes, _ESTABLISHED)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(header + request)
        while messages := kernel.recv(_READ_BYTES):
            while messages:
                length, kind, _ = _HEADER.unpack_from(messages)
                if kind != _SOCK_DIAG_BY_FAMILY:  # the end of the list, or an error
                    return
                yield messages[_HEADER.size : length]
                messages = messages[_aligned(length) :]


def _byte_count(attributes: bytes) -> int:
    while attributes:
        length, kind = _ATTRIBUTE.unpack_from(attributes)
        if kind == _INET_DIAG_INFO:
            return sum(_BYTE_COUNTS.unpack_from(attributes, _ATTRIBUTE.size))
        attributes = attributes[_aligned(length) :]
    return 0


def _aligned(length: int) -> int:
    return (length + 3) // 4 * 4
