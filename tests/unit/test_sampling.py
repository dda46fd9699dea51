"""The points of a space with conditions and `--start`, and the trials that pruning rests on."""

import itertools

import pytest

from jupyter_mltrain.config import conditions
from jupyter_mltrain.config.options import ALGORITHMS
from jupyter_mltrain.config.search import Search
from jupyter_mltrain.records.trials import SearchSnapshot, Trial
from jupyter_mltrain.runtime import events, serialization
from jupyter_mltrain.runtime.events import Status
from jupyter_mltrain.runtime.objective import Objective
from jupyter_mltrain.runtime.spaces import Choices, Range, Space, values_of
from jupyter_mltrain.search import pruning
from jupyter_mltrain.search.sampling import Sampler

NESTED = conditions.attach(
    Space(
        nesterov=Choices(["True", "False"]),
        momentum=Range(0.0, 0.2, step=0.1),
        kind=Choices(["'adam'", "'sgd'"]),
        depth=Range(1, 2),
    ),
    {"momentum": "kind in ('sgd', 'other')", "nesterov": "0 < momentum <= 1 and depth != 9"},
)
OF_SGD = [{"momentum": 0.0}] + [
    {"momentum": momentum, "nesterov": nesterov}
    for momentum, nesterov in itertools.product((0.1, 0.2), (True, False))
]
EVERY_POINT = [
    {"depth": depth, **rest}
    for depth in (1, 2)
    for rest in [{"kind": "adam"}, *({"kind": "sgd", **each} for each in OF_SGD)]
]


def in_any_order(points):
    return sorted(sorted(point.items()) for point in points)


def run(search, trials=()):
    """Return the trials of a search in which the lowest `depth` is the best."""
    trials = list(trials)
    sampler = Sampler(search, 1, trials)
    while len(trials) < search.trials and (point := sampler.ask(str(len(trials)))):
        number = len(trials)
        trials.append(Trial(str(number), number, point, Status.SUCCEEDED, float(point["depth"])))
        sampler.tell(trials[-1])
    return trials


def test_a_space_with_conditions_counts_its_points_and_sends_them_to_a_pod():
    space = serialization.from_json(Space, serialization.to_json(NESTED))
    points = [space.at(index) for index in range(space.size)]

    assert in_any_order(map(values_of, points)) == in_any_order(EVERY_POINT)
    assert all(space.holds(point) and space.read(space.words(point)) == point for point in points)
    assert not space.holds({"kind": "'adam'", "depth": "1", "momentum": "0.1"})


def test_a_stored_condition_cannot_run_code(tmp_path):
    condition = f"open({str(tmp_path / 'made')!r}, 'w') == a"
    space = Space(a=Range(1, 2), b=Range(1, 2, condition=condition))

    with pytest.raises(ValueError, match="malformed"):
        Search(space, Objective("loss"), 1).check_stored()
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_point_is_tried_once_after_those_to_start_from(algorithm):
    start = [{"kind": "'sgd'", "momentum": "0.0", "depth": "2"}, {"kind": "'adam'"}]

    def search(trials):
        return Search(NESTED, Objective("loss"), trials, algorithm=algorithm, start=start)

    # Another recorder takes over after the first trial, and again after the fifth.
    trials = run(search(99), run(search(5), run(search(1))))

    assert (trials[0].params, trials[1].params["kind"]) == (start[0], "'adam'")
    assert in_any_order(values_of(trial.params) for trial in trials) == in_any_order(EVERY_POINT)


@pytest.mark.parametrize("algorithm", sorted(set(ALGORITHMS) - {"grid"}))
def test_a_condition_can_read_a_continuous_range(algorithm):
    ranges = Space(depth=Range(0.0, 1.0), rate=Range(1e-4, 1.0, log=True))
    space = conditions.attach(ranges, {"rate": "not depth > 0.5"})
    search = Search(space, Objective("loss"), 14, algorithm=algorithm, start=[{"depth": "0.75"}])
    points = [values_of(trial.params) for trial in run(search)]

    assert (points[0], len(points)) == ({"depth": 0.75}, 14)
    assert all(("rate" in point) == (point["depth"] <= 0.5) for point in points)
    assert any("rate" in point for point in points)


@pytest.mark.parametrize(
    ("ended", "running", "may_prune"),
    [
        ([[3, 2, 1]] * 3, [9, 9, 9], True),
        ([[3, 2, 1]] * 2, [9, 9, 9], False),
        ([[3, 2, 1], [3, 2, 1], [3, 2], [3]], [9, 9, 9], False),
        ([[3, 2, 1], [3, 2, 1], [3, float("nan"), 1]], [9, 9], False),
        ([[3, 1], [3, 5], [3, 6]], [9, 4], False),
        ([[3, 2, 1]] * 3, [0, 9, 9], False),  # it may restore its first epoch
    ],
)
def test_pruning_rests_on_three_trials_that_got_as_far(ended, running, may_prune):
    search = Search(Space(x=Range(0, 9)), Objective("loss"), 9)
    state = SearchSnapshot("tune-ab12", "tune", "experiment", "local", 0, {}, [], search=search)
    for number, curve in enumerate([*ended, running]):
        key = str(number)
        status = Status.RUNNING if curve is running else Status.SUCCEEDED
        state.apply(events.TrialAdded(key, number, {"x": key}))
        state.apply(events.TrialCurveChanged(key, "loss", 0, list(range(len(curve))), curve))
        state.apply(events.TrialChanged(key, status, curve[-1], "", None, None, {}, None))

    assert pruning.may_prune(state.trials[key], state) is may_prune
