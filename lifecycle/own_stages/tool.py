"""The interface between the owner of a site's own stage and its tool."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from lifecycle.own_stages.model import OwnStageFile
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.environment import Environment

Program = dict[str, Any]
"""A program's `entry`, `vars` and `secrets`. For Pulumi it also has `files` and `stack`."""


@dataclass
class ToolResult:
    """The result of a program on one target."""

    changed: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """The tasks for which check mode cannot tell whether they would change something."""
    failure: str | None = None
    is_unreached: bool = False
    """Whether the program failed before it could work on the target."""


class Tool(ABC):
    """Runs a site's playbook, Nornir task or Pulumi program."""

    def __init__(self, env: Environment, stage: str) -> None:
        self._env, self._stage = env, stage
        self._config: OwnStageFile = env.site.configs[stage]

    @abstractmethod
    def run(self, program: Program, targets: Collection[str], *, check: bool) -> dict[str, ToolResult]:
        """Runs the program, and returns a result for every target. With `check`, it changes nothing."""

    def change(self, program: Program, targets: Collection[str], consent: Consent) -> dict[str, ToolResult]:
        """Runs the program for real. A tool that can tell what its program deletes overrides this to honour consent."""
        return self.run(program, targets, check=False)

    def _reachable(self, targets: Collection[str]) -> frozenset[str]:
        others = self._config.delegates_to
        return frozenset((*targets, *(self._env.site.select(others) if others else ())))
