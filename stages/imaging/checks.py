"""Whether a node is fit to keep its new image or driver."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from lifecycle.access.programs import read_program
from lifecycle.engine.run.journal import UndoRecord
from lifecycle.engine.workspace import Context
from lifecycle.errors import TargetError
from lifecycle.names import count_of
from lifecycle.sdk.findings import finding, findings_of
from lifecycle.sdk.stage import CheckScope, Finding
from lifecycle.stages.imaging import health_agent
from lifecycle.stages.imaging.model import NAME
from lifecycle.stages.imaging.packages.document import STACK
from lifecycle.state.rows import RunStatus

HEALTH_BEFORE = "health_before"
"""In a snapshot's payload, so that a resumed run knows it too."""
Health = dict[str, Any]
_SECONDS = 150


def _program() -> str:
    return read_program(Path(health_agent.__file__))


def health_of(context: Context, nodes: Collection[str]) -> dict[str, Health | TargetError]:
    return context.transport.ask_each(_program(), dict.fromkeys(nodes), _SECONDS)


def healthy(context: Context, scope: CheckScope) -> list[Finding]:
    patience = context.site.configs[NAME].boot_within
    before = _health_before(context, scope.targets)

    async def look(node: str) -> Finding:
        state = await context.transport.execute(node, ["systemctl", "is-system-running", "--wait"], b"", patience)
        now: Health = await context.transport.answer_of(node, _program(), None, _SECONDS)
        then = before.get(node, {"failed": [], "gpus": 0})
        new = [unit for unit in now["failed"] if unit not in then["failed"]]
        is_as_before = state.stdout.strip() == "degraded" and now["failed"] and not new
        problems = []
        if state.status and not is_as_before:
            problems.append(f"systemd is {state.complaint}" + (f", as {', '.join(new)} failed" if new else ""))
        # An image may be meant to have no driver. A stack of packages is one.
        if now["gpus"] < then["gpus"] and STACK in context.desired[NAME].get(node, ()):
            problems.append(f"nvidia-smi lists {count_of(now['gpus'], 'GPU')}, and listed {then['gpus']} before")
        old = f" but {', '.join(now['failed'])}, as before the change" if is_as_before else ""
        return finding(node, problems, f"started, with no failed unit{old}")

    return findings_of(context.transport.each(scope.targets, look))


def _health_before(context: Context, nodes: Collection[str]) -> dict[str, Health]:
    """Of the nodes that the run in hand has changed."""
    runs = [run.id for run in context.store.runs()[:1] if run.status is RunStatus.RUNNING]
    steps = [row for run in runs for row in context.store.steps(run, nodes) if row.stage == NAME and row.changes]
    return {
        row.target: resource.payload[HEALTH_BEFORE]
        for row in steps
        for resource in UndoRecord.load(context.store.vault, row.way_back).snapshot.values()
        if HEALTH_BEFORE in resource.payload
    }
