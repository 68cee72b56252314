"""Saves a plan for review, and checks that it is still valid when it is applied."""

import hmac
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from lifecycle.access.own_machine import IS_THIS_MACHINE
from lifecycle.engine.failures import fold_reasons
from lifecycle.engine.plan.fingerprint import Fingerprint
from lifecycle.engine.plan.plan import Plan, make_plan, with_commands
from lifecycle.engine.plan.waves import Wave
from lifecycle.engine.records.plan import CommandsDigest, PlanFileModel, Role
from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.names import fold
from lifecycle.state.lock import actor

FORMAT = "lifecycle-plan-1"
_SIGNATURE = "seal"


class StalePlanError(LifecycleError):
    """The targets or the site's files have changed since the plan was made."""


def sign_plan(workspace: Workspace, plan: Plan, text: list[str], *, include_down: bool) -> dict[str, Any]:
    """Returns the JSON of a plan file, signed with the site's key.

    `text` is what the reviewer reads. The signature covers it, so what was read is what is applied.
    """
    reviewed = (result for result in plan.results if result.planned or result.is_settled)
    content = PlanFileModel(
        format=FORMAT,
        site=workspace.site.name,
        made_by=actor(),
        made_at=datetime.now(UTC).isoformat(timespec="seconds"),
        text=text,
        waves=[wave.to_model() for wave in plan.waves],
        stages=plan.selection.stages,
        targets=plan.selection.targets,
        include_down=include_down,
        left_out=[(result.stage, result.target) for result in plan.left_out if not result.planned],
        not_to_reboot=frozenset(result.target for result in plan.results if result.spared),
        out_of_service=frozenset(plan.availability.out_of_service),
        fingerprint=Fingerprint.of(workspace, reviewed).to_model(),
        commands=_command_digests(workspace, plan),
    ).to_json()
    return content | {_SIGNATURE: workspace.store.vault.name_of(content)}


def replan_saved(workspace: Workspace, saved: Mapping[str, Any], name: str | None = None) -> Plan:
    """Plans again, and returns that plan with the waves of `saved`. `name` is the plan's file, if it has one.

    Raises LifecycleError if the file was edited, or if the new plan is not the one that was reviewed.
    """
    file = _verified(workspace, saved, name)
    fingerprint = Fingerprint.from_model(file.fingerprint)
    _raise_if_stale(name, fingerprint.changed_sources(workspace))

    left_out = set(file.left_out)
    plan = make_plan(
        workspace,
        Selection(file.stages, file.targets),
        include_down=file.include_down,
        leave_out=left_out,
        not_to_reboot=file.not_to_reboot,
    )
    reviewed = [result for result in plan.results if (result.stage, result.target) not in left_out]
    if own_nodes := {result.target for result in reviewed if result.spared} - file.not_to_reboot:
        _raise_if_stale(
            name, [f"it reboots {fold(own_nodes)}, and {IS_THIS_MACHINE}; only another machine can apply it"]
        )
    _raise_if_stale(name, fingerprint.stale_reasons(workspace.store.vault, reviewed, exact=True))
    if file.commands:
        current = set(_command_digests(workspace, with_commands(workspace, plan)))
        if changed := [shown.target for shown in file.commands if shown not in current]:
            _raise_if_stale(name, [f"{fold(changed)}: its commands are no longer those that the plan shows"])
    waves = [Wave.from_model(wave, workspace.catalog) for wave in file.waves]
    _raise_if_stale(name, list(_why_waves_do_not_fit(waves, plan, file.out_of_service)))
    return replace(plan, waves=waves)


def _verified(workspace: Workspace, saved: Mapping[str, Any], name: str | None) -> PlanFileModel:
    # The signature is checked on the JSON as it was read, since a model would convert some edits away.
    content = {key: value for key, value in saved.items() if key != _SIGNATURE}
    signature = str(saved.get(_SIGNATURE)).encode(errors="replace")
    if not hmac.compare_digest(signature, workspace.store.vault.name_of(content).encode()):
        raise LifecycleError(
            f"{name or 'the plan'} has been edited, or was made with another site's state; make the plan again"
        )
    return PlanFileModel.from_json(content, _title(name))


def _command_digests(workspace: Workspace, plan: Plan) -> list[CommandsDigest]:
    return [
        CommandsDigest(stage, target, workspace.store.vault.name_of(outcome.changed))
        for (stage, target), outcome in plan.commands.items()
        if not outcome.error
    ]


def _why_waves_do_not_fit(waves: list[Wave], plan: Plan, were_out_of_service: frozenset[str]) -> Iterator[str]:
    """Yields the reasons why the saved `waves` cannot carry out the new `plan`."""
    for stage in plan.selection.stages:
        saved = {target for wave in waves for target in wave.targets.get(stage, ())}
        results = {result.target: result for result in plan.results if result.stage == stage}
        planned = [target for target, result in results.items() if result.planned]
        reasons = {target: "it has changes now" for target in planned if target not in saved}
        for target in saved.difference(planned):
            reasons[target] = (target in results and results[target].reason) or "it has no changes now"
        yield from fold_reasons(stage, reasons)
    if new_drains := _drains(plan.waves) - _drains(waves):
        yield f"it would now drain {fold({node for _, node in new_drains})}"
    canaries = {target for wave in waves if wave.role is Role.CANARY for target in wave.all_targets}
    if unfit := canaries & (plan.availability.out_of_service - were_out_of_service):
        yield f"the canary {fold(unfit)} has been taken out of service"


def _drains(waves: list[Wave]) -> set[tuple[str, str]]:
    return {(target, node) for wave in waves for target, nodes in wave.drains.items() for node in nodes}


def _title(name: str | None) -> str:
    return f"the plan in {name}" if name else "the plan"


def _raise_if_stale(name: str | None, reasons: list[str]) -> None:
    if reasons:
        listed = "\n  ".join(reasons)
        raise StalePlanError(f"{_title(name)} is void, because:\n  {listed}\nNothing was changed. Make the plan again.")
