"""Builds the Redfish documents of a server's parts, as a pure function of its hardware."""

from lifecycle.lab.inside.bmc.shapes import ROOT, Document, collection, link, links, resource, status
from lifecycle.lab.spec import Hardware, Part

SYSTEMS = f"{ROOT}/Systems"
SYSTEM = f"{SYSTEMS}/1"
PROCESSORS = f"{SYSTEM}/Processors"
MEMORY = f"{SYSTEM}/Memory"
STORAGE = f"{SYSTEM}/Storage"
TRAY = f"{SYSTEMS}/HGX_Baseboard_0"
GPUS = f"{TRAY}/Processors"
CHASSIS = f"{ROOT}/Chassis"
HOST_CHASSIS = f"{CHASSIS}/1"
TRAY_CHASSIS = f"{CHASSIS}/HGX_Chassis_0"
UPDATE_SERVICE = f"{ROOT}/UpdateService"
_NETWORK_ADAPTERS = f"{HOST_CHASSIS}/NetworkAdapters"
_POWER = f"{HOST_CHASSIS}/Power"
_FIRMWARE = f"{UPDATE_SERVICE}/FirmwareInventory"


def documents(hardware: Hardware) -> list[Document]:
    nics = [
        resource(f"{_NETWORK_ADAPTERS}/{number}", "NetworkAdapter.v1_4_0", nic.slot) | _part_fields(nic)
        for number, nic in enumerate(hardware.nics)
    ]
    return [
        *collection(PROCESSORS, "Processor", _cpus(hardware)),
        *collection(MEMORY, "Memory", _dimms(hardware)),
        *_storage(hardware.drives),
        *(collection(GPUS, "Processor", _gpus(hardware)) if hardware.tray_serial else ()),
        *collection(CHASSIS, "Chassis", _chassis(hardware)),
        *collection(_NETWORK_ADAPTERS, "NetworkAdapter", nics),
        _power(hardware.power_supplies),
        *_firmware({"BIOS": hardware.bios_version} | hardware.firmware),
    ]


def _cpus(hardware: Hardware) -> list[Document]:
    return [
        resource(f"{PROCESSORS}/CPU{number}", "Processor.v1_7_0", f"CPU{number}")
        | _part_fields(Part(f"CPU{number}", hardware.cpu_model), "Socket")
        | {"ProcessorType": "CPU", "Socket": f"CPU{number}"}
        for number in range(hardware.cpus)
    ]


def _gpus(hardware: Hardware) -> list[Document]:
    return [
        resource(f"{GPUS}/GPU{gpu.position}", "Processor.v1_7_0", f"GPU{gpu.position}")
        | _part_fields(Part(f"GPU{gpu.position}", gpu.model, gpu.serial, gpu.health), "Socket")
        | {"ProcessorType": "GPU", "UUID": gpu.uuid.removeprefix("GPU-"), "FirmwareVersion": gpu.vbios_version}
        for gpu in hardware.gpus
    ]


def _dimms(hardware: Hardware) -> list[Document]:
    slots = {
        dimm.slot: _part_fields(dimm)
        | {"MemoryType": "DRAM", "PartNumber": dimm.model, "CapacityMiB": round(dimm.gib * 1024)}
        for dimm in hardware.dimms
    }
    for slot in hardware.empty_dimm_slots:
        slots[slot] = _location(slot, "Slot") | {"CapacityMiB": None, "Status": {"State": "Absent", "Health": None}}
    return [
        resource(f"{MEMORY}/{number}", "Memory.v1_11_0", slot) | {"DeviceLocator": slot} | fields
        for number, (slot, fields) in enumerate(slots.items())
    ]


def _storage(installed: tuple[Part, ...]) -> list[Document]:
    drives = [
        resource(f"{STORAGE}/1/Drives/{number}", "Drive.v1_9_0", drive.slot)
        | _part_fields(drive, "Bay", "PhysicalLocation")
        | {"MediaType": "SSD", "Protocol": "NVMe", "CapacityBytes": round(drive.gib * 1024**3)}
        for number, drive in enumerate(installed)
    ]
    subsystem = resource(f"{STORAGE}/1", "Storage.v1_8_0", "NVMe") | {
        "Status": status("OK", [drive.health for drive in installed]),
        "Drives": links(drives),
        "Drives@odata.count": len(drives),
    }
    return [*collection(STORAGE, "Storage", [subsystem]), *drives]


def _chassis(hardware: Hardware) -> list[Document]:
    host = resource(HOST_CHASSIS, "Chassis.v1_11_0", "Chassis") | {
        "ChassisType": "RackMount",
        "Manufacturer": hardware.manufacturer,
        "Model": hardware.model,
        "SerialNumber": hardware.serial,
        "Status": status("OK", [part.health for part in (*hardware.nics, *hardware.power_supplies)]),
        "NetworkAdapters": link(_NETWORK_ADAPTERS),
        "Power": link(_POWER),
        "Links": {"ComputerSystems": [link(SYSTEM)]},
    }
    tray = resource(TRAY_CHASSIS, "Chassis.v1_11_0", "HGX_Chassis_0") | {
        "ChassisType": "Zone",
        "Manufacturer": hardware.manufacturer,
        "Model": "Lab GPU Tray",
        "SerialNumber": hardware.tray_serial,
        "Status": status("OK", [gpu.health for gpu in hardware.gpus]),
        "Links": {"ComputerSystems": [link(TRAY)], "ContainedBy": link(HOST_CHASSIS)},
    }
    return [tray, host] if hardware.tray_serial else [host]


def _power(installed: tuple[Part, ...]) -> Document:
    supplies = [
        link(f"{_POWER}#/PowerSupplies/{number}")
        | {"MemberId": str(number), "Name": supply.slot}
        | _part_fields(supply, "Bay")
        for number, supply in enumerate(installed)
    ]
    redundancy = link(f"{_POWER}#/Redundancy/0") | {
        "MemberId": "0",
        "Name": "Power Supply Redundancy",
        "Mode": "N+m",
        "MinNumNeeded": len(installed) - 1,
        "MaxNumSupported": len(installed),
        "RedundancySet": links(supplies),
        "Status": status("Critical" if any(supply.health == "Critical" for supply in installed) else "OK"),
    }
    return resource(_POWER, "Power.v1_6_0", "Power") | {
        "PowerSupplies": supplies,
        "Redundancy": [redundancy] if len(installed) > 1 else [],
    }


def _firmware(versions: dict[str, str]) -> list[Document]:
    entries = [
        resource(f"{_FIRMWARE}/{number}", "SoftwareInventory.v1_2_0", name)
        | {"Version": version, "Status": status("OK")}
        for number, (name, version) in enumerate(versions.items())
    ]
    service = resource(UPDATE_SERVICE, "UpdateService.v1_8_0", "Update Service") | {
        "FirmwareInventory": link(_FIRMWARE)
    }
    return [service, *collection(_FIRMWARE, "SoftwareInventory", entries)]


def _part_fields(part: Part, kind_of_place: str = "Slot", location_property: str = "Location") -> Document:
    identity = {"Model": part.model, "SerialNumber": part.serial or None, "Status": status(part.health)}
    return identity | _location(part.slot, kind_of_place, location_property)


def _location(slot: str, kind_of_place: str, location_property: str = "Location") -> Document:
    return {location_property: {"PartLocation": {"LocationType": kind_of_place, "ServiceLabel": slot}}}
