"""Many nodes on one sshd. Each has an address of its own, by which its tools know what to print."""

import io
import tarfile
from types import SimpleNamespace

import pytest

from tests.stages.hardware.in_band_outputs import install

TOOLS = ("nvidia-smi", "dmesg", "journalctl", "ibstat", "dcgmi", "all_reduce_perf")
_DISPATCH = """\
script=/srv/nodes/$(echo $SSH_CONNECTION | cut -d' ' -f3)/${0##*/}
test -e $script || { echo not found >&2; exit 127; }
. $script"""


@pytest.fixture(scope="module")
def shared_host(network):
    host = network.loopback_host()
    host.write("/etc/ssh/sshd_config", host.read("/etc/ssh/sshd_config") + b"MaxStartups 100\n")
    host.sh("kill $(cat /run/sshd.pid); while test -e /run/sshd.pid; do sleep 0.05; done; /usr/sbin/sshd")
    for tool in TOOLS:
        install(host, tool, _DISPATCH)
    return host


def populate(site, host, nodes):
    """`nodes` has each node's tools, as shell scripts."""
    addresses = {name: f"127.0.1.{number}" for number, name in enumerate(nodes, 1)}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, tools in nodes.items():
            for tool, script in tools.items():
                entry = tarfile.TarInfo(f"nodes/{addresses[name]}/{tool}")
                entry.size = len(script.encode())
                archive.addfile(entry, io.BytesIO(script.encode()))
    host.sh("rm -rf /srv/nodes; tar -xmC /srv", packed.getvalue())
    site.manage(
        **{
            name: SimpleNamespace(address=address, known_as=lambda address=address: host.known_as(address))
            for name, address in addresses.items()
        }
    )
