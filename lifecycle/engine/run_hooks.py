"""Lets the engine's caller describe a new run, and learn its number as soon as it has one."""

from lifecycle.state.rows import RunOrigin


class RunHooks:
    """These defaults record nothing. The API overrides them to store each run's origin and log."""

    def origin(self) -> RunOrigin | None:
        """Returns what to store with the run that is about to start."""
        return None

    def run_started(self, run: int) -> None:
        """Called once the run is stored, before it changes anything."""


NO_HOOKS = RunHooks()
