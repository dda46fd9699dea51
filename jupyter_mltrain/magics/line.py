"""Reads a magic's line. `{expr}` and `$name` read the notebook, each within its own word.

IPython's own expansion is all or nothing, is silent, and lets a value with spaces become two
words. Here a value is set aside while the line is split and parsed, and keeps its Python type.
"""

from __future__ import annotations

import re
from typing import Any

from ..config.parsers import is_expression
from ..config.words import repaired
from ..errors import Error, describe, did_you_mean

_SLOT = re.compile("\0(\\d+)\0")
_NAME = re.compile(r"[^\W\d][\w.\[\]-]*")
_BRACKET_OR_QUOTED = re.compile(r"""[][()]|'[^']*'|"[^"]*["]""")
_ESCAPES = ("{{", "}}", "$$", '\\"', "\\ ", "\\$", "\\'")  # each stands for its second character
_VARIABLE = re.compile(r"\$(?:([^\W\d]\w*)|\{([^\W\d]\w*)\})")


def join_continued(line: str, cell: str) -> tuple[str, str, int]:
    """Return the whole line, the body after it, and the number of the body's first line."""
    first_line = 2
    while line.rstrip().endswith("\\"):
        continuation, _, cell = cell.partition("\n")
        line = f"{line.rstrip()[:-1]} {continuation}"
        first_line += 1
    return line, cell, first_line


class Line:
    """A magic's line, split into words in which a slot stands for each value."""

    def __init__(self, text: str, namespace: dict[str, Any]) -> None:
        self._text = text
        self._namespace = namespace
        self._values: list[Any] = []  # by the number in their slot
        self.words = repaired(self._split())

    def as_text(self, word: str) -> str:
        """Return the word with its values written into it."""
        return _SLOT.sub(lambda slot: str(self._values[int(slot[1])]), word)

    def as_value(self, word: Any, *, assigns: bool = False) -> Any:
        """Return the value itself for `{expr}`, a mapping for `a={expr}` if `assigns`, or text."""
        if isinstance(word, list):
            return [self.as_value(item, assigns=assigns) for item in word]
        if not isinstance(word, str):
            return word
        if slot := _SLOT.fullmatch(word):
            return self._values[int(slot[1])]
        name, _, rest = word.partition("=")
        if assigns and _NAME.fullmatch(name) and _SLOT.fullmatch(rest):
            return {name: self.as_value(rest)}
        return self.as_text(word)

    def _split(self) -> list[str]:
        """Return the words of the line, up to any comment."""
        words = []
        position = 0
        while position < len(self._text) and self._text[position] != "#":
            if self._text[position].isspace():
                position += 1
            else:
                word, position = self._read_word(position)
                words.append(word)
        return words

    def _read_word(self, position: int) -> tuple[str, int]:
        """Return the word that starts here, without its quotes, and the position after it."""
        word = ""
        quote = ""  # the one that is open
        while position < len(self._text):
            character = self._text[position]
            if not quote and character.isspace():
                break
            if not quote and "=" in word and (end := self._end_of_brackets(position)):
                piece, position = self._read_brackets(position, end)
                word += piece
            elif not quote and character in "'\"":
                quote = character
                position += 1
            elif character == quote:
                quote = ""
                position += 1
            elif quote == "'":
                word += character
                position += 1
            else:
                piece, position = self._read_piece(position)
                word += piece
        if quote:
            raise Error("bad-option", f"A {quote} in the line is never closed.", "Close the quote.")
        return word, position

    def _end_of_brackets(self, position: int) -> int | None:
        """Return the position after a `[...]` or `(...)` that starts here."""
        if self._text[position] not in "[(":
            return None
        depth = 0
        for token in _BRACKET_OR_QUOTED.finditer(self._text, position):
            depth += {"[": 1, "(": 1, "]": -1, ")": -1}.get(token[0], 0)
            if not depth:
                return token.end()
        return None

    def _read_brackets(self, position: int, end: int) -> tuple[str, int]:
        """Read a list such as `["a", 2]` in a value. As in Python, its quotes and spaces stay."""
        text = ""
        while position < end:
            token = _BRACKET_OR_QUOTED.match(self._text, position)
            if token and token[0].startswith("'"):
                piece, position = token[0], token.end()
            else:
                piece, position = self._read_piece(position)
            text += piece
        return text, position

    def _read_piece(self, position: int) -> tuple[str, int]:
        """Return the character or the value's slot that starts here, and the position after it."""
        text = self._text
        pair = text[position : position + 2]
        if pair in _ESCAPES:
            return pair[1], position + 2
        if variable := _VARIABLE.match(text, position):
            name = variable[1] or variable[2]
            return self._set_aside(name, variable[0]), variable.end()
        if text[position] == "{":
            return self._read_expression(position)
        return text[position], position + 1

    def _read_expression(self, position: int) -> tuple[str, int]:
        """Read `{expr}`, which ends at the first brace that leaves the expression whole."""
        text = self._text
        closing_braces = [index for index in range(position, len(text)) if text[index] == "}"]
        for closing in closing_braces:
            expression = text[position + 1 : closing].strip()
            written = text[position : closing + 1]
            if is_expression(expression):
                return self._set_aside(expression, written), closing + 1
            if text[position - 1] in "=,[( " and is_expression(written):  # a dict, as in w={0: 5.0}
                return self._set_aside(written, written), closing + 1
        raise Error(
            "bad-option",
            f"The `{{` at column {position + 1} of the line does not hold a Python expression.",
            "Put literal braces in single quotes, or double them.",
        )

    def _set_aside(self, expression: str, written: str) -> str:
        """Evaluate an expression in the notebook, and return the slot that stands for its value."""
        try:
            self._values.append(eval(expression, self._namespace))
        except NameError as error:
            raise Error(
                "undefined-name",
                f"`{written}` reads `{error.name}`, which the notebook has not defined.",
                f"{did_you_mean(error.name or '', self._namespace)}Define it first, or put the "
                "text in single quotes to keep it as it is.",
            ) from None
        except Exception as error:
            message = f"`{written}` raised {describe(error)}"
            raise Error("bad-option", message, "Fix the expression.") from None
        return f"\0{len(self._values) - 1}\0"
