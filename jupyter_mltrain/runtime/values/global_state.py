"""Process-wide state that code relies on without naming it: seeds, precision, layer names.

It goes out with a job and comes back with the outputs, so that seeding in one cell, or running a
cell twice, has the effect that it would have in one process.
"""

from __future__ import annotations

import pickle
import random
import sys
from typing import Any

from . import loggers

_KERAS_STATE = "keras.src.backend.common.global_state"
_TENSORFLOW_STATE = "tensorflow.python.eager.context"

_lent_seeds: set[int] = set()


def tensorflow_seed() -> int | None:
    context = sys.modules.get(_TENSORFLOW_STATE)
    return context.global_seed() if context else None


def lend_tensorflow_seed(seed: int) -> None:
    """A seed that workers share where the user has set none. It does not go back."""
    _lent_seeds.add(seed)
    sys.modules["tensorflow"].random.set_seed(seed)


def capture() -> bytes:
    state: dict[str, Any] = {"random": random.getstate(), "loggers": loggers.capture()}
    if "numpy" in sys.modules:
        kind, keys, *rest = sys.modules["numpy"].random.get_state()
        state["numpy"] = (kind, keys.tolist(), *rest)
    if tensorflow_seed() not in (None, *_lent_seeds):
        operation_seeds = sys.modules[_TENSORFLOW_STATE].context()._rng
        state["tensorflow"] = (tensorflow_seed(), operation_seeds.getstate())
    if _KERAS_STATE in sys.modules:
        config = sys.modules["keras"].config
        names = sys.modules[_KERAS_STATE].get_global_attribute("object_name_uids")
        state["keras"] = (config.floatx(), config.dtype_policy().name, names)
    if "torch" in sys.modules:
        torch = sys.modules["torch"]
        state["torch"] = (torch.get_rng_state().tolist(), str(torch.get_default_dtype()))
    return pickle.dumps(state, protocol=4)


def restore_loggers(data: bytes, *, with_files: bool) -> None:
    loggers.restore(pickle.loads(data)["loggers"], with_files=with_files)


def restore(data: bytes) -> None:
    state = pickle.loads(data)
    random.setstate(state["random"])
    if "numpy" in sys.modules:
        numpy_random = sys.modules["numpy"].random
        if "numpy" in state:
            numpy_random.set_state(state["numpy"])
        else:  # a fork would otherwise repeat the warm server's numbers in every run
            numpy_random.seed(list(state["random"][1]))
    if "tensorflow" in state and _TENSORFLOW_STATE in sys.modules:
        seed, operation_seeds = state["tensorflow"]
        sys.modules["tensorflow"].random.set_seed(seed)
        sys.modules[_TENSORFLOW_STATE].context()._rng.setstate(operation_seeds)
    if "torch" in sys.modules:
        _restore_torch(state)
    if "keras" in state and _KERAS_STATE in sys.modules:
        floatx, policy, names = state["keras"]
        config = sys.modules["keras"].config
        config.set_floatx(floatx)
        if policy != config.dtype_policy().name:
            config.set_dtype_policy(policy)
        sys.modules[_KERAS_STATE].set_global_attribute("object_name_uids", names)


def branch(label: str) -> None:
    """Go on with numbers that follow from the present state and the label, and differ by label."""
    random.seed(f"{random.random()} {label}")
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(random.Random(f"{numpy.random.random()} {label}").getrandbits(32))
    if torch := sys.modules.get("torch"):
        drawn = torch.rand(1, device="cpu").item()
        torch.manual_seed(random.Random(f"{drawn} {label}").getrandbits(63))


def _restore_torch(state: dict[str, Any]) -> None:
    torch = sys.modules["torch"]
    if "torch" not in state:
        torch.manual_seed(random.Random(str(state["random"])).getrandbits(63))
        return
    generator, dtype = state["torch"]
    torch.set_rng_state(torch.tensor(generator, dtype=torch.uint8, device="cpu"))
    torch.set_default_dtype(getattr(torch, dtype.removeprefix("torch.")))
