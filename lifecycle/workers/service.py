"""A worker's main loop: holds the zone's lock, sends heartbeats and renews leases while DBOS runs the tasks.

DBOS expects each executor id to be used by one process, and does not check that. The zone's lock makes sure of it.
"""

import contextlib
import math
import threading
from collections.abc import Callable

from lifecycle.access.own_machine import own_boot_id
from lifecycle.engine.workspace import Workspace
from lifecycle.engine.zones.dispatch import HEARTBEAT_SECONDS
from lifecycle.engine.zones.shard import code_version
from lifecycle.errors import LifecycleError
from lifecycle.host.lease import Lease, now
from lifecycle.host.waiting import poll
from lifecycle.site.diagnostics import suggest
from lifecycle.site.site import Site
from lifecycle.state.shared_lock import RENEW_SECONDS, shared_lock
from lifecycle.state.task_queue import TaskQueue
from lifecycle.workers import workflow
from lifecycle.workers.handler import TaskHandler
from lifecycle.workers.task_log import log_to_no_task

_DELETE_EVERY_SECONDS = 5.0


def check_zone(site: Site, zone: str) -> None:
    """Raises LifecycleError unless the site has that zone."""
    if not site.workers.zones:
        raise LifecycleError("site.yaml has no `zones` under `workers`, so there is no work for a worker")
    if zone not in site.workers.zones:
        raise LifecycleError(f"--zone: site.yaml has no zone {zone!r}. {suggest(zone, site.workers.zones)}")


def serve_zone(workspace: Workspace, zone: str, say: Callable[[str], None]) -> None:
    """Runs the zone's tasks until a stop signal. DBOS's threads keep running, so the caller must end the process."""
    server, lease = workspace.state.postgres.server, Lease()
    queue = TaskQueue(workspace.state.postgres, workspace.store.vault.cipher)
    handler = TaskHandler(workspace.site.root, zone, queue, lease, workspace.references, say)
    last_heartbeat = -math.inf

    def renew_until_stopped() -> bool:
        nonlocal last_heartbeat
        if workspace.stopping.requested and handler.stop_accepting():
            return True
        handler.renew_leases()
        if lease.is_valid() and now() - last_heartbeat > HEARTBEAT_SECONDS:
            queue.send_heartbeat(zone, own_boot_id())
            last_heartbeat = now()
        return False

    with (
        shared_lock(server, f"worker {zone}", "worker", f"the zone {zone} is served", lease),
        contextlib.closing(handler),
        workspace.stopping.on_signal(lambda: say("stopping once the running tasks have finished")),
    ):
        # Nobody waits for what this zone's previous worker sent to other zones.
        queue.withdraw(sent_by=[zone])
        workflow.launch(server, zone, handler)
        # In its own thread, because logging out of an unresponsive BMC would delay the leases.
        threading.Thread(target=_keep_clean, args=(handler, queue, zone, say), name="cleanup", daemon=True).start()
        say(f"serving the zone {zone} of {workspace.site.name}, with version {code_version()}")
        poll(renew_until_stopped, every=RENEW_SECONDS)


def _keep_clean(handler: TaskHandler, queue: TaskQueue, zone: str, say: Callable[[str], None]) -> None:
    """Closes unused sessions and deletes old tasks, for as long as the process runs."""
    last_deletion = -math.inf

    def clean_up() -> None:
        nonlocal last_deletion
        try:
            handler.close_unused_sessions()
            if now() - last_deletion > _DELETE_EVERY_SECONDS:
                last_deletion = now()
                queue.delete_abandoned()
                workflow.delete_collected(queue, zone)
        except Exception as error:
            say(f"cannot clean up: {error!r}")

    log_to_no_task()
    poll(clean_up, until=lambda _: False, every=HEARTBEAT_SECONDS)
