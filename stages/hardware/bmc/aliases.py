"""Common names for BIOS settings that each vendor spells differently. `validate` imports this, so keep it light."""

import re
from collections.abc import Iterable
from functools import lru_cache

ALIASES: dict[str, tuple[str, ...]] = {
    "sriov": ("enabled", "disabled"),
    "iommu": ("enabled", "disabled"),
    "power_profile": ("performance", "balanced", "power_saving"),
}
# Each of our values maps to exactly one of the vendor's, so that a value that was read can be restored exactly.
_PROFILES = {
    "sysprofile": {
        "performance": "PerfOptimized",
        "balanced": "PerfPerWattOptimizedOs",
        "power_saving": "PerfPerWattOptimizedDapc",
    },
    "operatingmodeschooseoperatingmode": {
        "performance": "MaximumPerformance",
        "balanced": "Efficiency_FavorPerformance",
        "power_saving": "MinimalPower",
    },
    "powerprofile": {"performance": "MaxPerf", "balanced": "BalancedPowerPerf", "power_saving": "MinPower"},
    "workloadprofile": {"performance": "HighPerformanceCompute(HPC)", "balanced": "GeneralPowerEfficientCompute"},
}
# The first pattern that matches any attribute is used, and the alias stands for all attributes that it matches.
_PATTERNS = {
    "sriov": ("(devicesandioports)?sriov(globalenable|enable|support)?",),
    "iommu": (
        "(devicesandioports)?(iommu(support)?|intelvtfordirectedio(vtd)?)"
        "|vtdsupport|intelprocvtd|procamdiovt|enablesmmu",
        # If VT-d has no attribute of its own, it is switched together with the processor's virtualisation.
        "procvirtualization",
    ),
    "power_profile": tuple(_PROFILES),
}
_SWITCH = {"enabled": True, "enable": True, "true": True, "disabled": False, "disable": False, "false": False}
_SECRET = re.compile(r"passw|passphrase|pwd|pswd|secret|private_?key", re.IGNORECASE)


def attributes_of(alias: str, names: Iterable[str]) -> list[str]:
    """Returns the attributes among `names` that the alias stands for."""
    return list(_attributes_of(alias, frozenset(names)))


@lru_cache(maxsize=64)  # Servers of one model have the same names.
def _attributes_of(alias: str, names: frozenset[str]) -> list[str]:
    stems = {name: _stem(name) for name in names}
    for pattern in _PATTERNS[alias]:
        if found := sorted(name for name, stem in stems.items() if re.fullmatch(pattern, stem)):
            return found
    return []


def profile_values(attribute: str) -> dict[str, str]:
    """Returns the vendor's value for each of our power profiles."""
    return _PROFILES[_stem(attribute)]


def switched_on(value: object) -> bool | None:
    """Returns whether a value means on or off, or None if it means neither."""
    return _SWITCH.get(str(value).strip().lower())


def same_value(one: str, other: str) -> bool:
    """Returns whether two values are the same. Enabled, Enable and true are; all others must be spelt alike."""
    return one.strip() == other.strip() or (switched_on(one) is not None and switched_on(one) == switched_on(other))


@lru_cache(maxsize=8192)
def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name))


def _stem(name: str) -> str:
    """Returns a name without punctuation, and without the number that some BIOSes append and later change."""
    return re.sub(r"[^a-z0-9]", "", re.sub(r"[_#][0-9A-F]{4}$", "", name).lower())
