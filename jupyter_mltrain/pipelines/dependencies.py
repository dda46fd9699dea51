"""From declared steps to their order, and to what each takes from the others."""

from __future__ import annotations

import ast
import copy
import dataclasses
from dataclasses import dataclass
from typing import Any

from ..capture import sources
from ..capture.bundling import PROVIDED, StepContext
from ..capture.graph import connect
from ..capture.interface import Interface, interface_of, seeds_in
from ..config.options import read_options
from ..config.parsers import Text
from ..config.pipeline import MOST_STEPS, known_step
from ..errors import Error
from ..runtime import frameworks
from ..runtime.execution import condition
from ..runtime.frameworks import Framework
from .declarations import Declared, StepDeclaration, cells_run

_GIVEN_ITEMS = "_mltrain_given"


@dataclass
class Part:
    """The code of a step, or of its gate."""

    code: sources.Code
    interface: Interface


@dataclass
class ConnectedStep:
    declaration: StepDeclaration
    options: dict[str, Any]  # its own, parsed
    work: Part
    gate: Part | None = None

    @property
    def item(self) -> str | None:
        return str(self.options["for_each"][0]) if "for_each" in self.options else None

    def whole(self) -> Interface:
        own, asked = self.work.interface, self.gate.interface if self.gate else Interface()
        reads, required = own.reads | asked.reads, own.required | asked.required
        return dataclasses.replace(own, reads=reads, required=required)


class Dependencies:
    def __init__(self, declarations: list[StepDeclaration], until: list[str]) -> None:
        _check_count(declarations)
        seen: dict[int, dict[str, Any]] = {}
        steps: dict[str, ConnectedStep] = {}
        for step in declarations:
            namespace = step.code.namespace
            if id(namespace) not in seen:
                seen[id(namespace)] = Declared.of(namespace).without_results(namespace)
            code = dataclasses.replace(
                step.code, program=copy.deepcopy(step.code.program), seen=seen[id(namespace)]
            )
            steps[step.name] = ConnectedStep(
                step, read_options(step.given), Part(code, step.interface(code))
            )
        self.seeds = {
            k: v for values in seen.values() for k, v in seeds_in(cells_run(), values).items()
        }
        self._known = {name for values in seen.values() for name in values}
        self._known |= {name for step in declarations for name in step.code.local_values}
        assigned = {name for step in steps.values() for name in step.work.interface.assigns}
        for own in steps.values():
            own.gate = _gate(own, self._known | assigned | PROVIDED)
        self._through_functions = _reads_through_functions(steps)
        wholes = {title: own.whole() for title, own in steps.items()}
        for title, names in self._through_functions.items():
            wholes[title].reads |= names - {
                steps[title].item,
                *steps[title].options.get("param", ()),
            }
        told = {title: own.options.get("after", []) for title, own in steps.items()}
        self.graph = connect(wholes, told, self._known)
        last = [known_step(title, steps, "`--until`") for title in until] or list(steps)
        wanted = {*last, *(other for title in last for other in self.graph.ancestors[title])}
        self.steps = {title: steps[title] for title in self.graph.order() if title in wanted}
        self.reads = {title: wholes[title].reads for title in self.steps}
        self._users: dict[str, list[str]] = {}  # by name, the latest first
        self._mates = {title: self._mates_of(title) for title in self.steps}
        for title, own in reversed(self.steps.items()):
            # Any step may turn out to change what it reads.
            read = (
                ()
                if own.item or own.options.get("out")
                else {*self.reads[title], *self._mates[title]}
            )
            for name in {*own.work.interface.assigns, *read}:
                self._users.setdefault(name, []).append(title)
        words = {word for own in self.steps.values() for word in own.work.interface.words}
        self._framework = frameworks.detect(words)

    def sources(self, title: str, part: Part) -> dict[str, list[str]]:
        """For each name that it is given, the earlier steps that may have it, the latest first."""
        before, found = self.graph.ancestors[title], {}
        for name in (*sorted(self._read_by(title, part)), *self.mates(title, part)):
            if earlier := [step for step in self._users.get(name, ()) if step in before]:
                found[name] = earlier
        return found

    def mates(self, title: str, part: Part) -> list[str]:
        """What it does not read, but may share an object with something that it changes."""
        return self._mates[title] if part is self.steps[title].work else []

    def imports(self, title: str, part: Part) -> list[str]:
        """What earlier steps have imported under the names that it reads, as in `import a.b`."""
        theirs = (self.steps[step].work.interface.imports for step in self.graph.ancestors[title])
        reads = self._read_by(title, part)
        return sorted({what for own in theirs for name, what in own.items() if name in reads})

    def _mates_of(self, title: str) -> list[str]:
        changes = set() if self.steps[title].item else self.steps[title].work.interface.changes
        theirs = (
            self.steps[s].work.interface.assigns for s in self.graph.ancestors[title] if changes
        )
        return sorted({n for own in theirs if own & changes for n in own} - self.reads[title])

    def step_context(
        self, title: str, part: Part, framework_of: dict[str, Framework]
    ) -> StepContext:
        """Say what the pipeline means for a capture. `framework_of` covers the earlier steps."""
        own, step_context = self.steps[title], StepContext(image_for=self._framework)
        for name, earlier in self.sources(title, part).items():
            for step in earlier if name not in self.mates(title, part) else ():
                theirs = self.steps[step].work.interface
                if name in theirs.assigns and not (name in theirs.imports and name in self._known):
                    step_context.fed.add(name)
                    step_context.replaced |= {name} & theirs.surely
                    if part is own.work and not framework_of[step].is_plain_python:
                        # Its values may be of any library of its stack, and the top implies all.
                        step_context.words.add(frameworks.stack(framework_of[step])[-1].module)
        if part is own.work:
            step_context.also_reads = self._through_functions[title]
            later = (s for s in self.steps if title in self.graph.ancestors[s])
            step_context.read_later = part.interface.assigns & {
                n for s in later for n in self.reads[s]
            }
            step_context.fed |= {own.item} if own.item else set()
            step_context.replaced |= {own.item} if own.item else set()
        return step_context

    def _read_by(self, title: str, part: Part) -> set[str]:
        own = self.steps[title]
        if part is not own.work:
            return part.interface.reads
        varied = {own.item, *own.options.get("param", ())}
        return part.interface.reads | {n for n in self._through_functions[title] if n not in varied}


