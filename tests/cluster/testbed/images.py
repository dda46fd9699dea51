"""Images with almost nothing in them: every container sees the machine's /usr, read-only."""

import hashlib
import io
import json
import platform
import tarfile

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def archive(name, command, path, files=None):
    """The image in the form that `docker save` writes."""
    folders = dict.fromkeys(("etc", "root", "tmp", "usr"), (tarfile.DIRTYPE, b""))
    links = {link: (tarfile.SYMTYPE, f"usr/{link}") for link in ("bin", "lib", "lib64", "sbin")}
    layer = _tar(folders | links | _files(files or {}))
    config = {
        "os": "linux",
        "architecture": _ARCHITECTURES[platform.machine()],
        "config": {"Cmd": command, "Env": [f"PATH={path}", "HOME=/tmp"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"RepoTags": [name], "Config": "config", "Layers": ["layer"]}]
    parts = {"config": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    return _tar(_files({"layer": layer, **parts}))


def base_spec(default, shared_folders):
    """containerd's default container, with the machine's folders mounted in it."""
    spec = json.loads(default)
    spec["process"].pop("rlimits", None)  # the machine may not allow them
    spec["mounts"] = [mount for mount in spec["mounts"] if mount["destination"] != "/run"] + [
        {"type": "bind", "source": folder, "destination": folder, "options": ["rbind", "ro"]}
        for folder in map(str, shared_folders)
    ]
    return spec


def _files(contents):
    return {name: (tarfile.REGTYPE, content) for name, content in contents.items()}


def _tar(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, (kind, content) in members.items():
            info = tarfile.TarInfo(name)
            info.type, info.mode = kind, 0o1777 if name == "tmp" else 0o755
            if kind == tarfile.SYMTYPE:
                info.linkname, content = content, b""
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()
