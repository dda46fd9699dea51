"""Run a notebook in a real kernel and print what its cells show. `make demo` uses it."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient


def print_outputs(cell: Any, **_: Any) -> None:
    for output in cell.outputs:
        text = output.get("text") or output.get("data", {}).get("text/plain")
        print(text.rstrip() if text else "\n".join(output.get("traceback", ())), flush=True)


def main(path: Path) -> None:
    print(f"Running {path}", flush=True)
    NotebookClient(
        nbformat.read(path, as_version=4),
        resources={"metadata": {"path": str(path.parent)}},
        on_cell_executed=print_outputs,
    ).execute()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
