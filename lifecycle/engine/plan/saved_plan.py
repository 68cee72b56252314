"""A plan as a file for review, and the proof that it still holds when it is applied."""

import hmac
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from lifecycle.access.own_machine import IS_THIS_MACHINE
from lifecycle.engine.failures import fold_reasons
from lifecycle.engine.plan.fingerprint import Fingerprint
from lifecycle.engine.plan.plan import Plan, make_plan, with_commands
from lifecycle.engine.plan.waves import Role, Wave
from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.names import fold
from lifecycle.state.lock import actor

FORMAT = "lifecycle-plan-1"


def seal(workspace: Workspace, plan: Plan, text: list[str], *, include_down: bool) -> dict[str, Any]:
    """`text` is what the reviewer reads. The seal covers it, so what was read is what is applied."""
    content = {
        "format": FORMAT,
        "site": workspace.site.name,
        "made_by": actor(),
        "made_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "text": text,
        "waves": [wave.to_json() for wave in plan.waves],
        "stages": plan.selection.stages,
        "targets": sorted(plan.selection.targets),
        "include_down": include_down,
        "left_out": [[each.stage, each.target] for each in plan.left_out if not each.planned],
        "not_to_reboot": sorted({each.target for each in plan.results if each.spared}),
        "out_of_service": sorted(plan.availability.out_of_service),
        "basis": vars(Fingerprint.of(workspace, (each for each in plan.results if each.planned or each.is_settled))),
        "commands": _command_digests(workspace, plan),
    }
    return content | {"seal": workspace.store.vault.name_of(content)}


def plan_again(workspace: Workspace, saved: Mapping[str, Any], name: str) -> Plan:
    """The plan as it stands now, with the saved one's waves. Refuses if that is not the plan that was saved."""
    content = {key: value for key, value in saved.items() if key != "seal"}
    if not hmac.compare_digest(
        str(saved.get("seal")).encode(errors="replace"), workspace.store.vault.name_of(content).encode()
    ):
        raise LifecycleError(f"{name} has been edited, or was made with another site's state; make the plan again")
    fingerprint = Fingerprint(**saved["basis"])
    _refuse(name, fingerprint.changed_sources(workspace))
    left_out = {(stage, target) for stage, target in saved["left_out"]}
    selection = Selection(tuple(saved["stages"]), frozenset(saved["targets"]))
    spared = frozenset(saved.get("not_to_reboot", ()))
    plan = make_plan(workspace, selection, include_down=saved["include_down"], leave_out=left_out, not_to_reboot=spared)
    reviewed = [each for each in plan.results if (each.stage, each.target) not in left_out]
    if own := {each.target for each in reviewed if each.spared} - spared:
        _refuse(name, [f"it reboots {fold(own)}, and {IS_THIS_MACHINE}; only another machine can apply it"])
    _refuse(name, fingerprint.surprises(workspace.store.vault, reviewed, exact=True))
    if shown := saved.get("commands"):
        now = _command_digests(workspace, with_commands(workspace, plan))
        if others := [target for stage, target, digest in shown if [stage, target, digest] not in now]:
            _refuse(name, [f"{fold(others)}: its commands are no longer those that the plan shows"])
    waves = [Wave.from_json(wave, workspace.catalog) for wave in saved["waves"]]
    _refuse(name, list(_departures(waves, plan, set(saved["out_of_service"]))))
    return replace(plan, waves=waves)


def _command_digests(workspace: Workspace, plan: Plan) -> list[list[str]]:
    return [[*step, workspace.store.vault.name_of(its.changed)] for step, its in plan.commands.items() if not its.error]


def _departures(waves: list[Wave], plan: Plan, out_of_service: set[str]) -> Iterator[str]:
    for stage in plan.selection.stages:
        then = {target for wave in waves for target in wave.targets.get(stage, ())}
        now = {each.target: each for each in plan.results if each.stage == stage}
        reasons = {name: "it has changes now" for name, each in now.items() if each.planned and name not in then}
        for name in (name for name in then if name not in now or not now[name].planned):
            reasons[name] = (name in now and now[name].reason) or "it has no changes now"
        yield from fold_reasons(stage, reasons)
    if more := _drains(plan.waves) - _drains(waves):
        yield f"it would now drain {fold({node for _, node in more})}"
    canaries = {target for wave in waves if wave.role is Role.CANARY for target in wave.all_targets}
    if unfit := canaries & plan.availability.out_of_service - out_of_service:
        yield f"the canary {fold(unfit)} has been taken out of service"


def _drains(waves: list[Wave]) -> set[tuple[str, str]]:
    return {(target, node) for wave in waves for target, nodes in wave.drains.items() for node in nodes}


def _refuse(name: str, changes: list[str]) -> None:
    if changes:
        listed = "\n  ".join(changes)
        raise LifecycleError(
            f"the plan in {name} is void, because:\n  {listed}\nNothing was changed. Make the plan again."
        )
