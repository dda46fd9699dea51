"""Gives metrics the same names each time a cell runs.

Keras numbers the metrics and layers that have no name, as in `auc_1`, by counters that go back to
the notebook. Layers need that to stay distinct. Metrics get counters that end with the job.
"""

from __future__ import annotations

import collections
from typing import Any

from keras.src.backend.common import global_state
from keras.src.metrics import metric
from keras.src.utils.naming import to_snake_case

from ...job import Job
from ..patching import replaces

_KERAS_COUNTERS = "object_name_uids"
_OWN_COUNTERS = "mltrain_metric_name_uids"


def install(job: Job) -> None:
    """Continue the notebook's numbering. A trial starts at zero, to match its objective's name."""

    @replaces(metric, "auto_name")
    def auto_name(original: Any, class_name: str) -> str:
        counters = global_state.get_global_attribute(_OWN_COUNTERS)
        if counters is None:  # `clear_session` drops them too
            counters = collections.Counter()
            if not job.launch.objective:
                counters.update(global_state.get_global_attribute(_KERAS_COUNTERS))
            global_state.set_global_attribute(_OWN_COUNTERS, counters)
        name = to_snake_case(class_name)
        count = counters[name]
        counters[name] += 1
        return f"{name}_{count}" if count else name
