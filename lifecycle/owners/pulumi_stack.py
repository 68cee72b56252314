"""Makes a stage's journalled changes through the Pulumi engine."""

import contextlib
import functools
import json
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pulumi
from pulumi import automation

from lifecycle.access.relay import relay
from lifecycle.errors import LifecycleError
from lifecycle.owners.pulumi import Change, PulumiSetup, set_up_pulumi, update_topic
from lifecycle.owners.pulumi_automation import (
    LoggedCommand,
    clear_lock,
    clear_pending_operations,
    failure_cause,
    resources_in,
    skip_summaries,
    state_of,
)
from lifecycle.owners.pulumi_provider import Provider, Values, address_in, serving
from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.document import Address, describe
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.properties import Properties

log = logging.getLogger(__name__)

UNTYPED = "lifecycle:index:Resource"
"""The one type in the first release's stacks. Its one property, `spec`, is a state from `Backend.compared` as JSON."""
_LONGEST_VALUE = 400
# Pulumi would write the whole stack twice for each step. Our journal has the steps, and if an update is killed, the
# next one refreshes the stack and adopts what exists.
_SAVE_ONLY_AT_THE_END = {"PULUMI_SKIP_CHECKPOINTS": "true"}


class Digests:
    """Stands in for the values that must not, or cannot, go through Pulumi. They stay in this process."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._values: dict[str, Any] = {}

    def conceal(self, value: Any, is_secret: bool) -> Any:
        is_secret = is_secret or self._env.references.holds_secret(value)
        # Pulumi reads and writes the whole stack, so a chart's CRDs would slow every update down.
        if not is_secret and _survives_pulumi(value) and len(json.dumps(value)) <= _LONGEST_VALUE:
            return value
        digest = f"digest:{self._env.digest(value)[:32]}"
        self._values[digest] = value
        return digest

    def reveal(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.reveal(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.reveal(item) for item in value]
        return self._values.get(value, value) if isinstance(value, str) else value


def _survives_pulumi(value: Any) -> bool:
    """Returns whether the value comes back unchanged. Pulumi drops nulls, and stores numbers as floats."""
    if isinstance(value, dict | list):
        return all(map(_survives_pulumi, value.values() if isinstance(value, dict) else value))
    return value is not None and not (isinstance(value, int) and abs(value) > 2**53)


class JournalProvider(Provider):
    """Accepts only the changes in the run's journal. It answers reads from what the owner has just found."""

    def __init__(self, models: Mapping[str, type[Properties]], changes: Sequence[Change], digests: Digests) -> None:
        super().__init__(models)
        self._digests, self._changes = digests, {change.address: change for change in changes}
        self.wanted = {change.address: self.values_of(change.wanted) for change in changes}
        self.current = {change.address: self.values_of(change.found) for change in changes}
        """The resources as they are. For those that the update is not about, as the stack last saw them."""
        self.changed: list[str] = []

    def values_of(self, properties: Properties | None) -> Values | None:
        return properties.for_pulumi(self._digests.conceal) if properties else None

    def check(self, model: type[Properties], urn: str, inputs: Values) -> Values:
        model.model_validate(inputs)
        return inputs

    def read(self, address: Address, state: Values, inputs: Values) -> tuple[Values, Values] | None:
        current = self.current[address]
        return (current, current) if current else None

    def create(self, address: Address, inputs: Values) -> Values:
        """Adopts a resource that exists already."""
        return self.update(address, inputs)

    def update(self, address: Address, inputs: Values) -> Values:
        self._write(address, inputs)
        return inputs

    def delete(self, address: Address) -> None:
        self._write(address, None)

    def _write(self, address: Address, inputs: Values | None) -> None:
        if address in self._changes and inputs == self.current[address]:
            return
        if address not in self._changes or inputs != self.wanted[address]:
            raise LifecycleError("this change is not in the journal")
        model = self.models[address[0]]
        self._changes[address].write(None if inputs is None else model.model_validate(self._digests.reveal(inputs)))
        self.current[address] = inputs
        self.changed.append(describe(address))


@contextlib.contextmanager
def open_stack(
    env: Environment, stage: str, target: str, models: Mapping[str, type[Properties]], changes: Sequence[Change]
) -> Iterator["Stack"]:
    """Yields the stage's stack for a target, ready to make `changes` in their order. Raises LifecycleError."""
    provider = JournalProvider(models, changes, Digests(env))
    with (
        tempfile.TemporaryDirectory(dir=env.connections.scratch, prefix="p") as folder,
        serving(provider) as to_provider,
        # It serves no target, and is there so that Pulumi dies with it.
        relay(env.connections.ssh, Path(folder), frozenset()) as to_relay,
    ):
        try:
            setup = set_up_pulumi(env, Path(folder), to_provider | to_relay | _SAVE_ONLY_AT_THE_END)
            yield Stack(env, stage, target, changes, provider, setup)
        except (automation.CommandError, automation.InvalidVersionError, OSError) as error:
            raise LifecycleError(provider.failure or f"pulumi: {failure_cause(error)}") from None


class _Workspace(automation.LocalWorkspace):
    def select_stack(self, stack_name: str) -> None:
        """Does nothing, which saves a start of Pulumi. Every command names its stack."""


