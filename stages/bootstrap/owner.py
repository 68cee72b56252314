"""The owner of the stage's resources: the ordinary owner of node resources, with each scheduler's hooks."""

from collections.abc import Sequence
from functools import partial

from lifecycle.owners.nodes import NodeOwner
from lifecycle.schedulers.bootstrapping import BOOTSTRAP, BootstrapHooks, Converge
from lifecycle.schedulers.kubernetes.bootstrap.hooks import KubernetesHooks
from lifecycle.schedulers.slurm.bootstrap.hooks import SlurmHooks
from lifecycle.sdk.document import Address, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Survey
from lifecycle.sdk.owner import Outcomes
from lifecycle.sdk.snapshot import Snapshot


class BootstrapOwner(NodeOwner):
    def __init__(self, env: Environment) -> None:
        super().__init__(env, BOOTSTRAP)
        self._hooks: tuple[BootstrapHooks, ...] = (SlurmHooks(env), KubernetesHooks(env))

    def survey(self, works: Sequence[Work], to_list: Work) -> Survey:
        found = super().survey(works, to_list)
        for work, observations in zip(works, found.observations, strict=True):
            for hooks in self._hooks if work else ():
                hooks.amend_observations(work, observations)
        return found

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        snapshots = super().snapshot(work)
        for hooks in self._hooks:
            hooks.amend_snapshots(work, snapshots)
        return snapshots

    def removes_in_use(self, work: Work) -> dict[str, dict[Address, str]]:
        losses: dict[str, dict[Address, str]] = {}
        for hooks in self._hooks:
            for target, by_address in hooks.removes_in_use(work).items():
                losses.setdefault(target, {}).update(by_address)
        return losses

    def ordered_batches(self, work: Work) -> list[Work]:
        turns = [work]
        for hooks in self._hooks:
            turns = [part for turn in turns for part in hooks.ordered_batches(turn)]
        return turns

    def converge(self, work: Work, *, check: bool) -> Outcomes:
        write: Converge = partial(super().converge, check=check)
        for hooks in self._hooks:
            write = partial(hooks.converge, write=write, check=check)
        outcomes: Outcomes = {}
        for turn in [work] if check else self.ordered_batches(work):
            outcomes |= write(turn)
        return outcomes
