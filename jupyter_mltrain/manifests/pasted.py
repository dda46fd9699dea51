"""Undoes what editors, chats and web pages do to a pasted spec. Every line keeps its number."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from .parsing import DEEPEST, LOADER

_FENCE = re.compile(r"(?:```+|~~~+)\s*(\w*).*")
_ROW = re.compile(r"\s*\| ?(.*?) ?\|\s*")
_RULE = re.compile(r"[\s:|]*-{3,}[\s:|-]*")
_INDENT = re.compile(r"^[ \u00a0\u200b\ufeff]*(?:-[ \u00a0]+)*(?:[\w./\"-]+:\u00a0)?", re.MULTILINE)
_QUOTED = {
    '"': re.compile(r"[\u201c\u201d\u201e](.*?)[\u201c\u201d\"](?=\s*(?:[:,\]}#]|$))"),
    "'": re.compile(r"[\u2018\u2019](.*?)[\u2018\u2019'](?=\s*(?:[:,\]}#]|$))"),
}
_CURLY = re.compile("[\u2018\u2019\u201c\u201d\u201e]")
_SURROGATES = re.compile(r"\\\\|\\u(d[89ab][\da-f]{2})\\u(d[c-f][\da-f]{2})", re.IGNORECASE)
_WEB_SPACES = str.maketrans("\u00a0", " ", "\u200b\ufeff")  # replaces the first, deletes the rest
_SPEC_LANGUAGES = ("", "yaml", "yml", "json")
_MOST_ROUNDS = 200
_MOST_TOKENS = 1_000_000


def cleaned(text: str) -> tuple[str, list[tuple[int, str]]]:
    """Return the cleaned text, and the first line and the message of each repair."""
    text = re.sub(r"\r\n?", "\n", text)
    text = text.rstrip("\0\x1a")  # padding, and the mark that ends a DOS file
    steps: list[tuple[Callable[[str], str], str]] = [
        (_out_of_fences, "Only what is inside the Markdown fence is read."),
        (_out_of_rows, "The bars of a web page's table are removed."),
        (_with_plain_spaces, "Spaces from a web page are read as plain ones."),
        (_json_as_yaml, ""),
        (_with_straight_quotes, "Curly quotes are read as straight ones."),
    ]
    repairs = []
    for step, message in steps:
        changed = step(text)
        if message and changed != text:
            repairs.append((_first_changed_line(text, changed), message))
        text = changed
    return text, repairs


def is_json(text: str) -> bool:
    """Return whether the text starts as JSON does."""
    return text.lstrip()[:1] in ("{", "[")


def _first_changed_line(before: str, after: str) -> int:
    """Return the number of the first line in which two texts differ."""
    pairs = zip(before.split("\n"), after.split("\n"), strict=False)
    for number, (old, new) in enumerate(pairs, start=1):
        if old != new:
            return number
    return 1


def _out_of_fences(text: str) -> str:
    """Blank the lines outside Markdown's YAML and JSON blocks, and put `---` between the blocks.

    Only a fence at the start of a line counts, as one within a spec's own text is indented.
    """
    if not re.search(r"^(```|~~~)", text, re.MULTILINE):
        return text
    lines = []
    language = None  # of the open block
    has_seen_spec = False
    for line in text.split("\n"):
        fence = _FENCE.fullmatch(line)
        if fence:
            language = fence[1].lower() if language is None else None
        if language not in _SPEC_LANGUAGES:
            lines.append("")
        elif fence:
            lines.append("---" if has_seen_spec else "")
            has_seen_spec = True
        else:
            lines.append(line)
    return "\n".join(lines)


def _out_of_rows(text: str) -> str:
    """Remove the bars if every line is a table's row, as in `| kind: TFJob |`."""
    lines = [line.strip() for line in text.split("\n")]
    if not all(line.startswith("|") and line.endswith("|") for line in lines if line):
        return text
    rows = [_ROW.fullmatch(line) for line in lines]
    cells = [row[1] if row else "" for row in rows]
    # The rule under the table's heading is one of its first two rows.
    row_indices = [index for index, line in enumerate(lines) if line]
    for index in row_indices[:2]:
        if _RULE.fullmatch(cells[index]):
            cells[index] = ""
    return "\n".join(cells)


def _with_plain_spaces(text: str) -> str:
    """Replace non-breaking and zero-width spaces in indentation and after keys, not in values."""
    if not re.search("[\u00a0\u200b\ufeff]", text):
        return text
    return _INDENT.sub(lambda indent: indent[0].translate(_WEB_SPACES), text)


def _json_as_yaml(text: str) -> str:
    """Rewrite the two things that JSON allows and PyYAML does not: tabs and surrogate pairs."""
    if not is_json(text):
        return text
    return _SURROGATES.sub(_join_surrogates, text.replace("\t", " "))


def _join_surrogates(match: re.Match[str]) -> str:
    """Return the character of an escaped pair. An escaped backslash matches too, and is kept."""
    high, low = match.groups()
    return bytes.fromhex(high + low).decode("utf-16-be") if high else match[0]


def _with_straight_quotes(text: str) -> str:
    """Straighten the curly quotes around whole values, and keep those within text."""
    if is_json(text) and '"' not in text:
        return re.sub("[\u201c\u201d]", '"', text)
    if not _CURLY.search(text):
        return text
    tokens_left = _MOST_TOKENS
    # A curly quote can stop the scanner, so each round may get further than the last.
    for _ in range(_MOST_ROUNDS):
        starts, token_count = _find_curly_values(text, tokens_left)
        tokens_left -= token_count
        lines = text.split("\n")
        for index, column in starts:
            if index < len(lines):
                lines[index] = _straighten(lines[index], column)
        changed = "\n".join(lines)
        if changed == text:
            break
        text = changed
    return text


def _straighten(line: str, column: int) -> str:
    """Straighten the quotes of the value that starts at `column`."""
    for quote, pattern in _QUOTED.items():
        if found := pattern.match(line, column):
            return f"{line[:column]}{quote}{found[1]}{quote}{line[found.end() :]}"
    return line


def _find_curly_values(text: str, most_tokens: int) -> tuple[list[tuple[int, int]], int]:
    """Return the line and column of each value that opens with a curly quote.

    The second result is how many tokens were scanned.
    """
    starts = []
    depth = 0
    count = 0
    with contextlib.suppress(yaml.YAMLError):  # the parser will say what is wrong
        tokens: Iterator[Any] = yaml.scan(text, LOADER)
        for count, token in enumerate(tokens):
            if token.id in ("[", "{"):
                depth += 1
            elif token.id in ("]", "}"):
                depth -= 1
            if depth > DEEPEST or count > most_tokens:
                break
            if getattr(token, "plain", False) and _CURLY.match(token.value):
                starts.append((token.start_mark.line, token.start_mark.column))
    return starts, count
