"""Resolves the names of stages and checks in the gates of rollout.yaml."""

from lifecycle.sdk.stage import Catalog, Check
from lifecycle.site.diagnostics import suggest
from lifecycle.site.gates import Gate
from lifecycle.site.rollout import ROLLOUT
from lifecycle.site.site import Site


def checks_by_name(site: Site, catalog: Catalog) -> dict[str, list[tuple[str, Check]]]:
    """Returns stages and checks by the name that a gate can use: `stage.check`, or `stage` for all routine ones."""
    named: dict[str, list[tuple[str, Check]]] = {}
    for stage in (name for name in catalog if name in site.sources):
        for check in catalog[stage].code.checks:
            if stage in site.configs and not check.applies_to(site):
                continue
            if check.is_routine:
                named.setdefault(stage, []).append((stage, check))
            named[f"{stage}.{check.name}"] = [(stage, check)]
    return named


def checks_of(gate: Gate, site: Site, catalog: Catalog) -> list[Check]:
    """Returns the checks that a gate runs."""
    return [check for _, check in checks_by_name(site, catalog).get(gate.check, ())] if gate.check else []


def needs_service(gate: Gate, checks: list[Check]) -> bool:
    """Returns whether the gate can pass only on nodes that are not drained."""
    return bool(gate.prometheus) or any(check.needs_service for check in checks)


def seconds_for_one_try(gate: Gate, site: Site, checks: list[Check]) -> float:
    """Returns the time limit of one try: the gate's own if it states one, or else enough for its checks."""
    own_limits = sum(check.longest_seconds(site) for check in checks if check.longest_seconds)
    return gate.timeout if "timeout" in gate.model_fields_set else max(gate.timeout, own_limits)


def seconds_for_gates(site: Site, catalog: Catalog, stage: str) -> float:
    """Returns the longest that gates can keep a change by this switch stage unconfirmed."""
    total = 0.0
    for gate in site.rollout.gates:
        if gate.when == "before" or stage not in (gate.stages or [stage]):
            continue
        checks = checks_of(gate, site, catalog)
        evaluation = (gate.retries + 1) * seconds_for_one_try(gate, site, checks) + gate.retries * gate.pause_seconds
        is_in_service = needs_service(gate, checks)
        total += 0 if is_in_service else evaluation
        if gate.stages and (gate.soak_seconds or is_in_service):
            # One evaluation may begin just before the soak ends, and the last follows it.
            total += gate.soak_seconds + 2 * evaluation
    return total


def has_scheduler(site: Site, catalog: Catalog) -> bool:
    """Returns whether the site's files declare a scheduler. It may not be installed yet."""
    return bool(site.scheduler or site.kubernetes) or any(
        stage.code.scheduler for name, stage in catalog.items() if name in site.sources
    )


def check_gates(site: Site, catalog: Catalog) -> None:
    """Reports each gate that could never run as an error in rollout.yaml."""
    if ROLLOUT not in site.sources:
        return
    source, checks = site.sources[ROLLOUT], checks_by_name(site, catalog)
    in_use = [name for name in catalog if name in site.sources]
    obstacles = {
        f"{stage}.{check.name}": check.obstacle(site)
        for stage in in_use
        for check in catalog[stage].code.checks
        if check.obstacle and stage in site.configs
    }
    for index, gate in enumerate(site.rollout.gates):
        if obstacle := obstacles.get(gate.check or ""):
            cause = f"the check {gate.check} has nothing to check: {obstacle}"
            source.report(("gates", index, "check"), cause, "Change that, or remove the gate.")
        elif gate.check and gate.check not in checks:
            cause = f"no stage in use has the check {gate.check!r}"
            source.report(("gates", index, "check"), cause, suggest(gate.check, checks))
        for stage in (name for name in gate.stages if name not in in_use):
            source.report(("gates", index, "stages"), f"{stage!r} is not a stage in use", suggest(stage, in_use))
        needs_scheduler = "job" if gate.job else "drained_only" if gate.drained_only else None
        if needs_scheduler and not has_scheduler(site, catalog):
            advice = "Add `scheduler: {controller: NODE}` to site.yaml."
            source.report(("gates", index, needs_scheduler), "this needs a scheduler, and the site has none", advice)
