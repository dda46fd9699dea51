"""Random notebooks of steps, each with the plain Python that it has to agree with."""

import itertools
from dataclasses import dataclass, replace

VARIABLES = ("a", "b", "log", "gone")


@dataclass(frozen=True)
class Part:
    """One step, or the three of an either/or."""

    cells: tuple
    plain: str
    is_commented: bool = False


class RandomNotebook:
    def __init__(self, random):
        self._random = random
        self._numbers = itertools.count()
        self._start = 1
        self._deleted = []
        self.parts = [self._new_part() for _ in range(3)]

    def cells(self):
        """Those above `%pipeline`."""
        cells = [f"%load_ext jupyter_mltrain\n{self._set_up()}"]
        for part in self.parts:
            for cell in part.cells:
                cells.append("# " + cell.replace("\n", "\n# ") if part.is_commented else cell)
        return cells

    def expected(self):
        namespace = {}
        exec(self._set_up(), namespace)
        for part in self.parts:
            if not part.is_commented:
                exec(part.plain, namespace)
        return {name: namespace.get(name) for name in VARIABLES}

    def edit(self):
        """Make one change, and return its name. The first part always stays a step."""
        random, parts = self._random, self.parts
        position = random.randrange(1, len(parts)) if len(parts) > 1 else None
        edits = ["insert", "value"] + ["undo"] * bool(self._deleted)
        if position:
            edits += ["move", "move", "delete", "comment", "change"]
        edit = random.choice(edits)
        if edit == "insert":
            parts.insert(random.randrange(1, len(parts) + 1), self._new_part())
        elif edit == "value":
            self._start += 1
        elif edit == "undo":
            parts.insert(*self._deleted.pop())
        elif edit == "move" and not parts[position].is_commented:
            parts.insert(random.randrange(position), parts.pop(position))
        elif edit == "delete":
            self._deleted.append((position, parts.pop(position)))
        elif edit == "change":
            cells = tuple(cell.replace("1009", "1013") for cell in parts[position].cells)
            plain = parts[position].plain.replace("1009", "1013")
            parts[position] = replace(parts[position], cells=cells, plain=plain)
        else:
            parts[position] = replace(
                parts[position], is_commented=not parts[position].is_commented
            )
        return edit

    def _set_up(self):
        return f"a, b, log, gone = {self._start}, 2, [], 'here'"

    def _new_part(self):
        n = next(self._numbers)
        x, y = self._random.sample(["a", "b"], 2)
        kind = self._random.choice(["update", "update", "append", "loop", "either", "delete"])
        if kind == "loop":
            body = f"log.append({x} + n)\n{y} += n + {n}"
            plain = "for n in range(2):\n    " + body.replace("\n", "\n    ")
            return Part((f"%%step s{n} --for-each n=range(2)\n{body}",), plain)
        if kind == "either":
            odd, even, join = f"w{n} = 3", f"w{n} = {y}", f"{x} = ({x} * 5 + w{n}) % 1009"
            cells = (
                f'%%step odd{n} --when "{x} % 2"\n{odd}',
                f'%%step even{n} --when "not {x} % 2"\n{even}',
                f"%%step s{n}\n{join}",
            )
            return Part(cells, f"if {x} % 2: {odd}\nelse: {even}\n{join}")
        body = {
            "update": f"{x} = ({x} * {n + 2} + {y}) % 1009",
            "append": f"log.append({x} % 1009)",
            "delete": "try:\n    del gone\nexcept NameError:\n    log.append('was gone')",
        }[kind]
        return Part((f"%%step s{n}\n{body}",), body)
