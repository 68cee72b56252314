"""Simulates `nvidia-smi -q -x`, with the element names of driver branch 550, or of 570 and later."""

import time
from collections.abc import Iterator
from html import escape

from lifecycle.lab.inside.tools import nvml
from lifecycle.lab.inside.tools.node import Gpu, Instance

# A list stands for an element that repeats.
Tree = dict[str, object]

_CUDA_BY_BRANCH = {580: "13.0", 575: "12.9", 570: "12.8", 560: "12.6", 555: "12.5", 550: "12.4", 0: "12.2"}
_CLOCK_EVENTS = (
    *("applications_clocks_setting", "sw_power_cap", "hw_slowdown", "hw_thermal_slowdown"),
    *("hw_power_brake_slowdown", "sync_boost", "sw_thermal_slowdown", "display_clocks_setting"),
)


def report(gpus: list[Gpu], driver: str, attached: int) -> str:
    branch = int(driver.partition(".")[0])
    cuda = next(version for oldest, version in _CUDA_BY_BRANCH.items() if branch >= oldest)
    head: Tree = {"timestamp": time.asctime(), "driver_version": driver, "cuda_version": cuda}
    lines = [
        '<?xml version="1.0" ?>',
        f'<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v{cuda.partition(".")[0]}.dtd">',
        "<nvidia_smi_log>",
        *_lines(head | {"attached_gpus": attached}, "\t"),
    ]
    for gpu in gpus:
        lines += [f'\t<gpu id="{gpu.bus_id}">', *_lines(_gpu(gpu, is_recent=branch >= 570), "\t\t"), "\t</gpu>", ""]
    return "\n".join([*lines, "</nvidia_smi_log>"])


def _lines(tree: Tree, indent: str) -> Iterator[str]:
    for tag, content in tree.items():
        for item in content if isinstance(content, list) else [content]:
            if isinstance(item, dict):
                yield from (f"{indent}<{tag}>", *_lines(item, indent + "\t"), f"{indent}</{tag}>")
            else:
                yield f"{indent}<{tag}>{escape(str(item), quote=False)}</{tag}>"


def _gpu(gpu: Gpu, is_recent: bool) -> Tree:
    mig = (nvml.mode(gpu.mig), nvml.mode(gpu.pending_mig)) if gpu.model.profiles else ("N/A", "N/A")
    devices = [_mig_device(gpu, index, device) for index, device in enumerate(gpu.mig_devices)]
    used = nvml.PROCESS_MIB if gpu.has_process else 0
    return {
        "product_name": gpu.name,
        "product_brand": "NVIDIA",
        "product_architecture": gpu.model.architecture,
        "persistence_mode": nvml.mode(gpu.persistence),
        "mig_mode": {"current_mig": mig[0], "pending_mig": mig[1]},
        "mig_devices": {"mig_device": devices} if devices else "\n\t\t\tNone\n\t\t",
        "serial": gpu.serial,
        "uuid": gpu.uuid,
        "minor_number": gpu.position,
        "vbios_version": gpu.vbios_version,
        **_module_and_reset_status(gpu, is_recent),
        "pci": _pci(gpu),
        "performance_state": "P0",
        "clocks_event_reasons": {
            "clocks_event_reason_gpu_idle": "Not Active" if gpu.has_process else "Active",
            **{f"clocks_event_reason_{event}": "Not Active" for event in _CLOCK_EVENTS},
        },
        "fb_memory_usage": {name: _live(gpu, size) for name, size in _memory(gpu.model.memory_mib, used).items()},
        "compute_mode": "Default",
        "ecc_mode": {"current_ecc": nvml.mode(gpu.ecc), "pending_ecc": nvml.mode(gpu.pending_ecc)},
        "ecc_errors": {"volatile": _ecc_counts(gpu), "aggregate": _ecc_counts(gpu)},
        "remapped_rows": _live(gpu, _remapped_rows(gpu)),
        "temperature": {"gpu_temp": _live(gpu, "31 C")},
        "gpu_power_readings": _power(gpu, is_recent),
        "fabric": _fabric(gpu),
        "processes": {"process_info": [_process(gpu)] if gpu.has_process else []},
    }


def _live(gpu: Gpu, reading: object) -> object:
    """Returns a reading, or the error that a lost GPU gives instead. Such a GPU keeps its identity and settings."""
    return nvml.LOST.text if gpu.is_lost else reading


