"""One resource of one node, while it is judged."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lifecycle.sdk.document import Fault
from lifecycle.stages.hardware.inside.model import InBand
from lifecycle.stages.hardware.inside.reading import Inside
from lifecycle.stages.hardware.inside.smi import Gpu


@dataclass
class Case:
    rules: InBand
    inside: Inside
    serials: Mapping[str, str]
    """By slot, also of GPUs that were there before."""
    faults: list[Fault] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)

    @property
    def live_gpus(self) -> list[Gpu]:
        """What a lost GPU still reports is not worth a line of its own."""
        return [gpu for gpu in self.inside.report.gpus or () if not gpu.lost]

    def fault(
        self, slot: str, what: str, expected: object, found: object, *, unfit: bool = True, blocks: bool = True
    ) -> None:
        self.faults.append(Fault(slot, what, str(expected), str(found), self.serials.get(slot), unfit, blocks))

    def require(self, gpu: Gpu, name: str, what: str, *, stated: bool = False) -> None:
        """A refusal is always unreadable, and N/A is where the profile states a value."""
        if refusal := dict(gpu.refused).get(name):
            self.unread.append(f"{gpu.slot}: {what}: {refusal}")
        elif stated and getattr(gpu, name) is None:
            self.unread.append(f"{gpu.slot}: {what}: not reported")
