"""Replaces the keys to S3 that have been lent to a run's pods, before they expire."""

from __future__ import annotations

import base64
import contextlib
import json
import threading

from ....errors import Error
from ....records.folder import Record
from ....records.plans import KubernetesPlan
from ....runtime.storage import layout
from ..client.connection import Cluster
from ..client.resources import SECRETS
from ..objects.run_objects import read_setup
from . import aws

# boto3 gets new keys 15 minutes before the old ones expire, and pods see them within 2 minutes.
_PAUSE_SECONDS = 10


class KeyRenewal:
    """Keeps this machine's latest keys in the run's Secret, from a thread of its recorder."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._plan = KubernetesPlan.of(record.plan)
        self._account: aws.Account | None = None
        self._access: dict[str, str] | None = None  # `Setup.s3`, once it has been read
        self._lent: dict[str, str] = {}
        self._is_stopped = threading.Event()

    def start(self) -> None:
        if self._plan.uses_s3 and aws.lends_keys(self._record):
            threading.Thread(target=self._run, name="key renewal", daemon=True).start()

    def stop(self) -> None:
        self._is_stopped.set()

    def _run(self) -> None:
        while not self._is_stopped.wait(_PAUSE_SECONDS):
            # The login or the network may come back. The pods say so if their keys stop working.
            with contextlib.suppress(OSError, Error):
                self._renew()

    def _renew(self) -> None:
        if self._access is None:
            setup = read_setup(Cluster(self._plan.target), self._record.name)
            if setup is None:  # it is still being submitted
                return
            self._access = self._lent = setup["s3"]
        if not self._access.get("token"):  # such keys do not expire
            self.stop()
            return
        if not (self._account and self._account.renews_keys()):
            self._account = aws.Account()  # a login tool may have rewritten the profile
        keys = self._account.keys()
        if keys.get("token") and keys["token"] != self._lent["token"]:
            self._lend(self._account, keys, self._access)

    def _lend(self, account: aws.Account, keys: dict[str, str], access: dict[str, str]) -> None:
        # A recorder that has taken over may have the settings of another shell.
        if account.address().get("endpoint") != access.get("endpoint"):
            return
        run = self._record.name
        account.open(access["url"]).sizes(layout.Paths(run).marks)  # raises unless they work
        content = base64.b64encode(json.dumps({**keys, "run": run}).encode()).decode()
        changes = {"data": {layout.RENEWED_KEYS.name: content}}
        Cluster(self._plan.target).patch(SECRETS, run, changes)
        self._lent = keys
