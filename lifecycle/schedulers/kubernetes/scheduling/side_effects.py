"""Finds what a request does to a live object, besides setting the declared fields."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from lifecycle.names import brief
from lifecycle.schedulers.kubernetes.api import MANAGER
from lifecycle.schedulers.kubernetes.scheduling.fields import Object, Path, cleaned, orders_in, paths_of, value_at
from lifecycle.schedulers.kubernetes.scheduling.ownership import cut_to, owned_by, owned_by_anybody

_ROLLING = ("Deployment", "StatefulSet", "DaemonSet")
# These annotations count the changes of a workload's template.
_COUNTERS = ("deprecated.daemonset.template.generation", "deployment.kubernetes.io/revision")
_MOST_NAMED = 10


@dataclass(frozen=True)
class Write:
    """An object just before one of our requests, and just after it. A dry run includes defaults and webhooks too."""

    before: Object | None
    after: Object
    is_alone: bool = True
    """Whether it is certain that nobody else wrote in between."""

    @cached_property
    def changed(self) -> dict[str, Path]:
        """The fields that the request is seen to have changed, if the object was there before."""
        if not self.before:
            return {}
        before, after = whole(self.before), whole(self.after)
        paths = {} if before == after else paths_of(before) | paths_of(after)
        changed = {name: path for name, path in paths.items() if value_at(before, path) != value_at(after, path)}
        if self.is_alone:
            return changed
        # A field that an admission webhook adds has no manager.
        owned = cut_to(self.after, owned_by_anybody(self.after))
        ours = cut_to(self.after, owned_by(MANAGER, self.after))
        return {
            name: path
            for name, path in changed.items()
            if value_at(ours, path) is not None or (value_at(after, path) is not None and value_at(owned, path) is None)
        }

    @cached_property
    def orders(self) -> dict[str, tuple[list[str], list[str]]]:
        """For each list, its order before and after. Only the items that it has both times count."""
        before, after = orders_in(whole(self.before)) if self.before else {}, orders_in(whole(self.after))
        return {
            name: ([item for item in items if item in after[name]], [item for item in after[name] if item in items])
            for name, items in before.items()
            if name in after
        }


@dataclass(frozen=True)
class Forecast:
    """What a change is expected to do to an object."""

    notes: tuple[str, ...] = ()
    """The lines for the plan."""
    fields: list[str] | None = None
    """The names of all fields that the change and its rollback may alter, or None if they are not known."""
    undeclared: tuple[str, ...] = ()
    """The fields and lists that the notes name."""
    orders: dict[str, list[str]] = field(default_factory=dict)
    """For each list, the items that must keep their order."""


def whole(found: Object) -> Object:
    """Returns all of an object that a change could upset, with each of a node's taints as a field."""
    result = cleaned(found)
    annotations = result["metadata"].pop("annotations", {})
    if kept := {key: value for key, value in annotations.items() if key not in _COUNTERS}:
        result["metadata"]["annotations"] = kept
    if (found["apiVersion"], found["kind"]) == ("v1", "Node"):
        spec = dict(result.pop("spec", {}))
        if taints := {f"{taint['key']}:{taint['effect']}": taint.get("value", "") for taint in spec.pop("taints", ())}:
            spec["taints"] = taints
        result |= {"spec": spec} if spec else {}
    return result


def declared_in(manifest: Object, live: Object) -> dict[str, Path]:
    """Returns the fields that are declared or were, since the plan has a line for each of these."""
    return paths_of(whole(cut_to(live, owned_by(MANAGER, live)))) | paths_of(whole(manifest))


def of_update(dry_run: Write, declared: dict[str, Path]) -> Forecast:
    """Returns the forecast from the dry run of an update."""
    notes: tuple[str, ...] = ()
    if others := _undeclared(dry_run.changed, declared.values()):
        notes += (f"also changes {brief(others, _MOST_NAMED)}",)
    moved = {name: both for name, both in sorted(dry_run.orders.items()) if both[0] != both[1]}
    notes += tuple(f"also reorders {name}: {', '.join(old)} -> {', '.join(new)}" for name, (old, new) in moved.items())
    rolls = (
        dry_run.after["kind"] in _ROLLING and value_at(dry_run.after, ("spec", "updateStrategy", "type")) != "OnDelete"
    )
    if rolls and any(name.startswith("spec.template.") for name in (*dry_run.changed, *moved)):
        notes += ("also replaces its pods",)
    kept = {name: old for name, (old, new) in dry_run.orders.items() if old == new and len(old) > 1}
    return Forecast(notes, sorted(declared | dry_run.changed), (*others, *moved), kept)


def of_replacement(live: Object, manifest: Object) -> Forecast:
    """Returns the forecast for an object that has to be deleted and created again."""
    declared = declared_in(manifest, live)
    # The server's defaults come back, but it has none among the metadata.
    stated = cut_to(live, owned_by_anybody(live)) | {"metadata": live["metadata"]}
    lost = _undeclared(paths_of(whole(stated)), declared.values())
    note = "is deleted and made again" + (f", and loses {brief(lost, _MOST_NAMED)}" if lost else "")
    return Forecast((note,), sorted({*declared, *lost}), tuple(lost))


def _undeclared(paths: dict[str, Path], declared: Collection[Path]) -> list[str]:
    # A mapping that is empty on one side is a field there, and its keys are fields on the other.
    above = {path[:length] for path in declared for length in range(1, len(path) + 1)}
    return [name for name, path in paths.items() if path not in above]
