"""The routes behind "Run this notebook…"."""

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

from ..capture.notebooks import from_notebook
from ..config import settings
from ..errors import Error
from ..runtime.masking import Masker
from ..views.browser import as_typed
from ..views.model import NotebookForm
from .handlers import Api

_FIELDS = ("name", "on", "workers", "gpus")


class Notebook(Api):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        path = await self.file(self.arguments.get("path", ""))
        self.reply(vars(await asyncio.to_thread(_form_for, path)))

    @web.authenticated
    @authorized(action="execute")
    async def post(self) -> None:
        path, words = await self.file(self.arguments.get("path", "")), self._words()
        name = await asyncio.to_thread(self._start, path, words)
        run = await self.run(name)
        self.set_status(201)
        self.reply(self.service.located(await asyncio.to_thread(run.summary)))

    def _words(self) -> list[str]:
        with contextlib.suppress(ValueError, AttributeError, TypeError, RecursionError):
            form = json.loads(self.request.body or "{}")
            values = form.pop("parameters", {}).items()
            words = [f"--set={name}={v if isinstance(v, str) else repr(v)}" for name, v in values]
            words += shlex.split(form.pop("options", ""))
            is_a_run = not any(
                word.startswith(("--dry-run", "--schedule", "--help", "-h")) for word in words
            )
            if form.keys() <= {*_FIELDS} and is_a_run:
                return [
                    *(f"--{name}={value}" for name, value in form.items() if value != ""),
                    *words,
                ]
        hint = "Close any quote in the options, which must start a run now. See docs/server.md."
        raise Error("bad-request", "The form cannot be read.", hint)

    def _start(self, path: Path, words: list[str]) -> str:
        python = self._python_of(path)
        done = subprocess.run(
            [python, "-P", "-m", "jupyter_mltrain.cli.for_server"],
            input=json.dumps(["run", "--detach", *words, str(path)]),
            cwd=path.parent,
            capture_output=True,
            text=True,
        )
        if done.returncode == 0:
            return done.stdout.split()[-1]
        last = done.stderr.strip().rpartition("\n")[2]
        with contextlib.suppress(ValueError, TypeError):
            raise Error(*json.loads(last))
        hint = "Install jupyter-mltrain in the environment of the notebook's kernel."
        raise Error("missing-package", f"{python} could not start it: {last[:300]}", hint)

    def _python_of(self, path: Path) -> str:
        """That of its kernel, which has its packages."""
        kernel = json.loads(from_notebook(path).program.source)["metadata"]["kernelspec"]["name"]
        with contextlib.suppress(KeyError, IndexError):
            program = Path(self.kernel_spec_manager.get_kernel_spec(kernel).argv[0])
            if program.is_absolute() and program.name.startswith("python"):
                return str(program)
        return sys.executable


def _form_for(path: Path) -> NotebookForm:
    declared, found = from_notebook(path).declared or {}, settings.load(path.parent)
    mask = Masker.of(declared)
    shown = {
        name: "" if v is ... else as_typed(mask.named(name, v)) for name, v in declared.items()
    }
    return NotebookForm(path.stem, shown, [*settings.TARGETS, *found.profiles])
