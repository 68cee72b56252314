"""The gate `fabric.nccl`, through the real command, on a platform whose switches are files."""

import json

import pytest

from tests.hosts import PORT
from tests.stages.fabric.test_outside_platform import install_acme

pytestmark = pytest.mark.sshd
TABLE = """\
#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong
 1073741824  268435456  float  sum  -1  5400  198.8  {0}  0  5400  198.8  {0}  0
# Out of bounds values : 0 OK
"""


def test_a_qos_change_stands_only_if_the_run_across_the_fabric_is_fast_enough(site, host, tmp_path):
    def apply(ecn, command, code):
        nccl = {"node": "n1", "command": command, "min_bus_bandwidth": 300, "timeout": "1s"}
        intent = {"manage": "qos", "nodes": "all", "roce": {"ecn": {"min": ecn, "probability": 100}}}
        site.write(
            fabric=json.dumps(intent | {"checks": {"nccl": nccl, "skip": ["cabling", "speed", "mtu", "errors", "pfc"]}})
        )
        said = " ".join(site.run("apply", "--yes", code=code).text.split())
        assert json.loads((tmp_path / "leaf1.running").read_text()) == {"min": 1024}
        return said

    site.environment |= install_acme(tmp_path)
    site.put("keys/known_hosts", host.known_as())
    site.write(
        site=f"""
        name: x
        ssh: {{user: root, port: {PORT}, key: keys/id_ed25519, known_hosts: keys/known_hosts}}
        nodes: {{n1: {{address: {host.address}}}, n2: {{address: 127.0.0.2}}}}
        switches: {{leaf1: {{role: leaf, platform: acme}}}}
        """,
        rollout="gates: [{name: nccl, check: fabric.nccl, stages: fabric}]",
    )
    host.write("/run/fast", TABLE.format(372.8))
    host.write("/run/slow", TABLE.format(120.4))
    apply("1KB", 'echo "$LIFECYCLE_TARGETS $LIFECYCLE_NODESET" > /run/asked; cat /run/fast', 0)
    assert host.sh("cat /run/asked") == "leaf1 n[1-2]"
    assert "120.4 GB/s at 1 GiB, below the minimum of 300 GB/s" in apply("2KB", "cat /run/slow", 3)
    assert "did not finish within 1 s" in apply("2KB", "sleep 777 & sleep 777", 3)
    assert host.sh("pgrep -c -r S -x sleep || true") == "0"
