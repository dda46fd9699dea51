"""Serves the routes behind the table of runs and Compare."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Callable
from typing import Any

from jupyter_server.auth.decorator import authorized
from tornado import web

from ..config.options import OPTIONS
from ..errors import Error
from ..monitor import comparing, live
from ..records import tags
from ..records.folder import RunFolder
from ..views import run_page
from ..views.run_table import RunTable
from .base import MALFORMED_BODY, Api

_PAGE_ROWS = 100


class Table(Api):
    """Gives a page of the runs that pass a filter, in the order of a column."""

    @web.authenticated
    @authorized
    async def get(self) -> None:
        start = self._whole_number("start", default=0, least=0)
        count = self._whole_number("count", default=_PAGE_ROWS, least=1)
        self.reply(await asyncio.to_thread(self._page, start, count))

    def _page(self, start: int, count: int) -> dict[str, Any]:
        arguments = self.arguments
        rows = self.service.rows()
        table = RunTable(rows)
        if arguments.get("filter"):
            table.keep(arguments["filter"])
        sort = arguments.get("sort")
        # A page keeps its order after the last run with that column has been deleted.
        if sort in table.columns or not sort:
            table.sort(sort or None, reverse=arguments.get("reverse") == "true")
        page = run_page.of(table, len(rows), start, count)
        return vars(page) | {
            "columns": [vars(column) for column in page.columns],
            "rows": [
                vars(row) | {"summary": self.service.to_json(row.summary)} for row in page.rows
            ],
        }

    def _whole_number(self, name: str, default: int, least: int) -> int:
        with contextlib.suppress(ValueError):
            number = int(self.arguments.get(name, default))
            if number >= least:
                return number
        message = f"`{name}` must be a whole number of at least {least}."
        raise Error("bad-request", message, "See docs/server.md.")


class Compared(Api):
    """Gives what Compare shows of a run."""

    @web.authenticated
    @authorized
    async def get(self, name: str) -> None:
        run = await self.find_run(name)
        self.reply(vars(await asyncio.to_thread(comparing.compared, run)))


class _OnManyRuns(Api):
    """A handler that acts on each run in its body, and answers with the problems by run."""

    def read_lists(self, *fields: str) -> list[list[str]]:
        """Return these fields of the body, each of which is a list of texts."""
        with contextlib.suppress(*MALFORMED_BODY):
            body = json.loads(self.request.body)
            lists = [body.pop(field, []) for field in fields]
            are_texts = all(isinstance(item, str) for each in lists for item in each)
            if not body and are_texts and all(isinstance(each, list) for each in lists):
                return lists
        hint = f"Send JSON with lists of text under: {', '.join(fields)}."
        raise Error("bad-request", "The body cannot be read.", hint)

    def act_on_each(self, names: list[str], act: Callable[[RunFolder], object]) -> dict[str, Any]:
        problems = {}
        for name in names:
            try:
                folder = self.service.find_folder(name)
                if folder.name != name:  # a job's name would stand for its latest run
                    hint = f"Give a run's whole name, such as {folder.name}."
                    raise Error("no-such-run", f"There is no run called `{name}`.", hint)
                act(folder)
            except Error as error:
                problems[name] = error.as_json()
        return {"problems": problems}


class Tag(_OnManyRuns):
    """Gives runs tags, and takes tags from them."""

    @web.authenticated
    @authorized
    async def post(self) -> None:
        names, added, removed = self.read_lists("runs", "add", "remove")
        OPTIONS["tag"].read([*added, *removed])  # refuses a bad one before any run is changed

        def change(folder: RunFolder) -> None:
            if added:
                tags.add(folder, added)
            if removed:
                tags.remove(folder, removed)

        self.reply(await asyncio.to_thread(self.act_on_each, names, change))


class Delete(_OnManyRuns):
    """Stops and deletes runs."""

    @web.authenticated
    @authorized
    async def post(self) -> None:
        (names,) = self.read_lists("runs")
        home = self.service.home
        answer = await asyncio.to_thread(
            self.act_on_each, names, lambda folder: live.delete_folder(home, folder)
        )
        await asyncio.to_thread(home.remove_unused_blobs)  # once, as it reads every run
        self.reply(answer)
