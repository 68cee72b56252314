"""The files from which sshd takes keys, judged by real logins."""

import json

import pytest

from lifecycle.kinds.ssh_keys.kind import KIND
from lifecycle.node.ssh_keys.read import options_by_key
from lifecycle.sdk.document import Resource
from tests.hosts import make_key
from tests.kinds.public_keys import public_key
from tests.kinds.sshd import configure_sshd, logs_in
from tests.on_device import write

pytestmark = pytest.mark.sshd
LOOK = "find /home /etc/ssh/keys -type f -printf '%p %u %G %m ' -exec cksum {} ';' -o -print | sort"


@pytest.fixture
def keys(tmp_path):
    """The declared key and a stranger's: each one's private file, and its line."""
    paths = [make_key(tmp_path / name) for name in ("declared", "stranger")]
    return [(path, path.with_suffix(".pub").read_text().strip()) for path in paths]


def with_ada(network, config):
    host = network.host()
    host.add_user("ada")
    host.sh("install -D -m 600 /etc/ssh/authorized /root/.ssh/authorized_keys; mkdir /etc/ssh/keys")
    configure_sshd(host, config)
    return host


def test_exclusive_covers_every_file_that_sshd_reads_and_a_rollback_gives_each_back(network, site, keys):
    (declared, line), (stranger, strangers_line) = keys
    nodes = {
        "stock": ("", "/home/ada/.ssh/authorized_keys2"),
        "central": ("Include conf.d/*.conf", "/etc/ssh/keys/ada"),
        "matched": ("Match User ada\n AuthorizedKeysFile %h/keys/one keys/two", "/home/ada/keys/two"),
        "returning": ("", "/home/ada/.ssh/authorized_keys"),
    }
    hosts = {name: with_ada(network, "") for name in nodes}
    hosts["central"].write("/etc/ssh/conf.d/a.conf", 'authorizedkeysfile="/etc/ssh/keys/%u" # not homes\n')
    hosts["central"].sh("cp /etc/ssh/authorized /etc/ssh/keys/root")
    site.manage(**hosts).write(rollout="waves: [100%]")
    for name, (config, path) in nodes.items():
        hosts[name].write(path, f"# theirs\n{strangers_line}\n")
        hosts[name].sh("chown -R ada: /home/ada")
        configure_sshd(hosts[name], config)
        assert logs_in(site, hosts[name], "ada", stranger)
    hosts["stock"].sh("chown root: /home/ada/.ssh/authorized_keys2")
    hosts["matched"].sh("chgrp root /home/ada/keys/two")
    uid = hosts["returning"].sh("id -u ada; userdel -f ada 2>/dev/null")
    before = {name: host.sh(LOOK) for name, host in hosts.items()}

    site.write(day2=f"all: {{users: {{ada: {{uid: {uid}, keys: {line}, exclusive: true}}}}}}")
    assert "writes /home/ada/.ssh/authorized_keys2" in site.run("apply", "--yes", code=0).text
    for host in hosts.values():
        assert (logs_in(site, host, "ada", declared), logs_in(site, host, "ada", stranger)) == (True, False)
    hosts["returning"].sh("while pgrep -u ada --runstates RSD; do sleep 0.1; done")
    site.run("rollback", "--yes", code=0)
    assert {name: host.sh(LOOK) for name, host in hosts.items()} == before


def test_keys_that_sshd_would_not_take_are_not_in_sync(network, site, keys):
    (declared, line), _ = keys
    nodes = {
        "fine": ("", "true"),
        "lenient": ("StrictModes no", "chmod 777 /home/ada"),
        "own-group": ("", "chmod 775 /home/ada/.ssh"),
        "elsewhere": ("AuthorizedKeysFile /etc/ssh/authorized", "true"),
        "open-home": ("", "chmod 777 /home/ada"),
        "foreign": ("", "chown daemon /home/ada/.ssh/authorized_keys"),
        "no-keys": ("Match User ada\n PubkeyAuthentication no", "true"),
    }
    hosts = {name: with_ada(network, config) for name, (config, _) in nodes.items()}
    for name, host in hosts.items():
        host.write("/home/ada/.ssh/authorized_keys", f"{line}\n")
        host.sh(f"chown -R ada: /home/ada; {nodes[name][1]}")
    site.manage(**hosts).write(day2=f"all: {{users: {{ada: {{keys: {line}}}}}}}")
    statuses = site.run("drift", "--json", code=2).statuses()
    admitted = {name for name, host in hosts.items() if logs_in(site, host, "ada", declared)}
    assert {name for name, status in statuses.items() if status == "in_sync"} == admitted >= {"fine", "lenient"}
    said = " ".join(site.run("apply", "--yes", code=1).text.split())
    for why in ("reads no file of ada's own", "others can write to /home/ada", "PubkeyAuthentication no"):
        assert why in said


def test_a_snapshot_of_the_first_release_is_restored(network):
    host = with_ada(network, "")
    own, added = public_key(1), public_key(2)
    (fingerprint,) = options_by_key([added])
    host.write("/home/ada/.ssh/authorized_keys", f"{own}\n# added by lifecycle: {fingerprint}\n{added}\n")
    host.write("/home/ada/.ssh/authorized_keys2", f"{added}\n")
    host.sh("chown -R ada: /home/ada")
    stored = Resource({}, {"lines": json.dumps([own]), "covers": [fingerprint], "has_folder": True})
    asked = Resource({fingerprint: "no options"}, {"lines": json.dumps([added]), "exclusive": True})
    assert KIND.scan_request(asked) == {"saved": [".ssh/authorized_keys"]}
    assert write(host, KIND, {("ssh_keys", "ada"): stored})["changed"] == ["ada"]
    assert host.sh("cd /home/ada/.ssh; cat authorized_keys authorized_keys2") == f"{own}\n{added}"


@pytest.mark.soak
def test_keys_follow_an_sshd_config_that_the_same_apply_writes(network, site, keys):
    (declared, line), _ = keys
    host = with_ada(network, "Include sshd_config.d/*.conf")
    host.sh("cp /etc/ssh/authorized /etc/ssh/keys/root")
    before = host.sh(LOOK)
    config = "/etc/ssh/sshd_config.d/keys.conf: {content: 'AuthorizedKeysFile /etc/ssh/keys/%u'}"
    site.manage(gpu01=host).write(day2=f"all: {{files: {{{config}}}, users: {{ada: {{keys: {line}}}}}}}")
    assert "writes /etc/ssh/keys/ada" in site.run("apply", "--yes", code=0).text
    configure_sshd(host, "Include sshd_config.d/*.conf")
    assert logs_in(site, host, "ada", declared)
    site.run("rollback", "--yes", code=0)
    assert host.sh(LOOK) == before
