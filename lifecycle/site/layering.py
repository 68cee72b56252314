"""Merges settings that are given by selector. A host overrides a range, a range a group, and a group `all`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.selectors import FamilyOf
from lifecycle.site.site import Site
from lifecycle.site.yaml_source import KeyPath, Source


@dataclass(frozen=True)
class Setting:
    """A value, the selector under which it is set, and its path in the file."""

    value: Any
    selector: str
    path: KeyPath


def selectors_by_node(
    site: Site, source: Source, paths: Mapping[str, KeyPath], family_of: FamilyOf | None = None
) -> dict[str, tuple[str, ...]]:
    """Returns the selectors that match each node, and reports invalid ones at their path in `paths`."""
    matches: dict[str, list[str]] = {}
    for selector, path in paths.items():
        try:
            for node in site.select(selector, family_of):
                matches.setdefault(node, []).append(selector)
        except ProblemError as error:
            source.report(path, error.cause, error.suggestion)
            source.left_out.add(path)
    return {node: tuple(matches[node]) for node in site.nodes if node in matches}


def most_specific(site: Site, source: Source, settings: Iterable[Setting]) -> Setting:
    """Returns the setting with the most specific selector, and reports an equally specific one with another value."""
    candidates = list(settings)
    if len(candidates) == 1:
        return candidates[0]
    winner, *others = sorted(candidates, key=lambda setting: -site.level(setting.selector))
    for other in others:
        if site.level(other.selector) == site.level(winner.selector) and other.value != winner.value:
            source.report(
                other.path,
                f"{' > '.join(map(str, other.path))} disagrees with {winner.selector!r} at "
                f"{source.place(*winner.path)}, and neither selector is more specific",
                "Make the values equal, or set the value for the nodes in both by name or range.",
            )
    return winner
