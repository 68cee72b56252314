import os
import re
import subprocess

import pytest

from lifecycle.kinds.mounts.kind import KIND
from lifecycle.node.mounts import read as probe
from lifecycle.node.mounts import table as lifecycle_mount_table
from tests.hosts import wait_until
from tests.kinds.declared import complaint_about, document_of

sshd = pytest.mark.sshd
ROOT = "20 1 8:2 / / rw,relatime shared:1 - ext4 /dev/none rw\n"
NFS = "nfs4 nas:/home rw,vers=4.2,rsize=262144,wsize=262144,hard,proto=tcp,nconnect=8,timeo=600,sec=sys,addr=192.0.2.1"
LUSTRE = "lustre 192.0.2.1@o2ib,192.0.2.2@tcp:192.0.2.3@o2ib2:/fs/sub rw,checksum,flock,nouser_xattr,lazystatfs"
NIDS = "192.0.2.1@o2ib0,192.0.2.2@tcp0:192.0.2.3@o2ib2"
FSTAB = b"# caf\xe9\r\nUUID=1  /\text4 defaults 0 1\n\n  old\t/srv/old/   tmpfs  size=1m  0  0\n#last, unended"


@pytest.fixture
def observe(tmp_path, monkeypatch):
    """The declared resource and what the probe makes of it, on a node with these tables."""

    def observe(declared, live, fstab=""):
        wanted = document_of(tmp_path, f"all: {{mounts: {{/data: {{{declared}}}}}}}")["mounts", "/data"]
        tables = {"/proc/self/mountinfo": f"{ROOT}30 20 0:50 / /data rw,noatime - {live}\n", probe.FSTAB: fstab}
        monkeypatch.setattr(probe, "table_text", tables.get)
        return wanted, KIND.observed(wanted, probe.read_mounts({"/data": None}, True)["/data"])

    return observe


@pytest.mark.parametrize(
    ("source", "options", "live", "is_same"),
    [
        ("nas:/home/", "vers=4,rsize=1048576,hard,intr,noatime,tcp,bg,actimeo=60", NFS, True),
        ("nas:/home", "nfsvers=4.2,sec=krb5:sys,nconnect=8,defaults,x-systemd.mount-timeout=9", NFS, True),
        *(
            ("nas:/home", option, NFS, False)
            for option in ("vers=4.1", "v3", "soft", "rdma", "ro", "nosuid", "sec=krb5")
        ),
        ("nas:/home", "nconnect=16", NFS, False),
        ("nas:/home", "hard", NFS.replace(" rw,", " ro,"), False),
        ("nas2:/home", "hard", NFS, False),
        (f"{NIDS}:/fs/sub", "flock,noatime", LUSTRE, True),
        ("mgs1@o2ib:mgs2@o2ib2:/fs/sub", "flock", LUSTRE, True),
        (f"{NIDS}:/fs", "flock", LUSTRE, False),
        ("192.0.2.9@o2ib:/fs/sub", "flock", LUSTRE, False),
        (f"{NIDS}:/fs/sub", "user_xattr", LUSTRE, False),
    ],
)
def test_what_the_kernel_rewrites_is_no_drift_and_a_real_difference_is(observe, source, options, live, is_same):
    kind = "lustre" if "@" in source else "nfs"
    wanted, observed = observe(f'source: "{source}", type: {kind}, options: "{options}"', live)
    assert (observed["as"] == wanted.fields["as"]) == is_same
    assert wanted.fields["at_boot"] == f"{source} /data {kind} {options},_netdev,nofail 0 0"


def test_an_option_that_is_not_shown_is_judged_by_the_line_that_made_the_mount(observe):
    line = "nas:/home /data nfs defaults,rsize=1048576 0 0"
    wanted, observed = observe('source: "nas:/home", type: nfs, options: rsize=1048576', NFS, line)
    assert [name for name in observed if observed[name] != wanted.fields[name]] == ["at_boot"]
    assert (wanted.disruption_of(["at_boot", "mounted"]).label, wanted.disruption_of(["as"]).label) == (
        "harmless",
        "drain",
    )
    _, observed = observe('source: "nas:/home", type: nfs, options: rsize=524288', NFS, line)
    assert observed["as"] == "nas:/home nfs rsize=1048576"


