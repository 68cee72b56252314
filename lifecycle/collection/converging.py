"""Brings one host's resources to what a task declares: reads, refuses, writes and reads back."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from lifecycle.access.caller import Caller
from lifecycle.collection.declared import Options
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.errors import TargetError
from lifecycle.kinds.dependent_files import with_dependent_files
from lifecycle.kinds.registry import KINDS, task_files_of
from lifecycle.owners.config_checks import ConfigChecks
from lifecycle.owners.file_contents import FileContents
from lifecycle.owners.managed import keeping, managed_in
from lifecycle.owners.probing import read_observation, read_snapshots
from lifecycle.owners.revert_timer import accounts_in, may_lock_out
from lifecycle.owners.tasks import Batch, tasks_for
from lifecycle.sdk.answers import why_unknown
from lifecycle.sdk.diff import compare, remaining
from lifecycle.sdk.document import Address, Disruption, Document
from lifecycle.sdk.observation import Observation

_STAGE = "task"


class Convergence:
    """Its methods raise TargetError."""

    def __init__(self, caller: Caller, host: str, wanted: Document) -> None:
        self._caller, self._host, self._wanted = caller, host, wanted
        self._configs = ConfigChecks()
        self.notes: list[str] = []
        """What the writers have said, also if one has failed."""

    def plan(self) -> TargetResult:
        """Returns what differs, and what the kinds say about changing it. It only reads."""
        observation = self._observe()
        if why := why_unknown(observation):
            raise TargetError(f"cannot be read: {why}")
        differences = compare(self._wanted, observation)
        status = Status.DIFFERS if differences else Status.IN_SYNC
        plan = TargetResult(_STAGE, self._host, status, self._wanted, differences=differences, observation=observation)
        if differences:
            asked = keeping(with_dependent_files(plan.changes, [self._wanted]), managed_in(self._wanted))
            snapshots = read_snapshots(self._caller, {self._host: asked}, FileContents())
            plan.snapshot = self._configs.add_to(self._caller, snapshots, {self._host: plan.changes})[self._host]
        if plan.snapshot.error:
            raise TargetError(f"cannot be read: {plan.snapshot.error}")
        return plan

    def apply(self, plan: TargetResult) -> None:
        """Makes the changes of a plan that has no `refusals`, and proves by reading that they are made."""
        before = plan.snapshot.resources
        # With `last_observed`, a writer does not overwrite what somebody has changed since the plan.
        changes = {
            address: replace(resource, last_observed=before[address].fields or {})
            for address, resource in plan.snapshot.with_instructions(plan.changes).items()
        }
        tasks, _ = tasks_for({self._host: keeping(changes, managed_in(self._wanted))})
        batches = [task for task in tasks if isinstance(task, Batch)]
        remembered: dict[str, Any] = {}
        for done, batch in enumerate(batches, 1):
            request = batch.request(self._host, remembered, check=False)
            reply = self._caller.ask_each(batch.program, {self._host: request}, batch.writer.timeout)[self._host]
            reply = {"error": str(reply), "notes": []} if isinstance(reply, TargetError) else reply
            self.notes += reply["notes"]
            if "error" in reply:
                left = ", ".join(later.writer.title.lower() for later in batches[done:])
                raise TargetError(f"{batch.writer.title.lower()}: {reply['error']}" + (left and f"; not run: {left}"))
            remembered = reply["remembered"]
        if why := remaining(self._wanted, self._observe(), "still differs after the change"):
            raise TargetError(why)

    def _observe(self) -> Observation:
        asked = self._configs.with_question({self._host: self._wanted})
        observation = read_observation(self._caller, self._host, asked[self._host])
        self._configs.take_answers(asked, {self._host: observation})
        return observation


def refusals(plan: TargetResult, options: Options, logins: Collection[str]) -> Iterator[tuple[Address, str]]:
    """Yields the changes that must not be made, each with the reason. `logins` are the users that Ansible needs."""
    disruptions = plan.disruptions
    for address, resource in plan.changes.items():
        if why := plan.snapshot.refused.get(address):
            yield address, why
        if (why := plan.snapshot.irreversible.get(address)) and not options.allow_irreversible:
            yield address, f"it has no way back: {why}; to go ahead, set `allow_irreversible: true`"
        if task_files_of(KINDS[address[0]]):
            instead = "ansible.builtin.group" if address[0] == "groups" else "its own tasks"
            yield address, f"this kind is written by Ansible's tasks; change it with {instead} before this task"
        if disruptions[address] is Disruption.REBOOT:
            yield address, "it needs a reboot, which only `lifecycle apply` makes"
        elif disruptions[address] is Disruption.DRAIN and not options.skip_drain:
            yield address, "it disturbs running jobs, and nothing is drained here; to go ahead, set `skip_drain: true`"
        change = {address: resource}
        if not options.skip_revert_timer and (may_lock_out(change) or set(accounts_in(change)).intersection(logins)):
            yield address, "it could lock you out, with no revert timer; to go ahead, set `skip_revert_timer: true`"
