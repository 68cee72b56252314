"""Collects the faults of one in-band resource on one node."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lifecycle.sdk.observation import Fault
from lifecycle.stages.hardware.in_band.model import InBand
from lifecycle.stages.hardware.in_band.reading import InBandReading
from lifecycle.stages.hardware.in_band.smi import Gpu


@dataclass
class ResourceCheck:
    """The input and the result of checking one resource."""

    rules: InBand
    reading: InBandReading
    serials: Mapping[str, str]
    """GPU serials by slot, including those of GPUs that earlier scans saw."""
    faults: list[Fault] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """Why values that the check needs could not be read."""

    @property
    def live_gpus(self) -> list[Gpu]:
        """The GPUs that are not lost. A lost GPU is one fault, whatever else it reports."""
        return [gpu for gpu in self.reading.report.gpus or () if not gpu.lost]

    def add_fault(
        self, slot: str, what: str, expected: object, found: object, *, unfit: bool = True, blocks: bool = True
    ) -> None:
        self.faults.append(Fault(slot, what, str(expected), str(found), self.serials.get(slot), unfit, blocks))

    def require(self, gpu: Gpu, name: str, what: str, *, stated: bool = False) -> None:
        """Records a field as unreadable if the driver refused it, or if it is N/A and the profile states a value."""
        if refusal := dict(gpu.refused).get(name):
            self.unreadable.append(f"{gpu.slot}: {what}: {refusal}")
        elif stated and getattr(gpu, name) is None:
            self.unreadable.append(f"{gpu.slot}: {what}: not reported")
