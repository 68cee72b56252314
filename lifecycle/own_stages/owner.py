"""The owner of a site's own stage. Its program is opaque, so a note on each target says which one last ran there."""

import pkgutil
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from lifecycle.errors import LifecycleError, TargetError
from lifecycle.names import brief
from lifecycle.own_stages.document import PROGRAM, SOURCE, address_of
from lifecycle.own_stages.model import EARLIER, NONE, RESTORE, OwnStageFile
from lifecycle.own_stages.owned import Owned, Sight
from lifecycle.own_stages.tool import Program, Ran
from lifecycle.owners.leftovers import await_quiet
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import Fields, Observation, Resource, Snapshot, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.site.diagnostics import SiteError

Note = dict[str, Any]
"""The `source` that ran, the `incarnation` that it ran on, and the digests of what it `owned` afterwards."""
_NEVER, _UNFINISHED, _WAY_BACK = "never applied", "not applied to its end", "way_back"
_TOOLS = {"playbook": "playbook:Playbook", "nornir": "nornir_task:NornirTask", "pulumi": "pulumi_program:PulumiProgram"}
_NOT_WATCHED = "drift cannot be seen, as its manifest has neither `drift: check_mode` nor `drift: owns`"


class OwnOwner(Owner):
    def __init__(self, env: Environment, stage: str) -> None:
        self._env, self._stage, self._address = env, stage, address_of(stage)
        if stage not in env.site.configs:  # Only for a run that stored no settings.
            raise SiteError(env.site.file_errors[stage])
        self._config: OwnStageFile = env.site.configs[stage]
        self._topic, self._owned = f"own stage {stage}", Owned(env, stage)
        self._unconfirmed: dict[str, Note] = {}
        """Until it has passed the proof and the gates, a run counts only for this command."""

    @cached_property
    def _tool(self) -> Any:
        return pkgutil.resolve_name(f"lifecycle.own_stages.{_TOOLS[self._config.tool]}")(self._env, self._stage)

    def memories(self) -> tuple[dict[str, Any], ...]:
        return (self._unconfirmed,)

    def observe(self, work: Work) -> dict[str, Observation]:
        wanted, sights = self._resources(work), self._owned.look(work)
        seen = {target: each for target, each in sights.items() if isinstance(each, Sight)}
        notes = self._notes(seen)
        # The site's files can be checked only against the resource that they make now.
        current = {name: wanted[name] for name in seen if self._is_declared(name, wanted[name])}
        checks = self._run(current, check=True) if self._config.has_check_mode else {}
        observations = {target: Observation(error=str(each)) for target, each in sights.items() if target not in seen}
        renewed = {}
        for target, sight in seen.items():
            resource, note, ran = wanted[target], notes.get(target), checks.get(target)
            if ran == Ran() and target not in self._unconfirmed and note != (proved := _note(resource, sight)):
                note = renewed[target] = proved
            observations[target] = self._observation(resource, sight, note, ran)
        self._env.set_notes(self._topic, renewed)
        return observations

    def _observation(self, wanted: Resource, sight: Sight, note: Note | None, ran: Ran | None) -> Observation:
        if ran and ran.is_unreached:
            return Observation(error=ran.failure)
        source, is_way_back = note[SOURCE] if note else _NEVER, _WAY_BACK in wanted.payload
        if self._stage in self._env.site.observe_only and wanted.fields:
            source = wanted.fields[SOURCE]
        before = wanted.payload["owned"] if is_way_back else (note or {}).get("owned", {})
        differing = {name: digest for name, digest in sight.digests.items() if before.get(name, digest) != digest}
        # With its digest, a rollback can tell how the program left it from a later edit.
        edits = {
            name: f"not as it was before (now {digest[:8]})" if is_way_back else "changed since the stage last ran"
            for name, digest in differing.items()
        }
        tasks = {f"task {name}": "would change" for name in (ran.changed if ran else ())}
        fields: Fields = {SOURCE: source} | ({} if ran == Ran() else edits) | tasks
        is_new = wanted.fields is not None and source != wanted.fields[SOURCE]
        foreseen = fields if is_way_back else [SOURCE, *tasks] * is_new
        # A program's own marks, and those of one that was cut short, are nobody's hand edit.
        is_ours = differing.items() <= (note or {}).get("owned", {}).items() if is_way_back else is_new
        return Observation(
            {self._address: fields},
            incarnation=sight.incarnation,
            unchecked=None if is_way_back else self._why_unchecked(ran),
            foreseen=frozenset((self._address, name) for name in foreseen),
            damaged=frozenset([self._address] if is_ours else ()),
        )

    def _why_unchecked(self, ran: Ran | None) -> str | None:
        if ran is None:
            return None if self._config.drift == "owns" else _NOT_WATCHED
        reasons = [f"cannot be checked: {brief(ran.unchecked, 5)}"] * bool(ran.unchecked)
        return "; ".join([*reasons, *([f"the check stopped at {ran.failure}"] if ran.failure else ())]) or None

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        wanted, sights = self._resources(work), self._owned.look(work, with_content=self._config.way == RESTORE)
        notes = self._notes({target: each for target, each in sights.items() if isinstance(each, Sight)})
        earlier = self._last_applied(work)
        return {
            target: Snapshot(error=str(sight))
            if isinstance(sight, TargetError)
            else self._snapshot(wanted[target], sight, notes.get(target), earlier.get(target))
            for target, sight in sights.items()
        }

    def _snapshot(self, wanted: Resource, sight: Sight, note: Note | None, earlier: Program | None) -> Snapshot:
        config, why = self._config, None
        payload: dict[str, Any] = {_WAY_BACK: config.way, "note": note, "owned": sight.digests}
        if config.way == NONE:
            why = "its manifest declares none"
        elif config.way == RESTORE:
            payload["saved"], why = self._owned.save(sight)
        elif config.way == EARLIER:
            payload[PROGRAM] = earlier or wanted.payload[PROGRAM] | {"is_emptied": True}
            try:
                if not earlier and self._tool.resources_in_stack(payload[PROGRAM]):
                    why = "the stack has resources from a program that this site did not apply"
            except LifecycleError as error:
                return Snapshot(error=str(error))
        elif _WAY_BACK in wanted.payload:
            why = f"nothing undoes {config.way}"
        else:
            program = wanted.payload[PROGRAM]
            variables = program["vars"] | {"lifecycle_earlier": earlier and earlier["vars"]}
            payload[PROGRAM] = program | {"entry": config.way, "vars": variables}
        resource = Resource({SOURCE: note[SOURCE] if note else _NEVER}, payload, disruption=wanted.disruption)
        return Snapshot({self._address: resource}, irreversible={self._address: why} if why else {})

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        # A plan does not show the data of what the stage owns, so only a rollback may delete that.
        return self.restore(work)

    def restore(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        wanted = self._resources(work)
        self._forget(work)
        saved = {target: each.payload["saved"] for target, each in wanted.items() if "saved" in each.payload}
        errors = self._owned.restore(saved, consent) if saved else {}
        runs = self._run({target: each for target, each in wanted.items() if PROGRAM in each.payload}, check=False)
        errors |= {target: each.failure for target, each in runs.items() if each.failure}
        earlier = {
            name: it for name, it in wanted.items() if it.payload.get(_WAY_BACK) == EARLIER and name not in errors
        }
        for target, ran in self._run(earlier, check=True).items():
            if ran != Ran():
                errors[target] = ran.failure or f"the earlier program would still {brief(ran.changed)}"
        done = [target for target in work if target not in errors]
        gone_back = {target: wanted[target].payload["note"] for target in done if _WAY_BACK in wanted[target].payload}
        self._env.set_notes(self._topic, gone_back)
        for target, sight in self._owned.look([each for each in done if each not in gone_back]).items():
            if isinstance(sight, TargetError):
                errors[target] = f"cannot be read back: {sight}"
            else:
                self._unconfirmed[target] = _note(wanted[target], sight)
        return {name: Outcome(tuple(runs[name].changed if name in runs else ()), errors.get(name)) for name in work}

    def confirm(self, work: Work) -> Outcomes:
        notes = {target: self._unconfirmed.pop(target) for target in work if target in self._unconfirmed}
        self._env.set_notes(self._topic, notes)
        return dict.fromkeys(work, Outcome())

    def dry_run(self, work: Work) -> Outcomes:
        if not self._config.has_check_mode:
            return dict.fromkeys(work, Outcome(error="without `drift: check_mode`, only an apply can prove it"))
        runs = self._run(self._resources(work), check=True)
        return {target: Outcome(tuple(each.changed), self._why_unchecked(each)) for target, each in runs.items()}

    def check_tools(self) -> None:
        if self._config.pulumi:
            from lifecycle.owners.pulumi import install_pulumi

            install_pulumi(self._env)

    def recover(self, interrupted: Work) -> Outcomes:
        has_shell = [name for name in interrupted if name in self._env.site.nodes and not self._config.pulumi]
        errors = await_quiet(self._env, self._stage, dict.fromkeys(has_shell, 0))
        return {target: Outcome(error=errors.get(target)) for target in interrupted}

    def _resources(self, work: Work) -> dict[str, Resource]:
        return {target: document[self._address] for target, document in work.items()}

    def _is_declared(self, target: str, resource: Resource) -> bool:
        if _WAY_BACK in resource.payload or self._env.needs_only_state:
            return False
        declared = self._env.desired[self._stage].get(target, {}).get(self._address)
        return bool(declared and declared.fields == resource.fields)

    def _run(self, resources: Mapping[str, Resource], *, check: bool) -> dict[str, Ran]:
        programs: list[tuple[Program, list[str]]] = []
        for target, resource in resources.items():
            program = resource.payload[PROGRAM]
            if (targets := next((its for each, its in programs if each == program), None)) is None:
                programs.append((program, targets := []))
            targets.append(target)
        redact = self._env.references.redact
        return {
            target: replace(ran, changed=list(map(redact, ran.changed)))
            for program, targets in programs
            for target, ran in self._tool.run(program, targets, check=check).items()
        }

    def _notes(self, sights: Mapping[str, Sight]) -> dict[str, Note]:
        notes = self._env.notes(self._topic, sights) | self._unconfirmed
        return {
            target: note
            for target, sight in sights.items()
            if (note := notes.get(target)) and note.get("incarnation", sight.incarnation) == sight.incarnation
        }

    def _forget(self, targets: Collection[str]) -> None:
        for target in targets:
            self._unconfirmed.pop(target, None)
        self._env.set_notes(self._topic, {target: {SOURCE: _UNFINISHED} for target in targets})

    def _last_applied(self, targets: Collection[str]) -> dict[str, Program]:
        return {
            target: self._env.stored_resource(entry.applied).payload[PROGRAM]
            for target, baseline in self._env.baselines(self._stage, targets).items()
            if (entry := baseline.entries.get(self._address)) and entry.applied
        }


def _note(resource: Resource, sight: Sight) -> Note:
    return {**(resource.fields or {}), "incarnation": sight.incarnation, "owned": sight.digests}
