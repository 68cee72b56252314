"""`pytest --slowest-files N` lists the wall and processor time of the N slowest files."""

import os
from collections import Counter

import pytest

from tests.fork_server import ForkServer


def _processor_seconds():
    """Of this process, its commands, and its children that have ended. Daemons, as on the lab, are not counted."""
    return sum(os.times()[:4]) + ForkServer.processor_seconds


class _Times:
    def __init__(self):
        self.wall, self.processor, self._so_far = Counter(), Counter(), 0

    def pytest_collection_finish(self):
        self._so_far = _processor_seconds()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        report, before, self._so_far = (yield), self._so_far, _processor_seconds()
        report.processor_seconds = self._so_far - before
        return report

    def pytest_runtest_logreport(self, report):
        self.wall[report.fspath] += report.duration
        self.processor[report.fspath] += getattr(report, "processor_seconds", 0)

    def pytest_terminal_summary(self, terminalreporter, config):
        terminalreporter.write_sep("=", "slowest files: seconds of wall time, and of processor time")
        for path, wall in self.wall.most_common(config.option.slowest_files):
            terminalreporter.write_line(f"{wall:7.1f} {self.processor[path]:7.1f}  {path}")
        terminalreporter.write_line(f"{self.wall.total():7.1f} {self.processor.total():7.1f}  all files")


def pytest_addoption(parser):
    parser.addoption("--slowest-files", type=int, metavar="N", help="show the time of the N slowest files")


def pytest_configure(config):
    if config.option.slowest_files:
        config.pluginmanager.register(_Times())
