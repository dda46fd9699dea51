"""What an engine tells a replica: who it is, who its peers are and where things are kept."""

from __future__ import annotations

import enum
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

TRAINING_ROLES = ("chief", "master", "worker")
# Marks the programs that a job starts, so that they end with it.
RUN_VARIABLE = "MLTRAIN_RUN_FOLDER"


class Mode(str, enum.Enum):
    """How the processes of a job work together."""

    DATA_PARALLEL = "data-parallel"  # we split the batches and average the gradients
    PLAIN = "plain"  # every process is told its peers and runs the code
    COORDINATOR = "coordinator"  # the chief runs the code; workers and ps serve it


@dataclass
class Peer:
    role: str
    index: int
    addresses: list[str]  # host:port, one for each process

    @property
    def name(self) -> str:
        return f"{self.role}-{self.index}"


@dataclass
class Launch:
    run: str
    token: str
    replica: str
    peers: list[Peer]  # the first one leads
    coordinator: str  # host:port
    framework: str
    mode: Mode
    bundle: str
    blobs: str
    results: str  # outputs, artifacts, displays and checkpoints go under this folder
    scratch: str  # lasts through retries, but not beyond the run
    workdir: str
    import_path: list[str] = field(default_factory=list)
    attempt: int = 0
    retries: int = 0
    deadline: float | None = None
    gpus: list[str] = field(default_factory=list)
    threads: int | None = None
    memory_limit: int | None = None
    loopback_only: bool = False
    timeout: float | None = None  # sets the deadline when the replicas first start
    start_timeout: float | None = None  # how long to wait for the other replicas
    hidden: list[str] = field(default_factory=list)  # more text to mask
    # In a pod. Replicas tell the leader their hosts, so that only its name has to resolve.
    host: str | None = None
    moved_from: str | None = None  # the notebook's folder
    moved_to: str = ""  # what stands in for it
    # In a trial. See `spaces` and `objective`.
    point: dict[str, str] = field(default_factory=dict)
    objective: dict[str, Any] | None = None

    @classmethod
    def read(cls, path: Path) -> Launch:
        data = json.loads(path.read_bytes())
        peers = [Peer(**peer) for peer in data["peers"]]
        return cls(**{**data, "peers": peers, "mode": Mode(data["mode"])})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def me(self) -> Peer:
        return next(peer for peer in self.peers if peer.name == self.replica)

    @property
    def is_chief_replica(self) -> bool:
        return self.replica == self.peers[0].name

    @property
    def has_servers(self) -> bool:
        return any(peer.role == "ps" for peer in self.peers)

    @property
    def training_peers(self) -> list[Peer]:
        return [peer for peer in self.peers if peer.role in TRAINING_ROLES]

    @property
    def trainers(self) -> list[str]:
        """The address of every training process, in rank order."""
        return [address for peer in self.training_peers for address in peer.addresses]

    def learn_hosts(self, hosts: dict[str, str]) -> None:
        for peer in (peer for peer in self.peers if peer.name in hosts):
            ports = [split_address(address)[1] for address in peer.addresses]
            peer.addresses = [join_address(hosts[peer.name], port) for port in ports]

    def moved(self, path: str) -> str:
        """Where a file from the notebook's folder would be here."""
        if self.moved_from and Path(path).is_relative_to(self.moved_from):
            return str(Path(self.moved_to, Path(path).relative_to(self.moved_from)))
        return path

    def moved_script(self, path: str) -> str:
        is_outside = self.moved_from and not Path(path).is_relative_to(self.moved_from)
        return str(Path(self.moved_to, Path(path).name)) if is_outside else self.moved(path)


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
