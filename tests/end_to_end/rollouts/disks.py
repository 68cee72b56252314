"""What is on a test host's disk, read from outside the host. It shares no code with the product."""

import os
import stat
from pathlib import Path

_LAYERED = ("etc", "var", "usr", "opt", "srv")
_OWN = ("root", "home")
# The tools' own records. What dpkg's say is listed by package instead.
_BOOKKEEPING = (
    "/var/lib/dpkg/",
    "/var/lib/apt/",
    "/var/cache/",
    "/var/log/",
    "/var/lib/lifecycle/",
    "/root/.ansible/",
)
FIELDS = ("type", "content", "mode", "uid", "gid", "xattrs")


def listing(host):
    """Returns {path: {field: value}} for all that the host has written, and {"package NAME": {"content": version}}.

    A path that the host has deleted is None. One that it has never touched is left out; see `entry`.
    """
    root = f"/proc/{host.pid}/root"
    written = [path for top in _LAYERED for path in _below(f"{root}/run/layers", top)]
    written += [path for top in _OWN for path in _below(root, top)]
    paths = (path for path in written if not f"{path}/".startswith(_BOOKKEEPING) and "__pycache__" not in path)
    return {path: _read(root + path) for path in paths} | _packages(root)


def entry(listed, path):
    """A host starts with this machine's files."""
    if path in listed:
        return listed[path]
    return _read(path) if path.split("/")[1:2] in [[top] for top in _LAYERED] else None


def value(listed, path, field):
    return (entry(listed, path) or {}).get(field)


def differences(earlier, later):
    """Returns the paths and fields that differ."""
    paths = earlier.keys() | later.keys()
    return {(path, it) for path in paths for it in FIELDS if value(earlier, path, it) != value(later, path, it)}


def _below(base, top):
    for folder, folders, files in os.walk(f"{base}/{top}"):
        yield from (f"{folder.removeprefix(base)}/{name}" for name in folders + files)


def _read(path):
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    kind = stat.filemode(status.st_mode)[0]
    content = Path(path).read_bytes().decode("latin-1") if kind == "-" else os.readlink(path) if kind == "l" else None
    names = os.listxattr(path, follow_symlinks=False)
    xattrs = {name: os.getxattr(path, name, follow_symlinks=False) for name in names}
    values = (kind, content, f"{stat.S_IMODE(status.st_mode):04o}", status.st_uid, status.st_gid, xattrs)
    return dict(zip(FIELDS, values, strict=True))


def _packages(root):
    paragraphs = Path(root, "var/lib/dpkg/status").read_text().strip().split("\n\n")
    records = [dict(line.split(": ", 1) for line in each.splitlines() if ": " in line) for each in paragraphs]
    return {
        f"package {each['Package']}": {"type": each["Status"].split()[-1], "content": each["Version"]}
        for each in records
        if not each["Status"].endswith(("config-files", "not-installed"))
    }
