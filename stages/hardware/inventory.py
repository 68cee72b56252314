"""What a BMC says of its server."""

from dataclasses import dataclass
from typing import Any

from lifecycle.access.bmc import Redfish

_SEVERITY = ("OK", "Warning", "Critical")


@dataclass(frozen=True)
class Server:
    """None is what the BMC does not report."""

    model: str | None
    serial: str | None
    bios_version: str | None
    cpus: int | None
    memory_gib: int | None
    gpus: list[dict[str, Any]] | None
    health: str | None
    power: str | None


def read_server(redfish: Redfish) -> Server:
    systems = redfish.systems()
    host = systems[0]
    links = [system["Processors"] for system in systems if system.get("Processors")]
    gpus = [
        {
            "id": each.get("Id"),
            "model": _text(each.get("Model")),
            "serial": _text(each.get("SerialNumber")),
            "health": _health(each),
        }
        for link in links
        for each in redfish.members(link)
        if each.get("ProcessorType") == "GPU" and (each.get("Status") or {}).get("State") != "Absent"
    ]
    memory = (host.get("MemorySummary") or {}).get("TotalSystemMemoryGiB")
    return Server(
        model=_text(host.get("Model")),
        serial=_text(host.get("SerialNumber")),
        bios_version=_text(host.get("BiosVersion")),
        cpus=(host.get("ProcessorSummary") or {}).get("Count"),
        memory_gib=None if memory is None else round(memory),
        gpus=gpus if links else None,
        health=_worst([*map(_health, systems), *(gpu["health"] for gpu in gpus)]),
        power=host.get("PowerState"),
    )


def _text(value: Any) -> str | None:
    return None if value is None else str(value).strip() or None


def _health(resource: dict[str, Any]) -> str | None:
    status = resource.get("Status") or {}
    return _worst([status.get("Health"), status.get("HealthRollup")])


def _worst(states: list[str | None]) -> str | None:
    # A word that the standard does not have counts as the worst.
    return max(
        filter(None, states), key=lambda state: _SEVERITY.index(state) if state in _SEVERITY else 9, default=None
    )
