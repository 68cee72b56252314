"""Reads a node's A/B disk.

Everything works at offsets into the whole disk and mounts nothing, so a disk can be a block device or a file.
"""

import json
import os
import re
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Optional

from lifecycle.node.commands import in_c_locale, run_to_end

PARTITIONS = ("esp", "slot-a", "slot-b")
"""The rest of the disk belongs to the user, who may rename or divide it."""
IDENTITY = "/etc/lifecycle/image.json"
HOST_KEY = "/etc/ssh/ssh_host_ed25519_key"
ENTRIES = "::/loader/entries"
OTHER = {"a": "b", "b": "a"}
MIB = 2**20


class DiskError(OSError):
    pass


class Partition(NamedTuple):
    offset: int
    size: int
    uuid: str


class Entry(NamedTuple):
    """A boot entry. With a counter in its name it is on trial: systemd-boot starts it once, then passes over it."""

    name: str
    generation: int
    committed: bool
    spent: bool


def run(*argv: str, stdin: bytes = b"", check: bool = True) -> bytes:
    done = run_to_end(argv, None, DiskError, given=stdin, env=in_c_locale(MTOOLS_SKIP_CHECK="1"))
    if check and done.status:
        raise DiskError(f"{argv[0]} failed: {done.errors.strip()[-300:]}")
    return done.stdout


class Disk:
    def __init__(self, path: str) -> None:
        self.path = path
        listing = run("sfdisk", "--json", path, check=False).decode(errors="replace")
        # sfdisk can put a remark on the table before the JSON.
        table = json.loads(listing[listing.find("{") :] if "{" in listing else "{}").get("partitiontable", {})
        sector = table.get("sectorsize", 512)
        found = {
            part.get("name"): Partition(part["start"] * sector, part["size"] * sector, part.get("uuid", "").lower())
            for part in table.get("partitions", [])[: len(PARTITIONS)]
        }
        self.uuid: str = table.get("id", "").lower()
        self.partitions: Dict[str, Partition] = found if tuple(found) == PARTITIONS else {}

    def slot(self, letter: str) -> Partition:
        if not self.partitions:
            raise DiskError(f"{self.path} does not have the A/B layout")
        return self.partitions[f"slot-{letter}"]

    def esp(self, tool: str, *arguments: str, check: bool = True) -> bytes:
        return run(tool, "-i", f"{self.path}@@{self.partitions['esp'].offset}", *arguments, check=check)

    def sync(self) -> None:
        with open(self.path, "rb") as stream:
            os.fsync(stream.fileno())

    def entries(self) -> Dict[str, Entry]:
        """Returns the boot entries by slot. The one that boots next is last."""
        names = self.esp("mdir", "-b", "-/", "::").decode(errors="replace").split() if self.partitions else []
        parts = (re.fullmatch(ENTRIES + r"/(os-(\d+)-([ab])(?:\+(\d+)(?:-\d+)?)?\.conf)", name) for name in names)
        found = [(match[3], Entry(match[1], int(match[2]), not match[4], match[4] == "0")) for match in parts if match]
        by_slot: Dict[str, Entry] = {}
        for slot, entry in sorted(found, key=lambda pair: (not pair[1].spent, pair[1].generation)):
            by_slot.pop(slot, None)
            by_slot[slot] = entry
        return by_slot

    def idle_slot(self) -> str:
        """Returns the slot to write: the one that is not running, or in the deploy image, not known to boot."""
        running = running_identity()
        if running:
            return OTHER[running["slot"]]
        committed = [slot for slot, entry in self.entries().items() if entry.committed]
        return OTHER[committed[-1]] if committed else "a"

    def debugfs(self, letter: str, commands: List[str], write: bool = False) -> None:
        """Runs debugfs on a slot. It exits with 0 whatever happens, so callers read back what they did."""
        device = f"{self.path}?offset={self.slot(letter).offset}"
        run("debugfs", *(["-w"] if write else []), "-f", "-", device, stdin="\n".join(commands).encode() + b"\n")

    def query(self, letter: str, command: str) -> bytes:
        return run("debugfs", "-R", command, f"{self.path}?offset={self.slot(letter).offset}", check=False)

    def read(self, letter: str, path: str) -> bytes:
        return self.query(letter, f'cat "{path}"')

    def names_in(self, letter: str, folder: str) -> List[str]:
        listing = self.query(letter, f'ls -p "{folder}"').decode(errors="replace")
        rows = (line.split("/") for line in listing.splitlines())
        return [row[5] for row in rows if len(row) > 5 and row[1] != "0"]

    def identity(self, letter: str) -> Optional[Dict[str, str]]:
        return parse_identity(self.read(letter, IDENTITY))


def parse_identity(text: bytes) -> Optional[Dict[str, str]]:
    try:
        identity: Dict[str, str] = json.loads(text)
    except ValueError:
        return None
    return identity


def running_identity() -> Optional[Dict[str, str]]:
    return parse_identity(Path(IDENTITY).read_bytes()) if os.path.exists(IDENTITY) else None


def disk_of(identity: Dict[str, str], drives: Callable[[], List[Any]]) -> Disk:
    """Returns the disk that an image was installed on. Its path can change with any boot."""
    usual = Disk(identity["disk_path"])
    if usual.uuid == identity["disk_uuid"]:
        return usual
    found = [disk for disk in (Disk(drive.path) for drive in drives()) if disk.uuid == identity["disk_uuid"]]
    if len(found) != 1:
        raise DiskError(f"{len(found)} disks have the partition table {identity['disk_uuid']} that it was installed on")
    return found[0]


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
