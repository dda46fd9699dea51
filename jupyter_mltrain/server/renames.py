"""Follows notebooks as Jupyter renames them, and serves the route that finds a run's."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any

from jupyter_server.auth.decorator import authorized
from tornado import web

from ..errors import Error
from ..records import moves
from ..records.folder import Record
from .base import Api
from .service import Service


def listen(app: Any, service: Service) -> None:
    """Note each notebook and folder that is renamed or moved through this server."""

    async def on_event(logger: Any, schema_id: str, data: dict[str, Any]) -> None:
        if data["action"] != "rename":
            return
        source = service.root / data["source_path"].strip("/")
        target = service.root / data["path"].strip("/")
        if source.suffix == ".ipynb" or target.is_dir():
            await asyncio.to_thread(moves.add, service.home, source, target)

    app.event_logger.add_listener(schema_id=app.contents_manager.event_schema_id, listener=on_event)


class NotebookOfRun(Api):
    """Gives the present path of the notebook that a run came from."""

    @web.authenticated
    @authorized
    async def get(self, name: str) -> None:
        run = await self.find_run(name)
        self.reply({"path": await asyncio.to_thread(self._find, run.record)})

    def _find(self, record: Record) -> str:
        if not (record.notebook and self.service.relative_path(record.notebook)):
            message = f"{record.name} did not come from a notebook under this server's root."
            raise Error("no-such-file", message, "Its code is under Provenance, in its details.")
        # Such a run has the path from an earlier one, and the notebook may have moved in between.
        is_copy = record.cloned_from or record.resumed_from or record.schedule
        for since in (record.created, 0) if is_copy else (record.created,):
            path = moves.follow(self.service.home, record.notebook, since)
            relative = self.service.relative_path(str(path))
            if relative and path.is_file():
                return relative
        message = f"`{Path(record.notebook).name}` has been moved, renamed or deleted."
        hint = f"It was at `{self.service.relative_path(record.notebook)}`."
        raise Error("no-such-file", message, f"{hint} The run's code is under Provenance.")
