"""Writes a spec file again with its repairs and fixes, keeping its comments where it can."""

from __future__ import annotations

import copy
import dataclasses
import io
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from ..errors import Error
from . import parsing, pasted
from .document import Edit
from .loading import SpecFile

_LARGEST_WITH_COMMENTS = 1 << 20  # ruamel takes seconds for each megabyte
_COMMENTS_LOST = "# Its comments could not be kept.\n"
# In these two, the second group is how much further the inner line is indented.
_NESTED_FIELD = re.compile(r"^( *)[^\s#-].*: *\n\1( +)[^\s#-]", re.MULTILINE)
_NESTED_ITEM = re.compile(r"^( *)[^\s#-].*: *\n\1( *)- ", re.MULTILINE)
_HEADER = re.compile(r"(?:(?:#.*)?\n)*---[ \t]*\n")  # comments up to a first `---`


def fixed(file: SpecFile) -> str:
    """Return the file's text with every repair and fix applied."""
    expected = copy.deepcopy(file.originals)
    applied = []
    for edit in _edits_of(file):
        if try_apply(edit, expected):
            applied.append(edit)
    if not applied:
        return file.text.strip("\n") + "\n"
    expected = _plain(expected)
    if pasted.is_json(file.text) and len(expected) == 1:
        return json.dumps(expected[0], indent=2, ensure_ascii=False) + "\n"
    if len(file.text) < _LARGEST_WITH_COMMENTS:
        text = _edit_keeping_comments(file.text, applied)
        # The result is read back, because an edit within an anchor reaches its aliases too.
        if text and _reads_as(text) == expected:
            return text
    return _COMMENTS_LOST + as_yaml(expected)


def as_yaml(documents: list[Any]) -> str:
    """Return the documents as YAML that Kubernetes reads back as the same values."""
    return str(
        yaml.dump_all(_plain(documents), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    )


def _plain(data: Any) -> Any:
    """Copy data into plain dicts and lists that share no parts, which YAML would make aliases."""
    return json.loads(json.dumps(data))


def _needs_quotes(text: str) -> bool:
    """Tell whether `kubectl` would read a text as another type. To it, `y` and `n` are booleans."""
    return text.lower() in ("y", "n") or parsing.value_of(text) != text


class _Dumper(yaml.SafeDumper):
    """Quotes the text that Kubernetes would read as another type, such as `1e-3`."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = '"' if _needs_quotes(data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def _edits_of(file: SpecFile) -> Iterator[Edit]:
    """Yield each spec's repairs and then its fixes, with paths that start at the whole file."""
    for spec in file.specs:
        fixes = [edit for finding in spec.findings for edit in finding.edits]
        for edit in (*spec.written.repairs, *fixes):
            to = (*spec.position, *edit.to) if edit.to else None
            yield Edit((*spec.position, *edit.path), edit.value, to)


def try_apply(edit: Edit, data: Any) -> bool:
    """Apply an edit to `data`, and return whether that worked.

    It fails if an earlier edit has moved its field. The doctor's next round then finds it again.
    """
    try:
        edit.apply(data)
    except (LookupError, TypeError, AttributeError):
        return False
    return True


def _reads_as(text: str) -> list[Any] | None:
    """Return the data of the documents in `text`, or None if it cannot be parsed."""
    try:
        return [document.data for document in parsing.documents(text, "")]
    except Error:
        return None


def _edit_keeping_comments(text: str, edits: list[Edit]) -> str | None:
    """Apply the edits with ruamel, in the file's own style. Return None if ruamel fails."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    editor = YAML()
    editor.preserve_quotes = True
    editor.width = 1 << 20  # never wrap a line
    field_indent = _first_indent(_NESTED_FIELD, text, default=2)
    dash_indent = _first_indent(_NESTED_ITEM, text, default=field_indent)
    editor.indent(mapping=field_indent, sequence=dash_indent + 2, offset=dash_indent)
    header = _HEADER.match(text)  # ruamel would drop it
    start = header.end() if header else 0
    output = io.StringIO()
    try:
        documents = [each for each in editor.load_all(text[start:]) if each is not None]
        for edit in edits:
            try_apply(dataclasses.replace(edit, value=_for_ruamel(edit.value)), documents)
        editor.dump_all(documents, output)
    except (YAMLError, ValueError):
        return None
    return (text[:start] + output.getvalue()).strip("\n") + "\n"


def _first_indent(pattern: re.Pattern[str], text: str, default: int) -> int:
    """Return the indentation that the first match near the top of the file uses."""
    found = pattern.search(text[:20_000])
    return len(found[2]) if found else default


def _for_ruamel(value: Any) -> Any:
    """Convert a value to ruamel's types, with quotes on text that looks like another type."""
    from ruamel.yaml.comments import CommentedMap
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString

    if isinstance(value, dict):
        return CommentedMap({key: _for_ruamel(item) for key, item in value.items()})
    if isinstance(value, list):
        return list(map(_for_ruamel, value))
    needs_quotes = isinstance(value, str) and _needs_quotes(value)
    return DoubleQuotedScalarString(value) if needs_quotes else value
