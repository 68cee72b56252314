"""The one test that every kind passes: apply, apply again, change, roll back, drop."""

from dataclasses import dataclass

import pytest

from lifecycle.kinds.registry import KINDS
from tests.kinds.repository import publish

pytestmark = pytest.mark.sshd


@dataclass(frozen=True)
class Case:
    look: str
    """A command whose output tells the states apart."""
    first: tuple[str, str]
    second: tuple[str, str]
    """What is declared, and what `look` then prints."""


CASES = {
    "files": Case(
        "find /srv -mindepth 1 -type d; cat /srv/new/deep/file || true",
        ("/srv/new/deep/file: {content: one}", "/srv/new\n/srv/new/deep\none"),
        ("/srv/new/deep/file: {content: two}", "/srv/new\n/srv/new/deep\ntwo"),
    ),
    "sysctl": Case(
        "cat /proc/sys/net/ipv4/ip_local_port_range; cat /etc/sysctl.d/zz-* || true",
        ("net.ipv4.ip_local_port_range: 2000  3000", "2000\t3000\nnet.ipv4.ip_local_port_range = 2000 3000"),
        ("net.ipv4.ip_local_port_range: 2000 4000", "2000\t4000\nnet.ipv4.ip_local_port_range = 2000 4000"),
    ),
    "packages": Case(
        "dpkg-query --show 'tiny-*' || true",
        ("tiny-tool: 1.10", "tiny-base\t1\ntiny-tool\t1.10"),
        ("tiny-tool: 2.0", "tiny-base\t1\ntiny-tool\t2.0"),
    ),
}
NEED_SYSTEMD = {"services"}


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - NEED_SYSTEMD))
def test_apply_reapply_and_restore(network, site, kind):
    case, host = CASES[kind], network.host()
    host.sh("rm -rf /srv/*")
    publish(host, "tiny-base 1", "tiny-tool 1.10 Depends: tiny-base", "tiny-tool 2.0 Depends: tiny-base")
    site.manage(gpu01=host)
    before = host.sh(case.look)

    def apply(declared):
        return site.write(day2=f"all: {{{kind}: {{{declared}}}}}").run("apply", "--yes", "--json", code=0)

    apply(case.first[0])
    assert host.sh(case.look) == case.first[1]
    assert apply(case.first[0]).json["run"] is None
    site.run("verify", code=0)

    apply(case.second[0])
    assert host.sh(case.look) == case.second[1]
    site.run("rollback", "--yes", code=0)
    assert host.sh(case.look) == case.first[1]

    apply("")
    assert host.sh(case.look) == before
