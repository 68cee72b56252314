"""Wishes as the text that plans show and compare."""

from collections import Counter
from typing import Any

from lifecycle.kinds.gpus.wishes_agent import Wishes
from lifecycle.names import fold


def describe_wishes(setting: str, wishes: Wishes) -> str:
    """Like `0-3: 400 W; others: 500 W`."""
    usual = describe_wish(setting, wishes["all"])
    indexes: dict[str, list[str]] = {}
    for index in sorted(wishes.keys() - {"all"}, key=int):
        if (text := describe_wish(setting, wishes[index])) != usual:
            indexes.setdefault(text, []).append(f"gpu{index}")
    parts = [f"{fold(gpus).removeprefix('gpu').strip('[]')}: {text}" for text, gpus in indexes.items()]
    return "; ".join([*parts, f"others: {usual}"]) if parts else usual


def describe_wish(setting: str, wish: Any) -> str:
    if setting == "power_limit":
        return "default" if wish is None else f"{wish:g} W"
    if setting != "mig":
        return {True: "on", False: "off", None: "not supported"}[wish]
    if not wish:
        return "off" if wish is None else "on, with no instances"
    counts = Counter(map(_describe_instance, wish))
    return " + ".join(f"{count} x {text}" if count > 1 else text for text, count in counts.items())


def _describe_instance(instance: dict[str, Any]) -> str:
    text = instance["profile"] + (f" at {instance['start']}" if "start" in instance else "")
    parts = instance.get("parts")
    return text if parts is None else f"{text} with compute profiles {'/'.join(parts) or 'none'}"
