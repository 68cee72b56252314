"""Evaluates the dependencies of a BIOS attribute registry: which values force or lock which attributes."""

import contextlib
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lifecycle.access.redfish.documents import Resource, at, objects
from lifecycle.stages.hardware.bmc.values import as_text

Values = Mapping[str, Any]
VALUE, READ_ONLY = "CurrentValue", "ReadOnly"
_ORDERINGS = {"GTR": operator.gt, "GEQ": operator.ge, "LSS": operator.lt, "LEQ": operator.le}
# These limits stop the evaluation of circular dependencies.
_MAX_STEPS, _MAX_DEPTH = 5000, 4


@dataclass(frozen=True)
class Forced:
    """A value that the BIOS gives to an attribute because of other attributes."""

    value: Any
    causes: tuple[str, ...]
    """The attributes whose values force it. For a chain, the one at its start."""


@dataclass(frozen=True)
class _Dependency:
    terms: list[Resource]
    target: str
    value: Any

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(str(term.get("MapFromAttribute")) for term in self.terms))


class Dependencies:
    """The dependencies between the attributes of one BIOS.

    Only `ReadOnly` locks an attribute. By DMTF's schema, one that is grayed out or hidden can still be written.
    """

    def __init__(self, entries: Mapping[str, Resource], dependencies: Iterable[Resource]) -> None:
        self._entries = entries
        self._governed: set[str] = set()
        self._by_target: dict[tuple[str, str], list[_Dependency]] = {}
        self._by_trigger: dict[str, list[_Dependency]] = {}
        for entry in dependencies:
            target, prop, value = (at(entry, "Dependency", f"MapTo{key}") for key in ("Attribute", "Property", "Value"))
            terms = objects(at(entry, "Dependency", "MapFrom"))
            if prop != "Hidden":
                self._governed.add(str(target))
            if not (terms and isinstance(target, str) and isinstance(prop, str) and value is not None):
                continue
            dependency = _Dependency(terms, target, value)
            self._by_target.setdefault((target, prop), []).append(dependency)
            # Two serial ports that swap addresses depend on each other. Only the one that was set forces the other.
            for source in dependency.sources if prop == VALUE else ():
                if source != target:
                    self._by_trigger.setdefault(source, []).append(dependency)

    def governs(self, name: str) -> bool:
        """Returns whether other attributes can force this one's value or make it read-only."""
        return name in self._governed

    def forced(self, current: Values, changes: Values, *, whole_chains: bool = False) -> dict[str, Forced]:
        """Returns the values that the BIOS forces when it makes these changes, even on the changed attributes.

        With `whole_chains`, it also follows the dependencies of attributes that already have their forced value.
        """
        values, found = {**current, **changes}, dict[str, Forced]()
        changed = [name for name in changes if as_text(changes[name]) != as_text(current.get(name))]
        queue = [(name, name) for name in changed]
        for name, start in queue:
            for dependency in self._by_trigger.get(name, ()):
                if dependency.target in values and self._holds(dependency, values):
                    value = self._spelt_like(dependency.target, dependency.value, values[dependency.target])
                    propagates = value != values[dependency.target] or (whole_chains and dependency.target not in found)
                    found[dependency.target] = Forced(value, (start,))
                    if propagates and len(queue) < _MAX_STEPS:
                        values[dependency.target] = value
                        queue.append((dependency.target, start))
        for name in changed:
            if name not in found and (in_force := self._in_force(name, VALUE, values)):
                value = self._spelt_like(name, in_force.value, values[name])
                found[name] = Forced(value, self._causes(in_force, values))
        return found

    def result(self, current: Values, changes: Values) -> dict[str, Any]:
        """Returns all attributes as they are after these changes."""
        return {**current, **changes, **{name: change.value for name, change in self.forced(current, changes).items()}}

    def locked_by(self, name: str, values: Values) -> tuple[str, ...]:
        """Returns the attributes whose values make this one read-only."""
        lock = self._in_force(name, READ_ONLY, values)
        return self._causes(lock, values) if lock and lock.value is True else ()

    def _in_force(self, name: str, prop: str, values: Values, depth: int = 0) -> _Dependency | None:
        candidates = reversed(self._by_target.get((name, prop), ())) if depth < _MAX_DEPTH else ()
        return next((dependency for dependency in candidates if self._holds(dependency, values, depth)), None)

    def _causes(self, dependency: _Dependency, values: Values) -> tuple[str, ...]:
        met = (str(term["MapFromAttribute"]) for term in dependency.terms if self._is_met(term, values, 0))
        return tuple(dict.fromkeys(met))

    def _holds(self, dependency: _Dependency, values: Values, depth: int = 0) -> bool:
        """Evaluates the terms from left to right. The default is OR: Dell lists alternatives without `MapTerms`."""
        holds, earlier = self._is_met(dependency.terms[0], values, depth), dependency.terms[0]
        for term in dependency.terms[1:]:
            is_met = self._is_met(term, values, depth)
            holds = holds and is_met if (term.get("MapTerms") or earlier.get("MapTerms")) == "AND" else holds or is_met
            earlier = term
        return holds

    def _is_met(self, term: Resource, values: Values, depth: int) -> bool:
        name, prop = str(term.get("MapFromAttribute")), str(term.get("MapFromProperty") or VALUE)
        if name not in values:
            return False
        found = values[name] if prop == VALUE else self._property(name, prop, values, depth + 1)
        wanted, condition = self._spelt_like(name, term.get("MapFromValue"), found), str(term.get("MapFromCondition"))
        if condition in ("EQU", "NEQ"):
            return (as_text(found) == as_text(wanted)) == (condition == "EQU")
        with contextlib.suppress(KeyError, TypeError, ValueError):
            return bool(_ORDERINGS[condition](float(found), float(wanted)))
        return False

    def _property(self, name: str, prop: str, values: Values, depth: int) -> Any:
        if mapped := self._in_force(name, prop, values, depth):
            return mapped.value
        # The registry's own flag may only describe the one server that the registry was read from.
        is_switched = any(dependency.value is True for dependency in self._by_target.get((name, prop), ()))
        return False if is_switched else self._entries.get(name, {}).get(prop, False)

    def _spelt_like(self, name: str, value: Any, current: Any) -> Any:
        """Returns a value from the registry in the form in which the BIOS shows this attribute."""
        if as_text(value) == as_text(current):
            return current
        if type(current) is int and isinstance(value, str) and value.isdecimal():
            return int(value)
        choices = objects(self._entries.get(name, {}).get("Value"))
        if any(choice.get("ValueName") == current for choice in choices):
            return value
        shown = {as_text(choice.get("ValueName")): choice.get("ValueDisplayName") for choice in choices}
        return shown.get(as_text(value), value) if current in shown.values() else value
