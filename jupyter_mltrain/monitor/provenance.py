"""Opens the provenance of runs, and compares it."""

from __future__ import annotations

from ..records.provenance import Provenance
from ..runtime.events import Finding
from ..views import model
from ..views import provenance as views
from ..views.provenance import Differences
from .live import LiveRun


def of(run: LiveRun) -> Provenance:
    """Return what a run was made from, as far as that is known by now."""
    return Provenance(run.home, run.folder, run.record)


def view(run: LiveRun) -> model.ProvenanceView:
    return views.view(of(run))


def findings_for_a_clone(run: LiveRun) -> list[Finding]:
    """Return a finding that names the run's data files that have changed, if any have."""
    return views.data_changed(run.name, of(run))


def code_changes(first: LiveRun, second: LiveRun) -> list[str]:
    return views.code_changes(of(first).code, of(second).code, (first.name, second.name))


def differences(first: LiveRun, second: LiveRun) -> Differences:
    """Compare two runs. A part that one of them has no record of is left out, with a note."""
    one, other = of(first), of(second)
    first_view, second_view = first.view(), second.view()
    notes = [*_notes(first.name, one), *_notes(second.name, other)]
    packages = views.differing(one.packages, other.packages)
    have_reports = one.packages and other.packages
    return Differences(
        runs=(first.name, second.name),
        code=code_changes(first, second),
        commit=views.differing(_commit(one), _commit(other)),
        parameters=views.differing(first_view.parameters, second_view.parameters),
        options=views.differing(first_view.options, second_view.options),
        data=views.differing(one.data, other.data) if have_reports else {},
        # Whether a package is loaded at all also depends on what earlier runs have imported.
        packages={name: pair for name, pair in packages.items() if all(pair)},
        notes=notes,
    )


def _commit(provenance: Provenance) -> dict[str, str]:
    return {"commit": views.commit_text(provenance)} if provenance.commit else {}


def _notes(name: str, provenance: Provenance) -> list[str]:
    notes = [f"{name}: {gap}" for gap in provenance.gaps]
    if not provenance.code:
        notes.append(f"{name} has no record of its code.")
    if not provenance.packages:
        notes.append(f"{name} has no record of its data and its packages.")
    return notes
