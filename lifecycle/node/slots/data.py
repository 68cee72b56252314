"""Finds the data on a node's slots: files written since the image was installed. It only reads."""

import os
import re
import shutil
from typing import Any, Callable, Dict, Iterable, Iterator, List, NamedTuple, Set

from lifecycle.node.slots.disk import (
    IDENTITY,
    Disk,
    DiskError,
    disk_of,
    run,
    running_identity,
)
from lifecycle.node.slots.hints import list_drives

_SKELETON = "/etc/skel"
_DPKG_LISTS = "/var/lib/dpkg/info"
_MAILBOXES = ("/var/mail/", "/var/spool/mail/")
# A finding names the folder that is directly in one of these.
_SHARED_FOLDERS = ("", "/home", "/srv", "/opt", "/mnt", "/var", "/var/lib", "/var/spool")


class Item(NamedTuple):
    """A folder or a regular file."""

    path: str
    is_folder: bool
    size: int
    inode: int


class RunningSlot:
    """Reads the root file system. It never enters a mount, whose data is elsewhere and whose server may be dead."""

    def __init__(self) -> None:
        with open("/proc/self/mountinfo", "rb") as stream:
            points = [line.split(b" ")[4] for line in stream]
        self._mounts = {
            os.fsdecode(re.sub(rb"\\(\d{3})", lambda match: bytes([int(match[1], 8)]), point)) for point in points
        }

    def items_in(self, folders: List[Item]) -> Iterator[Item]:
        for folder in folders:
            try:
                for entry in os.scandir(folder.path or "/"):
                    if entry.path not in self._mounts and not entry.is_symlink():
                        yield from self._item(entry)
            except FileNotFoundError:
                continue

    def _item(self, entry: Any) -> List[Item]:
        try:
            is_folder = entry.is_dir()
            return [Item(entry.path, is_folder, entry.stat().st_size, 0)] if is_folder or entry.is_file() else []
        except FileNotFoundError:
            return []

    def change_times(self, files: List[Item]) -> List[int]:
        return [self._change_time(file.path) for file in files]

    def _change_time(self, path: str) -> int:
        try:
            return int(os.lstat(path).st_ctime)
        except FileNotFoundError:
            return 0

    def read(self, files: List[Item]) -> bytes:
        content = b""
        for file in files:
            with open(file.path, "rb") as stream:
                content += stream.read()
        return content


class IdleSlot:
    """Reads the slot that is not running, with debugfs. It goes by inode number, so that no name needs quotes."""

    def __init__(self, disk: Disk) -> None:
        self._device = f"{disk.path}?offset={disk.slot(disk.idle_slot()).offset}"

    def _ask(self, command: str, items: List[Item]) -> bytes:
        commands = "".join(f"{command} <{item.inode}>\n" for item in items).encode()
        # -c leaves out the bitmaps, which fail their checksums on a slot that was not unmounted.
        return run("debugfs", "-c", "-f", "-", self._device, stdin=commands) if items else b""

    def items_in(self, folders: List[Item]) -> Iterator[Item]:
        paths, parent = {item.inode: item.path for item in folders}, ""
        for inode, mode, name, size in re.findall(rb"/(\d+)/(\d+)/\d+/\d+/([^/]*)/(\d*)/", self._ask("ls -p", folders)):
            if name == b".":
                parent = paths.pop(int(inode))
            elif name != b".." and int(inode) and mode[:2] in (b"04", b"10"):
                yield Item(f"{parent}/{os.fsdecode(name)}", mode[:2] == b"04", int(size or 0), int(inode))
        if paths:
            raise DiskError(f"debugfs cannot list {min(paths.values())}/")

    def change_times(self, files: List[Item]) -> List[int]:
        times = re.findall(rb"(?m)^ ?ctime: 0x([0-9a-f]{8})", self._ask("stat", files))
        if len(times) != len(files):
            raise DiskError("debugfs cannot read all of its files")
        return [int(time, 16) for time in times]

    def read(self, files: List[Item]) -> bytes:
        return re.sub(rb"debugfs: cat <\d+>\n", b"", self._ask("cat", files))


