"""What the magics do."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import click

from ..api.lookup import as_run
from ..api.submitting import submit
from ..capture import sources
from ..cli import commands, parsing
from ..cli.context import InNotebook
from ..config.options import OPTIONS
from ..errors import Error
from ..pipelines import cells
from ..pipelines.declarations import StepDeclaration
from ..pipelines.notebook_steps import NotebookSteps
from ..records.home import Home
from ..submit.pipeline import PipelineSubmission
from ..submit.submission import Submission, Submittable
from . import waiting
from .line import Line, join_continued

_LINE_PARSER = click.Command(
    "job",
    params=[click.Argument(["name"], required=False), *parsing.parameters(OPTIONS.values())],
    add_help_option=False,
)


def job(kind: str, shell: Any, text: str, cell: str) -> None:
    """Run a cell as a job or a search of this kind."""
    text, body, first_line = join_continued(text, cell)
    name, given = _parse_line(f"%%{kind}", text, shell)
    _submit(shell, lambda: Submission(kind, _code_of(shell, body, first_line), name, given))


def step(shell: Any, text: str, cell: str) -> None:
    """Declare a cell as a step."""
    text, body, first_line = join_continued(text, cell)
    name, given = _parse_line("%%step", text, shell)
    if name is None:
        raise Error("bad-option", "A step needs a name.", "Give it one, as in `%%step prepare`.")
    code = _code_of(shell, body, first_line)
    declaration = StepDeclaration(name, code, given, cells.running())
    print(declaration)
    NotebookSteps.of(shell.user_ns).add(declaration)


def pipeline(shell: Any, text: str) -> None:
    """Run the declared steps, or forget some of them."""
    name, given = _parse_line("%pipeline", text, shell)
    declared = NotebookSteps.of(shell.user_ns)
    if "forget" in given:
        declared.forget(OPTIONS["forget"].read(given["forget"]))
        print(f"The steps are: {', '.join(declared.names) or 'none'}.")
        return
    steps, findings = declared.for_pipeline()
    _submit(shell, lambda: PipelineSubmission(steps, name, given, findings))


def mltrain(shell: Any, text: str, cell: str | None) -> None:
    """Run a command of `mltrain` in the notebook."""
    if cell is not None:
        text, cell, first_line = join_continued(text, cell)
        cell = "\n" * (first_line - 2) + cell  # so that its lines count as in the notebook
    line = Line(text, shell.user_ns)
    if cell is not None and line.words[:1] not in (["apply"], ["doctor"]):
        hint = "Write `%%mltrain apply` or `%%mltrain doctor` above a spec, or use `%mltrain`."
        raise Error("bad-option", "This command takes no cell.", hint)
    with _usage_errors(line, "`%mltrain --help` lists the commands."):
        commands.mltrain.main(
            [line.as_text(word) for word in line.words] or ["--help"],
            prog_name="%mltrain",
            standalone_mode=False,
            obj=InNotebook(
                functools.partial(waiting.attach_to, shell),
                functools.partial(waiting.attach_later, shell),
                shell.user_ns,
                cell,
            ),
        )


def command_completions(words: list[str]) -> list[str]:
    """Return what may follow these words after `%mltrain`."""
    if not words:
        return list(commands.mltrain.commands)
    command = commands.mltrain.commands.get(words[0])
    if isinstance(command, click.Group):
        return list(command.commands)
    parameters = command.params if command else []
    options = [parameter for parameter in parameters if isinstance(parameter, click.Option)]
    flags = [flag for option in options for flag in option.opts if flag.startswith("--")]
    return [*sorted(Home().names()), *flags]


def _submit(shell: Any, make_submission: Callable[[], Submittable]) -> None:
    """Start a run and attach to it, or print its plan or its schedule.

    The submission is made here, so that no caller keeps it in memory during the wait.
    """
    submission = make_submission()
    options = submission.options
    if options.dry_run or submission.cron:
        if schedule := submit(submission, shell.user_ns):
            print(schedule)
        return
    run = submission.start()
    waiting.remember_originals(run, submission.originals())
    del submission  # it holds copies of some data
    if options.as_:
        shell.user_ns[options.as_] = as_run(run)
    waiting.attach_to(shell, run, options.detach)
    if options.as_:
        shell.user_ns[options.as_] = as_run(run)  # even if the cell has a variable of that name


def _parse_line(magic: str, text: str, shell: Any) -> tuple[str | None, dict[str, Any]]:
    """Return the name and the options in a magic's line."""
    line = Line(text, shell.user_ns)
    with _usage_errors(line, f"`{magic}?` lists the options."):
        parsed = parsing.given(_LINE_PARSER.make_context(magic, list(line.words)).params)
    name = parsed.pop("name", None)
    given = {key: line.as_value(word, assigns=OPTIONS[key].assigns) for key, word in parsed.items()}
    if name is not None:
        name = line.as_text(name)
    return name, given


def _code_of(shell: Any, body: str, first_line: int) -> sources.Code:
    label = f"Cell In[{_execution_count(shell)}]"
    return sources.from_cell(body, shell.user_ns, first_line=first_line, label=label)


def _execution_count(shell: Any) -> int:
    """Return the number of the running cell."""
    # In some versions of IPython, `shell.execution_count` is already the next cell's.
    result = getattr(shell.displayhook, "exec_result", None)
    return int(getattr(result, "execution_count", None) or shell.execution_count)


@contextlib.contextmanager
def _usage_errors(line: Line, hint: str) -> Iterator[None]:
    """Raise click's errors as our own, with this hint."""
    try:
        yield
    except click.ClickException as error:
        code = "unknown-option" if isinstance(error, click.NoSuchOption) else "bad-option"
        if "extra argument" in error.message:
            hint = f"Put a value that has spaces in quotes. {hint}"
        raise Error(code, line.as_text(error.format_message()), hint) from None
    except click.Abort:
        raise KeyboardInterrupt from None
