"""Writes out the work of others that a run saved before it overwrote it."""

import base64
import json
import os
from pathlib import Path

from lifecycle.engine.records.undo import UndoRecord
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.host.files import write_durably
from lifecycle.sdk.document import describe


def write_overwritten(workspace: Workspace, run: int, folder: Path) -> list[Path]:
    """Writes a file's content to TARGET/PATH, and all fields to TARGET.json. Returns what it wrote.

    What was saved of a target a second time goes under TARGET.2, and so on.
    """
    files: dict[Path, bytes] = {}
    times: dict[str, int] = {}
    for row in workspace.store.steps(run):
        for saved in UndoRecord.load(workspace.store.vault, row.undo_record).overwritten:
            times[row.target] = times.get(row.target, 0) + 1
            name = row.target if times[row.target] == 1 else f"{row.target}.{times[row.target]}"
            fields = {describe(address): resource.fields for address, resource in saved.items()}
            files[folder / f"{name}.json"] = json.dumps(fields, indent=2).encode() + b"\n"
            for (_, key), resource in saved.items():
                if key.startswith("/") and "content" in resource.payload:
                    files[folder / name / key.lstrip("/")] = base64.b64decode(resource.payload["content"])
    if not files:
        raise LifecycleError(f"run {run} has overwritten nobody's work, so there is nothing to write")
    if os.path.lexists(folder):
        raise LifecycleError(f"{folder} exists; name a new folder")
    folder.mkdir(mode=0o700, parents=True)
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_durably(path, content)
    return list(files)
