"""Tells which later checks can be believed in a file that has errors."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from pydantic import BaseModel, RootModel

from lifecycle.site.diagnostics import Diagnostic
from lifecycle.site.yaml_source import Source

# In a file that is keyed by selector: selector, kind, name.
_ENTRY_DEPTH = 3


def can_be_checked(config: BaseModel, source: Source) -> bool:
    """Whether the stage's own checks still hold without what was left out."""
    if isinstance(config, RootModel):
        return True
    patterns = getattr(config, "dispensable", ())
    return all(any(fnmatchcase("/".join(map(str, path)), each) for each in patterns) for path in source.left_out)


def without_follow_ons(config: BaseModel, source: Source, found: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Drops what is said of a name that another section, which was left out, may have set right."""
    if not source.left_out or not isinstance(config, RootModel):
        return list(found)
    names = {
        str(path[-1])
        for path in source.lines
        if len(path) == _ENTRY_DEPTH and any(path[:length] in source.left_out for length in range(_ENTRY_DEPTH))
    } | {str(path[_ENTRY_DEPTH - 1]) for path in source.left_out if len(path) >= _ENTRY_DEPTH}
    causes = {source.place(*path) for path in source.left_out if len(path) == 1}
    return [each for each in found if each.place in causes or names.isdisjoint(_words(each.cause))]


def _words(cause: str) -> list[str]:
    return [cause.partition(": ")[0], *cause.split(" > "), *re.findall(r"'([^']*)'", cause)]
