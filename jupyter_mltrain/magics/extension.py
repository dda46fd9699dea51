"""Registers the magics. The work is in `actions`, imported at first use."""

from __future__ import annotations

import inspect
import re
import sys
from typing import Any

from IPython.core.completer import SimpleCompletion, context_matcher
from IPython.core.getipython import get_ipython
from IPython.core.magic import (
    Magics,
    cell_magic,
    line_cell_magic,
    line_magic,
    magics_class,
    no_var_expand,
)

from ..config.options import COMMON_SCOPES, OPTIONS, Scope, reference
from ..errors import only_our_errors
from .warming import FrameworkWatch

_FRAMEWORK_WATCH = FrameworkWatch()
_OWN_SCOPES = {
    "%%tfjob": (),
    "%%pytorchjob": (),
    "%%experiment": (Scope.SEARCH,),
    "%%step": (Scope.SEARCH, Scope.STEP),
    "%pipeline": (Scope.PIPELINE,),
}


@magics_class
class TrainingMagics(Magics):
    """The magics. Their docstrings are the help that `%%tfjob?` shows."""

    @no_var_expand
    @cell_magic
    def tfjob(self, line: str, cell: str) -> None:
        """Run the cell as a distributed TensorFlow job.

            %%tfjob [NAME] [OPTIONS]

        What the cell needs from the notebook goes with it. What it assigns, changes, prints or
        displays comes back. Keras's `fit` is spread over the workers without changes.

        `{expression}` and `$name` in an option read the notebook. Interrupting the kernel ends
        the wait, not the run: `%mltrain attach NAME` picks it up, in any kernel.
        """
        from . import actions

        with only_our_errors():
            actions.job("tfjob", self.shell, line, cell)

    tfjob.__doc__ = f"{inspect.getdoc(tfjob)}\n{reference()}"

    @no_var_expand
    @cell_magic
    def pytorchjob(self, line: str, cell: str) -> None:
        """Run the cell as a distributed PyTorch job.

            %%pytorchjob [NAME] [OPTIONS]

        It works as `%%tfjob` does. There is one process for each GPU, or for each worker without
        any. They share the batches of a loop that was written for one process. The code can
        also distribute itself, from `torch.distributed.init_process_group()` on.
        """
        from . import actions

        with only_our_errors():
            actions.job("pytorchjob", self.shell, line, cell)

    pytorchjob.__doc__ = f"{inspect.getdoc(pytorchjob)}\n{reference()}"

    @no_var_expand
    @cell_magic
    def experiment(self, line: str, cell: str) -> None:
        """Run the cell as a hyperparameter search.

            %%experiment [NAME] --minimize val_loss --param lr=1e-4..1e-1:log [OPTIONS]

        Each trial is a job, as with `%%tfjob`, in which the parameters have other values. At the
        end, the best trial's outputs and parameters are in the notebook.
        """
        from . import actions

        with only_our_errors():
            actions.job("experiment", self.shell, line, cell)

    experiment.__doc__ = f"{inspect.getdoc(experiment)}\n{reference(Scope.SEARCH)}"

    @no_var_expand
    @cell_magic
    def step(self, line: str, cell: str) -> None:
        """Declare the cell as a step of a pipeline. Nothing runs until `%pipeline`.

            %%step NAME [OPTIONS]

        A step comes after those that assign what it reads. With `--workers` it is a distributed
        job, and with `--param` a search. Running the cell again replaces the step.
        """
        from . import actions

        with only_our_errors():
            actions.step(self.shell, line, cell)

    step.__doc__ = f"{inspect.getdoc(step)}\n{reference(Scope.STEP, Scope.SEARCH)}"

    @no_var_expand
    @line_magic
    def pipeline(self, line: str) -> None:
        """Run the steps that `%%step` has declared, and bring their outputs into the notebook.

            %pipeline [NAME] [--until STEP] [--no-cache] [--parallel N] [OPTIONS]

        A step whose code, inputs, options and files have not changed is reused. The options of a
        job are the defaults of every step.
        """
        from . import actions

        with only_our_errors():
            actions.pipeline(self.shell, line)

    pipeline.__doc__ = f"{inspect.getdoc(pipeline)}\n{reference(Scope.PIPELINE)}"

    @no_var_expand
    @line_cell_magic
    def mltrain(self, line: str, cell: str | None = None) -> None:
        """Manage runs: list, show, logs, wait, attach, stop, delete, clone, resume and more.

            %mltrain COMMAND [ARGUMENTS]

        `%mltrain attach NAME` waits for a run and brings its outputs into the notebook.
        Under `%%mltrain apply` or `%%mltrain doctor`, the cell is a spec.
        `%mltrain COMMAND --help` explains a command.
        """
        from . import actions

        with only_our_errors():
            actions.mltrain(self.shell, line, cell)


