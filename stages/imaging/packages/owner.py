"""Takes nodes to their stack of packages: saved and downloaded while they work, then one transaction and a reboot."""

from pathlib import Path
from typing import Any

from lifecycle.access.programs import lean_program
from lifecycle.errors import TargetError
from lifecycle.kinds.packages.builds_agent import (
    builds_in,
    describe_builds,
)
from lifecycle.kinds.packages.kind import KIND as PACKAGES
from lifecycle.kinds.packages.kind import NODE_PARTS
from lifecycle.owners import next_kernel
from lifecycle.owners.ansible import FORKS, run_playbook
from lifecycle.owners.leftovers import await_quiet
from lifecycle.owners.managed import managed_on
from lifecycle.owners.probing import NodeProbe
from lifecycle.owners.reboot import reboot
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import Document, Fields, Listing, Observation, Resource, Snapshot, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.machines import identified
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.stages.imaging.model import NAME
from lifecycle.stages.imaging.packages.document import KERNEL_PINS, RUNNING, STACK, Status, stack_fields
from lifecycle.stages.imaging.packages.snapshots import snapshot_of
from lifecycle.stages.imaging.packages.stack_agent import NVLINK_PACKAGES

_HERE = Path(__file__).parent
_PARTS = (
    *NODE_PARTS,
    *next_kernel.PARTS,
    _HERE.parent / "running_agent.py",
    *(_HERE / f"{each}_agent.py" for each in ("stack", "shelf", "planning", "status", "write")),
)
_NO_STACK = Resource({}, {"stack": {"driver": "", "install": {}}})
_READ_SECONDS, _FORESEE_SECONDS = 120, 900


def status_program() -> str:
    return lean_program(_PARTS, ("stack_status",)) + "\nanswer = stack_status"


