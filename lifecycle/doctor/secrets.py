"""Whether the site's references lead to values. No value is shown."""

from collections.abc import Iterator
from typing import Any

from lifecycle.compile.site import validate_offline
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk.diagnosis import THIS_MACHINE, Diagnosis
from lifecycle.site.diagnostics import ProblemError, SiteError
from lifecycle.site.fields import is_reference

_CHECK = "references"


def check_secrets(workspace: Workspace) -> list[Diagnosis]:
    """Those of BMCs and switches count for their devices, and the state's key for the state."""
    site, found = workspace.site, []
    try:
        validate_offline(site, workspace.catalog, workspace.references)
    except SiteError as error:
        found += [
            Diagnosis.problem(_CHECK, THIS_MACHINE, f"{each.place}: {each.cause}", each.suggestion)
            for each in error.diagnostics
        ]
    for name, model in (("rollout", site.rollout), ("drift", site.drift)):
        for reference in dict.fromkeys(_references_in(model.model_dump(warnings=False))):
            try:
                workspace.references.data(reference)
            except ProblemError as error:
                place = site.sources[name].place().file
                found.append(Diagnosis.problem(_CHECK, THIS_MACHINE, f"{place}: {error.cause}", error.suggestion))
    return found or [Diagnosis.ok(_CHECK, THIS_MACHINE, "all that stages, gates and notifications name is there")]


def _references_in(value: Any) -> Iterator[str]:
    if isinstance(value, str) and is_reference(value):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _references_in(each)
