import pytest

from tests.hosts import PORT, make_key, run
from tests.soak import in_soak

pytestmark = pytest.mark.sshd

DAY2 = "all: {files: {/etc/trusted: {content: hello}}}"


@pytest.fixture
def stale_key(tmp_path):
    return make_key(tmp_path / "stale", kind="ecdsa").with_suffix(".pub").read_text().strip()


def standings(site, *arguments, code):
    found = site.run("trust", "--json", *arguments, code=code).json["identities"]
    return [(identity["target"], identity["standing"]) for identity in found]


def assert_refused(site, host, why):
    for command in (["drift"], ["apply", "--yes"]):
        result = site.run(*command, "--json", code=2).json["results"][0]
        assert result["status"] == "unknown"
        assert why in result["reason"]
    assert not host.exists("/etc/trusted")


def test_first_contact(host, site):
    site.manage(gpu01=host).write(day2=DAY2)
    (known := site.root / "keys/known_hosts").unlink()
    (site.home / ".ssh/config").write_text("StrictHostKeyChecking no\n")
    assert_refused(site, host, "not pinned yet")

    fingerprint = host.sh("ssh-keygen -l -f /etc/ssh/ssh_host_ed25519_key.pub").split()[1]
    assert fingerprint in site.run("trust", code=1).text
    assert not known.exists()
    assert standings(site, "--yes", code=0) == [("gpu01", "pinned")]
    assert known.read_text() == host.known_as()
    assert standings(site, code=0) == [("gpu01", "trusted")]


@pytest.mark.parametrize("hashed", [False, True])
def test_a_changed_key_is_replaced_only_on_request(host, site, stale_key, hashed):
    site.manage(gpu01=host).write(day2=DAY2)
    known = site.put("keys/known_hosts", f"# ours\n[{host.address}]:{PORT},other {stale_key}\n")
    # The user's own file must not overrule the site's.
    (site.home / ".ssh/known_hosts").write_text(host.known_as())
    if hashed:
        run("ssh-keygen", "-H", "-f", known)
    before = known.read_text()
    assert_refused(site, host, "not the pinned one")
    assert standings(site, "--yes", code=2) == [("gpu01", "changed")]
    assert known.read_text() == before

    assert standings(site, "--yes", "--replace", "gpu01", code=0) == [("gpu01", "pinned")]
    assert stale_key.encode() not in run("ssh-keygen", "-F", f"[{host.address}]:{PORT}", "-f", known)
    assert stale_key.encode() in run("ssh-keygen", "-F", "other", "-f", known)
    assert site.run("plan", "--json", code=2).statuses() == {"gpu01": "differs"}


def test_the_users_hashed_file_counts_and_so_does_a_revocation(host, site):
    login = f"{{user: root, port: {PORT}, key: keys/id_ed25519}}"
    site.write(site=f"name: pod1\nssh: {login}\nnodes: {{gpu01: {{address: {host.address}}}}}", day2=DAY2)
    (known := site.home / ".ssh/known_hosts").write_text(host.known_as())
    run("ssh-keygen", "-H", "-f", known)
    assert standings(site, code=0) == [("gpu01", "trusted")]
    known.write_text(f"{known.read_text()}@revoked * {host.key}\n")
    assert_refused(site, host, "host key")
    assert "revoked" in site.run("trust", "--yes", code=2).text


def test_the_jump_host_comes_first(network, host, site, stale_key):
    inner, jump = network.host(behind=host), f"[{host.address}]:{PORT}"
    site.manage(f"user: root, jump: 'root@{host.address}:{PORT}'", gpu01=inner).write(day2=DAY2)
    site.put("keys/known_hosts", "")
    assert_refused(site, inner, f"jump host {host.address}: the host key is not pinned yet")
    assert standings(site, "--yes", code=0) == [(jump, "pinned"), ("gpu01", "pinned")]

    site.put("keys/known_hosts", f"{jump} {stale_key}\n{inner.known_as()}")
    assert standings(site, "--yes", code=2) == [(jump, "changed"), ("gpu01", "unknown")]
    assert standings(site, "--yes", "--replace", jump, code=0) == [(jump, "pinned"), ("gpu01", "trusted")]


@pytest.mark.parametrize("hosts", ["[{address}]:{port}", *in_soak(["*"])])
def test_a_revocation_in_the_users_file_beats_the_sites_pin(host, site, hosts):
    site.manage(gpu01=host).write(day2=DAY2)
    (site.home / ".ssh/known_hosts").write_text(
        f"@revoked {hosts.format(address=host.address, port=PORT)} {host.key}\n"
    )
    assert_refused(site, host, "the host key is revoked")
    assert "presents a revoked key" in site.run("trust", "--yes", "--replace", "gpu01", code=2).text
