"""Each measurement: how the hosts are prepared, what is timed, and what it must have found."""

import json
import shutil
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import floors, peers, serving
from benchmarks.checks import Findings, require, require_findings
from benchmarks.commands import Finished, Timing
from benchmarks.fleet import Fleet
from benchmarks.large_site import STAGES, write_large_site
from benchmarks.product import Site, lifecycle
from benchmarks.testbed import Testbed

FILES = 30
REPEATS = 3
_QUICK_SECONDS = 20
_REPAIRED_HOSTS = 3
_LARGE_EXAMPLE = Path(__file__).parents[1] / "examples/eos-1024"

Tool = Callable[[Fleet], tuple[Finished, Findings]]


class Bench:
    """What the measurements of one run share."""

    def __init__(self, testbed: Testbed, files: int = FILES, repeats: int = REPEATS) -> None:
        self.testbed = testbed
        self.files = files
        self._repeats = repeats
        self._sites: dict[int, Site] = {}

    def fleet(self, hosts: int, *, shared: bool) -> Fleet:
        return Fleet(self.testbed, hosts, self.files, shared=shared)

    def site_to_scan(self, hosts: int) -> Site:
        """Returns a site that is in sync and has a baseline. That costs a scan, so it is recorded once per size."""
        if hosts not in self._sites:
            site = Site(self.fleet(hosts, shared=True))
            site.record_baseline()
            self._sites[hosts] = site
        site = self._sites[hosts]
        site.route()
        site.fleet.put_in_sync()
        return site

    def repeated(self, run: Callable[[], Timing]) -> list[Timing]:
        """Returns the timings of several runs, or of just one if that is slow."""
        first = run()
        return [first, *(run() for _ in range(self._repeats - 1) if first.seconds < _QUICK_SECONDS)]


@dataclass(frozen=True)
class Figure:
    """The result of one measurement."""

    hosts: int
    runs: list[Timing]

    @property
    def seconds(self) -> float:
        return statistics.median(run.seconds for run in self.runs)

    @property
    def peak_megabytes(self) -> float | None:
        return max((run.peak_bytes / 1e6 for run in self.runs if run.peak_bytes), default=None)


@dataclass(frozen=True)
class Measurement:
    """One thing to time, on a given number of hosts."""

    kind: str
    hosts: int
    what: str
    procedure: Callable[[Bench, int], list[Timing]]

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.hosts}" if self.hosts else self.kind

    def take(self, bench: Bench, max_hosts: int | None = None) -> Figure:
        hosts = min(self.hosts, max_hosts or self.hosts)
        return Figure(hosts, self.procedure(bench, hosts))


def _checked(outcome: tuple[Finished, Findings], planted: Findings) -> Finished:
    finished, found = outcome
    require_findings(found, planted)
    return finished


def _help(bench: Bench, hosts: int) -> list[Timing]:
    def run() -> Timing:
        finished = lifecycle(bench.testbed, "--help").run()
        require("drift" in finished.output, "the help lists no commands")
        return Timing(finished.seconds)

    return bench.repeated(run)


def _validate(bench: Bench, hosts: int) -> list[Timing]:
    root = bench.testbed.new_folder()
    write_large_site(root, hosts)

    def run() -> Timing:
        finished = lifecycle(bench.testbed, "validate", "--json", "--site", root).run()
        report = json.loads(finished.output)
        require(report["nodes"] == hosts + 1 and set(report["stages"]) == set(STAGES), "part of the site was not read")
        return Timing(finished.seconds)

    return bench.repeated(run)


def _render(bench: Bench, hosts: int) -> list[Timing]:
    """Times `render` on the whole example, which has no smaller size."""
    root = shutil.copytree(_LARGE_EXAMPLE, bench.testbed.new_folder() / "site")

    def run() -> Timing:
        out = bench.testbed.new_folder()
        finished = lifecycle(bench.testbed, "render", "--out", out, "--site", root).run()
        cables = (out / "cabling.csv").read_text().count("\n") - 1
        require((len(list(out.glob("*.cfg"))), cables) == (288, 16_384), "not every switch and cable was written")
        return Timing(finished.seconds)

    return bench.repeated(run)


def _connect(bench: Bench, hosts: int) -> list[Timing]:
    fleet = bench.fleet(hosts, shared=True)
    return bench.repeated(lambda: Timing(floors.connect(fleet).seconds))


def _round_trip(bench: Bench, hosts: int) -> list[Timing]:
    return bench.repeated(lambda: _scan_with(floors.round_trip, bench, hosts)[0])


