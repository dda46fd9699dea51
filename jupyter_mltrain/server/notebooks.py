"""Serves the routes behind "Run this notebook…"."""

from __future__ import annotations

import asyncio
import contextlib
import json
import shlex
import subprocess
import sys
from pathlib import Path

from jupyter_server.auth.decorator import authorized
from tornado import web

from ..capture import configs
from ..capture.notebooks import from_notebook
from ..config import parsers, settings
from ..config.options import BACKENDS
from ..config.words import repaired
from ..errors import Error
from ..runtime.masking import Masker
from ..views.browser import as_typed
from ..views.model import NotebookForm
from .base import MALFORMED_BODY, Api

_FIELDS = {"name", "on", "workers", "gpus"}  # each is the option of that name
_FLAGS_THAT_START_NO_RUN = ("--dry-run", "--schedule", "--help", "-h")


class Notebook(Api):
    """Gives the form for a notebook, and starts the notebook as a job."""

    @web.authenticated
    @authorized
    async def get(self) -> None:
        path = await self.find_file(self.arguments.get("path", ""))
        form = await asyncio.to_thread(_form_for, path)
        self.reply(vars(form))

    @web.authenticated
    @authorized(action="execute")
    async def post(self) -> None:
        path = await self.find_file(self.arguments.get("path", ""))
        options = self._read_form()
        name = await asyncio.to_thread(self._start, path, options)
        run = await self.find_run(name)
        summary = await asyncio.to_thread(run.summary)
        self.set_status(201)
        self.reply(self.service.to_json(summary))

    def _read_form(self) -> list[str]:
        """Return the body as options of `mltrain run`."""
        with contextlib.suppress(*MALFORMED_BODY):
            form = json.loads(self.request.body or "{}")
            parameters = form.pop("parameters", {})
            options = [_as_option(name, as_typed(value)) for name, value in parameters.items()]
            options += repaired(shlex.split(form.pop("options", "")))
            starts_a_run = not any(word.startswith(_FLAGS_THAT_START_NO_RUN) for word in options)
            if form.keys() <= _FIELDS and starts_a_run:
                filled_in = [f"--{name}={value}" for name, value in form.items() if value != ""]
                return filled_in + options
        hint = "Close any quote in the options, which must start a run now. See docs/server.md."
        raise Error("bad-request", "The form cannot be read.", hint)

    def _start(self, path: Path, options: list[str]) -> str:
        """Start the notebook from its kernel's environment, and return the name of the run."""
        python = self._python_of(path)
        process = subprocess.run(
            [python, "-P", "-m", "jupyter_mltrain.cli.for_server"],
            input=json.dumps(["run", "--detach", *options, str(path)]),
            cwd=path.parent,
            capture_output=True,
            text=True,
        )
        if process.returncode == 0:
            return process.stdout.split()[-1]
        last_line = process.stderr.strip().rpartition("\n")[2]
        with contextlib.suppress(ValueError, TypeError):  # only our own errors come as JSON
            raise Error(*json.loads(last_line))
        hint = "Install jupyter-mltrain in the environment of the notebook's kernel."
        raise Error("missing-package", f"{python} could not start it: {last_line[:300]}", hint)

    def _python_of(self, path: Path) -> str:
        """Return the Python of the notebook's kernel, which has its packages, or else our own."""
        notebook = json.loads(from_notebook(path).program.source)
        kernel = notebook["metadata"]["kernelspec"]["name"]
        with contextlib.suppress(KeyError, IndexError):
            program = Path(self.kernel_spec_manager.get_kernel_spec(kernel).argv[0])
            if program.is_absolute() and program.name.startswith("python"):
                return str(program)
        return sys.executable


class FormOfDraft(Api):
    """Gives the form for a notebook as it is on screen, which is the body."""

    @web.authenticated
    @authorized(action="read")
    async def post(self) -> None:
        path = await self.find_file(self.arguments.get("path", ""))
        self.reply(vars(await asyncio.to_thread(_form_for, path, self.request.body)))


def _as_option(name: str, text: str) -> str:
    """Return the `--set` for a field of the form, which is one value whatever it holds."""
    if len(parsers.split_pairs(f"{name}={text}")) > 1:
        text = repr(text)
    return f"--set={name}={text}"


def _form_for(path: Path, unsaved: bytes | None = None) -> NotebookForm:
    """Return the form for a notebook, with any credentials among its parameters masked."""
    declared = configs.declared_by(from_notebook(path, unsaved))
    profiles = settings.load(path.parent).profiles
    masker = Masker.of(declared)
    parameters = {
        name: "" if value is ... else masker.named(name, as_typed(value))
        for name, value in declared.items()
    }
    return NotebookForm(path.stem, parameters, targets=[*BACKENDS, *profiles])
