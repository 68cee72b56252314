"""Times repeat scans under `lifecycle serve`, by reading its metrics."""

import contextlib
import http.client
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.checks import InvalidRunError, require
from benchmarks.commands import Timing, read_all
from benchmarks.product import Lifecycle
from lifecycle.host.waiting import pause

_PORT = 9464
_POLL_EVERY = 0.25
_SCAN_WITHIN = 300


@dataclass(frozen=True)
class _Scan:
    number: int
    seconds: float
    states: dict[str, int]


def repeat_scans(site: Lifecycle, plant: Callable[[], object]) -> Iterator[dict[str, Timing]]:
    """Plants drift after the first scan of a site that is in sync, and times the later scans, which must find it."""
    hosts = len(site.fleet.names)
    with _serving(site) as server:
        scans = _scans(site, server)
        _require_states(next(scans)[0], {"in_sync": hosts})
        plant()
        planted_at = time.monotonic()
        for scan, earliest_start in scans:
            # A scan that may have begun before the change proves nothing.
            if earliest_start > planted_at:
                _require_states(scan, {"drift": hosts})
                yield {"": Timing(scan.seconds)}


def _require_states(scan: _Scan, expected: dict[str, int]) -> None:
    require(scan.states == expected, f"scan {scan.number} found {scan.states}, not {expected}")


@contextlib.contextmanager
def _serving(site: Lifecycle) -> Iterator[subprocess.Popen[bytes]]:
    site.write("drift", {"schedule": {"all": "3s"}})
    command = site.command("serve", "--listen", f"127.0.0.1:{_PORT}")
    site.testbed.hold(command)
    with tempfile.TemporaryFile("a+") as log, command.started(log, log) as server:
        try:
            yield server
        except InvalidRunError as error:
            raise InvalidRunError(f"{error}\n{read_all(log)[-1000:]}".strip()) from None
        finally:
            (site.root / "inventory/drift.yaml").unlink()


def _scans(site: Lifecycle, server: subprocess.Popen[bytes]) -> Iterator[tuple[_Scan, float]]:
    """Yields each scan as it ends, with the earliest time at which it can have begun."""
    network = site.testbed.near
    seen = 0
    last_scan = last_poll = time.monotonic()
    while True:
        require(server.poll() is None, f"serve ended with exit code {server.returncode}")
        now = time.monotonic()
        require(now - last_scan < _SCAN_WITHIN, f"serve finished no scan in {_SCAN_WITHIN} s")
        if network.inside(_latest_scan).number > seen:
            # Read again, since the counter may have moved before the gauges did.
            scan = network.inside(_latest_scan)
            seen, last_scan = scan.number, now
            yield scan, last_poll - scan.seconds
        last_poll = now
        pause(_POLL_EVERY)


def _latest_scan() -> _Scan:
    # Not our HTTP client: it sends from a thread of its own and honours proxies, and this must stay in the namespace.
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", _PORT, timeout=_SCAN_WITHIN)) as connection:
        try:
            connection.request("GET", "/metrics")
        except ConnectionRefusedError:  # It does not listen yet.
            return _Scan(0, 0, {})
        response = connection.getresponse()
        require(response.status == 200, f"/metrics answered with status {response.status}")
        text = response.read().decode()
    values: Counter[tuple[str, str | None]] = Counter()
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            if sample.labels.get("stage") == "day2":
                values[sample.name, sample.labels.get("state")] += sample.value
    number, seconds = int(values["lifecycle_scans_total", None]), values["lifecycle_scan_duration_seconds", None]
    states = {state: int(count) for (name, state), count in values.items() if name == "lifecycle_targets" and count}
    # The count includes the scans of earlier commands.
    return _Scan(number if states else 0, seconds, states)
