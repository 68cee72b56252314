"""Measures the floor: what SSH alone costs, timed as whole commands."""

import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.checks import Findings, require
from benchmarks.commands import Finished
from benchmarks.fleet import Fleet
from benchmarks.testbed import PORT
from lifecycle.access.algorithms import CIPHERS, KEY_EXCHANGES


def connect(fleet: Fleet) -> Finished:
    return _visit(fleet, lambda host: "true")[0]


def round_trip(fleet: Fleet) -> tuple[Finished, Findings]:
    finished, outputs = _visit(fleet, lambda host: f"cd {fleet.folder(host)} && sha256sum {' '.join(fleet.contents)}")
    declared = {name: hashlib.sha256(content.encode()).hexdigest() for name, content in fleet.contents.items()}
    return finished, {
        (host, f"{fleet.folder(host)}/{name}")
        for host, output in outputs.items()
        for name, digest in declared.items()
        if f"{digest}  {name}\n" not in output
    }


def _visit(fleet: Fleet, command_for: Callable[[str], str]) -> tuple[Finished, dict[str, str]]:
    testbed = fleet.testbed
    visits = [(name, address, command_for(name)) for name, address in fleet.addresses.items()]
    job = testbed.new_folder() / "job.json"
    login = {"key": str(testbed.key), "host_key": testbed.host_key, "port": PORT}
    # It gets the same algorithms that make our own logins quick.
    job.write_text(json.dumps(login | {"ciphers": CIPHERS, "key_exchanges": KEY_EXCHANGES, "visits": visits}))
    finished = testbed.command(sys.executable, "-P", Path(__file__).with_name("floor_client.py"), job).run()
    outputs = json.loads(finished.output)
    require(list(outputs) == fleet.names, "not every host answered")
    return finished, outputs