def test_the_probe_touches_nothing_on_a_server_and_sees_through_covered_mounts(monkeypatch):
    mountinfo = f"{ROOT}29 20 0:9 / /data/in rw - tmpfs covered rw\n30 20 0:50 / /data rw - {NFS}\n"
    with monkeypatch.context() as patch:
        patch.setattr(probe, "table_text", lambda path: mountinfo if path.startswith("/proc") else "")
        patch.setattr(probe, "os", None)
        patch.setattr(lifecycle_mount_table, "os", None)
        readings = probe.read_mounts(dict.fromkeys(("/data", "/data/in")), True)
    assert [len(reading["live"]) for reading in readings.values()] == [1, 0]


def test_a_disk_is_known_by_its_uuid(monkeypatch):
    monkeypatch.setattr(
        lifecycle_mount_table, "table_text", lambda _: "S:disk/by-uuid/12-ab\nS:vg/scratch\nE:ID_FS_TYPE=xfs\n"
    )
    table = probe.mount_table(f"{ROOT}30 20 8:9 / /data rw - xfs /dev/no-such-disk rw\n")
    assert {"UUID=12-ab", "/dev/vg/scratch"} < set(probe.mounts_at("/data", table)[0]["aliases"])


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        *((f"{path}: absent", "belongs to the node's system") for path in ("/boot/efi", "/usr", "/proc", "/usr/lib/x")),
        ("/: absent", "plain form"),
        ("/data: {type: nfs}", "has no source"),
        ("/data: {source: nas, type: nfs}", "names no server and path"),
        ('/data: {source: "a\\nb", type: tmpfs}', "mount's source"),
        ("/data: {source: a, type: tmpfs, options: a b}", "mount option"),
        ("/data: {source: a, type: cifs, options: [ro, password=x]}", "password cannot be used"),
    ],
)
def test_bad_input_is_named(tmp_path, declared, cause):
    assert cause in complaint_about(tmp_path, f"all: {{mounts: {{{declared}}}}}")


@pytest.fixture
def node(network, site):
    host = network.host()
    host.sh("rm -rf /srv/*; mkdir /srv/old /srv/source; touch /srv/source/file; mount -t tmpfs -o size=1m old /srv/old")
    host.write("/etc/fstab", FSTAB)
    site.manage(gpu01=host)
    return host


def declare(site, mounts):
    return site.write(day2=f"all: {{mounts: {{{mounts}}}}}")


def state_of(node):
    return node.read("/etc/fstab"), node.sh("find /srv | sort; grep /srv /proc/mounts | sort")


@sshd
def test_a_mount_that_hangs_is_ended_and_all_is_as_before_byte_for_byte(node, site):
    node.write("/usr/sbin/mount.nfs", "#!/bin/sh\ncp /etc/fstab /proc/mounts /run; exec sleep 600\n")
    node.sh("chmod +x /usr/sbin/mount.nfs")
    before = state_of(node)
    dead = '/srv/a/nas: {source: "nas:/x", type: nfs, timeout: 2s}'
    nested = "/srv/a: {source: a, type: tmpfs}, /srv/b/größe: {source: /srv/source, options: [bind, ro]}"
    ran = declare(site, f"/srv/old: absent, {dead}, {nested}").run("apply", "--yes", code=3)
    assert "/srv/a/nas: mount did not finish within 2 s" in ran.text
    assert "/srv/old" not in node.sh("cat /run/mounts /run/fstab")
    assert node.read("/run/fstab").startswith(b"# caf\xe9\r\nUUID=1  /\text4 defaults 0 1\n\n#last, unended\na /srv/a ")
    assert state_of(node) == before
    assert "sleep" not in node.sh("ps -e -o stat,comm | grep -v ^Z")