class PackageOwner(Owner):
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._probe = NodeProbe(env)
        self._waited_for: set[str] = set()
        """Nodes that have had their time to come back from a reboot."""

    def observe(self, work: Work) -> dict[str, Observation]:
        statuses = self._statuses(work)
        read = {node: status for node, status in statuses.items() if not isinstance(status, TargetError)}
        errors = {node: status for node, status in statuses.items() if isinstance(status, TargetError)}
        seen = {node: _observation(status, work[node]) for node, status in read.items()}
        return identified(self._env, errors | seen, {node: status["machine"] for node, status in read.items()})

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        return {
            node: Snapshot(error=str(status))
            if isinstance(status, TargetError)
            else snapshot_of(status, work[node][STACK])
            for node, status in self._statuses(work, foresee=True).items()
        }

    def list_all(self, work: Work) -> dict[str, Listing]:
        return self._probe.list_all(work)

    def prepare(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._play("prepare", work, forks=self._env.site.configs[NAME].transfers.at_once)

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._reboot_where_due(work, self._play("apply", work))

    def dry_run(self, work: Work) -> Outcomes:
        return self._play("apply", work, check=True)

    def lost_ways_back(self, snapshots: Work) -> dict[str, str]:
        return {
            node: f"the saved copy of {describe_builds(builds_in(status['unsaved']))} is gone or damaged"
            for node, status in self._statuses(_drained(snapshots), saved=True).items()
            if not isinstance(status, TargetError) and status["unsaved"]
        }

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._reboot_where_due(snapshots, self._play("restore", snapshots, deletes=consent.force_delete))

    def recover(self, interrupted: Work) -> Outcomes:
        seconds = self._env.site.rollout.reboot_within
        patience = {node: seconds if each and node not in self._waited_for else 0 for node, each in interrupted.items()}
        return {node: Outcome(error=why) for node, why in await_quiet(self._env, NAME, patience).items()}

    def _statuses(
        self, work: Work, *, foresee: bool = False, saved: bool = False, to_reboot: bool = False
    ) -> dict[str, Status | TargetError]:
        """With `saved`, `work` is snapshots, and the nodes also check the files that those would need."""
        requests = {
            node: {
                "stack": order["stack"],
                "packages": order["packages"],
                "foresee": foresee,
                "earlier": order["earlier"] if saved else [],
                "to_load": order["to_load"] if to_reboot else None,
            }
            for node, order in ((node, _order(each)) for node, each in work.items())
        }
        answers = self._env.connections.ssh.ask_each(
            status_program(), requests, _FORESEE_SECONDS if foresee or saved else _READ_SECONDS
        )
        return {
            node: each if isinstance(each, TargetError) or "error" not in each else TargetError(each["error"])
            for node, each in answers.items()
        }

    def _play(
        self, action: str, work: Work, *, check: bool = False, forks: int = FORKS, deletes: bool = False
    ) -> Outcomes:
        hosts = {
            node: {"lifecycle_order": _order(work[node]) | {"managed_files": managed["files"], "deletes_data": deletes}}
            for node, managed in managed_on(self._env, work).items()
        }
        shared = {
            "lifecycle_action": action,
            "lifecycle_program": lean_program(_PARTS, ("carry_out",)) + "\ncarry_out()",
        }
        # Without Mitogen, which would kill the package manager if the connection were lost.
        return run_playbook(
            self._env, NAME, "gpu_stack.yaml", hosts, shared=shared, few_tasks=True, check=check, forks=forks
        )

    def _reboot_where_due(self, work: Work, outcomes: Outcomes) -> Outcomes:
        """The node knows if its packages changed in this boot, so a resumed run still makes the reboot that it owes."""
        changed = {node: each for node, each in _drained(work).items() if not outcomes[node].error}
        statuses = self._statuses(changed, to_reboot=True)
        errors = {node: str(each) for node, each in statuses.items() if isinstance(each, TargetError)}
        due = []
        for node, status in statuses.items():
            if not isinstance(status, TargetError) and _needs_reboot(status, work[node][STACK]):
                if why := status.get("no_driver_after_reboot"):
                    errors[node] = f"it was not rebooted, since {why}"
                else:
                    due.append(node)
        silent = reboot(self._env, NAME, due)
        self._waited_for.update(silent)
        errors |= silent
        return {
            node: Outcome((*each.changed, *["a reboot"] * (node in due)), each.error or errors.get(node))
            for node, each in outcomes.items()
        }


def _order(document: Document) -> dict[str, Any]:
    """Returns what the node is told of a change or a snapshot."""
    stack = document.get(STACK, _NO_STACK)
    payload, fields = stack.payload, stack.fields or {}
    order = {name: payload.get(name) for name in ("stack", "at_boot", "earlier", "pinned", "move", "is_calm")}
    # The first release stored the move under these names, and did not count nvlink5 among the driver's packages.
    if stored := payload.get("keep_first") or payload.get("to_keep"):
        order |= stored | {"stack": payload["stack"] | {"left_out": [NVLINK_PACKAGES]}}
    return order | {
        "pins_kernel": KERNEL_PINS in fields,
        "to_load": fields.get("loaded driver"),
        "packages": {key: PACKAGES.snapshot_request(each) for key, each in PACKAGES.resources_in(document).items()},
    }


def _drained(work: Work) -> Work:
    return {node: each for node, each in work.items() if STACK in each and not _order(each)["is_calm"]}


def _observation(status: Status, wanted: Document) -> Observation:
    readings = {(PACKAGES.name, key): each for key, each in status["packages"].items()}
    state = {address: PACKAGES.observed(wanted[address], each) for address, each in readings.items()}
    kept = {address: what for address, each in readings.items() if (what := PACKAGES.data_left(wanted[address], each))}
    damaged = {address for address, each in readings.items() if PACKAGES.is_damaged(each)}
    if STACK in wanted:
        state[STACK] = _seen(status, wanted[STACK])
        if status["is_half_made"] or status["fabric_manager_failed"] or not status["driver"]:
            damaged.add(STACK)
    return Observation(state, damaged=frozenset(damaged), kept=kept)


def _is_untouched(status: Status, wanted: Resource) -> bool:
    """Whether `wanted` is a snapshot, and the node has neither changed packages nor rebooted since."""
    if wanted.payload.get("boot_id") != status["boot_id"]:
        return False
    then = wanted.payload["running"]
    return bool(stack_fields(status, Resource(then, wanted.payload)) == then)


def _seen(status: Status, wanted: Resource) -> Fields:
    fields = stack_fields(status, wanted)
    if _is_untouched(status, wanted):
        # A snapshot says what runs after a reboot. A node that was never disturbed is as it was without one.
        fields |= {name: value for name, value in (wanted.fields or {}).items() if name in RUNNING}
    return fields


def _needs_reboot(status: Status, wanted: Resource) -> bool:
    seen = _seen(status, wanted)
    differs = any(seen[name] != value for name, value in (wanted.fields or {}).items() if name in RUNNING)
    return differs or (status["is_stale"] and not _is_untouched(status, wanted))
