"""Serves TensorBoard on an inherited socket: its arguments are FD RUN_FOLDER EVENT_FOLDER..."""

from __future__ import annotations

import os
import select
import shutil
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

from ..records.folder import RunFolder
from ..tracking.event_files import EventFiles

_IDLE_SECONDS = 1800
_CHECK_SECONDS = 3


def main(descriptor: int, run: RunFolder, folders: list[str]) -> None:
    """Serve it all until nothing has been asked for a while, or Jupyter's server ends."""
    from tensorboard import program
    from werkzeug import serving

    with socket.socket(fileno=os.dup(descriptor)) as listener:
        path = listener.getsockname()
    used_at = time.monotonic()
    curves_folder = Path(path).with_name("curves")
    curves = EventFiles(run, curves_folder)
    curves.write_new()

    def serve(application: Any, flags: Any) -> Any:
        def record_use(environment: Any, respond: Any) -> Any:
            nonlocal used_at
            used_at = time.monotonic()
            return application(environment, respond)

        server = serving.make_server(f"unix://{path}", 0, record_use, threaded=True, fd=descriptor)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        while True:
            # Standard input ends when the server that started us does.
            has_ended, _, _ = select.select([sys.stdin], [], [], _CHECK_SECONDS)
            if has_ended or time.monotonic() >= used_at + _IDLE_SECONDS:
                break
            curves.write_new()
        shutil.rmtree(Path(path).parent, ignore_errors=True)
        os._exit(0)

    source = f"--logdir={curves_folder}"
    if folders:
        named = [f"logs-{number}:{folder}" for number, folder in enumerate(folders, 1)]
        source = f"--logdir_spec=curves:{curves_folder},{','.join(named)}"
    board = program.TensorBoard(server_class=serve)
    board.configure(["", source, "--load_fast=false"])  # the fast loader opens a port
    board.main()


if __name__ == "__main__":
    main(int(sys.argv[1]), RunFolder(Path(sys.argv[2])), sys.argv[3:])
