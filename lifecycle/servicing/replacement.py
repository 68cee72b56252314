"""The steps by which a server leaves the cluster, and by which another takes its place."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

from lifecycle.access import power
from lifecycle.access.bmc import Redfish
from lifecycle.access.own_machine import IS_THIS_MACHINE
from lifecycle.access.trust import BMC_CERTIFICATE, HOST_KEY, Identity, TrustStatus
from lifecycle.engine.drain.quarantine import TOPIC, Why, is_in_doubt, put_back, states_of, take_out
from lifecycle.engine.records.holds import WHOLE, describe_hold
from lifecycle.engine.records.undo import UndoRecord
from lifecycle.engine.scan.checks import CheckResult, checks_of, run_check
from lifecycle.engine.scan.scan import scan
from lifecycle.engine.scan.selection import Selection, select_targets
from lifecycle.engine.workspace import Workspace
from lifecycle.engine.zones.environment import ZoneEnvironment
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.names import brief, fold
from lifecycle.sdk import answers, machines
from lifecycle.sdk.diff import list_differences
from lifecycle.sdk.document import validates
from lifecycle.sdk.stage import CheckScope, Swap, Verdict
from lifecycle.servicing.identities import identities
from lifecycle.state.lock import actor
from lifecycle.state.rows import Hold

ResultT = TypeVar("ResultT")
_PAUSE_SECONDS = 1
_RETURN_SECONDS = 120
# A little over the time that Kubernetes gives a pod to end.
_MOVE_SECONDS = 35


def one_node(workspace: Workspace, name: str) -> str:
    chosen = select_targets(workspace, name, "NODE")
    if chosen != {name} or name not in workspace.site.nodes:
        raise LifecycleError(f"name one node of site.yaml; {name!r} stands for {fold(chosen)}, or is a switch")
    hold = workspace.holds().on_whole(name)
    if hold and not hold.retired:
        raise LifecycleError(f"{name} is {describe_hold(hold)}. `lifecycle release {name}` ends that.")
    return name


def keep_out(workspace: Workspace, node: str, why: Why, detail: str) -> str | None:
    """Drains it, whoever else has. Says what it is still busy with."""
    scheduler = workspace.scheduler()
    if not scheduler or not take_out(workspace, scheduler, why, {node: detail}, take_over=True):
        return None
    jobs, deadline = scheduler.states()[node].jobs, time.monotonic() + _MOVE_SECONDS
    if any(job.is_service for job in jobs):
        while jobs and time.monotonic() < deadline:
            scheduler.move_services(jobs)
            time.sleep(_PAUSE_SECONDS)
            jobs = scheduler.states()[node].jobs
    return brief([job.description for job in jobs]) or None


def retire(workspace: Workspace, node: str, reason: str | None) -> None:
    """Its baselines, snapshots and notes stay, since the same server may come back."""
    said = workspace.references.redact(" ".join(f"retired: {reason}".split())) if reason else "retired"
    workspace.events.changing("hold", [node])
    workspace.store.change_holds(add=[Hold(node, *WHOLE, said, actor(), datetime.now(UTC), None, retired=True)])


class Newcomer:
    """The server that stands in a node's place. Methods raise TargetError."""

    def __init__(self, workspace: Workspace, node: str, enrol: Callable[[Identity], None]) -> None:
        """`enrol` pins an identity that is not trusted yet, or raises."""
        self._workspace, self._node, self._enrol = workspace, node, enrol

    def take_in(self, *, blank: bool) -> Swap:
        """Leaves it trusted and running, or off if it is to be installed, with no other installation on record."""
        workspace, node = self._workspace, self._node
        workspace.events.changing("replace", [node])
        seen, has_bmc = self._identities(), bool(workspace.site.nodes[node].bmc)
        if BMC_CERTIFICATE in seen:
            self._trust(seen[BMC_CERTIFICATE])
        swaps: list[Swap] = workspace.env.call_in_zone_of(_swaps, node)
        swap = Swap(tuple(line for each in swaps for line in each.changes), any(each.has_new_disks for each in swaps))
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
        workspace.store.forget_notes(node, lambda topic, note: _outlasts_a_swap(topic, note, blank=blank))
        if hold := workspace.holds().on_whole(node):
            workspace.store.change_holds(remove=[hold])
        return swap

    def _identities(self) -> dict[str, Identity]:
        *_, own = identities(self._workspace, [self._node])
        return {each.kind: each for each in own}

    def _trust(self, identity: Identity) -> None:
        if identity.status is TrustStatus.UNKNOWN:
            may_be_blank = identity.kind == HOST_KEY and is_installed_by_us(self._workspace, self._node)
            advice = " (if its boot disk is new, add --blank)" * may_be_blank
            raise TargetError(f"its {identity.kind} cannot be read: {identity.detail}{advice}")
        if identity.status is not TrustStatus.TRUSTED:
            self._enrol(identity)

    def _host_key_once_up(self) -> Identity:
        deadline = time.monotonic() + self._workspace.site.rollout.reboot_within
        with self._workspace.events.activity("replace", [self._node], "boot"):
            while (key := self._identities()[HOST_KEY]).status is TrustStatus.UNKNOWN and time.monotonic() < deadline:
                time.sleep(_PAUSE_SECONDS)
        return key

    def _bmc(self, action: Callable[[Redfish], ResultT]) -> ResultT:
        result: ResultT = self._workspace.env.call_in_zone_of(_through_bmc, self._node, action)
        return result


