"""Changes the GPUs through nvidia-smi."""

import contextlib
import glob
import os
import re
from typing import Any, List

from lifecycle.node.gpus.placement import place_mig, why_mig_does_not_fit
from lifecycle.node.gpus.smi import GpuState, gpu_states, mig_offers_of, run_smi
from lifecycle.node.gpus.values import GpuValues, gpu_has, value_for_gpu
from lifecycle.node.reading import UnreadableError, text_of

_SECONDS_FOR_A_CHANGE = 180
_GPU_OPTIONS = {"persistence": "-pm", "ecc": "-e", "power_limit": "-pl"}


class GpuError(Exception):
    pass


def set_on_gpus(setting: str, desired: GpuValues, check: bool) -> bool:
    """Sets the values, unless `check` is true. Returns whether any GPU differed."""
    gpus = gpu_states(with_instances=setting == "mig")
    differing = [gpu for gpu in gpus if _gpu_needs(setting, value_for_gpu(desired, gpu), gpu)]
    if check:
        return bool(differing)
    for gpu in differing if setting == "mig" else ():
        if gpu["processes"] and not gpu_has(setting, value_for_gpu(desired, gpu), gpu):
            raise GpuError(f"GPU {gpu['index']} has processes, so its layout stays: {', '.join(gpu['processes'])}")
    for gpu in differing:
        if setting == "mig":
            _apply_mig_layout(gpu, value_for_gpu(desired, gpu))
        else:
            _set_on_gpu(gpu, setting, value_for_gpu(desired, gpu))
    return bool(differing)


def _gpu_needs(setting: str, desired_value: Any, gpu: GpuState) -> bool:
    if setting == "ecc":
        return bool(gpu["pending_ecc"] != desired_value)
    return not gpu_has(setting, desired_value, gpu) or (setting == "mig" and gpu["pending_mig"] != gpu["mig"])


def _set_on_gpu(gpu: GpuState, setting: str, value: Any) -> None:
    value = gpu["default_power_limit"] if value is None and setting == "power_limit" else value
    if value is None:
        raise GpuError(f"GPU {gpu['index']} has no {setting} to go back to")
    _run_smi_on(gpu, _GPU_OPTIONS[setting], f"{value:g}")


def _apply_mig_layout(gpu: GpuState, layout: Any) -> None:
    is_as_desired = gpu_has("mig", layout, gpu)
    if not is_as_desired:
        if any(instance["compute_ids"] for instance in gpu["instances"]):
            _run_smi_on(gpu, "mig", "-dci")
        if gpu["instances"]:
            _run_smi_on(gpu, "mig", "-dgi")
    _set_mig_mode(gpu, layout is not None)
    if is_as_desired or not layout:
        return
    offers, profiles = mig_offers_of(gpu["index"]), [instance["profile"] for instance in layout]
    places = place_mig(profiles, offers)
    if places is None:
        raise GpuError(f"the layout does not fit GPU {gpu['index']}: {why_mig_does_not_fit(profiles, offers)}")
    if "start" not in layout[0]:
        layout = [
            {"profile": name, "start": start, "parts": None} for name, start in sorted(places, key=lambda p: p[1])
        ]
    placed = ",".join(f"{offers[instance['profile']]['id']}:{instance['start']}" for instance in layout)
    if all(instance["parts"] is None for instance in layout):
        _run_smi_on(gpu, "mig", "-cgi", placed, "-C")
        return
    _run_smi_on(gpu, "mig", "-cgi", placed)
    ids = {
        instance["start"]: str(instance["id"])
        for instance in gpu_states(with_instances=True)[gpu["index"]]["instances"]
    }
    for instance in layout:
        if instance["parts"] != []:
            parts = [",".join(instance["parts"])] if instance["parts"] else []
            _run_smi_on(gpu, "mig", "-gi", ids[instance["start"]], "-cci", *parts)


def _set_mig_mode(gpu: GpuState, is_on: bool) -> None:
    if gpu["mig"] == gpu["pending_mig"] == is_on:
        return
    output = _run_smi_on(gpu, "-mig", str(int(is_on)))
    if gpu["mig"] == is_on or ("pending" not in output and gpu_states(False)[gpu["index"]]["mig"] == is_on):
        return
    # Before Hopper the mode changes only at a reset, in which the GPU can lose its other settings.
    _run_smi_on(gpu, "--gpu-reset")
    after = gpu_states(with_instances=False)[gpu["index"]]
    if after["mig"] != is_on:
        raise GpuError(f"the MIG mode of GPU {gpu['index']} is still pending after a reset; it takes a reboot")
    for setting in ("persistence", "power_limit"):
        if after[setting] != gpu[setting]:
            _set_on_gpu(gpu, setting, gpu[setting])


def _run_smi_on(gpu: GpuState, *arguments: str) -> str:
    try:
        return run_smi([*arguments, "-i", str(gpu["index"])], _SECONDS_FOR_A_CHANGE)
    except UnreadableError as error:
        if not re.search(r"(?i)in use|being used", str(error)):
            raise
        holders = ", ".join(_gpu_holders()) or "none is seen"
        raise GpuError(
            f"GPU {gpu['index']} is in use. A daemon that holds it, such as DCGM (nv-hostengine) or its exporter, has "
            f"to be stopped for this change. Holders: {holders}. {error}"
        ) from None


def _gpu_holders() -> List[str]:
    names = set()
    for link in glob.glob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link).startswith("/dev/nvidia"):
                names.add((text_of(os.path.dirname(link) + "/../comm") or "").strip())
    return sorted(filter(None, names))
