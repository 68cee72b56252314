"""Runs the general checks in parallel, and then lets each stage add its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from lifecycle.compile.site import validate_offline
from lifecycle.doctor import devices
from lifecycle.doctor.secrets import check_secrets
from lifecycle.doctor.state import check_state
from lifecycle.doctor.tools import check_tools
from lifecycle.doctor.workers import check_workers
from lifecycle.engine.records.holds import describe_hold
from lifecycle.engine.scan.selection import select
from lifecycle.engine.schedulers import stated_schedulers
from lifecycle.engine.workspace import Workspace
from lifecycle.engine.zones.environment import ZoneEnvironment
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.host.parallel import run_in_parallel
from lifecycle.sdk.diagnosis import THIS_MACHINE, Diagnosis, DoctorInputs, Level
from lifecycle.sdk.document import Desired, Work
from lifecycle.sdk.scheduler import SchedulerError
from lifecycle.sdk.several_schedulers import combine_schedulers
from lifecycle.state.store import Store


def examine(workspace: Workspace, limit: str | None) -> list[Diagnosis]:
    """Returns the findings for this machine and the devices in `limit`. Raises SiteError for an invalid site."""
    desired = validate_offline(workspace.site, workspace.catalog)
    chosen = select(workspace, (), limit).targets
    targets = [name for name in workspace.site.reached if name in chosen]
    if not targets:
        raise LifecycleError(f"--limit: {limit!r} matches no device that is logged in to")
    state, store = check_state(workspace)
    found = [state, *check_secrets(workspace)]
    holds = workspace.holds() if store else None
    held = {name: hold for name in targets if holds and (hold := holds.on_whole(name))}
    for name, hold in held.items():
        detail = f"it is not checked, because it is {describe_hold(hold)}"
        found.append(Diagnosis.note("hold", name, detail, "`lifecycle release` ends that."))
    try:
        transport = workspace.connections.ssh
    except LifecycleError as error:
        detail = f"no device was tried: {error}"
        return [*found, *check_tools(workspace), Diagnosis.problem("ssh", THIS_MACHINE, detail, "Fix that setting.")]
    if workspace.site.state.url and not store:
        if state.level is not Level.OK:
            detail = "no device was tried, because the pins and holds are in the state"
            return [*found, *check_tools(workspace), Diagnosis.note("ssh", THIS_MACHINE, detail, "Fix that first.")]
        transport.pins.shared = None  # Looking for a pin would create the state.
    worker_findings, targets = check_workers(
        workspace, [name for name in targets if name not in held], has_state=bool(store)
    )
    with transport.scanning():
        return found + worker_findings + _check_devices(workspace, desired, targets, store)


def _check_devices(
    workspace: Workspace, desired: Desired, targets: Sequence[str], store: Store | None
) -> list[Diagnosis]:
    nodes = [name for name in targets if name in workspace.site.nodes]
    switches = [name for name in targets if name in workspace.site.switches]
    with workspace.events.activity("doctor", targets, "log in"):
        seen = run_in_parallel(
            dict[str, Any](
                tools=partial(check_tools, workspace),
                nodes=partial(devices.log_in_to_nodes, workspace, nodes),
                bmcs=partial(devices.check_bmcs, workspace, nodes),
                switches=partial(devices.check_switches, workspace, switches),
            )
        )
    logins, (bmc_findings, power) = seen["nodes"], seen["bmcs"]
    unreachable = {node for node, login in logins.items() if isinstance(login, TargetError)}
    own = frozenset(workspace.own_nodes(nodes, unreachable, or_a_workers=store is not None))
    general: list[Diagnosis] = [
        *seen["tools"],
        *(finding for node in nodes for finding in devices.judge_login(workspace, node, logins[node], power.get(node))),
        *bmc_findings,
        *seen["switches"],
        *map(_own_node, sorted(own)),
        *_scheduler(workspace, logins.keys() - unreachable, has_state=store is not None),
    ]
    calls = {}
    for stage, documents in desired.items():
        if workspace.catalog[stage].code.diagnose:
            work = {name: documents[name] for name in targets if documents.get(name)}
            applied_to = frozenset(store.baselines(stage) if store else ())
            calls[stage] = partial(_check_stage, workspace, stage, DoctorInputs(work, applied_to, power, own))
    stage_findings = [finding for found in run_in_parallel(calls).values() for finding in found]
    replaced = {(finding.check, finding.target) for finding in stage_findings}
    return [finding for finding in general if (finding.check, finding.target) not in replaced] + stage_findings


def _own_node(node: str) -> Diagnosis:
    detail = "it is this machine, so no command that runs here reboots or reimages it"
    return Diagnosis.note("controller", node, detail, "Apply such changes to it from another machine.")


def _scheduler(workspace: Workspace, answering: set[str], *, has_state: bool) -> Iterator[Diagnosis]:
    """Yields a finding for each scheduler. Without a state, only those that site.yaml names are known."""
    schedulers = workspace.scheduler() if has_state else combine_schedulers(stated_schedulers(workspace.env))
    access = workspace.site.kubernetes
    answering = answering | ({access.controller} if access and access.kubeconfig else set())
    for scheduler in (part for part in (schedulers.parts if schedulers else ()) if part.controller in answering):
        try:
            scheduler.states()
        except SchedulerError as error:
            remedy = "Start the scheduler there. Until it answers, no node can be drained."
            yield Diagnosis.problem("scheduler", scheduler.controller, str(error), remedy)
        else:
            yield Diagnosis.ok("scheduler", scheduler.controller, "it lists its nodes and jobs")


def _check_stage(workspace: Workspace, stage: str, examination: DoctorInputs) -> list[Diagnosis]:
    def lost(why: str) -> list[Diagnosis]:
        return [Diagnosis.problem(stage, THIS_MACHINE, why, "Fix that, so that its checks can finish.")]

    found = workspace.env.call_in_zones(
        _check_stage_in_zone, examination.desired, stage, replace(examination, desired={}), lost=lost
    )
    return list(dict.fromkeys(finding for of_zone in found.values() for finding in of_zone))


def _check_stage_in_zone(
    env: ZoneEnvironment, desired: Work, stage: str, known: DoctorInputs
) -> dict[str, list[Diagnosis]]:
    return {min(desired, default=THIS_MACHINE): _diagnose(env, stage, replace(known, desired=desired))}


def _diagnose(env: ZoneEnvironment, stage: str, examination: DoctorInputs) -> list[Diagnosis]:
    diagnose, found = env.compiled.catalog[stage].code.diagnose, list[Diagnosis]()
    assert diagnose is not None
    try:
        for finding in diagnose(env, examination):
            found.append(finding)  # One by one, so that an error loses none of them.
    except LifecycleError as error:
        found.append(Diagnosis.problem(stage, THIS_MACHINE, str(error), "Fix that, so that its checks can finish."))
    return found
