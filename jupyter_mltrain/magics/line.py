"""Reads a magic's line. `{expr}` and `$name` read the notebook, each within its own word.

IPython's own expansion is all or nothing, is silent, and lets a value with spaces become two
words. Here a value is set aside while the line is split and parsed, and keeps its Python type.
"""

from __future__ import annotations

import re
from typing import Any

from ..errors import Error, describe, did_you_mean

_SLOT = re.compile("\0(\\d+)\0")
_VARIABLE = re.compile(r"\$(?:([^\W\d]\w*)|\{([^\W\d]\w*)\})")


def join_continued(line: str, cell: str) -> tuple[str, str, int]:
    """The whole line, the body after it, and the number of the body's first line."""
    first = 2
    while line.rstrip().endswith("\\"):
        more, _, cell = cell.partition("\n")
        line, first = f"{line.rstrip()[:-1]} {more}", first + 1
    return line, cell, first


class Line:
    def __init__(self, text: str, namespace: dict[str, Any]) -> None:
        self._text, self._namespace = text, namespace
        self._values: list[Any] = []
        self.words = self._split()

    def as_text(self, word: str) -> str:
        return _SLOT.sub(lambda slot: str(self._values[int(slot[1])]), word)

    def as_value(self, word: Any, *, assigns: bool = False) -> Any:
        """The value itself for `{expr}`, and a mapping for a word that `assigns`: `a={expr}`."""
        if isinstance(word, list):
            return [self.as_value(item, assigns=assigns) for item in word]
        if not isinstance(word, str):
            return word
        if slot := _SLOT.fullmatch(word):
            return self._values[int(slot[1])]
        name, _, rest = word.partition("=")
        if assigns and name.isidentifier() and _SLOT.fullmatch(rest):
            return {name: self.as_value(rest)}
        return self.as_text(word)

    def _split(self) -> list[str]:
        text, position = self._text, 0
        words: list[str] = []
        word: str | None = None
        quote = ""
        while position < len(text):
            character = text[position]
            if not quote and character == "#" and word is None:
                break
            if not quote and character.isspace():
                words += [] if word is None else [word]
                word, position = None, position + 1
            elif character == quote or (not quote and character in "'\""):
                quote, word, position = "" if quote else character, word or "", position + 1
            else:
                piece, position = (
                    (character, position + 1) if quote == "'" else self._next(position)
                )
                word = (word or "") + piece
        if quote:
            raise Error("bad-option", f"A {quote} in the line is never closed.", "Close the quote.")
        return words if word is None else [*words, word]

    def _next(self, position: int) -> tuple[str, int]:
        text = self._text
        pair = text[position : position + 2]
        if pair in ("{{", "}}", "$$", '\\"', "\\ ", "\\$", "\\'"):
            return pair[1], position + 2
        if variable := _VARIABLE.match(text, position):
            return self._set_aside(variable[1] or variable[2], variable[0]), variable.end()
        if text[position] != "{":
            return text[position], position + 1
        # The expression ends at the first brace that leaves it whole.
        for end in (brace.end() for brace in re.finditer("}", text) if brace.start() > position):
            expression = text[position + 1 : end - 1].strip()
            if _compiles(expression):
                return self._set_aside(expression, text[position:end]), end
        raise Error(
            "bad-option",
            f"The `{{` at column {position + 1} of the line does not hold a Python expression.",
            "Put literal braces in single quotes, or double them.",
        )

    def _set_aside(self, expression: str, written: str) -> str:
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
            raise Error("bad-option", message, "Mend the expression.") from None
        return f"\0{len(self._values) - 1}\0"


def _compiles(expression: str) -> bool:
    try:
        compile(expression, "", "eval")
    except (SyntaxError, ValueError):
        return False
    return True
