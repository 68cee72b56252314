"""Keeps one mistake in a file from being reported as several errors."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from pydantic import BaseModel, RootModel

from lifecycle.site.diagnostics import Diagnostic
from lifecycle.site.yaml_source import KeyPath, Source

# In a file that is keyed by selector, an entry's path is: selector, kind, name.
_ENTRY_DEPTH = 3


def can_be_checked(config: BaseModel, source: Source) -> bool:
    """Returns whether a stage's own checks are still reliable without the invalid parts of its file."""
    if isinstance(config, RootModel):
        return True
    patterns = getattr(config, "dispensable", ())
    paths = ("/".join(map(str, path)) for path in source.left_out)
    return all(any(fnmatchcase(path, pattern) for pattern in patterns) for path in paths)


def drop_follow_on_errors(config: BaseModel, source: Source, errors: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Drops the errors in entries that an invalid section might have overridden or completed."""
    if not source.left_out or not isinstance(config, RootModel):
        return list(errors)
    lost_entries = [path for path in (*source.lines, *source.left_out) if _is_lost_entry(path, source)]
    names = {path[2] for path in lost_entries}
    if any(path[1] == "vars" for path in lost_entries):
        names |= {path[2] for path in source.lines if path[_ENTRY_DEPTH:] == ("template",)}
    affected = {source.place(*path) for path in source.lines if len(path) >= _ENTRY_DEPTH and path[2] in names}
    invalid_selectors = {source.place(*path) for path in source.left_out if len(path) == 1}
    return [error for error in errors if error.place in invalid_selectors or error.place not in affected]


def _is_lost_entry(path: KeyPath, source: Source) -> bool:
    """Returns whether `path` is in an entry, and was left out with it or with one of its parents."""
    return len(path) >= _ENTRY_DEPTH and any(path[:length] in source.left_out for length in range(len(path) + 1))
