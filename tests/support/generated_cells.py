"""Random set-up and cells over a few variables, and a description of all that they leave behind."""

import random
import textwrap

_HELPER = """
rate = 1
log = []
class Config:
    depth = 1
def bump():
    global rate
    rate += 1
"""

_FIRST_LINES = """
import collections, dataclasses, functools, random, types, numpy as np, pandas as pd
import {helper} as helper
MISSING = object()
class Counter:
    total = 0
    seen = []
    def value(self): return 0
    @functools.cached_property
    def once(self): return [Counter.total]
@dataclasses.dataclass
class Box:
    item: object
def tally(kept=[]):
    tally.calls += 1
    kept.append(tally.calls)
    return kept
tally.calls = 0
def make_step():
    n = 0
    def step():
        nonlocal n
        n += 1
        return n
    return step
step, rng, counter, notes = make_step(), random.Random(0), Counter(), []
array0, array1 = np.arange(12.0), np.arange(12.0).reshape(3, 4)
array2 = array0[2:8]
list0, list1, list2 = [0], [1], [2]
frame0 = pd.DataFrame({{"x": [1.0, 2.0, 3.0]}})
frame1, frame2 = frame0, frame0[["x"]]
set0 = set("one two three four five six seven".split())
set1, set2 = set0, frozenset(set0)
holder0, holder1, holder2 = {{}}, {{}}, {{}}
first_order = list(set0), list(set2)
"""

# `{a}` and `{b}` are 0, 1 or 2, `{n}` is a small number, and `{any}` is a variable.
_STATEMENTS = (
    "array{a} += {n}",
    "array{a} *= 2",
    "array{a}[-1] = {n}",
    "array{a} = array{b}[::-1]",
    "array{a} = array{b}[::2]",
    "array{a} = array{b}[len(array{b}) // 3 :]",
    "array{a} = array{b}.T",
    "array{a} = array{b} + {n}",
    "notes.append(float(array{a}.sum()))",
    "list{a}.append({n})",
    "list{a}.append({any})",
    "list{a} = list{b}",
    "list{a} = [*list{b}]",
    "list{a}.append(MISSING)",
    "frame{a}.loc[0, 'x'] = {n}",
    "frame{a}['c{n}'] = frame{a}.x * 2",
    "frame{a} = frame{b}",
    "frame{a} = frame{b}.copy(deep=False)",
    "notes.append(float(frame{a}.x.sum()))",
    "notes.append(list(set{a}) in first_order)",
    "holder{a}['k{b}'] = {any}",
    "holder{a}['box'] = Box({any})",
    "holder{a}['pair'] = ({any}, types.SimpleNamespace(part={any}))",
    "holder{a}.pop('k{b}', None)",
    "holder{a} = holder{b}",
    "for each in holder{a}.values():\n    if isinstance(each, np.ndarray): each += {n}",
    "for each in holder{a}.values():\n    if isinstance(each, pd.DataFrame): each['y'] = {n}",
    "Counter.total += {n}",
    "Counter.seen.append({any})",
    "list{a} = Counter.seen",
    "Counter.value = lambda self: {n}",
    "notes.append((counter.value(), counter.once))",
    "list{a} = tally()",
    "notes.append((step(), rng.random()))",
    "helper.rate = {n}",
    "helper.bump()",
    "helper.log.append({n})",
    "helper.Config.depth += {n}",
    "list{a} = helper.log",
    "notes.append((helper.rate, len(helper.log), helper.Config.depth))",
    "spare = {n}",
    "spare = 0\ndel spare",
)
_KINDS = ("array", "list", "frame", "set", "holder")
_VARIABLES = [f"{kind}{number}" for kind in _KINDS for number in range(3)]

# Shows each object once, so that two descriptions are equal only if the same objects are shared.
# The writes at its end show which arrays share memory, and that no frames do.
DESCRIBE = f"""
def describe(value, seen):
    if isinstance(value, (int, float, str, type(None))):
        return value
    if isinstance(value, tuple):
        return [describe(each, seen) for each in value]
    if isinstance(value, frozenset):
        return list(value) in first_order
    if id(value) in seen:
        return f"object {{seen[id(value)][0]}}"
    seen[id(value)] = len(seen), value
    if isinstance(value, (np.ndarray, pd.DataFrame)):
        return np.asarray(value).tolist()
    if isinstance(value, set):
        return list(value) in first_order
    if isinstance(value, list):
        return [describe(each, seen) for each in value]
    parts = value if isinstance(value, dict) else getattr(value, "__dict__", {{}})
    return type(value).__name__, {{name: describe(each, seen) for name, each in parts.items()}}
def everything():
    return describe((
        MISSING, {", ".join(_VARIABLES)}, notes, counter, counter.value(), Counter.total,
        Counter.seen, tally.calls, tally.__defaults__, step(), rng.random(), helper.rate,
        helper.log, helper.Config.depth, globals().get("spare"),
    ), {{}})
described = [everything()]
array0 += 100; array1 += 1000; array2 += 10000; frame0.loc[1, "x"] = -1
described.append(everything())
"""


def helper_module():
    return textwrap.dedent(_HELPER)


def draw(seed, helper):
    """A set-up that imports the module `helper`, and two cells to follow it."""
    rng = random.Random(seed)

    def statements(count):
        return "\n".join(
            rng.choice(_STATEMENTS).format(
                a=rng.randrange(3),
                b=rng.randrange(3),
                n=rng.randrange(1, 9),
                any=rng.choice(_VARIABLES),
            )
            for _ in range(count)
        )

    return _FIRST_LINES.format(helper=helper) + statements(14), [statements(9), statements(9)]
