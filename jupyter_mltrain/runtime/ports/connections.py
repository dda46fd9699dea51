"""What Linux tells anyone about this machine's TCP sockets and addresses."""

from __future__ import annotations

import contextlib
import ipaddress
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Union

Address = Union[ipaddress.IPv4Address, ipaddress.IPv6Address]

_NET = Path("/proc/net")


class Endpoint(NamedTuple):
    """One end of a connection."""

    address: Address
    port: int

    @classmethod
    def of(cls, name: tuple[Any, ...]) -> Endpoint:
        """Return the endpoint that `getsockname` or `accept` has named."""
        return cls(address_of(name[0]), name[1])


class TcpSocket(NamedTuple):
    """A socket that a process of this machine holds."""

    local: Endpoint
    remote: Endpoint
    user: int
    inode: int


def address_of(host: str | bytes) -> Address:
    """Return an address in one form, whichever family of socket has reported it."""
    address = ipaddress.ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address


def tcp_sockets() -> Iterator[TcpSocket]:
    """Yield the open sockets. Those that are closed already read as root's, and are left out."""
    for table in ("tcp6", "tcp"):
        for row in _read(table).splitlines()[1:]:
            _, local, remote, _, _, _, _, user, _, inode, *_ = row.split()
            if int(inode):
                yield TcpSocket(_endpoint(local), _endpoint(remote), int(user), int(inode))


def user_at(local: Endpoint, remote: Endpoint) -> int | None:
    """Return the user who holds this end of a connection, if a process of this machine does."""
    for _ in range(2):  # a table that changes while it is read can skip a row
        for each in tcp_sockets():
            if (each.local, each.remote) == (local, remote):
                return each.user
    return None


def own_addresses(main: str) -> list[str]:
    """Return the addresses from which this pod's connections can reach another pod.

    Besides the main one, it may have one of the other family, or a second network for NCCL.
    """
    hosts: list[str | bytes] = re.findall(r"([\d.]+)\n\s+/32 host LOCAL", _read("fib_trie"))
    hosts += [bytes.fromhex(row.split()[0]) for row in _read("if_inet6").splitlines()]
    addresses = set(map(address_of, hosts))
    shared = {each for each in addresses if each.is_loopback or each.is_link_local}
    return sorted(map(str, {address_of(main), *(addresses - shared)}))


def _read(table: str) -> str:
    with contextlib.suppress(FileNotFoundError):  # as where IPv6 is turned off
        return (_NET / table).read_text()
    return ""


def _endpoint(text: str) -> Endpoint:
    """Parse an endpoint of a table, whose address is in words of the processor's byte order."""
    host, port = text.split(":")
    words = [int(host[start : start + 8], 16) for start in range(0, len(host), 8)]
    return Endpoint(address_of(struct.pack(f"{len(words)}I", *words)), int(port, 16))
