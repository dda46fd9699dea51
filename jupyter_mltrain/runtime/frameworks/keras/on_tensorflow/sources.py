"""Readies the data given to `fit` or `evaluate`, so that each worker reads only what it needs."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .....errors import Error
from ...tensorflow import input as tf_input
from ...tensorflow.collectives import Group, Point


@dataclass(frozen=True)
class Source:
    """Says how the batches that the workers read relate to one another."""

    is_training: bool = False
    is_split: bool = False  # each worker reads only its rows of a batch
    is_own: bool = False  # and those need not be as many as the others'
    has_same_rows: bool = False  # known, apart from random augmentation
    can_read_ahead: bool = False  # not from Python code, which may wait for a callback
    is_in_memory: bool = False  # arrays, as opposed to a dataset or Python code
    may_be_sharded: bool = False  # by the code, which reads its rank

    def when_all_read_the_same(self) -> Source:
        """Return what a source under `--input own` is if it gives every worker the same rows."""
        if self.is_training:
            raise Error(
                "batches-differ",
                "With `--input own` each worker must read other rows, but all read the same.",
                "Choose each worker's rows by `mlt.replica().rank`, or remove `--input own`.",
            )
        return replace(self, is_split=False, is_own=False)


def prepare(group: Group, default: Source, data: Any) -> tuple[Any, Source]:
    """Return the data that this worker reads in place of a dataset, and what that is."""
    if not isinstance(data, tf.data.Dataset):
        group.barrier(Point.INPUT, -1)
        is_in_memory = _are_arrays(data)
        return data, replace(default, can_read_ahead=is_in_memory, is_in_memory=is_in_memory)
    ordered = tf_input.in_order(data)
    fingerprint = tf_input.fingerprint(ordered)
    table = group.barrier(Point.INPUT, -1 if fingerprint is None else fingerprint)
    default = replace(default, can_read_ahead=bool((table >= 0).all()))
    if fingerprint is None or (table != fingerprint).any():
        return ordered, default
    if default.is_own and default.is_training:
        files = tf_input.own_files(data, group.rank, group.size)
        if files is not None:
            return files, default
    rows = tf_input.own_rows(ordered, group.rank, group.size)
    source = replace(default, is_split=rows is not None, is_own=False, has_same_rows=True)
    return (ordered if rows is None else rows), source


def share_out_arrays(group: Group, arrays: Any) -> Any:
    """Return this worker's rows of arrays that all workers have, or other data as it is."""
    leaves = [each for each in keras.tree.flatten(arrays) if each is not None]
    checksum = -1
    if _are_arrays(arrays):
        checksum = 0
        for leaf in map(np.ascontiguousarray, leaves):
            checksum = zlib.crc32(leaf.astype("U") if leaf.dtype.hasobject else leaf, checksum)
    table = group.barrier(Point.INPUT, checksum)
    if checksum < 0 or (table != checksum).any():
        return arrays
    own = slice(group.rank, None, group.size)
    return keras.tree.map_structure(lambda each: None if each is None else each[own], arrays)


def _are_arrays(data: Any) -> bool:
    return all(each is None or hasattr(each, "__array__") for each in keras.tree.flatten(data))
