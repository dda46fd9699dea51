"""Parses YAML or JSON into documents, with the types that `kubectl` would give the values.

It builds on PyYAML's events, because `yaml.load` keeps neither lines nor spellings, and cannot
stop part-way through a file that is too deep or too large.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from .document import Document, Fields, Items, Place, Unreadable

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
LARGEST_FILE = 10_000_000
DEEPEST = 60
MOST_VALUES = 200_000

_KEYWORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
    **dict.fromkeys(("true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"), True),
    **dict.fromkeys(("false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"), False),
}
_OCTAL = re.compile(r"0o?[0-7]{1,20}")
_WHOLE = re.compile(r"[-+]?[0-9]{1,30}")
_FLOAT = re.compile(r"[-+]?([0-9]{1,30}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_CORE_TAGS = [f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "map", "seq")]
_TEXT_TAG = "tag:yaml.org,2002:str"
_KNOWN_TAGS = (None, "!", _TEXT_TAG, *_CORE_TAGS)
_MERGE_KEY = "<<"
_EMPTY_BLOCK = re.compile(r"^(metadata|spec|meta|librarySpec): *\n+(?=[^\s#-])", re.MULTILINE)
_TOO_DEEP = f"It is nested more than {DEEPEST} levels deep."
_WRONG_FILE = "Check that this is the right file."
_COPY_AGAIN = "Copy it again from the file itself, or from the page's raw view."


def documents(text: str, source: str) -> list[Document]:
    """Return the documents that are not empty. Raise `Unreadable`, which names `source`."""
    _check_indentation(text, source)
    try:
        return list(_Parser(text, source).documents())
    except yaml.YAMLError as error:
        raise _syntax_error(error, text, source) from None


def _check_indentation(text: str, source: str) -> None:
    """Refuse text in which no line is indented, although a field needs lines under it."""
    if re.search(r"^ +\S", text, re.MULTILINE):
        return
    if block := _EMPTY_BLOCK.search(text):
        message = f"Nothing is indented under `{block[1]}`: the file has lost its indentation."
        line = text.count("\n", 0, block.start()) + 1
        raise Unreadable("lost-indentation", message, _COPY_AGAIN, f"{source}, line {line}")


def value_of(written: str) -> Any:
    """Return the value that Kubernetes reads from an unquoted scalar."""
    if written in _KEYWORDS:
        return _KEYWORDS[written]
    if _OCTAL.fullmatch(written):
        return int(written, 8)
    if _WHOLE.fullmatch(written):
        return int(written)
    return float(written) if _FLOAT.fullmatch(written) else written


def _copied(value: Any) -> Any:
    """Copy parsed data. `deepcopy` would take seconds to reach the limit on an alias bomb."""
    if isinstance(value, Fields):
        duplicate: Any = Fields()
        duplicate.update({key: _copied(each) for key, each in value.items()})
    elif isinstance(value, Items):
        duplicate = Items()
        duplicate.extend(map(_copied, value))
    else:
        return value
    duplicate.places.update(value.places)
    return duplicate


class _Anchor(NamedTuple):
    """An anchored value, with what each alias of it counts against the limits."""

    value: Any
    written: str | None
    value_count: int
    character_count: int
    height: int


class _Parser:
    """Builds documents from PyYAML's events, and stops as soon as a limit is passed."""

    def __init__(self, text: str, source: str) -> None:
        self._events: Iterator[Any] = yaml.parse(text, LOADER)
        self._source = source
        self._anchors: dict[str, _Anchor] = {}
        self._value_count = 0
        self._character_count = 0
        self._deepest = 0  # the deepest level within the value that is being read

    def documents(self) -> Iterator[Document]:
        """Yield each document that is not empty."""
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                data, place = self._read(next(self._events), depth=0)
                if data is not None:
                    yield Document(data, self._source, place.line)

    def _read(self, event: Any, depth: int) -> tuple[Any, Place]:
        """Read the value that starts with `event`, and remember it if it has an anchor."""
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._read_alias(event.anchor or "", line, depth)
        if event.tag not in _KNOWN_TAGS:
            raise self._error("bad-yaml", "Kubernetes does not know this tag.", "Remove it.", line)
        values_before = self._value_count
        characters_before = self._character_count
        deepest_before = self._deepest
        self._deepest = depth
        self._count(1, len(getattr(event, "value", "")), depth, line)
        value, written = self._read_content(event, depth)
        if event.anchor:
            anchor = self._anchors[event.anchor] = _Anchor(
                _copied(value),
                written,
                value_count=self._value_count - values_before,
                character_count=self._character_count - characters_before,
                height=self._deepest - depth,
            )
            self._count(anchor.value_count, 0, depth, line)  # the anchor's copy counts too
        self._deepest = max(self._deepest, deepest_before)
        return value, Place(line, written)

    def _read_content(self, event: Any, depth: int) -> tuple[Any, str | None]:
        """Read a mapping, a sequence or a scalar. Return it with its spelling, if unquoted."""
        if isinstance(event, yaml.MappingStartEvent):
            return self._read_mapping(depth + 1), None
        if isinstance(event, yaml.SequenceStartEvent):
            return self._read_sequence(depth + 1), None
        if event.style or event.tag == _TEXT_TAG:
            return event.value, None
        return value_of(event.value), event.value

    def _read_alias(self, name: str, line: int, depth: int) -> tuple[Any, Place]:
        """Return a copy of an anchored value, so that an edit to one alias leaves the others."""
        if name not in self._anchors:
            hint = "Put it in quotes if it is text, or define the anchor above."
            raise self._error(
                "bad-yaml",
                "This `*name` does not refer to a complete `&name` above it.",
                hint,
                line,
            )
        anchor = self._anchors[name]
        self._count(anchor.value_count, anchor.character_count, depth + anchor.height, line)
        return _copied(anchor.value), Place(line, anchor.written)

    def _read_sequence(self, depth: int) -> Items:
        """Read items up to the end of the sequence."""
        items = Items()
        for event in self._events:
            if isinstance(event, yaml.SequenceEndEvent):
                break
            value, place = self._read(event, depth)
            items.places[len(items)] = place
            items.append(value)
        return items

    def _read_mapping(self, depth: int) -> Fields:
        """Read fields up to the end of the mapping, then add those that `<<` merges in."""
        fields = Fields()
        merged: list[Fields] = []
        for event in self._events:
            if isinstance(event, yaml.MappingEndEvent):
                break
            key, key_place = self._read_key(event, depth, fields)
            value, place = self._read(next(self._events), depth)
            sources = value if isinstance(value, list) else [value]
            if key_place.written == _MERGE_KEY and all(isinstance(s, Fields) for s in sources):
                merged += sources
            else:
                fields[key] = value
                fields.places[key] = Place(key_place.line, place.written)
        for source in merged:
            for key in source:
                if key not in fields:
                    fields[key] = source[key]
                    fields.places[key] = source.places[key]
        return fields

    def _read_key(self, event: Any, depth: int, fields: Fields) -> tuple[str, Place]:
        """Read a key as the text that was written. Refuse one that `fields` already has."""
        value, place = self._read(event, depth)
        if isinstance(value, dict | list):
            hint = "Put a value that starts with `{{` in quotes, or fill the template in first."
            raise self._error("bad-yaml", "A key is not text.", hint, place.line)
        key = str(value) if place.written is None else place.written
        if key in fields:
            message = f"`{key:.60}` is here and on line {fields.places[key].line} too."
            hint = "Keep one, or indent it if it belongs further in. A new object follows `---`."
            raise self._error("duplicate-key", message, hint, place.line)
        return key, place

    def _count(self, values: int, characters: int, depth: int, line: int) -> None:
        """Add to the totals, and refuse the file if it has passed a limit."""
        self._value_count += values
        self._character_count += characters
        self._deepest = max(self._deepest, depth)
        if depth > DEEPEST:
            raise self._error("too-large", _TOO_DEEP, _WRONG_FILE, line)
        if self._value_count > MOST_VALUES or self._character_count > LARGEST_FILE:
            message = f"With its aliases written out, it has over {MOST_VALUES:,} values or 10 MB."
            raise self._error("too-large", message, _WRONG_FILE, line)

    def _error(self, code: str, message: str, hint: str, line: int) -> Unreadable:
        return Unreadable(code, message, hint, f"{self._source}, line {line}")


