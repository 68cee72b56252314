"""Checks that the site's references can be resolved. No value is shown."""

from collections.abc import Iterator
from typing import Any

from lifecycle.compile.site import validate_offline
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk.diagnosis import THIS_MACHINE, Diagnosis
from lifecycle.site.diagnostics import ProblemError, SiteError
from lifecycle.site.fields import is_reference

_CHECK = "references"


def check_secrets(workspace: Workspace) -> list[Diagnosis]:
    """Returns a finding for each missing secret. Those of BMCs, switches and the state are checked with these."""
    site, found = workspace.site, []
    try:
        validate_offline(site, workspace.catalog, workspace.references)
    except SiteError as error:
        found += [
            Diagnosis.problem(_CHECK, THIS_MACHINE, f"{diagnostic.place}: {diagnostic.cause}", diagnostic.suggestion)
            for diagnostic in error.diagnostics
        ]
    for name, model in (("rollout", site.rollout), ("drift", site.drift)):
        for reference in dict.fromkeys(_references_in(model.model_dump(warnings=False))):
            try:
                workspace.references.data(reference)
            except ProblemError as error:
                place = site.sources[name].place().file
                found.append(Diagnosis.problem(_CHECK, THIS_MACHINE, f"{place}: {error.cause}", error.suggestion))
    return found or [Diagnosis.ok(_CHECK, THIS_MACHINE, "all references of stages, gates and notifications resolve")]


def _references_in(value: Any) -> Iterator[str]:
    if isinstance(value, str) and is_reference(value):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references_in(item)
