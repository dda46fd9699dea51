"""Works out the order of declared steps, and what each takes from the others."""

from __future__ import annotations

import copy
import dataclasses
from dataclasses import dataclass
from typing import Any

from ..capture import sources
from ..capture.bundling import StepContext
from ..capture.checks import PROVIDED
from ..capture.graph import connect
from ..capture.history import cells_run
from ..capture.interface import Interface, interface_of, seeds_in
from ..config.options import read_options
from ..config.pipeline import MOST_STEPS, known_step
from ..errors import Error
from ..runtime import frameworks
from ..runtime.frameworks.planning import Clues
from . import conditions
from .declarations import Declared, StepDeclaration


@dataclass
class Part:
    """The code of a step or of its condition, with what it reads and assigns."""

    code: sources.Code
    interface: Interface


@dataclass
class ConnectedStep:
    """A declared step as one pipeline has it."""

    declaration: StepDeclaration
    options: dict[str, Any]  # its own, parsed
    work: Part
    condition: Part | None = None

    @property
    def item(self) -> str | None:
        """The variable of its `--for-each`."""
        return str(self.options["for_each"][0]) if "for_each" in self.options else None

    @property
    def varied(self) -> set[str]:
        """The names that its `--for-each` or its search sets."""
        names = set(self.options.get("param", ()))
        if self.item:
            names.add(self.item)
        return names

    def interface_with_condition(self) -> Interface:
        """Return a copy of the step's interface, with what its condition reads."""
        work = self.work.interface
        condition = self.condition.interface if self.condition else Interface()
        return dataclasses.replace(
            work, reads=work.reads | condition.reads, required=work.required | condition.required
        )


class Dependencies:
    """The steps that one pipeline runs, in order, and the values that pass between them.

    Steps are named by their titles.
    """

    def __init__(self, declarations: list[StepDeclaration], until: list[str]) -> None:
        """With `until`, only those steps and all that they wait for are kept."""
        _check_titles(declarations)
        steps, namespaces = _read_steps(declarations)
        self.seeds: dict[str, Any] = {}  # the notebook's calls that seed a generator
        self._in_notebook: set[str] = set()
        for namespace in namespaces:
            self.seeds.update(seeds_in(cells_run(), namespace))
            self._in_notebook.update(namespace)
        for declaration in declarations:
            self._in_notebook.update(declaration.code.local_values)
        _add_conditions(steps, self._in_notebook)

        self._read_by_functions = _reads_through_functions(steps)
        interfaces = {title: step.interface_with_condition() for title, step in steps.items()}
        for title, step in steps.items():
            interfaces[title].reads |= self._read_by_functions[title] - step.varied
        declared_after = {title: step.options.get("after", []) for title, step in steps.items()}
        self.graph = connect(interfaces, declared_after, self._in_notebook)

        last = [known_step(title, steps, "`--until`") for title in until] or list(steps)
        wanted = set(last).union(*(self.graph.ancestors[title] for title in last))
        self.steps = {title: steps[title] for title in self.graph.order() if title in wanted}
        self.reads = {title: interfaces[title].reads for title in self.steps}
        self._mates = {title: self._find_mates(title) for title in self.steps}
        self._possible_writers = self._find_possible_writers()
        words = {word for step in self.steps.values() for word in step.work.interface.words}
        self._framework = frameworks.detect(Clues(words), words)

    def sources(self, title: str, part: Part) -> dict[str, list[str]]:
        """Return for each name that a part is given the steps that may have it, latest first."""
        ancestors = self.graph.ancestors[title]
        found = {}
        for name in sorted(self._read_by(title, part)) + self.mates(title, part):
            earlier = [step for step in self._possible_writers.get(name, ()) if step in ancestors]
            if earlier:
                found[name] = earlier
        return found

    def mates(self, title: str, part: Part) -> list[str]:
        """Return the names that a part does not read, but that may share an object it changes."""
        return self._mates[title] if part is self.steps[title].work else []

    def imports(self, title: str, part: Part) -> list[str]:
        """Return what earlier steps import under the names that a part reads, as `import a.b`."""
        reads = self._read_by(title, part)
        modules = set()
        for ancestor in self.graph.ancestors[title]:
            for name, module in self.steps[ancestor].work.interface.imports.items():
                if name in reads:
                    modules.add(module)
        return sorted(modules)

    def step_context(self, title: str, part: Part, modules_of: dict[str, set[str]]) -> StepContext:
        """Say what the pipeline means for a capture, given the libraries of the earlier steps."""
        step = self.steps[title]
        is_work = part is step.work
        context = StepContext(image_for=self._framework)
        mates = self.mates(title, part)
        for name, earlier in self.sources(title, part).items():
            if name in mates:
                continue
            for source in earlier:
                interface = self.steps[source].work.interface
                is_imported_again = name in interface.imports and name in self._in_notebook
                if name not in interface.assigns or is_imported_again:
                    continue
                context.fed.add(name)
                if name in interface.surely:
                    context.replaced.add(name)
                if is_work:
                    context.framework_modules |= modules_of[source]
        if is_work:
            context.also_reads = self._read_by_functions[title]
            context.read_later = part.interface.assigns & self._read_after(title)
            if step.item:
                context.fed.add(step.item)
                context.replaced.add(step.item)
        return context

    def _find_mates(self, title: str) -> list[str]:
        """Return the names that earlier steps assign together with one that this step changes."""
        step = self.steps[title]
        changes = step.work.interface.changes
        if step.item or not changes:
            return []
        names: set[str] = set()
        for ancestor in self.graph.ancestors[title]:
            assigns = self.steps[ancestor].work.interface.assigns
            if assigns & changes:
                names |= assigns
        return sorted(names - self.reads[title])

    def _find_possible_writers(self) -> dict[str, list[str]]:
        """Return for each name the steps that may leave a value for it, the latest first."""
        writers: dict[str, list[str]] = {}
        for title, step in reversed(self.steps.items()):
            names = set(step.work.interface.assigns)
            if not step.item and not step.options.get("out"):
                # It may turn out to change what it is given.
                names.update(self.reads[title], self._mates[title])
            for name in names:
                writers.setdefault(name, []).append(title)
        return writers

    def _read_by(self, title: str, part: Part) -> set[str]:
        """Return the names that a part reads, itself or through the functions of other steps."""
        step = self.steps[title]
        if part is not step.work:
            return part.interface.reads
        return part.interface.reads | (self._read_by_functions[title] - step.varied)

    def _read_after(self, title: str) -> set[str]:
        """Return the names that are read by the steps that wait for this one."""
        later = [other for other in self.steps if title in self.graph.ancestors[other]]
        return {name for other in later for name in self.reads[other]}


