"""What kind of place a path is in. Each kind is a tuple of prefixes for `str.startswith`."""

from __future__ import annotations

import functools
import os
import site
import sys
import sysconfig
from pathlib import Path

from .. import frameworks

SHARED_MEMORY = "/dev/shm/"

# These describe the machine's current state, so they do not count as inputs.
_MACHINE = ("/proc/", "/sys/", "/dev/", "/etc/host", "/etc/resolv.conf", "/etc/ld.so.", "/etc/mtab")
_SYSTEM_LIBRARIES = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/local/lib/")
_SYSTEM = (
    *("/etc/", "/bin/", "/sbin/", "/var/cache/", "/var/run/", "/run/secrets/"),
    *("/System/", "/Library/"),
)
_PROGRAMS = ("bin", "sbin", "libexec", "share", "local/bin", "local/share", "local/cuda", "etc")


def is_about_the_machine(path: str) -> bool:
    return f"{path}/".startswith(_MACHINE) and not f"{path}/".startswith(SHARED_MEMORY)


@functools.cache
def installed() -> tuple[str, ...]:
    """Return the folders of Python, of its packages, of this one and of the system's libraries."""
    folders = [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        *(f"{prefix}/lib" for prefix in (sys.prefix, sys.base_prefix)),
        str(Path(__file__).parents[2]),
    ]
    resolved = map(os.path.realpath, folders)
    return (*(f"{folder}/" for folder in {*folders, *resolved}), *_SYSTEM_LIBRARIES)


def is_own_code(filename: str) -> bool:
    """Tell whether code from this file is the user's, and not a library's."""
    is_generated = filename.startswith("<") and not filename.startswith("<cell ")
    return not is_generated and not filename.startswith(installed())


@functools.cache
def caches() -> tuple[str, ...]:
    """Return the folders in which libraries keep what they can make or fetch again."""
    names = [".cache", ".config", ".ipython", ".matplotlib", ".nv", ".triton"]
    for library in frameworks.LIBRARIES:
        names += library.cache_folders
    return tuple(os.path.expanduser(f"~/{name}/") for name in names)


def not_the_users() -> tuple[str, ...]:
    """Return the folders of caches, of installed packages and of the system."""
    return (*caches(), *installed(), "/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/share/")


def is_data(path: str) -> bool:
    """Tell whether a file that was read is worth showing: no program, setting or credential."""
    without_data, hidden, downloads = _folders_by_data()
    if path.startswith(hidden):
        return path.startswith(downloads) and not path.endswith((".json", ".lock", "token"))
    return not path.startswith(without_data) and not path.endswith("/pyvenv.cfg")


@functools.cache
def _folders_by_data() -> tuple[tuple[str, ...], str, tuple[str, ...]]:
    """Return the folders with no data, the prefix of the hidden ones, and those with downloads."""
    prefixes = ("/usr", sys.prefix, sys.base_prefix)
    programs = (f"{prefix}/{name}/" for prefix in prefixes for name in _PROGRAMS)
    downloads = tuple(folder for folder in caches() if not folder.endswith(("/.config/", "/.nv/")))
    return (*_SYSTEM, *programs), os.path.expanduser("~/."), downloads
