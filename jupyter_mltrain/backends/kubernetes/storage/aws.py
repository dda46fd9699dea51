"""What this machine knows about S3: its address and region, and credentials that renew."""

from __future__ import annotations

import os
from typing import Any

from ....errors import Error
from ....records.folder import Record
from ....records.plans import KubernetesPlan
from ....runtime.storage.object_store import ObjectStore

HINT = (
    "Check the bucket, and your AWS profile or AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and "
    "AWS_ENDPOINT_URL."
)


def logged_in(url: str) -> Account:
    """Return this process's account, or raise `bad-store` if it has no credentials for a store."""
    try:
        account = Account()
        has_keys = bool(account.keys())
    except OSError as error:
        message = f"The AWS credentials for {url} cannot be loaded: {error}."
        hint = "Log in again, as with `aws sso login`, or correct the AWS profile."
        raise Error("bad-store", message, hint) from None
    if not has_keys:
        raise Error("bad-store", f"There are no credentials for {url}.", HINT)
    return account


def lends_keys(record: Record) -> bool:
    """Tell whether any of a run's pods need this machine's keys to reach its store."""
    plans = [work.plan for step in record.steps for _, work in step.works()] or [record.plan]
    on_cluster = map(KubernetesPlan.of, plans)
    return any(plan.uses_s3 and not plan.has_aws_identity for plan in on_cluster)


class Account:
    """The AWS settings of this process, as boto3 finds them. Every failure is an `OSError`."""

    def __init__(self) -> None:
        import boto3  # it is slow to import

        from ....runtime.storage import s3

        self._s3 = s3
        with s3.as_os_errors():
            # boto3 reads only AWS_DEFAULT_REGION, and AWS's other tools this one first.
            self._session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)

    def address(self) -> dict[str, str]:
        """Return the "endpoint" and the "region" that the variables or the profile set, if any."""
        from botocore import UNSIGNED
        from botocore.config import Config

        def endpoint(**options: Any) -> str:
            config = Config(signature_version=UNSIGNED, **options)
            return str(self._session.client("s3", config=config).meta.endpoint_url)

        with self._s3.as_os_errors():
            found = {"region": self._session.region_name}
            if endpoint() != endpoint(ignore_configured_endpoint_urls=True):
                found["endpoint"] = endpoint()
        return {name: value for name, value in found.items() if value}

    def keys(self) -> dict[str, str]:
        """Return the present "key", "secret" and "token", or nothing if there are none."""
        with self._s3.as_os_errors():
            credentials = self._session.get_credentials()
            if credentials is None:
                return {}
            frozen = credentials.get_frozen_credentials()
        return {"key": frozen.access_key, "secret": frozen.secret_key, "token": frozen.token or ""}

    def renews_keys(self) -> bool:
        """Tell whether `keys` gets new ones before they expire, as it does for a role."""
        with self._s3.as_os_errors():
            return hasattr(self._session.get_credentials(), "refresh_needed")

    def open(self, url: str, timeout: float = 60) -> ObjectStore:
        return self._s3.S3Store(url, self._session, timeout=timeout)

    def open_as_pods(self, access: dict[str, str]) -> ObjectStore:
        """Open S3 with the keys that were lent to a run's pods. `access` is its `Setup.s3`."""
        import boto3

        keys = (access["key"], access["secret"], access.get("token") or None)
        with self._s3.as_os_errors():
            session = boto3.Session(*keys, region_name=access.get("region"))
        return self._s3.S3Store(access["url"], session, access.get("endpoint"))
