"""Takes nodes through several steps together. A node that fails a step is left out of the later ones."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from lifecycle.errors import TargetError
from lifecycle.node.slots.write import change_slots
from lifecycle.owners import play, tasks
from lifecycle.sdk.document import Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.kind import Writer
from lifecycle.sdk.owner import Outcome, Outcomes
from lifecycle.stages.imaging.model import NAME
from lifecycle.stages.imaging.slots.document import ROOT, SLOT, Status, root_fields

ValueT = TypeVar("ValueT")
# A rate-limited transfer can take hours. The node ends one that stalls.
_WRITE = Writer("Write the image", change_slots, timeout=86400)
_UPDATE_ENTRIES = Writer("Update the boot entries", change_slots)


class Batch:
    def __init__(self, env: Environment, work: Work) -> None:
        self._env, self._work = env, work
        self.errors: dict[str, str] = {}
        self.changed: dict[str, tuple[str, ...]] = {}
        self.statuses: dict[str, Status] = {}
        """The latest status of each node. An action runs only if the node has not rebooted since."""

    def remaining(self, among: Collection[str] | None = None) -> Work:
        """Returns the work of the nodes that have not failed."""
        return {
            node: document
            for node, document in self._work.items()
            if node not in self.errors and (among is None or node in among)
        }

    def successes(self, results: Mapping[str, ValueT | TargetError]) -> dict[str, ValueT]:
        """Records the errors among `results`, and returns the rest."""
        self.errors |= {node: str(result) for node, result in results.items() if isinstance(result, TargetError)}
        return {node: result for node, result in results.items() if not isinstance(result, TargetError)}

    def record(self, statuses: Mapping[str, Status | TargetError]) -> dict[str, Status]:
        """Records the nodes' statuses or errors, and returns the statuses."""
        seen = self.successes(statuses)
        self.statuses |= seen
        return seen

    def outcomes(self) -> Outcomes:
        return {node: Outcome(self.changed.get(node, ()), self.errors.get(node)) for node in self._work}

    def run_action(
        self,
        action: str,
        parameters: Mapping[str, Mapping[str, Any]],
        *,
        check: bool = False,
        at_once: int = Writer.at_once,
    ) -> None:
        """Runs an action of node/slots/write.py on the nodes in `parameters` that have not failed."""
        orders = {
            node: {"action": action, "image": {**self._image(node), **parameters[node]}}
            for node in self.remaining(parameters)
        }
        writer = replace(_WRITE if action == "write" else _UPDATE_ENTRIES, at_once=at_once)
        outcomes = play.run_batch(self._env, NAME, tasks.Batch(writer, orders), check=check)
        self.changed |= {node: outcome.changed for node, outcome in outcomes.items()}
        self.errors |= {node: outcome.error for node, outcome in outcomes.items() if outcome.error}

    def _image(self, node: str) -> dict[str, Any]:
        """Returns an action's parameters for a node."""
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
