"""Works out the order of declared steps, and what each takes from the others."""

from __future__ import annotations

import ast
import copy
import dataclasses
from dataclasses import dataclass
from typing import Any

from ..capture import sources
from ..capture.branches import find_needs
from ..capture.bundling import StepContext
from ..capture.checks import PROVIDED
from ..capture.graph import connect
from ..capture.interface import Interface, interface_of
from ..config.options import OPTIONS, Scope, read_options
from ..config.pipeline import MOST_STEPS, known_step
from ..errors import Error
from ..runtime import frameworks
from ..runtime.assignments import names_in
from ..runtime.frameworks.planning import Clues
from . import conditions, loops
from .declarations import StepDeclaration
from .notebook_results import NotebookResults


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

    @property
    def is_search(self) -> bool:
        """Whether it is a search. `--parallel` alone only limits its items."""
        names = self.options.keys() - {"parallel"}
        return any(OPTIONS[name].scope is Scope.SEARCH for name in names)

    @property
    def has_items_in_turn(self) -> bool:
        """Whether its items run one after another, each with what the one before has changed."""
        is_one_at_a_time = self.options.get("parallel") == 1 and not self.is_search
        return bool(self.item and (self.work.interface.carries or is_one_at_a_time))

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
        self._in_notebook: set[str] = set()
        for namespace in namespaces:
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
        self.needs = find_needs(self.graph, declared_after, _variables_of_conditions(steps))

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

    def carries(self, title: str) -> list[str]:
        """Return the names that each of a step's items may change for the next."""
        step = self.steps[title]
        interface = step.work.interface
        if not step.has_items_in_turn or step.options.get("out"):
            return sorted(interface.carries)
        return sorted({*interface.carries, *self._inputs_left_alone(title), *self._mates[title]})

    def unchangeable(self, title: str) -> list[str]:
        """Return the inputs whose change by one of a step's items would be lost."""
        step = self.steps[title]
        if not step.item:
            return []
        names = set() if step.has_items_in_turn else self._inputs_left_alone(title)
        _, items = step.options["for_each"]
        if step.item not in step.work.interface.assigns and loops.are_items_shared(items):
            names.add(step.item)
        return sorted(names)

    def _inputs_left_alone(self, title: str) -> set[str]:
        """Return the names that a step reads, and that it does not change, going by its text."""
        work = self.steps[title].work
        interface = work.interface
        defined = interface.imports.keys() | interface.definitions.keys()
        return self._read_by(title, work) - interface.assigns - interface.consults - defined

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
        if step.item:
            changes = changes & step.work.interface.carries
        if not changes:
            return []
        names: set[str] = set()
        for ancestor in self.graph.ancestors[title]:
            assigns = self.steps[ancestor].work.interface.assigns
            if assigns & changes:
                names |= assigns
        gathered = step.work.interface.assigns if step.item else set()
        return sorted(names - self.reads[title] - gathered - step.varied)

    def _find_possible_writers(self) -> dict[str, list[str]]:
        """Return for each name the steps that may leave a value for it, the latest first."""
        writers: dict[str, list[str]] = {}
        for title, step in reversed(self.steps.items()):
            names = set(step.work.interface.assigns)
            if not step.options.get("out"):
                # It may turn out to change or delete what it is given.
                given = [*self.reads[title], *self._mates[title], *step.work.interface.deletes]
                names.update(self.carries(title) if step.item else given)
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
        raise Error(
            "too-large", message, "One step with `--for-each` can replace many similar ones."
        )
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
            seen[id(namespace)] = NotebookResults(namespace).namespace_without()
        program = copy.deepcopy(declaration.code.program)
        code = dataclasses.replace(declaration.code, program=program, seen=seen[id(namespace)])
        options = read_options(declaration.given)
        work = Part(code, declaration.interface(code))
        if "for_each" in options:
            item, items = options["for_each"]
            loops.check_item_is_kept(declaration.name, item, items, work.interface)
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


def _variables_of_conditions(steps: dict[str, ConnectedStep]) -> dict[str, set[str]]:
    """Return the variables that each `--when` tests, by the title of its step."""
    return {
        title: names_in(ast.parse(step.options["when"]), ast.Load) - PROVIDED
        for title, step in steps.items()
        if "when" in step.options
    }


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
