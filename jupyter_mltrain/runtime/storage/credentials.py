"""Encrypts the known credentials in a file that goes to a store, and decrypts them afterwards.

The rest of the file stays as it is. A pod has only the standard library, which has no cipher, so
this is the SIV construction: an HMAC of the text is its nonce, and SHAKE-256 gives the key stream.
"""

from __future__ import annotations

import hashlib
import hmac
import re
from collections.abc import Callable, Iterable, Iterator

_SHORTEST = 6  # as in masking: shorter values occur by chance
_LONGEST_PART = 256  # of a long credential, each part is encrypted by itself
_NONCE_BYTES = 16


class CredentialCipher:
    """Works on the chunks of a file. Only encrypting needs to know the credentials."""

    def __init__(self, key: str, credentials: Iterable[str] = ()) -> None:
        self._key = hmac.digest(key.encode(), b"credentials", "sha256")
        self._marker = hmac.digest(self._key, b"", "sha256").hex()[:32].encode()
        # By line, as JSON and the like write the line ends of a private key in their own way.
        lines = {line.strip() for text in credentials for line in text.splitlines()}
        encoded = (line.encode(errors="surrogatepass") for line in lines if len(line) >= _SHORTEST)
        self._texts = sorted(encoded, key=len, reverse=True)

    def has_credentials(self, chunks: Iterable[bytes]) -> bool:
        return _contains(chunks, self._texts)

    def is_encrypted(self, chunks: Iterable[bytes]) -> bool:
        return _contains(chunks, [self._marker])

    def encrypt(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Replace each credential. There must be at least one to look for."""
        pattern = re.compile(b"|".join(map(re.escape, self._texts)))
        return _substitute(chunks, pattern, self._encrypt_match, len(self._texts[0]))

    def decrypt(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        most = _NONCE_BYTES + _LONGEST_PART
        pattern = re.compile(rb"%s((?:[0-9a-f]{2}){1,%d})\." % (self._marker, most))
        return _substitute(chunks, pattern, self._decrypt_match, len(self._marker) + 2 * most + 1)

    def _encrypt_match(self, match: re.Match[bytes]) -> bytes:
        text = match[0]
        encrypted = b""
        for start in range(0, len(text), _LONGEST_PART):
            part = text[start : start + _LONGEST_PART]
            nonce = hmac.digest(self._key, part, "sha256")[:_NONCE_BYTES]
            digits = (nonce + self._apply_key_stream(nonce, part)).hex().encode()
            encrypted += self._marker + digits + b"."
        return encrypted

    def _decrypt_match(self, match: re.Match[bytes]) -> bytes:
        data = bytes.fromhex(match[1].decode())
        return self._apply_key_stream(data[:_NONCE_BYTES], data[_NONCE_BYTES:])

    def _apply_key_stream(self, nonce: bytes, data: bytes) -> bytes:
        stream = hashlib.shake_256(self._key + nonce).digest(len(data))
        return bytes(byte ^ stream[position] for position, byte in enumerate(data))


def _contains(chunks: Iterable[bytes], texts: list[bytes]) -> bool:
    """Tell whether any of the texts is in the chunks, or across two of them."""
    if not texts:
        return False
    overlap = max(map(len, texts))
    window = b""
    for chunk in chunks:
        window = window[-overlap:] + chunk
        if any(text in window for text in texts):
            return True
    return False


def _substitute(
    chunks: Iterable[bytes],
    pattern: re.Pattern[bytes],
    replace: Callable[[re.Match[bytes]], bytes],
    longest_match: int,
) -> Iterator[bytes]:
    """Do what `pattern.sub` does, to data that comes in chunks."""
    pending = b""
    for chunk in chunks:
        pending += chunk
        settled = len(pending) - longest_match  # a match that starts before this is whole
        position = 0
        for match in pattern.finditer(pending):
            if match.start() >= settled:
                break
            yield pending[position : match.start()] + replace(match)
            position = match.end()
        end = max(position, settled)
        yield pending[position:end]
        pending = pending[end:]
    yield pattern.sub(replace, pending)
