"""Many ended runs for the price of one."""

import json
import shutil


def copy_run(run, name, **changes):
    """Copy an ended run's folder under another name, with these changes to its record."""
    folder = shutil.copytree(run.folder, run.folder.with_name(f".copy_{name}"))
    record = json.loads((folder / "run.json").read_text())
    record |= {"name": name, "job": name.rpartition("-")[0], **changes}
    (folder / "run.json").write_text(json.dumps(record))
    for shortcut in ("summary.json", "snapshot.cache"):
        (folder / shortcut).unlink(missing_ok=True)
    return folder.rename(folder.with_name(name))
