"""What `state prune` deletes, as text and as JSON."""

from collections.abc import Iterator
from typing import Any

from lifecycle.engine.run.retention import Pruning
from lifecycle.names import count_of
from lifecycle.report.lines import Line


def pruning_lines(pruning: Pruning) -> Iterator[Line]:
    size = f"{pruning.size / 1e6:,.1f} MB" if pruning.size >= 1e5 else f"{pruning.size / 1e3:.1f} kB"
    if runs := pruning.runs:
        which = f"run {runs[0]}" if len(runs) == 1 else f"runs {runs[0]} to {runs[-1]}"
        yield Line(f"To prune: {which}, with {size} of snapshots, plans and logs. A pruned run cannot be rolled back.")
    else:
        yield Line("Nothing to prune." if pruning.is_empty else f"To prune: {size} that no run needs.")
    if pruning.needed_run:
        yield Line(f"Run {pruning.needed_run} and all later ones stay, because {pruning.why_needed}.", "yellow")
    yield Line(f"Kept: {count_of(pruning.runs_kept, 'run')}, and all baselines and holds.")


def pruning_json(pruning: Pruning) -> dict[str, Any]:
    return {
        "runs": list(pruning.runs),
        "bytes": pruning.size,
        "runs_kept": pruning.runs_kept,
        "needed": pruning.needed_run and {"run": pruning.needed_run, "reason": pruning.why_needed},
    }
