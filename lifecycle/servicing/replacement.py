"""The steps by which a server leaves the cluster, and by which another takes its place."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

from lifecycle.access import power
from lifecycle.access.bmc import Redfish
from lifecycle.access.own_machine import IS_THIS_MACHINE
from lifecycle.access.trust import BMC_CERTIFICATE, HOST_KEY, Identity, TrustStatus
from lifecycle.engine.drain.nodes import states_of
from lifecycle.engine.drain.quarantine import TOPIC, QuarantineReason, end_quarantine, may_be_faulty, quarantine_nodes
from lifecycle.engine.records.holds import WHOLE, describe_hold
from lifecycle.engine.records.undo import UndoRecord
from lifecycle.engine.scan.checks import CheckResult, checks_of, run_check
from lifecycle.engine.scan.scan import scan
from lifecycle.engine.scan.selection import Selection, require_one_node
from lifecycle.engine.workspace import Workspace
from lifecycle.engine.zones.environment import ZoneEnvironment
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.host.waiting import poll
from lifecycle.names import brief
from lifecycle.sdk import answers, machines
from lifecycle.sdk.diff import list_differences
from lifecycle.sdk.document import validates
from lifecycle.sdk.scheduler import Job
from lifecycle.sdk.stage import CheckScope, Swap, Verdict
from lifecycle.servicing.identities import identities
from lifecycle.state.lock import actor
from lifecycle.state.rows import Hold

ResultT = TypeVar("ResultT")
_PAUSE_SECONDS = 1
_RETURN_SECONDS = 120
# A little over the time that Kubernetes gives a pod to end.
_MOVE_SECONDS = 35


def require_free_node(workspace: Workspace, name: str) -> None:
    """Raises LifecycleError unless the name is that of a single node, with no hold other than its retirement."""
    require_one_node(workspace, name)
    hold = workspace.holds().on_whole(name)
    if hold and not hold.retired:
        raise LifecycleError(f"{name} is {describe_hold(hold)}. `lifecycle release {name}` ends that.")


def drain_for_service(workspace: Workspace, node: str, why: QuarantineReason, detail: str) -> str | None:
    """Drains the node, also if somebody else has drained it. Returns the jobs that still run on it, as text."""
    scheduler = workspace.scheduler()
    if not scheduler or not quarantine_nodes(workspace, scheduler, why, {node: detail}, take_over=True):
        return None

    def move_services() -> tuple[Job, ...]:
        if jobs := scheduler.states()[node].jobs:
            scheduler.move_services(jobs)
        return jobs

    jobs = scheduler.states()[node].jobs
    if any(job.is_service for job in jobs):
        jobs = poll(move_services, until=lambda jobs: not jobs, every=_PAUSE_SECONDS, timeout=_MOVE_SECONDS)
    return brief([job.description for job in jobs]) or None


def retire(workspace: Workspace, node: str, reason: str | None) -> None:
    """Puts the node on hold for good. Its baselines, snapshots and notes stay: the same server may come back."""
    hold_reason = workspace.references.redact(" ".join(f"retired: {reason}".split())) if reason else "retired"
    workspace.events.changing("hold", [node])
    workspace.store.change_holds(add=[Hold(node, *WHOLE, hold_reason, actor(), datetime.now(UTC), None, retired=True)])


class ReplacementServer:
    """The server that has taken a node's place. Methods raise TargetError."""

    def __init__(self, workspace: Workspace, node: str, pin: Callable[[Identity], None]) -> None:
        """`pin` pins an identity that is not trusted yet, or raises."""
        self._workspace, self._node, self._pin = workspace, node, pin

    def enroll(self, *, blank: bool) -> Swap:
        """Trusts the server, and forgets what was stored about another installation. Returns which parts are new.

        The server is left running, or powered off if it is to be imaged.
        """
        workspace, node = self._workspace, self._node
        workspace.events.changing("replace", [node])
        seen, has_bmc = self._identities(), bool(workspace.site.nodes[node].bmc)
        if BMC_CERTIFICATE in seen:
            self._trust(seen[BMC_CERTIFICATE])
        swaps: list[Swap] = workspace.env.call_in_zone_of(_swaps, node)
        swap = Swap(tuple(line for swap in swaps for line in swap.changes), any(swap.has_new_disks for swap in swaps))
        is_silent = seen[HOST_KEY].status is TrustStatus.UNKNOWN
        if is_installed_by_us(workspace, node) and is_silent:
            blank = blank or swap.has_new_disks or node in workspace.env.not_installed([node])
        if blank:
            refuse_to_blank_own_node(workspace, node, is_silent=is_silent)
            self._bmc(power.power_off)
        elif is_silent and has_bmc and self._bmc(power.power_state) == "Off":
            self._bmc(power.power_on)
            self._trust(self._host_key_once_up())
        else:
            self._trust(seen[HOST_KEY])
        if not blank:
            machines.accept(workspace.env, node)
        with workspace.connections.ssh.scanning():
            outdated = _stages_of_another_installation(workspace, node, blank=blank)
        workspace.store.void(node, outdated)
        workspace.store.delete_notes(node, lambda topic, note: _survives_replacement(topic, note, blank=blank))
        if hold := workspace.holds().on_whole(node):
            workspace.store.change_holds(remove=[hold])
        return swap

    def _identities(self) -> dict[str, Identity]:
        *_, of_device = identities(self._workspace, [self._node])
        return {identity.kind: identity for identity in of_device}

    def _trust(self, identity: Identity) -> None:
        if identity.status is TrustStatus.UNKNOWN:
            may_be_blank = identity.kind == HOST_KEY and is_installed_by_us(self._workspace, self._node)
            advice = " (if its boot disk is new, add --blank)" if may_be_blank else ""
            raise TargetError(f"its {identity.kind} cannot be read: {identity.detail}{advice}")
        if identity.status is not TrustStatus.TRUSTED:
            self._pin(identity)

    def _host_key_once_up(self) -> Identity:
        with self._workspace.events.activity("replace", [self._node], "boot"):
            return poll(
                lambda: self._identities()[HOST_KEY],
                until=lambda key: key.status is not TrustStatus.UNKNOWN,
                every=_PAUSE_SECONDS,
                timeout=self._workspace.site.rollout.reboot_within,
            )

    def _bmc(self, action: Callable[[Redfish], ResultT]) -> ResultT:
        result: ResultT = self._workspace.env.call_in_zone_of(_through_bmc, self._node, action)
        return result


