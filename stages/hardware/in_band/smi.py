"""Parses the output of `nvidia-smi -q -x`, for drivers from version 384 on."""

import re
import sys
from dataclasses import dataclass
from enum import Enum, auto
from xml.etree import ElementTree

from lifecycle.node.hardware.tools import BUS
from lifecycle.stages.hardware.in_band.output import Output, gpu_slot, one_line

_NOT_APPLICABLE = ("", "n/a", "not supported", "not found", "requested functionality has been deprecated")
_LOST, _NEEDS_RESET = "GPU is lost", "GPU requires reset"
_REFUSAL = re.compile(r"(?i)insufficient|error|unknown|is lost|requires reset|corrupt|timeout|not ready")
_NO_HANDLE = re.compile(rf"(?i)Unable to determine the device handle for GPU ?(?:(\d+): )?({BUS})?[^\n<]*")
_BAD_INFOROM = re.compile(rf"WARNING: infoROM is corrupted at gpu ({BUS})")
_NO_DRIVER = re.compile(
    r"Driver/library version mismatch|couldn't communicate with the NVIDIA driver|"
    r"couldn't find libnvidia-ml|Driver Not Loaded|Failed to initialize NVML: Unknown Error"
)
_UNCORRECTABLE = (
    "double_bit/total",
    "sram_uncorrectable",
    "sram_uncorrectable_parity",
    "sram_uncorrectable_secded",
    "dram_uncorrectable",
)
_WIDTHS = "pci/pci_gpu_link_info/link_widths"
SLOWDOWNS = ("hw_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown", "sw_thermal_slowdown")


class Failure(Enum):
    """Why nvidia-smi gave no report."""

    NOT_INSTALLED = auto()
    NO_DRIVER = auto()
    HANGS = auto()
    LOST_GPU = auto()
    UNREADABLE = auto()


@dataclass(frozen=True, slots=True)
class Gpu:
    """One GPU. A field is None if the GPU does not have it, or if the driver refused it (see `refused`)."""

    bus: str
    model: str | None
    serial: str | None
    uuid: str | None
    vbios: str | None
    lost: bool
    is_virtual: bool
    mig: bool | None
    mig_devices: int
    pcie_width: int | None
    pcie_max_width: int | None
    ecc: bool | None
    ecc_uncorrected_volatile: int | None
    ecc_uncorrected_aggregate: int | None
    sram_threshold_exceeded: bool | None
    memory_repair_pending: bool | None
    memory_unrepairable: bool | None
    remapped_rows_uncorrectable: int | None
    remap_pending: bool | None
    remap_failed: bool | None
    retired_pages: int | None
    retirement_pending: bool | None
    throttled: tuple[str, ...] | None
    recovery_action: str | None
    inforom_corrupt: bool
    fabric_state: str | None
    fabric_status: str | None
    fabric_health: str | None
    refused: tuple[tuple[str, str], ...]
    """The fields that the driver refused, each with the text that it gave instead of a value."""

    @property
    def slot(self) -> str:
        return gpu_slot(self.bus)


@dataclass(frozen=True, slots=True)
class Report:
    """The parsed report, or why there is none."""

    driver: str | None = None
    cuda: str | None = None
    gpus: tuple[Gpu, ...] | None = None
    unreachable: tuple[str | int, ...] = ()
    """GPUs that the driver has no handle for: their slot, or their index if it gives no address."""
    failure: Failure | None = None
    """Why `gpus` is None."""
    problem: str | None = None
    """The failure in words, or a bad exit status that nothing in the report explains."""


def parse_report(output: Output, timeout: float) -> Report:
    if output.status is None:
        return Report(failure=Failure.HANGS, problem=f"no answer within {timeout:g} s")
    if output.is_missing:
        return Report(failure=Failure.NOT_INSTALLED, problem="not installed")
    handles = [(index, bus) for index, bus in _NO_HANDLE.findall(output.text) if index or bus]
    unreachable = tuple(dict.fromkeys(gpu_slot(bus) if bus else int(index) for index, bus in handles))
    log = _log_in(_BAD_INFOROM.sub("", _NO_HANDLE.sub("", output.out)))
    if log is None:
        if lost := _NO_HANDLE.search(output.text):
            return Report(unreachable=unreachable, failure=Failure.LOST_GPU, problem=one_line(lost[0]))
        if "No devices were found" in output.text:
            return Report(gpus=())
        if message := next(filter(_NO_DRIVER.search, output.text.splitlines()), None):
            return Report(failure=Failure.NO_DRIVER, problem=one_line(message))
        problem = "its XML is cut short or malformed" if "<nvidia_smi_log" in output.out else output.complaint
        return Report(failure=Failure.UNREADABLE, problem=problem)
    corrupt = {gpu_slot(bus) for bus in _BAD_INFOROM.findall(output.text)}
    gpus = tuple(_gpu(element, corrupt) for element in log.findall("gpu"))
    is_explained = not output.status or unreachable or any(gpu.lost or gpu.inforom_corrupt for gpu in gpus)
    top = _Values(log)
    return Report(
        top.text("driver", "driver_version"),
        top.text("cuda", "cuda_version"),
        gpus,
        unreachable,
        problem=None if is_explained else one_line(f"exit status {output.status} {output.err}"),
    )


def _log_in(text: str) -> ElementTree.Element | None:
    """Returns the XML document in the output, which may have warnings before and after it."""
    start, end = text.find("<nvidia_smi_log"), text.rfind("</nvidia_smi_log>")
    try:
        return ElementTree.fromstring(f"{text[start:end]}</nvidia_smi_log>") if 0 <= start < end else None
    except ElementTree.ParseError:
        return None


