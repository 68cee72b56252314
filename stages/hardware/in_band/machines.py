"""Knows what each type of server has by design: PCIe widths, NVLinks, and whether it needs Fabric Manager."""

import re

from lifecycle.stages.hardware.in_band.nvlink import Links
from lifecycle.stages.hardware.in_band.reading import InBandReading
from lifecycle.stages.hardware.in_band.smi import Gpu

# Cards sit in slots of any width, and have NVLink only through a bridge, which many servers lack.
_CARD = re.compile(r"(?i)PCIe|\b(NVL|RTX|A2|A10G?|A16|A30|A40|L4|L20|L40S?|T4|Quadro|GeForce|TITAN)\b")
# Their three bridges carry 12 of the chip's 18 links.
_BRIDGED_H100, _BRIDGED_LINKS = re.compile(r"(?i)\bH100\b.*\b(PCIe|NVL)\b"), 12
# GPUs with a Grace CPU. Their NVSwitches are usually in separate trays, which run Fabric Manager themselves.
_SUPERCHIP = re.compile(r"\bG[HB]\d00\b")
_GH200 = re.compile(r"\bGH200\b")
# The NVSwitches of these boards with eight GPUs are not on the PCI bus.
_HGX_BLACKWELL = re.compile(r"\bB\d00\b")
_WIDEST_SLOT = 16


def _is(kind: re.Pattern[str], gpu: Gpu) -> bool:
    return bool(kind.search(gpu.model or ""))


def slot_width(reading: InBandReading, gpu: Gpu) -> int | None:
    """Returns the width of the port above the GPU, or None if it is unknown or was made up by a hypervisor."""
    width = reading.bus.slot_widths.get(gpu.slot)
    return width if width and (gpu.pcie_width or 1) <= width <= _WIDEST_SLOT else None


def usual_width(reading: InBandReading, gpu: Gpu) -> int | None:
    """Returns the width that the GPU's link should train to."""
    if slot := slot_width(reading, gpu):
        return min(slot, gpu.pcie_max_width or slot)
    # A GH200 sends its data to the CPU over NVLink, so its PCIe width does not matter.
    return None if _is(_GH200, gpu) else gpu.pcie_max_width


def has_hidden_slot(reading: InBandReading, gpu: Gpu) -> bool:
    """Returns whether it is a card in a virtual machine, where a narrow slot looks the same as a bad link."""
    return gpu.is_virtual and _is(_CARD, gpu) and not slot_width(reading, gpu)


def usual_links(reading: InBandReading, links: Links) -> int | None:
    """Returns how many NVLinks should be active, or None for all of them."""
    gpus = reading.report.gpus or ()
    gpu = next((candidate for candidate in gpus if candidate.slot == links.slot), None)
    if gpu is None:
        return None
    if links.active:
        return _BRIDGED_LINKS if _is(_BRIDGED_H100, gpu) and links.inactive else None
    if _is(_CARD, gpu):
        linked = sum(bool(other.active) for other in reading.nvlink.gpus or ())
        is_odd_one = linked == len(gpus) - 1 and linked % 2 == 0
        return 0 if not linked or is_odd_one else None
    is_alone = len(gpus) == 1 and not gpu.fabric_state and not reading.bus.nvswitches
    return 0 if is_alone and _is(_GH200, gpu) else None


def needs_fabric_manager(reading: InBandReading) -> bool:
    """Returns whether the node may have NVSwitches of its own. Without any, the service exits at once."""
    gpus = [gpu for gpu in reading.report.gpus or () if not gpu.lost]
    if reading.bus.nvswitches:
        return True
    if gpus and all(_is(_CARD, gpu) or _is(_SUPERCHIP, gpu) for gpu in gpus):
        return False
    was_bus_read = bool(reading.bus.slot_widths)
    return not was_bus_read or sum(_is(_HGX_BLACKWELL, gpu) for gpu in gpus) > 4
