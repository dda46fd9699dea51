"""Copies a job's results from its store to its folder, if they are as its pods signed them."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ....errors import Error
from ....records.folder import RunFolder
from ....records.home import Home
from ....runtime.events import Finding
from ....runtime.files import make_folder
from ....runtime.storage import object_store
from ....runtime.storage.layout import CHECKPOINTS, Paths
from ....runtime.storage.object_store import ObjectStore
from ....runtime.storage.signed_files import BadSignature, SignedFiles, is_blob
from ....views import wording
from ..client.kubeconfig import ClusterError
from ..objects.run_objects import RunObjects, read_setup
from .payload import signing_key_file

_OUTPUTS = "outputs/"
_FOLDERS = (_OUTPUTS, "artifacts/", CHECKPOINTS, "resume/")
_REJECTED = "unverified"  # the folder of a run that has the files which failed the check


class ResultFiles:
    """The outputs, artifacts and checkpoints of one job."""

    def __init__(
        self, home: Home, folder: RunFolder, run_objects: RunObjects, paths: Paths
    ) -> None:
        self.rejected: list[str] = []  # the names of those that failed the check
        self._home = home
        self._folder = folder
        self._run_objects = run_objects
        self._paths = paths

    @property
    def has_rejected_outputs(self) -> bool:
        return any(name.startswith(_OUTPUTS) for name in self.rejected)

    def fetch(self, store: ObjectStore) -> None:
        """Fetch them all. It can be repeated."""
        self.rejected = []
        key = self._signing_key()
        signed_files = SignedFiles(store, self._paths.run, key) if key else None
        paths = [path for folder in _FOLDERS for path in store.sizes(self._paths.run + folder)]
        names = [path.removeprefix(self._paths.run) for path in paths]
        # The blobs come before the manifests, without which nothing loads them.
        for name in sorted(filter(_is_a_result, names), key=is_blob, reverse=True):
            target = self._folder.inside(name)
            make_folder(target.parent)
            if is_blob(name) and self._reuse_local_blob(target):
                continue
            if signed_files:
                self._fetch_checked(signed_files, name, target)
            else:
                object_store.download(store, self._paths.run + name, target)
            if target.exists():
                target.chmod(0o600)

    def finding(self) -> Finding:
        """Say which files have been rejected."""
        names = wording.listed([f"`{name}`" for name in self.rejected], 3)
        return Finding(
            "bad-signature",
            "These files were not loaded, because they have changed since the run stored them: "
            f"{names}.",
            f"Find out who else can write to the store. The copies are in `{_REJECTED}` of "
            "`run.folder`; do not unpickle them.",
        )

    def _fetch_checked(self, signed_files: SignedFiles, name: str, target: Path) -> None:
        aside = self._folder.inside(f"{_REJECTED}/{name}")
        is_spoilt = name.startswith(_OUTPUTS) and not is_blob(name) and self.has_rejected_outputs
        try:
            signed_files.fetch(name, aside if is_spoilt else target, aside)
        except BadSignature:
            self.rejected.append(name)

    def _reuse_local_blob(self, blob: Path) -> bool:
        """Link a blob from the home folder if that has it. Return whether the run has it now.

        Such a blob needs no check, as we have checked it before or made it ourselves.
        """
        with contextlib.suppress(OSError):
            blob.hardlink_to(self._home.blobs.folder / blob.name)
        return blob.exists()

    def _signing_key(self) -> str | None:
        """Return the run's key, or None if a release that did not sign has submitted it."""
        run_objects = self._run_objects
        with contextlib.suppress(FileNotFoundError):
            return signing_key_file(self._home.folder(run_objects.run)).read_text()
        try:
            setup = read_setup(run_objects.cluster, run_objects.run)
        except ClusterError as error:
            if error.code == "missing-right" and self._home.started_here(run_objects.record):
                return None
            raise
        if setup is None:
            message = f"The results of {run_objects.run} cannot be checked: its Secret has gone."
            raise Error("results-lost", message, "Run it again.")
        return setup.get("signing_key")


def _is_a_result(name: str) -> bool:
    """Tell whether a name that the store has listed stays within the folders of the results."""
    return name.startswith(_FOLDERS) and ".." not in name.split("/")
