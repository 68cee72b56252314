"""Serves a zone's DBOS queue. DBOS hands out the shards, and hands those of a dead worker to its successor."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import NoReturn

import sqlalchemy as sa

from lifecycle.access.own_machine import own_boot_id
from lifecycle.engine.workspace import Workspace
from lifecycle.engine.zones.dispatch import BEAT_SECONDS
from lifecycle.engine.zones.shard import release
from lifecycle.errors import LifecycleError
from lifecycle.host.lease import Lease, now
from lifecycle.site.diagnostics import suggest
from lifecycle.site.site import Site
from lifecycle.state.database import StateError
from lifecycle.state.server import Server
from lifecycle.state.shared_lock import LOOK_SECONDS, shared_lock
from lifecycle.state.task_queue import QUEUE_FORMAT, WORKFLOW, TaskQueue, queue_of
from lifecycle.workers.desk import Desk

_POLL_SECONDS = 0.05
_SWEEP_SECONDS = 60.0
# Shards wait for those that they send to other zones, so a small pool could wait for itself.
_MOST_SHARDS = 1024


def check_zone(site: Site, zone: str) -> None:
    if not site.workers.zones:
        raise LifecycleError("site.yaml has no `zones` under `workers`, so there is no work for a worker")
    if zone not in site.workers.zones:
        raise LifecycleError(f"--zone: site.yaml has no zone {zone!r}. {suggest(zone, site.workers.zones)}")


def serve_zone(workspace: Workspace, zone: str, say: Callable[[str], None]) -> None:
    """Until a signal. DBOS's threads outlast this, so the caller has to end the process."""
    server, lease = workspace.state.postgres.server, Lease()
    parcels = TaskQueue(workspace.state.postgres, workspace.store.vault.cipher)
    desk = Desk(workspace.site.root, zone, parcels, lease, say)
    with (
        shared_lock(server, f"worker {zone}", "worker", f"the zone {zone} is served", lease),
        contextlib.closing(desk),
        workspace.stopping.on_signal(lambda: say("stopping once the shards in hand are done")),
    ):
        parcels.withdraw(sent_by=[zone])
        _launch(server, zone, desk)
        threading.Thread(target=_tidy, args=(desk, parcels, zone, say), name="tidy", daemon=True).start()
        say(f"serving the zone {zone} of {workspace.site.name}, with version {release()}")
        last_beat = 0.0
        while not (workspace.stopping.requested and desk.stop_taking()):
            desk.renew_permits()
            if lease.is_valid() and now() - last_beat > BEAT_SECONDS:
                parcels.beat(zone, own_boot_id())
                last_beat = now()
            time.sleep(LOOK_SECONDS)


def _launch(server: Server, zone: str, desk: Desk) -> None:
    from dbos import DBOS, DBOSPortableJSONSerializer

    DBOS(
        config={
            "name": "lifecycle",
            "system_database_url": "postgresql://given-as-an-engine/state",
            "system_database_engine": server.new_engine(),
            "dbos_system_schema": server.schema,
            "application_version": QUEUE_FORMAT,
            "executor_id": zone,
            # The default is pickle, and the queue's rows are not authenticated.
            "serializer": DBOSPortableJSONSerializer(),
            "use_listen_notify": False,
            "max_executor_threads": _MOST_SHARDS,
            "log_level": "ERROR",
        }
    )

    @DBOS.workflow(name=WORKFLOW)
    def shard(parcel: str) -> None:
        desk.handle(parcel)

    DBOS.listen_queues([queue_of(zone)])
    try:
        DBOS.launch()
        DBOS.register_queue(queue_of(zone), polling_interval_sec=_POLL_SECONDS, on_conflict="always_update")
    except sa.exc.DBAPIError as error:
        raise StateError(server.complaint(error.orig)) from None


def _tidy(desk: Desk, parcels: TaskQueue, zone: str, say: Callable[[str], None]) -> NoReturn:
    """Apart from the permits, since logging out of a silent BMC takes long."""
    from dbos import DBOS

    swept = 0.0
    while True:
        time.sleep(BEAT_SECONDS)
        try:
            desk.tidy()
            if now() - swept > _SWEEP_SECONDS:
                swept = now()
                parcels.sweep()
                done = DBOS.list_workflows(status="SUCCESS", executor_id=zone, load_input=False, load_output=False)
                DBOS.delete_workflows([each.workflow_id for each in done])
        except Exception as error:
            say(f"cannot tidy up: {error!r}")