def _stages_of_another_installation(workspace: Workspace, node: str, *, blank: bool) -> list[str]:
    """Returns the stages whose snapshots and baseline do not fit the server.

    A stage that cannot be read keeps them, unless the disk is new.
    """
    store = workspace.store
    newest = {step.stage: step for step in store.steps_not_undone() if step.target == node}
    found = []
    for stage in workspace.catalog:
        if baseline := store.baselines(stage, [node]).get(node):
            then = baseline.incarnation
        elif stage in newest:
            then = UndoRecord.load(store.vault, newest[stage].undo_record).incarnation
        else:
            continue
        documents = workspace.desired.get(stage, {})
        document = documents.get(node)
        if not document and stage in newest and stage in workspace.desired:
            document = UndoRecord.load(store.vault, newest[stage].undo_record).intent
        # Only a stage that validates the server has anything that outlasts its disk.
        can_tell = not blank or validates(documents)
        now = answers.observe(workspace.owner(stage), {node: document})[node] if document and can_tell else None
        is_another = now.incarnation != then if now and now.incarnation else blank
        if is_another:
            found.append(stage)
    return found


def _survives_replacement(topic: str, note: object, *, blank: bool) -> bool:
    """Returns whether to keep a note. One that names its incarnation is never used for another, so it can stay."""
    return topic in (TOPIC, machines.TOPIC) or (not blank and isinstance(note, dict) and "incarnation" in note)


def _swaps(env: ZoneEnvironment, nodes: list[str]) -> dict[str, list[Swap]]:
    readers = [stage.code.swap for stage in env.compiled.catalog.values() if stage.code.swap]
    return {node: [read(env, node) for read in readers] for node in nodes}


def _through_bmc(env: ZoneEnvironment, nodes: list[str], action: Callable[[Redfish], object]) -> dict[str, object]:
    return env.connections.bmcs.each(nodes, lambda _, redfish: action(redfish))


def refuse_to_blank_own_node(workspace: Workspace, node: str, *, is_silent: bool = False) -> None:
    if workspace.own_nodes([node], [node] if is_silent else []):
        raise TargetError(f"{node} cannot be powered off and imaged: {IS_THIS_MACHINE}; run this from another machine")


def is_installed_by_us(workspace: Workspace, node: str) -> bool:
    """Returns whether a stage images the node."""
    managed = (documents for stage, documents in workspace.desired.items() if stage not in workspace.site.observe_only)
    return any(resource.reimages for documents in managed for resource in documents.get(node, {}).values())


def why_not_ready(workspace: Workspace, node: str) -> str | None:
    """Scans the node, and returns how it differs from the site. An observed stage counts only if it validates."""
    stages = tuple(
        stage
        for stage, documents in workspace.desired.items()
        if stage not in workspace.site.observe_only or validates(documents)
    )
    results = scan(workspace, Selection(stages, frozenset([node])))
    unsettled = (result for result in results if not result.is_settled or may_be_faulty(result))
    reasons = (
        (result.stage, result.reason or list_differences(result.differences) or "it is off") for result in unsettled
    )
    return "; ".join(f"{stage}: {reason}" for stage, reason in reasons) or None


def is_scheduled(workspace: Workspace, node: str) -> bool:
    scheduler = workspace.scheduler()
    return scheduler is not None and node in states_of(scheduler, [node])


def return_to_service(workspace: Workspace, node: str) -> tuple[list[CheckResult], str | None]:
    """Undrains the node, and runs the checks that need it in service. Returns them, and why it was drained again."""
    scheduler = workspace.scheduler()
    if not scheduler or not is_scheduled(workspace, node):
        return [], None
    end_quarantine(workspace, scheduler, [node])
    state = poll(
        lambda: scheduler.states()[node],
        until=lambda state: state.reason or (state.responding and not state.down),
        every=_PAUSE_SECONDS,
        timeout=_RETURN_SECONDS,
    )
    checks = [
        result
        for stage, check in checks_of(workspace, workspace.desired, also_affected=False)
        if check.needs_service and node in workspace.desired[stage]
        for result in run_check(workspace, stage, check, CheckScope([node]))
    ]
    problems = [
        f"{result.check}: {result.detail}" for result in checks if result.verdict in (Verdict.FAILED, Verdict.UNKNOWN)
    ]
    if state.reason or state.down or not state.responding:
        problems.insert(0, f"the scheduler has it out of service ({state.reason or 'not responding'})")
    if problems:
        quarantine_nodes(workspace, scheduler, QuarantineReason.SWAP, {node: "; ".join(problems)})
    return checks, "; ".join(problems) or None
