import json
import re
import shlex
from dataclasses import replace

import pytest

from lifecycle.kinds.files.kind import KIND
from lifecycle.kinds.files.resource import file_resource
from lifecycle.sdk.document import Resource
from tests.soak import in_soak

pytestmark = pytest.mark.sshd

DESCRIBE = """
import hashlib, os
for folder, folders, files in sorted(os.walk("/srv")):
    for path in sorted(os.path.join(folder, name) for name in folders + files):
        status, link = os.lstat(path), os.path.islink(path)
        body = os.readlink(path) if link else os.path.isfile(path) and hashlib.md5(open(path, "rb").read()).hexdigest()
        xattrs = link or sorted((name, os.getxattr(path, name)) for name in os.listxattr(path))
        print(ascii((path, oct(status.st_mode), status.st_uid, status.st_gid, body, xattrs)))
"""
DYING = """
import os
real = os.{call}
def dying(first, *more):
    path = os.readlink(f"/proc/self/fd/{{first}}") if isinstance(first, int) else os.fsdecode(first)
    if path.startswith("/srv/") and os.path.exists("/tmp/die"):
        os.unlink("/tmp/die")
        with open("/tmp/seen", "w") as seen:
            seen.write(str([name for name in os.listdir("/srv") if name.startswith(".")]))
        os.kill(os.getpid(), 9)
    return real(first, *more)
os.{call} = dying
"""
AWKWARD = [
    "{{ 7 * 7 }}",
    "{% raise %}",
    "{# gone #}",
    "$(touch pwned) `id` $HOME ${HOME} ~",
    'it\'s "quoted" \\n \\',
    " spaced  out ",
    "größe 日本 🎉",
    "#jinja2:trim_blocks:False",
    "0644",
    "1e3",
    "550.90",
    "no",
    "null",
    "[1, 2]",
    '{"a": 1}',
    "-rf *",
    "a=b c=d",
]


@pytest.fixture
def node(host, site):
    host.sh("rm -rf /srv/*")
    site.manage(gpu01=host)
    return host


def declare(site, files):
    return site.write(day2=json.dumps({"all": {"files": files}}, ensure_ascii=False))


def described(node):
    return node.sh("python3 -", DESCRIBE.encode())


def test_text_is_written_as_typed(node, site):
    files = {f"/srv/{text}/{text}": {"content": text} for text in AWKWARD}
    links = {f"/srv/link {text}": {"link": text} for text in AWKWARD}
    files |= {"/srv/empty": {"content": ""}, "/srv/lines": {"content": "a\r\n\tb\n\n"}}
    declare(site, files | links).run("apply", "--yes", code=0)
    for path, entry in files.items():
        assert node.read(path) == entry["content"].encode()
    for path, entry in links.items():
        assert node.sh(f"printf '<'; readlink -n {shlex.quote(path)}; printf '>'") == f"<{entry['link']}>"
    site.run("rollback", "--yes", code=0)
    assert described(node) == ""


def test_what_was_there_comes_back_exactly(node, site):
    node.write("/srv/binary", bytes(range(256)) * 32768)
    node.sh(
        """
        cd /srv; chown 1234:4321 binary; chmod 6750 binary
        python3 -c "import os; os.setxattr('binary', 'trusted.note', bytes([0, 255]))"
        python3 -c "import os; os.setxattr('binary', 'security.capability', bytes([1, 0, 0, 2, 0, 32] + [0] * 14))"
        ln -s "$(printf 'dangling\\377')" link; chown -h 1234 link
        echo target > target; ln -s target to-target
        echo file > becomes-link; chmod 600 becomes-link
        echo doomed > doomed; chgrp 4321 doomed; : > empty
        """
    )
    before = described(node)
    site.put("blob", b"\0\xff\xfe")
    files = {
        "/srv/binary": {"source": "blob", "mode": "4755", "owner": "root", "group": "0"},
        "/srv/link": {"link": "elsewhere"},
        "/srv/to-target": {"content": "no longer a link"},
        "/srv/becomes-link": {"link": "target"},
        "/srv/doomed": "absent",
        "/srv/empty": {"content": "full", "owner": "nobody"},
        "/srv/a/b/c": {"content": "deep"},
    }
    declare(site, files).run("apply", "--yes", code=0)
    assert node.read("/srv/binary") == b"\0\xff\xfe"
    assert node.sh("cd /srv; stat -c '%a %u %g' binary; cat target; readlink link") == "4755 0 0\ntarget\nelsewhere"
    applied = described(node)

    declare(site, {}).run("apply", "--yes", code=0)
    assert described(node) == before
    site.run("rollback", "--yes", code=0)
    assert described(node) == applied


def test_a_file_that_was_in_sync_at_first_returns_to_that(node, site):
    node.write("/srv/file", "original")
    for files in ({"/srv/file": {"content": "original"}}, {"/srv/file": {"content": "later", "mode": "0600"}}, {}):
        declare(site, files).run("apply", "--yes", code=0)
    assert node.sh("cat /srv/file; stat -c ' %a' /srv/file") == "original 644"


def test_content_that_is_not_managed_is_left_alone(node, site):
    node.sh("echo first > /srv/log; ln /srv/log /srv/same")
    declare(site, {"/srv/log": {"mode": "0600"}}).run("apply", "--yes", code=0)
    node.sh("echo second >> /srv/same")
    declare(site, {}).run("apply", "--yes", code=0)
    assert node.sh("cat /srv/log; stat -c %a /srv/log") == "first\nsecond\n644"


