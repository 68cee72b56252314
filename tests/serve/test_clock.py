"""`serve` while the clock is set forwards and back."""

import sys

import pytest

from tests.drift.fleet import CONTENT, Fleet
from tests.hosts import wait_until

pytestmark = pytest.mark.sshd
# The real command, whose wall clock is off by the seconds in a file. The machine's own must not be touched.
WITH_ANOTHER_CLOCK = """
import datetime, os, runpy, time

real_time, real_datetime = time.time, datetime.datetime

class Like(type):
    def __instancecheck__(cls, value):
        return isinstance(value, real_datetime)

class Shifted(real_datetime, metaclass=Like):
    @classmethod
    def now(cls, tz=None):
        return real_datetime.fromtimestamp(time.time(), tz)

time.time = lambda: real_time() + float(open(os.environ["CLOCK"]).read())
datetime.datetime = Shifted
runpy.run_module("lifecycle", run_name="__main__")
"""


class ShiftedFleet(Fleet):
    def argv(self, *arguments):
        return [*self.network.enter, sys.executable, "-c", WITH_ANOTHER_CLOCK, *arguments, "--site", str(self.root)]

    def set_clock(self, seconds):
        self.environment["CLOCK"] = str(self.put("clock.new", str(seconds)).rename(self.root / "clock"))


def test_scans_go_on_and_are_recorded_after_the_clock_is_set_back(network, shared_host, tmp_path):
    fleet = ShiftedFleet(network, shared_host, tmp_path)
    fleet.set_clock(0)
    fleet.in_sync(drift="schedule: 1s")
    with fleet.serving() as server:
        server.scans(1)
        fleet.set_clock(86400)
        fleet.edit(2)
        server.scans()
        assert [bool(each["ended"]) for each in server.overview()["history"]] == [False]

        fleet.set_clock(0)
        assert 0 <= server.metric("last_good_scan_age_seconds", stage="day2") < 3600
        fleet.edit(2, content=CONTENT)
        server.scans()
        assert server.metric("targets", state="in_sync") == 3
        assert 0 <= server.metric("last_good_scan_age_seconds", stage="day2") < 3600
        wait_until(lambda: all(each["ended"] for each in server.overview()["history"]), "the drift has ended")
        shown = server.overview()
    (episode,), (day2,) = shown["history"], (each for each in shown["stages"] if each["stage"] == "day2")
    assert episode["first_seen"] <= episode["ended"] <= shown["generated"]
    assert day2["last_good"] <= shown["generated"]
