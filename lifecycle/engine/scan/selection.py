"""The stages and targets that a command works on."""

from collections.abc import Collection
from dataclasses import dataclass

from lifecycle.engine.scan.truncated_files import refuse_truncated_files
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.names import expand_list, fold
from lifecycle.site.diagnostics import ProblemError, suggest
from lifecycle.site.selectors import selects_by_os


@dataclass(frozen=True)
class Selection:
    """Some stages, in their order, and some targets."""

    stages: tuple[str, ...]
    targets: frozenset[str]


def select(
    workspace: Workspace, stages: Collection[str] = (), limit: str | None = None, *, with_unknown: bool = False
) -> Selection:
    """Returns the selection for `--stage` and `--limit`. Raises LifecycleError if either matches nothing."""
    for name in stages:
        if name not in workspace.catalog:
            raise LifecycleError(f"there is no stage {name!r}. {suggest(name, workspace.catalog)}")
    targets = select_targets(workspace, "all" if limit is None else limit, "--limit", with_unknown=with_unknown)
    return Selection(tuple(name for name in workspace.catalog if name in stages or not stages), targets)


def select_targets(workspace: Workspace, selector: str, option: str, *, with_unknown: bool = False) -> frozenset[str]:
    """Returns the targets that a selector matches. `option` names it in errors.

    A node whose OS family is unknown may or may not match `os:`. That is an error, unless `with_unknown` is set: then
    it is selected, and is unknown in every stage.
    """
    site, families = workspace.site, workspace.families
    try:
        unsure = families.look_up(site.depending_on_os(selector)) if selects_by_os(selector) else {}
        chosen = frozenset(site.select_devices(selector, lambda node: None if node in unsure else families.of(node)))
    except ProblemError as error:
        raise LifecycleError(f"{option}: {error.cause}. {error.suggestion}") from None
    if unsure and not with_unknown:
        raise LifecycleError(f"{option}: {selector!r} may or may not match {fold(unsure)}: {unsure[min(unsure)]}")
    if not chosen:
        raise LifecycleError(f"{option}: {selector!r} matches no node or switch")
    families.uncertain_matches |= unsure
    return chosen


def require_one_node(workspace: Workspace, name: str) -> None:
    """Raises LifecycleError unless the name is that of a single node."""
    chosen = select_targets(workspace, name, "NODE")
    if chosen != {name} or name not in workspace.site.nodes:
        what = "is a switch" if chosen == {name} else f"stands for {fold(chosen)}"
        raise LifecycleError(f"name one node of site.yaml; {name!r} {what}")


def named_nodes(workspace: Workspace, lists: Collection[str], option: str) -> frozenset[str]:
    """Returns the nodes in lists of names and ranges. Groups are refused, since their members can change unnoticed."""
    try:
        names = frozenset(name for names_list in lists for name in expand_list(names_list))
    except ValueError as error:
        raise LifecycleError(f"{option}: {error}") from None
    if others := names - workspace.site.nodes.keys():
        raise LifecycleError(f"{option}: there is no node {fold(others)}. Name each node, not a group or `all`.")
    return names


def select_in_use(
    workspace: Workspace, stages: Collection[str] = (), limit: str | None = None, *, only_to_read: bool = False
) -> Selection:
    """Does `select` for the stages in use. An empty selection is an error, since it would look like a clean scan.

    `only_to_read` says that no fingerprint follows, which would need the content of every target's files.
    """
    selection = select(workspace, stages, limit, with_unknown=True)
    if only_to_read:
        workspace.compiled.compile_for(selection.targets)
    for name in stages:
        if name not in workspace.desired:
            raise LifecycleError(
                f"the stage {name} is not in use: there is no inventory/{workspace.catalog[name].manifest.source}"
            )
    in_use = Selection(tuple(name for name in selection.stages if name in workspace.desired), selection.targets)
    if not in_use.stages:
        raise LifecycleError("no stage is in use; `lifecycle stages` lists the file that each one reads")
    refuse_truncated_files(workspace, in_use.stages)
    if limit is not None and not any(targets_of(workspace, name, in_use) for name in in_use.stages):
        raise LifecycleError(f"--limit: {limit!r} matches no target of {', '.join(in_use.stages)}")
    return in_use


def targets_of(workspace: Workspace, stage: str, selection: Selection) -> list[str]:
    """Returns the selected targets that the stage's file names, or that still have something from the stage."""
    applied_to = {target for target, baseline in workspace.env.baselines(stage).items() if baseline.entries}
    known = {target for target, document in workspace.desired[stage].items() if document} | applied_to
    known |= workspace.families.needed_by(stage)
    return [name for name in workspace.site.devices if name in known and name in selection.targets]
