"""What a widget and a real kernel send each other. The test stands where the page would."""

import json
from pathlib import Path

import pytest
from support.waiting import PATIENCE, gate

pytestmark = pytest.mark.usefixtures("plain_python")

LONG_RUN = f"""%%tfjob chatty --framework none
import jupyter_mltrain as mlt
for step in range(800): mlt.log({{f"loss_{{n}}": 1 / (step + n + 1) for n in range(5)}})
{gate("more")}mlt.log(loss_0=0.125)
{gate("end")}"""


class Page:
    def __init__(self, notebook):
        self.client = notebook.client
        self.opening = self.next(lambda content: "_esm" in content.get("data", {}).get("state", {}))

    def next(self, is_wanted):
        while not is_wanted(content := self.client.get_iopub_msg(timeout=PATIENCE)["content"]):
            pass
        return content

    def custom(self, is_wanted):
        def own(content):
            return content.get("data", {}).get("content", {})

        return own(self.next(lambda content: is_wanted(own(content))))

    def send(self, what, **arguments):
        request = {"request": what, "what": what, "arguments": arguments}
        data = {"method": "custom", "content": request}
        content = {"comm_id": self.opening["comm_id"], "data": data}
        self.client.shell_channel.send(self.client.session.msg("comm_msg", content))

    def ask(self, what, **arguments):
        self.send(what, **arguments)
        return self.custom(lambda message: message.get("reply_to") == what)


@pytest.fixture(autouse=True)
def free_the_kernel(tmp_path):
    """Other tests share the kernel, so a failure here must not leave its cell waiting."""
    yield
    for name in ("more", "end"):
        (tmp_path / name).touch()


def test_a_waiting_cell_answers_sends_little_and_keeps_the_queue_in_order(notebook):
    notebook.run("order = []")
    notebook.start(LONG_RUN)
    notebook.start("order.append(1)")
    page = Page(notebook)
    notebook.start("order.append(2)")
    assert len(json.dumps(page.opening)) < 10_000

    def last_counts():
        return [curve["count"] for curve in page.ask("view")["result"]["curves"]]

    while last_counts() != [800] * 5:
        pass
    page.send("follow")
    whole = page.custom(lambda message: "patch" in message)
    Path("more").touch()
    change = page.custom(lambda message: "curves" in message.get("patch", {}).get("changes", {}))
    assert "0.125" in json.dumps(change)
    assert len(json.dumps(change)) < 1000
    assert len(json.dumps(whole)) > 80_000

    assert page.ask("logs", replica="nobody")["problem"]["code"] == "no-such-replica"
    assert page.ask("unknown")["problem"]["code"] == "internal-error"
    assert "problem" not in page.ask("stop")
    assert notebook.value("order, mlt.get('chatty').status == 'Stopped'") == ([1, 2], True)
