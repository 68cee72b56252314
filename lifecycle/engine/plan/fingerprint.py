"""What a plan rests on, as keyed digests: enough to say what has changed since, without giving a secret away."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lifecycle.engine.failures import fold_reasons
from lifecycle.engine.records.plan import Digests, FingerprintModel
from lifecycle.engine.scan.scan import Result, Status
from lifecycle.engine.workspace import Workspace
from lifecycle.names import brief, fold
from lifecycle.sdk.diff import list_differences
from lifecycle.sdk.document import describe
from lifecycle.site.rollout import ROLLOUT
from lifecycle.state.vault import Vault

_LENGTH = 20
_NOT_SIMULATED = "what waits for an earlier stage"


@dataclass(frozen=True)
class Fingerprint:
    sources: dict[str, dict[str, Digests]]
    """For each file, digests by `what` it asks for and `where`. Comments, layout and logins are not in them."""
    observed: dict[str, dict[str, Digests | None]]
    """By stage and target, what each difference showed. None where it waits for an earlier stage."""

    @classmethod
    def of(cls, workspace: Workspace, results: Iterable[Result]) -> "Fingerprint":
        observed: dict[str, dict[str, Digests | None]] = {}
        for result in results:
            seen = None if result.status is Status.WAITING else _seen(workspace.store.vault, result)
            observed.setdefault(result.stage, {})[result.target] = seen
        return cls(_sources(workspace), observed)

    @classmethod
    def from_model(cls, model: FingerprintModel) -> "Fingerprint":
        return cls(model.sources, model.observed)

    def to_model(self) -> FingerprintModel:
        return FingerprintModel(sources=self.sources, observed=self.observed)

    def changed_sources(self, workspace: Workspace) -> list[str]:
        now, lines = _sources(workspace), []
        for file in self.sources | now:
            path = file if "/" in file else f"inventory/{file}"
            if file not in now or file not in self.sources:
                lines.append(f"{path} is {'new' if file in now else 'gone'}")
            elif now[file] != self.sources[file]:
                what, where = (_unequal(self.sources[file][part], now[file][part]) for part in ("what", "where"))
                details = " on ".join(filter(None, (brief(what), fold(where))))
                lines.append(f"{path}, or a file or secret that it refers to, has changed: {details}")
        return lines

    def surprise(self, vault: Vault, result: Result, *, exact: bool = False) -> str | None:
        """How the target is no longer as the plan found it. Unless `exact`, a difference may have gone away."""
        then = self.observed.get(result.stage, {}).get(result.target, {})
        if then is None or (result.status is Status.HELD and not exact):
            return None
        if result.status in (Status.UNKNOWN, Status.WAITING, Status.HELD) and (then or result.planned):
            return result.reason
        now = _seen(vault, result)
        facts = (each for each in result.differences if not each.is_forecast)
        if new := [each for each in facts if then.get(name := " ".join(each.path)) != now[name]]:
            return f"changed since the plan was made: {list_differences(new)}"
        more = [name for name, digest in _side_effects(vault, result).items() if then.get(name) != digest]
        if more and _NOT_SIMULATED not in then:
            return f"the change would now do more than the plan showed: {brief(more)}"
        if exact and (gone := [name for name in then if name not in now]):
            return f"changed since the plan was made: {brief(gone)} no longer differs"
        return None

    def surprises(self, vault: Vault, results: Iterable[Result], *, exact: bool = False) -> list[str]:
        by_stage: dict[str, dict[str, str]] = {}
        for result in results:
            if surprise := self.surprise(vault, result, exact=exact):
                by_stage.setdefault(result.stage, {})[result.target] = surprise
        return [line for stage, reasons in by_stage.items() for line in fold_reasons(stage, reasons)]


def _seen(vault: Vault, result: Result) -> Digests:
    facts = (each for each in result.differences if not each.is_forecast)
    return {" ".join(each.path): vault.name_of(each.observed)[:_LENGTH] for each in facts} | _side_effects(
        vault, result
    )


def _side_effects(vault: Vault, result: Result) -> Digests:
    effects = result.snapshot.side_effects_of(result.changes) if result.snapshot.side_effects else {}
    digests = {f"also {describe(address)}": vault.name_of(fields)[:_LENGTH] for address, fields in effects.items()}
    if unpredictable := result.snapshot.unpredictable:
        digests |= {f"also {describe(at)} {name}": "" for at in result.changes for name in unpredictable.get(at, ())}
    return digests | {_NOT_SIMULATED: ""} if result.snapshot.is_partial else digests


def _unequal(then: Digests, now: Digests) -> list[str]:
    return sorted(name for name in then | now if then.get(name) != now.get(name))


def _sources(workspace: Workspace) -> dict[str, dict[str, Digests]]:
    site, vault = workspace.site, workspace.store.vault

    def digests(values: Mapping[str, Any]) -> Digests:
        return {name: vault.name_of(value)[:_LENGTH] for name, value in values.items()}

    settings = {"name": site.name, "scheduler": repr(site.scheduler), "observe_only": sorted(site.observe_only)}
    if site.kubernetes:
        settings["kubernetes"] = repr(site.kubernetes)
    logins: Any = {"ssh": True, "api": True, "shares_address": True, "bmc": {"user", "password", "auth"}}
    devices = {name: each.model_dump(exclude=logins) for name, each in site.devices.items()}
    sources = {"site.yaml": {"what": digests(settings), "where": digests(devices)}}
    if ROLLOUT in site.sources:
        stated = site.rollout.model_dump(exclude_unset=True, warnings=False)
        sources["rollout.yaml"] = {"what": digests(stated), "where": {}}
    # Most nodes share their resources, so each is hashed once.
    hashed: dict[int, str] = {}
    for stage, documents in workspace.families.in_any_case(
        workspace.desired, is_repair=workspace.options.is_repair
    ).items():
        what: dict[str, set[str]] = {}
        where: dict[str, dict[str, str]] = {}
        for target, document in documents.items():
            for address, resource in document.items():
                if id(resource) not in hashed:
                    hashed[id(resource)] = vault.name_of(resource.to_json())
                what.setdefault(describe(address), set()).add(hashed[id(resource)])
                where.setdefault(target, {})[describe(address)] = hashed[id(resource)]
        sources[workspace.catalog[stage].manifest.source] = {
            "what": digests({name: sorted(each) for name, each in what.items()}),
            "where": digests(where),
        }
    return sources
