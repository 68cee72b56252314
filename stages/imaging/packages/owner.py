"""Changes a node's GPU packages: saves and downloads them while jobs run, then makes one transaction and reboots."""

from typing import Any

from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.kinds.packages.kind import KIND as PACKAGES
from lifecycle.node.gpu_stack.stack import NVLINK_PACKAGES
from lifecycle.node.gpu_stack.status import stack_status
from lifecycle.node.gpu_stack.write import move_stack
from lifecycle.node.packages.builds import (
    builds_in,
    describe_builds,
)
from lifecycle.owners.leftovers import await_quiet
from lifecycle.owners.managed import managed_on
from lifecycle.owners.play import run_batch
from lifecycle.owners.probing import NodeProbe
from lifecycle.owners.reboot import reboot
from lifecycle.owners.tasks import Batch
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import Document, Fields, Resource, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.kind import Writer
from lifecycle.sdk.machines import identified, identify
from lifecycle.sdk.observation import Listing, Observation
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.imaging.model import NAME
from lifecycle.stages.imaging.packages.document import KERNEL_PINS, RUNNING, STACK, Status, stack_fields
from lifecycle.stages.imaging.packages.snapshots import snapshot_of

_NO_STACK = Resource({}, {"stack": {"driver": "", "install": {}}})
_READ_SECONDS, _PLAN_SECONDS = 120, 900
_MOVE = Writer("Change the GPU stack", move_stack)


