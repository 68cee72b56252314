"""The platform for InfiniBand switches, which are in the cabling plan but are never configured."""

import re
from typing import TYPE_CHECKING

from lifecycle.errors import TargetError
from lifecycle.sdk.document import Document
from lifecycle.stages.fabric.driver import Driver, Platform
from lifecycle.stages.fabric.intent import SwitchIntent

if TYPE_CHECKING:
    from nornir.core.task import Task


class InfinibandPlatform(Platform):
    def port_name(self, number: int) -> str:
        """Returns the port's number, as the subnet manager counts it."""
        return str(number)

    def canonical_port(self, name: str) -> str:
        parts = re.fullmatch(r"(?:p|port)?0*([1-9]\d*)", name, re.IGNORECASE)
        return parts[1] if parts else name

    def refusals(self, intent: SwitchIntent) -> list[str]:
        ports = (link.a.port for link in intent.links)
        if odd := next((port for port in ports if not port.isdecimal() or int(port) > 254), None):
            return [f"{odd} is not a port of an InfiniBand switch: they are 1 to 254, as ibnetdiscover shows them"]
        return []

    def document(self, intent: SwitchIntent) -> Document:
        return {}

    def render(self, intent: SwitchIntent) -> str:
        return ""

    def connect(self, task: "Task") -> Driver:
        raise TargetError("logging in to an InfiniBand switch is not supported")


PLATFORM = InfinibandPlatform()