def _stages_of_another_installation(workspace: Workspace, node: str, *, blank: bool) -> list[str]:
    """Those whose snapshots and baseline no longer fit. One that cannot be read keeps them, unless the disk is new."""
    store = workspace.store
    newest = {step.stage: step for step in store.standing_steps() if step.target == node}
    found = []
    for stage in workspace.catalog:
        if baseline := store.baselines(stage, [node]).get(node):
            then = baseline.incarnation
        elif stage in newest:
            then = UndoRecord.load(store.vault, newest[stage].way_back).incarnation
        else:
            continue
        documents = workspace.desired.get(stage, {})
        document = documents.get(node)
        if not document and stage in newest and stage in workspace.desired:
            document = UndoRecord.load(store.vault, newest[stage].way_back).intent
        # Only a stage that validates the server has anything that outlasts its disk.
        can_tell = not blank or validates(documents)
        now = answers.observe(workspace.owner(stage), {node: document})[node] if document and can_tell else None
        is_another = now.incarnation != then if now and now.incarnation else blank
        if is_another:
            found.append(stage)
    return found


def _outlasts_a_swap(topic: str, note: object, *, blank: bool) -> bool:
    """A note that names its incarnation, as that of a site's own stage does, is only ever used for that one."""
    return topic in (TOPIC, machines.TOPIC) or (not blank and isinstance(note, dict) and "incarnation" in note)


def _swaps(env: ZoneEnvironment, nodes: list[str]) -> dict[str, list[Swap]]:
    readers = [each.behaviour.swap for each in env.compiled.catalog.values() if each.behaviour.swap]
    return {node: [read(env, node) for read in readers] for node in nodes}


def _through_bmc(env: ZoneEnvironment, nodes: list[str], action: Callable[[Redfish], object]) -> dict[str, object]:
    return env.connections.bmcs.each(nodes, lambda _, redfish: action(redfish))


def refuse_to_blank_own_node(workspace: Workspace, node: str, *, is_silent: bool = False) -> None:
    if workspace.own_nodes([node], [node] * is_silent):
        raise TargetError(f"{node} cannot be powered off and imaged: {IS_THIS_MACHINE}; run this from another machine")


def is_installed_by_us(workspace: Workspace, node: str) -> bool:
    managed = (documents for stage, documents in workspace.desired.items() if stage not in workspace.site.observe_only)
    return any(each.reimages for documents in managed for each in documents.get(node, {}).values())


def not_ready(workspace: Workspace, node: str) -> str | None:
    """Why a fresh scan does not show it as declared. A stage that is only observed has no say, unless it validates."""
    stages = tuple(
        stage
        for stage, each in workspace.desired.items()
        if stage not in workspace.site.observe_only or validates(each)
    )
    results = scan(workspace, Selection(stages, frozenset([node])))
    unsettled = (each for each in results if not each.is_settled or is_in_doubt(each))
    reasons = ((each.stage, each.reason or list_differences(each.differences) or "it is off") for each in unsettled)
    return "; ".join(f"{stage}: {reason}" for stage, reason in reasons) or None


def is_scheduled(workspace: Workspace, node: str) -> bool:
    scheduler = workspace.scheduler()
    return scheduler is not None and node in states_of(scheduler, [node])


def return_to_service(workspace: Workspace, node: str) -> tuple[list[CheckResult], str | None]:
    """Returns the checks that need it in service, and why it was taken out again."""
    scheduler = workspace.scheduler()
    if not scheduler or not is_scheduled(workspace, node):
        return [], None
    put_back(workspace, scheduler, [node])
    deadline = time.monotonic() + _RETURN_SECONDS
    while (state := scheduler.states()[node]).down or not state.responding:
        if state.reason or time.monotonic() > deadline:
            break
        time.sleep(_PAUSE_SECONDS)
    checks = [
        result
        for stage, check in checks_of(workspace, workspace.desired, also_affected=False)
        if check.needs_service and node in workspace.desired[stage]
        for result in run_check(workspace, stage, check, CheckScope([node]))
    ]
    problems = [f"{each.check}: {each.detail}" for each in checks if each.verdict in (Verdict.FAILED, Verdict.UNKNOWN)]
    if state.reason or state.down or not state.responding:
        problems.insert(0, f"the scheduler has it out of service ({state.reason or 'not responding'})")
    if problems:
        take_out(workspace, scheduler, Why.SWAP, {node: "; ".join(problems)})
    return checks, "; ".join(problems) or None
