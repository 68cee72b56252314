"""A platform as another package would add it. A switch is a JSON file in $ACME_SWITCHES, and has only ECN."""

import json
import os
from pathlib import Path

from lifecycle.sdk import Observation, Resource, Snapshot
from lifecycle.stages.fabric.driver import Driver, Platform, PortState

ECN = ("qos", "ecn")


class AcmeDriver(Driver):
    longest_timer = 3600

    def __init__(self, name):
        self.name, self._folder = name, Path(os.environ["ACME_SWITCHES"])

    def _read(self, which):
        file = self._folder / f"{self.name}.{which}"
        return json.loads(file.read_text()) if file.exists() else None

    def _write(self, which, fields, step):
        (self._folder / f"{self.name}.{which}").write_text(json.dumps(fields))
        with (self._folder / "log").open("a") as log:
            print(step, self.name, file=log)

    def observe(self, wanted, *, saved_too):
        return Observation({ECN: self._read("running")})

    def snapshot(self, wanted):
        return Snapshot({ECN: Resource(self._read("running"))})

    def differing(self, document):
        return ["ecn"] if document[ECN].fields != self._read("running") else []

    def load(self, document, revert_within):
        if changed := self.differing(document):
            self._write("running", document[ECN].fields, f"load for {revert_within:g} s")
        return changed

    def confirm(self, document):
        self._write("saved", self._read("running"), "confirm")

    def revert(self):
        if self._read("running") != self._read("saved"):
            self._write("running", self._read("saved"), "revert")

    def divert(self, within):
        self._write("diverted", True, "divert")

    def end_diversion(self):
        self._write("diverted", False, "end diversion")

    def version(self):
        return "1"

    def bgp_states(self):
        return {"192.0.2.1": "Established"}

    def paths(self, addresses):
        return {}

    def reaches(self, addresses, source):
        return set()

    def neighbours(self):
        return {}

    def ports(self):
        return {"p1": PortState(is_up=True, errors=0, pauses=0)}


class Acme(Platform):
    def port_name(self, number):
        return f"p{number}"

    def refusals(self, intent):
        return ["Acme marks with certainty"] if intent.lossless and intent.lossless.ecn.probability != 100 else []

    def document(self, intent):
        return {ECN: Resource({"min": intent.lossless.ecn.min_bytes})}

    def render(self, intent):
        return f"ecn {intent.lossless.ecn.min_bytes}\n"

    def connect(self, task):
        return AcmeDriver(task.host.name)


PLATFORM = Acme()
