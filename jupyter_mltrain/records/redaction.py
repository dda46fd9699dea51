"""Takes credentials out of the files of a run that is to be handed over.

Each is overwritten with as many asterisks, or zeros for a number. So every file keeps its length
and its structure, and a pickle still loads.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..runtime.masking import SHORTEST_HIDDEN_IN_TEXT
from .pickled_secrets import Literal

# A password such as `secret` or `1234` also occurs where it is none, as in a name or in data.
_ORDINARY = re.compile(r"[A-Za-z]{1,11}|[0-9]{1,11}")
_FEWEST_DIGITS = 4
_SNIFFED_BYTES = 8192


class Redactor:
    """Overwrites the credentials that it has been given."""

    def __init__(self, secrets: Iterable[str]) -> None:
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        lines = {line for line in lines if line.strip("*0")}  # or it has been overwritten before
        ordinary = {line for line in lines if _is_ordinary(line)}
        self._distinctive = sorted(map(_encoded, lines - ordinary), key=len, reverse=True)
        self._in_code = [_pattern_in_code(secret) for secret in ordinary]
        self._in_settings = [
            rb"(?:(?<=[=:])|(?<=[=:] ))%b\b" % re.escape(_encoded(secret))
            for secret in ordinary
            if len(secret) >= SHORTEST_HIDDEN_IN_TEXT
        ]

    def anywhere(self, data: bytes) -> bytes:
        """Overwrite only those that cannot be mistaken for anything else."""
        for secret in self._distinctive:
            data = data.replace(secret, _filler(secret))
        return data

    def in_code(self, data: bytes) -> bytes:
        """Also overwrite the ordinary ones, where they are literals of Python."""
        return _overwritten(self.anywhere(data), self._in_code)

    def in_file(self, data: bytes) -> bytes:
        """Overwrite them in a file of any kind. In text, that includes `password: ordinary`."""
        if b"\0" in data[:_SNIFFED_BYTES]:
            return self.anywhere(data)
        return _overwritten(self.in_code(data), self._in_settings)


def without(data: bytes, literals: list[Literal]) -> bytes:
    """Return a pickle with these of its literals overwritten."""
    if not literals:
        return data
    changed = bytearray(data)
    for literal in literals:
        filler = b"*" if isinstance(literal.value, str) else b"\0"
        changed[literal.start : literal.end] = filler * (literal.end - literal.start)
    return bytes(changed)


def _is_ordinary(secret: str) -> bool:
    return len(secret) < SHORTEST_HIDDEN_IN_TEXT or bool(_ORDINARY.fullmatch(secret))


def _pattern_in_code(secret: str) -> bytes:
    escaped = re.escape(_encoded(secret))
    if secret.isdigit() and len(secret) >= _FEWEST_DIGITS:
        return rb"(?<![\w.])%b(?![\w.])" % escaped
    return rb"""(?<=['"])%b(?=\\?['"])|(?<=:)%b(?=@)""" % (escaped, escaped)


def _overwritten(data: bytes, patterns: list[bytes]) -> bytes:
    for pattern in patterns:
        data = re.sub(pattern, lambda match: _filler(match[0]), data)
    return data


def _filler(secret: bytes) -> bytes:
    return (b"0" if secret.isdigit() else b"*") * len(secret)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
