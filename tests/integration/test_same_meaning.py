"""A cell leaves the notebook the same whether it runs bare or as a job."""

import os
import textwrap
import uuid

import pytest
from support import generated_cells
from support.files import write

JOB = "%%tfjob --framework none --as run\n"
SEEDS = range(int(os.environ.get("SAME_MEANING_SEEDS", 12)))


def new_module(text):
    """The name of a new local module. The kernel outlives a test, and so do its imports."""
    name = f"helper_{uuid.uuid4().hex[:8]}"
    write(f"{name}.py", text)
    return name


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_cells_leave_the_same_objects(notebook, seed):
    helpers = {line: new_module(generated_cells.helper_module()) for line in ("", JOB)}
    described = []
    for line, helper in helpers.items():
        setup, cells = generated_cells.draw(seed, helper)
        notebook.run("%reset -f\nimport importlib; importlib.invalidate_caches()")
        notebook.run(setup)
        for cell in cells:
            notebook.run(line + cell)
        notebook.run(generated_cells.DESCRIBE)
        described.append(notebook.value("described"))
    print(setup, *cells, sep="\n# ---\n")
    for bare, after_jobs in zip(*described, strict=True):
        assert after_jobs == bare


# Each has a set-up, a cell, an expression to evaluate afterwards, and the value of that.
CASES = {
    "overlapping views, and new views of an input": (
        "import numpy as np\nbase, grid = np.zeros(5), np.zeros((2, 2))\n"
        "left, right, fixed = base[:3], base[2:], np.broadcast_to(1, (2, 2))",
        "left += 1; total = float(right.sum()); column = grid[:, 1]\n"
        "is_writeable = fixed.flags.writeable",
        "base.tolist(), total, column.fill(4), grid.tolist(), is_writeable",
        ([1, 1, 1, 0, 0], 1, None, [[0, 4], [0, 4]], False),
    ),
    "memory maps": (
        "import numpy as np\nwhole = np.memmap('m.bin', 'i4', 'w+', shape=(2, 2))\n"
        "column, reader = whole[:, 1], np.memmap('m.bin', 'i4', 'r')",
        "column[:] = 7; column.flush()\n"
        "seen = np.fromfile('m.bin', 'i4').tolist(), reader.tolist()\n"
        "new = np.memmap('n.bin', 'i4', 'w+', shape=1)",
        "seen, new.fill(3), np.fromfile('n.bin', 'i4').tolist()",
        (([0, 7, 0, 7], [0, 7, 0, 7]), None, [3]),
    ),
    "the order of sets": (
        "import pickle\nlabels = set('abcdefghij'); order = list(labels)",
        "is_kept = list(labels) == order\nlabels.add('k')\n"
        "made = set('lmnopqrstu'); made_order = list(made)",
        "is_kept, type(labels) is set, 'k' in labels, list(made) == made_order, "
        "type(pickle.loads(pickle.dumps(made))) is set",
        (True,) * 5,
    ),
    "objects with hidden state, inside a container": (
        "import io, itertools, random, numpy as np\n"
        "held = [bytearray(), io.StringIO(), random.Random(1), np.ma.array([1])]\n"
        "held.append(itertools.count())\n"
        "data, text, rng, masked, ids = held",
        "data += b'x'; text.write('y'); rng.seed(2); masked[0] = np.ma.masked; next(ids)",
        "bytes(held[0]), held[1].getvalue(), held[2].random() == random.Random(2).random(), "
        "held[3].tolist(), next(held[4])",
        (b"x", "y", True, [None], 1),
    ),
    "standard decorators and descriptors": (
        """
        import dataclasses, enum, functools, typing, weakref
        Id = typing.NewType("Id", int)
        class Stored:
            def __set_name__(self, owner, name): self.values = weakref.WeakKeyDictionary()
            def __get__(self, instance, owner): return self.values.get(instance)
            def __set__(self, instance, value): self.values[instance] = value
        class Shape:
            size = Stored()
            @functools.cached_property
            def area(self) -> Id: return self.size ** 2
            @functools.singledispatchmethod
            def kind(self, value): return "other"
            @kind.register
            def _(self, value: int): return "int"
            class Slotted:
                __slots__ = ("__hidden",)
                def __init__(self): self.__hidden = 1
        class Planet(enum.Enum):
            EARTH = (1, 2)
            def __init__(self, mass, radius): self.radius = radius
        class Refused(Exception):
            def __init__(self, why, code): super().__init__(why); self.code = code
        @functools.singledispatch
        def show(value): return "other"
        shape, slotted, shows = Shape(), Shape.Slotted(), [show]
        shape.size = 3
        """,
        """
        got = shape.area, shape.kind(1), Planet.EARTH.radius, hasattr(slotted, "__dict__")
        name, error, shape.size = type(slotted).__qualname__, Refused("no", 5), 4
        show.register(int, lambda value: "int")
        """,
        "got, name, error.code, shape.size, shows[0](1)",
        ((9, "int", 2, False), "Shape.Slotted", 5, 4, "int"),
    ),
    "hooks of classes run once": (
        """
        defined = []
        class Meta(type):
            def __init__(cls, name, *rest, **options): defined.append(name)
        class Base(metaclass=Meta):
            gone = _count = 0
            def __init_subclass__(cls, key): defined.append(key)
        class First(Base, key=1): pass
        """,
        """
        class Second(Base, key=2): pass
        found = [cls.__name__ for cls in Base.__subclasses__()]
        Base._count += 1; Base.__len__ = lambda self: 5; del Base.gone
        """,
        "defined, found, Base._count, len(First()), hasattr(Base, 'gone')",
        (["Base", 1, "First", 2, "Second"], ["First", "Second"], 1, 5, False),
    ),
    "names that only a string mentions": (
        """
        import threading, pandas as pd
        frame, least, most, fold_1, sales = pd.DataFrame({"a": [1, 2, 3]}), 1, 3, 5, [7]
        condition, orders = "a < @most", threading.Lock()
        def large(): return len(frame.query("a > @least"))
        def sql(text): return __import__("__main__").__dict__[text.split()[3]]
        def fold(): return sql("select * from sales join orders")
        """,
        "got = large(), len(frame.query(condition)), fold(), globals()[f'fold_{1}']",
        "got",
        (2, 2, [7], 5),
    ),
    "unusual names, and names that the cell deletes unread": (
        "__private, error, temporary, untouched = 1, 'kept', 1, 2",
        """
        __private += 1; temporary = 5; del temporary
        try: 1 / 0
        except ZeroDivisionError as error: pass
        try: pass
        except ValueError as untouched: pass
        """,
        "__private, 'temporary' in dir(), 'error' in dir(), untouched",
        (2, False, False, 2),
    ),
    "objects that are changed and then removed from their container": (
        """
        import numpy as np
        class Holder: pass
        first, weights, log, inner = [1], np.zeros(2), {"n": 0}, Holder()
        queue, table, holder, elsewhere = [first], {"w": (weights,)}, Holder(), {"log": log}
        holder.log, holder.inner = log, inner; del log
        """,
        """
        queue[0].append(2); queue.pop()
        table["w"][0][1] = 5; table.clear()
        holder.log["n"] += 1; holder.log = None
        holder.inner.done = True; del holder.inner
        """,
        "first, queue, weights.tolist(), table, elsewhere, vars(inner), vars(holder)",
        ([1, 2], [], [0, 5], {}, {"log": {"n": 1}}, {"done": True}, {"log": None}),
    ),
    "an optional import": (
        "try:\n    import not_installed\n    has_it = True\n"
        "except ImportError:\n    has_it = False",
        "got = not_installed.version if has_it else 'without'",
        "got",
        "without",
    ),
}


