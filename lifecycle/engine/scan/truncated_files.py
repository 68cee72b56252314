"""Refuses a stage file that looks emptied or cut short by accident, before anything is removed for it."""

from collections.abc import Collection, Iterator
from typing import Any

from pydantic import RootModel

from lifecycle.engine.run_settings import stored_file
from lifecycle.engine.workspace import Workspace
from lifecycle.names import brief, fold
from lifecycle.sdk.document import describe
from lifecycle.site.diagnostics import Diagnostic, SiteError
from lifecycle.site.rollout import ROLLOUT
from lifecycle.site.yaml_source import KeyPath


def refuse_truncated_files(workspace: Workspace, stages: Collection[str]) -> None:
    """Raises SiteError for a file that looks truncated, but only if an apply would undo something because of it."""
    managed = (stage for stage in stages if stage not in workspace.site.observe_only)
    if errors := list(
        filter(None, [*(_error_in(workspace, stage) for stage in managed), _error_in_rollout(workspace)])
    ):
        raise SiteError(errors)


def _error_in_rollout(workspace: Workspace) -> Diagnostic | None:
    if not (source := workspace.site.sources.get(ROLLOUT)) or source.data is not None:
        return None
    latest = next(iter(workspace.store.runs()), None)
    if not latest or not (earlier := stored_file(workspace, latest, ROLLOUT)):
        return None
    cause = f"the file is empty, so an apply would go without the {brief(list(earlier))} that run {latest.id} had"
    return Diagnostic(source.place(), cause, "Restore the file. If this is intended, make it say just `{}`.")


def _error_in(workspace: Workspace, stage: str) -> Diagnostic | None:
    source, by_selector = workspace.site.sources[stage], isinstance(workspace.site.configs[stage], RootModel)
    leaves = list(_leaves(source.data, ()))
    last, value = leaves[-1]
    declares = any(any(desired[stage].values()) for desired in workspace.compiled.by_family.values())
    advice = f"Restore the file. If this is intended, make it say just `{'all: {}' if by_selector else '{}'}`."
    if not last and value is None:
        cause = "the file is empty"
    # Deeper in the file, a key without a value is the short form of an entry, such as a package.
    elif value is None and len(last) <= 1 + by_selector:
        cause = f"the file ends at `{last[-1]}:`, which has no value"
        if declares:
            advice = f"Restore the rest of the file. If this is intended, remove `{last[-1]}:`."
    elif not declares and not any(leaf in ({}, []) for _, leaf in leaves):
        cause = "the file declares nothing"
    else:
        return None
    if not (undone := _would_be_undone(workspace, stage)):
        return None
    names = brief(sorted({name for dropped in undone.values() for name in dropped}))
    return Diagnostic(source.place(*last), f"{cause}, so an apply would undo {names} on {fold(undone)}", advice)


def _leaves(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    """Yields each scalar, empty mapping and empty list, with its path."""
    if value and isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, (*path, key))
    else:
        yield path, value


def _would_be_undone(workspace: Workspace, stage: str) -> dict[str, list[str]]:
    """Returns, by target, what was applied and is no longer declared for any OS family."""
    undone = {}
    for target, baseline in workspace.env.baselines(stage).items():
        documents = [desired[stage].get(target, {}) for desired in workspace.compiled.by_family.values()]
        names = [
            describe(address) for address in baseline.entries if not any(address in document for document in documents)
        ]
        if names and target in workspace.site.devices:
            undone[target] = names
    return undone
