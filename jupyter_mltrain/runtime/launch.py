"""What an engine tells a replica: who it is, who its peers are and where things are kept."""

from __future__ import annotations

import enum
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

TRAINING_ROLES = ("chief", "worker")
RUN_VARIABLE = (
    "MLTRAIN_RUN_FOLDER"  # marks the programs that a job starts, so that they end with it
)


class Mode(str, enum.Enum):
    """How the processes of a job work together."""

    DATA_PARALLEL = "data-parallel"  # we split Keras's batches and average the gradients
    PLAIN = "plain"  # every replica gets TF_CONFIG and runs the code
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
    def leads(self) -> bool:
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

    def tf_config(self, local_rank: int) -> dict[str, Any]:
        cluster: dict[str, list[str]] = {}
        task = {}
        for peer in self.peers:
            # TensorFlow would wait for a listed evaluator, which starts no server.
            if peer.role == "evaluator" and peer is not self.me:
                continue
            for position, address in enumerate(peer.addresses):
                # There is one chief, so the other processes of its replica count as workers.
                role = "worker" if peer.role == "chief" and position else peer.role
                members = cluster.setdefault(role, [])
                if peer is self.me and position == local_rank:
                    task = {"type": role, "index": len(members)}
                members.append(address)
        return {"cluster": cluster, "task": task, "environment": "cloud"}


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host, int(port)
