"""What goes to a store comes back as it was, or not at all."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_mltrain.runtime.agent import inputs, steps
from jupyter_mltrain.runtime.bundle import Bundle, Program
from jupyter_mltrain.runtime.serialization import from_json
from jupyter_mltrain.runtime.storage import layout
from jupyter_mltrain.runtime.storage.credentials import CredentialCipher
from jupyter_mltrain.runtime.storage.object_store import FolderStore
from jupyter_mltrain.runtime.storage.setup import Setup
from jupyter_mltrain.runtime.storage.signed_files import BadSignature, FileChanged, SignedFiles
from jupyter_mltrain.runtime.storage.sync import Storage
from jupyter_mltrain.runtime.values.blobs import Blobs

CREDENTIALS = ["hunter2", "hunter2-and-more", "pässwörd.*", "k" * 700, "first line\nsecond line"]
LINES = [line.encode() for text in CREDENTIALS for line in text.splitlines()]


def in_chunks(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(LINES) | st.binary(max_size=900)), st.integers(5, 2000))
def test_credentials_are_encrypted_wherever_a_chunk_ends(parts, size):
    data = b"".join(parts)
    cipher = CredentialCipher("key", CREDENTIALS)
    encrypted = b"".join(cipher.encrypt(in_chunks(data, size)))

    assert cipher.has_credentials(in_chunks(data, size)) == any(line in data for line in LINES)
    assert not any(line in encrypted for line in LINES)
    assert b"".join(CredentialCipher("key").decrypt(in_chunks(encrypted, size))) == data
    assert b"".join(CredentialCipher("other").decrypt([encrypted])) == encrypted


def test_a_signature_holds_for_one_key_one_path_and_the_latest_content(tmp_path):
    root, file, copy = tmp_path / "store", tmp_path / "file", tmp_path / "copy"
    store = FolderStore(root)
    sender = SignedFiles(store, "runs/a/", "key")
    for content in ("earlier", "latest"):
        file.write_text(content)
        os.utime(file, (1000, 1000))
        sender.send("last", file)

    def fetch(name, folder="runs/a/", key="key"):
        SignedFiles(store, folder, key).fetch(name, copy)

    fetch("last")
    assert (copy.read_text(), copy.stat().st_mtime) == ("latest", 1000)
    copy.unlink()
    with pytest.raises(BadSignature):
        fetch("last", key="other")
    (root / "runs/a/best").write_text("latest")
    with pytest.raises(BadSignature):
        fetch("best")
    (root / "runs/b").symlink_to("a")
    with pytest.raises(BadSignature):
        fetch("last", folder="runs/b/")
    (root / "runs/a/last").write_text("earlier")
    with pytest.raises(BadSignature):
        fetch("last")
    assert sorted(os.listdir(tmp_path)) == ["file", "store"]  # noqa: PTH208


@pytest.mark.parametrize("credentials", [[], ["hunter2"]])
def test_a_file_that_is_rewritten_as_it_is_sent_leaves_the_earlier_one(tmp_path, credentials):
    file, copy = tmp_path / "file", tmp_path / "copy"
    meanwhile = []

    class SlowStore(FolderStore):
        def put(self, path, source, size):
            if meanwhile:
                file.write_text(meanwhile.pop())
            super().put(path, source, size)

    files = SignedFiles(SlowStore(tmp_path / "store"), "runs/a/", "key", credentials)
    file.write_text("hunter2 epoch 1")
    meanwhile.append("hunter2 epoch 1, and a log that grows")
    files.send("last", file)
    file.write_text("hunter2 epoch 2" * 10_000)
    meanwhile.append("hunter2 epoch 3" * 10_000)
    with pytest.raises(FileChanged):
        files.send("last", file)

    files.fetch("last", copy)
    assert copy.read_text() == "hunter2 epoch 1"


@pytest.mark.parametrize("changed", [None, "manifest", "blob"])
def test_a_step_under_argo_takes_only_what_an_earlier_one_stored(tmp_path, monkeypatch, changed):
    claim = tmp_path / "claim"
    claim.mkdir()
    monkeypatch.setattr(layout, "CLAIM", claim)
    monkeypatch.setattr(layout, "OWN_STORE", tmp_path / "pod")
    monkeypatch.setattr(inputs, "BLOBS", tmp_path / "blobs")
    monkeypatch.setenv(layout.WORKFLOW, "flow")
    stored = dict.fromkeys(["workdir", "space", "objective", "keeper", "s3"])
    stored |= dict.fromkeys(["run", "bundle", "moved_from", "token", "keeper_key"], "run")
    setup = from_json(Setup, stored | {"replicas": [], "signing_key": "key"})

    def start(step):
        monkeypatch.setenv(layout.STEP, step)
        monkeypatch.setenv(layout.TASK, step)
        return Storage(setup, "worker-0", is_chief_replica=True)

    first = start("first")
    digest = Blobs(first.results / "outputs").put(b"the value")
    group = {"names": ["x"], "pickle": digest, "buffers": [], "reads": []}
    manifest = {"names": ["x"], "summaries": {}, "groups": [group], "deleted": []}
    (first.results / "outputs/outputs.json").write_text(json.dumps(manifest))
    first.push()
    if changed:
        name = "outputs.json" if changed == "manifest" else digest
        with (claim / first.paths.run / "outputs" / name).open("a") as file:
            file.write(" ")

    bundle = Bundle.of_commands(Program("cell"), Blobs(inputs.BLOBS))
    bundle.feeds = {"x": [{"step": "first", "gathers": False, "is_mate": False}]}
    if changed:
        with pytest.raises(BadSignature):
            steps.resolve_inputs(setup, start("second"), bundle)
    else:
        assert digest in steps.resolve_inputs(setup, start("second"), bundle).digests()
    assert (inputs.BLOBS / digest).exists() == (changed is None)
