"""Reports what a `Trainer` logs, and how far it has got, from the events of its callbacks."""

from __future__ import annotations

import math
import sys
from typing import Any

from ..... import events
from ....patching import replaces
from ..context import Context
from ..held_out import Data

# These describe the machine, and would crowd out the curves.
_NOT_DRAWN = ("_runtime", "_per_second", "_preparation_time", "total_flos")


def install(context: Context, module: Any) -> None:
    reporter = context.reporter
    # The view shows progress. Without its bars, the callback still prints each line of the log.
    callbacks = sys.modules[module.ProgressCallback.__module__]
    replaces(callbacks, "tqdm")(lambda original, **kwargs: original(**kwargs, disable=True))
    validation: Data = ()  # of the latest call of `train`
    evaluated: Data = ()  # during an evaluation

    @replaces(module.CallbackHandler, "call_event")
    def call_event(
        original: Any, handler: Any, event: str, args: Any, state: Any, *more: Any, **kwargs: Any
    ) -> Any:
        nonlocal evaluated
        if event == "on_train_begin":
            reporter.begin_fit(state.global_step, state.epoch or 0, validation)
        elif event == "on_evaluate":
            evaluated = ()
        elif event == "on_step_end":
            rows = args.train_batch_size * args.gradient_accumulation_steps
            reporter.count_step(_progress(handler, args, state), rows)
        elif event == "on_log":
            values = {
                name: value
                for name, value in kwargs["logs"].items()
                if name == reporter.objective or not name.endswith(_NOT_DRAWN)
            }
            reporter.log(values, state.global_step, state.epoch or 0, handler.model, evaluated)
        return original(handler, event, args, state, *more, **kwargs)

    @replaces(module.Trainer, "train")
    def train(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal validation
        validation = [trainer.eval_dataset]
        try:
            return original(trainer, *args, **kwargs)
        finally:
            reporter.end_fit(trainer.state.global_step, trainer.state.epoch or 0)

    def note_data(original: Any, trainer: Any, eval_dataset: Any = None, *a: Any, **k: Any) -> Any:
        nonlocal evaluated
        is_own = eval_dataset is None or isinstance(eval_dataset, str)
        evaluated = [trainer.eval_dataset if is_own else eval_dataset]
        return original(trainer, eval_dataset, *a, **k)

    for name in ("evaluate", "get_eval_dataloader"):  # a subclass may replace either
        replaces(module.Trainer, name)(note_data)


def _progress(handler: Any, args: Any, state: Any) -> events.Progress:
    fraction = min(state.global_step / state.max_steps, 1.0)
    if state.num_train_epochs == sys.maxsize:  # the input has no length
        return events.Progress(1, 1, state.global_step, state.max_steps, fraction, None)
    steps = max(math.ceil(len(handler.train_dataloader) / args.gradient_accumulation_steps), 1)
    epochs_done, step = divmod(state.global_step - 1, steps)
    epochs = int(state.num_train_epochs)
    return events.Progress(min(epochs_done + 1, epochs), epochs, step + 1, steps, fraction, None)
