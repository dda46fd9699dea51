"""What goes to the pods: the runtime and the small blobs in a Secret, the rest through a depot."""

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
from ....runtime import serialization
from ....runtime.bundle import Bundle
from ....runtime.storage import layout, object_store
from ....runtime.values.blobs import digest_of
from ..objects import supporting
from . import stores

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
    def __init__(self, home: Home, folder: RunFolder, record: Record, plan: KubernetesPlan) -> None:
        self._record, self._plan = record, plan
        # A Workflow has a bundle for each step and gate that it runs.
        works = {key: work for step in record.steps for key, work in step.works()}
        paths = {key: folder.sent_bundle(key) for key in works} or {"": folder.bundle_file}
        paths = {key: path for key, path in paths.items() if not key or path.exists()}
        manifests = {key: digest_of(path.read_bytes()) for key, path in paths.items()}
        self._manifest = manifests.pop("", "")
        self._steps = {
            key: _of_code(KubernetesPlan.of(works[key].plan), digest)
            for key, digest in manifests.items()
        }
        bundles = list(map(Bundle.read, paths.values()))
        digests = sorted({digest for bundle in bundles for digest in bundle.digests()})
        others = {digest: home.blobs.folder / digest for digest in digests}
        # Programs come first, as they may hold credentials.
        self._files = {bundle.program: others[bundle.program] for bundle in bundles}
        self._files |= {digest_of(path.read_bytes()): path for path in paths.values()}
        self._files |= dict(sorted(others.items(), key=lambda item: item[1].stat().st_size))
        self._small = self._fitting()
        self.large = {d: path for d, path in self._files.items() if d not in self._small}
        self.large_bytes = sum(path.stat().st_size for path in self.large.values())

    def secret_data(self) -> dict[str, str]:
        small = ((digest, self._files[digest].read_bytes()) for digest in self._small)
        files = {
            layout.RUNTIME.name: runtime(),
            layout.SETUP.name: json.dumps(serialization.to_json(self._setup())).encode(),
            layout.SMALL_BLOBS.name: _zip(small),
        }
        return {name: base64.b64encode(content).decode() for name, content in files.items()}

    def send(self, store: object_store.ObjectStore) -> None:
        """Only what the depot lacks."""
        object_store.write_json(store, layout.Paths(self._record.name).uses, list(self.large))
        present = store.sizes(layout.Paths.BLOBS)
        for digest, path in self.large.items():
            if present.get(layout.Paths.BLOBS + digest) != path.stat().st_size:
                object_store.upload(store, layout.Paths.BLOBS + digest, path)

    def _fitting(self) -> list[str]:
        room = (
            _SECRET_BYTES
            - len(runtime())
            - len(
                json.dumps(
                    serialization.to_json([self._plan.replicas, self._plan.search, self._steps])
                )
            )
        )
        fitting = []
        for digest, path in self._files.items():
            if path.stat().st_size < room * _BEST_RATIO:
                size = len(_zip([(digest, path.read_bytes())])) + _ENTRY_BYTES
                if size <= room:
                    room -= size
                    fitting.append(digest)
                elif len(fitting) > 1:  # the rest are larger
                    break
        return fitting

    def _setup(self) -> layout.Setup:
        plan, run = self._plan, self._record.name
        return layout.Setup(
            run=run,
            token=self._record.token,
            keeper=None if plan.store else supporting.file_server_host(run),
            keeper_key=secrets.token_hex(16),
            s3=stores.s3_access(plan),
            steps=self._steps or None,
            **vars(_of_code(plan, self._manifest)),
        )


def _of_code(plan: KubernetesPlan, bundle: str) -> layout.JobSetup:
    return layout.JobSetup(
        config=plan.config,
        replicas=plan.replicas,
        bundle=bundle,
        workdir=plan.workdir,
        moved_from=plan.moved_from,
        space=plan.search.space if plan.search else None,
        objective=plan.search.objective if plan.search else None,
    )


@functools.cache
def runtime() -> bytes:
    """With the notebook's own cloudpickle, whose private functions the pickles call."""
    package, pickler = Path(__file__).parents[3], Path(cloudpickle.__file__).parent
    ours = [package / "__init__.py", package / "errors.py", *package.glob("runtime/**/*.py")]
    files = [(p, package.parent) for p in ours] + [
        (p, pickler.parent) for p in pickler.glob("*.py")
    ]
    members = [(str(path.relative_to(root)), path.read_bytes()) for path, root in files]
    return _zip([("__main__.py", _MAIN), *sorted(members)])


def _zip(members: Iterable[tuple[str, bytes]]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members:
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
