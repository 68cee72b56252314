"""An entry of day2.yaml, merged over the sections that have it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from lifecycle.sdk.document import DRAINS, MAY_LOCK_OUT, REBOOTS, Document
from lifecycle.sdk.kind import BuildInputs, Entry
from lifecycle.site.diagnostics import Diagnostic, Place, ProblemError
from lifecycle.stages.day2.model import KEYS

_COMMON = frozenset(Entry.model_fields)
_DISRUPTIONS: dict[str, tuple[tuple[str, str], ...]] = {"none": (), "drain": (DRAINS,), "reboot": (REBOOTS,)}


@dataclass(eq=False)
class MergedEntry:
    """All nodes that match the same of these sections share one, whatever other sections they match."""

    kind: str
    key: str
    settings: dict[str, Any]
    place: Place
    shared: Document | None = None
    """Its resources once they are built, unless it `is_per_node`."""
    cache: dict[Any, Document] = field(default_factory=dict)

    @cached_property
    def is_per_node(self) -> bool:
        return KEYS[self.kind].is_per_node(self.settings)

    @cached_property
    def parents(self) -> list[str]:
        """The folders that it needs, if it is a file."""
        is_needed = self.kind == "files" and self.settings.get("state") != "absent"
        return list(map(str, PurePosixPath(self.key).parents)) if is_needed else []

    def build(self, inputs: BuildInputs) -> Document:
        """Raises ProblemError."""
        triggers = _DISRUPTIONS[self.settings.get("disruption", "none")]
        if self.settings.get("revert_timer"):
            triggers += (MAY_LOCK_OUT,)
        own = {name: value for name, value in self.settings.items() if name not in _COMMON}
        return {
            address: replace(resource, triggers=resource.triggers + triggers, place=self.place)
            for address, resource in KEYS[self.kind].build(self.key, own, inputs).items()
        }

    def diagnostic(self, error: ProblemError) -> Diagnostic:
        return Diagnostic(self.place, f"{self.key}: {error.cause}", error.suggestion)
