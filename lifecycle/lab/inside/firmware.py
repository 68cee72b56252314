"""Simulates a server's firmware and boot loader, which decide which root filesystem starts."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from lifecycle.lab.inside import boot_entries
from lifecycle.lab.inside.bios import Bios
from lifecycle.lab.inside.commands import CommandError, run
from lifecycle.lab.inside.roots import Root

_ENTRIES = "::/loader/entries"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Partition:
    name: str
    uuid: str
    offset: int
    size: int


@dataclass
class Firmware:
    """One server's boot settings, virtual medium and BIOS."""

    disk: Path
    deploy_image: Callable[[], Root]
    # What a preinstalled node boots as long as its disk has no boot entry.
    preinstalled: Root | None
    override_target: str = "None"
    override_enabled: str = "Disabled"
    medium: str | None = None
    stick_is_chosen: bool = False
    """Whether the next boot is from a USB stick with the deploy image."""
    bios: Bios = field(default_factory=Bios)

    def select_root(self) -> Root | None:
        """Runs the firmware for one boot, and returns the root filesystem to start, if there is any."""
        self.bios.boot()
        wants_cd = self.override_enabled != "Disabled" and self.override_target == "Cd"
        if self.override_enabled == "Once":
            self.override_enabled, self.override_target = "Disabled", "None"
        from_stick, self.stick_is_chosen = self.stick_is_chosen, False
        if from_stick or (wants_cd and self.medium):
            return self.deploy_image()
        try:
            return self._root_on_disk() or self.preinstalled
        except CommandError as error:
            log.info("nothing to boot on the disk: %s", error)
            return self.preinstalled

    def _root_on_disk(self) -> Root | None:
        partitions = _partitions(self.disk)
        esp = next((f"{self.disk}@@{partition.offset}" for partition in partitions if partition.name == "esp"), None)
        if esp is None:
            return None
        listing = run("mdir", "-b", "-i", esp, _ENTRIES)
        entry = boot_entries.choose(PurePosixPath(line).name for line in listing.splitlines())
        if entry is None:
            return None
        options = boot_entries.kernel_options(run("mtype", "-i", esp, f"{_ENTRIES}/{entry.name}"))
        if entry.name_after_try != entry.name:
            run("mren", "-i", esp, f"{_ENTRIES}/{entry.name}", f"{_ENTRIES}/{entry.name_after_try}")
        log.info("%s: booting %s", self.disk, entry.name)
        panic = options.get("panic", "")
        for partition in partitions:
            if options.get("root", "").lower() == f"partuuid={partition.uuid}":
                return Root(
                    "ext4",
                    str(self.disk),
                    f"loop,offset={partition.offset},sizelimit={partition.size}",
                    panic_reboot_s=int(panic) if panic.isdecimal() else 0,
                )
        return None


def _partitions(disk: Path) -> list[_Partition]:
    table = json.loads(run("sfdisk", "--json", disk))["partitiontable"]
    sector = table["sectorsize"]
    return [
        _Partition(
            entry.get("name", ""), entry.get("uuid", "").lower(), entry["start"] * sector, entry["size"] * sector
        )
        for entry in table.get("partitions", [])
    ]
