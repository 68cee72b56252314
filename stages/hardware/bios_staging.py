"""Takes one BIOS to its aim, in as many boots as its read-only attributes make necessary."""

from dataclasses import dataclass, field

from lifecycle.access.bmc import Redfish
from lifecycle.errors import TargetError
from lifecycle.names import brief
from lifecycle.sdk.document import Document
from lifecycle.stages.hardware.bios_aim import Aim, Attributes, aim_of
from lifecycle.stages.hardware.bmc.bios import Bios, RefusedError, read_bios, stage

MAX_BOOTS = 5


@dataclass
class Staging:
    document: Document
    changed: dict[str, None] = field(default_factory=dict)
    awaited: Attributes = field(default_factory=dict)
    """What the next boot must make current. Empty if no boot is needed."""
    tried: set[str] = field(default_factory=set)
    """Optional attributes that have had their one boot."""
    boots: int = 0
    detour: Attributes = field(default_factory=dict)
    """Values that it has staged only to pass through them."""

    left: Attributes = field(default_factory=dict)
    """The values that it gives to attributes which others can force."""

    def stage_next(self, redfish: Redfish) -> None:
        bios = read_bios(redfish)
        aim = aim_of(self.document, bios).leaving(self.tried, bios)
        if obstacle := aim.obstacle(bios):
            raise TargetError(obstacle)
        differing = aim.differing(bios)
        if differing and self.boots == MAX_BOOTS:
            raise TargetError(f"the BIOS has not kept {brief(differing)} after {MAX_BOOTS} boots")
        request = _stage_first_accepted(redfish, bios, aim)
        certain = aim.certain(request, bios) if differing else {}
        self.detour |= {name: value for name, value in request.items() if differing and value != aim.now[name]}
        result = bios.dependencies.result(bios.current, aim.now)
        moved = (*differing, *aim.changes_besides(bios))
        self.left |= {name: result[name] for name in moved if bios.dependencies.governs(name)}
        self.changed |= dict.fromkeys((*differing, *request))
        self.awaited = {name: value for name, value in certain.items() if name not in aim.optional} or certain
        self.tried |= aim.optional & certain.keys()
        self.boots += bool(self.awaited)

    def not_taken(self, bios: Bios) -> list[str]:
        return Aim(self.awaited).differing(bios)


def _stage_first_accepted(redfish: Redfish, bios: Bios, aim: Aim) -> Attributes:
    """Returns the request. If the BIOS refuses them all, its first reason is raised."""
    refused: list[Attributes] = []
    errors = []
    for request in aim.requests(bios):
        if request in refused:
            continue
        try:
            if request:
                stage(redfish, bios, request)
        except RefusedError as error:
            refused.append(request)
            errors.append(error)
        else:
            return request
    raise errors[0]
