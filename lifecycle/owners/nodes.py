"""The owner of node resources: it reads with the probe, in one round trip, and writes with Ansible."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from lifecycle.errors import LifecycleError
from lifecycle.kinds.registry import KINDS
from lifecycle.owners import revert_timer
from lifecycle.owners.ansible_session import Sessions
from lifecycle.owners.config_checks import ConfigChecks
from lifecycle.owners.delegation import DelegatedWork
from lifecycle.owners.leftovers import await_quiet
from lifecycle.owners.managed import with_declared_dependents, with_managed
from lifecycle.owners.play import run_play
from lifecycle.owners.probing import NodeProbe
from lifecycle.owners.tasks import tasks_for
from lifecycle.owners.trial_boot import reboot_for
from lifecycle.sdk import answers
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import REBOOTS, Address, Document, Fields, Resource, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Listing, Observation, Survey
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.sdk.snapshot import Snapshot

_REVERT_SECONDS = 15
_TIMED_AT_ONCE = 64
_TimerStep = Callable[[Collection[str]], revert_timer.Errors]


class NodeOwner(Owner):
    def __init__(self, env: Environment, stage: str) -> None:
        self._env = env
        self._stage = stage
        self._probe = NodeProbe(env)
        self._configs = ConfigChecks()
        self._timers = revert_timer.RevertTimers(env)
        self._waited_for: set[str] = set()
        """The nodes whose reboot has timed out, and that `recover` does not wait for again."""

    def target_caches(self) -> tuple[dict[str, Any], ...]:
        return self._timers.tokens, self._configs.managed

    def observe(self, work: Work) -> dict[str, Observation]:
        return self.survey([work], {}).observations[0]

    def survey(self, works: Sequence[Work], to_list: Work) -> Survey:
        """All observations go through here."""
        splits = [DelegatedWork.of(work) for work in works]
        asked = [self._configs.with_question(split.own) for split in splits]
        found, observations = self._probe.survey(asked, to_list), []
        for split, work, own in zip(splits, asked, found.observations, strict=True):
            self._configs.take_answers(work, own)
            hosts = self._probe.observe(split.for_hosts()) if split.delegated else {}
            observations.append(split.observations(own, hosts))
        return Survey(observations, found.listings)

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        split = DelegatedWork.of(work)
        own = self._probe.snapshot(with_declared_dependents(self._env, split.own))
        own = self._configs.add_to(self._env.connections.ssh, own, split.own)
        if not split.delegated:
            return own
        hosts, held = self._probe.snapshot(delegated := split.for_hosts()), self._env.held_targets()
        for host, document in delegated.items():
            if host in held:
                hosts[host].refused.update(dict.fromkeys(document, held[host]))
        return split.snapshots(own, hosts)

    def list_all(self, work: Work) -> dict[str, Listing]:
        return self._probe.list_all(work)

    def implied_fields(self, changes: Document, before: Document) -> dict[Address, Fields]:
        return {
            address: fields
            for kind in KINDS.values()
            for address, fields in kind.implied_fields(changes, before).items()
        }

    def when_dropped(self, address: Address, original: Resource, declared: Fields | None) -> Resource:
        return KINDS[address[0]].when_dropped(original, declared)

    def may_lock_out(self, changes: Document) -> bool:
        return revert_timer.may_lock_out(changes) or any(
            name in self._logins for name in revert_timer.accounts_in(changes)
        )

    @cached_property
    def _logins(self) -> set[str]:
        """The accounts that we log in as now. A rollback may reach one that has become our login since its run."""
        endpoints = self._env.connections.ssh.endpoints
        return {"root", *(endpoints.of(name).user for name in self._env.site.nodes)}

    def warm_up(self) -> None:
        # If Ansible cannot be started, the first change says why.
        with contextlib.suppress(LifecycleError, OSError), Sessions.of(self._env).borrowed(self._env):
            pass

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        """Makes the changes. A revert timer stays armed, and is prolonged, until `confirm`."""
        work = _deleting_data(work) if consent.force_delete else work
        return self._apply_in_groups(work, self._timers.keep_waiting)

    def confirm(self, work: Work) -> Outcomes:
        errors = self._timers.confirm([target for target in work if target in self._timers.tokens])
        return {target: Outcome(error=errors.get(target)) for target in work}

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        snapshots = _deleting_data(snapshots) if consent.force_delete else snapshots
        return self._apply_in_groups(snapshots, self._timers.confirm)

    def _apply_in_groups(self, work: Work, after_change: _TimerStep) -> Outcomes:
        # A node's timer runs until the slowest node of its Ansible run is done, so such runs are kept small.
        size = _TIMED_AT_ONCE if any(map(self.may_lock_out, work.values())) else max(1, len(work))
        targets, outcomes = list(work), {}
        for start in range(0, len(targets), size):
            outcomes.update(
                self._apply({target: work[target] for target in targets[start : start + size]}, after_change)
            )
        return outcomes

    def _apply(self, work: Work, after_change: _TimerStep) -> Outcomes:
        # The second run of a proof is made under the timer of the first.
        unarmed = {target: document for target, document in work.items() if target not in self._timers.tokens}
        risky = {target: document for target, document in unarmed.items() if self.may_lock_out(document)}
        errors = self._timers.arm(risky)
        outcomes = answers.outcomes(
            lambda ready: self.converge(ready, check=False),
            {target: document for target, document in work.items() if target not in errors},
        )
        errors |= {target: outcome.error for target, outcome in outcomes.items() if outcome.error}
        rebooting = [target for target, document in work.items() if _reboots(document) and target not in errors]
        reboot_errors = reboot_for(self._env, self._stage, work, rebooting)
        errors |= reboot_errors
        self._waited_for.update(reboot_errors)
        errors |= after_change([target for target in risky if target not in errors])
        self._timers.abandon(errors)
        return {target: replace(outcomes.get(target, Outcome()), error=errors.get(target)) for target in work}

    def recover(self, interrupted: Work) -> Outcomes:
        """Waits for nodes that may be rebooting or waiting for their revert timer, and undoes unconfirmed changes."""
        # If this command's change still lets us in, it is left to `restore`, which also handles holds and packages.
        self._timers.confirm([target for target in interrupted if target in self._timers.tokens])
        policy, timeouts = self._env.site.rollout, {}
        for target, document in interrupted.items():
            reboots, is_timed = _reboots(document), self.may_lock_out(document)
            waits_for_reboot = reboots and (is_timed or target not in self._waited_for)
            timeouts[target] = policy.reboot_within if waits_for_reboot else 0
            if is_timed:
                timeouts[target] += policy.revert_within + _REVERT_SECONDS
        timed: set[str] = set()
        waited = await_quiet(self._env, self._stage, timeouts, with_revert_timer=timed)
        errors = {name: why for name, why in waited.items() if why}
        errors |= self._timers.revert_now([target for target in interrupted if target in timed])
        return {target: Outcome(error=errors.get(target)) for target in interrupted}

    def before_repeating(self, work: Work) -> Outcomes:
        self._timers.abandon(work)
        return self.recover(work)

    def dry_run(self, work: Work) -> Outcomes:
        return self.converge(work, check=True)

    def converge(self, work: Work, *, check: bool) -> Outcomes:
        """Runs Ansible on the nodes and on the hosts that they delegate to. All writes go through here."""
        work = with_managed(self._env, work)
        split = DelegatedWork.of(work)
        here = {target: document for target, document in split.own.items() if document or not work[target]}
        own = _run_tasks(self._env, here, self._stage, check)
        delegated = self._env.call_in_zones(
            _run_tasks,
            split.for_hosts(without=own),
            self._stage,
            check,
            lost=lambda why: Outcome(error=why),
        )
        return split.outcomes(own, delegated)


def _run_tasks(env: Environment, work: Work, stage: str, check: bool) -> Outcomes:
    """Runs the tasks of the kinds that have work."""
    return run_play(env, stage, *tasks_for(work), check=check)


def _deleting_data(work: Work) -> Work:
    return {
        target: {address: KINDS[address[0]].with_data_deletion(resource) for address, resource in document.items()}
        for target, document in work.items()
    }


def _reboots(document: Document) -> bool:
    return any(REBOOTS in resource.triggers for resource in document.values())