def _scan_with(tool: Tool, bench: Bench, hosts: int) -> list[Timing]:
    fleet = bench.fleet(hosts, shared=True)
    fleet.put_in_sync()
    planted = fleet.plant(fleet.names)
    return [Timing(_checked(tool(fleet), planted).seconds)]


def _drift(bench: Bench, hosts: int, *, jump: bool = False, hang: bool = False) -> list[Timing]:
    site = bench.site_to_scan(hosts)
    # Spread out, so that they hold up every part of the scan.
    hung = site.fleet.names[::4] if hang else []
    site.route(jump=jump, hung=hung)
    planted = site.fleet.plant(set(site.fleet.names).difference(hung))

    def run() -> Timing:
        with bench.testbed.silent_listener():
            finished = _checked(site.drift(), planted)
        return Timing(finished.seconds, finished.peak_bytes)

    return bench.repeated(run)


def _serve(bench: Bench, hosts: int) -> list[Timing]:
    return serving.repeat_scans(bench.site_to_scan(hosts))


def _time_first_apply(fleet: Fleet, tool: Tool) -> Timing:
    fleet.empty()
    finished = _checked(tool(fleet), fleet.everything())
    fleet.require_in_sync()
    return Timing(finished.seconds)


def _time_repair(fleet: Fleet, tool: Tool) -> Timing:
    fleet.put_in_sync()
    planted = fleet.plant(fleet.names[index * len(fleet.names) // _REPAIRED_HOSTS] for index in range(_REPAIRED_HOSTS))
    finished = _checked(tool(fleet), planted)
    fleet.require_in_sync()
    return Timing(finished.seconds)


def _first_apply(bench: Bench, hosts: int) -> list[Timing]:
    return bench.repeated(
        lambda: _time_first_apply(bench.fleet(hosts, shared=False), lambda fleet: Site(fleet).apply())
    )


def _repair(bench: Bench, hosts: int) -> list[Timing]:
    site = Site(bench.fleet(hosts, shared=False))
    site.record_baseline()
    return bench.repeated(lambda: _time_repair(site.fleet, lambda _: site.apply("--overwrite-drift")))


def _ansible_first_apply(bench: Bench, hosts: int) -> list[Timing]:
    return [_time_first_apply(bench.fleet(hosts, shared=False), partial(peers.ansible, mitogen=False, check=False))]


def _mitogen_repair(bench: Bench, hosts: int) -> list[Timing]:
    return [_time_repair(bench.fleet(hosts, shared=False), partial(peers.ansible, mitogen=True, check=False))]


_ansible_check = partial(_scan_with, partial(peers.ansible, mitogen=False, check=True))
_mitogen_check = partial(_scan_with, partial(peers.ansible, mitogen=True, check=True))
_pyinfra = partial(_scan_with, peers.pyinfra_dry)

_KINDS = {
    "help": ("`lifecycle --help`", _help, [0]),
    "validate": ("`lifecycle validate`, six stages, eight rails", _validate, [4096]),
    "render": ("`lifecycle render`, 288 EOS switches, eight rails", _render, [1024]),
    "floor": ("Connect and run `true`", _connect, [32, 256, 1024]),
    "round-trip": ("One SSH round trip that hashes the files", _round_trip, [32, 256, 1024]),
    "drift": ("`lifecycle drift`", _drift, [32, 256, 1024, 4096]),
    "jump": ("`lifecycle drift` through one jump host", partial(_drift, jump=True), [256]),
    "hang": ("`lifecycle drift`, a quarter of the hosts hang", partial(_drift, hang=True), [256]),
    "serve": ("A repeat scan under `lifecycle serve`", _serve, [256]),
    "pyinfra": ("`pyinfra --dry`", _pyinfra, [32, 256]),
    "mitogen-check": ("`ansible-playbook --check` with Mitogen", _mitogen_check, [32]),
    "ansible-check": ("`ansible-playbook --check`", _ansible_check, [32]),
    "repair": ("`lifecycle apply` repairs one file on three hosts", _repair, [32]),
    "mitogen-repair": ("The same repair by Ansible with Mitogen", _mitogen_repair, [32]),
    "first-apply": ("A first `lifecycle apply`, proof included", _first_apply, [32]),
    "ansible-first-apply": ("A first run of plain Ansible", _ansible_first_apply, [32]),
}
# By size, so that figures which are compared are taken close together.
MEASUREMENTS = sorted(
    (Measurement(kind, hosts, what, procedure) for kind, (what, procedure, sizes) in _KINDS.items() for hosts in sizes),
    key=lambda measurement: measurement.hosts,
)
