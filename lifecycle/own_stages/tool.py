"""What the owner of a site's own stage needs of its tool."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from lifecycle.own_stages.model import OwnStageFile
from lifecycle.sdk.environment import Environment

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
    def __init__(self, env: Environment, stage: str) -> None:
        self._env, self._stage = env, stage
        self._config: OwnStageFile = env.site.configs[stage]

    @abstractmethod
    def run(self, program: Program, targets: Collection[str], *, check: bool) -> dict[str, Ran]: ...

    def _reachable(self, targets: Collection[str]) -> frozenset[str]:
        others = self._config.delegates_to
        return frozenset((*targets, *(self._env.site.select(others) if others else ())))
