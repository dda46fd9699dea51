"""Notes a worker's sockets, so that those between the job's own processes can be told apart."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
from pathlib import Path

from ..launch import Launch, join_address, split_address
from .accesses import Accesses

# The C library and the GPU's driver connect to these by themselves.
_SYSTEM_SERVICES = ("/nscd/", "/sss/pipes/", "/run/systemd/", "/dev/log", "nvidia", "@cuda")
_PORTS_WITHOUT_DATA = (0, 53)  # looking up a name uses both
_LISTENING = "0A"  # the state of a socket in /proc/net/tcp
_MOST_CONNECTIONS = 1000


def connect(accesses: Accesses, raw_address: bytes) -> None:
    """Note a connection to an address, which is given as a `struct sockaddr`."""
    family = int.from_bytes(raw_address[:2], sys.byteorder)
    if len(accesses.connections) >= _MOST_CONNECTIONS:
        accesses.doubt("it opens many sockets")
    elif family == socket.AF_UNIX:
        name = _name_in(raw_address)
        if not any(service in name for service in _SYSTEM_SERVICES):
            accesses.connections[name] = name
    elif family in (socket.AF_INET, socket.AF_INET6):
        port = int.from_bytes(raw_address[2:4], "big")
        packed = raw_address[4:8] if family == socket.AF_INET else raw_address[8:24]
        address = join_address(socket.inet_ntop(family, packed).removeprefix("::ffff:"), port)
        if port not in _PORTS_WITHOUT_DATA and not accesses.connections.get(address):
            accesses.connections[address] = _listener_on(port)


def bind(accesses: Accesses, raw_address: bytes) -> None:
    if int.from_bytes(raw_address[:2], sys.byteorder) == socket.AF_UNIX:
        accesses.listeners.add(_name_in(raw_address))


def listen(accesses: Accesses, thread: int, descriptor: int) -> None:
    accesses.listeners.add(os.readlink(f"/proc/{thread}/fd/{descriptor}"))


def beyond_peers(connections: dict[str, str], launch: Launch) -> dict[str, str]:
    """Return the connections that are not to the addresses, or the pods, of the job's replicas."""
    addresses = {address for peer in launch.peers for address in peer.addresses}
    hosts = {split_address(address)[0] for address in addresses} if launch.host else set()
    return {
        address: listener
        for address, listener in connections.items()
        if address not in addresses and address.rpartition(":")[0].strip("[]") not in hosts
    }


def _name_in(raw_address: bytes) -> str:
    """Return the name of a Unix socket. One that is no file begins with `@`."""
    name = raw_address[2:]
    if name.startswith(b"\0"):
        return "@" + os.fsdecode(name.strip(b"\0"))
    return os.fsdecode(name.partition(b"\0")[0])


def _listener_on(port: int) -> str:
    """Return the socket that listens on a port of this machine, as /proc names it, if any does."""
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), Path("/proc/net", table).open() as file:
            next(file)  # its heading
            for line in file:
                _, local, _, state, *_, inode = line.split()[:10]
                if state != _LISTENING:  # those come first
                    break
                if local.endswith(f":{port:04X}"):
                    return f"socket:[{inode}]"
    return ""
