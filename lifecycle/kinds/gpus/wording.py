"""Formats GPU settings as the text that plans show and compare."""

from collections import Counter
from typing import Any

from lifecycle.names import fold
from lifecycle.node.gpus.values import GpuValues


def describe_values(setting: str, desired: GpuValues) -> str:
    """Returns a setting's values as text, like `0-3: 400 W; others: 500 W`."""
    usual = describe_value(setting, desired["all"])
    indexes: dict[str, list[str]] = {}
    for index in sorted(desired.keys() - {"all"}, key=int):
        if (text := describe_value(setting, desired[index])) != usual:
            indexes.setdefault(text, []).append(f"gpu{index}")
    parts = [f"{fold(gpus).removeprefix('gpu').strip('[]')}: {text}" for text, gpus in indexes.items()]
    return "; ".join([*parts, f"others: {usual}"]) if parts else usual


def describe_value(setting: str, desired_value: Any) -> str:
    """Returns one GPU's value as text."""
    if setting == "power_limit":
        return "default" if desired_value is None else f"{desired_value:g} W"
    if setting != "mig":
        return {True: "on", False: "off", None: "not supported"}[desired_value]
    if not desired_value:
        return "off" if desired_value is None else "on, with no instances"
    counts = Counter(map(_describe_instance, desired_value))
    return " + ".join(f"{count} x {text}" if count > 1 else text for text, count in counts.items())


def _describe_instance(instance: dict[str, Any]) -> str:
    text = instance["profile"] + (f" at {instance['start']}" if "start" in instance else "")
    parts = instance.get("parts")
    return text if parts is None else f"{text} with compute profiles {'/'.join(parts) or 'none'}"
