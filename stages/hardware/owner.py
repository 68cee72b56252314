"""Validates servers through Redfish. It writes nothing."""

from lifecycle.engine.context import Context
from lifecycle.engine.document import Document, Fields, Observation, Snapshot, Work
from lifecycle.engine.owner import Outcome, Outcomes, Owner
from lifecycle.errors import TargetError
from lifecycle.stages.hardware.inventory import Server, read_server


class HardwareOwner(Owner):
    def __init__(self, context: Context) -> None:
        self._context = context

    def observe(self, work: Work) -> dict[str, Observation]:
        return {
            node: Observation(error=str(server))
            if isinstance(server, TargetError)
            else _observation(work[node], server)
            for node, server in self._context.bmcs.each(work, lambda _, redfish: read_server(redfish)).items()
        }

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        return dict.fromkeys(work, Snapshot(error="hardware is only validated"))

    def apply(self, work: Work) -> Outcomes:
        return dict.fromkeys(work, Outcome(error="hardware is only validated"))

    rehearse = apply


def _observation(wanted: Document, server: Server) -> Observation:
    models = [gpu["model"] for gpu in server.gpus or ()]
    found: dict[str, Fields] = {
        "system": {"model": server.model, "bios_version": server.bios_version, "health": server.health},
        "cpus": {"count": server.cpus},
        "memory": {"gib": server.memory_gib},
        "gpus": {
            "count": None if server.gpus is None else len(server.gpus),
            "model": None if None in models else ", ".join(sorted(set(models))) or "none",
        },
    }
    observation = Observation()
    for address, resource in wanted.items():
        fields = {name: found[address[1]][name] for name in resource.fields or ()}
        if missing := [name for name, value in fields.items() if value is None]:
            observation.unreadable[address] = f"the BMC reports no {' or '.join(missing)}"
        else:
            observation.state[address] = fields
    return observation
