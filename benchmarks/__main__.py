"""Times lifecycle, its peers and bare SSH. Exits with 1 if a measurement is invalid, and 2 if a target is missed."""

import argparse
import os
import shlex
import signal
import sys
import traceback
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NoReturn

from benchmarks.checks import InvalidRunError
from benchmarks.machine import describe_machine, versions
from benchmarks.measurements import FILES, MEASUREMENTS, REPEATS, Bench
from benchmarks.report import Report, progress_line
from benchmarks.testbed import open_testbed

_NAMES = [measurement.name for measurement in MEASUREMENTS]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        sys.exit(f"error: {message}")  # Not with argparse's 2, which means a missed target here.


def _names(patterns: str) -> set[str]:
    chosen: set[str] = set()
    for pattern in patterns.split(","):
        if not (matches := {name for name in _NAMES if fnmatchcase(name, pattern)}):
            raise argparse.ArgumentTypeError(f"{pattern!r} matches none of {', '.join(_NAMES)}")
        chosen |= matches
    return chosen


def _at_least(least: int, text: str) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="python -m benchmarks", description=__doc__, epilog=f"Measurements: {', '.join(_NAMES)}")
    hosts = {"type": lambda text: _at_least(2, text), "metavar": "N"}
    count = {"type": lambda text: _at_least(1, text), "metavar": "N"}
    parser.add_argument("--only", type=_names, default=set(_NAMES), metavar="NAMES", help="with commas; * matches")
    parser.add_argument("--skip", type=_names, default=set(), metavar="NAMES", help="leave these out")
    parser.add_argument("--max-hosts", **hosts, help="a trial, with no more hosts than this")
    parser.add_argument("--files", **count, default=FILES, help=f"a trial, with this many files and not {FILES}")
    parser.add_argument("--repeats", **count, default=REPEATS, help=f"runs of each quick command (default {REPEATS})")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the results, after each measurement")
    parser.add_argument("--hold", **hosts, help="measure nothing: set up N drifted hosts, print a command, and wait")
    return parser.parse_args(argv)


def _hold(bench: Bench, hosts: int) -> NoReturn:
    site = bench.site_to_scan(hosts)
    site.fleet.plant(site.fleet.names)
    command = site.command("drift")
    settings = [f"{name}={value}" for name, value in command.environment.items()]
    print(f"{hosts} hosts are up, each with one changed file. Ctrl-C removes them.", file=sys.stderr)
    print(shlex.join(["env", "-i", *settings, *command.argv]), flush=True)
    while True:
        signal.pause()


def _measure(bench: Bench, options: argparse.Namespace) -> int:
    chosen = [measurement for measurement in MEASUREMENTS if measurement.name in options.only - options.skip]
    shrunk = options.max_hosts is not None and any(measurement.hosts > options.max_hosts for measurement in chosen)
    report = Report(describe_machine(), versions(bench.testbed), bench.files, trial=shrunk or bench.files != FILES)

    def save() -> None:
        if options.json:
            options.json.write_text(report.to_json() + "\n")

    save()
    try:
        for measurement in chosen:
            try:
                figure = report.figures[measurement.name] = measurement.take(bench, options.max_hosts)
                print(progress_line(measurement.name, figure), file=sys.stderr)
            except Exception as error:  # Output of an unexpected shape must not cost the rest of a long run.
                cause = str(error) if isinstance(error, InvalidRunError) else f"{error!r}\n{traceback.format_exc()}"
                report.errors[measurement.name] = cause
                print(f"{measurement.name}: ERROR: {cause}", file=sys.stderr)
            save()
    finally:
        print(f"\n{report.to_markdown()}")
    return 1 if report.errors else 2 if any(result.verdict == "MISSED" for result in report.target_results) else 0


def main(argv: list[str] | None = None) -> int:
    options = _parse(argv)
    if os.geteuid() != 0:
        sys.exit("error: the benchmark makes namespaces, which needs root")
    try:
        with open_testbed() as testbed:
            bench = Bench(testbed, options.files, options.repeats)
            return _hold(bench, options.hold) if options.hold else _measure(bench, options)
    except InvalidRunError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:  # As under nohup.
            signal.signal(stop, signal.default_int_handler)
    sys.exit(main())