class Stack:
    """A Pulumi stack whose program is the list of changes.

    The stack's other resources are declared as they were, and are not read. Pulumi's own --target cannot do this,
    because with a refresh it refuses resources that do not exist yet.

    The first update carries a stack of the first release over. The refresh gives each resource its properties, and an
    alias gives it its type. Pulumi takes that as no change, so the provider is not asked to write.
    """

    def __init__(
        self,
        env: Environment,
        stage: str,
        target: str,
        changes: Sequence[Change],
        provider: JournalProvider,
        setup: PulumiSetup,
    ) -> None:
        self._env, self._stage, self._target, self._provider, self._setup = env, stage, target, provider, setup
        self._changes = changes
        self._in_stack: list[Address] = []
        self._untyped: set[Address] = set()
        # Sites may share a backend, so the project has the site's name.
        project, name = f"lifecycle-{env.site.name[:60]}-{stage}", target[:100]
        secrets = env.site.state.pulumi.secrets_provider
        workspace = _Workspace(
            work_dir=str(setup.root),
            pulumi_home=str(setup.root / "home"),
            env_vars=setup.variables,
            project_settings=automation.ProjectSettings(project, "python"),
            secrets_provider=secrets,
            stack_settings={name: automation.StackSettings(secrets_provider=secrets)} if secrets else None,
            pulumi_command=LoggedCommand(root=str(setup.root)),
        )
        self._stack = automation.Stack.select(name, workspace)
        skip_summaries(self._stack)

    def up(self) -> list[str]:
        """Makes the changes, and returns the names of the resources that differed.

        Pulumi deletes only what is in the stack, at the end of an update, and dependents first. So removals may take
        an earlier update that adopts them and chains them, and those that make room take an update of their own.
        """
        topic, wanted, current = update_topic(self._stage), self._provider.wanted, self._provider.current
        if self._target in self._env.notes(topic):
            clear_lock(self._stack)
        try:
            self._load(clear_pending_operations(self._stack))
        except automation.StackNotFoundError:
            self._stack.workspace.create_stack(self._stack.name)
        self._env.set_notes(topic, {self._target: "under way"})
        staying = {change.address: wanted[change.address] for change in self._changes if change.wanted}
        removals = [change for change in self._changes if change.found and not change.wanted]
        updates: list[dict[Address, Values | None]] = []
        if len(removals) > 1 or any(change.address not in self._in_stack for change in removals):
            updates.append({change.address: current[change.address] for change in reversed(removals)})
        if first := [change.address for change in removals if change.makes_room and staying]:
            rest = {change.address: current[change.address] for change in reversed(removals)}
            updates.append(rest | dict.fromkeys(first))
        updates.append(staying | {change.address: None for change in removals})
        for number, declared in enumerate(updates):
            self._update(declared, refresh=number == 0)
        self._env.set_notes(topic, {self._target: None})
        return self._provider.changed

    def preview(self) -> list[str]:
        """Returns what an update would do to those of the resources that are in the stack. It changes nothing."""
        self._provider.is_read_only = True
        with contextlib.suppress(automation.StackNotFoundError):
            self._load(state_of(self._stack))
        known = {address: values for address, values in self._provider.wanted.items() if address in self._in_stack}
        if not known:
            return []
        steps: dict[str, str] = {}

        def follow(event: automation.EngineEvent) -> None:
            step = event.resource_pre_event and event.resource_pre_event.metadata
            if step and step.op in (automation.OpType.CREATE, automation.OpType.UPDATE, automation.OpType.DELETE):
                steps[step.urn] = step.op.value

        result = self._stack.preview(program=self._program(known), refresh=True, diff=True, on_event=follow)
        log.debug("pulumi preview printed:\n%s", result.stdout)
        actions = list(steps.values())
        return [f"{actions.count(action)} by {action}" for action in sorted(set(actions))]

    def _update(self, declared: Mapping[Address, Values | None], *, refresh: bool) -> None:
        try:
            result = self._stack.up(program=self._program(declared), refresh=refresh, parallel=1, diff=True)
        finally:
            self._setup.save_state()
        log.debug("pulumi up printed:\n%s", result.stdout)
        self._in_stack = list(dict.fromkeys((*self._in_stack, *declared)))
        self._untyped.clear()

    def _program(self, declared: Mapping[Address, Values | None]) -> Callable[[], None]:
        """Returns a program with these resources, each depending on the one before, and the stack's others."""
        others = {address: self._provider.current[address] for address in self._in_stack if address not in declared}

        def program() -> None:
            for address, values in others.items():
                if values:
                    self._declare(address, values, [])
            previous: list[pulumi.Resource] = []
            for address, values in declared.items():
                if values:
                    previous = [self._declare(address, values, previous)]

        return program

    def _declare(self, address: Address, values: Values, after: list[pulumi.Resource]) -> pulumi.Resource:
        aliases = [pulumi.Alias(name=describe(address), type_=UNTYPED)] if address in self._untyped else None
        options = pulumi.ResourceOptions(depends_on=after, aliases=aliases)
        return pulumi.CustomResource(self._provider.models[address[0]].token, address[1], values, options)

    def _load(self, state: automation.Deployment) -> None:
        """Reads the stack's resources by their outputs, since the inputs of a failed update must not be tried again."""
        for resource in resources_in(state):
            address, outputs = address_in(resource["id"]), resource["outputs"]
            self._in_stack.append(address)
            if resource["type"] == UNTYPED:
                self._untyped.add(address)
            if address in self._provider.current:
                continue
            if "spec" in outputs:
                self._provider.current[address] = self._typed(address, outputs)
            else:  # After a killed carry-over, it can have its properties and still lack its type.
                self._provider.current[address] = outputs
                self._provider.as_stored.add(address)

    def _typed(self, address: Address, untyped: Values) -> Values | None:
        """Returns the properties of a resource from the first release, or None if that had removed it."""
        if (state := json.loads(untyped["spec"])) is None:
            return None
        entry = self._baseline.entries.get(address)
        applied = self._env.stored_resource(entry.applied) if entry and entry.applied else None
        return self._provider.values_of(self._provider.models[address[0]].from_state(address[1], state, applied))

    @functools.cached_property
    def _baseline(self) -> Baseline:
        return self._env.baselines(self._stage, [self._target]).get(self._target, Baseline())
