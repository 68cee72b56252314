"""Takes nodes out of the scheduler's service before they are disturbed, and gives back those that the run took."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping

from lifecycle.compile.gates import has_scheduler
from lifecycle.engine.drain.quarantine import quarantined
from lifecycle.engine.failures import fold_reasons
from lifecycle.engine.records.holds import describe_hold
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.workspace import Workspace
from lifecycle.names import brief, fold
from lifecycle.sdk.scheduler import Canary, NodeState, Scheduler, SchedulerError
from lifecycle.state.rows import RunEvent, RunEventKind

Needs = Mapping[str, Collection[str]]
"""For each target, the nodes that must be idle before it is touched."""

_FIRST_POLL, _LONGEST_POLL = 0.2, 5.0
_OUTAGE_SECONDS = 60
_TRIES = 3
# Longer than Slurm's default KillWait and UnkillableStepTimeout together.
_EVICTION_SECONDS = 120
_RETURN_SECONDS = 120
_LONGEST_REASON = 200


class DrainManager:
    def __init__(self, workspace: Workspace, progress: RunProgress, *, skip_drain: bool = False) -> None:
        self._workspace, self._progress, self._skip = workspace, progress, skip_drain
        self._reason = f"lifecycle run {progress.run}"
        self._is_tidy = False
        self._silent_since = 0.0

    def when_idle(
        self, wave: int, needs: Needs, blocked: dict[str, str], *, may_go_on: Callable[[], None] = lambda: None
    ) -> Iterator[list[str]]:
        """Drains all the nodes, and yields targets as soon as theirs are idle. The rest end up in `blocked`."""
        needed = {node for nodes in needs.values() for node in nodes}
        scheduler = self._scheduler(needed) if needed and not self._skip else None
        waiting = {t: [node for node in nodes if scheduler and node in scheduler.nodes] for t, nodes in needs.items()}
        policy = self._workspace.site.rollout.drain
        deadline, may_evict = time.monotonic() + policy.timeout, policy.on_timeout != "defer"
        while waiting:
            may_go_on()
            busy = self._await_some(scheduler, wave, waiting, deadline, may_go_on) if scheduler else {}
            blocked.update(held := self._held(busy))
            if len(busy) < len(waiting) or held:
                ready = [target for target in waiting if target not in busy]
                waiting = {target: waiting[target] for target in busy if target not in held}
                yield ready
            elif scheduler and may_evict:
                waiting = self._evict(scheduler, wave, waiting, busy, blocked)
                deadline, may_evict = time.monotonic() + _EVICTION_SECONDS, False
            else:
                blocked.update(busy)
                return

    def give_back(self, keep_for: Collection[str] = ()) -> None:
        """Returns to service the nodes that this run drained and no longer needs. A half-changed one stays out."""
        progress = self._progress
        concerned = {name for node, targets in progress.drained.items() for name in (node, *targets)}
        needed = progress.half_done(concerned).union(keep_for, progress.tolerated) if concerned else set()
        nodes = [node for node, targets in progress.drained.items() if needed.isdisjoint((node, *targets))]
        out: dict[str, str] = {}
        if nodes and (scheduler := self._scheduler(nodes)):
            with self._workspace.events.activity("scheduler", nodes, "return"):
                # If the reason is another by now, somebody else wants the node out.
                ours = self._drained_by_us(scheduler, nodes)
                progress.mark(RunEventKind.OPENING, targets=sorted(progress.idle.intersection(ours)))
                scheduler.undrain(ours)
                out = self._reasons(scheduler, nodes)
                if still := [node for node, reason in out.items() if reason == self._reason]:
                    raise SchedulerError(f"{fold(still)} still reads as drained after it was returned")
        progress.mark_reasons(RunEventKind.NOT_RETURNED, 0, out)
        progress.mark(RunEventKind.RETURNED, targets=[node for node in nodes if node not in out])

    def not_returned(self) -> list[str]:
        """For the end of a command. Names the nodes that the run drained, and that are now out for another reason."""
        progress = self._progress
        # Tolerated and sidelined nodes are reported as such.
        nodes = sorted(
            progress.not_returned - progress.drained.keys() - progress.tolerated.keys() - quarantined(self._workspace)
        )
        try:
            out = self._reasons(scheduler, nodes) if nodes and (scheduler := self._scheduler(nodes)) else {}
        except SchedulerError as error:
            return [f"{fold(nodes)} may still be drained: {error}"]
        why = "this run drained it and did not return it, as its reason is now"
        return fold_reasons("scheduler", {node: f"{why}: {reason}" for node, reason in out.items()})

    def try_to_give_back(self) -> list[str]:
        """For the end of a command. Says which nodes stay drained, and why."""
        try:
            self.give_back()
            left = [node for node in self._progress.drained if node not in self._progress.tolerated]
            left = self._drained_by_us(scheduler, left) if left and (scheduler := self._scheduler(left)) else []
        except SchedulerError as error:
            return [f"{fold(self._progress.drained)} may still be drained: {error}"]
        return [f"{fold(left)} is still drained: what the run did to it is neither finished nor undone"] * bool(left)

    def note_the_ailing(self, nodes: Collection[str]) -> None:
        """Before a change, so that it is not blamed for them. The scheduler may be what the change is to repair."""
        scheduler = self._workspace.scheduler() if nodes else None
        if not scheduler or not (its := scheduler.nodes.intersection(nodes) - self._progress.ailing):
            return
        states: dict[str, NodeState] = {}
        # Silence excuses every node from the check after its change, so one lost answer must not count as that.
        for _ in range(_TRIES):
            with contextlib.suppress(SchedulerError):
                states = self._ask(scheduler)
                break
            time.sleep(_FIRST_POLL)
        ailing = (node for node in sorted(its) if _fault(states.get(node), own_reason=self._reason))
        self._progress.mark(RunEventKind.AILING, targets=ailing)

    def not_in_service(self, nodes: Collection[str]) -> dict[str, str]:
        """Waits for changed nodes to be of use again, and says why those are not that never are."""
        scheduler = self._workspace.scheduler() if nodes else None
        its = (
            scheduler.nodes.intersection(nodes) - self._progress.ailing - self._progress.drained.keys()
            if scheduler
            else ()
        )
        deadline = time.monotonic() + _RETURN_SECONDS
        while scheduler and its:
            states = self._states(scheduler)
            faults = {node: fault for node in sorted(its) if (fault := _fault(states.get(node)))}
            if time.monotonic() >= deadline or all(node in states and states[node].reason for node in faults):
                return faults
            time.sleep(_FIRST_POLL)
        return {}

    def set_aside(self, reasons: Mapping[str, str]) -> None:
        """Drains failed nodes, for a person to return."""
        scheduler, out = self._workspace.scheduler(), set()
        if scheduler and not scheduler.nodes.isdisjoint(reasons):
            states = self._states(scheduler)
            for node, reason in reasons.items():
                if node in states and states[node].reason in (None, self._reason):
                    scheduler.drain([node], " ".join(f"{self._reason} failed here: {reason}".split())[:_LONGEST_REASON])
            out = {node for node, state in self._states(scheduler).items() if state.reason}
        self._progress.add(RunEvent(RunEventKind.SET_ASIDE, 0, node, "drained" * (node in out)) for node in reasons)

    def run_canary(self, nodes: Collection[str], canary: Canary) -> dict[str, str | None]:
        """Leaves out nodes that are not the scheduler's, and those that were out of service before their change."""
        scheduler = self._workspace.scheduler()
        if not scheduler:
            raise SchedulerError("there is no scheduler yet")
        states = self._states(scheduler)
        its = [node for node in nodes if node in scheduler.nodes]
        known = [node for node in its if node in states or node in scheduler.expected]
        out = {node: states[node].reason for node in known if node in states}
        out = {node: reason for node, reason in out.items() if reason not in (None, self._reason)}
        chosen = [node for node in known if node not in out]
        idle = sorted(self._progress.idle.intersection(chosen))
        self._progress.mark(RunEventKind.OPENING, targets=idle)
        answers = scheduler.run_canary(chosen, canary, self._reason) if chosen else {}
        self._progress.mark(RunEventKind.IDLE, targets=idle)
        return answers | {
            node: f"it is out of service ({why})" for node, why in out.items() if node not in self._progress.ailing
        }

    def _scheduler(self, nodes: Collection[str]) -> Scheduler | None:
        workspace = self._workspace
        site, scheduler = workspace.site, workspace.scheduler()
        if self._progress.has_drained and not scheduler and not has_scheduler(site, workspace.catalog):
            raise SchedulerError("this run drained nodes, and the site's files no longer name a scheduler")
        offering = (name for name, stage in workspace.catalog.items() if stage.behaviour.scheduler)
        stored = site.configs if workspace.options.stored_schedulers is not None else ()
        unread = [site.sources[name].name for name in offering if name in site.file_errors and name not in stored]
        # Having no answer must not read as having no scheduler.
        if unread and not (scheduler and scheduler.nodes.issuperset(nodes)):
            raise SchedulerError(f"errors in {unread[0]} hide which scheduler to ask, and the run has not stored that")
        return scheduler

    def _held(self, targets: Collection[str]) -> dict[str, str]:
        holds = self._workspace.holds() if targets else None
        return {target: describe_hold(hold) for target in targets if holds and (hold := holds.on_whole(target))}

    def _evict(
        self, scheduler: Scheduler, wave: int, waiting: Needs, busy: Mapping[str, str], blocked: dict[str, str]
    ) -> dict[str, list[str]]:
        """Ends the jobs in the way of the targets that this can free, and returns those. The rest go to `blocked`."""
        holds, states = self._workspace.holds(), self._states(scheduler)
        requeue = self._workspace.site.rollout.drain.on_timeout == "requeue"
        in_the_way = {}
        for target, nodes in waiting.items():
            jobs = dict.fromkeys(job for node in nodes if node in states for job in states[node].jobs)
            # A hold of any kind is a sign that somebody wants the node left alone.
            if any(map(holds.addresses, (target, *nodes))):
                blocked[target] = busy[target]
            # With one job that stays, the others would lose their work for nothing.
            elif staying := [job.description for job in jobs if requeue and not job.can_requeue]:
                blocked[target] = f"{busy[target]}; {brief(staying)} cannot be requeued"
            else:
                in_the_way[target] = jobs
        self._progress.mark_reasons(RunEventKind.EVICTED, wave, {target: busy[target] for target in in_the_way})
        scheduler.evict({job for jobs in in_the_way.values() for job in jobs}, requeue=requeue)
        return {target: list(waiting[target]) for target in in_the_way}

    def _await_some(
        self, scheduler: Scheduler, wave: int, waiting: Needs, deadline: float, may_go_on: Callable[[], None]
    ) -> dict[str, str]:
        """Returns why targets are busy, once one of them is not, or the time is up."""
        nodes = dict.fromkeys(node for each in waiting.values() for node in each)
        pause = _FIRST_POLL
        with self._workspace.events.activity("scheduler", nodes, "drain", is_wait=True):
            while True:
                busy = self._look(scheduler, wave, waiting) if nodes else {}
                if len(busy) < len(waiting) or time.monotonic() >= deadline or self._held(busy):
                    return busy
                for target, why in busy.items():
                    self._workspace.events.working("scheduler", target, why)
                self._workspace.stopping.sleep(min(pause, max(0, deadline - time.monotonic())))
                pause = min(1.5 * pause, _LONGEST_POLL)
                may_go_on()

    def _look(self, scheduler: Scheduler, wave: int, waiting: Needs) -> dict[str, str]:
        try:
            states = self._drain(scheduler, wave, waiting)
        except SchedulerError as error:
            # The run's own change may be what broke the scheduler. What it had emptied before is still empty.
            unsure = {
                target: str(error) for target, nodes in waiting.items() if not self._progress.idle.issuperset(nodes)
            }
            if len(unsure) == len(waiting):
                raise
            return unsure
        busy = {target: why for target, nodes in waiting.items() if (why := _occupation(target, nodes, states))}
        self._move(scheduler, {target: waiting[target] for target in busy}, states)
        emptied = {node for target, nodes in waiting.items() if target not in busy for node in nodes}
        self._progress.mark(
            RunEventKind.IDLE, wave, sorted((emptied & self._progress.drained.keys()) - self._progress.idle)
        )
        return busy

    def _move(self, scheduler: Scheduler, busy: Needs, states: Mapping[str, NodeState]) -> None:
        """At every look, because what a disruption budget refuses now it may allow later."""
        jobs = {
            target: [job for node in nodes if node in states and states[node].reason for job in states[node].jobs]
            for target, nodes in busy.items()
        }
        services = {target: its for target, each in jobs.items() if (its := [job for job in each if job.is_service])}
        if services:
            held = self._held(services)
            scheduler.move_services({job for target in services.keys() - held.keys() for job in services[target]})

    def _drain(self, scheduler: Scheduler, wave: int, waiting: Needs) -> dict[str, NodeState]:
        states = self._states(scheduler)
        pairs = [(node, target) for target, nodes in waiting.items() for node in nodes]
        if strangers := {node for node, _ in pairs if node not in states and node in scheduler.expected}:
            raise SchedulerError(f"the scheduler does not know {fold(strangers)}")
        ours = [
            (node, target) for node, target in pairs if node in states and states[node].reason in (None, self._reason)
        ]
        self._progress.add(
            RunEvent(RunEventKind.DRAINED, wave, node, target)
            for node, target in ours
            if target not in self._progress.drained.get(node, ())
        )
        if not (serving := {node for node, _ in ours if states[node].reason is None}):
            return states
        scheduler.drain(serving, self._reason)
        return self._states(scheduler)

    def _drained_by_us(self, scheduler: Scheduler, nodes: Collection[str]) -> list[str]:
        return [node for node, reason in self._reasons(scheduler, nodes).items() if reason == self._reason]

    def _reasons(self, scheduler: Scheduler, nodes: Collection[str]) -> dict[str, str]:
        """Returns why each node is out of service, for those that are."""
        states = self._states(scheduler) if nodes else {}
        return {node: reason for node in nodes if node in states and (reason := states[node].reason)}

    def _states(self, scheduler: Scheduler) -> dict[str, NodeState]:
        """Its daemon may be restarting, so an outage is waited out, but only once."""
        while True:
            try:
                states = self._ask(scheduler)
            except SchedulerError:
                self._silent_since = self._silent_since or time.monotonic()
                if time.monotonic() - self._silent_since >= _OUTAGE_SECONDS:
                    raise
                time.sleep(_FIRST_POLL)
            else:
                self._silent_since = 0.0
                return states

    def _ask(self, scheduler: Scheduler) -> dict[str, NodeState]:
        if not self._is_tidy:
            scheduler.tidy(self._reason)
            self._is_tidy = True
        return scheduler.states()


def _occupation(target: str, nodes: Collection[str], states: Mapping[str, NodeState]) -> str | None:
    known = {node: states[node] for node in nodes if node in states}
    if busy := [node for node, state in known.items() if state.jobs]:
        jobs = brief(list(dict.fromkeys(job.description for node in busy for job in known[node].jobs)))
        return f"busy with {jobs}" if busy == [target] else f"{fold(busy)} busy with {jobs}"
    undrained = [node for node, state in known.items() if state.reason is None]
    return f"{fold(undrained)} does not read as drained" if undrained else None


def _fault(state: NodeState | None, own_reason: str | None = None) -> str | None:
    if state is None:
        return "the scheduler no longer knows it"
    if state.down or state.reason not in (None, own_reason) or not state.responding:
        return f"it is out of service since its change ({state.reason or 'not responding'})"
    return None
