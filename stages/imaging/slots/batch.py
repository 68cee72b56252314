"""Nodes going through several steps together. One that fails a step takes no part in the rest."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from lifecycle.errors import TargetError
from lifecycle.owners.ansible import FORKS, run_playbook
from lifecycle.sdk.document import Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Outcome, Outcomes
from lifecycle.stages.imaging.model import NAME
from lifecycle.stages.imaging.slots.document import ROOT, SLOT, Status, root_fields
from lifecycle.stages.imaging.slots.nodes import MODULE_UTILS

ValueT = TypeVar("ValueT")


class Batch:
    def __init__(self, env: Environment, work: Work) -> None:
        self._env, self._work = env, work
        self.errors: dict[str, str] = {}
        self.changed: dict[str, tuple[str, ...]] = {}
        self.statuses: dict[str, Status] = {}
        """The latest of each node. The module acts only on the boot that gave it."""

    def going(self, among: Collection[str] | None = None) -> Work:
        return {n: each for n, each in self._work.items() if n not in self.errors and (among is None or n in among)}

    def keep(self, results: Mapping[str, ValueT | TargetError]) -> dict[str, ValueT]:
        self.errors |= {node: str(each) for node, each in results.items() if isinstance(each, TargetError)}
        return {node: each for node, each in results.items() if not isinstance(each, TargetError)}

    def see(self, statuses: Mapping[str, Status | TargetError]) -> dict[str, Status]:
        seen = self.keep(statuses)
        self.statuses |= seen
        return seen

    def outcomes(self) -> Outcomes:
        return {node: Outcome(self.changed.get(node, ()), self.errors.get(node)) for node in self._work}

    def play(
        self, action: str, extras: Mapping[str, Mapping[str, Any]], *, check: bool = False, at_once: int = FORKS
    ) -> None:
        """On the nodes in `extras` that are still going."""
        hosts = {node: {"lifecycle_image": {**self._image(node), **extras[node]}} for node in self.going(extras)}
        if not hosts:
            return
        outcomes = run_playbook(
            self._env,
            NAME,
            "imaging.yaml",
            hosts,
            shared={"lifecycle_action": action},
            modules=[Path(__file__).with_name("library")],
            module_utils=[MODULE_UTILS],
            check=check,
            forks=at_once,
        )
        self.changed |= {node: outcome.changed for node, outcome in outcomes.items()}
        self.errors |= {node: outcome.error for node, outcome in outcomes.items() if outcome.error}

    def _image(self, node: str) -> dict[str, Any]:
        document, status = self._work[node], self.statuses[node]
        wanted = document.get(ROOT) or document[SLOT]
        return {
            **wanted.payload,
            **(wanted.fields or {}),
            "hostname": node,
            "user": self._env.connections.ssh.endpoints.of(node).user,
            "boot_id": status["boot_id"],
            "afresh": bool(ROOT in document and status["running"]) and root_fields(status, wanted) != wanted.fields,
        }
