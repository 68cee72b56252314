"""Finds CPUs, DIMMs, NICs and drives. Each function returns None if the BMC has no place that lists them."""

from dataclasses import replace

from lifecycle.access.redfish.documents import Resource, at, objects
from lifecycle.stages.hardware.bmc.search import Search, installed, merged, part
from lifecycle.stages.hardware.bmc.values import first_text, health, label, oem_links, text, whole_number
from lifecycle.stages.hardware.server import Part
from lifecycle.units import GIB, MIB


def find_cpus(search: Search) -> list[Part] | None:
    """Returns the host's CPUs only, because a GPU baseboard may list the same ones again."""
    processors = search.members(search.host.get("Processors"))
    if processors is None:
        return None
    return installed(
        (
            processor,
            part(processor, label(processor) or _socket_name(processor.get("Socket")), text(processor.get("Model"))),
        )
        for processor in processors
        if processor.get("ProcessorType") in ("CPU", None)
    )


def find_dimms(search: Search) -> list[Part] | None:
    modules = search.members(search.host.get("Memory"))
    if modules is None:
        return None
    return installed(
        (module, _dimm(module))
        for module in modules
        if not _is_empty_slot(module) and not _is_gpu_memory(search, module)
    )


def find_nics(search: Search) -> list[Part] | None:
    """Returns the NICs. The vendor's list comes first: the standard one has only adapters that the BMC can manage."""
    listed = search.members(*oem_links(search.host, "NetworkAdapters"))
    adapters = search.members(*(chassis.get("NetworkAdapters") for chassis in search.own_chassis()))
    if not adapters and not listed:
        adapters = search.members(*(chassis.get("NetworkAdapters") for chassis in search.all_chassis()))
    if adapters is None and listed is None:
        return None
    return merged(
        installed(
            (adapter, _nic(adapter, first_text(adapter.get("Model"), adapter.get("Name")))) for adapter in listed or ()
        ),
        installed(
            (adapter, _nic(adapter, first_text(adapter.get("Model"), adapter.get("PartNumber"))))
            for adapter in adapters or ()
        ),
    )


def find_drives(search: Search) -> list[Part] | None:
    controllers = search.members(search.host.get("Storage"))
    drives = merged(
        _drives(search.members(*(controller.get("Drives") for controller in controllers or ()))),
        _drives(_oem_drives(search)),
    )
    if drives:
        return drives
    simple = search.members(search.host.get("SimpleStorage"))
    devices = [device for storage in simple or () for device in objects(storage.get("Devices"))]
    in_chassis = None if devices else search.members(*(chassis.get("Drives") for chassis in search.all_chassis()))
    if controllers is None and simple is None and in_chassis is None:
        return None
    return _drives(devices or in_chassis)


def _socket_name(value: object) -> str | None:
    """Returns a socket's name, unless it is a bare number, which says less than the resource's id."""
    found = text(value)
    return None if found is None or found.isdecimal() else found


def _dimm(module: Resource) -> Part:
    slot = text(module.get("DeviceLocator")) or label(module)
    model = first_text(module.get("PartNumber"), module.get("Model"))
    return part(module, slot, model, whole_number(module.get("CapacityMiB"), GIB // MIB))


def _is_empty_slot(module: Resource) -> bool:
    """Returns whether the slot is empty. Not every BMC says Absent, and a failed DIMM may have size 0 too."""
    return module.get("CapacityMiB") == 0 and health(module, may_be_disabled=True) in (None, "OK")


def _is_gpu_memory(search: Search, module: Resource) -> bool:
    if str(module.get("MemoryDeviceType")).startswith(("HBM", "GDDR")):
        return True
    served = objects(at(module, "Links", "Processors"))
    return bool(served) and all(search.detail(link).get("ProcessorType") == "GPU" for link in served)


def _nic(adapter: Resource, model: str | None) -> Part:
    slot = first_text(label(adapter), *map(label, objects(adapter.get("Controllers"))))
    # BMCs report an adapter without a link as Disabled.
    return replace(part(adapter, slot, model), health=health(adapter, may_be_disabled=True))


def _oem_drives(search: Search) -> list[Resource] | None:
    """Returns the drives behind a RAID controller, which older firmware lists only in a vendor extension."""
    services = [search.follow(link) for link in oem_links(search.host, "SmartStorage")]
    controllers = search.members(*(at(service, "Links", "ArrayControllers") for service in services))
    return search.members(*(at(controller, "Links", "PhysicalDrives") for controller in controllers or ()))


def _drives(drives: list[Resource] | None) -> list[Part]:
    """Returns the drives as parts, without the BMC's virtual media."""
    return installed(
        (drive, part(drive, label(drive), text(drive.get("Model")), _drive_gib(drive)))
        for drive in drives or ()
        if "virtual" not in str(drive.get("Model")).lower()
    )


def _drive_gib(drive: Resource) -> int | None:
    return whole_number(drive.get("CapacityBytes"), GIB) or whole_number(drive.get("CapacityMiB"), GIB // MIB)
