"""Lists a switch's whole running config, and detects that somebody else has edited it."""

from collections.abc import Iterable, Mapping

from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Listing
from lifecycle.stages.fabric.driver import Driver
from lifecycle.stages.fabric.vendor_config.secrets import digest

_KIND, _SECRET = "running-config", "value"
_TOPIC = "config under a timer"


def listing_of(lines: Iterable[tuple[str, str]]) -> Listing:
    """Returns one resource for each line. What must not be shown of a line is compared by a hidden digest."""
    by_name: dict[str, list[str]] = {}
    for name, whole in lines:
        by_name.setdefault(name, []).append(whole)
    state = {
        (_KIND, name): {} if wholes == [name] else {_SECRET: digest("\n".join(sorted(wholes)))}
        for name, wholes in by_name.items()
    }
    return Listing(state, hidden=frozenset({_SECRET}))


class LaterEdits:
    """Detects edits that were made after our unconfirmed change.

    The config's fingerprint is kept in the state, so it survives a killed run.
    """

    def __init__(self, env: Environment) -> None:
        self._env = env

    def fingerprint(self, driver: Driver) -> str | None:
        """Returns a keyed digest of the config, if the platform can list it."""
        lines = driver.list_config({})
        return None if lines is None else self._env.digest(sorted(whole for _, whole in lines))

    def record(self, fingerprints: Mapping[str, str | None]) -> None:
        """Stores fingerprints by switch. None deletes one."""
        self._env.set_notes(_TOPIC, fingerprints)

    def exist_on(self, driver: Driver) -> bool:
        """Returns whether the switch's own revert would take back more than our change."""
        left = self._env.notes(_TOPIC, [driver.name]).get(driver.name)
        return bool(left) and driver.has_unconfirmed() and self.fingerprint(driver) != left
