import base64

import pytest

from lifecycle.owners.revert_timer import may_lock_out
from tests.kinds.declared import complaint_about, document_of


def contents(document):
    return {path: base64.b64decode(resource.payload["content"]).decode() for (_, path), resource in document.items()}


def test_a_service_gets_the_limit_in_systemds_units_and_is_restarted(tmp_path):
    document = document_of(
        tmp_path,
        """
        all:
          limits:
            memlock: {value: unlimited, services: slurmd}
            "@hpc/nice": {value: 5, services: slurmd}
            alice/cpu: {value: 2, services: slurmd}
        gpu01: {limits: {memlock: {soft: 64}}}
        """,
    )
    found, folder = contents(document), "/etc/systemd/system/slurmd.service.d"
    assert found[f"{folder}/zz-lifecycle-memlock.conf"] == "[Service]\nLimitMEMLOCK=65536:infinity\n"
    assert found[f"{folder}/zz-lifecycle-nice.conf"] == "[Service]\nLimitNICE=+5\n"
    assert found[f"{folder}/zz-lifecycle-cpu.conf"] == "[Service]\nLimitCPU=120\n"
    triggers = document["files", f"{folder}/zz-lifecycle-memlock.conf"].triggers
    assert set(triggers) == {("restart", "slurmd"), ("daemon-reload", "")}


def test_a_limit_that_can_stop_a_login_is_set_under_the_revert_timer(tmp_path):
    document = document_of(tmp_path, "all: {limits: {nofile: 2000000, memlock: unlimited}}")
    timed = [path for (kind, path), resource in document.items() if may_lock_out({(kind, path): resource})]
    assert timed == ["/etc/security/limits.d/zz-lifecycle-all-nofile.conf"]


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ("memlok: 1", "is not a limit"),
        ("memlock: 4G", "is not a limit's value"),
        ("nofile: -5", "is negative"),
        ("nice: unlimited", "not a nice level"),
        ('"a b/nofile": 1', "not a user or a group"),
        ("nofile: {soft: unlimited, hard: 5}", "allows more than the hard"),
        ("nofile: {soft: 5, services: slurmd}", "together"),
        ("nofile: {services: slurmd}", "has no value"),
    ],
)
def test_bad_input_is_named(tmp_path, declared, cause):
    assert cause in complaint_about(tmp_path, f"all: {{limits: {{{declared}}}}}")


@pytest.mark.sshd
def test_pam_gives_a_session_the_limits(host, site):
    host.add_user("alice")
    host.write("/etc/pam.d/runuser", "auth sufficient pam_rootok.so\nsession required pam_limits.so\n")
    limits = "memlock: 32, nofile: {soft: 300, hard: 400}, alice/nofile: {soft: 200}"
    site.manage(gpu01=host).write(day2=f"all: {{limits: {{{limits}}}}}").run("apply", "--yes", code=0)
    look = "runuser -u {} -- bash -c 'ulimit -l; ulimit -Sn; ulimit -Hn'"
    assert host.sh(look.format("root")).split() == ["32", "300", "400"]
    assert host.sh(look.format("alice")).split() == ["32", "200", "400"]
