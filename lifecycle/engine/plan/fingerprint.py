"""A plan's fingerprint: keyed digests of all that it was made from. They show what has changed, and hold no secret."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lifecycle.engine.failures import fold_reasons
from lifecycle.engine.records.plan import Digests, FingerprintModel
from lifecycle.engine.records.resources import name_of_resource
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.engine.workspace import Workspace
from lifecycle.names import brief, fold
from lifecycle.sdk.diff import list_differences
from lifecycle.sdk.document import describe
from lifecycle.site.rollout import ROLLOUT
from lifecycle.state.vault import Vault

_DIGEST_LENGTH = 20
_NOT_SIMULATED = "what waits for an earlier stage"


@dataclass(frozen=True)
class Fingerprint:
    """The site's files and the targets' state, as a plan found them."""

    sources: dict[str, dict[str, Digests]]
    """For each file, digests by resource (`what`) and by target (`where`). Comments and logins do not count."""
    observed: dict[str, dict[str, Digests | None]]
    """By stage and target, a digest of each differing value. None if it waits for an earlier stage."""

    @classmethod
    def of(cls, workspace: Workspace, results: Iterable[TargetResult]) -> "Fingerprint":
        observed: dict[str, dict[str, Digests | None]] = {}
        for result in results:
            seen = None if result.status is Status.WAITING else _observed_digests(workspace.store.vault, result)
            observed.setdefault(result.stage, {})[result.target] = seen
        return cls(_source_digests(workspace), observed)

    @classmethod
    def from_model(cls, model: FingerprintModel) -> "Fingerprint":
        return cls(model.sources, model.observed)

    def to_model(self) -> FingerprintModel:
        return FingerprintModel(sources=self.sources, observed=self.observed)

    def changed_sources(self, workspace: Workspace) -> list[str]:
        """Returns a line for each of the site's files that has changed since."""
        current, lines = _source_digests(workspace), []
        for file in self.sources | current:
            path = file if "/" in file else f"inventory/{file}"
            if file not in current or file not in self.sources:
                lines.append(f"{path} is {'new' if file in current else 'gone'}")
            elif current[file] != self.sources[file]:
                what, where = (
                    _changed_names(self.sources[file][part], current[file][part]) for part in ("what", "where")
                )
                details = " on ".join(filter(None, (brief(what), fold(where))))
                lines.append(f"{path}, or a file or secret that it refers to, has changed: {details}")
        return lines

    def stale_reason(self, vault: Vault, result: TargetResult, *, exact: bool = False) -> str | None:
        """Returns how the target has changed since the plan. A difference that has gone counts only if `exact`."""
        planned = self.observed.get(result.stage, {}).get(result.target, {})
        if planned is None or (result.status is Status.HELD and not exact):
            return None
        if result.status in (Status.UNKNOWN, Status.WAITING, Status.HELD) and (planned or result.planned):
            return result.reason
        current = _observed_digests(vault, result)
        certain = (difference for difference in result.differences if not difference.is_forecast)
        if new := [
            difference for difference in certain if planned.get(name := " ".join(difference.path)) != current[name]
        ]:
            return f"changed since the plan was made: {list_differences(new)}"
        more = [name for name, digest in _side_effect_digests(vault, result).items() if planned.get(name) != digest]
        if more and _NOT_SIMULATED not in planned:
            return f"the change would now do more than the plan showed: {brief(more)}"
        if exact and (gone := [name for name in planned if name not in current]):
            return f"changed since the plan was made: {brief(gone)} no longer differs"
        return None

    def stale_reasons(self, vault: Vault, results: Iterable[TargetResult], *, exact: bool = False) -> list[str]:
        """Returns the reasons of `stale_reason` as lines, with equal ones folded over their targets."""
        by_stage: dict[str, dict[str, str]] = {}
        for result in results:
            if stale_reason := self.stale_reason(vault, result, exact=exact):
                by_stage.setdefault(result.stage, {})[result.target] = stale_reason
        return [line for stage, reasons in by_stage.items() for line in fold_reasons(stage, reasons)]


def _digest(vault: Vault, value: Any) -> str:
    return vault.name_of(value)[:_DIGEST_LENGTH]


def _observed_digests(vault: Vault, result: TargetResult) -> Digests:
    certain = (difference for difference in result.differences if not difference.is_forecast)
    digests = {" ".join(difference.path): _digest(vault, difference.observed) for difference in certain}
    return digests | _side_effect_digests(vault, result)


def _side_effect_digests(vault: Vault, result: TargetResult) -> Digests:
    effects = result.snapshot.side_effects_of(result.changes) if result.snapshot.side_effects else {}
    digests = {f"also {describe(address)}": _digest(vault, fields) for address, fields in effects.items()}
    if unpredictable_fields := result.snapshot.unpredictable_fields:
        digests |= {
            f"also {describe(address)} {name}": ""
            for address in result.changes
            for name in unpredictable_fields.get(address, ())
        }
    return digests | {_NOT_SIMULATED: ""} if result.snapshot.is_partial else digests


def _changed_names(planned: Digests, current: Digests) -> list[str]:
    return sorted(name for name in planned | current if planned.get(name) != current.get(name))


def _source_digests(workspace: Workspace) -> dict[str, dict[str, Digests]]:
    site, vault = workspace.site, workspace.store.vault

    def digests(values: Mapping[str, Any]) -> Digests:
        return {name: _digest(vault, value) for name, value in values.items()}

    settings = {"name": site.name, "scheduler": repr(site.scheduler), "observe_only": sorted(site.observe_only)}
    if site.scheduler:
        # The keys that a scheduler's plug-in adds are not in `site.scheduler`.
        declared = site.sources["site"].data.get("scheduler") or {}
        settings |= {f"scheduler {key}": declared[key] for key in declared.keys() - dict(site.scheduler).keys()}
    if site.kubernetes:
        settings["kubernetes"] = repr(site.kubernetes)
    logins: Any = {"ssh": True, "api": True, "shares_address": True, "bmc": {"user", "password", "auth"}}
    devices = {name: device.model_dump(exclude=logins) for name, device in site.devices.items()}
    sources = {"site.yaml": {"what": digests(settings), "where": digests(devices)}}
    if ROLLOUT in site.sources:
        stated = site.rollout.model_dump(exclude_unset=True, warnings=False)
        sources["rollout.yaml"] = {"what": digests(stated), "where": {}}
    # Most nodes share their documents and resources, so each is hashed once.
    hashed: dict[int, str] = {}
    desired = workspace.families.for_all_families(workspace.desired, is_repair=workspace.options.is_repair)
    for stage, documents in desired.items():
        what: dict[str, set[str]] = {}
        of_document: dict[int, str] = {}
        for document in {id(document): document for document in documents.values()}.values():
            names = {}
            for address, resource in document.items():
                if id(resource) not in hashed:
                    hashed[id(resource)] = name_of_resource(vault, resource)
                name, digest = describe(address), hashed[id(resource)]
                what.setdefault(name, set()).add(digest)
                names[name] = digest
            of_document[id(document)] = _digest(vault, names)
        sources[workspace.catalog[stage].manifest.source] = {
            "what": digests({name: sorted(variants) for name, variants in what.items()}),
            "where": {target: of_document[id(document)] for target, document in documents.items() if document},
        }
    return sources
