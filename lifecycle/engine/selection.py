"""The stages and targets that a command works on."""

from collections.abc import Collection
from dataclasses import dataclass

from lifecycle.engine.baseline import load_baselines
from lifecycle.engine.context import Context
from lifecycle.errors import LifecycleError
from lifecycle.site.diagnostics import ProblemError, suggest


@dataclass(frozen=True)
class Selection:
    stages: tuple[str, ...]
    targets: frozenset[str]


def select(context: Context, stages: Collection[str] = (), limit: str | None = None) -> Selection:
    for name in stages:
        if name not in context.catalog:
            raise LifecycleError(f"there is no stage {name!r}. {suggest(name, context.catalog)}")
    targets = select_targets(context, "all" if limit is None else limit, "--limit")
    return Selection(tuple(name for name in context.catalog if name in stages or not stages), targets)


def select_targets(context: Context, selector: str, option: str) -> frozenset[str]:
    try:
        return frozenset(context.site.select_devices(selector))
    except ProblemError as error:
        raise LifecycleError(f"{option}: {error.cause}. {error.suggestion}") from None


def select_in_use(context: Context, stages: Collection[str] = (), limit: str | None = None) -> Selection:
    """Refuses a selection with nothing in it, which would otherwise look like a clean scan."""
    selection = select(context, stages, limit)
    for name in stages:
        if name not in context.desired:
            raise LifecycleError(
                f"the stage {name} is not in use: there is no inventory/{context.catalog[name].manifest.source}"
            )
    in_use = Selection(tuple(name for name in selection.stages if name in context.desired), selection.targets)
    if not in_use.stages:
        raise LifecycleError("no stage is in use; `lifecycle stages` lists the file that each one reads")
    if limit is not None and not any(targets_of(context, name, in_use) for name in in_use.stages):
        raise LifecycleError(f"--limit: {limit!r} matches no target of {', '.join(in_use.stages)}")
    return in_use


def targets_of(context: Context, stage: str, selection: Selection) -> list[str]:
    """Those that the stage's file names, and those that still have something from it."""
    applied_to = {target for target, baseline in load_baselines(context.store, stage).items() if baseline.entries}
    known = {target for target, document in context.desired[stage].items() if document} | applied_to
    return [name for name in context.site.devices if name in known and name in selection.targets]
