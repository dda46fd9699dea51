"""Process-wide state that code relies on without naming it: seeds, precision, layer names.

It goes out with a job and comes back with the outputs, so that seeding in one cell, or running a
cell twice, has the effect that it would have in one process.
"""

from __future__ import annotations

import pickle
import random
import sys
from typing import Any

_KERAS_STATE = "keras.src.backend.common.global_state"


def tensorflow_seed() -> int | None:
    context = sys.modules.get("tensorflow.python.eager.context")
    return context.global_seed() if context else None


def capture() -> bytes:
    state: dict[str, Any] = {"random": random.getstate()}
    if "numpy" in sys.modules:
        kind, keys, *rest = sys.modules["numpy"].random.get_state()
        state["numpy"] = (kind, keys.tolist(), *rest)
    state["tensorflow"] = tensorflow_seed()
    if _KERAS_STATE in sys.modules:
        config = sys.modules["keras"].config
        names = sys.modules[_KERAS_STATE].get_global_attribute("object_name_uids")
        state["keras"] = (config.floatx(), config.dtype_policy().name, names)
    return pickle.dumps(state, protocol=4)


def restore(data: bytes, *, with_tensorflow_seed: bool) -> None:
    state = pickle.loads(data)
    random.setstate(state["random"])
    if "numpy" in sys.modules:
        numpy_random = sys.modules["numpy"].random
        if "numpy" in state:
            numpy_random.set_state(state["numpy"])
        else:  # a fork would otherwise repeat the warm server's numbers in every run
            numpy_random.seed(list(state["random"][1]))
    if with_tensorflow_seed and state["tensorflow"] is not None:
        sys.modules["tensorflow"].random.set_seed(state["tensorflow"])
    if "keras" in state and _KERAS_STATE in sys.modules:
        floatx, policy, names = state["keras"]
        config = sys.modules["keras"].config
        config.set_floatx(floatx)
        if policy != config.dtype_policy().name:
            config.set_dtype_policy(policy)
        sys.modules[_KERAS_STATE].set_global_attribute("object_name_uids", names)
