"""Repairs a command's words, as people type them or paste them from a word processor."""

from __future__ import annotations

import re
from collections.abc import Iterable

LONG_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212"
OPENING_QUOTES = "\u201c\u2018\u201e"
CLOSING_QUOTES = "\u201d\u2019\u201c"  # German closes with the mark that opens in English

_CURLY = OPENING_QUOTES + CLOSING_QUOTES
_TO_HYPHENS = str.maketrans(dict.fromkeys(LONG_DASHES, "-"))
_STRAIGHT_QUOTES = str.maketrans("\u201c\u201d\u201e\u2018\u2019", '"""\'\'')
_FLAG = re.compile(rf"(?:--|-?[{LONG_DASHES}][-{LONG_DASHES}]?)([a-z][-a-z{LONG_DASHES}]+)(?==|$)")
_QUOTED = re.compile(rf"((?:[\w.-]+=)*)[{OPENING_QUOTES}]([^{_CURLY}]*)[{CLOSING_QUOTES}]")
_OPEN_QUOTE = re.compile(r"(?:^|[=,])(?:[\u201c\u201e][^\u201c\u201d]*|\u2018[^\u2019]*)$")
_UNIT = re.compile(r"[kmgt]i?b?|[smhd]|(sec|second|min|minute|hr|hour|day)s?", re.IGNORECASE)
_TAKES_A_UNIT = re.compile(r"--(\S*(memory|time|size|limit)\S*|shm|keep-warm|older-than)")
_TAKES_PAIRS = ("--set", "--param", "--start", "--for-each", "--out", "--resources")


def with_hyphens(text: str) -> str:
    return text.translate(_TO_HYPHENS)


def with_straight_quotes(text: str) -> str:
    return text.translate(_STRAIGHT_QUOTES)


def repaired(words: Iterable[str]) -> list[str]:
    """Return the words with plain dashes, without curly quotes, and with each value in one word."""
    pending = list(words)
    result: list[str] = []
    while pending and pending[0] != "--":  # what follows is a script's own
        word = _with_plain_flag(pending.pop(0))
        flag = word.partition("=")[0] if word.startswith("--") else "".join(result[-1:])
        while pending and word != flag and _continues(flag, word, pending):
            word += f" {pending.pop(0)}"
        quoted = _QUOTED.fullmatch(word)
        result.append(quoted[1] + quoted[2] if quoted else word)
    return result + pending


def _with_plain_flag(word: str) -> str:
    flag = _FLAG.match(word)
    return f"--{with_hyphens(flag[1])}{word[flag.end() :]}" if flag else word


def _continues(flag: str, value: str, following: list[str]) -> bool:
    """Tell whether the next word is more of this value, which a space has cut short."""
    word = following[0]
    if _OPEN_QUOTE.search(value):
        return any(quote in later for later in following for quote in CLOSING_QUOTES)
    if word == "--" or _FLAG.match(word):
        return False
    if _TAKES_A_UNIT.fullmatch(flag):
        return value[-1:].isdigit() and bool(_UNIT.fullmatch(word))
    if flag not in _TAKES_PAIRS:
        return False
    if _open_brackets(value) > 0:
        return any(_open_brackets(later) < 0 for later in following)
    if value.endswith("=,"):  # the comma is the value, as in sep=,
        return False
    return value.endswith((",", " =", " ..")) or word.startswith(("=", ",")) or word == ".."


def _open_brackets(text: str) -> int:
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
