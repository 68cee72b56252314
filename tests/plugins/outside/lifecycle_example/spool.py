"""A scheduler that keeps its queue in files on its controller.

In its folder, `nodes/NAME` holds the reason why that node is drained, and is empty while it is in service.
`running/ID` holds the name of the node that a job runs on. `waiting/` has the jobs that were requeued.
"""

from collections.abc import Collection
from typing import Annotated

from lifecycle.sdk.scheduler_plugin import (
    Canary,
    Environment,
    Job,
    NodeState,
    Scheduler,
    SchedulerError,
    SchedulerPlugin,
    SchedulerSettings,
    TargetError,
    matching,
)


class SpoolSettings(SchedulerSettings):
    folder: Annotated[str, matching(r"/\S+", "an absolute path", "Write it like /var/spool/jobs.")] = "/var/spool/jobs"


class Spool(Scheduler):
    def __init__(self, env: Environment, settings: SpoolSettings) -> None:
        self._ssh, self._folder = env.connections.ssh, settings.folder

    def states(self) -> dict[str, NodeState]:
        # Nodes first, so that a node which reads as drained has no job that the later list lacks.
        reasons, running = self._read("nodes"), self._read("running")
        return {
            node: NodeState(
                reason=reason or None,
                jobs=tuple(Job(job, f"job {job}") for job, host in running.items() if host == node),
            )
            for node, reason in reasons.items()
        }

    def drain(self, nodes: Collection[str], reason: str) -> None:
        self._run('reason=$1; shift; for node; do printf %s "$reason" > "nodes/$node"; done', reason, *nodes)

    def undrain(self, nodes: Collection[str]) -> None:
        self.drain(nodes, "")

    def evict(self, jobs: Collection[Job], *, requeue: bool) -> None:
        action = 'mv "running/$job" waiting/' if requeue else 'rm "running/$job"'
        self._run(f'for job; do [ ! -e "running/$job" ] || {action}; done', *(job.id for job in jobs))

    def run_canary(self, nodes: Collection[str], canary: Canary, drained_for: str) -> dict[str, str | None]:
        # It bypasses the queue, so a drained node stays drained.
        results = self._ssh.run_each(dict.fromkeys(nodes, ("sh", "-c", canary.script)), canary.timeout)
        return {
            node: str(done) if isinstance(done, TargetError) else f"exit code {done.status}" if done.status else None
            for node, done in results.items()
        }

    def _read(self, folder: str) -> dict[str, str]:
        """Returns the content of each file in the folder."""
        lines = self._run('cd "$1"; for file in *; do [ ! -f "$file" ] || echo "$file $(cat "$file")"; done', folder)
        return dict(line.split(" ", 1) for line in lines.splitlines())

    def _run(self, script: str, *arguments: str) -> str:
        try:
            done = self._ssh.run(self.controller, ["sh", "-ec", f'cd "$0"; {script}', self._folder, *arguments])
        except TargetError as error:
            raise SchedulerError(f"{self.controller}: {error}") from None
        if done.status:
            raise SchedulerError(f"the queue on {self.controller} cannot be used: {done.stderr.strip()}")
        return done.stdout


PLUGIN = SchedulerPlugin(SpoolSettings, Spool)
