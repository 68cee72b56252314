"""Checks what `nvidia-smi -q -x` reports."""

from lifecycle.stages.hardware.in_band.machines import has_hidden_slot, usual_width
from lifecycle.stages.hardware.in_band.resource_check import ResourceCheck
from lifecycle.stages.hardware.in_band.smi import Failure, Gpu

_MUST_BE_NO = {
    "remap_failed": "row remapping failed",
    "remap_pending": "row remapping pending",
    "retirement_pending": "page retirement pending",
    "sram_threshold_exceeded": "SRAM error threshold exceeded",
    "memory_repair_pending": "memory repair pending",
    "memory_unrepairable": "unrepairable memory",
}
_SLOWDOWNS = {
    "hw_slowdown": "hardware slowdown",
    "hw_thermal_slowdown": "hardware thermal slowdown",
    "hw_power_brake_slowdown": "power brake",
    "sw_thermal_slowdown": "software thermal slowdown",
}


def check_gpus(check: ResourceCheck) -> None:
    """Checks each GPU's presence and health. Only this check reports a failure of nvidia-smi itself."""
    report = check.reading.report
    if report.failure is Failure.UNREADABLE:
        check.unreadable.append(f"nvidia-smi: {report.problem}")
    elif report.failure in (Failure.NOT_INSTALLED, Failure.NO_DRIVER):
        if check.rules.gpus != 0:
            check.add_fault("GPU driver", "nvidia-smi", "working", report.problem, blocks=False)
    elif report.problem and not report.unreachable:
        check.add_fault("GPU driver", "nvidia-smi", "working", report.problem)
    _presence(check)
    for gpu in check.live_gpus:
        if models := check.rules.gpu_model:
            check.require(gpu, "model", "model", stated=True)
            if gpu.model and gpu.model not in models:
                check.add_fault(gpu.slot, "model", " or ".join(models), gpu.model, unfit=False)
        _memory(check, gpu)
        _width(check, gpu)
        _condition(check, gpu)


def check_versions(check: ResourceCheck) -> None:
    """Checks the versions of the driver and of each GPU's VBIOS."""
    report, loaded = check.reading.report, check.reading.loaded_driver
    if drivers := check.rules.driver:
        if loaded and not any(f"{loaded}.".startswith(f"{version}.") for version in drivers):
            check.add_fault("GPU driver", "version", " or ".join(drivers), loaded, unfit=False, blocks=False)
        elif not loaded and report.gpus:
            check.unreadable.append("nvidia-smi reports no driver version")
    for gpu in check.live_gpus if check.rules.vbios else ():
        check.require(gpu, "vbios", "VBIOS", stated=True)
        if gpu.vbios and gpu.vbios.upper() not in map(str.upper, check.rules.vbios):
            check.add_fault(gpu.slot, "VBIOS", " or ".join(check.rules.vbios), gpu.vbios, unfit=False)


def _presence(check: ResourceCheck) -> None:
    report, wanted = check.reading.report, check.rules.gpus
    listed = {gpu.slot for gpu in report.gpus or ()}
    lost = {gpu.slot for gpu in report.gpus or () if gpu.lost} | {_slot(check, gpu_id) for gpu_id in report.unreachable}
    for slot in sorted(lost):
        check.add_fault(slot, "state", "present", "lost")
    if report.gpus is None:
        return
    count = len(listed | lost)
    if count == wanted or (wanted is None and count):
        return
    missing = sorted(slot for slot in check.serials if slot.startswith("GPU ") and slot not in listed | lost)
    shortfall = len(missing) if wanted is None else wanted - count
    # If more slots are empty than GPUs are missing, the PCI addresses have changed, and cannot name the missing GPUs.
    for slot in missing if len(missing) <= shortfall else ():
        check.add_fault(slot, "state", "present", "missing")
    if not missing or len(missing) != shortfall:
        check.add_fault("GPUs", "count", "at least 1" if wanted is None else wanted, count)


def _slot(check: ResourceCheck, unreachable: str | int) -> str:
    """Returns the slot of an unreachable GPU. The driver numbers GPUs in the order of their PCI addresses."""
    if isinstance(unreachable, str):
        return unreachable
    slots = sorted(slot for slot in check.serials if slot.startswith("GPU "))
    is_complete = check.rules.gpus in (None, len(slots)) and unreachable < len(slots)
    if is_complete and all(gpu.slot != slots[unreachable] for gpu in check.live_gpus):
        return slots[unreachable]
    return f"GPU {unreachable}"


def _memory(check: ResourceCheck, gpu: Gpu) -> None:
    rules = check.rules
    counters = (
        ("ecc_uncorrected_volatile", "uncorrectable ECC errors", rules.max_ecc_errors, 0),
        ("ecc_uncorrected_aggregate", "lifetime uncorrectable ECC errors", rules.max_lifetime_ecc_errors, None),
        ("remapped_rows_uncorrectable", "remapped rows", rules.max_remapped_rows, None),
        ("retired_pages", "retired pages", rules.max_retired_pages, None),
    )
    for name, what, stated, default in counters:
        if (limit := default if stated is None else stated) is not None:
            check.require(gpu, name, what, stated=stated is not None)
            if (count := getattr(gpu, name)) is not None and count > limit:
                check.add_fault(gpu.slot, what, f"at most {limit}" if limit else 0, count)
    for name, what in _MUST_BE_NO.items():
        check.require(gpu, name, what)
        if getattr(gpu, name):
            check.add_fault(gpu.slot, what, "no", "yes")


def _width(check: ResourceCheck, gpu: Gpu) -> None:
    """Checks the PCIe link's width. Its generation drops while the GPU is idle, so that is not checked."""
    stated = check.rules.pcie_width
    check.require(gpu, "pcie_width", "PCIe width", stated=stated is not None)
    if stated is None:
        check.require(gpu, "pcie_max_width", "greatest PCIe width")
    least = stated or usual_width(check.reading, gpu)
    if least and gpu.pcie_width is not None and gpu.pcie_width < least:
        is_sure = bool(stated) or not has_hidden_slot(check.reading, gpu)
        check.add_fault(gpu.slot, "PCIe width", f"x{least}", f"x{gpu.pcie_width}", unfit=is_sure, blocks=is_sure)


def _condition(check: ResourceCheck, gpu: Gpu) -> None:
    check.require(gpu, "throttled", "throttling")
    if gpu.throttled:
        # The driver's own thermal cap comes and goes under load, and costs some speed. The others halve the clock.
        is_severe = gpu.throttled != ("sw_thermal_slowdown",)
        found = ", ".join(_SLOWDOWNS[reason] for reason in gpu.throttled)
        check.add_fault(gpu.slot, "throttling", "none", found, unfit=is_severe, blocks=is_severe)
    check.require(gpu, "recovery_action", "recovery action")
    if gpu.recovery_action not in (None, "None"):
        check.add_fault(gpu.slot, "recovery action", "none", gpu.recovery_action)
    if gpu.inforom_corrupt:
        check.add_fault(gpu.slot, "infoROM", "intact", "corrupt")
