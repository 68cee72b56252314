"""Scans one fleet directly and then through workers, and estimates what a larger fleet needs."""

import argparse
import contextlib
import json
import os
import resource
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.checks import InvalidRunError, require, require_findings
from benchmarks.commands import Command
from benchmarks.fleet import Fleet
from benchmarks.machine import describe_machine
from benchmarks.procedures import FILE, THIRTY_FILES
from benchmarks.product import Lifecycle
from benchmarks.testbed import Testbed, open_testbed
from lifecycle.names import fold
from lifecycle.state.server import Server
from lifecycle.units import MIB
from tests.hosts import wait_until
from tests.postgres import PostgresServer, execute

LARGE = 16_384


@dataclass(frozen=True)
class Scan:
    """What one scan cost."""

    seconds: float
    command_cpu: float
    command_megabytes: float
    workers_cpu: float
    worker_megabytes: float
    """The peak memory of the largest worker since its start."""
    log_megabytes: float
    connections: int


class TeamSite(Lifecycle):
    """A site with its state in PostgreSQL, with or without zones."""

    def __init__(self, testbed: Testbed, fleet: Fleet, url: str) -> None:
        super().__init__(testbed, fleet)
        self.url = url
        self.divide(0)

    def divide(self, zones: int) -> None:
        names = self.fleet.names
        parts = {
            f"z{zone}": fold(names[zone * len(names) // zones : (zone + 1) * len(names) // zones])
            for zone in range(zones)
        }
        self.route(state={"url": "env:DB", "key": "env:KEY"}, workers={"zones": parts})

    def command(self, *arguments: str | Path) -> Command:
        plain = super().command(*arguments)
        return Command(plain.argv, {**plain.environment, "DB": self.url, "KEY": "benchmark"}, plain.folder)


@contextlib.contextmanager
def _workers(site: TeamSite, zones: int) -> Iterator[list[int]]:
    site.divide(zones)
    with contextlib.ExitStack() as cleanup:
        pids = []
        for zone in range(zones):
            path = site.root / f"z{zone}.log"
            log = cleanup.enter_context(path.open("w"))
            process = cleanup.enter_context(site.command("worker", "--zone", f"z{zone}").started(log, log))
            wait_until(lambda path=path, process=process: path.read_text() or process.poll(), "a worker has started")
            require("serving the zone" in path.read_text(), f"a worker did not start: {path.read_text()}")
            pids.append(process.pid)
        yield pids


def _scan(site: TeamSite, workers: list[int]) -> Scan:
    def used() -> tuple[float, float, float]:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        ticks = sum(int(field) for pid in workers for field in _read(pid, "stat").rpartition(")")[2].split()[11:13])
        written = execute(site.url, "SELECT pg_current_wal_lsn() - '0/0'")[0][0]
        return children.ru_utime + children.ru_stime, ticks / os.sysconf("SC_CLK_TCK"), float(written) / MIB

    def count_connections() -> None:
        query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'lifecycle'"
        while not ended.wait(0.5):
            counts.append(execute(site.url, query)[0][0])

    planted, counts, ended = site.fleet.plant(FILE, site.fleet.names), [0], threading.Event()
    counter, before = threading.Thread(target=count_connections), used()
    counter.start()
    try:
        finished, found = site.scan()
    finally:
        ended.set()
        counter.join()
    require_findings(found, planted)
    own_cpu, workers_cpu, written = (now - then for now, then in zip(used(), before, strict=True))
    peaks = [int(_read(pid, "status").partition("VmHWM:")[2].split()[0]) / 1024 for pid in workers]
    peak = finished.peak_bytes / MIB
    return Scan(finished.seconds, own_cpu, peak, workers_cpu, max(peaks, default=0), written, max(counts))


def _read(pid: int, name: str) -> str:
    return Path(f"/proc/{pid}/{name}").read_text()


def measure(hosts: int, zones: int) -> tuple[Scan, Scan]:
    with open_testbed() as testbed, contextlib.closing(PostgresServer(fsync=True)) as server:
        site = TeamSite(testbed, testbed.shared_hosts(hosts), server.new_database())
        site.fleet.put(THIRTY_FILES)
        site.declare(THIRTY_FILES)
        site.record_baseline()
        direct = _scan(site, [])
        # So that the second scan, too, finds drift that is new and has to record it.
        execute(site.url, f"TRUNCATE {Server(site.url, 'bench', 0).schema}.episodes")
        with _workers(site, zones) as pids:
            return direct, _scan(site, pids)


def report(hosts: int, zones: int, direct: Scan, zoned: Scan) -> dict[str, float]:
    """Returns the ratios, and estimates for the larger fleet. Those assume equal zones, and a core per worker."""
    scale = LARGE / hosts
    return {
        "times as long": zoned.seconds / direct.seconds,
        "times the processor time": (zoned.command_cpu + zoned.workers_cpu) / direct.command_cpu,
        f"workers for {LARGE}": scale * zones,
        f"seconds of processor for a scan of {LARGE}, one after another": zoned.workers_cpu / zones
        + scale * zoned.command_cpu,
        f"the same without workers, for {LARGE}": scale * direct.command_cpu,
        f"megabytes of the command for {LARGE}": scale * zoned.command_megabytes,
        f"database connections for {LARGE}": scale * zoned.connections,
    }


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workers", description=__doc__)
    # Each worker logs in to as many hosts at once as a command does, so many overload the one sshd.
    for name, default in (("hosts", 4096), ("zones", 2)):
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N", help=f"default {default}")
    options = parser.parse_args(argv)
    if not 1 <= options.zones <= options.hosts:
        sys.exit("error: give at least one zone, and no more zones than hosts")
    machine = describe_machine()
    try:
        direct, zoned = measure(options.hosts, options.zones)
    except InvalidRunError as error:
        sys.exit(f"error: {error}")
    results = {"machine": machine, **vars(options), "direct": vars(direct), "workers": vars(zoned)}
    print(json.dumps(results | report(options.hosts, options.zones, direct, zoned), indent=2))
    return 0


if __name__ == "__main__":
    sys.exit(main())
