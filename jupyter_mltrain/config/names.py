"""Job and run names that are safe in paths, shells and Kubernetes."""

from __future__ import annotations

import hashlib
import re
import secrets
import string
import unicodedata

PLACEHOLDER_SUFFIX = "xxxx"
RUN_NAME = re.compile(r"(?P<job>[a-z][a-z0-9-]{0,63})-[a-z0-9]{4}")
PART_NAME = re.compile(rf"{RUN_NAME.pattern}(-[a-z0-9]{{1,20}}){{1,3}}")  # of a trial or a step

_LONGEST_JOB_NAME = 40  # leaves room for the suffix and "-evaluator-0" in a DNS label
_SUFFIX_LETTERS = "bcdfghjkmnpqrstvwz23456789"


def job_name(title: str) -> str:
    """Any text, made safe. Titles that lose more than punctuation stay apart by a digest."""
    decomposed = unicodedata.normalize("NFKD", title.casefold())
    letters = "".join(c for c in decomposed if not unicodedata.combining(c))
    name = re.sub(r"[^a-z0-9]+", "-", letters).strip("-")
    if not name[:1].isalpha():
        name = f"job-{name}".strip("-")
    if len(name) > _LONGEST_JOB_NAME or not letters.isascii():
        digest = hashlib.sha256(letters.encode(errors="replace")).hexdigest()[:6]
        name = f"{name[: _LONGEST_JOB_NAME - 7].rstrip('-')}-{digest}"
    return name


def new_run_name(job: str) -> str:
    return f"{job}-{''.join(secrets.choice(_SUFFIX_LETTERS) for _ in range(4))}"


def timed_run_name(job: str, moment: float) -> str:
    """The same on every machine, and another for each minute of three years."""
    minute, digits = int(moment // 60), string.digits + string.ascii_lowercase
    return f"{job}-{''.join(digits[minute // 36**place % 36] for place in (3, 2, 1, 0))}"
