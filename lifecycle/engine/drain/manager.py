"""Drains nodes before a run disturbs them, waits for their jobs, and returns the nodes that the run has drained."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

from lifecycle.compile.gates import has_scheduler
from lifecycle.engine.drain.nodes import States, drain, drain_reasons
from lifecycle.engine.drain.quarantine import quarantined
from lifecycle.engine.failures import fold_reasons
from lifecycle.engine.records.holds import describe_hold
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.workspace import Workspace
from lifecycle.host.waiting import backoff, poll, retry
from lifecycle.names import brief, fold
from lifecycle.sdk.scheduler import Canary, NodeState, Scheduler, SchedulerError
from lifecycle.state.rows import RunEvent, RunEventKind

NodesByTarget = Mapping[str, Collection[str]]
"""For each target, the nodes that must be idle before it is changed."""

_FIRST_POLL, _LONGEST_POLL = 0.2, 5.0
_OUTAGE_SECONDS = 60
_ATTEMPTS = 3
# Longer than Slurm's default KillWait and UnkillableStepTimeout together.
_EVICTION_SECONDS = 120
_RETURN_SECONDS = 120


class DrainManager:
    """Manages the drains of one run. It journals each before it makes it, so a resumed run can undrain the node."""

    def __init__(self, workspace: Workspace, progress: RunProgress, *, skip_drain: bool = False) -> None:
        self._workspace, self._progress, self._skip_drain = workspace, progress, skip_drain
        self._reason = f"lifecycle run {progress.run}"
        self._has_cleaned_up = False
        self._outage_began = 0.0

    def when_idle(
        self,
        wave: int,
        needed: NodesByTarget,
        blocked: dict[str, str],
        *,
        raise_if_must_stop: Callable[[], None] = lambda: None,
    ) -> Iterator[list[str]]:
        """Drains all the nodes, and yields targets as soon as their nodes are idle.

        Targets whose nodes stay busy are added to `blocked`, with the reason.
        """
        all_nodes = {node for nodes in needed.values() for node in nodes}
        scheduler = self._scheduler_of(all_nodes) if all_nodes and not self._skip_drain else None
        waiting = {
            target: [node for node in nodes if scheduler and node in scheduler.nodes]
            for target, nodes in needed.items()
        }
        policy = self._workspace.site.rollout.drain
        deadline, may_evict = time.monotonic() + policy.timeout, policy.on_timeout != "defer"
        while waiting:
            raise_if_must_stop()
            busy = self._wait_for_any(scheduler, wave, waiting, deadline, raise_if_must_stop) if scheduler else {}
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

    def undrain(self, keep_for: Collection[str] = ()) -> None:
        """Returns to service the nodes that this run drained and no longer needs. A half-changed one stays drained."""
        progress = self._progress
        involved = {name for node, targets in progress.drained.items() for name in (node, *targets)}
        needed = progress.half_done(involved).union(keep_for, progress.tolerated) if involved else set()
        nodes = [node for node, targets in progress.drained.items() if needed.isdisjoint((node, *targets))]
        still_out: dict[str, str] = {}
        if nodes and (scheduler := self._scheduler_of(nodes)):
            with self._workspace.events.activity("scheduler", nodes, "return", skipped=still_out):
                # A node with another reason by now is one that somebody else wants drained.
                ours = self._drained_by_run(scheduler, nodes)
                progress.mark(RunEventKind.UNDRAINING, targets=sorted(progress.idle.intersection(ours)))
                scheduler.undrain(ours)
                still_out |= drain_reasons(self._states(scheduler), nodes)
                if failed := [node for node, reason in still_out.items() if reason == self._reason]:
                    raise SchedulerError(f"{fold(failed)} still reads as drained after it was returned")
        progress.mark_reasons(RunEventKind.NOT_RETURNED, 0, still_out)
        progress.mark(RunEventKind.RETURNED, targets=[node for node in nodes if node not in still_out])

    def undrain_at_end(self) -> list[str]:
        """Undrains what it can at the end of a command. Returns lines that say which nodes stay drained, and why."""
        try:
            self.undrain()
            left = [node for node in self._progress.drained if node not in self._progress.tolerated]
            left = self._drained_by_run(scheduler, left) if left and (scheduler := self._scheduler_of(left)) else []
        except SchedulerError as error:
            return [f"{fold(self._progress.drained)} may still be drained: {error}"]
        return [f"{fold(left)} is still drained: what the run did to it is neither finished nor undone"] if left else []

    def still_drained(self) -> list[str]:
        """Returns the nodes that the scheduler still has out of service for this run. Raises SchedulerError."""
        progress = self._progress
        nodes = sorted({*progress.drained, *(node for node, is_out in progress.set_aside.items() if is_out)})
        scheduler = self._workspace.scheduler() if nodes else None
        if nodes and not scheduler and self._workspace.site.file_errors:
            raise SchedulerError("errors in the site's files may hide which scheduler to ask")
        reasons = drain_reasons(scheduler.states(), nodes) if scheduler else {}
        return [node for node, reason in reasons.items() if f"{reason} ".startswith(f"{self._reason} ")]

    def describe_not_returned(self) -> list[str]:
        """Returns lines about the nodes that the run drained, and that are now out of service for another reason."""
        progress = self._progress
        # Tolerated and quarantined nodes are reported as such.
        nodes = sorted(
            progress.not_returned - progress.drained.keys() - progress.tolerated.keys() - quarantined(self._workspace)
        )
        try:
            scheduler = self._scheduler_of(nodes) if nodes else None
            reasons = drain_reasons(self._states(scheduler), nodes) if scheduler else {}
        except SchedulerError as error:
            return [f"{fold(nodes)} may still be drained: {error}"]
        why = "this run drained it and did not return it, as its reason is now"
        return fold_reasons("scheduler", {node: f"{why}: {reason}" for node, reason in reasons.items()})

    def record_unhealthy(self, nodes: Collection[str]) -> None:
        """Records which nodes are out of service before their change, so that the change is not blamed for it."""
        scheduler = self._workspace.scheduler() if nodes else None
        if not scheduler or not (to_check := scheduler.nodes.intersection(nodes) - self._progress.already_unhealthy):
            return
        states: States = {}
        # The scheduler may be what the change is to repair. But without an answer no node is checked after its
        # change, so one lost answer must not count as that.
        with contextlib.suppress(SchedulerError):
            states = retry(partial(self._ask, scheduler), on=SchedulerError, every=_FIRST_POLL, attempts=_ATTEMPTS)
        unhealthy = (node for node in sorted(to_check) if _why_unusable(states.get(node), own_reason=self._reason))
        self._progress.mark(RunEventKind.ALREADY_UNHEALTHY, targets=unhealthy)

    def wait_until_in_service(self, nodes: Collection[str]) -> dict[str, str]:
        """Waits for changed nodes to be usable again. Returns those that are not, with the reason."""
        scheduler = self._workspace.scheduler() if nodes else None
        if not scheduler:
            return {}
        expected = sorted(
            scheduler.nodes.intersection(nodes) - self._progress.already_unhealthy - self._progress.drained.keys()
        )
        if not expected:
            return {}

        def unusable(states: States) -> dict[str, str]:
            return {node: why for node in expected if (why := _why_unusable(states.get(node)))}

        def is_final(states: States) -> bool:
            # A node that has been given a reason does not come back by itself.
            return all(node in states and states[node].reason for node in unusable(states))

        read = partial(self._states, scheduler)
        return unusable(poll(read, until=is_final, every=_FIRST_POLL, timeout=_RETURN_SECONDS))

    def drain_failed(self, errors: Mapping[str, str]) -> None:
        """Drains nodes whose failure the run tolerates. They stay drained until a person returns them."""
        scheduler, drained = self._workspace.scheduler(), dict[str, str]()
        if scheduler and not scheduler.nodes.isdisjoint(errors):
            states = self._states(scheduler)
            reasons = {
                node: f"{self._reason} failed here: {error}"
                for node, error in errors.items()
                if node in states and states[node].reason in (None, self._reason)
            }
            drained = drain_reasons(drain(scheduler, reasons, partial(self._states, scheduler)), errors)
        self._progress.add(
            RunEvent(RunEventKind.FAILURE_HANDLED, 0, node, "drained" if node in drained else "") for node in errors
        )

    def run_canary(self, nodes: Collection[str], canary: Canary) -> dict[str, str | None]:
        """Runs a job on each node, and returns why it failed, or None.

        It leaves out nodes that are not the scheduler's, and those that were out of service before their change.
        """
        scheduler = self._workspace.scheduler()
        if not scheduler:
            raise SchedulerError("there is no scheduler yet")
        states = self._states(scheduler)
        known = [node for node in nodes if node in scheduler.nodes and (node in states or node in scheduler.expected)]
        reasons = {node: states[node].reason for node in known if node in states}
        out_of_service = {node: reason for node, reason in reasons.items() if reason not in (None, self._reason)}
        chosen = [node for node in known if node not in out_of_service]
        idle = sorted(self._progress.idle.intersection(chosen))
        self._progress.mark(RunEventKind.UNDRAINING, targets=idle)
        results = scheduler.run_canary(chosen, canary, self._reason) if chosen else {}
        self._progress.mark(RunEventKind.IDLE, targets=idle)
        return results | {
            node: f"it is out of service ({reason})"
            for node, reason in out_of_service.items()
            if node not in self._progress.already_unhealthy
        }

    def _scheduler_of(self, nodes: Collection[str]) -> Scheduler | None:
        """Returns the scheduler. Raises SchedulerError where the site's files may be hiding one."""
        workspace = self._workspace
        site, scheduler = workspace.site, workspace.scheduler()
        if self._progress.has_drained and not scheduler and not has_scheduler(site, workspace.catalog):
            raise SchedulerError("this run drained nodes, and the site's files no longer name a scheduler")
        stages = (
            name for name, stage in workspace.catalog.items() if name in site.file_errors and stage.code.scheduler
        )
        stored = site.configs if workspace.options.stored_schedulers is not None else ()
        broken = [site.sources[name].name for name in stages if name not in stored]
        if broken and not (scheduler and scheduler.nodes.issuperset(nodes)):
            raise SchedulerError(f"errors in {broken[0]} hide which scheduler to ask, and the run has not stored that")
        return scheduler

    def _held(self, targets: Collection[str]) -> dict[str, str]:
        holds = self._workspace.holds() if targets else None
        return {target: describe_hold(hold) for target in targets if holds and (hold := holds.on_whole(target))}

    def _evict(
        self, scheduler: Scheduler, wave: int, waiting: NodesByTarget, busy: Mapping[str, str], blocked: dict[str, str]
    ) -> dict[str, list[str]]:
        """Evicts the jobs of the targets that this can free, and returns those targets. The rest go to `blocked`."""
        holds, states = self._workspace.holds(), self._states(scheduler)
        requeue = self._workspace.site.rollout.drain.on_timeout == "requeue"
        to_evict = {}
        for target, nodes in waiting.items():
            jobs = dict.fromkeys(job for node in nodes if node in states for job in states[node].jobs)
            # A hold of any kind is a sign that somebody wants the node left alone.
            if any(map(holds.addresses, (target, *nodes))):
                blocked[target] = busy[target]
            # With one job that stays, the others would lose their work for nothing.
            elif staying := [job.description for job in jobs if requeue and not job.can_requeue]:
                named_already = len(staying) == len(jobs)
                detail = ", which" if named_already else f"; {brief(staying)}"
                blocked[target] = f"{busy[target]}{detail} cannot be requeued"
            else:
                to_evict[target] = jobs
        self._progress.mark_reasons(RunEventKind.EVICTED, wave, {target: busy[target] for target in to_evict})
        scheduler.evict({job for jobs in to_evict.values() for job in jobs}, requeue=requeue)
        return {target: list(waiting[target]) for target in to_evict}

    def _wait_for_any(
        self,
        scheduler: Scheduler,
        wave: int,
        waiting: NodesByTarget,
        deadline: float,
        raise_if_must_stop: Callable[[], None],
    ) -> dict[str, str]:
        """Waits until one target is idle or held, or the time is up. Returns the busy targets, with their jobs."""
        nodes = dict.fromkeys(node for of_target in waiting.values() for node in of_target)
        events, busy = self._workspace.events, dict[str, str]()

        def is_any_ready() -> bool:
            nonlocal busy
            busy = self._drain_and_find_busy(scheduler, wave, waiting) if nodes else {}
            return len(busy) < len(waiting) or bool(self._held(busy))

        def sleep(seconds: float) -> None:
            for target, why in busy.items():
                events.working("scheduler", target, why)
            self._workspace.stopping.sleep(seconds)
            raise_if_must_stop()

        with events.activity("scheduler", nodes, "drain", is_wait=True):
            pauses = backoff(_FIRST_POLL, _LONGEST_POLL, factor=1.5)
            poll(is_any_ready, every=pauses, timeout=deadline - time.monotonic(), sleep=sleep)
        return busy

    def _drain_and_find_busy(self, scheduler: Scheduler, wave: int, waiting: NodesByTarget) -> dict[str, str]:
        try:
            states = self._drain(scheduler, wave, waiting)
        except SchedulerError as error:
            # The run's own change may be what broke the scheduler. Nodes that it had emptied before are still empty.
            unknown = {
                target: str(error) for target, nodes in waiting.items() if not self._progress.idle.issuperset(nodes)
            }
            if len(unknown) == len(waiting):
                raise
            return unknown
        busy = {target: why for target, nodes in waiting.items() if (why := _why_busy(target, nodes, states))}
        self._move_services(scheduler, {target: waiting[target] for target in busy}, states)
        emptied = {node for target, nodes in waiting.items() if target not in busy for node in nodes}
        self._progress.mark(
            RunEventKind.IDLE, wave, sorted((emptied & self._progress.drained.keys()) - self._progress.idle)
        )
        return busy

    def _move_services(self, scheduler: Scheduler, busy: NodesByTarget, states: States) -> None:
        """Asks for services to be started elsewhere. A disruption budget may refuse now and allow it later."""
        services = {
            target: jobs
            for target, nodes in busy.items()
            if (jobs := [job for node in drain_reasons(states, nodes) for job in states[node].jobs if job.is_service])
        }
        if services:
            held = self._held(services)
            scheduler.move_services({job for target in services.keys() - held.keys() for job in services[target]})

    def _drain(self, scheduler: Scheduler, wave: int, waiting: NodesByTarget) -> States:
        """Drains the nodes that are still in service. One that somebody else has drained stays theirs."""
        states = self._states(scheduler)
        pairs = [(node, target) for target, nodes in waiting.items() for node in nodes]
        if unknown := {node for node, _ in pairs if node not in states and node in scheduler.expected}:
            raise SchedulerError(f"the scheduler does not know {fold(unknown)}")
        ours = [
            (node, target) for node, target in pairs if node in states and states[node].reason in (None, self._reason)
        ]
        self._progress.add(
            RunEvent(RunEventKind.DRAINED, wave, node, target)
            for node, target in ours
            if target not in self._progress.drained.get(node, ())
        )
        in_service = {node: self._reason for node, _ in ours if states[node].reason is None}
        return drain(scheduler, in_service, partial(self._states, scheduler)) if in_service else states

    def _drained_by_run(self, scheduler: Scheduler, nodes: Collection[str]) -> list[str]:
        reasons = drain_reasons(self._states(scheduler), nodes)
        return [node for node, reason in reasons.items() if reason == self._reason]

    def _states(self, scheduler: Scheduler) -> States:
        """Returns the nodes' states. The scheduler may be restarting, so each outage is waited out, but only once."""

        def is_outage_short(_: SchedulerError) -> bool:
            self._outage_began = self._outage_began or time.monotonic()
            return time.monotonic() - self._outage_began < _OUTAGE_SECONDS

        states = retry(partial(self._ask, scheduler), on=SchedulerError, when=is_outage_short, every=_FIRST_POLL)
        self._outage_began = 0.0
        return states

    def _ask(self, scheduler: Scheduler) -> States:
        if not self._has_cleaned_up:
            scheduler.clean_up_canary(self._reason)
            self._has_cleaned_up = True
        return scheduler.states()


def _why_busy(target: str, nodes: Collection[str], states: States) -> str | None:
    known = {node: states[node] for node in nodes if node in states}
    if busy := [node for node, state in known.items() if state.jobs]:
        jobs = brief(list(dict.fromkeys(job.description for node in busy for job in known[node].jobs)))
        return f"busy with {jobs}" if busy == [target] else f"{fold(busy)} busy with {jobs}"
    undrained = [node for node, state in known.items() if state.reason is None]
    return f"{fold(undrained)} does not read as drained" if undrained else None


def _why_unusable(state: NodeState | None, own_reason: str | None = None) -> str | None:
    if state is None:
        return "the scheduler no longer knows it"
    if state.down or state.reason not in (None, own_reason) or not state.responding:
        return f"it is out of service since its change ({state.reason or 'not responding'})"
    return None
