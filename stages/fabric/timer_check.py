"""Tests a platform's revert timer, once for each version, before a change depends on it."""

import logging
from collections.abc import Collection

from lifecycle.errors import TargetError
from lifecycle.log import logged
from lifecycle.sdk.environment import Environment
from lifecycle.stages.fabric.driver import Driver
from lifecycle.stages.fabric.platforms import platform_named, with_drivers

log = logging.getLogger(__name__)

_TOPIC = "revert timer tested"


class TimerTest:
    """Runs the test where it is due.

    A pass is stored under the version, so it still counts after the tested switch is upgraded.
    """

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._passed = set(env.notes(_TOPIC).values())

    def commands(self, driver: Driver) -> list[str]:
        """Returns what `run` would send to the switch, between two comments. Nothing, if no test is due."""
        if not self._is_needed(driver.name) or (version := self._version(driver)) in self._passed:
            return []
        when = f"! A test of the revert timer, left out once a switch with {version} has passed it"
        return [when, *driver.timer_test_commands(), "! The change"]

    def run(self, switches: Collection[str]) -> dict[str, TargetError]:
        """Tests the switches whose version has not yet passed in this site.

        Returns an error for each switch that must not be changed.
        """
        if not (asked := list(filter(self._is_needed, switches))):
            return {}
        versions = with_drivers(self._env, asked, self._version)
        errors = {name: version for name, version in versions.items() if isinstance(version, TargetError)}
        if due := {
            name: version
            for name, version in versions.items()
            if isinstance(version, str) and version not in self._passed
        }:
            with self._env.events.activity("fabric", list(due), "test the revert timer") as failed:
                results = with_drivers(self._env, due, _test_timer)
                errors |= {name: error for name, error in results.items() if error}
                failed.update(errors)
            self._env.set_notes(_TOPIC, {version: version for name, version in due.items() if name not in errors})
        return errors

    def _is_needed(self, switch: str) -> bool:
        return platform_named(self._env.site.switches[switch].platform).needs_timer_test

    def _version(self, driver: Driver) -> str:
        return f"{self._env.site.switches[driver.name].platform} {driver.version()}"


def _test_timer(driver: Driver) -> None:
    with logged(log, driver.name, "test the revert timer"):
        driver.test_timer()
