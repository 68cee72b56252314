"""Simulates a server's BIOS settings, which change only at a boot."""

import threading
from collections.abc import Mapping, Sequence

# The first value of each attribute is the factory default.
_CHOICES: dict[str, Sequence[str | int]] = {
    "SriovGlobalEnable": ("Enabled", "Disabled"),
    "ProcVirtualization": ("Enabled", "Disabled"),
    "IommuSupport": ("Enabled", "Disabled"),
    "LogicalProc": ("Enabled", "Disabled"),
    "SysProfile": ("PerfOptimized", "PerfPerWattOptimizedDapc", "PerfPerWattOptimizedOs", "Custom"),
    "AcPwrRcvryUserDelay": range(60, 601),
    "ProcCStates": ("Disabled", "Enabled"),
}
# As on a Dell, every profile but Custom sets the C-states and makes them read-only.
_C_STATES = {"PerfOptimized": "Disabled", "PerfPerWattOptimizedDapc": "Enabled", "PerfPerWattOptimizedOs": "Enabled"}


class Bios:
    """The current and pending settings of one server."""

    def __init__(self) -> None:
        self._current: dict[str, object] = {name: choices[0] for name, choices in _CHOICES.items()}
        self._pending: dict[str, object] = {}
        self._lock = threading.Lock()

    def values(self) -> tuple[dict[str, object], dict[str, object]]:
        """Returns all current values, and those that the next boot changes."""
        with self._lock:
            return dict(self._current), dict(self._pending)

    def stage(self, attributes: Mapping[str, object]) -> None:
        """Stages all values, or raises ValueError and stages none. Staging the current value cancels a pending one."""
        for name, value in attributes.items():
            if name not in _CHOICES:
                raise ValueError(f"The BIOS has no attribute {name}.")
            choices = _CHOICES[name]
            if type(value) is not type(choices[0]) or value not in choices:
                raise ValueError(f"{name} cannot be {value!r}. It takes {_described(choices)}.")
        with self._lock:
            staged = {**self._pending, **attributes}
            profile = str(staged.get("SysProfile", self._current["SysProfile"]))
            if profile in _C_STATES and attributes.get("ProcCStates") not in (None, self._current["ProcCStates"]):
                raise ValueError(f"ProcCStates is read-only while SysProfile is {profile}.")
            self._pending = {name: value for name, value in staged.items() if value != self._current[name]}

    def boot(self) -> None:
        """Applies the pending values, and then those that the profile forces."""
        with self._lock:
            self._current |= self._pending
            self._pending = {}
            if forced := _C_STATES.get(str(self._current["SysProfile"])):
                self._current["ProcCStates"] = forced


def registry_entries() -> dict[str, list[dict[str, object]]]:
    """Returns the attributes and their dependencies, as in a Redfish attribute registry."""

    def dependency(condition: str, profile: str, prop: str, value: object) -> dict[str, object]:
        term = {"MapFromAttribute": "SysProfile", "MapFromProperty": "CurrentValue", "MapFromValue": profile}
        mapping = {"MapToAttribute": "ProcCStates", "MapToProperty": prop, "MapToValue": value}
        terms = [term | {"MapFromCondition": condition}]
        return {"DependencyFor": "ProcCStates", "Type": "Map", "Dependency": mapping | {"MapFrom": terms}}

    return {
        "Attributes": [
            {"AttributeName": name, "Type": "Integer", "LowerBound": choices[0], "UpperBound": choices[-1]}
            if isinstance(choices, range)
            else {"AttributeName": name, "Type": "Enumeration", "Value": [{"ValueName": choice} for choice in choices]}
            for name, choices in _CHOICES.items()
        ],
        "Dependencies": [
            *(dependency("EQU", profile, "CurrentValue", value) for profile, value in _C_STATES.items()),
            dependency("NEQ", "Custom", "ReadOnly", True),
        ],
    }


def _described(choices: Sequence[str | int]) -> str:
    if isinstance(choices, range):
        return f"an integer from {choices[0]} to {choices[-1]}"
    return ", ".join(map(str, choices))
