"""Connects the workers. The group is not PyTorch's default one, which is left to the code."""

from __future__ import annotations

import datetime
import os
import pickle
import struct
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from .....errors import Error
from .... import open_ports
from ....channel import is_listening
from ....job import Job
from ....launch import split_address
from ...shared_memory import OtherMessageError, SharedMemory

# A worker may be busy alone for any time. The supervisors report stalls, and end a failed job.
_TIMEOUT = datetime.timedelta(days=30)
_POLL_SECONDS = 0.01
_PROBE_SECONDS = 60.0
_MOST_SMALL_BYTES = 1 << 16  # up to here, a sum takes one round trip instead of a ring's several
_HEADER = struct.Struct("<qq")  # how many bytes a worker sends, and its trace
_MESSAGE_BYTES = 1 << 13  # room for a header and the statistics of most batch normalizations


class Group:
    """Exchanges tensors among the workers: over NCCL from a GPU if that works, else over Gloo.

    On one machine they gather through shared memory, which answers much sooner than Gloo.
    """

    def __init__(self, job: Job) -> None:
        launch = job.launch
        if launch.why_ports_are_open:
            raise open_ports.refusal(launch.why_ports_are_open)
        self.rank = job.replica.rank or 0
        self.size = job.replica.world_size
        self.seconds = 0.0  # that all exchanges so far have been waited for
        self._trace = 0  # a checksum of the operations since the last comparison
        store = _open_store(job)
        self._gloo = dist.ProcessGroupGloo(
            dist.PrefixStore("gloo", store), self.rank, self.size, _TIMEOUT
        )
        self._nccl = None
        self._gpu = None  # whose tensors go over NCCL
        self._memory: SharedMemory | None = None
        if launch.trains_on_one_machine:
            self._memory = SharedMemory.connect(self.rank, self.size, self.gather_objects)
        if all(self.gather_objects(_should_try_nccl())):
            self._try_nccl(job, dist.PrefixStore("nccl", store))

    def note_trace(self, number: int) -> None:
        """Note a step that every worker must have taken by the next gathering."""
        self._trace = zlib.crc32(b"%d," % number, self._trace)

    def gather(self, tensor: Any) -> Any:
        """Return every worker's tensor, stacked by rank. They all have one shape."""
        began = time.perf_counter()
        backend, device = self._route(tensor)
        own = _as_bytes(tensor).to(device)
        table = self._gather_in_step(own) if backend is self._gloo else self._gather(backend, own)
        self.seconds += time.perf_counter() - began
        return table.to(tensor.device).view(tensor.dtype).view(self.size, *tensor.shape)

    def gather_numbers(self, numbers: Sequence[float]) -> list[list[float]]:
        """Return every worker's numbers. They all send equally many."""
        own = torch.tensor(numbers, dtype=torch.float64, device="cpu")
        table: list[list[float]] = self.gather(own).tolist()
        return table

    def gather_objects(self, value: Any) -> list[Any]:
        """Return every worker's value."""
        data = pickle.dumps(value)
        return [pickle.loads(self.broadcast_bytes(data, rank)) for rank in range(self.size)]

    def sum(self, tensor: Any) -> Any:
        """Return the sum of the workers' tensors."""
        if tensor.nbytes <= _MOST_SMALL_BYTES:
            return self.gather(tensor).sum(0, dtype=tensor.dtype)
        total = tensor.clone(memory_format=torch.contiguous_format)
        self.start_sum(total)()
        return total

    def start_sum(self, tensor: Any) -> Callable[[], None]:
        """Start to sum a contiguous tensor in place. Return a function that waits for the sum."""
        backend, device = self._route(tensor)
        real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        sent = real.to(device)
        work = backend.allreduce([sent])

        def wait() -> None:
            began = time.perf_counter()
            work.wait()
            if sent is not real:
                real.copy_(sent)
            self.seconds += time.perf_counter() - began

        return wait

    def broadcast(self, tensor: Any, sender: int = 0) -> Any:
        """Return the tensor of one worker. They all have one shape."""
        backend, device = self._route(tensor)
        data = _as_bytes(tensor).to(device, copy=True)
        options = dist.BroadcastOptions()
        options.rootRank = sender
        backend.broadcast([data], options).wait()
        return data.to(tensor.device).view(tensor.dtype).view(tensor.shape)

    def broadcast_bytes(self, data: bytes, sender: int = 0) -> bytes:
        """Return the bytes of one worker."""
        length = int(self.gather_numbers([len(data)])[sender][0])
        if not length:
            return b""
        buffer = bytearray(data if self.rank == sender else length)
        received = self.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), sender)
        return bytes(received.numpy())

    def _gather_in_step(self, own: Any) -> Any:
        """Gather bytes, and raise unless all workers have the same trace and send equally many."""
        trace = self._trace
        self._trace = 0
        try:
            if self._memory:
                return torch.from_numpy(self._memory.gather(own.numpy(), trace))
            return self._gather_over_gloo(own, trace)
        except OtherMessageError:
            raise Error(
                "workers-diverged",
                "The workers went different ways inside a call of the model.",
                "Let nothing in `forward` or in a hook depend on `is_chief`, the clock or an "
                "unseeded generator. Or train with `--workers 1`.",
            ) from None

    def _gather_over_gloo(self, own: Any, trace: int) -> Any:
        # Gloo aborts on messages of different sizes. So the first has a fixed size, and a header.
        header = _HEADER.pack(len(own), trace)
        message = torch.frombuffer(bytearray(header.ljust(_MESSAGE_BYTES)), dtype=torch.uint8)
        body = slice(len(header), len(header) + len(own))
        fits = body.stop <= _MESSAGE_BYTES
        if fits:
            message[body] = own
        table = self._gather(self._gloo, message)
        if any(bytes(theirs) != header for theirs in table[:, : len(header)].tolist()):
            raise OtherMessageError
        return table[:, body].contiguous() if fits else self._gather(self._gloo, own)

    def _gather(self, backend: Any, own: Any) -> Any:
        table = own.new_empty((self.size, len(own)))
        backend.allgather([list(table)], [own]).wait()
        return table

    def _route(self, tensor: Any) -> tuple[Any, Any]:
        """Return what sends this tensor, and the device that it must be on for that."""
        return (self._nccl, self._gpu) if tensor.device == self._gpu else (self._gloo, "cpu")

    def _try_nccl(self, job: Job, store: Any) -> None:
        """Use NCCL if a first sum succeeds on every worker, and otherwise say why not."""
        probe = _NcclProbe(store, self.rank, self.size)
        problems = self.gather_objects(probe.run())
        if not any(problems):
            self._nccl, self._gpu = probe.backend, probe.gpu
            return
        probe.abort()
        if job.replica.is_chief:
            rank, problem = next(each for each in enumerate(problems) if each[1])
            job.finding(
                "nccl-unavailable",
                "Gradients travel through the CPU's memory, which is slower, because NCCL does "
                f"not work: on rank {rank}, {problem}.",
                "`--env NCCL_DEBUG=WARN` has NCCL say more in the log, and `--env MLTRAIN_NCCL=0` "
                "does not try it.",
            )


