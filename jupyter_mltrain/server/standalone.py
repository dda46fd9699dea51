"""Runs a Jupyter server with this extension alone, for commands that need a page."""

from __future__ import annotations

from jupyter_server.serverapp import ServerApp

from .base import PREFIX


def serve(page: str, port: int, *, open_browser: bool) -> None:
    """Serve until interrupted, on loopback and behind a token. `page` is under our prefix."""
    app = ServerApp.instance(
        jpserver_extensions={"jupyter_mltrain": True},
        default_url=f"/{PREFIX}/{page}",
        allow_root=True,
        log_level="WARN",
        answer_yes=True,
    )
    # As arguments, these win over any configuration of the user's own server.
    arguments = ["--ip=127.0.0.1", f"--port={port}", f"--ServerApp.open_browser={open_browser}"]
    app.initialize(arguments, find_extensions=False)
    token = app.identity_provider.token
    query = f"?token={token}" if token else ""
    address = f"{app.connection_url}{PREFIX}/{page}{query}"
    app.io_loop.add_callback(print, address, flush=True)  # once it listens
    app.start()
