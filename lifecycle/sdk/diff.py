"""The three-way comparison of desired, observed and last applied state, field by field."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from lifecycle.names import one_line
from lifecycle.sdk import answers
from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.document import Address, Document, Fields, Resource
from lifecycle.sdk.observation import Fault, Observation
from lifecycle.sdk.values import NestedDifference, is_equal, is_same, nested_differences

HIDDEN = "(hidden)"


class Cause(StrEnum):
    """Why a target differs from its source of truth."""

    PENDING = "pending"
    """The source has changed, and that has not been applied yet."""
    DRIFT = "drift"
    """The target has changed."""
    HELD = "held"
    """The resource is on hold, so no run may change it."""


@dataclass(frozen=True)
class Difference:
    """One field, or one whole resource, in which a target is not as desired."""

    address: Address
    field: str | None
    """None if the whole resource is missing, or must be removed."""
    desired: Any
    observed: Any
    cause: Cause = Cause.DRIFT
    hand_edit: bool = False
    """Whether it is drift in something that was applied earlier. Overwriting that needs consent."""
    hidden: frozenset[str] = frozenset()
    """The resource's fields whose values must not be shown."""
    fault: Fault | None = None
    is_forecast: bool = False
    """Whether it only predicts the effect of a changed source. An earlier stage of the same run may alter that."""

    @property
    def path(self) -> list[str]:
        """The kind, the key and, if there is one, the field."""
        return [*self.address] if self.field is None else [*self.address, self.field]

    @property
    def nested(self) -> tuple[NestedDifference, ...]:
        """The keys and items that differ inside a field that is a mapping or a list. A hidden field reveals none."""
        if self.field is None or self.field in self.hidden:
            return ()
        return nested_differences(self.desired, self.observed)

    def shown(self, value: Any) -> Any:
        """Returns `value`, which is this difference's desired or observed one, with hidden fields masked."""
        if value is None:
            return None
        if self.field is None:
            return {name: HIDDEN if name in self.hidden else inner for name, inner in value.items()}
        return HIDDEN if self.field in self.hidden else value

    def narrowed(self) -> list["Difference"]:
        """Returns this difference for display: one for each of its `nested` ones, or else itself."""
        return [
            replace(self, field=inner.name_in(str(self.field)), desired=inner.desired, observed=inner.observed)
            for inner in self.nested
        ] or [self]


def compare(
    wanted: Document, observation: Observation, baseline: Baseline | None = None, *, managed: bool = True
) -> list[Difference]:
    """Returns the differences in the resources that could be read. A stage that is not `managed` has only drift."""
    differences: list[Difference] = []
    state = observation.state
    for address, resource in wanted.items():
        if address in state and not is_equal(state[address], resource.fields):
            differences += _compare_resource(address, resource, observation, baseline, managed)
    return _with_faults(differences, wanted, observation) if observation.faults else differences


def remaining(wanted: Document, observation: Observation, preamble: str) -> str | None:
    """Returns why `observation` does not prove that the target is as `wanted`, or None if it does."""
    if reason := answers.why_unknown(observation):
        return f"cannot be read back: {reason}"
    differences = compare(wanted, observation)
    return f"{preamble}: {list_differences(differences)}" if differences else None


def list_differences(differences: Iterable[Difference], contrast: str = "not") -> str:
    """Returns the differences in one line, such as `files /etc/motd mode is 0600, not 0644`."""

    def value_text(difference: Difference, value: object) -> object:
        if value is None:
            return "absent"
        return "present" if value == {} and not difference.field else difference.shown(value)

    def text(difference: Difference) -> str:
        if difference.fault:
            return difference.fault.as_text(difference.address)
        observed, desired = value_text(difference, difference.observed), value_text(difference, difference.desired)
        return one_line(f"{' '.join(difference.path)} is {observed}, {contrast} {desired}")

    return "; ".join(
        text(part)
        for difference in differences
        for part in ([difference] if difference.fault else difference.narrowed())
    )


def _compare_resource(
    address: Address, resource: Resource, observation: Observation, baseline: Baseline | None, managed: bool
) -> Iterator[Difference]:
    entry = baseline.entries.get(address) if baseline else None
    hidden = resource.hidden.union(observation.hidden.get(address, ()), entry.hidden if entry else ())
    last_written = resource.last_written or {}
    for field, desired, observed in _unequal(resource.fields, observation.state[address]):
        was_applied = entry is not None and _was_applied(entry.fields, field, desired)
        is_foreseen = (address, field) in observation.foreseen
        if not (managed and resource.writable):
            is_pending = False
        elif field is not None and field in last_written:
            was_applied, is_pending = True, is_same(observed, last_written[field])
        elif resource.fields is None and not all(
            is_same(observed.get(name), left) for name, left in last_written.items()
        ):
            was_applied, is_pending = True, False
        elif is_foreseen:
            is_pending = True
        elif entry is not None and was_applied:
            is_pending = _is_as_applied(entry.fields, field, observed)
        else:
            # It is newly declared. On a target without a baseline, only what is missing is known to be pending.
            # Anything else is somebody's work that differs from the source of truth.
            is_pending = baseline is not None or observed is None
        yield Difference(
            address,
            field,
            desired,
            observed,
            cause=Cause.PENDING if is_pending else Cause.DRIFT,
            hand_edit=was_applied and not is_pending and resource.writable,
            hidden=hidden,
            is_forecast=desired is None and is_foreseen,
        )


def _unequal(desired: Fields | None, observed: Fields | None) -> Iterator[tuple[str | None, Any, Any]]:
    """Yields each field that differs, with its desired and observed value. The field None is the whole resource."""
    if desired is None or observed is None:
        yield None, desired, observed
        return
    for field in desired | observed:
        if field not in desired or field not in observed or not is_same(desired[field], observed[field]):
            yield field, desired.get(field), observed.get(field)


def _was_applied(applied: Fields | None, field: str | None, desired: Any) -> bool:
    # A field that is neither declared nor applied is one that somebody added to a resource that we own as a whole.
    return applied is None or field is None or field in applied or desired is None


def _is_as_applied(applied: Fields | None, field: str | None, observed: Any) -> bool:
    if applied is None or (field is None and observed is None):
        return applied is None and observed is None
    if field is None:
        # A resource that must be removed is read in less detail, so only the fields that were read are compared.
        return all(is_same(observed.get(name, value), value) for name, value in applied.items())
    return is_same(applied.get(field), observed)


def _with_faults(differences: list[Difference], wanted: Document, observation: Observation) -> list[Difference]:
    """Attaches each fault to the difference in its field, or adds a difference for it."""
    without_fault = {(difference.address, difference.field): index for index, difference in enumerate(differences)}
    for address, faults in observation.faults.items():
        if address not in wanted or address not in observation.state:
            continue
        for fault in faults:
            if (index := without_fault.pop((address, fault.field), None)) is not None:
                differences[index] = replace(differences[index], fault=fault)
            else:
                differences.append(Difference(address, fault.field, fault.expected, fault.found, fault=fault))
    return differences
