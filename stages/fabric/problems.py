"""Collects the errors in fabric.yaml, each with its place, so that all are reported at once."""

from collections.abc import Sequence

from lifecycle.site.diagnostics import Diagnostic, Place, ProblemError
from lifecycle.site.site import Site

_MOST_REPORTED = 50


class FabricError(ProblemError):
    """fabric.yaml has errors. The message is that of the first."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(f"{diagnostics[0].place}: {diagnostics[0].cause}", diagnostics[0].suggestion)
        self.diagnostics = diagnostics


class Problems:
    """The errors that have been found so far."""

    def __init__(self, site: Site) -> None:
        self._source = site.sources["fabric"]
        self._found: list[Diagnostic] = []

    def place(self, *path: str | int) -> Place:
        """Returns the place of a key in fabric.yaml."""
        return self._source.place(*path)

    def add(self, where: Place | Sequence[str | int], cause: str, suggestion: str) -> None:
        """Records an error. Raises FabricError once there are so many that they probably share a cause."""
        place = where if isinstance(where, Place) else self.place(*where)
        if len(self._found) == _MOST_REPORTED:
            self._found.append(Diagnostic(place, "there are more errors from here on", "Fix those above first."))
            self.raise_any()
        self._found.append(Diagnostic(place, cause, suggestion))

    def raise_any(self) -> None:
        if self._found:
            raise FabricError(self._found)
