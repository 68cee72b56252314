"""The owner of a site's own stage. The program is opaque, so the state records which one last ran on each target."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from lifecycle.errors import LifecycleError, TargetError
from lifecycle.names import brief
from lifecycle.own_stages.document import PROGRAM, SOURCE, address_of
from lifecycle.own_stages.model import EARLIER, NONE, RESTORE, OwnStageFile
from lifecycle.own_stages.owned import OwnedResources, OwnedState
from lifecycle.own_stages.tool import Program, Tool, ToolResult
from lifecycle.owners.leftovers import await_quiet
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import Fields, Resource, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.site.diagnostics import SiteError

if TYPE_CHECKING:
    from lifecycle.own_stages.pulumi_program import PulumiProgram

_NEVER, _UNFINISHED, _WAY_BACK = "never applied", "not applied to its end", "way_back"
_NOT_WATCHED = "drift cannot be seen, since its manifest has neither `drift: check_mode` nor `drift: owns`"


class _LastRun(BaseModel):
    """The note that is stored for a target: which program last ran there, and what it left."""

    source: str
    incarnation: str | None = None
    """The installation that it ran on. A note without this field holds for any."""
    owned: dict[str, str] = {}
    """A digest of each resource that the stage owns, as it was afterwards."""

    @classmethod
    def of(cls, resource: Resource, state: OwnedState) -> "_LastRun":
        return cls(source=(resource.fields or {})[SOURCE], incarnation=state.incarnation, owned=state.digests)

    def holds_for(self, state: OwnedState) -> bool:
        return "incarnation" not in self.model_fields_set or self.incarnation == state.incarnation

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


class OwnStageOwner(Owner):
    def __init__(self, env: Environment, stage: str) -> None:
        self._env, self._stage, self._address = env, stage, address_of(stage)
        if stage not in env.site.configs:  # Only for a run that stored no settings.
            raise SiteError(env.site.file_errors[stage])
        self._config: OwnStageFile = env.site.configs[stage]
        self._topic, self._owned = f"own stage {stage}", OwnedResources(env, stage)
        self._unconfirmed: dict[str, Any] = {}
        """Notes, as JSON, that count only for this command until the change has passed its proof and gates."""

    @cached_property
    def _tool(self) -> Tool:
        # Each tool's library is slow to import, so only the one in use is.
        if self._config.playbook:
            from lifecycle.own_stages.playbook import Playbook

            return Playbook(self._env, self._stage)
        if self._config.nornir:
            from lifecycle.own_stages.nornir_task import NornirTask

            return NornirTask(self._env, self._stage)
        return self._pulumi

    @cached_property
    def _pulumi(self) -> "PulumiProgram":
        from lifecycle.own_stages.pulumi_program import PulumiProgram

        return PulumiProgram(self._env, self._stage)

    def target_caches(self) -> tuple[dict[str, Any], ...]:
        return (self._unconfirmed,)

    def observe(self, work: Work) -> dict[str, Observation]:
        wanted, states = self._resources(work), self._owned.read(work)
        seen = {target: state for target, state in states.items() if isinstance(state, OwnedState)}
        notes = self._notes(seen)
        # Check mode runs the site's present files, so it says nothing about an earlier version of the resource.
        current = {name: wanted[name] for name in seen if self._is_declared(name, wanted[name])}
        checks = self._run(current, check=True) if self._config.has_check_mode else {}
        observations = {target: Observation(error=str(state)) for target, state in states.items() if target not in seen}
        renewed = {}
        for target, state in seen.items():
            resource, note, ran = wanted[target], notes.get(target), checks.get(target)
            if (
                ran == ToolResult()
                and target not in self._unconfirmed
                and note != (proved := _LastRun.of(resource, state))
            ):
                note, renewed[target] = proved, proved.to_json()
            observations[target] = self._observation(resource, state, note, ran)
        self._env.set_notes(self._topic, renewed)
        return observations

    def _observation(
        self, wanted: Resource, state: OwnedState, note: _LastRun | None, ran: ToolResult | None
    ) -> Observation:
        if ran and ran.is_unreached:
            return Observation(error=ran.failure)
        source, is_way_back = note.source if note else _NEVER, _WAY_BACK in wanted.payload
        if self._stage in self._env.site.observe_only and wanted.fields:
            source = wanted.fields[SOURCE]
        last_owned = note.owned if note else {}
        before = wanted.payload["owned"] if is_way_back else last_owned
        differing = {name: digest for name, digest in state.digests.items() if before.get(name, digest) != digest}
        # The digest lets a rollback tell what the program left from a later edit.
        edits = {
            name: f"not as it was before (now {digest[:8]})" if is_way_back else "changed since the stage last ran"
            for name, digest in differing.items()
        }
        tasks = {f"task {name}": "would change" for name in (ran.changed if ran else ())}
        fields: Fields = {SOURCE: source} | ({} if ran == ToolResult() else edits) | tasks
        is_new = wanted.fields is not None and source != wanted.fields[SOURCE]
        foreseen = fields if is_way_back else [SOURCE, *tasks] if is_new else []
        # What the program itself changed, even in an interrupted run, is not a manual edit.
        is_ours = differing.items() <= last_owned.items() if is_way_back else is_new
        return Observation(
            {self._address: fields},
            incarnation=state.incarnation,
            unchecked=None if is_way_back else self._why_unchecked(ran),
            foreseen=frozenset((self._address, name) for name in foreseen),
            damaged=frozenset([self._address] if is_ours else ()),
        )

    def _why_unchecked(self, ran: ToolResult | None) -> str | None:
        if ran is None:
            return None if self._config.drift == "owns" else _NOT_WATCHED
        reasons = [f"cannot be checked: {brief(ran.unchecked, 5)}"] if ran.unchecked else []
        if ran.failure:
            reasons.append(f"the check stopped at {ran.failure}")
        return "; ".join(reasons) or None

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        wanted, states = (
            self._resources(work),
            self._owned.read(work, with_content=self._config.rollback_method == RESTORE),
        )
        notes = self._notes({target: state for target, state in states.items() if isinstance(state, OwnedState)})
        earlier = self._last_applied(work)
        return {
            target: Snapshot(error=str(state))
            if isinstance(state, TargetError)
            else self._snapshot(wanted[target], state, notes.get(target), earlier.get(target))
            for target, state in states.items()
        }

    def _snapshot(
        self, wanted: Resource, state: OwnedState, note: _LastRun | None, earlier: Program | None
    ) -> Snapshot:
        config, why = self._config, None
        payload: dict[str, Any] = {
            _WAY_BACK: config.rollback_method,
            "note": note and note.to_json(),
            "owned": state.digests,
        }
        if config.rollback_method == NONE:
            why = "its manifest declares none"
        elif config.rollback_method == RESTORE:
            payload["saved"], why = self._owned.save(state)
        elif config.rollback_method == EARLIER:
            payload[PROGRAM] = earlier or wanted.payload[PROGRAM] | {"is_emptied": True}
            try:
                if not earlier and self._pulumi.resources_in_stack(payload[PROGRAM]):
                    why = "the stack has resources from a program that this site did not apply"
            except LifecycleError as error:
                return Snapshot(error=str(error))
        elif _WAY_BACK in wanted.payload:
            why = f"nothing undoes {config.rollback_method}"
        else:
            program = wanted.payload[PROGRAM]
            variables = program["vars"] | {"lifecycle_earlier": earlier and earlier["vars"]}
            payload[PROGRAM] = program | {"entry": config.rollback_method, "vars": variables}
        resource = Resource({SOURCE: note.source if note else _NEVER}, payload, disruption=wanted.disruption)
        return Snapshot({self._address: resource}, irreversible={self._address: why} if why else {})

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        # A plan does not show the data of what the stage owns, so only a rollback may delete that.
        return self._converge(work, NO_CONSENT)

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._converge(snapshots, consent)

    def _converge(self, work: Work, consent: Consent) -> Outcomes:
        """Runs each target's program, or restores what its snapshot has saved, and records the result.

        An apply has snapshots too, for a target that was dropped from the stage.
        """
        wanted = self._resources(work)
        self._mark_unfinished(work)
        saved = {
            target: resource.payload["saved"] for target, resource in wanted.items() if "saved" in resource.payload
        }
        errors = self._owned.restore(saved, consent) if saved else {}
        programs = {target: resource for target, resource in wanted.items() if PROGRAM in resource.payload}
        runs = self._run(programs, check=False, consent=consent)
        errors |= {target: result.failure for target, result in runs.items() if result.failure}
        # A task whose connection was lost may still be running, and what is read next must be what it has left.
        self.recover({target: work[target] for target, result in runs.items() if result.failure})
        earlier = {
            name: resource
            for name, resource in wanted.items()
            if resource.payload.get(_WAY_BACK) == EARLIER and name not in errors
        }
        for target, ran in self._run(earlier, check=True).items():
            if ran != ToolResult():
                errors[target] = ran.failure or f"the earlier program would still {brief(ran.changed)}"
        done = [target for target in work if target not in errors]
        rolled_back = {target: wanted[target].payload["note"] for target in done if _WAY_BACK in wanted[target].payload}
        self._env.set_notes(self._topic, rolled_back)
        for target, state in self._owned.read([name for name in done if name not in rolled_back]).items():
            if isinstance(state, TargetError):
                errors[target] = f"cannot be read back: {state}"
            else:
                self._unconfirmed[target] = _LastRun.of(wanted[target], state).to_json()
        return {name: Outcome(tuple(runs[name].changed if name in runs else ()), errors.get(name)) for name in work}

    def confirm(self, work: Work) -> Outcomes:
        notes = {target: self._unconfirmed.pop(target) for target in work if target in self._unconfirmed}
        self._env.set_notes(self._topic, notes)
        return dict.fromkeys(work, Outcome())

    def dry_run(self, work: Work) -> Outcomes:
        if not self._config.has_check_mode:
            return dict.fromkeys(work, Outcome(error="without `drift: check_mode`, only an apply can prove it"))
        runs = self._run(self._resources(work), check=True)
        return {target: Outcome(tuple(result.changed), self._why_unchecked(result)) for target, result in runs.items()}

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
        if _WAY_BACK in resource.payload or self._env.despite_file_errors:
            return False
        declared = self._env.desired[self._stage].get(target, {}).get(self._address)
        return bool(declared and declared.fields == resource.fields)

    def _run(
        self, resources: Mapping[str, Resource], *, check: bool, consent: Consent = NO_CONSENT
    ) -> dict[str, ToolResult]:
        """Runs each distinct program once, on all the targets that have it."""
        programs: list[tuple[Program, list[str]]] = []
        for target, resource in resources.items():
            program = resource.payload[PROGRAM]
            if (targets := next((names for known, names in programs if known == program), None)) is None:
                programs.append((program, targets := []))
            targets.append(target)
        # A program may take a secret apart. In a rollback, it may also have one that the site does not refer to.
        for secret in {secret for program, _ in programs for secret in program["secrets"].values()}:
            self._env.references.add_secret(secret)
        redact = self._env.references.redact
        run = partial(self._tool.run, check=True) if check else partial(self._tool.change, consent=consent)
        return {
            target: replace(ran, changed=list(map(redact, ran.changed)))
            for program, targets in programs
            for target, ran in run(program, targets).items()
        }

    def _notes(self, states: Mapping[str, OwnedState]) -> dict[str, _LastRun]:
        """Returns the targets' notes, except those that are about an earlier installation."""
        stored = self._env.notes(self._topic, states) | self._unconfirmed
        notes = {target: _LastRun.model_validate(stored[target]) for target in states if stored.get(target)}
        return {target: note for target, note in notes.items() if note.holds_for(states[target])}

    def _mark_unfinished(self, targets: Collection[str]) -> None:
        for target in targets:
            self._unconfirmed.pop(target, None)
        self._env.set_notes(self._topic, dict.fromkeys(targets, _LastRun(source=_UNFINISHED).to_json()))

    def _last_applied(self, targets: Collection[str]) -> dict[str, Program]:
        return {
            target: self._env.stored_resource(entry.applied).payload[PROGRAM]
            for target, baseline in self._env.baselines(self._stage, targets).items()
            if (entry := baseline.entries.get(self._address)) and entry.applied
        }
