"""A real kernel, and what its cells show."""

import ast
import textwrap
from dataclasses import dataclass, field

from jupyter_client.manager import start_new_kernel

from support.waiting import PATIENCE


@dataclass
class Cell:
    """What a cell showed."""

    stdout: str = ""
    stderr: str = ""
    error: str = ""
    displays: list = field(default_factory=list)  # as they stand after their updates
    updates: list = field(default_factory=list)
    order: list = field(default_factory=list)
    _by_id: dict = field(default_factory=dict)

    def receive(self, message):
        kind, content = message["msg_type"], message["content"]
        display_id = (content.get("transient") or {}).get("display_id")
        if kind == "stream":
            setattr(self, content["name"], getattr(self, content["name"]) + content["text"])
            self.order.append(content["text"])
        elif kind == "error":
            self.error = "\n".join(content["traceback"])
        elif kind in ("display_data", "execute_result"):
            self._by_id[display_id] = len(self.displays)
            self.displays.append(content["data"])
            self.order.append(content["data"].get("text/plain", ""))
        elif kind == "update_display_data" and display_id in self._by_id:
            self.displays[self._by_id[display_id]] = content["data"]
            self.updates.append(content["data"])


class Notebook:
    def __init__(self, kernel="python3"):
        self.manager, self.client = start_new_kernel(PATIENCE, kernel)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def start(self, code, *, headless=False):
        return self.client.execute(
            textwrap.dedent(code).lstrip("\n"), allow_stdin=not headless, stop_on_error=False
        )

    def finish(self, request):
        cell = Cell()
        while True:
            message = self.client.get_iopub_msg(timeout=PATIENCE)
            if message["parent_header"].get("msg_id") == request:
                if message["content"].get("execution_state") == "idle":
                    return cell
                cell.receive(message)

    def run(self, code):
        cell = self.finish(self.start(code))
        assert not cell.error, cell.error
        return cell

    def fail(self, code):
        """The error that the cell shows."""
        cell = self.finish(self.start(code))
        assert cell.error, f"The cell did not fail. It printed: {cell.stdout}"
        return cell.error

    def value(self, expression):
        printed = self.run(f"print(repr(({expression})))").stdout
        return ast.literal_eval(printed.splitlines()[-1])  # TensorFlow may have warned before it
