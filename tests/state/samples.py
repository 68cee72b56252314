"""A state with something in every table."""

import logging
from datetime import datetime, timedelta, timezone

from lifecycle.state.drift_log import Episode
from lifecycle.state.rows import (
    Hold,
    LogEntry,
    RunEvent,
    RunEventKind,
    RunOrigin,
    RunStatus,
    StepRow,
    StepStatus,
    StoredBaseline,
)

ODD = "é \0 \udcff"
NOON = datetime(2026, 1, 1, 12, tzinfo=timezone(timedelta(hours=-7)))
ORIGIN = RunOrigin("0123abc", False, ODD)


def fill(store):
    blob = store.vault.put({"content": ODD})
    run = store.start_run("digest", blob, ORIGIN)
    store.append_log(run, [LogEntry(NOON, logging.INFO, "lifecycle.ssh", ODD)])
    (step,) = store.start_steps(run, [StepRow(1, "day2", "n1", [ODD], blob)])
    store.set_steps({step: (StepStatus.APPLIED, ODD)}, {("day2", "n1"): StoredBaseline(ODD, blob)})
    store.add_run_events(run, [RunEvent(RunEventKind.GATE, 1, "n1", ODD)])
    store.set_run(run, RunStatus.APPLIED, ODD)
    store.change_holds(add=[Hold("n1", "files", ODD, ODD, "me", NOON, None)])
    store.set_notes("serials", {"n1": ODD})
    with store.drift_log(writing=True) as log:
        log.begin([Episode("day2", "n1", "files", ODD, NOON, NOON, repair_note=ODD)])
        log.count_scan("day2", NOON, good=True)
        log.enqueue(["ops"], {"text": ODD})
    return run


def contents(store):
    with store.drift_log() as log:
        drift = {"episodes": log.episodes(), "scans": log.scans(), "queued": log.next_queued("ops")}
    return drift | {
        "runs": store.runs(),
        "log": list(store.log(1)),
        "steps": store.steps(1),
        "events": store.run_events(1),
        "holds": store.holds(),
        "notes": store.notes("serials"),
        "baselines": store.baselines("day2"),
        "undo_record": store.vault.get(store.steps(1)[0].undo_record),
        "derived": store.vault.derive("munge key"),
    }