def _check_count(declarations: list[StepDeclaration]) -> None:
    titles = [step.name for step in declarations]
    if not titles:
        hint = "Put `%%step NAME` on top of some cells and run those first, or pass `mlt.step`s."
        raise Error("no-code", "The pipeline has no steps.", hint)
    if len(titles) > MOST_STEPS:
        message = f"The pipeline has {len(titles):,} steps, and at most {MOST_STEPS:,} are allowed."
        raise Error("too-large", message, "One step with `--for-each` can stand for many.")
    for title in (title for title in set(titles) if titles.count(title) > 1):
        raise Error(
            "bad-option", f"Two steps are called `{title}`.", "Give each a name of its own."
        )


def _gate(step: ConnectedStep, defined: set[str]) -> Part | None:
    if not step.options.keys() & {"when", "for_each"}:
        return None
    _, items = step.options.get("for_each", (None, Text("()")))
    if isinstance(items, Text) and _are_bare_words(items, defined):
        items = [word.strip() for word in items.split(",")]
    work, is_text = step.work.code, isinstance(items, Text)
    source = (
        f"{condition.HOLDS} = bool(({step.options.get('when', True)}\n))\n"
        f"{condition.ITEMS} = ({items if is_text else _GIVEN_ITEMS}\n) if {condition.HOLDS} else ()"
    )
    given = {**work.local_values, **({} if is_text else {_GIVEN_ITEMS: items})}
    label = "Its `--when` or `--for-each`"
    code = sources.from_cell(source, work.namespace, local_values=given, label=label)
    code.seen, code.program.gate_of = work.seen, step.item or ""
    code.program.interactive = work.program.interactive  # so that they share a warm server
    return Part(code, interface_of(code))


def _are_bare_words(written: str, defined: set[str]) -> bool:
    """As in `optimizer=adam,sgd`."""
    tree = ast.parse(written, mode="eval").body
    parts = tree.elts if isinstance(tree, ast.Tuple) and written[0] != "(" else []
    return bool(parts) and all(isinstance(p, ast.Name) and p.id not in defined for p in parts)


def _reads_through_functions(steps: dict[str, ConnectedStep]) -> dict[str, set[str]]:
    """A function that one step defines looks its globals up in the step that calls it."""
    defined: dict[str, set[str]] = {}
    for own in steps.values():
        for name, reads in own.work.interface.definitions.items():
            defined.setdefault(name, set()).update(
                reads - own.work.interface.imports.keys() - PROVIDED
            )
    found = {}
    for title, own in steps.items():
        names, pending = set[str](), list(own.work.interface.reads)
        while pending:
            new = defined.get(pending.pop(), set()) - names
            names |= new
            pending += new
        found[title] = names - (own.work.interface.surely - set(own.options.get("param", ())))
    return found
