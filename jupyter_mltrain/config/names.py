"""Makes names for jobs and runs that are safe in paths, shells and Kubernetes."""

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
_DIGEST_LENGTH = 6
_SUFFIX_LENGTH = len(PLACEHOLDER_SUFFIX)
_SUFFIX_LETTERS = "bcdfghjkmnpqrstvwz23456789"
_BASE_36_DIGITS = string.digits + string.ascii_lowercase


def job_name(title: str) -> str:
    """Turn any title into a job's name.

    A title that is too long or is not ASCII gets a digest, so that different titles stay apart.
    """
    decomposed = unicodedata.normalize("NFKD", title.casefold())
    letters = "".join(c for c in decomposed if not unicodedata.combining(c))
    name = re.sub(r"[^a-z0-9]+", "-", letters).strip("-")
    if not name[:1].isalpha():
        name = f"job-{name}".strip("-")
    if len(name) > _LONGEST_JOB_NAME or not letters.isascii():
        digest = hashlib.sha256(letters.encode(errors="replace")).hexdigest()
        suffix = f"-{digest[:_DIGEST_LENGTH]}"
        name = name[: _LONGEST_JOB_NAME - len(suffix)].rstrip("-") + suffix
    return name


def new_run_name(job: str) -> str:
    """Return the job's name with a random suffix."""
    suffix = "".join(secrets.choice(_SUFFIX_LETTERS) for _ in range(_SUFFIX_LENGTH))
    return f"{job}-{suffix}"


def timed_run_name(job: str, moment: float) -> str:
    """Return the job's name with the minute of `moment` as its suffix.

    Every machine makes the same name for a minute, and the suffix repeats only after three years.
    """
    minutes = int(moment // 60)
    suffix = ""
    for _ in range(_SUFFIX_LENGTH):
        minutes, digit = divmod(minutes, 36)
        suffix = _BASE_36_DIGITS[digit] + suffix
    return f"{job}-{suffix}"
