"""The faults that can be injected into a lab server, as pure functions of its hardware."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from lifecycle.errors import LifecycleError
from lifecycle.lab.spec import Hardware
from lifecycle.site.diagnostics import suggest

_FIRST_BUS = 0x10
_FALLEN_OFF_THE_BUS = 79
_XID_TEXTS = {
    13: "Graphics Exception: ESR 0x504730=0xc000e 0x504734=0x20",
    31: "Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS faulted @ 0x7f00_00000000.",
    45: "Ch 00000008",
    48: "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer.",
    74: "NVLink: fatal error detected on link 0",
    79: "GPU has fallen off the bus.",
    119: "Timeout after 6s of waiting for RPC response from GSP!",
    145: "RLW_RXPIPE Nonfatal XC0 i0 Link 00 (0x00000006 0x00000008 0x00000000 0x00000000)",
    146: "TLW_RX Fatal XC0 i0 Link 00 (0x0000000a 0x00000004 0x00000000 0x00000000)",
    154: "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
}
_XID_LINE = re.compile(r"Xid \(PCI:0000:([0-9a-f]{2}):00\): (\d+)")


class Fault(NamedTuple):
    """A kind of fault."""

    effect: str
    part: str | None = None
    """The kind of part that `--slot` selects, or None for a fault of the whole server."""
    ends_at_boot: bool = False


class Injected(NamedTuple):
    """A fault that a server has."""

    fault: str
    slot: int | None = None
    detail: str = ""


FAULTS = {
    "missing-gpu": Fault("A GPU is gone, for the BMC and the driver", "GPU"),
    "lost-gpu": Fault("The driver loses a GPU and logs Xid 79; the BMC still lists it", "GPU"),
    "ecc": Fault("A GPU has uncorrectable ECC errors, until a reboot", "GPU", ends_at_boot=True),
    "xid": Fault("The driver logs an Xid, until a reboot; --code says which", "GPU", ends_at_boot=True),
    "pcie": Fault("A GPU's PCIe link is x8 instead of x16", "GPU"),
    "nvlink": Fault("Two of a GPU's NVLinks are down", "GPU"),
    "psu": Fault("A power supply fails, and redundancy is lost", "power supply"),
    "bmc": Fault("The BMC refuses connections, while the node runs on"),
    "no-virtual-media": Fault("The BMC has no virtual media; see `lifecycle lab usb`"),
    "hang": Fault("nvidia-smi hangs"),
    "slow": Fault("The GPUs' bus bandwidth is halved"),
}
BMC_FAULTS = ("bmc", "no-virtual-media")
_GPU_CHANGES: dict[str, dict[str, Any]] = {
    "lost-gpu": {"is_lost": True},
    "ecc": {"ecc_errors": 2},
    "pcie": {"pcie_width": 8},
    "nvlink": {"nvlinks_down": 2},
}


def with_fault(hardware: Hardware, healthy: Hardware, name: str, slot: int | None, code: int | None) -> Hardware:
    """Returns the hardware with a fault added. `healthy` is the same server without faults. Raises LifecycleError."""
    _check(hardware, name, slot, code)
    match name:
        case "bmc":
            return replace(hardware, bmc_is_dead=True)
        case "no-virtual-media":
            return replace(hardware, has_virtual_media=False)
        case "hang":
            return replace(hardware, nvidia_smi_hangs=True)
        case "slow":
            return replace(hardware, bus_bandwidth=healthy.bus_bandwidth / 2)
        case "psu":
            supplies = list(hardware.power_supplies)
            slot = _chosen_slot(list(range(len(supplies))), slot, "power supply")
            supplies[slot] = replace(supplies[slot], health="Critical")
            return replace(hardware, power_supplies=tuple(supplies))
    slot = _chosen_slot([gpu.position for gpu in hardware.gpus], slot, "GPU")
    if name == "missing-gpu":
        return replace(hardware, gpus=tuple(gpu for gpu in hardware.gpus if gpu.position != slot))
    gpus = (replace(gpu, **_GPU_CHANGES.get(name, {})) if gpu.position == slot else gpu for gpu in hardware.gpus)
    logged = [_xid_line(slot, code or _FALLEN_OFF_THE_BUS)] if name in ("xid", "lost-gpu") else []
    return replace(hardware, gpus=tuple(gpus), kernel_log=(*hardware.kernel_log, *logged))


def faults_in(hardware: Hardware, healthy: Hardware) -> Iterator[Injected]:
    """Yields the faults that the hardware shows. One that a reboot or a swap has cleared is not listed."""
    installed = {gpu.position: gpu for gpu in hardware.gpus}
    for built in healthy.gpus:
        if gpu := installed.get(built.position):
            names = [
                name
                for name, change in _GPU_CHANGES.items()
                if any(getattr(gpu, field) != getattr(built, field) for field in change)
            ]
        else:
            names = ["missing-gpu"]
        yield from (Injected(name, built.position, f"GPU{built.position}") for name in names)
    for bus, code in _XID_LINE.findall("\n".join(hardware.kernel_log)):
        slot = int(bus, 16) - _FIRST_BUS
        yield Injected("xid", slot, f"GPU{slot}, Xid {code}")
    for slot, supply in enumerate(hardware.power_supplies):
        if supply.health != "OK":
            yield Injected("psu", slot, supply.slot)
    of_the_server = {
        "bmc": hardware.bmc_is_dead,
        "no-virtual-media": not hardware.has_virtual_media,
        "hang": hardware.nvidia_smi_hangs,
        "slow": hardware.bus_bandwidth < healthy.bus_bandwidth,
    }
    yield from (Injected(name) for name, is_present in of_the_server.items() if is_present)


def _check(hardware: Hardware, name: str, slot: int | None, code: int | None) -> None:
    if name not in FAULTS:
        raise LifecycleError(f"there is no such fault. {suggest(name, FAULTS)}")
    if slot is not None and not FAULTS[name].part:
        raise LifecycleError("it is a fault of the whole server. Leave out --slot.")
    if code is not None and name != "xid":
        raise LifecycleError("only xid takes --code.")
    if name not in (*BMC_FAULTS, "psu") and not hardware.gpus:
        raise LifecycleError("the node has no GPU.")


def _chosen_slot(installed: list[int], slot: int | None, part: str) -> int:
    if not installed:
        raise LifecycleError(f"the node has no {part}.")
    if slot is not None and slot not in installed:
        raise LifecycleError(f"the node has no {part} in slot {slot}. Use one of: {', '.join(map(str, installed))}.")
    return installed[0] if slot is None else slot


def _xid_line(position: int, code: int) -> str:
    text = _XID_TEXTS.get(code, "Ch 00000000")
    return f"NVRM: Xid (PCI:0000:{_FIRST_BUS + position:02x}:00): {code}, pid='<unknown>', name=<unknown>, {text}"
