"""Reads the value of a parameter from typed text, with the type that its present value suggests."""

from __future__ import annotations

import ast
import contextlib
import itertools
import math
import re
from decimal import Decimal
from typing import Any

from ..runtime.path_text import PathText
from .words import CLOSING_QUOTES, OPENING_QUOTES, with_hyphens

UNKNOWN: Any = ...  # the present value of a parameter that is worked out only when the code runs
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_LARGEST_EXACT_EXPONENT = 18
_NUMBER = re.compile(r"[-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:[,\s']\d{3})+(?:\.\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(?:e[-+]?\d+)?", re.IGNORECASE)
_CURLY_QUOTED = rf"[{OPENING_QUOTES}][^{OPENING_QUOTES}{CLOSING_QUOTES}]*[{CLOSING_QUOTES}]"
_QUOTED = rf"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|{_CURLY_QUOTED}"""
_TOKEN = re.compile(rf"(?<!\w)(?:{_QUOTED})|.", re.DOTALL)
_CLOSING = {"[": "]", "(": ")", "{": "}"}


class Unreadable(ValueError):
    """Text that gives no value for a parameter. Its message is the form that would work."""


def read(text: str, current: Any = UNKNOWN) -> Any:
    """Return the value that text means in place of `current`, or raise `Unreadable`."""
    written = text.strip()
    quoted = unquoted(written)
    if quoted is not None and not isinstance(current, (list, tuple)):
        return PathText(quoted) if isinstance(current, PathText) else quoted
    if isinstance(current, str):
        return _in_place_of_text(str(text), current)
    if _is_none(written, current):
        return None
    if isinstance(current, bool):
        return _in_place_of_boolean(written)
    if written[:1] in _CLOSING and len(split(written)) == 1:
        return _collection(written, current)
    if isinstance(current, (int, float)):
        return _in_place_of_number(written, current)
    if isinstance(current, (list, tuple)):
        return type(current)(_items(written, current))
    if isinstance(current, dict):
        raise Unreadable("Write a dict as in Python, such as {0: 1.0}.")
    return _untyped(str(text), current)


def read_item(text: str, current: Any = UNKNOWN) -> Any:
    """Return one of several listed values, which may be a mix of words, numbers and booleans."""
    written = text.strip()
    if isinstance(current, str) and not isinstance(current, PathText):
        value = number(written)
        keeps_digits = number(current) is not None or re.match(r"0\d|.*\d_", written)
        if value is not None and not keeps_digits:
            return value
        if written.lower() in ("true", "false") and current.lower() not in BOOLEANS:
            return BOOLEANS[written.lower()]
        if written[:1] in _CLOSING and current[:1] not in _CLOSING:
            with contextlib.suppress(Unreadable):
                return _collection(written, UNKNOWN)
    if written.isidentifier() and (current is None or isinstance(current, (int, float))):
        with contextlib.suppress(Unreadable):
            return read(written, current)
        return written
    return read(written, current)


def number(text: str, *, prefers_whole: bool = False) -> int | float | None:
    """Return the number that text spells, if any. With `prefers_whole`, 1e2 is 100."""
    written = with_hyphens(text.strip())
    if not _NUMBER.fullmatch(written):
        return None
    with contextlib.suppress(ValueError):
        return int(written)
    try:
        value = float(written)
    except ValueError:
        return None
    if not math.isfinite(value):
        return None
    is_whole = value.is_integer() and 1 <= abs(value) <= 10**_LARGEST_EXACT_EXPONENT
    return int(Decimal(written)) if prefers_whole and is_whole and "e" in written.lower() else value


def boolean(text: str) -> bool | None:
    """Return the truth that a word such as `yes` or `0` stands for, if any."""
    return (BOOLEANS | {"1": True, "0": False}).get(text.strip().lower())


def unquoted(written: str) -> str | None:
    """Return what is inside straight or curly quotes, or None if they do not enclose it all."""
    if re.fullmatch(_CURLY_QUOTED, written):
        return written[1:-1]
    if not re.fullmatch(_QUOTED, written, re.DOTALL):
        return None
    try:
        return str(ast.literal_eval(written))
    except (ValueError, SyntaxError):  # such as 'C:\Users'
        return written[1:-1]


def split(text: str, separator: str = ",") -> list[str]:
    """Split text at the separators that are outside brackets and quotes."""
    pieces = [""]
    depth = 0
    for token in _TOKEN.findall(text):
        if token in _CLOSING:
            depth += 1
        elif token in _CLOSING.values():
            depth -= 1
        if token == separator and not depth:
            pieces.append("")
        else:
            pieces[-1] += token
    return pieces


def check_commas(pieces: list[str]) -> None:
    """Refuse a list whose commas seem to be inside its numbers, as in 1,000 or 0,1,0,01."""
    if not all(re.fullmatch(r"-?\d+", piece) for piece in pieces):
        return
    for before, piece in itertools.pairwise(pieces):
        if piece == "000" or (re.match(r"0\d", piece) and len(piece) != len(before)):
            raise Unreadable("A comma separates values, so write numbers as 10000 and 0.05.")


def _is_none(written: str, current: Any) -> bool:
    # Where the type is unknown, `none` may well be a word, as in `reduction=none`.
    if written == "none" and current is UNKNOWN:
        return False
    return written.lower() in ("none", "null")


