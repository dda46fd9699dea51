"""Turns the bytes of a YAML or JSON file into text, in the encodings that YAML allows."""

from __future__ import annotations

from yaml.reader import Reader


class _Decoder(Reader):
    """PyYAML's reader, which takes UTF-8 and UTF-16."""

    def check_printable(self, data: str) -> None:
        """Accept any character, as the text may yet be cleaned. The parser checks what is left."""


def decode(data: bytes) -> str:
    """Return the text without its BOM. Raise `yaml.reader.ReaderError` if it cannot be decoded."""
    text: str = _Decoder(data).buffer
    return text.removeprefix("\ufeff").removesuffix("\0")  # the reader marks the end with a NUL
