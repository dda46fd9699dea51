"""How a supervisor is asked for its stacks: by a file beside its launch file, with the run's token.

No port is opened for this. Locally only the owner of the run's folder can write the file, and in
a pod only an account that may `exec` there. The token keeps a warm pod from answering for another
run. This module imports little, as it starts at each such `exec`.
"""

from __future__ import annotations

import contextlib
import hmac
import os
import secrets
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ..files import write_atomically

NO_ANSWER = "It does not answer. It may have just ended, or be starting again."

_REQUEST = ".request"
_ANSWER = ".answer"
_REFUSAL = "The request does not have this run's token."
_PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.02


def ask(launch_folder: Path, replica: str, token: str) -> str:
    """Return the stacks of the replica whose launch file is in this folder, or why it has none."""
    request = _folder(launch_folder, replica) / f"{secrets.token_hex(8)}{_REQUEST}"
    answer = request.with_suffix(_ANSWER)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    try:
        request.parent.mkdir(mode=0o700, exist_ok=True)
        write_atomically(request, token.encode())
        while not answer.exists() and request.parent.exists() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return answer.read_text(encoding="utf-8")
    except FileNotFoundError:
        return NO_ANSWER
    finally:
        request.unlink(missing_ok=True)
        answer.unlink(missing_ok=True)


def ask_in_pod(launch_folder: str, replica: str) -> None:
    """Run the program `stacks`, which reads the token from its input and prints the answer."""
    token = sys.stdin.readline().strip()
    sys.stdout.buffer.write(ask(Path(launch_folder), replica, token).encode())


def answer_all(launch_folder: Path, replica: str, token: str, stacks: Callable[[], str]) -> None:
    """Answer the requests that are waiting, if there are any."""
    folder = _folder(launch_folder, replica)
    with contextlib.suppress(OSError):  # nobody has asked yet, or the asker has given up
        for name in os.listdir(folder):  # noqa: PTH208 (ten times a second)
            if not name.endswith(_REQUEST):
                continue
            request = folder / name
            has_token = hmac.compare_digest(request.read_bytes(), token.encode())
            request.unlink()
            text = stacks() if has_token else _REFUSAL
            write_atomically(request.with_suffix(_ANSWER), text.encode(errors="replace"))


def _folder(launch_folder: Path, replica: str) -> Path:
    return launch_folder / f"{replica}.stacks"
