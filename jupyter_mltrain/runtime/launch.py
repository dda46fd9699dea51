"""What a back end tells a replica: who it is, who its peers are and where things are kept."""

from __future__ import annotations

import json
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from .job_config import JobConfig
from .objective import Objective
from .serialization import INLINE, from_json

TRAINING_ROLES = ("chief", "master", "worker")
# Marks the programs that a job starts, so that they end with it.
RUN_VARIABLE = "MLTRAIN_RUN_FOLDER"


@dataclass
class Peer:
    """One replica of the job, and where its processes listen."""

    role: str
    index: int
    addresses: list[str]  # host:port, one for each process

    @property
    def name(self) -> str:
        return f"{self.role}-{self.index}"


@dataclass
class Launch:
    """Everything that the supervisor of one replica is started with."""

    run: str
    token: str  # marks the events in its output, so whoever reads its log knows it
    replica: str
    peers: list[Peer]  # the first is the chief
    coordinator: str  # host:port
    config: JobConfig = field(metadata=INLINE)
    bundle: str
    blobs: str
    results: str  # outputs, artifacts, displays and checkpoints go under this folder
    scratch: str  # lasts through retries, but not beyond the run
    workdir: str
    import_path: list[str] = field(default_factory=list)
    attempt: int = 0
    deadline: float | None = None
    # What a replica shows the coordinator. It is in no log and no record.
    password: str = field(default_factory=secrets.token_hex, repr=False)
    gpus: list[str] = field(default_factory=list)
    has_own_devices: bool = False  # see `ReplicaPlan`
    threads: int | None = None
    memory_limit: int | None = None
    loopback_only: bool = False
    why_ports_are_open: str = ""  # set by the supervisor, unless the user has allowed them
    hidden: list[str] = field(default_factory=list)  # more text to mask
    # In a pod. Replicas tell the chief their hosts, so that only its name has to resolve.
    host: str | None = None
    peer_addresses: list[str] = field(default_factory=list)  # all that the job's pods connect from
    moved_from: str | None = None  # the notebook's folder
    moved_to: str = ""  # the folder that takes its place
    # In a trial. See `spaces` and `objective`.
    point: dict[str, str] = field(default_factory=dict)
    objective: Objective | None = None
    search_scratch: str = ""  # shared by the trials that run in one folder of this machine

    @classmethod
    def read(cls, path: Path) -> Launch:
        return from_json(cls, json.loads(path.read_bytes()))

    @property
    def me(self) -> Peer:
        """This replica's own entry among the peers."""
        return next(peer for peer in self.peers if peer.name == self.replica)

    @property
    def attempt_name(self) -> str:
        """A name that all workers of this attempt share, and those of no other."""
        return f"{self.run}-{self.attempt}"

    @property
    def is_chief_replica(self) -> bool:
        return self.replica == self.peers[0].name

    @property
    def has_servers(self) -> bool:
        """Whether the job has parameter servers."""
        return any(peer.role == "ps" for peer in self.peers)

    @property
    def training_peers(self) -> list[Peer]:
        return [peer for peer in self.peers if peer.role in TRAINING_ROLES]

    @property
    def trainers(self) -> list[str]:
        """The address of every training process, in rank order."""
        return [address for peer in self.training_peers for address in peer.addresses]

    @property
    def trains_on_one_machine(self) -> bool:
        return self.loopback_only or len(self.training_peers) == 1

    def gpu_variables(self, gpus: list[str]) -> dict[str, str]:
        """Return the variables that show a process these GPUs, and hide any others."""
        if self.has_own_devices and not gpus:
            return {}
        variables = {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
        if gpus and not os.environ.keys() & {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"}:
            # `nvidia-smi` has numbered them, and CUDA would put the fastest first.
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        return variables

    def learn_hosts(self, hosts: dict[str, str]) -> None:
        """Put these hosts, which are given by replica name, into the peers' addresses."""
        for peer in self.peers:
            if peer.name in hosts:
                ports = [split_address(address)[1] for address in peer.addresses]
                peer.addresses = [join_address(hosts[peer.name], port) for port in ports]

    def moved(self, path: str) -> str:
        """Return where a file from the notebook's folder would be here."""
        if self.moved_from and Path(path).is_relative_to(self.moved_from):
            return str(Path(self.moved_to, Path(path).relative_to(self.moved_from)))
        return path

    def moved_script(self, path: str) -> str:
        """Return where the script is here. One from outside the notebook's folder is put in it."""
        if self.moved_from and not Path(path).is_relative_to(self.moved_from):
            return str(Path(self.moved_to, Path(path).name))
        return self.moved(path)


def split_address(address: str) -> tuple[str, int]:
    """Return the host and the port of `host:port`."""
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def join_address(host: str, port: int) -> str:
    """Return `host:port`, with an IPv6 host in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
