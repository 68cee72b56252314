"""The GPUs' settings as a site declares them."""

import re
from typing import Any

from pydantic import model_validator

from lifecycle.node.gpus.values import GpuValues
from lifecycle.sdk.kind import Entry
from lifecycle.site.diagnostics import ProblemError
from lifecycle.units import WATTS, parse_quantity

_PROFILE = re.compile(r"\d{1,2}g\.\d{1,4}gb([+-][a-z]+(\.[a-z]+)?)*", re.ASCII)
_RANGE = re.compile(r"(\d{1,2})(?:-(\d{1,2}))?", re.ASCII)
_SWITCH = dict.fromkeys(("true", "on", "yes", "enabled"), True) | dict.fromkeys(
    ("false", "off", "no", "disabled"), False
)
_MAX_INSTANCES = 8


class GpuEntry(Entry):
    value: Any = None
    """One field, so that a node's setting replaces its group's for all GPUs."""

    @model_validator(mode="before")
    @classmethod
    def _accept_short_forms(cls, value: Any) -> Any:
        if not isinstance(value, dict) or "value" in value:
            return value if isinstance(value, dict) else {"value": value}
        rest = {key: item for key, item in value.items() if key not in Entry.model_fields}
        return {key: item for key, item in value.items() if key not in rest} | ({"value": rest} if rest else {})


def parse_gpu_setting(setting: str, value: Any) -> GpuValues:
    """Returns the values for each GPU that a declared setting asks for. Raises ProblemError."""
    if setting in ("persistence", "ecc"):
        if (switch := _SWITCH.get(str(value).lower())) is None:
            raise ProblemError("it is neither true nor false", "Give one of the two, for all GPUs of a node.")
        return {"all": switch}
    read = _layout if setting == "mig" else _watts
    if not isinstance(value, dict) or (setting == "mig" and all("g." in str(key) for key in value)):
        return {"all": read(value)}
    desired: GpuValues = {"all": read(value["all"]) if "all" in value else None}
    named_by: dict[int, str] = {}
    for key in (key for key in value if key != "all"):
        for index in _indexes(str(key)):
            if named_by.setdefault(index, key) != key:
                cause = f"GPU {index} is in both {named_by[index]!r} and {key!r}"
                raise ProblemError(cause, "Name each GPU once; `all` stands for the others.")
            desired[str(index)] = read(value[key])
    return desired


def _indexes(text: str) -> list[int]:
    indexes: list[int] = []
    for part in text.split(","):
        found = _RANGE.fullmatch(part.strip())
        if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise ProblemError(f"{text!r} names no GPUs", 'Write `all`, or indexes like 0, 0-3 or "0,2,4-7".')
        indexes += span
    return indexes


def _watts(value: Any) -> float | None:
    if value == "default":
        return None
    watts = parse_quantity(value, {"": 1, **WATTS})
    # nvidia-smi shows two decimals, so a finer limit would never read back as set.
    if watts is None or not 1 <= watts < 10_000 or watts != round(watts, 2):
        raise ProblemError(f"{value!r} is not a power limit", "Give watts, like 500, or `default`.")
    return watts


def _layout(value: Any) -> list[dict[str, str]] | None:
    if _SWITCH.get(str(value).lower()) is False:
        return None
    if isinstance(value, dict):
        if wrong := [count for count in value.values() if not re.fullmatch(r"[1-9]\d?", str(count), re.ASCII)]:
            raise ProblemError(f"{wrong[0]!r} is not a number of instances", "Write it like {1g.10gb: 7}.")
        value = [name for name, count in value.items() for _ in range(int(count))]
    if not isinstance(value, list):
        value = [value] if value else []
    profiles = [str(item) for item in value]
    usage = "Write a layout like [3g.40gb, 2g.20gb], {1g.10gb: 7} or `off`."
    if wrong := [name for name in profiles if not _PROFILE.fullmatch(name)]:
        raise ProblemError(f"{wrong[0]!r} is not a MIG profile", usage)
    if not 0 < len(profiles) <= _MAX_INSTANCES:
        raise ProblemError(f"no GPU takes {len(profiles)} MIG instances", usage)
    return [{"profile": name} for name in sorted(profiles, reverse=True)]
