"""What the owner of a site's own stage needs of its tool."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from lifecycle.engine.workspace import Context
from lifecycle.own_stages.model import OwnStageFile

Program = dict[str, Any]
"""Its `entry`, `vars` and `secrets`. For Pulumi also its `files` and its `stack`."""


@dataclass
class Ran:
    changed: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """Tasks of which a check could not tell."""
    failure: str | None = None
    is_unreached: bool = False
    """Whether the failure is that it never got to work on the target."""


class Tool(ABC):
    def __init__(self, context: Context, stage: str) -> None:
        self._context, self._stage = context, stage
        self._config: OwnStageFile = context.site.configs[stage]

    @abstractmethod
    def run(self, program: Program, targets: Collection[str], *, check: bool) -> dict[str, Ran]: ...

    def _reachable(self, targets: Collection[str]) -> frozenset[str]:
        others = self._config.delegates_to
        return frozenset((*targets, *(self._context.site.select(others) if others else ())))
