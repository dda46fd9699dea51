"""Unpacks a stored home folder, so that its runs can be opened and cloned on this machine."""

import json
import sys
import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).with_name("home-0.1.0.tar.xz")


def unpack(home, python=sys.executable):
    """Points each plan at this Python and at the current folder, and changes nothing else."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(home, filter="data")
    for path in home.rglob("run.json"):
        text = path.read_text().replace('"python": "python"', f'"python": {json.dumps(python)}')
        path.write_text(text.replace('"/tmp/stored"', json.dumps(str(Path.cwd()))))
