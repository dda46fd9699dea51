"""The global generators of random numbers that a `fit` may draw from."""

from __future__ import annotations

import pickle
import random
import sys

import keras
import numpy as np
from keras.src.backend.common import global_state
from keras.src.random.seed_generator import global_seed_generator


def read() -> dict[str, bytes]:
    """Return the state of each generator that exists."""
    states = {"random": random.getstate(), "numpy": np.random.get_state(legacy=False)}
    if "torch" in sys.modules:
        states["torch"] = sys.modules["torch"].get_rng_state().tolist()
    generator = global_state.get_global_attribute("global_seed_generator")
    if generator is not None:
        states["keras"] = keras.ops.convert_to_numpy(generator.state).tolist()
    return {name: pickle.dumps(state) for name, state in states.items()}


def write(states: dict[str, bytes]) -> None:
    """Give these generators the states that `read` returned."""
    values = {name: pickle.loads(state) for name, state in states.items()}
    if "keras" in values:  # first, as making it draws from `random`
        variable = global_seed_generator().state
        variable.assign(np.array(values["keras"], variable.dtype))
    if "random" in values:
        random.setstate(values["random"])
    if "numpy" in values:
        np.random.set_state(values["numpy"])
    if "torch" in values and "torch" in sys.modules:
        torch = sys.modules["torch"]
        torch.set_rng_state(torch.tensor(values["torch"], dtype=torch.uint8, device="cpu"))
