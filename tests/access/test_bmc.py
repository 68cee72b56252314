import sys

import pytest

from tests.access.redfish import PASSWORD, SYSTEM, MockBmc
from tests.access.test_login import PROXY
from tests.hosts import PORT

pytestmark = pytest.mark.sshd


@pytest.fixture
def bmc(network, tmp_path):
    with network.inside(lambda: MockBmc(tmp_path)) as server:
        yield server


def describe(site, host, bmc, more="", ssh=""):
    site.environment["BMC_PASSWORD"] = PASSWORD
    site.put("keys/known_hosts", host.known_as())
    site.write(
        site=f"""
        name: pod1
        ssh: {{user: root, port: {PORT}, key: keys/id_ed25519, known_hosts: keys/known_hosts, {ssh}}}
        nodes:
          gpu01:
            address: {host.address}
            bmc: {{url: "{bmc.url}", user: admin, password: "env:BMC_PASSWORD", {more}}}
        """
    )


def model_or_reason(site):
    ran = site.run("facts", "--json")
    assert site.environment["BMC_PASSWORD"] not in ran.text
    result = ran.json["results"][0]
    assert ran.code == (0 if result["facts"]["model"] else 2)
    return result["facts"]["model"] or result["reason"]


def test_nothing_is_sent_until_the_certificate_is_pinned_or_after_it_changes(host, site, bmc):
    describe(site, host, bmc)
    assert "not signed or pinned yet" in model_or_reason(site)
    site.run("trust", "--yes", code=0)
    assert bmc.requests == []
    assert model_or_reason(site) == "Mock 1"
    assert (bmc.requests.count("POST"), bmc.sessions) == (1, set())

    bmc.renew_certificate()
    bmc.requests.clear()
    site.run("trust", "--yes", code=2)
    assert "not the pinned one" in model_or_reason(site)
    assert bmc.requests == []
    site.run("trust", "--yes", "--replace", "gpu01", code=0)
    assert model_or_reason(site) == "Mock 1"


def test_an_authority_vouches_only_for_the_address_that_it_names(host, site, bmc):
    describe(site, host, bmc, "ca: ca.pem")
    assert "cannot use the CA file ca.pem" in model_or_reason(site)
    site.put("ca.pem", bmc.renew_certificate("127.0.0.2"))
    assert "mismatch" in model_or_reason(site)
    site.run("trust", "--yes", code=2)
    assert bmc.requests == []
    site.put("ca.pem", bmc.renew_certificate())
    assert model_or_reason(site) == "Mock 1"


def test_a_failure_leaves_no_session_open(host, site, bmc):
    describe(site, host, bmc, "ca: ca.pem")
    site.put("ca.pem", bmc.renew_certificate())
    bmc.resources[SYSTEM] = ["junk"]
    assert "not a Redfish resource" in model_or_reason(site)
    assert (bmc.requests.count("POST"), bmc.sessions) == (1, set())
    site.environment["BMC_PASSWORD"] = "a-wrong-password"
    assert "the login was refused" in model_or_reason(site)


def test_through_a_jump_host(network, host, site, tmp_path):
    with network.inside(lambda: MockBmc(tmp_path), host) as bmc:
        describe(site, host, bmc, ssh=f"jump: 'root@{host.address}:{PORT}'")
        site.run("trust", "--yes", code=0)
        assert model_or_reason(site) == "Mock 1"
        assert bmc.sessions == set()


def test_through_the_nodes_proxy_command(network, host, site, tmp_path):
    command = f"nsenter -t {host.pid} -n {sys.executable} {site.put('proxy.py', PROXY)} %h %p"
    (site.home / ".ssh/config").write_text(f"Host gpu01\n  ProxyCommand {command}\n")
    with network.inside(lambda: MockBmc(tmp_path), host) as bmc:
        describe(site, host, bmc)
        site.run("trust", "--yes", code=0)
        assert model_or_reason(site) == "Mock 1"
