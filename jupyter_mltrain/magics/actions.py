"""What the magics do."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

from ..api.lookup import as_run
from ..api.pipeline import Pipeline
from ..api.submitting import carry_out
from ..capture import sources
from ..capture.kernel import is_headless
from ..cli import commands, parsing
from ..cli.context import InNotebook
from ..config.options import OPTIONS
from ..display import watching
from ..errors import Error, RunFailed
from ..monitor.live import LiveRun
from ..monitor.outputs import Originals
from ..pipelines.declarations import Declared, StepDeclaration
from ..records.home import Home
from ..submit.pipeline import PipelineSubmission
from ..submit.submission import Submission, Submittable
from .line import Line, join_continued

_JOB = click.Command(
    "job",
    params=[click.Argument(["name"], required=False), *parsing.parameters(OPTIONS)],
    add_help_option=False,
)

# The objects that went to runs whose outputs have not come back, to be updated when they do.
_originals: dict[str, Originals] = {}
_REMEMBERED_RUNS = 4


def job(kind: str, shell: Any, text: str, cell: str) -> None:
    text, body, first_line = join_continued(text, cell)
    name, given = _read(f"%%{kind}", text, shell)
    _carry_out(shell, lambda: Submission(kind, _code(shell, body, first_line), name, given))


def step(shell: Any, text: str, cell: str) -> None:
    text, body, first_line = join_continued(text, cell)
    name, given = _read("%%step", text, shell)
    if name is None:
        raise Error("bad-option", "A step needs a name.", "Give it one, as in `%%step prepare`.")
    declared = StepDeclaration(
        name, _code(shell, body, first_line), given, _about(shell).get("cellId")
    )
    print(declared)
    Declared.of(shell.user_ns).add(declared)


def pipeline(shell: Any, text: str) -> None:
    name, given = _read("%pipeline", text, shell)
    declared = Declared.of(shell.user_ns)
    if "forget" in given:
        declared.forget(OPTIONS["forget"].read(given["forget"]))
        print(f"The steps are: {', '.join(declared.steps) or 'none'}.")
        return
    _carry_out(shell, lambda: PipelineSubmission(list(declared.steps.values()), name, given))


def forget_steps_that_have_gone(cell: str) -> None:
    """JupyterLab names the cell that is about to run, and those that have been deleted."""
    shell = sources.current_shell()
    about = _about(shell)
    own = [] if "%%step" in cell else [about.get("cellId")]
    Declared.of(shell.user_ns).forget_cells(
        list(filter(None, [*own, *about.get("deletedCells", ())]))
    )


def _about(shell: Any) -> dict[str, Any]:
    """What the front end says of the cell that runs."""
    kernel = getattr(shell, "kernel", None)
    return dict(kernel.get_parent().get("metadata") or {}) if kernel else {}


def _read(magic: str, text: str, shell: Any) -> tuple[str | None, dict[str, Any]]:
    line = Line(text, shell.user_ns)
    with _usage_errors(line, f"`{magic}?` lists the options."):
        parsed = parsing.given(_JOB.make_context(magic, list(line.words)).params)
    name, assigning = parsed.pop("name", None), ("set", "param", "for_each")
    given = {key: line.as_value(value, assigns=key in assigning) for key, value in parsed.items()}
    return name and line.as_text(name), given


def _code(shell: Any, body: str, first_line: int) -> sources.Code:
    label = f"Cell In[{_execution_count(shell)}]"
    return sources.from_cell(body, shell.user_ns, first_line=first_line, label=label)


def _carry_out(shell: Any, make: Callable[[], Submittable]) -> None:
    submission = make()
    options = submission.options
    if options.dry_run or submission.cron:
        if schedule := carry_out(submission, shell.user_ns):
            print(schedule)
        return
    run = submission.start()
    _originals[run.name] = submission.originals()
    for old in list(_originals)[:-_REMEMBERED_RUNS]:
        del _originals[old]
    del submission  # it holds copies of some data
    if options.as_:
        shell.user_ns[options.as_] = as_run(run)
    _attend(shell, run, options.detach)
    if options.as_:
        shell.user_ns[options.as_] = as_run(run)  # even if the cell has a variable of that name


def mltrain(shell: Any, text: str, cell: str | None) -> None:
    if cell is not None:
        text, cell, first_line = join_continued(text, cell)
        cell = "\n" * (first_line - 2) + cell
    line = Line(text, shell.user_ns)
    if cell is not None and line.words[:1] not in (["apply"], ["doctor"]):
        hint = "Write `%%mltrain apply` or `%%mltrain doctor` above a spec, or use `%mltrain`."
        raise Error("bad-option", "This command takes no cell.", hint)
    with _usage_errors(line, "`%mltrain --help` lists the commands."):
        commands.mltrain.main(
            [line.as_text(word) for word in line.words] or ["--help"],
            prog_name="%mltrain",
            standalone_mode=False,
            obj=InNotebook(functools.partial(_attend, shell), shell.user_ns, cell),
        )


def command_completions(words: list[str]) -> list[str]:
    if not words:
        return list(commands.mltrain.commands)
    command = commands.mltrain.commands.get(words[0])
    if isinstance(command, click.Group):
        return list(command.commands)
    options = [p for p in getattr(command, "params", ()) if isinstance(p, click.Option)]
    flags = [flag for option in options for flag in option.opts if flag.startswith("--")]
    return [*sorted(Home().names()), *flags]


def _attend(shell: Any, run: LiveRun, detach: bool) -> None:
    if detach:
        watching.show(run)
        return
    if not run.trusted and run.record.options and not run.snapshot().status.is_final:
        print("It was started elsewhere, so its outputs will need `--trust`.", file=sys.stderr)
    try:
        with watching.stopped_if_nobody_is_there(run):
            watching.watch(run)
    except KeyboardInterrupt:
        raise _interrupted(run) from None
    originals = _originals.pop(run.name, [])
    try:
        run.wait()
    except RunFailed:
        if run.record.is_pipeline and run.trusted:  # they help to find the cause
            _bring_outputs(shell, run, originals)
        raise
    _bring_outputs(shell, run, originals)


def _bring_outputs(shell: Any, run: LiveRun, originals: Originals) -> None:
    if run.record.is_pipeline and run.record.plan.foreign:
        return
    if run.record.is_pipeline:
        declared = Declared.of(shell.user_ns)
        before = declared.without_results(shell.user_ns)
        values, problems = Pipeline(run).outputs.load_into(shell.user_ns)
        declared.bring(values, before)
        shell.user_ns.update(values)
    else:
        is_resumed = run.record.search and run.record.search.resumes  # its best is of other objects
        problems = run.outputs().put_into(shell.user_ns, [] if is_resumed else originals)
    for problem in problems:
        print(problem, file=sys.stderr)


def _interrupted(run: LiveRun) -> Error:
    """An error, so that the cells queued behind this one do not run without its outputs."""
    if is_headless() and run.started_here:
        run.stop()
        hint = "Nobody is there to pick it up in an unattended notebook. Its logs are kept."
        return Error("interrupted", f"{run.name} was stopped by an interrupt.", hint)
    return Error(
        "interrupted",
        f"The wait was interrupted, and {run.name} goes on.",
        f"`%mltrain attach {run.name}` waits for its outputs, and `%mltrain stop {run.name}` "
        "ends it.",
    )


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
        if "extra argument" in error.message:
            hint = f"Put a value that has spaces in quotes. {hint}"
        raise Error(code, line.as_text(error.format_message()), hint) from None
    except click.Abort:
        raise KeyboardInterrupt from None