def _syntax_error(error: Any, text: str, source: str) -> Unreadable:
    """Reword PyYAML's error without quoting the line, which may hold a credential."""
    problem = str(getattr(error, "problem", None) or getattr(error, "reason", "it is malformed"))
    line = _line_of(error, problem, text)
    evidence = f"{source}, line {line}"
    if re.search("depth|nesting", problem):  # the scanner looks ahead, and has a limit of its own
        return Unreadable("too-large", _TOO_DEEP, _WRONG_FILE, evidence)
    hint = "Check its indentation, brackets and quotes. Text with `: ` in it needs quotes."
    lines = text.split("\n")
    if line <= len(lines) and re.match(r" *\t", lines[line - 1]):
        problem = "a tab indents it"
        hint = "Indent with spaces."
    return Unreadable("bad-yaml", f"It is neither YAML nor JSON: {problem}.", hint, evidence)


def _line_of(error: Any, problem: str, text: str) -> int:
    """Return the line of PyYAML's error. For an unfinished quote or key, that is its start."""
    mark = getattr(error, "problem_mark", None)
    is_unfinished = "quoted" in str(getattr(error, "context", "")) or "expected ':'" in problem
    if is_unfinished:
        mark = getattr(error, "context_mark", None) or mark
    if mark:
        return int(mark.line) + 1
    # An error about a forbidden character has only an offset in bytes.
    before = text.encode(errors="replace")[: getattr(error, "position", 0)]
    return before.count(b"\n") + 1
