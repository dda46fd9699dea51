"""Opens S3 in a pod: with the pod's own credentials, or else with those that the notebook lends."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import IO, TypeVar

from ...errors import Error
from . import layout
from .object_store import ObjectStore

T = TypeVar("T")

_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_PIP_OPTIONS = ("--no-user", "--no-input", "--no-cache-dir", "--no-compile", "--quiet")


def provide_boto3(environment: Mapping[str, str]) -> None:
    """Install boto3 if the image lacks it. It is the agent's alone, so the code's packages stay."""
    if importlib.util.find_spec("boto3"):
        return
    if not layout.BOTO3.exists():
        draft = layout.BOTO3.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        pip = subprocess.run(
            [sys.executable, "-m", "pip", "install", *_PIP_OPTIONS, f"--target={draft}", "boto3"],
            env={**environment, "TMPDIR": str(layout.LOCAL), "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        if pip.returncode:
            problem = pip.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ").rstrip(".")
            raise Error(
                "pip-failed",
                f"An S3 store needs boto3. The image lacks it, and pip failed: {problem}.",
                "Use an `--image` that has boto3, or name an index with `--env PIP_INDEX_URL=...`.",
            )
        draft.rename(layout.BOTO3)
    sys.path.insert(0, str(layout.BOTO3))


class RenewingStore:
    """S3 for a job that may outlive its keys. When they are refused, it looks for newer ones.

    boto3 renews a role's credentials by itself. Keys are renewed by whoever updates their Secret.
    `access` is `Setup.s3`, and `environment` is the code's.
    """

    def __init__(self, access: Mapping[str, str], environment: Mapping[str, str]) -> None:
        self._access = access
        self._environment = environment
        self._store: ObjectStore | None = None
        self._has_worked = False
        self._lock = threading.Lock()
        # boto3 takes its settings from the variables of this process.
        for name, value in environment.items():
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                os.environ[name] = value
        self._keys_of_secrets = [
            path
            for path in layout.USER_SECRETS.glob("*/AWS_*")
            if path.name in _KEY_VARIABLES and path.read_text() == environment.get(path.name)
        ]

    def sizes(self, prefix: str) -> dict[str, int]:
        return self._request(lambda store: store.sizes(prefix))

    def get(self, path: str, target: IO[bytes]) -> None:
        self._request(lambda store: store.get(path, target))

    def put(self, path: str, source: IO[bytes], size: int) -> None:
        self._request(lambda store: store.put(path, source, size))

    def remove(self, paths: list[str]) -> None:
        self._request(lambda store: store.remove(paths))

    def _request(self, action: Callable[[ObjectStore], T]) -> T:
        from .s3 import KeysRefused

        try:
            with self._lock:
                store = self._store = self._store or self._open()
            result = action(store)
        except KeysRefused as refusal:
            self._store = None
            if self._has_worked:  # so they have expired, and another try may find their successors
                raise ConnectionError(f"its keys no longer work: {refusal}") from None
            raise
        self._has_worked = True
        return result

    def _open(self) -> ObjectStore:
        import boto3
        import botocore.session

        from . import s3

        for path in self._keys_of_secrets:  # unlike variables, files follow their Secret
            with contextlib.suppress(OSError):
                os.environ[path.name] = path.read_text()
        endpoint = self._setting("endpoint", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
        region = self._setting("region", "AWS_REGION", "AWS_DEFAULT_REGION")
        lent = self._lent_keys()
        with s3.as_os_errors():
            own = botocore.session.get_session()
            if lent:  # the node's role is not the pod's own, and is seldom meant for the bucket
                own.get_component("credential_provider").remove("iam-role")
                if not own.get_credentials():
                    own.set_credentials(lent["key"], lent["secret"], lent["token"] or None)
            session = boto3.Session(botocore_session=own, region_name=region)
        return s3.S3Store(self._access["url"], session, endpoint)

    def _setting(self, name: str, *variables: str) -> str | None:
        """Return the first of the pod's variables that is set, or else the notebook's setting."""
        values = [*map(self._environment.get, variables), self._access.get(name)]
        return next(filter(None, values), None)

    def _lent_keys(self) -> Mapping[str, str]:
        """Return the latest keys from the notebook, if it has lent any."""
        if "key" not in self._access:
            return {}
        with contextlib.suppress(FileNotFoundError):
            renewed: dict[str, str] = json.loads(layout.RENEWED_KEYS.read_bytes())
            if renewed.get("run") == self._access["run"]:  # a warm pod has an earlier run's Secret
                return renewed
        return self._access
