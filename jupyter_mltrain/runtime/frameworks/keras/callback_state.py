"""What the callbacks of a `fit` remember from one epoch to the next."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

# The state of EarlyStopping, ReduceLROnPlateau and ModelCheckpoint.
_KERAS_STATE = ("best", "best_epoch", "best_weights", "cooldown_counter", "stopped_epoch", "wait")
_PLAIN = (bool, int, float, str, bytes, type(None))
_NOT_USERS = ("keras.", "jupyter_mltrain.")
_SMALL_BYTES = 1 << 16


class _NotPlain(Exception):
    """A value has more in it than numbers, text, arrays and Python's containers."""


class CallbackState:
    """Reads and restores that memory. It is made once the callbacks have begun the `fit`.

    Of the user's own callbacks it takes the plain data that has changed since. The rest came from
    the code, which a resumed run may have given other parameters. It leaves flags alone: one says
    that something has been done, such as unfreezing a layer, which this process has yet to do.
    """

    def __init__(self, callbacks: list[Any]) -> None:
        self._callbacks = [each for each in callbacks if hasattr(each, "best") or _is_users(each)]
        self._at_start = list(map(_signatures, self._callbacks))

    def read(self) -> list[tuple[str, dict[str, Any]]]:
        """Return the name of each callback's class, with its memory."""
        states = []
        for callback, at_start in zip(self._callbacks, self._at_start):
            now = _signatures(callback)
            names = [name for name in now if now[name] != at_start.get(name)]
            if hasattr(callback, "best"):
                names += [name for name in _KERAS_STATE if hasattr(callback, name)]
            state = {name: getattr(callback, name) for name in names}
            states.append((type(callback).__name__, state))
        return states

    def write(self, states: list[tuple[str, dict[str, Any]]]) -> None:
        """Give each callback the memory of the one of its class that had its place."""
        remaining = list(states)
        for callback in self._callbacks:
            names = [name for name, _ in remaining]
            if type(callback).__name__ in names:
                _, state = remaining.pop(names.index(type(callback).__name__))
                for name, value in state.items():
                    _assign(callback, name, value)


def _is_users(callback: Any) -> bool:
    return not type(callback).__module__.startswith(_NOT_USERS)


def _signatures(callback: Any) -> dict[str, Any]:
    """Return the signature of each attribute of a user's callback that is plain data."""
    signatures = {}
    for name, value in vars(callback).items() if _is_users(callback) else ():
        if name != "params" and not isinstance(value, bool):  # Keras sets `params`
            with contextlib.suppress(_NotPlain, RecursionError):
                signatures[name] = _signature(value)
    return signatures


def _signature(value: Any) -> Any:
    """Return what changes when plain data does. A large array, such as a dataset, is not read."""
    if type(value) in _PLAIN or isinstance(value, np.generic):
        return repr(value)
    if type(value) in (list, tuple, set, dict):
        return list(map(_signature, value.items() if type(value) is dict else value))
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.tobytes() if value.nbytes <= _SMALL_BYTES else id(value)
    raise _NotPlain


def _assign(callback: Any, name: str, value: Any) -> None:
    """Set an attribute. A list or a dict is changed in place, as the code may share it."""
    present = vars(callback).get(name)
    if type(present) is list and type(value) is list:
        present[:] = value
    elif type(present) is dict and type(value) is dict:
        present.clear()
        present.update(value)
    else:
        vars(callback)[name] = value
