"""Compares desired GPU settings with the GPUs' own. Also runs on the node."""

from typing import Any, Dict, List

GpuValues = Dict[str, Any]
"""One setting's values by GPU index, with `all` for the other GPUs.

A power limit is watts, or None for the GPU's default. A MIG layout is None for a whole GPU, or a list of instances,
each with a `profile`. Those that were read from a GPU also have their `start` and `parts`.
"""

_INSTANCE_TERMS = ("profile", "start", "parts")


def value_for_gpu(desired: GpuValues, gpu: Dict[str, Any]) -> Any:
    return desired.get(str(gpu["index"]), desired["all"])


def setting_of_gpu(setting: str, gpu: Dict[str, Any]) -> Any:
    if setting != "mig":
        return gpu[setting]
    return [{term: instance[term] for term in _INSTANCE_TERMS} for instance in gpu["instances"]] if gpu["mig"] else None


def current_gpu_values(setting: str, gpus: List[Dict[str, Any]]) -> GpuValues:
    """Returns the values that ask for exactly what the GPUs have."""
    values = [setting_of_gpu(setting, gpu) for gpu in gpus]
    usual = max(reversed(values), key=values.count)
    return dict({str(index): value for index, value in enumerate(values) if value != usual}, all=usual)


def gpu_has(setting: str, desired_value: Any, gpu: Dict[str, Any]) -> bool:
    """Returns whether one GPU has this value of the setting."""
    found = setting_of_gpu(setting, gpu)
    if setting == "power_limit" and desired_value is None:
        return bool(found == gpu["default_power_limit"])
    if setting == "mig" and desired_value and found and "start" not in desired_value[0]:
        is_usable = all(instance["parts"] is None for instance in found)
        return is_usable and sorted(instance["profile"] for instance in found) == sorted(
            instance["profile"] for instance in desired_value
        )
    return bool(found == desired_value)


def gpus_have(setting: str, desired: GpuValues, gpus: List[Dict[str, Any]]) -> bool:
    """Returns whether all GPUs that the values name exist, and every GPU has its value."""
    are_there = all(key == "all" or int(key) < len(gpus) for key in desired)
    return are_there and all(gpu_has(setting, value_for_gpu(desired, gpu), gpu) for gpu in gpus)
