"""Every way to log in, for scans and for applies."""

import subprocess
import sys
import textwrap
import uuid

import pytest

from tests.hosts import PORT, make_key, run, wait_until
from tests.soak import in_soak

pytestmark = pytest.mark.sshd

# Like `nc -v`, it talks on standard error.
PROXY = """
import os, socket, sys, threading
server = socket.create_connection((sys.argv[1], int(sys.argv[2])))
def up():
    while data := os.read(0, 65536):
        print("sending", file=sys.stderr, flush=True)
        server.sendall(data)
    os._exit(0)
threading.Thread(target=up, daemon=True).start()
while data := server.recv(65536):
    sys.stdout.buffer.write(data)
    sys.stdout.flush()
"""


@pytest.fixture(scope="module")
def users(host):
    host.add_user("admin1", sudo=True)
    host.add_user("plain1")
    for name in ("admin1", "plain1"):
        host.write(f"/home/{name}/.bashrc", "echo '{\"welcome\": 1}'; printf 'no newline'; echo warning >&2\n")


@pytest.fixture(scope="module")
def inner(network, host):
    """Only `host` has a way to it."""
    return network.host(behind=host)


@pytest.fixture
def agent(site, tmp_path_factory):
    path = tmp_path_factory.mktemp("agent") / "socket"
    site.environment["SSH_AUTH_SOCK"] = str(path)
    with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL) as process:
        wait_until(path.exists, "the agent listens")
        yield lambda *keys: run("ssh-add", *keys, SSH_AUTH_SOCK=str(path))
        process.terminate()


def other_keys(folder):
    return [make_key(folder / f"other{number}") for number in range(8)]


def ssh_file(site, name, text):
    path = site.home / ".ssh" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(text))


def assert_applies(site, host, folder="/etc", owner="root"):
    path = f"{folder}/{uuid.uuid4()}"
    site.write(day2=f"all: {{files: {{{path}: {{content: hello}}}}}}").run("apply", "--yes", code=0)
    assert host.sh(f"cat {path}; stat -c ' %U' {path}") == f"hello {owner}"


def scan(site):
    """Why the first node cannot be read, or None."""
    ran = site.write(day2="all: {files: {/etc/nothing: absent}}").run("drift", "--json")
    assert ran.code in (0, 2), ran.text
    return ran.json["results"][0]["reason"]


def test_ssh_config_blocks_for_the_name_and_the_address_both_count(network, host, users, site):
    ssh_file(site, "known_hosts", host.known_as())
    ssh_file(site, "config", "Include conf.d/*  # the team's\nHost *\n  User nobody\n")
    ssh_file(site, "conf.d/10", "Host gpu*\n  User admin1\n  HostName 127.0.0.9\n")
    ssh_file(site, "conf.d/20", f"Host 10.77.*\n  User plain1\n  Port={PORT}\n  IdentityFile {network.key}\n")
    assert_applies(site.write(site=f"name: pod1\nnodes: {{gpu01: {{address: {host.address}}}}}"), host)


def test_proxy_jump_with_a_default_key_and_no_address_in_the_site(network, host, inner, users, site):
    ssh_file(site, "id_ed25519", network.key.read_text())
    ssh_file(site, "known_hosts", host.known_as() + f"the-inner-one {inner.key}\n")
    ssh_file(
        site,
        "config",
        f"""
        Host Bastion
          HostName {host.address}
          User plain1
        Host gpu01
          HostName {inner.address}
          HostKeyAlias the-inner-one
        Host *
          User root
          Port {PORT}
          ProxyJump Bastion
        """,
    )
    assert_applies(site.write(site="name: pod1\nnodes: {gpu01: {}}"), inner)


def test_proxy_command_runs_in_a_shell_and_may_talk(host, site):
    site.put("proxy.py", PROXY)
    site.environment["PROXY"] = str(site.root / "proxy.py")
    ssh_file(site, "config", f'Host gpu01\n  ProxyCommand={sys.executable} "$PROXY" %h %p\n')
    assert_applies(site.manage(gpu01=host), host)
    ssh_file(site, "config", "ProxyCommand sh -c 'echo the token has expired >&2'\n")
    assert scan(site) == "ProxyCommand failed: the token has expired"


def test_many_hosts_behind_a_node_that_is_the_jump_host(network, host, site):
    many = network.host(behind=host)
    subnet = many.address.removesuffix(".2")
    many.sh(f"for n in $(seq 10 39); do ip address add {subnet}.$n/24 dev eth0; done")
    site.put("keys/known_hosts", host.known_as() + many.known_as(f"{subnet}.*"))
    site.write(
        site=f"""
        name: pod1
        ssh: {{user: root, port: {PORT}, key: keys/id_ed25519, known_hosts: keys/known_hosts, jump: head, timeout: 60s}}
        nodes:
          head: {{address: {host.address}}}
          gpu[10-39]: {{address: "{subnet}.[10-39]"}}
        """,
        day2="all: {files: {/etc/nothing: absent}}\ngpu10: {files: {/etc/behind: {content: hello}}}",
    )
    assert list(site.run("apply", "--yes", "--json", code=0).statuses().values()) == ["in_sync"] * 31
    assert many.read("/etc/behind") == b"hello"
    assert not host.exists("/etc/behind")


def test_the_agent_alone(network, host, site, agent):
    ssh_file(site, "known_hosts", host.known_as())
    site.write(site=f"name: pod1\nssh: {{user: root, port: {PORT}}}\nnodes: {{gpu01: {{address: {host.address}}}}}")
    assert "login as root was refused" in scan(site)
    agent(network.key)
    assert_applies(site, host)


