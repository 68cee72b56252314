import json

import pytest

from tests.hosts import make_key, run, wait_until
from tests.kinds.public_keys import public_key
from tests.kinds.sshd import configure_sshd, logs_in
from tests.soak import in_soak

pytestmark = pytest.mark.sshd
TABLES = "cd /etc; sort passwd shadow group gshadow subuid subgid"
HASH = "$6$pepper$Zm9yIGEgdGVzdCBvbmx5"


@pytest.fixture
def host(network):
    """Its sshd also reads the keys in homes."""
    made = network.host()
    configure_sshd(made, "AuthorizedKeysFile /etc/ssh/authorized .ssh/authorized_keys")
    return made


def test_a_user_logs_in_by_a_key_from_a_windows_file_and_a_rollback_leaves_only_the_home(host, site, tmp_path):
    key = make_key(tmp_path / "ada")
    line = (tmp_path / "ada.pub").read_text().strip()
    site.put("ada.pub", f'\ufeff# laptop\r\n\r\nfrom="10.77.*",no-pty {line} Ada L. $(id) {{{{ 1 }}}}\r\n')
    before = host.sh(TABLES)
    site.manage(gpu01=host).write(day2="all: {groups: {ml: 5000}, users: {ada: {groups: ml, key_files: ada.pub}}}")
    plan = site.run("plan", code=2).out
    assert run("ssh-keygen", "-lf", key).decode().split()[1] in plan
    assert line.split()[1] not in plan
    assert "revert timer" not in plan

    site.run("apply", "--yes", code=0)
    assert logs_in(site, host, "ada", key)
    assert host.sh("cd /home/ada/.ssh; id -Gn ada; stat -c '%U %a' . *") == "ada ml\nada 700\nada 600"
    assert host.read("/home/ada/.ssh/authorized_keys").endswith(b" Ada L. $(id) {{ 1 }}\n")

    host.sh("sed -i 's/Ada L.*/renamed/' /home/ada/.ssh/authorized_keys")
    site.run("drift", code=0)
    host.sh("sed -i 's/,no-pty//' /home/ada/.ssh/authorized_keys")
    ((*_, path, cause),) = site.run("drift", "--json", code=2).differences()
    assert (path[:2], cause) == (("ssh_keys", "ada"), "drift")

    wait_until(lambda: not host.sh("pgrep -u ada --runstates RSD || true"), "the login has ended")
    site.run("rollback", "--yes", "--overwrite-drift", code=0)
    assert host.sh(TABLES) == before
    assert host.sh("ls -A /home/ada") == host.sh("ls -A /etc/skel")


def test_a_home_that_holds_work_outlasts_the_rollback_of_its_user(host, site):
    said = site.manage(gpu01=host).write(day2="all: {users: {ada: present}}").run("apply", "--yes", code=0).text
    assert "also makes the group ada, /home/ada" in said
    host.write("/home/ada/thesis", "draft")
    host.sh(f"usermod -p '{HASH}' -G video ada; install -d -o ada /home/ada/.ssh")
    host.write("/home/ada/.ssh/authorized_keys", public_key(1))
    assert "users ada changed after run 1 (groups, keys, password)" in site.run("rollback", "--yes", code=1).text
    host.sh("usermod -p '*' -G '' ada; rm -r /home/ada/.ssh")
    said = site.run("rollback", "--yes", code=0).text
    assert "users ada: /home/ada" in said
    assert "as it was before" not in said
    assert host.sh("grep -c ^ada: /etc/passwd /etc/group -h || true; cat /home/ada/thesis") == "0\n0\ndraft"
    assert "state that uid" in site.run("plan", code=1).text


def test_a_removed_user_keeps_the_home_and_comes_back_exactly(host, site):
    host.sh(f"useradd -m -u 4321 -G video,adm -c Bob -p '{HASH}' bob; chage -d 19000 -M 90 -E 30000 bob")
    host.write("/home/bob/.ssh/authorized_keys", public_key(1))
    look = f"{TABLES}; find /home/bob -printf '%p %U %G %s\n'"
    before = host.sh(look)
    said = site.manage(gpu01=host).write(day2="all: {users: {bob: absent}}").run("apply", "--yes", code=0).text
    assert host.sh("grep -c ^bob: /etc/passwd || true; cat /home/bob/.ssh/*") == f"0\n{public_key(1)}"
    said += site.run("rollback", "--yes", code=0).text
    assert host.sh(look) == before
    assert HASH not in said
    assert not any(HASH.encode() in path.read_bytes() for path in site.root.rglob("*") if path.is_file())


