"""Recognizes credentials, and keeps them out of anything that is shown."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

MASK = "********"

# Hiding every occurrence of a shorter value would wreck ordinary text.
SHORTEST_HIDDEN_IN_TEXT = 6
MOST_CONFIG_FIELDS = 200  # a longer mapping is data, such as a vocabulary
_SEARCH_DEPTH = 3
_SEARCH_WIDTH = 200
_SEARCH_CHARACTERS = 10_000

_SECRET_NAME = re.compile(
    r"(^|_)(\w*password|passwd|passphrase|secret|token|credentials?|auth|authorization"
    r"|[a-z]+_pwd|(db|ftp|mail|smtp|sql|user)_pass"
    r"|(api|access|secret|private|account|license|hf|openai|wandb)_?key)(_id|_value|_?\d+)?$"
)
# A config under such a name holds credentials, whatever its fields are called.
_SECRET_CONFIG = re.compile(
    r"(^|[._])(secrets?|credentials?|creds|passwords?|auth)\.|(^|\.)(api_?|access_?)?(keys|tokens)\."
    r"|\.(pwd?|pass|passwords|secrets|cookie|(api|access)_?(keys|tokens))$"
)
# Under any other name, only a long number is a credential: `token = 17` is none.
_PASSWORD_NAME = re.compile(r"(password|passwd|passphrase|(\b|_)pwd)$", re.IGNORECASE)
_SMALLEST_SECRET_NUMBER = 100_000
_COUNT_NAME = re.compile(r"(\b|_)(max|min|n|num)_", re.IGNORECASE)
_VOCABULARY_TOKEN = re.compile(r"(^|_)(bos|cls|end|eos|mask|oov|pad|sep|start|stop|unk)_token")
_SECRET_SHAPE = re.compile(
    r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-)[\w-]{20,}"
    r"|\bA[KS]IA[A-Z0-9]{16}\b"
    r"|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]+"
    r"|://[^\s:/@]*:(?P<password>[^\s/@]+)@"
    r"""|(?:(?<=--notify[ =])|(?<=--notify[ =]["'])|(?<=MLTRAIN_NOTIFY[ =]))\w+://[^\s"'\\]+"""
)


@functools.lru_cache(1024)
def is_secret_name(name: str) -> bool:
    """Tell whether a name, such as `apiKey` but not `pad_token`, is that of a credential."""
    if _SECRET_CONFIG.search(name.lower()):
        return True
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()
    return bool(_SECRET_NAME.search(snake_case)) and not _VOCABULARY_TOKEN.search(snake_case)


def is_secret(name: str, value: Any) -> bool:
    """Tell whether a text or a number is a credential, going by its name."""
    if isinstance(value, str):
        is_url_of_an_alert = "notify" in name.lower() and "://" in value
        return is_url_of_an_alert or (bool(value) and is_secret_name(name))
    if type(value) not in (int, float):
        return False
    if _PASSWORD_NAME.search(name):
        return True
    is_long = isinstance(value, int) and abs(value) >= _SMALLEST_SECRET_NUMBER
    return is_long and is_secret_name(name) and not _COUNT_NAME.search(name)


def find_secrets(name: str, value: Any, depth: int = _SEARCH_DEPTH) -> Iterator[str]:
    """Yield the text in `value` that looks like a credential, by its name or by its shape."""
    if is_secret(name, value):
        yield str(value)
    if isinstance(value, str):
        for match in _SECRET_SHAPE.finditer(value, 0, _SEARCH_CHARACTERS):
            yield match["password"] or match[0]
    elif depth > 0:
        for key, item in itertools.islice(_members(name, value), _SEARCH_WIDTH):
            yield from find_secrets(key, item, depth - 1)


def _members(name: str, value: Any) -> Iterable[tuple[str, Any]]:
    """Return what a container or an object of settings holds, each with its name.

    The name of a field begins with a dot, as `pwd` is a credential only there.
    """
    if isinstance(value, (list, tuple)):
        return ((name, item) for item in value)
    fields = {}
    if isinstance(value, dict):
        fields = value
    elif type(value).__module__ in ("__main__", "argparse", "types"):
        fields = getattr(value, "__dict__", {})
    is_data = len(fields) > MOST_CONFIG_FIELDS
    return (
        (f".{key}", None if is_data and type(item) is int else item) for key, item in fields.items()
    )


class Masker:
    """Replaces known secrets with `MASK`."""

    def __init__(self, secrets: Iterable[str]) -> None:
        # Output is masked a line at a time, so each line of a secret counts on its own.
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        long_enough = (line for line in lines if len(line) >= SHORTEST_HIDDEN_IN_TEXT)
        self._secrets = sorted(long_enough, key=len, reverse=True)

    @classmethod
    def of(cls, *named: Mapping[str, Any], also: Iterable[str] = ()) -> Masker:
        """Return a masker of what looks like a credential among these values, and of `also`."""
        secrets = list(also)
        for values in named:
            for name, value in values.items():
                secrets.extend(find_secrets(name, value))
        return cls(secrets)

    def text(self, text: str) -> str:
        """Mask the secrets in a text."""
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text

    def data(self, value: Any) -> Any:
        """Mask the text anywhere in JSON-like data."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {key: self.data(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.data(item) for item in value]
        return value

    def named(self, name: str, value: Any) -> Any:
        """Return a parameter or an environment variable as it may be shown."""
        if is_secret(name, value):
            return MASK
        if isinstance(value, dict):
            return {key: self.named(f".{key}", item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.named(name, item) for item in value]
        return self.data(value)