def _in_place_of_text(text: str, current: str) -> Any:
    """Keep the text, unless it is one of Python's own constants."""
    written = text.strip()
    if written == "None":
        return None
    if written in ("True", "False") and current.lower() not in BOOLEANS:
        return written == "True"
    return PathText(written) if isinstance(current, PathText) else text


def _in_place_of_boolean(written: str) -> bool:
    truth = boolean(written)
    if truth is None:
        raise Unreadable("Give true or false.")
    return truth


def _in_place_of_number(written: str, current: float) -> Any:
    value = _number_or_boolean(written, prefers_whole=isinstance(current, int))
    if value is None:
        raise Unreadable(_number_advice(written) or "Give a number, such as 100, 0.5 or 1e-3.")
    return value


def _number_or_boolean(written: str, *, prefers_whole: bool = False) -> Any:
    """Return the number or the boolean that is written, or else None."""
    word = written.lower()
    if word in ("true", "false"):
        return BOOLEANS[word]
    if re.fullmatch(r"[-+]?(inf|infinity|nan)", word):
        return float(word)
    if re.fullmatch(r"0x[0-9a-f]{1,64}|0o[0-7]{1,64}|0b[01]{1,64}", word):
        return int(word, 0)
    return number(written, prefers_whole=prefers_whole)


def _number_advice(written: str) -> str:
    """Return how to write a number that has separators or a percent sign, or "" for other text."""
    forms = []
    if _THOUSANDS.fullmatch(written):
        forms.append(re.sub(r"[,\s']", "", written))
    if _DECIMAL_COMMA.fullmatch(written) and not written.endswith(",000"):
        forms.append(written.replace(",", "."))
    if written.endswith("%") and (percent := number(written[:-1])) is not None:
        forms.append(str(Decimal(str(percent)) / 100))
    return f"Write it as {' or '.join(forms)}." if forms else ""


def _untyped(text: str, current: Any) -> Any:
    """Read text as Python would, where the present value says nothing of the type."""
    written = text.strip()
    value = _number_or_boolean(written)
    if value is not None and not re.fullmatch(r"0\d+", written):
        return value
    if current is None and written.lower() in BOOLEANS:
        meant = BOOLEANS[written.lower()]
        raise Unreadable(f"Write {meant}, or \"'{written}'\" for the text.")
    if _THOUSANDS.fullmatch(written) or re.fullmatch(r"[-+]?0,\d+", written):
        several = f" For several values, write ({written})." if "," in written else ""
        raise Unreadable(_number_advice(written) + several)
    pieces = [piece.strip() for piece in split(written)]
    if len(pieces) > 1 and all(is_literal(piece) for piece in pieces if piece):
        return tuple(_items(written, UNKNOWN))
    return text


def is_literal(written: str) -> bool:
    """Tell whether text is a number, a constant, or in quotes or brackets."""
    is_constant = written in ("None", "True", "False") or written[:1] in _CLOSING
    return is_constant or number(written) is not None or unquoted(written) is not None


def _collection(written: str, current: Any) -> Any:
    """Read a list, a tuple or a dict. Its words need no quotes, as a shell takes those away."""
    if written[-1] != _CLOSING[written[0]]:
        raise Unreadable("Close the bracket, as in [1, 2] or {0: 1.0}.")
    inside = written[1:-1]
    if written[0] == "{":
        return _dict(inside, current if isinstance(current, dict) else {})
    items = _items(inside, current)
    if isinstance(current, (list, tuple)):
        return type(current)(items)
    if written[0] == "[":
        return items
    return items[0] if len(split(inside)) == len(items) == 1 else tuple(items)


def _pieces(text: str) -> list[str]:
    """Return the texts between the commas, of which the last may be left empty."""
    pieces = [piece.strip() for piece in split(text)]
    if not pieces[-1]:
        del pieces[-1]
    if "" in pieces:
        raise Unreadable("Put a value between each two commas.")
    return pieces


def _items(text: str, current: Any) -> list[Any]:
    pieces = _pieces(text)
    check_commas(pieces)
    example = _example(current) if isinstance(current, (list, tuple)) else UNKNOWN
    for piece in pieces:
        if " " in piece and all(number(word) is not None for word in piece.split()):
            raise Unreadable("Put commas between the values, as in [1, 2].")
    return [read_item(piece, example) for piece in pieces]


def _dict(text: str, current: dict[Any, Any]) -> dict[Any, Any]:
    result = {}
    has_number_keys = type(_example(list(current))) is int
    for piece in _pieces(text):
        written_key, *rest = split(piece, ":")
        if not rest:
            raise Unreadable("Give each key a value, as in {0: 1.0}.")
        key = read_item(written_key, _example(list(current)))
        if has_number_keys and isinstance(key, str) and isinstance(number(key), int):
            key = number(key)  # JSON's keys are always in quotes
        try:
            result[key] = read_item(":".join(rest), current.get(key, UNKNOWN))
        except TypeError:
            raise Unreadable("A key is text, a number or a tuple.") from None
    return result


def _example(items: list[Any] | tuple[Any, ...]) -> Any:
    """Return the first item, if all are of its type."""
    return items[0] if len(set(map(type, items))) == 1 else UNKNOWN
