"""The requests that imaging makes of a BMC."""

import contextlib
from typing import Any

import sushy

from lifecycle.access.bmc import Redfish
from lifecycle.access.power import power_cycle, power_state
from lifecycle.access.redfish.documents import at, objects
from lifecycle.access.redfish.errors import UnreadableError
from lifecycle.access.redfish.sushy_system import sushy_system
from lifecycle.errors import TargetError
from lifecycle.host.waiting import poll
from lifecycle.stages.imaging.slots.proof import ServerIdentity

_OPTICAL = {sushy.VirtualMediaType.CD, sushy.VirtualMediaType.DVD}
_DELL_BOOT = {"ServerBoot.1.BootOnce": "Enabled", "ServerBoot.1.FirstBootDevice": "VCD-DVD"}
INSERT_PAUSES = (1, 2, 4, 8, 15, 30, 60)


def is_off(redfish: Redfish) -> bool:
    return power_state(redfish) == "Off"


def identity_of(redfish: Redfish) -> ServerIdentity:
    """Returns the serials and UUID that the BMC reports. Dell's service tag is in the SKU."""
    host = redfish.host()
    return ServerIdentity.of([host.get("SerialNumber"), host.get("SKU") if _is_dell(host) else None], host.get("UUID"))


def has_virtual_media(redfish: Redfish) -> bool:
    with sushy_system(redfish) as system:
        return _drive(system) is not None


def boot_deploy_image(redfish: Redfish, url: str) -> None:
    """Inserts the ISO at `url` as a virtual CD, and power-cycles the server to boot it once."""
    with sushy_system(redfish) as system:
        if (drive := _drive(system)) is None:
            raise TargetError("it has no virtual CD drive")
        if drive.inserted:
            drive.eject_media()
        drive.insert_media(url)
        _await_insertion(redfish, drive.path)
        if not _boot_dell_from_virtual_cd(redfish):
            _override(system, sushy.BootSource.CD, sushy.BootSourceOverrideEnabled.ONCE)
    power_cycle(redfish)


def boot_from_disk(redfish: Redfish, *, for_good: bool) -> None:
    """Sets the server to boot from its disk, and ejects the virtual CD.

    Some BMCs treat "once" as "always", and some have only "once". One without virtual media may refuse both.
    """
    with sushy_system(redfish) as system:
        drive, refusals = _drive(system), (TargetError, sushy.exceptions.SushyError)
        is_set = False
        if for_good:
            with contextlib.suppress(*refusals):
                _override(system, sushy.BootSource.HDD, sushy.BootSourceOverrideEnabled.CONTINUOUS)
                is_set = True
        if not is_set:
            with contextlib.suppress(*() if drive else refusals):
                _override(system, sushy.BootSource.HDD, sushy.BootSourceOverrideEnabled.ONCE)
        if drive and drive.inserted:
            drive.eject_media()


def _override(system: Any, target: sushy.BootSource, how_long: sushy.BootSourceOverrideEnabled) -> None:
    # Some BMCs refuse the mode, or start a BIOS job for it, so it is sent only where it is wrong.
    is_legacy = at(system.json, "Boot", "BootSourceOverrideMode") == "Legacy"
    system.set_system_boot_options(target, how_long, sushy.BootSourceOverrideMode.UEFI if is_legacy else None)


def _await_insertion(redfish: Redfish, drive: str) -> None:
    if not poll(lambda: redfish.get(drive, fresh=True).get("Inserted") is not False, every=INSERT_PAUSES):
        raise TargetError(f"its BMC accepted the deploy image's URL, but has no medium {sum(INSERT_PAUSES)} s later")


def _boot_dell_from_virtual_cd(redfish: Redfish) -> bool:
    """Sets an iDRAC to boot its virtual CD, since `Cd` means a physical drive. Returns False for other BMCs."""
    host = redfish.host()
    for manager in objects(at(host, "Links", "ManagedBy")) if _is_dell(host) else ():
        path = f"{manager['@odata.id']}/Attributes"
        with contextlib.suppress(UnreadableError):
            if _DELL_BOOT.keys() <= (redfish.get(path).get("Attributes") or {}).keys():
                if not (answer := redfish.request("PATCH", path, {"Attributes": _DELL_BOOT})).ok:
                    raise TargetError(f"its iDRAC refused to boot the virtual CD: {answer.complaint}")
                return True
    return False


def _is_dell(host: dict[str, Any]) -> bool:
    return "dell" in str(host.get("Manufacturer")).lower()


def _drive(system: Any) -> Any:
    """Returns the server's virtual CD drive, or None."""
    # Newer services put virtual media under the system, older ones under its manager.
    holders = [system]
    with contextlib.suppress(sushy.exceptions.MissingAttributeError):
        holders += system.managers
    for holder in holders:
        with contextlib.suppress(sushy.exceptions.MissingAttributeError, sushy.exceptions.ResourceNotFoundError):
            # In this order, Lenovo's EXT drives come before those that take only small uploads.
            for drive in sorted(holder.virtual_media.get_members(), key=lambda member: str(member.identity)):
                if _OPTICAL.intersection(drive.media_types or ()):
                    return drive
    return None
