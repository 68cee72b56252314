"""Simulates the options of nvidia-smi that change GPUs. They change one at a time, and stop at the first error."""

import os
from collections.abc import Callable

from lifecycle.lab.inside.tools import nvml
from lifecycle.lab.inside.tools.command import RefusedError
from lifecycle.lab.inside.tools.node import Gpu

OPTIONS = (
    *("-pm --persistence-mode=", "-pl --power-limit=", "-e --ecc-config="),
    *("-mig --multi-instance-gpu=", "-r --gpu-reset"),
)
_STOPPING = "Terminating early due to previous errors."
_BAD_ARGUMENTS = "Invalid combination of input arguments. Please run 'nvidia-smi -h' for help."
_OTHER_ERROR = 255


def run(gpus: list[Gpu], option: str, value: str) -> None:
    for gpu in gpus:
        nvml.require_handle(gpu)
        print(SETTERS[option](gpu, value))
    print("All done.")
    if option == "-e" and any(gpu.ecc != gpu.pending_ecc for gpu in gpus):
        print("Reboot required.")


def _persistence(gpu: Gpu, value: str) -> str:
    wanted = _switch(value)
    _require_root("set persistence mode", gpu)
    if gpu.persistence == wanted:
        return f"Persistence mode is already {nvml.mode(wanted)} for GPU {gpu.bus_id}."
    gpu.persistence = wanted
    return f"{nvml.mode(wanted)} persistence mode for GPU {gpu.bus_id}."


def _power_limit(gpu: Gpu, value: str) -> str:
    try:
        watts = float(value)
    except ValueError:
        raise RefusedError(nvml.INVALID_ARGUMENT.code, _BAD_ARGUMENTS) from None
    if not gpu.model.min_watts <= watts <= gpu.model.max_watts:
        raise RefusedError(
            nvml.INVALID_ARGUMENT.code,
            f"Provided power limit {watts:.2f} W is not a valid power limit which should be between "
            f"{gpu.model.min_watts:.2f} W and {gpu.model.max_watts:.2f} W for GPU {gpu.bus_id}",
            _STOPPING,
        )
    if os.geteuid():
        message = f"Failed to set power management limit for GPU {gpu.bus_id}: {nvml.NO_PERMISSION.text}"
        raise RefusedError(nvml.NO_PERMISSION.code, message, _STOPPING)
    message = f"Power limit for GPU {gpu.bus_id} was set to {watts:.2f} W from {gpu.power_limit:.2f} W."
    gpu.power_limit = watts
    return message if gpu.persistence else f"{message}\n\nWarning: persistence mode is disabled on device {gpu.bus_id}."


def _ecc(gpu: Gpu, value: str) -> str:
    wanted = _switch(value)
    _require_root(f"{_verb(wanted)} ECC support", gpu)
    if gpu.pending_ecc == wanted:
        return f"ECC support is already {nvml.mode(wanted)} for GPU {gpu.bus_id}."
    gpu.pending_ecc = wanted
    return f"{nvml.mode(wanted)} ECC support for GPU {gpu.bus_id}."


def _mig(gpu: Gpu, value: str) -> str:
    wanted = _switch(value)
    action = f"{_verb(wanted)} MIG Mode"
    if not gpu.model.profiles:
        raise _unable(action, gpu, nvml.NOT_SUPPORTED)
    _require_root(action, gpu)
    if wanted != gpu.mig and (gpu.instances or (gpu.has_process and not gpu.model.keeps_mig_mode)):
        raise _unable(action, gpu, nvml.IN_USE)
    gpu.pending_mig = wanted
    if wanted != gpu.mig and gpu.model.keeps_mig_mode:
        # As on a machine where the driver cannot reset the GPU by itself.
        reason = nvml.IN_USE if gpu.has_process else nvml.NOT_SUPPORTED
        return (
            f"Warning: MIG mode is in pending {_verb(wanted)} state for GPU {gpu.bus_id}:{reason.text}\n"
            f"Reboot the system or try nvidia-smi --gpu-reset to make MIG mode effective on GPU {gpu.bus_id}"
        )
    gpu.mig = wanted
    return f"{nvml.mode(wanted)} MIG Mode for GPU {gpu.bus_id}"


def _reset(gpu: Gpu, _: str) -> str:
    if os.geteuid() or gpu.has_process:
        code, reason = nvml.NO_PERMISSION if os.geteuid() else (_OTHER_ERROR, nvml.IN_USE.text)
        raise RefusedError(code, "The following GPUs could not be reset:", f"  GPU {gpu.bus_id}: {reason}")
    gpu.mig, gpu.instances, gpu.power_limit = gpu.pending_mig, [], gpu.model.max_watts
    return f"GPU {gpu.bus_id} was successfully reset."


def _switch(value: str) -> bool:
    if value.upper() not in ("0", "1", "DISABLED", "ENABLED"):
        raise RefusedError(nvml.INVALID_ARGUMENT.code, _BAD_ARGUMENTS)
    return value.upper() in ("1", "ENABLED")


def _verb(wanted: bool) -> str:
    return "enable" if wanted else "disable"


def _require_root(action: str, gpu: Gpu) -> None:
    if os.geteuid():
        raise _unable(action, gpu, nvml.NO_PERMISSION)


def _unable(action: str, gpu: Gpu, status: nvml.Status) -> RefusedError:
    return RefusedError(status.code, f"Unable to {action} for GPU {gpu.bus_id}: {status.text}", _STOPPING)


SETTERS: dict[str, Callable[[Gpu, str], str]] = {
    "-pm": _persistence,
    "-pl": _power_limit,
    "-e": _ecc,
    "-mig": _mig,
    "-r": _reset,
}