@context_matcher(identifier="jupyter_mltrain")
def _complete(context: Any) -> Any:
    """Complete the word at the cursor, if it is in the line of one of our magics."""
    lines = [*context.full_text.split("\n")[: context.cursor_line], context.text_until_cursor]
    text = re.sub(r"\\\s*\n", " ", "\n".join(lines)).lstrip()  # with continued lines joined
    typed = re.split(r"\s", text)[-1]
    matches = [choice for choice in _choices(text, typed) if choice.startswith(typed)]
    # IPython replaces its own idea of the word, which may start after the dashes.
    kept = max(len(typed) - len(context.token), 0)
    completions = [SimpleCompletion(match[kept:], type="param") for match in matches]
    return {"completions": completions, "suppress": bool(matches)}


def _choices(text: str, typed: str) -> list[str]:
    """Return the words that fit at the end of `text`, whose last word so far is `typed`."""
    last_line = text.rpartition("\n")[2].lstrip()
    words = last_line.split()
    finished_words = words[:-1] if typed else words
    magic = text.partition(" ")[0]
    if magic in _OWN_SCOPES and " " in text and "\n" not in text:
        return _option_choices(magic, finished_words[-1])
    if last_line.startswith(("%mltrain ", "%%mltrain ")):
        from . import actions

        return actions.command_completions(finished_words[1:])
    return []


def _option_choices(magic: str, previous_word: str) -> list[str]:
    """Return the values of the option that has just been typed, or else the magic's options."""
    for option in OPTIONS.values():
        if option.flag == previous_word and option.completions:
            return option.completions
    scopes = (*_OWN_SCOPES[magic], *COMMON_SCOPES)
    return [option.flag for option in OPTIONS.values() if option.scope in scopes]


def _notebook_steps() -> Any:
    """Return the notebook's `NotebookSteps`, or None until a magic has been used."""
    actions = sys.modules.get(f"{__package__}.actions")
    shell = get_ipython()
    return actions.NotebookSteps.of(shell.user_ns) if actions and shell else None


def _before_a_request() -> None:
    if steps := _notebook_steps():
        steps.before_request()


def _before_a_cell(info: Any) -> None:
    _FRAMEWORK_WATCH.before_cell(info.raw_cell or "")
    if steps := _notebook_steps():
        steps.before_cell()


def _after_a_cell(result: Any) -> None:
    if steps := _notebook_steps():
        steps.after_cell()


def register(shell: Any) -> None:
    """Add the magics and their completion to an IPython shell."""
    # Registering a function a second time does nothing.
    shell.events.register("pre_execute", _before_a_request)
    shell.events.register("pre_run_cell", _before_a_cell)
    shell.events.register("post_run_cell", _after_a_cell)
    shell.register_magics(TrainingMagics)
    if _complete not in shell.Completer.custom_matchers:
        shell.Completer.custom_matchers.append(_complete)
    _FRAMEWORK_WATCH.before_cell(shell.user_ns.get("In", [""])[-1])  # the cell that loads us
