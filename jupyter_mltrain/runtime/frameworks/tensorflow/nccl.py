"""Tries NCCL among the training processes before TensorFlow is told to use it.

It calls the library itself, because after one failed collective TensorFlow refuses all others.
"""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ... import gpus

_LIBRARY = "libnccl.so.2"
_PROBE_SECONDS = 60.0
_INT32, _SUM = 2, 0  # from nccl.h
_INVALID_USAGE = 5


class _UniqueId(ctypes.Structure):
    """Tells the processes where to meet."""

    _fields_ = (("data", ctypes.c_ubyte * 128),)


class _Unusable(Exception):
    """Says why NCCL cannot be used."""


def why_unusable(rank: int, names: list[str], gather: Callable[[Any], list[Any]]) -> str:
    """Sum a number over NCCL, and return what went wrong. Every process gets the same answer.

    `gather` sends a value by other means, and returns that of every process.
    """
    problem = ""
    meeting_place = b""
    try:
        probe = _Probe(rank, len(names))
        if rank == 0:
            meeting_place = probe.new_meeting_place()
    except (OSError, _Unusable) as error:
        problem = str(error)
    problems, places = zip(*gather((problem, meeting_place)))
    if not any(problems):
        problems = tuple(gather(probe.run(places[0])))
    return next((f"on {name}, {each}" for name, each in zip(names, problems) if each), "")


def _load_library() -> Any:
    """Load the NCCL that TensorFlow would: pip's if there is one, and else the system's."""
    from_pip = (Path(folder, "nvidia/nccl/lib", _LIBRARY) for folder in sys.path)
    try:
        return ctypes.CDLL(str(next(filter(Path.exists, from_pip), _LIBRARY)))
    except OSError as error:
        raise _Unusable(f"its library cannot be loaded ({error})") from None


class _Probe:
    """One process's part in a sum over its first GPU."""

    def __init__(self, rank: int, size: int) -> None:
        self._rank = rank
        self._size = size
        self._nccl = _load_library()
        self._nccl.ncclGetErrorString.restype = ctypes.c_char_p
        self._driver = gpus.load_driver()
        self._communicator = ctypes.c_void_p()
        self._problem = f"a first sum took more than {_PROBE_SECONDS:.0f} s"

    def new_meeting_place(self) -> bytes:
        place = _UniqueId()
        self._call_nccl("ncclGetUniqueId", ctypes.byref(place))
        return bytes(place)

    def run(self, meeting_place: bytes) -> str:
        """Return what went wrong, if anything. A process whose peer has failed would never end."""
        thread = threading.Thread(target=self._try, args=(meeting_place,), daemon=True)
        thread.start()
        thread.join(_PROBE_SECONDS)
        problem = self._problem
        if self._communicator:  # this also ends a sum that is stuck on the GPU
            abort = self._nccl.ncclCommAbort
            threading.Thread(target=abort, args=(self._communicator,), daemon=True).start()
        return problem

    def _try(self, meeting_place: bytes) -> None:
        try:
            self._use_first_gpu()
            self._join(_UniqueId.from_buffer_copy(meeting_place))
            total = self._sum_of_ones()
        except _Unusable as error:
            self._problem = str(error)
        else:
            self._problem = "" if total == self._size else f"{self._size} ones added up to {total}"

    def _use_first_gpu(self) -> None:
        device = ctypes.c_int()
        context = ctypes.c_void_p()
        self._call_driver("cuInit", 0)
        self._call_driver("cuDeviceGet", ctypes.byref(device), 0)
        self._call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self._call_driver("cuCtxSetCurrent", context)

    def _join(self, place: _UniqueId) -> None:
        joined = ctypes.c_void_p()
        self._call_nccl("ncclCommInitRank", ctypes.byref(joined), self._size, place, self._rank)
        self._communicator = joined

    def _sum_of_ones(self) -> int:
        number = ctypes.c_int32(1)
        length = ctypes.c_size_t(ctypes.sizeof(number))
        on_gpu = ctypes.c_void_p()
        self._call_driver("cuMemAlloc_v2", ctypes.byref(on_gpu), length)
        self._call_driver("cuMemcpyHtoD_v2", on_gpu, ctypes.byref(number), length)
        count = ctypes.c_size_t(1)
        self._call_nccl(
            "ncclAllReduce", on_gpu, on_gpu, count, _INT32, _SUM, self._communicator, None
        )
        self._call_driver("cuMemcpyDtoH_v2", ctypes.byref(number), on_gpu, length)  # it waits
        self._call_driver("cuMemFree_v2", on_gpu)
        return number.value

    def _call_driver(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._driver, name)(*arguments):
            raise _Unusable(f"`{name}` failed with CUDA's error {status}")

    def _call_nccl(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._nccl, name)(*arguments):
            problem = f"`{name}` failed: {self._nccl.ncclGetErrorString(status).decode()}"
            if status == _INVALID_USAGE:
                problem += ", which happens when two processes share a GPU"
            raise _Unusable(problem)
