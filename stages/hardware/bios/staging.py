"""Stages the settings of one BIOS, over as many boots as its read-only attributes need."""

import logging
from dataclasses import dataclass, field

from lifecycle.access.bmc import Redfish
from lifecycle.errors import TargetError
from lifecycle.names import brief
from lifecycle.sdk.document import Document
from lifecycle.stages.hardware.bios.target_values import Attributes, TargetValues, target_values_of
from lifecycle.stages.hardware.bmc.bios import RefusedError, read_bios, stage
from lifecycle.stages.hardware.bmc.translation import Bios
from lifecycle.stages.hardware.bmc.values import as_text

log = logging.getLogger(__name__)

MAX_BOOTS = 5


@dataclass
class Staging:
    """The progress of a BIOS change on one node."""

    node: str
    document: Document
    changed: dict[str, None] = field(default_factory=dict)
    """The attributes changed so far, as an ordered set."""
    awaited: Attributes = field(default_factory=dict)
    """The values that must be in effect after the next boot. Empty if no boot is needed."""
    tried: set[str] = field(default_factory=set)
    """Optional attributes that have been tried. Each gets only one boot."""
    boots: int = 0
    intermediate: Attributes = field(default_factory=dict)
    """Values that were staged only to unlock other attributes."""
    last_set: Attributes = field(default_factory=dict)
    """The values that this change gives to attributes which other attributes can force."""

    def stage_next(self, redfish: Redfish) -> None:
        """Stages what the next boot can apply, and sets `awaited`. Raises TargetError."""
        bios = read_bios(redfish)
        target = target_values_of(self.document, bios).keeping(self.tried, bios)
        if obstacle := target.obstacle(bios):
            raise TargetError(obstacle)
        differing = target.differing(bios)
        if differing and self.boots == MAX_BOOTS:
            raise TargetError(f"the BIOS has not kept {brief(differing)} after {MAX_BOOTS} boots")
        request = self._stage_first_accepted(redfish, bios, target)
        guaranteed = target.guaranteed(request, bios) if differing else {}
        self.intermediate |= {name: value for name, value in request.items() if differing and value != target.now[name]}
        result = bios.dependencies.result(bios.current, target.now)
        moved = (*differing, *target.side_effects(bios))
        self.last_set |= {name: result[name] for name in moved if bios.dependencies.governs(name)}
        self.changed |= dict.fromkeys((*differing, *request))
        self.awaited = {name: value for name, value in guaranteed.items() if name not in target.optional} or guaranteed
        self.tried |= target.optional & guaranteed.keys()
        self.boots += bool(self.awaited)
        if request or self.awaited:
            log.info(
                "%s: staged the BIOS values %s; expected after the next boot: %s",
                self.node,
                _describe(request),
                _describe(self.awaited),
            )
        if self.intermediate and differing:
            log.info("%s: intermediate BIOS values so far: %s", self.node, _describe(self.intermediate))

    def read_back(self, redfish: Redfish) -> list[str]:
        """Returns the awaited attributes that the BIOS has not applied. Raises TargetError."""
        bios = read_bios(redfish)
        missing = TargetValues(self.awaited).differing(bios)
        current = {name: bios.current.get(name) for name in self.awaited}
        pending = {name: bios.pending[name] for name in missing if name in bios.pending}
        log.info(
            "%s: read back the BIOS values %s; still pending: %s", self.node, _describe(current), _describe(pending)
        )
        return missing

    def _stage_first_accepted(self, redfish: Redfish, bios: Bios, target: TargetValues) -> Attributes:
        """Returns the first request that the BIOS accepts. If it refuses all of them, raises its first refusal."""
        refused: list[Attributes] = []
        errors = []
        for request in target.requests(bios):
            if request in refused:
                continue
            try:
                if request:
                    stage(redfish, bios, request)
            except RefusedError as error:
                log.info("%s: could not stage the BIOS values %s: %s", self.node, _describe(request), error)
                refused.append(request)
                errors.append(error)
            else:
                return request
        raise errors[0]


def _describe(values: Attributes) -> str:
    """Returns values for the log. None is a password: `read_bios` leaves those out, so none can be staged either."""
    return ", ".join(f"{name}={as_text(value)}" for name, value in values.items()) or "(none)"
