"""Registers the magics. The work is in `actions`, imported at first use."""

from __future__ import annotations

import inspect
import re
import sys
from typing import Any

from IPython.core.completer import SimpleCompletion, context_matcher
from IPython.core.magic import (
    Magics,
    cell_magic,
    line_cell_magic,
    line_magic,
    magics_class,
    no_var_expand,
)

from ..config.options import COMMON_SCOPES, OPTIONS, WORDS, Scope, reference

_OWN_SCOPES = {
    "%%tfjob": (),
    "%%pytorchjob": (),
    "%%experiment": (Scope.SEARCH,),
    "%%step": (Scope.SEARCH, Scope.STEP),
    "%pipeline": (Scope.PIPELINE,),
}


@magics_class
class TrainingMagics(Magics):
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

        actions.job("tfjob", self.shell, line, cell)

    tfjob.__doc__ = f"{inspect.getdoc(tfjob)}\n{reference()}"

    @no_var_expand
    @cell_magic
    def pytorchjob(self, line: str, cell: str) -> None:
        """Run the cell as a distributed PyTorch job.

            %%pytorchjob [NAME] [OPTIONS]

        It works as `%%tfjob` does. There is one process for each GPU, or for each worker without
        any, and each has the variables that `torch.distributed.init_process_group()` reads.
        """
        from . import actions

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

        actions.pipeline(self.shell, line)

    pipeline.__doc__ = f"{inspect.getdoc(pipeline)}\n{reference(Scope.PIPELINE)}"

    @no_var_expand
    @line_cell_magic
    def mltrain(self, line: str, cell: str | None = None) -> None:
        """Manage runs: list, show, logs, wait, attach, stop, delete, clone, report and more.

            %mltrain COMMAND [ARGUMENTS]

        `%mltrain attach NAME` waits for a run and brings its outputs into the notebook.
        Under `%%mltrain apply` or `%%mltrain doctor`, the cell is a spec.
        `%mltrain COMMAND --help` explains a command.
        """
        from . import actions

        actions.mltrain(self.shell, line, cell)


@context_matcher(identifier="jupyter_mltrain")
def _complete(context: Any) -> Any:
    before = [*context.full_text.split("\n")[: context.cursor_line], context.text_until_cursor]
    head = re.sub(r"\\\s*\n", " ", "\n".join(before)).lstrip()
    typed = re.split(r"\s", head)[-1]
    choices: list[str] = []
    if (magic := head.partition(" ")[0]) in _OWN_SCOPES and " " in head and "\n" not in head:
        scopes = (*_OWN_SCOPES[magic], *COMMON_SCOPES)
        flags = [option.flag for option in OPTIONS.values() if option.scope in scopes]
        choices = WORDS.get(head.split()[-2 if typed else -1], flags)
    elif (line := head.rpartition("\n")[2].lstrip()).startswith(("%mltrain ", "%%mltrain ")):
        from . import actions

        choices = actions.command_completions(line.split()[1 : -1 if typed else None])
    found = [choice for choice in choices if choice.startswith(typed)]
    # IPython replaces its own idea of the word, which may start after the dashes.
    kept = len(typed) - len(context.token)
    completions = [SimpleCompletion(choice[max(kept, 0) :], type="param") for choice in found]
    return {"completions": completions, "suppress": bool(found)}


def _before_a_cell(info: Any) -> None:
    """Without a magic having been used, there are no steps to forget."""
    if actions := sys.modules.get(f"{__package__}.actions"):
        actions.forget_steps_that_have_gone(info.raw_cell)


def register(shell: Any) -> None:
    shell.events.register("pre_run_cell", _before_a_cell)  # a second time does nothing
    shell.register_magics(TrainingMagics)
    if _complete not in shell.Completer.custom_matchers:
        shell.Completer.custom_matchers.append(_complete)
