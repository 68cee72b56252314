"""What is asked of the GPUs, against what they have. Also runs on the node. Standard library, Python 3.6 and up."""

from typing import Any, Dict, List

Wishes = Dict[str, Any]
"""One setting's values by GPU index, with `all` for the other GPUs.

A power limit is watts, or None for the GPU's default. A MIG layout is None for a whole GPU, or a list of instances,
each with a `profile`. Those that were read from a GPU also have their `start` and `parts`.
"""

_INSTANCE_TERMS = ("profile", "start", "parts")


def wish_for_gpu(wishes: Wishes, gpu: Dict[str, Any]) -> Any:
    return wishes.get(str(gpu["index"]), wishes["all"])


def setting_of_gpu(setting: str, gpu: Dict[str, Any]) -> Any:
    if setting != "mig":
        return gpu[setting]
    return [{term: instance[term] for term in _INSTANCE_TERMS} for instance in gpu["instances"]] if gpu["mig"] else None


def wishes_met_by(setting: str, gpus: List[Dict[str, Any]]) -> Wishes:
    """The wishes that ask for exactly what the GPUs have."""
    values = [setting_of_gpu(setting, gpu) for gpu in gpus]
    usual = max(reversed(values), key=values.count)
    return dict({str(index): value for index, value in enumerate(values) if value != usual}, all=usual)


def gpu_has(setting: str, wish: Any, gpu: Dict[str, Any]) -> bool:
    found = setting_of_gpu(setting, gpu)
    if setting == "power_limit" and wish is None:
        return bool(found == gpu["default_power_limit"])
    if setting == "mig" and wish and found and "start" not in wish[0]:
        is_usable = all(instance["parts"] is None for instance in found)
        return is_usable and sorted(instance["profile"] for instance in found) == sorted(
            instance["profile"] for instance in wish
        )
    return bool(found == wish)


def gpus_have(setting: str, wishes: Wishes, gpus: List[Dict[str, Any]]) -> bool:
    are_there = all(key == "all" or int(key) < len(gpus) for key in wishes)
    return are_there and all(gpu_has(setting, wish_for_gpu(wishes, gpu), gpu) for gpu in gpus)
