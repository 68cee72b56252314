"""Reads fstab and the kernel's table of mounts."""

import os
import posixpath
import re
from typing import Any, Dict, List, Optional

Mount = Dict[str, Any]
FSTAB = "/etc/fstab"
UNITS_FOLDER = "/etc/systemd/system"
_ALL_UNITS_FOLDERS = (UNITS_FOLDER, "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system")
FOLDER_NOT_EMPTY = "the folder is not empty, and a mount would hide what it holds"
_LOCAL_FILE_SYSTEMS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay", "rootfs")


def table_text(path: str) -> str:
    """Returns a file's text, decoded so that encoding it gives the same bytes. Empty if the file is missing."""
    try:
        with open(path, "rb") as stream:
            return stream.read().decode(errors="surrogateescape")
    except FileNotFoundError:
        return ""


def table_fields(line: str) -> List[str]:
    fields = re.findall(r"[^ \t\r]+", line)
    return [re.sub(r"\\([0-3][0-7]{2})", lambda octal: chr(int(octal.group(1), 8)), field) for field in fields]


def is_in_folder(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def path_prefixes(path: str) -> List[str]:
    parts = path.split("/")
    return ["/"] + ["/".join(parts[:end]) for end in range(2, len(parts) + 1)]


def fstab_entry(line: str) -> Optional[Mount]:
    fields = table_fields(line)
    if len(fields) < 2 or fields[0].startswith("#"):
        return None
    source, path, kind, options = (fields + ["auto", "defaults"][len(fields) - 2 :])[:4]
    return {"source": source, "path": posixpath.normpath(path), "type": kind, "options": options.split(",")}


def fstab_numbers(path: str, lines: List[str]) -> List[int]:
    """Returns the indexes of the lines for this mount point."""
    return [number for number, line in enumerate(lines) if (fstab_entry(line) or {}).get("path") == path]


def mount_table(mountinfo: str) -> List[Mount]:
    table = []
    for line in filter(None, mountinfo.split("\n")):
        left, _, right = line.partition(" - ")
        mount: Mount = dict(zip(("id", "parent", "device", "root", "path", "flags"), table_fields(left)))
        kind, *source, options = table_fields(right)
        both = mount.pop("flags").split(",") + options.split(",")
        mount.update(type=kind, source="".join(source))
        mount["options"] = [option for option in dict.fromkeys(both) if option != "rw" or "ro" not in both]
        table.append(mount)
    return table


def mounts_towards(path: str, table: List[Mount]) -> List[Mount]:
    """Returns the mounts that the path goes through. The table also lists mounts that others cover."""
    children = {(mount["parent"], mount["path"]): mount for mount in table if mount["parent"] != mount["id"]}
    known = {mount["id"] for mount in children.values()}
    chain = [mount for mount in table if mount["path"] == "/" and mount["parent"] not in known][:1]
    for prefix in path_prefixes(path):
        while chain and (chain[-1]["id"], prefix) in children:
            chain.append(children[chain[-1]["id"], prefix])
    return chain


def mounts_at(path: str, table: List[Mount]) -> List[Mount]:
    """Returns the mounts at the path, the top one last. `aliases` has the names that fstab may use for the source."""
    found = [mount for mount in mounts_towards(path, table) if mount["path"] == path]
    return [dict(mount, aliases=_bind_sources(mount, table) + _device_links(mount["source"])) for mount in found]


def is_on_local_disk(path: str, table: List[Mount]) -> bool:
    """Returns whether the path can be read without waiting for a server."""
    return all(mount["path"] == "/" or mount["type"] in _LOCAL_FILE_SYSTEMS for mount in mounts_towards(path, table))


def mount_drop_in(service: str, path: str) -> str:
    """Returns the file that keeps a service from starting without the mount."""
    name = re.sub(rb"[^A-Za-z0-9/]", lambda odd: b"_%02x" % ord(odd.group()), path[1:].encode()).decode()
    return f"{UNITS_FOLDER}/{service}.service.d/lifecycle-mount-{name.replace('/', '-')}.conf"


def mount_drop_in_text(path: str) -> str:
    quoted = re.sub(r'([\\"])', r"\\\1", path).replace("%", "%%")
    return f'[Unit]\nRequiresMountsFor="{quoted}"\n'


def mount_drop_ins(path: str) -> Dict[str, str]:
    """Returns the text of the mount's drop-in for each service that has one."""
    folders = os.listdir(UNITS_FOLDER) if os.path.isdir(UNITS_FOLDER) else []
    services = (folder[: -len(".service.d")] for folder in folders if folder.endswith(".service.d"))
    texts = {service: table_text(mount_drop_in(service, path)) for service in services}
    return {service: text for service, text in texts.items() if text}


def has_service(name: str) -> bool:
    return any(os.path.exists(f"{folder}/{name}.service") for folder in (*_ALL_UNITS_FOLDERS, "/lib/systemd/system"))


def _bind_sources(mount: Mount, table: List[Mount]) -> List[str]:
    return [
        posixpath.normpath(posixpath.join(other["path"], posixpath.relpath(mount["root"], other["root"])))
        for other in table
        if other["device"] == mount["device"]
        and other["path"] != mount["path"]
        and is_in_folder(mount["root"], other["root"])
    ]


def _device_links(source: str) -> List[str]:
    if not source.startswith("/dev/"):
        return []
    device = os.path.realpath(os.fsencode(source))
    # udev lists each device's links, so /dev need not be searched.
    number = os.stat(device).st_rdev if os.path.exists(device) else 0
    record = table_text(f"/run/udev/data/b{os.major(number)}:{os.minor(number)}")
    links = ["/dev/" + line[2:] for line in record.splitlines() if line.startswith("S:")]
    tags = (re.fullmatch(r"/dev/disk/by-((?:part)?(?:uuid|label))/(.*)", link) for link in links)
    by_tag = [tag.group(1).upper() + "=" + tag.group(2).replace("\\x20", " ") for tag in tags if tag]
    return [os.fsdecode(device), *links, *by_tag]
