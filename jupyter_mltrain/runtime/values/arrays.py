"""Pickles NumPy's arrays so that views still share their memory, and memory maps their file."""

from __future__ import annotations

import bisect
import gc
import itertools
import mmap
import operator
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..job import Job
from .functions import Reduced

# Where an array lies in a block of memory: its offset, shape, dtype and strides, and whether
# it can be written.
Layout = tuple[int, tuple[int, ...], Any, tuple[int, ...], bool]

_MOST_COMPARED_IN_PAIRS = 16
_MOST_WORK_FOR_A_PAIR = 1000


def _numpy() -> Any:
    """Return NumPy, which is loaded wherever there is an array."""
    return sys.modules.get("numpy")


def is_array(value: Any) -> bool:
    """Tell whether a value is a plain array or a memory map."""
    numpy = _numpy()
    return numpy is not None and type(value) in (numpy.ndarray, numpy.memmap)


def can_share(value: Any) -> bool:
    """Tell whether a value is an array whose memory can travel as bytes."""
    return is_array(value) and value.size > 0 and not value.dtype.hasobject


def address(array: Any) -> int:
    """Return where an array's first element is in memory."""
    first: int = array.__array_interface__["data"][0]
    return first


def bounds(array: Any) -> tuple[int, int]:
    """Return the address of an array's lowest byte, and the one after its highest."""
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides)]
    start = address(array)
    low = start + sum(reach for reach in reaches if reach < 0)
    high = start + sum(reach for reach in reaches if reach > 0) + array.itemsize
    return low, high


def layout_in(block: Any, array: Any) -> Layout:
    offset = address(array) - address(block)
    return offset, array.shape, array.dtype, array.strides, array.flags.writeable


def view_of(block: Any, layout: Layout, kind: Any = None) -> Any:
    """Return the array that has this layout in a contiguous one."""
    offset, shape, dtype, strides, is_writeable = layout
    ndarray = _numpy().ndarray
    view = ndarray.__new__(kind or ndarray, shape, dtype, block, offset, strides)
    if not is_writeable:
        view.flags.writeable = False
    return view


def same_view_of(base: Any, layout: Layout) -> Any:
    """Return the view of an array that has this layout in its contiguous copy, if there is one."""
    if base.flags.forc:
        return view_of(base, layout)
    offset, shape, dtype, strides, is_writeable = layout
    if dtype.itemsize != base.itemsize:
        return None

    def distance(steps: Iterable[int]) -> int:
        """Return how far from the start of `base` the view's element at this index is."""
        element = (offset + sum(map(operator.mul, steps, strides))) // base.itemsize
        index = _numpy().unravel_index(element, base.shape)
        return int(sum(map(operator.mul, index, base.strides)))

    start = distance([0] * len(shape))
    first_steps = _numpy().diag([min(length - 1, 1) for length in shape]) if shape else []
    own_strides = tuple(distance(steps) - start for steps in first_steps)
    last = [length - 1 for length in shape]
    if distance(last) != start + sum(map(operator.mul, last, own_strides)):
        return None  # such as a flattened one
    block = _as_bytes([base])
    own_offset = address(base) + start - address(block)
    return view_of(block, (own_offset, shape, dtype, own_strides, is_writeable))


class Blocks:
    """Finds, among contiguous arrays, the one whose memory holds another array."""

    def __init__(self, blocks: Iterable[Any]) -> None:
        self._blocks: list[Any] = []
        self._starts: list[int] = []
        end = 0
        for block in sorted(blocks, key=lambda block: (address(block), -block.nbytes)):
            if address(block) >= end:
                self._blocks.append(block)
                self._starts.append(address(block))
                end = address(block) + block.nbytes

    def __bool__(self) -> bool:
        return bool(self._blocks)

    def holding(self, array: Any) -> Any:
        """Return the block that the array lies in, or None."""
        if not self._blocks:
            return None
        low, high = bounds(array)
        position = bisect.bisect_right(self._starts, low) - 1
        if position < 0 or high > self._starts[position] + self._blocks[position].nbytes:
            return None
        return self._blocks[position]


def shared_blocks(arrays: Iterable[Any]) -> Blocks:
    """Return the stretches of memory that several of the arrays share, each as an array of bytes.

    A view that overlaps no other is in none, so that a slice does not bring its whole base.
    """
    distinct = list({id(array): array for array in arrays}.values())
    if all(array.base is None for array in distinct):
        return Blocks([])
    return Blocks(_as_bytes(run) for run in _overlapping(distinct) if _shares_writes(run))


def _overlapping(arrays: list[Any]) -> list[list[Any]]:
    """Split the arrays into runs whose bounds overlap."""
    runs: list[list[Any]] = []
    end = 0
    for (low, high), array in sorted(zip(map(bounds, arrays), arrays), key=lambda pair: pair[0]):
        if low >= end:
            runs.append([])
        runs[-1].append(array)
        end = max(end, high)
    return runs


def _shares_writes(run: list[Any]) -> bool:
    """Tell whether a write to one of the arrays may show in another. Columns only interleave."""
    if not any(array.flags.writeable for array in run):
        return False
    if len(run) > _MOST_COMPARED_IN_PAIRS:
        return True
    pairs = itertools.combinations(run, 2)
    return any(_numpy().may_share_memory(*pair, _MOST_WORK_FOR_A_PAIR) for pair in pairs)