@pytest.mark.parametrize(("setup", "cell", "check", "expected"), CASES.values(), ids=CASES)
def test_a_job_means_what_the_bare_cell_does(notebook, setup, cell, check, expected):
    notebook.run(setup)
    notebook.run(JOB + textwrap.dedent(cell))
    assert notebook.value(check) == expected
    assert notebook.value("[finding.message for finding in run.findings]") == []


def test_a_slice_travels_without_its_base(notebook, home):
    notebook.run(
        "import numpy as np\ntable = np.ones((500_000, 7)); x, y = table[:, 0], table[:, 1]"
    )
    notebook.run(JOB + "total = float(x.sum() + y.sum())")
    assert notebook.value("total") == 1e6
    assert [path for path in home.rglob("*") if path.stat().st_size == 500_000 * 7 * 8] == []
    notebook.run("run.delete()")


def test_what_cannot_be_the_same_is_said(notebook):
    notebook.run("""
        import functools, os, numpy as np
        mapped = np.memmap("gone.bin", "i4", "w+", shape=2); os.remove("gone.bin")
        scale, unordered_words = 2, ["a", "b"]
        @functools.cache
        def scaled(value): return value * scale
        vocabulary = list(set(unordered_words)); scaled(1)
    """)
    notebook.run(JOB + "mapped[:] = scaled(1); again = list(set(unordered_words)); os.chdir('.')")
    codes = notebook.value("sorted(finding.code for finding in run.findings)")
    assert codes == ["cache-left-behind", "file-not-mapped", "set-order", "stays-in-the-job"]
    assert notebook.value("mapped.tolist()") == [2, 2]


def test_two_workers_change_a_mapped_file_once(notebook):
    notebook.run(
        "import numpy as np; mapped = np.memmap('m.bin', 'i4', 'w+', shape=2); mapped += 3"
    )
    notebook.run("%%tfjob --framework none --workers 2 --as run\nmapped *= 2")
    assert notebook.value("np.fromfile('m.bin', 'i4').tolist()") == [6, 6]
    assert notebook.value("{finding.code for finding in run.findings}") == {"file-not-mapped"}


def test_names_in_strings_can_be_set(notebook):
    notebook.run("""
        import pandas as pd
        frame, label, least, offset = pd.DataFrame({"a": [1, 2, 3]}), "old", 0, 0
        def shifted(): return eval("offset + 1")
    """)
    notebook.run("""
        %%tfjob --framework none --set label=new --set least=2 --set offset=5
        lines = !echo {label}
        got = list(lines), len(frame.query("a > @least")), shifted()
    """)
    assert notebook.value("got") == (["new"], 1, 6)
    notebook.run("%%step ship --framework none\n!echo {label} > shipped.txt")
    notebook.run("%pipeline shipping --set label=piped")
    assert notebook.value("open('shipped.txt').read()") == "piped\n"
