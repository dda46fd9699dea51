"""Pickles what `tf.train.Checkpoint` and `tf.saved_model.save` know about an object.

They follow the dependencies that TensorFlow notes as attributes are set, under private names.
"""

from __future__ import annotations

import weakref
from typing import Any

import tensorflow as tf
from tensorflow.python.checkpoint.checkpoint import (
    CheckpointLoadStatus,
    TrackableSaver,
    _CheckpointRestoreCoordinator,
)
from tensorflow.python.trackable.base import WeakTrackableReference
from tensorflow.python.util.object_identity import ObjectIdentityWeakSet

from ...values import loading
from ...values.pickler import CannotTravel
from ...values.support import Pickling, Updating

_tracking = tf.__internal__.tracking
_WRAPPERS = "tensorflow.python.trackable.data_structures"
_DEPENDENCIES = "_self_unconditional_checkpoint_dependencies"
_DEPENDENCIES_BY_NAME = "_self_unconditional_dependency_names"
_AWAITED = "_self_unconditional_deferred_dependencies"  # what a `restore` has yet to give it
_LAST_RESTORE = "_self_update_uid"


def reduce(dump: Pickling, value: Any) -> Any:
    """Return how to rebuild a part of a checkpoint, or `NotImplemented` for any other value."""
    kind = type(value)
    if kind is TrackableSaver:  # the rest of it is a cache
        return kind, (value._graph_view,)
    if kind is _tracking.ObjectGraphView:
        return kind, (value.root, value._attached_dependencies)
    if kind is WeakTrackableReference:
        return kind, (value.name, value.ref)
    if kind is CheckpointLoadStatus:
        raise CannotTravel("the status of a `restore`")
    if kind is _CheckpointRestoreCoordinator:
        return _reduce_unfinished_restore(dump, value)
    if issubclass(kind, _tracking.Trackable):
        _note(dump, value)
    return NotImplemented


def repair(trackable: Any, variable_keys: dict[str, str]) -> None:
    """Make an object that has arrived fit to be saved and restored in this process."""
    state = vars(trackable)
    # Restores are numbered in each process, and one with a lower number would be skipped.
    if _LAST_RESTORE in state:
        state[_LAST_RESTORE] = -1
    dependencies = state.get(_DEPENDENCIES, [])
    for position, (name, child) in enumerate(dependencies):
        if isinstance(child, (dict, tuple)) and not isinstance(child, _tracking.Trackable):
            wrapper = _tracking.wrap(child)  # its wrapper pickles as the plain container
            dependencies[position] = _tracking.TrackableReference(name, wrapper)
            state[_DEPENDENCIES_BY_NAME][name] = wrapper
            if state.get(name) is child:
                state[name] = wrapper


def is_proxy(value: Any) -> bool:
    """Tell whether a value is TensorFlow's stand-in for a dictionary or a tuple."""
    return type(value).__module__ == _WRAPPERS and hasattr(value, "__wrapped__")


def adopt_contents(update: Updating, proxy: Any) -> Any:
    """Make a proxy that has arrived hold, and depend on, the notebook's own objects."""
    contents = update.adopt(proxy.__wrapped__)
    update.writes.append(lambda: type(proxy).__init__(proxy, contents))
    return proxy


def _note(dump: Pickling, trackable: Any) -> None:
    """Have an object repaired on arrival. It is otherwise pickled as usual."""
    awaited = getattr(trackable, _AWAITED, None)
    if not is_proxy(trackable):
        dump.postpone(_arrive, trackable, awaited)
    elif awaited:
        raise CannotTravel("a dictionary that a `restore` has yet to fill")


def _arrive(trackable: Any, awaited: dict[str, Any] | None) -> None:
    """Give an object the restores that it awaits, which a list's wrapper leaves behind."""
    if not isinstance(trackable, _tracking.Trackable):  # its class pickles it as something else
        return
    if isinstance(trackable, tf.train.Checkpoint):
        tf.train.Checkpoint()  # the first one in a process starts a clock that `save` reads
    if awaited and isinstance(trackable, _tracking.TrackableDataStructure):
        trackable._maybe_initialize_trackable()
        vars(trackable)[_AWAITED] = awaited
    loading.current.get().repairs.append((repair, trackable))


def _reduce_unfinished_restore(dump: Pickling, restore: Any) -> Any:
    """Reduce a `restore` that waits for variables, such as those of an unbuilt optimizer."""
    restored = restore.object_by_proto_id.items()
    state = vars(restore) | {
        "object_by_proto_id": {key: each for key, each in restored if not is_proxy(each)},
        "all_python_objects": None,
        "graph_view": None,
        # Below 1, so that the receiver's own restores come later, and in the same order.
        "restore_uid": restore.restore_uid / (restore.restore_uid + 1),
    }
    del state["_deleter"]  # it warns about unused values, which is the sender's to do
    dump.postpone(_fill_unfinished_restore, restore, state)
    return _blank_restore, ()


def _blank_restore() -> Any:
    return object.__new__(_CheckpointRestoreCoordinator)


def _fill_unfinished_restore(restore: Any, state: dict[str, Any]) -> None:
    vars(restore).update(state)
    restore.object_by_proto_id = weakref.WeakValueDictionary(state["object_by_proto_id"])
    restore.all_python_objects = ObjectIdentityWeakSet()
