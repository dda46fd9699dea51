"""Home folders on NFS, and on the volume of a notebook's pod."""

import fcntl
import os
import socket
from pathlib import Path

import pytest
from support.files import write

from jupyter_mltrain.backends.local.gpus import Leases
from jupyter_mltrain.config import settings
from jupyter_mltrain.records import locks
from jupyter_mltrain.records.home import Home


def test_a_waiter_is_found_dead_with_the_locks_of_nfs(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", fcntl.lockf)  # as Linux's NFS client does

    assert locks.is_abandoned(write("waiter.lock", "x"))
    assert not locks.is_abandoned(Path("absent.lock"))


def test_machines_that_share_a_home_folder_each_have_their_own_gpus(tmp_path, monkeypatch):
    home = Home(tmp_path)

    def take(host, run):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        return Leases(home).take(run, ["0"], 1)

    first, second = home.folder("first-aaaaa"), home.folder("second-aaaaa")
    for folder in (first, second):
        folder.path.mkdir(parents=True)
    with locks.holding(first.recorder_lock), locks.holding(second.recorder_lock):
        assert take("left", first.name) == (["0"], [])
        assert take("right", second.name) == (["0"], [])
        assert take("left", "third-aaaaa") == ([], [first.name])
        assert take("right", "third-aaaaa") == ([], [second.name])


@pytest.mark.skipif(os.getuid() != 0, reason="It changes its groups.")
def test_settings_count_after_a_pods_fs_group_has_made_them_writable(tmp_path, monkeypatch):
    file = write(tmp_path / "mltrain.toml", "workers = 3")
    for path, mode in ((file, 0o664), (tmp_path, 0o2775)):  # what the kubelet does
        os.chown(path, -1, 100)
        path.chmod(mode)
    groups = os.getgroups()
    os.setgroups([*groups, 100])
    try:
        assert settings.load(tmp_path)["workers"] == 1  # a team's folder on a shared machine
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        assert settings.load(tmp_path)["workers"] == 3
        file.chmod(0o666)
        assert settings.load(tmp_path)["workers"] == 1
    finally:
        os.setgroups(groups)
