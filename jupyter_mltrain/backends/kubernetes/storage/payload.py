"""Packs what goes to the pods: the runtime and small blobs in a Secret, the rest for the store."""

from __future__ import annotations

import base64
import functools
import io
import json
import secrets
import zipfile
from collections.abc import Iterable
from pathlib import Path

import cloudpickle

from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import KubernetesPlan
from ....runtime.bundle import Bundle
from ....runtime.files import make_folder, write_atomically
from ....runtime.serialization import to_json
from ....runtime.storage import layout, object_store
from ....runtime.storage.setup import JobSetup, Setup
from ....runtime.storage.signed_files import SignedFiles
from ....runtime.values.blobs import digest_of
from ..objects import supporting
from . import aws

_SECRET_BYTES = 1_000_000  # of the 1 MiB that a Secret holds
_ENTRY_BYTES = 250  # what a zip file spends on a member, besides its content
_BEST_RATIO = 8  # larger blobs are not worth compressing to see whether they fit
# Unpacked, its modules are compiled once for all the pod's processes, and not twice for each.
_MAIN = f"""\
import contextlib, os, sys, zipfile
folder = "{layout.LOCAL}/runtime"
if not os.path.exists(folder):
    draft = folder + str(os.getpid())
    zipfile.ZipFile(sys.path[0]).extractall(draft)
    with contextlib.suppress(OSError):
        os.rename(draft, folder)
sys.path[0] = folder
from jupyter_mltrain.runtime.agent import main
main()
""".encode()


class Payload:
    """What is sent to a run's pods. `large` has the blobs that do not fit in the Secret."""

    def __init__(self, home: Home, folder: RunFolder, record: Record, plan: KubernetesPlan) -> None:
        self._home = home
        self._folder = folder
        self._record = record
        self._plan = plan
        self._steps: dict[str, JobSetup] = {}
        if record.steps:
            # A Workflow has a bundle for each step and condition that it runs, and none of its own.
            self._bundle = ""
            manifests = []
            for step in record.steps:
                for key, work in step.works():
                    manifest = folder.sent_bundle(key)
                    if manifest.exists():
                        manifests.append(manifest)
                        digest = digest_of(manifest.read_bytes())
                        self._steps[key] = _job_setup(KubernetesPlan.of(work.plan), digest)
        else:
            self._bundle = digest_of(folder.bundle_file.read_bytes())
            manifests = [folder.bundle_file]

        self._manifests = manifests
        self._blobs = _blobs_by_priority(home, manifests)
        self._small = self._choose_small_blobs()
        self.large = {
            digest: path for digest, path in self._blobs.items() if digest not in self._small
        }
        self.large_bytes = sum(path.stat().st_size for path in self.large.values())

    def secret_data(self) -> dict[str, str]:
        """Return the `data` of the run's Secret."""
        small_blobs = ((digest, self._blobs[digest].read_bytes()) for digest in self._small)
        setup = self._setup()
        files = {
            layout.RUNTIME.name: runtime(),
            layout.SETUP.name: json.dumps(to_json(setup)).encode(),
            layout.SMALL_BLOBS.name: _zip(small_blobs),
        }
        if setup.s3 and setup.s3.get("token"):  # see `key_renewal`
            files[layout.RENEWED_KEYS.name] = b"{}"
        return {name: base64.b64encode(content).decode() for name, content in files.items()}

    def send(self, store: object_store.ObjectStore) -> None:
        """Upload the large blobs that the store lacks. No credential goes there unencrypted."""
        paths = layout.Paths(self._record.name)
        own_files = SignedFiles(store, paths.inputs, self._signing_key(), self._credentials())
        private = {digest for digest, file in self.large.items() if own_files.has_credentials(file)}
        shared = [digest for digest in self.large if digest not in private]
        object_store.write_json(store, paths.uses, shared)
        stored_sizes = store.sizes(paths.BLOBS)
        for digest, file in self.large.items():
            if digest in private:
                own_files.send(digest, file)
            elif stored_sizes.get(paths.BLOBS + digest) != file.stat().st_size:
                object_store.upload(store, paths.BLOBS + digest, file)

    def _credentials(self) -> set[str]:
        programs = [Bundle.read(each).load_program(self._home.blobs) for each in self._manifests]
        return {credential for program in programs for credential in program.credentials()}

    def _signing_key(self) -> str:
        """Return the run's key, which is drawn the first time."""
        path = signing_key_file(self._folder)
        if not path.exists():
            make_folder(path.parent)
            write_atomically(path, secrets.token_hex(32).encode())
        return path.read_text()

    def _s3_access(self) -> dict[str, str] | None:
        """Return `Setup.s3`."""
        url = self._plan.store
        if not (url and self._plan.uses_s3):
            return None
        account = aws.logged_in(url)
        access = {"url": url, **account.address()}
        if aws.lends_keys(self._record):
            access |= {**account.keys(), "run": self._record.name}
        return access

    def _choose_small_blobs(self) -> list[str]:
        """Return the digests of the blobs that fit in the Secret."""
        bulk_of_setup = to_json([self._plan.replicas, self._plan.search, self._steps])
        room = _SECRET_BYTES - len(runtime()) - len(json.dumps(bulk_of_setup))
        chosen = []
        for digest, path in self._blobs.items():
            if path.stat().st_size >= room * _BEST_RATIO:
                continue
            size = len(_zip([(digest, path.read_bytes())])) + _ENTRY_BYTES
            if size <= room:
                room -= size
                chosen.append(digest)
            elif len(chosen) > 1:  # the rest are larger
                break
        return chosen

    def _setup(self) -> Setup:
        run = self._record.name
        return Setup(
            **vars(_job_setup(self._plan, self._bundle)),
            run=run,
            token=self._record.token,
            file_server_host=None if self._plan.store else supporting.file_server_host(run),
            file_server_key=secrets.token_hex(16),
            signing_key=self._signing_key(),
            s3=self._s3_access(),
            steps=self._steps or None,
        )