class PackageOwner(Owner):
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._probe = NodeProbe(env)
        self._waited_for: set[str] = set()
        """The nodes whose reboot has timed out, and that `recover` does not wait for again."""

    def observe(self, work: Work) -> dict[str, Observation]:
        statuses = self._statuses(work)
        read = {node: status for node, status in statuses.items() if not isinstance(status, TargetError)}
        errors = {node: status for node, status in statuses.items() if isinstance(status, TargetError)}
        seen = {node: _observation(status, work[node]) for node, status in read.items()}
        return identified(
            errors | seen, identify(self._env, {node: status["machine"] for node, status in read.items()})
        )

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        return {
            node: Snapshot(error=str(status))
            if isinstance(status, TargetError)
            else snapshot_of(status, work[node][STACK])
            for node, status in self._statuses(work, plan_move=True).items()
        }

    def list_all(self, work: Work) -> dict[str, Listing]:
        return self._probe.list_all(work)

    def prepare(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        at_once = self._env.site.configs[NAME].transfers.at_once
        writer = Writer("Save the old packages and download the new", move_stack, at_once=at_once)
        return self._run_action("prepare", work, writer=writer)

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._reboot_where_due(work, self._run_action("apply", work))

    def dry_run(self, work: Work) -> Outcomes:
        return self._run_action("apply", work, check=True)

    def why_not_restorable(self, snapshots: Work) -> dict[str, str]:
        return {
            node: f"the saved copy of {describe_builds(builds_in(status['unsaved']))} is gone or damaged"
            for node, status in self._statuses(_needing_drain(snapshots), saved=True).items()
            if not isinstance(status, TargetError) and status["unsaved"]
        }

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._reboot_where_due(snapshots, self._run_action("restore", snapshots, deletes=consent.force_delete))

    def recover(self, interrupted: Work) -> Outcomes:
        seconds = self._env.site.rollout.reboot_within
        timeouts = {
            node: seconds if document and node not in self._waited_for else 0 for node, document in interrupted.items()
        }
        return {node: Outcome(error=why) for node, why in await_quiet(self._env, NAME, timeouts).items()}

    def _statuses(
        self, work: Work, *, plan_move: bool = False, saved: bool = False, to_reboot: bool = False
    ) -> dict[str, Status | TargetError]:
        """Returns each node's status. With `saved`, `work` has snapshots, and the nodes check the files they need."""
        requests = {
            node: {
                "stack": order["stack"],
                "packages": order["packages"],
                "plan_move": plan_move,
                "earlier": order["earlier"] if saved else [],
                "to_load": order["to_load"] if to_reboot else None,
            }
            for node, order in ((node, _order(document)) for node, document in work.items())
        }
        answers = self._env.connections.ssh.ask_each(
            Program.of(stack_status), requests, _PLAN_SECONDS if plan_move or saved else _READ_SECONDS
        )
        return {
            node: answer if isinstance(answer, TargetError) or "error" not in answer else TargetError(answer["error"])
            for node, answer in answers.items()
        }

    def _run_action(
        self, action: str, work: Work, *, check: bool = False, writer: Writer = _MOVE, deletes: bool = False
    ) -> Outcomes:
        orders = {
            node: {
                "action": action,
                "order": _order(work[node]) | {"managed_files": managed["files"], "deletes_data": deletes},
            }
            for node, managed in managed_on(self._env, work).items()
        }
        return run_batch(self._env, NAME, Batch(writer, orders), check=check)

    def _reboot_where_due(self, work: Work, outcomes: Outcomes) -> Outcomes:
        """Reboots the nodes that need it. A node knows if its packages changed, so a resumed run reboots it too."""
        changed = {node: document for node, document in _needing_drain(work).items() if not outcomes[node].error}
        statuses = self._statuses(changed, to_reboot=True)
        errors = {node: str(status) for node, status in statuses.items() if isinstance(status, TargetError)}
        due = []
        for node, status in statuses.items():
            if not isinstance(status, TargetError) and _needs_reboot(status, work[node][STACK]):
                if why := status.get("no_driver_after_reboot"):
                    errors[node] = f"it was not rebooted, since {why}"
                else:
                    due.append(node)
        reboot_errors = reboot(self._env, NAME, due)
        self._waited_for.update(reboot_errors)
        errors |= reboot_errors
        return {
            node: Outcome(
                (*outcome.changed, "a reboot") if node in due else outcome.changed, outcome.error or errors.get(node)
            )
            for node, outcome in outcomes.items()
        }


def _order(document: Document) -> dict[str, Any]:
    """Returns the request that tells a node about a change or a snapshot."""
    stack = document.get(STACK, _NO_STACK)
    payload, fields = stack.payload, stack.fields or {}
    order = {name: payload.get(name) for name in ("stack", "at_boot", "earlier", "pinned", "move", "is_calm")}
    # The first release stored the move under these names, and did not count nvlink5 among the driver's packages.
    if stored := payload.get("keep_first") or payload.get("to_keep"):
        order |= stored | {"stack": payload["stack"] | {"left_out": [NVLINK_PACKAGES]}}
    return order | {
        "pins_kernel": KERNEL_PINS in fields,
        "to_load": fields.get("loaded driver"),
        "packages": {
            key: PACKAGES.snapshot_request(resource) for key, resource in PACKAGES.resources_in(document).items()
        },
    }


def _needing_drain(work: Work) -> Work:
    return {node: document for node, document in work.items() if STACK in document and not _order(document)["is_calm"]}


def _observation(status: Status, wanted: Document) -> Observation:
    readings = {(PACKAGES.name, key): reading for key, reading in status["packages"].items()}
    state = {address: PACKAGES.observed(wanted[address], reading) for address, reading in readings.items()}
    kept = {
        address: what for address, reading in readings.items() if (what := PACKAGES.data_left(wanted[address], reading))
    }
    damaged = {address for address, reading in readings.items() if PACKAGES.is_damaged(reading)}
    if STACK in wanted:
        state[STACK] = _observed_fields(status, wanted[STACK])
        if status["is_half_made"] or status["fabric_manager_failed"] or not status["driver"]:
            damaged.add(STACK)
    return Observation(state, damaged=frozenset(damaged), kept=kept)


def _is_untouched(status: Status, wanted: Resource) -> bool:
    """Returns whether `wanted` is a snapshot, and the node has neither changed packages nor rebooted since."""
    if wanted.payload.get("boot_id") != status["boot_id"]:
        return False
    then = wanted.payload["running"]
    return bool(stack_fields(status, Resource(then, wanted.payload)) == then)


def _observed_fields(status: Status, wanted: Resource) -> Fields:
    fields = stack_fields(status, wanted)
    if _is_untouched(status, wanted):
        # A snapshot says what runs after a reboot. A node that was never changed needs none.
        fields |= {name: value for name, value in (wanted.fields or {}).items() if name in RUNNING}
    return fields


def _needs_reboot(status: Status, wanted: Resource) -> bool:
    seen = _observed_fields(status, wanted)
    differs = any(seen[name] != value for name, value in (wanted.fields or {}).items() if name in RUNNING)
    return differs or (status["is_stale"] and not _is_untouched(status, wanted))