def test_a_file_that_is_a_mount_point(node, site):
    node.sh("echo old > /tmp/outside; touch /opt/mounted; mount --bind /tmp/outside /opt/mounted")
    declare(site, {"/opt/mounted": {"content": "new"}}).run("apply", "--yes", code=0)
    assert node.read("/tmp/outside") == b"new"


def test_what_cannot_be_kept_is_refused_at_plan_time(node, site):
    node.sh(
        "cd /srv; mkdir folder; mknod device c 1 3; mkfifo pipe; truncate -s 8388609 big; touch file; ln -s file link"
    )
    before = described(node)
    files = {f"/srv/{name}": {"content": "x"} for name in ("device", "pipe", "big", "file/below", "fine")}
    declare(site, files | {"/srv/folder": "absent", "/srv/link": {"mode": "0644"}})
    refused = {
        result["path"][1]: result["reason"]
        for result in site.run("plan", "--json", code=1).json["results"][0]["refused"]
    }
    expected = {
        "/srv/folder": "a directory",
        "/srv/device": "a device",
        "/srv/pipe": "a pipe",
        "/srv/big": "over 8 MiB",
        "/srv/file/below": "/srv/file is not a directory",
        "/srv/link": "symbolic link",
    }
    assert refused.keys() == expected.keys()
    assert all(expected[path] in reason for path, reason in refused.items()), refused
    site.run("apply", "--yes", code=1)
    assert described(node) == before


def test_what_the_node_would_refuse_is_refused_at_plan_time(node, site):
    node.sh(
        "cd /srv; mkdir read-only real; ln -s real alias; mount -t tmpfs -o ro tmpfs read-only\n"
        "touch /tmp/immutable; chattr +i /tmp/immutable"
    )
    files = {path: {"content": "x"} for path in ("/srv/read-only/a", "/tmp/immutable", "/srv/real/a", "/srv/alias/a")}
    declare(site, files | {"/srv/owned": {"owner": "nobody-else"}, "/srv/shared": {"group": "no-such"}})
    results = site.run("plan", "--json", code=1).json["results"]
    node.sh("umount /srv/read-only")
    assert {refusal["path"][1]: refusal["reason"] for refusal in results[0]["refused"]} == {
        "/srv/read-only/a": "its file system is mounted read-only",
        "/tmp/immutable": "it is immutable or append-only; see `lsattr`",
        "/srv/real/a": "it is the same file as /srv/alias/a; keep one of the two",
        "/srv/owned": "there is no user nobody-else",
        "/srv/shared": "there is no group no-such",
    }


def test_a_file_in_a_private_folder_is_private(node, site, tmp_path):
    node.sh("cd /srv; mkdir -m 700 private; mkdir private/app; echo token-1 >private/app/token; ln -s private/app link")
    site.put("token", "token-2")
    declare(site, {"/srv/link/token": {"source": "token"}, "/srv/private/new": {"source": "token"}})
    ran = site.run("plan", "--out", tmp_path / "plan.json", code=2)
    assert "content: (hidden) -> (hidden)" in ran.out
    assert not re.search("token-[12]", ran.text + (tmp_path / "plan.json").read_text())

    declare(site, {}).run("adopt", "gpu01", "--file", "/srv/private/app/token", code=0)
    (copy,) = (path for path in site.root.rglob("token") if path.read_text() == "token-1\n")
    assert (site.root / copy.relative_to(site.root).parts[0] / ".gitignore").read_text() == "*\n"
    assert "secret" in (site.root / "inventory/day2.yaml").read_text()


@pytest.mark.parametrize("dies_in", ["fsync", *in_soak(["rename"])])
def test_a_writer_that_is_killed_leaves_no_secret_behind(network, site, dies_in):
    host = network.host()
    host.run_as_python_starts(DYING.format(call=dies_in))
    host.sh("touch /tmp/die")
    site.environment["TOKEN"] = "hunter2-hunter2"
    site.manage(gpu01=host).write(day2="all: {files: {/srv/token: {secret: 'env:TOKEN'}}}")
    site.run("apply", "--yes", code=3)
    if dies_in == "fsync":
        assert host.read("/tmp/seen") == b"[]"
    assert not host.exists("/tmp/die")
    assert host.sh("grep -rl hunter2 /run/layers /tmp /root || true") == ""


@pytest.mark.parametrize(
    ("first", "if_it_was_there", "if_it_is_new"),
    [
        ({("services", "app"): {"state": "running"}}, None, None),
        ({("services", "app"): {"state": "stopped"}}, "overwritten", "overwritten"),
        ({("packages", "app"): {"state": "present"}}, "overwritten", "brought"),
        ({("users", "carl"): {"uid": "7001"}}, None, "brought"),
    ],
)
def test_unexpected_content_fails_a_write_unless_the_step_may_have_made_it(first, if_it_was_there, if_it_is_new):
    found = {"/there": {"content": "sha256:00"}, "/new": {}}
    work = {
        ("files", path): replace(file_resource(path, b"ours"), last_observed=reading) for path, reading in found.items()
    }
    items = KIND.variables(work | {address: Resource(fields) for address, fields in first.items()})
    guards = [(item["only_if"], item.get("else_copy_to")) for item in items]
    assert guards == [("sha256:00", if_it_was_there), ("none", if_it_is_new)]
