"""The reader of SSH configs, held against `ssh -G`."""

import shutil
import subprocess

import pytest

from lifecycle.access.ssh_config import SshConfig
from lifecycle.errors import LifecycleError

CONFIG = """
Include {folder}/conf.d/*.conf
Host gpu0? !gpu02  # it's a comment
    User = first
    ProxyCommand nc %h %p
    IdentityFile "/keys/with space"
Host Upper
    HostName %h.example
    User DOMAIN\\someone
Match host *.example user DOMAIN*
    Port 2200
Match originalhost gpu02,gpu03 exec "test %n = gpu02"
    Port 2202
Match !originalhost gpu01 exec false
    User never
Host *
    ProxyJump bastion
    User last
    IdentityFile /keys/all
    SendEnv LANG
"""


@pytest.mark.skipif(not shutil.which("ssh"), reason="ssh is not installed")
@pytest.mark.parametrize("name", ["gpu01", "gpu02", "gpu03", "Upper", "upper", "included"])
def test_agrees_with_openssh(tmp_path, name):
    (tmp_path / "conf.d").mkdir()
    for number in (3, 1, 2):
        (tmp_path / f"conf.d/{number}.conf").write_text(f"Host included\n  Port {number}\n")
    (path := tmp_path / "config").write_text(CONFIG.format(folder=tmp_path))
    theirs = {}
    for line in subprocess.check_output(["ssh", "-T", "-G", "-F", path, name], text=True).splitlines():
        keyword, _, value = line.partition(" ")
        theirs.setdefault(keyword, []).append(value)

    ours = SshConfig(path).of(name)
    assert [ours.host.lower(), ours.user, str(ours.port)] == theirs["hostname"] + theirs["user"] + theirs["port"]
    for keyword in ("identityfile", "proxyjump", "proxycommand"):
        assert ours.values.get(keyword) == theirs.get(keyword)


def test_the_site_wins_and_an_exclusion_holds_for_name_and_address(tmp_path):
    (path := tmp_path / "config").write_text("Host * !10.0.0.1\n ProxyJump b\nHost gpu*\n HostName x\n User u\n Port 1")
    config = SshConfig(path).of("gpu01", "10.0.0.1", port=2)
    assert (config.host, config.user, config.port, config.get("proxyjump")) == ("10.0.0.1", "u", 2, None)


@pytest.mark.parametrize(
    ("line", "cause"),
    [("Port ssh", "not a number"), ("User", "no value"), ('User "a', "not closed"), ("Include {}", "itself")],
)
def test_an_error_names_its_line(tmp_path, line, cause):
    (path := tmp_path / "config").write_text("\n" + line.format(tmp_path / "config"))
    with pytest.raises(LifecycleError, match=f"config:2: .*{cause}"):
        SshConfig(path)
