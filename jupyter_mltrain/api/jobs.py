"""The functions that start a job or a search."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from ..config import options
from ..config.search import EXPERIMENT
from ..errors import only_our_errors
from ..submit.submission import Submission
from .submitting import add_options_to_docstring, source_of, submit, with_params


def tfjob(code: Callable[..., Any] | str | Path, name: str | None = None, **given: Any) -> Any:
    """Start a TensorFlow job and return its `Run` at once.

    `code` is a function, source text, or the `Path` of a script or a notebook. The variables that
    it uses are sent with it. A function's outputs are the dict that it returns, and any other
    value becomes `outputs["result"]`. Other code's outputs are the variables that it assigns or
    changes.

    The keywords are the options, as in `workers=2, env={"SEED": 1}, set={"lr": 0.01}`. With
    `dry_run=True`, this prints the plan and returns None.
    """
    return _submit_code("tfjob", code, name, given, sys._getframe(1))


def pytorchjob(code: Callable[..., Any] | str | Path, name: str | None = None, **given: Any) -> Any:
    """Start a PyTorch job and return its `Run` at once. Use it like `tfjob`.

    There is one process for each GPU, or for each worker without any, and each has the variables
    that `torch.distributed.init_process_group()` reads.
    """
    return _submit_code("pytorchjob", code, name, given, sys._getframe(1))


def experiment(
    code: Callable[..., Any] | str | Path,
    name: str | None = None,
    *,
    params: Any = None,
    **given: Any,
) -> Any:
    """Start a hyperparameter search and return its `Experiment` at once.

        mlt.experiment(train, minimize="val_loss", params={"lr": "1e-4..1e-1:log"}, trials=20)

    `params` gives the values to try for each parameter, as a list, a `range`, or the text that
    `--param` takes. A function gets them as arguments, and may return the objective, alone or in a
    dict. Each trial is a job, so the rest works as in `tfjob`.
    """
    return _submit_code(EXPERIMENT, code, name, with_params(given, params), sys._getframe(1))


def _submit_code(
    kind: str, code: Any, name: str | None, given: dict[str, Any], caller: FrameType
) -> Any:
    with only_our_errors():
        submission = Submission(kind, source_of(kind, code, caller), name, given)
        return submit(submission, caller.f_globals)


add_options_to_docstring(tfjob)
add_options_to_docstring(pytorchjob)
add_options_to_docstring(experiment, options.Scope.SEARCH)
