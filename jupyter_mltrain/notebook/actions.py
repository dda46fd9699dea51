"""What the magics do."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ..api import watching
from ..api.outputs import Originals
from ..api.run import Run
from ..api.submit import Submission
from ..capture import sources
from ..cli import commands, parsing
from ..errors import Error
from ..spec import settings
from ..spec.options import OPTIONS
from ..store.home import Home
from .line import Line, join_continued

_TFJOB = click.Command(
    "%%tfjob",
    params=[click.Argument(["name"], required=False), *parsing.parameters(OPTIONS)],
    add_help_option=False,
)


def tfjob(shell: Any, text: str, cell: str) -> None:
    text, body, first_line = join_continued(text, cell)
    line = Line(text, shell.user_ns)
    with _usage_errors(line, "`%%tfjob?` lists the options."):
        parsed = parsing.given(_TFJOB.make_context(_TFJOB.name, list(line.words)).params)
    name = parsed.pop("name", None)
    given = {key: line.as_value(value, assigns=key == "set") for key, value in parsed.items()}
    label = f"Cell In[{_execution_count(shell)}]"
    code = sources.from_cell(body, shell.user_ns, first_line=first_line, label=label)
    submission = Submission(code, name and line.as_text(name), given)
    options = submission.options
    if options.dry_run:
        print(submission.as_yaml(), end="")
        return
    run, originals = submission.start(), submission.originals()
    del submission  # it holds copies of some data
    if options.as_:
        shell.user_ns[options.as_] = run
    _attend(shell, run, options.detach, originals)
    if options.as_:
        shell.user_ns[options.as_] = run  # even if the cell has a variable of that name


def mltrain(shell: Any, text: str) -> None:
    line = Line(text, shell.user_ns)
    with _usage_errors(line, "`%mltrain --help` lists the commands."):
        commands.mltrain.main(
            [line.as_text(word) for word in line.words] or ["--help"],
            prog_name="%mltrain",
            standalone_mode=False,
            obj=functools.partial(_attend, shell),
        )


def command_completions(words: list[str]) -> list[str]:
    if not words:
        return list(commands.mltrain.commands)
    command = commands.mltrain.commands.get(words[0])
    options = [p for p in getattr(command, "params", ()) if isinstance(p, click.Option)]
    flags = [flag for option in options for flag in option.opts if flag.startswith("--")]
    return [*sorted(folder.name for folder in Home().folders()), *flags]


def _attend(shell: Any, run: Run, detach: bool, originals: Originals | None = None) -> None:
    if detach:
        watching.show(run)
        return
    try:
        watching.watch(run)
    except KeyboardInterrupt:
        raise _interrupted(shell, run) from None
    run.wait()
    for problem in run.outputs.put_into(shell.user_ns, originals or []):
        print(problem, file=sys.stderr)


def _interrupted(shell: Any, run: Run) -> Error:
    """An error, so that the cells queued behind this one do not run without its outputs."""
    if _is_headless(shell):
        run.stop()
        hint = "Nobody is there to pick it up in an unattended notebook. Its logs are kept."
        return Error("interrupted", f"{run.name} was stopped by an interrupt.", hint)
    return Error(
        "interrupted",
        f"The wait was interrupted, and {run.name} goes on.",
        f"`%mltrain attach {run.name}` waits for its outputs, and `%mltrain stop {run.name}` "
        "ends it.",
    )


def _is_headless(shell: Any) -> bool:
    chosen: bool | None = settings.load(Path.cwd())["headless"]
    if chosen is not None or not watching.kernel_shell():
        return bool(chosen)
    # papermill and nbconvert set no variable, but they cannot answer `input()`.
    return shell.kernel.get_parent().get("content", {}).get("allow_stdin") is False


def _execution_count(shell: Any) -> int:
    """`shell.execution_count` is already the next cell's in some versions of IPython."""
    result = getattr(shell.displayhook, "exec_result", None)
    return int(getattr(result, "execution_count", None) or shell.execution_count)


@contextlib.contextmanager
def _usage_errors(line: Line, hint: str) -> Iterator[None]:
    try:
        yield
    except click.ClickException as error:
        code = "unknown-option" if isinstance(error, click.NoSuchOption) else "bad-option"
        raise Error(code, line.as_text(error.format_message()), hint) from None
    except click.Abort:
        raise KeyboardInterrupt from None