def _check_titles(declarations: list[StepDeclaration]) -> None:
    """Refuse a pipeline with no steps, with too many, or with two of one name."""
    titles = [step.name for step in declarations]
    if not titles:
        hint = "Put `%%step NAME` on top of some cells and run those first, or pass `mlt.step`s."
        raise Error("no-code", "The pipeline has no steps.", hint)
    if len(titles) > MOST_STEPS:
        message = f"The pipeline has {len(titles):,} steps, and at most {MOST_STEPS:,} are allowed."
        raise Error("too-large", message, "One step with `--for-each` can stand for many.")
    repeated = [title for title in titles if titles.count(title) > 1]
    if repeated:
        message = f"Two steps are called `{repeated[0]}`."
        raise Error("bad-option", message, "Give each a name of its own.")


def _read_steps(
    declarations: list[StepDeclaration],
) -> tuple[dict[str, ConnectedStep], list[dict[str, Any]]]:
    """Return the steps by title, and the namespaces that they see, without earlier results."""
    steps = {}
    seen: dict[int, dict[str, Any]] = {}  # by the id of the namespace that it is made from
    for declaration in declarations:
        namespace = declaration.code.namespace
        if id(namespace) not in seen:
            seen[id(namespace)] = Declared.of(namespace).without_results(namespace)
        program = copy.deepcopy(declaration.code.program)
        code = dataclasses.replace(declaration.code, program=program, seen=seen[id(namespace)])
        options = read_options(declaration.given)
        work = Part(code, declaration.interface(code))
        steps[declaration.name] = ConnectedStep(declaration, options, work)
    return steps, list(seen.values())


def _add_conditions(steps: dict[str, ConnectedStep], in_notebook: set[str]) -> None:
    """Give each step with `--when` or `--for-each` its condition."""
    assigned = {name for step in steps.values() for name in step.work.interface.assigns}
    defined = in_notebook | assigned | PROVIDED
    for step in steps.values():
        code = conditions.code_of(step.work.code, step.options, defined)
        if code:
            step.condition = Part(code, interface_of(code))


def _reads_through_functions(steps: dict[str, ConnectedStep]) -> dict[str, set[str]]:
    """Return for each step the names that it reads by calling functions that steps define.

    Such a function looks its globals up in the step that calls it.
    """
    globals_of: dict[str, set[str]] = {}  # by the name of a function
    for step in steps.values():
        interface = step.work.interface
        for function, reads in interface.definitions.items():
            needed = reads - interface.imports.keys() - PROVIDED
            globals_of.setdefault(function, set()).update(needed)
    found = {}
    for title, step in steps.items():
        names: set[str] = set()
        pending = list(step.work.interface.reads)
        while pending:
            new_names = globals_of.get(pending.pop(), set()) - names
            names |= new_names
            pending += new_names
        assigned_by_code = step.work.interface.surely - set(step.options.get("param", ()))
        found[title] = names - assigned_by_code
    return found
