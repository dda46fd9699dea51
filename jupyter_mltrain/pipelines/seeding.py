"""Tells which of the notebook's global generators of random numbers have been seeded.

The state of a seeded one is an input of the steps that draw from it. From any other, one number
is as good as the next.
"""

from __future__ import annotations

import random
import re
import sys

from ..capture.history import cells_run
from ..runtime import frameworks
from ..runtime.values import global_state
from ..runtime.values.global_state import NUMPY, PYTHON

_SEEDING_CALL = re.compile(r"[\w.]*seed\w*(?=\()", re.IGNORECASE)
_OF_NUMPY = ("np.random.seed", "numpy.random.seed")
_OF_A_FRAMEWORK = ("manual_seed", "manual_seed_all", "random.set_seed")  # they say so themselves
_WORD = 0xFFFFFFFF


def seeded_states() -> dict[str, str]:
    """Return a digest of the state of each seeded generator, by its name."""
    supports = frameworks.value_support()
    seeded = _seeded_by_cells()
    if _has_a_fresh_seed(random.getstate()[1]):
        seeded.add(PYTHON)
    if _is_numpy_seeded():
        seeded.add(NUMPY)
    seeded.update(each.name for each in global_state.generators(supports) if each.is_seeded)
    states = global_state.random_states(supports)
    return {name: state for name, state in states.items() if name in seeded}


def _seeded_by_cells() -> set[str]:
    """Return the generators that the cells may have seeded, going by the names of their calls."""
    cells = (cell for cell in cells_run() if "seed" in cell.lower())
    outside_steps = (cell for cell in cells if "run_cell_magic('step'" not in cell)
    seeded = set()
    for call in {call for cell in outside_steps for call in _SEEDING_CALL.findall(cell)}:
        if call.endswith(_OF_NUMPY):
            seeded.add(NUMPY)
        elif call == "random.seed":
            seeded.add(PYTHON)
        elif not call.endswith(_OF_A_FRAMEWORK):  # such as `seed_everything`
            seeded.update((PYTHON, NUMPY))
    return seeded


def _is_numpy_seeded() -> bool:
    """Tell whether `numpy.random.seed` has been called, which drops the system's entropy."""
    numpy_random = sys.modules.get("numpy.random")
    return bool(numpy_random and numpy_random.mtrand._rand._bit_generator._seed_seq is None)


def _has_a_fresh_seed(state: tuple[int, ...]) -> bool:
    """Tell whether `random` has been given a 32-bit seed, and nothing has been drawn since.

    Python keeps no note of that. But seeding mixes one word of the seed into each word of the
    state, and can be undone: a small seed gives the same word everywhere, and entropy does not.
    """

    def spread(word: int, factor: int) -> int:
        return (word ^ (word >> 30)) * factor & _WORD

    start = [19650218]
    for index in range(1, 7):
        start.append((spread(start[-1], 1812433253) + index) & _WORD)
    mixed = {
        index: ((state[index] + index) & _WORD) ^ spread(state[index - 1], 1566083941)
        for index in (4, 5, 6)
    }
    seed_words = {
        (mixed[index] - (start[index] ^ spread(mixed[index - 1], 1664525))) & _WORD
        for index in (5, 6)
    }
    return len(seed_words) == 1
