"""Two schedulers with separate nodes, as one."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from lifecycle.sdk.scheduler import Canary, Job, NodeState, Scheduler


def together(offered: Iterable[Scheduler | None]) -> Scheduler | None:
    """The first of each type."""
    by_type: dict[type, Scheduler] = {}
    for part in (part for each in offered if each for part in each.parts):
        by_type.setdefault(type(part), part)
    parts = list(by_type.values())
    return _Several(parts) if len(parts) > 1 else next(iter(parts), None)


class _Several(Scheduler):
    def __init__(self, parts: Sequence[Scheduler]) -> None:
        self._parts = parts
        self.controller = parts[0].controller
        self.nodes = frozenset().union(*(part.nodes for part in parts))
        self.expected = frozenset().union(*(part.expected for part in parts))
        self._running: dict[Job, Scheduler] = {}

    @property
    def parts(self) -> Sequence[Scheduler]:
        return self._parts

    def states(self) -> dict[str, NodeState]:
        states: dict[str, NodeState] = {}
        for part in self._parts:
            its = {node: state for node, state in part.states().items() if node in part.nodes}
            self._running |= {job: part for state in its.values() for job in state.jobs}
            states |= its
        return states

    def drain(self, nodes: Collection[str], reason: str) -> None:
        for part, its in self._by_node(nodes):
            part.drain(its, reason)

    def undrain(self, nodes: Collection[str]) -> None:
        for part, its in self._by_node(nodes):
            part.undrain(its)

    def move_services(self, jobs: Collection[Job]) -> None:
        for part, its in self._by_job(jobs):
            part.move_services(its)

    def evict(self, jobs: Collection[Job], *, requeue: bool) -> None:
        for part, its in self._by_job(jobs):
            part.evict(its, requeue=requeue)

    def run_canary(self, nodes: Collection[str], canary: Canary, drained_for: str) -> dict[str, str | None]:
        answers = (part.run_canary(its, canary, drained_for) for part, its in self._by_node(nodes))
        return {node: failure for each in answers for node, failure in each.items()}

    def tidy(self, drained_for: str) -> None:
        for part in self._parts:
            part.tidy(drained_for)

    def _by_node(self, nodes: Collection[str]) -> Iterator[tuple[Scheduler, list[str]]]:
        return ((part, its) for part in self._parts if (its := [node for node in nodes if node in part.nodes]))

    def _by_job(self, jobs: Collection[Job]) -> Iterator[tuple[Scheduler, list[Job]]]:
        return ((part, its) for part in self._parts if (its := [job for job in jobs if self._running[job] is part]))