def signing_key_file(folder: RunFolder) -> Path:
    """Return where the home folder that has submitted a run keeps its key until it ends."""
    return folder.scratch / "signing-key"


def _job_setup(plan: KubernetesPlan, bundle: str) -> JobSetup:
    return JobSetup(
        config=plan.config,
        replicas=plan.replicas,
        bundle=bundle,
        workdir=plan.workdir,
        moved_from=plan.moved_from,
        space=plan.search.space if plan.search else None,
        objective=plan.search.objective if plan.search else None,
    )


def _blobs_by_priority(home: Home, manifests: list[Path]) -> dict[str, Path]:
    """Return the files of these bundles by digest, in the order of their claim to the Secret.

    Programs come first, as they may hold credentials. Then come the manifests, and then the rest
    from the smallest up.
    """
    bundles = [Bundle.read(manifest) for manifest in manifests]
    blobs = {bundle.program: home.blobs.folder / bundle.program for bundle in bundles}
    for manifest in manifests:
        blobs[digest_of(manifest.read_bytes())] = manifest
    digests = sorted({digest for bundle in bundles for digest in bundle.digests()})
    files = [home.blobs.folder / digest for digest in digests]
    for file in sorted(files, key=lambda file: file.stat().st_size):
        blobs[file.name] = file
    return blobs


@functools.cache
def runtime() -> bytes:
    """Return the runtime as a zip file that Python can run.

    It has the notebook's own cloudpickle, whose private functions the pickles call.
    """
    package = Path(__file__).parents[3]
    our_files = [package / "__init__.py", package / "errors.py", *package.glob("runtime/**/*.py")]
    pickler = Path(cloudpickle.__file__).parent
    members = _as_members(package, our_files) + _as_members(pickler, pickler.glob("*.py"))
    return _zip([("__main__.py", _MAIN), *sorted(members)])


def _as_members(package: Path, files: Iterable[Path]) -> list[tuple[str, bytes]]:
    """Return the name in a zip file and the content of each of these files of a package."""
    return [(str(file.relative_to(package.parent)), file.read_bytes()) for file in files]


def _zip(members: Iterable[tuple[str, bytes]]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members:
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
