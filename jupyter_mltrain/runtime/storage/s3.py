"""S3 as an object store, through boto3. Import this only once boto3 is known to be there."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import IO, Any

import boto3
import urllib3
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config

from .object_store import Refused, copy

_PART_BYTES = 16 << 20
_MAX_PARTS = 10_000
_CODES_OF_BAD_KEYS = (
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
)
_NETWORK_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    urllib3.exceptions.HTTPError,
)


class KeysRefused(Refused):
    """The credentials are wrong, have expired, or cannot be had. Newer ones may work."""


class S3Store:
    """The objects under a prefix of a bucket, which `url` names as s3://BUCKET/PREFIX."""

    def __init__(
        self, url: str, session: boto3.Session, endpoint: str | None = None, timeout: float = 60
    ) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        prefix = prefix.strip("/")
        self._prefix = f"{prefix}/" if prefix else ""
        with as_os_errors():
            self._client = session.client("s3", endpoint_url=endpoint, config=_config(timeout))

    def sizes(self, prefix: str) -> dict[str, int]:
        paginator = self._client.get_paginator("list_objects_v2")
        with as_os_errors():
            return {
                item["Key"].removeprefix(self._prefix): item["Size"]
                for page in paginator.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix)
                for item in page.get("Contents", ())
                if not item["Key"].endswith("/")
            }

    def get(self, path: str, target: IO[bytes]) -> None:
        with as_os_errors():
            answer = self._client.get_object(Bucket=self._bucket, Key=self._key(path))
            with contextlib.closing(answer["Body"]) as body:
                copy(body, target, answer["ContentLength"])

    def put(self, path: str, source: IO[bytes], size: int) -> None:
        part_size = max(_PART_BYTES, size // _MAX_PARTS + 1)
        # One part at a time, as the memory counts against the pod's limit.
        transfer = TransferConfig(
            multipart_threshold=part_size, multipart_chunksize=part_size, use_threads=False
        )
        transfer.preferred_transfer_client = "classic"
        with as_os_errors():
            self._client.upload_fileobj(
                _Exactly(source, size), self._bucket, self._key(path), Config=transfer
            )

    def remove(self, paths: list[str]) -> None:
        # Deleting many at once needs a checksum that other servers than Amazon's often lack.
        with as_os_errors():
            for path in paths:
                self._client.delete_object(Bucket=self._bucket, Key=self._key(path))

    def _key(self, path: str) -> str:
        return (self._prefix + path).encode(errors="replace").decode()


def _config(timeout: float) -> Config:
    options: dict[str, Any] = {
        "connect_timeout": timeout,
        "read_timeout": timeout,
        "retries": {"mode": "standard", "total_max_attempts": 2},  # our callers try again too
    }
    # From 1.36 on, boto3 adds checksums that other servers than Amazon's often refuse.
    for name in ("request_checksum_calculation", "response_checksum_validation"):
        if name in Config.OPTION_DEFAULTS:
            options[name] = "when_required"
    return Config(**options)


class _Exactly:
    """The next so many bytes of a stream, which may be a file that is still growing."""

    def __init__(self, source: IO[bytes], size: int) -> None:
        self._source = source
        self._remaining = size

    def read(self, size: int = -1) -> bytes:
        wanted = self._remaining if size < 0 else min(size, self._remaining)
        data = self._source.read(wanted)
        if len(data) < wanted:
            raise ConnectionError("the data ended early")
        self._remaining -= wanted
        return data


@contextlib.contextmanager
def as_os_errors() -> Iterator[None]:
    """Turn boto3's errors into those of an object store."""
    try:
        yield
    except exceptions.ClientError as error:
        raise _error_for(error.response) from None
    except _NETWORK_ERRORS as error:
        raise ConnectionError(str(error).rstrip(".")) from None
    except (exceptions.ParamValidationError, ValueError) as error:  # a bad bucket or endpoint
        raise Refused(" ".join(str(error).split())[:200]) from None
    except EOFError:
        raise KeysRefused("the profile asks for a code, which cannot be typed here") from None
    except (exceptions.BotoCoreError, RuntimeError) as error:  # as from a login that has expired
        raise KeysRefused(str(error).strip().rstrip(".")) from None


def _error_for(answer: dict[str, Any]) -> OSError:
    """Return the error in a server's answer. It has only the code, as some messages quote keys."""
    code = answer.get("Error", {}).get("Code")
    status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    message = f"{code} (HTTP {status})"
    if status >= 500 or status in (408, 429) or code == "RequestTimeout":
        return ConnectionError(message)
    if code == "NoSuchKey":
        return FileNotFoundError(message)
    if code in _CODES_OF_BAD_KEYS:
        return KeysRefused(message)
    return Refused(message)
