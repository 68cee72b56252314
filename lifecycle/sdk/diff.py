"""Three-way comparison of desired, observed and last applied state, field by field."""

import functools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from lifecycle.sdk import answers
from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.document import Address, Document, Fault, Fields, Observation

HIDDEN = "(hidden)"


class Cause(StrEnum):
    PENDING = "pending"
    DRIFT = "drift"
    HELD = "held"


@dataclass(frozen=True)
class Difference:
    address: Address
    field: str | None
    """None when the whole resource is missing, or must go."""
    desired: Any
    observed: Any
    cause: Cause = Cause.DRIFT
    hand_edit: bool = False
    """Whether it is drift in something that was applied earlier."""
    hidden: frozenset[str] = frozenset()
    fault: Fault | None = None
    is_forecast: bool = False
    """Whether it only tells what a changed source would do, which an earlier stage of the same run may alter."""

    @property
    def path(self) -> list[str]:
        return [*self.address] if self.field is None else [*self.address, self.field]

    def shown(self, value: Any) -> Any:
        """`value`, which is this difference's desired or observed one, without what must stay hidden."""
        if value is None:
            return None
        if self.field is None:
            return {name: HIDDEN if name in self.hidden else each for name, each in value.items()}
        return HIDDEN if self.field in self.hidden else value


def compare(
    wanted: Document, observation: Observation, baseline: Baseline | None = None, *, managed: bool = True
) -> list[Difference]:
    """Differences in the resources that could be read. Nothing is pending in a stage that is not `managed`."""
    differences = []
    for address, resource in wanted.items():
        if address not in observation.state or observation.state[address] == resource.fields:
            continue
        observed = observation.state[address]
        entry = baseline.entries.get(address) if baseline else None
        hidden = resource.hidden.union(observation.hidden.get(address, ()), entry.hidden if entry else ())
        for field, desired_value, observed_value in _unequal(resource.fields, observed):
            applied_before = entry is not None and _was_applied(entry.fields, field, desired_value)
            if not (managed and resource.writable):
                pending = False
            elif resource.as_left and field in resource.as_left:
                applied_before, pending = True, observed_value == resource.as_left[str(field)]
            elif resource.fields is None and any(
                observed_value.get(name) != value for name, value in (resource.as_left or {}).items()
            ):
                applied_before, pending = True, False
            elif (address, field) in observation.foreseen:
                pending = True
            elif entry is not None and applied_before:
                pending = _is_as_applied(entry.fields, field, observed_value)
            else:
                # Newly declared. On a target that nothing was ever applied to, only what is missing is known to be
                # merely waiting; anything else is somebody's work that differs from the source of truth.
                pending = baseline is not None or observed_value is None
            cause = Cause.PENDING if pending else Cause.DRIFT
            hand_edit = applied_before and not pending and resource.writable
            found = Difference(address, field, desired_value, observed_value, cause, hand_edit, hidden)
            is_forecast = desired_value is None and (address, field) in observation.foreseen
            differences.append(replace(found, is_forecast=True) if is_forecast else found)
    return _with_faults(differences, wanted, observation) if observation.faults else differences


def _with_faults(differences: list[Difference], wanted: Document, observation: Observation) -> list[Difference]:
    bare = {(each.address, each.field): position for position, each in enumerate(differences)}
    for address, faults in observation.faults.items():
        for fault in faults if address in wanted and address in observation.state else ():
            if (position := bare.pop((address, fault.field), None)) is not None:
                differences[position] = replace(differences[position], fault=fault)
            else:
                differences.append(Difference(address, fault.field, fault.expected, fault.found, fault=fault))
    return differences


def _was_applied(applied: Fields | None, field: str | None, desired_value: Any) -> bool:
    # A field that is neither declared nor applied is one that somebody added to a resource we own as a whole.
    return applied is None or field is None or field in applied or desired_value is None


def _is_as_applied(applied: Fields | None, field: str | None, observed: Any) -> bool:
    if applied is None or (field is None and observed is None):
        return applied is None and observed is None
    if field is None:
        # What must go is not read as closely as what is declared, so only the fields that were read can tell.
        return all(observed.get(name, value) == value for name, value in applied.items())
    return bool(applied.get(field) == observed)


def _unequal(desired: Fields | None, observed: Fields | None) -> Iterator[tuple[str | None, Any, Any]]:
    if desired is None or observed is None:
        yield None, desired, observed
        return
    for field in _unequal_fields(json.dumps(desired), json.dumps(observed)):
        yield field, desired.get(field), observed.get(field)


@functools.lru_cache(maxsize=4096)
def _unequal_fields(desired_json: str, observed_json: str) -> tuple[str, ...]:
    """Cached, because deepdiff is a thousand times slower than `==` and a fleet has few distinct pairs."""
    from deepdiff import DeepDiff

    desired, observed = json.loads(desired_json), json.loads(observed_json)
    tree = DeepDiff(observed, desired, view="tree", threshold_to_diff_deeper=0, ignore_private_variables=False)
    fields = {level.path(output_format="list")[0] for levels in tree.values() for level in levels}
    return tuple(field for field in desired | observed if field in fields)


def remaining(wanted: Document, observation: Observation, preamble: str) -> str | None:
    """Why `observation` does not show that the target is as `wanted`, or None if it does."""
    if reason := answers.why_unknown(observation):
        return f"cannot be read back: {reason}"
    differences = compare(wanted, observation)
    return f"{preamble}: {list_differences(differences)}" if differences else None


def list_differences(differences: Iterable[Difference], contrast: str = "not") -> str:
    def told(each: Difference, value: object) -> object:
        return "absent" if value is None else "present" if value == {} and not each.field else each.shown(value)

    return "; ".join(
        each.fault.told(each.address)
        if each.fault
        else f"{' '.join(each.path)} is {told(each, each.observed)}, {contrast} {told(each, each.desired)}"
        for each in differences
    )
