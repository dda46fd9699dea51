"""Rules that hold for any input. The examples are drawn from a fixed seed."""

import base64
import contextlib
from xml.etree import ElementTree

from hypothesis import example, given, settings
from hypothesis import strategies as st

from jupyter_mltrain import Error
from jupyter_mltrain.capture.parameters import read_space
from jupyter_mltrain.config import names
from jupyter_mltrain.config.options import OPTIONS
from jupyter_mltrain.magics.line import Line
from jupyter_mltrain.records.series import Series
from jupyter_mltrain.runtime import event_stream
from jupyter_mltrain.runtime.agent import frames
from jupyter_mltrain.runtime.events import MetricsLogged, Printed
from jupyter_mltrain.runtime.objective import Objective
from jupyter_mltrain.runtime.scorer import Scorer
from jupyter_mltrain.runtime.supervision.printed import CellOutput
from jupyter_mltrain.views import chart

seeded = settings(derandomize=True, deadline=None, database=None)
EVENTS = st.builds(Printed, st.text())


@seeded
@given(st.lists(st.binary() | st.just(b"\x1etok") | EVENTS), st.integers(1, 40))
def test_a_stream_splits_the_same_however_it_is_chunked(parts, size):
    stream = (
        b"".join(p if isinstance(p, bytes) else event_stream.encode("token!", p) for p in parts)
        + b"."
    )
    splitter = event_stream.Splitter("token!")
    items = [i for at in range(0, len(stream), size) for i in splitter.feed(stream[at : at + size])]
    for kind, join in ((bytes, b"".join), (Printed, list)):
        expected = [part for part in [*parts, b"."] if isinstance(part, kind)]
        assert join(item for item in items if isinstance(item, kind)) == join(expected)


@seeded
@given(st.text())
def test_a_notebook_value_stays_one_unchanged_word(value):
    line = Line('--env A={v} "$v" {v}', {"v": value})
    assert [line.as_text(word) for word in line.words] == ["--env", f"A={value}", value, value]


@seeded
@given(st.text())
def test_any_title_gives_a_stable_safe_name(title):
    job = names.job_name(title)
    assert names.RUN_NAME.fullmatch(names.new_run_name(job))
    assert names.job_name(job) == job


@seeded
@given(st.text() | st.integers() | st.floats() | st.lists(st.text()) | st.just("~nobody-at-all/x"))
def test_an_option_gives_a_value_or_our_own_error(value):
    for option in OPTIONS.values():
        with contextlib.suppress(Error):
            assert option.read(value) is not None


@seeded
@given(st.lists(st.floats()))
@example([1.5e308])
@example([-1.7e308, 1.7e308])
@example([5e-324, 1e-323])
def test_any_curve_can_be_drawn(values):
    url = chart.url({"a<b": Series(list(range(len(values))), values)})
    image = base64.b64decode(url.partition(",")[2])
    assert bool(image) == any(abs(value) < float("inf") for value in values)
    if image:
        assert "nan" not in ElementTree.fromstring(image).find("{*}polyline").get("points")


@seeded
@given(st.integers(0, 9999), st.integers(0, 9999), st.integers(1, 9999), st.sampled_from([20, 900]))
def test_thinning_keeps_spikes_and_gaps_as_a_curve_grows(spike, gap, seen_at, limit):
    values = [0.0] * 10_000
    values[gap], values[spike] = float("nan"), 5.0
    series = Series(range(seen_at), values[:seen_at])
    series.thinned(limit)
    for step in range(seen_at, 10_000):
        series.add(step, values[step], attempt=0)
    kept = dict(series.thinned(limit))
    assert (kept[spike], gap in kept) == (5.0, True)
    assert len(kept) <= limit + 4
    assert dict(series.thinned(limit, (spike - 3, spike + 3)))[spike] == 5.0


@seeded
@given(st.lists(st.text("ab\r\n\\é😀 |") | st.just("é" * 9000), max_size=6))
def test_output_comes_through_a_pods_log_exactly(writes):
    lines, offset = [], 0
    for data in (text.encode() for text in writes):
        lines += frames.encode("0.beef", offset, data)
        offset += len(data)
    received = b""
    for line in lines:
        # What container runtimes need in order to leave a line as it is.
        assert len(line) < 16_000 and line.decode().count("\n") == 1 and line[-2:] != b"\r\n"
        frame = frames.decode(line[:-1])
        assert frame.offset == len(received)
        assert not frames.decode(line[:-1] + b"and another line").data
        received += frame.data
    assert received == "".join(writes).encode()


@seeded
@given(st.integers(1, 20_000))
def test_the_start_of_a_flood_is_shown_however_it_arrives(size):
    lines, printed = [f"{number}\n" for number in range(20_000)], CellOutput("run")
    shown = "".join(printed.add("".join(lines[at : at + size])) for at in range(0, 20_000, size))
    assert shown == "".join(lines[:1830])
    assert printed.rest().endswith("19998\n19999\n")


SPACE_TEXTS = st.text("0123456789.,:-+e logab'[] ", max_size=14) | st.text(max_size=8)


@seeded
@given(SPACE_TEXTS, st.integers(0, 10**6))
@example("1e-320..1e308:log", 0)
@example("0.1..0.7:0.2", 3)
def test_any_text_is_a_space_whose_points_reach_a_pod_or_is_refused(text, index):
    with contextlib.suppress(Error):
        space = read_space({"x": text}, {}, ["x"])
        point = space.at(index)
        assert space.holds(point)
        assert space.read(" ".join(space.words(point)).split()) == point


@seeded
@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(["=", ": ", " = "]))
def test_a_printed_objective_is_recorded_exactly(value, sign):
    events = []
    scorer = Scorer(Objective("loss"), events.append)
    scorer.on_text("stdout", f"val_loss{sign}7 - loss{sign}{value!r}, step 3\n")
    assert events == [MetricsLogged({"loss": (1, value)})]