class _NcclProbe:
    """One worker's part in a first sum over NCCL."""

    def __init__(self, store: Any, rank: int, size: int) -> None:
        self.gpu = torch.device("cuda", torch.cuda.current_device())
        self.backend: Any = None
        self._store = store
        self._rank = rank
        self._size = size
        self._problem = f"a first sum took more than {_PROBE_SECONDS:.0f} s"

    def run(self) -> str:
        """Return what went wrong, if anything. A sum whose peer has failed would never end."""
        thread = threading.Thread(target=self._try, daemon=True)
        thread.start()
        thread.join(_PROBE_SECONDS)
        return self._problem

    def abort(self) -> None:
        if self.backend and hasattr(self.backend, "abort"):  # that too may never end
            threading.Thread(target=self.backend.abort, daemon=True).start()

    def _try(self) -> None:
        if not dist.is_nccl_available():
            self._problem = "this build of PyTorch has no NCCL"
            return
        try:
            torch.cuda.set_device(self.gpu)  # each thread has its own
            options = dist.ProcessGroupNCCL.Options()
            options._timeout = _TIMEOUT
            self.backend = dist.ProcessGroupNCCL(self._store, self._rank, self._size, options)
            total = torch.ones(1, device=self.gpu)
            self.backend.allreduce([total]).wait()
            is_right = total.item() == self._size
        except Exception as error:
            self._problem = " ".join(str(error).split()).rstrip(".")
        else:
            self._problem = "" if is_right else "a first sum came out wrong"


def _should_try_nccl() -> bool:
    return bool(torch.cuda.is_available()) and os.environ.get("MLTRAIN_NCCL") != "0"


def _open_store(job: Job) -> Any:
    """Return the store through which the workers meet. `init_process_group` can share its port."""
    launch = job.launch
    host, port = split_address(launch.trainers[0])
    is_server = job.replica.rank == 0
    while not (is_server or is_listening(host, port)):  # the store's own retries are seconds apart
        time.sleep(_POLL_SECONDS)
    store = dist.TCPStore(
        host, port, is_master=is_server, timeout=_TIMEOUT, wait_for_workers=False, multi_tenant=True
    )
    return dist.PrefixStore(f"mltrain/{launch.attempt}", store)


def _as_bytes(tensor: Any) -> Any:
    """Return a tensor's values as bytes, which every backend can send."""
    flat = tensor.detach().resolve_conj().reshape(-1)
    if flat.stride() != (1,):
        flat = flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8)
