"""Keeps the connections among a job's processes away from an HTTP proxy."""

from __future__ import annotations

from collections.abc import Mapping

from .launch import Launch, split_address

# gRPC reads the first of these that is set. No other client reads the first.
_EXCEPTIONS = ("no_grpc_proxy", "no_proxy")


def bypass(launch: Launch, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variable that has gRPC reach the peers directly, and all else as before."""
    given = next((environment[name] for name in _EXCEPTIONS if name in environment), "")
    peers = [split_address(address)[0] for peer in launch.peers for address in peer.addresses]
    hosts = dict.fromkeys([*given.split(","), "localhost", *peers])
    return {_EXCEPTIONS[0]: ",".join(filter(None, hosts))}
