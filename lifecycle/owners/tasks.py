"""The tasks that make a change: which of the kinds' tasks have work, in which order, and with what."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ansible.release import __version__ as ansible_version

from lifecycle.access.programs import Program, name_of
from lifecycle.kinds.registry import KINDS
from lifecycle.node.changes import make_change
from lifecycle.sdk.document import Work
from lifecycle.sdk.kind import Writer

PYTHON_FOR_MODULES = [3, 8] if ansible_version.startswith("2.19.") else [3, 9]
"""The oldest Python that runs the modules of the installed Ansible."""


@dataclass(frozen=True)
class Batch:
    """One task for all nodes."""

    writer: Writer
    orders: Mapping[str, Any]
    """The writer's argument on each node that has work for it."""

    @property
    def program(self) -> Program:
        return Program.of(make_change, self.writer.write, effect="changes")

    def request(self, node: str, remembered: Mapping[str, Any], *, check: bool) -> dict[str, Any]:
        """Returns the request for `program`. `remembered` is from the answer to the node's previous batch."""
        order = self.orders[node]
        return {"writer": name_of(self.writer.write), "order": order, "check": check, "remembered": remembered}


Task = Batch | Path
"""A batch, or a file of Ansible tasks."""


def tasks_for(work: Work) -> tuple[list[Task], dict[str, dict[str, Any]]]:
    """Returns the tasks of the kinds that have work, in order, and each node's variables for the task files."""
    tasks: dict[tuple[int, str], Task] = {}
    hosts: dict[str, dict[str, Any]] = {target: {} for target in work}
    for name, kind in KINDS.items():
        variables = {target: kind.variables(document) for target, document in work.items()}
        for position, task in kind.tasks.items() if any(variables.values()) else ():
            if isinstance(task, str):
                tasks[position, name] = kind.folder / task
                for target in work:
                    hosts[target][f"lifecycle_{name}"] = variables[target]
            elif orders := _orders_for(task, variables):
                tasks[position, name] = Batch(task, orders)
    return [tasks[place] for place in sorted(tasks)], hosts


def _orders_for(writer: Writer, variables: Mapping[str, Any]) -> dict[str, Any]:
    orders = {target: whole.get(writer.part) if whole and writer.part else whole for target, whole in variables.items()}
    return {target: order for target, order in orders.items() if order}
