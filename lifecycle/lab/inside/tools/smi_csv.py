"""Simulates `nvidia-smi --query-gpu` and `--query-compute-apps`."""

from lifecycle.lab.inside.tools import nvml
from lifecycle.lab.inside.tools.command import NotModelledError
from lifecycle.lab.inside.tools.node import Gpu

_GPU_ALIASES = {"gpu_name": "name", "gpu_uuid": "uuid", "gpu_serial": "serial", "gpu_bus_id": "pci.bus_id"}
_PROCESS_ALIASES = {"name": "process_name", "used_memory": "used_gpu_memory"}
_PROCESS_FIELDS = ("pid", "process_name", "used_gpu_memory", "gpu_name", "gpu_uuid", "gpu_serial", "gpu_bus_id")


def print_gpus(gpus: list[Gpu], driver: str, fields: str, form: str) -> None:
    rows = [_gpu_row(gpu, driver) for gpu in gpus]
    _print(rows, _chosen(fields, _GPU_ALIASES, tuple(rows[0])), form)


def print_processes(gpus: list[Gpu], fields: str, form: str) -> None:
    process = (nvml.PROCESS_ID, nvml.PROCESS_NAME, nvml.PROCESS_MIB)
    rows: list[dict[str, object]] = [
        dict(zip(_PROCESS_FIELDS, (*process, gpu.name, gpu.uuid, gpu.serial, gpu.bus_id), strict=True))
        for gpu in gpus
        if gpu.has_process
    ]
    _print(rows, _chosen(fields, _PROCESS_ALIASES, _PROCESS_FIELDS), form)


def _gpu_row(gpu: Gpu, driver: str) -> dict[str, object]:
    return {
        "index": gpu.index,
        "name": gpu.name,
        "uuid": gpu.uuid,
        "serial": gpu.serial,
        "pci.bus_id": gpu.bus_id,
        "driver_version": driver,
        "vbios_version": gpu.vbios_version,
        "persistence_mode": nvml.mode(gpu.persistence),
        "power.limit": f"{gpu.power_limit:.2f}",
        "enforced.power.limit": f"{gpu.power_limit:.2f}",
        "power.min_limit": f"{gpu.model.min_watts:.2f}",
        "power.max_limit": f"{gpu.model.max_watts:.2f}",
        "power.default_limit": f"{gpu.model.max_watts:.2f}",
        "ecc.mode.current": nvml.mode(gpu.ecc),
        "ecc.mode.pending": nvml.mode(gpu.pending_ecc),
        "mig.mode.current": nvml.mode(gpu.mig) if gpu.model.profiles else "[N/A]",
        "mig.mode.pending": nvml.mode(gpu.pending_mig) if gpu.model.profiles else "[N/A]",
        "pcie.link.width.current": gpu.pcie_width,
        "pcie.link.width.max": 16,
        "memory.total": f"[{nvml.LOST.text}]" if gpu.is_lost else gpu.model.memory_mib,
        "compute_cap": gpu.model.compute_capability,
    }


def _chosen(fields: str, aliases: dict[str, str], known: tuple[str, ...]) -> list[str]:
    chosen = [aliases.get(field, field) for field in fields.split(",")]
    for field in chosen:
        if field not in known:
            raise NotModelledError(f"the field `{field}`. It knows {', '.join(known)}")
    return chosen


def _print(rows: list[dict[str, object]], fields: list[str], form: str) -> None:
    flags = set(form.split(","))
    if flags - {"noheader", "nounits"} != {"csv"}:
        raise NotModelledError(f"the format `{form}`")
    units = {field: "W" if "power" in field else "MiB" if "memory" in field else "" for field in fields}
    if "noheader" not in flags:
        print(", ".join(f"{field} [{units[field]}]" if units[field] else field for field in fields))
    for row in rows:
        print(", ".join(_cell(str(row[field]), "" if "nounits" in flags else units[field]) for field in fields))


def _cell(value: str, unit: str) -> str:
    return f"{value} {unit}" if unit and not value.startswith("[") else value
