"""What imaging asks of a BMC."""

import contextlib
import time
from typing import Any

import sushy

from lifecycle.access.bmc import Redfish
from lifecycle.errors import TargetError

_OPTICAL = {sushy.VirtualMediaType.CD, sushy.VirtualMediaType.DVD}
_POWER_SECONDS = 90


def is_off(redfish: Redfish) -> bool:
    return bool(redfish.systems()[0].get("PowerState") == "Off")


def boot_deploy_image(redfish: Redfish, url: str) -> set[str]:
    """Returns the serial numbers by which the server may know itself. Dell's is in the SKU."""
    system = redfish.host()
    drive = _drive(system)
    if drive.inserted:
        drive.eject_media()
    drive.insert_media(url)
    system.set_system_boot_options(sushy.BootSource.CD, enabled=sushy.BootSourceOverrideEnabled.ONCE)
    power_off(redfish)
    system.reset_system(sushy.ResetType.ON)
    return {str(each).strip() for each in (system.serial_number, system.sku) if each}


def boot_from_disk_next(redfish: Redfish) -> None:
    # Some BMCs take "once" for "always".
    system = redfish.host()
    system.set_system_boot_options(sushy.BootSource.HDD, enabled=sushy.BootSourceOverrideEnabled.ONCE)
    drive = _drive(system)
    if drive.inserted:
        drive.eject_media()


def power_off(redfish: Redfish) -> None:
    system = redfish.host()
    if system.power_state != sushy.PowerState.OFF:
        system.reset_system(sushy.ResetType.FORCE_OFF)
    deadline = time.monotonic() + _POWER_SECONDS
    while redfish.host().power_state != sushy.PowerState.OFF:
        if time.monotonic() > deadline:
            raise TargetError(f"the server is still on {_POWER_SECONDS} s after it was switched off")
        time.sleep(1)


def power_cycle(redfish: Redfish) -> None:
    power_off(redfish)
    redfish.host().reset_system(sushy.ResetType.ON)


def _drive(system: Any) -> Any:
    # Newer services put virtual media under the system, older ones under its manager.
    for holder in (system, *system.managers):
        with contextlib.suppress(sushy.exceptions.MissingAttributeError):
            for drive in holder.virtual_media.get_members():
                if _OPTICAL.intersection(drive.media_types or ()):
                    return drive
    raise TargetError("it has no virtual CD drive")