def test_an_encrypted_key_is_found_among_many_in_the_agent(network, host, site, agent, tmp_path):
    key = site.root / "keys/id_ed25519"
    key.chmod(0o600)
    run("ssh-keygen", "-p", "-N", "a passphrase", "-f", key)
    site.manage(gpu01=host)
    assert "keys/id_ed25519 has to be in the agent" in scan(site)
    agent(*other_keys(tmp_path), network.key)
    assert_applies(site, host)


def test_other_keys_in_the_agent_do_not_displace_the_sites_key(host, inner, site, agent, tmp_path):
    agent(*other_keys(tmp_path))
    ssh_file(site, "known_hosts", host.known_as())
    assert scan(site.manage(f"user: root, jump: 'root@{host.address}:{PORT}'", gpu01=inner)) is None
    site.write(site=f"name: pod1\nssh: {{user: root, port: {PORT}}}\nnodes: {{gpu01: {{address: {host.address}}}}}")
    assert "too many keys" in scan(site)


def test_a_dead_agent_is_passed_over_and_a_bad_key_is_named(host, site, tmp_path):
    site.environment["SSH_AUTH_SOCK"] = str(tmp_path / "gone")
    assert scan(site.manage(gpu01=host)) is None
    site.put("keys/id_ed25519", "junk")
    assert "keys/id_ed25519 is not a private key" in scan(site)
    (site.root / "keys/id_ed25519").unlink()
    assert "site.yaml:2: ssh > key names keys/id_ed25519" in site.run("plan", code=1).text


def test_a_user_certificate(network, site, tmp_path):
    host, authority = network.host(), make_key(tmp_path / "authority")
    host.write("/etc/ssh/authorized", f"cert-authority {(tmp_path / 'authority.pub').read_text()}")
    public = site.put("keys/id_ed25519.pub", network.key.with_suffix(".pub").read_bytes())
    run("ssh-keygen", "-s", authority, "-I", "test", "-n", "root", public)
    assert scan(site.manage(gpu01=host)) is None


def test_sudo_behind_a_noisy_login_script(host, users, site):
    assert_applies(site.manage("user: admin1", gpu01=host), host)


def test_a_login_script_is_no_part_of_a_commands_output(host, users, site):
    script = "from lifecycle.access.transport import Transport as T; from lifecycle.site.loader import load_site; "
    script += "import pathlib, sys; t = T(load_site(pathlib.Path(sys.argv[1]), {})[0]); "
    script += "print(t.run('gpu01', ['sh', '-c', 'echo out; echo sudo: err >&2; exit 3'])); t.close()"
    site.manage("user: admin1", gpu01=host)
    printed = run(*site.network.enter, sys.executable, "-c", script, site.root, HOME=str(site.home))
    assert printed == b"Completed(status=3, stdout='out\\n', stderr='sudo: err\\n')\n"


def test_a_user_without_sudo(host, users, site):
    assert "plain1 cannot use sudo" in scan(site.manage("user: plain1", gpu01=host))
    assert_applies(site.manage("user: plain1, sudo: false", gpu01=host), host, "/home/plain1", owner="plain1")
    ran = site.write(day2="all: {files: {/etc/denied: {content: x}}}").run("apply", "--yes", code=1)
    assert "files /etc/denied is refused: the login may not write to /etc" in ran.text


def test_a_user_without_a_shell_and_a_node_without_python(host, site):
    host.sh("useradd --no-log-init --shell /usr/sbin/nologin --password '*' locked1")
    assert "locked1 can log in, but cannot run commands" in scan(site.manage("user: locked1", gpu01=host))
    assert "/opt/python is not installed" in scan(site.manage("user: root, python: /opt/python", gpu01=host))


@pytest.mark.parametrize("kept_in", ["a file", *in_soak(["the agent"])])
def test_a_certificate_that_is_renewed_during_a_run_serves_for_the_next_login(network, site, agent, tmp_path, kept_in):
    """The first one stops being accepted while the run waits, after its scan and before the timer's new login."""
    host, authority, key = network.host(), make_key(tmp_path / "authority"), make_key(tmp_path / "own")
    site.manage(gpu01=host).write(day2="all: {files: {/etc/timed: {content: x, revert_timer: true}}}")
    site.write(rollout="revert_within: 10m")
    if kept_in == "a file":
        key = site.put("keys/id_ed25519", key.read_bytes())
        site.put("keys/id_ed25519.pub", (tmp_path / "own.pub").read_bytes())

    def issue(principal):
        run("ssh-keygen", "-s", authority, "-I", "test", "-n", principal, f"{key}.pub")
        if kept_in == "the agent":
            agent("-D")
            agent(key)
        host.write(
            "/etc/ssh/authorized",
            f'cert-authority,principals="{principal}" {authority.with_suffix(".pub").read_text()}',
        )

    issue("morning")
    # Arming the timer ends with a sync.
    host.write("/usr/local/bin/sync", "#!/bin/sh\ntouch /run/waiting; until test -e /run/go; do sleep 0.1; done\n")
    host.sh("chmod +x /usr/local/bin/sync")
    with site.started("apply", "--yes") as process:
        wait_until(lambda: host.exists("/run/waiting"), "the timer is being armed")
        issue("evening")
        host.sh("touch /run/go")
        said = process.stdout.read()
        assert process.wait() == 0, said
    assert host.read("/etc/timed") == b"x"