@sshd
@pytest.mark.skipif(not os.path.exists("/dev/fuse"), reason="the kernel has no FUSE")
def test_a_dead_server_hangs_neither_a_scan_nor_its_removal(node, site):
    """Nobody answers for this FUSE mount, so the kernel makes whatever looks at it wait, as for a hard NFS mount."""
    mount = "mount -ic -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 nas:/x /srv/dead"
    script = f"mkdir /srv/dead; exec 3<>/dev/fuse; {mount}; echo mounted; read -r _"
    server = ["nsenter", "-t", str(node.pid), "-m", "-p", "sh", "-ec", script]
    with subprocess.Popen(server, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"mounted\n"
        assert node.sh("timeout -s KILL 1 stat /srv/dead || echo $?") == "137"
        node.write("/etc/fstab", "nas:/x /srv/dead fuse _netdev,nofail 0 0\n")
        declare(site, '/srv/dead: {source: "nas:/x", type: fuse}, /srv/dead/in: {source: a, type: tmpfs}')
        (result,) = site.run("plan", "--json", code=2).json["results"]
        assert result["status"] == "unknown"
        assert "/srv/dead: it is mounted, and does not answer within 10 s" in result["reason"]
        wait_until(lambda: "python" not in node.sh("ps -e -o stat,comm | grep -v ^Z"), "the scan has left nothing")
        declare(site, "/srv/dead: absent").run("apply", "--yes", code=0)
        assert "/srv/dead" not in node.sh("cat /proc/mounts")


@sshd
def test_a_busy_mount_and_a_tmpfs_with_files_stay_and_a_bind_mount_is_recognised(node, site):
    node.sh("mkdir /srv/bound; mount --bind /srv/source /srv/bound; touch /srv/old/work")
    before = state_of(node)
    plan = declare(site, "/srv/bound: {source: /srv/source, options: bind}").run("plan", "--json", code=2)
    assert [path for _, _, path, _ in plan.differences()] == [("mounts", "/srv/bound", "at_boot")]
    user = ["nsenter", "-t", str(node.pid), "-m", "sh", "-c", "cd /srv/bound; echo in; read -r _"]
    with subprocess.Popen(user, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        said = declare(site, "/srv/bound: absent, /srv/old: absent").run("apply", "--yes", code=3).text
    assert "mounts /srv/bound  (drain)" in said
    assert "target is busy" in said
    assert "would be lost" in said
    assert state_of(node) == before


@sshd
@pytest.mark.soak
def test_mounts_made_by_hand_come_back_when_they_are_dropped(node, site):
    node.sh("mkdir /srv/bound; mount --bind -o ro /srv/source /srv/bound")
    before = state_of(node)
    declare(site, "/srv/bound: absent, /srv/old: {source: /srv/source, options: bind}").run("apply", "--yes", code=0)
    assert node.sh("ls /srv/bound; ls /srv/old") == "file"
    declare(site, "").run("apply", "--yes", code=0)
    assert state_of(node) == before


@sshd
def test_what_would_be_hidden_or_missed_is_refused_in_the_plan(node, site):
    node.sh("ln -s source /srv/link; mount -t tmpfs again /srv/old")
    mounts = ", ".join(f"/srv/{name}: {{source: a, type: tmpfs}}" for name in ("source", "link/in", "old"))
    mounts += ', /srv/a: {source: "10.0.0.1@tcp:/a", type: lustre}, /srv/b: {source: b, type: nosuchfs}'
    mounts += ", /srv/c: {source: /opt/nothing, options: bind}, /srv/d: {source: /dev/no-such-disk, type: ext4}"
    mounts += ", /srv/e: {source: e, type: tmpfs}, /srv/f: absent"
    node.sh("mkdir /srv/f; mount -t tmpfs f /srv/f; touch /srv/f/kept")
    others = "files: {/srv/e/README: {content: x}, /srv/f/kept: {content: ''}}"
    said = " ".join(site.write(day2=f"all: {{mounts: {{{mounts}}}, {others}}}").run("plan", code=1).text.split())
    assert "/srv/e/README would be written before it is mounted; apply the mount first" in said
    assert "it holds /srv/f/kept under `files`; drop those in one apply" in said
    for cause in ("is not empty", "/srv/link is a symbolic link", "one over another"):
        assert cause in said
    for cause in ("mount.lustre is not installed", "no mount.nosuchfs", "no /opt/nothing", "no /dev/no-such-disk"):
        assert cause in said


@sshd
@pytest.mark.skipif(not os.path.exists("/dev/fuse"), reason="the kernel has no FUSE")
def test_a_mount_whose_server_has_gone_is_drift_and_is_mounted_anew(node, site):
    mount = "mount -ic -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 nas /srv/gone"
    node.sh(f"mkdir /srv/gone; exec 3<>/dev/fuse; {mount}")
    node.write("/etc/fstab", "nas /srv/gone fuse nofail 0 0\n")
    drift = declare(site, "/srv/gone: {source: nas, type: fuse}").run("drift", "--json", code=2)
    assert [path for _, _, path, _ in drift.differences()] == [("mounts", "/srv/gone", "error")]
    assert "Transport endpoint is not connected" in drift.out

    # A client that mounts again, and whose server is still gone.
    node.write("/usr/sbin/mount.fuse", f"#!/bin/sh\ntouch /run/mounted-anew; exec 3<>/dev/fuse; {mount}\n")
    node.sh("chmod +x /usr/sbin/mount.fuse")
    said = site.run("apply", "--yes", code=3).text
    assert "mounts /srv/gone  (drain)" in said
    assert "still differs after the change" in said
    assert node.exists("/run/mounted-anew")


def waits_for(node, service):
    """The mounts that systemd requires for the service, and orders before it."""
    units = node.sh(f"SYSTEMD_LOG_LEVEL=debug systemd-analyze verify --generators {service}.service 2>&1")
    own = units.partition(f"-> Unit {service}.service:")[2].partition("-> Unit ")[0]
    required, after = ({*re.findall(rf"\s{name}: (srv\S+mount)", own)} for name in ("Requires", "After"))
    return required & after


@sshd
def test_slurmd_cannot_start_without_a_mount_and_a_rollback_spares_a_line_that_was_edited(node, site):
    node.write("/usr/lib/systemd/system/slurmd.service", "[Service]\nExecStart=/bin/true\n")
    node.write("/etc/fstab", "old /srv/old tmpfs size=1m,nofail 0 0\n")
    look = "find /etc/systemd/system /srv | sort; cat /etc/fstab"
    before = node.sh(look)
    mounts = "/srv/old: {source: old, type: tmpfs, options: size=1m}, /srv/my 100%: {source: a, type: tmpfs}"
    declare(site, f"{mounts}, /srv/spare: {{source: b, type: tmpfs, required_by: []}}")
    assert "slurmd.service.d/lifecycle-mount-srv-old.conf" in site.run("apply", "--yes", code=0).text
    assert waits_for(node, "slurmd") == {"srv-old.mount", r"srv-my\x20100\x25.mount"}

    node.sh("sed -i 's/^b .*nofail/&,noexec/' /etc/fstab")
    assert "mounts /srv/spare changed after run 1" in site.run("rollback", "--yes", code=1).text
    node.sh("sed -i 's/,noexec//' /etc/fstab")
    site.run("rollback", "--yes", code=0)
    assert node.sh(look) == before
    assert waits_for(node, "slurmd") == set()


@sshd
@pytest.mark.soak
def test_a_home_and_a_file_in_a_mount_come_after_it_and_go_before_it(node, site):
    mount = "mounts: {/srv/new: {source: new, type: tmpfs}}"
    site.write(day2=f"all: {{{mount}, users: {{ada: {{home: /srv/new/ada}}}}}}")
    assert "/srv/new/ada would be written before it is mounted" in site.run("plan", code=1).text
    site.write(day2=f"all: {{{mount}}}").run("apply", "--yes", code=0)
    site.write(day2=f"all: {{{mount}, files: {{/srv/new/README: {{content: x}}}}}}").run("apply", "--yes", code=0)
    assert "it holds /srv/new/README under `files`" in site.write(day2="all: {}").run("plan", code=1).text
