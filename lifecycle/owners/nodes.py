"""The owner of node resources: it reads with the probe, in one round trip, and writes with Ansible."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from lifecycle.kinds.registry import KINDS, ansible_folders_of, task_files_of
from lifecycle.owners import revert_timer
from lifecycle.owners.ansible import run_playbook
from lifecycle.owners.config_checks import ConfigChecks
from lifecycle.owners.elsewhere import Split
from lifecycle.owners.leftovers import await_quiet
from lifecycle.owners.managed import with_declared_dependents, with_managed
from lifecycle.owners.probing import NodeProbe
from lifecycle.owners.trial_boot import reboot_for
from lifecycle.sdk import answers
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import (
    REBOOTS,
    Address,
    Document,
    Fields,
    Listing,
    Observation,
    Resource,
    Snapshot,
    Work,
    without_triggers,
)
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.kind import Kind
from lifecycle.sdk.owner import Outcome, Outcomes, Owner

_REVERT_SECONDS = 15
_TIMED_AT_ONCE = 64
_TimerStep = Callable[[Collection[str]], revert_timer.Errors]


class NodeOwner(Owner):
    def __init__(self, env: Environment, stage: str) -> None:
        self._env = env
        self._stage = stage
        self._probe = NodeProbe(env)
        self._configs = ConfigChecks(env)
        self._timers = revert_timer.RevertTimers(env)
        self._waited_for: set[str] = set()
        """Nodes that have had their time to come back from a reboot."""

    def memories(self) -> tuple[dict[str, Any], ...]:
        return self._timers.tokens, self._configs.managed

    def observe(self, work: Work) -> dict[str, Observation]:
        split = Split.of(work)
        own = self._configs.observe(split.own, self._probe.observe)
        return split.observations(own, self._probe.observe(split.for_hosts()) if split.kept else {})

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        split = Split.of(work)
        own = self._configs.add_to(self._probe.snapshot(with_declared_dependents(self._env, split.own)), split.own)
        if not split.kept:
            return own
        hosts, held = self._probe.snapshot(kept := split.for_hosts()), self._env.held_targets()
        for host, document in kept.items():
            if host in held:
                hosts[host].refused.update(dict.fromkeys(document, held[host]))
        return split.snapshots(own, hosts)

    def list_all(self, work: Work) -> dict[str, Listing]:
        return self._probe.list_all(work)

    def implied_fields(self, changes: Document, before: Document) -> dict[Address, Fields]:
        return {at: it for kind in KINDS.values() for at, it in kind.implied_fields(changes, before).items()}

    def when_dropped(self, address: Address, original: Resource, declared: Fields | None) -> Resource:
        return KINDS[address[0]].when_dropped(original, declared)

    def may_lock_out(self, changes: Document) -> bool:
        return revert_timer.may_lock_out(changes) or any(
            name in self._logins
            for kind in KINDS.values()
            if kind.keys_are_accounts
            for name in kind.resources_in(changes)
        )

    @cached_property
    def _logins(self) -> set[str]:
        """Those of today: a rollback may reach an account that has become our login since its run."""
        endpoints = self._env.connections.ssh.endpoints
        return {"root", *(endpoints.of(name).user for name in self._env.site.nodes)}

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        """A revert timer stays armed, and is prolonged, until `confirm`."""
        work = _deleting_data(work) if consent.force_delete else work
        return self._apply_in_groups(work, self._timers.keep_waiting)

    def confirm(self, work: Work) -> Outcomes:
        errors = self._timers.confirm([target for target in work if target in self._timers.tokens])
        return {target: Outcome(error=errors.get(target)) for target in work}

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        snapshots = _deleting_data(snapshots) if consent.force_delete else snapshots
        return self._apply_in_groups(snapshots, self._timers.confirm)

    def _apply_in_groups(self, work: Work, once_made: _TimerStep) -> Outcomes:
        # A node's timer runs until the slowest node of its Ansible run is done, so such runs are kept small.
        size = _TIMED_AT_ONCE if any(map(self.may_lock_out, work.values())) else max(1, len(work))
        targets, outcomes = list(work), {}
        for start in range(0, len(targets), size):
            outcomes.update(self._apply({target: work[target] for target in targets[start : start + size]}, once_made))
        return outcomes

    def apply_twice(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        # A second run proves more after a reboot, and must not eat into a revert timer's time.
        if any(self.may_lock_out(each) or _reboots(each) for each in work.values()):
            return self.apply(work, consent)
        return self.converge(_deleting_data(work) if consent.force_delete else work, check=False, twice=True)

    def _apply(self, work: Work, once_made: _TimerStep) -> Outcomes:
        # The second run of a proof is made under the timer of the first.
        unarmed = {target: document for target, document in work.items() if target not in self._timers.tokens}
        risky = {target: document for target, document in unarmed.items() if self.may_lock_out(document)}
        errors = self._timers.arm(risky)
        outcomes = answers.outcomes(
            lambda ready: self.converge(ready, check=False), {t: each for t, each in work.items() if t not in errors}
        )
        errors |= {target: each.error for target, each in outcomes.items() if each.error}
        rebooting = [target for target, document in work.items() if _reboots(document) and target not in errors]
        errors |= (silent := reboot_for(self._env, self._stage, work, rebooting))
        self._waited_for.update(silent)
        errors |= once_made([target for target in risky if target not in errors])
        self._timers.abandon(errors)
        return {target: replace(outcomes.get(target, Outcome()), error=errors.get(target)) for target in work}

    def recover(self, interrupted: Work) -> Outcomes:
        """A node may be silent because it reboots, or because it waits for its timer to let us in again."""
        # Where this command's change still lets us in, the restore undoes it, which also minds holds and packages.
        self._timers.confirm([target for target in interrupted if target in self._timers.tokens])
        policy, patience = self._env.site.rollout, {}
        for target, document in interrupted.items():
            reboots, is_timed = _reboots(document), self.may_lock_out(document)
            patience[target] = policy.reboot_within * (reboots and (is_timed or target not in self._waited_for))
            patience[target] += (policy.revert_within + _REVERT_SECONDS) * is_timed
        errors = {name: why for name, why in await_quiet(self._env, self._stage, patience).items() if why}
        errors |= self._timers.revert_now([target for target in interrupted if target not in errors])
        return {target: Outcome(error=errors.get(target)) for target in interrupted}

    def before_repeating(self, work: Work) -> Outcomes:
        self._timers.abandon(work)
        return self.recover(work)

    def dry_run(self, work: Work) -> Outcomes:
        return self.converge(work, check=True)

    def converge(self, work: Work, *, check: bool, twice: bool = False) -> Outcomes:
        """All writing goes through here."""
        work = with_managed(self._env, work)
        split = Split.of(work)
        own = self._run({t: each for t, each in split.own.items() if each or not work[t]}, check, twice)
        kept = self._env.call_in_zones(
            _run_on_keepers,
            split.for_hosts(without=own),
            self._stage,
            check,
            twice,
            lost=lambda why: Outcome(error=why),
        )
        return split.outcomes(own, kept)

    def _run(self, work: Work, check: bool, twice: bool) -> Outcomes:
        if not work:
            return {}
        first = {target: _variables(document) for target, document in work.items()}
        second = {target: _variables(without_triggers(document)) for target, document in work.items() if twice}
        hosts = {
            target: variables
            | {"lifecycle_second_variables": {k: v for k, v in second.get(target, {}).items() if v != variables[k]}}
            for target, variables in first.items()
        }
        return run_playbook(
            self._env,
            self._stage,
            "converge.yaml",
            hosts,
            shared={"lifecycle_phases": _phases(first.values()), "lifecycle_second_phases": _phases(second.values())},
            modules=ansible_folders_of(KINDS.values(), "library"),
            module_utils=ansible_folders_of(KINDS.values(), "module_utils"),
            check=check,
            twice=twice,
            few_tasks=all(kind.is_one_task for kind in _in_use(first.values())),
        )


def _run_on_keepers(env: Environment, work: Work, stage: str, check: bool, twice: bool) -> Outcomes:
    return NodeOwner(env, stage)._run(work, check, twice)


def _deleting_data(work: Work) -> Work:
    return {
        target: {address: KINDS[address[0]].with_data_deletion(resource) for address, resource in document.items()}
        for target, document in work.items()
    }


def _variables(document: Document) -> dict[str, Any]:
    return {f"lifecycle_{name}": kind.variables(document) for name, kind in KINDS.items()}


def _in_use(hosts: Collection[Mapping[str, Any]]) -> list[Kind]:
    return [kind for name, kind in KINDS.items() if any(each[f"lifecycle_{name}"] for each in hosts)]


def _phases(hosts: Collection[Mapping[str, Any]]) -> list[str]:
    return task_files_of(_in_use(hosts))


def _reboots(document: Document) -> bool:
    return any(REBOOTS in resource.triggers for resource in document.values())
