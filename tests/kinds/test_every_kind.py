"""The one test that every kind passes: apply, apply again, change, roll back, drop."""

import importlib

import pytest

from lifecycle.kinds.registry import KINDS
from tests.soak import in_soak

pytestmark = pytest.mark.sshd

# These go through the same steps on the lab.
NEED_SYSTEMD = {"services", "kubernetes"}
# It needs a fabric in the site. The others share their runs, each on a host of its own.
APART = "nics"
TOGETHER = sorted(KINDS.keys() - NEED_SYSTEMD - {APART, "configs"})  # No site declares one of those.


@pytest.mark.parametrize("kinds", [" ".join(TOGETHER), APART, *in_soak(TOGETHER)])
def test_apply_reapply_and_restore(network, site, kinds):
    cases = {kind: importlib.import_module(f"tests.kinds.cases.{kind}").CASE for kind in kinds.split()}
    hosts = {kind: network.host() for kind in cases}
    names = {kind: f"with-{kind.replace('_', '-')}" for kind in cases}
    site.manage(**{names[kind]: host for kind, host in hosts.items()}).write(rollout="waves: [100%]")
    for kind, case in cases.items():
        case.prepare(hosts[kind], site)

    def look():
        return {kind: hosts[kind].sh(case.look) for kind, case in cases.items()}

    def apply(declared):
        lines = (f"{names[kind]}: {{{case.key or kind}: {{{declared(case)}}}}}" for kind, case in cases.items())
        return site.write(day2="\n".join(lines)).run("apply", "--yes", "--json", code=0)

    before, first = look(), {kind: case.first[1] for kind, case in cases.items()}
    apply(lambda case: case.first[0])
    assert look() == first
    assert apply(lambda case: case.first[0]).json["run"] is None
    site.run("verify", code=0)

    apply(lambda case: case.second[0])
    assert look() == {kind: case.second[1] for kind, case in cases.items()}
    site.run("rollback", "--yes", code=0)
    assert look() == first

    apply(lambda _: "")
    assert look() == before
