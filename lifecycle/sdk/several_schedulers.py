"""Combines a site's schedulers, so that the engine deals with one."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from lifecycle.sdk.scheduler import Canary, Job, NodeState, Scheduler


def combine_schedulers(schedulers: Iterable[Scheduler | None]) -> Scheduler | None:
    """Returns one scheduler that stands for the first of each type, or None if there is none."""
    by_type: dict[type, Scheduler] = {}
    for part in (part for scheduler in schedulers if scheduler for part in scheduler.parts):
        by_type.setdefault(type(part), part)
    parts = list(by_type.values())
    return _CombinedScheduler(parts) if len(parts) > 1 else next(iter(parts), None)


class _CombinedScheduler(Scheduler):
    """Passes each call on to the schedulers that have the nodes or the jobs."""

    def __init__(self, parts: Sequence[Scheduler]) -> None:
        self._parts = parts
        self.controller = parts[0].controller
        self.nodes = frozenset().union(*(part.nodes for part in parts))
        self.expected = frozenset().union(*(part.expected for part in parts))
        self._scheduler_of: dict[Job, Scheduler] = {}

    @property
    def parts(self) -> Sequence[Scheduler]:
        return self._parts

    def states(self) -> dict[str, NodeState]:
        states: dict[str, NodeState] = {}
        for part in self._parts:
            for node, state in part.states().items():
                if node in part.nodes:
                    self._scheduler_of |= dict.fromkeys(state.jobs, part)
                    # A rollback can meet a node that has moved to another scheduler since its run.
                    other_jobs = states[node].jobs if node in states else ()
                    states[node] = replace(state, jobs=(*other_jobs, *state.jobs))
        return states

    def drain(self, nodes: Collection[str], reason: str) -> None:
        for part, own_nodes in self._split_nodes(nodes):
            part.drain(own_nodes, reason)

    def undrain(self, nodes: Collection[str]) -> None:
        for part, own_nodes in self._split_nodes(nodes):
            part.undrain(own_nodes)

    def move_services(self, jobs: Collection[Job]) -> None:
        for part, own_jobs in self._split_jobs(jobs):
            part.move_services(own_jobs)

    def evict(self, jobs: Collection[Job], *, requeue: bool) -> None:
        for part, own_jobs in self._split_jobs(jobs):
            part.evict(own_jobs, requeue=requeue)

    def run_canary(self, nodes: Collection[str], canary: Canary, drained_for: str) -> dict[str, str | None]:
        failures: dict[str, str | None] = {}
        for part, own_nodes in self._split_nodes(nodes):
            failures |= part.run_canary(own_nodes, canary, drained_for)
        return failures

    def clean_up_canary(self, drained_for: str) -> None:
        for part in self._parts:
            part.clean_up_canary(drained_for)

    def _split_nodes(self, nodes: Collection[str]) -> Iterator[tuple[Scheduler, list[str]]]:
        for part in self._parts:
            if own_nodes := [node for node in nodes if node in part.nodes]:
                yield part, own_nodes

    def _split_jobs(self, jobs: Collection[Job]) -> Iterator[tuple[Scheduler, list[Job]]]:
        for part in self._parts:
            if own_jobs := [job for job in jobs if self._scheduler_of[job] is part]:
                yield part, own_jobs
