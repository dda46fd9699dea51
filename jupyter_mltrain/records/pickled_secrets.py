"""Finds the credentials in a pickle, and where each lies, by reading its opcodes.

Nothing is loaded, so it is safe for anyone's pickle, and needs none of the libraries that it names.
"""

from __future__ import annotations

import io
import pickletools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..runtime.masking import MOST_CONFIG_FIELDS, find_secrets, is_secret

_STARTS = (b"\x80\x04", b"\x80\x05")
_TEXT_OPCODES = ("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8")
# The bytes before the value of each kind of number.
_NUMBER_OPCODES = {"BININT1": 1, "BININT2": 1, "BININT": 1, "LONG1": 2, "BINFLOAT": 1}
_ADDS_ITEMS = ("APPEND", "APPENDS", "ADDITEMS")
_WORD_OF_A_TEXT = re.compile(r".{0,15}")  # which a variable called `token` often holds


@dataclass(frozen=True)
class Literal:
    """A text or a number, and the range of bytes that holds it."""

    value: str | float
    start: int
    end: int


@dataclass
class _Object:
    """Any other object. A list or a tuple has its first items."""

    items: list[Any] = field(default_factory=list)
    key_count: int = 0


def find(data: bytes) -> list[Literal]:
    """Return the credentials in one or more pickles. Data of any other kind has none."""
    if not data.startswith(_STARTS):
        return []
    try:
        return list(_Reader(data).credentials())
    except (ValueError, IndexError, KeyError):  # it only began as a pickle does
        return []


class _Reader:
    """Follows the stack of an unpickler, with stand-ins for all but texts and numbers."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def credentials(self) -> Iterator[Literal]:
        stream = io.BytesIO(self._data)
        while stream.tell() < len(self._data):
            for opcode, argument, start in pickletools.genops(stream):
                assert start is not None
                if opcode.name in _TEXT_OPCODES:
                    yield from self._push_text(str(argument), stream.tell())
                elif opcode.name in _NUMBER_OPCODES:
                    value: Any = argument
                    first = start + _NUMBER_OPCODES[opcode.name]
                    self._stack.append(Literal(value, first, stream.tell()))
                else:
                    yield from self._apply(opcode, argument)

    def _push_text(self, text: str, end: int) -> Iterator[Literal]:
        """Put a text on the stack, and yield what has the shape of a credential in it."""
        start = end - len(_encoded(text))
        self._stack.append(Literal(text, start, end))
        for secret in find_secrets("", text):
            is_in_url = f":{secret}@" in text
            context = _encoded(f":{secret}@" if is_in_url else secret)
            position = self._data.index(context, start, end) + is_in_url
            yield Literal(secret, position, position + len(_encoded(secret)))

    def _apply(self, opcode: pickletools.OpcodeInfo, argument: Any) -> Iterator[Literal]:
        """Change the stack as an opcode does, and yield the credentials that it gives a name."""
        name = opcode.name
        stack = self._stack
        if name == "MARK":
            self._marks.append(len(stack))
        elif name == "MEMOIZE":
            self._memo[len(self._memo)] = stack[-1]
        elif name.endswith("PUT"):
            self._memo[argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(self._memo[argument])
        elif name in ("SETITEM", "SETITEMS"):
            mapping, *items = self._pop(opcode)
            stack.append(mapping)
            mapping.key_count += len(items) // 2
            if mapping.key_count <= MOST_CONFIG_FIELDS:
                for key, value in zip(items[::2], items[1::2], strict=True):
                    yield from _named(".", key, value)
        elif name in _ADDS_ITEMS:
            container, *items = self._pop(opcode)
            stack.append(container)
            container.items += items[: MOST_CONFIG_FIELDS - len(container.items)]
        elif name == "STOP":  # a variable is stored as a pair of its name and its value
            pair = getattr(stack.pop(), "items", [])
            if len(pair) == 2:
                yield from _named("", *pair)
        else:
            taken = self._pop(opcode)
            items = taken[:MOST_CONFIG_FIELDS] if name.startswith("TUPLE") else []
            stack.extend(_Object(items) for _ in opcode.stack_after)

    def _pop(self, opcode: pickletools.OpcodeInfo) -> list[Any]:
        """Take an opcode's operands from the stack."""
        operands = opcode.stack_before
        if pickletools.markobject in operands:
            first = self._marks.pop() - operands.index(pickletools.markobject)
        else:
            first = len(self._stack) - len(operands)
        taken = self._stack[first:]
        del self._stack[first:]
        return taken


def _named(prefix: str, key: Any, value: Any) -> Iterator[Literal]:
    """Yield the value, or its items, if the key is the name of a credential."""
    if not (isinstance(key, Literal) and isinstance(key.value, str)):
        return
    for item in value.items if isinstance(value, _Object) else [value]:
        if not (isinstance(item, Literal) and is_secret(prefix + key.value, item.value)):
            continue
        if key.value != "token" or not _WORD_OF_A_TEXT.fullmatch(str(item.value)):
            yield item


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