def _module_and_reset_status(gpu: Gpu, is_recent: bool) -> Tree:
    module, needs_reset = gpu.position + 1, bool(gpu.ecc_errors)
    if is_recent:
        return {"platformInfo": {"module_id": module}, "gpu_recovery_action": "Reset" if needs_reset else "None"}
    status = {"reset_required": "Yes" if needs_reset else "No", "drain_and_reset_recommended": "No"}
    return {"gpu_module_id": module, "gpu_reset_status": status}


def _pci(gpu: Gpu) -> Tree:
    generations = ("max_link_gen", "current_link_gen", "device_current_link_gen", "max_device_link_gen")
    return {
        "pci_bus": gpu.bus_id.split(":")[1],
        "pci_device": "00",
        "pci_domain": "0000",
        "pci_device_id": f"{gpu.model.pci_device}10DE",
        "pci_bus_id": gpu.bus_id,
        "pci_gpu_link_info": {
            "pcie_gen": dict.fromkeys((*generations, "max_host_link_gen"), gpu.model.pcie_generation),
            "link_widths": {"max_link_width": "16x", "current_link_width": f"{gpu.pcie_width}x"},
        },
        "replay_counter": 0,
    }


def _memory(total: int, used: int) -> Tree:
    return {"total": f"{total} MiB", "reserved": "0 MiB", "used": f"{used} MiB", "free": f"{total - used} MiB"}


def _ecc_counts(gpu: Gpu) -> Tree:
    counts = dict.fromkeys(("sram_correctable", "sram_uncorrectable_parity", "sram_uncorrectable_secded"), 0)
    counts |= {"dram_correctable": 0, "dram_uncorrectable": gpu.ecc_errors}
    return {name: _live(gpu, count if gpu.ecc else "N/A") for name, count in counts.items()}


def _remapped_rows(gpu: Gpu) -> Tree:
    # An uncorrectable error has its row remapped, which waits for a reset.
    return {
        "remapped_row_corr": 0,
        "remapped_row_unc": min(gpu.ecc_errors, 1),
        "remapped_row_pending": "Yes" if gpu.ecc_errors else "No",
        "remapped_row_failure": "No",
    }


def _power(gpu: Gpu, is_recent: bool) -> Tree:
    draws = ("average_power_draw", "instant_power_draw") if is_recent else ("power_draw",)
    limits = {"current": gpu.power_limit, "requested": gpu.power_limit, "default": gpu.model.max_watts}
    limits |= {"min": gpu.model.min_watts, "max": gpu.model.max_watts}
    return {
        "power_state": "P0",
        **dict.fromkeys(draws, _live(gpu, "70.00 W")),
        **{f"{name}_power_limit": f"{watts:.2f} W" for name, watts in limits.items()},
    }


def _fabric(gpu: Gpu) -> Tree:
    # Only GPUs behind NVSwitches of the third generation or later register with Fabric Manager.
    state, status = ("Completed", "Success") if gpu.model.nvlinks == 18 else ("N/A", "N/A")
    return {"state": _live(gpu, state), "status": _live(gpu, status)}


def _mig_device(gpu: Gpu, index: int, instance: Instance) -> Tree:
    engines = gpu.model.engines(instance.profile)
    shared = {
        "multiprocessor_count": instance.profile.multiprocessors,
        "copy_engine_count": engines.copy,
        "encoder_count": 0,
        "decoder_count": engines.decoders,
        "ofa_count": engines.optical_flow,
        "jpg_count": engines.jpeg,
    }
    return {
        "index": index,
        "gpu_instance_id": instance.id,
        "compute_instance_id": 0,
        "device_attributes": {"shared": shared},
        "ecc_error_count": {"volatile_count": {"sram_uncorrectable": 0}},
        "fb_memory_usage": _memory(instance.profile.memory_mib, 0),
    }


def _process(gpu: Gpu) -> Tree:
    return {
        "gpu_instance_id": gpu.mig_devices[0].id if gpu.mig_devices else "N/A",
        "compute_instance_id": 0 if gpu.mig_devices else "N/A",
        "pid": nvml.PROCESS_ID,
        "type": "C",
        "process_name": nvml.PROCESS_NAME,
        "used_memory": f"{nvml.PROCESS_MIB} MiB",
    }