class _Values:
    """Reads a field from whichever of its paths this driver has, and tells N/A from a refusal."""

    def __init__(self, element: ElementTree.Element) -> None:
        self._element = element
        self.refused: dict[str, str] = {}

    def text(self, field: str, path: str) -> str | None:
        found = self._all(field, (path,), r".*")
        return sys.intern(one_line(found[0])) if found else None

    def total(self, field: str, *paths: str) -> int | None:
        found = self._all(field, paths, r"[0-9]{1,20}x?")
        return sum(int(value.rstrip("x")) for value in found) if found else None

    def flag(self, field: str, *paths: str) -> bool | None:
        found = self._all(field, paths, r"Yes|No|Enabled|Disabled|Active|Not Active")
        return any(value in ("Yes", "Enabled", "Active") for value in found) if found else None

    def _all(self, field: str, paths: tuple[str, ...], form: str) -> list[str]:
        found = []
        for text in map(self._at, paths):
            if text.lower() in _NOT_APPLICABLE:
                continue
            if re.fullmatch(form, text) and not _REFUSAL.search(text):
                found.append(text)
            else:
                self.refused[field] = one_line(text)
        return found

    def _at(self, path: str) -> str:
        """Returns the text at a path. One word, such as N/A, can stand in place of a whole section."""
        element = self._element
        for tag in path.split("/"):
            if (child := element.find(tag)) is None:
                break
            element = child
        return "" if len(element) else (element.text or "").strip().strip("[]")


def _gpu(element: ElementTree.Element, corrupt: set[str]) -> Gpu:
    values, bus = _Values(element), one_line(element.get("id", "unknown"))
    text, total, flag = values.text, values.total, values.flag
    words = {word.strip() for word in element.itertext()}
    reasons = "clocks_event_reason" if element.find("clocks_event_reasons") is not None else "clocks_throttle_reason"
    slowdowns = {name: flag("throttled", f"{reasons}s/{reasons}_{name}") for name in SLOWDOWNS}
    resets = ("gpu_reset_status/reset_required", "gpu_reset_status/drain_and_reset_recommended")
    needs_reset = flag("recovery_action", *resets) or _NEEDS_RESET in words
    action = text("recovery_action", "gpu_recovery_action")
    retired = ("multiple_single_bit_retirement", "double_bit_retirement")
    inforom = "".join(word for section in element.findall("inforom_version") for word in section.itertext())
    return Gpu(
        bus=sys.intern(bus),
        model=text("model", "product_name"),
        serial=text("serial", "serial"),
        uuid=text("uuid", "uuid"),
        vbios=text("vbios", "vbios_version"),
        lost=_LOST in words,
        is_virtual=element.findtext("gpu_virtualization_mode/virtualization_mode") in ("Pass-Through", "VGPU"),
        mig=flag("mig", "mig_mode/current_mig"),
        mig_devices=len(element.findall("mig_devices/mig_device")),
        pcie_width=total("pcie_width", f"{_WIDTHS}/current_link_width"),
        pcie_max_width=total("pcie_max_width", f"{_WIDTHS}/max_link_width"),
        ecc=flag("ecc", "ecc_mode/current_ecc"),
        ecc_uncorrected_volatile=total("ecc_uncorrected_volatile", *_uncorrectable("volatile")),
        ecc_uncorrected_aggregate=total("ecc_uncorrected_aggregate", *_uncorrectable("aggregate")),
        sram_threshold_exceeded=flag("sram_threshold_exceeded", "ecc_errors/aggregate/sram_threshold_exceeded"),
        memory_repair_pending=flag(
            "memory_repair_pending", "ecc_errors/channel_repair_pending", "ecc_errors/tpc_repair_pending"
        ),
        memory_unrepairable=flag("memory_unrepairable", "ecc_errors/unrepairable_memory"),
        remapped_rows_uncorrectable=total("remapped_rows_uncorrectable", "remapped_rows/remapped_row_unc"),
        remap_pending=flag("remap_pending", "remapped_rows/remapped_row_pending"),
        remap_failed=flag("remap_failed", "remapped_rows/remapped_row_failure"),
        retired_pages=total("retired_pages", *(f"retired_pages/{cause}/retired_count" for cause in retired)),
        retirement_pending=flag(
            "retirement_pending", "retired_pages/pending_retirement", "retired_pages/pending_blacklist"
        ),
        throttled=None if set(slowdowns.values()) == {None} else tuple(filter(slowdowns.get, SLOWDOWNS)),
        recovery_action="Reset" if needs_reset and action in (None, "None") else action,
        inforom_corrupt=gpu_slot(bus) in corrupt or "corrupt" in inforom.lower(),
        fabric_state=text("fabric_state", "fabric/state"),
        fabric_status=text("fabric_status", "fabric/status"),
        fabric_health=_fabric_health(values),
        refused=tuple(values.refused.items()),
    )


def _fabric_health(values: _Values) -> str | None:
    """Returns the fabric's health. Older drivers report the details but no summary."""
    if values.text("fabric_health", "fabric/health/bandwidth") == "Degraded":
        return "Degraded"
    if values.text("fabric_health", "fabric/health/route_unhealthy") == "True":
        return "Unhealthy route"
    return values.text("fabric_health", "fabric/health/summary")


def _uncorrectable(period: str) -> list[str]:
    return [f"ecc_errors/{period}/{counter}" for counter in _UNCORRECTABLE]
