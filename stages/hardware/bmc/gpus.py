"""Finds GPUs and their trays, wherever a vendor lists them."""

import re
from dataclasses import replace
from typing import Any

from lifecycle.access.redfish.documents import Resource, at, identity, objects, path_of
from lifecycle.stages.hardware.bmc.search import Search, installed, is_board_or_module, part
from lifecycle.stages.hardware.bmc.values import first_text, health, is_absent, label, oem_links, own_id, serial, text
from lifecycle.stages.hardware.server import Part

_TRAY = re.compile(r"gpu[ _-]?(base ?board|board|tray)|\bubb|hgx.*\b\d[ -]?gpu", re.IGNORECASE)
_SUPPORT_DEVICE = re.compile(r"base ?board|switch|fpga|retimer|bridge|riser", re.IGNORECASE)
_NUMBERED_GPU = re.compile(r"(hgx_)?gpu[ _-]?(sxm[ _-]?)?\d+", re.IGNORECASE)
# The BMC's own video chip is a display controller too, so the maker decides: NVIDIA, AMD or Habana.
_GPU_MAKERS = (0x10DE, 0x1002, 0x1DA3)
_GPU_CLASSES = ("DisplayController", "ProcessingAccelerators")


def find_gpus(search: Search) -> list[Part] | None:
    """Returns the GPUs from the first place that lists any, because most vendors list each GPU in several places."""
    search.gaps += search.redfish.system_errors()
    processors = search.members(*(system.get("Processors") for system in search.systems)) or []
    distinct = {
        _identity_key(processor): processor for processor in processors if processor.get("ProcessorType") == "GPU"
    }
    if gpus := installed((processor, _from_processor(search, processor)) for processor in distinct.values()):
        search.gaps += search.broken_links
        return gpus
    listed = _oem_devices(search)
    typed = [device for device in listed if device.get("DeviceType") == "GPU" and not _is_support_device(device)]
    if gpus := installed((device, part(device, label(device), _model(device))) for device in typed):
        return gpus
    links = [chassis.get("PCIeDevices") or at(chassis, "Links", "PCIeDevices") for chassis in search.own_chassis()]
    devices = search.members(*links) or search.members(search.host.get("PCIeDevices")) or []
    gpus = installed(
        (device, part(device, _pcie_slot(device), _model(device))) for device in devices if _is_gpu(search, device)
    )
    return gpus if processors or listed or devices else None


def find_trays(search: Search) -> list[Part] | None:
    """Returns the GPU trays (baseboards), or None if the BMC lists none."""
    search.gaps += search.redfish.system_errors()
    if boards := [device for device in _oem_devices(search) if _TRAY.search(_names(device))]:
        return installed((board, part(board, label(board), _model(board))) for board in boards)
    baseboards = [system for system in search.systems[1:] if "Bios" not in system]
    named = [chassis for chassis in search.all_chassis() if _is_tray(chassis)]
    # The host's BMC may list an empty copy of the tray, besides the one that the tray itself reports.
    boards = [chassis for chassis in named if chassis.get("ChassisType") == "Zone"] or named or baseboards
    trays = installed(
        (board, part(board, None, first_text(board.get("Model"), board.get("PartNumber")))) for board in boards
    )
    if len(trays) == len(baseboards) == 1:
        trays = [replace(trays[0], serial=trays[0].serial or serial(baseboards[0]))]
    return trays if boards else None


def _identity_key(processor: Resource) -> object:
    """Returns a key that is equal if two systems list the same GPU. Two GPUs of one module share their serial."""
    return (own_id(processor), serial(processor) or identity(processor["@odata.id"]))


def _from_processor(search: Search, processor: Resource) -> Part:
    gpu = part(processor, label(processor), text(processor.get("Model")))
    for name in ("PCIeDevice", "Chassis"):
        if is_absent(processor) or (gpu.model and gpu.serial and gpu.health):
            break
        other = search.detail(at(processor, "Links", name))
        if name == "PCIeDevice" or _is_own_module(other, processor):
            model = _model(other) if name == "PCIeDevice" else text(other.get("Model"))
            gpu = Part(gpu.slot, gpu.model or model, gpu.serial or serial(other), gpu.health or health(other))
    return gpu


def _is_own_module(chassis: Resource, processor: Resource) -> bool:
    """Returns whether the chassis is the GPU's own module, and not the server or a tray."""
    held = [identity(path_of(link) or "") for link in objects(at(chassis, "Links", "Processors"))]
    is_own = held == [identity(processor["@odata.id"])] if held else own_id(chassis).endswith(own_id(processor))
    return is_board_or_module(chassis) and is_own


def _oem_devices(search: Search) -> list[Resource]:
    return search.members(*(link for chassis in search.own_chassis() for link in oem_links(chassis, "Devices"))) or []


def _is_gpu(search: Search, device: Resource) -> bool:
    if is_absent(device) or _is_support_device(device):
        return False
    if any(_NUMBERED_GPU.fullmatch(text(device.get(name)) or "") for name in ("Id", "Name")):
        return True
    functions = search.members(device.get("PCIeFunctions") or at(device, "Links", "PCIeFunctions")) or []
    return any(
        function.get("DeviceClass") in _GPU_CLASSES and _pci_id(function.get("VendorId")) in _GPU_MAKERS
        for function in functions
    )


def _pci_id(value: Any) -> int | None:
    """Parses a PCI id. The standard has hexadecimal text, but some BMCs give a decimal number."""
    try:
        return int(str(value), 0)
    except ValueError:
        return None


def _pcie_slot(device: Resource) -> str | None:
    return label(device) or text(at(device, "Slot", "Location", "PartLocation", "ServiceLabel"))


def _model(device: Resource) -> str | None:
    """Returns the Model, or else a Name with a digit in it. A name such as "Adapter" is not a model."""
    name = text(device.get("Name")) or ""
    is_model = re.search(r"\d", name) and name != own_id(device) and not _NUMBERED_GPU.fullmatch(name)
    return text(device.get("Model")) or (name if is_model else None)


def _is_support_device(device: Resource) -> bool:
    own = " ".join(text(device.get(name)) or "" for name in ("Id", "Name", "Model"))
    return bool(_TRAY.search(_names(device)) or _SUPPORT_DEVICE.search(own))


def _is_tray(chassis: Resource) -> bool:
    names = _names(chassis)
    return is_board_or_module(chassis) and bool(
        _TRAY.search(names) or (chassis["ChassisType"] == "Zone" and "HGX" in names)
    )


def _names(resource: Resource) -> str:
    return " | ".join(text(resource.get(name)) or "" for name in ("Id", "Name", "Model", "Location"))
