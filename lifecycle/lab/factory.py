"""Builds a simulated server that matches a hardware profile."""

import uuid
from collections.abc import Iterable
from dataclasses import replace
from itertools import count, islice

from lifecycle.lab.spec import Gpu, Hardware, Part
from lifecycle.stages.hardware.in_band.model import InBand
from lifecycle.stages.hardware.model import Dimms, Drives, Parts, Profile

_DIMMS = 32
_EMPTY_DIMM_SLOTS = 4
_DRIVE_GIB = 3576
_DRIVER = ("550", "90", "07")


def build(profile: Profile, identity: uuid.UUID) -> Hardware:
    """Returns the hardware of a server, with plausible values for whatever the profile leaves out."""
    in_band = profile.in_band or InBand()
    gpu_model = profile.gpu_model or next(iter(in_band.gpu_model), None)
    gpu_count = next((stated for stated in (profile.gpus, in_band.gpus) if stated is not None), 8 if gpu_model else 0)
    vbios = next(iter(in_band.vbios), "96.00.00.00.01")
    dimms = _dimms(profile.dimms or Dimms(), profile.memory_gib)
    free_slots = (slot for slot in _dimm_slots() if all(dimm.slot != slot for dimm in dimms))
    drives = profile.drives or Drives()
    hardware = Hardware(
        manufacturer="Lifecycle Lab",
        model=profile.model or "Lab Server",
        serial="",
        bios_version=_version(profile.bios_version or "1.0"),
        cpus=2 if profile.cpus is None else profile.cpus,
        cpu_model=profile.cpu_model or "Lab CPU",
        memory_gib=round(sum(dimm.gib for dimm in dimms)) if profile.memory_gib is None else profile.memory_gib,
        gpus=tuple(Gpu(gpu_model or "Lab GPU", "", "", vbios, position=position) for position in range(gpu_count)),
        gpu_driver=_driver(in_band.driver),
        rdma_ports=in_band.rdma_ports.count if in_band.rdma_ports else 2 if gpu_count else 0,
        dimms=dimms,
        empty_dimm_slots=tuple(islice(free_slots, _EMPTY_DIMM_SLOTS)),
        nics=_parts(profile.nics, "NIC", 3 if gpu_count else 1, "Lab NIC"),
        drives=_parts(drives, "Bay", 2, "Lab NVMe", drives.gib or _DRIVE_GIB),
        power_supplies=_parts(profile.power_supplies, "PSU", 6 if gpu_count else 2, "Lab PSU"),
        firmware={"BMC": "1.0"} | {name: _version(version) for name, version in profile.firmware.items()},
    )
    return with_serials(hardware, identity)


def with_serials(hardware: Hardware, identity: uuid.UUID) -> Hardware:
    """Returns the same model of server, with every serial and UUID derived from `identity`."""

    def serial(prefix: str, slot: str) -> str:
        return prefix + uuid.uuid5(identity, f"{prefix} {slot}").hex[:10].upper()

    def numbered(prefix: str, parts: tuple[Part, ...]) -> tuple[Part, ...]:
        return tuple(replace(part, serial=serial(prefix, part.slot)) for part in parts)

    gpu_ids = [(gpu, uuid.uuid5(identity, str(gpu.position))) for gpu in hardware.gpus]
    return replace(
        hardware,
        serial=f"LAB{identity.hex[:10].upper()}",
        gpus=tuple(replace(gpu, serial=f"{gpu_id.int % 10**13:013d}", uuid=f"GPU-{gpu_id}") for gpu, gpu_id in gpu_ids),
        tray_serial=serial("TRAY", "") if hardware.gpus else None,
        dimms=numbered("MEM", hardware.dimms),
        nics=numbered("NIC", hardware.nics),
        drives=numbered("SSD", hardware.drives),
        power_supplies=numbered("PSU", hardware.power_supplies),
    )


def _dimms(wanted: Dimms, memory_gib: int | None) -> tuple[Part, ...]:
    if wanted.slots is not None:
        slots = list(dict.fromkeys(wanted.slots))
    elif wanted.count is not None:
        slots = list(islice(_dimm_slots(), wanted.count))
    else:
        slots = list(islice(_dimm_slots(), memory_gib // wanted.gib if memory_gib and wanted.gib else _DIMMS))
    total_gib = 512 if memory_gib is None else memory_gib
    return tuple(Part(slot, wanted.model or "Lab DIMM", gib=wanted.gib or total_gib / len(slots)) for slot in slots)


def _dimm_slots() -> Iterable[str]:
    return (f"DIMM {side}{number}" for number in count(1) for side in "AB")


def _parts(wanted: Parts | None, slot: str, usual_count: int, usual_model: str, gib: int = 0) -> tuple[Part, ...]:
    wanted = wanted or Parts()
    numbers = range(usual_count if wanted.count is None else wanted.count)
    return tuple(Part(f"{slot}{number}", wanted.model or usual_model, gib=gib) for number in numbers)


def _driver(allowed: list[str]) -> str:
    """Returns the first allowed driver. A branch, such as 580, is completed to a full version."""
    stated = allowed[0].split(".") if allowed else []
    return ".".join((*stated, *_DRIVER[len(stated) :]))


def _version(wanted: str) -> str:
    return wanted.removeprefix(">=").strip()
