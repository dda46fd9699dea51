"""A run's provenance for the browser, and what differs between two runs."""

from __future__ import annotations

import collections
import difflib
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass

from ..records.provenance import Provenance
from ..runtime.events import Finding
from ..runtime.reads.digests import BY_STAMP
from ..runtime.values.blobs import digest_of
from . import model, text, wording

_DIGEST_CHARACTERS = 12
_MOST_IN_A_FOLDER = 20  # more are shown as one row
_MOST_ROWS = 200
_MOST_NAMED = 5
_ABSENT = "-"

Pairs = dict[str, tuple[str | None, str | None]]


def view(provenance: Provenance) -> model.ProvenanceView:
    """Return what the details page and Compare show."""
    return model.ProvenanceView(
        code=provenance.code,
        commit=commit_text(provenance),
        packages=provenance.packages,
        data=_with_folders_summed_up(provenance.data),
        gaps=provenance.gaps,
    )


def commit_text(provenance: Provenance) -> str:
    return f"{provenance.commit} (dirty)" if provenance.is_dirty else provenance.commit or ""


def data_changed(name: str, provenance: Provenance) -> list[Finding]:
    """Return the finding for a clone whose data is no longer that of the run `name`, if so."""
    changes = list(dict.fromkeys(provenance.changed_data()))
    if not changes:
        return []
    named = "; ".join(changes[:_MOST_NAMED])
    if len(changes) > _MOST_NAMED:
        named += f"; and {len(changes) - _MOST_NAMED:,} more"
    message = f"The data is not what {name} has read: {named}."
    hint = f'To repeat that run, put its files back. `mlt.get("{name}").data` has their digests.'
    return [Finding("data-changed", message, hint)]


def code_changes(before: str, after: str, names: tuple[str, str]) -> list[str]:
    """Return the lines of a unified diff, or none if the code is the same or is not known."""
    if not (before and after):
        return []
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), *names, lineterm="")
    return list(lines)


def differing(first: Mapping[str, str], second: Mapping[str, str]) -> Pairs:
    """Return both values under each name where they differ. A missing one is None."""
    pairs = {name: (first.get(name), second.get(name)) for name in {**first, **second}}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


@dataclass
class Differences:
    """What differs between two runs."""

    runs: tuple[str, str]
    code: list[str]  # a unified diff
    commit: Pairs
    parameters: Pairs
    options: Pairs
    data: Pairs
    packages: Pairs  # of those that both have loaded
    notes: list[str]  # what could not be compared

    def as_text(self) -> str:
        """Return a table with the runs side by side, and then the diff of their code."""
        data: Pairs = {
            path: (_shortened(one), _shortened(other)) for path, (one, other) in self.data.items()
        }
        sections = {
            "Git": self.commit,
            "Parameters": self.parameters,
            "Options": self.options,
            "Data": data,
            "Packages": self.packages,
        }
        rows: list[tuple[str, ...]] = []
        for title, pairs in sections.items():
            if pairs:
                rows.append((title, "", ""))
            for name, pair in list(pairs.items())[:_MOST_ROWS]:
                cells = (_ABSENT if value is None else _printable(value) for value in pair)
                rows.append((f"  {_printable(name)}", *cells))
            if len(pairs) > _MOST_ROWS:
                rows.append((f"  and {len(pairs) - _MOST_ROWS:,} more, which `--json` has", "", ""))
        parts = [text.aligned([("", *self.runs), *rows])] if rows else []
        if self.code:
            parts.append(["Code", *map(_printable, self.code)])
        if not parts:
            parts.append([f"{self.runs[0]} and {self.runs[1]} do not differ in what is recorded."])
        if self.notes:
            parts.append(self.notes)
        return "\n\n".join("\n".join(lines) for lines in parts)


def _printable(value: str) -> str:
    """Return text with its control characters escaped, as a terminal would obey them."""
    return "".join(
        each if each.isprintable() or each == "\t" else ascii(each)[1:-1] for each in value
    )


def _shortened(digest: str | None) -> str:
    if digest is None:
        return _ABSENT
    prefix = BY_STAMP if digest.startswith(BY_STAMP) else ""
    return digest[: len(prefix) + _DIGEST_CHARACTERS]


def _with_folders_summed_up(data: dict[str, str]) -> dict[str, str]:
    """Return short digests, with one row for each folder that has many of the files."""
    counts = collections.Counter(map(posixpath.dirname, data))
    row_of = {
        path: posixpath.dirname(path)
        if counts[posixpath.dirname(path)] > _MOST_IN_A_FOLDER
        else path
        for path in data
    }
    while len(rows := set(row_of.values())) > _MOST_ROWS:
        depth = max(row.count("/") for row in rows)
        parents = {row: posixpath.dirname(row) for row in rows if row.count("/") == depth}
        row_of = {path: parents.get(row, row) for path, row in row_of.items()}
    files_in = collections.defaultdict(list)
    for path, row in row_of.items():
        files_in[row].append(path)
    summed_up = {}
    for row, paths in sorted(files_in.items()):
        if paths == [row]:
            summed_up[row] = _shortened(data[row])
        else:
            contents = ascii([(path.removeprefix(row), data[path]) for path in paths])
            digest = digest_of(contents.encode())[:_DIGEST_CHARACTERS]
            summed_up[f"{row.rstrip('/')}/"] = f"{digest} ({wording.counted(len(paths), 'file')})"
    return summed_up
