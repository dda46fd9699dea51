"""Every form of a run says how fast it trains, and how its steps are split."""

import json
from html import escape

import pytest
import yaml
from support.commands import mltrain
from support.timed_steps import REASON, TIMED_STEPS

import jupyter_mltrain as mlt
from jupyter_mltrain.records import cache

FIT = """
import keras, numpy as np

class Own(keras.Sequential):
    def train_step(self, *arguments):
        return super().train_step(*arguments)

model = (Own if has_own_step else keras.Sequential)([keras.Input((3,)), keras.layers.Dense(1)])
model.compile("sgd", "mse", steps_per_execution=2)
rows = np.ones((200, 3), "float32")
model.fit(rows, rows[:, :1], batch_size=24, epochs=2, validation_split=0.1)
"""


@pytest.fixture(scope="module")
def timed_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timed")
    run = mlt.tfjob(TIMED_STEPS, workers=2, framework="none", workdir=folder, out="exchange")
    return run.wait()


def test_text_and_html_show_the_speed_and_the_split(timed_run):
    text = mltrain("show", timed_run.name).stdout
    html = timed_run._repr_html_()

    for form in (text, html):
        assert "1,280 rows/s · input 10%, compute 70%, exchange 20%" in form
        assert "1,280 rows/s · input 10%, compute 30%, exchange 60%" in form
    assert f"the workers share the model's calls, because {REASON}." in text
    assert f"<code>{escape('<b>dice</b>')}</code>" in html
    assert timed_run.findings == []


def test_json_and_python_have_the_numbers_and_the_split(timed_run):
    shown = json.loads(mltrain("show", timed_run.name, "--json").stdout)
    speed = shown["replicas"][1]["speed"]

    assert (shown["split"], shown["split_reason"]) == ("call", REASON)
    assert (timed_run.plan["split"], timed_run.plan["split_reason"]) == ("call", REASON)
    assert (speed["steps_per_second"], speed["rows_per_second"]) == (4, 1280)
    assert speed["shares"] == pytest.approx({"input": 0.1, "compute": 0.3, "exchange": 0.6})
    assert timed_run.replicas[1].speed.shares.exchange == pytest.approx(0.6)


def test_a_way_is_stored_once(timed_run):
    lines = (timed_run.folder / "events.jsonl").read_text().splitlines()

    assert [json.loads(line)["type"] for line in lines].count("split") == 1


def test_the_saved_snapshot_keeps_the_speed_and_the_split(timed_run, tmp_path):
    snapshot = timed_run._live.snapshot()
    cache.save(tmp_path / "cache", snapshot, 0)
    loaded, _ = cache.load(tmp_path / "cache", timed_run.folder / "events.jsonl")

    assert loaded == snapshot
    assert loaded.split is snapshot.split


def test_the_dry_run_says_when_the_split_is_chosen(capsys):
    mlt.tfjob(f"has_own_step = False{FIT}", workers=2, batch_norm="per-worker", dry_run=True)
    plan = yaml.safe_load(capsys.readouterr().out)

    assert (plan["batch_norm"], plan["input"]) == ("per-worker", "same")
    assert plan["split"] == "chosen on the first batch"


def test_one_worker_shows_its_rows_a_second():
    run = mlt.tfjob(f"has_own_step = False{FIT}", out="rows").wait()
    speed = run.replicas[0].speed

    assert speed.rows_per_second == pytest.approx(24 * speed.steps_per_second)
    assert speed.shares is None
    assert "split" not in run.plan


def test_one_worker_shows_steps_a_second_where_an_own_step_hides_the_rows():
    run = mlt.tfjob(f"has_own_step = True{FIT}", out="rows").wait()

    assert run.replicas[0].speed.rows_per_second is None
    assert " steps/s" in run._repr_html_()