def _as_bytes(run: list[Any]) -> Any:
    """Return the memory that the arrays span, without copying it."""
    lows, highs = zip(*map(bounds, run))
    size = max(highs) - min(lows)
    interface = {"data": (min(lows), False), "shape": (size,), "typestr": "|u1", "version": 3}
    return _numpy().asarray(SimpleNamespace(__array_interface__=interface, kept_alive=run))


class Reducer:
    """Reduces the arrays of one pickle, and notes those that may share memory with others."""

    def __init__(self, shared: Blocks | None) -> None:
        self.arrays: list[Any] = []
        self._shared = shared
        self._by_value: dict[int, Any] = {}  # by id, what may not share memory on arrival

    def reduce(self, value: Any) -> Any:
        """Return how to rebuild an array, or `NotImplemented` to leave that to pickle."""
        if not is_array(value):
            if _is_pandas_container(value):
                self._note_parts(value)
            return NotImplemented
        if can_share(value) and id(value) not in self._by_value:
            if (whole := _map_under(value)) is not None:
                return self._reduce_map(whole, value)
            self.arrays.append(value)
            block = self._shared.holding(value) if self._shared else None
            if block is not None and block is not value:
                return view_of, (block, layout_in(block, value))
        numpy = _numpy()
        if type(value) is numpy.memmap or not value.flags.forc:  # NumPy would copy these twice
            return numpy.asarray, (self._content(value),)
        return NotImplemented

    def _content(self, array: Any) -> Any:
        """Return a plain, contiguous array with the same elements, which is pickled as it is."""
        numpy = _numpy()
        content = array.view(numpy.ndarray) if array.flags.forc else numpy.ascontiguousarray(array)
        content.flags.writeable = array.flags.writeable
        self._by_value[id(content)] = content
        return content

    def _reduce_map(self, whole: Any, array: Any) -> Reduced:
        """Reduce a memory map to its place in the file, and its content for where that is not."""
        place = (str(whole.filename), whole.offset, whole.nbytes)
        return _open_map, (self._content(array), place, layout_in(whole, array), type(array))

    def _note_parts(self, container: Any) -> None:
        """Keep a frame's arrays apart. Frames share memory only until one of them is written to."""
        pending = [container]
        while pending:
            for part in _parts_in_pandas(pending.pop()):
                if id(part) not in self._by_value:
                    self._by_value[id(part)] = part
                    pending.append(part)


def _is_pandas_container(value: Any) -> bool:
    return hasattr(type(value), "__len__") and _is_from_pandas(value)


def _is_from_pandas(value: Any) -> bool:
    return any(str(base.__module__).partition(".")[0] == "pandas" for base in type(value).__mro__)


def _parts_in_pandas(value: Any) -> Iterator[Any]:
    for part in gc.get_referents(value):
        if type(part) in (dict, list, tuple) or is_array(part) or _is_from_pandas(part):
            yield part


def _map_under(array: Any) -> Any:
    """Return the memory map whose file an array shows, or None."""
    whole = array
    while is_array(whole.base):
        whole = whole.base
    is_map = type(whole) is _numpy().memmap and type(whole.base) is mmap.mmap
    return whole if is_map and whole.filename and whole.mode != "c" else None


def _open_map(content: Any, place: tuple[str, int, int], layout: Layout, kind: Any) -> Any:
    """Map the file again if it is here, or else return the content that came along."""
    path, offset, size = place
    is_writeable = layout[-1]
    job = Job.current
    is_in_a_pod = job is not None and job.launch.moved_from is not None
    is_here = (
        not is_in_a_pod and Path(path).is_file() and Path(path).stat().st_size >= offset + size
    )
    # If several processes wrote to it, `array *= 2` would happen once for each of them.
    is_one_of_several = job is not None and (len(job.launch.peers) > 1 or job.launch.objective)
    if is_here and not (is_writeable and is_one_of_several):
        whole = _numpy().memmap(path, "u1", "r+" if is_writeable else "r", offset, size)
        mapped = view_of(whole, layout, kind)
        if kind is type(whole):
            mapped.__array_finalize__(whole)  # which gives it the file's name
        # An earlier attempt may have written to the file already.
        if (job and is_writeable) or have_equal_bytes(mapped, content):
            return mapped
    if job and is_writeable:
        why = "is shared with other replicas or trials" if is_here else "is not here"
        job.finding(
            "file-not-mapped",
            f"{path} {why}, so the array that maps it is a copy. Writes do not reach the "
            "file while the code runs.",
            "The notebook's array takes the chief's values when the run ends. To write to a file "
            "from the replicas, open it inside the cell, on a cluster from a `--volume`. If the "
            'code only reads it, open it with `mode="r"`.',
        )
    return content


def have_equal_bytes(first: Any, second: Any) -> bool:
    """Tell whether two arrays of one shape and dtype are the same, also where they hold NaN."""
    size = first.itemsize
    as_bytes = f"u{size}" if size in (1, 2, 4, 8) else f"V{size}"
    return size == 0 or bool(_numpy().array_equal(first.view(as_bytes), second.view(as_bytes)))