_ROOT = Item("", True, 0, 2)


def _files_in(slot: Any, path: str) -> List[Item]:
    """Returns the files under a path, or the file that it names."""
    files: List[Item] = []
    folders = [_ROOT]
    while folders:
        items = [item for item in slot.items_in(folders) if _is_within(path, item.path) or _is_within(item.path, path)]
        files += [item for item in items if not item.is_folder]
        folders = [item for item in items if item.is_folder]
    return files


def _is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder + "/")


def _matcher(patterns: Iterable[str]) -> Callable[[str], Any]:
    """Returns a test for paths. A pattern covers all below it, and matches in any folder without a leading slash."""
    parts = (re.escape(pattern if pattern[0] == "/" else "/**/" + pattern) for pattern in patterns)
    either = "|".join(pattern.replace(r"\*\*", ".*").replace(r"\*", "[^/]*") for pattern in parts) or "(?!)"
    return re.compile(f"(?s)(?:{either})(?:/|$)").match


def _changed_since(slot: Any, files: List[Item], installed: int) -> List[Item]:
    """Returns the files that changed after the installation, by ctime, which tar, rsync and mv cannot set back."""
    return [file for file, time in zip(files, slot.change_times(files)) if time >= installed]


def _of_packages(slot: Any, installed: int) -> Set[str]:
    """Returns the files of the packages that came after the image. Only the running slot's RPMs can be asked for."""
    lists = [file for file in _files_in(slot, _DPKG_LISTS) if file.path.endswith(".list")]
    text = slot.read(_changed_since(slot, lists, installed))
    if not lists and shutil.which("rpm"):
        text = run("rpm", "--query", "--all", "--list", check=False)
    return set(os.fsdecode(text).splitlines())


def _place_of(path: str, notable: List[str]) -> str:
    """Returns the folder by which a file is reported, such as its home."""
    while path not in notable and path.rpartition("/")[0] not in _SHARED_FOLDERS:
        path = path.rpartition("/")[0]
    return path


def data_on(slot: Any, request: Dict[str, Any]) -> List[str]:
    """Returns the places that hold data. Each is searched only up to its first such file."""
    (installed,) = slot.change_times(_files_in(slot, IDENTITY))
    ours = _of_packages(slot, installed).union(request["managed"])
    skeleton = {item.path[len(_SKELETON) :]: item for item in _files_in(slot, _SKELETON)}
    is_of_the_system, is_disposable = _matcher(request["of_the_system"]), _matcher(request["disposable"])
    notable, found = request["notable"], set()

    def is_searched(path: str) -> bool:
        is_notable = any(_is_within(path, folder) or _is_within(folder, path) for folder in notable)
        return not is_disposable(path) and (is_notable or not is_of_the_system(path))

    def is_data(file: Item) -> bool:
        if file.path in ours or (not file.size and file.path.startswith(_MAILBOXES)):
            return False
        models = (item for name, item in skeleton.items() if file.path.endswith(name) and file.size == item.size)
        return all(slot.read([item]) != slot.read([file]) for item in models)

    folders = [_ROOT]
    while folders:
        items = [item for item in slot.items_in(folders) if is_searched(item.path)]
        for file in _changed_since(slot, [item for item in items if not item.is_folder], installed):
            place = _place_of(file.path, notable)
            if place not in found and is_data(file):
                found.add(place)
        folders = [item for item in items if item.is_folder and _place_of(item.path, notable) not in found]
    return sorted(found)


def find_data(request: Dict[str, Any]) -> Dict[str, Any]:
    identity = running_identity()
    found: Dict[str, Any] = {}
    for name in request["slots"]:
        try:
            if not identity:
                raise DiskError("the node runs none of the site's images")
            disk = disk_of(identity, list_drives)
            if name == "running":
                found[name] = data_on(RunningSlot(), request)
            else:
                found[name] = data_on(IdleSlot(disk), request) if disk.identity(disk.idle_slot()) else []
        except OSError as error:
            found[name] = {"unreadable": str(error)}
    return found