def test_exclusive_removes_other_keys_and_a_rollback_gives_back_the_very_file(host, site):
    host.add_user("ada")
    found = f'command="a b",no-pty {public_key(1)} '.encode() + b"caf\xe9\r\n# note\n" + f"{public_key(2)}\n".encode()
    host.write("/home/ada/.ssh/authorized_keys", found)
    host.sh("chown -R ada: /home/ada")
    site.manage(gpu01=host).write(day2=f"all: {{users: {{ada: {{keys: [{public_key(2)} x], exclusive: true}}}}}}")
    site.run("apply", "--yes", code=0)
    assert host.read("/home/ada/.ssh/authorized_keys").decode() == f"# note\n{public_key(2)}\n"
    site.run("rollback", "--yes", code=0)
    assert host.read("/home/ada/.ssh/authorized_keys") == found


def test_what_cannot_be_done_safely_is_refused_in_the_plan(host, site):
    for name in ("ops", "busy", "linked", "folder", "moving"):
        host.add_user(name, sudo=name == "ops")
    host.sh("setpriv --reuid busy sleep 300 </dev/null >/dev/null 2>&1 &")
    host.sh(
        "mkdir /home/linked/.ssh; ln -s /etc/shadow /home/linked/.ssh/authorized_keys; ln -s /etc /home/folder/.ssh"
    )
    # systemd's user records reach programs through NSS, as those of sssd do.
    host.write("/etc/userdb/remote.user", json.dumps({"userName": "remote", "uid": 7000, "gid": 7000}))
    host.write("/etc/nsswitch.conf", "passwd: files systemd\ngroup: files\nshadow: files\n")
    site.manage("user: ops", gpu01=host).write(
        day2=f"""
        all:
          groups: {{ml: 1}}
          users:
            root: absent
            ops: absent
            twin: {{uid: 1}}
            lonely: {{groups: [video, nowhere]}}
            fishy: {{shell: /bin/no-such-shell}}
            busy: {{uid: 6000}}
            remote: {{shell: /bin/sh}}
            moving: {{home: /srv/elsewhere}}
            linked: {{keys: {public_key(1)}}}
            folder: {{keys: {public_key(1)}}}
        """
    )
    said = " ".join(site.run("apply", "--yes", code=1).text.split())
    for name, why in {
        "groups ml": "gid 1 is in use by daemon",
        "users root": "root and the account that lifecycle logs in with cannot be removed",
        "users ops": "root and the account that lifecycle logs in with cannot be removed",
        "users lonely": "there is no group nowhere",
        "users fishy": "the shell /bin/no-such-shell is not installed",
        "users twin": "uid 1 is in use by daemon",
        "users busy": "it cannot be given another uid while it has processes: sleep",
        "users remote": "it comes from a directory",
        "users moving": "/srv/elsewhere does not exist",
        "ssh_keys linked": "/home/linked/.ssh/authorized_keys is a symbolic link",
        "ssh_keys folder": "/home/folder/.ssh is a symbolic link",
    }.items():
        assert f"{name} is refused: {why}" in said


@pytest.mark.parametrize(
    "change", [f"keys: {public_key(1)}, exclusive: true", *in_soak(["shell: /bin/false", "groups: []"])]
)
def test_a_change_that_locks_us_out_is_taken_back_by_the_node(network, host, site, change):
    host.add_user("ops")
    host.sh("groupadd admins; usermod -G admins ops; echo '%admins ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/admins")
    host.sh("install -D /etc/ssh/authorized /home/ops/.ssh/authorized_keys; chown -R ops: /home/ops")
    host.write("/etc/ssh/authorized", "")
    look = f"{TABLES}; cat /home/ops/.ssh/authorized_keys"
    before = host.sh(look)
    site.manage("user: ops", gpu01=host).write(
        day2=f"all: {{users: {{ops: {{{change}}}}}}}", rollout="revert_within: 6s"
    )
    assert "revert timer" in site.run("apply", "--yes", code=3).text
    assert host.sh(look) == before
    assert logs_in(site, host, "ops", network.key)


