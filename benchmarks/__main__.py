"""Times lifecycle and its peers. Exits with 1 if a run is invalid, and with 2 if a target is missed."""

import argparse
import contextlib
import signal
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import NoReturn

from benchmarks import network
from benchmarks.checks import InvalidRunError
from benchmarks.commands import Timing
from benchmarks.jobs import JOBS, Job
from benchmarks.machine import describe_machine, describe_versions
from benchmarks.peers import Ansible, BareSsh, Pyinfra
from benchmarks.product import Lifecycle
from benchmarks.report import Report, progress_line
from benchmarks.targets import ANSIBLE, OTHER, OURS, PYINFRA, SSH, TOOL_TITLES, Figure, Key
from benchmarks.testbed import Testbed, open_testbed

_CASES = {job.at(size): (job, size) for job in JOBS for size in (*job.sizes, *job.large)}
_DEFAULT = {job.at(size) for job in JOBS for size in job.sizes}
_ROUNDS, _ENOUGH_SECONDS = 3, 5


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        sys.exit(f"error: {message}")  # Not with argparse's 2, which means a missed target here.


def _matching(names: Collection[str], patterns: str) -> set[str]:
    chosen: set[str] = set()
    for pattern in patterns.split(","):
        if not (matches := {name for name in names if fnmatchcase(name, pattern)}):
            raise argparse.ArgumentTypeError(f"{pattern!r} matches none of {', '.join(names)}")
        chosen |= matches
    return chosen


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _programs_of(checkout: str) -> Path:
    programs = Path(checkout, ".venv/bin").absolute()
    if not (programs / "lifecycle").exists():
        raise argparse.ArgumentTypeError(f"{programs}/lifecycle is missing; run `make install` in {checkout}")
    return programs


def _parse(argv: list[str] | None) -> argparse.Namespace:
    usual, large = (", ".join(name for name in _CASES if (name in _DEFAULT) == side) for side in (True, False))
    epilog = f"Jobs: {usual}. Only when named: {large}. Tools: {', '.join(TOOL_TITLES)}. In names, * matches."
    parser = _Parser(prog="python -m benchmarks", description=__doc__, epilog=epilog)
    jobs, count = {"type": partial(_matching, _CASES), "metavar": "JOBS"}, {"type": _count, "metavar": "N"}
    parser.add_argument("--only", **jobs, default=_DEFAULT, help="run these, with commas between")
    parser.add_argument("--also", **jobs, default=set(), help="add these")
    parser.add_argument("--skip", **jobs, default=set(), help="leave these out")
    parser.add_argument("--tools", type=partial(_matching, TOOL_TITLES), help="these, in every job that they can do")
    parser.add_argument("--other", type=_programs_of, metavar="CHECKOUT", help="another checkout, as one more peer")
    parser.add_argument("--max-hosts", **count, help="a trial, with no more hosts than this")
    parser.add_argument("--repeats", **count, help=f"runs of each (default: up to {_ROUNDS}, of quick commands)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the results, after each job")
    parser.add_argument("--hold", action="store_true", help="prepare the first job, print its command, and wait")
    options = parser.parse_args(argv)
    if options.tools and options.tools == {OTHER} and not options.other:
        parser.error("the tool `other` needs --other CHECKOUT")
    return options


class _Run:
    def __init__(self, testbed: Testbed, options: argparse.Namespace) -> None:
        self._testbed, self._options = testbed, options
        self.report = Report(f"{describe_machine()}.\n{describe_versions(options.other)}.")
        other = partial(Lifecycle, programs=options.other)
        tools = {OURS: Lifecycle, PYINFRA: Pyinfra, ANSIBLE: Ansible, SSH: BareSsh, OTHER: other}
        # Kept, so that jobs which start from the same baseline record it once.
        self._tool = cache(lambda name, start_hosts, count: tools[name](testbed, start_hosts(testbed, count)))

    def measure(self, job: Job, size: int) -> None:
        options = self._options
        hosts = min(size, options.max_hosts or size)
        self.report.trial |= hosts < size
        wanted = options.tools or {OURS, *{**job.sizes, **job.large}[size]}
        able = [OURS, *[OTHER] * bool(options.other), *job.peers]
        for tool in filter(wanted.__contains__, able):
            try:
                for step, runs in self._rounds(job, tool, hosts).items():
                    key = Key(size, tool, step, job.name)
                    self.report.figures[key] = Figure(hosts, runs)
                    print(progress_line(job.at(size), key, self.report.figures[key]), file=sys.stderr)
            except Exception as error:  # Output of an unexpected shape must not cost the rest of a long run.
                cause = str(error) if isinstance(error, InvalidRunError) else f"{error!r}\n{traceback.format_exc()}"
                self.report.errors[f"{job.at(size)}, {tool}"] = cause
                print(f"{job.at(size)}, {tool}: ERROR: {cause}", file=sys.stderr)

    def _rounds(self, job: Job, name: str, hosts: int) -> dict[str, list[Timing]]:
        tool, repeats, runs = self._tool(name, job.hosts, hosts), self._options.repeats, defaultdict(list)
        with contextlib.ExitStack() as cleanup:
            if job.delayed:
                round_trip = cleanup.enter_context(network.delayed(self._testbed.near, self._testbed.far))
                print(f"A round trip takes {round_trip * 1000:.1f} ms.", file=sys.stderr)
            rounds = cleanup.enter_context(contextlib.closing(job.procedure(tool)))
            for _ in range(repeats or _ROUNDS):
                for step, done in next(rounds).items():
                    runs[step].append(Timing(done.seconds, done.peak_bytes, done.printed_bytes))
                if not repeats and sum(run.seconds for each in runs.values() for run in each) > _ENOUGH_SECONDS:
                    break
        return runs


def _measure_all(testbed: Testbed, options: argparse.Namespace) -> int:
    run, chosen = _Run(testbed, options), (options.only | options.also) - options.skip
    try:
        for name in filter(chosen.__contains__, _CASES):
            start = time.monotonic()
            run.measure(*_CASES[name])
            print(f"{name} took {time.monotonic() - start:.0f} s in all.", file=sys.stderr)
            if options.json:
                options.json.write_text(run.report.to_json() + "\n")
    finally:
        print(f"\n{run.report.to_markdown()}")
    return 1 if run.report.errors else 2 if any(row["Verdict"] == "MISSED" for row in run.report.verdicts()) else 0


def main(argv: list[str] | None = None) -> int:
    options = _parse(argv)
    try:
        with open_testbed(holding=options.hold) as testbed:
            return _measure_all(testbed, options)
    except InvalidRunError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:  # As under nohup.
            signal.signal(stop, signal.default_int_handler)
    sys.exit(main())
