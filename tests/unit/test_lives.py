"""Which pod of a replica may write to the store."""

import subprocess
import sys

CONTAINER = """
import pathlib, sys
from jupyter_mltrain.runtime.storage.layout import Paths
from jupyter_mltrain.runtime.storage.lives import Life
from jupyter_mltrain.runtime.storage.object_store import FolderStore
Life(FolderStore(pathlib.Path("store")), Paths("run"), "worker-0", pathlib.Path(sys.argv[1]))
"""


def may_write(pod):
    """Start a container in the pod."""
    return subprocess.run([sys.executable, "-c", CONTAINER, pod]).returncode == 0


def test_a_container_that_restarts_in_a_replaced_pod_does_not_displace_the_new_one():
    starts = ["old", "old", "new", "old", "new"]

    assert [may_write(pod) for pod in starts] == [True, True, True, False, True]
