"""Has owners start their tools while the targets are still being read, where a change is all but certain."""

import contextlib

from lifecycle.engine.scan.selection import Selection, targets_of
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.document import Document


def warm_up_for_apply(workspace: Workspace, selection: Selection) -> None:
    """Warms up the owners of the stages that declare something else than was last applied."""
    for stage in (stage for stage in selection.stages if stage not in workspace.site.observe_only):
        baselines = workspace.env.baselines(stage, selection.targets)
        declared, chosen = workspace.desired[stage].items(), set(targets_of(workspace, stage, selection))
        if any(_is_pending(document, baselines.get(target)) for target, document in declared if target in chosen):
            workspace.owner(stage).warm_up()


def warm_up_for_rollback(workspace: Workspace, run: int) -> None:
    """Warms up the owners of the run's changes that are not undone."""
    for stage in {step.stage for step in workspace.store.steps(run) if step.changes and not step.status.undone}:
        with contextlib.suppress(LifecycleError):  # A broken stage must not stop the rollback of the others.
            workspace.owner(stage).warm_up()


def _is_pending(document: Document, baseline: Baseline | None) -> bool:
    applied = baseline.entries if baseline else {}
    return any(
        resource.writable and (address not in applied or applied[address].fields != resource.fields)
        for address, resource in document.items()
    )