@pytest.mark.soak
def test_a_rollback_cannot_take_the_key_of_an_account_that_has_become_our_login(network, host, site):
    host.add_user("ops", sudo=True)
    site.put("ours.pub", host.read("/etc/ssh/authorized"))
    site.manage(gpu01=host).write(day2="all: {users: {ops: {key_files: ours.pub}}}")
    assert "revert timer" not in site.run("apply", "--yes", code=0).text

    host.write("/etc/ssh/authorized", "")
    (site.home / ".ssh/config").write_text("User ops\n")
    site.manage("sudo: true", gpu01=host).write(rollout="revert_within: 6s")
    assert "the change locks us out" in site.run("rollback", "--yes", code=5).text
    wait_until(lambda: logs_in(site, host, "ops", network.key), "the node lets us in again")


@pytest.mark.soak
def test_a_group_that_has_been_given_a_member_is_not_rolled_back_and_a_drop_spares_what_was_never_declared(host, site):
    host.add_user("bob")
    site.manage(gpu01=host).write(day2="all: {groups: {ml: 5000}, users: {bob: {shell: /bin/sh}}}")
    site.run("apply", "--yes", code=0)
    host.sh("gpasswd -a daemon ml; usermod -c Robert bob")
    said = site.run("rollback", "--yes", code=1).text
    assert "members" in said
    assert "comment" in said
    site.write(day2="all: {groups: {ml: 5000}}").run("apply", "--yes", code=0)
    assert host.sh("getent passwd bob | cut -d: -f5,7; getent group ml") == "Robert:/bin/bash\nml:x:5000:daemon"


@pytest.mark.soak
def test_a_user_and_its_group_that_were_dropped_together_come_back(host, site):
    accounts = "groups: {ml: 5000}, users: {ada: {uid: 5001, gid: 5001, groups: ml}, zed: {groups: ml}}"
    sudoers = r'/etc/sudoers.d/zed: {content: "zed ALL=(ALL) ALL\n", mode: "0440"}'
    site.manage(gpu01=host).write(day2=f"all: {{{accounts}, files: {{{sudoers}}}}}")
    site.run("apply", "--yes", code=0)
    host.sh(f"gpasswd -a daemon ml; usermod -p '{HASH}' ada")
    said = " ".join(site.write(day2="all: {}").run("apply", "--yes", code=1).text.split())
    assert "groups ml is refused: it still has the members daemon;" in said
    host.sh("gpasswd -d daemon ml")
    before = host.sh(TABLES)
    said = site.run("apply", "--yes", code=1).text
    assert "users ada was changed by hand" in said
    assert "users zed was changed by hand" not in said
    assert "also removes the password" in site.run("apply", "--yes", "--overwrite-drift", code=0).text
    assert host.sh("getent group ml || getent passwd ada || echo gone") == "gone"
    site.run("rollback", "--yes", code=0)
    assert host.sh(TABLES) == before


@pytest.mark.soak
def test_a_new_number_for_the_owner_of_a_managed_file_is_refused_with_a_remedy_that_works(host, site):
    def declare(uid, gid, owners):
        files = f"/srv/team.conf: {{content: x, {owners}}}, /home/carl/own: {{content: x, owner: carl}}"
        return site.write(day2=f"all: {{users: {{carl: {{uid: {uid}}}}}, groups: {{team: {gid}}}, files: {{{files}}}}}")

    site.manage(gpu01=host)
    declare(7000, 7500, "owner: carl, group: team").run("apply", "--yes", code=0)
    said = " ".join(declare(7001, 7501, "owner: carl, group: team").run("apply", "--yes", code=1).text.split())
    for account, remedy in (("users carl", "owner: 7001"), ("groups team", "group: 7501")):
        assert f"{account} is refused: /srv/team.conf under `files` would keep the old number; write `{remedy}`" in said
    declare(7001, 7501, "owner: 7001, group: 7501").run("apply", "--yes", "--overwrite-drift", code=0)
    assert host.sh("stat -c '%U %G' /srv/team.conf; stat -c %U /home/carl/own") == "carl team\ncarl"
    declare(7001, 7501, "owner: carl, group: team").run("drift", code=0)
