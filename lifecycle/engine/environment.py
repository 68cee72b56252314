"""The engine's side of `sdk.Environment`: the part of a workspace that plug-ins may use."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from lifecycle.access.connections import Connections
from lifecycle.compile.gates import seconds_for_gates
from lifecycle.compile.site import CompiledSite
from lifecycle.engine.options import RunOptions
from lifecycle.engine.records.baselines import load_baselines
from lifecycle.engine.records.holds import Holds, describe_hold
from lifecycle.engine.records.resources import load_resource
from lifecycle.engine.schedulers import find_scheduler
from lifecycle.engine.state import SiteState
from lifecycle.engine.zones.environment import ZoneEnvironment
from lifecycle.engine.zones.routing import Zones
from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.document import Desired, Resource
from lifecycle.sdk.environment import ResultT, StateFolder, ZoneFunction
from lifecycle.sdk.events import Events
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.scheduler import Scheduler
from lifecycle.state.lock import has_writer


class EngineEnvironment(ZoneEnvironment):
    """The environment of one workspace. `Environment` documents the methods."""

    def __init__(
        self,
        compiled: CompiledSite,
        connections: Connections,
        state: SiteState,
        events: Events,
        zones: Zones,
        options: RunOptions,
        desired: Callable[[], Desired],
    ) -> None:
        self.compiled, self.connections, self.events, self.options = compiled, connections, events, options
        self.site, self.references, self.stages = compiled.site, compiled.references, tuple(compiled.catalog)
        self.despite_file_errors = compiled.despite_file_errors
        self._state, self._zones, self._desired = state, zones, desired
        self._owners: dict[str, Owner] = {}

    @property
    def desired(self) -> Desired:
        return self._desired()

    @property
    def has_state(self) -> bool:
        return self._state.is_open

    def baselines(self, stage: str, among: Collection[str] | None = None) -> dict[str, Baseline]:
        catalog = self.compiled.catalog
        return load_baselines(self._state.store, catalog[stage], among) if stage in catalog else {}

    def stored_resource(self, name: str) -> Resource:
        return load_resource(self._state.store.vault, name)

    def applied_to(self, stage: str) -> set[str]:
        return set(self._state.store.baselines(stage))

    def held_targets(self) -> dict[str, str]:
        return {target: describe_hold(hold) for target, hold in self.holds().on_whole_targets().items()}

    def holds(self) -> Holds:
        """Returns the run's own holds, and the stored ones as they are now."""
        return Holds((*self.options.holds, *self._state.store.holds()), self.compiled.catalog.values())

    def notes(self, topic: str, among: Collection[str] | None = None) -> dict[str, Any]:
        return self._state.store.notes(topic, among)

    def set_notes(self, topic: str, notes: Mapping[str, Any]) -> None:
        self._state.store.set_notes(topic, notes)

    def derive_secret(self, label: str) -> bytes:
        return self._state.store.vault.derive(label)

    def digest(self, value: Any) -> str:
        return self._state.store.vault.name_of(value)

    def pulumi_state(self, scratch: Path) -> StateFolder:
        from lifecycle.state.pulumi_checkpoint import LocalCheckpoint, SharedCheckpoint

        if self.site.state.url:
            return SharedCheckpoint(self._state.store.files, scratch)
        return LocalCheckpoint(self.site.state_dir)

    def has_local_run(self) -> bool:
        return has_writer(self.site.state_dir)

    def seconds_for_gates(self, stage: str) -> float:
        return seconds_for_gates(self.site, self.compiled.catalog, stage)

    def owner(self, stage: str) -> Owner:
        if stage not in self._owners:
            self._owners[stage] = self.compiled.catalog[stage].code.owner(self)
        return self._owners[stage]

    def copy_owner_caches(self, earlier: "EngineEnvironment") -> None:
        """Copies what the owners of `earlier` have cached about their targets to this environment's owners."""
        for stage, owner in earlier._owners.items():
            for memory, earlier_memory in zip(self.owner(stage).target_caches(), owner.target_caches(), strict=True):
                memory.update(earlier_memory)

    def scheduler(self) -> Scheduler | None:
        return find_scheduler(self, self.compiled.catalog, self.options.stored_schedulers)

    def call_in_zones(
        self,
        function: ZoneFunction[ResultT],
        asked: Collection[str],
        *arguments: Any,
        lost: Callable[[str], ResultT],
        when_repeated: ZoneFunction[ResultT] | None = None,
    ) -> dict[str, ResultT]:
        return self._zones.call(self, function, asked, *arguments, lost=lost, when_repeated=when_repeated)

    def call_in_zone_of(
        self, function: ZoneFunction[Any], target: str, *arguments: Any, is_repeatable: bool = True
    ) -> Any:
        return self._zones.call_one(self, function, target, *arguments, is_repeatable=is_repeatable)
